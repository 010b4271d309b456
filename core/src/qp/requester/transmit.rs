//! Deciding what the requester may send, and writing its next batch.

use super::queue::Data;
use super::recovery::Recovery;
use super::{Requester, SendSlot, psn};
use crate::batch::{BatchWriter, Source};
use crate::congestion::{Allowance, Next};
use crate::invariant::{Bounded, Expected};
use crate::qp::{Common, Failure, State, Wait, WaitingFor};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::wire::Service;
use crate::{Access, Instant, KeyFault, Memory, Operation, SendFlags, WorkKind};
use core::time::Duration;

/// Why the next packet may not be sent yet.
pub(super) enum Blocked {
    Idle,
    Drain,
    Rnr,
    Fence,
    RdAtomic,
    Window,
}

/// The batch to send.
struct Plan<'a> {
    wqe: &'a SendSlot,
    /// The WQE's position in the send queue.
    nth: usize,
    /// The first packet uses the sequence numbers from `first` up to `end`.
    first: u64,
    end: u64,
    /// The most packets that the batch may have.
    most: u32,
    ack_request: bool,
}

impl<S: Storage> Requester<S> {
    /// How many packets may be unacknowledged now.
    fn effective_window(&self) -> u64 {
        if self.recovery == Recovery::OnePacket { 1 } else { self.window.size().into() }
    }

    /// The WQE that holds packet `next`, if that packet may be sent now.
    pub(super) fn next_wqe(&self, qp: &Common) -> Result<&SendSlot, Blocked> {
        let wqe = self.queue.get(self.cursor).filter(|_| qp.state.sends()).ok_or(Blocked::Idle)?;
        let fenced = wqe.flags.contains(SendFlags::FENCE) && self.next == wqe.first;
        if self.retry.in_rnr_wait() {
            Err(Blocked::Rnr)
        } else if qp.state == State::Sqd && !self.has_started(wqe) {
            // In SQD only a WQE that has started goes on (rxe: `req_next_wqe`).
            Err(Blocked::Drain)
        } else if wqe.operation.is_local() || fenced && self.rd_atomic > 0 {
            // A fence waits for all earlier READs and atomics (rxe: `rxe_wqe_is_fenced`).
            Err(Blocked::Fence)
        } else if wqe.operation.is_rd_atomic() && self.rd_atomic >= self.max_rd_atomic.max(1) {
            // As in rxe's `check_init_depth`. With a limit of 0 the WQE goes on, and fails.
            Err(Blocked::RdAtomic)
        } else if self.is_ack_pending()
            && wqe.packet_end(self.next).minus(self.unacked) > self.effective_window()
        {
            // Enforce the window only while an ACK is pending; otherwise nothing would reopen it.
            Err(Blocked::Window)
        } else {
            Ok(wqe)
        }
    }

    pub fn is_ack_pending(&self) -> bool {
        self.ack_requested > self.unacked
    }

    #[inline]
    pub fn may_transmit(&self, qp: &Common, allowance: Allowance) -> bool {
        self.probe.is_due()
            || (allowance.data > 0 || allowance.read)
                && self.next_request(qp).is_some_and(|next| allowance.permits(next))
    }

    /// Whether all that is left to send is one packet of a SEND.
    pub fn has_lone_send(&self) -> bool {
        self.posted.minus(self.next) == 1
            && self.queue.get(self.cursor).is_some_and(|w| w.operation.kind() == WorkKind::Send)
    }

