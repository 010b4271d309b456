//! The client on the software device.

mod link;

pub use link::LinkFailure;

use crate::config::require;
use crate::time::earliest;
use crate::*;
use core::fmt;
use link::{Link, Wire};
use nfsrdma_core::cm::Target;
use nfsrdma_core::qp::QpStorage;
use nfsrdma_core::rpc::{self, Event};
use nfsrdma_core::storage::{Allocate, CompletionSlot};
use nfsrdma_core::{Device, Instant, Memory, Storage, qp};

/// Every server takes this inline size (RFC 8166, 3.3.3), and every call of ours fits it.
const INLINE: usize = 1024;

/// The bytes of registered memory that a [`DeviceClient`] needs for this many calls in flight.
pub const fn arena_len(calls: usize) -> usize {
    calls.saturating_mul(2 * INLINE)
}

/// A device's memory, of which a part can also be borrowed.
pub trait DirectMemory: Memory {
    /// The bytes of `buffer`, if it is within this memory.
    fn borrow_buffer(&mut self, buffer: Buffer) -> Option<&mut [u8]>;

    /// Whether a request may use `buffer`. Only the arena is ever borrowed otherwise, so override this
    /// if a request's data can be read-only or shared.
    fn contains_buffer(&mut self, buffer: Buffer) -> bool {
        self.borrow_buffer(buffer).is_some()
    }
}

impl DirectMemory for [u8] {
    fn borrow_buffer(&mut self, buffer: Buffer) -> Option<&mut [u8]> {
        self.get_mut(usize::try_from(buffer.location).ok()?..)?.get_mut(..buffer.len as usize)
    }
}

/// The slices of a [`DeviceClient`]. Start from [`Default`], and set them all.
///
/// For `n` calls in flight, the device's own tables also need room for a protection domain, a
/// completion queue, a queue pair, a connection and `n + 1` keys.
#[non_exhaustive]
pub struct ClientStorage<S: Storage> {
    /// One for each request that can be pending, and one more.
    pub requests: S::Slice<Slot>,
    /// One for each call in flight. That is `n`.
    pub calls: S::Slice<rpc::Slot>,
    /// `2 * n + 1` entries for the completion queue.
    pub completions: S::Slice<CompletionSlot>,
    /// `n + 1` sends and `n` receives, with an SGE each. The server has as many RDMA READs outstanding
    /// as there are responder resources, which must be a power of two.
    pub queues: QpStorage<S>,
}

impl<S: Storage> Default for ClientStorage<S> {
    fn default() -> Self {
        let (requests, calls, completions, queues) = Default::default();
        Self { requests, calls, completions, queues }
    }
}

impl<S: Allocate> ClientStorage<S> {
    /// Slices for this many pending requests, and this many calls in flight.
    pub fn allocate(requests: usize, calls: usize) -> Self {
        let sends = calls.saturating_add(1);
        Self {
            requests: S::allocate(requests.saturating_add(1)),
            calls: S::allocate(calls),
            completions: S::allocate(sends.saturating_add(calls)),
            queues: QpStorage::allocate(&qp::Capacity::new(sends, calls)),
        }
    }
}

/// A [`Client`] with a connection of its own on a [`Device`], which it makes when it has a call to send
/// and makes again after a failure. Each [`Buffer`] is a location in the device's memory, which the
/// client registers for one call at a time.
///
/// # Driving it
///
/// Drive the device as its documentation says, and call [`Self::drive`] in step 3, after
/// [`Self::submit`]. Then take [`Self::poll`] until it gives `None`. Sleep no longer than
/// [`Self::deadline`]. The client needs none of the device's events, so you may ignore its connection's.
pub struct DeviceClient<S: Storage> {
    client: Client<S::Slice<Slot>>,
    link: Link<S>,
}

impl<S: Storage> DeviceClient<S> {
    /// A client of the server at `target`, whose port is usually [`rpc::NFS_PORT`]. It keeps
    /// [`arena_len`] bytes of the device's memory, from the location `arena` on, for its messages.
    pub fn new(
        device: &mut Device<S>,
        target: &Target,
        config: &Config<'_>,
        mut storage: ClientStorage<S>,
        arena: u64,
    ) -> Result<Self, nfsrdma_core::Error> {
        let (calls, queues) = (storage.calls.len(), &storage.queues);
        require((1..=1024).contains(&calls), "calls", "from 1 to 1024")?;
        let has_room = queues.sends.len() > calls
            && queues.send_sges.len() >= queues.sends.len()
            && queues.receives.slots.len() >= calls
            && queues.receives.sges.len() >= queues.receives.slots.len()
            && queues.replay.len().is_power_of_two()
            && storage.completions.len() > calls.saturating_mul(2);
        require(has_room, "storage", "its queues are too short for the calls")?;
        let client = Client::new(config, core::mem::take(&mut storage.requests))?;
        Ok(Self { client, link: Link::new(device, target, storage, arena)? })
    }

