//! Ownership of the libraries' objects.

use crate::Error;
use std::ffi::c_int;
use std::ptr::NonNull;

/// An object that is destroyed on drop. What depends on it must be dropped first, so the order of
/// a struct's fields matters.
pub(crate) struct Owned<T, R = c_int> {
    pointer: NonNull<T>,
    destroy: unsafe extern "C" fn(*mut T) -> R,
}

// SAFETY: the libraries' objects may be used from any thread.
unsafe impl<T, R> Send for Owned<T, R> {}
// SAFETY: the libraries lock what their calls share, and the host reads only fields that its own
// exclusive calls change.
unsafe impl<T, R> Sync for Owned<T, R> {}

impl<T, R> Owned<T, R> {
    /// Takes what a call has just made. Null is the failure in `errno`, and `doing` completes
    /// "cannot ...".
    ///
    /// # Safety
    ///
    /// `pointer` is null, or valid until it is given to `destroy`, which nobody else does.
    pub unsafe fn new(
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> R,
        doing: &'static str,
    ) -> Result<Self, Error> {
        Ok(Self { pointer: NonNull::new(pointer).ok_or_else(|| Error::last(doing))?, destroy })
    }

    pub fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T, R> Drop for Owned<T, R> {
    fn drop(&mut self) {
        // SAFETY: `new`'s caller vouched for it. It fails only on a device that has gone, whose
        // objects the kernel has freed already.
        unsafe { (self.destroy)(self.get()) };
    }
}
