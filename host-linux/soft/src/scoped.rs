//! IP addresses with a zone, which says what link an IPv6 link-local address is on.

use std::ffi::{CStr, CString};
use std::fmt;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::str::FromStr;

/// An IP address and its zone. As text it is `ADDRESS` or `ADDRESS%ZONE`, where the zone is an
/// interface's name or index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scoped {
    /// The address.
    pub address: IpAddr,
    /// The index of the interface if the address is IPv6 link-local, and else 0.
    pub zone: u32,
}

impl Scoped {
    /// Keeps `zone` only if `address` needs one.
    pub fn new(address: IpAddr, zone: u32) -> Self {
        Self { address, zone: if Self::needs_zone(address) { zone } else { 0 } }
    }

    /// Whether `address` is IPv6 link-local, and so means nothing without a zone.
    pub fn needs_zone(address: IpAddr) -> bool {
        matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
    }

    /// Whether a socket that is bound to this address takes the packets for `other`. `::` takes
    /// both families, and a zone of 0 matches any.
    pub fn covers(self, other: Self) -> bool {
        if self.address.is_unspecified() {
            return self.address.is_ipv6() || other.address.is_ipv4();
        }
        self.address == other.address && (self.zone == other.zone || other.zone == 0)
    }

    /// The socket address, whose scope ID is the zone.
    pub fn with_port(self, port: u16) -> SocketAddr {
        match self.address {
            IpAddr::V4(v4) => (v4, port).into(),
            IpAddr::V6(v6) => SocketAddrV6::new(v6, port, 0, self.zone).into(),
        }
    }
}

impl From<SocketAddr> for Scoped {
    fn from(address: SocketAddr) -> Self {
        match address {
            SocketAddr::V4(_) => Self::new(address.ip(), 0),
            SocketAddr::V6(v6) => Self::new(address.ip(), v6.scope_id()),
        }
    }
}

impl FromStr for Scoped {
    /// A message for the user.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (address, zone) = match text.split_once('%') {
            Some((address, zone)) => (address, Some(zone)),
            None => (text, None),
        };
        let address = address.parse().map_err(|_| format!("{address:?} is not an IP address"))?;
        match (Self::needs_zone(address), zone) {
            (false, None) => Ok(Self { address, zone: 0 }),
            (false, Some(_)) => {
                Err(format!("{address} takes no zone: only an IPv6 link-local address has one"))
            }
            (true, None | Some("")) => Err(crate::Error::NoZone(address).to_string()),
            (true, Some(zone)) => {
                let by_index =
                    || zone.parse().ok().filter(|index| interface_name(*index).is_some());
                let zone = interface_index(zone).or_else(by_index).ok_or_else(|| {
                    format!("there is no interface {zone:?}: choose one that `ip link` lists")
                })?;
                Ok(Self { address, zone })
            }
        }
    }
}

impl fmt::Display for Scoped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, zone } = *self;
        if zone == 0 {
            return address.fmt(f);
        }
        match interface_name(zone) {
            Some(name) => write!(f, "{address}%{name}"),
            None => write!(f, "{address}%{zone}"),
        }
    }
}

fn interface_index(name: &str) -> Option<u32> {
    let name = CString::new(name).ok()?;
    // SAFETY: `name` ends in a NUL, and outlives the call.
    Some(unsafe { libc::if_nametoindex(name.as_ptr()) }).filter(|index| *index != 0)
}

fn interface_name(index: u32) -> Option<String> {
    let mut name = [0u8; libc::IF_NAMESIZE];
    // SAFETY: `name` has the IF_NAMESIZE bytes that `if_indextoname` may write.
    if unsafe { libc::if_indextoname(index, name.as_mut_ptr().cast()) }.is_null() {
        return None;
    }
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_is_read_by_name_or_index_and_shown_by_name() {
        // Loopback has the index 1 in every network namespace.
        for text in ["fe80::1%lo", "fe80::1%1", " FE80:0::1%lo\n"] {
            let scoped: Scoped = text.parse().unwrap();
            assert_eq!(scoped.to_string(), "fe80::1%lo");
            assert_eq!(scoped.with_port(7).to_string(), "[fe80::1%1]:7");
            assert_eq!(Scoped::from(scoped.with_port(7)), scoped);
        }
        for text in ["192.0.2.1", "169.254.0.1", "2001:db8::1", "::"] {
            let scoped: Scoped = text.parse().unwrap();
            assert_eq!(scoped, Scoped::new(scoped.address, 1));
            assert_eq!(scoped.to_string(), text);
        }
    }

    #[test]
    fn a_missing_unknown_or_needless_zone_is_named() {
        for (text, expected) in [
            ("fe80::1", "needs a zone"),
            ("fe80::1%", "needs a zone"),
            ("fe80::1%0", "no interface \"0\""),
            ("fe80::1%4000000000", "no interface"),
            ("fe80::1%no\0such", "no interface \"no\\0such\""),
            ("2001:db8::1%lo", "takes no zone"),
            ("192.0.2.1%lo", "takes no zone"),
            ("host%lo", "\"host\" is not an IP address"),
        ] {
            let error = text.parse::<Scoped>().unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
