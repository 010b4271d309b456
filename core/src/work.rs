//! Work requests.

use crate::wire::{Route, Service};
use crate::{Key, Qpn, WindowBinding, WorkKind};

/// A scatter/gather element (SGE): a range of local registered memory. Its layout is
/// `struct ibv_sge`'s.
#[doc(alias = "ibv_sge")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Sge {
    /// Where it starts, within its region.
    pub address: u64,
    /// Its length in bytes.
    pub length: u32,
    /// Its region's key.
    pub key: Key,
}

/// An address in the peer's registered memory, with its R_Key.
#[doc(alias = "remote_addr", alias = "RETH")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Remote {
    /// The address that the peer gave.
    pub address: u64,
    /// The R_Key that the peer gave.
    pub key: Key,
}

/// The longest message, 2 GiB.
pub const MAX_MESSAGE: u32 = 1 << 31;

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// The path.
    pub route: Route,
    /// The recipient's queue pair.
    pub qpn: Qpn,
    /// The recipient's Q_Key. With its top bit set, the sending queue pair's own is used.
    pub qkey: u32,
}

/// What a send request does.
#[doc(alias = "ibv_wr_opcode")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Sends a message into the peer's next receive.
    #[default]
    Send,
    /// Sends a message, and four opaque bytes for the peer's completion.
    SendWithImmediate([u8; 4]),
    /// Sends a message, and has the peer invalidate this key of its own.
    SendWithInvalidate(Key),
    /// Sends one packet from a UD queue pair, with or without immediate data.
    SendTo(Destination, Option<[u8; 4]>),
    /// Writes to the peer's memory.
    Write(Remote),
    /// Writes to the peer's memory, and completes its next receive with four opaque bytes.
    WriteWithImmediate(Remote, [u8; 4]),
    /// Reads the peer's memory into the payload's SGEs.
    Read(Remote),
    /// Replaces the peer's 8-byte word if it equals `compare`. The payload gets the old value.
    CompareSwap {
        /// The word, which must be 8-aligned.
        target: Remote,
        /// The value expected.
        compare: u64,
        /// The value to store.
        swap: u64,
    },
    /// Adds to the peer's 8-byte word. The payload gets the old value.
    FetchAdd {
        /// The word, which must be 8-aligned.
        target: Remote,
        /// The value to add, wrapping.
        add: u64,
    },
    /// Invalidates a local key, once all earlier work has completed.
    LocalInvalidate(Key),
    /// Binds a memory window, once all earlier work has completed.
    Bind(WindowBinding),
    /// Stores 8 bytes at the peer, so that nothing there sees only some of them. It has no payload.
    AtomicWrite {
        /// Where, which must be 8-aligned and allow [`crate::Access::REMOTE_WRITE`].
        target: Remote,
        /// The bytes.
        value: [u8; 8],
    },
    /// Completes when the earlier WRITEs have got as far as `scope` says. It has no payload.
    Flush {
        /// The start of the range.
        target: Remote,
        /// Its length.
        length: u32,
        /// How far, and whether for the range or for its whole region.
        scope: FlushScope,
    },
}

bitflags::bitflags! {
    /// What a FLUSH asks for. The values are those of the FETH.
    #[doc(alias = "FETH", alias = "ibv_placement_type", alias = "ibv_selectivity_level")]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct FlushScope: u8 {
        /// The data is visible to everything at the peer. That needs [`crate::Access::FLUSH_GLOBAL`].
        const GLOBAL = 1;
        /// The data survives a loss of power. Our responder has no such memory, and refuses it.
        const PERSISTENT = 2;
        /// It is for the whole region, and not only for the range.
        const WHOLE_REGION = 0x10;
    }
}

