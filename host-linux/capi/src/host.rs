//! An endpoint as C sees it: one stream of events, taken from the connections in round-robin order.

use crate::abi::nfsrdma_host_event_kind::*;
use crate::abi::nfsrdma_host_result::{self as Code, *};
use crate::abi::{nfsrdma_host_connection as Number, nfsrdma_host_event};
use crate::config::Settings;
use crate::event::{Event, EventStorage, Unusable};
use crate::failure::{Failure, Result};
use nfsrdma_core::rpc::message::{Direction, identify};
use nfsrdma_rpc::*;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The next connection number. All endpoints share it, so that one endpoint's number is never valid
/// on another.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);

struct Connection {
    number: Number,
    peer: SocketAddr,
    /// Whether it was ever established.
    connected: bool,
    /// Whether the caller has been given its CONNECTED event.
    announced: bool,
    /// Whether it is in [`Host::ready`].
    is_ready: bool,
    /// Whether a call has got `NFSRDMA_HOST_AGAIN` since the last WRITABLE.
    blocked: bool,
    /// The XIDs of the calls that the caller has yet to answer. Only those may be replied to, which
    /// bounds the endpoint's queue of replies.
    unanswered: Vec<u32>,
    /// Why it ended, until the caller is given its ENDED event.
    ended: Option<Error>,
}

pub struct Host {
    endpoint: Endpoint,
    is_server: bool,
    /// Whether it needs a thread, its progress thread or that of a shared port.
    pub has_thread: bool,
    connections: HashMap<ConnectionId, Connection>,
    ids: HashMap<Number, ConnectionId>,
    /// The connections that may have an event.
    ready: VecDeque<ConnectionId>,
    latest: EventStorage,
}

impl Host {
    /// A server's hosts, one for each thread.
    pub fn listen(address: SocketAddr, settings: &Settings, threads: usize) -> Result<Vec<Self>> {
        let (endpoints, has_thread) =
            settings.open(|options| Endpoint::listen_for_threads(address, options, threads))?;
        let has_thread = has_thread || threads > 1;
        Ok(endpoints
            .into_iter()
            .map(|one| Self::new(one.accepting_all(), true, has_thread))
            .collect())
    }

    pub fn connect(server: SocketAddr, settings: &mut Settings) -> Result<(Self, Number)> {
        settings.options.max_connections = 1;
        let (endpoint, has_thread) =
            settings.open(|options| Endpoint::client_of(server, options))?;
        let mut host = Self::new(endpoint, false, has_thread);
        let id = host.endpoint.connect(server)?;
        let number = host.add(id, host.endpoint.peer(id).unwrap_or(server));
        Ok((host, number))
    }

    fn new(mut endpoint: Endpoint, is_server: bool, has_thread: bool) -> Self {
        if has_thread {
            endpoint.close_on_fork();
        }
        Self {
            has_thread,
            endpoint,
            is_server,
            connections: HashMap::new(),
            ids: HashMap::new(),
            ready: VecDeque::new(),
            latest: EventStorage::default(),
        }
    }

    fn add(&mut self, id: ConnectionId, peer: SocketAddr) -> Number {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let connection = Connection {
            number,
            peer,
            connected: false,
            announced: false,
            is_ready: false,
            blocked: false,
            unanswered: Vec::new(),
            ended: None,
        };
        self.connections.insert(id, connection);
        self.ids.insert(number, id);
        number
    }

    fn remove(&mut self, id: ConnectionId) {
        self.endpoint.close(id);
        self.ready.retain(|ready| *ready != id);
        if let Some(connection) = self.connections.remove(&id) {
            self.ids.remove(&connection.number);
        }
    }

    fn find(&mut self, number: Number) -> Result<(&mut Endpoint, ConnectionId, &mut Connection)> {
        let found = self.ids.get(&number).and_then(|id| Some((*id, self.connections.get_mut(id)?)));
        let stale = || Failure::of(NFSRDMA_HOST_ERR_STALE, format!("no connection {number} here"));
        found.map(|(id, connection)| (&mut self.endpoint, id, connection)).ok_or_else(stale)
    }

    /// Takes the packets that have arrived, and runs the timers.
    pub fn drive(&mut self) -> Result {
        self.endpoint.drive()?;
        self.process_events();
        Ok(())
    }

    /// Drives the endpoint, and takes the next event. A device's error is returned only once the
    /// connections' last events have been taken.
    pub fn next_event(&mut self) -> Result<Option<nfsrdma_host_event>> {
        let driven = self.drive();
        self.take_event().map_or(driven.map(|()| None), |event| Ok(Some(event)))
    }

    pub fn device(&self) -> String {
        self.endpoint.device()
    }

