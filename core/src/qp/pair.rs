//! One queue pair: passes batches to and from its requester and responder.

use super::notification;
use super::requester::{Requester, Rtt};
use super::responder::Responder;
use super::{Common, Failure, Info, QpEvent, QpStorage, State, Wait, WaitingFor};
use crate::batch::{Batch, BatchWriter};
use crate::congestion::{Allowance, Next, Report, Signals};
use crate::counters::{count, tally};
use crate::invariant::Expected;
use crate::shared::Shared;
use crate::storage::Storage;
use crate::table::Entry;
use crate::wire::{Envelope, Header, Kind, Service};
use crate::*;

/// The state of one queue pair.
pub struct QueuePair<S: Storage> {
    pub(crate) common: Common,
    pub(super) requester: Requester<S>,
    pub(super) responder: Responder<S>,
}

snapshot!(QueuePair<S> {
    state: common, requester, responder;
});

impl<S: Storage> Entry for QueuePair<S> {
    const RESOURCE: Resource = Resource::Qp;
    const IS_ADDRESSED: bool = true;
}

impl<S: Storage> QueuePair<S> {
    pub(crate) fn new(common: Common, storage: QpStorage<S>) -> Self {
        Self {
            common,
            requester: Requester::new(storage.sends, storage.send_sges, storage.inline),
            responder: Responder::new(storage.receives, storage.replay),
        }
    }

    /// Discards all work without completions, and returns the queues' storage.
    pub(crate) fn take_storage(&mut self, shared: &mut Shared<S>) -> QpStorage<S> {
        let (sends, send_sges, inline) = self.requester.take_storage();
        let (receives, replay) = self.responder.take_storage(&self.common, shared);
        QpStorage { sends, send_sges, inline, receives, replay }
    }

    pub(super) fn reset(&mut self, shared: &mut Shared<S>) {
        let Common { handle, service, attached, signal_all, .. } = self.common;
        let storage = self.take_storage(shared);
        *self = Self::new(Common::new(handle, service, attached, signal_all, shared.mtu), storage);
    }

    /// Enters the error state at the caller's request. From then on no registered memory is touched.
    pub(crate) fn stop(&mut self, cause: Failure) {
        self.common.fail(cause);
        self.responder.stop();
    }

    pub(crate) fn replay_slots(&self) -> usize {
        self.responder.replay_slots()
    }