impl Operation {
    /// The opcode of its completion.
    pub const fn kind(&self) -> WorkKind {
        match self {
            Self::Send | Self::SendWithImmediate(_) => WorkKind::Send,
            Self::SendWithInvalidate(_) | Self::SendTo(..) => WorkKind::Send,
            Self::Write(_) | Self::WriteWithImmediate(..) => WorkKind::Write,
            Self::Read(_) => WorkKind::Read,
            Self::CompareSwap { .. } => WorkKind::CompareSwap,
            Self::FetchAdd { .. } => WorkKind::FetchAdd,
            Self::LocalInvalidate(_) => WorkKind::LocalInvalidate,
            Self::Bind(_) => WorkKind::Bind,
            Self::AtomicWrite { .. } => WorkKind::AtomicWrite,
            Self::Flush { .. } => WorkKind::Flush,
        }
    }

    pub(crate) const fn is_atomic(&self) -> bool {
        matches!(self, Self::CompareSwap { .. } | Self::FetchAdd { .. })
    }

    /// Whether it is an ATOMIC WRITE or a FLUSH, which an empty READ response answers.
    pub(crate) const fn has_empty_response(&self) -> bool {
        matches!(self, Self::AtomicWrite { .. } | Self::Flush { .. })
    }

    /// Whether it is one of those, a READ or an atomic, which only its response can complete, and which counts
    /// against `max_rd_atomic`.
    pub(crate) const fn is_rd_atomic(&self) -> bool {
        self.is_atomic() || self.has_empty_response() || matches!(self, Self::Read(_))
    }

    /// Whether it sends no packet.
    pub(crate) const fn is_local(&self) -> bool {
        matches!(self, Self::LocalInvalidate(_) | Self::Bind(_))
    }

    pub(crate) fn suits(&self, service: Service) -> bool {
        match self {
            Self::SendTo(..) => service == Service::Ud,
            _ if self.is_rd_atomic() => service == Service::Rc,
            Self::SendWithInvalidate(_) => service == Service::Rc,
            _ => service != Service::Ud,
        }
    }
}

bitflags::bitflags! {
    /// How a send request is handled. The values are `enum ibv_send_flags`'s.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct SendFlags: u8 {
        /// Wait for all earlier READs and atomics to complete.
        const FENCE = 1;
        /// Report success too. Failures are always reported.
        const SIGNALED = 2;
        /// Notify a receiver that waits for solicited completions.
        const SOLICITED = 4;
    }
}

/// The local side of a send request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Payload<'a> {
    /// Registered memory, which must be left alone until the request completes.
    Registered(&'a [Sge]),
    /// Bytes that are copied when the request is posted. For SEND and WRITE only.
    Inline(&'a [&'a [u8]]),
}

/// A work request for a send queue.
#[doc(alias = "WR", alias = "ibv_send_wr")]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SendRequest<'a> {
    /// Comes back in the completion.
    pub id: u64,
    /// What to do.
    pub operation: Operation,
    /// The data to send, or the room for what comes back.
    pub payload: Payload<'a>,
    /// How it is handled.
    pub flags: SendFlags,
}

impl<'a> SendRequest<'a> {
    /// A signalled request on registered memory.
    pub const fn new(id: u64, operation: Operation, sges: &'a [Sge]) -> Self {
        Self { id, operation, payload: Payload::Registered(sges), flags: SendFlags::SIGNALED }
    }

    /// A signalled request whose bytes are copied when it is posted.
    pub const fn inline(id: u64, operation: Operation, buffers: &'a [&'a [u8]]) -> Self {
        Self { id, operation, payload: Payload::Inline(buffers), flags: SendFlags::SIGNALED }
    }

    /// The request with exactly these flags.
    #[must_use]
    pub const fn with_flags(self, flags: SendFlags) -> Self {
        Self { flags, ..self }
    }
}

/// The sum of some lengths, if it is a valid message length.
pub(crate) fn message_length(
    mut lengths: impl Iterator<Item = usize>,
) -> Result<u32, crate::Error> {
    let sum = lengths.try_fold(0u32, |sum, len| sum.checked_add(u32::try_from(len).ok()?));
    sum.filter(|sum| *sum <= MAX_MESSAGE)
        .ok_or(crate::Error::Invalid { field: "length", reason: "a message is at most 2 GiB" })
}
