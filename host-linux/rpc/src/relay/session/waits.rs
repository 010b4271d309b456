//! Every state that a client can wait in, with its timer. The RDMA connection has timers of its own:
//! for connecting, for ACKs and for keepalives.

use super::calls::Call;
use super::{Context, End, Session};
use crate::Endpoint;
use crate::relay::operation::{Awaited, Ending, Waiting};
use crate::throttle::Topic;
use nfsrdma_core::QpCounters;
use std::time::{Duration, Instant};

/// How long the TCP peer may acknowledge nothing, read nothing, or pause within a message.
pub const TCP_TIMEOUT: Duration = Duration::from_secs(30);
/// How long the first copy of a retransmitted call still has to be answered.
const REPEAT_TIMEOUT: Duration = Duration::from_secs(5);
/// A wait of this length is logged.
const STUCK: Duration = Duration::from_secs(10);
/// The shortest time between two lines of one kind about one client.
const QUIET: Duration = Duration::from_secs(60);
/// Retransmissions are heavy if there are this many, and one packet in this many is one.
const HEAVY_RESENDS: u64 = 100;
const HEAVY_SHARE: u64 = 20;

/// For how long one direction of the TCP stream has had a record under way, and not moved.
#[derive(Default)]
pub(super) struct Stall {
    since: Option<Instant>,
    total: u64,
}

impl Stall {
    pub fn update(&mut self, is_under_way: bool, total: u64, now: Instant) {
        let has_moved = std::mem::replace(&mut self.total, total) != total;
        self.since = is_under_way.then(|| self.since.filter(|_| !has_moved).unwrap_or(now));
    }
}

/// What has been logged about one client.
pub(super) struct Warnings {
    pub of_attributes: bool,
    of_waiting: Option<Instant>,
    of_resends: Option<Instant>,
    /// The queue pair's totals when the present period of counting retransmissions began.
    period: (Instant, QpCounters),
}

impl Warnings {
    pub fn new(now: Instant) -> Self {
        let period = (now, QpCounters::default());
        Self { of_attributes: false, of_waiting: None, of_resends: None, period }
    }
}

fn describe(call: &Call) -> String {
    match call.procedure {
        Some(procedure) => format!(
            "xid {:#x} (program {}, version {}, procedure {})",
            call.xid, procedure.program, procedure.version, procedure.number
        ),
        None => format!("xid {:#x}", call.xid),
    }
}

impl Session {
    /// Whether it has no timer running.
    pub fn is_idle(&self, endpoint: &Endpoint) -> bool {
        self.from_rdma.all().is_empty()
            && self.from_tcp.all().is_empty()
            && self.port_change.is_none()
            && self.reader.is_empty()
            && self.writer.is_empty()
            && endpoint.is_flushed(self.link.id)
    }

    /// What it is waiting for. Of several things, that is the one that holds the others up.
    pub(super) fn waiting(&self, endpoint: &Endpoint, now: Instant) -> Option<Waiting> {
        let since = |reason, start: Instant, text: String| {
            Some(Waiting { reason, waited: now.saturating_duration_since(start), text })
        };
        let (peer, _) = self.tcp_peer();
        if self.fallbacks.is_some() {
            return since(
                Awaited::Connection,
                self.started,
                format!("{} to connect", self.upstream),
            );
        }
        if let Some(change) = &self.port_change {
            let text = "the source port of its earlier connection".into();
            return since(Awaited::SourcePort, change.call.arrived, text);
        }
        if let Some(start) = self.writing.since {
            return since(Awaited::TcpWindow, start, format!("the {peer} to read from TCP"));
        }
        if let Some(start) = self.reading.since {
            return since(
                Awaited::TcpData,
                start,
                format!("the rest of a message from the {peer}"),
            );
        }
        let rdma = endpoint.waiting_for(self.link.id).map(|wait| Waiting {
            reason: Awaited::Rdma,
            waited: wait.waited,
            text: format!("RDMA, whose queue pair has {wait}"),
        });
        let reply = self.clients_calls().all().first().and_then(|call| {
            since(
                Awaited::Reply,
                call.arrived,
                format!("the upstream's reply to {}", describe(call)),
            )
        });
        let callback = self.callbacks().all().first().and_then(|call| {
            let text = format!("the client's reply to callback {}", describe(call));
            since(Awaited::CallbackReply, call.arrived, text)
        });
        // A reply that has come may be waiting for room on the RDMA connection.
        let is_behind_rdma =
            |rdma: &Waiting| self.reader.waits_for_rdma() || rdma.waited > STUCK / 10;
        match rdma {
            Some(rdma) if is_behind_rdma(&rdma) => Some(rdma),
            rdma => reply.or(callback).or(rdma),
        }
    }

