//! The connection manager's events: raising them, getting them, and waiting for them.

use super::id::{create, drop_last_event};
use super::{Stage, defaults, resolve};
use crate::entry::{Out, minus_one};
use crate::explain::explain;
use crate::host::Host;
use crate::mailbox::Letter;
use crate::object::Lent;
use crate::process::{next_letter, with};
use crate::refusal::{Refusal, Result, invalid};
use nfsrdma_abi::*;
use nfsrdma_core::cm::{ConnectionEvent, End, Info, MAX_ACCEPT_DATA};
use nfsrdma_core::{Connection, Listener};
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::net::SocketAddr;
use std::ptr::with_exposed_provenance_mut;
use std::time::{Duration, Instant};

/// How long after a disconnection its queue pair is said to be fit for reuse.
const TIME_WAIT: Duration = Duration::from_millis(537);

#[repr(C)]
struct Event {
    raw: rdma_cm_event,
    data: [u8; MAX_ACCEPT_DATA],
}

impl Event {
    fn new(id: *mut rdma_cm_id, event: u32, status: c_int) -> Self {
        Self { raw: rdma_cm_event { id, event, status, ..Default::default() }, data: [0; _] }
    }

    /// Adds what the peer has said. Its depths are swapped, so that they are what we would offer.
    fn with_terms(mut self, info: &Info<'_>) -> Self {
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

    /// A request goes to its listener, and holds that up until it is acknowledged.
    fn post(self, host: &mut Host) {
        let about = if self.raw.listen_id.is_null() { self.raw.id } else { self.raw.listen_id };
        let Ok(channel) = host.cm.id(about).map(|id| id.channel) else { return };
        let (lent, event) = Lent::new(UnsafeCell::new(self));
        // SAFETY: nothing else points to it yet. Only the `conn` member is ever used.
        unsafe {
            let Event { raw, data } = (*event).get_mut();
            if raw.param.conn.private_data_len > 0 {
                raw.param.conn.private_data = data.as_ptr().cast();
            }
        }
        host.mail.post(channel, Letter { about: about.addr(), kind: 0, enclosed: Some(lent) });
    }
}

pub fn raise(host: &mut Host, id: *mut rdma_cm_id, event: u32, status: c_int) {
    Event::new(id, event, status).post(host);
}

/// The event in a letter that has not been read.
pub fn enclosed(letter: &Letter) -> rdma_cm_event {
    let event = letter.enclosed.as_ref().and_then(Lent::get::<UnsafeCell<Event>>);
    // SAFETY: the program has no pointer to it yet.
    event.map(|event| unsafe { (*event.get()).raw }).unwrap_or_default()
}

fn on_request(host: &mut Host, connection: Connection, listener: Listener) -> Result<()> {
    let listen_id = host.cm.listeners.get(&listener).ok_or(invalid("the listener is gone"))?;
    let listen_id = with_exposed_provenance_mut(*listen_id);
    let listening = host.cm.id(listen_id)?;
    let (synchronous, bound) = (listening.synchronous, listening.local);
    let rdma_cm_id { channel, context, .. } = listening.visible().raw;
    let info = host.device.core().connection_info(connection)?;
    let (target, mut event) = (info.target, Event::new(listen_id, 0, 0).with_terms(&info));
    let (verbs, _) = defaults(host)?;

    let id = create(host, if synchronous { std::ptr::null_mut() } else { channel }, context)?;
    let local = bound.map(|bound| bound.ip()).filter(|ip| !ip.is_unspecified());
    id.local = Some(SocketAddr::new(local.unwrap_or(target.route.local), target.port));
    id.peer = Some(SocketAddr::new(target.route.remote, target.source_port));
    (id.stage, id.mtu) = (Stage::Requested(connection), target.mtu);
    resolve::show_addresses(id, Some((verbs, target.route.local)));
    resolve::show_path(id);
    (event.raw.id, event.raw.listen_id) = (id.pointer(), listen_id);
    event.raw.event = RDMA_CM_EVENT_CONNECT_REQUEST;
    host.cm.connections.insert(connection, event.raw.id.expose_provenance());
    event.post(host);
    Ok(())
}

pub fn on_event(host: &mut Host, connection: Connection, happened: ConnectionEvent) {
    if let ConnectionEvent::Requested(listener) = happened {
        if on_request(host, connection, listener).is_err() {
            _ = host.core().release(connection);
        }
        return;
    }
    let id = host.cm.connections.get(&connection).and_then(|id| host.cm.ids.get_mut(id));
    let (Some(id), Ok(info)) = (id, host.device.core().connection_info(connection)) else { return };
    let (before, pointer) = (id.stage, id.pointer());
    let event = |kind, status| Event::new(pointer, kind, status);
    let ConnectionEvent::Closed(end) = happened else {
        id.stage = Stage::Established(connection);
        let established = event(RDMA_CM_EVENT_ESTABLISHED, 0);
        let active = before == Stage::Connecting(connection);
        return if active { established.with_terms(&info) } else { established }.post(host);
    };
    id.stage = Stage::Closed(connection);
    let failed = match (before, end) {
        // We have rejected it.
        (Stage::Closed(_), _) => return,
        (Stage::Established(_), _) | (Stage::Accepted(_), End::PeerDisconnected | End::Local) => {
            host.cm.time_waits.push_back((Instant::now() + TIME_WAIT, connection));
            return event(RDMA_CM_EVENT_DISCONNECTED, 0).post(host);
        }
        (_, End::Rejected(reason)) => {
            event(RDMA_CM_EVENT_REJECTED, reason.0.into()).with_terms(&info)
        }
        (_, End::NoAnswer) => event(RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT),
        _ => event(RDMA_CM_EVENT_CONNECT_ERROR, -libc::ECONNABORTED),
    };
    explain(format_args!("no connection with {}: {end}", info.target.route.remote));
    failed.post(host);
}

pub fn end_time_waits(host: &mut Host) {
    while let Some(&(_, connection)) =
        host.cm.time_waits.front().filter(|(end, _)| *end <= Instant::now())
    {
        host.cm.time_waits.pop_front();
        let id = host.cm.connections.get(&connection).and_then(|id| host.cm.ids.get(id));
        // A synchronous caller would never read it.
        if let Some(id) = id.filter(|id| !id.synchronous).map(|id| id.pointer()) {
            raise(host, id, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
        }
    }
}

/// The next event on a channel. See [`next_letter`] for what callers may hold.
pub fn next_event(call: &str, channel: usize) -> std::result::Result<*mut rdma_cm_event, c_int> {
    next_letter(call, channel, |host, letter| {
        let Some(event) = letter.enclosed else { return std::ptr::null_mut() };
        let address = event.address();
        host.cm.events.insert(address, (event, letter.about));
        with_exposed_provenance_mut(address)
    })
}

pub fn acknowledge(host: &mut Host, event: *mut rdma_cm_event) -> Result<()> {
    let held = host.cm.events.remove(&event.addr());
    host.mail.acknowledge(held.ok_or(invalid("event is not one to be acknowledged"))?.1, 1);
    Ok(())
}

/// On a synchronous identifier, waits for the call's event and turns it into the call's result.
pub fn complete(call: &str, id: *mut rdma_cm_id) -> Result<()> {
    let channel = with(|host| {
        let id @ &mut super::Id { synchronous, channel, .. } = host.cm.id(id)?;
        let id = id.pointer();
        synchronous.then(|| drop_last_event(host, id).map(|()| channel)).transpose()
    })?;
    let Some(channel) = channel else { return Ok(()) };
    let event = next_event(call, channel).map_err(Refusal::Nothing)?;
    with(|host| {
        host.cm.id(id)?.visible().raw.event = event;
        // SAFETY: it is ours until it is acknowledged.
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
    out.write(event);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    minus_one("rdma_ack_cm_event", || with(|host| acknowledge(host, event)))
}
