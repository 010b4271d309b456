//! What the library keeps for each `rdma_cm_id`. A connection's state is in the core, not here.

use crate::address::gid;
use crate::directory::Claim;
use crate::object::Exported;
use crate::refusal::{Result, invalid};
use crate::space::Space;
use libc::sockaddr_storage;
use nfsrdma_abi::*;
use nfsrdma_core::cm::{Offer, Unmanaged};
use nfsrdma_core::wire::Route;
use nfsrdma_core::{Connection, Listener, Mtu, Psn, Qp, Timeout};
use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::RawFd;
use std::ptr::with_exposed_provenance_mut;
use std::time::Instant;

/// Which of librdmacm's calls the program has made on a CM ID.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Idle,
    Bound,
    AddressResolved,
    RouteResolved,
    Listening(Listener),
    /// `rdma_connect` has been called, and the REQ waits for a local server to listen.
    Postponed,
    /// It has a connection in the core, in whatever state.
    Attached(Connection),
    /// It has rejected its request, answered its lookup or lost its device, and has released the connection.
    Answered,
}

/// The part of a CM ID that the program can read.
#[repr(C)]
#[derive(Default)]
pub struct Visible {
    pub raw: rdma_cm_id,
    /// The real librdmacm's private fields follow. Its rsockets read `sync`, and take a null device for
    /// "any". Other calls of it may read and write further ones.
    before_sync: [usize; 3],
    counters: [c_int; 2],
    pub sync: c_int,
    room: [[u64; 32]; 2],
    pub path: ibv_sa_path_rec,
}

pub struct Id {
    /// An `UnsafeCell<Visible>`.
    pub visible: Exported,
    /// The address of its event channel.
    pub channel: usize,
    /// Its calls wait for their events, on a channel that it owns.
    pub synchronous: bool,
    pub stage: Stage,
    pub space: Space,
    /// The first PSN for a queue pair that the program manages.
    pub receive_psn: Psn,
    /// The multicast groups that it has joined.
    pub groups: Vec<IpAddr>,
    /// `RDMA_OPTION_ID_REUSEADDR`: its port is claimed only when it listens.
    pub reuses_address: bool,
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub claim: Option<Claim>,
    /// `RDMA_OPTION_ID_AFONLY`.
    pub ipv6_only: bool,
    pub mtu: Mtu,
    pub ack_timeout: Option<Timeout>,
    /// `RDMA_OPTION_ID_TOS`. A request's CM ID starts with its listener's.
    pub tos: Option<u8>,
    /// For a listener: the most CONNECT_REQUEST events that may be unread.
    pub backlog: usize,
    /// For a listener: the latest request that `rdma_get_cm_event` has returned.
    pub last_request: Option<Connection>,
    /// For a listener: the program has asked for a request without answering the one before.
    pub collects_requests: bool,
    /// The `ibv_qp_init_attr` with which `rdma_get_request` creates each queue pair.
    pub qp_init_attr: Option<Exported>,
}

impl Id {
    pub fn set_channel(&mut self, channel: *mut rdma_event_channel, synchronous: bool) {
        (self.channel, self.synchronous) = (channel.addr(), synchronous);
        (self.visible().raw.channel, self.visible().sync) = (channel, synchronous.into());
    }

    pub fn address(&self) -> usize {
        self.visible.address()
    }

    pub fn pointer(&self) -> *mut rdma_cm_id {
        with_exposed_provenance_mut(self.address())
    }

    pub fn visible(&mut self) -> &mut Visible {
        // SAFETY: `self.visible` owns an `UnsafeCell<Visible>` at this address. As with librdmacm,
        // the program reads a field only after the call or event that sets it.
        unsafe { &mut *UnsafeCell::raw_get(self.pointer().cast::<UnsafeCell<Visible>>()) }
    }
}

/// What `rdma_connect` is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// The queue pair that `rdma_create_qp` made.
    Managed(Qp),
    Unmanaged(Unmanaged),
    Lookup,
}