    /// Writes the next batch, and returns its number of packets, or `None` if there is none.
    pub fn transmit<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &mut Shared<S>,
        allowance: Allowance,
        writer: &mut BatchWriter<'_, '_, M>,
    ) -> Option<u32> {
        let probing = self.probe.is_due();
        let (wqe, nth, first) = if probing {
            let oldest = self.queue.get(self.finished).expected("a probe has a packet to repeat");
            (*oldest?, self.finished, self.unacked)
        } else {
            (
                *self.next_wqe(qp).ok().filter(|wqe| allowance.permits(wqe.next()))?,
                self.cursor,
                self.next,
            )
        };
        let plan = self.plan(qp, &wqe, nth, first, probing, allowance.data);
        let packets = match self.write(qp, shared, &plan, writer) {
            Ok(packets) => packets,
            // A bad WQE fails only when it is the oldest, so that earlier ones can still succeed.
            Err(_) if nth > self.finished => return None,
            Err(failure) => {
                self.fail(qp, failure);
                return None;
            }
        };
        if S::EXTRAS && matches!(wqe.operation, Operation::Flush { .. }) {
            self.retry.rxe_flush ^= first < self.sent && first == self.unacked;
            if self.retry.rxe_flush {
                writer.reseal_for_rxe();
            }
        }
        if first < self.sent {
            qp.count_resent(shared, self.sent.minus(first).min(packets.into()) as u32);
        }
        if probing {
            self.probe.on_sent(plan.end, shared.now);
            self.start_timers(qp, shared);
        } else {
            self.on_sent(qp, shared, &plan, packets);
        }
        Some(packets)
    }

    #[inline]
    fn plan<'a>(
        &self,
        qp: &Common,
        wqe: &'a SendSlot,
        nth: usize,
        first: u64,
        probing: bool,
        allowed: u32,
    ) -> Plan<'a> {
        let end = wqe.packet_end(first);
        let reliable = qp.service::<S>() == Service::Rc;
        // The packet that ends here differs from those before it: it ends the message, or has AckReq.
        // The last packet of a turn has AckReq, as only an ACK makes room for the next turn.
        let ack_point = || self.ack_point().min(first.plus(allowed.into()));
        let boundary = if reliable { ack_point().min(wqe.end()) } else { wqe.end() };
        let alone = probing || wqe.operation.is_rd_atomic() || end >= boundary;
        let most = if alone || first == wqe.first { 1 } else { boundary.minus(end) as u32 };
        Plan { wqe, nth, first, end, most, ack_request: reliable && alone }
    }

    /// The last packet of a message has AckReq set, as in rxe's `init_req_packet`. Within a message,
    /// so has the packet that ends at this point: four in each window, and the one that fills it.
    fn ack_point(&self) -> u64 {
        let window = self.effective_window();
        let quarter = self.ack_requested.max(self.unacked).plus(window >> 2);
        quarter.min(self.unacked.plus(window))
    }

    fn write<M: Memory + ?Sized>(
        &self,
        qp: &Common,
        shared: &Shared<S>,
        &Plan { wqe, nth, first, end, most, ack_request }: &Plan<'_>,
        writer: &mut BatchWriter<'_, '_, M>,
    ) -> Result<u32, Failure> {
        let rd_atomic = wqe.operation.is_rd_atomic();
        if rd_atomic && self.max_rd_atomic == 0 {
            return Err(Failure::NoReadDepth);
        }
        let mut header = wqe.header::<S>(qp, first, end).ok_or(Failure::DatagramTooLong)?;
        header.ack_request = ack_request;
        let route = match &wqe.operation {
            Operation::SendTo(destination, _) if S::EXTRAS => Some(&destination.route),
            _ => qp.route.as_ref(),
        };
        let broken = Failure::SendMemory(KeyFault::Unreachable);
        let route = route.expected("a connected QP has a route from RTR on").ok_or(broken)?;
        let offset = wqe.offset(first, qp.mtu);
        let mut source = match self.queue.data(nth).ok_or(broken)? {
            Data::Inline(bytes) => Source::Bytes(bytes.get(offset as usize..).ok_or(broken)?),
            Data::Registered(sges) => {
                // Check the whole list before the first packet, so that a bad WQE sends nothing.
                if first == wqe.first {
                    let needed = if rd_atomic { Access::LOCAL_WRITE } else { Access::empty() };
                    let checked = shared.keys.check_sges(qp.accessor(), sges, needed);
                    checked.map_err(Failure::SendMemory)?;
                }
                Source::Registered(shared.keys.cursor(qp.accessor(), sges, offset, Access::empty()))
            }
        };
        let len = if rd_atomic { 0 } else { wqe.packet_bytes(first, qp.mtu) as usize };
        writer.write(&header, route, &mut source, len, most).map_err(Failure::SendMemory)
    }

    /// The first `packets` of the planned batch have been sent.
    fn on_sent(&mut self, qp: &mut Common, shared: &Shared<S>, plan: &Plan<'_>, packets: u32) {
        let end = plan.end.plus(packets.minus(1).into());
        if plan.ack_request {
            self.probe.start_rtt_sample(plan.first, shared.now);
        }
        if self.unacked == self.sent {
            self.waiting_since = shared.now;
        }
        self.next = end;
        self.sent = self.sent.max(end);
        if plan.wqe.operation.is_rd_atomic() {
            self.rd_atomic = self.rd_atomic.plus(1);
        }
        if S::CONGESTION_CONTROL && plan.wqe.next() == Next::Read {
            self.reading = self.reading.plus(end.minus(plan.first) as u16);
        }
        if end == plan.wqe.end() {
            self.cursor = self.cursor.plus(1);
        }
        if plan.ack_request {
            self.ack_requested = end;
            self.start_timers(qp, shared);
        }
        // UC and UD have no ACKs, so a packet is done once it is sent (rxe: `update_wqe_state`).
        if qp.service::<S>() != Service::Rc {
            self.on_progress(qp, shared, plan.wqe, end);
        }
    }

    pub fn wait(
        &self,
        qp: &Common,
        now: Instant,
        congested_since: Option<Instant>,
    ) -> Option<Wait> {
        self.queue.get(self.finished)?;
        let oldest = psn(self.unacked);
        let on_caller = |reason| Wait {
            reason,
            waited: Duration::ZERO,
            retries_left: None,
            next_retry: None,
            obstacle: None,
        };
        if let Some(since) = congested_since.filter(|_| !self.is_ack_pending()) {
            let retries_left = self.retry.retries_left();
            return Some(Wait {
                waited: now.since(since),
                retries_left,
                ..on_caller(WaitingFor::Congestion)
            });
        }
        let (reason, retries_left) = match self.next_wqe(qp) {
            Err(Blocked::Drain) if !self.is_draining() => {
                return Some(on_caller(WaitingFor::Resume));
            }
            _ if self.unacked == self.sent => return Some(on_caller(WaitingFor::Transmit)),
            _ if self.retry.peer_lacks_receive() => {
                (WaitingFor::Receive(oldest), self.retry.rnr_retries_left())
            }
            Err(Blocked::RdAtomic) => (WaitingFor::ReadSlot(oldest), self.retry.retries_left()),
            Err(Blocked::Fence) => (WaitingFor::Fence(oldest), self.retry.retries_left()),
            _ => (WaitingFor::Ack(oldest), self.retry.retries_left()),
        };
        let next_retry = self.retry.deadline().map(|deadline| deadline.since(now));
        Some(Wait {
            reason,
            waited: now.since(self.waiting_since),
            retries_left,
            next_retry,
            obstacle: self.retry.obstacle,
        })
    }
}
