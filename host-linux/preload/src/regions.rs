//! The program's registered ranges, and which of them it has unmapped since.
//!
//! A card pins the pages, so it goes on using them. We would reach whatever is mapped there next, so such an
//! access is refused. The calls that unmap memory report here before they run, and never take the device's lock.
//! A region's location has its slot in the top 16 bits, so a new region at the same address is not affected.

use crate::explain::log;
use crate::profile::MAX_KEYS;
use crate::refusal::{Refusal, Result, require};
use crate::rules::{Rule, Stack};
use nfsrdma_core::{Error, Key, MemoryFault, Region, Resource, Sge};
use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

const ADDRESS_BITS: u32 = 48;
const ADDRESS_MASK: u64 = (1 << ADDRESS_BITS) - 1;
const _: () = assert!(MAX_KEYS <= 1 << 16);

struct Registered {
    key: Key,
    /// Its location is an address.
    region: Region,
    stack: Stack,
    /// A range that covers all that has been unmapped of it, and the latest call that did so.
    gone: Option<(Range<u64>, &'static str)>,
    is_logged: bool,
}

struct Table {
    slots: Vec<Option<Registered>>,
    free: Vec<u16>,
    by_key: BTreeMap<u32, u16>,
    by_start: BTreeSet<(u64, u16)>,
    longest: u64,
    /// The bytes that a card would have pinned.
    pinned: u64,
}

impl Table {
    const EMPTY: Self = Self {
        slots: Vec::new(),
        free: Vec::new(),
        by_key: BTreeMap::new(),
        by_start: BTreeSet::new(),
        longest: 0,
        pinned: 0,
    };

    fn find(&self, key: Key) -> Option<(u16, &Registered)> {
        let slot = *self.by_key.get(&key.0)?;
        Some((slot, self.slots[usize::from(slot)].as_ref()?))
    }

