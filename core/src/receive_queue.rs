//! Receive queues: a queue pair's own, and shared receive queues (SRQs).
//!
//! The queue pairs of an SRQ finish their messages in any order, so the slots form two
//! linked lists, posted and free, and a slot that is in use is on neither.

use crate::bytes::{put, range};
use crate::error::require;
use crate::invariant::{Bounded, Expected};
use crate::storage::{Allocate, Storage, capacity, share};
use crate::table::{Entry, Index, RefCount};
use crate::work::message_length;
use crate::{Error, Resource, Sge};

/// Room for one receive WQE: a posted receive.
#[doc(alias = "WQE", alias = "receive WQE")]
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct ReceiveSlot {
    id: u64,
    length: u32,
    next: u32,
    num_sge: u16,
}

/// The slices of a receive queue.
pub struct ReceiveStorage<S: Storage> {
    /// One for each request that can be posted.
    pub slots: S::Slice<ReceiveSlot>,
    /// The scatter lists, shared out equally among the slots.
    pub sges: S::Slice<Sge>,
}

snapshot!(ReceiveStorage<S> {
    state: ;
    slices: slots, sges;
});

impl<S: Storage> Default for ReceiveStorage<S> {
    fn default() -> Self {
        Self { slots: Default::default(), sges: Default::default() }
    }
}

impl<S: Allocate> ReceiveStorage<S> {
    /// Room for `depth` requests of up to `max_sges` SGEs.
    pub fn allocate(depth: usize, max_sges: usize) -> Self {
        Self { slots: S::allocate(depth), sges: S::allocate(depth.saturating_mul(max_sges)) }
    }
}

/// The slot of a WQE that has been fetched for a message.
#[derive(Clone, Copy, Hash)]
pub(crate) struct WqeIndex(u32);

/// A fetched WQE's contents.
pub(crate) struct ReceiveWqe<'a> {
    pub id: u64,
    pub length: u32,
    pub sges: &'a [Sge],
}

const HAS_SLOT: &str = "a WQE has a slot";
/// The end of a list.
const END: u32 = u32::MAX;
/// The link of a slot that a queue pair is filling.
const FETCHED: u32 = END - 1;

pub(crate) struct ReceiveQueue<S: Storage> {
    pub storage: ReceiveStorage<S>,
    first: u32,
    last: u32,
    free: u32,
    posted: u32,
}

snapshot!(ReceiveQueue<S> {
    state: storage, first, last, free, posted;
});

impl<S: Storage> ReceiveQueue<S> {
    pub fn new(mut storage: ReceiveStorage<S>) -> Self {
        let mut free = END;
        let depth = capacity(&storage.slots);
        for (at, slot) in storage.slots.iter_mut().enumerate().take(depth).rev() {
            *slot = ReceiveSlot { next: free, ..ReceiveSlot::default() };
            free = at as u32;
        }
        Self { storage, first: END, last: END, free, posted: 0 }
    }

    pub fn posted(&self) -> u32 {
        self.posted
    }

    fn max_sges(&self) -> usize {
        share(&self.storage.sges, &self.storage.slots)
    }

