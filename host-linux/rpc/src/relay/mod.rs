//! The gateway and the proxy: one event loop that joins TCP streams to RDMA connections.

mod event_loop;
mod gateway;
mod identity;
pub mod operation;
mod ports;
mod proxy;
mod records;
mod session;
mod shared;
mod tcp;
mod threads;
mod upstream;

pub use upstream::Upstream;

use crate::error::system;
use crate::throttle::Throttle;
use crate::zone::with_zone;
use crate::{Endpoint, Error, Options};
use gateway::Dial;
use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Interest, Poll, Registry, Token, Waker};
use nfsrdma_core::DeviceCounters;
use operation::{CALL_TIMEOUT, Control, Mailbox, Settings, Totals};
use ports::{PortTable, Ports};
use proxy::Acceptor;
use session::{Link, Mode, Session};
use shared::{Health, Places};
use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::{Arc, mpsc};
use std::time::Instant;
use tcp::Lingering;
use threads::Clients;

const STOP: Token = Token(0);
const DEVICE: Token = Token(1);
const LISTENER: Token = Token(2);
/// Another thread has left mail or a client, or needs a source port.
const WOKEN: Token = Token(3);
const FIRST_STREAM: usize = 4;

/// Carries RPC between TCP and RDMA, with one connection on each side for every client.
///
/// When either connection ends, so does the other. The client then reconnects and repeats its
/// calls, as it would if the server had restarted. A call that has no reply for five minutes ends
/// both too. What happens is logged through `tracing`.
pub struct Relay {
    mode: Mode,
    /// A gateway has one. A proxy has one for each local address that it has connected from.
    endpoints: Vec<Endpoint>,
    options: Options,
    settings: Settings,
    poll: Poll,
    mailbox: Arc<Mailbox>,
    /// A proxy's, until it is told to stop.
    acceptor: Option<Acceptor>,
    sessions: HashMap<Token, Session>,
    /// A gateway's upstream connections that are being made.
    dials: HashMap<Token, Dial>,
    lingering: HashMap<Token, Lingering>,
    /// The session or dial of each RDMA connection.
    tokens: HashMap<Link, Token>,
    next_token: usize,
    /// The streams that may have something to do.
    ready: HashSet<Token>,
    /// When to run the sessions' timers, unless all are idle.
    next_tick: Option<Instant>,
    /// Set when the relay is told to stop.
    drain_deadline: Option<Instant>,
    ports: Ports,
    places: Places,
    health: Health,
    log: Throttle,
    totals: Totals,
    /// The relays of the further threads.
    others: Vec<Relay>,
}

impl std::fmt::Debug for Relay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Relay").field("endpoint", &self.endpoints[0]).finish_non_exhaustive()
    }
}

fn watch_endpoint(registry: &Registry, endpoint: &Endpoint) -> io::Result<()> {
    registry.register(&mut SourceFd(&endpoint.as_fd().as_raw_fd()), DEVICE, Interest::READABLE)
}

