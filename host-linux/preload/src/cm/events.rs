//! The calls that wait for CM events and acknowledge them.

use super::context::defaults_at;
use super::handover::wait_for_previous_answer;
use crate::cm_id::{Id, Stage, set_visible_addresses, set_visible_path};
use crate::connections::events::{self, acknowledge, acknowledge_last_event};
use crate::entry::{Out, minus_one, run_export};
use crate::host::Host;
use crate::process::{wait_for_event, with};
use crate::refusal::{Refusal, Result, invalid};
use nfsrdma_abi::*;
use std::ffi::c_int;
use std::ptr::with_exposed_provenance_mut;

/// Waits for the next event on a channel. [`wait_for_event`] says what its callers may not hold.
pub fn next_event(call: &str, channel: usize) -> std::result::Result<*mut rdma_cm_event, c_int> {
    wait_for_event(call, channel, |host, queued| {
        let raw = events::peek(&queued);
        let event = queued.cm_event.ok_or(invalid("channel is not a CM event channel"))?;
        if raw.event == RDMA_CM_EVENT_CONNECT_REQUEST
            && let Err(refusal) = bind_to_device(host, raw.id)
        {
            host.events.acknowledge(queued.about, 1);
            // The process is short of descriptors, and may have some when the peer retries.
            if let Stage::Attached(connection) = host.cm.id(raw.id)?.stage {
                host.defer(connection);
            }
            events::destroy_id(host, raw.id.addr());
            return Err(refusal);
        }
        let address = event.address();
        host.cm.unacknowledged.insert(address, (event, queued.about));
        Ok(with_exposed_provenance_mut(address))
    })
}

/// Gives a request's new CM ID its context and path, when the program first sees it.
fn bind_to_device(host: &mut Host, id: *mut rdma_cm_id) -> Result<()> {
    if let Stage::Attached(connection) = host.cm.id(id)?.stage {
        let requested = host.device.core().connection_info(connection)?.target.route;
        let verbs = defaults_at(host, requested.local)?;
        let id = host.cm.id(id)?;
        set_visible_addresses(id, Some((verbs, requested.local)));
        set_visible_path(id, Some(requested));
    }
    Ok(())
}

/// Runs a call, which returns whether an event is due. On a synchronous CM ID it then waits for that event,
/// and turns it into the call's result. The wait is a cancellation point.
pub fn and_complete(
    call: &str,
    id: *mut rdma_cm_id,
    start: impl FnOnce() -> Result<bool> + Copy,
) -> c_int {
    let own_channel = |host: &mut Host| {
        let &mut Id { synchronous, channel, .. } = host.cm.id(id)?;
        synchronous.then(|| acknowledge_last_event(host, id).map(|()| channel)).transpose()
    };
    match run_export(call, || if start()? { with(own_channel) } else { Ok(None) }) {
        Ok(Some(channel)) => {
            next_event(call, channel).map_or(-1, |event| minus_one(call, || result_of(id, event)))
        }
        Ok(None) => 0,
        Err(_) => -1,
    }
}

fn result_of(id: *mut rdma_cm_id, event: *mut rdma_cm_event) -> Result<()> {
    with(|host| {
        host.cm.id(id)?.visible().raw.event = event;
        // SAFETY: `next_event` returned it, and `host.cm.unacknowledged` keeps it allocated until
        // the next call on this CM ID acknowledges it.
        match unsafe { *event } {
            rdma_cm_event { status: 0, .. } => Ok(()),
            rdma_cm_event { event: RDMA_CM_EVENT_REJECTED, .. } => {
                Err(Refusal::Nothing(libc::ECONNREFUSED))
            }
            rdma_cm_event { status, .. } => Err(Refusal::Nothing(status.abs())),
        }
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_get_cm_event(
    channel: *mut rdma_event_channel,
    out: Out<*mut rdma_cm_event>,
) -> c_int {
    let Some(out) = out else {
        return minus_one("rdma_get_cm_event", || Err(Refusal::Null("event")));
    };
    let Ok(event) = next_event("rdma_get_cm_event", channel.addr()) else { return -1 };
    // SAFETY: `next_event` returned it, and `host.cm.unacknowledged` keeps it allocated until the
    // program, which has not seen it yet, acknowledges it.
    let copy = unsafe { *event };
    _ = run_export("rdma_get_cm_event", || wait_for_previous_answer(&copy));
    out.write(event);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    minus_one("rdma_ack_cm_event", || with(|host| acknowledge(host, event)))
}
