//! How a work request ended.

use crate::{Key, Qp, Qpn};
use core::fmt;

/// What a work request was. The values are `enum ibv_wc_opcode`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum WorkKind {
    /// A SEND of any kind.
    Send = 0,
    /// A WRITE, with or without immediate data.
    Write = 1,
    /// A READ.
    Read = 2,
    /// A compare-swap.
    CompareSwap = 3,
    /// A fetch-add.
    FetchAdd = 4,
    /// The binding of a memory window.
    Bind = 5,
    /// A local invalidate.
    LocalInvalidate = 6,
    /// A FLUSH.
    Flush = 8,
    /// An ATOMIC WRITE.
    AtomicWrite = 9,
    /// A receive.
    Receive = 128,
    /// A receive that a WRITE with immediate data used.
    ReceiveWrite = 129,
}

/// The outcome of a work request. The values are `enum ibv_wc_status`'s.
/// [`crate::Device::failure`] has the cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Status {
    /// It was done.
    #[default]
    Success = 0,
    /// The message was longer than the receive.
    LocalLength = 1,
    /// The queue pair is not set up for the request.
    LocalQpOperation = 2,
    /// A local key, range or right was wrong.
    LocalProtection = 4,
    /// The queue pair failed or was stopped first. The peer may or may not have acted on it.
    Flushed = 5,
    /// A window could not be bound, or a key invalidated.
    Bind = 6,
    /// The peer's response did not suit the request.
    BadResponse = 7,
    /// The responder found the request invalid.
    RemoteInvalidRequest = 9,
    /// The responder refused the key, range or rights.
    RemoteAccess = 10,
    /// The responder failed.
    RemoteOperation = 11,
    /// No acknowledgement came. The peer may or may not have acted on it.
    RetryExceeded = 12,
    /// The peer had no receive for it.
    RnrRetryExceeded = 13,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Success => "success",
            Self::LocalLength => "local length error",
            Self::LocalQpOperation => "local queue pair operation error",
            Self::LocalProtection => "local protection error",
            Self::Flushed => "flushed",
            Self::Bind => "memory management error",
            Self::BadResponse => "bad response",
            Self::RemoteInvalidRequest => "remote invalid request",
            Self::RemoteAccess => "remote access error",
            Self::RemoteOperation => "remote operation error",
            Self::RetryExceeded => "transport retries exceeded",
            Self::RnrRetryExceeded => "RNR retries exceeded",
        })
    }
}

/// The end of one work request. `id`, `qp`, `kind` and `status` are always true, for failed and
/// flushed requests too.
#[doc(alias = "CQE", alias = "ibv_wc", alias = "work completion")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Completion {
    /// The request's ID.
    pub id: u64,
    /// The queue pair that ran it.
    pub qp: Qp,
    /// What the request was.
    pub kind: WorkKind,
    /// How it ended.
    pub status: Status,
    /// The bytes moved, or 0 on failure. For UD it includes the 40 bytes of the GRH.
    pub length: u32,
    /// For a receive: the sender's immediate data.
    pub immediate: Option<[u8; 4]>,
    /// For a receive: the key that the sender had invalidated.
    pub invalidated: Option<Key>,
    /// For a UD receive: the sender's queue pair. Its address is in the GRH.
    pub source: Option<Qpn>,
    /// For a receive: the sender asked for a notification.
    pub solicited: bool,
}

impl Completion {
    pub(crate) fn new(id: u64, qp: Qp, kind: WorkKind, status: Status, length: u32) -> Self {
        Self {
            id,
            qp,
            kind,
            status,
            length: if status == Status::Success { length } else { 0 },
            immediate: None,
            invalidated: None,
            source: None,
            solicited: false,
        }
    }
}
