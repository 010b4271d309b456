//! The interface between an engine and an RDMA device. It uses only verbs that mlx4 has.

use crate::bytes::range;
use crate::invariant::Bounded;
use crate::qp::State;
use crate::storage::Storage;
use crate::{Access, Device, Key, Operation, Pd, Qp, Region, Remote, SendRequest, Sge};

/// A range of a connection's arena.
#[doc(alias = "SGE")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// Where it starts.
    pub offset: u32,
    /// Its length in bytes.
    pub len: u32,
}

impl Span {
    /// `len` bytes, from `skip` bytes into this span, if they are all within it.
    pub(super) fn part(self, skip: usize, len: usize) -> Option<Self> {
        let within = len <= (self.len as usize).checked_sub(skip)?;
        within.then(|| Self { offset: self.offset.plus(skip as u32), len: len as u32 })
    }

    /// What is left after `skip` bytes, if it has that many.
    pub(super) fn after(self, skip: usize) -> Option<Self> {
        self.part(skip, (self.len as usize).checked_sub(skip)?)
    }

    fn end(self) -> u64 {
        u64::from(self.offset).plus(self.len.into())
    }

    /// Whether two spans share a byte.
    #[doc(hidden)]
    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        u64::from(self.offset.max(other.offset)) < self.end().min(other.end())
    }

    /// Whether [`Channel::borrow_spans`] may lend these two spans of an arena.
    #[doc(hidden)]
    #[inline]
    pub fn can_borrow(read: Self, write: Self, arena_len: usize) -> bool {
        read.end().max(write.end()) <= arena_len as u64 && !read.overlaps(write)
    }
}

/// Borrows two disjoint spans of `arena`, which may come in either order.
#[inline]
fn split_arena(arena: &mut [u8], read: Span, write: Span) -> Option<(&[u8], &mut [u8])> {
    if !Span::can_borrow(read, write, arena.len()) {
        return None;
    }
    let (start, len) = (read.offset as usize, read.len as usize);
    if write.len == 0 {
        return Some((range(arena, start, len)?, &mut []));
    }
    let (before, rest) = arena.split_at_mut_checked(write.offset as usize)?;
    let (target, after) = rest.split_at_mut_checked(write.len as usize)?;
    let source = match start.checked_sub(write.end() as usize) {
        _ if len == 0 => &[],
        Some(skip) => range(after, skip, len)?,
        None => range(before, start, len)?,
    };
    Some((source, target))
}

/// A work request. Each must be signalled.
#[doc(alias = "WR", alias = "WQE")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Post a receive.
    Receive(Span),
    /// SEND. If there is a key, with invalidate: only with [`super::Config::remote_invalidation`].
    Send(Span, Option<Key>),
    /// RDMA WRITE. Post an empty span as a request with no SGE.
    Write(Span, Remote),
    /// RDMA READ.
    Read(Span, Remote),
}

/// Memory of the caller's own, outside the arena. The engine never touches its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct External {
    /// Where it starts, in the channel's terms. For a [`DeviceChannel`] that is a location in the
    /// device's [`crate::Memory`].
    pub location: u64,
    /// Its length in bytes.
    pub len: u32,
}

/// The device refused a request. After a refused post the engine treats the connection as lost. A
/// refused exposure only holds its call back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the RDMA device refused a request")]
pub struct ChannelError;

/// One reliable connection and its arena: [`super::Config::arena_len`] bytes of registered memory.
///
/// The host passes each request's completion to [`super::Engine::on_completion`].
pub trait Channel {
    /// The whole arena. It must be the same memory every time.
    ///
    /// Only the default [`Self::borrow_spans`] calls this. A channel that overrides that method
    /// should return an empty slice here.
    fn arena(&mut self) -> &mut [u8];

    /// Borrows one span of the arena to read and another to write. Either may be empty. Returns
    /// `None` if they overlap or reach beyond the arena, and the connection is then lost.
    ///
    /// The engine reaches the arena only through this method, and never asks for memory that the
    /// device owns: a posted receive, the target of a READ in flight, or an exposed chunk. It never
    /// asks to write the source of a SEND or WRITE in flight.
    ///
    /// The default takes the spans from [`Self::arena`]. Override it if the device accesses the
    /// arena while the engine runs, as a card does: a `&mut [u8]` over memory that a card is
    /// writing to is undefined behaviour. A channel that wraps another must forward it.
    #[inline]
    fn borrow_spans(&mut self, read: Span, write: Span) -> Option<(&[u8], &mut [u8])> {
        split_arena(self.arena(), read, write)
    }

