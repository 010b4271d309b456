//! Writing the responder's packets: READ and atomic responses in the order of their requests, and
//! then the pending ACK or NAK.

use super::resources::Response;
use super::{PendingAck, Responder};
use crate::batch::{BatchWriter, Source};
use crate::counters::tally;
use crate::invariant::{Bounded, Expected};
use crate::qp::{Common, Failure};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::wire::{Extra, Header, Kind, Nak, Opcode, Position, Service, Syndrome};
use crate::{Access, Memory, Psn, Sge};

impl<S: Storage> Responder<S> {
    pub fn may_transmit(&self) -> bool {
        self.pending_ack.is_some() || self.resources.may_have_pending()
    }

    pub fn has_pending_ack(&self) -> bool {
        self.pending_ack == Some(PendingAck::Ack)
    }

    /// Writes the next batch, of at most `allowed` packets, and returns its number of packets, or
    /// `None` if there is none.
    pub fn transmit<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        shared: &mut Shared<S>,
        allowed: u32,
        writer: &mut BatchWriter<'_, '_, M>,
    ) -> Option<u32> {
        // The requester may have failed a WQE earlier in this same call to transmit.
        self.stop_if_failed_elsewhere(qp);
        if allowed == 0 {
            return None;
        }
        let Some((response, resource)) = self.resources.take_pending() else {
            return self.transmit_ack(qp, writer);
        };
        let (psn, from, remaining, starts) = match response {
            Response::Read { psn, from, remaining, starts } => (psn, from, remaining, starts),
            Response::Atomic { psn, original } => {
                resource.answered = true;
                qp.count_resent(shared, resource.on_sent(psn, 1));
                let mut header = header(qp, Kind::AtomicAck, Position::Only, psn, self.msn)?;
                header.operand = original;
                return write_without_payload::<S, M>(qp, &header, writer);
            }
        };

        let len = remaining.min(qp.mtu.bytes());
        let position = Position::new(starts, len == remaining);
        let header = header(qp, Kind::ReadResponse, position, psn, self.msn)?;
        let most = if position == Position::Middle {
            qp.mtu.packets(remaining).minus(1).min(allowed)
        } else {
            1
        };
        // The R_Key is checked again for each batch, as the region may have been deregistered since
        // the request came (rxe: `read_reply`).
        let range = [Sge { address: from.address, length: remaining, key: from.key }];
        let cursor = shared.keys.cursor(qp.accessor(), &range, 0, Access::REMOTE_READ);
        let route = qp.route.as_ref().expected("an RC QP has a route from RTR on")?;
        match writer.write(&header, route, &mut Source::Registered(cursor), len as usize, most) {
            Ok(packets) => {
                qp.count_resent(shared, resource.on_sent(psn, packets));
                if position.ends() {
                    resource.answered = true;
                } else {
                    resource.pending = Some(response.after(packets, qp.mtu));
                }
                Some(packets)
            }
            Err(fault) => {
                let failure = Failure::BadAccess(from.key, fault);
                // This may be a delayed duplicate of a READ that has completed, and whose key has
                // rightly been invalidated since. It gets a NAK, but does not fail the queue pair.
                if resource.answered {
                    return self.write_ack(qp, psn, Syndrome::Nak(failure.nak()), writer);
                }
                self.resources.drop_after_pending();
                self.fail(qp, psn, failure);
                self.transmit_ack(qp, writer)
            }
        }
    }

    fn transmit_ack<M: Memory + ?Sized>(
        &mut self,
        qp: &mut Common,
        writer: &mut BatchWriter<'_, '_, M>,
    ) -> Option<u32> {
        let (psn, syndrome) = match self.pending_ack.take()? {
            PendingAck::Ack => (self.last_data.expected("an ACK follows data")?, Syndrome::ACK),
            PendingAck::SequenceNak => (self.expected, Syndrome::Nak(Nak::Sequence)),
            PendingAck::RnrNak => {
                tally(&mut qp.counters.rnr_naks_sent);
                (self.expected, Syndrome::Rnr(self.min_rnr_timer))
            }
            PendingAck::FatalNak => {
                let (psn, nak) = self.fatal_nak.expected("a fatal NAK is recorded")?;
                (psn, Syndrome::Nak(nak))
            }
        };
        self.write_ack(qp, psn, syndrome, writer)
    }

    fn write_ack<M: Memory + ?Sized>(
        &self,
        qp: &Common,
        psn: Psn,
        syndrome: Syndrome,
        writer: &mut BatchWriter<'_, '_, M>,
    ) -> Option<u32> {
        let mut header = header(qp, Kind::Ack, Position::Only, psn, self.msn)?;
        header.syndrome = syndrome;
        write_without_payload::<S, M>(qp, &header, writer)
    }
}

fn header(qp: &Common, kind: Kind, position: Position, psn: Psn, msn: u32) -> Option<Header> {
    let opcode = Opcode::new(Service::Rc, kind, position, Extra::None);
    let mut header = Header::new(opcode.expected("RC has every response opcode")?, qp.peer, psn);
    header.msn = msn;
    Some(header)
}

fn write_without_payload<S: Storage, M: Memory + ?Sized>(
    qp: &Common,
    header: &Header,
    writer: &mut BatchWriter<'_, '_, M>,
) -> Option<u32> {
    let route = qp.route.as_ref().expected("an RC QP has a route from RTR on")?;
    let written = writer.write(header, route, &mut Source::<S>::Bytes(&[]), 0, 1);
    written.ok().expected("a packet without a payload reads no memory")
}
