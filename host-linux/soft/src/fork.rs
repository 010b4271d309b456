//! Closing a device's descriptors in a forked child, which close-on-exec does not do.

use nfsrdma_progress::DescriptorSet;
use rustix::event::{EventfdFlags, eventfd};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

static LISTED: Mutex<Vec<Arc<DescriptorSet>>> = Mutex::new(Vec::new());

type Guard = MutexGuard<'static, Vec<Arc<DescriptorSet>>>;

thread_local! {
    /// The lock that is held across a `fork`. It has no destructor, so that it still works for a
    /// fork from an exit handler.
    static HELD: Cell<Option<ManuallyDrop<Guard>>> = const { Cell::new(None) };
}

fn listed() -> Guard {
    LISTED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It does nothing once the application has closed any of the descriptors, as with `closefrom`.
pub(crate) struct CloseOnFork(Arc<DescriptorSet>);

impl CloseOnFork {
    pub fn new(descriptors: Vec<RawFd>) -> Self {
        static HOOKS: Once = Once::new();
        // SAFETY: the hooks are functions of this library, and the C library removes them if it is
        // unloaded.
        HOOKS.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        let descriptors = Arc::new(DescriptorSet::new(descriptors));
        listed().push(descriptors.clone());
        Self(descriptors)
    }
}

impl Drop for CloseOnFork {
    fn drop(&mut self) {
        listed().retain(|other| !Arc::ptr_eq(other, &self.0));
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
    // Devices may share a descriptor, so all are checked before any is replaced.
    listed.retain(|descriptors| descriptors.is_intact());
    let Ok(idle) = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK) else { return };
    for fd in listed.iter().flat_map(|descriptors| descriptors.numbers()) {
        // SAFETY: `fd` is still the device's, and stays open. The child has one thread,
        // so nothing is using it meanwhile.
        unsafe { libc::dup3(idle.as_raw_fd(), fd, libc::O_CLOEXEC) };
    }
    listed.clear();
}
