//! Which program on this machine has which port of the connection manager.
//!
//! Each process has a loopback address of its own, yet a client that asks for 127.0.0.1 has to
//! find its server. So a bound port is a name in the abstract namespace of Unix sockets. That is
//! private to the network namespace, needs no file, and ends with its process.

use crate::address::{Address, canonical, loopbacks};
use crate::refusal::{Refusal, Result};
use crate::settings::SETTINGS;
use nfsrdma_core::wire::{Route, UDP_PORT};
use nfsrdma_soft::Scoped;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// A port, held until this is dropped.
pub struct Claim {
    pub port: u16,
    names: Vec<UnixDatagram>,
}

/// The socket name for a port. `role` says what its owner has done with it, and `set` is the
/// address whose port space it is in, or `None` for the shared one.
fn name(role: &str, set: Option<Scoped>, port: u16) -> io::Result<SocketAddr> {
    let set = set.map_or("*".into(), |ip| ip.to_string());
    SocketAddr::from_abstract_name(format!("nfsrdma/{role}/{set}/{port}"))
}

pub fn ephemeral_port() -> u16 {
    fastrand::u16(49_152..)
}

impl Claim {
    /// Claims `port`, or for 0 any. Programs without `--bind` share one set of ports.
    pub fn new(port: u16) -> Result<Self> {
        let claim = |port| {
            let name = UnixDatagram::bind_addr(&name("bound", SETTINGS.address, port)?)?;
            Ok(Self { port, names: vec![name] })
        };
        let any = || claim(ephemeral_port());
        let claimed = if port == 0 {
            (0..64).fold(any(), |got, _| got.or_else(|_| any()))
        } else {
            claim(port)
        };
        claimed.map_err(|error: io::Error| Refusal::system(&error, "the port cannot be bound"))
    }

    /// Announces that a program has its device at `ip`, and so will publish any port that it
    /// listens on.
    pub fn of_device(ip: Scoped) -> Option<Self> {
        let name = UnixDatagram::bind_addr(&name("device", Some(ip), 0).ok()?).ok()?;
        Some(Self { port: 0, names: vec![name] })
    }

    /// Announces that the port is listening at `ip`, so that clients can find it.
    pub fn publish(&mut self, ip: Scoped) -> Result<()> {
        let name =
            name("listening", Some(ip), self.port).and_then(|name| UnixDatagram::bind_addr(&name));
        self.names
            .push(name.map_err(|error| Refusal::system(&error, "the port cannot be published"))?);
        Ok(())
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.names.iter().map(AsRawFd::as_raw_fd)
    }
}

fn is_taken(probe: &UnixDatagram, role: &str, ip: Scoped, port: u16) -> bool {
    name(role, Some(ip), port).and_then(|name| probe.connect_addr(&name)).is_ok()
}

/// Whether the server at `port` of the device at `device` may be a program that has yet to listen.
/// It is not if something else has that address: another machine, Soft-RoCE or a gateway.
pub fn may_listen_soon(device: std::net::SocketAddr, port: u16) -> bool {
    let (Ok(probe), ip) = (UnixDatagram::unbound(), Scoped::from(device)) else { return false };
    let is_vacant = || device.ip().is_loopback() && UdpSocket::bind(device).is_ok();
    !is_taken(&probe, "listening", ip, port) && (is_taken(&probe, "device", ip, 0) || is_vacant())
}

/// The address of the program that listens on `port`: `wanted` if it does, or else any on loopback.
fn find(port: u16, wanted: IpAddr) -> Option<IpAddr> {
    let probe = UnixDatagram::unbound().ok()?;
    let listens = |ip: &IpAddr| is_taken(&probe, "listening", Scoped::new(*ip, 0), port);
    [wanted].into_iter().chain(loopbacks()).find(listens)
}

/// The route to the listener at `peer`. On this machine it is whichever program has the port, and
/// failing that whatever has port 4791 of the address, such as a gateway.
pub fn route(own: &Address, peer: std::net::SocketAddr) -> Result<Route> {
    let scoped @ Scoped { address: ip, zone } = canonical(peer);
    if !own.ip.is_loopback() {
        if zone != 0 && zone != own.interface {
            let why = format!(
                "the device is at {}, which is not on the link of {scoped}: see `nfsrdma run --bind`",
                own.scoped()
            );
            return Err(Refusal::Setup(libc::ENETUNREACH, why));
        }
        return own.route(if ip.is_loopback() || ip.is_unspecified() { own.ip } else { ip });
    }
    if !own.answers_to(scoped) {
        return own.route(ip);
    }
    let wanted = if ip.is_loopback() && ip.is_ipv4() == own.ip.is_ipv4() { ip } else { own.ip };
    match find(peer.port(), wanted) {
        Some(program) => own.route(program),
        None if wanted == own.ip && ip != own.ip => own.route(wanted),
        None => {
            let mut route = own.route(wanted)?;
            route.remote_port = UDP_PORT;
            Ok(route)
        }
    }
}
