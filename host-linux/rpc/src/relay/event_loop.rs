//! One thread's event loop: readiness, timers, mail from other threads, and stopping.

use super::operation::{DRAIN_TIMEOUT, Ending, HEADER_ROOM, Report, Settings, add_counts};
use super::session::{Buffers, Context, End, Link, Mode, Parties, Progress, Session};
use super::tcp::{self, Lingering};
use super::{DEVICE, LISTENER, Relay, STOP, WOKEN};
use crate::error::system;
use crate::throttle::Topic;
use crate::{Counters, Endpoint, EndpointEvent, Error};
use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use nfsrdma_core::DeviceCounters;
use nfsrdma_core::rpc::relay::TransferLimits;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

/// How often the sessions' timers are run.
const TICK: Duration = Duration::from_millis(250);

impl Relay {
    /// Serves until any of `stops` is readable, and the calls in flight have been answered.
    pub(super) fn serve(mut self, stops: &[BorrowedFd<'_>]) -> Result<DeviceCounters, Error> {
        for stop in stops {
            let source = &mut SourceFd(&stop.as_raw_fd());
            let registered = self.poll.registry().register(source, STOP, Interest::READABLE);
            registered.map_err(system("watch for the signal to stop"))?;
        }
        let mut events = Events::with_capacity(256);
        self.read_mail();
        while !self.has_drained() {
            let timeout = self.timeout();
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => {
                    return Err(system("poll")(error));
                }
                _ => {}
            }
            events.iter().for_each(|event| self.on_readiness(event));
            for device in 0..self.endpoints.len() {
                self.endpoints[device].drive()?;
                self.take_events(device);
            }
            let now = Instant::now();
            for token in std::mem::take(&mut self.ready) {
                self.finish_dial(token);
                self.forward(token, now);
            }
            self.run_timers(now);
            self.endpoints.iter_mut().for_each(Endpoint::flush);
        }
        for token in self.sessions.keys().copied().collect::<Vec<_>>() {
            self.end(token, End::new(Ending::Shutdown, "shutting down, with calls unanswered"));
        }
        Ok(self.device_counters())
    }

    fn timeout(&self) -> Option<Duration> {
        let deadlines = (self.dials.values().map(|dial| dial.deadline))
            .chain(self.lingering.values().map(|lingering| lingering.deadline))
            .chain(self.acceptor.as_ref().and_then(|acceptor| acceptor.retry))
            .chain(self.next_tick)
            .chain(self.drain_deadline);
        let timer = deadlines.min().map(|next| next.saturating_duration_since(Instant::now()));
        let busy = (!self.ready.is_empty()).then_some(Duration::ZERO);
        self.endpoints.iter().map(Endpoint::timeout).chain([timer, busy]).flatten().min()
    }

    fn on_readiness(&mut self, event: &mio::event::Event) {
        match event.token() {
            STOP => self.start_draining(),
            DEVICE => {}
            token @ (LISTENER | WOKEN) => {
                // Clients are accepted after the sessions have been served, so that one which has
                // just ended no longer counts towards the limit.
                if let Some(acceptor) = &mut self.acceptor {
                    acceptor.retry = Some(Instant::now());
                }
                if token == WOKEN {
                    self.read_mail();
                    let text = "the client has moved to a new connection";
                    self.end_all(Session::is_replaced, Ending::Replaced, text);
                }
            }
            token => {
                // A session that is held back neither reads nor writes, so it would not see the error.
                if let Some(session) = self.sessions.get_mut(&token).filter(|_| event.is_error())
                    && let Ok(Some(error)) = session.stream.take_error()
                    && let Err(end) = session.on_tcp_error(error)
                {
                    return self.end(token, end);
                }
                if self.lingering.get_mut(&token).is_some_and(|one| !one.discard_input()) {
                    self.lingering.remove(&token);
                }
                self.ready.insert(token);
            }
        }
    }

