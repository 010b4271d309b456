//! What happens to a device from outside: its link goes down or comes up, its queue pairs fail, or it is
//! removed. Each gives the events that Linux gives.

use crate::cm_id::Stage;
use crate::connections::events::raise;
use crate::explain::explain;
use crate::host::Host;
use crate::link;
use crate::object::Name;
use crate::profile::{REMOVED, require_present};
use crate::refusal::{Result, invalid, require};
use crate::settings::SETTINGS;
use nfsrdma_abi::*;
use nfsrdma_core::qp::{Attributes, State};
use nfsrdma_progress::Device;
use std::sync::atomic::Ordering;

/// Raises a fault that is written as `EVENT:DEVICE`.
pub fn apply(host: &mut Host, fault: &str) -> Result<()> {
    let parts =
        fault.split_once(':').and_then(|(event, device)| Some((event, device.parse().ok()?)));
    let (event, device): (_, u8) = parts.ok_or(invalid("the event has no device"))?;
    require(
        device < SETTINGS.device_count(),
        "the program has no such device: see `nfsrdma run --devices`",
    )?;
    require_present(device)?;
    explain(format_args!("{}: {event}", SETTINGS.device_name(device)));
    match event {
        "link-down" => host.unplugged |= 1 << device,
        "link-up" => host.unplugged &= !(1 << device),
        "qp-error" => {
            for qp in stop_queue_pairs(host, device) {
                host.raise_async_event(qp, IBV_EVENT_QP_FATAL);
            }
        }
        "device-removed" => remove(host, device),
        _ => return Err(invalid("the program's library does not know that event")),
    }
    update_ports(host);
    Ok(())
}

/// Each port is up if its interface is, and no test has taken it down. A change raises an event.
pub fn update_ports(host: &mut Host) {
    for device in 0..SETTINGS.device_count() {
        let own = host.address.of(device).first();
        let is_up = host.unplugged >> device & 1 == 0
            && (own.ip.is_loopback() || link::is_running(own.interface));
        if is_up != host.address.is_up(device) {
            host.address.down ^= 1 << device;
            if require_present(device).is_ok() {
                host.raise_device_event(
                    device,
                    if is_up { IBV_EVENT_PORT_ACTIVE } else { IBV_EVENT_PORT_ERR },
                );
            }
        }
    }
    let unplugged = host.address.all.iter().filter(|own| host.unplugged >> own.device & 1 != 0);
    host.device.set_unplugged(unplugged.map(|own| own.ip).collect());
}

/// Takes the device's queue pairs to the error state, which flushes them, and returns those that were working.
fn stop_queue_pairs(host: &mut Host, device: u8) -> Vec<Name> {
    let is_on_it = |(_, context): &(Name, usize)| host.contexts.contains(&(*context, device));
    let mut names = Vec::from_iter(host.names().filter(is_on_it).map(|(name, _)| name));
    let core = host.core();
    names.retain(|name| {
        matches!(*name, Name::Qp(qp) if core.qp_info(qp).is_ok_and(|info| info.state != State::Error)
            && core.modify_qp(qp, &Attributes::to(State::Error)).is_ok())
    });
    names
}

/// As the kernel does, it ends the device's connections while it can still tell their peers.
fn remove(host: &mut Host, device: u8) {
    host.raise_device_event(device, IBV_EVENT_DEVICE_FATAL);
    stop_queue_pairs(host, device);
    let context = host.cm.defaults.get(&device).map(|(context, _)| *context);
    let mut bound = Vec::new();
    for id in host.cm.ids.values_mut() {
        if Some(id.visible().raw.verbs.addr()) == context {
            bound.push((id.pointer(), id.stage));
            if let Stage::Attached(_) | Stage::Postponed = id.stage {
                id.stage = Stage::Answered;
            }
        }
    }
    for (id, stage) in bound {
        raise(host, id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
        host.cm.postponed.requests.remove(&id.addr());
        if let Stage::Attached(connection) = stage {
            host.cm.connections.remove(&connection);
            host.release(connection);
        }
    }
    host.flush();
    host.unplugged |= 1 << device;
    REMOVED.fetch_or(1 << device, Ordering::Relaxed);
}
