//! An endpoint's connections, turned into one queue of events that takes them in turn.

use crate::abi::nfsrdma_host_event_kind::*;
use crate::abi::nfsrdma_host_result::{self as Code, *};
use crate::abi::{nfsrdma_host_connection as Number, nfsrdma_host_event};
use crate::failure::{Failure, Result};
use crate::report::{Loan, Report};
use nfsrdma_core::rpc::message::{Direction, identify};
use nfsrdma_rpc::*;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// How long closing waits for room for the replies that are parked.
const LINGER: Duration = Duration::from_secs(1);

/// Shared by all endpoints, so that one refuses the connections of another.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(1);

struct Connection {
    number: Number,
    peer: SocketAddr,
    /// Whether it was ever up, and whether the caller has been told so.
    connected: bool,
    announced: bool,
    /// Whether it is in the queue of those that may have an event.
    queued: bool,
    /// Whether a call has found no room since the last WRITABLE.
    blocked: bool,
    /// The XIDs of the calls that the caller has yet to answer. They bound `parked`.
    unanswered: Vec<u32>,
    /// Replies that wait for room. No further message is taken until they have gone.
    parked: VecDeque<Vec<u8>>,
    ended: Option<Error>,
}

pub struct Host {
    endpoint: Endpoint,
    is_server: bool,
    max_message: usize,
    connections: HashMap<ConnectionId, Connection>,
    ids: HashMap<Number, ConnectionId>,
    queue: VecDeque<ConnectionId>,
    loan: Loan,
}

impl Host {
    pub fn listen(address: SocketAddr, options: &Options) -> Result<Self> {
        Ok(Self::new(Endpoint::listen(address, options)?, true, options))
    }

    pub fn connect(server: SocketAddr, mut options: Options) -> Result<(Self, Number)> {
        options.max_connections = 1;
        let mut host = Self::new(Endpoint::client(server.ip(), &options)?, false, &options);
        let id = host.endpoint.connect(server)?;
        let number = host.add(id, server);
        Ok((host, number))
    }

    fn new(endpoint: Endpoint, is_server: bool, options: &Options) -> Self {
        let (connections, ids, queue, loan) = Default::default();
        let max_message = options.max_message as usize;
        Self { endpoint, is_server, max_message, connections, ids, queue, loan }
    }

    fn add(&mut self, id: ConnectionId, peer: SocketAddr) -> Number {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        let connection = Connection {
            number,
            peer,
            connected: false,
            announced: false,
            queued: false,
            blocked: false,
            unanswered: Vec::new(),
            parked: VecDeque::new(),
            ended: None,
        };
        self.connections.insert(id, connection);
        self.ids.insert(number, id);
        number
    }

    fn remove(&mut self, id: ConnectionId) {
        self.endpoint.close(id);
        self.queue.retain(|queued| *queued != id);
        self.connections.remove(&id).map(|connection| self.ids.remove(&connection.number));
    }

    fn find(&mut self, number: Number) -> Result<(&mut Endpoint, ConnectionId, &mut Connection)> {
        let found = self.ids.get(&number).and_then(|id| Some((*id, self.connections.get_mut(id)?)));
        let stale = || Failure::of(NFSRDMA_HOST_ERR_STALE, format!("no connection {number} here"));
        found.map(|(id, connection)| (&mut self.endpoint, id, connection)).ok_or_else(stale)
    }

    /// Takes the packets that have arrived, and runs the timers.
    pub fn drive(&mut self) -> Result {
        self.endpoint.drive()?;
        self.settle();
        Ok(())
    }

    /// Drives, and takes the next event. The connections' last events come before a device's error.
    pub fn drive_to_next(&mut self) -> Result<Option<nfsrdma_host_event>> {
        let driven = self.drive();
        self.next().map_or(driven.map(|()| None), |event| Ok(Some(event)))
    }

    pub fn device(&self) -> String {
        self.endpoint.device()
    }

    /// Sends what is waiting, and does all that needs no word from the caller.
    pub fn settle(&mut self) {
        while let Some(event) = self.endpoint.next_event() {
            match event {
                EndpointEvent::Request(id) => {
                    // A client that cannot be accepted is told why.
                    if let (Some(peer), Ok(())) = (self.endpoint.peer(id), self.endpoint.accept(id))
                    {
                        self.add(id, peer);
                    }
                }
                EndpointEvent::Connected(id) | EndpointEvent::Ready(id) => self.stir(id, None),
                EndpointEvent::Ended(id, error) => self.stir(id, Some(error)),
                _ => {}
            }
        }
    }

