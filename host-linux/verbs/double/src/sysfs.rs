//! The card's part of sysfs: its driver and its GID table.

use crate::{ALIAS, LINK_LOCAL, Model, NAME};
use nfsrdma_abi::IBV_LINK_LAYER_ETHERNET;
use std::net::{IpAddr, Ipv6Addr};
use tempfile::TempDir;

/// On Ethernet, each address is in the table once for each version of RoCE, as in Linux.
pub fn make(model: &Model, address: IpAddr) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let write = |path: String, text: &str| {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{text}\n")).unwrap();
    };
    let card = format!("class/infiniband/{NAME}");
    let port = format!("{card}/ports/2");
    let mut kinds = vec!["IB/RoCE v1"];
    if u32::from(model.port.link_layer) == IBV_LINK_LAYER_ETHERNET {
        kinds.push("RoCE v2");
    }
    let addresses = [(LINK_LOCAL.ip(), "bond0"), (address, "bond0"), (ALIAS, "bond0.100")];
    let entries = addresses.iter().flat_map(|entry| kinds.iter().map(move |kind| (entry, kind)));
    for (index, ((address, interface), kind)) in entries.enumerate() {
        write(format!("{port}/gids/{index}"), &gid(*address));
        write(format!("{port}/gid_attrs/types/{index}"), kind);
        write(format!("{port}/gid_attrs/ndevs/{index}"), interface);
    }
    // A free entry is all zeros, and its attributes cannot be read.
    write(format!("{port}/gids/127"), &gid(Ipv6Addr::UNSPECIFIED.into()));
    write("class/net/bond0/ifindex".into(), "7");
    write(format!("{card}/device/vendor"), "");
    let driver = root.path().join(card).join("device/driver");
    std::os::unix::fs::symlink(format!("../../bus/pci/drivers/{}", model.driver), driver).unwrap();
    root
}

fn gid(address: IpAddr) -> String {
    let groups = Ipv6Addr::from(nfsrdma_core::wire::gid(address)).segments();
    groups.map(|group| format!("{group:04x}")).join(":")
}
