//! The path to a peer, and the IP and UDP fields that its packets are sent with.

use super::{Envelope, Ident, UDP_PORT};
use core::net::IpAddr;

/// The hop limit that Linux's IP stack uses by default.
pub(super) const HOP_LIMIT: u8 = 64;
/// A flow label has 20 bits.
pub(super) const FLOW_LABEL_MASK: u32 = 0xF_FFFF;

/// The two ends of a path, as this end sees them. In verbs terms it is the address vector.
#[doc(alias = "AV", alias = "AH", alias = "ibv_ah_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Route {
    /// Our address.
    pub local: IpAddr,
    /// The peer's address.
    pub remote: IpAddr,
    /// The UDP port on which the peer receives. Only our own devices can use another than 4791.
    pub remote_port: u16,
    /// The IPv4 TOS or IPv6 traffic class: the DSCP in its top six bits, and ECN in the low two.
    /// With [`crate::DeviceConfig::ecn`], RC packets are ECN-capable even if those two are 0.
    #[doc(alias = "DSCP", alias = "TOS")]
    pub traffic_class: u8,
    /// The IPv4 TTL or IPv6 hop limit. 0 stands for 64, which is the default.
    #[doc(alias = "TTL")]
    pub hop_limit: u8,
    /// The IPv6 flow label, of 20 bits. In both families, one that is not 0 also chooses among the
    /// [`crate::DeviceConfig::source_ports`].
    pub flow_label: u32,
    /// The host's number for the link of IPv6 link-local addresses, such as Linux's interface index.
    /// It is 0 for other addresses, and on a host that has only one link.
    #[doc(alias = "scope_id", alias = "ifindex")]
    pub zone: u32,
    /// It is 0 in every route but those that the device gives to the host for sending.
    pub(crate) source_port: u16,
}

impl Route {
    /// The path from `local` to port 4791 of `remote`.
    pub const fn new(local: IpAddr, remote: IpAddr) -> Self {
        Self {
            local,
            remote,
            remote_port: UDP_PORT,
            traffic_class: 0,
            hop_limit: HOP_LIMIT,
            flow_label: 0,
            zone: 0,
            source_port: 0,
        }
    }

    /// The IP and UDP fields of a packet that leaves along this route with the IPv4 identification
    /// `ident`. It is for the route that [`crate::Device::transmit`] passes to its `ident`, in which
    /// the device has chosen the UDP source port and the ECN bits. For any other, the source port
    /// is 0.
    #[inline]
    pub const fn envelope(&self, ident: u16) -> Envelope {
        Envelope {
            source: self.local,
            source_port: self.source_port,
            destination: self.remote,
            destination_port: self.remote_port,
            ident: Ident::sent(ident),
            traffic_class: self.traffic_class,
            hop_limit: if self.hop_limit == 0 { HOP_LIMIT } else { self.hop_limit },
            flow_label: if self.local.is_ipv4() { 0 } else { self.flow_label },
            zone: self.zone,
        }
    }

    pub(crate) fn check(&self) -> Result<(), crate::Error> {
        let unicast = |address: IpAddr| !address.is_unspecified() && !address.is_multicast();
        let valid = self.local.is_ipv4() == self.remote.is_ipv4()
            && unicast(self.local)
            && unicast(self.remote)
            && self.remote_port != 0;
        crate::error::require(valid, "route", "needs two unicast addresses of one family")?;
        crate::error::require(self.flow_label <= FLOW_LABEL_MASK, "flow_label", "at most 20 bits")
    }

    /// As [`Self::check`], for a datagram, which may go to a multicast group.
    pub(crate) fn check_datagram(&self) -> Result<(), crate::Error> {
        let is_group = self.remote.is_multicast() && self.remote.is_ipv4() == self.local.is_ipv4();
        Self { remote: if is_group { self.local } else { self.remote }, ..*self }.check()
    }

    /// Whether a packet in `envelope` came to us along this path. Machines on different links may
    /// have the same link-local address, so the zones must agree where both are known.
    pub(crate) fn delivered(&self, envelope: &Envelope) -> bool {
        envelope.source == self.remote
            && envelope.destination == self.local
            && (self.zone == 0 || envelope.zone == 0 || self.zone == envelope.zone)
    }
}
