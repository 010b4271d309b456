//! A gateway's TCP connections to its upstream server.

use crate::Error;
use crate::error::system;
use crate::zone::with_zone;
use mio::net::TcpStream;
use nfsrdma_soft::Scoped;
use socket2::{Domain, Socket, Type};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

/// The privileged ports that Linux's own NFS client uses.
const RESERVED_PORTS: RangeInclusive<u16> = 665..=1023;

/// The TCP server behind a gateway.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Upstream {
    /// Its addresses, which are tried in order.
    pub addresses: Vec<SocketAddr>,
    /// The local address to connect from.
    pub bind: Option<IpAddr>,
    /// Whether to connect from a privileged port, as `secure` exports demand. Every allowed client
    /// is then trusted as far as this machine's root is.
    pub reserved_port: bool,
    /// The interface index, if [`Self::bind`] is IPv6 link-local.
    #[doc(alias("scope_id", "ifindex"))]
    pub zone: u32,
}

impl Upstream {
    /// A server at these addresses, reached from any address and port.
    pub fn new(addresses: Vec<SocketAddr>) -> Self {
        Self { addresses, bind: None, reserved_port: false, zone: 0 }
    }

    /// Checks that every link-local address has a zone, and that they can reach each other.
    pub(super) fn apply_zone(&mut self) -> Result<(), Error> {
        if let Some(bind) = self.bind {
            with_zone((bind, 0).into(), self.zone)?;
        }
        for address in self.addresses.iter_mut().filter(|one| Scoped::needs_zone(one.ip())) {
            *address = with_zone(*address, self.zone)?;
        }
        Ok(())
    }

    /// Fails at start-up for what would fail every connection: a wrong local address, or a missing
    /// privilege.
    pub(super) fn check(&self) -> Result<(), Error> {
        let usable = |address: &&SocketAddr| {
            self.bind.is_none_or(|bind| bind.is_ipv4() == address.is_ipv4())
        };
        let reason = "it has no address, or none of the bind address's family";
        let address = self
            .addresses
            .iter()
            .find(usable)
            .ok_or(nfsrdma_core::Error::Invalid { field: "upstream", reason })?;
        self.socket(*address, None).map(drop).map_err(|error| match (error.kind(), self.bind) {
            (ErrorKind::PermissionDenied, _) => system(
                "take a privileged port for --resvport, which needs root or CAP_NET_BIND_SERVICE",
            )(error),
            (ErrorKind::AddrNotAvailable, Some(bind)) => nfsrdma_soft::Error::NotLocal(bind).into(),
            _ => system("open a socket for the upstream")(error),
        })
    }

    fn socket(&self, address: SocketAddr, port: Option<u16>) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        let any = if address.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let local = Scoped::new(self.bind.unwrap_or(any), self.zone);
        let bind = |port| socket.bind(&local.with_port(port).into());
        if let Some(port) = port {
            socket.set_reuse_address(true)?;
            bind(port)?;
        } else if self.reserved_port {
            let in_use = |result: &io::Result<()>| {
                result.as_ref().is_err_and(|e| e.kind() == ErrorKind::AddrInUse)
            };
            let bound = RESERVED_PORTS.rev().map(bind).find(|result| !in_use(result));
            let exhausted =
                || io::Error::new(ErrorKind::AddrInUse, "every privileged port is in use");
            bound.unwrap_or_else(|| Err(exhausted()))?;
        } else if self.bind.is_some() {
            bind(0)?;
        }
        // SO_REUSEADDR lets a reconnecting client reuse the port while this one is in TIME_WAIT.
        socket.set_reuse_address(true)?;
        Ok(socket)
    }

    /// Starts to connect, without waiting, from `port` if that is free and otherwise from another.
    pub(super) fn dial(&self, address: SocketAddr, port: Option<u16>) -> io::Result<TcpStream> {
        let again = port.and_then(|_| self.dial_from(address, port).ok());
        again.map_or_else(|| self.dial_from(address, None), Ok)
    }

    fn dial_from(&self, address: SocketAddr, port: Option<u16>) -> io::Result<TcpStream> {
        let socket = self.socket(address, port)?;
        socket.set_nonblocking(true)?;
        match socket.connect(&address.into()) {
            Err(error)
                if error.kind() == ErrorKind::AddrNotAvailable && self.has_source_for(address) =>
            {
                Err(io::Error::new(ErrorKind::AddrInUse, "every local port is in use"))
            }
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(TcpStream::from_std(socket.into())),
        }
    }

    /// `connect` fails with EADDRNOTAVAIL both when the local ports have run out and when there is
    /// no source address. A UDP socket, which has ports of its own, tells the two apart.
    fn has_source_for(&self, address: SocketAddr) -> bool {
        let zone = Scoped::from(address).zone.max(self.zone);
        nfsrdma_soft::path_to_scoped(address.ip(), self.bind, zone).is_ok()
    }

    pub(super) fn unreachable(&self, error: &io::Error) -> String {
        let addresses: Vec<_> = self.addresses.iter().map(SocketAddr::to_string).collect();
        format!(
            "cannot reach the upstream at {}: {error}. Check that an NFS server listens on that TCP \
             port and that no firewall is in the way, or correct --upstream",
            addresses.join(" or ")
        )
    }
}

/// The source ports of the latest connections that have ended, with their clients.
///
/// An NFSv3 or 4.0 server's duplicate reply cache recognises a retransmitted call only from the same
/// address and port. Otherwise the call is run again, and a REMOVE that succeeded reports ENOENT.
/// A client may come back to another thread, so the clones share one list.
#[derive(Clone, Default)]
pub(super) struct PreviousPorts(Arc<Mutex<VecDeque<(Scoped, u16)>>>);

impl PreviousPorts {
    const CAPACITY: usize = 1024;

    pub fn add(&mut self, client: Scoped, port: u16) {
        let mut ports = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        ports.truncate(Self::CAPACITY - 1);
        ports.push_front((client, port));
    }

    pub fn take(&mut self, client: Scoped) -> Option<u16> {
        let mut ports = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let latest = ports.iter().position(|(previous, _)| *previous == client)?;
        ports.remove(latest).map(|(_, port)| port)
    }
}
