//! Closing a device's descriptors in a forked child, which close-on-exec does not do.

use rustix::event::{EventfdFlags, eventfd};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

/// A descriptor is in it once for each [`CloseOnFork`] that names it.
static LISTED: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

type Guard = MutexGuard<'static, Vec<RawFd>>;

thread_local! {
    /// The lock that is held across a `fork`. It has no destructor, so that it still works for a
    /// fork from an exit handler.
    static HELD: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

fn listed() -> Guard {
    LISTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The descriptors must stay open until this is dropped.
pub(crate) struct CloseOnFork(Vec<RawFd>);

impl CloseOnFork {
    pub fn new(descriptors: Vec<RawFd>) -> Self {
        static HOOKS: Once = Once::new();
        // SAFETY: the hooks are functions of this library, and the C library removes them if it is
        // unloaded.
        HOOKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        listed().extend(&descriptors);
        Self(descriptors)
    }
}

impl Drop for CloseOnFork {
    fn drop(&mut self) {
        let mut listed = listed();
        for own in &self.0 {
            if let Some(position) = listed.iter().position(|fd| fd == own) {
                listed.swap_remove(position);
            }
        }
    }
}

extern "C" fn before_fork() {
    HELD.set(Some(ManuallyDrop::new(listed())));
}

extern "C" fn in_parent() {
    HELD.take().map(ManuallyDrop::into_inner);
}

/// Each number is given to an idle eventfd, because the child's copy of the device still owns it.
extern "C" fn in_child() {
    let Some(mut listed) = HELD.take().map(ManuallyDrop::into_inner) else { return };
    let Ok(idle) = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK) else { return };
    for fd in listed.drain(..) {
        // SAFETY: `fd` is open, as `CloseOnFork` requires, and stays open. The child has one thread,
        // so nothing is using it meanwhile.
        unsafe { libc::dup3(idle.as_raw_fd(), fd, libc::O_CLOEXEC) };
    }
}
