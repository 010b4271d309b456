//! Memory windows: keys that give a peer access to part of a region, and can be rebound and
//! invalidated.

use super::{Access, Accessor, KeyFault, Keys, Region};
use crate::random::Random;
use crate::storage::Storage;
use crate::table::Index;
use crate::{Error, Key, Qp};

/// How a window is bound and invalidated. The values are `enum ibv_mw_type`'s.
#[doc(alias = "MW", alias = "ibv_mw_type")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum WindowType {
    /// Serves the whole domain. It can be bound again at any time; a length of 0 unbinds it.
    One = 1,
    /// Serves only the queue pair that bound it, and must be invalidated before it is bound again.
    Two = 2,
}

/// A request to bind a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowBinding {
    /// The window's new key: its present one with any low byte, usually [`Key::next`].
    pub window: Key,
    /// The region, which must allow [`Access::BIND`].
    pub region: Key,
    /// Where the window starts, in the region's addresses.
    pub address: u64,
    /// The window's length in bytes.
    pub length: u64,
    /// The remote rights to give, and for type 2 perhaps [`Access::ZERO_BASED`].
    pub access: Access,
}

#[derive(Clone, Copy, Hash)]
pub(super) struct Window {
    kind: WindowType,
    region: Option<Index>,
    pub owner: Option<Qp>,
}

impl Window {
    /// Returns the region that it was bound to.
    pub fn unbind(&mut self) -> Option<Index> {
        self.owner = None;
        self.region.take()
    }
}

impl<S: Storage> Keys<S> {
    pub fn create_window(
        &mut self,
        random: &mut Random,
        pd: Index,
        kind: WindowType,
    ) -> Result<Key, Error> {
        let unbound = Region { invalidatable: kind == WindowType::Two, ..Region::default() };
        self.add(random, pd, unbound, Some(Window { kind, region: None, owner: None }))
    }

    pub fn bind(&mut self, accessor: Accessor, binding: &WindowBinding) -> Result<(), KeyFault> {
        let (index, entry) = self.entry(binding.window).ok_or(KeyFault::Unknown)?;
        let kind = entry.window.filter(|_| S::EXTRAS).ok_or(KeyFault::Kind)?.kind;
        if entry.pd != accessor.pd {
            return Err(KeyFault::Domain);
        }
        let is_zero_based = binding.access.contains(Access::ZERO_BASED);
        let is_refused = match kind {
            WindowType::One => is_zero_based,
            WindowType::Two => entry.valid || binding.length == 0,
        };
        if is_refused {
            return Err(KeyFault::Kind);
        }
        let target = (binding.length > 0).then(|| self.target(accessor, binding)).transpose()?;
        self.invalidate(index);
        let entry = self.table.get_mut(index).ok_or(KeyFault::Unknown)?;
        entry.key = binding.window;
        let Some((region, location)) = target else { return Ok(()) };
        entry.valid = true;
        entry.region = Region {
            location,
            address: if is_zero_based { 0 } else { binding.address },
            length: binding.length,
            access: binding.access & (Access::REMOTE | Access::FLUSH_GLOBAL),
            ..entry.region
        };
        let owner = (kind == WindowType::Two).then_some(accessor.qp);
        entry.window = Some(Window { kind, region: Some(region), owner });
        self.table.get_mut(region).ok_or(KeyFault::Unknown)?.windows.add();
        Ok(())
    }

    /// The region and location that a binding would give access to.
    fn target(
        &self,
        accessor: Accessor,
        binding: &WindowBinding,
    ) -> Result<(Index, u64), KeyFault> {
        let (index, entry) = self.valid_entry(accessor, binding.region)?;
        let mut needed = Access::BIND;
        needed.set(Access::LOCAL_WRITE, binding.access.changes_memory_remotely());
        if !entry.region.access.contains(needed) {
            return Err(KeyFault::Rights);
        }
        Ok((index, entry.region.locate(binding.address, binding.length).ok_or(KeyFault::Range)?))
    }
}
