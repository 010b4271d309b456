//! Which program on this machine has which port of the connection manager.
//!
//! Each process has a loopback address of its own, yet a client that asks for 127.0.0.1 has to
//! find its server. So a bound port is a name in the abstract namespace of Unix sockets. That is
//! private to the network namespace, needs no file, and ends with its process.

use crate::address::{Address, loopbacks};
use crate::refusal::{Refusal, Result};
use crate::settings::SETTINGS;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// A port, held until this is dropped.
pub struct Claim {
    pub port: u16,
    names: Vec<UnixDatagram>,
}

fn name(port: u16, owner: Option<IpAddr>) -> io::Result<SocketAddr> {
    let owner = owner.map_or("*".into(), |ip| ip.to_string());
    SocketAddr::from_abstract_name(format!("nfsrdma/{port}/{owner}"))
}

pub fn ephemeral_port() -> u16 {
    fastrand::u16(49_152..)
}

impl Claim {
    /// Claims `port`, or for 0 any. Programs without `--addr` share one set of ports.
    pub fn new(own: &Address, port: u16) -> Result<Self> {
        let claim = |port| {
            let owners =
                SETTINGS.address.is_none().then_some(None).into_iter().chain([Some(own.ip)]);
            let names = owners.map(|owner| UnixDatagram::bind_addr(&name(port, owner)?));
            Ok(Self { port, names: names.collect::<io::Result<_>>()? })
        };
        let claimed = match port {
            0 => (0..64)
                .fold(claim(ephemeral_port()), |got, _| got.or_else(|_| claim(ephemeral_port()))),
            _ => claim(port),
        };
        claimed.map_err(|error: io::Error| Refusal::system(&error, "the port cannot be bound"))
    }

    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.names.iter().map(AsRawFd::as_raw_fd)
    }
}

/// The address of the program that has `port`: `wanted` if it does, or else any on loopback.
pub fn find(port: u16, wanted: IpAddr) -> Option<IpAddr> {
    let probe = UnixDatagram::unbound().ok()?;
    let has_it =
        |ip: &IpAddr| name(port, Some(*ip)).and_then(|name| probe.connect_addr(&name)).is_ok();
    [wanted].into_iter().chain(loopbacks()).find(has_it)
}
