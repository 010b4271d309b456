//! One connection after another, with a pause between them.

use super::{ClientStorage, DirectMemory, INLINE, arena_len};
use crate::time::{Backoff, SECOND, after};
use crate::{Buffer, FilesBinding, Transport};
use core::mem::take;
use nfsrdma_core::cm::{End, Offer, State, Target};
use nfsrdma_core::qp::{self, Attributes, QpStorage};
use nfsrdma_core::rpc::{self, DeviceChannel, Direct, Engine, Role, SendError, header};
use nfsrdma_core::wire::Service;
use nfsrdma_core::*;

/// How long requests wait on a quiet connection before a keepalive asks whether the server is there.
const KEEPALIVE: u64 = 5 * SECOND;

/// Why a [`crate::DeviceClient`] has lost its connection, or could not make one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LinkFailure {
    /// The connection manager has ended it.
    #[error("{0}")]
    Ended(End),
    /// A work request has failed with this status, as when the server stops acknowledging.
    #[error("a work request has failed: {0}")]
    Work(Status),
    /// The device has refused a call, as when a table of it is full.
    #[error("{0}")]
    Device(Error),
}

struct Session<S: Storage> {
    qp: Qp,
    connection: Option<Connection>,
    engine: Engine<S::Slice<rpc::Slot>>,
    is_established: bool,
}

pub(super) struct Link<S: Storage> {
    target: Target,
    config: rpc::Config,
    arena: Buffer,
    pd: Pd,
    cq: Cq,
    key: Key,
    /// The storage of the engine and the queue pair, while there is no connection.
    slots: S::Slice<rpc::Slot>,
    queues: QpStorage<S>,
    current: Option<Session<S>>,
    backoff: Backoff,
    may_connect: Instant,
    /// When to connect, if a call is waiting for that, or else to send a keepalive.
    timer: Option<Instant>,
    pub failure: Option<LinkFailure>,
}

/// A link together with its device.
pub(super) struct Wire<'a, S: Storage> {
    link: &'a mut Link<S>,
    device: &'a mut Device<S>,
    arena: &'a mut [u8],
    now: Instant,
}

impl<S: Storage> Link<S> {
    pub fn new(
        device: &mut Device<S>,
        target: &Target,
        storage: ClientStorage<S>,
        arena: u64,
    ) -> Result<Self, Error> {
        let ClientStorage { calls: slots, mut completions, queues, .. } = storage;
        let mut config = rpc::Config::new(Role::Client, &FilesBinding);
        config.credits = slots.len() as u16;
        config.send_depth = config.credits.saturating_add(1);
        (config.back_credits, config.chunk_memory, config.remote_invalidation) = (0, 0, false);
        (config.inline_size, config.max_message) = (INLINE as u32, 1 << 29);
        let arena = Buffer { location: arena, len: arena_len(slots.len()) as u32 };
        let region = Region::new(arena.location, arena.len.into(), Access::LOCAL_WRITE);
        let pd = device.create_pd()?;
        let made = device.register(pd, region).and_then(|key| {
            let cq = device.create_cq(&mut completions, Overflow::Wait);
            Ok((key, cq.inspect_err(|_| _ = device.deregister(key))?))
        });
        let (key, cq) = made.inspect_err(|_| _ = device.destroy_pd(pd))?;
        let mut target = *target;
        // Soft-RoCE takes 7 for no limit, and would then never notice that we have gone.
        target.retry_count = target.retry_count.min(6);
        Ok(Self {
            target,
            config,
            arena,
            pd,
            cq,
            key,
            slots,
            queues,
            current: None,
            backoff: Backoff::default(),
            may_connect: Instant::ZERO,
            timer: None,
            failure: None,
        })
    }

    /// If the memory lacks the arena, the engine refuses to start, and that is the link's failure.
    pub fn on<'a, M: DirectMemory + ?Sized>(
        &'a mut self,
        now: Instant,
        device: &'a mut Device<S>,
        memory: &'a mut M,
    ) -> Wire<'a, S> {
        Wire {
            arena: memory.borrow_buffer(self.arena).unwrap_or_default(),
            link: self,
            device,
            now,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timer
    }
}

type EngineAndChannel<'a, S> =
    (&'a mut Engine<<S as Storage>::Slice<rpc::Slot>>, DeviceChannel<'a, S>);

