//! The transport retry count and the RNR retry count, and the timer that they share. rxe keeps them in
//! `rxe_completer`.

use crate::invariant::Bounded;
use crate::{Instant, Obstacle, Qp, RnrTimer, Timeout};

/// The `rnr_retry` that means no limit. A `retry_count` of 7 means seven retries, although rxe takes
/// that too as no limit.
const UNLIMITED: u8 = 7;

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Retry {
    pub timeout: Timeout,
    pub retry_count: u8,
    pub rnr_retry: u8,
    /// When an acknowledgement is due, or the RNR wait ends.
    deadline: Option<Instant>,
    in_rnr_wait: bool,
    /// Retries spent since the last progress or RNR NAK.
    spent: u8,
    /// RNR NAKs since the last progress, up to 255.
    rnr_naks: u8,
    /// What the host has reported since the timer last stopped.
    pub obstacle: Option<Obstacle>,
    /// Whether a FLUSH gets rxe's ICRC in place of the standard's. Nothing says which the peer wants,
    /// so each retransmission that starts at a FLUSH tries the other, and the one that was answered stays.
    pub rxe_flush: bool,
}

impl Retry {
    /// Progress resets both counts (rxe: `reset_retry_counters`), and stops the timer.
    pub fn reload(&mut self) {
        self.spent = 0;
        self.rnr_naks = 0;
        self.stop_timer();
    }

    pub fn stop_timer(&mut self) {
        self.deadline = None;
        self.in_rnr_wait = false;
        self.obstacle = None;
    }

    /// Starts the ACK timer, unless it is running or the queue pair has no timeout.
    ///
    /// The first wait is the timeout. Each retry adds half of it, up to three times the timeout, and
    /// a jitter of up to another half, so that queue pairs which lost packets together do not retry
    /// together. InfiniBand allows from one to four times the timeout.
    pub fn start_ack_timer(&mut self, now: Instant, jitter: u8) {
        if self.timeout.code() == 0 || self.deadline.is_some() {
            return;
        }
        let mut wait = self.timeout.nanos();
        if self.spent > 0 {
            let halves = u32::from(self.spent.min(4).plus(2));
            wait = (wait >> 9).times((halves << 8 | u32::from(jitter)).into());
        }
        self.deadline = Some(now.after(wait));
    }

    /// A number that differs between queue pairs, packets and retries, for spreading timers out.
    pub fn jitter(&self, qp: Qp, sequence: u64) -> u8 {
        let salt = qp.number().value() ^ (sequence as u32) << 3 ^ u32::from(self.spent);
        // Fibonacci hashing: the top bits of the product depend on all the bits of the salt.
        (salt.wrapping_mul(0x9E37_79B1) >> 24) as u8
    }

    /// Spends a retry on a lost packet. Returns false if there was none left.
    pub fn spend(&mut self) -> bool {
        self.spent = self.spent.saturating_add(1);
        self.spent <= self.retry_count
    }

    /// Spends an RNR retry and starts the wait. Returns false if there was none left.
    pub fn spend_rnr(&mut self, now: Instant, wait: RnrTimer) -> bool {
        // The NAK shows that the link works, so the transport retries are reset. Otherwise losses
        // scattered over a long RNR wait would add up, and be reported as a dead peer.
        self.spent = 0;
        self.rnr_naks = self.rnr_naks.saturating_add(1);
        self.deadline = Some(now.after(wait.nanos()));
        self.in_rnr_wait = true;
        self.rnr_retry == UNLIMITED || self.rnr_naks <= self.rnr_retry
    }

    pub fn in_rnr_wait(&self) -> bool {
        self.in_rnr_wait
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    pub fn rnr_naks(&self) -> u8 {
        self.rnr_naks
    }

    /// Whether the peer's last response was an RNR NAK, with no timeout since.
    pub fn peer_lacks_receive(&self) -> bool {
        self.rnr_naks > 0 && self.spent == 0
    }

    pub fn retries_left(&self) -> Option<u8> {
        (self.timeout.code() != 0).then_some(self.retry_count.saturating_sub(self.spent))
    }

    pub fn rnr_retries_left(&self) -> Option<u8> {
        (self.rnr_retry != UNLIMITED).then_some(self.rnr_retry.saturating_sub(self.rnr_naks))
    }
}
