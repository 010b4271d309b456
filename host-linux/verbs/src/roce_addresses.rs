//! The addresses on which a card receives RoCEv2 itself, so that a UDP socket there hears none.
//!
//! They come from the cards' GID tables in sysfs, which needs neither rdma-core nor a privilege. A
//! table has the addresses of the VLANs and bonds on top of a port too, and has no RoCEv2 entry if
//! the port is InfiniBand, has only RoCE v1, or has RoCE turned off.

use crate::Machine;
use crate::zone::{in_zone, is_link_local};
use std::net::{Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

/// An address in a card's GID table, of the type RoCEv2.
#[derive(Debug)]
pub struct RoceAddress {
    /// The address, with its zone if it is link-local. The port is 0.
    pub address: SocketAddr,
    /// The card's name.
    pub device: String,
    /// Whether the card is known to take UDP port 4791 in hardware, as mlx4 and mlx5 do. Other cards
    /// probably do too.
    pub takes_udp_port: bool,
}

/// The RoCEv2 addresses of every card. What cannot be read is left out, as the entries of another
/// network namespace are.
pub fn roce_addresses(machine: &Machine) -> Vec<RoceAddress> {
    let sysfs = (machine.sysfs)();
    let mut found = Vec::new();
    for device in entries(&sysfs.join("class/infiniband")) {
        // Soft-RoCE, which names its interface in `parent`, has a socket. So ours fails to bind.
        if device.join("parent").exists() {
            continue;
        }
        let driver = name(&std::fs::read_link(device.join("device/driver")).unwrap_or_default());
        let takes_udp_port = driver.starts_with("mlx4") || driver.starts_with("mlx5");
        for port in entries(&device.join("ports")) {
            let addresses = entries(&port.join("gids"));
            let addresses = addresses.filter_map(|gid| roce_v2_address(&sysfs, &port, &gid));
            found.extend(addresses.map(|address| RoceAddress {
                address,
                device: name(&device),
                takes_udp_port,
            }));
        }
    }
    found
}

fn roce_v2_address(sysfs: &Path, port: &Path, gid: &Path) -> Option<SocketAddr> {
    let attribute = |kind: &str| line(&port.join("gid_attrs").join(kind).join(name(gid)));
    let address = line(gid)?.parse::<Ipv6Addr>().ok().filter(|gid| !gid.is_unspecified())?;
    attribute("types").filter(|kind| kind == "RoCE v2")?;
    let mut zone = 0;
    if is_link_local(address.into()) {
        let interface = sysfs.join("class/net").join(attribute("ndevs")?);
        zone = line(&interface.join("ifindex"))?.parse().ok()?;
    }
    Some(in_zone((address, 0).into(), zone))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

fn line(path: &Path) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().into())
}
