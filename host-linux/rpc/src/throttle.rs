//! Keeps peers from flooding the log.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const LINES: u32 = 50;
const PERIOD: Duration = Duration::from_secs(10);

/// Each topic has its own allowance, so that a flood of one does not hide the others.
#[derive(Clone, Copy)]
pub(crate) enum Topic {
    /// Clients that come and go.
    Routine,
    /// Clients that are refused or have to wait. Anybody can cause these.
    Admission,
    /// What goes wrong with an admitted client or the upstream.
    Trouble,
}

/// When a period began, and how many lines have been asked for since.
type Period = Option<(Instant, u32)>;

/// Allows 50 lines on each topic in 10 s, and logs a warning when it starts to suppress lines. Its
/// clones share that allowance.
#[derive(Clone, Default)]
pub(crate) struct Throttle {
    periods: Arc<Mutex<[Period; 3]>>,
}

impl Throttle {
    pub fn allows(&self, topic: Topic) -> bool {
        let lines = {
            let mut periods = self.periods.lock().unwrap_or_else(PoisonError::into_inner);
            let period = &mut periods[topic as usize];
            period.take_if(|(start, _)| start.elapsed() >= PERIOD);
            let (_, lines) = period.get_or_insert_with(|| (Instant::now(), 0));
            *lines = lines.saturating_add(1);
            *lines
        };
        if lines == LINES + 1 {
            let subject = match topic {
                Topic::Routine => "clients that come and go",
                Topic::Admission => "refused clients",
                Topic::Trouble => "failures",
            };
            tracing::warn!(
                "too many messages about {subject}; leaving them out for up to {PERIOD:?}"
            );
        }
        lines <= LINES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_on_one_topic_leaves_the_others_their_lines() {
        let log = Throttle::default();
        for topic in [Topic::Routine, Topic::Admission, Topic::Trouble] {
            assert_eq!((0..1000).filter(|_| log.clone().allows(topic)).count(), 50);
        }
    }
}
