//! The gateway and the proxy: one event loop that joins TCP streams to RDMA connections.

mod accept;
mod records;
mod session;
mod threads;
mod upstream;

pub use upstream::Upstream;

use crate::error::system;
use crate::throttle::Throttle;
use crate::zone::with_zone;
use crate::{ConnectionId, Counters, Endpoint, EndpointEvent, Error, Options};
use accept::{Dial, Mode};
use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use nfsrdma_core::DeviceCounters;
use session::{Progress, Session};
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use threads::Clients;

const STOP: Token = Token(0);
const DEVICE: Token = Token(1);
const LISTENER: Token = Token(2);
const FIRST_STREAM: usize = 3;

/// Carries RPC between TCP and RDMA, with one connection on each side for every client.
///
/// When either connection ends, so does the other. The client then reconnects and repeats its
/// calls, as it would if the server had restarted. What happens is logged through `tracing`.
pub struct Relay {
    endpoint: Endpoint,
    options: Options,
    mode: Mode,
    poll: Poll,
    sessions: HashMap<Token, Session>,
    /// A gateway's upstream connections that are being made.
    dials: HashMap<Token, Dial>,
    tokens: HashMap<ConnectionId, Token>,
    previous_ports: upstream::PreviousPorts,
    /// When a gateway's upstream last accepted a connection.
    upstream_answered: Option<Instant>,
    next_token: usize,
    /// The streams that may have something to do.
    ready: HashSet<Token>,
    log: Throttle,
    /// The relays of the further threads.
    others: Vec<Relay>,
}

impl std::fmt::Debug for Relay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Relay").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}

impl Relay {
    /// A gateway: RDMA clients at `listen` reach a TCP server.
    pub fn gateway(
        listen: SocketAddr,
        upstream: Upstream,
        options: &Options,
    ) -> Result<Self, Error> {
        Self::gateway_on_threads(listen, upstream, options, 1)
    }

    /// As [`Self::gateway`], where [`Self::run`] spreads the clients over 1 to
    /// [`crate::MAX_THREADS`] threads. The limits in `options` hold for them together.
    pub fn gateway_on_threads(
        listen: SocketAddr,
        mut upstream: Upstream,
        options: &Options,
        threads: usize,
    ) -> Result<Self, Error> {
        upstream.apply_zone()?;
        upstream.check()?;
        let previous_ports = upstream::PreviousPorts::default();
        let mut relays = Vec::new();
        for endpoint in Endpoint::listen_for_threads(listen, options, threads)? {
            let relay = Self::new(endpoint, Mode::Gateway(upstream.clone()), options)?;
            relays.push(Self { previous_ports: previous_ports.clone(), ..relay });
        }
        let first = relays.remove(0);
        Ok(Self { others: relays, ..first })
    }

    /// A proxy: TCP clients at `listen` reach an RDMA server.
    pub fn proxy(listen: SocketAddr, server: SocketAddr, options: &Options) -> Result<Self, Error> {
        Self::proxy_on_threads(listen, server, options, 1)
    }

    /// As [`Self::proxy`], with threads as in [`Self::gateway_on_threads`].
    pub fn proxy_on_threads(
        listen: SocketAddr,
        server: SocketAddr,
        options: &Options,
        threads: usize,
    ) -> Result<Self, Error> {
        let listen = with_zone(listen, 0)?;
        let listener = TcpListener::bind(listen).map_err(|error| match error.kind() {
            ErrorKind::AddrNotAvailable => nfsrdma_soft::Error::NotLocal(listen.ip()).into(),
            ErrorKind::AddrInUse => {
                system(format!("listen on TCP {listen} (`ss -tlpn` shows what has it)"))(error)
            }
            _ => system(format!("listen on TCP {listen}"))(error),
        })?;
        let mode = |clients| Mode::Proxy { clients, server, retry: None, waiting: None };
        let mut endpoints = Endpoint::clients_of(server, options, threads)?;
        let first = endpoints.remove(0);
        let (mut relays, mut others) = (Vec::new(), Vec::new());
        for endpoint in endpoints {
            let (sender, inbox) = mpsc::sync_channel(threads::INBOX);
            let relay = Self::new(endpoint, mode(Clients::Inbox(inbox.into())), options)?;
            let waker = Waker::new(relay.poll.registry(), LISTENER);
            others.push((sender, waker.map_err(system("set up polling"))?));
            relays.push(relay);
        }
        let clients = Clients::Listener { listener, others, chooser: first.team.chooser() };
        Ok(Self { others: relays, ..Self::new(first, mode(clients), options)? })
    }

    fn new(endpoint: Endpoint, mut mode: Mode, options: &Options) -> Result<Self, Error> {
        let poll = Poll::new().and_then(|poll| {
            poll.registry().register(
                &mut SourceFd(&endpoint.as_fd().as_raw_fd()),
                DEVICE,
                Interest::READABLE,
            )?;
            if let Mode::Proxy { clients: Clients::Listener { listener, .. }, .. } = &mut mode {
                poll.registry().register(listener, LISTENER, Interest::READABLE)?;
            }
            Ok(poll)
        });
        Ok(Self {
            log: endpoint.log.clone(),
            endpoint,
            options: options.clone(),
            mode,
            poll: poll.map_err(system("set up polling"))?,
            sessions: HashMap::new(),
            dials: HashMap::new(),
            tokens: HashMap::new(),
            previous_ports: Default::default(),
            upstream_answered: None,
            next_token: FIRST_STREAM,
            ready: HashSet::new(),
            others: Vec::new(),
        })
    }

