//! Addresses as people type them.

use crate::failure::Failure;
use nfsrdma_soft::Scoped;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

/// `HOST`, `HOST:PORT`, `[IPV6]`, `[IPV6]:PORT` or a bare IPv6 address. A link-local one has a zone,
/// as in `fe80::1%eth0`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    host: String,
    /// The host, if it is an address and not a name.
    address: Option<Scoped>,
    port: Option<u16>,
}

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = split_port(text.trim())?;
        if host.is_empty() {
            return Err("the address is missing; 0.0.0.0 or [::] listens on all".into());
        }
        let is_address = host.contains('%') || host.parse::<IpAddr>().is_ok();
        let address = is_address.then(|| host.parse()).transpose()?;
        let number = |port: &str| {
            port.parse().ok().filter(|port| *port != 0).ok_or("a port is a number from 1 to 65535")
        };
        Ok(Self { host: host.into(), address, port: port.map(number).transpose()? })
    }
}

fn split_port(text: &str) -> Result<(&str, Option<&str>), &'static str> {
    let (address, zone) = text.split_once('%').unwrap_or((text, ""));
    Ok(match text.strip_prefix('[').map(|rest| rest.split_once(']')) {
        Some(Some((host, ""))) => (host, None),
        Some(Some((host, port))) => {
            (host, Some(port.strip_prefix(':').ok_or("write [ADDRESS]:PORT")?))
        }
        Some(None) => return Err("the ] is missing"),
        // Linux would take `eth0:7` as a name of `eth0`, so the port would be lost.
        None if address.parse::<Ipv6Addr>().is_ok() && !zone.contains(':') => (text, None),
        None if text.matches(':').count() > 1 => {
            return Err("write an IPv6 address with a port as [ADDRESS]:PORT");
        }
        None => text.split_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
    })
}

impl HostPort {
    /// Parses one that has no default port.
    pub fn with_port(text: &str) -> Result<Self, String> {
        let parsed: Self = text.parse()?;
        parsed.port.ok_or("write the port too, as in 127.0.0.1:9049")?;
        Ok(parsed)
    }

    pub fn is_name(&self) -> bool {
        self.address.is_none()
    }

    /// Every address of the host. There is at least one.
    pub fn resolve(&self, default_port: u16) -> Result<Vec<SocketAddr>, Failure> {
        let failed = |error| Failure::Resolve(self.host.clone(), error);
        let port = self.port.unwrap_or(default_port);
        let mut found: Vec<_> = match self.address {
            Some(address) => vec![address.with_port(port)],
            None => (self.host.as_str(), port).to_socket_addrs().map_err(failed)?.collect(),
        };
        found.iter_mut().for_each(|address| address.set_ip(address.ip().to_canonical()));
        if found.is_empty() {
            Err(failed(std::io::Error::other("it has no address")))
        } else {
            Ok(found)
        }
    }

    /// The addresses that `bind` can reach, if there is one, with those of IPv4 first. There is at
    /// least one.
    pub fn resolve_for(
        &self,
        default_port: u16,
        bind: Option<IpAddr>,
    ) -> Result<Vec<SocketAddr>, Failure> {
        let mut found = self.resolve(default_port)?;
        found.retain(|address| bind.is_none_or(|bind| bind.is_ipv4() == address.is_ipv4()));
        found.sort_by_key(SocketAddr::is_ipv6);
        if found.is_empty() {
            let mismatch =
                std::io::Error::other("it has no address of the --bind address's family");
            return Err(Failure::Resolve(self.host.clone(), mismatch));
        }
        Ok(found)
    }

    /// The first of [`Self::resolve_for`].
    pub fn resolve_one(
        &self,
        default_port: u16,
        bind: Option<IpAddr>,
    ) -> Result<SocketAddr, Failure> {
        Ok(self.resolve_for(default_port, bind)?[0])
    }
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
            // Loopback has the index 1 in every network namespace.
            ("fe80::1%lo", "[fe80::1%1]:20049"),
            ("[FE80::1%1]", "[fe80::1%1]:20049"),
            ("[fe80::1%lo]:7", "[fe80::1%1]:7"),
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
            "fe80::1%lo:7",
            "fe80::1%nowhere",
            "::1%lo",
        ] {
            assert!(text.parse::<HostPort>().is_err(), "{text}");
        }
        for text in ["fe80::1", "[fe80::1]:7", "fe80::1%"] {
            assert!(text.parse::<HostPort>().unwrap_err().contains("needs a zone"), "{text}");
        }
    }
}
