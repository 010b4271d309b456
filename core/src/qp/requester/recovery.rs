//! Go-back-N retransmission, after a sequence NAK, an ACK timeout or an RNR NAK.

use super::{Requester, psn};
use crate::congestion::Signals;
use crate::counters::tally;
use crate::invariant::Expected;
use crate::qp::{Common, Failure};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::{Instant, Mtu, Obstacle, RnrTimer};

/// Whether the requester is retransmitting, and how. Progress ends it. Until then, further NAKs come
/// from the loss that is already known, and use up no retry (rxe: `started_retry`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) enum Recovery {
    #[default]
    None,
    /// Everything from the oldest unacknowledged packet on is sent, as the window allows.
    Window,
    /// After an RNR NAK only the oldest packet is sent, because the responder discards the rest if
    /// it still has no receive.
    OnePacket,
}

impl<S: Storage> Requester<S> {
    /// Starts the ACK timer and the tail loss probe's timer, unless they are running.
    pub(super) fn start_timers(&mut self, qp: &Common, shared: &Shared<S>) {
        let jitter = self.retry.jitter(qp.handle, self.unacked);
        self.retry.start_ack_timer(shared.now, jitter);
        if shared.tail_loss_probe && self.retry.deadline().is_some() {
            let after_loss =
                self.window.is_reduced() || S::CONGESTION_CONTROL && self.selective.is_lossy();
            let is_repair = S::CONGESTION_CONTROL && self.selective.is_trying();
            self.probe.arm(shared.now, self.retry.timeout, jitter, after_loss, is_repair);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        Instant::earliest(self.retry.deadline(), self.probe.deadline())
    }

    pub fn on_timer(&mut self, qp: &mut Common, shared: &Shared<S>) {
        if self.retry.deadline().is_none_or(|deadline| deadline > shared.now) {
            let was_due = self.probe.is_due();
            self.probe.on_timer(shared.now);
            if S::CONGESTION_CONTROL
                && self.selective.is_trying()
                && self.probe.is_due()
                && !was_due
            {
                self.selective.finish(false);
            }
        } else if self.retry.in_rnr_wait() {
            self.retry.stop_timer();
        } else {
            tally(&mut qp.counters.timeouts);
            qp.signal::<S>(Signals::TIMED_OUT);
            if S::EXTRAS && shared.unlimited_retries {
                return self.go_back_n();
            }
            self.retry_or_fail(qp);
        }
    }

    pub fn on_obstacle(&mut self, obstacle: Obstacle) {
        if self.unacked < self.next {
            self.retry.obstacle = Some(obstacle);
        }
    }

    pub fn on_congestion(&mut self, qp: &mut Common) {
        qp.signal::<S>(Signals::MARKED);
        self.window.on_congestion();
    }

    pub(super) fn on_loss(&mut self, qp: &mut Common) {
        if self.recovery == Recovery::None {
            tally(&mut qp.counters.losses);
            qp.signal::<S>(Signals::LOST);
            self.retry_or_fail(qp);
        }
    }

    /// A sequence NAK names the oldest packet. A retransmission of that alone is sent as a tail loss
    /// probe, and so uses up no retry, and is repeated if it is lost.
    pub(super) fn on_sequence_nak(&mut self, qp: &mut Common, shared: &Shared<S>) {
        let may_be_alone = shared.reorder.is_lent()
            && shared.tail_loss_probe
            && self.recovery == Recovery::None
            && self.is_ack_pending()
            && self.retry.deadline().is_some();
        if !may_be_alone {
            self.on_loss(qp);
        } else if self.selective.is_trying() {
            // It is a duplicate of the NAK that is being answered.
        } else if self.selective.start() {
            tally(&mut qp.counters.losses);
            qp.signal::<S>(Signals::LOST_ALONE);
            self.probe.make_due();
        } else {
            self.on_loss(qp);
        }
    }

    pub(super) fn on_rnr(&mut self, qp: &mut Common, now: Instant, wait: RnrTimer) {
        // Nothing is sent during the wait, so this NAK is a duplicate.
        if self.retry.in_rnr_wait() {
            return;
        }
        tally(&mut qp.counters.rnr_naks_received);
        if self.retry.spend_rnr(now, wait) {
            self.rewind(Recovery::OnePacket);
        } else {
            let naks = self.retry.rnr_naks();
            self.fail(qp, Failure::NoReceive { naks, rnr_retry: self.retry.rnr_retry });
        }
    }

    fn retry_or_fail(&mut self, qp: &mut Common) {
        if self.retry.spend() {
            self.go_back_n();
        } else {
            self.fail(qp, self.no_ack(qp));
        }
    }

    pub(super) fn go_back_n(&mut self) {
        self.retry.stop_timer();
        self.window.shrink();
        self.rewind(Recovery::Window);
    }

    /// Makes the oldest unacknowledged packet the next to send (rxe: `req_retry`).
    fn rewind(&mut self, recovery: Recovery) {
        self.next = self.unacked;
        self.ack_requested = self.unacked;
        self.cursor = self.finished;
        self.rd_atomic = 0;
        self.reading = 0;
        self.recovery = recovery;
        self.probe.cancel();
        if S::CONGESTION_CONTROL {
            self.selective.set_is_trying(false);
        }
    }

    fn no_ack(&self, qp: &Common) -> Failure {
        let wqe = self.queue.get(self.finished).expected("a lost packet belongs to a WQE");
        let size = wqe.map_or(0, |wqe| wqe.packet_bytes(self.unacked, qp.mtu));
        let fits_any_link = size <= Mtu::M256.bytes();
        let suspect = qp.peer_seen && !fits_any_link && size > qp.largest_delivered.into();
        Failure::NoAck {
            psn: psn(self.unacked),
            retry_count: self.retry.retry_count,
            timeout: self.retry.timeout,
            oversized: suspect.then_some(size as u16),
            obstacle: self.retry.obstacle,
        }
    }
}
