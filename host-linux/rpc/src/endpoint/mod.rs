//! Many RPC-over-RDMA connections on one device, without blocking.

mod connections;
mod drive;
mod link;

use crate::throttle::Throttle;
use crate::{Counters, Error, Message, Options, SendError, Terms};
use link::Links;
use nfsrdma_core::rpc::{Config, Role};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_core::{Connection, Cq, DeviceCounters, Listener, Overflow, Qp, Usage, qp};
use nfsrdma_soft::{Heap, SoftDevice};
use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

/// Names one of an endpoint's connections. It is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId {
    slot: usize,
    handle: Connection,
}

/// What an [`Endpoint`] has to tell.
#[derive(Debug)]
#[non_exhaustive]
pub enum EndpointEvent {
    /// An allowed client asks to connect: [`Endpoint::accept`] or [`Endpoint::reject`] it.
    Request(ConnectionId),
    /// Messages can be sent.
    Connected(ConnectionId),
    /// Something has completed. Take [`Endpoint::receive`] until it is empty, and send again what
    /// was [`SendError::Busy`].
    Ready(ConnectionId),
    /// It has ended, or could not be made. [`Endpoint::receive`] still gives the replies that had
    /// come and fails the other calls. Then [`Endpoint::close`] it.
    Ended(ConnectionId, Error),
}

/// A client's or server's connections on one software device.
///
/// It has no thread, and the peers' packets are answered only inside [`Self::drive`]. So repeat
/// `drive`, [`Self::next_event`] until it is empty, and [`Self::wait`], with no pause of more than a
/// second or so. In an event loop of your own, watch its descriptor for reading, and sleep no
/// longer than [`Self::timeout`].
///
/// Dropping it disconnects everything, and waits up to a second for the peers to agree.
pub struct Endpoint {
    soft: SoftDevice,
    options: Options,
    config: Config,
    cq: Cq,
    listener: Option<Listener>,
    links: Links,
    by_qp: HashMap<Qp, ConnectionId>,
    by_handle: HashMap<Connection, ConnectionId>,
    /// Closed by the owner, and waiting for the peer to agree.
    closing: VecDeque<Connection>,
    events: VecDeque<EndpointEvent>,
    next_keepalive: Option<Instant>,
    /// Whether the device has been given work since it last sent.
    dirty: bool,
    log: Throttle,
}

impl Endpoint {
    /// A server's endpoint. The port is the connection manager's, such as 20049.
    pub fn listen(address: SocketAddr, options: &Options) -> Result<Self, Error> {
        let mut endpoint = Self::open(Role::Server, address.ip(), options.udp_port, options)?;
        let backlog = options.max_connections as u32 + 16;
        endpoint.listener = Some(endpoint.soft.core_mut().listen(address.port(), backlog)?);
        Ok(endpoint)
    }

    /// A client's endpoint, on the address from which `server` is reached.
    ///
    /// It takes UDP port 4791 there, unless the server is on this machine and so needs that port.
    pub fn client(server: IpAddr, options: &Options) -> Result<Self, Error> {
        let server = server.to_canonical();
        let local = nfsrdma_soft::path_to(server, options.bind)?.local;
        let same_machine =
            server.is_loopback() || nfsrdma_soft::path_to(server, None)?.local == server;
        let ours = same_machine || options.udp_port != UDP_PORT;
        Self::open(Role::Client, local, if ours { 0 } else { UDP_PORT }, options)
    }

    fn open(role: Role, address: IpAddr, udp_port: u16, options: &Options) -> Result<Self, Error> {
        let (config, most) = (options.engine(role)?, options.max_connections);
        let mut device = nfsrdma_soft::Options::new(address);
        (device.port, device.pcap) = (udp_port, options.pcap.clone());
        device.limits = Usage::each(1);
        (device.limits.pds, device.limits.qps) = (most, most);
        // The arena's key, and on a client two for each call.
        device.limits.keys =
            most * (1 + if role == Role::Client { 2 * usize::from(config.credits) } else { 0 });
        // Open ones, as many that are closing, and requests that are about to be refused.
        device.limits.connections = 3 * most + 16;
        let mut soft = SoftDevice::open(&device)?;
        let entries = (most * (config.slots() + usize::from(config.send_depth))).min(1 << 16);
        let cq = soft.core_mut().create_cq(&mut Heap::allocate(entries), Overflow::Wait)?;
        Ok(Self {
            soft,
            options: options.clone(),
            config,
            cq,
            listener: None,
            links: Links(Vec::new()),
            by_qp: HashMap::new(),
            by_handle: HashMap::new(),
            closing: VecDeque::new(),
            events: VecDeque::new(),
            next_keepalive: None,
            dirty: false,
            log: Throttle::default(),
        })
    }

