//! Decides who drives the device, and when the thread must wake. All of it runs under the lock.
//!
//! An application that polls drives the device in its own calls, which is the fastest way. The
//! thread is then on *standby*: it ignores the socket, and only checks every few milliseconds that
//! the application still polls. Otherwise it *watches* the socket and the timers.
//!
//! Only on standby may a call defer its flush, so that sends and ACKs go out in one batch. The
//! thread does that flush if no later call does.
//!
//! An application that polls for a completion and then spins on its memory needs the thread to watch.
//! While it polls for the completion of a post, the socket is *muted*: EPOLLIN is turned off, so packets
//! do not wake the thread. Otherwise the ACK would wake it, and it would preempt the call that is about
//! to receive that ACK, and then wait for that call's lock.

use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::{Device, DeviceFailed, Kernel};
use std::mem::{replace, take};
use std::time::{Duration, Instant};

/// The first interval between checks on standby. Each check takes the processor from the
/// application, so the interval grows while that keeps polling.
pub(crate) const MIN_STANDBY_CHECK: Duration = Duration::from_millis(1);
pub(crate) const MAX_STANDBY_CHECK: Duration = Duration::from_millis(4);
/// While packets flow, the thread sleeps no longer than this. Calls then seldom start a timer that
/// expires before it wakes, and so seldom pay for a system call to wake it.
const MAX_SLEEP_WITH_TRAFFIC: Duration = Duration::from_millis(1);
/// The thread is not woken for a timer that it would run late by less than this.
const TIMER_SLACK: Duration = Duration::from_micros(125);

/// The application counts as polling after this many empty polls with no sign of going to sleep.
const POLLS_FOR_STANDBY: u32 = if cfg!(loom) { 1 } else { 16 };
/// After this many idle polls in a row, each further one yields the processor.
const IDLE_POLLS_BEFORE_YIELD: u32 = 256;
/// Of the idle polls in a row, only one in this many reads the clock and runs the timers.
const IDLE_POLLS_PER_FLUSH: u32 = 8;

/// If the application stops polling without saying so, as one that spins on its memory does, its
/// packets wait for the end of a standby or of a muted sleep. Whichever it was is then not used
/// for a backoff time.
///
/// That time doubles if it happens again within `BACKOFF_RESET` of the last backoff's end.
const MIN_BACKOFF: Duration = Duration::from_millis(4);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
const BACKOFF_RESET: Duration = Duration::from_millis(20);

/// The thread does not busy-poll for this long after the application has posted or polled, because
/// the application may need the processor.
const RECENT_ACTIVITY: Duration = Duration::from_millis(20);

/// What the thread does until its next turn. The wake-up ends either wait.
pub(crate) enum Wait {
    /// Sleep until a packet arrives, or for this long.
    Watch(Option<Duration>),
    /// Sleep for as long as the application polls.
    Standby,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// The thread sleeps on the socket, until this deadline.
    Watching(Option<Instant>),
    Standby,
    /// The thread is about to take a turn, or there is none. Either way it needs no wake-up.
    Running,
}

struct Backoff {
    time: Duration,
    end: Instant,
}

impl Backoff {
    fn new(now: Instant) -> Self {
        Self { time: MIN_BACKOFF, end: now }
    }

    fn start(&mut self, now: Instant) {
        let again = now < self.end + BACKOFF_RESET;
        self.time = if again { (self.time * 2).min(MAX_BACKOFF) } else { MIN_BACKOFF };
        self.end = now + self.time;
    }
}

/// What the schedule uses that is outside the lock.
pub(crate) struct Unlocked<K> {
    pub kernel: K,
    /// The application has polled since the thread last checked. It is outside the lock, because a
    /// polling thread hardly ever leaves that free. It guards no data, so it needs no ordering.
    polled: AtomicBool,
}

impl<K> Unlocked<K> {
    pub fn new(kernel: K) -> Self {
        Self { kernel, polled: AtomicBool::new(false) }
    }

