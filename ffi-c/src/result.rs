//! Results, and the version.

use core::ffi::{CStr, c_char};
use core::fmt;
use nfsrdma_core::Error;
use nfsrdma_core::rpc::SendError;
use nfsrdma_result::*;

/// The version of this header, as major << 16 | minor << 8 | patch.
pub const NFSRDMA_VERSION: u32 = 0x00_01_00;

/// What every function that can fail returns. Errors are negative, and later versions may add some.
/// A name that libnfsrdma_host has too has the same number there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum nfsrdma_result {
    /// Success.
    NFSRDMA_OK = 0,
    /// There is nothing to take yet, or no credit or memory for the message yet.
    NFSRDMA_AGAIN = 1,
    /// There is nothing to report.
    NFSRDMA_EMPTY = 2,
    /// The packet was dropped, and counted. This needs no action.
    NFSRDMA_DROPPED = 3,
    /// A pointer is null.
    NFSRDMA_ERR_NULL = -1,
    /// A pointer is not aligned.
    NFSRDMA_ERR_MISALIGNED = -2,
    /// A struct's `size` is wrong, or a block or buffer is too small.
    NFSRDMA_ERR_SIZE = -3,
    /// The handle, key, XID or object does not exist, or no longer does.
    NFSRDMA_ERR_STALE = -4,
    /// A value is out of range.
    NFSRDMA_ERR_INVALID = -5,
    /// It is in use: by another object, by an outstanding call, or by the call that called back.
    NFSRDMA_ERR_IN_USE = -6,
    /// This version of the library does not offer it.
    NFSRDMA_ERR_UNSUPPORTED = -7,
    /// The RPC message is over the limits.
    NFSRDMA_ERR_TOO_LARGE = -8,
    /// The connection was lost.
    NFSRDMA_ERR_LOST = -9,
    /// The table or queue is full.
    NFSRDMA_ERR_FULL = -10,
    /// The queue pair's or connection's state does not allow it.
    NFSRDMA_ERR_WRONG_STATE = -11,
    /// The bytes are not a valid header or message.
    NFSRDMA_ERR_MALFORMED = -12,
}

/// The version of the library, as `NFSRDMA_VERSION` gives the header's.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_version() -> u32 {
    NFSRDMA_VERSION
}

/// A constant text for any result. `nfsrdma_last_error` names the field at fault.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_strerror(result: i32) -> *const c_char {
    describe(result).as_ptr()
}

pub(crate) fn describe(result: i32) -> &'static CStr {
    let texts = [
        (NFSRDMA_OK, c"success"),
        (NFSRDMA_AGAIN, c"nothing can be done yet"),
        (NFSRDMA_EMPTY, c"nothing to tell"),
        (NFSRDMA_DROPPED, c"the packet was dropped"),
        (NFSRDMA_ERR_NULL, c"a pointer is null"),
        (NFSRDMA_ERR_MISALIGNED, c"a pointer is misaligned"),
        (NFSRDMA_ERR_SIZE, c"a struct, block or buffer has the wrong size"),
        (NFSRDMA_ERR_STALE, c"no such object"),
        (NFSRDMA_ERR_INVALID, c"a value is out of range"),
        (NFSRDMA_ERR_IN_USE, c"it is in use"),
        (NFSRDMA_ERR_UNSUPPORTED, c"not supported"),
        (NFSRDMA_ERR_TOO_LARGE, c"the message is too large"),
        (NFSRDMA_ERR_LOST, c"the connection was lost"),
        (NFSRDMA_ERR_FULL, c"the table or queue is full"),
        (NFSRDMA_ERR_WRONG_STATE, c"not allowed in this state"),
        (NFSRDMA_ERR_MALFORMED, c"the bytes are malformed"),
    ];
    let found = texts.iter().find(|(known, _)| *known as i32 == result);
    found.map_or(c"unknown result", |(_, text)| text)
}

/// The core's own account of a failure.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    Device(Error),
    Engine(SendError),
}

/// The small build keeps no cause, because passing one up from every check takes much flash.
/// cbindgen:ignore
const CAUSES: usize = if cfg!(feature = "small") { 0 } else { 1 };

/// A result other than success, and its cause if the core has given one.
#[derive(Clone, Copy)]
pub(crate) struct Fault(pub nfsrdma_result, [Option<Cause>; CAUSES]);

impl Fault {
    pub fn new(result: nfsrdma_result, cause: Cause) -> Self {
        Self(result, [Some(cause); CAUSES])
    }

    /// Becomes the `latest` error, unless it only says that there is nothing to do.
    pub fn record(&self, latest: &mut Self) {
        if (self.0 as i32) < 0 {
            *latest = *self;
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1.iter().flatten().next() {
            Some(Cause::Device(error)) => error.fmt(f),
            Some(Cause::Engine(error)) => error.fmt(f),
            None => f.write_str(describe(self.0 as i32).to_str().unwrap_or_default()),
        }
    }
}

pub(crate) type Outcome<T = ()> = Result<T, Fault>;

impl From<nfsrdma_result> for Fault {
    fn from(result: nfsrdma_result) -> Self {
        Self(result, [None; CAUSES])
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let result = match error {
            Error::Stale(_) => NFSRDMA_ERR_STALE,
            Error::Full(_) => NFSRDMA_ERR_FULL,
            Error::InUse(_) => NFSRDMA_ERR_IN_USE,
            Error::QpState(_) | Error::ConnectionState(_) | Error::Transition { .. } => {
                NFSRDMA_ERR_WRONG_STATE
            }
            _ => NFSRDMA_ERR_INVALID,
        };
        Self::new(result, Cause::Device(error))
    }
}

impl From<SendError> for Fault {
    fn from(error: SendError) -> Self {
        let result = match error {
            SendError::Busy => NFSRDMA_AGAIN,
            SendError::TooLarge => NFSRDMA_ERR_TOO_LARGE,
            SendError::NotRpc => NFSRDMA_ERR_MALFORMED,
            SendError::DuplicateXid => NFSRDMA_ERR_IN_USE,
            SendError::UnknownXid => NFSRDMA_ERR_STALE,
            SendError::ConnectionLost => NFSRDMA_ERR_LOST,
            SendError::NotConnected => NFSRDMA_ERR_WRONG_STATE,
            SendError::NoKey => NFSRDMA_ERR_FULL,
            SendError::NotLent | SendError::NotEligible => NFSRDMA_ERR_INVALID,
            _ => NFSRDMA_ERR_UNSUPPORTED,
        };
        Self::new(result, Cause::Engine(error))
    }
}

/// The value, or else an error that names its field.
pub(crate) fn valid<T>(value: Option<T>, field: &'static str) -> Outcome<T> {
    Ok(value.ok_or(Error::Invalid { field, reason: "out of range" })?)
}

pub(crate) fn finish(outcome: Outcome) -> nfsrdma_result {
    outcome.map_or_else(|fault| fault.0, |()| NFSRDMA_OK)
}
