//! Why a request was not taken, or has failed.

use core::fmt;
use nfsrdma_core::rpc::message::Refusal;
use nfsrdma_core::rpc::{CallFailure, SendError};

/// An NFS status other than success. Those below 100 are the `errno` values of the same names, as
/// BSD numbers them.
#[doc(alias = "nfsstat4")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

macro_rules! statuses {
    ($($name:ident = $number:literal: $text:literal,)*) => {
        impl Status {
            $(
                #[doc = concat!("NFS4ERR_", stringify!($name), ": ", $text, ".")]
                pub const $name: Self = Self($number);
            )*
        }

        impl fmt::Display for Status {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => f.write_str(concat!($text, " (NFS4ERR_", stringify!($name), ")")),)*
                    Self(number) => write!(f, "the server answered with NFS status {number}"),
                }
            }
        }
    };
}

statuses! {
    PERM = 1: "the operation is not permitted",
    NOENT = 2: "no such file or directory",
    IO = 5: "the server had an I/O error",
    ACCESS = 13: "permission denied",
    EXIST = 17: "the file exists",
    XDEV = 18: "the two names are on different file systems",
    NOTDIR = 20: "not a directory",
    ISDIR = 21: "it is a directory",
    INVAL = 22: "the server finds an argument invalid",
    FBIG = 27: "the file would be too large",
    NOSPC = 28: "no space is left on the server",
    ROFS = 30: "the export is read-only",
    NAMETOOLONG = 63: "the name is too long",
    NOTEMPTY = 66: "the directory is not empty",
    DQUOT = 69: "the disk quota is used up",
    STALE = 70: "the file has been removed, or is no longer exported",
    NOTSUPP = 10004: "the server does not support the operation",
    TOOSMALL = 10005: "the buffer has no room for an entry",
    SERVERFAULT = 10006: "the server has failed",
    DELAY = 10008: "the server is busy",
    LOCKED = 10012: "another client has locked the file",
    GRACE = 10013: "the server is in its grace period after a restart",
    WRONGSEC = 10016: "the export does not accept AUTH_SYS",
    MOVED = 10019: "the export is on another server",
    MINOR_VERS_MISMATCH = 10021: "the server does not offer NFSv4.1",
    SYMLINK = 10029: "it is a symbolic link, which is not followed",
}

impl Status {
    pub(crate) const COMPLETE_ALREADY: Self = Self(10054);
    pub(crate) const RETRY_UNCACHED_REP: Self = Self(10068);

    pub(crate) fn will_pass(self) -> bool {
        self == Self::DELAY || self == Self::GRACE
    }

    /// Whether the session or the client ID is gone, or the server disagrees about a slot: EXPIRED,
    /// STALE_CLIENTID, BADSESSION, BADSLOT, CONN_NOT_BOUND_TO_SESSION, SEQ_MISORDERED,
    /// SEQ_FALSE_RETRY, BAD_HIGH_SLOT and DEADSESSION.
    pub(crate) fn ends_session(self) -> bool {
        matches!(self.0, 10011 | 10022 | 10052 | 10053 | 10055 | 10063 | 10076..=10078)
    }
}

/// Why a request has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server's answer.
    #[error("{0}")]
    Status(Status),
    /// The server did not run the RPC call.
    #[error("the server did not run the call: {0}")]
    Refused(Refusal),
    /// The transport could not carry the call or its reply.
    #[error("{0}")]
    Call(CallFailure),
    /// The transport could not send the call.
    #[error("{0}")]
    Send(SendError),
    /// The reply is not valid, or does not fit the call.
    #[error("the server's reply is malformed")]
    BadReply,
    /// It made no progress for [`crate::Config::patience`], while the client waited for this.
    #[error("timed out while waiting for {0}")]
    TimedOut(crate::Wait),
    /// [`crate::Client::cancel`] has ended it.
    #[error("the request was cancelled")]
    Cancelled,
    /// An exclusive create, a new directory, a rename or a remove was sent, and its session ended
    /// before its reply came. The client does not repeat it: look the name up to learn what happened.
    #[error("the session ended before the reply came, so the server may have done it or not")]
    MayHaveRun,
}

/// Why a request was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubmitError {
    /// Every slot is taken, or the request has a name and so has one that is pending. Take a
    /// completion first.
    #[error("the client has no room for the request yet")]
    Busy,
    /// A name is empty, `.` or `..`, has a `/` or a NUL, or is too long.
    #[error("a name has 1 to 255 bytes, has no / or NUL, and is not . or ..; a path has up to 510")]
    BadName,
    /// The buffer is not within the memory, or the data would end beyond the largest offset.
    #[error("the buffer or the offset is out of range")]
    BadRange,
    /// [`crate::Client::close`] has been called.
    #[error("the client is closed")]
    Closed,
}
