//! What an engine tells its caller.

use crate::rpc::External;
use crate::rpc::header::ErrorReply;

/// A message or failure from [`super::Engine::poll`]. Messages are whole, as on TCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A call, or on a client a callback. It holds a credit until [`super::Engine::reply`] or
    /// [`super::Engine::refuse`].
    Call(&'a [u8]),
    /// The reply to one of our calls.
    Reply(&'a [u8]),
    /// Our call with this XID has ended without a reply.
    Failed(u32, CallFailure),
    /// The reply to a call with [`Direct::result`], if the server has placed data there.
    #[non_exhaustive]
    DirectReply {
        /// The reply without that data and its padding. The length word is there.
        reduced: &'a [u8],
        /// Where in `reduced` the data belongs.
        position: usize,
        /// The length of the data.
        len: usize,
    },
}

/// The caller's own memory for the bulk data of a call: see [`super::Engine::call_direct`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Direct {
    /// The bytes of the DDP-eligible argument, and where in the call they belong, which is just after
    /// their length word. The peer may READ them.
    pub argument: Option<(usize, External)>,
    /// Room for the DDP-eligible result. The peer may WRITE as much of it as the call asks for.
    pub result: Option<External>,
}

/// Why a call ended without a reply. The server may or may not have run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallFailure {
    /// ERR_VERS, with the lowest and highest version that the peer speaks.
    #[doc(alias = "ERR_VERS")]
    #[error("the peer speaks only RPC-over-RDMA versions {0} to {1}")]
    Version(u32, u32),
    /// ERR_CHUNK.
    #[doc(alias = "ERR_CHUNK")]
    #[error(
        "the peer answered ERR_CHUNK: the call or its reply is too large for it or for the room offered"
    )]
    Chunk,
    /// The reply's header is malformed, or does not match the chunks that the call offered.
    #[error("the reply's RPC-over-RDMA header is invalid")]
    BadReply,
    /// The connection was lost.
    #[error("the connection was lost")]
    ConnectionLost,
}

impl From<ErrorReply> for CallFailure {
    fn from(error: ErrorReply) -> Self {
        match error {
            ErrorReply::Version { low, high } => Self::Version(low, high),
            ErrorReply::Chunk => Self::Chunk,
        }
    }
}

/// Why a message was not sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// There is no credit or memory for it yet. A reply can go after further completions. A call
    /// may also need replies to be polled.
    #[error("no credit or memory is free yet")]
    Busy,
    /// It is over the limits. For a reply that includes the chunks that its call offered, and the
    /// requester has been sent ERR_CHUNK.
    #[error("the message is too large")]
    TooLarge,
    /// It does not start with an XID and the right direction.
    #[error("the message is not an RPC message of that direction")]
    NotRpc,
    /// A call with this XID is outstanding.
    #[error("a call with that XID is outstanding")]
    DuplicateXid,
    /// No call with this XID waits for a reply.
    #[error("no call with that XID waits for a reply")]
    UnknownXid,
    /// A server with no `back_credits` made a call.
    #[error("the connection has no backchannel")]
    NoBackchannel,
    /// The connection was lost.
    #[error("the connection was lost")]
    ConnectionLost,
    /// The queue pair has yet to be connected.
    #[error("the connection is not established yet")]
    NotConnected,
    /// The channel cannot expose a chunk, and no other call holds a key that it could wait for.
    #[error("no memory key can be had for the call's chunks")]
    NoKey,
    /// The message is not in a buffer from [`super::Engine::allocate`].
    #[error("the message is not in a buffer that this connection has lent")]
    NotLent,
    /// The binding or RPCSEC_GSS does not let that data travel in a chunk, or the rest of the message
    /// would not fit inline. Send the call whole.
    #[error("that data is not eligible for direct placement")]
    NotEligible,
}

/// The credits, inline thresholds and features that are in force on a connection.
#[doc(alias = "inline threshold")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Terms {
    /// The peer's latest grant for our calls, which is 1 until its first reply. Our own limit may
    /// be lower.
    pub credits: u32,
    /// The longest message that we send inline, header included.
    pub inline_send: u32,
    /// The longest that the peer sends inline.
    pub inline_receive: u32,
    /// Whether both ends offered remote invalidation.
    pub remote_invalidation: bool,
}

/// A connection's totals. Chunks count in either role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Calls sent. On a server these are callbacks.
    pub calls_sent: u64,
    /// Calls delivered. On a client these are callbacks.
    pub calls_received: u64,
    /// Calls that had an argument in a Read chunk.
    pub read_chunks: u64,
    /// Long Calls, which travelled in a Position Zero Read chunk.
    pub long_calls: u64,
    /// Replies that had a result in a Write chunk.
    pub write_chunks: u64,
    /// Long Replies, which travelled in a Reply chunk.
    pub long_replies: u64,
    /// Replies sent by SEND with invalidate.
    pub invalidations: u64,
    /// RDMA_ERROR messages sent.
    pub errors_sent: u64,
    /// Messages dropped: too short, obsolete, or a reply to no call.
    pub discarded: u64,
    /// Bytes of messages that were copied from one buffer to another, inline ones too.
    pub bytes_copied: u64,
}
