//! The responder: checks the PSNs of the peer's requests, and decides which ACK or NAK is due.
//!
//! Comments cite the function of Linux's Soft-RoCE driver (rxe) that shows each rule.

mod execute;
mod invariants;
mod receive_wqes;
pub(crate) mod resources;
mod transmit;
mod unreliable;

pub use resources::ReplaySlot;

use super::attributes::assign;
use super::{Attributes, Common, Failure, QpEvent};
use crate::batch::Batch;
use crate::counters::tally;
use crate::shared::Shared;
use crate::storage::Storage;
use crate::wire::{Envelope, Header, Kind, Nak, Service};
use crate::{Access, DropReason, Error, Memory, Psn, ReceiveStorage, RnrTimer, Sge};
use core::cmp::Ordering;
use core::mem::take;
use execute::{Incoming, Rejection};

/// The ACK or NAK to send next. One is enough, because each acknowledges all the packets before it.
#[derive(Clone, Copy, PartialEq, Hash)]
enum PendingAck {
    Ack,
    SequenceNak,
    RnrNak,
    FatalNak,
}

/// The NAK for the expected PSN that has been sent or is pending.
#[derive(Clone, Copy, PartialEq, Hash)]
enum SentNak {
    None,
    Sequence,
    /// The requester will retransmit all later packets, so the reorder buffer keeps none. A packet that
    /// did not fit in it would get a sequence NAK, and cost a transport retry although nothing was lost.
    Rnr,
}

pub(super) struct Responder<S: Storage> {
    receives: receive_wqes::ReceiveWqes<S>,
    resources: resources::Resources<S>,
    /// The expected PSN.
    expected: Psn,
    /// The last SEND or WRITE packet that was executed, which is the only PSN that a plain ACK
    /// carries. Given a READ's PSN, rxe's `rxe_completer` would complete that READ without its data.
    last_data: Option<Psn>,
    msn: u32,
    incoming: Incoming,
    pending_ack: Option<PendingAck>,
    /// Once the expected PSN has had a NAK, later packets get no sequence NAK (rxe: `sent_psn_nak`).
    nak_sent: SentNak,
    /// The request on which the queue pair failed, and its NAK. The responder goes on answering
    /// duplicates up to it, so that a lost response or NAK does not become a retry error at the
    /// requester.
    fatal_nak: Option<(Psn, Nak)>,
    min_rnr_timer: RnrTimer,
}

snapshot!(Responder<S> {
    state: receives, resources, expected, last_data, msn, incoming, pending_ack, nak_sent,
        fatal_nak, min_rnr_timer;
});

impl<S: Storage> Responder<S> {
    pub fn new(receives: ReceiveStorage<S>, resources: S::Slice<ReplaySlot>) -> Self {
        Self {
            receives: receive_wqes::ReceiveWqes::new(receives),
            resources: resources::Resources::new(resources),
            expected: Psn::default(),
            last_data: None,
            msn: 0,
            incoming: Incoming::None,
            pending_ack: None,
            nak_sent: SentNak::None,
            fatal_nak: None,
            min_rnr_timer: RnrTimer::default(),
        }
    }

    pub fn take_storage(
        &mut self,
        qp: &Common,
        shared: &mut Shared<S>,
    ) -> (ReceiveStorage<S>, S::Slice<ReplaySlot>) {
        self.receives.return_current(qp, shared);
        shared.reorder.forget_all_of(qp.handle.number());
        (take(&mut self.receives.own.storage), take(&mut self.resources.slots))
    }

    pub fn configure(&mut self, new: &Attributes) {
        assign(&mut self.expected, new.receive_psn);
        assign(&mut self.resources.max_dest_rd_atomic, new.max_dest_rd_atomic);
        assign(&mut self.min_rnr_timer, new.min_rnr_timer);
    }

    pub fn describe(&self, attributes: &mut Attributes) {
        attributes.receive_psn = Some(self.expected);
        attributes.max_dest_rd_atomic = Some(self.resources.max_dest_rd_atomic);
        attributes.min_rnr_timer = Some(self.min_rnr_timer);
    }