    fn take_events(&mut self, device: usize) {
        while let Some(event) = self.endpoints[device].next_event() {
            let token = |id| self.tokens.get(&Link { device, id }).copied();
            match event {
                EndpointEvent::Request(id) => self.on_request(id),
                EndpointEvent::Ready(id) => self.ready.extend(token(id)),
                EndpointEvent::Connected(id) => {
                    let Some(token) = token(id) else { continue };
                    if let Some(session) = self.sessions.get_mut(&token)
                        && session.fallbacks.take().is_some()
                    {
                        self.health.on_answer(session.upstream);
                    }
                    self.ready.insert(token);
                }
                EndpointEvent::Ended(id, error) => match token(id) {
                    Some(token) if self.mode == Mode::Proxy => self.on_upstream_end(token, &error),
                    Some(token) if self.sessions.contains_key(&token) => {
                        let is_orderly = matches!(error, Error::Disconnected(..));
                        let ending =
                            if is_orderly { Ending::ClientClosed } else { Ending::ClientFailed };
                        self.end(token, End::new(ending, error));
                    }
                    _ => {
                        let dial = self.tokens.remove(&Link { device, id });
                        dial.and_then(|token| self.dials.remove(&token));
                        self.endpoints[device].close(id);
                    }
                },
            }
        }
    }

    pub(super) fn start_session(
        &mut self,
        parties: Parties,
        token: Token,
        buffers: Buffers,
    ) -> &mut Session {
        let Parties { link, client, upstream, .. } = parties;
        if self.log.allows(Topic::Routine) {
            let path_mtu = self.endpoints[link.device].mtu(link.id).map(|mtu| mtu.bytes());
            tracing::info!(%client, %upstream, path_mtu, "new client");
        }
        self.totals.connections += 1;
        self.tokens.insert(link, token);
        self.ready.insert(token);
        self.sessions.entry(token).insert_entry(Session::new(parties, token, buffers)).into_mut()
    }

    /// Runs `step` on a session, and ends the session if that fails.
    fn with_session<T>(
        &mut self,
        token: Token,
        now: Instant,
        step: impl FnOnce(&mut Session, &mut Endpoint, &mut Context) -> Result<T, End>,
    ) -> Option<T> {
        let session = self.sessions.get_mut(&token)?;
        let endpoint = &mut self.endpoints[session.link.device];
        let message = self.options.max_message;
        let mut context = Context {
            settings: &self.settings,
            limits: TransferLimits {
                data: message.saturating_sub(HEADER_ROOM).max(message / 2) & !3,
                message,
            },
            ports: &self.ports,
            registry: self.poll.registry(),
            log: &self.log,
            totals: &mut self.totals,
            now,
            is_draining: self.drain_deadline.is_some(),
        };
        let result = step(session, endpoint, &mut context);
        if self.next_tick.is_none() && !session.is_idle(endpoint) {
            self.next_tick = Some(now + TICK);
        }
        result.map_err(|end| self.end(token, end)).ok()
    }

    fn forward(&mut self, token: Token, now: Instant) {
        let progress = self.with_session(token, now, |session, endpoint, cx| {
            session.warn_of_resends(endpoint, cx);
            session.forward(endpoint, cx)
        });
        if let Some(Progress::Unfinished) = progress {
            self.ready.insert(token);
        }
    }

    fn run_timers(&mut self, now: Instant) {
        if self.next_tick.take_if(|tick| *tick <= now).is_some() {
            let is_busy =
                |session: &&Session| !session.is_idle(&self.endpoints[session.link.device]);
            let busy: Vec<_> =
                self.sessions.values().filter(is_busy).map(|one| one.token).collect();
            for token in busy {
                // A socket that has a little room is not reported as writable, but is not stalled.
                self.forward(token, now);
                self.with_session(token, now, |session, endpoint, cx| {
                    session.check_timers(endpoint, cx)
                });
            }
        }
        self.expire_dials(now);
        self.lingering.retain(|_, lingering| lingering.deadline > now);
        let retry = self.acceptor.as_ref().and_then(|acceptor| acceptor.retry);
        if retry.is_some_and(|retry| retry <= now) {
            self.accept_streams();
        }
    }

