//! Sharing a UDP port among one user's processes and threads. docs/architecture.md has the design.
//!
//! A *group* is the sockets of one address and port, one for each *slot*. A device is a *member* of
//! one or more groups, with the same slot in each, and the kernel steers its packets by that.

mod bound;
mod common;
mod demux;
mod forward;
mod group;
mod group_thread;
mod join;
mod ledger;
mod rule;
mod steering;
#[cfg(test)]
mod tests;

pub use demux::ChooseThread;
pub use ledger::{PortUse, Scope};

pub(crate) use demux::{Demux, Spreader};
pub(crate) use group_thread::GroupThread;
pub(crate) use join::Wanted;
pub(crate) use steering::steer;

use crate::socket::{Receiver, Sender, Socket};
use crate::{Error, Options, Scoped};
use forward::Secret;
use join::{JOIN_TIMEOUT, not_shared};
use ledger::Range;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most devices that share an address. Each thread of a server counts as one.
pub const MAX_SHARERS: usize = 256;
/// The most queue pairs of a device that shares: see `DeviceConfig::id_prefix`.
pub(crate) const MAX_QPS: usize = 1 << 15;
/// More calls than it takes to empty a socket that a dead member has left full.
const MAX_DRAINS: usize = 1 << 14;

pub(crate) enum NotJoined {
    /// Sharing does not work here, or something else has the port. A socket of the device's own
    /// either works, or fails with the right error.
    Unavailable(io::Error),
    Failed(Error),
}

impl From<io::Error> for NotJoined {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error)
    }
}

/// A port of the connection manager, which is free again when this is dropped or its process dies.
#[derive(Default)]
#[must_use = "the port is claimed only while this exists"]
pub struct PortClaim(Vec<(Arc<GroupThread>, Range)>);

impl std::fmt::Debug for PortClaim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PortClaim").finish_non_exhaustive()
    }
}

impl Drop for PortClaim {
    fn drop(&mut self) {
        for (thread, range) in self.0.drain(..).rev() {
            // It fails only if the group thread has stopped, which has freed the claim.
            let _ = thread.with_ledger(move |ledger| {
                ledger.release(range);
                Ok(())
            });
        }
    }
}

/// A device's place in its groups.
pub(crate) struct Membership {
    pub slot: u8,
    addresses: Vec<SocketAddr>,
    threads: Vec<Arc<GroupThread>>,
}

impl Membership {
    /// Joins the group of each address, or founds it. The addresses have the same port.
    pub fn join(addresses: &[SocketAddr]) -> Result<Self, NotJoined> {
        // A random slot keeps all of a queue pair number secret from a sender that has seen none.
        let slot = getrandom::u32().map_err(io::Error::from)? as u8;
        let mut membership = Self { slot, addresses: addresses.into(), threads: Vec::new() };
        for &address in addresses {
            // Joining a wildcard's group would not show that the address is not this machine's.
            UdpSocket::bind(Scoped::from(address).with_port(0))?;
            let thread = GroupThread::start(Wanted::Covering(address, slot))?;
            let may_have_narrower = thread.facts.may_have_narrower;
            if !membership.groups().contains(&thread.facts.address) {
                membership.threads.push(thread.into());
            }
            if may_have_narrower && address.ip().is_unspecified() {
                membership.join_narrower(address)?;
            }
        }
        membership.take_slot()?;
        Ok(membership)
    }

