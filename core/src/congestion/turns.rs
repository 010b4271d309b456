//! Giving a path's waiters their turns, and running the path's timer while they cannot have one.

use super::charges::ReadBudget;
use super::path::Path;
use super::{Allowance, Charge, Member, Next, Paths};
use crate::invariant::{Bounded, Expected};
use crate::qp::QueuePair;
use crate::storage::Storage;
use crate::table::{Index, Queue, Table};
use crate::{Instant, Mtu};

/// A turn that fills a GSO send. None is longer while others wait, and none starts in less room
/// unless it is shorter, so that the packets in flight do not break up into ever smaller batches.
const FULL_TURN: u32 = 64 * 1024;
/// While others wait, a turn is about what the path carries in this many nanoseconds.
const TURN_TIME: u32 = 1_000_000;
/// The shortest period after which charges lapse, in nanoseconds, and that before any round trip
/// has been measured.
const MIN_PERIOD: u64 = 2_000_000;
const FIRST_PERIOD: u64 = 20_000_000;
/// How often the period doubles while nothing is answered.
const MAX_DOUBLINGS: u8 = 4;

/// What becomes of a path's first waiter.
enum Verdict {
    Turn,
    /// The path has no room for it.
    Wait,
    /// It cannot use a turn before its packets in flight are answered or time out. Either brings it
    /// back among the waiters.
    StepAside,
}

/// A turn that the first waiter could have. The lengths are in packets.
struct Offer {
    next: Next,
    mtu: Mtu,
    /// What the waiter would put in flight. A READ request cannot do with less.
    wanted: u32,
    longest: u32,
}

impl<S: Storage> Paths<S> {
    /// Starts a turn on each path that has changed, if it has a waiter and room. The queue pairs
    /// that get one are put in their ready queue.
    #[inline]
    pub fn start_turns(&mut self, now: Instant, qps: &mut Table<S, QueuePair<S>>, offload: bool) {
        while S::CONGESTION_CONTROL
            && let Some(index) = self.table.dequeue(Queue::Ready)
        {
            // A path may have been freed, or have lost its waiters, since it was queued.
            while let Some(qp) = self.path(index).and_then(Path::waiter_without_turn) {
                let pair = qps.get_mut(qp).expected("a queue pair leaves its path when it goes");
                match pair.and_then(|pair| self.offer_turn(index, qp, pair, now, offload)) {
                    Some(Verdict::Turn) => qps.enqueue(Queue::Ready, qp),
                    Some(Verdict::Wait) => break,
                    Some(Verdict::StepAside) | None => {
                        self.remove_waiter(index, qp);
                        self.after_path_change(index);
                    }
                }
            }
        }
    }

    fn offer_turn(
        &mut self,
        index: Index,
        qp: Index,
        pair: &mut QueuePair<S>,
        now: Instant,
        offload: bool,
    ) -> Option<Verdict> {
        let member = self.member(qp)?;
        let Member { charge: Charge { bytes: own, .. }, period, awaits_ack, timed_out, .. } =
            *member;
        let others_wait = member.links?.after != qp;
        let path = self.table.get_mut(index)?.path.as_mut()?;
        if awaits_ack && (path.silent || path.charges.has_lapsed(period)) {
            return Some(Verdict::StepAside);
        }
        path.before_turn(now);

        let mtu = pair.common.mtu;
        let next = pair.next_request().expected("a waiter has a request to send")?;
        let mut longest = if timed_out || path.silent { 0 } else { path.longest_turn(others_wait) };
        if next == Next::Read {
            longest = longest.min(self.reads.longest_part(path.charges.reading()));
        }
        let longest = (longest >> mtu.log2()).max(1);
        pair.follow_path(path.window.limit(), path.has_queue());
        let Some(wanted) = pair.prepare_turn(longest, path.rtt, offload) else {
            return Some(Verdict::StepAside);
        };
        let offer = Offer { next, mtu, wanted, longest };

        // Its own window may have cut its last turn short. Nothing would then answer its packets.
        let must_ask_for_ack = own > 0 && !awaits_ack;
        if path.silent || must_ask_for_ack || path.has_room_for(&offer, &self.reads) {
            path.start_turn(&offer, &mut self.reads, now);
            return Some(Verdict::Turn);
        }
        path.congested = true;
        path.limited = true;
        // A lone waiter that is held back by its own packets needs only its own timers.
        let in_flight = path.charges.bytes();
        if in_flight > 0 && (others_wait || in_flight > own.into()) {
            let length = path.period_length();
            path.period_ends.get_or_insert(now.after(length));
        }
        let deadline = Instant::earliest(path.period_ends, path.paused_until);
        self.table.set_timer(index, deadline);
        Some(Verdict::Wait)
    }