/// A relay has many clients, and each of them can fill its chunk memory.
fn for_relay(options: &Options) -> Options {
    Options { chunk_memory: Some(options.modest_chunk_memory()), ..options.clone() }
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
        upstream.prepare()?;
        let options = &for_relay(options);
        let endpoints = Endpoint::listen_for_threads(listen, options, threads)?;
        Self::new(Mode::Gateway, endpoints, upstream, options)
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
        let mut listener = TcpListener::bind(listen).map_err(|error| match error.kind() {
            ErrorKind::AddrNotAvailable => nfsrdma_soft::Error::NotLocal(listen.ip()).into(),
            ErrorKind::AddrInUse => {
                system(format!("listen on TCP {listen} (`ss -tlpn` shows what has it)"))(error)
            }
            _ => system(format!("listen on TCP {listen}"))(error),
        })?;
        let options = &for_relay(options);
        let endpoints = Endpoint::clients_of(server, options, threads)?;
        let mut first = Self::new(Mode::Proxy, endpoints, Upstream::new(vec![server]), options)?;
        let registered =
            first.poll.registry().register(&mut listener, LISTENER, Interest::READABLE);
        registered.map_err(system("set up polling"))?;
        let give_inbox = |relay: &mut Self| {
            let (sender, inbox) = mpsc::sync_channel(threads::INBOX);
            relay.acceptor = Some(Acceptor::new(Clients::Inbox(inbox.into())));
            (sender, relay.mailbox.waker.clone())
        };
        let others = first.others.iter_mut().map(give_inbox).collect();
        let chooser = first.endpoints[0].team.chooser();
        first.acceptor = Some(Acceptor::new(Clients::Listener { listener, others, chooser }));
        Ok(first)
    }

    /// The first thread's relay, with one in `others` for each further endpoint.
    fn new(
        mode: Mode,
        endpoints: Vec<Endpoint>,
        upstream: Upstream,
        options: &Options,
    ) -> Result<Self, Error> {
        let allow = options.allow_scoped.clone();
        let settings =
            Settings { allow, upstream, max_per_address: None, call_timeout: CALL_TIMEOUT };
        let table = Arc::new(PortTable::default());
        let places = Places::default();
        let health = Health::default();
        let one = |endpoint: Endpoint| {
            let poll = Poll::new()?;
            watch_endpoint(poll.registry(), &endpoint)?;
            let mailbox = Arc::new(Mailbox::new(Waker::new(poll.registry(), WOKEN)?));
            Ok(Self {
                mode,
                log: endpoint.log.clone(),
                endpoints: vec![endpoint],
                options: options.clone(),
                settings: settings.clone(),
                poll,
                ports: Ports { table: table.clone(), waker: mailbox.waker.clone() },
                mailbox,
                acceptor: None,
                sessions: HashMap::new(),
                dials: HashMap::new(),
                lingering: HashMap::new(),
                tokens: HashMap::new(),
                next_token: FIRST_STREAM,
                ready: HashSet::new(),
                next_tick: None,
                drain_deadline: None,
                places: places.clone(),
                health: health.clone(),
                totals: Totals::new(),
                others: Vec::new(),
            })
        };
        let relays: io::Result<Vec<_>> = endpoints.into_iter().map(one).collect();
        let mut others = relays.map_err(system("set up polling"))?;
        let first = others.remove(0);
        Ok(Self { others, ..first })
    }

    /// A gateway's UDP address, or a proxy's TCP address, with the port that it got.
    pub fn address(&self) -> SocketAddr {
        match self.acceptor.as_ref().map(|acceptor| &acceptor.clients) {
            Some(Clients::Listener { listener, .. }) => listener.local_addr().ok(),
            _ => None,
        }
        .unwrap_or(self.endpoints[0].udp_address())
    }

    /// The device in use, as [`Endpoint::device`] names it.
    pub fn device(&self) -> String {
        self.endpoints[0].device()
    }

    /// A handle for other threads. It is not part of the stable interface.
    #[doc(hidden)]
    pub fn control(&self) -> Control {
        let relays = std::iter::once(self).chain(&self.others);
        let mailboxes = relays.map(|relay| relay.mailbox.clone()).collect();
        Control { mailboxes, is_gateway: self.mode == Mode::Gateway }
    }

    /// Serves until `stop` is readable. It then answers the calls in flight, for five seconds at
    /// most, and disconnects, which takes a second at most. Returns the software device's totals.
    pub fn run(mut self, stop: BorrowedFd<'_>) -> Result<DeviceCounters, Error> {
        self.read_mail();
        if self.mode == Mode::Gateway && self.dials.is_empty() {
            self.check_upstream();
        }
        match std::mem::take(&mut self.others) {
            others if others.is_empty() => self.serve(&[stop]),
            others => threads::run_all(self, others, stop),
        }
    }

    fn new_token(&mut self) -> Token {
        self.next_token += 1;
        Token(self.next_token)
    }
}
