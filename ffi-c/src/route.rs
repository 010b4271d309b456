//! The path to a peer, and the IP header fields that go with it.

use crate::ranges::{byte, udp_port};
use crate::result::{Outcome, valid};
use core::net::{IpAddr, Ipv6Addr};
use nfsrdma_core::wire::{Envelope, Route, gid};

/// The two ends of a path: the address vector. It is part of other structs, so it never grows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct nfsrdma_route {
    /// Our address.
    pub local: [u8; 16],
    /// The peer's address.
    pub remote: [u8; 16],
    /// The peer's UDP port, or 0 for 4791.
    pub remote_port: u32,
    /// Must be 0.
    pub reserved: u32,
}

/// What a path or a packet has besides its addresses and ports. The ICRC does not cover these
/// fields, and 0 is the default for each. It is part of other structs, so it never grows.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct nfsrdma_ip_fields {
    /// The IPv4 TOS or IPv6 traffic class: the DSCP in bits 7-2, and ECN in bits 1-0.
    pub traffic_class: u32,
    /// The IPv4 TTL or IPv6 hop limit, or 0 for 64.
    pub hop_limit: u32,
    /// The IPv6 flow label, of 20 bits. In a path of either family, one that is not 0 also chooses
    /// among the device's `source_ports`.
    pub flow_label: u32,
    /// The host's number for the link of IPv6 link-local addresses, such as `sin6_scope_id`. It is 0
    /// for other addresses, and on a host that has only one link.
    pub zone: u32,
}

pub(crate) fn address(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

impl nfsrdma_route {
    pub(crate) fn to_core(self, ip: nfsrdma_ip_fields) -> Outcome<Route> {
        valid((self.reserved == 0).then_some(()), "route")?;
        let mut route = Route::new(address(self.local), address(self.remote));
        route.remote_port = udp_port(self.remote_port)?;
        route.traffic_class = ip.traffic_class()?;
        route.hop_limit = ip.hop_limit()?.unwrap_or(route.hop_limit);
        route.flow_label = ip.flow_label()?;
        route.zone = ip.zone;
        Ok(route)
    }

    pub(crate) fn from_core(route: Route) -> Self {
        Self {
            local: gid(route.local),
            remote: gid(route.remote),
            remote_port: route.remote_port.into(),
            reserved: 0,
        }
    }
}

impl nfsrdma_ip_fields {
    pub(crate) fn traffic_class(&self) -> Outcome<u8> {
        byte(self.traffic_class, "traffic_class")
    }

    /// `None` stands for the default.
    pub(crate) fn hop_limit(&self) -> Outcome<Option<u8>> {
        Ok(Some(byte(self.hop_limit, "hop_limit")?).filter(|limit| *limit != 0))
    }

    pub(crate) fn flow_label(&self) -> Outcome<u32> {
        valid(Some(self.flow_label).filter(|label| label >> 20 == 0), "flow_label")
    }

    pub(crate) fn of_route(route: Route) -> Self {
        let Route { traffic_class, hop_limit, flow_label, zone, .. } = route;
        Self { traffic_class: traffic_class.into(), hop_limit: hop_limit.into(), flow_label, zone }
    }

    pub(crate) fn of_envelope(envelope: &Envelope) -> Self {
        let &Envelope { traffic_class, hop_limit, flow_label, zone, .. } = envelope;
        Self { traffic_class: traffic_class.into(), hop_limit: hop_limit.into(), flow_label, zone }
    }
}
