//! The device's files in /sys and /dev. They are real files in a temporary folder, to which `libc_calls`
//! moves the program's paths.
//!
//! The folder is named after its contents, so a user's programs share it, and none has to remove it. A
//! process sees the port's state as it was when it first looked.

use crate::address::{self, Address};
use crate::explain::log;
use crate::link;
use crate::settings::SETTINGS;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::OnceLock;

/// Whether the path is one of the device's. That covers `infiniband_verbs` and its siblings too.
pub fn has(path: &[u8]) -> bool {
    path.starts_with(b"/sys/class/infiniband") || path.starts_with(b"/dev/infiniband")
}

/// The folder that stands for `/`. It is made at first use.
pub fn root() -> Option<&'static [u8]> {
    static ROOT: OnceLock<Option<Vec<u8>>> = OnceLock::new();
    let complain = |error: &io::Error| {
        log(format_args!(
            "the device has no files in /sys, so set TMPDIR to a folder of yours: {error}"
        ))
    };
    ROOT.get_or_init(|| {
        make().inspect_err(complain).ok().map(|root| root.into_os_string().into_vec())
    })
    .as_deref()
}

/// As Linux prints a GUID or a GID.
fn in_groups(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.chunks(2).map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]))).join(":")
}

/// For one device, each file's path and text.
fn files(address: Address) -> Vec<(String, String)> {
    let number = address.first().device;
    let (name, guid) = (&SETTINGS.device_name(number), in_groups(&address::guid(number)));
    let device = format!("sys/class/infiniband/{name}");
    let (verbs, port) = ("sys/class/infiniband_verbs", format!("{device}/ports/1"));
    let is_up = link::is_running(address.first().interface);
    let mut files = Vec::new();
    let mut add = |folder: &str, entries: &[(&str, &str)]| {
        files.extend(
            entries.iter().map(|(name, text)| (format!("{folder}/{name}"), format!("{text}\n"))),
        );
    };
    add(
        verbs,
        &[
            ("abi_version", "6"),
            (&format!("uverbs{number}/abi_version"), "1"),
            (&format!("uverbs{number}/ibdev"), name),
        ],
    );
    add("sys/class/infiniband_mad", &[("abi_version", "5")]);
    add(
        &device,
        &[
            ("node_type", "1: CA"),
            ("node_desc", "nfsrdma run"),
            ("node_guid", &guid),
            ("sys_image_guid", &guid),
            ("fw_ver", env!("CARGO_PKG_VERSION")),
            ("hw_rev", "0"),
            ("hca_type", "nfsrdma"),
            ("board_id", "nfsrdma"),
            ("device/numa_node", "-1"),
            (&format!("device/infiniband_verbs/uverbs{number}/ibdev"), name),
        ],
    );
    add(
        &port,
        &[
            ("state", if is_up { "4: ACTIVE" } else { "1: DOWN" }),
            ("phys_state", if is_up { "5: LinkUp" } else { "3: Disabled" }),
            ("rate", "25 Gb/sec (1X EDR)"),
            ("link_layer", "Ethernet"),
            ("cap_mask", "0x04010000"),
            ("lid", &format!("{:#x}", address.lid())),
            ("lid_mask_count", "0"),
            ("sm_lid", "0x0"),
            ("sm_sl", "0"),
            ("pkeys/0", "0xffff"),
        ],
    );
    for index in 0..address.gid_table_len() {
        let (own, name) = (address.gid_at(index), &index.to_string());
        let gid = own.map_or([0; 16], |own| nfsrdma_core::wire::gid(own.ip));
        add(&format!("{port}/gids"), &[(name, &in_groups(&gid))]);
        if let Some(interface) = own.and_then(|own| link::name(own.interface)) {
            add(&format!("{port}/gid_attrs/types"), &[(name, "RoCE v2")]);
            add(&format!("{port}/gid_attrs/ndevs"), &[(name, &interface)]);
            add(&format!("{device}/device/net/{interface}"), &[("dev_port", "0")]);
        }
    }
    files
}

fn make() -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let home = std::path::absolute(std::env::temp_dir().join(format!("nfsrdma-{user}")))?;
    DirBuilder::new().recursive(true).mode(0o755).create(&home)?;
    let found = fs::symlink_metadata(&home)?;
    if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("{home:?} is not this user's own folder")));
    }
    let (address, devices, mut hasher) =
        (Address::expected(), 0..SETTINGS.device_count(), DefaultHasher::new());
    let files = Vec::from_iter(devices.clone().flat_map(|device| files(address.of(device))));
    files.hash(&mut hasher);
    let root = home.join(format!("{:016x}", hasher.finish()));
    // A cleaner of temporary files may have removed some, and another process may be writing them too.
    let draft = home.join(format!("draft-{:x}", fastrand::u64(..)));
    for (path, text) in files {
        let path = root.join(path);
        if !path.exists() {
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(&draft, text).and_then(|()| fs::rename(&draft, path))?;
        }
    }
    // Programs check that these are character devices which they may open.
    fs::create_dir_all(root.join("dev/infiniband"))?;
    for node in devices.map(|device| format!("uverbs{device}")).chain(["rdma_cm".into()]) {
        match symlink("/dev/null", root.join("dev/infiniband").join(node)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(root)
}
