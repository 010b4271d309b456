//! Asks the kernel which addresses have sockets on a UDP port. Only a wildcard that meets other
//! groups needs that.

use crate::Scoped;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

/// The address of each socket on `port`, without its zone.
pub(super) fn sockets_on(port: u16) -> io::Result<Vec<SocketAddr>> {
    let ipv4 = std::fs::read_to_string("/proc/thread-self/net/udp")?;
    let ipv6 = match std::fs::read_to_string("/proc/thread-self/net/udp6") {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read?,
    };
    let sockets = ipv4.lines().chain(ipv6.lines()).filter_map(parse);
    Ok(sockets.filter(|bound| bound.port() == port && !bound.ip().is_multicast()).collect())
}

/// The second field is the address in words of 32 bits, as this machine reads them, and the port.
fn parse(line: &str) -> Option<SocketAddr> {
    let (address, port) = line.split_whitespace().nth(1)?.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let address = match address.len() {
        8 => IpAddr::from(word(0)?),
        _ => IpAddr::from(
            <[u8; 16]>::try_from([word(0)?, word(8)?, word(16)?, word(24)?].concat()).ok()?,
        ),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?).into())
}

/// The addresses within `wildcard` that have sockets of their own. A link-local one comes with
/// each zone in which this machine has it.
pub(super) fn narrower_than(wildcard: SocketAddr) -> io::Result<Vec<Vec<SocketAddr>>> {
    let mut narrower = sockets_on(wildcard.port())?;
    narrower.retain(|bound| *bound != wildcard && Scoped::from(wildcard).covers((*bound).into()));
    narrower.sort();
    narrower.dedup();
    let interfaces = if_addrs::get_if_addrs()?;
    let with_zones = |bound: SocketAddr| {
        if !Scoped::needs_zone(bound.ip()) {
            return vec![bound];
        }
        let zones =
            interfaces.iter().filter(|own| own.ip() == bound.ip()).flat_map(|own| own.index);
        zones.map(|zone| Scoped::new(bound.ip(), zone).with_port(bound.port())).collect()
    };
    Ok(narrower.into_iter().map(with_zones).collect())
}
