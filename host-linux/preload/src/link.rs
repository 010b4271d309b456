//! The state of this machine's network interfaces.

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, netdevice, socket_with};
use std::os::fd::OwnedFd;

pub fn name(interface: u32) -> Option<String> {
    netdevice::index_to_name(std::os::unix::net::UnixDatagram::unbound().ok()?, interface).ok()
}

/// Whether the interface is up, has a carrier, and still has an address.
pub fn is_running(interface: u32) -> bool {
    let all = if_addrs::get_if_addrs().unwrap_or_default();
    all.iter().any(|one| one.index == Some(interface) && (one.is_oper_up() || one.is_loopback()))
}

/// A socket that gets a message at each change of an interface or of its addresses.
pub fn changes() -> Option<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None).ok()?;
    let groups = libc::RTMGRP_LINK | libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
    bind(&socket, &SocketAddrNetlink::new(0, groups as u32)).ok().map(|()| socket)
}
