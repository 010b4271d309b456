//! Selective repeat: after a sequence NAK, only the missing packet is retransmitted.
//!
//! That is enough if the responder has kept the later packets, as ours do in a reorder buffer. Nothing
//! on the wire says whether it has. Its answer does: if that acknowledges the one packet alone, the
//! rest was lost or discarded, and go-back-N follows. After such failures, more and more
//! losses go straight to go-back-N, so Soft-RoCE, cards and congested paths seldom pay the extra round trip.

use crate::invariant::Bounded;
use bitfield_struct::bitfield;

/// With this many more failures than successes, one loss in 63 is tried.
const MOST_FAILURES: u8 = 6;
/// For this many measured round trips after a loss, another is likelier than a slow peer.
const LOSSY_FOR: u8 = 31;

/// It is packed, so that firmware's queue pairs do not grow.
#[bitfield(u16, debug = false, hash = true)]
pub(super) struct SelectiveRepeat {
    #[bits(3)]
    failures: u8,
    /// The losses that are still to go straight to go-back-N.
    #[bits(6)]
    to_skip: u8,
    #[bits(5)]
    lossy_for: u8,
    /// Whether the outstanding tail loss probe is such a retransmission.
    pub is_trying: bool,
    pub path_has_queue: bool,
}

impl SelectiveRepeat {
    /// A packet is lost. Returns whether to retransmit it alone.
    pub fn start(&mut self) -> bool {
        self.set_is_trying(self.to_skip() == 0 && !self.path_has_queue());
        _ = self.set_to_skip_checked(self.to_skip().saturating_sub(1));
        _ = self.set_lossy_for_checked(LOSSY_FOR);
        self.is_trying()
    }

    /// The retransmission was answered, or is overdue. Returns whether that failed to close the gap.
    pub fn finish(&mut self, has_later_packets: bool) -> bool {
        let failures = if has_later_packets {
            self.failures().saturating_sub(1)
        } else {
            self.failures().plus(1).min(MOST_FAILURES)
        };
        self.set_is_trying(false);
        _ = self.set_failures_checked(failures);
        _ = self.set_to_skip_checked(!u8::MAX.wrapping_shl(failures.into()) & !1);
        !has_later_packets
    }

    pub fn on_rtt_sample(&mut self) {
        _ = self.set_lossy_for_checked(self.lossy_for().saturating_sub(1));
    }

    pub fn is_lossy(&self) -> bool {
        self.lossy_for() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of losses up to and including the next that is tried.
    fn losses_until_tried(state: &mut SelectiveRepeat) -> Option<u32> {
        (1..100).find(|_| state.start())
    }

    #[test]
    fn failures_make_tries_rarer_and_successes_undo_that() {
        let mut state = SelectiveRepeat::new();
        assert_eq!(losses_until_tried(&mut state), Some(1));
        for (succeeds, gaps) in
            [(false, [1, 3, 7, 15, 31, 63, 63]), (true, [31, 15, 7, 3, 1, 1, 1])]
        {
            for gap in gaps {
                assert_eq!(state.finish(succeeds), !succeeds);
                assert_eq!(losses_until_tried(&mut state), Some(gap));
            }
        }
    }

    #[test]
    fn nothing_is_tried_behind_a_queue() {
        assert_eq!(losses_until_tried(&mut SelectiveRepeat::new().with_path_has_queue(true)), None);
    }

    #[test]
    fn a_loss_is_remembered_for_31_round_trips() {
        let mut state = SelectiveRepeat::new();
        assert!(!state.is_lossy());
        state.start();
        (0..30).for_each(|_| state.on_rtt_sample());
        assert!(state.is_lossy());
        state.on_rtt_sample();
        assert!(!state.is_lossy());
    }
}
