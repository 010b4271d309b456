//! One connection's state, and the engine's channel to its queue pair.

use crate::cm::{CmId, ConnParams};
use crate::queues::Queues;
use crate::{Error, Token};
use memmap2::MmapRaw;
use nfsrdma_core::rpc::{self, ChannelError, Span, Work};
use nfsrdma_core::{Access, Key, Mtu, Remote};
use std::net::SocketAddr;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// A client is resolving the address and the route, or has sent its REQ.
    Connecting,
    /// A server has received a REQ.
    Requested,
    /// A server has sent its REP.
    Accepted,
    Established,
    /// Everything on the device is released. The arena stays, for replies that are not yet polled.
    Ended,
}

/// What the watchdog has seen of a connection.
#[derive(Default)]
pub(crate) struct Watchdog {
    /// Requests in the send queue.
    pub sends: u32,
    /// Checks since one of them last completed.
    pub stalled: u32,
    /// The longest message, which one request may carry.
    pub max_message: u32,
    /// The most that other connections have had to send at once, since a request last completed.
    pub competing_bytes: u64,
    /// Whether anything has completed since the last check.
    pub active: bool,
    /// Whether the last check found its port down.
    pub down: bool,
}

/// The fields are in the order in which they must be dropped.
pub(crate) struct Connection {
    pub queues: Option<Queues>,
    pub id: Option<CmId>,
    pub arena: Option<Arc<MmapRaw>>,
    pub adapter: Token,
    pub stage: Stage,
    pub peer: SocketAddr,
    pub mtu: Option<Mtu>,
    /// On a server, `initiator_depth` starts as the most that the client's REQ allows.
    pub params: ConnParams,
    /// The peer's private data.
    pub private_data: Vec<u8>,
    /// When to stop waiting for it to be established, or for the cause of a flush.
    pub deadline: Option<Instant>,
    /// Whether its SENDs with invalidate go as plain SENDs, because the provider has refused one.
    pub refuses_invalidation: bool,
    pub watchdog: Watchdog,
    /// The best explanation so far of its queue pair's failure.
    pub failure: Option<Error>,
}

impl Connection {
    pub fn new(id: CmId, adapter: Token, stage: Stage, peer: SocketAddr) -> Self {
        Self {
            queues: None,
            mtu: id.mtu(),
            id: Some(id),
            arena: None,
            adapter,
            stage,
            peer,
            params: ConnParams::default(),
            private_data: Vec::new(),
            deadline: None,
            refuses_invalidation: false,
            watchdog: Watchdog::default(),
            failure: None,
        }
    }

    /// Sends a DREQ, and frees everything on the device without waiting for the DREP or a flush.
    pub fn release(&mut self) {
        if let (Some(id), Stage::Accepted | Stage::Established) = (&mut self.id, self.stage) {
            id.disconnect();
        }
        self.queues = None;
        self.id = None;
        self.stage = Stage::Ended;
        self.deadline = None;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.release();
    }
}

/// An engine's channel to one connection. It is cheap, and meant to be made anew for each call.
pub struct Channel<'a> {
    pub(crate) connection: &'a mut Connection,
    pub(crate) token: Token,
    /// Where a failed post is recorded. No completion follows one, so the host has to end the
    /// connection itself.
    pub(crate) refusals: &'a mut Vec<(Token, Error)>,
}

impl Channel<'_> {
    fn with_queues<T>(
        &mut self,
        work: impl FnOnce(&mut Queues) -> Result<T, Error>,
    ) -> Result<T, ChannelError> {
        work(self.connection.queues.as_mut().ok_or(ChannelError)?).map_err(|error| {
            self.refusals.push((self.token, error));
            ChannelError
        })
    }

    /// Registers memory outside the arena, until [`rpc::Channel::conceal`]. A failure, as at the
    /// memlock limit, leaves the connection as it was.
    ///
    /// # Safety
    ///
    /// Until then, or until the connection ends, the memory stays allocated and the peer may do with
    /// it what `access` says.
    pub unsafe fn register(
        &mut self,
        start: *mut u8,
        len: usize,
        access: Access,
    ) -> Result<Remote, ChannelError> {
        let queues = self.connection.queues.as_mut().ok_or(ChannelError)?;
        // SAFETY: that function requires the same as this one.
        unsafe { queues.memory.add_external(start, len, access) }.map_err(|_| ChannelError)
    }

    /// A refused post leaves the queue pair as it was. So if the provider lacks this operation, the
    /// message goes as a plain SEND, and the client invalidates its key itself.
    fn send_with_invalidate(&mut self, id: u32, span: Span, key: Key) -> Result<(), ChannelError> {
        let Connection { queues, refuses_invalidation, .. } = &mut *self.connection;
        let queues = queues.as_mut().ok_or(ChannelError)?;
        if !*refuses_invalidation && queues.post(id, Work::Send(span, Some(key))).is_ok() {
            return Ok(());
        }
        *refuses_invalidation = true;
        self.with_queues(|queues| queues.post(id, Work::Send(span, None)))
    }
}

impl rpc::Channel for Channel<'_> {
    /// The card writes to the arena at any time, so it is never borrowed as a whole.
    fn arena(&mut self) -> &mut [u8] {
        &mut []
    }

    fn borrow_spans(&mut self, read: Span, write: Span) -> Option<(&[u8], &mut [u8])> {
        let arena = self.connection.arena.as_ref()?;
        if !Span::can_borrow(read, write, arena.len()) {
            return None;
        }
        let start = |span: Span| arena.as_mut_ptr().wrapping_add(span.offset as usize);
        // SAFETY: `can_borrow` has shown that the spans are disjoint and within the mapping, which
        // is initialised and stays mapped while the connection is exclusively borrowed. The engine
        // asks only for spans that are neither posted nor exposed, so the card leaves them alone.
        // The exception is a client whose server breaks the protocol and WRITEs to a reply after
        // sending it, which the pool's key allows. See docs/security.md.
        unsafe {
            Some((
                slice::from_raw_parts(start(read), read.len as usize),
                slice::from_raw_parts_mut(start(write), write.len as usize),
            ))
        }
    }

    fn post(&mut self, id: u32, work: Work) -> Result<(), ChannelError> {
        match work {
            Work::Send(span, Some(key)) => self.send_with_invalidate(id, span, key)?,
            _ => self.with_queues(|queues| queues.post(id, work))?,
        }
        self.connection.watchdog.sends += u32::from(!matches!(work, Work::Receive(_)));
        Ok(())
    }

    fn expose(&mut self, span: Span, access: Access) -> Result<Remote, ChannelError> {
        self.with_queues(|queues| queues.memory.remote(span, access))
    }

    /// The pools are registered once, so their keys stay valid until the connection ends.
    fn conceal(&mut self, key: Key) {
        if let Some(queues) = &mut self.connection.queues {
            queues.memory.remove_external(key);
        }
    }
}
