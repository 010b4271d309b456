//! Congestion control for all the RC queue pairs that send to one peer. docs/congestion.md has the
//! rules and their reasons.
//!
//! Those queue pairs are the *members* of a *path*. The path has one window for all that they have in
//! flight, and they take *turns* to send within it. A member that waits for its turn has no packet
//! unanswered on that account, so no ACK timer runs for the wait, and it uses up no retry.
//!
//! A requester does not call into this module. After each change to a queue pair the device passes
//! it to [`Paths::update`], which takes its [`Report`] and charges the difference. So a charge is
//! released however its packets leave the network, be it by an ACK, go-back-N or a flush.

mod charges;
mod invariants;
mod pacer;
mod path;
mod turns;
mod waiters;
mod window;

use crate::invariant::{Bounded, Expected};
use crate::qp::QueuePair;
use crate::qp::requester::Rtt;
use crate::storage::Storage;
use crate::table::{Entry, Index, Queue, Slot, Table};
use crate::wire::Route;
use crate::{Instant, Mtu, Resource, Timeout};
use charges::{Charge, ReadBudget};
use pacer::Pacer;
use path::Path;

bitflags::bitflags! {
    /// What has happened to a queue pair since its last [`Report`].
    #[derive(Clone, Copy, Default, Hash)]
    pub(crate) struct Signals: u8 {
        /// The peer has answered a request, if only with a NAK.
        const ANSWERED = 1;
        /// A packet was lost although the peer's queue pair is alive.
        const LOST = 1 << 1;
        /// A tail loss probe was answered, so a packet was either lost or late.
        const PROBE_ANSWERED = 1 << 2;
        /// The ACK timer expired.
        const TIMED_OUT = 1 << 3;
        /// A CNP came, or a READ response had an ECN mark.
        const MARKED = 1 << 4;
        /// A round trip was measured.
        const RTT_SAMPLED = 1 << 5;
        /// A CNP came from a peer that does not slow its own READs down.
        const SLOW_RESPONSES = 1 << 6;
        /// A packet was lost, and is retransmitted alone. If more were lost, `LOST` will follow.
        const LOST_ALONE = 1 << 7;
    }
}

/// The kind of packet that a requester has to send next.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Next {
    /// A packet of a SEND or WRITE, or an atomic.
    Data,
    /// A READ request, which puts all its responses in flight.
    Read,
}

/// What a queue pair may send now, besides tail loss probes and CNPs.
#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct Allowance {
    /// Packets of the kind [`Next::Data`].
    pub data: u32,
    /// Whether it may send a READ request.
    pub read: bool,
    /// Packets of its responder.
    pub responses: u32,
}

impl Allowance {
    pub const UNLIMITED: Self = Self { data: u32::MAX, read: true, responses: u32::MAX };

    pub fn permits(self, next: Next) -> bool {
        match next {
            Next::Data => self.data > 0,
            Next::Read => self.read,
        }
    }
}

/// The state of an RC requester, as far as its path is concerned.
pub(crate) struct Report<'a> {
    pub route: &'a Route,
    pub mtu: Mtu,
    pub signals: Signals,
    /// The low bits of the oldest unacknowledged sequence number.
    pub unacked: u32,
    /// Packets in flight, counting a READ's responses in place of its request.
    pub in_flight: u32,
    /// The READ responses among them.
    pub reading: u32,
    /// Whether one of them has AckReq, so that an answer or the ACK timer will follow.
    pub awaits_ack: bool,
    /// What it would send if it had the turn.
    pub next: Option<Next>,
    pub rtt: Option<Rtt>,
    pub timeout: Timeout,
    pub retry_count: u8,
}

