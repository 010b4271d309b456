//! Asks the kernel how it would reach a peer.

use crate::socket::get_option;
use crate::{Error, link_of_scoped};
use nfsrdma_core::Mtu;
use nfsrdma_core::wire::UDP_PORT;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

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
    let local = socket.connect(to).and_then(|()| socket.local_addr());
    let local = local.map_err(|error| Error::NoRoute(remote, error))?.ip();
    let (level, name) = if remote.is_ipv4() {
        (libc::IPPROTO_IP, libc::IP_MTU)
    } else {
        (libc::IPPROTO_IPV6, libc::IPV6_MTU)
    };
    let mtu = match get_option(&socket, level, name) {
        Ok([bytes]) => Mtu::for_link(bytes).ok_or(Error::LinkTooSmall(remote, bytes))?,
        // gVisor does not tell a route's MTU, so that of the interface stands in for it.
        Err(error)
            if matches!(error.raw_os_error(), Some(libc::ENOPROTOOPT | libc::EOPNOTSUPP)) =>
        {
            link_of_scoped(local, zone)?.mtu
        }
        Err(error) => return Err(Error::NoRoute(remote, error)),
    };
    Ok(Path { local, mtu })
}