    pub fn unfinished(&self, qp: &Common) -> usize {
        let is_filling = self.receives.has_current() && qp.srq::<S>().is_none();
        (self.receives.own.posted() as usize).saturating_add(is_filling.into())
    }

    pub fn replay_slots(&self) -> usize {
        self.resources.slots.len()
    }

    pub fn post(&mut self, id: u64, sges: &[Sge]) -> Result<(), Error> {
        self.receives.own.post(id, sges)
    }

    /// Drops the READ and atomic responses that are pending. A pending ACK is still sent, because
    /// its message was delivered.
    pub fn stop(&mut self) {
        self.resources.clear();
    }

    /// Whether [`Self::retire_wqes`] has anything to do in RTS.
    pub fn has_wqes_to_retire(&self) -> bool {
        self.receives.has_finished()
    }

    /// Moves a finished receive WQE to the CQ, and flushes the rest if the state requires it.
    pub fn retire_wqes(&mut self, qp: &mut Common, shared: &mut Shared<S>) {
        self.stop_if_failed_elsewhere(qp);
        self.receives.retire(qp, shared);
    }

    /// The requester or a CQ overflow may have failed the queue pair.
    fn stop_if_failed_elsewhere(&mut self, qp: &Common) {
        if !qp.state.serves_requests() && self.fatal_nak.is_none() {
            self.stop();
        }
    }

