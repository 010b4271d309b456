//! The benchmark's RPC program.
//!
//! Every procedure but NULL starts its arguments with a seed and a length, which select a range of
//! a fixed pattern. Whoever receives data compares each byte with that range.

use nfsrdma_rpc::{Binding, CallHeader, Plan, Procedure, Refusal, ReplyHeader};
use std::sync::LazyLock;

const PROGRAM: u32 = 0x2052_444D;
const VERSION: u32 = 1;
pub const MAX_DATA: usize = 1 << 20;
const SEEDS: usize = 4093;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Null = 0,
    /// Sends data, which may travel in a Read chunk.
    Put = 1,
    /// Asks for data, which may travel in a Write chunk.
    Get = 2,
    /// Sends data and gets it back. Long messages travel whole.
    Echo = 3,
}

impl Operation {
    fn of(procedure: Procedure) -> Result<Self, Refusal> {
        match procedure {
            Procedure { program: PROGRAM, version: VERSION, number } => {
                let all = [Self::Null, Self::Put, Self::Get, Self::Echo];
                all.get(number as usize).copied().ok_or(Refusal::NoProcedure)
            }
            Procedure { program: PROGRAM, .. } => Err(Refusal::NoVersion(VERSION, VERSION)),
            _ => Err(Refusal::NoProgram),
        }
    }

    pub fn sends_data(self) -> bool {
        matches!(self, Self::Put | Self::Echo)
    }

    pub fn returns_data(self) -> bool {
        matches!(self, Self::Get | Self::Echo)
    }
}

pub struct Program;

impl Binding for Program {
    fn plan(&self, procedure: Procedure, arguments: &[u8]) -> Plan {
        let (Ok(operation), Some(len)) = (Operation::of(procedure), word(arguments, 4)) else {
            return Plan::new(0);
        };
        let mut plan = Plan::new(if operation.returns_data() { len.saturating_add(8) } else { 0 });
        plan.argument = (operation == Operation::Put).then_some(4);
        plan.result = (operation == Operation::Get).then_some(len);
        plan
    }

    fn result(&self, procedure: Procedure, _: &[u8], nth: usize) -> Option<usize> {
        (Operation::of(procedure) == Ok(Operation::Get) && nth == 0).then_some(0)
    }
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(1), next);
    states.map(|state| (state >> 56) as u8).take(MAX_DATA + SEEDS).collect()
});

/// Successive calls use different ranges, so that stale data in a reused buffer shows.
fn pattern(seed: u32, len: usize) -> &'static [u8] {
    &PATTERN[seed as usize % SEEDS..][..len]
}

/// A call or reply: its header, and then a range of the pattern, given as a seed and a length.
#[derive(Default)]
pub struct Outgoing {
    head: Vec<u8>,
    data: Option<(u32, usize)>,
}

impl Outgoing {
    /// Its header, its data and the data's padding.
    pub fn parts(&self) -> [&[u8]; 3] {
        let data = self.data();
        [&self.head, data, &[0; 3][..data.len().wrapping_neg() % 4]]
    }

    pub fn data(&self) -> &'static [u8] {
        self.data.map_or(&[], |(seed, len)| pattern(seed, len))
    }

    pub fn is_empty(&self) -> bool {
        self.head.is_empty()
    }

    pub fn clear(&mut self) {
        self.head.clear();
        self.data = None;
    }
}

/// Whether `bytes` is exactly `data` and its padding.
fn is_padded_copy(bytes: &[u8], data: &[u8]) -> bool {
    bytes.len() == data.len().next_multiple_of(4)
        && bytes.strip_prefix(data).is_some_and(|pad| pad.iter().all(|byte| *byte == 0))
}

/// Writes a call, whose XID is also its seed.
pub fn write_call(call: &mut Outgoing, xid: u32, operation: Operation, len: usize) {
    call.clear();
    call.head.extend(CallHeader::encode(
        xid,
        Procedure { program: PROGRAM, version: VERSION, number: operation as u32 },
    ));
    if operation != Operation::Null {
        call.head.extend([xid, len as u32].into_iter().flat_map(u32::to_be_bytes));
    }
    call.data = operation.sends_data().then_some((xid, len));
}

/// Runs a call, and writes its reply. Damaged data gets GARBAGE_ARGS.
pub fn serve(call: &[u8], reply: &mut Outgoing) {
    let run = || {
        let header = CallHeader::parse(call).ok_or(Refusal::GarbageArguments)?;
        let operation = Operation::of(header.procedure)?;
        let arguments = &call[header.len..];
        if operation == Operation::Null {
            return Ok(None);
        }
        let named =
            word(arguments, 0).zip(word(arguments, 4)).filter(|(_, len)| *len as usize <= MAX_DATA);
        let data = named.map(|(seed, len)| (seed, len as usize)).filter(|&(seed, len)| {
            is_padded_copy(
                &arguments[8..],
                if operation.sends_data() { pattern(seed, len) } else { &[] },
            )
        });
        Ok(Some(data.ok_or(Refusal::GarbageArguments)?).filter(|_| operation.returns_data()))
    };
    let outcome = run();
    reply.clear();
    reply.head.extend(ReplyHeader::encode(
        word(call, 0).unwrap_or(0),
        outcome.map(drop),
        &mut [0; 32],
    ));
    if let Ok(Some((seed, len))) = outcome {
        reply.head.extend((len as u32).to_be_bytes());
        reply.data = Some((seed, len));
    }
}

/// Whether a successful call's results are right in every byte.
pub fn results_are_right(results: &[u8], xid: u32, operation: Operation, len: usize) -> bool {
    if operation.returns_data() {
        word(results, 0) == Some(len as u32) && is_padded_copy(&results[4..], pattern(xid, len))
    } else {
        results.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_byte_is_noticed_in_either_direction() {
        let mut call = Outgoing::default();
        let mut reply = Outgoing::default();
        write_call(&mut call, 7, Operation::Echo, 101);
        let call = call.parts().concat();
        serve(&call, &mut reply);
        let results = reply.parts().concat().split_off(24);
        assert!(results_are_right(&results, 7, Operation::Echo, 101));
        assert!(!results_are_right(&results, 8, Operation::Echo, 101));
        for at in 0..results.len() {
            let mut damaged = results.clone();
            damaged[at] ^= 1;
            assert!(!results_are_right(&damaged, 7, Operation::Echo, 101));
        }
        for at in 40..call.len() {
            let mut damaged = call.clone();
            damaged[at] ^= 1;
            serve(&damaged, &mut reply);
            assert_eq!(
                ReplyHeader::parse(&reply.head).unwrap().outcome,
                Err(Refusal::GarbageArguments)
            );
        }
    }
}
