//! Lookups: service ID resolution (SIDR), by which rdma_cm's UDP port space finds a UD queue pair.
//!
//! A lookup is a CM ID of the service UD, so it has a connection's timers, backlog and time-wait. Its
//! SIDR_REQ stands in for the REQ. The SIDR_REP stands in for the REJ, since either ends the exchange and
//! is repeated for a duplicate request. No other message is sent.

use super::id::{Outgoing, copy_private_data};
use super::{CmId, End, RejectReason, Side};
use crate::wire::cm::*;
use zerocopy::FromZeros;

/// The most private data in a lookup (SIDR_REQ), after rdma_cm's IP header.
pub const MAX_LOOKUP_DATA: usize = 180;
/// The most private data in its answer (SIDR_REP), or in its rejection.
pub const MAX_ANSWER_DATA: usize = 136;
/// The Q_Key that rdma_cm gives to the queue pairs and multicast groups of its UDP port space.
#[doc(alias = "RDMA_UDP_QKEY")]
pub const UDP_QKEY: u32 = 0x0123_4567;

/// The "reason" of a SIDR_REP that has the answer.
const ANSWER: RejectReason = RejectReason(0);
// The statuses of a SIDR_REP, as in `enum ib_cm_sidr_status`.
const SUCCESS: u32 = 0;
const UNSUPPORTED: u32 = 1;
const REJECT: u32 = 2;

/// The SIDR_REP for the request `id`.
pub(super) fn reply(transaction: u64, id: u32, reason: RejectReason, body: SidrRep) -> Message {
    let status = match reason {
        ANSWER => SUCCESS,
        RejectReason::NO_LISTENER => UNSUPPORTED,
        _ => REJECT,
    };
    Message::new(transaction, id, status << 24, Body::SidrRep(body))
}

impl CmId {
    pub(super) fn answer(&mut self, own: Side) {
        (self.own.qpn, self.own.qkey) = (own.qpn, own.qkey);
        self.reject(End::Answered, ANSWER, own.data);
    }

    pub(super) fn on_sidr_rep(&mut self, ids: &Ids, reply: &SidrRep) {
        (self.peer.qpn, self.peer.qkey) = (reply.qpn.qpn(), reply.qkey.get());
        self.peer.data = copy_private_data(&reply.private_data);
        let end = match ids.recipient.get() >> 24 {
            SUCCESS => End::Answered,
            UNSUPPORTED => End::Rejected(RejectReason::NO_LISTENER),
            REJECT => End::Rejected(RejectReason::CONSUMER),
            _ => End::Rejected(RejectReason::NO_RESOURCES),
        };
        self.close(end, None);
    }

    /// What a lookup sends where a connection would send `outgoing`.
    pub(super) fn lookup_message(&self, outgoing: Outgoing) -> Option<Message> {
        let service_id = (UDP_PORT_SPACE | u64::from(self.target.port)).into();
        match outgoing {
            Outgoing::Req => {
                let mut request =
                    SidrReq { service_id, ip: self.ip, private_data: private_data(&self.own.data) };
                request.ip.source_port = self.target.source_port.into();
                Some(Message::new(
                    self.transaction,
                    self.own.id,
                    0xFFFF << 16,
                    Body::SidrReq(request),
                ))
            }
            Outgoing::Rej(reason) if self.listener.is_some() => {
                let mut body = SidrRep::new_zeroed();
                body.qpn = Field24::new(self.own.qpn.value(), 0);
                body.service_id = service_id;
                body.qkey = self.own.qkey.into();
                body.private_data = private_data(&self.own.data);
                Some(reply(self.transaction, self.peer.id, reason, body))
            }
            _ => None,
        }
    }
}
