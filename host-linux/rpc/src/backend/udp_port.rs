//! Keeps the software device off an address whose card takes UDP port 4791 in hardware. A socket
//! there binds without an error, and then hears nothing.

use crate::{Error, KernelError};
use nfsrdma_soft::Scoped;
use nfsrdma_verbs::{Machine, RoceAddress, roce_addresses};

/// Fails if the software device cannot receive on UDP port 4791 of `local`.
///
/// It is for this project's other crates, and is not part of the stable interface.
#[doc(hidden)]
pub fn check_soft_address(local: Scoped) -> Result<(), Error> {
    check(&Machine::REAL, local)
}

pub(super) fn check(machine: &Machine, local: Scoped) -> Result<(), Error> {
    let is_wildcard = local.address.is_unspecified();
    for RoceAddress { address, device, takes_udp_port } in roce_addresses(machine) {
        let address = Scoped::from(address);
        if address == local && takes_udp_port {
            return Err(KernelError::CardTakesUdpPort(local.address, device).into());
        }
        // A wildcard still serves the other interfaces. Every port has a link-local address, so
        // those are not worth a warning.
        let in_wildcard = is_wildcard
            && (local.address.is_ipv6() || address.address.is_ipv4())
            && !Scoped::needs_zone(address.address);
        if address == local || in_wildcard {
            tracing::warn!(
                "the software device will probably receive nothing on {address}, because {device} has \
                 RoCEv2 on there: use {device} as the RDMA device for that address"
            );
        }
    }
    Ok(())
}
