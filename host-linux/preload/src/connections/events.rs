//! Translating the core's connection events into librdmacm's, and queueing them.

use super::ids::{close_channel, create};
use super::listeners;
use crate::cm_id::Stage;
use crate::event_queue::QueuedEvent;
use crate::explain::explain;
use crate::host::Host;
use crate::object::Exported;
use crate::refusal::{Refusal, Result, invalid};
use crate::space::Space;
use nfsrdma_abi::*;
use nfsrdma_core::cm::{ConnectionEvent, End, Info, MAX_ACCEPT_DATA, RejectReason, UDP_QKEY};
use nfsrdma_core::{Connection, Qpn};
use nfsrdma_soft::Scoped;
use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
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

    /// Makes it an event of the UDP port space, which starts with the same two fields for private data.
    fn with_datagram_parameters(mut self, ah_attr: ibv_ah_attr, qp_num: u32, qkey: u32) -> Self {
        // SAFETY: every bit pattern is valid for the union's members.
        let rdma_conn_param { private_data, private_data_len, .. } = unsafe { self.raw.param.conn };
        self.raw.param.ud = rdma_ud_param { private_data, private_data_len, ah_attr, qp_num, qkey };
        self
    }

    /// A CONNECT_REQUEST goes to its listener's channel, and the listener cannot be destroyed until
    /// it is acknowledged.
    fn queue(self, host: &mut Host) {
        let about = if self.raw.listen_id.is_null() { self.raw.id } else { self.raw.listen_id };
        let Ok(channel) = host.cm.id(about).map(|id| id.channel) else { return };
        let (exported, event) = Exported::new(UnsafeCell::new(self));
        // SAFETY: `event` was allocated on the line above, so nothing else points to it. Both
        // members of the union start with the private data.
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

/// Queues a MULTICAST_JOIN, which carries the program's context in place of private data.
pub fn raise_join(host: &mut Host, id: *mut rdma_cm_id, vector: ibv_ah_attr, context: *mut c_void) {
    let mut event = Event::new(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
    event.raw.param.conn.private_data = context;
    event.with_datagram_parameters(vector, Qpn::MULTICAST.value(), UDP_QKEY).queue(host);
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
    let (tos, space, ack_timeout) = (listening.tos, listening.space, listening.ack_timeout);
    let rdma_cm_id { channel, context, .. } = listening.visible().raw;
    let channel = if listening.synchronous { std::ptr::null_mut() } else { channel };
    let info = host.device.core().connection_info(connection)?;
    let target = info.target;
    let mut event =
        Event::new(listen_id, RDMA_CM_EVENT_CONNECT_REQUEST, 0).with_peer_parameters(&info);

    if space == Space::Udp {
        event = event.with_datagram_parameters(Default::default(), 0, 0);
    }
    let (peer, own) = listeners::addresses(host, &info);
    let id = create(host, channel, context, space)?;
    id.local = bound.or(Some(own.with_port(target.port)));
    id.peer = Some(peer.with_port(target.source_port));
    (id.tos, id.ack_timeout) = (tos, ack_timeout);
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
        // After `rdma_establish`, the program has no further event.
        ConnectionEvent::Established if info.qp.is_none() => return,
        ConnectionEvent::Responded => {
            event(RDMA_CM_EVENT_CONNECT_RESPONSE, 0).with_peer_parameters(&info)
        }
        ConnectionEvent::Closed(End::Answered) => {
            let vector = host.address.vector_of(&info.target.route);
            event(RDMA_CM_EVENT_ESTABLISHED, 0)
                .with_peer_parameters(&info)
                .with_datagram_parameters(vector, info.peer.value(), info.peer_qkey)
        }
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
                // The status is that of the SIDR_REP (`cma_sidr_rep_handler`).
                End::Rejected(reason) if id.space == Space::Udp => {
                    let status = if reason == RejectReason::NO_LISTENER { 1 } else { 2 };
                    event(RDMA_CM_EVENT_UNREACHABLE, status)
                        .with_peer_parameters(&info)
                        .with_datagram_parameters(Default::default(), 0, 0)
                }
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
