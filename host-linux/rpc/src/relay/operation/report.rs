//! What a relay reports.

use crate::Denial;
use nfsrdma_core::DeviceCounters;
use nfsrdma_core::rpc::relay::CallKind;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

macro_rules! named {
    ($(#[$doc:meta])* $type:ident { $($(#[$about:meta])* $variant:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($(#[$about])* $variant,)* }

        impl $type {
            /// The name of each.
            pub const NAMES: &[&str] = &[$($name),*];

            /// Its name in JSON and in metrics.
            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    };
}

named! {
    /// Why a client's two connections ended.
    Ending {
        /// The client closed its connection.
        ClientClosed "client_closed",
        /// The client's connection failed, or made no progress.
        ClientFailed "client_failed",
        /// The upstream closed its connection.
        UpstreamClosed "upstream_closed",
        /// The upstream's connection failed, or made no progress.
        UpstreamFailed "upstream_failed",
        /// A call went unanswered for the call timeout.
        CallTimeout "call_timeout",
        /// A call that was retransmitted on its connection stayed unanswered.
        RepeatedCall "repeated_call",
        /// The client has retransmitted one of its calls on a new connection.
        Replaced "replaced",
        /// A reload took the client off the allow list.
        NotAllowed "not_allowed",
        /// The relay was told to stop.
        Shutdown "shutdown",
    }
}

named! {
    /// Why a message was not passed on.
    Dropped {
        /// It is over the limit, or does not fit the chunks of its call.
        TooLarge "too_large",
        /// The RDMA peer answered the call with an RDMA_ERROR or a bad header.
        RdmaError "rdma_error",
        /// It is a reply to no call.
        UnknownXid "unknown_xid",
        /// It is a retransmission of a call that is outstanding.
        Repeated "repeated",
        /// It is a callback, and there is no backchannel.
        NoBackchannel "no_backchannel",
        /// It is a call that came after the relay was told to stop.
        Shutdown "shutdown",
    }
}

named! {
    /// What a client is waiting for.
    Awaited {
        /// A proxy's RDMA connection to be made.
        Connection "connection",
        /// A gateway's upstream connection to move to the port that a retransmitted call came from.
        SourcePort "source_port",
        /// The TCP peer to read.
        TcpWindow "tcp_window",
        /// The rest of a message from the TCP peer.
        TcpData "tcp_data",
        /// The RDMA peer's ACK, or a turn on a congested path.
        Rdma "rdma",
        /// The upstream's reply to a call.
        Reply "reply",
        /// The client's reply to a callback.
        CallbackReply "callback_reply",
    }
}

/// The upper bounds of a [`Histogram`]'s buckets, in microseconds.
pub const BUCKETS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 10_000_000, 60_000_000,
];

/// The times from the arrival of calls until their replies were passed on.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// How many are within each of [`BUCKETS`], and not within the one before.
    pub buckets: [u64; BUCKETS.len()],
    /// How many there are.
    pub count: u64,
    /// Their sum.
    pub sum: Duration,
    /// The longest.
    pub max: Duration,
}

impl Histogram {
    pub(crate) fn record(&mut self, time: Duration) {
        let nth = BUCKETS.partition_point(|bound| Duration::from_micros(*bound) < time);
        if let Some(bucket) = self.buckets.get_mut(nth) {
            *bucket += 1;
        }
        self.count += 1;
        self.sum += time;
        self.max = self.max.max(time);
    }

    fn add(&mut self, other: &Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(bucket, more)| *bucket += more);
        self.count += other.count;
        self.sum += other.sum;
        self.max = self.max.max(other.max);
    }
}

/// Counts by name. Every name is there from the start.
pub type Counts = BTreeMap<&'static str, u64>;