    fn slot(&mut self, at: u32) -> Option<&mut ReceiveSlot> {
        self.storage.slots.get_mut(at as usize)
    }

    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), Error> {
        let at = self.free;
        let max_sges = self.max_sges();
        let free = self.slot(at).ok_or(Error::Full(Resource::Receive))?.next;
        require(sges.len() <= max_sges, "sges", "more SGEs than the receive queue takes")?;
        let length = message_length(sges.iter().map(|sge| sge.length as usize))?;
        put(&mut self.storage.sges, (at as usize).times(max_sges), sges)
            .expected("each slot has room for its SGEs");
        if let Some(slot) = self.slot(at).expected(HAS_SLOT) {
            *slot = ReceiveSlot { id, length, next: END, num_sge: sges.len() as u16 };
        }
        match self.slot(self.last) {
            Some(last) => last.next = at,
            None => self.first = at,
        }
        self.last = at;
        self.free = free;
        self.posted = self.posted.plus(1);
        Ok(())
    }

    /// Moves the receives to `storage`, which is left with the old. A fetched one keeps its index, which
    /// its queue pair holds.
    pub fn move_to(&mut self, storage: &mut ReceiveStorage<S>) -> Result<(), Error> {
        let depth = capacity(&storage.slots);
        let fetched =
            || (0u32..=END).zip(self.storage.slots.iter()).filter(|(_, slot)| slot.next == FETCHED);
        let fits = depth >= fetched().fold(self.posted as usize, |held, _| held.plus(1)).max(1);
        require(fits, "slots", "too few for the receives that are posted")?;
        let max_sges = share(&storage.sges, &storage.slots);
        require(max_sges >= self.max_sges(), "sges", "fewer for each receive than before")?;
        if fetched().any(|(at, _)| at as usize >= depth) {
            return Err(Error::InUse(Resource::Srq));
        }
        let mut new = Self::new(core::mem::take(storage));
        new.free = END;
        for at in (0..depth).rev() {
            match self.storage.slots.get(at).filter(|slot| slot.next == FETCHED) {
                Some(slot) => {
                    let sges = self.get(WqeIndex(at as u32)).map_or(&[][..], |wqe| wqe.sges);
                    put(&mut new.storage.sges, at.times(max_sges), sges);
                    put(&mut new.storage.slots, at, &[*slot]);
                }
                None => new.free(WqeIndex(at as u32)),
            }
        }
        while let Some(wqe) = self.fetch().and_then(|index| self.get(index)) {
            new.post(wqe.id, wqe.sges).ok().expected("the new queue has room");
        }
        *storage = core::mem::replace(self, new).storage;
        Ok(())
    }

    /// Takes the oldest posted receive.
    pub fn fetch(&mut self) -> Option<WqeIndex> {
        let at = self.first;
        self.first = core::mem::replace(&mut self.slot(at)?.next, FETCHED);
        if self.first == END {
            self.last = END;
        }
        self.posted = self.posted.minus(1);
        Some(WqeIndex(at))
    }

    pub fn get(&self, WqeIndex(at): WqeIndex) -> Option<ReceiveWqe<'_>> {
        let slot = self.storage.slots.get(at as usize).expected(HAS_SLOT)?;
        let start = (at as usize).times(self.max_sges());
        let sges =
            range(&self.storage.sges, start, slot.num_sge.into()).expected("a WQE has its SGEs")?;
        Some(ReceiveWqe { id: slot.id, length: slot.length, sges })
    }

    /// Frees the slot of a receive that has completed.
    pub fn free(&mut self, WqeIndex(at): WqeIndex) {
        let free = core::mem::replace(&mut self.free, at);
        if let Some(slot) = self.slot(at).expected(HAS_SLOT) {
            slot.next = free;
        }
    }

    /// Puts a receive that will not complete back at the front.
    pub fn restore(&mut self, WqeIndex(at): WqeIndex) {
        let first = core::mem::replace(&mut self.first, at);
        if let Some(slot) = self.slot(at).expected(HAS_SLOT) {
            slot.next = first;
        }
        if first == END {
            self.last = at;
        }
        self.posted = self.posted.plus(1);
    }
}

/// The state of one shared receive queue.
pub struct SharedQueue<S: Storage> {
    pub(crate) queue: ReceiveQueue<S>,
    pub(crate) pd: Index,
    pub(crate) users: RefCount,
    pub(crate) limit: u32,
    pub(crate) limit_reached: bool,
}

snapshot!(SharedQueue<S> {
    state: queue, pd, users, limit, limit_reached;
});

impl<S: Storage> Entry for SharedQueue<S> {
    const RESOURCE: Resource = Resource::Srq;
}

impl<S: Storage> SharedQueue<S> {
    /// Takes the oldest WQE. Falling below the limit disarms it and raises an event, as in rxe's
    /// `get_srq_wqe`.
    pub(crate) fn fetch(&mut self) -> Option<WqeIndex> {
        let wqe = self.queue.fetch()?;
        if self.queue.posted() < self.limit {
            self.limit = 0;
            self.limit_reached = true;
        }
        Some(wqe)
    }
}

/// A shared receive queue's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SrqInfo {
    /// Receives that wait for a message.
    pub posted: u32,
    /// The armed limit, or 0.
    pub limit: u32,
}
