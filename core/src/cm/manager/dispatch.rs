//! Finding the CM ID that an incoming message is for, and answering those that match none.

use super::Manager;
use crate::cm::messages::{Rejected, rej};
use crate::cm::{CmId, End, RejectReason, Side, State, Target, copy_private_data, lookup};
use crate::invariant::Bounded;
use crate::random::Random;
use crate::storage::Storage;
use crate::table::Index;
use crate::wire::cm::{Body, Message, Req, SidrRep, SidrReq, TimeoutByte};
use crate::wire::{Route, Service};
use crate::{DropReason, Instant, Mtu};
use zerocopy::FromZeros;

/// The answer to a message that matches no CM ID: a REJ or a SIDR_REP, or else a DREP.
#[derive(Clone, Copy, Hash)]
pub(super) struct Unmatched {
    route: Route,
    transaction: u64,
    sender: u32,
    recipient: u32,
    rejection: Option<(Rejected, RejectReason)>,
    is_lookup: bool,
}

impl Unmatched {
    pub fn message<S: Storage>(&self, guid: u64) -> (Route, Message) {
        let body = match self.rejection {
            Some((_, reason)) if S::EXTRAS && self.is_lookup => {
                return (
                    self.route,
                    lookup::reply(self.transaction, self.recipient, reason, SidrRep::new_zeroed()),
                );
            }
            Some((about, reason)) => rej(about, reason, guid, &[]),
            None => Body::Drep([0; 224]),
        };
        (self.route, Message::new(self.transaction, self.sender, self.recipient, body))
    }
}

/// Whether two routes lead to the same peer. Machines on different links may have the same
/// link-local address, so the zones must agree where both are known.
fn same_peer(a: &Route, b: &Route) -> bool {
    a.remote == b.remote && (a.zone == 0 || b.zone == 0 || a.zone == b.zone)
}

impl<S: Storage> Manager<S> {
    /// Handles a message that arrived along `route`.
    pub fn receive(
        &mut self,
        now: Instant,
        random: &mut Random,
        link: Mtu,
        route: Route,
        message: &Message,
    ) -> Result<(), DropReason> {
        let sender = message.ids.sender.get();
        match (&message.body, self.find_recipient(route, message)) {
            (Body::SidrReq(request), _) if S::EXTRAS => {
                self.on_sidr_req(now, random, (link, route), message, request)?
            }
            (Body::SidrRep(reply), _) if S::EXTRAS => {
                let waits = |c: &CmId| {
                    c.service == Service::Ud
                        && c.state == State::Connecting
                        && same_peer(&c.target.route, &route)
                };
                let index = self
                    .connections
                    .find(sender)
                    .filter(|index| self.connections.get(*index).is_some_and(waits));
                self.update(now, index.ok_or(DropReason::UnknownConnection)?, |cm_id| {
                    cm_id.on_sidr_rep(&message.ids, reply)
                });
            }
            (Body::SidrReq(_) | Body::SidrRep(_), _) => return Err(DropReason::BadCmMessage),
            (Body::Req(request), None) => {
                let route = request.reply_route(route);
                match self.check_req(now, link, route, message, request) {
                    Ok((cm_id, backlog)) => self.admit(now, random, cm_id, backlog)?,
                    Err(reason) => {
                        self.answer_unmatched(route, message, Some((Rejected::Req, reason)))?
                    }
                }
            }
            (Body::Rep(_), None) => {
                self.answer_unmatched(
                    route,
                    message,
                    Some((Rejected::Rep, RejectReason::INVALID_COMM_ID)),
                )?;
            }
            // Our first DREP may have been lost, and the CM ID freed since (`cm_issue_drep`).
            (Body::Dreq(_), None) => self.answer_unmatched(route, message, None)?,
            (_, None) => return Err(DropReason::UnknownConnection),

            (Body::Req(_), Some(index)) => self.update(now, index, CmId::on_duplicate_req),
            (Body::Rep(reply), Some(index)) => self.on_rep(now, index, route, reply.side(sender)),
            (Body::Rtu(_), Some(index)) => self.update(now, index, CmId::on_rtu),
            (Body::Mra(mra), Some(index)) => {
                let service_timeout = TimeoutByte::from_bits(mra.service_timeout).timeout();
                self.update(now, index, |cm_id| cm_id.on_mra(now, service_timeout));
            }
            (Body::Rej(reject), Some(index)) => {
                let reason = RejectReason(reject.reason.get());
                self.update(now, index, |cm_id| cm_id.on_rej(reason, &reject.private_data));
            }
            (Body::Dreq(request), Some(index)) => {
                // A DREQ must also name our queue pair (`cm_dreq_handler`).
                let qpn = self.connections.get(index).map(|cm_id| cm_id.own.qpn);
                if qpn != Some(request.recipient_qpn.qpn()) {
                    return Err(DropReason::UnknownConnection);
                }
                self.update(now, index, |cm_id| {
                    // If the DREQ overtook the REP, we do not have the peer's ID yet.
                    cm_id.peer.id = sender;
                    cm_id.on_dreq(message.header.transaction.get());
                });
            }
            (Body::Drep(_), Some(index)) => self.update(now, index, CmId::on_drep),
        }
        Ok(())
    }

