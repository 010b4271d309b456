//! How a proxy's session begins: it accepts its TCP client, and then connects to the server.

use super::operation::Ending;
use super::session::{Buffers, End, Link, Mode, Parties};
use super::threads::Clients;
use super::{Relay, tcp};
use crate::error::system;
use crate::throttle::Topic;
use crate::{Denial, Endpoint, Error};
use mio::Token;
use mio::net::TcpStream;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// How long a proxy pauses when it cannot accept, as when it has run out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// The most TCP connections accepted in one pass of the event loop, so that sessions are not starved.
const MAX_ACCEPTS: usize = 64;
/// With this many endpoints, a new one takes the place of one that has no connections.
const MAX_ENDPOINTS: usize = 8;

/// Where a proxy's clients come from.
pub(super) struct Acceptor {
    pub clients: Clients,
    /// When to call `accept` again without a new readiness event.
    pub retry: Option<Instant>,
    /// A client that waits for a shortage to pass. Later ones wait in the kernel's listen queue.
    waiting: Option<TcpClient>,
}

impl Acceptor {
    pub fn new(clients: Clients) -> Self {
        Self { clients, retry: None, waiting: None }
    }
}

/// A proxy's client that has no session yet.
pub(super) struct TcpClient {
    stream: TcpStream,
    address: SocketAddr,
    arrived: Instant,
}

impl TcpClient {
    pub fn new((stream, mut address): (TcpStream, SocketAddr)) -> Self {
        address.set_ip(address.ip().to_canonical());
        Self { stream, address, arrived: Instant::now() }
    }
}

/// Why a proxy has not started a client's session.
enum NotAdmitted {
    /// The cause may pass.
    NotYet(String),
    Never(Denial, String),
}

impl From<Error> for NotAdmitted {
    fn from(error: Error) -> Self {
        let why = error.to_string();
        if error.is_shortage() { Self::NotYet(why) } else { Self::Never(Denial::UpstreamDown, why) }
    }
}

impl From<Denial> for NotAdmitted {
    fn from(denial: Denial) -> Self {
        Self::Never(denial, denial.to_string())
    }
}

impl Relay {
    pub(super) fn accept_streams(&mut self) {
        for accepted in 0..=MAX_ACCEPTS {
            let Some(Acceptor { clients, retry, waiting }) = &mut self.acceptor else { return };
            *retry = (accepted == MAX_ACCEPTS).then(Instant::now);
            if retry.is_some() {
                return;
            }
            let has_waited = waiting.is_some();
            let client = match waiting.take().map_or_else(|| clients.next(), |one| Ok(Some(one))) {
                Ok(Some(client)) => client,
                Ok(None) => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    if self.log.allows(Topic::Admission) {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    return self.pause_accepting(None);
                }
            };
            if let Some(client) = self.admit(client, has_waited) {
                return self.pause_accepting(Some(client));
            }
        }
    }

    fn pause_accepting(&mut self, client: Option<TcpClient>) {
        if let Some(acceptor) = &mut self.acceptor {
            acceptor.retry = Some(Instant::now() + ACCEPT_PAUSE);
            acceptor.waiting = client;
        }
    }

    /// Starts a client's session, or closes its connection. Returns the client if it has to wait.
    fn admit(&mut self, client: TcpClient, has_waited: bool) -> Option<TcpClient> {
        let TcpClient { address, arrived, .. } = client;
        let mut client = Some(client);
        let (denial, why) = match self.connect_for(&mut client, address, arrived) {
            Ok(()) => return None,
            Err(NotAdmitted::NotYet(why)) if arrived.elapsed() < self.options.shortage_timeout => {
                if !has_waited && self.log.allows(Topic::Admission) {
                    tracing::warn!(client = %address, "a client has to wait: {why}");
                }
                return client;
            }
            Err(NotAdmitted::NotYet(why)) => (Denial::Busy, why),
            Err(NotAdmitted::Never(denial, why)) => (denial, why),
        };
        self.endpoints[0].count_denial(Some(denial));
        if self.log.allows(Topic::Admission) {
            tracing::warn!(client = %address, "refused a connection: {why}");
        }
        None
    }