    /// Runs the timers, and logs a long wait. An error is the session's end.
    pub fn check_timers(&mut self, endpoint: &Endpoint, cx: &Context) -> Result<(), End> {
        let call_timeout = cx.settings.call_timeout;
        let is_over = |start: Option<Instant>, limit: Duration| {
            start.is_some_and(|start| cx.now.saturating_duration_since(start) > limit)
        };
        let (peer, failed) = self.tcp_peer();
        let limit = TCP_TIMEOUT.min(call_timeout);
        if is_over(self.writing.since, limit) {
            return Err(End::new(
                failed,
                format_args!("the {peer} has read nothing for {limit:?}"),
            ));
        }
        if is_over(self.reading.since, limit) {
            let text = format!("the {peer} has paused within a message for {limit:?}");
            return Err(End::new(failed, text));
        }
        for call in self.from_rdma.all().iter().chain(self.from_tcp.all()) {
            let (ending, what) = if is_over(call.repeated, REPEAT_TIMEOUT.min(call_timeout)) {
                (Ending::RepeatedCall, "was retransmitted, and is still unanswered".into())
            } else if is_over(Some(call.arrived), call_timeout) {
                (Ending::CallTimeout, format!("has had no reply for {call_timeout:?}"))
            } else {
                continue;
            };
            let call = describe(call);
            let text = format!("{call} {what}; the caller can send it again on a new connection");
            return Err(End::new(ending, text));
        }
        // A peer may ask for RNR retries without end, and then post no receive.
        if let Some(wait) =
            endpoint.waiting_for(self.link.id).filter(|wait| wait.waited > call_timeout)
        {
            return Err(End::new(Ending::CallTimeout, format_args!("the queue pair has {wait}")));
        }
        self.warn_of_waiting(endpoint, cx);
        Ok(())
    }

    fn warn_of_waiting(&mut self, endpoint: &Endpoint, cx: &Context) {
        let is_stuck =
            |waiting: &Waiting| waiting.waited >= STUCK.min(cx.settings.call_timeout / 2);
        if let Some(Waiting { reason, waited, text }) =
            self.waiting(endpoint, cx.now).filter(is_stuck)
            && may_warn(&mut self.warnings.of_waiting, cx)
        {
            tracing::warn!(
                client = %self.client, upstream = %self.upstream, waiting_for = reason.name(),
                "a client is stuck: for {} s it has waited for {text}", waited.as_secs()
            );
        }
    }

    /// This does not wait for the timers, which a short burst of calls would not meet.
    pub fn warn_of_resends(&mut self, endpoint: &Endpoint, cx: &Context) {
        let (start, before) = self.warnings.period;
        let Some(counters) = endpoint.qp_counters(self.link.id) else { return };
        // A proxy's connection may have been replaced by one to a fallback.
        let sent = counters.packets_sent.saturating_sub(before.packets_sent);
        let resent = counters.packets_resent.saturating_sub(before.packets_resent);
        if resent >= HEAVY_RESENDS.max(sent / HEAVY_SHARE)
            && may_warn(&mut self.warnings.of_resends, cx)
        {
            tracing::warn!(
                client = %self.client,
                "resends are heavy: {resent} of the latest {sent} packets. The network is losing \
                 packets, or the peer's socket buffer is too small"
            );
        }
        if cx.now.saturating_duration_since(start) > STUCK {
            self.warnings.period = (cx.now, counters);
        }
    }
}

fn may_warn(latest: &mut Option<Instant>, cx: &Context) -> bool {
    if latest.is_some_and(|latest| cx.now.saturating_duration_since(latest) < QUIET) {
        return false;
    }
    *latest = Some(cx.now);
    cx.log.allows(Topic::Trouble)
}