    /// The queue pair was asked for a packet and gave none, as when its next WQE is invalid and has
    /// to wait for those before it. If it has the turn, it steps aside, or it would block the path.
    #[inline]
    pub fn on_nothing_sent(&mut self, qp: Index) -> Option<()> {
        let index = self.member(qp).filter(|_| S::CONGESTION_CONTROL)?.path?;
        self.path(index)?.turn_of(qp)?;
        self.remove_waiter(index, qp)?;
        self.after_path_change(index)
    }

    /// Runs the paths' timers.
    #[inline]
    pub fn run_timers(&mut self, now: Instant) {
        while S::CONGESTION_CONTROL
            && let Some(index) = self.table.expire(now)
        {
            let path = self.table.get_mut(index).and_then(|entry| entry.path.as_mut());
            let Some(path) = path.expected("a timer stops with its path") else { continue };
            if path.period_ends.take_if(|end| *end <= now).is_some()
                && path.charges.next_period(&mut self.reads)
            {
                // The lapsed packets may be waiting in the socket of a peer that is only slow.
                path.window.restart();
                path.lapses = path.lapses.saturating_add(1);
            }
            self.table.enqueue(Queue::Ready, index);
        }
    }
}

impl Path {
    /// What is left of the queue pair's turn, if it has one.
    #[inline]
    pub(super) fn turn_of(&self, qp: Index) -> Option<Allowance> {
        self.turn.filter(|_| self.first_waiter == Some(qp))
    }

    fn waiter_without_turn(&self) -> Option<Index> {
        self.first_waiter.filter(|_| self.turn.is_none())
    }

    /// In bytes. The last packet of a turn asks for an ACK, so four are due in each window.
    fn longest_turn(&self, others_wait: bool) -> u32 {
        let quarter = self.window.size() >> 2;
        if !others_wait {
            return quarter;
        }
        let turns_per_round_trip = self.rtt.map_or(0, |rtt| rtt.mean() / TURN_TIME);
        let timely = self.window.size().checked_div(turns_per_round_trip).unwrap_or(quarter);
        quarter.min(timely).min(FULL_TURN)
    }

    /// The packets that the window has room for.
    fn room(&self, mtu: Mtu) -> u32 {
        u64::from(self.window.size()).saturating_sub(self.charges.bytes()) as u32 >> mtu.log2()
    }

    /// With nothing in flight there is always room, once any pause is over.
    #[inline]
    fn has_room_for(&self, offer: &Offer, reads: &ReadBudget) -> bool {
        let &Offer { next, mtu, wanted, longest } = offer;
        let reading = self.charges.reading();
        let fits = match next {
            Next::Data => self.room(mtu) >= wanted.min(longest).min(FULL_TURN >> mtu.log2()),
            Next::Read if reading > 0 && reads.room(reading) >> mtu.log2() < wanted => false,
            Next::Read => self.room(mtu) >= wanted,
        };
        self.paused_until.is_none() && (fits || self.charges.bytes() == 0)
    }

    #[inline]
    fn start_turn(&mut self, offer: &Offer, reads: &mut ReadBudget, now: Instant) {
        let &Offer { next, mtu, wanted, longest } = offer;
        let mut turn = Allowance::default();
        // A window that is four times what is in use lets a whole message go in one turn. A READ's
        // part is a power of two, and so may be only half of the longest turn.
        let mut in_use = self.charges.bytes().plus(u64::from(wanted) << mtu.log2()) << 2;
        match next {
            Next::Data => turn.data = wanted.min(longest).min(self.room(mtu).max(1)),
            Next::Read => {
                turn.read = true;
                in_use <<= 1;
                self.promised = wanted << mtu.log2();
                reads.promised = reads.promised.plus(self.promised.into());
            }
        }
        self.limited = self.congested || in_use >= self.window.size().into();
        self.turn = Some(turn);
        self.mtu = mtu;
        self.await_answer(now);
    }

