//! Answering ECN marks with congestion notification packets (CNPs).

use super::Common;
use crate::batch::{BatchWriter, Source};
use crate::invariant::Expected;
use crate::storage::Storage;
use crate::wire::{Header, Opcode};
use crate::{Instant, Memory, Psn};

/// At most one CNP is sent in each 2^16 ns. Cards send one in 50 µs at most.
const INTERVAL_LOG2: u32 = 16;

/// A CNP's payload is 16 reserved bytes. We set the first in a CNP for a marked READ response, to say
/// that we have slowed that READ down ourselves. A responder of ours then does not do so again.
const READ_SLOWED: u8 = 1;

#[derive(Clone, Copy, Default, Hash)]
pub(super) struct Notifier {
    /// The first byte of the CNP that is to be sent.
    pending: Option<u8>,
    /// The low bits of the number of the interval after that of the last CNP.
    next_interval: u16,
}

impl Notifier {
    /// A packet with an ECN mark has come.
    pub fn on_mark(&mut self, now: Instant, is_response: bool) {
        let next_interval = ((now.as_nanos() >> INTERVAL_LOG2) as u16).wrapping_add(1);
        if core::mem::replace(&mut self.next_interval, next_interval) != next_interval {
            self.pending = Some(if is_response { READ_SLOWED } else { 0 });
        }
    }

    pub fn is_pending(self) -> bool {
        self.pending.is_some()
    }
}

/// Whether a CNP with this payload asks for READ responses to be sent more slowly.
pub(super) fn slows_responses(payload: &[u8]) -> bool {
    payload.first() != Some(&READ_SLOWED)
}

/// Writes the pending CNP, if there is one.
pub(super) fn transmit<S: Storage, M: Memory + ?Sized>(
    qp: &mut Common,
    writer: &mut BatchWriter<'_, '_, M>,
) -> Option<u32> {
    let mut payload = [0; 16];
    payload[0] = qp.notifier.pending.take()?;
    let mut header = Header::new(Opcode::CONGESTION, qp.peer, Psn::default());
    header.becn = true;
    let route = qp.route.as_ref().expected("only a packet from the peer is answered")?;
    let written = writer.write(&header, route, &mut Source::<S>::Bytes(&payload), payload.len(), 1);
    written.ok().expected("a CNP reads no memory")
}
