//! librdmacm, and the kernel's connection manager behind it.

#![allow(unsafe_op_in_unsafe_fn)]

use crate::state::{EventQueue, Shared, State, enter, fail, free};
use crate::{ALIAS, LINK_LOCAL, current};
use libc::{EADDRINUSE, EAGAIN, EINVAL, ENODEV, ETIMEDOUT, sockaddr, sockaddr_storage};
use nfsrdma_abi::*;
use nfsrdma_core::cm::{ConnectionEvent, End, Offer, Target};
use nfsrdma_core::qp::{self, Attributes, Capacity, QpStorage};
use nfsrdma_core::wire::{Route, Service};
use nfsrdma_core::{Access, Connection, Listener, Mtu, Timeout};
use socket2::SockAddr;
use std::ffi::{c_int, c_void};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::ptr::null_mut;

#[derive(Default)]
pub struct CmId {
    channel: usize,
    pub on_device: bool,
    port: u16,
    peer: Option<SocketAddr>,
    pub listener: Option<Listener>,
    connection: Option<Connection>,
    /// From `RDMA_OPTION_ID_TOS`. As in Linux, only a client's route takes it.
    tos: u8,
    /// The traffic class of its resolved route, or of the REQ.
    traffic_class: u8,
}

#[derive(Default)]
pub struct CmEvent {
    id: usize,
    listener: usize,
    event: u32,
    status: c_int,
    private_data: Vec<u8>,
    initiator_depth: u8,
}

/// An event, and the private data that it points to.
#[repr(C)]
struct EventWithData(rdma_cm_event, Vec<u8>);

unsafe fn read_address(address: *const sockaddr) -> SocketAddr {
    if (*address).sa_family == libc::AF_INET as u16 {
        let libc::sockaddr_in { sin_addr, sin_port, .. } = *address.cast();
        (IpAddr::from(sin_addr.s_addr.to_ne_bytes()), u16::from_be(sin_port)).into()
    } else {
        let libc::sockaddr_in6 { sin6_addr, sin6_port, sin6_scope_id, .. } = *address.cast();
        SocketAddrV6::new(sin6_addr.s6_addr.into(), u16::from_be(sin6_port), 0, sin6_scope_id)
            .into()
    }
}

/// Whether it is the card's link-local address, in the right zone.
fn is_link_local(mut address: SocketAddr) -> bool {
    address.set_port(0);
    address == LINK_LOCAL
}

unsafe fn storage(address: SocketAddr) -> sockaddr_storage {
    *SockAddr::from(address).as_storage().view_as()
}

impl State {
    fn id(&mut self, raw: *mut rdma_cm_id) -> &mut CmId {
        self.ids.get_mut(&(raw as usize)).unwrap()
    }

    fn queue(&mut self, queued: CmEvent) {
        let channel = self.ids[&queued.id].channel;
        self.cm_events.get_mut(&channel).unwrap().push(queued);
    }

    pub fn raise_cm_event(&mut self, id: usize, event: u32, status: c_int, private_data: &[u8]) {
        let private_data = private_data.to_vec();
        self.queue(CmEvent { id, event, status, private_data, ..CmEvent::default() });
    }

    unsafe fn attach(&mut self, raw: *mut rdma_cm_id, local: SocketAddr) {
        (*raw).verbs = self.context as *mut ibv_context;
        (*raw).port_num = 2;
        (*raw).route.addr.src_storage = storage(local);
        self.id(raw).on_device = true;
    }

    unsafe fn set_path(raw: *mut rdma_cm_id, mtu: u8) {
        let path = Box::new(ibv_sa_path_rec { mtu, ..Default::default() });
        (*raw).route.path_rec = Box::into_raw(path);
        (*raw).route.num_paths = 1;
    }

