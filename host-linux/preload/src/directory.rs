//! Which program on this machine has which port of the connection manager.
//!
//! Processes that share an address claim their ports through the device. But a program that cannot
//! share has a loopback address of its own, and a client that asks for 127.0.0.1 has to find it too:
//! it may be another user's, of version 0.1.0, or under gVisor. So a port is also a name in the
//! abstract namespace of Unix sockets. That is private to the network namespace, needs no file, and
//! ends with its process.

use crate::address::{Address, canonical, loopbacks};
use crate::refusal::{Refusal, Result};
use crate::settings::SETTINGS;
use crate::space::Space;
use nfsrdma_core::wire::{Route, UDP_PORT};
use nfsrdma_soft::{Error, PortClaim, PortUse, Scope, Scoped, SoftDevice, link_of_scoped};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// How many ephemeral ports are tried.
const ATTEMPTS: usize = 64;

/// A port, held until this is dropped.
#[derive(Default)]
pub struct Claim {
    pub port: u16,
    pub space: Space,
    /// The addresses on which it is held.
    pub scopes: Vec<Scope>,
    names: Vec<UnixDatagram>,
    shared: PortClaim,
}

/// The socket name for a port. `role` says what its owner has done with it, and `set` is the
/// address whose port space it is in, or `None` for that of the programs without `--bind`.
fn name(role: &str, set: Option<Scoped>, port: u16) -> io::Result<SocketAddr> {
    let set = set.map_or("*".into(), |ip| ip.to_string());
    SocketAddr::from_abstract_name(format!("nfsrdma/{role}/{set}/{port}"))
}

fn role(purpose: PortUse) -> &'static str {
    match purpose {
        PortUse::Bound => "bound",
        PortUse::Listening => "listening",
        PortUse::BoundUdp => "bound-udp",
        PortUse::ListeningUdp => "listening-udp",
    }
}

fn take_name(role: &str, set: Option<Scoped>, port: u16) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&name(role, set, port)?)
}

fn ephemeral_port() -> u16 {
    fastrand::u16(49_152..)
}

/// The addresses on which a CM ID that is bound to `local` has its port.
pub fn scopes(own: &Address, local: Scoped, ipv6_only: bool) -> Vec<Scope> {
    let is_wildcard = local.address.is_unspecified();
    if SETTINGS.addresses.is_empty() || own.has(local) {
        let is_narrowed = is_wildcard && ipv6_only && local.address.is_ipv6();
        return vec![if is_narrowed { Scope::Ipv6 } else { local.into() }];
    }
    let all = own.all.iter().map(|own| own.scoped());
    let in_family = |own: &Scoped| {
        local.covers(*own) && !(ipv6_only && own.address.is_ipv4() != local.address.is_ipv4())
    };
    let of_family: Vec<_> = all.clone().filter(in_family).map(Scope::One).collect();
    // Programs bind 0.0.0.0 by default, even if the device has only IPv6.
    if of_family.is_empty() { all.map(Scope::One).collect() } else { of_family }
}

impl Claim {
    /// Claims `port`, or for 0 any.
    pub fn new(device: &SoftDevice, scopes: &[Scope], space: Space, port: u16) -> Result<Self> {
        if port != 0 {
            return Self::exactly(device, scopes, space, port);
        }
        let any = || Self::exactly(device, scopes, space, ephemeral_port());
        (1..ATTEMPTS).fold(any(), |claimed, _| claimed.or_else(|_| any()))
    }

    /// A port for an active CM ID. It takes no descriptor, and never fails, since it only names
    /// the CM ID to its peer.
    pub fn of_client(device: &SoftDevice, scopes: &[Scope], space: Space) -> Self {
        let free = (0..ATTEMPTS)
            .find_map(|_| Self::among_sharers(device, scopes, space, ephemeral_port()).ok());
        free.unwrap_or_else(|| Self { port: ephemeral_port(), space, ..Self::default() })
    }

    fn among_sharers(
        device: &SoftDevice,
        scopes: &[Scope],
        space: Space,
        port: u16,
    ) -> Result<Self> {
        let mut claim = Self { port, space, scopes: scopes.into(), ..Self::default() };
        claim.extend(device, space.bound()).map(|()| claim)
    }

    fn exactly(device: &SoftDevice, scopes: &[Scope], space: Space, port: u16) -> Result<Self> {
        let sharers_have_it =
            |others_only| device.is_claimed(Scope::All, port, space.bound(), others_only);
        let had_it = sharers_have_it(false);
        let mut claim = Self::among_sharers(device, scopes, space, port)?;
        match take_name(role(space.bound()), SETTINGS.addresses.first().copied(), port) {
            Ok(name) => claim.names.push(name),
            // The name is then that of a CM ID which has the port on other addresses.
            Err(error)
                if error.kind() == ErrorKind::AddrInUse && (had_it || sharers_have_it(true)) => {}
            Err(error) => return Err(Refusal::system(&error, "the port cannot be bound")),
        }
        Ok(claim)
    }

