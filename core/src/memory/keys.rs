//! Protection domains, regions, and the check of key, domain, range and rights.

use super::window::Window;
use super::{Access, MemoryFault, Region};
use crate::error::require;
use crate::invariant::Expected;
use crate::random::Random;
use crate::storage::Storage;
use crate::table::{Entry, Index, RefCount, Table};
use crate::{Error, Key, Qp, Resource};

/// Why an access failed the key check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum KeyFault {
    /// No region or window has the key.
    #[error("no region or window has the key")]
    Unknown,
    /// The key was invalidated, or its window is not bound.
    #[error("the key is invalidated or not bound")]
    Invalid,
    /// The key is of another protection domain, or its window of another queue pair.
    #[error("the key belongs to another protection domain or queue pair")]
    Domain,
    /// Some of the bytes lie outside.
    #[error("the range is outside the registered memory")]
    Range,
    /// The key lacks the access right.
    #[error("the key lacks the access right")]
    Rights,
    /// The key is not of a kind that allows this, or is in use by a window.
    #[error("the key cannot be used in this way")]
    Kind,
    /// The host's [`super::Memory`] failed.
    #[error("the host could not reach the memory")]
    Unreachable,
}

impl From<MemoryFault> for KeyFault {
    fn from(_: MemoryFault) -> Self {
        Self::Unreachable
    }
}

/// The state of one protection domain.
#[derive(Clone, Default, Hash)]
pub struct Domain {
    pub(crate) users: RefCount,
}

impl Entry for Domain {
    const RESOURCE: Resource = Resource::Pd;
}

/// A memory region or window: what one key gives access to.
#[derive(Clone, Hash)]
pub struct KeyEntry {
    pub(super) key: Key,
    pub(super) pd: Index,
    pub(super) region: Region,
    pub(super) valid: bool,
    /// The windows bound to this region.
    pub(super) windows: RefCount,
    /// Set if this is a window.
    pub(super) window: Option<Window>,
}

impl Entry for KeyEntry {
    const RESOURCE: Resource = Resource::Key;
    const HAS_TIMER: bool = false;
}

/// The queue pair that presents a key, and the protection domain in which it does so.
#[derive(Clone, Copy)]
pub(crate) struct Accessor {
    pub pd: Index,
    pub qp: Qp,
}

pub(crate) struct Keys<S: Storage> {
    pub table: Table<S, KeyEntry>,
}

snapshot!(Keys<S> {
    state: table;
});

impl<S: Storage> Keys<S> {
    pub fn register(
        &mut self,
        random: &mut Random,
        pd: Index,
        region: Region,
    ) -> Result<Key, Error> {
        region.check()?;
        self.add(random, pd, region, None)
    }

    /// Changes what a region's key grants, and returns its old domain.
    pub fn reregister(&mut self, key: Key, pd: Index, region: Region) -> Result<Index, Error> {
        region.check()?;
        let entry = self.table.find(key.id()).and_then(|index| self.table.get_mut(index));
        let entry = entry.filter(|entry| entry.key == key).ok_or(Error::Stale(Resource::Key))?;
        require(entry.window.is_none(), "key", "it is a window's")?;
        entry.windows.require_none(Resource::Key)?;
        entry.region = region;
        entry.valid = true;
        Ok(core::mem::replace(&mut entry.pd, pd))
    }

    pub(super) fn add(
        &mut self,
        random: &mut Random,
        pd: Index,
        region: Region,
        window: Option<Window>,
    ) -> Result<Key, Error> {
        let tag = random.u32() & 0xFF;
        let key = |id: u32| Key(id << 8 | tag);
        let (handle, _) = self.table.insert(random, |handle| KeyEntry {
            key: key(handle.id),
            pd,
            region,
            valid: window.is_none(),
            windows: RefCount::default(),
            window,
        })?;
        Ok(key(handle.id))
    }

    /// Removes a region or window, and returns its domain. A window is found whatever its key's low
    /// byte, which changes with each binding.
    pub fn remove(&mut self, key: Key) -> Result<Index, Error> {
        let stale = Error::Stale(Resource::Key);
        let (index, entry) = self.entry(key).ok_or(stale)?;
        if entry.key != key && entry.window.is_none() {
            return Err(stale);
        }
        entry.windows.require_none(Resource::Key)?;
        self.invalidate(index);
        self.table.remove(index).map(|entry| entry.pd).ok_or(stale)
    }

    /// The region or window that a key names, whatever the key's low byte.
    pub(super) fn entry(&self, key: Key) -> Option<(Index, &KeyEntry)> {
        let index = self.table.find(key.id())?;
        Some((index, self.table.get(index)?))
    }

    /// The valid region or window that `accessor` may reach with exactly this key.
    pub(super) fn valid_entry(
        &self,
        accessor: Accessor,
        key: Key,
    ) -> Result<(Index, &KeyEntry), KeyFault> {
        let found = self.entry(key).filter(|(_, entry)| entry.key == key);
        let (index, entry) = found.ok_or(KeyFault::Unknown)?;
        let owner = entry.window.and_then(|window| window.owner);
        if entry.pd != accessor.pd || owner.is_some_and(|owner| owner != accessor.qp) {
            return Err(KeyFault::Domain);
        }
        if entry.valid { Ok((index, entry)) } else { Err(KeyFault::Invalid) }
    }

    /// Checks an access, and gives its location. A zero-length access needs no valid key, as in
    /// rxe's `check_rkey`.
    #[inline]
    pub fn locate(
        &self,
        accessor: Accessor,
        key: Key,
        address: u64,
        length: u32,
        needed: Access,
    ) -> Result<u64, KeyFault> {
        if length == 0 {
            return Ok(0);
        }
        self.region(accessor, key, needed)?.locate(address, length.into()).ok_or(KeyFault::Range)
    }

    /// The memory to which `key` gives `accessor` the rights `needed`.
    #[inline]
    pub(crate) fn region(
        &self,
        accessor: Accessor,
        key: Key,
        needed: Access,
    ) -> Result<&Region, KeyFault> {
        let (_, entry) = self.valid_entry(accessor, key)?;
        if entry.window.is_some() && !needed.intersects(Access::REMOTE.union(Access::FLUSH_GLOBAL))
        {
            return Err(KeyFault::Kind);
        }
        if !entry.region.access.contains(needed) {
            return Err(KeyFault::Rights);
        }
        Ok(&entry.region)
    }

    /// Checks that `accessor` may invalidate a key. Doing so twice is allowed, because a local and a
    /// remote invalidation can cross.
    pub fn check_invalidate(&self, accessor: Accessor, key: Key) -> Result<Index, KeyFault> {
        let (index, entry) = match self.valid_entry(accessor, key) {
            Err(KeyFault::Invalid) => self.entry(key).ok_or(KeyFault::Unknown)?,
            other => other?,
        };
        let free = entry.windows.require_none(Resource::Key).is_ok();
        if entry.region.invalidatable && free { Ok(index) } else { Err(KeyFault::Kind) }
    }

    /// Invalidates a key. A window is also unbound from its region.
    pub fn invalidate(&mut self, index: Index) {
        let Some(entry) = self.table.get_mut(index).expected("the key was just found") else {
            return;
        };
        entry.valid = false;
        let region = entry.window.as_mut().and_then(Window::unbind);
        if let Some(region) = region.and_then(|region| self.table.get_mut(region)) {
            region.windows.remove();
        }
    }
}
