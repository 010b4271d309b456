//! librdmacm's event channel and CM IDs.

use crate::error::{check, system};
use crate::owned::Owned;
use crate::{Error, Library, Token};
use libc::sockaddr_storage;
use nfsrdma_abi::*;
use nfsrdma_core::Mtu;
use socket2::{SockAddr, SockAddrStorage};
use std::ffi::c_int;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{null, null_mut, without_provenance_mut};
use std::time::Duration;

/// The most that is finite: Soft-RoCE treats 7 as unlimited.
const RETRY_COUNT: u8 = 6;
/// Unlimited. The host's watchdog bounds the wait.
const RNR_RETRY_COUNT: u8 = 7;

/// The timeout of one address resolution. The kernel misses a neighbour's reply that arrives at
/// once, and checks again only at the timeout, so it is short and the resolution is retried.
const RESOLVE_TIMEOUT: Duration = Duration::from_millis(250);

/// An event channel. Its CM IDs must be dropped before it.
pub(crate) struct EventChannel {
    pub library: &'static Library,
    channel: Owned<rdma_event_channel, ()>,
}

/// A copy of an event. The original is acknowledged at once, because `rdma_destroy_id` blocks until
/// it is.
pub(crate) struct CmEvent {
    /// The ID's token, or for a request the listener's.
    pub token: Token,
    pub event: u32,
    pub status: c_int,
    pub private_data: Vec<u8>,
    /// For a request: its new CM ID, and the peer's responder resources.
    pub request: Option<(CmId, u8)>,
}

/// What this end puts in its REQ or REP.
#[derive(Clone, Copy, Default)]
pub(crate) struct ConnParams {
    pub private_data: [u8; 8],
    pub responder_resources: u8,
    pub initiator_depth: u8,
}

pub(crate) struct CmId {
    library: &'static Library,
    raw: Owned<rdma_cm_id>,
}

impl EventChannel {
    pub fn open(library: &'static Library) -> Result<Self, Error> {
        // SAFETY: `rdma_create_event_channel` has no arguments, and nothing else destroys its
        // result.
        let channel = unsafe {
            let channel = (library.rdma_create_event_channel)();
            Owned::new(channel, library.rdma_destroy_event_channel, "open it")
        };
        let channel = channel.map_err(|error| match error {
            Error::System(_, cause) => Error::NoManager(cause),
            other => other,
        })?;
        let this = Self { library, channel };
        rustix::io::ioctl_fionbio(&this, true).map_err(system("set up polling"))?;
        Ok(this)
    }

    /// A new ID, whose events carry `token`. Bound to `::`, it takes both families.
    pub fn bind(&self, address: SocketAddr, token: Token) -> Result<CmId, Error> {
        let (library, mut raw) = (self.library, null_mut());
        let context = without_provenance_mut(token.0);
        // SAFETY: `self` owns the event channel, and `Host` drops every CM ID before it. `raw` is
        // the CM ID that `rdma_create_id` has just made, which only `id` destroys. The option and
        // the address are locals that outlive their calls.
        unsafe {
            let made = (library.rdma_create_id)(self.channel.get(), &mut raw, context, RDMA_PS_TCP);
            check(made, "make a connection ID")?;
            let id = CmId::own(library, raw)?;
            if address.is_ipv6() && address.ip().is_unspecified() {
                let (mut off, len): (c_int, _) = (0, size_of::<c_int>());
                let (level, name) = (RDMA_OPTION_ID as c_int, RDMA_OPTION_ID_AFONLY as c_int);
                let set = (library.rdma_set_option)(raw, level, name, (&raw mut off).cast(), len);
                check(set, "take both address families")?;
            }
            let bound = (library.rdma_bind_addr)(raw, SockAddr::from(address).as_ptr().cast());
            check(bound, "bind an RDMA port").map(|()| id)
        }
    }

    /// Takes the next event, without waiting.
    pub fn next(&self) -> Result<Option<CmEvent>, Error> {
        let (library, mut raw) = (self.library, null_mut());
        // SAFETY: `self` owns the event channel, and `raw` is a writable local.
        let got = unsafe { (library.rdma_get_cm_event)(self.channel.get(), &mut raw) };
        match check(got, "read a connection event") {
            Err(Error::System(_, error)) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(None);
            }
            result => result?,
        }
        // SAFETY: `raw` came from `rdma_get_cm_event`, so the event, its CM IDs and its private
        // data are valid until it is acknowledged, which dropping `held` does last. The new CM ID
        // of a connect request is the receiver's to destroy.
        unsafe {
            let held = Owned::new(raw, library.rdma_ack_cm_event, "read a connection event")?;
            let rdma_cm_event { id, listen_id, event, status, param } = *held.get();
            let (data, len) = (param.conn.private_data.cast::<u8>(), param.conn.private_data_len);
            let data =
                if data.is_null() { &[] } else { std::slice::from_raw_parts(data, len.into()) };
            let is_request = event == RDMA_CM_EVENT_CONNECT_REQUEST;
            let token = Token((*if is_request { listen_id } else { id }).context.addr());
            // librdmacm reports the REQ's responder resources as our initiator depth.
            let request = is_request.then(|| CmId::own(library, id)).transpose()?;
            let request = request.map(|id| (id, param.conn.initiator_depth));
            Ok(Some(CmEvent { token, event, status, private_data: data.to_vec(), request }))
        }
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor belongs to the event channel, which `self` owns, so it stays open
        // while `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw((*self.channel.get()).fd) }
    }
}