    pub fn on_event(
        &mut self,
        card: &'static Shared,
        connection: Connection,
        event: ConnectionEvent,
    ) {
        let Ok(info) = self.soft.core().connection_info(connection) else { return };
        let private_data = info.private_data.to_vec();
        let (event, status) = match event {
            ConnectionEvent::Requested(listener) => {
                let found = self.ids.iter().find(|(_, id)| id.listener == Some(listener));
                let Some((&listener, &CmId { channel, .. })) = found else {
                    return self.soft.core_mut().release(connection).unwrap();
                };
                let Target { route, port, mtu, .. } = info.target;
                let initiator_depth = info.peer_responder_resources;
                // A connection of the card to itself stands in for one between link-local addresses.
                // Like Linux, it reports them without their zone.
                let (local, remote) = if self.connects_link_local {
                    (LINK_LOCAL.ip(), LINK_LOCAL.ip())
                } else {
                    (route.local, route.remote)
                };
                let peer = (remote, info.target.source_port).into();
                let raw = card.make(rdma_cm_id::default());
                let mut new = CmId { channel, connection: Some(connection), ..CmId::default() };
                new.traffic_class = route.traffic_class;
                self.ids.insert(raw as usize, new);
                // SAFETY: `raw` was allocated just above. `listener` is a key of `ids`, from which
                // a CM ID is removed before it is freed.
                unsafe {
                    (*raw).context = (*(listener as *mut rdma_cm_id)).context;
                    (*raw).route.addr.dst_storage = storage(peer);
                    self.attach(raw, (local, port).into());
                    Self::set_path(raw, mtu as u8);
                }
                let (id, event) = (raw as usize, RDMA_CM_EVENT_CONNECT_REQUEST);
                return self.queue(CmEvent {
                    id,
                    listener,
                    event,
                    status: 0,
                    private_data,
                    initiator_depth,
                });
            }
            ConnectionEvent::Established => (RDMA_CM_EVENT_ESTABLISHED, 0),
            ConnectionEvent::Closed(End::Rejected(why)) => (RDMA_CM_EVENT_REJECTED, why.0.into()),
            ConnectionEvent::Closed(End::NoAnswer) => (RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT),
            _ => (RDMA_CM_EVENT_DISCONNECTED, 0),
        };
        let found = self.ids.iter().find(|(_, id)| id.connection == Some(connection));
        if let Some((&id, _)) = found {
            self.raise_cm_event(id, event, status, &private_data);
        }
    }

    /// The connection parameters, if they are within the card's limits.
    unsafe fn offer<'a>(&self, param: *mut rdma_conn_param) -> Option<Offer<'a>> {
        let (param, device, mut offer) = (*param, self.model.device, Offer::default());
        offer.private_data =
            std::slice::from_raw_parts(param.private_data.cast(), param.private_data_len.into());
        offer.responder_resources = param.responder_resources;
        offer.initiator_depth = param.initiator_depth;
        offer.rnr_retry = param.rnr_retry_count;
        let serves = c_int::from(offer.responder_resources) <= device.max_qp_rd_atom;
        (serves && c_int::from(offer.initiator_depth) <= device.max_qp_init_rd_atom)
            .then_some(offer)
    }

    unsafe fn destroy_id(&mut self, key: usize) {
        let (CmId { channel, listener, connection, .. }, raw) =
            (self.ids.remove(&key).unwrap(), key as *mut rdma_cm_id);
        let fine = (*raw).qp.is_null() && !self.unacknowledged.contains(&key);
        self.require(fine, "an ID was destroyed with a queue pair or an event");
        listener.map(|listener| self.soft.core_mut().unlisten(listener));
        connection.map(|connection| self.soft.core_mut().release(connection));
        let events = &mut self.cm_events.get_mut(&channel).unwrap().events;
        let unseen = events.iter().filter(|queued| queued.listener == key).map(|queued| queued.id);
        let unseen: Vec<_> = unseen.collect();
        events.retain(|queued| queued.id != key);
        unseen.into_iter().for_each(|request| self.destroy_id(request));
        if (*raw).route.num_paths > 0 {
            drop(Box::from_raw((*raw).route.path_rec));
        }
        free(raw);
    }
}

