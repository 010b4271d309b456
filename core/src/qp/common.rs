//! The state that a queue pair's requester and responder share.

use super::notification::Notifier;
use super::{Failure, QpEvent, State};
use crate::congestion::Signals;
use crate::counters::count;
use crate::cq::Unqueued;
use crate::memory::Accessor;
use crate::shared::Shared;
use crate::snapshot::Unhashed;
use crate::storage::Storage;
use crate::table::Index;
use crate::wire::{Route, Service};
use crate::{Access, Completion, Instant, Mtu, Qp, QpCounters, Qpn};

/// The objects that a queue pair uses for all its life.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Attachments {
    pub pd: Index,
    pub send_cq: Index,
    pub receive_cq: Index,
    pub srq: Option<Index>,
}

/// What both the requester and the responder need.
#[derive(Clone, Hash)]
pub(crate) struct Common {
    pub handle: Qp,
    pub service: Service,
    pub attached: Attachments,
    pub signal_all: bool,
    pub state: State,
    pub failure: Option<Failure>,
    pub access: Access,
    pub qkey: u32,
    pub route: Option<Route>,
    pub peer: Qpn,
    pub mtu: Mtu,
    /// The CM ID that manages the queue pair, if one does.
    pub connection: Option<Index>,
    /// Whether any packet has come from the peer.
    pub peer_seen: bool,
    /// The largest payload that has been acknowledged or read, to diagnose an MTU mismatch.
    pub largest_delivered: u16,
    /// Whether [`QpEvent::LastReceive`] has been raised.
    pub last_wqe_reached: bool,
    /// The completion queue that has had no room, and since when.
    pub waiting_for_cq: Option<(Index, Instant)>,
    pub counters: Unhashed<QpCounters>,
    /// Which half is asked first for a packet. It alternates with each scheduling quantum, so that
    /// neither starves.
    pub(super) requester_first: bool,
    /// What its path has yet to be told.
    pub signals: Signals,
    pub(super) notifier: Notifier,
    /// A bit for each [`QpEvent`] that is yet to be reported.
    events: u8,
}

impl Common {
    pub fn new(
        handle: Qp,
        service: Service,
        attached: Attachments,
        signal_all: bool,
        mtu: Mtu,
    ) -> Self {
        Self {
            handle,
            service,
            attached,
            signal_all,
            state: State::Reset,
            failure: None,
            access: Access::empty(),
            qkey: 0,
            route: None,
            peer: Qpn::default(),
            mtu,
            connection: None,
            peer_seen: false,
            largest_delivered: 0,
            last_wqe_reached: false,
            waiting_for_cq: None,
            counters: Unhashed::default(),
            requester_first: false,
            signals: Signals::empty(),
            notifier: Notifier::default(),
            events: 0,
        }
    }

    /// Its type. Without [`Storage::EXTRAS`] that is a constant, so the code for the others is left out.
    #[inline(always)]
    pub fn service<S: Storage>(&self) -> Service {
        if S::EXTRAS { self.service } else { Service::Rc }
    }

    /// Likewise its shared receive queue.
    #[inline(always)]
    pub fn srq<S: Storage>(&self) -> Option<Index> {
        self.attached.srq.filter(|_| S::EXTRAS)
    }

    pub(super) fn accessor(&self) -> Accessor {
        Accessor { pd: self.attached.pd, qp: self.handle }
    }

    /// Enters the error state. The first cause is the one that is kept.
    pub(super) fn fail(&mut self, failure: Failure) {
        if self.state != State::Error {
            self.state = State::Error;
            self.failure = Some(failure);
        }
    }

    pub(super) fn count_resent<S: Storage>(&mut self, shared: &mut Shared<S>, packets: u32) {
        count(&mut self.counters.packets_resent, packets as usize);
        count(&mut shared.counters.packets_resent, packets as usize);
    }

    #[inline]
    pub(super) fn signal<S: Storage>(&mut self, signals: Signals) {
        if S::CONGESTION_CONTROL {
            self.signals |= signals;
        }
    }

    pub(super) fn raise(&mut self, event: QpEvent) {
        self.events |= event.bit();
    }

    pub fn has_event(&self) -> bool {
        self.events != 0
    }

    pub fn take_event(&mut self) -> Option<QpEvent> {
        use QpEvent::*;
        let in_order = [Established, Drained, RequestError, AccessError, Fatal, LastReceive];
        let event = in_order.into_iter().find(|event| self.events & event.bit() != 0)?;
        self.events &= !event.bit();
        Some(event)
    }

    /// Writes a CQE. Returns false if the CQ is full, so that the WQE has to wait.
    pub(super) fn complete<S: Storage>(
        &mut self,
        shared: &mut Shared<S>,
        cq: Index,
        completion: &Completion,
    ) -> bool {
        let result = shared.complete(cq, completion);
        if result == Err(Unqueued::Later) {
            self.waiting_for_cq.get_or_insert((cq, shared.now));
            return false;
        }
        if result == Err(Unqueued::Lost) && self.state != State::Error {
            self.fail(Failure::CqOverflow);
            self.raise(QpEvent::Fatal);
        }
        true
    }
}