/// The arguments of `rdma_connect`, kept until the REQ is sent.
pub struct Request {
    pub purpose: Purpose,
    pub space: Space,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// Its private data is in `data`.
    pub offer: Offer<'static>,
    pub data: Vec<u8>,
    pub retry_count: u8,
    /// The REQ is then sent even if no server listens.
    pub deadline: Instant,
}

/// The postponed requests, by the addresses of their CM IDs.
#[derive(Default)]
pub struct Postponed {
    pub requests: HashMap<usize, Request>,
    pub next_check: Option<Instant>,
}

/// The process's CM IDs and event channels. Each `usize` is an address that the program holds.
#[derive(Default)]
pub struct CmIds {
    pub ids: HashMap<usize, Id>,
    pub channels: HashMap<usize, Exported>,
    /// The events that the program has read, each with the CM ID whose destruction waits for it.
    pub unacknowledged: HashMap<usize, (Exported, usize)>,
    pub connections: HashMap<Connection, usize>,
    /// The core has one listener for a port, which several CM IDs may have on different addresses.
    pub listeners: HashMap<Listener, Vec<usize>>,
    pub postponed: Postponed,
    /// For each device: the context of its CM IDs, and the protection domain for calls that name none.
    pub defaults: HashMap<u8, (usize, usize)>,
}

impl CmIds {
    pub fn id(&mut self, id: *mut rdma_cm_id) -> Result<&mut Id> {
        self.ids.get_mut(&id.addr()).ok_or(invalid("id is destroyed, or not this process's"))
    }

    /// The descriptors that hold the bound ports.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.ids.values().flat_map(|id| &id.claim).flat_map(Claim::descriptors)
    }
}

fn write(address: Option<SocketAddr>, out: &mut sockaddr_storage) {
    if let Some(address) = address.map(socket2::SockAddr::from) {
        let (from, len) = (address.as_ptr().cast::<u8>(), address.len() as usize);
        // SAFETY: `from` points to the `len` bytes of `address`, and a `sockaddr_storage` holds any
        // address.
        unsafe { std::ptr::from_mut(out).cast::<u8>().copy_from(from, len) };
    }
}

/// Writes the addresses into `rdma_cm_id.route`. `device` is the context, the default protection domain
/// and the address of the device, if the CM ID is bound to it.
pub fn set_visible_addresses(
    id: &mut Id,
    device: Option<((*mut ibv_context, *mut ibv_pd), IpAddr)>,
) {
    let (local, peer) = (id.local, id.peer);
    let raw = &mut id.visible().raw;
    let addresses = &mut raw.route.addr;
    write(local, &mut addresses.src_storage);
    write(peer, &mut addresses.dst_storage);
    if let Some(((verbs, pd), own)) = device {
        let dgid = peer.map(|peer| gid(peer.ip())).unwrap_or_default();
        addresses.addr = rdma_ib_addr { sgid: gid(own), dgid, pkey: 0xFFFF };
        raw.verbs = verbs;
        raw.pd = if raw.pd.is_null() { pd } else { raw.pd };
        raw.port_num = 1;
    }
}

/// Writes `rdma_cm_id.route.path_rec`. On the passive side, `requested` is the route from the REQ.
pub fn set_visible_path(id: &mut Id, requested: Option<Route>) {
    let traffic_class = id.tos.or(requested.map(|route| route.traffic_class)).unwrap_or(0);
    let mtu = id.mtu as u8;
    let visible = id.visible();
    let rdma_ib_addr { sgid, dgid, pkey } = visible.raw.route.addr.addr;
    visible.path = ibv_sa_path_rec {
        dgid,
        sgid,
        pkey,
        traffic_class,
        flow_label: requested.map_or(0, |route| route.flow_label).to_be(),
        hop_limit: requested.map_or(64, |route| route.hop_limit),
        reversible: 1,
        numb_path: 1,
        mtu,
        ..Default::default()
    };
    visible.raw.route.path_rec = &raw mut visible.path;
    visible.raw.route.num_paths = 1;
}