/// Returns 0, or -1 with `errno`. The lock is released first, because that may change `errno`.
fn finish<T>(state: std::sync::MutexGuard<'_, State>, result: Option<T>, errno: c_int) -> c_int {
    drop(state);
    result.map_or_else(|| fail(errno), |_| 0)
}

pub unsafe extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    let queue = EventQueue::open();
    let raw = current().make(rdma_event_channel { fd: queue.fd() });
    current().lock().cm_events.insert(raw as usize, queue);
    raw
}

pub unsafe extern "C" fn rdma_destroy_event_channel(raw: *mut rdma_event_channel) {
    let (_, mut state) = enter(raw);
    let unused = state.ids.values().all(|id| id.channel != raw as usize);
    if state.require(unused, "an event channel was destroyed before its IDs") {
        state.cm_events.remove(&(raw as usize));
        free(raw);
    }
}

pub unsafe extern "C" fn rdma_get_cm_event(
    raw: *mut rdma_event_channel,
    out: *mut *mut rdma_cm_event,
) -> c_int {
    let (card, mut state) = enter(raw);
    let popped = state.cm_events.get_mut(&(raw as usize)).unwrap().pop();
    let Ok(Some(queued)) = popped.inspect_err(|misuse| state.misuse.push(misuse)) else {
        return finish(state, None::<()>, EAGAIN);
    };
    let CmEvent { id, listener, event, status, private_data, initiator_depth } = queued;
    let conn = rdma_conn_param {
        private_data: if private_data.is_empty() {
            std::ptr::null()
        } else {
            private_data.as_ptr().cast()
        },
        private_data_len: private_data.len() as u8,
        initiator_depth,
        ..Default::default()
    };
    state.unacknowledged.push(id);
    let (id, listen_id) = (id as *mut rdma_cm_id, listener as *mut rdma_cm_id);
    let event = rdma_cm_event { id, listen_id, event, status, param: rdma_event_param { conn } };
    *out = card.make(EventWithData(event, private_data)).cast();
    0
}

pub unsafe extern "C" fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int {
    let with_data = event.cast::<EventWithData>();
    enter(with_data).1.unacknowledged.retain(|of| *of != (*event).id as usize);
    free(with_data)
}

pub unsafe extern "C" fn rdma_create_id(
    channel: *mut rdma_event_channel,
    out: *mut *mut rdma_cm_id,
    context: *mut c_void,
    ps: u32,
) -> c_int {
    let (card, mut state) = enter(channel);
    *out = card.make(rdma_cm_id { channel, context, ps, ..Default::default() });
    state.ids.insert(*out as usize, CmId { channel: channel as usize, ..CmId::default() });
    0
}

pub unsafe extern "C" fn rdma_destroy_id(raw: *mut rdma_cm_id) -> c_int {
    let (_, mut state) = enter(raw);
    state.destroy_id(raw as usize);
    state.send();
    0
}

pub unsafe extern "C" fn rdma_migrate_id(
    raw: *mut rdma_cm_id,
    channel: *mut rdma_event_channel,
) -> c_int {
    let (_, mut state) = enter(raw);
    let is_acknowledged = !state.unacknowledged.contains(&(raw as usize));
    state.require(is_acknowledged, "an ID was migrated with an event");
    let old = std::mem::replace(&mut state.id(raw).channel, channel as usize);
    let events = &mut state.cm_events.get_mut(&old).unwrap().events;
    let (moved, kept) = events.drain(..).partition(|queued| queued.id == raw as usize);
    *events = kept;
    moved.into_iter().for_each(|queued| state.queue(queued));
    0
}

pub unsafe extern "C" fn rdma_set_option(
    raw: *mut rdma_cm_id,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: usize,
) -> c_int {
    let (_, mut state) = enter(raw);
    match (level as u32, name as u32, len) {
        (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, 1) => state.id(raw).tos = *value.cast(),
        (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, 4) => {}
        _ => return finish(state, None::<()>, EINVAL),
    }
    0
}

