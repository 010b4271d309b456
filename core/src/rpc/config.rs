//! An engine's limits, and the layout of its arena.

use super::{Binding, PrivateData, Span};
use crate::Error;
use crate::error::require;

/// Which end of a connection an engine is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// Connects, makes calls, and answers callbacks.
    Client,
    /// Accepts, answers calls, and makes callbacks.
    Server,
}

/// An engine's limits. They bound all the memory that its connection uses.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Config {
    /// Which end it is.
    pub role: Role,
    /// The RPC program's binding.
    pub binding: &'static dyn Binding,
    /// The most calls outstanding, 1 to 1024: what a server grants, or a client asks for.
    pub credits: u16,
    /// The most callbacks outstanding, 0 to 1024. With 0 there is no backchannel.
    #[doc(alias = "backchannel")]
    pub back_credits: u16,
    /// The size of each send and receive buffer: a multiple of 1024, up to 256 KiB.
    #[doc(alias = "inline threshold")]
    pub inline_size: u32,
    /// The longest RPC message.
    pub max_message: u32,
    /// The bytes of chunk buffers in each direction. A message waits until enough of them are free,
    /// and one that needs more than all of them is refused.
    pub chunk_memory: u32,
    /// The most requests in the send queue at once.
    pub send_depth: u16,
    /// Whether the device can SEND with invalidate, and the peer may invalidate our keys.
    pub remote_invalidation: bool,
    /// The longest Reply chunk that a client offers when the binding cannot tell a reply's length.
    #[doc(hidden)]
    pub max_unknown_reply: u32,
}

impl Config {
    /// 32 credits and 4 for callbacks, 4 KiB inline, messages of 1 MiB and 64 KiB, 4.5 MiB for
    /// chunks each way, a send queue of 128, and remote invalidation.
    pub const fn new(role: Role, binding: &'static dyn Binding) -> Self {
        Self {
            role,
            binding,
            credits: 32,
            back_credits: 4,
            inline_size: 4096,
            max_message: (1024 + 64) << 10,
            chunk_memory: 4608 << 10,
            send_depth: 128,
            remote_invalidation: true,
            max_unknown_reply: u32::MAX,
        }
    }

    /// Checks the limits, and names the one that is out of range.
    pub fn check(&self) -> Result<(), Error> {
        require((1..=1024).contains(&self.credits), "credits", "from 1 to 1024")?;
        require(self.back_credits <= 1024, "back_credits", "at most 1024")?;
        let inline = (1024..=256 << 10).contains(&self.inline_size) && self.inline_size & 1023 == 0;
        require(inline, "inline_size", "a multiple of 1024, up to 256 KiB")?;
        require(self.max_message <= 1 << 29, "max_message", "at most 512 MiB")?;
        require(self.chunk_memory <= 1 << 30, "chunk_memory", "at most 1 GiB")?;
        require(self.send_depth > 0, "send_depth", "at least 1")
    }

    /// The [`super::Slot`]s that the engine needs, which is also the receive queue's depth: one for
    /// each call and each callback (RFC 8167, 4.3).
    pub const fn slots(&self) -> usize {
        (self.credits as usize).saturating_add(self.back_credits as usize)
    }

    /// The length of the arena: receive buffers, send buffers, inbound chunks and outbound chunks.
    pub const fn arena_len(&self) -> usize {
        (self.outbound_area().offset as usize).saturating_add(self.chunk_memory as usize)
    }

    /// What to send as the connection's private data.
    pub fn private_data(&self) -> PrivateData {
        let Self { inline_size, remote_invalidation, .. } = *self;
        PrivateData { send_size: inline_size, receive_size: inline_size, remote_invalidation }
    }

    /// The credits that this end requests: the most calls that it makes at once. Each direction
    /// counts its own credits (RFC 8167, 4.1).
    pub(crate) const fn credits_requested(&self) -> u32 {
        match self.role {
            Role::Client => self.credits as u32,
            Role::Server => self.back_credits as u32,
        }
    }

    /// The credits that this end grants: the most calls that it serves at once.
    pub(crate) const fn credits_granted(&self) -> u32 {
        match self.role {
            Role::Client => self.back_credits as u32,
            Role::Server => self.credits as u32,
        }
    }

    // Limits that pass `check` keep the arena within 3 GiB. The sums below saturate only because
    // `arena_len` may be called on limits that have not been checked.

    pub(super) const fn receive_buffer(&self, slot: usize) -> Span {
        Span { offset: (slot as u32).saturating_mul(self.inline_size), len: self.inline_size }
    }

    pub(super) const fn send_buffer(&self, slot: usize) -> Span {
        self.receive_buffer(self.slots().saturating_add(slot))
    }

    pub(super) const fn inbound_area(&self) -> Span {
        Span { offset: self.send_buffer(self.slots()).offset, len: self.chunk_memory }
    }

    pub(super) const fn outbound_area(&self) -> Span {
        Span {
            offset: self.inbound_area().offset.saturating_add(self.chunk_memory),
            len: self.chunk_memory,
        }
    }
}
