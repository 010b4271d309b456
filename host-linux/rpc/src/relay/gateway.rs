//! How a gateway's session begins: it accepts its RDMA client once the upstream has answered.

use super::ports::HeldPort;
use super::session::{Buffers, Link, Mode, Parties};
use super::shared::Place;
use super::upstream::{Port, can_reach};
use super::{Relay, tcp};
use crate::throttle::Topic;
use crate::{ConnectionId, Denial};
use mio::Token;
use mio::net::TcpStream;
use nfsrdma_verbs::is_shortage;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// How long one upstream address is given to answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// For how long after the upstream has answered a silence is put down to its full listen queue.
const RECENTLY: Duration = Duration::from_secs(15);

/// An RDMA client that waits for its upstream connection.
struct Request {
    id: ConnectionId,
    client: SocketAddr,
    place: Place,
    /// The source port of one of its earlier connections.
    earlier_port: Option<HeldPort>,
}

/// A search for an upstream address that answers.
struct Search {
    /// There is none for the check at start-up or after a reload.
    request: Option<Request>,
    /// The addresses to try next, with the first at the end.
    untried: Vec<SocketAddr>,
}

/// An upstream connection that is being made.
pub(super) struct Dial {
    stream: TcpStream,
    address: SocketAddr,
    search: Search,
    pub deadline: Instant,
}

impl Relay {
    /// Tries the upstream, so as to warn early if it is unreachable.
    pub(super) fn check_upstream(&mut self) {
        self.start_search(None);
    }

    pub(super) fn on_request(&mut self, id: ConnectionId) {
        let Some(client) = self.endpoints[0].peer(id) else { return };
        if self.drain_deadline.is_some() {
            return self.endpoints[0].defer(id, &"the gateway is shutting down");
        }
        let Some(place) = self.places.take(client.into(), self.settings.max_per_address) else {
            return self.refuse(id, client, Denial::AddressFull);
        };
        let earlier_port = self.ports.guess(client.into());
        self.start_search(Some(Request { id, client, place, earlier_port }));
    }

    fn refuse(&mut self, id: ConnectionId, client: SocketAddr, denial: Denial) {
        if self.log.allows(Topic::Admission) {
            tracing::warn!(%client, "refused a connection: {denial}");
        }
        self.endpoints[0].reject(id, denial);
    }

    fn start_search(&mut self, request: Option<Request>) {
        let upstream = &self.settings.upstream;
        let source = upstream.source_for(request.as_ref().map(|request| request.client.into()));
        let reachable = upstream.addresses.iter().copied().filter(|one| can_reach(source, *one));
        let untried = self.health.to_try(reachable);
        match (request, source) {
            (Some(Request { id, client, .. }), Some(source)) if untried.is_empty() => {
                if self.log.allows(Topic::Admission) {
                    tracing::warn!(
                        %client,
                        "refused a connection: the upstream has no address of the family of \
                         {source}: add an --upstream that has"
                    );
                }
                self.endpoints[0].reject(id, Denial::UpstreamDown);
            }
            (request, _) => self.dial_next(Search { request, untried }),
        }
    }

    fn dial_next(&mut self, mut search: Search) {
        let Some(address) = search.untried.pop() else { return };
        let token = self.new_token();
        let upstream = &self.settings.upstream;
        let request = search.request.as_ref();
        let source = upstream.source_for(request.map(|request| request.client.into()));
        let earlier = request.and_then(|request| request.earlier_port.as_ref());
        let again = earlier
            .and_then(|port| upstream.dial(address, source, Port::Exactly(port.number)).ok());
        let anew = || upstream.dial(address, source, Port::Avoiding(&self.ports.needed()));
        let dialled = again.map_or_else(anew, Ok).and_then(|mut stream| {
            tcp::register(self.poll.registry(), &mut stream, token).map(|()| stream)
        });
        match dialled {
            Ok(stream) => {
                self.tokens
                    .extend(request.map(|request| (Link { device: 0, id: request.id }, token)));
                let deadline = Instant::now() + DIAL_TIMEOUT;
                self.dials.insert(token, Dial { stream, address, search, deadline });
            }
            // An address that is in use means that the local ports have run out.
            Err(error) if is_shortage(&error) || error.kind() == ErrorKind::AddrInUse => {
                self.defer(
                    search,
                    &format_args!("cannot open a connection to the upstream: {error}"),
                );
            }
            Err(error) => self.on_dial_failure(search, address, error),
        }
    }

