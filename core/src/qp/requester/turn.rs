//! What a requester tells its path, and how it makes ready for a turn.

use super::read_parts::PartSize;
use super::{Requester, Rtt, SendSlot};
use crate::Operation;
use crate::congestion::{Next, Report, Signals};
use crate::invariant::{Bounded, Expected};
use crate::qp::Common;
use crate::storage::Storage;
use crate::wire::Route;

impl SendSlot {
    pub(super) fn next(&self) -> Next {
        if matches!(self.operation, Operation::Read(_)) { Next::Read } else { Next::Data }
    }
}

impl<S: Storage> Requester<S> {
    /// What it would send, if its path allowed it.
    #[inline]
    pub fn next_request(&self, qp: &Common) -> Option<Next> {
        if self.cursor < self.queue.len() {
            self.next_wqe(qp).ok().map(SendSlot::next)
        } else {
            None
        }
    }

    #[inline]
    pub fn has_unacknowledged(&self) -> bool {
        self.unacked < self.posted
    }

    #[inline]
    pub fn report<'a>(&self, qp: &Common, route: &'a Route, signals: Signals) -> Report<'a> {
        Report {
            route,
            mtu: qp.mtu,
            signals,
            unacked: self.unacked as u32,
            in_flight: self.next.minus(self.unacked) as u32,
            reading: self.reading.into(),
            awaits_ack: self.is_ack_pending(),
            next: self.next_request(qp),
            rtt: self.probe.rtt,
            timeout: self.retry.timeout,
            retry_count: self.retry.retry_count,
        }
    }

    /// Its own window must not be what limits it on a long path. And a full queue would drop a packet that
    /// is retransmitted alone too, so then every loss gets go-back-N and a smaller window.
    #[inline]
    pub fn follow_path(&mut self, limit_in_packets: u32, has_queue: bool) {
        self.window.raise_limit(limit_in_packets);
        self.selective.set_path_has_queue(has_queue);
    }

    /// The path offers a turn of up to `longest` packets, and has `rtt` as its round trip, which is
    /// more recent than the requester's own if other queue pairs have had the last turns.
    ///
    /// Returns how many packets it wants to put in flight. For a READ that is exactly those of the
    /// next request. Returns `None` if a READ has to wait until packets in flight are answered.
    #[inline]
    pub fn prepare_turn(
        &mut self,
        qp: &Common,
        longest: u32,
        rtt: Option<Rtt>,
        offload: bool,
    ) -> Option<u32> {
        self.probe.rtt = rtt;
        let wqe = self.queue.get_mut(self.cursor).expected("a waiter has a request to send")?;
        if wqe.next() == Next::Data {
            return Some(self.posted.minus(self.next).min(u32::MAX.into()) as u32);
        }
        let fitting = PartSize::for_read(wqe.length, qp.mtu, &self.window, offload).within(longest);
        // A request that has been sent may have to be repeated, and must then end where it did. So
        // the size of the parts changes only while none of them is unanswered.
        if self.sent <= self.unacked.max(wqe.first) {
            wqe.part = fitting;
        } else if self.next == self.sent
            && self.unacked < self.next
            && wqe.part.is_far_from(fitting)
        {
            return None;
        }
        let wanted = wqe.packet_end(self.next).minus(self.next) as u32;
        // A longer part may no longer fit in its own window.
        self.next_request(qp).and(Some(wanted))
    }
}