pub unsafe extern "C" fn rdma_bind_addr(raw: *mut rdma_cm_id, address: *const sockaddr) -> c_int {
    let ((_, mut state), address) = (enter(raw), read_address(address));
    let is_ours = [state.soft.address().ip(), ALIAS].contains(&address.ip());
    let port_is_held = |id: &CmId| id.port == address.port() && id.connection.is_none();
    if address.port() != 0 && state.ids.values().any(port_is_held) {
        return finish(state, None::<()>, EADDRINUSE);
    }
    if !state.removed && state.has_addresses && (is_ours || is_link_local(address)) {
        state.attach(raw, address);
    } else if state.removed || !address.ip().is_unspecified() && !address.ip().is_loopback() {
        return finish(state, None::<()>, ENODEV);
    }
    state.id(raw).port = address.port();
    0
}

pub unsafe extern "C" fn rdma_listen(raw: *mut rdma_cm_id, backlog: c_int) -> c_int {
    let (_, mut state) = enter(raw);
    let port = state.id(raw).port;
    let listener = state.soft.core_mut().listen(port, backlog as u32).ok();
    state.id(raw).listener = listener;
    finish(state, listener, EADDRINUSE)
}

pub unsafe extern "C" fn rdma_resolve_addr(
    raw: *mut rdma_cm_id,
    _: *const sockaddr,
    peer: *const sockaddr,
    _: c_int,
) -> c_int {
    let ((_, mut state), mut peer) = (enter(raw), read_address(peer));
    state.connects_link_local = is_link_local(peer);
    if state.connects_link_local {
        peer = (state.soft.address().ip(), peer.port()).into();
    }
    // The first attempt times out, as the kernel's can. Only loopback addresses resolve, so that no
    // packet leaves the machine.
    let (event, status) = match (state.id(raw).peer.replace(peer), peer.ip().is_loopback()) {
        (None, _) => (RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT),
        (_, false) => (RDMA_CM_EVENT_ADDR_ERROR, -libc::EHOSTUNREACH),
        (_, true) => (RDMA_CM_EVENT_ADDR_RESOLVED, 0),
    };
    state.raise_cm_event(raw as usize, event, status, &[]);
    0
}

pub unsafe extern "C" fn rdma_resolve_route(raw: *mut rdma_cm_id, _: c_int) -> c_int {
    let (_, mut state) = enter(raw);
    State::set_path(raw, state.model.port.active_mtu as u8);
    state.id(raw).traffic_class = state.id(raw).tos;
    state.raise_cm_event(raw as usize, RDMA_CM_EVENT_ROUTE_RESOLVED, 0, &[]);
    0
}

pub unsafe extern "C" fn rdma_create_qp(
    raw: *mut rdma_cm_id,
    pd: *mut ibv_pd,
    asked: *mut ibv_qp_init_attr,
) -> c_int {
    let ((card, mut state), ibv_qp_init_attr { cap, send_cq, recv_cq, qp_type, .. }) =
        (enter(raw), *asked);
    let ibv_device_attr { max_qp_wr, max_sge, max_qp_rd_atom, .. } = state.model.device;
    if cap.max_send_wr.max(cap.max_recv_wr) > max_qp_wr as u32
        || cap.max_send_sge.max(cap.max_recv_sge) > max_sge as u32
        || qp_type != IBV_QPT_RC
    {
        return finish(state, None::<()>, EINVAL);
    }
    let mut capacity = Capacity::new(cap.max_send_wr as usize, cap.max_recv_wr as usize);
    capacity.replay = max_qp_rd_atom as u8;
    let mut config =
        qp::Config::new(Service::Rc, state.pds[&(pd as usize)], state.cqs[&(send_cq as usize)]);
    config.receive_cq = state.cqs[&(recv_cq as usize)];
    let device = state.soft.core_mut();
    let qp = device.create_qp(&config, &mut QpStorage::allocate(&capacity)).unwrap();
    device.modify_qp(qp, &Attributes::init(Access::REMOTE)).unwrap();
    let qp_num = qp.number().value();
    let context = (*raw).verbs;
    (*raw).qp = card.make(ibv_qp { context, pd, send_cq, recv_cq, qp_num, ..Default::default() });
    state.qps.insert((*raw).qp as usize, qp);
    0
}

