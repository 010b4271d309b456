//! The thread that drives an endpoint while its owner is busy elsewhere.
//!
//! Unlike the one behind `nfsrdma_rpc::Server`, it accepts clients and sends parked replies, wakes
//! the owner's descriptor, and keeps out of the way of a C program's signals.

use std::io;
use std::mem::MaybeUninit;
use std::thread::JoinHandle;
use std::time::Duration;

/// The pause before each turn, which leaves the work to an owner that is there to do it.
const STAND_BACK: Duration = Duration::from_millis(1);

/// Repeats `wait` and `turn` until `turn` gives false.
pub fn start(
    wait: impl Fn() + Send + 'static,
    turn: impl Fn() -> bool + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let keep = move || {
        while turn() {
            wait();
            std::thread::sleep(STAND_BACK);
        }
    };
    without_signals(|| std::thread::Builder::new().name("nfsrdma-keeper".into()).spawn(keep))
}

/// A new thread inherits the mask, so no signal that is meant for the daemon's loop lands on it.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = work();
    // SAFETY: `before` was written above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    result
}
