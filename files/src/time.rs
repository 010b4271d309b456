//! Sums of times, which saturate.

use core::time::Duration;
use nfsrdma_core::Instant;

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MILLISECOND;

pub fn nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_nanos().into())
}

pub fn after(now: Instant, nanos: u64) -> Instant {
    Instant::from_nanos(now.as_nanos().saturating_add(nanos))
}

/// The earlier of two deadlines, where `None` is never.
pub fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        (only, None) | (None, only) => only,
    }
}

/// Pauses that double from 8 ms to 1 s.
#[derive(Clone, Copy, Default)]
pub struct Backoff(u8);

impl Backoff {
    /// When to try again.
    pub fn next(&mut self, now: Instant) -> Instant {
        let pause = const { 8 * MILLISECOND as u32 }.wrapping_shl(self.0.into());
        self.0 = self.0.saturating_add(1).min(7);
        after(now, pause.into())
    }
}
