//! Each connection's queue pair, protection domain and arena on the software device.

use crate::Error;
use crate::backend::Channel;
use crate::error::system;
use memmap2::{MmapMut, MmapRaw};
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage};
use nfsrdma_core::rpc::{Config, DeviceChannel, Role};
use nfsrdma_core::wire::Service;
use nfsrdma_core::{Access, Cq, Device, Key, Memory, MemoryFault, Pd, Qp, Region};
use nfsrdma_soft::Heap;
use std::sync::Arc;
use std::{ptr, slice};

/// The most READs that a server has outstanding on a connection.
pub(super) const MAX_RD_ATOMIC: u8 = 16;

/// Marks a location whose other bits are the address of a caller's own buffer.
pub(in crate::backend) const EXTERNAL: u64 = 1 << 63;

/// Each connection has its own protection domain, so no other peer can use its R_Keys.
struct Resources {
    qp: Qp,
    pd: Pd,
    key: Key,
    /// An anonymous mapping, so that only the pages in use take memory, and closing frees them all.
    arena: Arc<MmapRaw>,
}

/// The connections' resources by slot. It is also the device's [`Memory`], in which a location has
/// the slot in its upper 32 bits and the offset into that slot's arena in the lower.
#[derive(Default)]
pub(super) struct Slots(Vec<Option<Resources>>);

fn location(slot: usize) -> u64 {
    (slot as u64) << 32
}

impl Slots {
    /// Makes a queue pair in INIT, and returns it with its slot.
    pub fn add(
        &mut self,
        device: &mut Device<Heap>,
        cq: Cq,
        config: &Config,
    ) -> Result<(Qp, usize), Error> {
        let slot = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        let arena =
            MmapMut::map_anon(config.arena_len()).map_err(system("map a connection's memory"))?;
        let mut capacity = Capacity::new(config.send_depth.into(), config.slots());
        capacity.replay = if config.role == Role::Client { MAX_RD_ATOMIC } else { 0 };
        // The device's tables have room for every connection, so none of these fails half-way.
        let pd = device.create_pd()?;
        let region = Region::new(location(slot), arena.len() as u64, Access::LOCAL_WRITE);
        let key = device.register(pd, region)?;
        let qp = device.create_qp(
            &qp::Config::new(Service::Rc, pd, cq),
            &mut QpStorage::allocate(&capacity),
        )?;
        device.modify_qp(qp, &Attributes::init(Access::REMOTE_READ | Access::REMOTE_WRITE))?;
        self.0.resize_with(self.0.len().max(slot + 1), || None);
        self.0[slot] = Some(Resources { qp, pd, key, arena: Arc::new(arena.into()) });
        Ok((qp, slot))
    }

    pub fn channel<'a>(
        &'a mut self,
        device: &'a mut Device<Heap>,
        slot: usize,
    ) -> Option<Channel<'a>> {
        let &Resources { qp, pd, key, ref arena } = self.0.get(slot)?.as_ref()?;
        let location = location(slot);
        Some(Channel::Soft(DeviceChannel { device, qp, pd, arena: &mut [], location, key }, arena))
    }

    pub fn arena(&self, slot: usize) -> Option<&Arc<MmapRaw>> {
        Some(&self.0.get(slot)?.as_ref()?.arena)
    }

    pub fn remove(&mut self, device: &mut Device<Heap>, slot: usize) {
        let Some(Resources { qp, pd, key, .. }) = self.0.get_mut(slot).and_then(Option::take)
        else {
            return;
        };
        let freed = device.destroy_qp(qp).and_then(|_| device.deregister(key));
        if let Err(error) = freed.and_then(|()| device.destroy_pd(pd)) {
            tracing::error!("a connection's resources were not all freed: {error}");
        }
    }

    /// The address of `len` bytes at a location. The device has checked them against a key.
    fn address(&self, location: u64, len: usize) -> Result<*mut u8, MemoryFault> {
        if location & EXTERNAL != 0 {
            return Ok(ptr::with_exposed_provenance_mut((location & !EXTERNAL) as usize));
        }
        let arena = self.arena((location >> 32) as usize).ok_or(MemoryFault)?;
        let offset = location as u32 as usize;
        let is_within = arena.len().checked_sub(offset).is_some_and(|room| len <= room);
        is_within.then(|| arena.as_mut_ptr().wrapping_add(offset)).ok_or(MemoryFault)
    }

    #[allow(unsafe_code)]
    fn bytes(&mut self, location: u64, len: usize) -> Result<&[u8], MemoryFault> {
        // SAFETY: the device reads only what is posted or exposed. That is in an arena, where the
        // engine has lent it to nobody, or in a buffer that its connection owns until the key is gone.
        Ok(unsafe { slice::from_raw_parts(self.address(location, len)?, len) })
    }
}

impl Memory for Slots {
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault> {
        self.bytes(location, out.len()).map(|bytes| out.copy_from_slice(bytes))
    }

    fn read_summing(
        &mut self,
        location: u64,
        out: &mut [u8],
        crc: u32,
    ) -> Result<Option<u32>, MemoryFault> {
        nfsrdma_soft::copy_summing(crc, self.bytes(location, out.len())?, out)
    }

    #[allow(unsafe_code)]
    fn write(&mut self, location: u64, data: &[u8]) -> Result<(), MemoryFault> {
        let target = self.address(location, data.len())?;
        // SAFETY: as in `bytes`. A caller's buffer is exposed for writing only if its connection has it
        // exclusively, and `data` is in a packet.
        unsafe { target.copy_from_nonoverlapping(data.as_ptr(), data.len()) };
        Ok(())
    }
}
