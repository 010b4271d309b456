//! Results, and the version.

use core::ffi::{CStr, c_char};
use nfsrdma_core::Error;
use nfsrdma_core::rpc::SendError;
use nfsrdma_result::*;

/// The version of this header, as major << 16 | minor << 8 | patch.
pub const NFSRDMA_VERSION: u32 = 0x00_01_00;

/// What every function that can fail returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum nfsrdma_result {
    /// It was done.
    NFSRDMA_OK = 0,
    /// There is nothing to take now. This is no failure.
    NFSRDMA_EMPTY = 1,
    /// The packet was dropped, and counted. This needs no action.
    NFSRDMA_DROPPED = 2,
    /// There is no credit or memory for the message yet. Try again after completions and polling.
    NFSRDMA_BUSY = 3,
    /// A pointer is null.
    NFSRDMA_NULL = 4,
    /// A pointer is not aligned.
    NFSRDMA_MISALIGNED = 5,
    /// A block, a buffer or a struct's `size` is too small.
    NFSRDMA_TOO_SMALL = 6,
    /// The handle, key, XID or object names nothing, or nothing any more.
    NFSRDMA_STALE = 7,
    /// A value is out of range.
    NFSRDMA_INVALID = 8,
    /// The table or queue is full.
    NFSRDMA_FULL = 9,
    /// It is in use: by another object, by an outstanding call, or by the call that called back.
    NFSRDMA_IN_USE = 10,
    /// The queue pair's or connection's state does not allow it.
    NFSRDMA_WRONG_STATE = 11,
    /// This version of the library does not offer it.
    NFSRDMA_UNSUPPORTED = 12,
    /// The RPC message is over the limits.
    NFSRDMA_TOO_LARGE = 13,
    /// The bytes are not a valid header or message.
    NFSRDMA_MALFORMED = 14,
    /// The connection was lost.
    NFSRDMA_LOST = 15,
}

/// The version of the library, as `NFSRDMA_VERSION` gives the header's.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_version() -> u32 {
    NFSRDMA_VERSION
}

/// A constant text for any result. `nfsrdma_device_error` names the field at fault.
#[unsafe(no_mangle)]
pub extern "C" fn nfsrdma_strerror(result: i32) -> *const c_char {
    describe(result).as_ptr()
}

pub(crate) fn describe(result: i32) -> &'static CStr {
    let texts = [
        c"success",
        c"nothing to take",
        c"the packet was dropped",
        c"no credit or memory is free yet",
        c"a pointer is null",
        c"a pointer is not aligned",
        c"a block, buffer or struct is too small",
        c"no such object",
        c"a value is out of range",
        c"the table or queue is full",
        c"it is in use",
        c"not allowed in this state",
        c"not supported",
        c"the message is too large",
        c"the bytes are malformed",
        c"the connection was lost",
    ];
    texts.get(result as usize).unwrap_or(&c"unknown result")
}

/// A result other than success, and the core's own error if there is one.
pub(crate) struct Fault(pub nfsrdma_result, pub Option<Error>);

pub(crate) type Outcome<T = ()> = Result<T, Fault>;

impl From<nfsrdma_result> for Fault {
    fn from(result: nfsrdma_result) -> Self {
        Self(result, None)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let result = match error {
            Error::Stale(_) => NFSRDMA_STALE,
            Error::Full(_) => NFSRDMA_FULL,
            Error::InUse(_) => NFSRDMA_IN_USE,
            Error::QpState(_) | Error::ConnectionState(_) | Error::Transition { .. } => {
                NFSRDMA_WRONG_STATE
            }
            _ => NFSRDMA_INVALID,
        };
        Self(result, Some(error))
    }
}

impl From<SendError> for Fault {
    fn from(error: SendError) -> Self {
        Self::from(match error {
            SendError::Busy => NFSRDMA_BUSY,
            SendError::TooLarge => NFSRDMA_TOO_LARGE,
            SendError::NotRpc => NFSRDMA_MALFORMED,
            SendError::DuplicateXid => NFSRDMA_IN_USE,
            SendError::UnknownXid => NFSRDMA_STALE,
            SendError::ConnectionLost => NFSRDMA_LOST,
            _ => NFSRDMA_UNSUPPORTED,
        })
    }
}

/// The value, or else an error that names its field.
pub(crate) fn valid<T>(value: Option<T>, field: &'static str) -> Outcome<T> {
    Ok(value.ok_or(Error::Invalid { field, reason: "out of range" })?)
}

pub(crate) fn finish(outcome: Outcome) -> nfsrdma_result {
    outcome.map_or_else(|fault| fault.0, |()| NFSRDMA_OK)
}