fn socket_address(storage: &sockaddr_storage) -> Option<SocketAddr> {
    let mut copy = SockAddrStorage::zeroed();
    // SAFETY: `SockAddrStorage` wraps a `sockaddr_storage`, and the assignment initialises all of
    // the length that is given.
    let address = unsafe {
        *copy.view_as() = *storage;
        SockAddr::new(copy, size_of::<sockaddr_storage>() as libc::socklen_t)
    };
    address.as_socket()
}

fn milliseconds(time: Duration) -> c_int {
    time.as_millis().clamp(1, 3_600_000) as c_int
}

impl CmId {
    /// # Safety
    ///
    /// `raw` is a valid CM ID that nobody else destroys.
    unsafe fn own(library: &'static Library, raw: *mut rdma_cm_id) -> Result<Self, Error> {
        // SAFETY: by this function's requirement `raw` is a valid CM ID that nothing else destroys.
        let raw = unsafe { Owned::new(raw, library.rdma_destroy_id, "make a connection ID")? };
        Ok(Self { library, raw })
    }

    pub fn get(&self) -> *mut rdma_cm_id {
        self.raw.get()
    }

    fn fields(&self) -> &rdma_cm_id {
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop. librdmacm changes its
        // fields only inside this host's calls, and no caller keeps the reference across one.
        unsafe { &*self.get() }
    }

    pub fn set_token(&mut self, token: Token) {
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop. `context` is the
        // application's field, and `&mut self` excludes other access.
        unsafe { (*self.get()).context = without_provenance_mut(token.0) };
    }

    /// Moves it and its unread events to `channel`, which must then outlive it.
    pub fn migrate(&mut self, channel: &EventChannel) -> Result<(), Error> {
        // SAFETY: `self` owns the CM ID and `channel` the event channel, and each is destroyed only on
        // drop. librdmacm locks a CM ID against another thread that is taking an event for it.
        let result = unsafe { (self.library.rdma_migrate_id)(self.get(), channel.channel.get()) };
        check(result, "pass a request to another thread")
    }

    /// Its device. That is null for a wildcard or loopback address.
    pub fn context(&self) -> *mut ibv_context {
        self.fields().verbs
    }

    pub fn port(&self) -> u8 {
        self.fields().port_num
    }

    pub fn local(&self) -> Option<SocketAddr> {
        socket_address(&self.fields().route.addr.src_storage)
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        socket_address(&self.fields().route.addr.dst_storage)
    }

    /// The path MTU, once there is a route.
    pub fn mtu(&self) -> Option<Mtu> {
        let route = &self.fields().route;
        if route.num_paths < 1 {
            return None;
        }
        // SAFETY: `path_rec` is null, or points to `num_paths` records that live as long as the CM
        // ID, and there is at least one.
        Mtu::from_code(unsafe { route.path_rec.as_ref() }?.mtu)
    }

    pub fn listen(&mut self, backlog: u32) -> Result<(), Error> {
        let backlog = backlog.try_into().unwrap_or(c_int::MAX);
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop.
        check(unsafe { (self.library.rdma_listen)(self.get(), backlog) }, "listen")
    }

    /// Sets the traffic class of a client's path, which its REQ also asks the server to use. It has
    /// to come before the route is resolved (Linux: `cma_resolve_iboe_route`).
    pub fn set_traffic_class(&mut self, mut traffic_class: u8) -> Result<(), Error> {
        let (level, name) = (RDMA_OPTION_ID as c_int, RDMA_OPTION_ID_TOS as c_int);
        let value = (&raw mut traffic_class).cast();
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop. `value` points to the one
        // byte that this option takes, which outlives the call.
        let result = unsafe { (self.library.rdma_set_option)(self.get(), level, name, value, 1) };
        check(result, "set the DSCP")
    }

    /// Starts one attempt. The caller starts another if it times out.
    pub fn resolve_address(&mut self, peer: SocketAddr) -> Result<(), Error> {
        let (peer, limit) = (SockAddr::from(peer), milliseconds(RESOLVE_TIMEOUT));
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop. `peer` outlives the call,
        // and the source address may be null.
        let result = unsafe {
            (self.library.rdma_resolve_addr)(self.get(), null(), peer.as_ptr().cast(), limit)
        };
        check(result, "resolve the server's address")
    }

