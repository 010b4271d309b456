//! Counting the bytes in flight on a path, and the READ responses in flight from all paths.

use super::{Next, Report};
use crate::invariant::Bounded;

/// Bytes in flight. Every packet counts as a whole MTU, since a socket buffer or a switch spends
/// much the same on a short one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) struct Charge {
    pub bytes: u32,
    /// Those of them that are READ responses.
    pub reading: u32,
    /// Whether it has a READ in flight or next to send, and so a claim to a share of the budget.
    pub is_reader: bool,
}

impl Charge {
    #[inline]
    pub fn of(report: &Report<'_>) -> Self {
        let log2 = report.mtu.log2();
        Self {
            bytes: report.in_flight << log2,
            reading: report.reading << log2,
            is_reader: report.reading > 0 || report.next == Some(Next::Read),
        }
    }
}

/// The sum of many charges. It is wider, as it may hold a packet for every queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) struct Total {
    pub bytes: u64,
    pub reading: u64,
    pub readers: u32,
}

impl Total {
    pub fn add(&mut self, charge: Charge) {
        self.bytes = self.bytes.plus(charge.bytes.into());
        self.reading = self.reading.plus(charge.reading.into());
        self.readers = self.readers.plus(charge.is_reader.into());
    }

    fn remove(&mut self, charge: Charge) {
        self.bytes = self.bytes.minus(charge.bytes.into());
        self.reading = self.reading.minus(charge.reading.into());
        self.readers = self.readers.minus(charge.is_reader.into());
    }
}

/// A path's charges, by the period in which each member last sent or was answered.
///
/// A member whose peer queue pair is gone would hold its charge until its ACK timeout, or for ever
/// if it has none, and the other members would wait. So a charge *lapses* when a whole period passes
/// without an answer. Keeping a total for each of the last two periods does that without a search.
#[derive(Clone, Default, Hash)]
pub(super) struct Charges {
    pub period: u32,
    pub current: Total,
    pub previous: Total,
}

impl Charges {
    pub fn bytes(&self) -> u64 {
        self.current.bytes.plus(self.previous.bytes)
    }

    pub fn reading(&self) -> u64 {
        self.current.reading.plus(self.previous.reading)
    }

    /// The path's part in the [`ReadBudget`]: its bytes, and whether it counts among the readers.
    pub fn reads(&self) -> (u64, bool) {
        (self.reading(), self.current.readers > 0 || self.previous.readers > 0)
    }

    pub fn has_lapsed(&self, period: u32) -> bool {
        self.period.wrapping_sub(period) > 1
    }

    /// The total that holds the charges of `period`, unless they have lapsed.
    pub fn total_of(&mut self, period: u32) -> Option<&mut Total> {
        match self.period.wrapping_sub(period) {
            0 => Some(&mut self.current),
            1 => Some(&mut self.previous),
            _ => None,
        }
    }

    /// Replaces one member's charge. Each comes with its period.
    #[inline]
    pub fn replace(
        &mut self,
        reads: &mut ReadBudget,
        (period, old): (u32, Charge),
        new: Option<(u32, Charge)>,
    ) {
        let before = self.reads();
        if let Some(total) = self.total_of(period) {
            total.remove(old);
        }
        if let Some((period, new)) = new
            && let Some(total) = self.total_of(period)
        {
            total.add(new);
        }
        reads.replace(before, self.reads());
    }

    /// Starts a new period. Returns whether any charge lapsed.
    pub fn next_period(&mut self, reads: &mut ReadBudget) -> bool {
        let lapsed = self.previous.bytes > 0;
        let before = self.reads();
        self.previous = core::mem::take(&mut self.current);
        self.period = self.period.wrapping_add(1);
        reads.replace(before, self.reads());
        lapsed
    }
}

/// The READ responses that all paths together have asked for. They all arrive in one socket buffer.
///
/// No path ever waits for another: one that has no READ in flight may always ask for at least a
/// packet. So a dead peer cannot block the budget, and the bound is the limit and one request for
/// each path.
#[derive(Clone, Hash)]
pub(super) struct ReadBudget {
    pub limit: u32,
    pub bytes: u64,
    /// The responses that the turns under way are about to ask for.
    pub promised: u64,
    /// The paths that have READs in flight or next to send.
    pub readers: u32,
}

impl ReadBudget {
    pub fn new(limit: u32) -> Self {
        Self { limit, bytes: 0, promised: 0, readers: 0 }
    }

    #[inline]
    fn replace(&mut self, (old, was_reader): (u64, bool), (new, is_reader): (u64, bool)) {
        self.bytes = self.bytes.minus(old).plus(new);
        self.readers = self.readers.minus(was_reader.into()).plus(is_reader.into());
    }

    /// An equal share of the limit.
    fn share(&self) -> u32 {
        self.limit.checked_div(self.readers).unwrap_or(self.limit)
    }

    /// The longest part for a path that has `own` bytes of READs in flight: half its share, so that
    /// one part is asked for while another arrives. Its first part is asked for even if the budget is
    /// spent, and so is kept short then.
    pub fn longest_part(&self, own: u64) -> u32 {
        let half = self.share() >> 1;
        if own == 0 { half.min(self.room(0)) } else { half }
    }

    /// How many more bytes that path may ask for.
    pub fn room(&self, own: u64) -> u32 {
        let of_share = u64::from(self.share()).saturating_sub(own);
        of_share.min(u64::from(self.limit).saturating_sub(self.bytes.plus(self.promised))) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_counts_until_two_periods_have_ended() {
        let mut charges = Charges::default();
        let mut reads = ReadBudget::new(1 << 20);
        let charge = Charge { bytes: 1024, reading: 1024, is_reader: true };
        charges.replace(&mut reads, (0, Charge::default()), Some((0, charge)));
        for (readers, has_lapsed) in [(1, false), (1, false), (0, true), (0, true)] {
            assert_eq!((reads.readers, charges.has_lapsed(0)), (readers, has_lapsed));
            charges.next_period(&mut reads);
        }
    }

    #[test]
    fn a_part_is_half_a_share_and_a_first_part_fits_the_room() {
        let reads = ReadBudget { limit: 64 << 10, bytes: 60 << 10, promised: 1 << 10, readers: 2 };
        assert_eq!([1024, 0].map(|own| reads.longest_part(own)), [16 << 10, 3 << 10]);
    }
}
