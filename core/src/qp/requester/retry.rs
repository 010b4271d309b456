//! The two retry budgets, and the timer that goes with them.

use crate::{Instant, RnrTimer, Timeout};

/// The `rnr_retry` that means no limit. A `retry_count` of 7 means seven.
const UNLIMITED: u8 = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(crate) enum Timer {
    #[default]
    Off,
    /// An acknowledgement is due by then.
    Ack(Instant),
    /// Nothing may be sent until then.
    Rnr(Instant),
}

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct Retry {
    pub timeout: Timeout,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub timer: Timer,
    /// Retries spent since the peer last showed progress or a want of receives.
    spent: u8,
    /// RNR NAKs since the last progress.
    rnr_naks: u32,
}

impl Retry {
    /// Progress reloads both budgets, and ends any wait.
    pub fn reload(&mut self) {
        (self.spent, self.rnr_naks, self.timer) = (0, 0, Timer::Off);
    }

    /// Starts the ACK timer, unless it is running or the queue pair has no timeout.
    pub fn await_ack(&mut self, now: Instant) {
        if self.timer == Timer::Off && self.timeout.code() != 0 {
            self.timer = Timer::Ack(now.after(self.timeout.nanos()));
        }
    }

    /// Spends a retry on a lost packet. Returns false if there was none left.
    pub fn spend(&mut self) -> bool {
        self.timer = Timer::Off;
        self.spent = self.spent.saturating_add(1);
        self.spent <= self.retry_count
    }

    /// Spends an RNR retry and starts the wait. Returns false if there was none left.
    pub fn spend_rnr(&mut self, now: Instant, wait: RnrTimer) -> bool {
        // The NAK shows that the link works. Otherwise losses scattered over a long RNR wait would
        // add up, and be reported as a dead peer.
        self.spent = 0;
        self.rnr_naks = self.rnr_naks.saturating_add(1);
        self.timer = Timer::Rnr(now.after(wait.nanos()));
        self.rnr_retry == UNLIMITED || self.rnr_naks <= self.rnr_retry.into()
    }

    pub fn in_rnr_wait(&self) -> bool {
        matches!(self.timer, Timer::Rnr(_))
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.timer {
            Timer::Off => None,
            Timer::Ack(deadline) | Timer::Rnr(deadline) => Some(deadline),
        }
    }

    pub fn rnr_naks(&self) -> u32 {
        self.rnr_naks
    }

    /// Whether the peer's last word was an RNR NAK, with no timeout since.
    pub fn peer_lacks_receive(&self) -> bool {
        self.rnr_naks > 0 && self.spent == 0
    }

    pub fn retries_left(&self) -> Option<u8> {
        (self.timeout.code() != 0).then_some(self.retry_count.saturating_sub(self.spent))
    }

    pub fn rnr_retries_left(&self) -> Option<u8> {
        (self.rnr_retry != UNLIMITED).then_some(self.rnr_retry.saturating_sub(self.rnr_naks as u8))
    }
}
