//! The process's one device: opened at first use, abandoned by a forked child, and flushed at exit.

use crate::connections::events::release_all;
use crate::directory::Claim;
use crate::entry::{run_export, set_errno};
use crate::event_queue::QueuedEvent;
use crate::explain::{explain, log_counters};
use crate::host::Host;
use crate::outside::Outside;
use crate::refusal::{Refusal, Result};
use crate::settings::SETTINGS;
use crate::{leftovers, regions};
use nfsrdma_progress::{Descriptors, Device, Paused, ProgressThread};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

static DEVICE: AtomicPtr<ProgressThread<Host>> = AtomicPtr::new(std::ptr::null_mut());
static OPENING: Mutex<()> = Mutex::new(());

pub fn device() -> Result<&'static ProgressThread<Host>> {
    // SAFETY: it is null, or `open` stored a pointer to a leaked box, which is never freed.
    let device = unsafe { DEVICE.load(Ordering::Acquire).as_ref() };
    device.ok_or(Refusal::Plain(libc::EBADF, "no device is open: a forked child opens its own"))
}

fn open() -> Result<&'static ProgressThread<Host>> {
    static HOOKS: Once = Once::new();
    let _opening = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
    device().or_else(|_| {
        let host = Host::open()?;
        let descriptors =
            Descriptors::new(host.device.as_fd()).with_thread().and_then(Descriptors::with_muting);
        let started = descriptors.and_then(|descriptors| ProgressThread::start(host, descriptors));
        let started =
            started.map_err(|error| Refusal::system(&error, "no thread can be started"))?;
        let progress: &_ = Box::leak(Box::new(started));
        DEVICE.store(std::ptr::from_ref(progress).cast_mut(), Ordering::Release);
        let outside = progress.with(Outside::open)?;
        _ = spawn("nfsrdma-faults", || outside.run(progress));
        // SAFETY: the hooks are functions of this library, which is preloaded and so never unloaded.
        HOOKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
            libc::atexit(at_exit);
        });
        Ok(progress)
    })
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let builder = std::thread::Builder::new().name(name.into());
    nfsrdma_progress::with_asynchronous_signals_blocked(|| builder.spawn(work)).map(drop)
}

/// Runs `call` with the open device locked, and then transmits.
pub fn with<T>(call: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
    device()?.with(call)?
}

/// Like [`with`], but first opens the device if need be.
pub fn open_and<T>(call: impl FnOnce(&mut Host) -> Result<T>) -> Result<T> {
    open()?.with(call)?
}

/// The locks that are held across a `fork`, so that the child's copy of the state is consistent.
type Held = (MutexGuard<'static, ()>, Option<Paused<'static, Host>>, regions::Locked);

thread_local! {
    /// It has no destructor, so that it still works for a fork from an exit handler.
    static HELD: Cell<Option<ManuallyDrop<Held>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    let opening = OPENING.lock().unwrap_or_else(PoisonError::into_inner);
    HELD.set(Some(ManuallyDrop::new((
        opening,
        device().ok().map(ProgressThread::pause),
        regions::lock(),
    ))));
}

extern "C" fn in_parent() {
    HELD.take().map(ManuallyDrop::into_inner);
}

/// The parent's objects stay allocated, since the child may still point to them. Only the ports'
/// names are closed, so that the ports are free when the parent ends. The device closes its own.
extern "C" fn in_child() {
    DEVICE.store(std::ptr::null_mut(), Ordering::Release);
    let Some((_opening, paused, mut regions)) = HELD.take().map(ManuallyDrop::into_inner) else {
        return;
    };
    regions.clear();
    if let Some(host) = paused.as_ref().and_then(Paused::device) {
        let names =
            host.cm.descriptors().chain(host.announcement.iter().flat_map(Claim::descriptors));
        for fd in names {
            // SAFETY: the parent's `Host` owns the descriptor. `DEVICE` no longer points to it and
            // its thread does not exist in the child, so it is never used or dropped again.
            unsafe { libc::close(fd) };
        }
    }
    fastrand::seed(fastrand::u64(..) ^ u64::from(std::process::id()));
}