impl<S: Storage> Wire<'_, S> {
    pub fn engine(&mut self) -> Option<EngineAndChannel<'_, S>> {
        let Link { pd, key, arena, ref mut current, .. } = *self.link;
        let Session { qp, engine, .. } = current.as_mut()?;
        let (device, location) = (&mut *self.device, arena.location);
        Some((engine, DeviceChannel { device, qp: *qp, pd, arena: self.arena, location, key }))
    }

    /// Follows the connection manager, and passes the completions to the engine.
    pub fn take_completions(&mut self) {
        let Some(current) = &mut self.link.current else { return };
        if let Some(Ok(info)) = current.connection.map(|id| self.device.connection_info(id)) {
            if let Some(end) = info.end {
                self.link.failure = Some(LinkFailure::Ended(end));
            } else if info.state == State::Established && !current.is_established {
                current.is_established = true;
                current.engine.negotiate(info.private_data);
            }
        }
        while let Ok(Some(done)) = self.device.poll_cq(self.link.cq) {
            if !matches!(done.status, Status::Success | Status::Flushed) {
                self.link.failure = Some(LinkFailure::Work(done.status));
            }
            let length = (done.status == Status::Success).then_some(done.length);
            if let Some((engine, mut channel)) = self.engine() {
                engine.on_completion(&mut channel, done.id as u32, length);
            }
        }
    }

    /// A connection that ends flushes its receives, so the engine knows of every end.
    pub fn has_failed(&self) -> bool {
        self.link.current.as_ref().is_some_and(|current| current.engine.is_lost())
    }

    pub fn on_reply(&mut self) {
        (self.link.backoff, self.link.timer) = (Backoff::default(), None);
        if !self.has_failed() {
            self.link.failure = None;
        }
    }

    /// Sets the timer, after the client has tried its calls.
    pub fn keep_alive(&mut self, is_waiting: bool) {
        let now = self.now;
        if self.link.current.is_none() {
            self.link.timer = self.link.timer.filter(|time| *time > now);
        } else if !is_waiting {
            self.link.timer = None;
        } else if self.link.timer.is_none_or(|time| time <= now) {
            let is_due = self.link.timer.replace(after(now, KEEPALIVE)).is_some();
            if is_due && let Some((engine, mut channel)) = self.engine() {
                engine.probe(&mut channel);
            }
        }
    }

    fn connect(&mut self) -> Result<(), Error> {
        let link = &mut *self.link;
        let private_data = link.config.private_data().encode();
        let mut offer = Offer::default();
        offer.private_data = &private_data;
        (offer.responder_resources, offer.initiator_depth) =
            (link.queues.replay.len().min(128) as u8, 0);
        let config = qp::Config::new(Service::Rc, link.pd, link.cq);
        let qp = self.device.create_qp(&config, &mut link.queues)?;
        // `DeviceClient::new` has checked all that this can fail for.
        let engine = Engine::new(&link.config, take(&mut link.slots))?;
        link.current = Some(Session { qp, connection: None, engine, is_established: false });
        self.device.modify_qp(qp, &Attributes::init(Access::REMOTE_READ | Access::REMOTE_WRITE))?;
        if let Some((engine, mut channel)) = self.engine() {
            engine.start(&mut channel)?;
        }
        let connection = self.device.connect(qp, &self.link.target, &offer)?;
        if let Some(current) = &mut self.link.current {
            current.connection = Some(connection);
        }
        Ok(())
    }

    pub fn destroy(&mut self) {
        self.reset();
        // These fail only if they have been destroyed before.
        self.device.deregister(self.link.key).ok();
        self.device.destroy_cq(self.link.cq).ok();
        self.device.destroy_pd(self.link.pd).ok();
    }
}

impl<S: Storage> Transport for Wire<'_, S> {
    fn call(&mut self, call: &[u8], direct: &Direct) -> Result<(), SendError> {
        if self.link.current.is_none() {
            self.link.timer = None;
            if self.now >= self.link.may_connect {
                self.link.may_connect = self.link.backoff.next(self.now);
                if let Err(error) = self.connect() {
                    self.link.failure = Some(LinkFailure::Device(error));
                    self.reset();
                }
            }
        }
        match self.link.current.as_ref().map(|current| current.is_established) {
            Some(true) => {}
            Some(false) => return Err(SendError::NotConnected),
            None => {
                self.link.timer = Some(self.link.may_connect);
                return Err(SendError::NotConnected);
            }
        }
        let (engine, mut channel) = self.engine().ok_or(SendError::NotConnected)?;
        engine.call_direct(&mut channel, call, direct)
    }

    fn reset(&mut self) {
        // Polling a closed engine fails its calls, which invalidates their keys.
        if let Some((engine, mut channel)) = self.engine() {
            engine.close();
            while engine.poll(&mut channel).is_some() {}
        }
        let Some(Session { qp, connection, engine, .. }) = self.link.current.take() else { return };
        if let Some(connection) = connection {
            self.device.release(connection).ok();
        }
        self.link.queues = self.device.destroy_qp(qp).unwrap_or_default();
        self.link.slots = engine.into_slots();
        self.link.timer = None;
        while let Ok(Some(_)) = self.device.poll_cq(self.link.cq) {}
    }

    fn max_reply(&self) -> u32 {
        (INLINE - header::MIN_LEN) as u32
    }
}
