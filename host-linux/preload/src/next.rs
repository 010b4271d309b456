//! The definitions that this library's own hide: the C library's, or those of a sanitizer or an allocator.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

pub struct Next(&'static CStr, AtomicPtr<c_void>);

/// Declares a [`Next`] that is looked up when the library is loaded, because `dlsym` would later wipe out an error
/// that the program is about to ask `dlerror` for.
macro_rules! next {
    ($name:ident = $symbol:expr) => {
        static $name: $crate::next::Next = $crate::next::Next::new(concat!($symbol, "\0"));
        const _: () = {
            extern "C" fn look_up() {
                $name.get();
            }
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = look_up;
        };
    };
}
pub(crate) use next;

impl Next {
    pub const fn new(name: &'static str) -> Self {
        let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { unreachable!() };
        Self(name, AtomicPtr::new(std::ptr::null_mut()))
    }

    /// Another library's constructor can call this before ours has run.
    #[inline]
    pub fn get(&self) -> *mut c_void {
        let found = self.1.load(Relaxed);
        if found.is_null() { self.look_up() } else { found }
    }

    #[cold]
    fn look_up(&self) -> *mut c_void {
        // `dlsym` may free an earlier error. That block is leaked.
        extern "C" fn free_nothing() {}
        if self.0 == c"free" {
            self.1.store(free_nothing as *mut c_void, Relaxed);
        }
        // SAFETY: the name is a string. `dlerror` forgets the failure, where the C library has no such function.
        let found = unsafe {
            std::ptr::NonNull::new(libc::dlsym(libc::RTLD_NEXT, self.0.as_ptr())).or_else(|| {
                libc::dlerror();
                None
            })
        };
        let found = found.map_or(std::ptr::null_mut(), |found| found.as_ptr());
        self.1.store(found, Relaxed);
        found
    }
}