    fn period_length(&self) -> u64 {
        self.rtt.map_or(FIRST_PERIOD, |rtt| rtt.overdue_after().max(MIN_PERIOD))
            << self.lapses.min(MAX_DOUBLINGS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::congestion::path::tests::path;
    use crate::qp::requester::Rtt;

    const MTU: Mtu = Mtu::M1024;

    /// A path with a window of `window` packets, of which `in_flight` are used.
    fn loaded(window: u32, in_flight: u64) -> Path {
        let mut path = path(window << 10);
        path.window.grow(window, MTU);
        path.charges.current.bytes = in_flight << 10;
        path
    }

    fn offer(next: Next, wanted: u32, longest: u32) -> Offer {
        Offer { next, mtu: MTU, wanted, longest }
    }

    #[test]
    fn a_turn_needs_room_for_what_it_sends_up_to_a_gso_batch() {
        let reads = ReadBudget::new(1 << 20);
        for (next, wanted, longest, needed) in [
            (Next::Data, 9, 200, 9),
            (Next::Data, 200, 9, 9),
            (Next::Data, 200, 200, 64),
            (Next::Read, 128, 200, 128),
        ] {
            let fits = |room: u64| {
                loaded(256, 256 - room).has_room_for(&offer(next, wanted, longest), &reads)
            };
            assert_eq!([needed - 1, needed].map(fits), [false, true], "{wanted} {longest}");
        }
        assert!(loaded(8, 0).has_room_for(&offer(Next::Read, 64, 64), &reads));
    }

    #[test]
    fn only_a_paths_first_read_may_exceed_the_budget() {
        let reads = ReadBudget { limit: 16 << 10, bytes: 8 << 10, promised: 0, readers: 1 };
        for (reading, wanted, fits) in [(8, 8, true), (8, 9, false), (0, 9, true)] {
            let mut path = loaded(256, 8);
            path.charges.current.reading = reading << 10;
            assert_eq!(path.has_room_for(&offer(Next::Read, wanted, 64), &reads), fits);
        }
    }

    #[test]
    fn the_window_is_in_use_from_a_quarter_or_for_reads_an_eighth() {
        for (next, enough) in [(Next::Data, 60), (Next::Read, 28)] {
            for (wanted, is_limited) in [(enough - 1, false), (enough, true)] {
                let mut path = loaded(256, 4);
                let mut reads = ReadBudget::new(1 << 20);
                path.start_turn(&offer(next, wanted, 64), &mut reads, Instant::ZERO);
                let promised = if next == Next::Read { u64::from(wanted) << 10 } else { 0 };
                assert_eq!((path.limited, reads.promised), (is_limited, promised));
            }
        }
    }

    #[test]
    fn a_period_is_at_least_the_time_in_which_an_answer_is_overdue() {
        let slow = Rtt::updated(None, 5_000_000);
        let fast = Rtt::updated(None, 5_000);
        for (rtt, lapses, length) in
            [(slow, 0, slow.overdue_after()), (fast, 1, 2 * MIN_PERIOD), (fast, 9, 16 * MIN_PERIOD)]
        {
            let mut path = loaded(16, 0);
            path.rtt = Some(rtt);
            path.lapses = lapses;
            assert_eq!(path.period_length(), length);
        }
    }

    #[test]
    fn a_turn_is_a_quarter_of_the_window_and_shorter_while_others_wait() {
        for (window, rtt, alone, shared) in
            [(128, 1000, 32, 32), (512, 1000, 128, 64), (128, 16 * TURN_TIME, 32, 8)]
        {
            let mut path = loaded(window, 0);
            path.rtt = Some(Rtt::updated(None, rtt));
            assert_eq!(
                [false, true].map(|others| path.longest_turn(others) >> 10),
                [alone, shared]
            );
        }
    }
}
