//! Keeps peers from flooding the log.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const LINES: u32 = 50;
const PERIOD: Duration = Duration::from_secs(10);

/// Allows 50 lines in 10 s, and logs a warning when it starts to suppress lines. Its clones share
/// that allowance.
#[derive(Clone, Default)]
pub(crate) struct Throttle {
    period: Arc<Mutex<Option<(Instant, u32)>>>,
}

impl Throttle {
    pub fn allows(&mut self) -> bool {
        let lines = {
            let mut period = self.period.lock().unwrap_or_else(PoisonError::into_inner);
            period.take_if(|(start, _)| start.elapsed() >= PERIOD);
            let (_, lines) = period.get_or_insert_with(|| (Instant::now(), 0));
            *lines = lines.saturating_add(1);
            *lines
        };
        if lines == LINES + 1 {
            tracing::warn!("too many messages about peers; leaving them out for up to {PERIOD:?}");
        }
        lines <= LINES
    }
}
