//! A table of objects in lent slots.
//!
//! An object's ID is a random number whose remainder by the capacity is its slot. So a peer cannot
//! guess a queue pair number, key or communication ID, and yet lookup is one step.
//!
//! The slots also hold the links of the table's queues and timer heap, so the cost of scheduling
//! depends on the busy objects alone.

mod queues;
mod timers;

pub(crate) use queues::Queue;

use crate::handle::Handle;
use crate::random::Random;
use crate::storage::{Storage, capacity};
use crate::{Error, Resource};

/// IDs below this are never given out: queue pairs 0 and 1 are special, and ID 0 means "unknown".
const FIRST_ID: u32 = 2;

/// What a table holds.
pub(crate) trait Entry: 'static {
    const RESOURCE: Resource;
    /// IDs are below this. The default keeps clear of the multicast queue pair, 0xFFFFFF.
    const ID_LIMIT: u32 = 0x00FF_FFFF;
}

/// Room for one object in a device's table.
#[derive(Clone, Hash)]
pub struct Slot<T> {
    value: Option<T>,
    handle: Handle,
    links: queues::Links,
    timer: timers::Cell,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self {
            value: None,
            handle: Handle::default(),
            links: Default::default(),
            timer: Default::default(),
        }
    }
}

/// A slot's position in its table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Index(u32);

pub(crate) struct Table<S: Storage, T: 'static> {
    slots: S::Slice<Slot<T>>,
    len: usize,
    queues: queues::Ends,
    timers: u32,
}

impl<S: Storage, T: Entry> Table<S, T> {
    pub fn new(mut slots: S::Slice<Slot<T>>) -> Self {
        slots.fill_with(Slot::default);
        Self { slots, len: 0, queues: Default::default(), timers: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.len >= capacity(&self.slots)
    }

    fn slot(&self, index: Index) -> Option<&Slot<T>> {
        self.slots.get(index.0 as usize)
    }

    fn slot_mut(&mut self, index: Index) -> Option<&mut Slot<T>> {
        self.slots.get_mut(index.0 as usize)
    }

    fn home(&self, id: u32) -> Option<Index> {
        id.checked_rem(capacity(&self.slots) as u32).map(Index)
    }

    /// Adds the object that `make` builds. It is not called if the table is full.
    pub fn insert(
        &mut self,
        random: &mut Random,
        make: impl FnOnce(Handle) -> T,
    ) -> Result<(Handle, Index), Error> {
        let full = Error::Full(T::RESOURCE);
        let slots = capacity(&self.slots) as u32;
        let starts = T::ID_LIMIT.saturating_sub(slots).saturating_sub(FIRST_ID);
        let start = random.u32().checked_rem(starts).ok_or(full)?.wrapping_add(FIRST_ID);
        let (id, index) = (start..start.wrapping_add(slots))
            .filter_map(|id| Some((id, self.home(id)?)))
            .find(|(_, index)| self.get(*index).is_none())
            .ok_or(full)?;
        let slot = self.slot_mut(index).ok_or(full)?;
        let handle = Handle { id, generation: slot.handle.generation.wrapping_add(1) };
        slot.handle = handle;
        slot.value = Some(make(handle));
        self.len = self.len.wrapping_add(1);
        Ok((handle, index))
    }

    pub fn remove(&mut self, index: Index) -> Option<T> {
        self.set_timer(index, None);
        let value = self.slot_mut(index)?.value.take()?;
        self.len = self.len.wrapping_sub(1);
        Some(value)
    }

    /// Finds the object that a peer names.
    pub fn find(&self, id: u32) -> Option<Index> {
        let index = self.home(id)?;
        let slot = self.slot(index)?;
        (slot.value.is_some() && slot.handle.id == id).then_some(index)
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
        let slots = self.slots.iter().enumerate();
        slots.filter_map(|(at, slot)| Some((Index(at as u32), slot.value.as_ref()?)))
    }

    /// Searches the whole table, so it is for connection set-up and not for the packet path.
    pub fn position(&self, wanted: impl Fn(&T) -> bool) -> Option<Index> {
        self.iter().find(|(_, value)| wanted(value)).map(|(index, _)| index)
    }
}

/// Counts the objects that depend on one, which cannot be destroyed until they are.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub(crate) struct Users(u32);

impl Users {
    pub fn add(&mut self) {
        self.0 = self.0.saturating_add(1);
    }

    pub fn remove(&mut self) {
        self.0 = self.0.saturating_sub(1);
    }

    pub fn require_none(self, resource: Resource) -> Result<(), Error> {
        if self.0 == 0 { Ok(()) } else { Err(Error::InUse(resource)) }
    }
}
