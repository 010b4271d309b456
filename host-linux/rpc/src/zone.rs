//! Zones, which say what link an IPv6 link-local address or network is on.

use crate::{Error, IpNet};
use nfsrdma_soft::Scoped;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

/// A network that clients may come from, perhaps on one link only.
///
/// As text it is one address or `ADDRESS/LENGTH`. An IPv6 link-local one may have an interface's
/// name or index as its zone: `fe80::1%eth0`, `fe80::%eth0/64` or `fe80::/64%eth0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ScopedNet {
    /// The addresses.
    pub network: IpNet,
    /// The index of the interface that a link-local client has to be on, or 0 for any.
    #[doc(alias("scope_id", "ifindex"))]
    pub zone: u32,
}

impl ScopedNet {
    pub(crate) fn contains(&self, peer: Scoped) -> bool {
        unmapped(self.network).contains(&peer.address) && (self.zone == 0 || self.zone == peer.zone)
    }
}

/// Clients' addresses are compared in IPv4 form, so a network of IPv4-mapped ones has to be too.
fn unmapped(network: IpNet) -> IpNet {
    match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (address @ IpAddr::V4(_), Some(length)) => IpNet::new_assert(address, length),
        _ => network,
    }
}

impl From<IpNet> for ScopedNet {
    fn from(network: IpNet) -> Self {
        Self { network, zone: 0 }
    }
}

impl FromStr for ScopedNet {
    /// A message for the user.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (before, after) = text.split_once('%').unwrap_or((text, ""));
        // The length may come before the zone or after it.
        let (zone, length) = after.split_at(after.find('/').unwrap_or(after.len()));
        let plain = format!("{before}{length}");
        let single = || plain.parse().ok().map(|one: IpAddr| one.to_canonical().into());
        let network: IpNet = plain.parse().ok().or_else(single).ok_or_else(|| {
            format!(
                "{text:?} is no address or network: write one address, or a network such as \
                 192.0.2.0/24, 2001:db8::/64 or fe80::%eth0/64"
            )
        })?;
        let network = unmapped(network);
        if network.addr().to_canonical() != network.addr() {
            return Err(format!(
                "{text:?} is IPv4-mapped, so its length has to be from 96 to 128: write the IPv4 \
                 network, as in 192.0.2.0/24"
            ));
        }
        if !text.contains('%') {
            return Ok(network.into());
        }
        let Scoped { zone, .. } = format!("{}%{zone}", network.addr()).parse()?;
        Ok(Self { network, zone })
    }
}

impl fmt::Display for ScopedNet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let first = Scoped::new(self.network.network(), self.zone);
        write!(f, "{first}/{}", self.network.prefix_len())
    }
}

/// `address` in the form that devices take: an IPv4-mapped one as IPv4, and a link-local one with
/// its own zone, or else with `zone`. If both are given they have to agree.
pub(crate) fn with_zone(address: SocketAddr, zone: u32) -> Result<SocketAddr, Error> {
    let ip = address.ip().to_canonical();
    let zone = match (Scoped::from(address).zone, zone) {
        (0, 0) if Scoped::needs_zone(ip) => return Err(nfsrdma_soft::Error::NoZone(ip).into()),
        (zone, 0) | (0, zone) => zone,
        (own, other) if own == other => own,
        _ => {
            let reason = "the local address and the peer's are on different interfaces";
            return Err(nfsrdma_core::Error::Invalid { field: "zone", reason }.into());
        }
    };
    Ok(Scoped::new(ip, zone).with_port(address.port()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_with_a_zone_holds_only_the_clients_on_that_link() {
        let on = |zone| Scoped::new("fe80::7".parse().unwrap(), zone);
        // Loopback has the index 1 in every network namespace.
        for (text, shown, expected) in [
            ("fe80::7%lo", "fe80::7%lo/128", [true, false, false]),
            (" FE80::%1/64 ", "fe80::%lo/64", [true, false, false]),
            ("fe80::9/64%lo", "fe80::%lo/64", [true, false, false]),
            ("fe80::/10", "fe80::/10", [true; 3]),
            ("fe80::8%lo", "fe80::8%lo/128", [false; 3]),
            ("::ffff:192.0.2.7", "192.0.2.7/32", [false; 3]),
            ("::ffff:192.0.2.7/120", "192.0.2.0/24", [false; 3]),
        ] {
            let network: ScopedNet = text.parse().unwrap();
            assert_eq!(network.to_string(), shown);
            assert_eq!([1, 2, 0].map(|zone| network.contains(on(zone))), expected, "{text}");
        }
    }

    #[test]
    fn a_mapped_network_in_the_options_admits_its_ipv4_clients() {
        let mut options = crate::Options::new(&crate::Nfs);
        options.allow = Some(vec!["::ffff:192.0.2.0/120".parse().unwrap()]);
        let clients = ["192.0.2.9:1", "[::ffff:192.0.2.9]:1", "192.0.3.9:1"];
        assert_eq!(clients.map(|one| options.allows(one.parse().unwrap())), [true, true, false]);
    }

    #[test]
    fn a_wrong_network_is_refused_with_the_cause() {
        for (text, cause) in [
            ("192.0.2.0/33", "no address or network"),
            ("::ffff:192.0.2.0/24", "from 96 to 128"),
            ("*", "no address or network"),
            ("fe80::/64%lo/64", "no address or network"),
            ("fe80::%/64", "needs a zone"),
            ("fe80::%nowhere/64", "no interface \"nowhere\""),
            ("2001:db8::%lo/64", "takes no zone"),
        ] {
            let error = text.parse::<ScopedNet>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_link_local_address_needs_exactly_one_zone() {
        let outcome = |text: &str, zone| match with_zone(text.parse().unwrap(), zone) {
            Ok(address) => address.to_string(),
            Err(error) => error.to_string(),
        };
        for (text, zone) in [("[fe80::1%3]:7", 0), ("[fe80::1]:7", 3), ("[fe80::1%3]:7", 3)] {
            assert_eq!(outcome(text, zone), "[fe80::1%3]:7");
        }
        assert_eq!(outcome("[2001:db8::1%2]:7", 3), "[2001:db8::1]:7");
        assert!(outcome("[fe80::1]:7", 0).contains("needs a zone"));
        assert!(outcome("[fe80::1%2]:7", 3).contains("different interfaces"));
    }
}
