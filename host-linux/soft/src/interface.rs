//! Asks the kernel about the interface that has an address.

use crate::{Error, Scoped};
use nfsrdma_core::Mtu;
use std::io;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::AsRawFd;

/// A network interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("interface", "netdev"))]
pub struct Link {
    /// Its index.
    pub index: u32,
    /// The largest path MTU that fits it.
    pub mtu: Mtu,
}

/// The interface that has the address `local`.
#[doc(alias("interface_of", "netdev"))]
pub fn link_of(local: IpAddr) -> Result<Link, Error> {
    link_of_scoped(local, 0)
}

/// The index of the first interface that has the link-local address `local`.
pub fn zone_of(local: IpAddr) -> Option<u32> {
    if_addrs::get_if_addrs().ok()?.iter().find(|interface| interface.ip() == local)?.index
}

/// The addresses of the interface that is called `name`, with IPv4 first. Link-local ones are left
/// out unless it has no others, since every interface has one, and it may not be usable yet.
pub fn addresses_of(name: &str) -> io::Result<Vec<Scoped>> {
    let interfaces = if_addrs::get_if_addrs()?;
    let named = interfaces.iter().filter(|interface| interface.name == name);
    let mut all: Vec<_> = named.map(|own| Scoped::new(own.ip(), own.index.unwrap_or(0))).collect();
    all.sort_by_key(|own| own.address.is_ipv6());
    if !all.iter().all(|own| Scoped::needs_zone(own.address)) {
        all.retain(|own| !Scoped::needs_zone(own.address));
    }
    Ok(all)
}

/// Like [`link_of`], where `zone` is the interface index if `local` is IPv6 link-local.
pub fn link_of_scoped(local: IpAddr, zone: u32) -> Result<Link, Error> {
    let address = Error::require_zone(local, zone, 0)?;
    let system = |error| Error::System("list the network interfaces", error);
    let has_it = |own: IpAddr| own == local || own.is_loopback() && local.is_loopback();
    let in_zone = |index| !Scoped::needs_zone(local) || index == Some(zone);
    let mut interfaces = if_addrs::get_if_addrs().map_err(system)?.into_iter();
    let interface = interfaces
        .find(|interface| has_it(interface.ip()) && in_zone(interface.index))
        .ok_or(Error::NotLocal(local))?;
    let socket = UdpSocket::bind(address).map_err(|error| Error::binding(address, error))?;
    // SAFETY: all zeros is a valid `ifreq`, and `request` outlives the ioctl. SIOCGIFMTU reads its
    // name and on success sets `ifru_mtu`, the only member of the union that is read.
    let bytes = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        for (to, from) in request.ifr_name.iter_mut().zip(interface.name.bytes()) {
            *to = from as _;
        }
        if libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut request) != 0 {
            return Err(system(io::Error::last_os_error()));
        }
        request.ifr_ifru.ifru_mtu as u32
    };
    let mtu = Mtu::for_link(bytes).ok_or(Error::LinkTooSmall(local, bytes))?;
    Ok(Link { index: interface.index.unwrap_or(0), mtu })
}
