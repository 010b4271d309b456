//! The clock and the descriptors that the threads wait on.

use crate::DescriptorSet;
use crate::alarm::Alarm;
use crate::sys::{control_epoll, new_epoll, new_timer, owned, set_timer, timespec};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The longest sleep while the application may close the descriptors, after which nothing could wake
/// the thread.
const MAX_GUARDED_SLEEP: Duration = Duration::from_secs(1);

/// What a [`crate::ProgressThread`] needs of the operating system. The loom tests replace it.
pub trait Kernel: Send + Sync + 'static {
    /// Reads the monotonic clock.
    fn now(&self) -> Instant;

    /// Whether to start the thread. Without it, only the application's calls drive the device.
    fn has_thread(&self) -> bool;

    /// Sets or clears the wake-up. While it is set, [`Self::wait`] returns at once.
    fn set_wakeup(&self, set: bool);

    /// Sleeps until the wake-up is set, the timeout passes or, with `for_packets`, a packet is in
    /// the socket. Returns false if the timeout passed or a signal interrupted it.
    fn wait(&self, for_packets: bool, timeout: Option<Duration>) -> bool;

    /// While this is set, packets need not end a [`Self::wait`], even one that has begun.
    fn set_muted(&self, muted: bool);

    /// Whether the application has a ready descriptor, which tells its event loop when to call.
    fn has_ready_fd(&self) -> bool;

    /// Makes the ready descriptor readable after this long, or for `None` only when a packet is in
    /// the socket. It replaces the earlier setting.
    fn set_ready_after(&self, after: Option<Duration>);

    /// Whether the application has closed the descriptors, whose numbers must then not be used.
    fn is_lost(&self) -> bool {
        false
    }
}

/// Linux's descriptors for one device.
pub struct Descriptors {
    /// The device's own. The thread ends before the device is dropped, so it stays open.
    socket: RawFd,
    thread: Option<ThreadFds>,
    /// An epoll descriptor over the socket. The thread sleeps on it in the socket's place.
    socket_watch: Option<OwnedFd>,
    ready: Option<ReadyFd>,
    guard: Option<Arc<DescriptorSet>>,
}

/// What the thread sleeps on, besides the socket.
struct ThreadFds {
    /// An eventfd.
    wakeup: OwnedFd,
    alarm: Alarm,
}

/// An epoll descriptor over the socket and a timerfd.
struct ReadyFd {
    epoll: OwnedFd,
    timer: OwnedFd,
}

impl Descriptors {
    /// For a device that is readable through `socket`, with no thread and no ready descriptor yet.
    pub fn new(socket: BorrowedFd<'_>) -> Self {
        Self {
            socket: socket.as_raw_fd(),
            thread: None,
            socket_watch: None,
            ready: None,
            guard: None,
        }
    }

    /// Asks for the thread.
    pub fn with_thread(mut self) -> io::Result<Self> {
        // SAFETY: eventfd takes no pointer, and returns a new descriptor.
        let wakeup = unsafe { owned(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))? };
        self.thread = Some(ThreadFds { wakeup, alarm: Alarm::new()? });
        Ok(self)
    }

    /// Lets the socket be muted, which only matters with [`crate::ProgressThread::poll`].
    pub fn with_muting(mut self) -> io::Result<Self> {
        self.socket_watch = Some(new_epoll([self.socket])?);
        Ok(self)
    }

    /// The numbers of those that it has made.
    pub fn numbers(&self) -> impl Iterator<Item = RawFd> {
        let ready = self.ready.iter().flat_map(|ready| [&ready.epoll, &ready.timer]);
        let thread = self.thread.iter();
        let thread = thread.flat_map(|fds| [fds.wakeup.as_raw_fd(), fds.alarm.as_raw_fd()]);
        thread.chain(self.socket_watch.iter().chain(ready).map(AsRawFd::as_raw_fd))
    }

    /// Has `all` checked before each use of the device. Once they are lost, neither this nor the device
    /// may be dropped.
    pub fn guarded_by(self, all: Arc<DescriptorSet>) -> Self {
        Self { guard: Some(all), ..self }
    }

    /// Creates the ready descriptor, and returns its number. It is readable while the device has an
    /// event or needs driving.
    pub fn add_ready_fd(&mut self) -> io::Result<RawFd> {
        let timer = new_timer()?;
        let epoll = new_epoll([self.socket, timer.as_raw_fd()])?;
        Ok(self.ready.insert(ReadyFd { epoll, timer }).epoll.as_raw_fd())
    }
}

impl Kernel for Descriptors {
    #[inline]
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    fn set_wakeup(&self, set: bool) {
        let Some(ThreadFds { wakeup, .. }) = &self.thread else { return };
        if set {
            // SAFETY: it takes no pointer. The counter is cleared in each turn, so it cannot fill.
            unsafe { libc::eventfd_write(wakeup.as_raw_fd(), 1) };
        } else {
            // SAFETY: it stores the counter in a temporary that outlives the call.
            unsafe { libc::eventfd_read(wakeup.as_raw_fd(), &mut 0) };
        }
    }

    fn wait(&self, for_packets: bool, timeout: Option<Duration>) -> bool {
        let Some(ThreadFds { wakeup, alarm }) = &self.thread else { return false };
        // ppoll skips an entry whose descriptor is negative.
        let socket = self.socket_watch.as_ref().map_or(self.socket, AsRawFd::as_raw_fd);
        let socket = if for_packets { socket } else { -1 };
        let mut entries = [wakeup.as_raw_fd(), socket, alarm.as_raw_fd()].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        let limit = self.guard.as_ref().map(|_| timespec(MAX_GUARDED_SLEEP));
        let limit = limit.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        let mut now = Instant::now();
        let deadline = timeout.and_then(|timeout| now.checked_add(timeout));
        // The alarm may expire early, for an earlier sleep, but only once.
        for _ in 0..2 {
            if self.is_lost() {
                break;
            }
            alarm.expire_by(now, deadline);
            // SAFETY: `entries` has three entries, and `limit` is null or points to a local.
            if unsafe { libc::ppoll(entries.as_mut_ptr(), 3, limit, std::ptr::null()) } <= 0 {
                break;
            }
            if entries[..2].iter().any(|entry| entry.revents != 0) {
                return true;
            }
            now = Instant::now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                break;
            }
        }
        false
    }

    fn set_muted(&self, muted: bool) {
        if let Some(epoll) = &self.socket_watch {
            // It allocates nothing, and so fails only for closed descriptors, which end any wait.
            _ = control_epoll(epoll, libc::EPOLL_CTL_MOD, self.socket, !muted);
        }
    }

    #[inline]
    fn is_lost(&self) -> bool {
        self.guard.as_ref().is_some_and(|all| !all.seems_intact())
    }

    #[inline]
    fn has_ready_fd(&self) -> bool {
        self.ready.is_some()
    }

    fn set_ready_after(&self, after: Option<Duration>) {
        if let Some(ReadyFd { timer, .. }) = &self.ready {
            set_timer(timer, after);
        }
    }
}
