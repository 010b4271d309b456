//! The tail loss probe: when an ACK is overdue by the measured round trip, the oldest unacknowledged
//! packet is retransmitted alone. The idea is TCP's (RFC 8985), which repeats the newest packet.
//!
//! No NAK reveals the loss of a burst's last packet or of its ACK, and rdma_cm's ACK timeouts are
//! half a second or more. A probe uses up no retry, and costs one packet if the peer was only slow.

use super::{Rtt, psn};
use crate::invariant::Bounded;
use crate::{Instant, Psn, Timeout};

/// The shortest probe timeout, in nanoseconds. With less, a peer that was only descheduled for a
/// moment would cause many needless probes.
const MIN_TIMEOUT: u64 = 2_000_000;
/// The same while the window is reduced by a loss, when another loss is the likelier cause.
const MIN_TIMEOUT_AFTER_LOSS: u64 = 200_000;

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct TailLossProbe {
    /// `None` until a round trip has been measured.
    pub rtt: Option<Rtt>,
    /// The packet whose round trip is being measured, and when it or the latest probe was sent.
    /// Retransmissions are timed too, or the estimate would go stale while go-back-N repeats a long
    /// window slowly. If the ACK is for the earlier copy, that one sample is too short.
    rtt_sample: Option<(u64, Instant)>,
    deadline: Option<Instant>,
    /// Probes since the last progress. Each doubles the timeout.
    sent: u8,
    due: bool,
    /// Whether the last sample followed a probe, which a duplicate response may yet show to have
    /// been needless.
    in_doubt: bool,
    /// The PSN after those that the latest probe used.
    end: Option<Psn>,
}

impl TailLossProbe {
    /// A packet with AckReq is sent. One packet is timed at a time.
    pub fn start_rtt_sample(&mut self, sequence: u64, now: Instant) {
        self.rtt_sample.get_or_insert((sequence, now));
    }

    /// Whether a probe is unanswered, and `sequence` is the packet after it.
    pub fn ends_at(&self, sequence: u64) -> bool {
        self.end == Some(psn(sequence))
    }

    /// Everything before `unacked` is acknowledged. Returns whether that measured a round trip.
    pub fn on_progress(&mut self, unacked: u64, now: Instant) -> bool {
        self.disarm();
        let probed = core::mem::take(&mut self.sent) > 0;
        let Some((_, start)) = self.rtt_sample.take_if(|(timed, _)| *timed < unacked) else {
            return false;
        };
        self.in_doubt = probed;
        let sample = u32::try_from(now.nanos_since(start)).unwrap_or(u32::MAX);
        // The ACK may be for the probe or for the packet before it. Timing the earlier one would
        // count each loss's wait as delay, and heavy loss would drive the estimate up without limit.
        // The time since the probe is never too long, and `on_duplicate` corrects it if it is short.
        self.rtt = Some(Rtt::updated(self.rtt, sample));
        true
    }

    /// A response has come for a packet that was already acknowledged. After a probe, that shows the
    /// first copy to have been late and not lost, as a DSACK does for TCP. Returns whether that
    /// raised the estimate of the round trip.
    pub fn on_duplicate(&mut self) -> bool {
        let Some(rtt) = self.rtt.filter(|_| core::mem::take(&mut self.in_doubt)) else {
            return false;
        };
        let late = u32::try_from(rtt.overdue_after() << 1).unwrap_or(u32::MAX);
        self.rtt = Some(Rtt::updated(self.rtt, late));
        true
    }

    /// Starts the timer, unless it is running. Until a round trip has been measured, it waits for an
    /// eighth to a quarter of the ACK `timeout`, as `jitter` says. A probe that a NAK asked for
    /// is no sign of a slow peer, and so does not double the wait.
    pub fn arm(
        &mut self,
        now: Instant,
        timeout: Timeout,
        jitter: u8,
        after_loss: bool,
        after_nak: bool,
    ) {
        if self.deadline.is_none() {
            let guess = (timeout.nanos() >> 11).times(0x100 | u64::from(jitter));
            let overdue = self.rtt.map_or(guess, Rtt::overdue_after);
            let shortest = if after_loss { MIN_TIMEOUT_AFTER_LOSS } else { MIN_TIMEOUT };
            let doublings = self.sent.saturating_sub(after_nak.into()).min(20);
            self.deadline = Some(now.after(overdue.max(shortest) << doublings));
        }
    }

    fn disarm(&mut self) {
        self.deadline = None;
        self.due = false;
        self.end = None;
    }

    pub fn cancel(&mut self) {
        self.disarm();
        self.rtt_sample = None;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn on_timer(&mut self, now: Instant) {
        self.due |= self.deadline.take_if(|deadline| *deadline <= now).is_some();
    }

    pub fn make_due(&mut self) {
        self.deadline = None;
        self.due = true;
    }

    pub fn is_due(&self) -> bool {
        self.due
    }

    /// A probe was sent, whose sequence numbers end at `end`.
    pub fn on_sent(&mut self, end: u64, now: Instant) {
        self.due = false;
        self.end = Some(psn(end));
        self.sent = self.sent.saturating_add(1);
        if let Some((_, start)) = &mut self.rtt_sample {
            *start = now;
        }
    }
}
