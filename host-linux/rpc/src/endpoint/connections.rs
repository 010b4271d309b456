//! Making and ending an endpoint's connections.

use super::{ConnectionId, Endpoint, EndpointEvent, Link};
use crate::backend::Transport;
use crate::{Denial, Error};
use nfsrdma_core::Resource;
use nfsrdma_core::cm::End;
use nfsrdma_core::rpc::Role;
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
        let (id, engine) = self.backend.connect(server)?;
        self.add(id, server, Some(engine));
        Ok(id)
    }

    fn is_full(&self) -> bool {
        self.links.len() >= self.options.max_connections
    }

    fn add(&mut self, id: ConnectionId, peer: SocketAddr, engine: Option<Transport>) {
        self.links.insert(id, Link { peer, engine, ended: false, ready: false, active: true });
        self.next_keepalive =
            self.next_keepalive.or(self.options.keepalive.map(|period| Instant::now() + period));
        self.dirty = true;
    }

    /// Accepts a request. If that fails, the request is rejected and closed.
    pub fn accept(&mut self, id: ConnectionId) -> Result<(), Error> {
        let link = self.links.get_mut(&id).filter(|link| link.engine.is_none()).ok_or(STALE)?;
        self.dirty = true;
        let accepted = self.backend.accept(id).map(|engine| link.engine = Some(engine));
        accepted.inspect_err(|_| self.reject(id, Denial::Full))
    }

    /// Rejects a request, and closes it.
    pub fn reject(&mut self, id: ConnectionId, why: Denial) {
        self.backend.reject(id, &why.encode());
        self.close(id);
    }

    /// Disconnects if need be, and frees the connection. Calls that are outstanding are dropped.
    pub fn close(&mut self, id: ConnectionId) {
        let Some(link) = self.links.remove(&id) else { return };
        self.backend.disconnect(id);
        if let Some((mut engine, mut channel)) = link.engine.zip(self.backend.channel(id)) {
            engine.close();
            while engine.poll(&mut channel).is_some() {}
        }
        self.backend.close(id);
        self.dirty = true;
    }

    pub(super) fn on_request(&mut self, id: ConnectionId, peer: SocketAddr, unfit: Option<Denial>) {
        let denial = (!self.options.allows(peer.ip())).then_some(Denial::NotAllowed).or(unfit);
        let Some(denial) = denial.or(self.is_full().then_some(Denial::Full)) else {
            self.add(id, peer, None);
            return self.events.push_back(EndpointEvent::Request(id));
        };
        if self.log.allows() {
            tracing::warn!(client = %peer.ip(), "refused a connection: {denial}");
        }
        self.backend.reject(id, &denial.encode());
        self.backend.close(id);
        self.dirty = true;
    }

    pub(super) fn on_established(&mut self, id: ConnectionId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if let Some(engine) = link.engine.as_mut().filter(|_| self.role == Role::Client) {
            engine.negotiate(self.backend.private_data(id));
        }
        self.events.push_back(EndpointEvent::Connected(id));
    }

    pub(super) fn on_closed(&mut self, id: ConnectionId, end: End) {
        let Some(peer) = self.peer(id) else { return };
        let error = match end {
            End::NoAnswer => self.backend.no_answer(peer),
            End::Rejected(reason) => {
                Error::Rejected(peer, reason, Denial::decode(self.backend.private_data(id)))
            }
            _ => Error::Disconnected(peer, end),
        };
        self.end(id, error);
    }

    /// Tells the owner, once, that a connection is over.
    pub(super) fn end(&mut self, id: ConnectionId, error: Error) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| !link.ended) {
            link.ended = true;
            link.engine.iter_mut().for_each(Transport::close);
            self.backend.disconnect(id);
            self.events.push_back(EndpointEvent::Ended(id, error));
            self.dirty = true;
        }
    }
}
