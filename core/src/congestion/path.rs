//! One path: how its window follows what its members report.

use super::charges::{Charge, Charges, ReadBudget};
use super::window::Window;
use super::{Allowance, Member, Next, Report, Signals};
use crate::invariant::Bounded;
use crate::qp::requester::Rtt;
use crate::table::Index;
use crate::wire::{ECN_BITS, Route};
use crate::{Instant, Mtu};

/// After this many nanoseconds without traffic, what was learned about the path no longer holds.
const IDLE: u64 = 2_000_000_000;
/// The longest pause. It is less than `IDLE`, so that a pause does not reset the window.
const MAX_PAUSE: u64 = 1_000_000_000;
/// The round trip from which a path is long, in nanoseconds. 1 MiB in that time is 33 Gb/s.
const LONG_PATH: u32 = 250_000;
/// A shorter wait, in nanoseconds, may be only that of the hosts' batches.
const QUEUE: u32 = 250_000;

#[derive(Clone, Hash)]
pub(super) struct Path {
    pub key: Route,
    pub members: u32,
    /// The path MTU of the member that sent last.
    pub mtu: Mtu,
    pub window: Window,
    pub charges: Charges,
    /// When the period of [`Charges`] ends. It runs only while a member waits for others' charges.
    pub period_ends: Option<Instant>,
    /// The periods since the last answer in which charges lapsed. Each doubles the next.
    pub lapses: u8,
    pub rtt: Option<Rtt>,
    /// The least that its mean has been, which is taken for the round trip without any queue.
    least_rtt: u32,
    /// The member that has the turn, or that will have the next one.
    pub first_waiter: Option<Index>,
    /// What is left of the turn that is under way.
    pub turn: Option<Allowance>,
    /// The turn's part of [`ReadBudget::promised`].
    pub promised: u32,
    /// Whether a waiter has found no room since there were last no waiters.
    pub congested: bool,
    /// Whether the members used enough of the window at the last turn. Only then does it grow, so
    /// that a window which was never used cannot allow a burst (RFC 7661).
    pub limited: bool,
    /// With a window of less than a packet, the earliest time of the next turn.
    pub paused_until: Option<Instant>,
    /// A sign of congestion counts only for packets that were sent since this time.
    reduced_at: Instant,
    /// The time of the last answer, or of the first send since then if `awaits_answer`.
    quiet_since: Instant,
    awaits_answer: bool,
    /// Whether nothing has been answered for so long that the peer is probably down. Every waiter
    /// may then send one packet, so that all run through their retries together and not one by one.
    pub silent: bool,
}

impl Path {
    /// Routes with the same key share a path. Each DSCP has a path of its own, as it has its own
    /// queue in a switch.
    pub fn key(route: &Route) -> Route {
        Route {
            traffic_class: route.traffic_class & !ECN_BITS,
            hop_limit: 0,
            flow_label: 0,
            ..*route
        }
    }

    pub fn new(key: Route, mtu: Mtu, limit: u32) -> Self {
        Self {
            key,
            members: 0,
            mtu,
            window: Window::new(limit),
            charges: Charges::default(),
            period_ends: None,
            lapses: 0,
            rtt: None,
            least_rtt: u32::MAX,
            first_waiter: None,
            turn: None,
            promised: 0,
            congested: false,
            limited: false,
            paused_until: None,
            reduced_at: Instant::ZERO,
            quiet_since: Instant::ZERO,
            awaits_answer: false,
            silent: false,
        }
    }

    /// Takes a member's report. Returns how many more packets it has in flight than before.
    #[inline]
    pub fn update(
        &mut self,
        member: &mut Member,
        reads: &mut ReadBudget,
        now: Instant,
        report: &Report<'_>,
    ) -> u32 {
        let old = (member.period, member.charge);
        member.charge = Charge::of(report);
        let sent = member.charge.bytes.saturating_sub(old.1.bytes) >> report.mtu.log2();
        let answered = report.signals.contains(Signals::ANSWERED);
        if sent > 0 || answered {
            member.period = self.charges.period;
        }
        self.charges.replace(reads, old, Some((member.period, member.charge)));

        if report.signals.contains(Signals::RTT_SAMPLED) {
            self.rtt = report.rtt;
            self.least_rtt = self.least_rtt.min(report.rtt.map_or(u32::MAX, Rtt::mean));
        }
        let mut signals = report.signals.difference(Signals::ANSWERED | Signals::RTT_SAMPLED);
        // The answer shows that the peer's queue pair is alive, so the timeout was for a loss.
        if answered && member.timed_out {
            signals |= Signals::LOST;
        }
        if !signals.is_empty() {
            self.on_congestion(member, now, report, signals);
        }
        if old.1.bytes > 0 && self.charges.bytes() == 0 {
            self.pause(now, now.nanos_since(member.sent_at), old.1.bytes);
        }
        if answered {
            self.on_answer(member, now, report);
        } else if sent > 0 && old.1.bytes == 0 && !member.timed_out {
            member.sent_at = now;
        }
        member.unacked = report.unacked;
        member.awaits_ack = report.awaits_ack;
        sent
    }

