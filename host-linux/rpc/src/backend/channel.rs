//! The engine's view of one connection, on either kind of device.

use super::soft::EXTERNAL;
use memmap2::MmapRaw;
use nfsrdma_core::rpc::{self, ChannelError, DeviceChannel, External, Span, Work};
use nfsrdma_core::{Access, Key, Remote};
use nfsrdma_soft::Heap;
use std::{ptr, slice};

pub(crate) enum Channel<'a> {
    /// The device's channel has no arena, since other threads may hold parts of that.
    Soft(DeviceChannel<'a, Heap>, &'a MmapRaw),
    Kernel(nfsrdma_verbs::Channel<'a>),
}

macro_rules! either {
    ($self:ident.$($call:tt)*) => {
        match $self {
            Self::Soft(channel, _) => channel.$($call)*,
            Self::Kernel(channel) => channel.$($call)*,
        }
    };
}

impl Channel<'_> {
    /// Whether a chunk's key is invalidated when its call ends. On a kernel device it is not.
    pub fn revokes_keys(&self) -> bool {
        matches!(self, Self::Soft(..))
    }
}

#[allow(unsafe_code)]
impl rpc::Channel for Channel<'_> {
    fn arena(&mut self) -> &mut [u8] {
        // The engine uses `borrow_spans`.
        &mut []
    }

    fn borrow_spans(&mut self, read: Span, write: Span) -> Option<(&[u8], &mut [u8])> {
        let arena = match self {
            Self::Soft(_, arena) => Span::can_borrow(read, write, arena.len()).then_some(arena)?,
            Self::Kernel(channel) => return channel.borrow_spans(read, write),
        };
        let start = |span: Span| arena.as_mut_ptr().wrapping_add(span.offset as usize);
        // SAFETY: the spans are disjoint and within the mapping, which is initialised. The device
        // cannot run while this borrows it, and the engine never asks for a buffer that it has lent.
        unsafe {
            Some((
                slice::from_raw_parts(start(read), read.len as usize),
                slice::from_raw_parts_mut(start(write), write.len as usize),
            ))
        }
    }

    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError> {
        either!(self.post(id, work))
    }

    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError> {
        either!(self.expose(span, access))
    }

    /// The location is an address. Only `Endpoint::call_direct` gives the engine such memory.
    fn expose_external(
        &mut self,
        memory: External,
        access: Access,
    ) -> Result<Remote, ChannelError> {
        match self {
            _ if memory.location & EXTERNAL != 0 => Err(ChannelError),
            Self::Soft(channel, _) => {
                let location = memory.location | EXTERNAL;
                channel.expose_external(External { location, ..memory }, access)
            }
            Self::Kernel(channel) => {
                let start = ptr::with_exposed_provenance_mut(memory.location as usize);
                // SAFETY: the connection owns the buffer until the engine has concealed its key, and
                // exposes it for writing only if it has it exclusively.
                unsafe { channel.register(start, memory.len as usize, access) }
            }
        }
    }

    fn conceal(&mut self, key: Key) {
        either!(self.conceal(key))
    }
}
