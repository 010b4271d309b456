//! Deciding whether the requester may send, and writing its next packet.

use super::queue::Data;
use super::recovery::Recovery;
use super::{Requester, SendSlot, psn};
use crate::bytes::{put, range};
use crate::counters::count;
use crate::qp::{Built, Common, Failure, State, Wait, WaitingFor};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::wire::{Extra, Header, Kind, Opcode, Position, Service};
use crate::{Access, Instant, KeyFault, Memory, Mtu, Operation, Remote, SendFlags, WorkKind};
use core::time::Duration;

/// A long READ is asked for in parts of this many bytes, each a request of its own. Nothing else
/// would stop the responder from sending more at once than our socket holds.
const READ_PART: u32 = 64 * 1024;

/// Why the next packet may not be sent yet.
enum Hold {
    Idle,
    Drain,
    Rnr,
    Fence,
    ReadSlot,
    Window,
}

/// The packet to send.
struct Next<'a> {
    request: &'a SendSlot,
    /// The request's place in the queue.
    nth: usize,
    sequence: u64,
    /// See [`SendSlot::reach`].
    reach: u64,
    /// Whether it asks for an answer.
    asks: bool,
}

impl SendSlot {
    /// The end of the PSNs that the packet at `sequence` uses: one, or the rest of a READ's part.
    /// Parts are fixed, so a request that is repeated stays within the one that the peer saved.
    pub(super) fn reach(&self, sequence: u64, mtu: Mtu) -> u64 {
        let within = match self.operation {
            Operation::Read(_) => READ_PART.wrapping_shr(mtu.log2()).saturating_sub(1),
            _ => 0,
        };
        let last = sequence.wrapping_sub(self.first) | u64::from(within);
        self.first.wrapping_add(last).wrapping_add(1).min(self.end())
    }

    /// The header of the packet that uses the PSNs from `sequence` up to `reach`.
    fn header(&self, qp: &Common, sequence: u64, reach: u64) -> Option<Header> {
        let (kind, extra) = match self.operation {
            Operation::Send | Operation::SendTo(_, None) => (Kind::Send, Extra::None),
            Operation::SendWithImmediate(_) | Operation::SendTo(..) => {
                (Kind::Send, Extra::Immediate)
            }
            Operation::SendWithInvalidate(_) => (Kind::Send, Extra::Invalidate),
            Operation::Write(_) => (Kind::Write, Extra::None),
            Operation::WriteWithImmediate(..) => (Kind::Write, Extra::Immediate),
            Operation::Read(_) => (Kind::ReadRequest, Extra::None),
            Operation::CompareSwap { .. } => (Kind::CompareSwap, Extra::None),
            Operation::FetchAdd { .. } => (Kind::FetchAdd, Extra::None),
            Operation::LocalInvalidate(_) | Operation::Bind(_) => return None,
        };
        let whole = self.operation.fetches();
        let position = Position::new(whole || sequence == self.first, whole || reach == self.end());
        let extra = if position.ends() { extra } else { Extra::None };
        let opcode = Opcode::new(qp.service, kind, position, extra)?;
        let mut header = Header::new(opcode, qp.peer, psn(sequence));
        let takes_receive = position.ends() && (kind == Kind::Send || extra == Extra::Immediate);
        header.solicited = takes_receive && self.flags.contains(SendFlags::SOLICITED);
        header.length = self.length;
        match self.operation {
            Operation::SendWithImmediate(immediate) => header.immediate = immediate,
            Operation::SendWithInvalidate(key) => header.invalidate = key,
            Operation::SendTo(to, immediate) => {
                (header.destination, header.source) = (to.qpn, qp.handle.number());
                header.qkey = if to.qkey >> 31 == 0 { to.qkey } else { qp.qkey };
                header.immediate = immediate.unwrap_or_default();
            }
            Operation::Write(remote) => header.remote = remote,
            Operation::WriteWithImmediate(remote, immediate) => {
                (header.remote, header.immediate) = (remote, immediate);
            }
            Operation::Read(Remote { address, key }) => {
                let address = address.wrapping_add(self.offset(sequence, qp.mtu).into());
                header.remote = Remote { address, key };
                header.length = self.bytes(sequence, reach, qp.mtu);
            }
            Operation::CompareSwap { target, compare, swap } => {
                (header.remote, header.compare, header.operand) = (target, compare, swap);
            }
            Operation::FetchAdd { target, add } => (header.remote, header.operand) = (target, add),
            Operation::Send | Operation::LocalInvalidate(_) | Operation::Bind(_) => {}
        }
        Some(header)
    }
}

impl<S: Storage> Requester<S> {
    fn allowance(&self) -> u64 {
        if self.recovery == Recovery::OnePacket { 1 } else { self.window.size().into() }
    }

    /// The request whose packet is next, if that may be sent now.
    fn gate(&self, qp: &Common) -> Result<&SendSlot, Hold> {
        let request = self.queue.get(self.cursor).filter(|_| qp.state.sends()).ok_or(Hold::Idle)?;
        let fenced = request.flags.contains(SendFlags::FENCE) && self.next == request.first;
        let in_flight = request.reach(self.next, qp.mtu).wrapping_sub(self.unacked);
        // With no answer on its way, holding a packet back would be for ever.
        let answer_due = self.asked > self.unacked;
        if self.retry.in_rnr_wait() {
            Err(Hold::Rnr)
        } else if qp.state == State::Sqd && !self.has_started(request) {
            Err(Hold::Drain)
        } else if request.operation.is_local() || fenced && self.fetches > 0 {
            Err(Hold::Fence)
        } else if request.operation.fetches() && self.fetches >= self.max_fetches.max(1) {
            Err(Hold::ReadSlot)
        } else if answer_due && in_flight > self.allowance() {
            Err(Hold::Window)
        } else {
            Ok(request)
        }
    }