    /// Sends a whole RPC call, or from a server a callback.
    pub fn call(&mut self, id: ConnectionId, call: &[u8]) -> Result<(), SendError> {
        let (engine, mut channel) = self.sending(id)?;
        engine.call(&mut channel, call)
    }

    /// Sends a whole RPC reply, to the call that has its XID.
    pub fn reply(&mut self, id: ConnectionId, reply: &[u8]) -> Result<(), SendError> {
        let (engine, mut channel) = self.sending(id)?;
        engine.reply(&mut channel, reply)
    }

    /// Ends a call with ERR_CHUNK in place of a reply.
    pub fn refuse(&mut self, id: ConnectionId, xid: u32) -> Result<(), SendError> {
        let (engine, mut channel) = self.sending(id)?;
        engine.refuse(&mut channel, xid)
    }

    fn sending(
        &mut self,
        id: ConnectionId,
    ) -> Result<(&mut link::Transport, nfsrdma_core::rpc::DeviceChannel<'_, Heap>), SendError> {
        let connecting =
            |info: nfsrdma_core::cm::Info<'_>| info.state == nfsrdma_core::cm::State::Connecting;
        if self.soft.core().connection_info(id.handle).is_ok_and(connecting) {
            return Err(SendError::Busy);
        }
        self.dirty = true;
        Ok(self.links.queues(id).ok_or(SendError::ConnectionLost)?.split(self.soft.core_mut()))
    }

    /// Gives the next message of a connection to `take`, and returns what that returns. Leaving
    /// messages unread holds the peer back.
    pub fn receive<T>(
        &mut self,
        id: ConnectionId,
        take: impl FnOnce(Message<'_>) -> T,
    ) -> Option<T> {
        self.dirty = true;
        let (engine, mut channel) = self.links.queues(id)?.split(self.soft.core_mut());
        engine.poll(&mut channel).map(take)
    }

    fn engine(&self, id: ConnectionId) -> Option<&link::Transport> {
        Some(&self.links.get(id)?.queues.as_ref()?.engine)
    }

    /// Whether everything sent on a connection has been acknowledged.
    pub fn is_flushed(&self, id: ConnectionId) -> bool {
        self.engine(id).is_none_or(|engine| engine.is_flushed() || engine.is_lost())
    }

    /// The peer's address and connection manager port.
    pub fn peer(&self, id: ConnectionId) -> Option<SocketAddr> {
        self.links.get(id).map(|link| link.peer)
    }

    /// What a connection's two ends have agreed.
    pub fn terms(&self, id: ConnectionId) -> Option<Terms> {
        self.engine(id).map(|engine| engine.terms())
    }

    /// A connection's path MTU.
    pub fn mtu(&self, id: ConnectionId) -> Option<crate::Mtu> {
        self.soft.core().connection_info(id.handle).ok().map(|info| info.target.mtu)
    }

    /// A connection's totals.
    pub fn counters(&self, id: ConnectionId) -> Option<Counters> {
        self.engine(id).map(|engine| engine.counters())
    }

    /// What a connection's queue pair is waiting for, if anything.
    pub fn waiting_for(&self, id: ConnectionId) -> Option<qp::Wait> {
        self.soft.core().wait(self.links.get(id)?.queues.as_ref()?.qp, self.soft.now()).ok()?
    }

    /// The device's totals, with its drops by reason.
    pub fn device_counters(&self) -> &DeviceCounters {
        self.soft.core().counters()
    }

    /// The local address and UDP port.
    pub fn udp_address(&self) -> SocketAddr {
        self.soft.address()
    }
}

impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.soft.as_fd()
    }
}