    pub(crate) fn post_sends<'a>(
        &mut self,
        shared: &Shared<S>,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), Error> {
        match self.common.state {
            state @ (State::Reset | State::Init | State::Rtr) => Err(Error::QpState(state)),
            _ => self.requester.post(&self.common, shared, requests),
        }
    }

    pub(crate) fn post_receive(&mut self, id: u64, sges: &[Sge]) -> Result<(), Error> {
        if self.common.state == State::Reset {
            return Err(Error::QpState(State::Reset));
        }
        error::require(self.common.srq::<S>().is_none(), "qp", "it uses a shared receive queue")?;
        self.responder.post(id, sges)
    }

    /// Returns how many of the batch's first packets were taken, or the reason to drop the first.
    pub(crate) fn receive<M: Memory + ?Sized>(
        &mut self,
        shared: &mut Shared<S>,
        memory: &mut M,
        envelope: &Envelope,
        batch: &Batch<'_>,
    ) -> Result<u32, DropReason> {
        let result = self.check_sender(envelope, &batch.header).and_then(|()| {
            let opcode = batch.header.opcode;
            if opcode.kind() == Kind::Congestion || batch.header.becn || envelope.is_marked() {
                self.on_congestion(shared.now, envelope, batch);
            }
            let qp = &mut self.common;
            match opcode.kind() {
                Kind::Congestion => Ok(1),
                _ if opcode.is_response() => self.requester.on_response(qp, shared, memory, batch),
                _ => self.responder.on_request(qp, shared, memory, envelope, batch),
            }
        });
        count(&mut self.common.counters.packets_received, result.unwrap_or(1) as usize);
        count(&mut self.common.counters.packets_dropped, result.is_err().into());
        result
    }

    /// The packet is a CNP, or has a BECN or an ECN mark.
    #[cold]
    fn on_congestion(&mut self, now: Instant, envelope: &Envelope, batch: &Batch<'_>) {
        let qp = &mut self.common;
        let opcode = batch.header.opcode;
        if opcode.kind() == Kind::Congestion || batch.header.becn {
            tally(&mut qp.counters.congestion_notices);
            self.requester.on_congestion(qp);
            if opcode.kind() != Kind::Congestion || notification::slows_responses(batch.payload) {
                qp.signal::<S>(Signals::SLOW_RESPONSES);
            }
        }
        // The sender of an ACK or a CNP could not send fewer, and UD has no peer to tell.
        let can_slow = !matches!(opcode.kind(), Kind::Ack | Kind::Congestion);
        if envelope.is_marked() && can_slow && qp.service::<S>() != Service::Ud {
            qp.notifier.on_mark(now, opcode.is_response());
            if opcode.is_response() {
                self.requester.on_congestion(qp);
            }
        }
    }

    /// Checks that a packet is of this queue pair's type, and from its peer (rxe: `check_type_state`,
    /// `check_keys` and `check_addr`).
    fn check_sender(&mut self, envelope: &Envelope, header: &Header) -> Result<(), DropReason> {
        let qp = &mut self.common;
        if header.opcode.service() != qp.service::<S>() && header.opcode.kind() != Kind::Congestion
        {
            return Err(DropReason::WrongService);
        }
        if matches!(qp.state, State::Reset | State::Init) {
            return Err(DropReason::WrongState);
        }
        if qp.service::<S>() == Service::Ud {
            return if header.qkey == qp.qkey { Ok(()) } else { Err(DropReason::BadQkey) };
        }
        if !qp.route.is_some_and(|route| route.delivered(envelope)) {
            return Err(DropReason::WrongPeer);
        }
        if !qp.peer_seen && qp.state == State::Rtr {
            qp.raise(QpEvent::Established);
        }
        qp.peer_seen = true;
        Ok(())
    }

    /// Whether it is an RC queue pair that can exchange packets, and so takes part in its path's
    /// congestion control.
    #[inline]
    pub(crate) fn is_on_path(&self) -> bool {
        self.common.service == Service::Rc && self.common.state.serves_requests()
    }

    /// Whether any packet of a posted request is yet to be acknowledged.
    #[inline]
    pub(crate) fn has_unacknowledged(&self) -> bool {
        self.requester.has_unacknowledged()
    }

    /// Its state for its path.
    #[inline]
    pub(crate) fn report(&self, signals: Signals) -> Option<Report<'_>> {
        let route = self.common.route.as_ref().expected("an RC QP has a route from RTR on")?;
        Some(self.requester.report(&self.common, route, signals))
    }

    pub(crate) fn next_request(&self) -> Option<Next> {
        self.requester.next_request(&self.common)
    }

    /// Its path's window may grow to `limit` bytes. See also [`Requester::follow_path`].
    #[inline]
    pub(crate) fn follow_path(&mut self, limit: u32, has_queue: bool) {
        self.requester.follow_path(limit >> self.common.mtu.log2(), has_queue);
    }

    /// See [`Requester::prepare_turn`].
    pub(crate) fn prepare_turn(
        &mut self,
        longest: u32,
        rtt: Option<Rtt>,
        offload: bool,
    ) -> Option<u32> {
        self.requester.prepare_turn(&self.common, longest, rtt, offload)
    }

    /// Whether [`Self::transmit`] is worth calling.
    #[inline]
    pub(crate) fn may_transmit(&self, allowance: Allowance) -> bool {
        self.responder.may_transmit() && allowance.responses > 0
            || self.common.notifier.is_pending()
            || self.requester.may_transmit(&self.common, allowance)
    }

    /// Writes a pending CNP, or else the next batch of the requester or the responder, if either has
    /// one. If the batch is of READ responses, returns their number.
    pub(crate) fn transmit<M: Memory + ?Sized>(
        &mut self,
        shared: &mut Shared<S>,
        allowance: Allowance,
        writer: &mut BatchWriter<'_, '_, M>,
    ) -> Option<u32> {
        let qp = &mut self.common;
        if notification::transmit::<S, M>(qp, writer).is_some() {
            count(&mut qp.counters.packets_sent, 1);
            count(&mut shared.counters.congestion_notices_sent, 1);
            return None;
        }
        // One GSO send can carry a short SEND and an ACK, if the shorter ACK comes last.
        let requester_first = qp.requester_first
            || self.responder.has_pending_ack() && self.requester.has_lone_send();
        let packets = [requester_first, !requester_first].into_iter().find_map(|requester| {
            if requester {
                self.requester.transmit(qp, shared, allowance, writer)
            } else {
                self.responder.transmit(qp, shared, allowance.responses, writer)
            }
        });
        count(&mut qp.counters.packets_sent, packets.unwrap_or(0) as usize);
        packets.filter(|_| writer.kind == Some(Kind::ReadResponse))
    }

    /// Its scheduling quantum has ended. If it has `more` to send, the other half goes first in the
    /// next one.
    pub(crate) fn end_quantum(&mut self, more: bool) {
        self.common.requester_first = more && !self.common.requester_first;
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.requester.deadline()
    }

    pub(crate) fn on_obstacle(&mut self, obstacle: Obstacle) {
        self.requester.on_obstacle(obstacle);
    }

    pub(crate) fn on_timer(&mut self, shared: &Shared<S>) {
        self.requester.on_timer(&mut self.common, shared);
    }

    /// Does all that needs no packet: runs local WQEs, flushes, and writes CQEs. It follows every
    /// change to the queue pair, so the invariants are checked here.
    pub(crate) fn retire_wqes(&mut self, shared: &mut Shared<S>) {
        // Most packets finish no WQE.
        if self.common.state != State::Rts
            || self.common.waiting_for_cq.is_some()
            || self.requester.has_wqes_to_retire()
            || self.responder.has_wqes_to_retire()
        {
            self.retire_in_both_halves(shared);
        }
        if cfg!(debug_assertions) {
            self.requester.check_invariants(&self.common);
            self.responder.check_invariants(&self.common);
        }
    }

    #[inline(never)]
    fn retire_in_both_halves(&mut self, shared: &mut Shared<S>) {
        let earlier_wait = self.common.waiting_for_cq.take();
        // A CQ overflow fails the queue pair, and both halves then have to be flushed.
        for _ in 0..2 {
            let before = self.common.state;
            self.requester.retire_wqes(&mut self.common, shared);
            self.responder.retire_wqes(&mut self.common, shared);
            if self.common.state == before {
                break;
            }
        }
        if let (Some((_, since)), Some((_, earlier))) =
            (&mut self.common.waiting_for_cq, earlier_wait)
        {
            *since = earlier;
        }
    }

    /// `congested_since` is when it began to wait for its turn on a congested path, if it does.
    pub(crate) fn wait(
        &self,
        shared: &Shared<S>,
        now: Instant,
        congested_since: Option<Instant>,
    ) -> Option<Wait> {
        match self.common.waiting_for_cq {
            Some((cq, since)) => Some(Wait {
                reason: WaitingFor::CqRoom(Cq(shared.cqs.handle(cq))),
                waited: now.since(since),
                retries_left: None,
                next_retry: None,
                obstacle: None,
            }),
            None => self.requester.wait(&self.common, now, congested_since),
        }
    }

    pub(crate) fn info(&self) -> Info {
        Info {
            service: self.common.service,
            state: self.common.state,
            attributes: self.attributes(),
            draining: self.requester.is_draining(),
            failure: self.common.failure,
            window: self.requester.window(),
            unfinished_sends: self.requester.unfinished(),
            unfinished_receives: self.responder.unfinished(&self.common),
            counters: *self.common.counters,
        }
    }
}