    /// Whether the application has polled since the last call.
    pub fn take_polled(&self) -> bool {
        self.polled.swap(false, Relaxed)
    }
}

pub(crate) struct Schedule<T> {
    pub device: T,
    mode: Mode,
    /// The kernel's wake-up is set. Knowing that saves a system call in most turns.
    wakeup_set: bool,
    flush_deferred: bool,
    posted_since_poll: bool,
    /// The application has posted or polled since the thread's last turn.
    active: bool,
    busy_poll_allowed_from: Instant,
    busy_poll_until: Instant,
    /// Polls that found no completion waiting, since the application last prepared to sleep.
    empty_polls: u32,
    /// Polls in a row that had nothing at all to do. It wraps.
    idle_polls: u32,
    standby_backoff: Backoff,
    /// Packets do not wake the thread, which sleeps for [`MAX_SLEEP_WITH_TRAFFIC`] at most.
    muted: bool,
    mute_backoff: Backoff,
}

/// Whether `timeout` from `now` ends before `deadline`, by more than the slack.
fn is_sooner(now: Instant, timeout: Duration, deadline: Instant) -> bool {
    timeout.saturating_add(TIMER_SLACK) < deadline.saturating_duration_since(now)
}

impl<T: Device> Schedule<T> {
    pub fn new(device: T, now: Instant) -> Self {
        Self {
            device,
            mode: Mode::Running,
            wakeup_set: false,
            flush_deferred: false,
            posted_since_poll: false,
            active: false,
            busy_poll_allowed_from: now,
            busy_poll_until: now,
            empty_polls: 0,
            idle_polls: 0,
            standby_backoff: Backoff::new(now),
            muted: false,
            mute_backoff: Backoff::new(now),
        }
    }

    fn wake_thread(&mut self, kernel: &impl Kernel) {
        self.mode = Mode::Running;
        if !replace(&mut self.wakeup_set, true) {
            kernel.set_wakeup(true);
        }
    }

    /// Flushes on an application thread. Wakes the progress thread if it would otherwise sleep past
    /// the device's next timer.
    pub fn flush(&mut self, kernel: &impl Kernel) {
        self.flush_deferred = false;
        self.device.flush();
        if let Mode::Watching(deadline) = self.mode
            && let Some(timeout) = self.device.timeout()
            && deadline.is_none_or(|deadline| is_sooner(kernel.now(), timeout, deadline))
        {
            self.wake_thread(kernel);
        }
    }

    /// Does the flush that an earlier call deferred, and returns whether there was one.
    pub fn flush_if_deferred(&mut self, kernel: &impl Kernel) -> bool {
        let deferred = self.flush_deferred;
        if deferred {
            self.flush(kernel);
        }
        deferred
    }

    fn flush_or_defer(&mut self, kernel: &impl Kernel, may_defer: bool) {
        if may_defer && self.mode == Mode::Standby {
            self.flush_deferred = true;
        } else {
            self.flush(kernel);
        }
    }

    /// Does nothing unless the thread will soon wake by itself.
    fn mute(&mut self, kernel: &impl Kernel) {
        let Mode::Watching(Some(deadline)) = self.mode else { return };
        let now = kernel.now();
        if !self.muted && deadline <= now + MAX_SLEEP_WITH_TRAFFIC && now >= self.mute_backoff.end {
            self.muted = true;
            kernel.set_muted(true);
        }
    }

    /// Returns whether the socket was muted.
    fn unmute(&mut self, kernel: &impl Kernel) -> bool {
        if self.muted {
            kernel.set_muted(false);
        }
        take(&mut self.muted)
    }

    /// The application may now sleep, so the thread must watch the socket.
    pub fn leave_standby(&mut self, unlocked: &Unlocked<impl Kernel>) {
        self.unmute(&unlocked.kernel);
        self.empty_polls = 0;
        unlocked.polled.store(false, Relaxed);
        if self.mode == Mode::Standby {
            self.wake_thread(&unlocked.kernel);
        }
    }

