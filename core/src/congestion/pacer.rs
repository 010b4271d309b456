//! Slowing a responder down after a CNP.
//!
//! READ responses are not acknowledged, so no window can govern them at the responder. Our own
//! requester asks for less when they are marked. A card sends CNPs instead, and expects the responder
//! to lower its rate. So the responses go in bursts, with a gap that CNPs widen.

use crate::Instant;
use crate::invariant::Bounded;

/// The packets in a burst.
const BURST: u32 = 16;
/// The gap changes once for each this many packets, so the rule is the same at any link speed.
const INTERVAL: u32 = 4 * BURST;
/// The range of the gap, in nanoseconds. Below it, pacing ends.
const MIN_GAP: u32 = 4_000;
const MAX_GAP: u32 = 4_000_000;

#[derive(Clone, Default, Hash)]
pub(super) struct Pacer {
    /// The nanoseconds from one burst to the next, or 0 if there is no pacing.
    gap: u32,
    /// The packets sent in this interval.
    sent: u32,
    /// Whether a CNP has widened the gap in this interval.
    widened: bool,
    pub resumes: Option<Instant>,
}

impl Pacer {
    /// How many packets the responder may send now.
    #[inline]
    pub fn allowance(&self) -> u32 {
        match (self.gap, self.resumes) {
            (_, Some(_)) => 0,
            (0, None) => u32::MAX,
            (_, None) => BURST.minus(self.sent % BURST),
        }
    }

    #[inline]
    pub fn update(&mut self, now: Instant, cnp: bool) {
        self.resumes.take_if(|resumes| *resumes <= now);
        if cnp && !self.widened {
            self.widened = true;
            self.gap = (self.gap << 1).clamp(MIN_GAP, MAX_GAP);
        }
    }

    #[inline]
    pub fn on_sent(&mut self, now: Instant, packets: u32) {
        if self.gap == 0 {
            return;
        }
        self.sent = self.sent.plus(packets);
        if self.sent.is_multiple_of(BURST) {
            self.resumes = Some(now.after(self.gap.into()));
        }
        if self.sent == INTERVAL {
            self.sent = 0;
            if !core::mem::take(&mut self.widened) {
                let narrower = self.gap.minus(self.gap >> 2);
                self.gap = if narrower < MIN_GAP { 0 } else { narrower };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_can_be_sent_in_pieces() {
        let mut pacer = Pacer::default();
        pacer.update(Instant::ZERO, true);
        pacer.on_sent(Instant::ZERO, 5);
        assert_eq!(pacer.allowance(), BURST - 5);
    }

    #[test]
    fn pacing_ends_only_below_the_shortest_gap() {
        for (gap, narrower) in [(5333, MIN_GAP), (5332, 0)] {
            let mut pacer = Pacer { gap, ..Pacer::default() };
            pacer.on_sent(Instant::ZERO, INTERVAL);
            assert_eq!(pacer.gap, narrower);
        }
    }
}
