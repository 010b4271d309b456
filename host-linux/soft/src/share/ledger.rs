//! Who has which slot, address and CM port: record locks on a memfd that a group's holders share.
//!
//! The kernel makes each claim atomic, and frees it when its owner's descriptor table goes. So no
//! holder ever waits for another, and a forked child inherits none.
//!
//! An offset is a table (3 bits), a port (16), an address (33) and a position (10). A claim starts
//! at the position of its owner's slot and ends at `LAST`. So any two claims on an address
//! overlap, and the start of the one in the way names its owner.

use super::Secret;
use crate::Scoped;
use rustix::fs::{MemfdFlags, fcntl_get_seals, memfd_create};
use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

const POSITION_BITS: u32 = 10;
const LAST: i64 = 256;
/// The IPv6 addresses, each as a hash of 32 bits, follow the IPv4 ones.
const FIRST_IPV6: i64 = 1 << 32;
/// How many bytes of the file remember where REQs went.
const REQUESTS: u64 = 1 << 14;

/// The addresses on which a port is claimed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One address.
    One(Scoped),
    /// Every IPv4 address.
    Ipv4,
    /// Every IPv6 address.
    Ipv6,
    /// Every address.
    All,
}

impl From<Scoped> for Scope {
    fn from(scoped: Scoped) -> Self {
        match scoped.address {
            address if !address.is_unspecified() => Self::One(scoped),
            IpAddr::V4(_) => Self::Ipv4,
            IpAddr::V6(_) => Self::All,
        }
    }
}

/// What a port of rdma_cm's is claimed for. Each use has its own table, and tables 6 and 7 are
/// left for other port spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortUse {
    /// No other CM ID may bind it.
    Bound = 2,
    /// Its REQs go to the owner.
    Listening = 3,
    /// As `Bound`, in the UDP port space.
    BoundUdp = 4,
    /// Its SIDR_REQs go to the owner.
    ListeningUdp = 5,
}

/// A range of the file.
#[derive(Clone, Copy)]
pub(super) struct Range {
    /// The offsets of its first and last addresses.
    first: i64,
    last: i64,
}

impl Range {
    const fn new(table: i64, port: u16, first: i64, last: i64) -> Self {
        let base = (table << 16 | port as i64) << 33;
        Self { first: (base | first) << POSITION_BITS, last: (base | last) << POSITION_BITS }
    }

    pub const fn of_slot(slot: u8) -> Self {
        Self::new(0, slot as u16, 0, 0)
    }

    /// Members share their addresses, so these ranges take read locks.
    pub fn of_addresses(scope: Scope, secret: &Secret) -> Self {
        let (first, last) = span(scope, secret);
        Self::new(1, 0, first, last)
    }

    pub fn of_port(scope: Scope, port: u16, purpose: PortUse, secret: &Secret) -> Self {
        let (first, last) = span(scope, secret);
        Self::new(purpose as i64, port, first, last)
    }
}

fn span(scope: Scope, secret: &Secret) -> (i64, i64) {
    let one = |key| (key, key);
    match scope {
        Scope::One(Scoped { address: IpAddr::V4(v4), .. }) => one(v4.to_bits().into()),
        Scope::One(Scoped { address: IpAddr::V6(v6), zone }) => {
            let hash = secret.hash(&[&v6.octets()[..], &zone.to_be_bytes()].concat());
            one(FIRST_IPV6 + i64::from(hash as u32))
        }
        Scope::Ipv4 => (0, FIRST_IPV6 - 1),
        Scope::Ipv6 => (FIRST_IPV6, 2 * FIRST_IPV6 - 1),
        Scope::All => (0, 2 * FIRST_IPV6 - 1),
    }
}

/// Closing any descriptor of the file frees all of a table's locks, so this is its only one there.
pub(super) struct Ledger(pub File);

impl Ledger {
    pub fn create() -> io::Result<Self> {
        Ok(Self(memfd_create("nfsrdma-ledger", MemfdFlags::CLOEXEC)?.into()))
    }

    /// Fails unless `fd` is a memfd, since locks on another file might block.
    pub fn adopt(fd: OwnedFd) -> io::Result<Self> {
        fcntl_get_seals(&fd)?;
        Ok(Self(fd.into()))
    }

    fn fcntl(&self, command: i32, kind: i32, range: Range, slot: u8) -> io::Result<libc::flock> {
        let start = range.first + i64::from(slot);
        let too_narrow = |_| io::Error::other("file offsets have only 32 bits");
        // SAFETY: `flock` has only integers, for which zero is valid.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = kind as _;
        lock.l_start = libc::off_t::try_from(start).map_err(too_narrow)?;
        lock.l_len = (range.last + LAST + 1 - start) as _;
        // SAFETY: each command that is used here takes a pointer to a `flock`, which outlives it.
        match unsafe { libc::fcntl(self.0.as_raw_fd(), command, &raw mut lock) } {
            0 => Ok(lock),
            _ => Err(io::Error::last_os_error()),
        }
    }

    /// The slot of a member that has a claim in `range`. Unlike `F_GETLK`, `F_OFD_GETLK` finds the
    /// caller's own too.
    pub fn holder(&self, range: Range, others_only: bool) -> Option<u8> {
        let command = if others_only { libc::F_GETLK } else { libc::F_OFD_GETLK };
        let found = self.fcntl(command, libc::F_WRLCK, range, 0).ok()?;
        (i32::from(found.l_type) != libc::F_UNLCK).then_some(found.l_start as u8)
    }

    /// Returns false if a member, even this one, has a claim in `range`.
    pub fn claim(&self, range: Range, slot: u8) -> io::Result<bool> {
        if self.holder(range, false).is_some() {
            return Ok(false);
        }
        match self.fcntl(libc::F_SETLK, libc::F_WRLCK, range, slot) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
                Ok(false)
            }
            result => result.map(|_| true),
        }
    }

    /// Makes a claim that others may make too.
    pub fn share(&self, range: Range, slot: u8) -> io::Result<()> {
        self.fcntl(libc::F_SETLK, libc::F_RDLCK, range, slot).map(drop)
    }

    pub fn release(&self, range: Range) {
        self.fcntl(libc::F_SETLK, libc::F_UNLCK, range, 0).ok();
    }

    /// Notes where the REQ with this hash went. A later one may overwrite that.
    pub fn remember_request(&self, hash: u64, slot: u8) {
        self.0.write_at(&[slot], hash % REQUESTS).ok();
    }

    pub fn recall_request(&self, hash: u64) -> Option<u8> {
        let mut slot = [0];
        self.0.read_exact_at(&mut slot, hash % REQUESTS).ok().map(|()| slot[0])
    }
}