    /// The kernel gives an address's packets to the narrowest group, so a wildcard joins those too.
    fn join_narrower(&mut self, wildcard: SocketAddr) -> Result<(), NotJoined> {
        let deadline = Instant::now() + JOIN_TIMEOUT;
        while Instant::now() < deadline {
            let mut has_all = true;
            for zones in bound::narrower_than(wildcard)? {
                for &address in &zones {
                    if !self.groups().contains(&address) {
                        match GroupThread::start(Wanted::Existing(address)) {
                            Err(NotJoined::Unavailable(why))
                                if why.kind() == ErrorKind::NotFound => {}
                            thread => self.threads.push(thread?.into()),
                        }
                    }
                }
                has_all &= zones.is_empty() || zones.iter().any(|one| self.groups().contains(one));
            }
            if has_all {
                return Ok(());
            }
            // Sockets that have no group are about to close.
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(io::Error::from(ErrorKind::AddrInUse).into())
    }

    /// Finds a slot that is vacant in every group.
    fn take_slot(&mut self) -> Result<(), NotJoined> {
        for _ in 0..MAX_SHARERS {
            let mut taken = self.threads.iter().map(|thread| thread.take_slot(self.slot));
            if taken.find(|taken| !matches!(taken, Ok(true))).transpose()?.is_none() {
                return Ok(());
            }
            self.slot = self.slot.wrapping_add(1);
        }
        let why = format!("{MAX_SHARERS} devices have it, which is the limit: use another address");
        Err(not_shared(self.addresses[0], why))
    }

    /// The addresses of its groups.
    pub fn groups(&self) -> Vec<SocketAddr> {
        self.threads.iter().map(|thread| thread.facts.address).collect()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.threads.iter().map(|thread| thread.descriptor())
    }

    /// Takes the slot's socket in each group.
    pub fn open_socket(&self, spreader: Option<Spreader>, options: &Options) -> io::Result<Socket> {
        let addresses: Vec<Scoped> = self.addresses.iter().map(|own| (*own).into()).collect();
        let mut receivers = Vec::new();
        for thread in &self.threads {
            let socket = thread.enter(self.slot, addresses.clone())?;
            let sender = Sender::adopt(socket, thread.facts.address)?;
            let mut receiver = Receiver::new(sender, options.socket_buffer, options.offload)?;
            // What is there was meant for the slot's last owner.
            for _ in 0..MAX_DRAINS {
                if !receiver.receive(usize::MAX, &mut |_, _, _| {})? {
                    break;
                }
            }
            receivers.push(receiver);
        }
        let secrets = self.threads.iter().map(|thread| thread.facts.secret).collect();
        let demux = Demux::new(self.slot, addresses, secrets, spreader);
        Socket::new(self.addresses[0], receivers, Some(demux), options.offload)
    }

    /// Adds a port to `claim`, in every group. After a failure `claim` may have it in some.
    pub fn claim(
        &self,
        claim: &mut PortClaim,
        scope: Scope,
        port: u16,
        purpose: PortUse,
    ) -> Result<(), Error> {
        for thread in &self.threads {
            let range = Range::of_port(scope, port, purpose, &thread.facts.secret);
            let slot = self.slot;
            let claimed = thread.with_ledger(move |ledger| ledger.claim(range, slot));
            if !claimed.map_err(|error| Error::System("claim an RDMA port", error))? {
                return Err(Error::CmPortTaken(match scope {
                    Scope::One(address) => address.with_port(port),
                    Scope::Ipv4 => (Ipv4Addr::UNSPECIFIED, port).into(),
                    Scope::Ipv6 | Scope::All => (Ipv6Addr::UNSPECIFIED, port).into(),
                }));
            }
            claim.0.push((thread.clone(), range));
        }
        Ok(())
    }

    pub fn is_claimed(&self, scope: Scope, port: u16, purpose: PortUse, others_only: bool) -> bool {
        self.threads.iter().any(|thread| {
            let range = Range::of_port(scope, port, purpose, &thread.facts.secret);
            let holder = thread.with_ledger(move |ledger| Ok(ledger.holder(range, others_only)));
            matches!(holder, Ok(Some(_)))
        })
    }
}

impl Drop for Membership {
    /// A [`PortClaim`] that outlives its device must not keep the sockets bound.
    fn drop(&mut self) {
        self.threads.iter().for_each(|thread| thread.stop());
    }
}
