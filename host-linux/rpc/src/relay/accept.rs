//! How a session begins. A gateway accepts its RDMA client once the upstream has answered; a proxy
//! accepts its TCP client, and then connects to the server.

use super::session::Session;
use super::threads::Clients;
use super::{Relay, Upstream};
use crate::error::system;
use crate::{ConnectionId, Denial, Error};
use mio::net::TcpStream;
use mio::{Interest, Token};
use nfsrdma_verbs::is_shortage;
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// How long one upstream address is given to answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// For how long after the upstream has answered a silence is put down to its full listen queue.
const RECENTLY: Duration = Duration::from_secs(15);
/// How long a proxy pauses when it cannot accept, as when it has run out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// The most TCP connections accepted in one pass of the event loop, so that sessions are not starved.
const MAX_ACCEPTS: usize = 64;

pub(super) enum Mode {
    Gateway(Upstream),
    /// `retry` is when to call `accept` again without a new readiness event.
    Proxy {
        clients: Clients,
        server: SocketAddr,
        retry: Option<Instant>,
        /// A client that waits for a shortage to pass. Later ones wait in the kernel's listen queue.
        waiting: Option<TcpClient>,
    },
}

/// A proxy's client that has no session yet.
pub(super) struct TcpClient {
    stream: TcpStream,
    address: SocketAddr,
    arrived: Instant,
}

impl TcpClient {
    pub fn new((stream, address): (TcpStream, SocketAddr)) -> Self {
        Self { stream, address, arrived: Instant::now() }
    }
}

/// Why a proxy has not started a client's session.
enum NotAdmitted {
    /// The cause may pass.
    NotYet(String),
    Never(String),
}

impl From<Error> for NotAdmitted {
    fn from(error: Error) -> Self {
        let why = error.to_string();
        if error.is_shortage() { Self::NotYet(why) } else { Self::Never(why) }
    }
}

impl Mode {
    /// What the TCP peer is called in the log.
    pub fn tcp_peer(&self) -> &'static str {
        if let Self::Gateway(_) = self { "upstream" } else { "client" }
    }
}

/// An upstream connection that is being made.
pub(super) struct Dial {
    /// The RDMA client that waits for it, or `None` for the check at start-up.
    request: Option<ConnectionId>,
    stream: TcpStream,
    /// Which of the upstream's addresses it is for.
    nth: usize,
    deadline: Instant,
}