pub unsafe extern "C" fn rdma_destroy_qp(raw: *mut rdma_cm_id) {
    let ((_, mut state), object) = (enter(raw), std::mem::replace(&mut (*raw).qp, null_mut()));
    let qp = state.qps.remove(&(object as usize)).unwrap();
    state.soft.core_mut().destroy_qp(qp).unwrap();
    state.traffic_classes.remove(&(object as usize));
    free(object);
}

/// It gives only what the stand-in uses: the state, and the path's traffic class.
pub unsafe extern "C" fn rdma_init_qp_attr(
    raw: *mut rdma_cm_id,
    attributes: *mut ibv_qp_attr,
    mask: *mut c_int,
) -> c_int {
    let (_, mut state) = enter(raw);
    (*attributes).ah_attr.grh.traffic_class = state.id(raw).traffic_class;
    let path = if (*attributes).qp_state == IBV_QPS_RTR { IBV_QP_AV } else { 0 };
    *mask = (IBV_QP_STATE | path) as c_int;
    0
}

pub unsafe extern "C" fn rdma_connect(raw: *mut rdma_cm_id, param: *mut rdma_conn_param) -> c_int {
    let (_, mut state) = enter(raw);
    let (peer, qp) = (state.id(raw).peer.unwrap(), state.qps[&((*raw).qp as usize)]);
    let mtu = Mtu::from_code((*(*raw).route.path_rec).mtu).unwrap();
    let mut target =
        Target::new(Route::new(state.soft.address().ip(), peer.ip()), peer.port(), mtu);
    target.route.traffic_class = state.id(raw).traffic_class;
    target.retry_count = (*param).retry_count;
    // The core backs off where a card does not, so this gives up about when a card with 17 would.
    target.ack_timeout = Timeout::new(15).unwrap();
    let offer = state.offer(param);
    let made = offer.and_then(|offer| state.soft.core_mut().connect(qp, &target, &offer).ok());
    state.id(raw).connection = made;
    finish(state, made, EINVAL)
}

pub unsafe extern "C" fn rdma_accept(raw: *mut rdma_cm_id, param: *mut rdma_conn_param) -> c_int {
    let (_, mut state) = enter(raw);
    let request = state.id(raw).connection.unwrap();
    // librdmacm starts the CM ID's own queue pair, and any other must have been started already.
    let own = (*raw).qp;
    let number = if own.is_null() { (*param).qp_num } else { (*own).qp_num };
    let (&object, &qp) = state.qps.iter().find(|(_, qp)| qp.number().value() == number).unwrap();
    let is_started = (*(object as *mut ibv_qp)).state == IBV_QPS_RTS;
    state.require(is_started == own.is_null(), "a queue pair was started twice, or never");
    let mut offer = state.offer(param);
    if let Some(offer) = &mut offer {
        offer.traffic_class = state.traffic_classes.get(&object).copied();
    }
    let accepted = offer.and_then(|offer| state.soft.core_mut().accept(request, qp, &offer).ok());
    finish(state, accepted, EINVAL)
}

pub unsafe extern "C" fn rdma_reject(raw: *mut rdma_cm_id, data: *const c_void, len: u8) -> c_int {
    let ((_, mut state), data) = (enter(raw), std::slice::from_raw_parts(data.cast(), len.into()));
    let request = state.id(raw).connection.unwrap();
    let rejected = state.soft.core_mut().reject(request, data).ok();
    finish(state, rejected, EINVAL)
}

/// The core already treats a first packet as the RTU, so the connection is established by now.
pub unsafe extern "C" fn rdma_notify(_: *mut rdma_cm_id, _: u32) -> c_int {
    fail(libc::EISCONN)
}

pub unsafe extern "C" fn rdma_disconnect(raw: *mut rdma_cm_id) -> c_int {
    let (_, mut state) = enter(raw);
    let connection = state.id(raw).connection;
    let done = connection.and_then(|connection| state.soft.core_mut().disconnect(connection).ok());
    state.send();
    finish(state, done, EINVAL)
}