    /// Sends what has been posted, and notes which connections may now have an event for C.
    pub fn process_events(&mut self) {
        while let Some(event) = self.endpoint.next_event() {
            match event {
                EndpointEvent::Connected(id) | EndpointEvent::Ready(id) => self.on_activity(id),
                EndpointEvent::Ended(id, error) => self.on_ended(id, error),
                _ => {}
            }
        }
    }

    fn on_activity(&mut self, id: ConnectionId) {
        // This is how a server first hears of a client that the endpoint has accepted.
        if !self.connections.contains_key(&id)
            && let Some(peer) = self.endpoint.peer(id)
        {
            self.add(id, peer);
        }
        if let Some(connection) = self.mark_ready(id) {
            connection.connected = true;
        }
    }

    fn on_ended(&mut self, id: ConnectionId, error: Error) {
        let announced = self.connections.get(&id).is_some_and(|connection| connection.announced);
        if self.is_server && !announced {
            // The caller never had CONNECTED for this client, so it gets no ENDED either.
            self.remove(id);
        } else if let Some(connection) = self.mark_ready(id) {
            connection.ended = Some(error);
        }
    }

    fn mark_ready(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        let connection = self.connections.get_mut(&id)?;
        if !connection.is_ready {
            connection.is_ready = true;
            self.ready.push_back(id);
        }
        Some(connection)
    }

    /// How long until the device needs driving, unless a packet comes. Ask after
    /// [`Self::process_events`].
    pub fn timeout(&self) -> Option<Duration> {
        self.endpoint.timeout()
    }

    pub fn may_have_event(&self) -> bool {
        !self.ready.is_empty()
    }

    fn take_event(&mut self) -> Option<nfsrdma_host_event> {
        while let Some(id) = self.ready.pop_front() {
            let event = self.event_of(id);
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.is_ready = event.is_some();
            let Some(event) = event else { continue };
            let event = self.latest.publish(connection.number, connection.peer, event);
            if event.kind == NFSRDMA_HOST_EVENT_ENDED {
                self.remove(id);
            } else {
                self.ready.push_back(id);
            }
            return Some(event);
        }
        None
    }

    /// A connection's next event: CONNECTED first, then its messages, then ENDED or WRITABLE.
    fn event_of(&mut self, id: ConnectionId) -> Option<Event> {
        let connection = self.connections.get_mut(&id)?;
        if connection.connected && !connection.announced {
            connection.announced = true;
            return Some(Event::new(NFSRDMA_HOST_EVENT_CONNECTED, None));
        }
        while let Some(stored) =
            self.endpoint.receive(id, |message| self.latest.store_message(message))
        {
            match stored {
                Ok(event) => {
                    if event.kind == NFSRDMA_HOST_EVENT_CALL {
                        connection.unanswered.push(event.xid);
                    }
                    return Some(event);
                }
                Err(Unusable::BadCall(xid)) => {
                    let buffer = &mut [0; 32];
                    let reply = ReplyHeader::encode(xid, Err(Refusal::GarbageArguments), buffer);
                    self.endpoint.reply_or_queue(id, reply).ok();
                }
                Err(Unusable::Other) => {}
            }
        }
        if let Some(error) = connection.ended.take() {
            return Some(Event::new(NFSRDMA_HOST_EVENT_ENDED, Some(error)));
        }
        std::mem::take(&mut connection.blocked)
            .then(|| Event::new(NFSRDMA_HOST_EVENT_WRITABLE, None))
    }

    pub fn call(&mut self, number: Number, call: &[u8]) -> Result<Code> {
        let (endpoint, id, connection) = self.find(number)?;
        match endpoint.call(id, call) {
            Ok(()) => Ok(NFSRDMA_HOST_OK),
            Err(SendError::Busy) => {
                connection.blocked = true;
                Ok(NFSRDMA_HOST_AGAIN)
            }
            Err(error) => Err(error.into()),
        }
    }

    pub fn reply(&mut self, number: Number, reply: &[u8]) -> Result {
        let (endpoint, id, connection) = self.find(number)?;
        let Some((xid, Direction::Reply)) = identify(reply) else {
            return Err(SendError::NotRpc.into());
        };
        let call = connection.unanswered.iter().position(|unanswered| *unanswered == xid);
        connection.unanswered.swap_remove(call.ok_or(SendError::UnknownXid)?);
        Ok(endpoint.reply_or_queue(id, reply)?)
    }

    pub fn disconnect(&mut self, number: Number) -> Result {
        let (_, id, _) = self.find(number)?;
        self.remove(id);
        Ok(())
    }

    /// Sends the queued replies and disconnects every peer, which takes two seconds at most.
    pub fn close(self) {
        drop(self.endpoint);
    }
}

impl AsFd for Host {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.as_fd()
    }
}
