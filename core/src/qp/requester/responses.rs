//! The completer: handles ACKs, NAKs, and the responses to READs and atomics.

use super::queue::Data;
use super::recovery::Recovery;
use super::{Requester, SendSlot, psn};
use crate::batch::Batch;
use crate::congestion::{Next, Signals};
use crate::invariant::Bounded;
use crate::qp::{Common, Failure, Violation};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::wire::{Kind, Nak, Syndrome};
use crate::{Access, DropReason, Memory, Operation, Status};

impl<S: Storage> Requester<S> {
    /// Returns how many of the batch's first packets were taken, or the reason to drop the first.
    pub fn on_response<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &Shared<S>,
        memory: &mut M,
        batch: &Batch<'_>,
    ) -> Result<u32, DropReason> {
        let header = &batch.header;
        if !qp.state.sends() {
            return Err(DropReason::WrongState);
        }
        let Ok(ahead) = u64::try_from(header.psn.distance_from(psn(self.unacked))) else {
            if self.probe.on_duplicate() {
                qp.signal::<S>(Signals::RTT_SAMPLED);
            }
            return Err(DropReason::Stale);
        };
        let sequence = self.unacked.plus(ahead);
        // A response is for a packet that was sent, except that a sequence NAK has the PSN that the
        // responder expects, which may be the first that we have not sent.
        let sequence_nak = header.syndrome == Syndrome::Nak(Nak::Sequence);
        if sequence > self.sent || sequence == self.sent && !sequence_nak {
            return Err(DropReason::Stale);
        }

        qp.signal::<S>(Signals::ANSWERED);
        let answers_probe = self.probe.ends_at(sequence.plus(1));
        // The probe repeated all that was in flight, so no later ACK will show whether it was needed.
        if self.probe.ends_at(self.next) {
            qp.signal::<S>(Signals::PROBE_ANSWERED);
        }
        // Every response acknowledges the packets before its own, and a plain ACK its own too. If it
        // passes a READ or atomic whose data never came, it is an implied NAK (rxe: `check_psn`).
        let plain_ack =
            header.opcode.kind() == Kind::Ack && matches!(header.syndrome, Syndrome::Ack(_));
        let oldest = self.unacked;
        if !self.acknowledge(qp, shared, sequence.plus(plain_ack.into())) {
            self.on_loss(qp);
            return Err(DropReason::OutOfSequence);
        }
        // The responder has got the packet that was retransmitted alone, but not the one after it.
        let repeat_failed = S::CONGESTION_CONTROL
            && self.selective.is_trying()
            && (self.unacked > oldest || !sequence_nak)
            && self.selective.finish(self.unacked != oldest.plus(1));
        // The syndromes are handled as in rxe's `check_ack`.
        let mut packets = 1;
        match header.syndrome {
            Syndrome::Ack(_) if plain_ack => {}
            Syndrome::Ack(_) => match self.store_data(qp, shared, memory, batch) {
                Ok(stored) => packets = stored,
                Err(failure) => self.fail(qp, failure),
            },
            Syndrome::Rnr(wait) => self.on_rnr(qp, shared.now, wait),
            Syndrome::Nak(Nak::Sequence) if sequence == self.sent => {}
            Syndrome::Nak(Nak::Sequence) if repeat_failed => self.on_loss(qp),
            Syndrome::Nak(Nak::Sequence) => self.on_sequence_nak(qp, shared),
            Syndrome::Nak(nak) => self.fail(qp, Failure::Refused(header.psn, nak)),
        }
        // The responder has acknowledged the probe and nothing after it, so the rest was lost.
        if answers_probe && self.unacked > sequence && self.unacked < self.next {
            qp.signal::<S>(Signals::LOST);
            self.go_back_n();
        }
        Ok(packets)
    }

    /// Acknowledges the packets before `end`. Returns false if it stops at a READ or atomic, which
    /// only its own response can complete.
    fn acknowledge(&mut self, qp: &mut Common, shared: &Shared<S>, end: u64) -> bool {
        while self.unacked < end {
            let Some(&wqe) = self.queue.get(self.finished).filter(|wqe| !wqe.operation.is_local())
            else {
                impossible!("every packet that was sent belongs to an unfinished WQE");
                return false;
            };
            if wqe.operation.is_rd_atomic() {
                return false;
            }
            self.on_progress(qp, shared, &wqe, end.min(wqe.end()));
        }
        true
    }

    /// Stores READ data or an atomic's result, which starts at packet `unacked`. Returns how many
    /// packets were stored.
    ///
    /// The opcode's position is not checked. A READ that is retransmitted from its middle gets
    /// Middle and Last from Soft-RoCE (`duplicate_request`), but First from cards.
    fn store_data<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &Shared<S>,
        memory: &mut M,
        batch: &Batch<'_>,
    ) -> Result<u32, Failure> {
        let bad = |violation| Failure::BadResponse(batch.header.psn, violation);
        let (Some(&wqe), Some(Data::Registered(sges))) =
            (self.queue.get(self.finished), self.queue.data(self.finished))
        else {
            return Err(bad(Violation::Order));
        };
        let offset = wqe.offset(self.unacked, qp.mtu);
        let mut cursor = shared.keys.cursor(qp.accessor(), sges, offset, Access::LOCAL_WRITE);
        let part_end = wqe.packet_end(self.unacked);
        let stored = match batch.header.opcode.kind() {
            Kind::ReadResponse
                if matches!(wqe.operation, Operation::Read(_))
                    || S::EXTRAS && wqe.operation.has_empty_response() =>
            {
                if batch.payload.len() != wqe.packet_bytes(self.unacked, qp.mtu) as usize {
                    return Err(bad(Violation::Length));
                }
                // The batch goes on over the packets of this part that have the full MTU.
                let full_packets = wqe.bytes(self.unacked, part_end, qp.mtu) >> qp.mtu.log2();
                batch.store(full_packets, |payload| cursor.scatter(memory, payload))
            }
            Kind::AtomicAck if wqe.operation.is_atomic() => {
                cursor.scatter(memory, &batch.header.operand.to_ne_bytes()).map(|()| 1)
            }
            _ => return Err(bad(Violation::Order)),
        };
        let packets = stored.map_err(Failure::SendMemory)?;
        let end = self.unacked.plus(packets.into());
        // The response frees an `rd_atomic` slot (rxe: `complete_ack`). After go-back-N the request
        // holds none until it is retransmitted, and its first response may arrive before that.
        if end == part_end && self.unacked < self.next {
            self.rd_atomic = self.rd_atomic.minus(1);
        }
        self.on_progress(qp, shared, &wqe, end);
        Ok(packets)
    }

    /// The oldest unfinished WQE, which is `wqe`, is done up to packet `end`.
    pub(super) fn on_progress(
        &mut self,
        qp: &mut Common,
        shared: &Shared<S>,
        wqe: &SendSlot,
        end: u64,
    ) {
        let delivered = wqe.packet_bytes(self.unacked, qp.mtu) as u16;
        qp.largest_delivered = qp.largest_delivered.max(delivered);
        self.window.on_acknowledged(end.minus(self.unacked) as u32);
        if S::CONGESTION_CONTROL && wqe.next() == Next::Read {
            self.reading = self.reading.minus(end.min(self.next).minus(self.unacked) as u16);
        }
        self.unacked = end;
        // The response to an earlier transmission may arrive before the retransmission is sent.
        self.next = self.next.max(end);
        if end == wqe.end() {
            self.finish_wqe(Status::Success);
        }
        self.recovery = Recovery::None;
        self.waiting_since = shared.now;
        self.retry.reload();
        if self.probe.on_progress(end, shared.now) {
            if S::CONGESTION_CONTROL {
                self.selective.on_rtt_sample();
            }
            qp.signal::<S>(Signals::RTT_SAMPLED);
        }
        if self.is_ack_pending() {
            self.start_timers(qp, shared);
        }
    }
}
