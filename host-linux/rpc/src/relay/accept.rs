//! How a session begins. A gateway accepts its RDMA client once the upstream has answered; a proxy
//! accepts its TCP client, and then connects to the server.

use super::session::Session;
use super::{Relay, Upstream};
use crate::{ConnectionId, Denial};
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Token};
use socket2::{SockRef, TcpKeepalive};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

/// How long one upstream address is given to answer.
const DIAL_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a proxy pauses when it cannot accept, as when it has run out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);
/// The most TCP connections accepted in one pass of the event loop, so that sessions are not starved.
const MAX_ACCEPTS: usize = 64;

pub(super) enum Mode {
    Gateway(Upstream),
    /// `retry` is when to call `accept` again without a new readiness event.
    Proxy {
        listener: TcpListener,
        server: SocketAddr,
        retry: Option<Instant>,
    },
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
            Err(error) => self.dial(request, nth + 1, Some(error)),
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
            (None, None) => {}
            (None, Some(id)) => match self.endpoint.accept(id).map(|()| self.endpoint.peer(id)) {
                Ok(Some(client)) => self.start_session(token, id, dial.stream, client),
                Ok(None) => {}
                Err(error) => {
                    self.tokens.remove(&id);
                    if self.log.allows() {
                        tracing::warn!("could not accept a client: {error}");
                    }
                }
            },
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

    pub(super) fn accept_streams(&mut self) {
        for accepted in 0..=MAX_ACCEPTS {
            let Mode::Proxy { listener, server, retry } = &mut self.mode else { return };
            *retry = (accepted == MAX_ACCEPTS).then(Instant::now);
            let server = *server;
            match retry.is_none().then(|| listener.accept()) {
                Some(Ok((stream, client))) => {
                    if let Err(why) = self.admit(stream, client, server)
                        && self.log.allows()
                    {
                        tracing::warn!(%client, "refused a connection: {why}");
                    }
                }
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                    *retry = Some(Instant::now() + ACCEPT_PAUSE);
                    if self.log.allows() {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    return;
                }
                _ => return,
            }
        }
    }

    fn admit(
        &mut self,
        mut stream: TcpStream,
        client: SocketAddr,
        server: SocketAddr,
    ) -> Result<(), Box<dyn std::error::Error>> {
        if !self.options.allows(client) {
            return Err(Denial::NotAllowed.into());
        }
        if self.sessions.len() >= self.options.max_connections {
            return Err(Denial::Full.into());
        }
        let token = self.register(&mut stream)?;
        let id = self.endpoint.connect(server)?;
        self.start_session(token, id, stream, client);
        Ok(())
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