    fn extend(&mut self, device: &SoftDevice, purpose: PortUse) -> Result<()> {
        let mut scopes = self.scopes.iter();
        let extended = scopes.try_for_each(|scope| {
            device.extend_claim(&mut self.shared, *scope, self.port, purpose)
        });
        extended.map_err(|error| match error {
            Error::CmPortTaken(_) => Refusal::Plain(libc::EADDRINUSE, "the port cannot be bound"),
            error => Refusal::Setup(libc::EIO, error.to_string()),
        })
    }

    /// Announces that a program has its device at `ip`, and so will publish any port that it
    /// listens on.
    pub fn of_device(ip: Scoped) -> Option<Self> {
        Some(Self { names: vec![take_name("device", Some(ip), 0).ok()?], ..Self::default() })
    }

    /// Has the port's requests come here, and announces it so that clients can find it.
    pub fn publish(&mut self, device: &SoftDevice, own: &Address) -> Result<()> {
        for own in own.all {
            match take_name(role(self.space.listening()), Some(own.scoped()), self.port) {
                Ok(name) => self.names.push(name),
                Err(error) if error.kind() == ErrorKind::AddrInUse && device.is_shared() => {}
                Err(error) => return Err(Refusal::system(&error, "the port cannot be published")),
            }
        }
        self.extend(device, self.space.listening())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.names.iter().map(AsRawFd::as_raw_fd)
    }
}

fn is_taken(probe: &UnixDatagram, role: &str, ip: Scoped, port: u16) -> bool {
    name(role, Some(ip), port).and_then(|name| probe.connect_addr(&name)).is_ok()
}

/// The address and UDP port of the device at the far end of `route`.
fn far_device(route: &Route) -> std::net::SocketAddr {
    Scoped::new(route.remote, route.zone).with_port(route.remote_port)
}

/// Whether `route` leads to an address of this machine at which there is no device.
pub fn is_vacant(own: &Address, route: &Route) -> bool {
    let is_ours = own.has(far_device(route).into()) && route.remote_port == own.port;
    // With `ip_nonlocal_bind`, any address can be bound.
    !is_ours
        && UdpSocket::bind(far_device(route)).is_ok()
        && link_of_scoped(route.remote, route.zone).is_ok()
}

/// Whether the server at `port` of the device that `route` leads to may be a program that has yet
/// to listen. It is not if something else has that address: another machine, Soft-RoCE or a gateway.
pub fn may_listen_soon(
    device: &SoftDevice,
    own: &Address,
    route: &Route,
    space: Space,
    port: u16,
) -> bool {
    let (Ok(probe), ip) = (UnixDatagram::unbound(), Scoped::from(far_device(route))) else {
        return false;
    };
    if is_taken(&probe, role(space.listening()), ip, port) {
        false
    } else if own.has(ip) && route.remote_port == own.port {
        !device.is_claimed(Scope::All, port, space.listening(), false)
    } else {
        is_taken(&probe, "device", ip, 0)
    }
}

/// The address of the program that listens on `port`: `wanted` if it does, or else any on loopback.
fn find(space: Space, port: u16, wanted: IpAddr) -> Option<IpAddr> {
    let probe = UnixDatagram::unbound().ok()?;
    let listens =
        |ip: &IpAddr| is_taken(&probe, role(space.listening()), Scoped::new(*ip, 0), port);
    [wanted].into_iter().chain(loopbacks()).find(listens)
}

/// The route from `local` to the listener at `peer`. On this machine it is whichever program has the
/// port, and failing that whatever has port 4791 of the address, such as a gateway.
pub fn route(
    device: &SoftDevice,
    own: &Address,
    local: Option<Scoped>,
    space: Space,
    peer: std::net::SocketAddr,
) -> Result<Route> {
    let scoped @ Scoped { address: ip, .. } = canonical(peer);
    let first = own.first().ip;
    let to = |ip| own.route(None, Scoped::new(ip, 0));
    if !own.is_on_loopback() {
        let means_us = ip.is_unspecified() || ip.is_loopback() && !own.has(scoped);
        return own.route(local, if means_us { own.first().scoped() } else { scoped });
    }
    if !own.answers_to(scoped) {
        return to(ip);
    }
    let wanted = if ip.is_loopback() && ip.is_ipv4() == first.is_ipv4() { ip } else { first };
    // A program with `--bind` has its ports only at its own address, and so do its neighbours.
    let asked = if SETTINGS.addresses.is_empty() { scoped } else { Scoped::new(wanted, 0) };
    let is_direct = wanted != first && !is_vacant(own, &to(wanted)?);
    if !is_direct && device.is_claimed(asked.into(), peer.port(), space.listening(), false) {
        return to(first);
    }
    if let Some(program) = find(space, peer.port(), wanted) {
        return to(program);
    }
    let mut route = to(wanted)?;
    if wanted != first || ip == first {
        route.remote_port = UDP_PORT;
    }
    // Our own device rejects the request at once, where a vacant address would never answer it.
    if is_vacant(own, &route) { to(first) } else { Ok(route) }
}
