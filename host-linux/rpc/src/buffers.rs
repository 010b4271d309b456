//! Messages and buffers that the application owns.

use crate::loans::Lease;
use crate::{CallFailure, ReplyHeader};
use bytes::{Bytes, BytesMut};
use std::fmt;
use std::ops::{Deref, DerefMut};

pub(crate) enum Storage {
    Registered(Lease),
    Heap(Vec<u8>),
}

/// Memory in which to build one message, on any thread. It may hold the bytes of an earlier message
/// of its connection. Dropping it gives it back.
pub struct MessageBuffer {
    pub(crate) storage: Storage,
    /// The length of a header that is already written, and that the application does not see.
    pub(crate) hidden: usize,
    /// The length of the whole message.
    pub(crate) len: usize,
}

impl MessageBuffer {
    pub(crate) fn registered(lease: Lease, len: usize) -> Self {
        Self { storage: Storage::Registered(lease), hidden: 0, len }
    }

    /// For the C library.
    #[doc(hidden)]
    pub fn on_heap(bytes: Vec<u8>) -> Self {
        Self { len: bytes.len(), storage: Storage::Heap(bytes), hidden: 0 }
    }

    /// Shortens it to the bytes that are to be sent.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(self.hidden.saturating_add(len));
    }

    /// Whether it is in its connection's registered memory, and so is sent without being copied.
    pub fn is_registered(&self) -> bool {
        matches!(self.storage, Storage::Registered(_))
    }

    pub(crate) fn message(&self) -> &[u8] {
        match &self.storage {
            Storage::Registered(lease) => &lease.as_ref()[..self.len],
            Storage::Heap(bytes) => &bytes[..self.len],
        }
    }
}

impl Deref for MessageBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.message()[self.hidden..]
    }
}

impl DerefMut for MessageBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.storage {
            Storage::Registered(lease) => &mut lease.as_mut()[self.hidden..self.len],
            Storage::Heap(bytes) => &mut bytes[self.hidden..self.len],
        }
    }
}

impl fmt::Debug for MessageBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageBuffer")
            .field("len", &self.deref().len())
            .field("is_registered", &self.is_registered())
            .finish()
    }
}

pub(crate) enum ResultBuffer {
    Owned(BytesMut),
    Foreign(Box<dyn AsMut<[u8]> + Send + Sync>),
}

impl ResultBuffer {
    pub fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Foreign(memory) => (**memory).as_mut(),
        }
    }
}

/// The caller's own buffers for the bulk data of one call: see [`crate::Endpoint::call_direct`].
#[derive(Default)]
pub struct OwnBuffers {
    pub(crate) argument: Option<(usize, Bytes)>,
    pub(crate) result: Option<ResultBuffer>,
}

impl OwnBuffers {
    /// Sets the bytes of the DDP-eligible argument, such as a WRITE's data. They belong at `position`
    /// in the call, which is just after their length word.
    #[must_use]
    pub fn argument(mut self, position: usize, data: Bytes) -> Self {
        self.argument = Some((position, data));
        self
    }

    /// Sets the buffer for the DDP-eligible result, such as a READ's data. Its length counts, and not
    /// its capacity.
    #[must_use]
    pub fn result(mut self, buffer: BytesMut) -> Self {
        self.result = Some(ResultBuffer::Owned(buffer));
        self
    }

    /// As [`Self::result`], for the C library.
    #[doc(hidden)]
    #[must_use]
    pub fn foreign_result(mut self, memory: impl AsMut<[u8]> + Send + Sync + 'static) -> Self {
        self.result = Some(ResultBuffer::Foreign(Box::new(memory)));
        self
    }
}

impl fmt::Debug for OwnBuffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnBuffers").finish_non_exhaustive()
    }
}

/// A message or failure from [`crate::Endpoint::take`], which can be kept and sent to another thread.
#[derive(Debug)]
#[non_exhaustive]
pub enum OwnedMessage {
    /// A whole call, or on a client a callback.
    Call(Bytes),
    /// The reply to one of our calls.
    Reply(Reply),
    /// Our call with this XID has ended without a reply.
    Failed(u32, CallFailure),
}

/// A reply, and the buffer that its call gave for its bulk data.
pub struct Reply {
    pub(crate) message: Bytes,
    pub(crate) buffer: Option<BytesMut>,
    /// The position and length of the data that is in the caller's buffer.
    pub(crate) placed: Option<(usize, usize)>,
}

impl Reply {
    /// The RPC message. If data is in the caller's buffer, the message has only its length word.
    pub fn message(&self) -> &Bytes {
        &self.message
    }

    /// The XDR-encoded results: what follows the header of [`Self::message`].
    pub fn results(&self) -> &[u8] {
        ReplyHeader::parse(&self.message).map_or(&[], |header| &self.message[header.len..])
    }

    /// Where in the message the data belongs that is in the caller's buffer, and its length. It is
    /// `None` if the message is whole: when it has no such data, RPCSEC_GSS signs or encrypts it, or
    /// the buffer is too short.
    pub fn placed(&self) -> Option<(usize, usize)> {
        self.placed
    }

    /// The data that is in the caller's buffer.
    pub fn data(&self) -> Option<&[u8]> {
        Some(&self.buffer.as_ref()?[..self.placed?.1])
    }

    /// Gives the caller's buffer back, with the length that it had.
    pub fn into_buffer(self) -> Option<BytesMut> {
        self.buffer
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply")
            .field("len", &self.message.len())
            .field("placed", &self.placed)
            .finish_non_exhaustive()
    }
}
