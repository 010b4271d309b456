//! Executing the request that has the expected PSN. Every check comes before the first change, so a
//! packet that is refused changes nothing.

use super::Responder;
use super::resources::Response;
use crate::batch::Batch;
use crate::invariant::Bounded;
use crate::qp::{Common, Failure, Violation};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::wire::{Extra, Header, Kind, Position};
use crate::{Access, FlushScope, Key, KeyFault, MAX_MESSAGE, Memory, MemoryFault, Mtu, Remote};

/// The message that is partly received.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Incoming {
    None,
    Send { received: u32 },
    Write { address: u64, key: Key, remaining: u32, length: u32 },
}

pub(super) enum Rejection {
    NoReceive,
    Fatal(Failure),
}

impl From<Failure> for Rejection {
    fn from(failure: Failure) -> Self {
        Self::Fatal(failure)
    }
}

fn ensure(valid: bool, header: &Header, violation: Violation) -> Result<(), Failure> {
    if valid { Ok(()) } else { Err(Failure::BadRequest(header.psn, violation)) }
}

/// First and Middle packets carry one path MTU, Last from one byte up to that, and Only up to that
/// (rxe: `rxe_resp_check_length`).
fn has_valid_length(batch: &Batch<'_>, mtu: Mtu) -> bool {
    let len = batch.payload.len();
    let mtu = mtu.bytes() as usize;
    match batch.header.opcode.position() {
        Position::First | Position::Middle => len == mtu,
        Position::Last => (1..=mtu).contains(&len),
        Position::Only => len <= mtu,
    }
}

/// The response to a READ request, and the number of PSNs that it takes.
pub(super) fn read_response(header: &Header, mtu: Mtu) -> (Response, u32) {
    let &Header { psn, remote: from, length: remaining, .. } = header;
    (Response::Read { psn, from, remaining, starts: true }, mtu.packets(remaining))
}

/// The response to an ATOMIC WRITE or a FLUSH, which is that of an empty READ (rxe: `acknowledge`).
pub(super) fn empty_response(header: &Header) -> Response {
    Response::Read { psn: header.psn, from: header.remote, remaining: 0, starts: true }
}

/// Checks the queue pair's access flags, and then the R_Key and range (rxe: `check_qp_attr_access`
/// and `check_rkey`). Returns the range's location.
fn check_access<S: Storage>(
    qp: &Common,
    shared: &Shared<S>,
    header: &Header,
    (Remote { address, key }, length): (Remote, u32),
    needed: Access,
) -> Result<u64, Failure> {
    ensure(qp.access.contains(needed), header, Violation::NotAllowed)?;
    ensure(length <= MAX_MESSAGE, header, Violation::Length)?;
    let location = shared.keys.locate(qp.accessor(), key, address, length, needed);
    location.map_err(|fault| Failure::BadAccess(key, fault))
}

impl<S: Storage> Responder<S> {
    /// Executes the batch's first packets, and returns how many, or why the first is refused.
    pub(super) fn execute<M: Memory + ?Sized>(
        &mut self,
        qp: &Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        batch: &Batch<'_>,
    ) -> Result<u32, Rejection> {
        let header = &batch.header;
        let kind = header.opcode.kind();
        let position = header.opcode.position();
        // A message goes on with its own kind of packet until it ends (rxe: `check_op_seq`).
        let in_order = match self.incoming {
            Incoming::None => position.starts(),
            Incoming::Send { .. } => !position.starts() && kind == Kind::Send,
            Incoming::Write { .. } => !position.starts() && kind == Kind::Write,
        };
        ensure(in_order, header, Violation::Order)?;
        ensure(has_valid_length(batch, qp.mtu), header, Violation::Length)?;
        let psns = match kind {
            Kind::Send => self.send(qp, shared, memory, batch)?,
            Kind::Write => self.write(qp, shared, memory, batch)?,
            Kind::ReadRequest => self.read(qp, shared, header)?,
            Kind::CompareSwap | Kind::FetchAdd => {
                self.atomic(qp, shared, memory, header).map(|()| 1)?
            }
            Kind::AtomicWrite | Kind::Flush if S::EXTRAS => {
                self.atomic_write_or_flush(qp, shared, memory, header).map(|()| 1)?
            }
            _ => return Err(Failure::BadRequest(header.psn, Violation::Unsupported).into()),
        };
        self.expected = header.psn.plus(psns);
        // The MSN counts whole messages (rxe: `execute`).
        if position.ends() {
            self.incoming = Incoming::None;
            self.msn = self.msn.wrapping_add(1);
        }
        if !matches!(kind, Kind::Send | Kind::Write) {
            // A READ request is one packet, however many PSNs its responses take.
            return Ok(1);
        }
        self.last_data = Some(header.psn.plus(psns.minus(1)));
        Ok(psns)
    }

    fn send<M: Memory + ?Sized>(
        &mut self,
        qp: &Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        batch: &Batch<'_>,
    ) -> Result<u32, Rejection> {
        let header = &batch.header;
        // With no receive WQE the answer is an RNR NAK (rxe: `check_resource`).
        let offset = match self.incoming {
            Incoming::Send { received } => received,
            _ if self.receives.fetch(qp, shared) => 0,
            _ => return Err(Rejection::NoReceive),
        };
        let invalidated = (header.opcode.extra() == Extra::Invalidate)
            .then(|| shared.keys.check_invalidate(qp.accessor(), header.invalidate))
            .transpose()
            .map_err(|fault| Failure::BadInvalidate(header.invalidate, fault))?;
        let mut buffer = self.receives.buffer(qp, shared, offset)?;
        let packets = batch.store(u32::MAX, |payload| buffer.append(memory, payload))?;
        let received = buffer.received();
        self.incoming = Incoming::Send { received };
        if let Some(key) = invalidated {
            shared.keys.invalidate(key);
        }
        if header.opcode.position().ends() {
            self.receives.finish_current(header, received);
        }
        Ok(packets)
    }