    fn remove(&mut self, key: Key) {
        let Some(slot) = self.by_key.remove(&key.0) else { return };
        if let Some(Registered { region, .. }) = self.slots[usize::from(slot)].take() {
            self.by_start.remove(&(region.location, slot));
            self.pinned -= whole_pages(&region);
        }
        HAS_GAP[usize::from(slot)].store(false, Relaxed);
        ANY.store(!self.by_key.is_empty(), Relaxed);
        self.free.push(slot);
    }
}

static TABLE: Mutex<Table> = Mutex::new(Table::EMPTY);
/// Whether there is any region, and whether each slot's has lost memory. They spare the usual case the lock.
static ANY: AtomicBool = AtomicBool::new(false);
static HAS_GAP: [AtomicBool; 1 << 16] = [const { AtomicBool::new(false) }; _];

thread_local! {
    /// The table's own allocations must not report to it.
    static HOLDS_LOCK: Cell<bool> = const { Cell::new(false) };
}

pub struct Locked(MutexGuard<'static, Table>);

pub fn lock() -> Locked {
    HOLDS_LOCK.set(true);
    Locked(TABLE.lock().unwrap_or_else(PoisonError::into_inner))
}

impl Drop for Locked {
    fn drop(&mut self) {
        HOLDS_LOCK.set(false);
    }
}

impl Locked {
    /// For a forked child, which has none of its parent's regions.
    pub fn clear(&mut self) {
        while let Some(key) = self.0.by_key.keys().next() {
            let key = Key(*key);
            self.0.remove(key);
        }
    }
}

fn whole_pages(region: &Region) -> u64 {
    let page = rustix::param::page_size() as u64;
    (region.location % page + region.length).next_multiple_of(page)
}

/// As Linux's `ib_umem_get`, which counts a page once for each region that has it.
fn check_memlock(pinned: u64, region: &Region) -> Result<()> {
    use rustix::{process, thread};
    let may_exceed = || {
        thread::capabilities(None)
            .is_ok_and(|sets| sets.effective.contains(thread::CapabilitySet::IPC_LOCK))
    };
    match process::getrlimit(process::Resource::Memlock).current {
        Some(limit) if pinned + whole_pages(region) > limit && !may_exceed() => {
            Rule::Memlock.report(format_args!(
                "registering {} bytes at {:#x} fails with ENOMEM, as {pinned} are registered and RLIMIT_MEMLOCK is {limit}. It was called at:{}",
                region.length, region.location, Stack::here()
            ));
            Err(Refusal::Nothing(libc::ENOMEM))
        }
        _ => Ok(()),
    }
}

/// Records a region, perhaps in place of the one that has the key `old`. `register` gives it to the core.
pub fn add(
    region: Region,
    old: Option<Key>,
    register: impl FnOnce(Region) -> std::result::Result<Key, Error>,
) -> Result<Key> {
    require(
        region.location.saturating_add(region.length) <= ADDRESS_MASK,
        "addr is above 48 bits",
    )?;
    let (stack, mut locked) = (Stack::here(), lock());
    let table = &mut *locked.0;
    let replaced = old.and_then(|key| table.find(key));
    if Rule::Memlock.is_on() {
        check_memlock(
            table.pinned - replaced.map_or(0, |(_, old)| whole_pages(&old.region)),
            &region,
        )?;
    }
    let slot = replaced.map(|(slot, _)| slot).or(table.free.last().copied()).or(table
        .slots
        .len()
        .try_into()
        .ok());
    let (slot, mut tagged) = (slot.ok_or(Error::Full(Resource::Key))?, region);
    tagged.location |= u64::from(slot) << ADDRESS_BITS;
    let key = register(tagged)?;
    table.remove(key);
    if table.free.pop().is_none() {
        table.slots.push(None);
    }
    table.slots[usize::from(slot)] =
        Some(Registered { key, region, stack, gone: None, is_logged: false });
    table.by_key.insert(key.0, slot);
    table.by_start.insert((region.location, slot));
    table.longest = table.longest.max(region.length);
    table.pinned += whole_pages(&region);
    ANY.store(true, Relaxed);
    Ok(key)
}

pub fn remove(key: Key) {
    lock().0.remove(key);
}

#[inline]
pub fn any() -> bool {
    ANY.load(Relaxed)
}

/// `call` is about to unmap or replace these bytes.
pub fn on_unmap(start: usize, len: usize, call: &'static str) {
    if !any() || len == 0 || HOLDS_LOCK.get() {
        return;
    }
    let len = len.checked_next_multiple_of(rustix::param::page_size()).unwrap_or(0);
    let (start, end) = (start as u64, start.saturating_add(len) as u64);
    let mut locked = lock();
    let Table { slots, by_start, longest, .. } = &mut *locked.0;
    for (_, slot) in by_start.range((start.saturating_sub(*longest), 0)..(end, 0)) {
        if let Some(one) = slots[usize::from(*slot)]
            .as_mut()
            .filter(|one| one.region.location + one.region.length > start)
        {
            let before = one.gone.take().map_or(start..end, |(range, _)| range);
            one.gone = Some((before.start.min(start)..before.end.max(end), call));
            HAS_GAP[usize::from(*slot)].store(true, Relaxed);
        }
    }
}

impl Registered {
    /// The call that has unmapped any of these bytes.
    fn lost(&self, address: u64, len: u64) -> Option<&'static str> {
        let (gone, call) = self.gone.as_ref()?;
        (address < gone.end && gone.start < address + len).then_some(call)
    }

    fn refuse(&mut self, call: &str, user: &dyn Display) {
        let Self { key: Key(key), region: Region { location, length, .. }, .. } = *self;
        let what = format!(
            "the region {key:#x}, of {length} bytes at {location:#x}, lost its memory through {call}, and is used by {user}"
        );
        Rule::Unmapped
            .broken(format_args!("{what}\n  The region was registered at:{}", self.stack));
        if !std::mem::replace(&mut self.is_logged, true) {
            log(format_args!("{what}. That fails: deregister memory before you free it"));
        }
    }
}

/// The address of a location, unless any of the `len` bytes there has been unmapped.
#[inline]
pub fn reach(location: u64, len: usize) -> std::result::Result<*mut u8, MemoryFault> {
    #[cold]
    fn check(slot: usize, address: u64, len: u64) -> std::result::Result<(), MemoryFault> {
        let mut locked = lock();
        let Some(one) = locked.0.slots[slot].as_mut() else { return Ok(()) };
        let Some(call) = one.lost(address, len) else { return Ok(()) };
        one.refuse(
            call,
            &format_args!("a peer's request or posted work, for {len} bytes at {address:#x}"),
        );
        Err(MemoryFault)
    }
    let (slot, address) = ((location >> ADDRESS_BITS) as usize, location & ADDRESS_MASK);
    if HAS_GAP[slot].load(Relaxed) {
        check(slot, address, len as u64)?;
    }
    Ok(address as *mut u8)
}

/// The addresses of an SGE, if its region has them and they are still mapped. If they are not, `user` breaks the rule.
pub fn bytes_of(sge: &Sge, user: Option<&dyn Display>) -> Option<Range<u64>> {
    let mut locked = lock();
    let (slot, Registered { region, .. }) = locked.0.find(sge.key)?;
    let (offset, len) = (sge.address.checked_sub(region.address)?, u64::from(sge.length));
    let start = (offset.checked_add(len)? <= region.length).then(|| region.location + offset)?;
    let one = locked.0.slots[usize::from(slot)].as_mut()?;
    match (one.lost(start, len), user) {
        (None, _) => return Some(start..start + len),
        (Some(call), Some(user)) if Rule::Unmapped.is_on() => one.refuse(call, user),
        _ => {}
    }
    None
}
