//! Translating the core's connection events into librdmacm's, and queueing them.

use super::ids::{close_channel, create};
use super::listeners;
use crate::cm_id::Stage;
use crate::event_queue::QueuedEvent;
use crate::explain::explain;
use crate::host::Host;
use crate::object::Exported;
use crate::refusal::{Refusal, Result, invalid};
use nfsrdma_abi::*;
use nfsrdma_core::Connection;
use nfsrdma_core::cm::{ConnectionEvent, End, Info, MAX_ACCEPT_DATA};
use nfsrdma_soft::Scoped;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::ptr::with_exposed_provenance_mut;

#[repr(C)]
struct Event {
    raw: rdma_cm_event,
    data: [u8; MAX_ACCEPT_DATA],
}

impl Event {
    fn new(id: *mut rdma_cm_id, event: u32, status: c_int) -> Self {
        Self { raw: rdma_cm_event { id, event, status, ..Default::default() }, data: [0; _] }
    }

    /// Adds the peer's private data and parameters. The two depths are swapped, so that the program
    /// can pass them to `rdma_accept`. `cm_format_rep_event` in Linux's ib_cm does the same.
    fn with_peer_parameters(mut self, info: &Info<'_>) -> Self {
        self.data[..info.private_data.len()].copy_from_slice(info.private_data);
        self.raw.param.conn = rdma_conn_param {
            private_data_len: info.private_data.len() as u8,
            responder_resources: info.peer_initiator_depth,
            initiator_depth: info.peer_responder_resources,
            retry_count: info.target.retry_count,
            rnr_retry_count: info.peer_rnr_retry,
            srq: info.peer_has_srq.into(),
            qp_num: info.peer.value(),
            ..Default::default()
        };
        self
    }

    /// A CONNECT_REQUEST goes to its listener's channel, and the listener cannot be destroyed until
    /// it is acknowledged.
    fn queue(self, host: &mut Host) {
        let about = if self.raw.listen_id.is_null() { self.raw.id } else { self.raw.listen_id };
        let Ok(channel) = host.cm.id(about).map(|id| id.channel) else { return };
        let (exported, event) = Exported::new(UnsafeCell::new(self));
        // SAFETY: `event` was allocated on the line above, so nothing else points to it. `conn` is
        // the only member of the union that this library writes.
        unsafe {
            let Event { raw, data } = (*event).get_mut();
            if raw.param.conn.private_data_len > 0 {
                raw.param.conn.private_data = data.as_ptr().cast();
            }
        }
        host.events
            .push(channel, QueuedEvent { about: about.addr(), kind: 0, cm_event: Some(exported) });
    }
}

pub fn raise(host: &mut Host, id: *mut rdma_cm_id, event: u32, status: c_int) {
    Event::new(id, event, status).queue(host);
}

/// A copy of an event that the program has not read yet.
pub fn peek(queued: &QueuedEvent) -> rdma_cm_event {
    let event = queued.cm_event.as_ref().and_then(Exported::get::<UnsafeCell<Event>>);
    // SAFETY: `queued` owns the event, and the program has no pointer to it yet, so nothing writes.
    event.map(|event| unsafe { (*event.get()).raw }).unwrap_or_default()
}

/// Queues a CONNECT_REQUEST. It fails only for want of room, in the backlog or for a descriptor.
fn on_request(host: &mut Host, connection: Connection, listen_id: usize) -> Result<()> {
    let listen_id = with_exposed_provenance_mut(listen_id);
    let listening = host.cm.id(listen_id)?;
    if host.events.unread_about(listening.channel, listen_id.addr()) >= listening.backlog {
        return Err(Refusal::Plain(libc::ENOMEM, "the listener's backlog is full"));
    }
    let bound = listening.local.filter(|local| !local.ip().is_unspecified());
    let tos = listening.tos;
    let rdma_cm_id { channel, context, .. } = listening.visible().raw;
    let channel = if listening.synchronous { std::ptr::null_mut() } else { channel };
    let info = host.device.core().connection_info(connection)?;
    let target = info.target;
    let mut event =
        Event::new(listen_id, RDMA_CM_EVENT_CONNECT_REQUEST, 0).with_peer_parameters(&info);

    let (peer, own) = listeners::addresses(host, &info);
    let id = create(host, channel, context)?;
    id.local = bound.or(Some(own.with_port(target.port)));
    id.peer = Some(peer.with_port(target.source_port));
    id.tos = tos;
    id.stage = Stage::Attached(connection);
    id.mtu = target.mtu;
    event.raw.id = id.pointer();
    event.raw.listen_id = listen_id;
    host.cm.connections.insert(connection, event.raw.id.expose_provenance());
    event.queue(host);
    Ok(())
}