    fn end_all(&mut self, is_chosen: impl Fn(&Session) -> bool, ending: Ending, text: &str) {
        let chosen = self.sessions.values().filter(|session| is_chosen(session));
        for token in chosen.map(|session| session.token).collect::<Vec<_>>() {
            self.end(token, End::new(ending, text));
        }
    }

    pub(super) fn end(&mut self, token: Token, End { ending, text }: End) {
        let Some(session) = self.sessions.remove(&token) else { return };
        let Session { link, client, .. } = session;
        self.tokens.remove(&link);
        *self.totals.endings.entry(ending.name()).or_default() += 1;
        let endpoint = &mut self.endpoints[link.device];
        let totals = endpoint.counters(link.id).unwrap_or_default();
        endpoint.close(link.id);
        let (calls, callbacks) = match self.mode {
            Mode::Gateway => (totals.calls_received, totals.calls_sent),
            Mode::Proxy => (totals.calls_sent, totals.calls_received),
        };
        let Counters { read_chunks, write_chunks, long_calls, long_replies, .. } = totals;
        macro_rules! log {
            ($level:ident, $topic:ident) => {
                if self.log.allows(Topic::$topic) {
                    tracing::$level!(%client, calls, callbacks, read_chunks, write_chunks, long_calls, long_replies, "client gone: {text}")
                }
            };
        }
        use Ending::*;
        match ending {
            ClientClosed | UpstreamClosed | Replaced | Shutdown => log!(info, Routine),
            _ => log!(warn, Trouble),
        }
        match self.mode {
            // A busy upstream may not close its end soon, and until then the port cannot be used again.
            Mode::Gateway if session.has_unanswered_calls() || ending == Replaced => {
                tcp::abort(&session.stream);
            }
            Mode::Proxy
                if session.is_tcp_open() && self.lingering.len() < self.options.max_connections =>
            {
                self.lingering.extend(Lingering::start(session.stream).map(|one| (token, one)));
            }
            _ => {}
        }
    }

    pub(super) fn read_mail(&mut self) {
        let mail = self.mailbox.take();
        if let Some(settings) = mail.settings {
            self.apply(settings);
        }
        for request in mail.report_requests {
            // The one who asked may have given up.
            request.try_send(self.report()).ok();
        }
    }

    fn apply(&mut self, settings: Settings) {
        let has_moved = settings.upstream.addresses != self.settings.upstream.addresses;
        self.options.allow_scoped.clone_from(&settings.allow);
        self.endpoints[0].set_allowed(&settings.allow);
        self.settings = settings;
        let options = self.options.clone();
        let text = "its address is no longer allowed";
        self.end_all(|session| !options.allows(session.client), Ending::NotAllowed, text);
        if has_moved && self.mode == Mode::Gateway && self.endpoints[0].team.number() == 0 {
            self.check_upstream();
        }
    }

    fn device_counters(&self) -> DeviceCounters {
        let mut all = self.totals.device.clone();
        self.endpoints.iter().for_each(|endpoint| all += endpoint.device_counters());
        all
    }

    fn report(&self) -> Report {
        let mut totals = self.totals.clone();
        totals.device = self.device_counters();
        add_counts(&mut totals.refusals, &self.endpoints[0].denials);
        let now = Instant::now();
        let client = |session: &Session| session.report(&self.endpoints[session.link.device], now);
        Report {
            upstreams: self.settings.upstream.addresses.clone(),
            upstream_error: self.health.error(),
            totals,
            clients: self.sessions.values().map(client).collect(),
        }
    }

    /// Takes no more clients or calls. Each session ends when its calls have been answered.
    fn start_draining(&mut self) {
        self.drain_deadline.get_or_insert_with(|| Instant::now() + DRAIN_TIMEOUT);
        self.acceptor = None;
        self.ready.extend(self.sessions.keys());
    }

    fn has_drained(&self) -> bool {
        let is_empty = self.sessions.is_empty() && self.lingering.is_empty();
        self.drain_deadline.is_some_and(|deadline| is_empty || deadline <= Instant::now())
    }
}