    fn on_dial_failure(&mut self, search: Search, address: SocketAddr, error: io::Error) {
        self.totals.upstream_failures += 1;
        let is_silent = error.kind() == ErrorKind::TimedOut;
        if is_silent {
            self.health.on_silence(address);
        }
        if let Some(next) = search.untried.last() {
            if self.log.allows(Topic::Admission) {
                tracing::warn!("cannot reach the upstream at {address}: {error}; trying {next}");
            }
            return self.dial_next(search);
        }
        if is_silent && self.health.has_answered_within(RECENTLY) {
            return self
                .defer(search, &"the upstream was up just now, so its listen queue seems full");
        }
        let message = self.settings.upstream.unreachable(&error);
        if self.log.allows(Topic::Trouble) {
            tracing::warn!("{message}");
        }
        self.health.on_failure(message);
        if let Some(Request { id, .. }) = search.request {
            self.tokens.remove(&Link { device: 0, id });
            self.endpoints[0].reject(id, Denial::UpstreamDown);
        }
    }

    fn defer(&mut self, search: Search, why: &dyn Display) {
        if let Some(Request { id, .. }) = search.request {
            self.tokens.remove(&Link { device: 0, id });
            self.endpoints[0].defer(id, why);
        }
    }

    pub(super) fn finish_dial(&mut self, token: Token) {
        let Some(dial) = self.dials.remove(&token) else { return };
        match tcp::is_connected(&dial.stream) {
            Ok(false) => _ = self.dials.insert(token, dial),
            Ok(true) => {
                self.health.on_answer(dial.address);
                self.accept_request(token, dial);
            }
            Err(error) => self.on_dial_failure(dial.search, dial.address, error),
        }
    }

    fn accept_request(&mut self, token: Token, dial: Dial) {
        let Dial { mut stream, address, search, .. } = dial;
        let Some(&Request { id, client, .. }) = search.request.as_ref() else { return };
        let buffers = match Buffers::new(&self.options) {
            Ok(buffers) => buffers,
            Err(error) => {
                return self
                    .defer(search, &format_args!("cannot map a connection's memory: {error}"));
            }
        };
        let introduced = self.settings.upstream.introduce(&mut stream, client);
        let number = match introduced.and_then(|()| stream.local_addr()) {
            Ok(local) => local.port(),
            Err(error) => return self.on_dial_failure(search, address, error),
        };
        let Some(Request { place, earlier_port, .. }) = search.request else { return };
        let link = Link { device: 0, id };
        self.tokens.remove(&link);
        // A reload may have come since the request.
        if !self.options.allows(client) {
            return self.refuse(id, client, Denial::NotAllowed);
        }
        // The endpoint logs a failure, and has then deferred or rejected the request.
        if self.endpoints[0].accept(id).is_ok() {
            let port = earlier_port.filter(|port| port.number == number);
            let port = Some(port.unwrap_or_else(|| self.ports.add(client.into(), number)));
            let mode = Mode::Gateway;
            let parties = Parties { mode, link, stream, client, upstream: address, place, port };
            self.start_session(parties, token, buffers);
        }
    }

    pub(super) fn expire_dials(&mut self, now: Instant) {
        let late: Vec<_> = self.dials.extract_if(|_, dial| dial.deadline <= now).collect();
        for (_, Dial { search, address, .. }) in late {
            self.on_dial_failure(search, address, ErrorKind::TimedOut.into());
        }
    }
}
