//! Errors as C sees them: a code, and a text that the thread can ask for afterwards.

use crate::abi::nfsrdma_host_result::{self as Code, *};
use nfsrdma_rpc::{CallFailure, Error, KernelError, SendError};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

const NAMES: &[(Code, &CStr)] = &[
    (NFSRDMA_HOST_OK, c"success"),
    (NFSRDMA_HOST_AGAIN, c"nothing can be done yet"),
    (NFSRDMA_HOST_ERR_NULL, c"a pointer is null"),
    (NFSRDMA_HOST_ERR_MISALIGNED, c"a pointer is misaligned"),
    (NFSRDMA_HOST_ERR_SIZE, c"a struct or buffer has the wrong size"),
    (NFSRDMA_HOST_ERR_UNSUPPORTED, c"not supported"),
    (NFSRDMA_HOST_ERR_STALE, c"no such endpoint or connection"),
    (NFSRDMA_HOST_ERR_INVALID, c"an argument is invalid"),
    (NFSRDMA_HOST_ERR_ADDRESS, c"the address cannot be used"),
    (NFSRDMA_HOST_ERR_IN_USE, c"the port is taken"),
    (NFSRDMA_HOST_ERR_SYSTEM, c"a system call failed"),
    (NFSRDMA_HOST_ERR_NO_ANSWER, c"no answer from the server"),
    (NFSRDMA_HOST_ERR_REJECTED, c"the server rejected the connection"),
    (NFSRDMA_HOST_ERR_DISCONNECTED, c"the peer disconnected"),
    (NFSRDMA_HOST_ERR_LOST, c"the connection was lost"),
    (NFSRDMA_HOST_ERR_TOO_LARGE, c"the message is too large"),
    (NFSRDMA_HOST_ERR_REFUSED, c"the peer did not run the call"),
    (NFSRDMA_HOST_ERR_PROTOCOL, c"the peer's answer is invalid"),
    (NFSRDMA_HOST_ERR_INTERNAL, c"a bug in libnfsrdma_host"),
    (NFSRDMA_HOST_ERR_NOT_READY, c"nfsd or RDMA is not ready"),
    (NFSRDMA_HOST_ERR_NOT_WANTED, c"the RDMA listener is not wanted"),
    (NFSRDMA_HOST_ERR_RDMA_ONLY, c"nfsd has no TCP listener"),
];

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub code: Code,
    pub text: CString,
}

impl Failure {
    pub fn of(code: Code, text: impl Display) -> Self {
        Self { code, text: CString::new(text.to_string().replace('\0', " ")).unwrap_or_default() }
    }

    pub fn invalid(field: &str, reason: impl Display) -> Self {
        Self::of(NFSRDMA_HOST_ERR_INVALID, format_args!("invalid {field}: {reason}"))
    }

    /// `doing` completes "cannot ...".
    pub fn system(doing: &str, error: std::io::Error) -> Self {
        Self::of(NFSRDMA_HOST_ERR_SYSTEM, format_args!("cannot {doing}: {error}"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use nfsrdma_soft::Error::{
            CmPortTaken, LinkTooSmall, NoRoute, NoZone, NotLocal, NotShared, PortTaken,
        };
        let code = match &error {
            Error::Device(PortTaken(_) | CmPortTaken(_) | NotShared(..)) => NFSRDMA_HOST_ERR_IN_USE,
            Error::Device(NotLocal(_) | NoZone(_) | NoRoute(..) | LinkTooSmall(..)) => {
                NFSRDMA_HOST_ERR_ADDRESS
            }
            Error::Kernel(KernelError::PortTaken(_) | KernelError::CardTakesUdpPort(..)) => {
                NFSRDMA_HOST_ERR_IN_USE
            }
            Error::Kernel(KernelError::NoSuchDevice(..)) => NFSRDMA_HOST_ERR_INVALID,
            Error::Kernel(KernelError::NotOwned(..) | KernelError::NoAddress(_)) => {
                NFSRDMA_HOST_ERR_ADDRESS
            }
            Error::NoAnswer(_) => NFSRDMA_HOST_ERR_NO_ANSWER,
            Error::Obstructed(..) if error.is_no_answer() => NFSRDMA_HOST_ERR_NO_ANSWER,
            Error::Rejected(..) => NFSRDMA_HOST_ERR_REJECTED,
            Error::Disconnected(..) => NFSRDMA_HOST_ERR_DISCONNECTED,
            Error::Transport(..)
            | Error::KernelTransport(..)
            | Error::Kernel(KernelError::Removed(_) | KernelError::ListenerLost(..))
            | Error::Send(SendError::ConnectionLost)
            | Error::Call(CallFailure::ConnectionLost) => NFSRDMA_HOST_ERR_LOST,
            Error::Send(SendError::TooLarge) | Error::Call(CallFailure::Chunk) => {
                NFSRDMA_HOST_ERR_TOO_LARGE
            }
            Error::Invalid(_) | Error::Send(_) => NFSRDMA_HOST_ERR_INVALID,
            Error::Call(_) => NFSRDMA_HOST_ERR_PROTOCOL,
            Error::Refused(_) => NFSRDMA_HOST_ERR_REFUSED,
            _ => NFSRDMA_HOST_ERR_SYSTEM,
        };
        Self::of(code, error)
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        Error::from(error).into()
    }
}

pub fn name(code: c_int) -> &'static CStr {
    let found = NAMES.iter().find(|(known, _)| *known as c_int == code);
    found.map_or(c"unknown result", |(_, name)| name)
}

/// Sets the text of `nfsrdma_host_last_error`. It does nothing in a thread that is exiting and has
/// already destroyed its thread-local storage.
pub fn remember(text: CString) {
    LAST.try_with(|last| last.replace(text)).ok();
}

pub fn last() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs an exported function's body, so that a panic or an error becomes a code and a text.
pub fn guard(body: impl FnOnce() -> Result<Code>) -> Code {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        Err(Failure::of(NFSRDMA_HOST_ERR_INTERNAL, format!("a bug in libnfsrdma_host: {text}")))
    });
    outcome.unwrap_or_else(|Failure { code, text }| {
        remember(text);
        code
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn panic_becomes_a_code_and_a_text() {
        assert_eq!(guard(|| panic!("planted")), NFSRDMA_HOST_ERR_INTERNAL);
        assert_eq!(LAST.take().as_c_str(), c"a bug in libnfsrdma_host: planted");
    }
}