impl Relay {
    fn register(&mut self, stream: &mut TcpStream) -> io::Result<Token> {
        stream.set_nodelay(true)?;
        let keepalive = TcpKeepalive::new()
            .with_time(Duration::from_secs(30))
            .with_interval(Duration::from_secs(10));
        SockRef::from(&*stream).set_tcp_keepalive(&keepalive.with_retries(6))?;
        let token = Token(self.next_token);
        self.next_token += 1;
        self.poll.registry().register(stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(token)
    }

    /// Tries the upstream's addresses from the `nth` on. `failure` is why the last one failed.
    pub(super) fn dial(
        &mut self,
        request: Option<ConnectionId>,
        nth: usize,
        failure: Option<io::Error>,
    ) {
        let Mode::Gateway(upstream) = &self.mode else { return };
        let Some(&address) = upstream.addresses.get(nth) else {
            let timed_out = failure.as_ref().is_some_and(|why| why.kind() == ErrorKind::TimedOut);
            if timed_out && self.upstream_answered.is_some_and(|when| when.elapsed() < RECENTLY) {
                return self.defer(
                    request,
                    &"the upstream was up just now, so its listen queue seems full",
                );
            }
            if let Some(error) = failure.filter(|_| self.log.allows()) {
                tracing::warn!("{}", upstream.unreachable(&error));
            }
            if let Some(id) = request {
                self.tokens.remove(&id);
                self.endpoint.reject(id, Denial::UpstreamDown);
            }
            return;
        };
        let client = request.and_then(|id| self.endpoint.peer(id));
        let port = client.and_then(|client| self.previous_ports.take(client.into()));
        match upstream
            .dial(address, port)
            .and_then(|mut stream| Ok((self.register(&mut stream)?, stream)))
        {
            Ok((token, stream)) => {
                self.tokens.extend(request.map(|id| (id, token)));
                self.dials.insert(
                    token,
                    Dial { request, stream, nth, deadline: Instant::now() + DIAL_TIMEOUT },
                );
            }
            // An address that is in use means that the local ports have run out.
            Err(error) if is_shortage(&error) || error.kind() == ErrorKind::AddrInUse => {
                self.defer(
                    request,
                    &format_args!("cannot open a connection to the upstream: {error}"),
                );
            }
            Err(error) => self.dial(request, nth + 1, Some(error)),
        }
    }

    fn defer(&mut self, request: Option<ConnectionId>, why: &dyn std::fmt::Display) {
        if let Some(id) = request {
            self.tokens.remove(&id);
            self.endpoint.defer(id, why);
        }
    }

    pub(super) fn finish_dial(&mut self, token: Token) {
        let Some(dial) = self.dials.remove(&token) else { return };
        match (dial.stream.take_error().unwrap_or_else(Some), dial.request) {
            (Some(error), request) => self.dial(request, dial.nth + 1, Some(error)),
            // It is still connecting.
            (None, _) if dial.stream.peer_addr().is_err() => {
                self.dials.insert(token, dial);
            }
            (None, request) => {
                self.upstream_answered = Some(Instant::now());
                if let Some(id) = request {
                    self.accept_request(token, id, dial.stream);
                }
            }
        }
    }

    fn accept_request(&mut self, token: Token, id: ConnectionId, stream: TcpStream) {
        // The endpoint logs a failure, and has then deferred or rejected the request.
        match self.endpoint.accept(id).ok().and_then(|()| self.endpoint.peer(id)) {
            Some(client) => self.start_session(token, id, stream, client),
            None => {
                self.tokens.remove(&id);
            }
        }
    }

    fn start_session(
        &mut self,
        token: Token,
        id: ConnectionId,
        stream: TcpStream,
        client: SocketAddr,
    ) {
        if self.log.allows() {
            tracing::info!(%client, path_mtu = self.endpoint.mtu(id).map(|mtu| mtu.bytes()), "new client");
        }
        self.tokens.insert(id, token);
        self.sessions.insert(token, Session::new(id, stream, client, self.options.max_message));
    }

    fn accept_streams(&mut self) {
        for accepted in 0..=MAX_ACCEPTS {
            let Mode::Proxy { clients, server, retry, waiting } = &mut self.mode else { return };
            *retry = (accepted == MAX_ACCEPTS).then(Instant::now);
            if retry.is_some() {
                return;
            }
            let server = *server;
            let has_waited = waiting.is_some();
            let client = match waiting.take().map_or_else(|| clients.next(), |one| Ok(Some(one))) {
                Ok(Some(client)) => client,
                Ok(None) => continue,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    if self.log.allows() {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    return self.pause_accepting(None);
                }
            };
            if let Some(client) = self.admit(client, server, has_waited) {
                return self.pause_accepting(Some(client));
            }
        }
    }

    fn pause_accepting(&mut self, client: Option<TcpClient>) {
        if let Mode::Proxy { retry, waiting, .. } = &mut self.mode {
            *retry = Some(Instant::now() + ACCEPT_PAUSE);
            *waiting = client;
        }
    }

    /// Starts a client's session, or closes its connection. Returns the client if it has to wait.
    fn admit(
        &mut self,
        mut client: TcpClient,
        server: SocketAddr,
        has_waited: bool,
    ) -> Option<TcpClient> {
        match self.connect_for(&mut client, server) {
            Ok((token, id)) => self.start_session(token, id, client.stream, client.address),
            Err(NotAdmitted::NotYet(why))
                if client.arrived.elapsed() < self.options.shortage_timeout =>
            {
                if !has_waited && self.log.allows() {
                    tracing::warn!(client = %client.address, "a client has to wait: {why}");
                }
                return Some(client);
            }
            Err(NotAdmitted::NotYet(why) | NotAdmitted::Never(why)) => {
                if self.log.allows() {
                    tracing::warn!(client = %client.address, "refused a connection: {why}");
                }
            }
        }
        None
    }

    fn connect_for(
        &mut self,
        client: &mut TcpClient,
        server: SocketAddr,
    ) -> Result<(Token, ConnectionId), NotAdmitted> {
        if !self.options.allows(client.address) {
            return Err(NotAdmitted::Never(Denial::NotAllowed.to_string()));
        }
        let team = &self.endpoint.team;
        // Another thread may not have seen yet that one of its clients has closed.
        let may_be_ending =
            team.ending() > 0 || !team.is_alone() && client.arrived.elapsed() < ACCEPT_PAUSE;
        if team.is_full(self.options.max_connections) {
            return Err(if may_be_ending {
                NotAdmitted::NotYet("another client's connection is still closing".into())
            } else {
                NotAdmitted::Never(Denial::Full.to_string())
            });
        }
        let id = self.endpoint.connect(server)?;
        let token = self.register(&mut client.stream).inspect_err(|_| self.endpoint.close(id));
        Ok((token.map_err(system("watch a TCP connection"))?, id))
    }

    /// Has [`Self::expire`] accept the TCP clients. That comes after the sessions have been served,
    /// so that one which has just ended no longer counts towards the limit.
    pub(super) fn on_listener_ready(&mut self) {
        if let Mode::Proxy { retry, .. } = &mut self.mode {
            *retry = Some(Instant::now());
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match &self.mode {
            Mode::Gateway(_) => self.dials.values().map(|dial| dial.deadline).min(),
            Mode::Proxy { retry, .. } => *retry,
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.accept_streams();
            let late: Vec<_> = self.dials.extract_if(|_, dial| dial.deadline <= now).collect();
            for (_, dial) in late {
                self.dial(dial.request, dial.nth + 1, Some(ErrorKind::TimedOut.into()));
            }
        }
    }
}
