//! One descriptor that is readable when a socket is, or when a time has come.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

pub struct Alarm {
    epoll: OwnedFd,
    timer: OwnedFd,
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Alarm {
    pub fn new(socket: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: neither call takes a pointer, and each makes a descriptor that nothing else owns.
        let (epoll, timer) = unsafe {
            let own = |fd| checked(fd).map(|fd| OwnedFd::from_raw_fd(fd));
            let epoll = own(libc::epoll_create1(libc::EPOLL_CLOEXEC))?;
            (epoll, own(libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC))?)
        };
        for fd in [socket.as_raw_fd(), timer.as_raw_fd()] {
            let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
            // SAFETY: the descriptors are open, and `event` outlives the call.
            checked(unsafe {
                libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, fd, &mut event)
            })?;
        }
        Ok(Self { epoll, timer })
    }

    /// Makes the timer ring after this long, or never. It stops one that is ringing.
    pub fn set(&self, after: Option<Duration>) {
        // To the kernel, zero means never.
        let after = after.map_or(Duration::ZERO, |after| after.max(Duration::from_nanos(1)));
        // SAFETY: zero is a valid value of this struct of integers.
        let mut time: libc::itimerspec = unsafe { std::mem::zeroed() };
        time.it_value.tv_sec = after.as_secs().min(i32::MAX as u64) as _;
        time.it_value.tv_nsec = after.subsec_nanos() as _;
        // SAFETY: the descriptor is open and `time` is valid, so the call cannot even fail.
        unsafe { libc::timerfd_settime(self.timer.as_raw_fd(), 0, &time, std::ptr::null_mut()) };
    }

    /// Sleeps until it is readable. It may wake early.
    pub fn wait(&self) {
        let mut watched = libc::pollfd { fd: self.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `watched` is one entry, and outlives the call.
        unsafe { libc::poll(&mut watched, 1, -1) };
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.epoll.as_raw_fd()
    }
}
