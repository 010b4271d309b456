//! A table of objects in lent slots.
//!
//! An object's ID is a random number that says nothing of its slot, so a peer cannot guess a queue
//! pair number, key or communication ID even when the table is nearly full. IDs are found by
//! hashing, with a bucket in each slot.
//!
//! The slots also hold the links of the table's queues and timer heap, so the cost of scheduling
//! depends on the busy objects alone.

mod queues;
mod timers;

pub(crate) use queues::Queue;

use crate::handle::Handle;
use crate::invariant::Bounded;
use crate::random::Random;
use crate::storage::{Storage, capacity};
use crate::{Error, Resource};
use core::num::NonZeroU32;

/// IDs below this are never given out: queue pairs 0 and 1 are special, and ID 0 means "unknown".
const FIRST_ID: u32 = 2;

/// What a table holds.
pub(crate) trait Entry: 'static {
    const RESOURCE: Resource;
    /// The bits of an ID. All ones is not given out, as that is the multicast queue pair.
    const ID_MASK: u32 = 0x00FF_FFFF;
    /// Whether an object may have a timer. If not, the timer heap's code is left out for its table.
    const HAS_TIMER: bool = true;
    /// Whether packets are addressed to its IDs, which then have [`crate::DeviceConfig::id_prefix`].
    const IS_ADDRESSED: bool = false;
}

/// Room for one object in a device's table.
#[derive(Clone, Hash)]
pub struct Slot<T> {
    value: Option<T>,
    handle: Handle,
    /// The first object whose ID hashes to this slot.
    bucket: Option<Index>,
    /// The next object in the same bucket, or the next free slot.
    chain: Option<Index>,
    links: queues::Links,
    timer: timers::Cell,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self {
            value: None,
            handle: Handle::default(),
            bucket: None,
            chain: None,
            links: Default::default(),
            timer: Default::default(),
        }
    }
}

/// A slot's position in its table. It is stored plus one, so that an absent one takes no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Index(NonZeroU32);

impl Index {
    pub(crate) fn new(position: u32) -> Self {
        Self(NonZeroU32::MIN.saturating_add(position))
    }

    fn position(self) -> usize {
        self.0.get().minus(1) as usize
    }
}

impl Default for Index {
    fn default() -> Self {
        Self::new(0)
    }
}

pub(crate) struct Table<S: Storage, T: 'static> {
    slots: S::Slice<Slot<T>>,
    len: usize,
    free: Option<Index>,
    queues: queues::Ends,
    timers: u32,
}

snapshot!(Table<S, T> {
    state: len, free, queues, timers;
    slices: slots;
});

impl<S: Storage, T: Entry> Table<S, T> {
    pub fn new(mut slots: S::Slice<Slot<T>>) -> Self {
        let usable = capacity(&slots);
        let mut free = None;
        for (at, slot) in slots.iter_mut().enumerate().take(usable).rev() {
            *slot = Slot { chain: free, ..Slot::default() };
            free = Some(Index::new(at as u32));
        }
        Self { slots, len: 0, free, queues: Default::default(), timers: 0 }
    }

    /// A table in which every slot holds a default value. Its objects have no IDs.
    pub fn filled(slots: S::Slice<Slot<T>>) -> Self
    where
        T: Default,
    {
        let mut table = Self { slots, len: 0, free: None, queues: Default::default(), timers: 0 };
        if S::CONGESTION_CONTROL {
            table.len = capacity(&table.slots);
            table.slots.fill_with(|| Slot { value: Some(T::default()), ..Slot::default() });
        }
        table
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.free.is_none()
    }

    fn slot(&self, index: Index) -> Option<&Slot<T>> {
        self.slots.get(index.position())
    }

    fn slot_mut(&mut self, index: Index) -> Option<&mut Slot<T>> {
        self.slots.get_mut(index.position())
    }

    fn home(&self, id: u32) -> Option<Index> {
        id.checked_rem(capacity(&self.slots) as u32).map(Index::new)
    }

