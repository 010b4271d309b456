//! A device behind a lock, the calls that the application makes on it, and the thread's loop.

use crate::schedule::{MAX_STANDBY_CHECK, MIN_STANDBY_CHECK, Schedule, Unlocked, Wait};
use crate::signals::with_asynchronous_signals_blocked;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{Arc, Mutex, MutexGuard, lock};
use crate::{Descriptors, Device, Kernel, OnPanic};
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

/// Why a device can no longer be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gone {
    /// [`ProgressThread::close`] has taken it.
    Closed,
    /// The progress thread panicked, or another thread did while it had the device locked.
    Panicked,
    /// The application has closed its descriptors.
    DescriptorsClosed,
}

struct State<T> {
    /// `None` once it is closed.
    schedule: Option<Schedule<T>>,
    panicked: bool,
}

/// The wake-up and the ready descriptor are only set under the lock, so that an outdated setting
/// cannot overwrite a later one.
struct Shared<T, K> {
    state: Mutex<State<T>>,
    /// How many threads wait for the lock. It guards no data, so it needs no ordering.
    waiters: AtomicUsize,
    unlocked: Unlocked<K>,
}

/// Shares a device between the application's threads and a thread that drives it while they do not.
/// Dropping it closes it.
pub struct ProgressThread<T: Device, K: Kernel = Descriptors> {
    shared: Arc<Shared<T, K>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// Keeps every other thread from using the device, as across a `fork`.
pub struct Paused<'a, T>(MutexGuard<'a, State<T>>);

impl<T> Paused<'_, T> {
    /// The device, unless it is closed.
    pub fn device(&self) -> Option<&T> {
        self.0.schedule.as_ref().map(|schedule| &schedule.device)
    }
}

impl<T: Device, K: Kernel> ProgressThread<T, K> {
    /// Takes charge of `device`, and starts the thread if `kernel` asks for one.
    pub fn start(device: T, kernel: K) -> io::Result<Self> {
        let wake_delay = if device.relies_on_thread() { Duration::ZERO } else { T::WAKE_DELAY };
        let mut schedule = Schedule::new(device, kernel.now());
        schedule.flush(&kernel);
        update_ready_fd(&kernel, &schedule.device);
        let shared = Arc::new(Shared {
            state: Mutex::new(State { schedule: Some(schedule), panicked: false }),
            waiters: AtomicUsize::new(0),
            unlocked: Unlocked::new(kernel),
        });
        let spawn = || {
            let shared = Arc::clone(&shared);
            let builder = thread::Builder::new().name("nfsrdma".into());
            with_asynchronous_signals_blocked(|| {
                builder.spawn(move || shared.thread_main(wake_delay))
            })
        };
        let thread = shared.unlocked.kernel.has_thread().then(spawn).transpose()?;
        Ok(Self { shared, thread: Mutex::new(thread) })
    }

    fn kernel(&self) -> &K {
        &self.shared.unlocked.kernel
    }

    /// Runs `work` with the device locked, and then flushes. A deferred flush is done first, because
    /// `work` may destroy the queue pair whose packets are waiting.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Gone> {
        self.shared.run(self.shared.lock(), |schedule| self.between_flushes(schedule, work))
    }

    /// Like [`Self::with`], but returns `None` if the device is locked, even by this thread.
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<Result<R, Gone>> {
        let state = self.shared.state.try_lock().ok()?;
        Some(self.shared.run(state, |schedule| self.between_flushes(schedule, work)))
    }

    fn between_flushes<R>(&self, schedule: &mut Schedule<T>, work: impl FnOnce(&mut T) -> R) -> R {
        schedule.flush_if_deferred(self.kernel());
        let result = work(&mut schedule.device);
        schedule.flush(self.kernel());
        result
    }

    /// Runs `work`, which must queue no packet and start no timer, with the device locked.
    pub fn without_flush<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Gone> {
        self.shared.run(self.shared.lock(), |schedule| work(&mut schedule.device))
    }

    /// Like [`Self::without_flush`], for a call after which the application may sleep, such as
    /// arming a completion queue. It makes the thread watch the socket.
    pub fn before_sleep<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Gone> {
        self.shared.run(self.shared.lock(), |schedule| {
            schedule.leave_standby(&self.shared.unlocked);
            work(&mut schedule.device)
        })
    }

    /// Runs `work`, which posts sends. If the application polls, they may wait for its next poll.
    pub fn post<R>(&self, work: impl FnOnce(&mut T) -> R) -> Result<R, Gone> {
        self.shared.run(self.shared.lock(), |schedule| {
            let result = work(&mut schedule.device);
            schedule.after_post(self.kernel());
            result
        })
    }

    /// Calls `take_completions`, which returns whether it found any. If not, drives the device and
    /// calls it again. With `may_sleep`, the application is not relied on to poll again.
    pub fn poll(
        &self,
        may_sleep: bool,
        take_completions: impl FnMut(&mut T) -> bool,
    ) -> Result<(), Gone> {
        let should_yield = self.shared.run(self.shared.lock_after_waiters(), |schedule| {
            schedule.poll(&self.shared.unlocked, may_sleep, take_completions)
        })?;
        if should_yield {
            thread::yield_now();
        }
        Ok(())
    }

    /// Holds the lock until the result is dropped.
    pub fn pause(&self) -> Paused<'_, T> {
        Paused(self.shared.lock())
    }

    /// Waits for any call in progress, ends the thread, and gives the device to the first caller.
    pub fn close(&self) -> Option<T> {
        let schedule = self.shared.lock().schedule.take()?;
        // The thread no longer takes turns, so nothing clears this, and the join is brief.
        if !self.kernel().is_lost() {
            self.kernel().set_wakeup(true);
        }
        lock(&self.thread).take().map(JoinHandle::join);
        Some(schedule.device)
    }
}