    /// The first post after a poll is transmitted at once, for latency. Later ones wait for the next
    /// poll and go in one batch, for throughput.
    pub fn after_post(&mut self, kernel: &impl Kernel) {
        self.active = true;
        let follows_another = replace(&mut self.posted_since_poll, true);
        self.flush_or_defer(kernel, follows_another);
    }

    /// See [`crate::ProgressThread::poll`]. Returns whether the caller should yield the processor.
    pub fn poll(
        &mut self,
        unlocked: &Unlocked<impl Kernel>,
        may_sleep: bool,
        mut take_completions: impl FnMut(&mut T) -> bool,
    ) -> bool {
        let kernel = &unlocked.kernel;
        if take_completions(&mut self.device) {
            self.unmute(kernel);
            return false;
        }
        let follows_post = take(&mut self.posted_since_poll);
        self.active = true;
        if !may_sleep {
            self.empty_polls = self.empty_polls.saturating_add(1);
        }
        let is_polling = self.empty_polls >= POLLS_FOR_STANDBY && !may_sleep;
        // Wake the thread so that it goes on standby, and no longer wakes for each packet.
        if is_polling
            && matches!(self.mode, Mode::Watching(_))
            && kernel.now() >= self.standby_backoff.end
        {
            self.wake_thread(kernel);
        } else if is_polling && follows_post {
            self.mute(kernel);
        }
        let flushed = self.flush_if_deferred(kernel);
        // A failed device reports its error through `take_completions`.
        let arrived = self.device.receive().unwrap_or(true);
        let mut idle = !arrived && !flushed && !self.device.is_sending();
        if !idle || self.idle_polls.is_multiple_of(IDLE_POLLS_PER_FLUSH) {
            // Defer the ACK of a message that has just completed, so that it can share a system call
            // with a reply that is posted at once.
            let found = take_completions(&mut self.device);
            self.flush_or_defer(kernel, found);
            let found = found || take_completions(&mut self.device);
            if found {
                self.unmute(kernel);
            }
            idle &= !found;
        }
        self.idle_polls = if idle { self.idle_polls.wrapping_add(1) } else { 0 };
        if is_polling {
            unlocked.polled.store(true, Relaxed);
        }
        self.idle_polls > IDLE_POLLS_BEFORE_YIELD
    }

    /// One turn of the progress thread: drives the device, and decides how to wait.
    pub fn turn(&mut self, unlocked: &Unlocked<impl Kernel>) -> Result<Wait, DeviceFailed> {
        // One poll outlasted the standby check, and ended while the thread waited for the lock.
        if self.mode == Mode::Standby && unlocked.take_polled() {
            return Ok(Wait::Standby);
        }
        if take(&mut self.wakeup_set) {
            unlocked.kernel.set_wakeup(false);
        }
        let was_muted = self.unmute(&unlocked.kernel);
        let received = self.device.receive();
        let was_deferred = take(&mut self.flush_deferred);
        self.device.flush();
        let was_on_standby = replace(&mut self.mode, Mode::Running) == Mode::Standby;
        let arrived = received?;
        let now = unlocked.kernel.now();
        if was_on_standby && (arrived || was_deferred) {
            self.standby_backoff.start(now);
        }
        if was_muted && arrived {
            self.mute_backoff.start(now);
        }
        if unlocked.take_polled() && now >= self.standby_backoff.end {
            self.mode = Mode::Standby;
            return Ok(Wait::Standby);
        }
        if take(&mut self.active) {
            self.busy_poll_allowed_from = now + RECENT_ACTIVITY;
        } else if arrived && now >= self.busy_poll_allowed_from {
            self.busy_poll_until = now + T::BUSY_POLL;
        }
        if now < self.busy_poll_until {
            return Ok(Wait::Watch(Some(Duration::ZERO)));
        }
        let limit = arrived.then_some(MAX_SLEEP_WITH_TRAFFIC);
        let timeout = self.device.timeout().into_iter().chain(limit).min();
        self.mode = Mode::Watching(timeout.and_then(|timeout| now.checked_add(timeout)));
        Ok(Wait::Watch(timeout))
    }
}