    /// Returns how many of the batch's first packets were taken, or the reason to drop the first.
    pub fn on_request<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        envelope: &Envelope,
        batch: &Batch<'_>,
    ) -> Result<u32, DropReason> {
        let header = &batch.header;
        if let Some((refused, _)) = self.fatal_nak {
            self.pending_ack = Some(PendingAck::FatalNak);
            if header.psn.distance_from(refused) >= 0 {
                return Err(DropReason::Refused);
            }
        } else if !qp.state.serves_requests() {
            return Err(DropReason::WrongState);
        }
        // The three cases for RC are those of rxe's `check_psn`.
        let ahead = header.psn.distance_from(self.expected);
        match (qp.service::<S>(), ahead.cmp(&0)) {
            (Service::Ud, _) => self.on_ud(qp, shared, memory, envelope, batch).map(|()| 1),
            (Service::Uc, _) => self.on_uc(qp, shared, memory, batch),
            (Service::Rc, Ordering::Equal) if shared.reorder.has_packets() => {
                self.on_expected_beside_kept(qp, shared, memory, batch)
            }
            (Service::Rc, Ordering::Equal) => self.on_expected(qp, shared, memory, batch),
            (Service::Rc, Ordering::Less) => self.on_duplicate(qp, header).map(|()| 1),
            (Service::Rc, Ordering::Greater) => {
                self.report_gap();
                let reorder = Some(&mut shared.reorder)
                    .filter(|reorder| reorder.is_lent() && self.nak_sent != SentNak::Rnr);
                let kept = reorder.and_then(|it| it.keep(header, batch.payload, ahead as u32));
                kept.map(|()| 1).ok_or(DropReason::OutOfSequence)
            }
        }
    }

    fn report_gap(&mut self) {
        if self.nak_sent == SentNak::None {
            self.nak_sent = SentNak::Sequence;
            self.pending_ack = Some(PendingAck::SequenceNak);
        }
    }

    /// Executes the batch up to the first PSN that is in the reorder buffer. If its packets had arrived
    /// one at a time, the buffer's copy would be executed, and the batch's would be a duplicate.
    #[cold]
    fn on_expected_beside_kept<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        batch: &Batch<'_>,
    ) -> Result<u32, DropReason> {
        let (number, header) = (qp.handle.number(), &batch.header);
        let is_kept = |nth: &u32| shared.reorder.find(number, header.psn.plus(*nth)).is_some();
        let batch = (1..batch.packets()).find(is_kept).map_or(*batch, |nth| batch.first(nth));
        let executed = self.on_expected(qp, shared, memory, &batch);
        if executed.is_ok() {
            self.execute_kept(qp, shared, memory, header);
        }
        if self.nak_sent == SentNak::Rnr {
            shared.reorder.forget_all_of(number);
        }
        executed
    }

    /// A batch that starts with `header` has just been executed. Executes the packets that had overtaken it.
    fn execute_kept<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        header: &Header,
    ) {
        let number = qp.handle.number();
        let (mut first, end_of_batch) = (header.psn, self.expected);
        let mut reorder = take(&mut shared.reorder);
        loop {
            reorder.forget_range(number, first, self.expected);
            first = self.expected;
            // A finished receive has to leave for its CQ before the next message takes one.
            self.retire_wqes(qp, shared);
            let packet = reorder.take(number, first).filter(|_| qp.state.serves_requests());
            let Some(batch) = packet.map(Batch::single) else { break };
            if self.on_expected(qp, shared, memory, &batch).is_err() {
                break;
            }
        }
        // After a selective repeat, the requester's window may let it send nothing that would show the next
        // gap. But during go-back-N the missing packets are on their way, and a NAK would only restart that.
        let was_repair = header.ack_request && self.expected != end_of_batch;
        if was_repair && qp.state.serves_requests() && reorder.has_any_of(number) {
            self.report_gap();
        }
        shared.reorder = reorder;
    }

    fn on_expected<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &mut Shared<S>,
        memory: &mut M,
        batch: &Batch<'_>,
    ) -> Result<u32, DropReason> {
        let header = &batch.header;
        match self.execute(qp, shared, memory, batch) {
            Ok(packets) => {
                // A NAK that is still pending is now out of date, but the packets that it would
                // have acknowledged still need an ACK. A READ or atomic response serves as one.
                let ack_due = self.pending_ack.is_some() || header.ack_request;
                let is_data = matches!(header.opcode.kind(), Kind::Send | Kind::Write);
                self.pending_ack = (ack_due && is_data).then_some(PendingAck::Ack);
                self.nak_sent = SentNak::None;
                Ok(packets)
            }
            Err(Rejection::NoReceive) => {
                self.pending_ack = Some(PendingAck::RnrNak);
                self.nak_sent = SentNak::Rnr;
                Err(DropReason::NoReceive)
            }
            Err(Rejection::Fatal(failure)) => {
                self.fail(qp, header.psn, failure);
                Err(DropReason::Refused)
            }
        }
    }

    /// Answers a duplicate request as rxe's `duplicate_request` does. A SEND or WRITE is only
    /// acknowledged, an atomic gets its saved result, and a READ is read again.
    fn on_duplicate(&mut self, qp: &mut Common, header: &Header) -> Result<(), DropReason> {
        tally(&mut qp.counters.duplicates);
        match header.opcode.kind() {
            Kind::ReadRequest if qp.access.contains(Access::REMOTE_READ) => {
                let (read, packets) = execute::read_response(header, qp.mtu);
                self.resources.replay(header.psn, packets, Some(read))
            }
            Kind::CompareSwap | Kind::FetchAdd => self.resources.replay(header.psn, 1, None),
            Kind::AtomicWrite | Kind::Flush if S::EXTRAS => {
                self.resources.replay(header.psn, 1, Some(execute::empty_response(header)))
            }
            Kind::Send | Kind::Write => self.last_data.map(|_| {
                self.pending_ack.get_or_insert(PendingAck::Ack);
            }),
            _ => None,
        }
        .ok_or(DropReason::Stale)
    }

    /// Fails the queue pair on the request at `psn`, and schedules the NAK.
    fn fail(&mut self, qp: &mut Common, psn: Psn, failure: Failure) {
        let nak = failure.nak();
        self.fatal_nak = Some((psn, nak));
        self.pending_ack = Some(PendingAck::FatalNak);
        self.receives.fail_current(failure.status());
        match (failure, nak) {
            // The receive's completion reports these, so no asynchronous event is raised.
            (Failure::ReceiveTooSmall(_) | Failure::ReceiveMemory(_), _) => {}
            (_, Nak::RemoteAccess) => qp.raise(QpEvent::AccessError),
            (_, Nak::InvalidRequest) => qp.raise(QpEvent::RequestError),
            _ => qp.raise(QpEvent::Fatal),
        }
        qp.fail(failure);
    }
}