    /// Adds the object that `make` builds. It is not called if the table is full.
    pub fn insert(
        &mut self,
        random: &mut Random,
        make: impl FnOnce(Handle) -> T,
    ) -> Result<(Handle, Index), Error> {
        let full = Error::Full(T::RESOURCE);
        let index = self.free.ok_or(full)?;
        // At most a quarter of the IDs are taken, or with a prefix half, so these draws do not all fail.
        let mut draw = || if T::IS_ADDRESSED { random.prefixed_u32() } else { random.u32() };
        let mut draws = (0..64).map(|_| draw() & T::ID_MASK);
        let id = draws
            .find(|id| (FIRST_ID..T::ID_MASK).contains(id) && self.find(*id).is_none())
            .ok_or(full)?;
        let home = self.home(id).and_then(|home| self.slot_mut(home)).ok_or(full)?;
        let neighbour = home.bucket.replace(index);
        let slot = self.slot_mut(index).ok_or(full)?;
        let handle = Handle { id, generation: slot.handle.generation.wrapping_add(1) };
        slot.handle = handle;
        slot.value = Some(make(handle));
        self.free = core::mem::replace(&mut slot.chain, neighbour);
        self.len = self.len.plus(1);
        Ok((handle, index))
    }

    pub fn remove(&mut self, index: Index) -> Option<T> {
        if T::HAS_TIMER {
            self.set_timer(index, None);
        }
        let id = self.handle(index).id;
        let free = self.free;
        let before = self.bucket(id).take_while(|other| *other != index).last();
        let slot = self.slot_mut(index)?;
        let value = slot.value.take()?;
        let after = core::mem::replace(&mut slot.chain, free);
        match before {
            Some(before) => self.slot_mut(before)?.chain = after,
            None => self.slot_mut(self.home(id)?)?.bucket = after,
        }
        self.free = Some(index);
        self.len = self.len.minus(1);
        Some(value)
    }

    /// The objects whose IDs hash as this one does.
    fn bucket(&self, id: u32) -> impl Iterator<Item = Index> {
        let first = self.home(id).and_then(|home| self.slot(home)?.bucket);
        core::iter::successors(first, |index| self.slot(*index)?.chain)
    }

    /// Finds the object that a peer names.
    pub fn find(&self, id: u32) -> Option<Index> {
        self.bucket(id).find(|index| self.handle(*index).id == id)
    }

    /// Finds the object that the caller names.
    pub fn resolve(&self, handle: Handle) -> Result<Index, Error> {
        self.find(handle.id)
            .filter(|index| self.handle(*index) == handle)
            .ok_or(Error::Stale(T::RESOURCE))
    }

    pub fn lookup(&self, handle: Handle) -> Result<&T, Error> {
        self.get(self.resolve(handle)?).ok_or(Error::Stale(T::RESOURCE))
    }

    pub fn lookup_mut(&mut self, handle: Handle) -> Result<(Index, &mut T), Error> {
        let index = self.resolve(handle)?;
        Ok((index, self.get_mut(index).ok_or(Error::Stale(T::RESOURCE))?))
    }

    pub fn handle(&self, index: Index) -> Handle {
        self.slot(index).map(|slot| slot.handle).unwrap_or_default()
    }

    pub fn get(&self, index: Index) -> Option<&T> {
        self.slot(index)?.value.as_ref()
    }

    pub fn get_mut(&mut self, index: Index) -> Option<&mut T> {
        self.slot_mut(index)?.value.as_mut()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Index, &T)> {
        let slots = (0..capacity(&self.slots)).zip(self.slots.iter());
        slots.filter_map(|(at, slot)| Some((Index::new(at as u32), slot.value.as_ref()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().filter_map(|slot| slot.value.as_mut())
    }

    /// Searches the whole table, so it is for connection set-up and not for the packet path.
    pub fn position(&self, wanted: impl Fn(&T) -> bool) -> Option<Index> {
        self.iter().find(|(_, value)| wanted(value)).map(|(index, _)| index)
    }
}

/// A reference count: the objects that depend on one, which cannot be destroyed until they are.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct RefCount(u32);

impl RefCount {
    pub fn add(&mut self) {
        self.0 = self.0.plus(1);
    }

    pub fn remove(&mut self) {
        self.0 = self.0.minus(1);
    }

    pub fn require_none(self, resource: Resource) -> Result<(), Error> {
        if self.0 == 0 { Ok(()) } else { Err(Error::InUse(resource)) }
    }
}
