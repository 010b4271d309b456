//! What one connection owns on the device, and the memory that the device reaches.

use crate::error::system;
use crate::{ConnectionId, Error};
use memmap2::MmapMut;
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage};
use nfsrdma_core::rpc::{Config, DeviceChannel, Engine, Role, Slot};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::Service;
use nfsrdma_core::{Access, Cq, Device, Key, Memory, MemoryFault, Pd, Qp, Region};
use nfsrdma_soft::Heap;
use std::net::SocketAddr;

/// READs that a server has outstanding on a connection.
pub(super) const READ_DEPTH: u8 = 16;

pub(super) type Transport = Engine<Box<[Slot]>>;

pub(super) struct Link {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    /// Set once it is accepted, or from the start on a client.
    pub queues: Option<Queues>,
    /// Whether the owner has been told that it ended.
    pub ended: bool,
    /// Whether a `Ready` event is queued for it.
    pub ready: bool,
    /// Whether anything has completed since the last keepalive round.
    pub active: bool,
}

/// A domain of its own keeps every key of a connection useless to other peers.
pub(super) struct Queues {
    pub engine: Transport,
    pub qp: Qp,
    pd: Pd,
    key: Key,
    location: u64,
    /// It is mapped, so that only the pages in use take memory, and all of them return on close.
    arena: MmapMut,
}

impl Queues {
    /// Makes a queue pair in INIT, with its receives posted.
    pub fn new(
        device: &mut Device<Heap>,
        cq: Cq,
        config: &Config,
        slot: usize,
    ) -> Result<Self, Error> {
        let engine = Engine::new(config, Heap::allocate(config.slots()))?;
        let arena =
            MmapMut::map_anon(config.arena_len()).map_err(system("map a connection's memory"))?;
        let location = (slot as u64) << 32;
        let mut capacity = Capacity::new(config.send_depth.into(), config.slots());
        capacity.replay = if config.role == Role::Client { READ_DEPTH } else { 0 };
        // The device's tables have room for every connection, so none of these fails half-way.
        let pd = device.create_pd()?;
        let key =
            device.register(pd, Region::new(location, arena.len() as u64, Access::LOCAL_WRITE))?;
        let qp = device.create_qp(
            &qp::Config::new(Service::Rc, pd, cq),
            &mut QpStorage::allocate(&capacity),
        )?;
        device.modify_qp(qp, &Attributes::init(Access::REMOTE_READ | Access::REMOTE_WRITE))?;
        let mut queues = Self { engine, qp, pd, key, location, arena };
        let (engine, mut channel) = queues.split(device);
        engine.start(&mut channel)?;
        Ok(queues)
    }

    pub fn split<'a>(
        &'a mut self,
        device: &'a mut Device<Heap>,
    ) -> (&'a mut Transport, DeviceChannel<'a, Heap>) {
        let Self { engine, qp, pd, key, location, arena } = self;
        (engine, DeviceChannel { device, qp: *qp, pd: *pd, arena, location: *location, key: *key })
    }

    pub fn destroy(mut self, device: &mut Device<Heap>) -> Result<(), Error> {
        let (engine, mut channel) = self.split(device);
        engine.close();
        while engine.poll(&mut channel).is_some() {}
        device.destroy_qp(self.qp)?;
        device.deregister(self.key)?;
        Ok(device.destroy_pd(self.pd)?)
    }
}

/// The connections by slot. As a memory, a location is a slot and an offset into its arena.
pub(super) struct Links(pub Vec<Option<Link>>);

impl Links {
    pub fn get(&self, id: ConnectionId) -> Option<&Link> {
        self.0.get(id.slot)?.as_ref().filter(|link| link.id == id)
    }

    pub fn get_mut(&mut self, id: ConnectionId) -> Option<&mut Link> {
        self.0.get_mut(id.slot)?.as_mut().filter(|link| link.id == id)
    }

    pub fn queues(&mut self, id: ConnectionId) -> Option<&mut Queues> {
        self.get_mut(id)?.queues.as_mut()
    }

    fn arena(&mut self, location: u64) -> Result<(&mut [u8], u64), MemoryFault> {
        let link = self.0.get_mut((location >> 32) as usize).and_then(Option::as_mut);
        let queues = link.and_then(|link| link.queues.as_mut()).ok_or(MemoryFault)?;
        Ok((&mut queues.arena, location & 0xFFFF_FFFF))
    }
}

impl Memory for Links {
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault> {
        self.arena(location).and_then(|(arena, offset)| arena.read(offset, out))
    }

    fn write(&mut self, location: u64, data: &[u8]) -> Result<(), MemoryFault> {
        self.arena(location).and_then(|(arena, offset)| arena.write(offset, data))
    }
}
