//! Making and ending an endpoint's connections.

use super::link::{Link, Queues, READ_DEPTH};
use super::{ConnectionId, Endpoint, EndpointEvent};
use crate::{Denial, Error};
use nfsrdma_core::cm::{self, ConnectionEvent, End, Offer, Target};
use nfsrdma_core::rpc::Role;
use nfsrdma_core::wire::{Route, Service};
use nfsrdma_core::{Connection, Resource, Timeout};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const STALE: nfsrdma_core::Error = nfsrdma_core::Error::Stale(Resource::Connection);

/// A server reads from its clients, and never the other way.
fn offer(role: Role, private_data: &[u8]) -> Offer<'_> {
    let mut offer = Offer::default();
    offer.private_data = private_data;
    (offer.responder_resources, offer.initiator_depth) =
        if role == Role::Client { (READ_DEPTH, 0) } else { (0, READ_DEPTH) };
    offer
}

/// Spreads up to 16 tries, 268 ms or more apart, over `total`.
fn spread_tries(target: &mut Target, total: Duration) {
    let timeouts = (16..32).filter_map(Timeout::new);
    let enough = timeouts.clone().find(|timeout| timeout.duration() * 16 >= total);
    if let Some(timeout) = enough.or(timeouts.max()) {
        let tries = total.as_nanos().div_ceil(timeout.duration().as_nanos());
        (target.cm_timeout, target.cm_retries) = (timeout, tries.clamp(1, 16) as u8 - 1);
    }
}

impl Endpoint {
    /// Starts to connect. [`EndpointEvent::Connected`] or [`EndpointEvent::Ended`] follows.
    pub fn connect(&mut self, server: SocketAddr) -> Result<ConnectionId, Error> {
        if self.config.role != Role::Client {
            return Err(nfsrdma_core::Error::Invalid {
                field: "endpoint",
                reason: "it is a server's",
            }
            .into());
        }
        let remote = server.ip().to_canonical();
        let path = nfsrdma_soft::path_to(remote, Some(self.soft.address().ip()))?;
        let mut route = Route::new(path.local, remote);
        route.remote_port = self.options.udp_port;
        let mut target = Target::new(route, server.port(), path.mtu.min(self.options.mtu));
        spread_tries(&mut target, self.options.connect_timeout);
        let slot = self.free_slot().ok_or(nfsrdma_core::Error::Full(Resource::Connection))?;
        let (device, private_data) = (self.soft.core_mut(), self.config.private_data().encode());
        let queues = Queues::new(device, self.cq, &self.config, slot)?;
        match device.connect(queues.qp, &target, &offer(Role::Client, &private_data)) {
            Ok(handle) => Ok(self.add(ConnectionId { slot, handle }, server, Some(queues))),
            Err(error) => queues.destroy(device).and(Err(error.into())),
        }
    }

    fn free_slot(&mut self) -> Option<usize> {
        let links = &mut self.links.0;
        links.iter().position(Option::is_none).or_else(|| {
            (links.len() < self.options.max_connections).then(|| {
                links.push(None);
                links.len() - 1
            })
        })
    }

    fn add(&mut self, id: ConnectionId, peer: SocketAddr, queues: Option<Queues>) -> ConnectionId {
        self.by_handle.insert(id.handle, id);
        self.by_qp.extend(queues.as_ref().map(|queues| (queues.qp, id)));
        self.links.0[id.slot] =
            Some(Link { id, peer, queues, ended: false, ready: false, active: true });
        self.next_keepalive =
            self.next_keepalive.or(self.options.keepalive.map(|period| Instant::now() + period));
        self.dirty = true;
        id
    }

    /// Accepts a request. If that fails, the request is rejected and closed.
    pub fn accept(&mut self, id: ConnectionId) -> Result<(), Error> {
        let link = self.links.get_mut(id).filter(|link| link.queues.is_none()).ok_or(STALE)?;
        let (device, private_data) = (self.soft.core_mut(), self.config.private_data().encode());
        self.dirty = true;
        let accepted = Queues::new(device, self.cq, &self.config, id.slot).and_then(|queues| {
            let queues = link.queues.insert(queues);
            self.by_qp.insert(queues.qp, id);
            queues.engine.negotiate(device.connection_info(id.handle)?.private_data);
            Ok(device.accept(id.handle, queues.qp, &offer(Role::Server, &private_data))?)
        });
        accepted.inspect_err(|_| self.reject(id, Denial::Full))
    }

    /// Rejects a request, and closes it.
    pub fn reject(&mut self, id: ConnectionId, why: Denial) {
        // If the client has given up meanwhile, there is nobody to tell.
        self.soft.core_mut().reject(id.handle, &why.encode()).ok();
        self.close(id);
    }