    /// The window is reduced once for all the signs that one round trip's packets bring.
    #[cold]
    fn on_congestion(
        &mut self,
        member: &mut Member,
        now: Instant,
        report: &Report<'_>,
        signals: Signals,
    ) {
        let has = |signal| signals.contains(signal);
        let quiet = now.nanos_since(self.quiet_since);
        if has(Signals::TIMED_OUT) {
            member.timed_out = true;
            self.silent |= quiet >= report.timeout.nanos().times(report.retry_count.plus(1).into());
        }
        if member.sent_at < self.reduced_at {
            return;
        }
        // While others are answered, a timeout may mean only that the peer's queue pair is gone.
        if has(Signals::TIMED_OUT) && quiet >= report.timeout.nanos() {
            self.window.on_timeout(report.mtu);
        } else if has(Signals::LOST) || has(Signals::PROBE_ANSWERED) && self.limited {
            self.window.on_loss(report.mtu);
        } else if has(Signals::MARKED) {
            self.window.on_mark(report.mtu);
        } else if !(has(Signals::LOST_ALONE) && self.window.on_lone_loss(report.mtu)) {
            return;
        }
        self.reduced_at = now;
    }

    /// Whether a loss is probably a queue's overflow. A sender that started behind a standing queue does
    /// not see that in the delay, but it shows in how small the window has become.
    #[inline]
    pub fn has_queue(&self) -> bool {
        let waiting = self.rtt.map_or(0, |rtt| rtt.mean().saturating_sub(self.least_rtt));
        waiting > QUEUE.max(self.least_rtt >> 2) || self.window.size() < self.mtu.bytes() << 3
    }

    /// The window's limit is for what waits in queues, such as the peer's socket. What is on the wire of
    /// a long path comes on top, up to `most` in all.
    pub fn follow_delay(&mut self, most: u32) -> Option<()> {
        let mean = self.rtt?.mean();
        let least = if self.least_rtt < LONG_PATH { 0 } else { self.least_rtt };
        let on_wire = u64::from(self.window.size()).times(least.into()).checked_div(mean.into())?;
        self.window.extend_limit(on_wire as u32, most);
        Some(())
    }

    #[inline]
    fn on_answer(&mut self, member: &mut Member, now: Instant, report: &Report<'_>) {
        if self.limited {
            self.window.grow(report.unacked.wrapping_sub(member.unacked), report.mtu);
        }
        self.quiet_since = now;
        self.awaits_answer = false;
        self.silent = false;
        self.lapses = 0;
        member.timed_out = false;
        if let Some(rtt) = self.rtt.filter(|_| report.in_flight > 0) {
            member.sent_at = member.sent_at.max(now.before(rtt.mean().into()));
        }
    }

    /// The last `bytes` in flight have left the network after `took` nanoseconds. If the window is
    /// less than a packet, the next turn waits so that no more than the window is in flight on average.
    #[inline]
    fn pause(&mut self, now: Instant, took: u64, bytes: u32) {
        let size = self.window.size();
        if size < self.mtu.bytes()
            && let Some(rtt) = self.rtt
        {
            // The time to detect a loss is no measure of the path.
            let took = took.min(u64::from(rtt.mean()) << 1);
            let sixteenths = (bytes.min(1 << 16) << 4).checked_div(size).unwrap_or(0);
            let pause = took.times(sixteenths.saturating_sub(16).into()) >> 4;
            self.paused_until = Some(now.after(pause.min(MAX_PAUSE)));
        }
    }

    /// A waiter is about to be offered a turn.
    #[inline]
    pub fn before_turn(&mut self, now: Instant) {
        self.paused_until.take_if(|until| *until <= now);
        if !self.awaits_answer && now.nanos_since(self.quiet_since) > IDLE {
            self.window.reset();
            self.least_rtt = u32::MAX;
        }
    }

    #[inline]
    pub fn await_answer(&mut self, now: Instant) {
        if !self.awaits_answer {
            self.awaits_answer = true;
            self.quiet_since = now;
        }
    }