/// The events and statuses follow `cma_ib_handler` in Linux's rdma_cm.
pub fn on_event(host: &mut Host, connection: Connection, happened: ConnectionEvent) {
    host.device.update_watcher(connection);
    if let ConnectionEvent::Requested(listener) = happened {
        let info = host.device.core().connection_info(connection).ok();
        match info.and_then(|info| listeners::find(host, listener, &info)) {
            Some(listen_id) => {
                if let Err(refusal) = on_request(host, connection, listen_id) {
                    explain(format_args!("a connection request waits for its retry: {refusal}"));
                    host.defer(connection);
                }
            }
            None => {
                _ = host.core().reject_as_no_listener(connection);
                host.release(connection);
            }
        }
        return;
    }
    let id = host.cm.connections.get(&connection).and_then(|id| host.cm.ids.get(id));
    let (Some(id), Ok(info)) = (id, host.device.core().connection_info(connection)) else { return };
    let event = |kind, status| Event::new(id.pointer(), kind, status);
    let event = match happened {
        ConnectionEvent::Established if info.passive => event(RDMA_CM_EVENT_ESTABLISHED, 0),
        ConnectionEvent::Established => {
            event(RDMA_CM_EVENT_ESTABLISHED, 0).with_peer_parameters(&info)
        }
        ConnectionEvent::Closed(_) if info.disconnected => event(RDMA_CM_EVENT_DISCONNECTED, 0),
        ConnectionEvent::Closed(end) => {
            let peer = Scoped::new(info.target.route.remote, info.target.route.zone);
            match info.obstacle {
                Some(obstacle) => explain(format_args!("no connection with {peer}: {obstacle}")),
                None => explain(format_args!("no connection with {peer}: {end}")),
            }
            match end {
                End::Rejected(reason) => {
                    event(RDMA_CM_EVENT_REJECTED, reason.0.into()).with_peer_parameters(&info)
                }
                End::NoAnswer => event(RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT),
                _ => event(RDMA_CM_EVENT_CONNECT_ERROR, -libc::ECONNABORTED),
            }
        }
        // The program never reads the channel of a synchronous CM ID, except for a call's result.
        ConnectionEvent::TimeWaitExit if !id.synchronous => event(RDMA_CM_EVENT_TIMEWAIT_EXIT, 0),
        _ => return,
    };
    event.queue(host);
}

pub fn acknowledge(host: &mut Host, event: *mut rdma_cm_event) -> Result<()> {
    let held = host.cm.unacknowledged.remove(&event.addr());
    let (_, about) = held.ok_or(invalid("event is not one to be acknowledged"))?;
    host.events.acknowledge(about, 1);
    Ok(())
}

/// Acknowledges the event that a synchronous call has left in `rdma_cm_id.event`, if there is one.
pub fn acknowledge_last_event(host: &mut Host, id: *mut rdma_cm_id) -> Result<()> {
    let event = std::mem::take(&mut host.cm.id(id)?.visible().raw.event);
    _ = acknowledge(host, event);
    Ok(())
}

/// Destroys a CM ID and its unread events. For a listener, that rejects the unread requests.
pub fn destroy_id(host: &mut Host, address: usize) {
    let Some(id) = host.cm.ids.remove(&address) else { return };
    match id.stage {
        Stage::Postponed => _ = host.cm.postponed.requests.remove(&address),
        Stage::Listening(listener) => listeners::remove(host, listener, address),
        Stage::Attached(connection) => {
            host.cm.connections.remove(&connection);
            host.release(connection);
        }
        _ => {}
    }
    for queued in host.events.remove_about(id.channel, address) {
        destroy_id(host, peek(&queued).id.addr());
    }
    host.events.forget(address);
    if id.synchronous {
        close_channel(host, id.channel);
    }
}

/// Sends a DREQ for every connection of a process that is exiting. No event follows, because the
/// program's threads may no longer be able to handle one. The watcher's records stay.
pub fn release_all(host: &mut Host) {
    for (connection, _) in host.cm.connections.drain() {
        _ = host.device.core_mut().release(connection);
    }
}