/// A queue pair's part in its path.
#[derive(Clone, Default, Hash)]
struct Member {
    /// It joins a path when it first has a request to send.
    path: Option<Index>,
    charge: Charge,
    /// The path's period in which it last sent or was answered.
    period: u32,
    unacked: u32,
    awaits_ack: bool,
    /// About when its oldest packet in flight was first sent.
    sent_at: Instant,
    /// Whether its ACK timer has expired with no answer since. It then sends one packet at a time.
    timed_out: bool,
    /// Its neighbours among the path's waiters, if it is one, and since when.
    links: Option<waiters::Links>,
    waiting_since: Instant,
    pacer: Pacer,
}

/// The contents of a [`crate::storage::PathSlot`]. The member is that of the queue pair which has
/// the same slot number. The path may be any, since there are never more paths than members.
#[derive(Clone, Default, Hash)]
pub struct PathEntry {
    member: Member,
    path: Option<Path>,
}

impl Entry for PathEntry {
    const RESOURCE: Resource = Resource::Qp;
}

/// The paths of a device. The table's timers and its ready queue are those of the paths.
pub(crate) struct Paths<S: Storage> {
    table: Table<S, PathEntry>,
    reads: ReadBudget,
    /// See [`crate::DeviceConfig::long_window_bytes`].
    long_limit: u32,
}

snapshot!(Paths<S> {
    state: table, reads, long_limit;
});

impl<S: Storage> Paths<S> {
    /// `limit` bounds both each path's window and the responses to all READs, in bytes.
    pub fn new(slots: S::Slice<Slot<PathEntry>>, limit: u32, long_limit: u32) -> Self {
        Self { table: Table::filled(slots), reads: ReadBudget::new(limit), long_limit }
    }

    /// It is `None` for a queue pair that no slot was lent for, which has only its own window.
    #[inline]
    fn member(&self, qp: Index) -> Option<&Member> {
        Some(&self.table.get(qp)?.member)
    }

    #[inline]
    fn member_mut(&mut self, qp: Index) -> Option<&mut Member> {
        Some(&mut self.table.get_mut(qp)?.member)
    }

    #[inline]
    fn path(&self, path: Index) -> Option<&Path> {
        self.table.get(path)?.path.as_ref()
    }

    /// What the queue pair `pair`, which is in slot `qp`, may send now.
    #[inline]
    pub fn allowance(&self, qp: Index, pair: &QueuePair<S>) -> Allowance {
        let Some(member) = self.member(qp).filter(|_| S::CONGESTION_CONTROL && pair.is_on_path())
        else {
            return Allowance::UNLIMITED;
        };
        let turn = member.path.and_then(|path| self.path(path)?.turn_of(qp));
        Allowance { responses: member.pacer.allowance(), ..turn.unwrap_or_default() }
    }

    /// Follows a change to the queue pair `pair`, which is in slot `qp`. Returns what it may now send,
    /// and when its responder may go on if it is held back.
    #[inline]
    pub fn update(
        &mut self,
        qp: Index,
        pair: &mut QueuePair<S>,
        now: Instant,
    ) -> (Allowance, Option<Instant>) {
        let signals = core::mem::take(&mut pair.common.signals);
        let Some(member) = self.member_mut(qp).filter(|_| S::CONGESTION_CONTROL) else {
            return (Allowance::UNLIMITED, None);
        };
        if !pair.is_on_path() {
            self.leave(qp);
            return (Allowance::UNLIMITED, None);
        }
        member.pacer.update(now, signals.contains(Signals::SLOW_RESPONSES));
        let mut allowance =
            Allowance { responses: member.pacer.allowance(), ..Allowance::default() };
        let resumes = member.pacer.resumes;
        // Many changes concern only the responder.
        if pair.has_unacknowledged() || !signals.is_empty() {
            let turn = pair.report(signals).and_then(|report| self.take_report(qp, now, &report));
            allowance = Allowance { responses: allowance.responses, ..turn.unwrap_or_default() };
        }
        (allowance, resumes)
    }

