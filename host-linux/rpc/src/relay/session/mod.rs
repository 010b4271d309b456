//! One TCP stream joined to one RDMA connection. Calls and replies pass both ways, so most of this is
//! the same for the gateway and the proxy.
//!
//! Nothing is read from one side while the other cannot take it: that is the back-pressure.

mod attributes;
mod calls;
mod port_change;
mod to_rdma;
mod to_tcp;
mod waits;

pub(super) use waits::TCP_TIMEOUT;

use super::operation::{ClientReport, Dropped, Ending, Histogram, Settings, Totals};
use super::ports::{HeldPort, Ports};
use super::records::{Reader, Writer};
use super::shared::Place;
use crate::throttle::{Throttle, Topic};
use crate::{ConnectionId, Endpoint, Options, Refusal, ReplyHeader};
use attributes::ReadAttributes;
use calls::{Call, Calls};
use mio::Registry;
use mio::net::TcpStream;
use nfsrdma_core::rpc::relay::TransferLimits;
use port_change::{HeldCall, PortChange};
use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use waits::{Stall, Warnings};

/// How long a relay that is stopping waits for an RDMA peer that acknowledges nothing.
const SILENCE_AT_SHUTDOWN: Duration = Duration::from_millis(500);

/// Which kind of relay a session belongs to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// The client is on RDMA, and the upstream on TCP.
    Gateway,
    Proxy,
}

/// An RDMA connection, and which of the relay's endpoints has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub device: usize,
    pub id: ConnectionId,
}

/// Why a session is over.
pub(super) struct End {
    pub ending: Ending,
    pub text: String,
}

impl End {
    pub fn new(ending: Ending, text: impl Display) -> Self {
        Self { ending, text: text.to_string() }
    }
}

pub(super) enum Progress {
    /// It waits for one side or the other.
    Waiting,
    /// It has more to do.
    Unfinished,
}

/// What a session needs of its relay, besides the endpoint.
pub(super) struct Context<'a> {
    pub settings: &'a Settings,
    pub limits: TransferLimits,
    pub ports: &'a Ports,
    pub registry: &'a Registry,
    pub log: &'a Throttle,
    pub totals: &'a mut Totals,
    pub now: Instant,
    /// Whether the relay has been told to stop, and so takes no new calls.
    pub is_draining: bool,
}

/// A session's memory for TCP.
pub(super) struct Buffers {
    reader: Reader,
    /// Address space that has to be free for the session to be admitted, and is given back then. It
    /// leaves room for what the relay allocates on the heap.
    _headroom: memmap2::MmapMut,
}

impl Buffers {
    pub fn new(options: &Options) -> io::Result<Self> {
        let longest = options.max_message as usize;
        Ok(Self {
            reader: Reader::new(longest)?,
            _headroom: memmap2::MmapMut::map_anon(longest + (4 << 20))?,
        })
    }
}

/// The two ends of a new session.
pub(super) struct Parties {
    pub mode: Mode,
    pub link: Link,
    pub stream: TcpStream,
    pub client: SocketAddr,
    pub upstream: SocketAddr,
    pub place: Place,
    /// A gateway's source port.
    pub port: Option<HeldPort>,
}

pub(super) struct Session {
    mode: Mode,
    pub link: Link,
    pub stream: TcpStream,
    pub token: mio::Token,
    pub client: SocketAddr,
    pub upstream: SocketAddr,
    /// While a proxy connects: the upstream addresses to try next, with the first at the end.
    pub fallbacks: Option<Vec<SocketAddr>>,
    place: Option<Place>,
    /// It comes after `stream`, so that the port is closed before another session can claim it.
    port: Option<HeldPort>,
    port_change: Option<PortChange>,
    /// The call that waited for a change of port, until it is written.
    released_call: Option<HeldCall>,
    /// How many more calls may be retransmissions from an earlier connection.
    early_calls: usize,
    reader: Reader,
    /// Whether the reader's record has been inspected, and only waits to be sent.
    is_inspected: bool,
    writer: Writer,
    /// Calls from TCP that wait for a credit.
    queued_calls: VecDeque<Vec<u8>>,
    /// Short records for TCP that the relay has made or kept back. They go first.
    own_records: VecDeque<Vec<u8>>,
    from_rdma: Calls,
    from_tcp: Calls,
    attributes: ReadAttributes,
    /// Set when the TCP peer will send no more, with the error if it did not simply close.
    tcp_end: Option<io::Result<()>>,
    /// Set when a gateway cannot write, while the upstream's last replies may still be read.
    write_error: Option<io::Error>,
    /// Set when a proxy's RDMA connection has ended, while its last replies are passed on.
    rdma_end: Option<End>,
    reading: Stall,
    writing: Stall,
    warnings: Warnings,
    started: Instant,
    bytes_received: u64,
    bytes_sent: u64,
    latency: Histogram,
}

