//! Registered memory: the host's side of it, and the keys that protect it.

mod keys;
mod sge_cursor;
mod window;

pub(crate) use keys::{Accessor, Keys};
pub use keys::{Domain, KeyEntry, KeyFault};
pub(crate) use sge_cursor::SgeCursor;
pub use window::{WindowBinding, WindowType};

use crate::bytes::{put, range};
use crate::error::{Error, require};

/// The host could not reach memory that it had registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("registered memory could not be reached")]
pub struct MemoryFault;

/// The one way in which the core reaches registered memory.
///
/// A location is a [`Region::location`] plus an offset within that region, and means whatever the
/// host wants: a pointer, or an index into a slice. The core has checked key, domain, range and
/// rights before each call. Words are in the host's byte order.
pub trait Memory {
    /// Fills `out` from `location`.
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault>;

    /// As [`Self::read`], for a whole payload of one MTU. A host that can continue `crc` over `out`
    /// while it copies returns what [`crate::wire::icrc::Crc32::update`] would. The default
    /// returns `None`, and the core then computes the CRC in a second pass.
    #[inline]
    fn read_summing(
        &mut self,
        location: u64,
        out: &mut [u8],
        crc: u32,
    ) -> Result<Option<u32>, MemoryFault> {
        let _ = crc;
        self.read(location, out).map(|()| None)
    }

    /// Stores `data` at `location`.
    fn write(&mut self, location: u64, data: &[u8]) -> Result<(), MemoryFault>;

    /// Stores `swap` if the word equals `compare`, and returns the old value. The default reads and
    /// then writes, which is atomic only while nothing else can touch the memory.
    fn compare_swap(&mut self, location: u64, compare: u64, swap: u64) -> Result<u64, MemoryFault> {
        update(self, location, |old| if old == compare { swap } else { old })
    }

    /// Adds to the word, wrapping, and returns the old value. The default is as for
    /// [`Self::compare_swap`].
    fn fetch_add(&mut self, location: u64, add: u64) -> Result<u64, MemoryFault> {
        update(self, location, |old| old.wrapping_add(add))
    }

    /// Stores the word of an ATOMIC WRITE. The default is [`Self::write`], which is atomic only while
    /// nothing else can read the memory.
    fn store_word(&mut self, location: u64, word: u64) -> Result<(), MemoryFault> {
        self.write(location, &word.to_ne_bytes())
    }
}

fn update<M: Memory + ?Sized>(
    memory: &mut M,
    location: u64,
    change: impl FnOnce(u64) -> u64,
) -> Result<u64, MemoryFault> {
    let mut word = [0; 8];
    memory.read(location, &mut word)?;
    let old = u64::from_ne_bytes(word);
    memory.write(location, &change(old).to_ne_bytes())?;
    Ok(old)
}

/// A slice is a memory whose locations are its indices.
impl Memory for [u8] {
    fn read(&mut self, location: u64, out: &mut [u8]) -> Result<(), MemoryFault> {
        let start = usize::try_from(location).map_err(|_| MemoryFault)?;
        range(self, start, out.len()).and_then(|data| put(out, 0, data)).ok_or(MemoryFault)
    }

    fn write(&mut self, location: u64, data: &[u8]) -> Result<(), MemoryFault> {
        let start = usize::try_from(location).map_err(|_| MemoryFault)?;
        put(self, start, data).ok_or(MemoryFault)
    }
}

bitflags::bitflags! {
    /// What a key or queue pair allows. Local reads always are. The values are
    /// `enum ibv_access_flags`'s, except for [`Self::FLUSH_GLOBAL`]: see [`Self::from_verbs`].
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Access: u8 {
        /// Receives and the results of READs and atomics may be stored here.
        const LOCAL_WRITE = 1;
        /// The peer may WRITE.
        const REMOTE_WRITE = 2;
        /// The peer may READ.
        const REMOTE_READ = 4;
        /// The peer may use atomics.
        const REMOTE_ATOMIC = 8;
        /// Memory windows may be bound to the region.
        const BIND = 16;
    }
}

impl Access {
    /// For the binding of a type 2 window: the peer knows the window's first byte as address 0. For a
    /// region, set [`Region::address`] instead. It is no right, so it is not in [`Self::all`].
    pub const ZERO_BASED: Self = Self::from_bits_retain(32);
    /// The peer may FLUSH for global visibility. It has to be named, and is not in [`Self::all`].
    pub const FLUSH_GLOBAL: Self = Self::from_bits_retain(64);
    /// The peer may WRITE, READ and use atomics.
    pub const REMOTE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_READ).union(Self::REMOTE_ATOMIC);

    /// `enum ibv_access_flags`'s value for [`Self::FLUSH_GLOBAL`].
    const VERBS_FLUSH_GLOBAL: u32 = 1 << 8;

    /// The rights that a set of `enum ibv_access_flags` names, if it has no other flags.
    pub fn from_verbs(flags: u32) -> Option<Self> {
        let same = flags & !Self::VERBS_FLUSH_GLOBAL;
        let flush = if same == flags { Self::empty() } else { Self::FLUSH_GLOBAL };
        (same < Self::FLUSH_GLOBAL.bits().into())
            .then(|| Self::from_bits_retain(same as u8) | flush)
    }

    /// The inverse of [`Self::from_verbs`].
    pub const fn to_verbs(self) -> u32 {
        let flush = if self.contains(Self::FLUSH_GLOBAL) { Self::VERBS_FLUSH_GLOBAL } else { 0 };
        self.difference(Self::FLUSH_GLOBAL).bits() as u32 | flush
    }

    fn changes_memory_remotely(self) -> bool {
        self.intersects(Self::REMOTE_WRITE.union(Self::REMOTE_ATOMIC))
    }
}

/// Memory to register.
#[doc(alias = "MR", alias = "ibv_mr")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Region {
    /// Where it starts, in the terms of the host's [`Memory`].
    pub location: u64,
    /// The address by which work requests and peers know its first byte.
    pub address: u64,
    /// Its length in bytes.
    pub length: u64,
    /// What its key allows.
    pub access: Access,
    /// Whether a local invalidate, or a peer's SEND with invalidate, may revoke its key.
    pub invalidatable: bool,
}

impl Region {
    /// A region whose addresses are its locations, and whose key cannot be invalidated.
    pub const fn new(location: u64, length: u64, access: Access) -> Self {
        Self { location, address: location, length, access, invalidatable: false }
    }

    fn check(&self) -> Result<(), Error> {
        let fits = |start: u64| start.checked_add(self.length).is_some();
        require(fits(self.address) && fits(self.location), "length", "the range wraps")?;
        require(
            self.access.contains(Access::LOCAL_WRITE) || !self.access.changes_memory_remotely(),
            "access",
            "remote writes and atomics need LOCAL_WRITE too",
        )
    }

    /// The location of `length` bytes at `address`, if all of them are inside.
    pub(crate) fn locate(&self, address: u64, length: u64) -> Option<u64> {
        let offset = address.checked_sub(self.address)?;
        if length > self.length.checked_sub(offset)? {
            return None;
        }
        self.location.checked_add(offset)
    }
}