    /// Returns what is left of the queue pair's turn, if it has one.
    #[inline(never)]
    fn take_report(&mut self, qp: Index, now: Instant, report: &Report<'_>) -> Option<Allowance> {
        let mut member = self.member(qp)?.clone();
        let index = member.path.or_else(|| report.next.and_then(|_| self.join(report)))?;
        member.path = Some(index);
        let path = self.table.get_mut(index)?.path.as_mut().expected("a member's path exists")?;
        let sent = path.update(&mut member, &mut self.reads, now, report);
        if self.long_limit > self.reads.limit && report.signals.contains(Signals::RTT_SAMPLED) {
            path.follow_delay(self.long_limit);
        }
        let turn_ended = path.first_waiter == Some(qp) && path.spend_turn(sent, report.next);
        let wants_turn = report.next.is_some() && !(member.timed_out && report.awaits_ack);
        let mut is_waiting = member.links.is_some();
        let turn = path.turn_of(qp);
        *self.member_mut(qp)? = member;
        if turn.is_some() && wants_turn && !turn_ended {
            return turn;
        }
        if is_waiting && (turn_ended || !wants_turn) {
            self.remove_waiter(index, qp)?;
            is_waiting = false;
        }
        if wants_turn && !is_waiting {
            self.add_waiter(index, qp, now)?;
        }
        self.after_path_change(index);
        None
    }

    /// Has the next call to transmit see whether the path's first waiter can have its turn.
    fn after_path_change(&mut self, index: Index) -> Option<()> {
        let path = self.table.get_mut(index)?.path.as_mut()?;
        if path.first_waiter.is_none() {
            path.period_ends = None;
            path.congested = false;
            self.table.set_timer(index, None);
        } else if path.turn.is_none() {
            self.table.enqueue(Queue::Ready, index);
        }
        Some(())
    }

    #[cold]
    fn join(&mut self, report: &Report<'_>) -> Option<Index> {
        let key = Path::key(report.route);
        let known = self.table.position(|entry| entry.path.as_ref().is_some_and(|p| p.key == key));
        let index = known.or_else(|| self.table.position(|entry| entry.path.is_none()));
        let index = index.expected("there is a path's slot for each member")?;
        let limit = self.reads.limit;
        let slot = &mut self.table.get_mut(index)?.path;
        let path = slot.get_or_insert_with(|| Path::new(key, report.mtu, limit));
        path.members = path.members.plus(1);
        Some(index)
    }

    /// The queue pair has failed, has a new route, or is gone. Releases all that it holds.
    pub fn leave(&mut self, qp: Index) -> Option<()> {
        let member = self.member(qp).filter(|_| S::CONGESTION_CONTROL)?;
        if let (Some(index), Some(_)) = (member.path, member.links) {
            self.remove_waiter(index, qp)?;
        }
        let member = core::mem::take(self.member_mut(qp)?);
        let index = member.path?;
        let path = self.table.get_mut(index)?.path.as_mut().expected("a member's path exists")?;
        path.charges.replace(&mut self.reads, (member.period, member.charge), None);
        path.members = path.members.minus(1);
        let deserted = path.members == 0;
        self.after_path_change(index);
        if deserted {
            self.table.get_mut(index)?.path = None;
        }
        Some(())
    }

    /// The queue pair has sent READ responses.
    #[inline]
    pub fn on_responses_sent(&mut self, qp: Index, now: Instant, packets: u32) {
        if let Some(member) = self.member_mut(qp).filter(|_| S::CONGESTION_CONTROL) {
            member.pacer.on_sent(now, packets);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if S::CONGESTION_CONTROL { self.table.next_deadline() } else { None }
    }

    /// Since when the queue pair has waited for its turn, if the path has had no room for it or
    /// for a waiter before it.
    pub fn congested_since(&self, qp: Index) -> Option<Instant> {
        let member = self.member(qp).filter(|member| member.links.is_some())?;
        let path = self.path(member.path?)?;
        (path.congested && path.turn_of(qp).is_none()).then_some(member.waiting_since)
    }

    /// The window of the queue pair's path, in bytes.
    pub fn window(&self, qp: Index) -> Option<u32> {
        Some(self.path(self.member(qp)?.path?)?.window.size())
    }
}
