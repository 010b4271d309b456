//! Addresses as people type them.

use crate::failure::Failure;
use nfsrdma_rpc::IpNet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

/// `HOST`, `HOST:PORT`, `[IPV6]`, `[IPV6]:PORT` or a bare IPv6 address.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    host: String,
    port: Option<u16>,
}

impl FromStr for HostPort {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.contains('%') {
            return Err(
                "addresses with a zone are not supported: use a global or unique local address",
            );
        }
        let (host, port) = match text.strip_prefix('[').map(|rest| rest.split_once(']')) {
            Some(Some((host, ""))) => (host, None),
            Some(Some((host, port))) => {
                (host, Some(port.strip_prefix(':').ok_or("write [ADDRESS]:PORT")?))
            }
            Some(None) => return Err("the ] is missing"),
            None if text.parse::<Ipv6Addr>().is_ok() => (text, None),
            None if text.matches(':').count() > 1 => {
                return Err("write an IPv6 address with a port as [ADDRESS]:PORT");
            }
            None => text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
        };
        if host.is_empty() {
            return Err("the address is missing; 0.0.0.0 or [::] listens on all");
        }
        let number = |port: &str| {
            port.parse().ok().filter(|port| *port != 0).ok_or("a port is a number from 1 to 65535")
        };
        Ok(Self { host: host.into(), port: port.map(number).transpose()? })
    }
}

impl HostPort {
    /// Every address of the host. There is at least one.
    pub fn resolve(&self, default_port: u16) -> Result<Vec<SocketAddr>, Failure> {
        let failed = |error| Failure::Resolve(self.host.clone(), error);
        let found = (self.host.as_str(), self.port.unwrap_or(default_port))
            .to_socket_addrs()
            .map_err(failed)?;
        let found: Vec<_> = found
            .map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()))
            .collect();
        if found.is_empty() {
            Err(failed(std::io::Error::other("it has no address")))
        } else {
            Ok(found)
        }
    }

    /// One address: of the family of `bind` if there is one, and else IPv4 by preference.
    pub fn resolve_one(
        &self,
        default_port: u16,
        bind: Option<IpAddr>,
    ) -> Result<SocketAddr, Failure> {
        let found = self.resolve(default_port)?;
        let preferred = found
            .iter()
            .find(|address| address.is_ipv4() == bind.is_none_or(|bind| bind.is_ipv4()));
        let mismatch = || std::io::Error::other("it has no address of the --bind address's family");
        let chosen = preferred.or(found.first().filter(|_| bind.is_none()));
        chosen.copied().ok_or_else(|| Failure::Resolve(self.host.clone(), mismatch()))
    }
}

/// A network, or one address.
pub fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    let single = || text.parse::<IpAddr>().ok().map(|address| address.to_canonical().into());
    text.parse()
        .ok()
        .or_else(single)
        .ok_or("write a network such as 192.0.2.0/24 or 2001:db8::/64, or one address")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_write_an_address_is_read() {
        for (text, expected) in [
            ("192.0.2.1", "192.0.2.1:20049"),
            (" 192.0.2.1:7 ", "192.0.2.1:7"),
            ("::1", "[::1]:20049"),
            ("2001:db8::1:2049", "[2001:db8::1:2049]:20049"),
            ("[::]", "[::]:20049"),
            ("[2001:db8::1]:7", "[2001:db8::1]:7"),
            ("::ffff:192.0.2.1", "192.0.2.1:20049"),
        ] {
            let address = text.parse::<HostPort>().unwrap().resolve_one(20049, None).unwrap();
            assert_eq!(address.to_string(), expected);
        }
    }

    #[test]
    fn a_wrong_address_is_refused() {
        for text in [
            "",
            ":20049",
            "a:",
            "a:0",
            "a:65536",
            "a:nfs",
            "[::1",
            "[::1]7",
            "::1:70000",
            "fe80::1%eth0",
        ] {
            assert!(text.parse::<HostPort>().is_err(), "{text}");
        }
        assert_eq!(network("192.0.2.7").unwrap().to_string(), "192.0.2.7/32");
        assert!(network("192.0.2.0/33").is_err() && network("*").is_err());
    }
}