    fn stir(&mut self, id: ConnectionId, ended: Option<Error>) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        match ended {
            // The caller never knew of this client.
            Some(_) if self.is_server && !connection.announced => return self.remove(id),
            Some(error) => connection.ended = Some(error),
            None => connection.connected = true,
        }
        connection.parked.retain(|reply| self.endpoint.reply(id, reply) == Err(SendError::Busy));
        if connection.ended.is_some() {
            connection.parked.clear();
        }
        if !std::mem::replace(&mut connection.queued, true) {
            self.queue.push_back(id);
        }
    }

    /// How long until the device needs driving, unless a packet comes. Ask after [`Self::settle`].
    pub fn timeout(&self) -> Option<Duration> {
        self.endpoint.timeout()
    }

    pub fn may_have_event(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn next(&mut self) -> Option<nfsrdma_host_event> {
        while let Some(id) = self.queue.pop_front() {
            let report = self.report(id);
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.queued = report.is_some();
            let Some(report) = report else { continue };
            let event = self.loan.lend(connection.number, connection.peer, report);
            if event.kind == NFSRDMA_HOST_EVENT_ENDED {
                self.remove(id);
            } else {
                self.queue.push_back(id);
            }
            return Some(event);
        }
        None
    }

    fn report(&mut self, id: ConnectionId) -> Option<Report> {
        let connection = self.connections.get_mut(&id)?;
        if connection.connected && !std::mem::replace(&mut connection.announced, true) {
            return Some(Report::new(NFSRDMA_HOST_EVENT_CONNECTED, None));
        }
        while connection.parked.is_empty() {
            match self.endpoint.receive(id, |message| self.loan.take(message)) {
                Some(Ok(report)) => {
                    let is_call = report.kind == NFSRDMA_HOST_EVENT_CALL;
                    connection.unanswered.extend(is_call.then_some(report.xid));
                    return Some(report);
                }
                Some(Err(Some(xid))) => {
                    let buffer = &mut [0; 32];
                    let reply = ReplyHeader::encode(xid, Err(Refusal::GarbageArguments), buffer);
                    if self.endpoint.reply(id, reply) == Err(SendError::Busy) {
                        connection.parked.push_back(reply.to_vec());
                    }
                }
                Some(Err(None)) => {}
                None => break,
            }
        }
        if let Some(error) = connection.ended.take() {
            return Some(Report::new(NFSRDMA_HOST_EVENT_ENDED, Some(error)));
        }
        std::mem::take(&mut connection.blocked)
            .then(|| Report::new(NFSRDMA_HOST_EVENT_WRITABLE, None))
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
        let most = self.max_message;
        let (endpoint, id, connection) = self.find(number)?;
        let Some((xid, Direction::Reply)) = identify(reply) else {
            return Err(SendError::NotRpc.into());
        };
        let call = connection.unanswered.iter().position(|unanswered| *unanswered == xid);
        connection.unanswered.swap_remove(call.ok_or(SendError::UnknownXid)?);
        match endpoint.reply(id, reply) {
            // One byte too many is enough to have it refused when its turn comes.
            Err(SendError::Busy) if reply.len() > most => {
                connection.parked.push_back(reply[..=most].to_vec());
                return Err(SendError::TooLarge.into());
            }
            Err(SendError::Busy) => connection.parked.push_back(reply.to_vec()),
            sent => sent?,
        }
        Ok(())
    }

    pub fn disconnect(&mut self, number: Number) -> Result {
        let (_, id, _) = self.find(number)?;
        self.remove(id);
        Ok(())
    }

    /// Hands the parked replies to the endpoint, which sees them off when it is dropped.
    pub fn close(mut self) {
        let start = Instant::now();
        while self.connections.values().any(|connection| !connection.parked.is_empty()) {
            let Some(left) = LINGER.checked_sub(start.elapsed()) else { return };
            if self.endpoint.wait(Some(left)).is_err() || self.drive().is_err() {
                return;
            }
        }
    }
}

impl AsFd for Host {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.as_fd()
    }
}