    /// The CM ID that a message is for. The message must come from that connection's peer address.
    fn find_recipient(&self, route: Route, message: &Message) -> Option<Index> {
        let (sender, recipient) = (message.ids.sender.get(), message.ids.recipient.get());
        let on_path = |c: &CmId| {
            (!S::EXTRAS || c.service != Service::Ud)
                && c.target.route.local == route.local
                && same_peer(&c.target.route, &route)
        };
        let requested_by = |guid: u64| {
            let requested =
                |c: &CmId| c.listener.is_some() && (c.peer.id, c.peer.guid) == (sender, guid);
            self.connections.position(|c| requested(c) && on_path(c))
        };
        match &message.body {
            // A duplicate REQ has the same communication ID and GUID (`cm_match_req`).
            Body::Req(request) => return requested_by(request.guid.get()),
            Body::Rej(reject) if recipient == 0 => {
                return requested_by(u64::from_be_bytes(*reject.info.first_chunk()?));
            }
            _ => {}
        }
        let index = self.connections.find(recipient)?;
        let cm_id = self.connections.get(index)?;
        let from_peer = match &message.body {
            _ if cm_id.state == State::Connecting => true,
            Body::Rep(_) if cm_id.listener.is_some() => false,
            // This also ignores a REJ with sender 0 once the peer's ID is known. That can only be a
            // late answer to a duplicate of our REQ.
            _ => sender == cm_id.peer.id,
        };
        (from_peer && on_path(cm_id)).then_some(index)
    }

    /// The CM ID for a new REQ and its listener's backlog, or the reason to reject the REQ.
    fn check_req(
        &mut self,
        now: Instant,
        link: Mtu,
        route: Route,
        message: &Message,
        request: &Req,
    ) -> Result<(CmId, u32), RejectReason> {
        let (listener, backlog) =
            self.listener(request.port(), false).ok_or(RejectReason::NO_LISTENER)?;
        let (target, service) = request.terms(route, link)?;
        let peer = request.side(message.ids.sender.get());
        if self.disconnect_stale(now, route, &peer) {
            return Err(RejectReason::STALE);
        }
        let mut cm_id = CmId::new(target, request.ip, service, Some(listener), now);
        cm_id.peer = peer;
        cm_id.transaction = message.header.transaction.get();
        Ok((cm_id, backlog))
    }

