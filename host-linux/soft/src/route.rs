//! Asks the kernel how it would reach a peer.

use crate::Error;
use nfsrdma_core::Mtu;
use nfsrdma_core::wire::UDP_PORT;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;

/// The route to a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The address that packets leave from.
    pub local: IpAddr,
    /// The largest path MTU that fits, as far as this machine knows.
    pub mtu: Mtu,
}

/// The route to `remote`, from `local` or else the address that the kernel picks. It sends nothing.
#[doc(alias("route", "resolve_route"))]
pub fn path_to(remote: IpAddr, local: Option<IpAddr>) -> Result<Path, Error> {
    path_to_scoped(remote, local, 0)
}

/// Like [`path_to`], where `zone` is the interface index for whichever address is IPv6 link-local.
pub fn path_to_scoped(remote: IpAddr, local: Option<IpAddr>, zone: u32) -> Result<Path, Error> {
    let to = Error::require_zone(remote, zone, UDP_PORT)?;
    let any =
        if remote.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let from = local.filter(|local| !local.is_unspecified()).unwrap_or(any);
    let from = Error::require_zone(from, zone, 0)?;
    let socket = UdpSocket::bind(from).map_err(|error| Error::binding(from, error))?;
    let (local, link) = socket
        .connect(to)
        .and_then(|()| Ok((socket.local_addr()?.ip(), link_mtu(&socket, remote)?)))
        .map_err(|error| Error::NoRoute(remote, error))?;
    Ok(Path { local, mtu: Mtu::for_link(link).ok_or(Error::LinkTooSmall(remote, link))? })
}

fn link_mtu(socket: &UdpSocket, remote: IpAddr) -> io::Result<u32> {
    let (level, name) = if remote.is_ipv4() {
        (libc::IPPROTO_IP, libc::IP_MTU)
    } else {
        (libc::IPPROTO_IPV6, libc::IPV6_MTU)
    };
    let mut mtu = 0u32;
    let mut len = size_of::<u32>() as libc::socklen_t;
    // SAFETY: the pointer and length describe `mtu`, which outlives the call.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut mtu).cast(), &mut len)
    };
    if result == 0 { Ok(mtu) } else { Err(io::Error::last_os_error()) }
}
