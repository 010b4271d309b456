//! What holds for the requester between any two calls on the device.

use super::{Requester, SendSlot};
use crate::congestion::Next;
use crate::invariant::Bounded;
use crate::qp::{Common, State};
use crate::storage::Storage;
use crate::wire::Service;

impl<S: Storage> Requester<S> {
    pub fn check_invariants(&self, qp: &Common) {
        self.check_positions();
        self.check_timers(qp);
        debug_assert_eq!(
            u64::from(self.rd_atomic),
            self.rd_atomic_in_flight(),
            "rd_atomic counts the READ and atomic requests in flight"
        );
        debug_assert!(
            !S::CONGESTION_CONTROL || u64::from(self.reading) == self.read_responses_in_flight(),
            "`reading` counts the READ responses in flight"
        );
        debug_assert!(
            qp.state.sends() || self.finished == self.queue.len(),
            "only in RTS and SQD is a send WQE unfinished"
        );
        debug_assert!(
            self.finished == 0 || qp.waiting_for_cq.is_some(),
            "only a full CQ keeps a finished WQE in the queue"
        );
        debug_assert!(self.draining.is_none() || qp.state == State::Sqd, "only SQD drains");
        debug_assert!(
            qp.service == Service::Rc || self.unacked == self.sent,
            "UC and UD wait for no ACK"
        );
        debug_assert!(self.window.size() <= self.window.limit(), "the window is within its limit");
    }

    fn check_positions(&self) {
        debug_assert!(
            [self.unacked, self.next, self.sent, self.posted].is_sorted(),
            "unacked <= next <= sent <= posted"
        );
        debug_assert!(self.ack_requested <= self.next, "only a packet in flight asks for an ACK");
        debug_assert!(
            [self.finished, self.cursor, self.queue.len()].is_sorted(),
            "finished <= cursor <= len"
        );
        debug_assert!(self.holds(self.finished, self.unacked), "WQE `finished` holds `unacked`");
        debug_assert!(self.holds(self.cursor, self.next), "WQE `cursor` holds `next`");
    }

    /// Whether a packet is in WQE `nth`, or is where that WQE starts if it has no packets or is not
    /// yet posted.
    fn holds(&self, nth: usize, sequence: u64) -> bool {
        self.queue.get(nth).map_or(sequence == self.posted, |wqe| {
            sequence == wqe.first || (wqe.first..wqe.end()).contains(&sequence)
        })
    }

    /// These are what keeps a queue pair from hanging.
    fn check_timers(&self, qp: &Common) {
        let in_rnr_wait = self.retry.in_rnr_wait();
        let has_timeout = self.retry.timeout.code() != 0;
        debug_assert_eq!(
            self.retry.deadline().is_some(),
            in_rnr_wait || self.is_ack_pending() && has_timeout,
            "the timer runs exactly while an ACK is pending or an RNR wait lasts"
        );
        debug_assert!(!in_rnr_wait || self.next == self.unacked, "an RNR wait sends nothing");
        debug_assert!(
            self.is_ack_pending() || !self.probe.is_due() && self.probe.deadline().is_none(),
            "a probe needs a pending ACK"
        );
        let paused = qp.state == State::Sqd && !self.is_draining();
        debug_assert!(
            self.finished == self.queue.len()
                || paused
                || in_rnr_wait
                || self.is_ack_pending()
                || self.next_request(qp).is_some(),
            "an unfinished WQE can be sent, or waits for an ACK, a timer or the end of SQD"
        );
    }

    fn read_responses_in_flight(&self) -> u64 {
        let wqes = (self.finished..=self.cursor).filter_map(|nth| self.queue.get(nth));
        let in_flight =
            |wqe: &SendSlot| wqe.end().min(self.next).saturating_sub(wqe.first.max(self.unacked));
        wqes.filter(|wqe| wqe.next() == Next::Read).map(in_flight).fold(0, u64::plus)
    }

    fn rd_atomic_in_flight(&self) -> u64 {
        let wqes = (self.finished..=self.cursor).filter_map(|nth| self.queue.get(nth));
        let requests = |wqe: &SendSlot| {
            let end = wqe.end().min(self.next);
            let first = Some(wqe.first.max(self.unacked)).filter(|first| *first < end);
            let next = |first: &u64| Some(wqe.packet_end(*first)).filter(|next| *next < end);
            core::iter::successors(first, next).count() as u64
        };
        wqes.filter(|wqe| wqe.operation.is_rd_atomic()).map(requests).fold(0, u64::plus)
    }
}
