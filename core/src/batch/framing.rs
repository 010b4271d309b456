//! What the device adds to a route before a packet is sent along it.

use crate::DeviceConfig;
use crate::wire::icrc::{Crc32, PrefixCache};
use crate::wire::{ECN_BITS, ECT_0, Header, Route, Service};
use crate::{Qpn, invariant::Bounded};

/// What a device needs to turn a route into an envelope and an ICRC.
#[derive(Clone)]
pub(crate) struct Framing {
    pub udp_port: u16,
    first_source_port: u16,
    source_ports: u16,
    ecn: bool,
    pub(super) crc: &'static dyn Crc32,
    pub(super) prefixes: PrefixCache,
}

impl Framing {
    pub fn new(config: &DeviceConfig) -> Self {
        Self {
            udp_port: config.udp_port,
            first_source_port: config.first_source_port,
            // The range ends at port 65,535, and is empty if it starts at 0, which is no port.
            source_ports: config.source_ports.min(config.first_source_port.wrapping_neg()),
            ecn: config.ecn,
            crc: config.crc,
            prefixes: PrefixCache::EMPTY,
        }
    }

    /// `route`, with the UDP source port and the ECN bits for a packet that has `header`.
    ///
    /// All of a queue pair's packets get the same port, so that the fabric keeps them in order. As
    /// in Linux's `rdma_get_udp_sport`, it follows from the flow label if there is one, and else from
    /// the queue pair number. A CM message leaves from the port on which its answer is awaited.
    #[inline]
    pub(super) fn outgoing_route(&self, route: &Route, header: &Header) -> Route {
        let flow =
            if route.flow_label == 0 { header.destination.value() } else { route.flow_label };
        let source_port = match flow.checked_rem(self.source_ports.into()) {
            Some(nth) if header.destination != Qpn::MANAGEMENT => {
                self.first_source_port.plus(nth as u16)
            }
            _ => self.udp_port,
        };
        // Only RC slows down for a CNP, so only RC may ask to be marked instead of dropped. A class
        // that has the mark itself would get a CNP for every packet.
        let mut traffic_class = route.traffic_class;
        let ecn = traffic_class & ECN_BITS;
        if header.opcode.service() == Service::Rc && (ecn == ECN_BITS || ecn == 0 && self.ecn) {
            traffic_class = traffic_class & !ECN_BITS | ECT_0;
        }
        Route { source_port, traffic_class, ..*route }
    }
}
