//! The estimate of a round trip: SRTT and RTTVAR of RFC 6298, in nanoseconds.

use crate::invariant::Bounded;
use core::num::NonZeroU32;

#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Rtt {
    mean: NonZeroU32,
    deviation: u32,
}

impl Rtt {
    /// The estimate after one more sample.
    pub(crate) fn updated(known: Option<Self>, sample: u32) -> Self {
        let (mean, deviation) =
            known.map_or((sample, sample >> 1), |known| (known.mean(), known.deviation));
        Self {
            mean: NonZeroU32::MIN.saturating_add(mean.minus(mean >> 3)).saturating_add(sample >> 3),
            deviation: deviation.minus(deviation >> 2).saturating_add(mean.abs_diff(sample) >> 2),
        }
    }

    pub fn mean(self) -> u32 {
        self.mean.get()
    }

    /// How long after a request its answer is overdue.
    pub fn overdue_after(self) -> u64 {
        (u64::from(self.mean()) << 1).plus(u64::from(self.deviation) << 2)
    }
}
