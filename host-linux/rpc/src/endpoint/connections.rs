//! Making and ending an endpoint's connections.

use super::{Connection, ConnectionId, Endpoint, EndpointEvent, Phase};
use crate::backend::{Cause, Engine};
use crate::zone::with_zone;
use crate::{Denial, Error};
use nfsrdma_core::Resource;
use nfsrdma_core::rpc::Role;
use nfsrdma_soft::Scoped;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

const STALE: nfsrdma_core::Error = nfsrdma_core::Error::Stale(Resource::Connection);

impl Endpoint {
    /// Starts to connect. [`EndpointEvent::Connected`] or [`EndpointEvent::Ended`] follows.
    pub fn connect(&mut self, server: SocketAddr) -> Result<ConnectionId, Error> {
        if self.role != Role::Client {
            return Err(nfsrdma_core::Error::Invalid {
                field: "endpoint",
                reason: "it is a server's",
            }
            .into());
        }
        if self.is_full() {
            return Err(nfsrdma_core::Error::Full(Resource::Connection).into());
        }
        let server = with_zone(server, self.options.zone)?;
        let (id, engine) = self.backend.connect(server)?;
        self.add(id, server, Some(engine));
        Ok(id)
    }

    fn is_full(&self) -> bool {
        self.connections.len() >= self.options.max_connections
    }

    fn add(&mut self, id: ConnectionId, peer: SocketAddr, engine: Option<Engine>) {
        let connection = Connection {
            peer,
            phase: Phase::Opening,
            engine,
            queued_replies: VecDeque::new(),
            ready_is_queued: false,
            active: true,
        };
        self.connections.insert(id, connection);
        self.next_keepalive =
            self.next_keepalive.or(self.options.keepalive.map(|period| Instant::now() + period));
        self.needs_flush = true;
    }

    /// Accepts a request. If that fails, the request is rejected and closed.
    pub fn accept(&mut self, id: ConnectionId) -> Result<(), Error> {
        let request = self.connections.get_mut(&id).filter(|request| request.engine.is_none());
        let request = request.ok_or(STALE)?;
        self.needs_flush = true;
        let accepted = self.backend.accept(id).map(|engine| request.engine = Some(engine));
        accepted.inspect_err(|_| self.reject(id, Denial::Full))
    }

    /// Rejects a request, and closes it.
    pub fn reject(&mut self, id: ConnectionId, why: Denial) {
        self.remove(id, Some(why));
    }

    /// Disconnects if need be, and frees the connection. Calls that are outstanding are dropped.
    pub fn close(&mut self, id: ConnectionId) {
        self.remove(id, None);
    }

    fn remove(&mut self, id: ConnectionId, denial: Option<Denial>) {
        let Some(connection) = self.connections.remove(&id) else { return };
        self.backend.disconnect(id, denial);
        if let Some((mut engine, mut channel)) = connection.engine.zip(self.backend.channel(id)) {
            // Polling a closed engine fails its calls, which invalidates their chunks' keys.
            engine.close();
            while engine.poll(&mut channel).is_some() {}
        }
        self.backend.close(id);
        self.needs_flush = true;
        if let Some((request, peer)) = self.waiting_requests.pop_front() {
            self.on_request(request, peer, None);
        }
    }

    /// Whether a connection has ended whose place is not yet promised to a waiting request.
    fn will_have_room(&self) -> bool {
        let ended = self.connections.values().filter(|connection| connection.phase == Phase::Ended);
        ended.count() > self.waiting_requests.len()
    }

    /// Ends a request that was never added to the connections.
    pub(super) fn refuse_request(&mut self, id: ConnectionId, denial: Option<Denial>) {
        self.backend.disconnect(id, denial);
        self.backend.close(id);
        self.needs_flush = true;
    }

    pub(super) fn on_request(
        &mut self,
        id: ConnectionId,
        peer: SocketAddr,
        device_denial: Option<Denial>,
    ) {
        let denial = (!self.options.allows(peer)).then_some(Denial::NotAllowed).or(device_denial);
        // A client that disconnects and connects again may be back before the owner has closed its
        // old connection.
        if denial.is_none() && self.is_full() && self.will_have_room() {
            self.waiting_requests.push_back((id, peer));
            return;
        }
        if let Some(denial) = denial.or(self.is_full().then_some(Denial::Full)) {
            if self.log.allows() {
                tracing::warn!(client = %Scoped::from(peer), "refused a connection: {denial}");
            }
            self.refuse_request(id, Some(denial));
            return;
        }
        self.add(id, peer, None);
        if !self.accepts_all {
            self.events.push_back(EndpointEvent::Request(id));
        } else if let Err(error) = self.accept(id)
            && self.log.allows()
        {
            tracing::warn!("could not accept a client: {error}");
        }
    }

    pub(super) fn on_established(&mut self, id: ConnectionId, private_data: &[u8]) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.phase == Phase::Opening {
            connection.phase = Phase::Established;
        }
        if let Some(engine) = connection.engine.as_mut().filter(|_| self.role == Role::Client) {
            engine.negotiate(private_data);
        }
        self.events.push_back(EndpointEvent::Connected(id));
    }

    /// Disconnects, and tells the owner why. Only a connection's first cause is reported.
    pub(super) fn end(&mut self, id: ConnectionId, cause: Cause) {
        if let Some(nth) = self.waiting_requests.iter().position(|(request, _)| *request == id) {
            self.waiting_requests.remove(nth);
            self.refuse_request(id, None);
            return;
        }
        let Some(connection) = self.connections.get_mut(&id) else { return };
        if connection.phase == Phase::Ended {
            return;
        }
        connection.phase = Phase::Ended;
        connection.queued_replies.clear();
        if let Some(engine) = &mut connection.engine {
            engine.close();
        }
        self.backend.disconnect(id, None);
        self.events.push_back(EndpointEvent::Ended(id, cause.into_error(connection.peer)));
        self.needs_flush = true;
    }
}
