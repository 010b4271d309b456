//! A daemon's log goes through a queue, so that a stalled reader of standard error stalls nothing else.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

/// Routine lines are dropped while this many lines wait, and warnings only at twice as many.
const ROUTINE_LINES: usize = 1024;
/// How long the last lines are given to be written.
const EXIT_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Default)]
struct State {
    lines: VecDeque<Vec<u8>>,
    is_writing: bool,
    dropped: u64,
}

#[derive(Clone, Default)]
pub struct LogQueue(Arc<(Mutex<State>, Condvar)>);

/// Queues each write as one line.
pub struct Line<'a> {
    queue: &'a LogQueue,
    room: usize,
}

impl LogQueue {
    /// Starts the thread that writes to `out`.
    pub fn start(out: impl Write + Send + 'static) -> io::Result<Self> {
        let queue = Self::default();
        let own = queue.clone();
        std::thread::Builder::new().name("nfsrdma-log".into()).spawn(move || own.write_to(out))?;
        Ok(queue)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn write_to(&self, mut out: impl Write) {
        let mut reported = 0;
        loop {
            let mut state = self.state();
            state.is_writing = false;
            self.0.1.notify_all();
            let waited = self.0.1.wait_while(state, |state| state.lines.is_empty());
            let mut state = waited.unwrap_or_else(PoisonError::into_inner);
            state.is_writing = true;
            let line = state.lines.pop_front().unwrap_or_default();
            let dropped = if state.lines.is_empty() { state.dropped } else { reported };
            drop(state);
            // A closed standard error must not stop a daemon.
            out.write_all(&line).ok();
            if dropped > reported {
                let lines = dropped - std::mem::replace(&mut reported, dropped);
                tracing::warn!(
                    "{lines} log lines were dropped, because standard error was not read"
                );
            }
        }
    }

    /// How many lines have been dropped.
    pub fn dropped(&self) -> u64 {
        self.state().dropped
    }

    /// Waits a short time for the queue to be written.
    pub fn finish(&self) {
        let is_busy = |state: &mut State| state.is_writing || !state.lines.is_empty();
        drop(self.0.1.wait_timeout_while(self.state(), EXIT_TIMEOUT, is_busy));
    }
}

impl Write for Line<'_> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.queue.state();
        if state.lines.len() < self.room {
            state.lines.push_back(line.into());
            self.queue.0.1.notify_all();
        } else {
            state.dropped += 1;
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<'a> MakeWriter<'a> for LogQueue {
    type Writer = Line<'a>;

    fn make_writer(&'a self) -> Line<'a> {
        Line { queue: self, room: 2 * ROUTINE_LINES }
    }

    fn make_writer_for(&'a self, metadata: &Metadata<'_>) -> Line<'a> {
        let is_routine = *metadata.level() > Level::WARN;
        if is_routine { Line { queue: self, room: ROUTINE_LINES } } else { self.make_writer() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_drops_routine_lines_and_still_takes_warnings() {
        let queue = LogQueue::default();
        let subscriber = tracing_subscriber::fmt().with_writer(queue.clone()).finish();
        tracing::subscriber::with_default(subscriber, || {
            (0..3000).for_each(|_| tracing::info!("routine"));
            (0..3000).for_each(|_| tracing::warn!("warning"));
        });
        let warnings =
            queue.state().lines.iter().filter(|line| line.ends_with(b"warning\n")).count();
        assert_eq!((warnings, queue.dropped()), (1024, 6000 - 2048));
    }
}
