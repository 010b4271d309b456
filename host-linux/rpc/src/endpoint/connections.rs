//! Making and ending an endpoint's connections.

use super::{Connection, ConnectionId, Endpoint, EndpointEvent, Phase};
use crate::backend::{Cause, Engine};
use crate::team::Seat;
use crate::zone::with_zone;
use crate::{Denial, Error};
use nfsrdma_core::Resource;
use nfsrdma_core::rpc::Role;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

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
        let seat = self.take_seat().ok_or(nfsrdma_core::Error::Full(Resource::Connection))?;
        let server = with_zone(server, self.options.zone)?;
        let (id, engine) = self.backend.connect(server)?;
        self.add(id, seat, server, Some(engine));
        Ok(id)
    }

    pub(crate) fn has_connections(&self) -> bool {
        !self.connections.is_empty()
    }

    pub(super) fn take_seat(&self) -> Option<Seat> {
        self.team.take_seat(self.options.max_connections)
    }

    /// Notes that the owner will soon close a connection, so that a newcomer may wait for its place.
    pub(crate) fn mark_ending(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id) {
            connection.seat.mark_ending();
        }
    }

    pub(super) fn add(
        &mut self,
        id: ConnectionId,
        seat: Seat,
        peer: SocketAddr,
        engine: Option<Engine>,
    ) -> &mut Connection {
        let connection = Connection {
            seat,
            peer,
            phase: Phase::Opening,
            engine,
            request: None,
            loans: None,
            queued_replies: VecDeque::new(),
            direct_calls: Vec::new(),
            bytes_copied: 0,
            ready_is_queued: false,
            active: true,
        };
        self.next_keepalive =
            self.next_keepalive.or(self.options.keepalive.map(|period| Instant::now() + period));
        self.needs_flush = true;
        self.connections.entry(id).insert_entry(connection).into_mut()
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
        self.count_denial(denial);
        self.backend.disconnect(id, denial);
        if let Some((mut engine, mut channel)) = connection.engine.zip(self.backend.channel(id)) {
            // Polling a closed engine fails its calls, which invalidates their chunks' keys.
            engine.close();
            while engine.poll(&mut channel).is_some() {}
        }
        self.backend.close(id);
        self.needs_flush = true;
        if !self.waiting_requests.is_empty() {
            self.next_retry = Some(Instant::now());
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
        let Some(connection) = self.connections.get_mut(&id) else {
            return self.forget_request(id);
        };
        if connection.phase == Phase::Ended {
            return;
        }
        connection.phase = Phase::Ended;
        connection.seat.mark_ending();
        connection.queued_replies.clear();
        if let Some(engine) = &mut connection.engine {
            engine.close();
        }
        self.backend.disconnect(id, None);
        self.events.push_back(EndpointEvent::Ended(id, cause.into_error(connection.peer)));
        self.needs_flush = true;
    }
}
