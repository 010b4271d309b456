//! The seam between an engine and an RDMA device. It asks for nothing that mlx4 lacks.

use crate::bytes::{range, range_mut};
use crate::storage::Storage;
use crate::{Access, Device, Key, Operation, Pd, Qp, Region, Remote, SendRequest, Sge};

/// A range of a connection's arena.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// Where it starts.
    pub offset: u32,
    /// Its length in bytes.
    pub len: u32,
}

impl Span {
    /// `len` bytes, from `skip` bytes into this span.
    pub(super) fn part(self, skip: usize, len: usize) -> Self {
        Self { offset: self.offset.saturating_add(skip as u32), len: len as u32 }
    }

    /// What is left after `skip` bytes.
    pub(super) fn after(self, skip: usize) -> Self {
        self.part(skip, (self.len as usize).saturating_sub(skip))
    }

    pub(super) fn of(self, arena: &[u8]) -> &[u8] {
        range(arena, self.offset as usize, self.len as usize).unwrap_or_default()
    }

    pub(super) fn of_mut(self, arena: &mut [u8]) -> &mut [u8] {
        range_mut(arena, self.offset as usize, self.len as usize).unwrap_or_default()
    }
}

/// A work request. Each must be signalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Post a receive.
    Receive(Span),
    /// SEND. If there is a key, with invalidate: only with [`super::Config::remote_invalidation`].
    Send(Span, Option<Key>),
    /// WRITE. An empty span is a request with no gather list.
    Write(Span, Remote),
    /// READ.
    Read(Span, Remote),
}

/// The device refused. The engine takes the connection for lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the RDMA device refused a request")]
pub struct ChannelError;

/// One reliable connection and its arena: [`super::Config::arena_len`] bytes of registered memory.
///
/// The host passes each request's completion to [`super::Engine::on_completion`].
pub trait Channel {
    /// The arena. It must be the same memory every time.
    fn arena(&mut self) -> &mut [u8];

    /// Posts a request. The engine stays within the queue depths that its configuration gives.
    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError>;

    /// For a client: lets the peer READ or WRITE a span, and says how the peer addresses it. A host
    /// that registers its arena once may give the same key each time.
    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError>;

    /// Ends an exposure. The peer may have invalidated its key already.
    fn conceal(&mut self, key: Key);
}

/// A [`Channel`] on the software device. It is cheap, and meant to be made anew for each call.
///
/// Every exposure has a key of its own, which opens just that span and dies with the RPC. So the
/// device needs two keys for each of a client's credits.
pub struct DeviceChannel<'a, S: Storage> {
    /// The device.
    pub device: &'a mut Device<S>,
    /// The connection's queue pair.
    pub qp: Qp,
    /// Its protection domain.
    pub pd: Pd,
    /// The arena.
    pub arena: &'a mut [u8],
    /// The arena's location in the device's [`crate::Memory`], which is also its address.
    pub location: u64,
    /// The arena's key, which needs [`Access::LOCAL_WRITE`] and no remote rights.
    pub key: Key,
}

impl<S: Storage> Channel for DeviceChannel<'_, S> {
    fn arena(&mut self) -> &mut [u8] {
        self.arena
    }

    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError> {
        let (span, operation) = match work {
            Work::Receive(span) => (span, None),
            Work::Send(span, key) => {
                (span, Some(key.map_or(Operation::Send, Operation::SendWithInvalidate)))
            }
            Work::Write(span, remote) => (span, Some(Operation::Write(remote))),
            Work::Read(span, remote) => (span, Some(Operation::Read(remote))),
        };
        let address = self.location.wrapping_add(span.offset.into());
        let pieces = &[Sge { address, length: span.len, key: self.key }];
        match operation {
            Some(operation) => {
                self.device.post_send(self.qp, &SendRequest::new(id.into(), operation, pieces))
            }
            None => self.device.post_receive(self.qp, id.into(), pieces),
        }
        .map_err(|_| ChannelError)
    }

    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError> {
        // The peer learns an offset, and nothing of where the arena is.
        let address = u64::from(span.offset);
        let region = Region::new(
            self.location.wrapping_add(address),
            span.len.into(),
            access | Access::LOCAL_WRITE,
        );
        let region = Region { address, invalidatable: true, ..region };
        let key = self.device.register(self.pd, region).map_err(|_| ChannelError)?;
        Ok(Remote { address, key })
    }

    fn conceal(&mut self, key: Key) {
        // It can fail only if the host has destroyed the region itself.
        self.device.deregister(key).ok();
    }
}