    fn write<M: Memory + ?Sized>(
        &mut self,
        qp: &Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        batch: &Batch<'_>,
    ) -> Result<u32, Rejection> {
        let header = &batch.header;
        let len = batch.payload.len() as u32;
        let (at, remaining, length) = match self.incoming {
            Incoming::Write { address, key, remaining, length } => {
                (Remote { address, key }, remaining, length)
            }
            _ => (header.remote, header.length, header.length),
        };
        // The last packet has exactly the bytes that remain of the RETH's length. The others must
        // leave it at least one.
        let packets_that_fit = if header.opcode.position().ends() {
            u32::from(len == remaining)
        } else {
            qp.mtu.packets(remaining).minus(1)
        };
        ensure(packets_that_fit > 0, header, Violation::Length)?;
        // All that remains is checked, so a WRITE that ends outside its region changes no byte.
        let mut location = check_access(qp, shared, header, (at, remaining), Access::REMOTE_WRITE)?;
        let immediate = header.opcode.extra() == Extra::Immediate;
        if immediate && !self.receives.fetch(qp, shared) {
            return Err(Rejection::NoReceive);
        }
        let stored = batch.store(packets_that_fit, |payload| {
            // A zero-length WRITE has no valid location.
            if len > 0 {
                memory.write(location, payload)?;
                location = location.plus(len.into());
            }
            Ok::<_, MemoryFault>(())
        });
        let packets = stored.map_err(|fault| Failure::BadAccess(at.key, fault.into()))?;
        let bytes = len.times(packets);
        let address = at.address.plus(bytes.into());
        let remaining = remaining.minus(bytes);
        self.incoming = Incoming::Write { address, key: at.key, remaining, length };
        if immediate {
            self.receives.finish_current(header, length);
        }
        Ok(packets)
    }

    /// Returns the number of PSNs that the responses take. The memory is read as they are sent.
    fn read(&mut self, qp: &Common, shared: &Shared<S>, header: &Header) -> Result<u32, Failure> {
        check_access(qp, shared, header, (header.remote, header.length), Access::REMOTE_READ)?;
        let (response, psns) = read_response(header, qp.mtu);
        let resource = self.resources.allocate();
        resource.ok_or(Failure::BadRequest(header.psn, Violation::Depth))?.fill(response, psns);
        Ok(psns)
    }

    fn atomic<M: Memory + ?Sized>(
        &mut self,
        qp: &Common,
        shared: &Shared<S>,
        memory: &mut M,
        header: &Header,
    ) -> Result<(), Failure> {
        ensure(header.remote.address & 7 == 0, header, Violation::Alignment)?;
        let location = check_access(qp, shared, header, (header.remote, 8), Access::REMOTE_ATOMIC)?;
        // The atomic runs only once there is a resource in which to save its result.
        let resource = self.resources.allocate();
        let resource = resource.ok_or(Failure::BadRequest(header.psn, Violation::Depth))?;
        let original = match header.opcode.kind() {
            Kind::CompareSwap => memory.compare_swap(location, header.compare, header.operand),
            _ => memory.fetch_add(location, header.operand),
        }
        .map_err(|_| Failure::BadAccess(header.remote.key, KeyFault::Unreachable))?;
        resource.fill(Response::Atomic { psn: header.psn, original }, 1);
        Ok(())
    }

    /// Earlier WRITEs have been stored by now, so a FLUSH has only its checks to pass.
    fn atomic_write_or_flush<M: Memory + ?Sized>(
        &mut self,
        qp: &Common,
        shared: &Shared<S>,
        memory: &mut M,
        header: &Header,
    ) -> Result<(), Failure> {
        let (key, scope) =
            (header.remote.key, FlushScope::from_bits_truncate(header.operand as u8));
        let bad_access = |fault| Failure::BadAccess(key, fault);
        let location = if header.opcode.kind() == Kind::AtomicWrite {
            ensure(header.length == 8, header, Violation::Length)?;
            ensure(header.remote.address & 7 == 0, header, Violation::Alignment)?;
            Some(check_access(qp, shared, header, (header.remote, 8), Access::REMOTE_WRITE)?)
        } else {
            let length = if scope.contains(FlushScope::WHOLE_REGION) { 0 } else { header.length };
            // As on rxe, it needs a valid key even when it names no bytes.
            shared.keys.region(qp.accessor(), key, Access::FLUSH_GLOBAL).map_err(bad_access)?;
            if scope.contains(FlushScope::PERSISTENT) {
                return Err(bad_access(KeyFault::Rights));
            }
            check_access(qp, shared, header, (header.remote, length), Access::FLUSH_GLOBAL)?;
            None
        };
        let resource = self.resources.allocate();
        let resource = resource.ok_or(Failure::BadRequest(header.psn, Violation::Depth))?;
        if let Some(location) = location {
            let word = u64::from_ne_bytes(header.operand.to_be_bytes());
            memory.store_word(location, word).map_err(|fault| bad_access(fault.into()))?;
        }
        resource.fill(empty_response(header), 1);
        Ok(())
    }
}