    pub fn resolve_route(&mut self, limit: Duration) -> Result<(), Error> {
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop.
        let result = unsafe { (self.library.rdma_resolve_route)(self.get(), milliseconds(limit)) };
        check(result, "find a path to the server")
    }

    pub fn connect(&mut self, params: &ConnParams) -> Result<(), Error> {
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop. The parameters, and the
        // private data in `params` that they point to, outlive the call.
        check(unsafe { (self.library.rdma_connect)(self.get(), &mut params.raw()) }, "connect")
    }

    pub fn accept(&mut self, params: &ConnParams) -> Result<(), Error> {
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop. The parameters, and the
        // private data in `params` that they point to, outlive the call.
        check(unsafe { (self.library.rdma_accept)(self.get(), &mut params.raw()) }, "accept")
    }

    /// Like [`Self::accept`], but the queue pair sends with `traffic_class`.
    ///
    /// `rdma_set_option` has no effect here, because a server's path comes from the REQ (Linux:
    /// `cm_format_paths_from_req`). So this moves the queue pair to RTS itself, and accepts in the
    /// form for a queue pair that librdmacm does not manage: by its number, on a CM ID without one.
    pub fn accept_with_traffic_class(
        &mut self,
        params: &ConnParams,
        traffic_class: u8,
    ) -> Result<(), Error> {
        for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            self.move_queue_pair(state, params, traffic_class)?;
        }
        // SAFETY: `self` owns the CM ID, and `&mut self` excludes other access to its fields. Its
        // queue pair is not null, as `move_queue_pair` has checked, and is put back before anything
        // can destroy it. The parameters, and the private data in `params`, outlive the call.
        unsafe {
            let qp = std::mem::replace(&mut (*self.get()).qp, null_mut());
            let mut raw = rdma_conn_param { qp_num: (*qp).qp_num, ..params.raw() };
            let accepted = check((self.library.rdma_accept)(self.get(), &mut raw), "accept");
            (*self.get()).qp = qp;
            accepted
        }
    }

    /// Moves its queue pair to `state`, with the kernel's attributes for that state. The kernel's
    /// mask says which of ours apply.
    fn move_queue_pair(
        &mut self,
        state: u32,
        params: &ConnParams,
        traffic_class: u8,
    ) -> Result<(), Error> {
        let doing = "start a queue pair with the DSCP";
        let qp = self.fields().qp;
        let Some(init_qp_attr) = self.library.rdma_init_qp_attr.filter(|_| !qp.is_null()) else {
            let why = "librdmacm lacks rdma_init_qp_attr, so install a newer rdma-core";
            return Err(Error::System(doing, std::io::Error::other(why)));
        };
        let mut attributes = ibv_qp_attr { qp_state: state, ..Default::default() };
        let mut mask = 0;
        // SAFETY: `self` owns the CM ID, and `attributes` and `mask` are writable locals.
        check(unsafe { init_qp_attr(self.get(), &mut attributes, &mut mask) }, doing)?;
        attributes.ah_attr.grh.traffic_class = traffic_class;
        attributes.max_dest_rd_atomic = params.responder_resources;
        attributes.max_rd_atomic = params.initiator_depth;
        // SAFETY: `qp` is the CM ID's queue pair, which is not null and is destroyed only when the
        // connection's queues are dropped. `attributes` outlives the call.
        check(unsafe { (self.library.ibv_modify_qp)(qp, &mut attributes, mask) }, doing)
    }

    /// Sends a REJ. A failure is ignored: either the client has given up, or destroying the CM ID
    /// sends the REJ.
    pub fn reject(&mut self, private_data: &[u8]) {
        let len = private_data.len().min(nfsrdma_core::cm::MAX_REJECT_DATA) as u8;
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop. `len` is at most the
        // length of `private_data`.
        unsafe { (self.library.rdma_reject)(self.get(), private_data.as_ptr().cast(), len) };
    }

    /// Tells the kernel that data has arrived before the RTU. This fails if the RTU has arrived
    /// since, which is harmless.
    pub fn notify_established(&mut self) {
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop.
        unsafe { (self.library.rdma_notify)(self.get(), IBV_EVENT_COMM_EST) };
    }

    /// Moves the queue pair to the error state and sends a DREQ, without waiting for the DREP. It
    /// fails only if there is nothing to disconnect.
    pub fn disconnect(&mut self) {
        // SAFETY: `self` owns the CM ID, which is destroyed only on drop.
        unsafe { (self.library.rdma_disconnect)(self.get()) };
    }
}

impl ConnParams {
    fn raw(&self) -> rdma_conn_param {
        rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: self.private_data.len() as u8,
            responder_resources: self.responder_resources,
            initiator_depth: self.initiator_depth,
            retry_count: RETRY_COUNT,
            rnr_retry_count: RNR_RETRY_COUNT,
            ..Default::default()
        }
    }
}