    /// The first waiter has sent `packets`, and has `next` to send. Returns whether its turn is over.
    #[inline]
    pub fn spend_turn(&mut self, packets: u32, next: Option<Next>) -> bool {
        let Some(turn) = &mut self.turn else { return false };
        if packets > 0 {
            turn.data = turn.data.saturating_sub(packets);
            turn.read = false;
        }
        !next.is_some_and(|next| turn.permits(next))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::Timeout;
    use core::net::{IpAddr, Ipv4Addr};

    const SECOND: u64 = 1_000_000_000;

    pub fn path(limit: u32) -> Path {
        let address = IpAddr::V4(Ipv4Addr::LOCALHOST);
        Path::new(Route::new(address, address), Mtu::M1024, limit)
    }

    /// A path with one member.
    struct Rig {
        path: Path,
        member: Member,
        reads: ReadBudget,
    }

    impl Rig {
        fn new() -> Self {
            Self { path: path(1 << 20), member: Member::default(), reads: ReadBudget::new(1 << 20) }
        }

        /// The member has READ responses in flight, and nothing more to send.
        fn report(&mut self, nanos: u64, in_flight: u32, signals: Signals) {
            let route = self.path.key;
            let report = Report {
                route: &route,
                mtu: Mtu::M1024,
                signals,
                unacked: 0,
                in_flight,
                reading: in_flight,
                awaits_ack: true,
                next: None,
                rtt: None,
                timeout: Timeout::new(14).unwrap(),
                retry_count: 7,
            };
            let now = Instant::ZERO.after(nanos);
            self.path.update(&mut self.member, &mut self.reads, now, &report);
        }
    }

    #[test]
    fn only_sending_or_an_answer_renews_a_charge() {
        let mut rig = Rig::new();
        rig.report(0, 4, Signals::empty());
        assert_eq!(rig.reads.readers, 1);
        for (in_flight, signals, period) in
            [(4, Signals::empty(), 0), (5, Signals::empty(), 2), (4, Signals::ANSWERED, 3)]
        {
            rig.path.charges.next_period(&mut rig.reads);
            rig.report(0, in_flight, signals);
            assert_eq!(rig.member.period, period);
        }
    }

    #[test]
    fn after_an_answer_what_is_still_in_flight_is_a_round_trip_old() {
        let rtt = Rtt::updated(None, 1000);
        for (in_flight, sent_at) in [(2, SECOND - u64::from(rtt.mean())), (0, 0)] {
            let mut rig = Rig::new();
            rig.path.rtt = Some(rtt);
            rig.report(0, 4, Signals::empty());
            rig.report(SECOND, in_flight, Signals::ANSWERED);
            assert_eq!(rig.member.sent_at.as_nanos(), sent_at);
        }
    }

    #[test]
    fn silence_is_counted_from_the_first_send_that_has_no_answer() {
        for (first_send, is_silent) in [(0, true), (SECOND, false)] {
            let mut rig = Rig::new();
            rig.path.await_answer(Instant::ZERO.after(first_send));
            rig.path.await_answer(Instant::ZERO.after(SECOND));
            rig.report(SECOND + SECOND / 10, 0, Signals::TIMED_OUT);
            assert_eq!(rig.path.silent, is_silent);
        }
    }

    #[test]
    fn a_window_of_less_than_a_packet_is_kept_by_pausing() {
        // Two losses leave 400 bytes of a one-packet window. The mean round trip is 1600 ns.
        for (losses, took, until) in
            [(0, 1600, None), (2, 1600, Some(2400)), (2, SECOND, Some(4800))]
        {
            let mut path = path(1024);
            path.rtt = Some(Rtt::updated(None, 1599));
            (0..losses).for_each(|_| path.window.on_loss(Mtu::M1024));
            path.pause(Instant::ZERO, took, 1024);
            assert_eq!(path.paused_until.map(Instant::as_nanos), until);
        }
    }

    #[test]
    fn only_an_idle_path_forgets_its_window() {
        for (awaits_answer, nanos, size) in
            [(false, IDLE, 10 << 10), (false, IDLE + 1, 16 << 10), (true, IDLE + 1, 10 << 10)]
        {
            let mut path = Path { awaits_answer, ..path(1 << 20) };
            path.window.on_loss(Mtu::M1024);
            path.before_turn(Instant::ZERO.after(nanos));
            assert_eq!(path.window.size(), size);
        }
    }

    /// A path whose window is at its limit, and whose round trip has this least and this mean value.
    fn measured(limit: u32, least_rtt: u32, mean: u32) -> Path {
        let mut path = Path { least_rtt, rtt: Some(Rtt::updated(None, mean - 1)), ..path(limit) };
        path.window.grow(limit, Mtu::M1024);
        path
    }

    #[test]
    fn a_queue_shows_in_the_delay_or_in_a_small_window() {
        let cases = [
            (8192, 1000, 1000 + QUEUE, false),
            (8192, 1000, 1001 + QUEUE, true),
            (8192, 4_000_000, 5_000_000, false),
            (8192, 4_000_000, 5_000_001, true),
            (8191, 1000, 1000, true),
        ];
        for (window, least, mean, has_queue) in cases {
            assert_eq!(measured(window, least, mean).has_queue(), has_queue, "{window} {mean}");
        }
    }

    #[test]
    fn the_limit_grows_by_what_is_on_the_wire_of_a_long_path() {
        let cases = [
            (LONG_PATH - 1, LONG_PATH, 1 << 30, 64_000),
            (LONG_PATH, LONG_PATH, 1 << 30, 128_000),
            (LONG_PATH, 4 * LONG_PATH, 1 << 30, 80_000),
            (LONG_PATH, LONG_PATH, 100_000, 100_000),
        ];
        for (least, mean, most, limit) in cases {
            let mut path = measured(64_000, least, mean);
            path.follow_delay(most);
            assert_eq!(path.window.limit(), limit, "{least} {mean} {most}");
        }
    }
}
