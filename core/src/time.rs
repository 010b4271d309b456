//! Time, as the host passes it in.

use core::fmt;
use core::num::NonZeroU64;
use core::time::Duration;

/// A reading of the host's monotonic clock, in nanoseconds from any origin.
// It is stored plus one, so that a timer that is not running takes no more room than one that is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(NonZeroU64);

/// It is the core's only value that hashes as an `i64`, so a model check's hasher can leave it out.
impl core::hash::Hash for Instant {
    fn hash<H: core::hash::Hasher>(&self, hasher: &mut H) {
        hasher.write_i64(self.as_nanos().cast_signed());
    }
}

impl Default for Instant {
    fn default() -> Self {
        Self::ZERO
    }
}

impl fmt::Debug for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Instant({})", self.as_nanos())
    }
}

impl Instant {
    /// The clock's origin.
    pub const ZERO: Self = Self::from_nanos(0);

    /// The moment `nanos` after the origin. The clock ends after 292 years, so that a deadline can
    /// always lie ahead of it.
    pub const fn from_nanos(nanos: u64) -> Self {
        const END: u64 = u64::MAX >> 1;
        Self(NonZeroU64::MIN.saturating_add(if nanos < END { nanos } else { END }))
    }

    /// Nanoseconds since the origin.
    pub const fn as_nanos(self) -> u64 {
        self.0.get().saturating_sub(1)
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    pub(crate) const fn nanos_since(self, earlier: Self) -> u64 {
        self.0.get().saturating_sub(earlier.0.get())
    }

    pub(crate) const fn after(self, nanos: u64) -> Self {
        Self(self.0.saturating_add(nanos))
    }

    pub(crate) const fn before(self, nanos: u64) -> Self {
        Self::from_nanos(self.as_nanos().saturating_sub(nanos))
    }

    /// The earlier of two deadlines, where `None` is never.
    pub(crate) fn earliest(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        // Not `a.zip(b).map(..).or(a).or(b)`: rustc 1.95 at opt-level 1 makes that `None` whenever
        // one side is.
        match (a, b) {
            (Some(a), Some(b)) => Some(a.min(b)),
            (only, None) | (None, only) => only,
        }
    }
}

/// Shows a duration to a tenth of its unit. `Duration`'s own formatting can panic.
pub(crate) struct Rounded(pub Duration);

impl fmt::Display for Rounded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, nanos) = (self.0.as_secs(), u64::from(self.0.subsec_nanos()));
        let (whole, tenths, unit) = match (seconds, nanos) {
            (1.., _) => (seconds, nanos / 100_000_000, "s"),
            (_, 1_000_000..) => (nanos / 1_000_000, nanos / 100_000 % 10, "ms"),
            _ => (nanos / 1000, nanos / 100 % 10, "µs"),
        };
        write!(f, "{whole}.{tenths}{unit}")
    }
}

#[cfg(test)]
#[test]
fn a_lone_deadline_is_the_earliest() {
    let [soon, late] = core::hint::black_box([5, 9].map(|nanos| Some(Instant::from_nanos(nanos))));
    let pairs = core::hint::black_box([(soon, None), (None, soon), (soon, late), (late, soon)]);
    assert_eq!(pairs.map(|(a, b)| Instant::earliest(a, b)), [soon; 4]);
}