    /// A duplicate has the same ID and address, and gets the same answer once there is one. Linux's
    /// `cm_sidr_req_handler` would report it again.
    fn on_sidr_req(
        &mut self,
        now: Instant,
        random: &mut Random,
        (link, route): (Mtu, Route),
        message: &Message,
        request: &SidrReq,
    ) -> Result<(), DropReason> {
        let (id, transaction) = (message.ids.sender.get(), message.header.transaction.get());
        let is_same = |c: &CmId| {
            c.service == Service::Ud
                && c.listener.is_some()
                && (c.peer.id, c.transaction) == (id, transaction)
                && same_peer(&c.target.route, &route)
        };
        if let Some(index) = self.connections.position(is_same) {
            self.update(now, index, CmId::on_duplicate_req);
            return Ok(());
        }
        let found = request.port().zip(self.listener(request.port(), true));
        let Some((port, (listener, backlog))) = found.filter(|_| request.ip.is_valid()) else {
            return self.answer_unmatched(
                route,
                message,
                Some((Rejected::Req, RejectReason::NO_LISTENER)),
            );
        };
        let target =
            Target { source_port: request.ip.source_port.get(), ..Target::new(route, port, link) };
        let mut cm_id = CmId::new(target, request.ip, Service::Ud, Some(listener), now);
        cm_id.peer = Side { id, data: copy_private_data(&request.private_data), ..Side::default() };
        cm_id.transaction = transaction;
        self.admit(now, random, cm_id, backlog)
    }

    /// Adds a request's CM ID. A full backlog or table may have room by the peer's next retry, so the
    /// REQ is then dropped and not rejected, as on Linux.
    fn admit(
        &mut self,
        now: Instant,
        random: &mut Random,
        cm_id: CmId,
        backlog: u32,
    ) -> Result<(), DropReason> {
        let waits = |c: &CmId| c.listener == cm_id.listener && c.state == State::Requested;
        // `listen` refuses a backlog of 0.
        let last_place = backlog.minus(1) as usize;
        if self.connections.iter().filter(|(_, c)| waits(c)).nth(last_place).is_some() {
            return Err(DropReason::CmNoRoom);
        }
        let index = self.insert(random, cm_id).map_err(|_| DropReason::CmNoRoom)?;
        self.schedule(now, index);
        Ok(())
    }

    fn on_rep(&mut self, now: Instant, index: Index, route: Route, peer: Side) {
        let first = self.connections.get(index).is_some_and(|c| c.state == State::Connecting);
        let stale = first && self.disconnect_stale(now, route, &peer);
        self.update(now, index, |cm_id| {
            if stale {
                cm_id.peer = peer;
                cm_id.reject(End::Stale, RejectReason::STALE, Default::default());
            } else if S::EXTRAS && first && cm_id.qp.is_none() {
                cm_id.on_rep_unmanaged(now, peer);
            } else {
                cm_id.on_rep(peer);
            }
        });
    }

    /// If a live connection already uses the peer's queue pair, it is stale: disconnects it and
    /// returns true. The caller then rejects the new one too, as `cm_match_req` and
    /// `cm_rep_handler` do.
    fn disconnect_stale(&mut self, now: Instant, route: Route, peer: &Side) -> bool {
        let stale = self.connections.position(|c| {
            c.is_live()
                && same_peer(&c.target.route, &route)
                && (c.peer.guid, c.peer.qpn) == (peer.guid, peer.qpn)
        });
        stale.map(|index| self.update(now, index, |cm_id| cm_id.disconnect(End::Stale))).is_some()
    }

    fn answer_unmatched(
        &mut self,
        route: Route,
        message: &Message,
        rejection: Option<(Rejected, RejectReason)>,
    ) -> Result<(), DropReason> {
        let unmatched = Unmatched {
            route,
            transaction: message.header.transaction.get(),
            sender: if let Body::Req(_) = message.body { 0 } else { message.ids.recipient.get() },
            recipient: message.ids.sender.get(),
            rejection,
            is_lookup: S::EXTRAS && matches!(message.body, Body::SidrReq(_)),
        };
        self.unmatched.push(unmatched).map_err(|_| DropReason::CmBusy)
    }
}