    /// Disconnects if need be, and frees the connection. Calls that are outstanding are dropped.
    pub fn close(&mut self, id: ConnectionId) {
        let taken =
            self.links.0.get_mut(id.slot).and_then(|slot| slot.take_if(|link| link.id == id));
        let Some(link) = taken else { return };
        let device = self.soft.core_mut();
        self.by_handle.remove(&id.handle);
        device.disconnect(id.handle).ok();
        if let Some(queues) = link.queues {
            self.by_qp.remove(&queues.qp);
            if let Err(error) = queues.destroy(device) {
                tracing::error!("a connection's resources were not all freed: {error}");
            }
        }
        if device
            .connection_info(id.handle)
            .is_ok_and(|info| info.state == cm::State::Disconnecting)
        {
            self.closing.push_back(id.handle);
        } else {
            device.release(id.handle).ok();
        }
        if self.closing.len() > self.options.max_connections {
            self.closing.pop_front().map(|oldest| device.release(oldest));
        }
        self.dirty = true;
    }

    pub(super) fn on_connection_event(&mut self, handle: Connection, event: ConnectionEvent) {
        let Some(&id) = self.by_handle.get(&handle) else {
            match event {
                ConnectionEvent::Requested(_) => self.on_request(handle),
                ConnectionEvent::Closed(_) => {
                    self.closing.retain(|closing| *closing != handle);
                    self.soft.core_mut().release(handle).ok();
                }
                _ => {}
            }
            return;
        };
        let (Ok(info), Some(link)) =
            (self.soft.core().connection_info(handle), self.links.get_mut(id))
        else {
            return;
        };
        match event {
            ConnectionEvent::Established => {
                if let Some(queues) =
                    link.queues.as_mut().filter(|_| self.config.role == Role::Client)
                {
                    queues.engine.negotiate(info.private_data);
                }
                self.events.push_back(EndpointEvent::Connected(id));
            }
            ConnectionEvent::Closed(end) => {
                let error = match end {
                    End::NoAnswer => self.no_answer(id),
                    End::Rejected(reason) => {
                        Error::Rejected(link.peer, reason, Denial::decode(info.private_data))
                    }
                    _ => Error::Disconnected(link.peer, end),
                };
                self.end(id, error);
            }
            _ => {}
        }
    }

    /// If our own kernel would not send the request, the peer is not to blame.
    fn no_answer(&self, id: ConnectionId) -> Error {
        let peer = self.peer(id).unwrap_or(self.soft.address());
        match self.soft.last_send_error().filter(|_| self.soft.counters().sends == 0) {
            Some(error) => Error::System(
                format!("send to {}", peer.ip()),
                std::io::Error::new(error.kind(), error.to_string()),
            ),
            None => Error::NoAnswer(peer),
        }
    }

    /// Tells the owner, once, that a connection is over.
    pub(super) fn end(&mut self, id: ConnectionId, error: Error) {
        if let Some(link) = self.links.get_mut(id).filter(|link| !link.ended) {
            link.ended = true;
            link.queues.iter_mut().for_each(|queues| queues.engine.close());
            self.soft.core_mut().disconnect(id.handle).ok();
            self.events.push_back(EndpointEvent::Ended(id, error));
            self.dirty = true;
        }
    }

    fn on_request(&mut self, handle: Connection) {
        let Ok(info) = self.soft.core().connection_info(handle) else { return };
        let (target, reliable) = (info.target, info.service == Service::Rc);
        let peer = SocketAddr::new(target.route.remote, info.source_port);
        let fits = || {
            let path = nfsrdma_soft::path_to(peer.ip(), Some(target.route.local));
            path.map_or(self.options.mtu, |path| path.mtu.min(self.options.mtu)) >= target.mtu
        };
        let slot = if !self.options.allows(peer.ip()) || !reliable {
            Err(Denial::NotAllowed)
        } else if !fits() {
            Err(Denial::Mtu)
        } else {
            self.free_slot().ok_or(Denial::Full)
        };
        match slot {
            Ok(slot) => {
                let id = self.add(ConnectionId { slot, handle }, peer, None);
                self.events.push_back(EndpointEvent::Request(id));
            }
            Err(denial) => {
                if self.log.allows() {
                    tracing::warn!(client = %peer.ip(), "refused a connection: {denial}");
                }
                let device = self.soft.core_mut();
                device.reject(handle, &denial.encode()).ok();
                device.release(handle).ok();
                self.dirty = true;
            }
        }
    }
}
