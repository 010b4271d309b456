//! Wrappers of the system calls that more than one module makes.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// # Safety
///
/// `result` is what a system call that creates a descriptor has just returned.
pub unsafe fn owned(result: libc::c_int) -> io::Result<OwnedFd> {
    // SAFETY: the call succeeded, so the descriptor is open, and it is too new to have another owner.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn timespec(duration: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: duration.as_secs().min(i32::MAX as u64) as _,
        tv_nsec: duration.subsec_nanos() as _,
    }
}

pub fn new_timer() -> io::Result<OwnedFd> {
    // SAFETY: timerfd_create takes no pointer, and returns a new descriptor.
    unsafe { owned(libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC)) }
}

/// Makes a timerfd unreadable, until `after` has passed or for ever.
pub fn set_timer(timer: &OwnedFd, after: Option<Duration>) {
    // Zero disarms a timerfd, so "at once" is one nanosecond.
    let after = after.map_or(Duration::ZERO, |after| after.max(Duration::from_nanos(1)));
    let time =
        libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(after) };
    // SAFETY: `time` outlives the call, and the pointer for the old setting may be null.
    unsafe { libc::timerfd_settime(timer.as_raw_fd(), 0, &time, std::ptr::null_mut()) };
}

/// An epoll descriptor that is readable while one of `watched` is.
pub fn new_epoll<const N: usize>(watched: [RawFd; N]) -> io::Result<OwnedFd> {
    // SAFETY: epoll_create1 takes no pointer, and returns a new descriptor.
    let epoll = unsafe { owned(libc::epoll_create1(libc::EPOLL_CLOEXEC))? };
    for fd in watched {
        control_epoll(&epoll, libc::EPOLL_CTL_ADD, fd, true)?;
    }
    Ok(epoll)
}

pub fn control_epoll(
    epoll: &OwnedFd,
    action: libc::c_int,
    fd: RawFd,
    for_input: bool,
) -> io::Result<()> {
    let events = if for_input { libc::EPOLLIN as u32 } else { 0 };
    let mut event = libc::epoll_event { events, u64: 0 };
    // SAFETY: the only pointer is to `event`, which outlives the call.
    checked(unsafe { libc::epoll_ctl(epoll.as_raw_fd(), action, fd, &mut event) }).map(drop)
}