    /// Takes the client out of `waiting` once nothing is left that it could wait for.
    fn connect_for(
        &mut self,
        waiting: &mut Option<TcpClient>,
        client: SocketAddr,
        arrived: Instant,
    ) -> Result<(), NotAdmitted> {
        if !self.options.allows(client) {
            return Err(Denial::NotAllowed.into());
        }
        let place = self.places.take(client.into(), self.settings.max_per_address);
        let place = place.ok_or(Denial::AddressFull)?;
        let team = &self.endpoints[0].team;
        // Another thread may not have seen yet that one of its clients has closed.
        let may_be_ending =
            team.ending() > 0 || !team.is_alone() && arrived.elapsed() < ACCEPT_PAUSE;
        if team.is_full(self.options.max_connections) {
            return Err(if may_be_ending {
                NotAdmitted::NotYet("another client's connection is still closing".into())
            } else {
                Denial::Full.into()
            });
        }
        let buffers = Buffers::new(&self.options).map_err(system("map a connection's memory"))?;
        let mut fallbacks = self.health.to_try(self.settings.upstream.addresses.iter().copied());
        let (link, upstream) = self.connect_next(&mut fallbacks)?;
        let token = self.new_token();
        let registry = self.poll.registry();
        let registered =
            waiting.as_mut().map(|one| tcp::register(registry, &mut one.stream, token));
        if let Some(Err(error)) = registered {
            self.endpoints[link.device].close(link.id);
            return Err(system("watch a TCP connection")(error).into());
        }
        if let Some(TcpClient { stream, .. }) = waiting.take() {
            let parties =
                Parties { mode: Mode::Proxy, link, stream, client, upstream, place, port: None };
            self.start_session(parties, token, buffers).fallbacks = Some(fallbacks);
        }
        Ok(())
    }

    /// Starts to connect to the last of `untried` that has a route.
    fn connect_next(&mut self, untried: &mut Vec<SocketAddr>) -> Result<(Link, SocketAddr), Error> {
        let reason = "it has no address";
        let mut failure = nfsrdma_core::Error::Invalid { field: "upstream", reason }.into();
        while let Some(server) = untried.pop() {
            let link = self.endpoint_for(server).and_then(|device| {
                Ok(Link { device, id: self.endpoints[device].connect(server)? })
            });
            match link {
                Ok(link) => return Ok((link, server)),
                Err(error) if error.is_shortage() => return Err(error),
                Err(error) => {
                    self.on_connect_failure(&error, untried);
                    failure = error;
                }
            }
        }
        Err(failure)
    }

    fn on_connect_failure(&mut self, error: &Error, untried: &[SocketAddr]) {
        self.totals.upstream_failures += 1;
        match untried.last() {
            Some(next) if self.log.allows(Topic::Admission) => {
                tracing::warn!("{error}; trying {next}")
            }
            Some(_) => {}
            None => self.health.on_failure(error.to_string()),
        }
    }

    /// An endpoint has one local address, and which one reaches `server` may have changed.
    fn endpoint_for(&mut self, server: SocketAddr) -> Result<usize, Error> {
        let local = Endpoint::local_of_client(server, &self.options)?;
        if let Some(nth) = self.endpoints.iter().position(|endpoint| endpoint.is_at(local)) {
            return Ok(nth);
        }
        let endpoint = self.endpoints[0].client_beside(server, &self.options)?;
        super::watch_endpoint(self.poll.registry(), &endpoint).map_err(system("set up polling"))?;
        tracing::info!(local = %local.address, device = %endpoint.device(), "connecting from a new address");
        // The first stands for this thread in the team, and so stays.
        let unused = (1..self.endpoints.len()).find(|nth| !self.endpoints[*nth].has_connections());
        let Some(nth) = unused.filter(|_| self.endpoints.len() >= MAX_ENDPOINTS) else {
            self.endpoints.push(endpoint);
            return Ok(self.endpoints.len() - 1);
        };
        self.totals.device +=
            std::mem::replace(&mut self.endpoints[nth], endpoint).device_counters();
        Ok(nth)
    }

    /// Handles the end of a session's RDMA connection. If it was never made, the next address is tried.
    pub(super) fn on_upstream_end(&mut self, token: Token, error: &Error) {
        let Some(session) = self.sessions.get_mut(&token) else { return };
        let Some(mut untried) = session.fallbacks.take() else {
            let is_orderly = matches!(error, Error::Disconnected(..));
            let ending = if is_orderly { Ending::UpstreamClosed } else { Ending::UpstreamFailed };
            session.on_rdma_end(End::new(ending, error));
            self.ready.insert(token);
            return;
        };
        let (old, server) = (session.link, session.upstream);
        if error.is_no_answer() {
            self.health.on_silence(server);
        }
        self.on_connect_failure(error, &untried);
        self.tokens.remove(&old);
        self.endpoints[old.device].close(old.id);
        let next = Some(&mut untried).filter(|untried| !untried.is_empty());
        match (next.map(|untried| self.connect_next(untried)), self.sessions.get_mut(&token)) {
            (Some(Ok((link, server))), Some(session)) => {
                session.link = link;
                session.upstream = server;
                session.fallbacks = Some(untried);
                self.tokens.insert(link, token);
            }
            (Some(Err(error)), _) => self.end(token, End::new(Ending::UpstreamFailed, error)),
            _ => self.end(token, End::new(Ending::UpstreamFailed, error)),
        }
    }
}