/// A relay's totals since it started.
#[derive(Clone, Debug)]
pub struct Totals {
    /// Clients that were admitted.
    pub connections: u64,
    /// Clients that were refused, by reason.
    pub refusals: Counts,
    /// By [`Ending`].
    pub endings: Counts,
    /// By [`Dropped`].
    pub dropped: Counts,
    /// The bytes of RPC messages from clients.
    pub bytes_received: u64,
    /// The bytes of RPC messages to clients.
    pub bytes_sent: u64,
    /// The latency of the calls that were answered, for each of [`Self::KINDS`].
    pub latency: [Histogram; 3],
    /// Callbacks that were passed on.
    pub callbacks: u64,
    /// Attempts to connect to an upstream address that failed.
    pub upstream_failures: u64,
    /// NFSv3 READ replies that were given the attributes that they lacked.
    pub attributes_added: u64,
    /// Those that were passed on without.
    pub attributes_missing: u64,
    /// The software device's totals.
    pub device: DeviceCounters,
}

impl Totals {
    /// The names of the kinds of call.
    pub const KINDS: [&str; 3] = ["read", "write", "other"];

    pub(crate) fn new() -> Self {
        let zeros = |names: &[&'static str]| names.iter().map(|name| (*name, 0)).collect();
        Self {
            connections: 0,
            refusals: zeros(&Denial::ALL.map(Denial::name)),
            endings: zeros(Ending::NAMES),
            dropped: zeros(Dropped::NAMES),
            bytes_received: 0,
            bytes_sent: 0,
            latency: Default::default(),
            callbacks: 0,
            upstream_failures: 0,
            attributes_added: 0,
            attributes_missing: 0,
            device: DeviceCounters::default(),
        }
    }

    pub(crate) fn latency_of(&mut self, kind: CallKind) -> &mut Histogram {
        &mut self.latency[kind as usize]
    }

    pub(crate) fn count_drop(&mut self, why: Dropped) {
        *self.dropped.entry(why.name()).or_default() += 1;
    }
}

pub(crate) fn add_counts(all: &mut Counts, more: &Counts) {
    more.iter().for_each(|(name, count)| *all.entry(name).or_default() += count);
}

/// What one client is waiting for.
#[derive(Clone, Debug)]
pub struct Waiting {
    /// The kind of wait.
    pub reason: Awaited,
    /// For how long it has made no progress.
    pub waited: Duration,
    /// Words that complete "it waits for".
    pub text: String,
}

/// One client.
#[derive(Clone, Debug)]
pub struct ClientReport {
    /// Its address.
    pub client: SocketAddr,
    /// The upstream address that it is connected to.
    pub upstream: SocketAddr,
    /// The time since it was admitted.
    pub age: Duration,
    /// The bytes of its RPC messages.
    pub bytes_received: u64,
    /// The bytes of the RPC messages to it.
    pub bytes_sent: u64,
    /// Its calls that have no reply yet.
    pub in_flight: usize,
    /// The latency of the others.
    pub latency: Histogram,
    /// The packets that its queue pair has retransmitted. A kernel device does not tell.
    pub packets_resent: Option<u64>,
    /// What it is waiting for, unless it is idle.
    pub waiting: Option<Waiting>,
}

/// What a relay has done and is doing.
#[derive(Clone, Debug)]
pub struct Report {
    /// The upstream's addresses.
    pub upstreams: Vec<SocketAddr>,
    /// Why none of them could be reached at the latest attempt, if so.
    pub upstream_error: Option<String>,
    /// The totals.
    pub totals: Totals,
    /// The clients.
    pub clients: Vec<ClientReport>,
}

impl Report {
    pub(super) fn add(&mut self, other: Self) {
        let (all, more) = (&mut self.totals, &other.totals);
        all.connections += more.connections;
        add_counts(&mut all.refusals, &more.refusals);
        add_counts(&mut all.endings, &more.endings);
        add_counts(&mut all.dropped, &more.dropped);
        all.bytes_received += more.bytes_received;
        all.bytes_sent += more.bytes_sent;
        all.latency.iter_mut().zip(&more.latency).for_each(|(all, more)| all.add(more));
        all.callbacks += more.callbacks;
        all.upstream_failures += more.upstream_failures;
        all.attributes_added += more.attributes_added;
        all.attributes_missing += more.attributes_missing;
        all.device += &more.device;
        self.clients.extend(other.clients);
    }
}
