//! What `--strict` lists at exit. The kernel would clean all of it up, so it is no failure.

use crate::explain::log;
use crate::host::Host;
use crate::object::Name;
use std::collections::BTreeMap;

pub fn log_all(host: &Host) {
    if !host.tracker.is_on {
        return;
    }
    let mut counts = BTreeMap::from([
        ("CM IDs", host.cm.ids.len()),
        ("CM event channels", host.cm.channels.len()),
    ]);
    *counts.entry("CM event channels").or_default() -=
        host.cm.ids.values().filter(|id| id.synchronous).count().min(host.cm.channels.len());
    for (name, _) in host.names() {
        let kind = match name {
            Name::Qp(_) => "queue pairs",
            Name::Window(_) => "windows",
            Name::Region(_) => "regions",
            Name::Srq(_) => "shared receive queues",
            Name::Cq(_) => "completion queues",
            Name::Ah(..) => "address handles",
            Name::Pd(_) => "protection domains",
            Name::Other(_) => "contexts and completion channels",
        };
        *counts.entry(kind).or_default() += 1;
    }
    // librdmacm opens these for itself, and never closes them.
    for kind in ["protection domains", "contexts and completion channels"] {
        counts
            .entry(kind)
            .and_modify(|count| *count = count.saturating_sub(host.cm.defaults.len()));
    }
    let left = Vec::from_iter(
        counts
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(kind, count)| format!("{kind}: {count}")),
    );
    if !left.is_empty() {
        log(format_args!("left at exit: {}", left.join("; ")));
    }
    for line in host.tracker.unfinished(host.device.core()) {
        log(format_args!("left at exit: {line}"));
    }
}
