//! Counting the bytes in flight on a path, and the READ responses in flight from all paths.

use super::Report;
use crate::invariant::Bounded;

/// Bytes in flight. Every packet counts as a whole MTU, since a socket buffer or a switch spends
/// much the same on a short one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) struct Charge {
    pub bytes: u32,
    /// Those of them that are READ responses.
    pub reading: u32,
}

impl Charge {
    #[inline]
    pub fn of(report: &Report<'_>) -> Self {
        let log2 = report.mtu.log2();
        Self { bytes: report.in_flight << log2, reading: report.reading << log2 }
    }
}

/// The sum of many charges. It is wider, as it may hold a packet for every queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub(super) struct Total {
    pub bytes: u64,
    pub reading: u64,
}

impl Total {
    pub fn add(&mut self, charge: Charge) {
        self.bytes = self.bytes.plus(charge.bytes.into());
        self.reading = self.reading.plus(charge.reading.into());
    }

    fn remove(&mut self, charge: Charge) {
        self.bytes = self.bytes.minus(charge.bytes.into());
        self.reading = self.reading.minus(charge.reading.into());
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
        let before = self.reading();
        if let Some(total) = self.total_of(period) {
            total.remove(old);
        }
        if let Some((period, new)) = new
            && let Some(total) = self.total_of(period)
        {
            total.add(new);
        }
        reads.replace(before, self.reading());
    }

    /// Starts a new period. Returns whether any charge lapsed.
    pub fn next_period(&mut self, reads: &mut ReadBudget) -> bool {
        let lapsed = self.previous.bytes > 0;
        reads.replace(self.reading(), self.current.reading);
        self.previous = core::mem::take(&mut self.current);
        self.period = self.period.wrapping_add(1);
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
    /// The paths that have READs in flight.
    pub readers: u32,
}

impl ReadBudget {
    pub fn new(limit: u32) -> Self {
        Self { limit, bytes: 0, promised: 0, readers: 0 }
    }

    #[inline]
    fn replace(&mut self, old: u64, new: u64) {
        if old != new {
            self.bytes = self.bytes.minus(old).plus(new);
            self.readers = self.readers.minus((old > 0).into()).plus((new > 0).into());
        }
    }

    /// An equal share of the limit, for a path that has `own` bytes of READs in flight.
    fn share(&self, own: u64) -> u32 {
        self.limit.checked_div(self.readers.plus((own == 0).into())).unwrap_or(self.limit)
    }

    /// The longest part for that path: half its share, so that one part is asked for while another
    /// arrives. Its first part is asked for even if the budget is spent, and so is kept short then.
    pub fn longest_part(&self, own: u64) -> u32 {
        let half = self.share(own) >> 1;
        if own == 0 { half.min(self.room(0)) } else { half }
    }

    /// How many more bytes that path may ask for.
    pub fn room(&self, own: u64) -> u32 {
        let of_share = u64::from(self.share(own)).saturating_sub(own);
        of_share.min(u64::from(self.limit).saturating_sub(self.bytes.plus(self.promised))) as u32
    }
}
