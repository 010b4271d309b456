//! The interface between an endpoint and its device, and the choice of that device.

mod channel;
mod kernel;
mod soft;
#[cfg(test)]
mod tests;
mod udp_port;

pub(crate) use channel::Channel;
pub use udp_port::check_soft_address;

use crate::team::Member;
use crate::{Denial, DeviceChoice, Error, KernelError, Mtu, Options};
use memmap2::MmapRaw;
use nfsrdma_core::cm::End;
use nfsrdma_core::rpc::{self, Config, Slot};
use nfsrdma_core::storage::Allocate;
use nfsrdma_core::wire::UDP_PORT;
use nfsrdma_core::{DeviceCounters, Obstacle, QpCounters, qp};
use nfsrdma_soft::{Heap, Scoped};
use std::net::SocketAddr;
use std::os::fd::{AsFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Names one of an endpoint's connections. It is never used for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConnectionId(pub(crate) u64);

/// The RPC-over-RDMA state of one connection.
pub(crate) type Engine = rpc::Engine<Box<[Slot]>>;

/// A device with its connection manager. It assigns the connections' IDs and owns their queue pairs
/// and arenas. A server's backend listens from the moment it is opened.
///
/// Its descriptor is readable when [`Self::receive`] has something to do.
pub(crate) trait Backend: AsFd + Send + Sync {
    /// Sends a REQ, and returns the connection's engine, whose receives are posted.
    fn connect(&mut self, server: SocketAddr) -> Result<(ConnectionId, Engine), Error>;
    /// Answers a request with a REP, and likewise returns the engine. After a failure the request
    /// remains, to be accepted later, or rejected and closed.
    fn accept(&mut self, id: ConnectionId) -> Result<Engine, Error>;
    /// Frees a request without a REJ, so that the client retransmits its REQ. Returns false, and
    /// keeps the request, if the device cannot do that.
    fn drop_request(&mut self, id: ConnectionId) -> bool;
    /// Ends a connection in any state, but keeps its arena. A request is rejected, with `denial` as
    /// the REJ's private data.
    fn disconnect(&mut self, id: ConnectionId, denial: Option<Denial>);
    /// Frees a disconnected connection, whose engine has invalidated the keys of its chunks.
    fn close(&mut self, id: ConnectionId);
    /// Keeps forked children from holding the device's sockets, and so from using it.
    fn close_on_fork(&mut self);
    /// The descriptors that keep its ports and connections alive.
    fn descriptors(&self) -> Vec<RawFd>;
    /// Stops listening, and waits until `deadline` at most for closed connections' DREPs.
    fn shut_down(&mut self, deadline: Instant);

    /// The engine's access to a connection's queue pair and arena.
    fn channel(&mut self, id: ConnectionId) -> Option<Channel<'_>>;
    /// A connection's arena, which stays mapped for as long as anything refers to it.
    fn arena(&self, id: ConnectionId) -> Option<Arc<MmapRaw>>;
    /// What the device knows of a connection's queue pair, like `ibv_query_qp`.
    fn query(&self, id: ConnectionId) -> QpStatus;
    fn counters(&self) -> &DeviceCounters;
    /// `soft`, or the kernel devices' names with commas between.
    fn name(&self) -> String;
    /// Why a server can take no more clients, once that is so for good.
    fn listener_failure(&self) -> Option<KernelError>;

    /// Processes what has arrived, without waiting.
    fn receive(&mut self) -> Result<(), Error>;
    /// Sends what has been posted.
    fn flush(&mut self);
    /// Takes the next of the events that [`Self::receive`] and [`Self::flush`] have produced.
    fn next_event(&mut self) -> Option<Event>;
    /// How soon to receive and flush again, even if the descriptor does not become readable.
    fn timeout(&self) -> Option<Duration>;
}

/// A completion or a connection manager event. A connection's completions come before its end.
pub(crate) enum Event {
    /// A client asks to connect. There is a denial if the device itself cannot serve the client.
    Request(ConnectionId, SocketAddr, Option<Denial>),
    /// The connection is made. The bytes are the peer's private data.
    Established(ConnectionId, Vec<u8>),
    /// A work request's ID, and the bytes received, or `None` if it failed.
    Completed(ConnectionId, u32, Option<u32>),
    Ended(ConnectionId, Cause),
}

/// Why a connection has ended: an [`Error`] that lacks only the peer's address.
pub(crate) enum Cause {
    /// The connection manager ended it. One of our own servers gives a denial with its REJ.
    Cm(End, Option<Denial>),
    /// No answer came while connecting, and the peer is not to blame.
    Obstacle(Obstacle),
    Qp(qp::Failure),
    Kernel(KernelError),
}

impl Cause {
    pub fn into_error(self, peer: SocketAddr) -> Error {
        match self {
            Self::Cm(End::NoAnswer, _) => Error::NoAnswer(peer),
            Self::Cm(End::Rejected(reason), denial) => Error::Rejected(peer, reason, denial),
            Self::Cm(end, _) => Error::Disconnected(peer, end),
            Self::Obstacle(obstacle) => Error::Obstructed(peer, obstacle),
            Self::Qp(failure) => Error::Transport(peer, failure),
            Self::Kernel(error) => Error::KernelTransport(peer, error),
        }
    }
}

/// A field is `None` or false where the device does not tell, or the connection is unknown.
pub(crate) struct QpStatus {
    pub path_mtu: Option<Mtu>,
    /// From the software device: what the queue pair is waiting for.
    pub waiting_for: Option<qp::Wait>,
    /// From the software device.
    pub counters: Option<QpCounters>,
    /// From a kernel device, which says no more than this: the send queue is not empty.
    pub has_unacknowledged_sends: bool,
    /// From a kernel device: its SENDs with invalidate go as plain SENDs.
    pub refuses_invalidation: bool,
    /// What to report if the engine has lost the connection. It is `None` if an [`Event::Ended`]
    /// with a more precise cause will follow.
    pub failure: Option<qp::Failure>,
}

/// A backend, with the facts about it that never change.
pub(crate) struct Opened {
    pub backend: Box<dyn Backend>,
    pub udp_address: SocketAddr,
}

/// Where a backend is opened.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Local {
    pub address: Scoped,
    /// Only the software device needs this.
    pub udp_port: u16,
    /// For a server: the connection manager's port to listen on.
    pub listen_port: Option<u16>,
}

