//! Errors, worded so that they can be shown to a user as they are.

use crate::{CallFailure, EngineWait, KernelError, Refusal, SendError};
use nfsrdma_core::Obstacle;
use nfsrdma_core::cm::{End, RejectReason};
use nfsrdma_core::qp::{Failure, Wait};
use nfsrdma_soft::Scoped;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// Why one of our servers refused a connection. The client gets it as the REJ's private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[repr(u8)]
pub enum Denial {
    /// The client's address is not allowed.
    #[error("the client's address is not allowed: add it to the server's allow list (--allow)")]
    NotAllowed = 1,
    /// The server is at its limit of connections, or of pinned memory.
    #[error(
        "the server has no room for another connection: close some, or raise its limit (--max-connections)"
    )]
    Full = 2,
    /// A gateway cannot reach its upstream.
    #[error("the gateway cannot reach its upstream server: see the gateway's log")]
    UpstreamDown = 3,
    /// The client's path MTU does not fit the server's link.
    #[error("the client's path MTU is too large for the server's link: lower the client's MTU")]
    Mtu = 4,
    /// The client has waited for a long time, and the server's shortage has not passed.
    #[error(
        "the server has had no room for the connection for a long time: its log says what it lacks"
    )]
    Busy = 5,
    /// The server's device failed to make the connection.
    #[error("the server could not set the connection up: see its log")]
    Failed = 6,
    /// The client's address has as many connections as a gateway allows one address.
    #[error(
        "the client's address has too many connections: close some, or raise the server's limit \
         (--max-connections-per-address)"
    )]
    AddressFull = 7,
}

impl Denial {
    const TAG: &[u8; 7] = b"nfsrdma";
    pub(crate) const ALL: [Self; 7] = [
        Self::NotAllowed,
        Self::Full,
        Self::UpstreamDown,
        Self::Mtu,
        Self::Busy,
        Self::Failed,
        Self::AddressFull,
    ];

    pub(crate) fn encode(self) -> Vec<u8> {
        [&Self::TAG[..], &[self as u8]].concat()
    }

    pub(crate) fn decode(private_data: &[u8]) -> Option<Self> {
        let code = *private_data.strip_prefix(Self::TAG)?.first()?;
        Self::ALL.into_iter().find(|denial| *denial as u8 == code)
    }

    /// Its label in metrics.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::NotAllowed => "not_allowed",
            Self::Full => "full",
            Self::UpstreamDown => "upstream_down",
            Self::Mtu => "path_mtu",
            Self::Busy => "shortage",
            Self::Failed => "failed",
            Self::AddressFull => "address_full",
        }
    }
}

/// Why something failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The software device could not be opened or run.
    #[error(transparent)]
    Device(#[from] nfsrdma_soft::Error),
    /// A setting is out of range, a limit is reached, or a connection is unknown.
    #[error(transparent)]
    Invalid(#[from] nfsrdma_core::Error),
    /// A system call failed.
    #[error("cannot {0}: {1}")]
    System(String, io::Error),
    /// The peer did not answer while connecting.
    #[error(
        "no answer from {}: check that it is up, that it has an RDMA device on that address, and \
         for RoCE that it speaks version 2 and no firewall blocks UDP port 4791 in either direction. A \
         server that is short of memory or descriptors does not answer either, and logs that",
        Scoped::from(*.0)
    )]
    NoAnswer(SocketAddr),
    /// The peer rejected the connection. Our own servers say why.
    #[error("{0} rejected the connection: {why}", why = match .2 {
        Some(denial) => denial.to_string(),
        None => .1.to_string(),
    })]
    Rejected(SocketAddr, RejectReason, Option<Denial>),
    /// The connection ended in an orderly way.
    #[error("the connection with {0} ended: {1}")]
    Disconnected(SocketAddr, End),
    /// The connection's queue pair failed, on the software device.
    #[error("the connection with {0} failed: {1}")]
    Transport(SocketAddr, Failure),
    /// No reply came in this time. The second field is what the queue pair was waiting for.
    #[error("no reply within {0:?}: {why}", why = match .1 {
        Some(wait) => format!("the queue pair has {wait}"),
        None => "the server acknowledged the call, but has not answered it".into(),
    })]
    Timeout(Duration, Option<Wait>),
    /// The message could not be sent.
    #[error(transparent)]
    Send(#[from] SendError),
    /// The call ended without a reply.
    #[error(transparent)]
    Call(#[from] CallFailure),
    /// The server replied that it did not run the call.
    #[error("the server did not run the call: {0}")]
    Refused(#[from] Refusal),
    /// A kernel device could not be opened or run.
    #[error(transparent)]
    Kernel(#[from] KernelError),
    /// A connection on a kernel device failed.
    #[error("the connection with {0} failed: {1}")]
    KernelTransport(SocketAddr, KernelError),
    /// No answer came while connecting, for a reason that lies with this machine or the path.
    #[error("cannot connect with {0}: {1}")]
    Obstructed(SocketAddr, Obstacle),
    /// A call's time was up before it could be sent, so the server has not run it.
    #[error("the call could not be sent within {0:?}{why}", why = match .1 {
        Some(wait) => format!(": the connection is waiting for {wait}"),
        None => String::new(),
    })]
    NotSent(Duration, Option<EngineWait>),
    /// The call was cancelled. The server may or may not run it.
    #[error("the call was cancelled")]
    Cancelled,
    /// The connection that a shared client's calls use has ended, for this reason.
    #[error(transparent)]
    Ended(Arc<Error>),
}

impl Error {
    /// Whether it means that the peer did not answer, or stopped answering, on any device.
    pub fn is_no_answer(&self) -> bool {
        match self {
            Self::NoAnswer(_) | Self::Timeout(..) | Self::Transport(_, Failure::NoAck { .. }) => {
                true
            }
            Self::NotSent(..) => true,
            Self::KernelTransport(_, cause) => cause.is_no_answer(),
            Self::Ended(cause) => cause.is_no_answer(),
            // With the other obstacles, the peer was never asked.
            Self::Obstructed(_, Obstacle::BadIcrc | Obstacle::ReceiveBufferFull) => true,
            _ => false,
        }
    }

    /// Whether it is a lack of memory, descriptors or table space, which may pass.
    pub(crate) fn is_shortage(&self) -> bool {
        match self {
            Self::Invalid(nfsrdma_core::Error::Full(_)) => true,
            Self::System(_, cause)
            | Self::Device(nfsrdma_soft::Error::System(_, cause))
            | Self::Kernel(KernelError::System(_, cause)) => nfsrdma_verbs::is_shortage(cause),
            _ => false,
        }
    }
}

/// Turns a system call's error into ours. `doing` completes "cannot ...".
pub(crate) fn system(doing: impl Into<String>) -> impl FnOnce(io::Error) -> Error {
    |error| Error::System(doing.into(), error)
}
