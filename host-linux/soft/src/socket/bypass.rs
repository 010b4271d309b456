//! Sending from the port of a socket whose send buffer does not drain.
//!
//! A packet stays charged to its socket until it leaves the machine. One for a neighbour that does
//! not answer ARP waits for 3 s, so a few vanished peers fill any send buffer, and nothing gives
//! that space back. A new socket has a buffer of its own. It lives for one system call, and the
//! kernel's limits for each neighbour and each link bound the packets that it leaves behind.

use super::sender::Sender;
use crate::Scoped;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

// A socket that is bound to a multicast address takes no unicast packet away from the full one, and
// can still send from any address of this machine. No group is joined, and nothing is sent to one.
const GROUP_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(239, 255, 47, 91));
const GROUP_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xff15, 0, 0, 0, 0, 0, 0, 0x4791));

/// Opens a socket that has the port of `full`, for packets to addresses of the family of `peer`.
pub(super) fn open(full: &Sender, peer: IpAddr) -> io::Result<Sender> {
    let group = if peer.is_ipv4() { GROUP_V4 } else { GROUP_V6 };
    let mut bypass = Sender::new(SocketAddr::new(group, full.address.port()))?;
    bypass.zone = Scoped::from(full.address).zone;
    bypass.socket.set_reuse_port(true)?;
    // A wildcard address includes the group, so both sockets must agree to share the port. Unlike
    // SO_REUSEADDR, this option lets no other user in meanwhile.
    let must_share = full.address.ip().is_unspecified() && !full.socket.reuse_port()?;
    if must_share {
        full.socket.set_reuse_port(true)?;
    }
    let bound = bypass.bind();
    if must_share {
        full.socket.set_reuse_port(false)?;
    }
    bound.map(|()| bypass)
}
