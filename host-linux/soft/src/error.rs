//! Why a device could not be opened or run. Each message names the cause and the remedy.

use crate::Scoped;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

/// A failure of the host, as opposed to one of the protocol.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something else has the UDP port.
    #[error(
        "UDP port {} on {} is taken, and RoCE needs it. Another nfsrdma or the kernel's Soft-RoCE \
         may have it: find out with `ss -ulpn 'sport = :{}'` and `rdma link`, and stop that one or \
         use another local address",
        .0.port(), .0.ip(), .0.port()
    )]
    PortTaken(SocketAddr),
    /// The address is not one of this machine's.
    #[error("{0} is not an address of this machine: choose one that `ip address` lists")]
    NotLocal(IpAddr),
    /// The kernel has no route to the peer.
    #[error("there is no route to {0} ({1}): check the address, and `ip route get {0}`")]
    NoRoute(IpAddr, io::Error),
    /// The link cannot carry even the smallest packets.
    #[error("the MTU towards {0} is {1}, and RoCE needs 352: raise it with `ip link set`")]
    LinkTooSmall(IpAddr, u32),
    /// The capture file could not be written.
    #[error("cannot write the capture file {0:?}: {1}")]
    Capture(PathBuf, io::Error),
    /// A system call failed.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
    /// An IPv6 link-local address was given without its zone.
    #[error("{0} is link-local, so it needs a zone: add its interface, as in {0}%eth0")]
    NoZone(IpAddr),
    /// Other processes of this user share the UDP port, and this device could not join them.
    #[error("cannot share UDP port {} on {} with this user's other processes: {}", .0.port(), .0.ip(), .1)]
    NotShared(SocketAddr, String),
    /// Another device that shares the address has this port of the connection manager.
    #[error(
        "RDMA port {} on {} is taken by another nfsrdma of this user: stop that one, or use another port",
        .0.port(), .0.ip()
    )]
    CmPortTaken(SocketAddr),
}

impl Error {
    /// The socket address, unless it is link-local and `zone` is 0.
    pub(crate) fn require_zone(address: IpAddr, zone: u32, port: u16) -> Result<SocketAddr, Self> {
        if Scoped::needs_zone(address) && zone == 0 {
            return Err(Self::NoZone(address));
        }
        Ok(Scoped::new(address, zone).with_port(port))
    }

    pub(crate) fn binding(address: SocketAddr, error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::AddrInUse => Self::PortTaken(address),
            io::ErrorKind::AddrNotAvailable => Self::NotLocal(address.ip()),
            _ if error.raw_os_error() == Some(libc::ENODEV) => Self::NotLocal(address.ip()),
            _ => Self::System("open a UDP socket", error),
        }
    }
}
