//! The functions of the C interface.
//!
//! The header's preface requires of C callers that each pointer is null, misaligned, or valid for
//! what its type and any `size` or `length` say. The first two cases get an error.

mod connections;
mod endpoints;
mod lending;
mod messages;

use crate::abi::nfsrdma_host_result::NFSRDMA_HOST_OK;
use crate::abi::*;
use crate::callbacks::{Log, check_not_in_callback, set_log};
use crate::failure::{self, guard};
use crate::pointers::string;
use std::ffi::{c_char, c_int, c_void};

/// The version of the library, in the form of `NFSRDMA_HOST_VERSION`.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_version() -> u32 {
    NFSRDMA_HOST_VERSION
}

/// A short, static text for any result.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_strerror(result: c_int) -> *const c_char {
    failure::name(result).as_ptr()
}

/// The full text of this thread's latest error, with the cause and any remedy, or "". It is valid
/// until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_host_last_error() -> *const c_char {
    failure::last()
}

/// Lets the libtirpc transports set the text. The shared library does not export it.
/// cbindgen:ignore
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host__set_error(text: *const c_char) {
    // SAFETY: the only callers are in tirpc/, and pass a literal or an event's NUL-terminated `text`.
    failure::remember(unsafe { string(text) }.unwrap_or_default().into());
}

/// Gives the library's log to a function, or with NULL to none, which is the default. It has refused
/// clients, shortages and stalled connections. The function gets one line at a time, on any thread,
/// the library's too. It must not call the library, and the peers wait while it runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nfsrdma_host_set_log(
    function: nfsrdma_host_log_function,
    context: *mut c_void,
) -> nfsrdma_host_result {
    guard(|| {
        check_not_in_callback()?;
        set_log(Log { function, context });
        Ok(NFSRDMA_HOST_OK)
    })
}
