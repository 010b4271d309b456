//! Why a queue pair failed, in words that a user can act on.

use crate::time::Rounded;
use crate::wire::Nak;
use crate::{Key, KeyFault, Obstacle, Psn, Status, Timeout};
use core::fmt;

/// What was wrong with a peer's packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// The opcode does not follow from the one before, or does not answer the request.
    #[error("its opcode is out of order")]
    Order,
    /// The payload's length is wrong for the packet's place in its message.
    #[error("its length is wrong: do both ends have the same path MTU?")]
    Length,
    /// An atomic's address is not a multiple of 8.
    #[error("the atomic's address is not a multiple of 8")]
    Alignment,
    /// The queue pair's access flags do not allow the operation.
    #[error("this queue pair's access flags do not allow the operation")]
    NotAllowed,
    /// More READs and atomics are outstanding than `max_dest_rd_atomic`.
    #[error("more READs and atomics are outstanding than max_dest_rd_atomic")]
    Depth,
    /// The operation is FLUSH or ATOMIC WRITE.
    #[error("FLUSH and ATOMIC WRITE are not supported")]
    Unsupported,
}

/// The cause of a queue pair's error state. Its `Display` is meant for users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Failure {
    /// The retries for a packet ran out.
    #[non_exhaustive]
    #[doc(alias = "RETRY_EXC")]
    NoAck {
        /// The packet.
        psn: Psn,
        /// The queue pair's `retry_count`.
        retry_count: u8,
        /// The queue pair's ACK timeout.
        timeout: Timeout,
        /// The packet's payload size, if packets have come from the peer but none so large was
        /// ever delivered. That points to a link with a smaller MTU than the path MTU.
        oversized: Option<u16>,
        /// What the host reported to be losing packets during the last retry. With one, the peer
        /// may well be up.
        obstacle: Option<Obstacle>,
    },
    /// The RNR retries for a message ran out.
    #[non_exhaustive]
    #[doc(alias = "RNR_RETRY_EXC")]
    NoReceive {
        /// The RNR NAKs for it.
        naks: u8,
        /// The queue pair's `rnr_retry`.
        rnr_retry: u8,
    },
    /// The peer refused the request that has this PSN.
    Refused(Psn, Nak),
    /// The peer's response with this PSN did not suit the request.
    BadResponse(Psn, Violation),
    /// A send's own memory could not be used.
    SendMemory(KeyFault),
    /// A receive's memory could not be used.
    ReceiveMemory(KeyFault),
    /// This key could not be bound or invalidated.
    Bind(Key, KeyFault),
    /// A READ or atomic was posted with `max_rd_atomic` 0.
    NoReadDepth,
    /// A datagram was longer than the MTU.
    DatagramTooLong,
    /// The peer's request with this PSN was invalid.
    BadRequest(Psn, Violation),
    /// The peer asked for memory that this R_Key does not allow.
    BadAccess(Key, KeyFault),
    /// The peer asked to invalidate this key, and may not.
    BadInvalidate(Key, KeyFault),
    /// The peer's message was longer than the receive, which had this many bytes.
    ReceiveTooSmall(u32),
    /// A completion was lost to a full completion queue.
    CqOverflow,
    /// The caller moved it to the error state.
    Stopped,
    /// Its connection ended.
    Disconnected,
}

impl Failure {
    /// The status of the work request at fault.
    pub(crate) fn status(self) -> Status {
        match self {
            Self::NoAck { .. } => Status::RetryExceeded,
            Self::NoReceive { .. } => Status::RnrRetryExceeded,
            Self::Refused(_, Nak::RemoteAccess) | Self::BadAccess(..) => Status::RemoteAccess,
            Self::Refused(_, Nak::RemoteOperation) => Status::RemoteOperation,
            Self::Refused(..) | Self::BadRequest(..) | Self::BadInvalidate(..) => {
                Status::RemoteInvalidRequest
            }
            Self::BadResponse(..) => Status::BadResponse,
            Self::SendMemory(_) | Self::ReceiveMemory(_) => Status::LocalProtection,
            Self::Bind(..) => Status::Bind,
            Self::NoReadDepth => Status::LocalQpOperation,
            Self::DatagramTooLong | Self::ReceiveTooSmall(_) => Status::LocalLength,
            Self::CqOverflow | Self::Stopped | Self::Disconnected => Status::Flushed,
        }
    }

    /// What a responder that fails in this way tells the requester.
    pub(crate) fn nak(self) -> Nak {
        match self {
            Self::BadAccess(_, KeyFault::Unreachable) => Nak::RemoteOperation,
            Self::BadAccess(..) => Nak::RemoteAccess,
            Self::BadRequest(..) | Self::BadInvalidate(..) | Self::ReceiveTooSmall(_) => {
                Nak::InvalidRequest
            }
            _ => Nak::RemoteOperation,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoAck { psn, retry_count, timeout, oversized, obstacle } => {
                let timeout = Rounded(timeout.duration());
                write!(f, "no ACK for PSN {psn}: retry_cnt {retry_count}, timeout {timeout}; ")?;
                match (obstacle, oversized) {
                    (Some(obstacle), _) => obstacle.fmt(f),
                    (None, Some(size)) => write!(
                        f,
                        "the peer was heard, but no packet of {size} bytes ever got through: \
                         likely an MTU mismatch, so lower the path MTU or raise the link's"
                    ),
                    (None, None) => {
                        f.write_str("the peer is down or unreachable, or its queue pair is gone")
                    }
                }
            }
            Self::NoReceive { naks, rnr_retry } => {
                let plural = if naks == 1 { "" } else { "s" };
                write!(
                    f,
                    "peer had no receive posted: {naks} RNR NAK{plural}, rnr_retry {rnr_retry}"
                )
            }
            Self::Refused(psn, nak) => {
                let why = match nak {
                    Nak::RemoteAccess => {
                        "check the R_Key, the address range and the region's rights"
                    }
                    Nak::RemoteOperation => "it failed, perhaps on a bad key in its receive",
                    _ => {
                        "it is invalid there: check the receive's size, the peer's access flags, \
                         both path MTUs, an atomic's alignment and max_rd_atomic"
                    }
                };
                write!(f, "peer refused PSN {psn}: {why}")
            }
            Self::BadResponse(psn, why) => write!(f, "bad response at PSN {psn}: {why}"),
            Self::SendMemory(why) => write!(f, "a send's own memory cannot be used: {why}"),
            Self::ReceiveMemory(why) => write!(f, "a receive's memory cannot be used: {why}"),
            Self::Bind(key, why) => write!(f, "key {key} cannot be bound or invalidated: {why}"),
            Self::NoReadDepth => f.write_str("a READ or atomic was posted, but max_rd_atomic is 0"),
            Self::DatagramTooLong => f.write_str("a datagram is longer than the MTU"),
            Self::BadRequest(psn, why) => {
                write!(f, "peer's request at PSN {psn} is invalid: {why}")
            }
            Self::BadAccess(key, why) => {
                write!(f, "peer's access with key {key} was refused: {why}")
            }
            Self::BadInvalidate(key, why) => write!(f, "peer may not invalidate key {key}: {why}"),
            Self::ReceiveTooSmall(size) => {
                write!(f, "peer's message is longer than the {size}-byte receive")
            }
            Self::CqOverflow => f.write_str("a completion queue overflowed: poll it or enlarge it"),
            Self::Stopped => f.write_str("the queue pair was moved to the error state"),
            Self::Disconnected => f.write_str("the connection ended"),
        }
    }
}

impl core::error::Error for Failure {}