impl Session {
    pub fn new(parties: Parties, token: mio::Token, buffers: Buffers) -> Self {
        let Parties { mode, link, stream, client, upstream, place, port } = parties;
        let now = Instant::now();
        Self {
            mode,
            link,
            stream,
            token,
            client,
            upstream,
            fallbacks: None,
            place: Some(place),
            port,
            port_change: None,
            released_call: None,
            early_calls: super::ports::FINGERPRINTS,
            reader: buffers.reader,
            is_inspected: false,
            writer: Writer::default(),
            queued_calls: VecDeque::new(),
            own_records: VecDeque::new(),
            from_rdma: Calls::default(),
            from_tcp: Calls::default(),
            attributes: ReadAttributes::default(),
            tcp_end: None,
            write_error: None,
            rdma_end: None,
            reading: Stall::default(),
            writing: Stall::default(),
            warnings: Warnings::new(now),
            started: now,
            bytes_received: 0,
            bytes_sent: 0,
            latency: Histogram::default(),
        }
    }

    /// Passes on what it can in both directions. An error is the session's end.
    pub fn forward(&mut self, endpoint: &mut Endpoint, cx: &mut Context) -> Result<Progress, End> {
        if self.write_error.is_none()
            && let Err(error) = self.pass_to_tcp(endpoint, cx)
        {
            self.on_tcp_error(error)?;
        }
        self.writing.update(!self.writer.is_empty(), self.writer.total, cx.now);
        if let Some(end) = self.rdma_end.take_if(|_| self.writer.is_empty()) {
            return Err(end);
        }
        if self.rdma_end.is_some() {
            return Ok(Progress::Waiting);
        }
        let progress = self.pass_to_rdma(endpoint, cx);
        let is_partial = !self.reader.is_empty() && !self.reader.waits_for_rdma();
        self.reading.update(is_partial && self.tcp_end.is_none(), self.reader.total, cx.now);
        self.check_for_end(endpoint, cx)?;
        self.advance_port_change(cx);
        let can_write = self.writer.is_empty() && self.write_error.is_none();
        let has_more = can_write && (!self.own_records.is_empty() || self.released_call.is_some());
        Ok(if has_more { Progress::Unfinished } else { progress })
    }

    /// A proxy's client can be sent no reply, so its session ends. A gateway reads on.
    pub fn on_tcp_error(&mut self, error: io::Error) -> Result<(), End> {
        if self.mode == Mode::Proxy {
            return Err(self.tcp_failure(&error));
        }
        self.write_error = Some(error);
        Ok(())
    }

    /// The replies that a proxy has received are still passed on.
    pub fn on_rdma_end(&mut self, end: End) {
        self.rdma_end = Some(end);
    }