    pub fn may_transmit(&self, qp: &Common) -> bool {
        self.probe.is_due() || self.gate(qp).is_ok()
    }

    /// Whether all that is left to send is one packet of a SEND.
    pub fn has_lone_send(&self) -> bool {
        self.posted.wrapping_sub(self.next) == 1
            && self.queue.get(self.cursor).is_some_and(|r| r.operation.kind() == WorkKind::Send)
    }

    pub fn transmit<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        buffer: &mut [u8],
    ) -> Option<Built> {
        let probing = self.probe.is_due();
        let (nth, sequence) =
            if probing { (self.settled, self.unacked) } else { (self.cursor, self.next) };
        let request = *if probing { self.queue.get(nth) } else { self.gate(qp).ok() }?;
        let reach = request.reach(sequence, qp.mtu);
        let asks = qp.service == Service::Rc
            && (probing
                || reach == request.end()
                || request.operation.fetches()
                || self.needs_ack(reach));
        let packet = Next { request: &request, nth, sequence, reach, asks };
        let built = match self.build(qp, shared, memory, &packet, buffer) {
            Ok(built) => built,
            // A bad request waits for its turn, so that it does not take earlier ones down.
            Err(_) if nth > self.settled => return None,
            Err(failure) => {
                self.fail(qp, failure);
                return None;
            }
        };
        if sequence < self.sent {
            count(&mut qp.counters.packets_resent, 1);
            count(&mut shared.counters.packets_resent, 1);
        }
        if probing {
            self.probe.on_sent(reach, shared.now);
        } else {
            self.on_sent(qp, shared, &packet);
        }
        built
    }

    /// In mid-message, an ACK is asked for four times a window, and as the window fills.
    fn needs_ack(&self, reach: u64) -> bool {
        let allowance = self.allowance();
        reach.wrapping_sub(self.asked.max(self.unacked)) >= allowance >> 2
            || reach.wrapping_sub(self.unacked) >= allowance
    }

    fn build<M: Memory + ?Sized>(
        &self,
        qp: &Common,
        shared: &Shared<S>,
        memory: &mut M,
        &Next { request, nth, sequence, reach, asks }: &Next<'_>,
        buffer: &mut [u8],
    ) -> Result<Option<Built>, Failure> {
        let fetches = request.operation.fetches();
        if fetches && self.max_fetches == 0 {
            return Err(Failure::NoReadDepth);
        }
        // The one request that has no opcode is a datagram of several packets.
        let mut header = request.header(qp, sequence, reach).ok_or(Failure::DatagramTooLong)?;
        header.ack_request = asks;
        let len = if fetches { 0 } else { request.packet_bytes(sequence, qp.mtu) as usize };
        let offset = request.offset(sequence, qp.mtu);
        let mut fill = || {
            let (packet_len, room) = header.write(len, buffer).ok_or(KeyFault::Unreachable)?;
            match self.queue.data(nth).ok_or(KeyFault::Unreachable)? {
                Data::Inline(bytes) => {
                    let part = range(bytes, offset as usize, len);
                    part.and_then(|part| put(room, 0, part)).ok_or(KeyFault::Range)?;
                }
                Data::Registered(pieces) => {
                    if sequence == request.first {
                        let needed = if fetches { Access::LOCAL_WRITE } else { Access::empty() };
                        shared.keys.check_pieces(qp.user(), pieces, needed)?;
                    }
                    shared.keys.gather(memory, qp.user(), pieces, offset, room)?;
                }
            }
            Ok(packet_len)
        };
        let len = fill().map_err(Failure::SendMemory)?;
        let route = match request.operation {
            Operation::SendTo(destination, _) => Some(destination.route),
            _ => qp.route,
        };
        Ok(route.map(|route| Built { len, route }))
    }

    fn on_sent(&mut self, qp: &Common, shared: &Shared<S>, packet: &Next<'_>) {
        let &Next { request, sequence, reach, asks, .. } = packet;
        if self.unacked == self.sent {
            self.since = shared.now;
        }
        if asks && sequence >= self.sent {
            self.probe.time(sequence, shared.now);
        }
        (self.next, self.sent) = (reach, self.sent.max(reach));
        self.fetches = self.fetches.wrapping_add(request.operation.fetches().into());
        self.cursor = self.cursor.wrapping_add((reach == request.end()).into());
        if asks {
            self.asked = reach;
            self.await_answer(shared);
        }
        if qp.service != Service::Rc {
            self.advance(qp, shared, request, reach);
        }
    }

    pub fn wait(&self, qp: &Common, now: Instant) -> Option<Wait> {
        self.queue.get(self.settled)?;
        let oldest = psn(self.unacked);
        let on_caller =
            |reason| Wait { reason, waited: Duration::ZERO, retries_left: None, next_retry: None };
        let (reason, retries_left) = match self.gate(qp) {
            Err(Hold::Drain) if !self.is_draining() => return Some(on_caller(WaitingFor::Resume)),
            _ if self.unacked == self.sent => return Some(on_caller(WaitingFor::Transmit)),
            _ if self.retry.peer_lacks_receive() => {
                (WaitingFor::Receive(oldest), self.retry.rnr_retries_left())
            }
            Err(Hold::ReadSlot) => (WaitingFor::ReadSlot(oldest), self.retry.retries_left()),
            Err(Hold::Fence) => (WaitingFor::Fence(oldest), self.retry.retries_left()),
            _ => (WaitingFor::Ack(oldest), self.retry.retries_left()),
        };
        let next_retry = self.retry.deadline().map(|deadline| deadline.since(now));
        Some(Wait { reason, waited: now.since(self.since), retries_left, next_retry })
    }
}
