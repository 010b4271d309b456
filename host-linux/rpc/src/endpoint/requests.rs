//! Deciding on a client's connection request: accept it, reject it, or let it wait.
//!
//! A limit that the operator has set gets a REJ. A shortage that may pass does not: the request is
//! dropped, so that the client retransmits it, or else it is kept here and tried again.

use super::{ConnectionId, Endpoint, EndpointEvent, Phase};
use crate::throttle::Topic;
use crate::{Denial, Error, ScopedNet};
use nfsrdma_core::Resource;
use nfsrdma_soft::Scoped;
use std::fmt::Display;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// How often the waiting requests are tried again, unless a connection is closed sooner.
const RETRY_PERIOD: Duration = Duration::from_millis(250);
/// The age up to which a request may be dropped. After that the client may have retransmitted its
/// REQ and been sent an MRA, which makes Linux wait 69 s before it retransmits again.
const DROP_WITHIN: Duration = Duration::from_millis(200);

/// A request that has been neither accepted nor rejected.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub arrived: Instant,
    /// Whether it has had to wait before, which is logged only once.
    pub has_waited: bool,
}

impl Endpoint {
    /// Accepts a request. If that fails, the request is closed. For lack of memory or descriptors
    /// the client is not rejected, and [`EndpointEvent::Request`] comes for it again.
    pub fn accept(&mut self, id: ConnectionId) -> Result<(), Error> {
        let connection = self.connections.get_mut(&id).filter(|known| known.engine.is_none());
        let connection = connection.ok_or(nfsrdma_core::Error::Stale(Resource::Connection))?;
        self.needs_flush = true;
        let error = match self.backend.accept(id) {
            Ok(engine) => {
                connection.engine = Some(engine);
                connection.request = None;
                return Ok(());
            }
            Err(error) => error,
        };
        if error.is_shortage() {
            self.defer(id, &error);
            return Err(error);
        }
        if self.log.allows(Topic::Admission) {
            tracing::warn!(client = %Scoped::from(connection.peer), "could not accept a client: {error}");
        }
        let at_limit = matches!(error, Error::Kernel(crate::KernelError::MemoryLock { .. }));
        self.reject(id, if at_limit { Denial::Full } else { Denial::Failed });
        Err(error)
    }

    /// Closes a request that cannot be served just now, without rejecting it. It is reported again.
    pub(crate) fn defer(&mut self, id: ConnectionId, why: &dyn Display) {
        let Some(connection) = self.connections.get(&id) else { return };
        let Some(request) = connection.request.filter(|_| connection.phase == Phase::Opening)
        else {
            return self.close(id);
        };
        self.connections.remove(&id);
        if request.arrived.elapsed() < DROP_WITHIN && self.backend.drop_request(id) {
            self.log_wait(request, why);
        } else {
            self.keep_waiting(request, why);
        }
    }

    pub(super) fn on_request(&mut self, request: Request, device_denial: Option<Denial>) {
        let Request { id, peer, .. } = request;
        let denial = (!self.options.allows(peer)).then_some(Denial::NotAllowed).or(device_denial);
        if let Some(denial) = denial {
            return self.deny(request, denial);
        }
        // This is read first, since another thread may close a connection at any moment.
        let will_have_room = self.will_have_room();
        let Some(seat) = self.take_seat() else {
            // A client that disconnects and connects again may be back before the owner has closed
            // its old connection. Keeping the request is much sooner than a retransmission.
            if will_have_room || self.will_have_room() {
                return self
                    .keep_waiting(request, &"a connection that has ended is not yet closed");
            }
            return self.deny(request, Denial::Full);
        };
        self.add(id, seat, peer, None).request = Some(request);
        if self.accepts_all {
            // A failure has been logged, and the owner has never heard of the request.
            self.accept(id).ok();
        } else {
            self.events.push_back(EndpointEvent::Request(id));
        }
    }

    /// Whether a connection has ended whose place is not yet promised to a waiting request.
    fn will_have_room(&self) -> bool {
        self.team.ending() > self.waiting_requests.len()
    }

    fn keep_waiting(&mut self, request: Request, why: &dyn Display) {
        if request.arrived.elapsed() >= self.options.shortage_timeout {
            return self.deny(request, Denial::Busy);
        }
        // More than the backlog would also be more than the limit of connections.
        if self.waiting_requests.len() >= self.options.backlog() as usize {
            return self.deny(request, Denial::Full);
        }
        self.log_wait(request, why);
        self.waiting_requests.push_back(Request { has_waited: true, ..request });
        self.next_retry.get_or_insert_with(|| Instant::now() + RETRY_PERIOD);
    }

    fn log_wait(&mut self, request: Request, why: &dyn Display) {
        if !request.has_waited && self.log.allows(Topic::Admission) {
            tracing::warn!(client = %Scoped::from(request.peer), "a client has to wait: {why}");
        }
    }

    fn deny(&mut self, request: Request, denial: Denial) {
        if self.log.allows(Topic::Admission) {
            tracing::warn!(client = %Scoped::from(request.peer), "refused a connection: {denial}");
        }
        self.end_request(request.id, Some(denial));
    }

    /// Ends a request that is not among the connections.
    pub(super) fn end_request(&mut self, id: ConnectionId, denial: Option<Denial>) {
        self.count_denial(denial);
        self.backend.disconnect(id, denial);
        self.backend.close(id);
        self.needs_flush = true;
    }

    pub(crate) fn count_denial(&mut self, denial: Option<Denial>) {
        if let Some(denial) = denial {
            *self.denials.entry(denial.name()).or_default() += 1;
        }
    }

    /// Replaces [`crate::Options::allow_scoped`], for the requests that come from now on.
    pub(crate) fn set_allowed(&mut self, networks: &[ScopedNet]) {
        self.options.allow_scoped = networks.into();
    }

    /// Forgets a waiting request that the device has ended, as when its client has given up.
    pub(super) fn forget_request(&mut self, id: ConnectionId) {
        if let Some(nth) = self.waiting_requests.iter().position(|request| request.id == id) {
            self.waiting_requests.remove(nth);
            self.end_request(id, None);
        }
    }

    /// Tries the waiting requests again, oldest first, if that is due.
    pub(super) fn retry_requests(&mut self) {
        if self.next_retry.take_if(|next| *next <= Instant::now()).is_some() {
            for request in std::mem::take(&mut self.waiting_requests) {
                self.on_request(request, None);
            }
        }
    }
}