/// Opens the device that `options` choose for the local address, once for each member of `team`. The
/// first listens for them all.
pub(crate) fn open(
    local: Local,
    config: &Config,
    options: &Options,
    team: &[Member],
) -> Result<Vec<Opened>, Error> {
    let kernel = |name| {
        let open = |_| kernel::Kernel::open(local.address, name, config, options);
        team.iter().map(open).collect::<Result<Vec<_>, _>>()
    };
    let start = |kernels| kernel::start(kernels, local, options, team[0].chooser());
    match (&options.device, options.soft_only()) {
        (DeviceChoice::Kernel(_), Some(field)) => {
            let reason = "only the software device has this setting";
            return Err(nfsrdma_core::Error::Invalid { field, reason }.into());
        }
        (DeviceChoice::Kernel(name), None) => return start(kernel(Some(name))?),
        (DeviceChoice::Auto, Some(field)) => {
            tracing::debug!("using the software device, as {field} is set");
        }
        (DeviceChoice::Auto, None) if !local.address.address.is_loopback() => match kernel(None) {
            Ok(kernels) => return start(kernels),
            Err(KernelError::NotOwned(..)) => {}
            Err(
                why @ (KernelError::NoLibrary(_)
                | KernelError::NoManager(_)
                | KernelError::Unsuitable(..)),
            ) => tracing::warn!("using the software device, although the kernel has one: {why}"),
            Err(error) => return Err(error.into()),
        },
        _ => {}
    }
    if local.udp_port == UDP_PORT {
        udp_port::check(&options.machine, local.address)?;
    }
    soft::open(local, config, options, team)
}

/// Makes an engine and posts its receives. A server passes its client's private data.
fn start_engine(
    config: &Config,
    channel: Option<Channel<'_>>,
    private_data: &[u8],
) -> Result<Engine, Error> {
    let mut engine = Engine::new(config, Heap::allocate(config.slots()))?;
    engine.start(&mut channel.ok_or(crate::SendError::ConnectionLost)?)?;
    engine.negotiate(private_data);
    Ok(engine)
}