    /// As [`Client::submit`]. It checks that the request's buffer is within `memory`.
    pub fn submit<M: DirectMemory + ?Sized>(
        &mut self,
        memory: &mut M,
        id: u64,
        request: &Request<'_>,
    ) -> Result<(), SubmitError> {
        if let Request::List { buffer, .. }
        | Request::Read { buffer, .. }
        | Request::Write { data: buffer, .. } = *request
        {
            memory.contains_buffer(buffer).then_some(()).ok_or(SubmitError::BadRange)?;
        }
        self.client.submit(id, request)
    }

    /// Takes the next completion.
    pub fn poll(&mut self) -> Option<Completion> {
        self.client.poll()
    }

    /// Takes the replies that have come, runs the timers, and posts what is to be sent. The device may
    /// then have packets to transmit.
    pub fn drive<M: DirectMemory + ?Sized>(
        &mut self,
        now: Instant,
        device: &mut Device<S>,
        memory: &mut M,
    ) {
        while let Some((from, to)) = self.receive(now, device, memory) {
            copy(memory, from, to);
        }
        let wire = &mut self.link.on(now, device, memory);
        if wire.has_failed() {
            wire.reset();
            self.client.on_connection_lost();
        }
        self.client.drive(now, wire);
        wire.keep_alive(self.client.waiting_for().is_some());
        if self.client.is_closed() {
            wire.reset();
        }
    }

    /// Takes replies until one has bytes for a buffer, and says from where to where they go.
    fn receive<M: DirectMemory + ?Sized>(
        &mut self,
        now: Instant,
        device: &mut Device<S>,
        memory: &mut M,
    ) -> Option<(Buffer, u64)> {
        let mut wire = self.link.on(now, device, memory);
        wire.take_completions();
        let (engine, mut channel) = wire.engine()?;
        let (location, start) = (channel.location, channel.arena.as_ptr().addr());
        let mut has_replies = false;
        let found = loop {
            let (reply, placed) = match engine.poll(&mut channel) {
                Some(Event::Reply(reply)) => (reply, None),
                Some(Event::DirectReply { reduced, len, .. }) => (reduced, Some(len)),
                Some(Event::Failed(xid, failure)) => {
                    self.client.on_failure(xid, failure);
                    continue;
                }
                // There is no backchannel, so the engine gives no call.
                Some(_) => continue,
                None => break None,
            };
            has_replies = true;
            if let Some(Delivery { data, location: to }) = self.client.on_reply(now, reply, placed)
            {
                let offset = data.as_ptr().addr().wrapping_sub(start) as u64;
                let from =
                    Buffer { location: location.wrapping_add(offset), len: data.len() as u32 };
                break Some((from, to));
            }
        };
        if has_replies {
            wire.on_reply();
        }
        found
    }

    /// When [`Self::drive`] must next be called, if no packet comes before.
    pub fn deadline(&self) -> Option<Instant> {
        earliest(self.client.deadline(), self.link.deadline())
    }

    /// The client's state, such as [`Client::waiting_for`].
    pub fn client(&self) -> &Client<S::Slice<Slot>> {
        &self.client
    }

    /// Why the latest connection failed, or could not be made. It is `None` again after a reply.
    pub fn link_failure(&self) -> Option<LinkFailure> {
        self.link.failure
    }

    /// As [`Client::cancel`].
    pub fn cancel<M: DirectMemory + ?Sized>(
        &mut self,
        now: Instant,
        device: &mut Device<S>,
        memory: &mut M,
    ) {
        self.client.cancel(&mut self.link.on(now, device, memory));
    }

    /// As [`Client::close`]. Drive it until [`Client::is_closed`], by when it has disconnected.
    pub fn close(&mut self) {
        self.client.close();
    }

    /// Disconnects, drops the pending requests, and frees all that it has on the device.
    pub fn destroy<M: DirectMemory + ?Sized>(&mut self, device: &mut Device<S>, memory: &mut M) {
        self.client.close();
        let mut wire: Wire<'_, S> = self.link.on(Instant::ZERO, device, memory);
        self.client.cancel(&mut wire);
        wire.destroy();
    }
}

/// `Memory` cannot lend two ranges at once, so this goes through the stack.
fn copy<M: Memory + ?Sized>(memory: &mut M, from: Buffer, to: u64) {
    let mut room = [0; 64];
    for done in (0..from.len).step_by(room.len()) {
        let part =
            room.get_mut(..from.len.saturating_sub(done).min(64) as usize).unwrap_or_default();
        let at = |start: u64| start.wrapping_add(done.into());
        // The arena and the request's buffer were both found in this memory before.
        memory.read(at(from.location), part).and_then(|()| memory.write(at(to), part)).ok();
    }
}

impl<S: Storage> fmt::Debug for DeviceClient<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceClient").field("client", &self.client).finish_non_exhaustive()
    }
}

impl<S: Storage> fmt::Debug for ClientStorage<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientStorage").field("calls", &self.calls.len()).finish_non_exhaustive()
    }
}
