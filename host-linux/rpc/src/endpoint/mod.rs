//! Many RPC-over-RDMA connections on one device, without blocking.

mod connections;
mod drive;
mod open;
mod receiving;
mod requests;
mod sending;

pub(crate) use receiving::{BULK_REPLY, Keeping};

use crate::backend::{Backend, Engine, Local};
use crate::loans::Loans;
use crate::team::{Member, Seat};
use crate::throttle::Throttle;
use crate::{ConnectionId, Counters, EngineWait, Error, KernelError, Options, SendError, Terms};
use nfsrdma_core::rpc::Role;
use nfsrdma_core::{DeviceCounters, QpCounters, qp};
use requests::Request;
use rustc_hash::FxHashMap;
use sending::{Answer, DirectCall};
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

/// What the endpoint has been told of a connection.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Neither established nor ended yet.
    Opening,
    Established,
    /// [`EndpointEvent::Ended`] has been queued.
    Ended,
}

struct Connection {
    seat: Seat,
    peer: SocketAddr,
    phase: Phase,
    /// Set once it is accepted, or from the start on a client.
    engine: Option<Engine>,
    /// On a server: the request, until it is accepted.
    request: Option<Request>,
    /// It is made when the engine first lends a buffer.
    loans: Option<Loans>,
    /// The answers that wait for send buffers or chunk memory.
    queued_replies: VecDeque<Answer>,
    /// The outstanding calls that have buffers of the caller's own. An entry is removed only once
    /// the engine has invalidated its keys.
    direct_calls: Vec<DirectCall>,
    /// The bytes that were copied besides those that the engine counts.
    bytes_copied: u64,
    /// Whether an [`EndpointEvent::Ready`] for it is in the event queue.
    ready_is_queued: bool,
    /// Whether any work has completed since the last keepalive round.
    active: bool,
}

/// An event from [`Endpoint::next_event`].
#[derive(Debug)]
#[non_exhaustive]
pub enum EndpointEvent {
    /// An allowed client asks to connect: [`Endpoint::accept`] or [`Endpoint::reject`] it.
    Request(ConnectionId),
    /// Messages can be sent.
    Connected(ConnectionId),
    /// Work has completed. Call [`Endpoint::receive`] until it returns `None`, and retry any send
    /// that failed with [`SendError::Busy`].
    Ready(ConnectionId),
    /// The connection has ended, or could not be made. [`Endpoint::receive`] still gives the replies that had
    /// come and fails the other calls. Then [`Endpoint::close`] it.
    Ended(ConnectionId, Error),
}

/// A client's or server's connections, on the device that [`Options::device`] chooses.
///
/// No thread drives it, and the peers' packets are answered only inside [`Self::drive`]. So repeat
/// `drive`, [`Self::next_event`] until it is empty, and [`Self::wait`], with no pause of more than a
/// second or so. In an event loop of your own, watch its descriptor for reading, and sleep no
/// longer than [`Self::timeout`].
///
/// Dropping it disconnects everything, and waits up to a second for the peers' answers (DREPs).
pub struct Endpoint {
    backend: Box<dyn Backend>,
    local: Local,
    udp_address: SocketAddr,
    options: Options,
    pub(crate) team: Member,
    role: Role,
    /// Whether to accept every allowed client without an [`EndpointEvent::Request`].
    accepts_all: bool,
    connections: FxHashMap<ConnectionId, Connection>,
    /// The requests that wait for a shortage to pass. They are not among the connections.
    waiting_requests: VecDeque<Request>,
    /// When to try those again.
    next_retry: Option<Instant>,
    /// A copy of the latest reply, on a device where the server could still overwrite the original.
    reply_copy: Vec<u8>,
    events: VecDeque<EndpointEvent>,
    next_keepalive: Option<Instant>,
    /// Whether the device has been given work since the last flush.
    needs_flush: bool,
    pub(crate) log: Throttle,
    /// How many clients have been refused, by [`crate::Denial::name`].
    pub(crate) denials: BTreeMap<&'static str, u64>,
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Endpoint")
            .field("role", &self.role)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl Endpoint {
    fn engine(&self, id: ConnectionId) -> Option<&Engine> {
        self.connections.get(&id)?.engine.as_ref()
    }

    /// Whether everything sent on a connection has been acknowledged.
    pub fn is_flushed(&self, id: ConnectionId) -> bool {
        self.engine(id).is_none_or(|engine| engine.is_flushed() || engine.is_lost())
    }

    /// The peer's address, with its zone if it is link-local, and its connection manager port.
    pub fn peer(&self, id: ConnectionId) -> Option<SocketAddr> {
        self.connections.get(&id).map(|connection| connection.peer)
    }

    /// What a connection's two ends have agreed.
    pub fn terms(&self, id: ConnectionId) -> Option<Terms> {
        let mut terms = self.engine(id)?.terms();
        terms.remote_invalidation &= !self.backend.query(id).refuses_invalidation;
        Some(terms)
    }

    /// A connection's path MTU.
    pub fn mtu(&self, id: ConnectionId) -> Option<crate::Mtu> {
        self.backend.query(id).path_mtu
    }

    /// A connection's totals.
    pub fn counters(&self, id: ConnectionId) -> Option<Counters> {
        let mut counters = self.engine(id)?.counters();
        counters.bytes_copied += self.connections[&id].bytes_copied;
        if self.backend.query(id).refuses_invalidation {
            counters.invalidations = 0;
        }
        Some(counters)
    }

    /// What a connection's queue pair is waiting for, if anything. A kernel device does not tell.
    pub fn waiting_for(&self, id: ConnectionId) -> Option<qp::Wait> {
        self.backend.query(id).waiting_for
    }

    /// What a connection's RPC-over-RDMA engine is waiting for, if anything.
    pub fn engine_waiting_for(&self, id: ConnectionId) -> Option<EngineWait> {
        self.engine(id)?.waiting_for()
    }

    /// The totals of a connection's queue pair. A kernel device does not tell.
    pub fn qp_counters(&self, id: ConnectionId) -> Option<QpCounters> {
        self.backend.query(id).counters
    }

    /// The error for a call that you give up on after `waited`, with what the device knows of why.
    pub fn no_reply(&self, id: ConnectionId, waited: Duration) -> Error {
        let Some(peer) = self.peer(id) else { return SendError::ConnectionLost.into() };
        let status = self.backend.query(id);
        if status.has_unacknowledged_sends {
            Error::KernelTransport(peer, KernelError::Stalled(waited))
        } else {
            Error::Timeout(waited, status.waiting_for)
        }
    }

    /// The device in use: `soft`, or a kernel device's name. A wildcard may have several, with
    /// commas between.
    pub fn device(&self) -> String {
        self.backend.name()
    }

    /// The software device's totals, with its drops by reason. On a kernel device they are zero.
    pub fn device_counters(&self) -> &DeviceCounters {
        self.backend.counters()
    }

    /// The local address and UDP port. For a kernel device the port is always 4791.
    pub fn udp_address(&self) -> SocketAddr {
        self.udp_address
    }
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.backend.as_fd()
    }
}