    /// A gateway's UDP address, or a proxy's TCP address, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        match &self.mode {
            Mode::Proxy { clients: Clients::Listener { listener, .. }, .. } => {
                listener.local_addr().ok()
            }
            _ => None,
        }
        .unwrap_or(self.endpoint.udp_address())
    }

    /// The device in use, as [`Endpoint::device`] names it.
    pub fn device(&self) -> String {
        self.endpoint.device()
    }

    /// Serves until `stop` is readable, then disconnects, which takes a second at most. Returns
    /// the software device's totals.
    pub fn run(mut self, stop: BorrowedFd<'_>) -> Result<DeviceCounters, Error> {
        // A gateway tries its upstream once now, to warn early if that is unreachable.
        self.dial(None, 0, None);
        match std::mem::take(&mut self.others) {
            others if others.is_empty() => self.serve(&[stop]),
            others => threads::run_all(self, others, stop),
        }
    }

    /// One thread's event loop, until any of `stops` is readable.
    fn serve(mut self, stops: &[BorrowedFd<'_>]) -> Result<DeviceCounters, Error> {
        for stop in stops {
            let source = &mut SourceFd(&stop.as_raw_fd());
            let registered = self.poll.registry().register(source, STOP, Interest::READABLE);
            registered.map_err(system("watch for the signal to stop"))?;
        }
        let mut events = Events::with_capacity(256);
        loop {
            let timeout = self.timeout();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    return Err(system("poll")(error));
                }
                _ => {}
            }
            for event in &events {
                match event.token() {
                    STOP => return Ok(self.stop()),
                    DEVICE => {}
                    LISTENER => self.on_listener_ready(),
                    token => {
                        self.ready.insert(token);
                    }
                }
            }
            self.endpoint.drive()?;
            self.take_events();
            for token in std::mem::take(&mut self.ready) {
                self.finish_dial(token);
                self.forward(token);
            }
            self.expire(Instant::now());
            self.endpoint.flush();
        }
    }

    fn timeout(&self) -> Option<Duration> {
        let busy = (!self.ready.is_empty()).then_some(Duration::ZERO);
        let deadline =
            self.next_deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()));
        [busy, deadline, self.endpoint.timeout()].into_iter().flatten().min()
    }

    fn take_events(&mut self) {
        while let Some(event) = self.endpoint.next_event() {
            match event {
                EndpointEvent::Request(id) => self.dial(Some(id), 0, None),
                EndpointEvent::Connected(id) | EndpointEvent::Ready(id) => {
                    self.ready.extend(self.tokens.get(&id))
                }
                EndpointEvent::Ended(id, error) => {
                    // Replies that did arrive are still passed on, if TCP takes them at once.
                    if let Some(session) =
                        self.tokens.get(&id).and_then(|token| self.sessions.get_mut(token))
                    {
                        session.pass_to_tcp(&mut self.endpoint, &mut self.log).ok();
                    }
                    self.end(id, matches!(error, Error::Disconnected(..)), &error);
                }
            }
        }
    }

    fn forward(&mut self, token: Token) {
        let Some(session) = self.sessions.get_mut(&token) else { return };
        let id = session.id;
        let side = self.mode.tcp_peer();
        match session.forward(&mut self.endpoint, &mut self.log) {
            Ok(Progress::Waiting) => {}
            Ok(Progress::Unfinished) => {
                self.ready.insert(token);
            }
            Ok(Progress::Done) => {
                self.end(id, true, &format_args!("the {side} closed its TCP connection"))
            }
            Err(error) => {
                self.end(id, false, &format_args!("the {side}'s TCP connection failed: {error}"))
            }
        }
    }

    fn end(&mut self, id: ConnectionId, orderly: bool, why: &dyn Display) {
        let token = self.tokens.remove(&id);
        if let Some(token) = token {
            self.dials.remove(&token);
        }
        let session = token.and_then(|token| self.sessions.remove(&token));
        if let (Some(Session { client, stream, .. }), Mode::Gateway(_)) = (&session, &self.mode)
            && let Ok(local) = stream.local_addr()
        {
            self.previous_ports.add((*client).into(), local.port());
        }
        if let Some(Session { client, .. }) = session
            && self.log.allows()
        {
            let totals = self.endpoint.counters(id).unwrap_or_default();
            let (calls, callbacks) = match self.mode {
                Mode::Gateway(_) => (totals.calls_received, totals.calls_sent),
                Mode::Proxy { .. } => (totals.calls_sent, totals.calls_received),
            };
            let Counters { read_chunks, write_chunks, long_calls, long_replies, .. } = totals;
            macro_rules! log {
                ($level:ident) => {
                    tracing::$level!(%client, calls, callbacks, read_chunks, write_chunks, long_calls, long_replies, "client gone: {why}")
                };
            }
            if orderly { log!(info) } else { log!(warn) }
        }
        self.endpoint.close(id);
    }

    fn stop(mut self) -> DeviceCounters {
        for id in self.tokens.keys().copied().collect::<Vec<_>>() {
            self.end(id, true, &"shutting down");
        }
        self.endpoint.device_counters().clone()
    }
}
