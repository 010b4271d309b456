//! A gateway's TCP connections to its upstream server.

use super::identity::{Identity, check_transparent, make_transparent, proxy_header};
use crate::error::system;
use crate::zone::with_zone;
use crate::{Error, ScopedNet};
use mio::net::TcpStream;
use nfsrdma_soft::Scoped;
use socket2::{Domain, Socket, Type};
use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;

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
    /// How the server learns who a client is.
    #[doc(hidden)]
    pub identity: Identity,
    /// The local address to connect from for the clients in each network. The smallest network wins.
    #[doc(hidden)]
    pub sources: Vec<(ScopedNet, Scoped)>,
}

/// Which local port to connect from.
#[derive(Clone, Copy)]
pub(super) enum Port<'a> {
    Exactly(u16),
    /// Any, but of the privileged ones these only if no other is free.
    Avoiding(&'a [u16]),
}

impl Upstream {
    /// A server at these addresses, reached from any address and port.
    pub fn new(addresses: Vec<SocketAddr>) -> Self {
        Self {
            addresses,
            bind: None,
            reserved_port: false,
            zone: 0,
            identity: Identity::Gateway,
            sources: Vec::new(),
        }
    }

    /// Gives every link-local address its zone, and fails for what would fail every connection: a
    /// wrong local address, a missing privilege, or missing routes.
    pub(super) fn prepare(&mut self) -> Result<(), Error> {
        if let Some(bind) = self.bind {
            with_zone((bind, 0).into(), self.zone)?;
        }
        for address in self.addresses.iter_mut().filter(|one| Scoped::needs_zone(one.ip())) {
            *address = with_zone(*address, self.zone)?;
        }
        if self.identity == Identity::Transparent {
            self.addresses.iter().try_for_each(|address| check_transparent(*address))?;
        }
        let sources = self.sources.iter().map(|(_, source)| Some(*source));
        sources.chain([self.source_for(None)]).try_for_each(|source| self.check(source))
    }

    fn check(&self, source: Option<Scoped>) -> Result<(), Error> {
        let reason = "it has no address, or none of the family of --bind or a --source";
        let address = self
            .addresses
            .iter()
            .find(|address| can_reach(source, **address))
            .ok_or(nfsrdma_core::Error::Invalid { field: "upstream", reason })?;
        let socket = self.socket(*address, source, Port::Avoiding(&[]));
        socket.map(drop).map_err(|error| match (error.kind(), source) {
            (ErrorKind::PermissionDenied, _) => system(
                "take a privileged port for --resvport, which needs root or CAP_NET_BIND_SERVICE",
            )(error),
            (ErrorKind::AddrNotAvailable, Some(source)) => {
                nfsrdma_soft::Error::NotLocal(source.address).into()
            }
            _ => system("open a socket for the upstream")(error),
        })
    }

    /// The address to connect from for a client, unless the routing table is to choose.
    pub(super) fn source_for(&self, client: Option<Scoped>) -> Option<Scoped> {
        if self.identity == Identity::Transparent {
            return client;
        }
        let covering = self
            .sources
            .iter()
            .filter(|(network, _)| client.is_some_and(|one| network.contains(one)));
        let smallest = covering.max_by_key(|(network, _)| network.network.prefix_len());
        smallest.map(|(_, source)| *source).or(self.bind.map(|bind| Scoped::new(bind, self.zone)))
    }

    fn socket(
        &self,
        address: SocketAddr,
        source: Option<Scoped>,
        port: Port,
    ) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if self.identity == Identity::Transparent {
            make_transparent(&socket, address)?;
        }
        let any = match address {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let local = source.unwrap_or(Scoped::new(any, 0));
        let bind = |port| socket.bind(&local.with_port(port).into());
        match port {
            Port::Exactly(port) => {
                socket.set_reuse_address(true)?;
                bind(port)?;
            }
            Port::Avoiding(avoided) if self.reserved_port => {
                let in_use = |result: &io::Result<()>| {
                    result.as_ref().is_err_and(|e| e.kind() == ErrorKind::AddrInUse)
                };
                let mut ports: Vec<_> = RESERVED_PORTS.rev().collect();
                ports.sort_by_cached_key(|port| avoided.contains(port));
                let bound = ports.into_iter().map(bind).find(|result| !in_use(result));
                let exhausted =
                    || io::Error::new(ErrorKind::AddrInUse, "every privileged port is in use");
                bound.unwrap_or_else(|| Err(exhausted()))?;
            }
            Port::Avoiding(_) if source.is_some() => bind(0)?,
            // A port that `connect` chooses may be shared with other programs' connections, and then
            // cannot be bound when the client comes back. So `connect` chooses only if this fails.
            Port::Avoiding(_) => _ = bind(0),
        }
        // SO_REUSEADDR lets a reconnecting client reuse the port while this one is in TIME_WAIT.
        socket.set_reuse_address(true)?;
        Ok(socket)
    }

    /// Starts to connect, without waiting.
    pub(super) fn dial(
        &self,
        address: SocketAddr,
        source: Option<Scoped>,
        port: Port,
    ) -> io::Result<TcpStream> {
        let socket = self.socket(address, source, port)?;
        socket.set_nonblocking(true)?;
        match socket.connect(&address.into()) {
            Err(error)
                if error.kind() == ErrorKind::AddrNotAvailable && has_route(address, source) =>
            {
                Err(io::Error::new(ErrorKind::AddrInUse, "every local port is in use"))
            }
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(TcpStream::from_std(socket.into())),
        }
    }

    /// Starts a client's new connection with whatever says who the client is.
    pub(super) fn introduce(&self, stream: &mut TcpStream, client: SocketAddr) -> io::Result<()> {
        if self.identity != Identity::ProxyProtocol {
            return Ok(());
        }
        // The port is ours. Unlike the client's CM port, it stays when the client reconnects, as a
        // reply cache needs, and it is privileged only with --resvport.
        let client = SocketAddr::new(client.ip().to_canonical(), stream.local_addr()?.port());
        // The send buffer is empty, so this does not block.
        stream.write_all(&proxy_header(client, stream.peer_addr()?))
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

pub(super) fn can_reach(source: Option<Scoped>, address: SocketAddr) -> bool {
    source.is_none_or(|source| source.address.is_ipv4() == address.is_ipv4())
}

/// `connect` fails with EADDRNOTAVAIL both when the local ports have run out and when there is no
/// source address. A UDP socket, which has ports of its own, tells the two apart.
fn has_route(address: SocketAddr, source: Option<Scoped>) -> bool {
    let zone = Scoped::from(address).zone.max(source.map_or(0, |source| source.zone));
    nfsrdma_soft::path_to_scoped(address.ip(), source.map(|source| source.address), zone).is_ok()
}