    fn check_for_end(&mut self, endpoint: &mut Endpoint, cx: &Context) -> Result<(), End> {
        let id = self.link.id;
        let is_answered = self.clients_calls().all().is_empty()
            && self.port_change.is_none()
            && self.released_call.is_none()
            && self.own_records.is_empty()
            && self.writer.is_empty();
        let Some(tcp_end) = &self.tcp_end else {
            let is_silent =
                || endpoint.waiting_for(id).is_some_and(|wait| wait.waited > SILENCE_AT_SHUTDOWN);
            if cx.is_draining && is_answered && (endpoint.is_flushed(id) || is_silent()) {
                return Err(End::new(Ending::Shutdown, "shutting down"));
            }
            return Ok(());
        };
        endpoint.mark_ending(id);
        let end = match (tcp_end.as_ref().err().or(self.write_error.as_ref()), self.mode) {
            (Some(error), Mode::Proxy) => return Err(self.tcp_failure(error)),
            (Some(error), Mode::Gateway) => self.tcp_failure(error),
            // A client that has closed only its sending side still gets its replies.
            (None, Mode::Proxy) if !is_answered => return Ok(()),
            (None, Mode::Proxy) => {
                End::new(Ending::ClientClosed, "the client closed its TCP connection")
            }
            (None, Mode::Gateway) => {
                End::new(Ending::UpstreamClosed, "the upstream closed its TCP connection")
            }
        };
        // Only the last ACKs are still to come, so the client may as well connect again.
        self.place = None;
        if endpoint.is_flushed(id) { Err(end) } else { Ok(()) }
    }

    /// What the TCP peer is called in the log, and the ending for a fault of its connection.
    fn tcp_peer(&self) -> (&'static str, Ending) {
        match self.mode {
            Mode::Gateway => ("upstream", Ending::UpstreamFailed),
            Mode::Proxy => ("client", Ending::ClientFailed),
        }
    }

    fn tcp_failure(&self, error: &io::Error) -> End {
        let (peer, ending) = self.tcp_peer();
        End::new(ending, format_args!("the {peer}'s TCP connection failed: {error}"))
    }

    /// Whether a gateway's upstream has calls that it has not answered.
    pub fn has_unanswered_calls(&self) -> bool {
        !self.from_rdma.all().is_empty()
    }

    /// Whether the TCP peer may still be sending.
    pub fn is_tcp_open(&self) -> bool {
        self.tcp_end.is_none()
    }

    /// Whether the client has moved to another connection, which needs this one's source port.
    pub fn is_replaced(&self) -> bool {
        self.port.as_ref().is_some_and(HeldPort::is_replaced)
    }

    fn clients_calls(&self) -> &Calls {
        if self.mode == Mode::Gateway { &self.from_rdma } else { &self.from_tcp }
    }

    fn callbacks(&self) -> &Calls {
        if self.mode == Mode::Gateway { &self.from_tcp } else { &self.from_rdma }
    }

    fn count_bytes(&mut self, len: usize, is_from_client: bool, totals: &mut Totals) {
        let (own, all) = if is_from_client {
            (&mut self.bytes_received, &mut totals.bytes_received)
        } else {
            (&mut self.bytes_sent, &mut totals.bytes_sent)
        };
        *own += len as u64;
        *all += len as u64;
    }

    /// Accounts for a call whose reply has been passed on.
    fn count_answer(&mut self, call: Option<Call>, is_from_client: bool, cx: &mut Context) {
        match call {
            Some(call) if is_from_client => {
                let time = cx.now.saturating_duration_since(call.arrived);
                self.latency.record(time);
                cx.totals.latency_of(call.kind).record(time);
            }
            Some(_) => cx.totals.callbacks += 1,
            None => {}
        }
    }

    /// Counts and logs a message that is not passed on.
    fn note_drop(&self, why: Dropped, xid: u32, text: impl Display, cx: &mut Context) {
        cx.totals.count_drop(why);
        if cx.log.allows(Topic::Trouble) {
            tracing::warn!(client = %self.client, xid, "{text}");
        }
    }

    /// Ends a call from TCP with SYSTEM_ERR.
    fn fail_call(&mut self, xid: u32) {
        self.from_tcp.remove(xid);
        let reply = ReplyHeader::encode(xid, Err(Refusal::SystemError), &mut [0; 32]).to_vec();
        self.own_records.push_back(reply);
    }

    pub fn report(&self, endpoint: &Endpoint, now: Instant) -> ClientReport {
        ClientReport {
            client: self.client,
            upstream: self.upstream,
            age: now.saturating_duration_since(self.started),
            bytes_received: self.bytes_received,
            bytes_sent: self.bytes_sent,
            in_flight: self.clients_calls().all().len() + usize::from(self.port_change.is_some()),
            latency: self.latency.clone(),
            packets_resent: endpoint.qp_counters(self.link.id).map(|all| all.packets_resent),
            waiting: self.waiting(endpoint, now),
        }
    }
}
