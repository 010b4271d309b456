//! What holds for the responder between any two calls on the device.

use super::execute::Incoming;
use super::resources::{Resources, Response};
use super::{PendingAck, Responder, SentNak};
use crate::Mtu;
use crate::qp::{Common, State};
use crate::storage::Storage;
use crate::wire::Service;

impl<S: Storage> Responder<S> {
    pub fn check_invariants(&self, qp: &Common) {
        let failed = qp.state == State::Error;
        let ack_has_cause = self.pending_ack.is_none_or(|ack| match ack {
            PendingAck::Ack => self.last_data.is_some(),
            PendingAck::SequenceNak => self.nak_sent == SentNak::Sequence,
            PendingAck::RnrNak => self.nak_sent == SentNak::Rnr,
            PendingAck::FatalNak => self.fatal_nak.is_some(),
        });
        debug_assert!(ack_has_cause, "a pending ACK or NAK has a PSN to carry");
        debug_assert!(self.fatal_nak.is_none() || failed, "a fatal NAK fails the queue pair");
        debug_assert!(
            qp.service == Service::Rc || self.pending_ack.is_none() && self.resources.len == 0,
            "UC and UD send no responses"
        );
        debug_assert!(
            !failed || self.fatal_nak.is_some() || self.resources.len == 0,
            "a queue pair that was stopped reads no memory"
        );
        match self.incoming {
            Incoming::None => {}
            Incoming::Send { .. } => debug_assert!(
                failed || self.receives.has_current() && !self.receives.has_finished(),
                "a SEND in progress has a receive WQE"
            ),
            Incoming::Write { remaining, length, .. } => debug_assert!(
                (1..length).contains(&remaining),
                "a WRITE in progress has stored some bytes, and expects more"
            ),
        }
        debug_assert!(
            !self.receives.has_finished()
                || self.receives.has_current() && qp.waiting_for_cq.is_some(),
            "only a full CQ keeps a finished receive WQE"
        );
        debug_assert!(
            !failed || self.receives.own.posted() == 0 || qp.waiting_for_cq.is_some(),
            "the error state flushes every receive WQE"
        );
        self.resources.check_invariants(qp.mtu, failed);
    }
}

impl<S: Storage> Resources<S> {
    pub(crate) fn check_invariants(&self, mtu: Mtu, failed: bool) {
        debug_assert!(
            self.first_pending <= self.len && usize::from(self.len) <= self.capacity(),
            "first_pending <= len <= capacity"
        );
        for (nth, resource) in (0..self.len).filter_map(|nth| Some((nth, self.get(nth)?))) {
            let Some(response) = resource.pending else {
                debug_assert!(resource.answered || failed, "every READ and atomic gets a response");
                continue;
            };
            debug_assert!(nth >= self.first_pending, "no pending response is passed over");
            let psns = match response {
                Response::Read { remaining, .. } => mtu.packets(remaining),
                Response::Atomic { .. } => 1,
            };
            debug_assert!(
                resource.covers(response.psn(), psns),
                "a response stays within its request's PSNs"
            );
        }
    }
}