impl<T: Device, K: Kernel> Drop for ProgressThread<T, K> {
    fn drop(&mut self) {
        self.close();
    }
}

fn update_ready_fd(kernel: &impl Kernel, device: &impl Device) {
    if kernel.has_ready_fd() {
        let after = if device.has_event() { Some(Duration::ZERO) } else { device.timeout() };
        kernel.set_ready_after(after);
    }
}

impl<T: Device, K: Kernel> Shared<T, K> {
    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.try_lock().unwrap_or_else(|_| {
            self.waiters.fetch_add(1, Relaxed);
            let state = lock(&self.state);
            self.waiters.fetch_sub(1, Relaxed);
            state
        })
    }

    /// The mutex is not fair, so a thread that locks it in a loop first yields to any that wait.
    fn lock_after_waiters(&self) -> MutexGuard<'_, State<T>> {
        if self.waiters.load(Relaxed) > 0 {
            thread::yield_now();
        }
        self.lock()
    }

    /// Every use of the device, by any thread, goes through here.
    #[inline]
    fn run<R>(
        &self,
        mut state: MutexGuard<'_, State<T>>,
        work: impl FnOnce(&mut Schedule<T>) -> R,
    ) -> Result<R, Gone> {
        let State { schedule, panicked } = &mut *state;
        let schedule = schedule.as_mut().ok_or(Gone::Closed)?;
        if *panicked {
            return Err(Gone::Panicked);
        }
        if self.unlocked.kernel.is_lost() {
            return Err(Gone::DescriptorsClosed);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let result = work(schedule);
            update_ready_fd(&self.unlocked.kernel, &schedule.device);
            result
        }));
        match outcome {
            Ok(result) => Ok(result),
            Err(panic) => {
                self.on_panic(state);
                resume_unwind(panic)
            }
        }
    }

    #[cold]
    fn on_panic(&self, mut state: MutexGuard<'_, State<T>>) {
        if T::ON_PANIC == OnPanic::Abort {
            let message = b"nfsrdma: a panic has stopped the device, so the process is aborted\n";
            _ = io::stderr().write_all(message);
            std::process::abort();
        }
        state.panicked = true;
        if let Some(schedule) = &mut state.schedule {
            schedule.device.on_panic();
        }
        self.unlocked.kernel.set_ready_after(Some(Duration::ZERO));
    }

    fn thread_main(&self, wake_delay: Duration) {
        // `run` has already handled a panic under the lock. This also covers the rest of the loop.
        if catch_unwind(AssertUnwindSafe(|| self.drive_until_gone(wake_delay))).is_err() {
            self.on_panic(self.lock());
        }
    }

    fn drive_until_gone(&self, wake_delay: Duration) {
        let turn = |schedule: &mut Schedule<T>| schedule.turn(&self.unlocked);
        while let Ok(Ok(wait)) = self.run(self.lock_after_waiters(), turn) {
            match wait {
                Wait::Watch(Some(Duration::ZERO)) => {}
                Wait::Watch(timeout) => _ = self.unlocked.kernel.wait(true, timeout),
                Wait::Standby => self.stand_by(),
            }
            if !wake_delay.is_zero() {
                thread::sleep(wake_delay);
            }
        }
    }

    /// Sleeps until the wake-up is set, or a whole interval passes without a poll.
    fn stand_by(&self) {
        let mut interval = MIN_STANDBY_CHECK;
        while !self.unlocked.kernel.wait(false, Some(interval)) && self.unlocked.take_polled() {
            interval = (interval + MIN_STANDBY_CHECK / 4).min(MAX_STANDBY_CHECK);
        }
    }
}
