//! Telling ThreadSanitizer about our locks, in a program that is built with it.
//!
//! It cannot see them, because Rust's use futexes. It would then report a race whenever a buffer
//! passes through the library from one of the program's threads to another.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

type Annotation = unsafe extern "C" fn(*const c_void);

/// `__tsan_acquire` and `__tsan_release`. Its address stands for all our locks, since a buffer may be
/// given back under one and lent again under another.
static ANNOTATIONS: LazyLock<Option<[Annotation; 2]>> =
    LazyLock::new(|| Some([find(c"__tsan_acquire")?, find(c"__tsan_release")?]));

fn find(name: &CStr) -> Option<Annotation> {
    // SAFETY: `name` ends in a NUL, and sanitizer/tsan_interface.h gives both functions this type.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())) }
}

/// Runs `work`, which the caller holds a lock for.
pub fn locked<T>(work: impl FnOnce() -> T) -> T {
    let Some([acquire, release]) = *ANNOTATIONS else { return work() };
    let lock = (&raw const ANNOTATIONS).cast();
    // SAFETY: it takes any address, and does not access it.
    unsafe { acquire(lock) };
    let result = work();
    // SAFETY: likewise.
    unsafe { release(lock) };
    result
}