/// Sends pending ACKs, and then a DREQ for each connection, as the kernel does when a process ends.
extern "C" fn at_exit() {
    let Ok(progress) = device() else { return };
    let limit = Instant::now() + SETTINGS.impairment.delay + Duration::from_millis(100);
    _ = progress.try_with(|host| leftovers::log_all(host));
    let disconnect = |host: &mut Host| {
        host.flush();
        release_all(host);
        host.flush();
        !host.is_sending()
    };
    // The lock is only tried, because this thread may hold it if a signal handler has called exit.
    while Instant::now() < limit && progress.try_with(disconnect) != Some(Ok(true)) {
        std::thread::sleep(Duration::from_micros(200));
    }
    // The watcher repeats the DREQs. It closes its sockets first, so the port is free when we end.
    _ = progress.try_with(|host| {
        host.device.dismiss_watcher();
        log_counters(&host.device);
    });
}

/// Destroys an object once its events are acknowledged. The man pages promise that wait, which has
/// no limit: it keeps the object alive for another thread that has just read one of its events.
pub fn destroy<T>(address: usize, mut destroy: impl FnMut(&mut Host) -> Result<T>) -> Result<T> {
    let mut waited = 0u64;
    loop {
        let attempt = with(|host| match host.events.unacknowledged(address) {
            0 => destroy(host).map(Ok),
            events => Ok(Err(events)),
        })?;
        match attempt {
            Ok(result) => return Ok(result),
            Err(events) if waited == 1000 => explain(format_args!(
                "destroying an object has waited 1 s for {events} of its events to be acknowledged"
            )),
            Err(_) => {}
        }
        std::thread::sleep(Duration::from_millis(1));
        waited += 1;
    }
}

// These are cancellation points: `pthread_cancel` unwinds out of them.
unsafe extern "C-unwind" {
    fn recv(fd: c_int, buffer: *mut c_void, len: usize, flags: c_int) -> isize;
    fn pause() -> c_int;
    fn sleep(seconds: u32) -> u32;
}

/// Waits for the next event in a queue, and returns what `convert` makes of it, or an errno. It has
/// no time limit, because the calls that it serves have none.
///
/// The thread can be cancelled while it sleeps, so neither this function nor its callers may hold
/// anything that has a destructor.
pub fn wait_for_event<T: Copy>(
    name: &str,
    queue: usize,
    convert: fn(&mut Host, QueuedEvent) -> Result<T>,
) -> std::result::Result<T, c_int> {
    // The libc crate declares the same symbols as never unwinding. Were they called by name, the
    // compiler could believe that, and a cancellation would abort the process.
    let (recv, pause, sleep): (
        unsafe extern "C-unwind" fn(_, _, _, _) -> _,
        unsafe extern "C-unwind" fn() -> _,
        unsafe extern "C-unwind" fn(_) -> _,
    ) = std::hint::black_box((recv, pause, sleep));
    let (mut slept, mut lingered) = (false, false);
    loop {
        let found = run_export(name, || {
            device()?.before_sleep(|host| match host.events.pop(queue) {
                Some(queued) => convert(host, queued).map(Ok),
                None if slept || !lingered => Ok(Err(host.events.fd(queue).ok())),
                None => Ok(Err(Some(host.events.fd(queue)?))),
            })?
        })?;
        let mut byte = 0u8;
        let result = match found {
            Ok(event) => return Ok(event),
            // SAFETY: the pointer is to `byte`, and the length is 1.
            Err(Some(fd)) => unsafe { recv(fd, (&raw mut byte).cast(), 1, libc::MSG_PEEK) },
            // It was destroyed before this call. rping's event thread can lose that race while the main
            // thread exits, and would turn the error into the exit code. So the error comes late.
            Err(None) if !slept => {
                // SAFETY: `sleep` takes no pointer.
                unsafe { sleep(1) };
                lingered = true;
                continue;
            }
            // The channel was destroyed while this thread slept on it. With the kernel it would
            // sleep on, and programs such as rping rely on that while they exit.
            // SAFETY: `pause` takes no arguments.
            Err(None) => unsafe { pause() as isize },
        };
        // SAFETY: `__errno_location` always returns a valid pointer to this thread's errno.
        let errno = unsafe { *libc::__errno_location() };
        if result < 0 && matches!(errno, libc::EAGAIN | libc::EINTR) {
            set_errno(errno);
            return Err(errno);
        }
        slept = true;
    }
}
