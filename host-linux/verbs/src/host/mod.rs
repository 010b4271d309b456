//! The connections of one local address, behind one descriptor.

mod devices;
mod drive;
mod handover;
mod listener;
mod setup;
mod watchdog;

pub use handover::ChooseThread;

use crate::adapter::Adapter;
use crate::cm::EventChannel;
use crate::connection::{Connection, Stage};
use crate::{Channel, Error, Machine, Token};
use handover::{Handover, OwnInbox};
use listener::Listener;
use memmap2::MmapRaw;
use nfsrdma_core::Mtu;
use nfsrdma_core::cm::End;
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The token of the listener, and of the event channel's descriptor in the epoll set.
const CM_TOKEN: Token = Token(0);
/// In place of the adapter of a request whose device could not be opened yet.
const NO_ADAPTER: Token = Token(usize::MAX);

/// An event of a [`Host`]. `Closed` and `Failed` are a connection's last event: its requests in
/// flight will never complete, and the owner must [`Host::close`] it.
#[derive(Debug)]
pub enum Event {
    /// A client asks to connect: [`Host::prepare`] and [`Host::accept`], or [`Host::reject`].
    Request(Token, SocketAddr),
    /// Both queue pairs are ready.
    Established(Token),
    /// The request with this ID has succeeded, and received this many bytes.
    Completed(Token, u32, u32),
    /// The connection manager has ended the connection.
    Closed(Token, End),
    /// The connection has failed.
    Failed(Token, Error),
    /// The listener's address has moved. The host tries to listen anew, for this long.
    ListenerMoved(Duration),
    /// It has succeeded, perhaps on another of [`Host::devices`].
    ListeningAgain,
}

/// Connections on the kernel device that owns an address, or for a wildcard on all devices.
///
/// Dropping it disconnects everything, and waits for no peer.
pub struct Host {
    // These five are in the order in which they must be dropped.
    connections: BTreeMap<Token, Connection>,
    listener: Option<Listener>,
    adapters: BTreeMap<Token, Adapter>,
    /// Where the listener's host leaves the requests for this one, if that is another.
    inbox: Option<OwnInbox>,
    cm: Arc<EventChannel>,
    /// Where this host leaves the requests for other threads.
    handover: Option<Handover>,
    epoll: OwnedFd,
    machine: Machine,
    /// The local address, with its zone. The port is 0.
    address: SocketAddr,
    /// What to mark packets with, in place of the default or the peer's choice.
    traffic_class: Option<u8>,
    /// The only device to use.
    only: Option<String>,
    /// How long a connection may take to be established, or go without a send completing, and
    /// how long a listener whose address has moved tries to listen anew.
    patience: Duration,
    last_token: usize,
    events: VecDeque<Event>,
    refusals: Vec<(Token, Error)>,
    next_check: Option<Instant>,
    /// No connection's deadline is earlier.
    next_deadline: Option<Instant>,
    /// Whether a drive left events unread.
    unread: bool,
}

impl Host {
    fn new_token(&mut self) -> Token {
        self.last_token += 1;
        Token(self.last_token)
    }

    /// The channel to a connection's queue pair and arena.
    pub fn channel(&mut self, token: Token) -> Option<Channel<'_>> {
        let connection = self.connections.get_mut(&token)?;
        Some(Channel { connection, token, refusals: &mut self.refusals })
    }

    /// A connection's arena, which stays mapped for as long as anything refers to it.
    pub fn arena(&self, token: Token) -> Option<&Arc<MmapRaw>> {
        self.connections.get(&token)?.arena.as_ref()
    }

    /// The descriptors that keep its listener and its connections alive.
    pub fn descriptors(&self) -> Vec<RawFd> {
        vec![self.epoll.as_raw_fd(), self.cm.as_fd().as_raw_fd()]
    }

    fn stage(&self, token: Token) -> Stage {
        self.connections.get(&token).map_or(Stage::Ended, |connection| connection.stage)
    }

    /// Whether a connection has its last event, or is about to.
    pub fn is_ending(&self, token: Token) -> bool {
        self.connections
            .get(&token)
            .is_none_or(|known| known.stage == Stage::Ended || known.failure.is_some())
            || self.refusals.iter().any(|(of, _)| *of == token)
    }

    /// The requests in a connection's send queue.
    pub fn sends(&self, token: Token) -> u32 {
        self.connections.get(&token).map_or(0, |connection| connection.watchdog.sends)
    }

    /// Whether the provider has refused a connection's SEND with invalidate.
    pub fn refuses_invalidation(&self, token: Token) -> bool {
        self.connections.get(&token).is_some_and(|connection| connection.refuses_invalidation)
    }

    /// The private data of the peer's request, acceptance or rejection.
    pub fn private_data(&self, token: Token) -> &[u8] {
        self.connections.get(&token).map_or(&[], |connection| &connection.private_data)
    }

    /// A connection's path MTU, which the kernel chooses.
    pub fn mtu(&self, token: Token) -> Option<Mtu> {
        self.connections.get(&token)?.mtu
    }

    /// Sets the IPv4 TOS or IPv6 traffic class of the connections that are made from now on.
    pub fn set_traffic_class(&mut self, traffic_class: Option<u8>) {
        self.traffic_class = traffic_class;
    }

    /// Ends a connection at once, with no event. Its arena stays until [`Self::close`].
    pub fn disconnect(&mut self, token: Token) {
        self.connections.get_mut(&token).map(Connection::release);
    }

    /// Disconnects if it is connected, and frees the connection.
    pub fn close(&mut self, token: Token) {
        self.connections.remove(&token);
    }
}

impl AsFd for Host {
    /// It is readable when there is something for [`Host::drive`].
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
