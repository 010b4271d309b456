//! The zones of IPv6 link-local addresses.

use std::net::{IpAddr, SocketAddr};

pub(crate) fn is_link_local(address: IpAddr) -> bool {
    matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

/// The scope ID, or 0 for IPv4.
pub(crate) fn zone_of(address: SocketAddr) -> u32 {
    if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 }
}

/// `address` with `zone` if it is link-local, and as IPv4 if it is IPv4-mapped.
pub(crate) fn in_zone(address: SocketAddr, zone: u32) -> SocketAddr {
    let mut address = SocketAddr::new(address.ip().to_canonical(), address.port());
    if let SocketAddr::V6(address) = &mut address
        && address.ip().is_unicast_link_local()
    {
        address.set_scope_id(zone);
    }
    address
}