    /// Posts a request. The engine stays within the queue depths that its configuration gives.
    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError>;

    /// For a client: lets the peer READ or WRITE a span, and says how the peer addresses it. A host
    /// that registers its arena once may give the same key each time.
    #[doc(alias = "register", alias = "ibv_reg_mr")]
    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError>;

    /// As [`Self::expose`], for [`super::Engine::call_direct`]. The key must reach these bytes and
    /// no others, and [`Self::conceal`] must really end it. The default refuses.
    fn expose_external(
        &mut self,
        memory: External,
        access: Access,
    ) -> Result<Remote, ChannelError> {
        let _ = (memory, access);
        Err(ChannelError)
    }

    /// Invalidates a key from [`Self::expose`] or [`Self::expose_external`]. The peer may have done
    /// so already, by a SEND with invalidate.
    #[doc(alias = "invalidate", alias = "deregister", alias = "ibv_dereg_mr")]
    fn conceal(&mut self, key: Key);

    /// Whether the queue pair has yet to reach RTS, so that a SEND would be refused. The default is
    /// false, and leaves it to the host not to make a call too early.
    fn is_connecting(&mut self) -> bool {
        false
    }
}

/// A [`Channel`] on the software device. It is cheap, and meant to be made anew for each call.
///
/// Every exposed chunk is a memory region of its own, which is deregistered when its RPC ends. So
/// the device needs two keys for each of a client's credits.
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

impl<S: Storage> DeviceChannel<'_, S> {
    fn location_of(&self, span: Span) -> Result<u64, ChannelError> {
        self.location.checked_add(span.offset.into()).ok_or(ChannelError)
    }

    fn register(&mut self, region: Region, address: u64) -> Result<Remote, ChannelError> {
        let access = region.access | Access::LOCAL_WRITE;
        let region = Region { address, access, invalidatable: true, ..region };
        let key = self.device.register(self.pd, region).map_err(|_| ChannelError)?;
        Ok(Remote { address, key })
    }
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
        let sges = &[Sge { address: self.location_of(span)?, length: span.len, key: self.key }];
        match operation {
            Some(operation) => {
                self.device.post_send(self.qp, &SendRequest::new(id.into(), operation, sges))
            }
            None => self.device.post_receive(self.qp, id.into(), sges),
        }
        .map_err(|_| ChannelError)
    }

    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError> {
        // The region's address is the span's offset, so the peer does not learn where the arena is.
        let region = Region::new(self.location_of(span)?, span.len.into(), access);
        self.register(region, span.offset.into())
    }

    fn expose_external(
        &mut self,
        memory: External,
        access: Access,
    ) -> Result<Remote, ChannelError> {
        self.register(Region::new(memory.location, memory.len.into(), access), 0)
    }

    fn is_connecting(&mut self) -> bool {
        let state = self.device.qp_info(self.qp).map(|info| info.state);
        matches!(state, Ok(State::Reset | State::Init | State::Rtr))
    }

    fn conceal(&mut self, key: Key) {
        // This fails only if the host has already deregistered the region, which has the same
        // effect.
        self.device.deregister(key).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_spans_are_lent_exactly_when_they_are_disjoint_and_within_the_arena() {
        let spans = || (0..6).flat_map(|offset| (0..6).map(move |len| Span { offset, len }));
        let bytes = |span: Span| span.offset as u8..(span.offset + span.len) as u8;
        for (read, write) in spans().flat_map(|read| spans().map(move |write| (read, write))) {
            let allowed = bytes(read).end.max(bytes(write).end) <= 4
                && !bytes(read).any(|byte| bytes(write).contains(&byte));
            let mut arena = [0, 1, 2, 3];
            let lent = split_arena(&mut arena, read, write);
            assert_eq!(lent.is_some(), allowed, "{read:?} and {write:?}");
            if let Some((source, target)) = lent {
                assert!(bytes(read).eq(source.iter().copied()));
                assert!(bytes(write).eq(target.iter().copied()));
            }
        }
    }
}
