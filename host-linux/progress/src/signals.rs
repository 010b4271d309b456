//! Keeps the progress thread from handling the application's signals.

use std::mem::MaybeUninit;

/// The signals that the kernel sends to the thread whose instruction caused them. If one is blocked,
/// Linux kills the process without running its handler, so a crash handler or AddressSanitizer
/// could not report the fault.
pub(crate) const SYNCHRONOUS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// Runs `spawn` with every other signal blocked. The thread that it starts inherits that mask.
pub fn with_asynchronous_signals_blocked<T>(spawn: impl FnOnce() -> T) -> T {
    let mut blocked = MaybeUninit::uninit();
    let mut before = MaybeUninit::uninit();
    // SAFETY: both point to locals, and sigfillset initialises `blocked` before anything reads it.
    unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for signal in SYNCHRONOUS {
            libc::sigdelset(blocked.as_mut_ptr(), signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let result = spawn();
    // SAFETY: pthread_sigmask initialised `before` above. It cannot fail with SIG_SETMASK.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
