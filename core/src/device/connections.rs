//! The connection manager's calls, and its effects on queue pairs.

use super::Device;
use crate::cm::{self, Effect, LocalOptions, Offer, RejectReason, Side, Target, Unmanaged};
use crate::error::require;
use crate::invariant::Expected;
use crate::qp::{Attributes, Failure, State};
use crate::storage::Storage;
use crate::table::Index;
use crate::wire::cm::{IpHeader, PACKET_LEN, packet_header};
use crate::wire::{Packet, Route, Service};
use crate::{Connection, DropReason, Error, Listener, Psn, Qp, Resource};

impl<S: Storage> Device<S> {
    /// Takes requests for `port`, on every address. While `backlog` of them are unanswered, or the
    /// table of connections is full, further REQs are dropped, and their senders retry.
    #[doc(alias = "rdma_listen")]
    pub fn listen(&mut self, port: u16, backlog: u32) -> Result<Listener, Error> {
        self.listen_in((port, false), backlog)
    }

    pub(super) fn listen_in(&mut self, port: (u16, bool), backlog: u32) -> Result<Listener, Error> {
        require(port.0 != 0, "port", "0 is not a port")?;
        require(backlog != 0, "backlog", "at least 1")?;
        self.cm.listen(&mut self.random, port, backlog)
    }

    /// Stops listening. Connections that have been reported are not affected.
    pub fn unlisten(&mut self, listener: Listener) -> Result<(), Error> {
        self.cm.unlisten(self.shared.now, listener)
    }

    /// Asks a listener to connect to `qp`, which must be in INIT. A released connection gives up its
    /// slot for this once its last message has been transmitted.
    #[doc(alias = "rdma_connect", alias = "REQ")]
    pub fn connect(
        &mut self,
        qp: Qp,
        target: &Target,
        offer: &Offer<'_>,
    ) -> Result<Connection, Error> {
        let (service, side) = self.offer(qp, target, offer, cm::MAX_CONNECT_DATA)?;
        let index = self.request((Some(qp), service), target, offer, side)?;
        self.qps.lookup_mut(qp.0)?.1.common.connection = Some(index);
        Ok(Connection(self.cm.connections.handle(index)))
    }

    /// Makes an active CM ID.
    pub(super) fn request(
        &mut self,
        qp: (Option<Qp>, Service),
        target: &Target,
        offer: &Offer<'_>,
        side: (Side, LocalOptions),
    ) -> Result<Index, Error> {
        require(target.cm_retries <= 15, "cm_retries", "at most 15")?;
        let (source, destination) =
            offer.addresses.unwrap_or((target.route.local, target.route.remote));
        require(source.is_ipv4() == destination.is_ipv4(), "addresses", "of one family")?;
        let target = (target, IpHeader::new(source, 0, destination));
        self.cm.connect(self.shared.now, &mut self.random, qp, target, side)
    }

    /// Accepts a request with `qp`, which must be in INIT and is in RTS on return. The peer may
    /// send before [`cm::ConnectionEvent::Established`], so post receives first.
    #[doc(alias = "rdma_accept", alias = "REP")]
    pub fn accept(
        &mut self,
        connection: Connection,
        qp: Qp,
        offer: &Offer<'_>,
    ) -> Result<(), Error> {
        let (index, request) = self.cm.request(connection)?;
        let (target, asked) = (request.target, request.service);
        let (service, side) = self.offer(qp, &target, offer, cm::MAX_ACCEPT_DATA)?;
        require(service == asked, "qp", "the peer asked for another type of queue pair")?;
        self.qps.lookup_mut(qp.0)?.1.common.connection = Some(index);
        self.cm.accept(self.shared.now, index, Some(qp), side);
        self.apply_effects();
        Ok(())
    }

    /// Rejects a request.
    #[doc(alias = "rdma_reject", alias = "REJ")]
    pub fn reject(&mut self, connection: Connection, private_data: &[u8]) -> Result<(), Error> {
        let (index, request) = self.cm.request(connection)?;
        let is_lookup = S::EXTRAS && request.service == Service::Ud;
        let most = if is_lookup { cm::MAX_ANSWER_DATA } else { cm::MAX_REJECT_DATA };
        require(private_data.len() <= most, "private_data", "too long")?;
        self.cm.reject(self.shared.now, index, RejectReason::CONSUMER, private_data);
        Ok(())
    }

    /// Rejects a request as if nothing listened on its port. It is for a host whose listeners are
    /// bound to addresses, when the request is for another.
    pub fn reject_as_no_listener(&mut self, connection: Connection) -> Result<(), Error> {
        let (index, _) = self.cm.request(connection)?;
        self.cm.reject(self.shared.now, index, RejectReason::NO_LISTENER, &[]);
        Ok(())
    }

    /// Forgets a request that the host has no room for just now, and frees `connection`. No REJ is
    /// sent, so the peer retransmits its REQ, which is reported as a new request. It counts as a
    /// drop for [`DropReason::CmNoRoom`].
    ///
    /// Call it as soon as the request is reported. One that has waited for a CM timeout has been
    /// answered with an MRA, after which Linux takes 69 s to retransmit.
    pub fn defer(&mut self, connection: Connection) -> Result<(), Error> {
        let (index, _) = self.cm.request(connection)?;
        self.cm.connections.remove(index);
        self.shared.counters.count_drop(DropReason::CmNoRoom);
        Ok(())
    }

    /// Ends a connection in any state. Its queue pair's work is flushed at once, and
    /// [`cm::ConnectionEvent::Closed`] follows when the peer answers or the retries run out.
    #[doc(alias = "rdma_disconnect", alias = "DREQ")]
    pub fn disconnect(&mut self, connection: Connection) -> Result<(), Error> {
        let (index, _) = self.cm.resolve(connection)?;
        self.cm.disconnect(self.shared.now, index);
        self.apply_effects();
        Ok(())
    }

    /// Closes a connection that waits for its DREP, because the host knows that the peer is gone.
    pub fn skip_drep(&mut self, connection: Connection) -> Result<(), Error> {
        let (index, _) = self.cm.resolve(connection)?;
        self.cm.skip_drep(self.shared.now, index);
        self.apply_effects();
        Ok(())
    }

    /// The UDP payload that would end a connection now, with its ICRC unset, for another process to
    /// send if this one dies. There is none once the connection has closed.
    ///
    /// It is for this project's other crates, and is not part of the stable interface.
    #[doc(hidden)]
    pub fn closing_packet(&self, connection: Connection) -> Option<(Route, [u8; PACKET_LEN])> {
        let (route, message) = self.cm.closing_message(connection)?;
        let mut bytes = [0; PACKET_LEN];
        let header = packet_header(Psn::default())?;
        Packet { header, payload: &message.encode() }.encode(&mut bytes)?;
        Some((route, bytes))
    }

    /// Gives up a connection, and disconnects it if need be. No more events come for it.
    #[doc(alias = "rdma_destroy_id")]
    pub fn release(&mut self, connection: Connection) -> Result<(), Error> {
        let (index, _) = self.cm.resolve(connection)?;
        self.cm.release(self.shared.now, index);
        self.apply_effects();
        Ok(())
    }

    /// A connection's state, and the parameters that the peer has sent.
    pub fn connection_info(&self, connection: Connection) -> Result<cm::Info<'_>, Error> {
        Ok(self.cm.resolve(connection)?.1.info())
    }

    /// Checks everything that could later keep `qp` from starting, and builds our side of the
    /// REQ or REP.
    fn offer(
        &mut self,
        qp: Qp,
        target: &Target,
        offer: &Offer<'_>,
        most_data: usize,
    ) -> Result<(Service, (Side, LocalOptions)), Error> {
        let pair = self.qps.lookup(qp.0)?;
        let common = &pair.common;
        require(common.service::<S>() != Service::Ud, "qp", "a UD queue pair has no connection")?;
        if common.state != State::Init {
            return Err(Error::QpState(common.state));
        }
        if common.connection.is_some() {
            return Err(Error::InUse(Resource::Qp));
        }
        let (service, replay_slots) = (common.service::<S>(), pair.replay_slots());
        let has_srq = common.srq::<S>().is_some();
        let named = Unmanaged {
            number: qp.number(),
            receive_psn: Psn::new(self.random.u32()),
            service,
            has_srq,
        };
        Ok((service, self.side(&named, replay_slots, target, offer, most_data)?))
    }

    /// Checks the values, and builds our side of a message that has room for `most_data`.
    pub(super) fn side(
        &self,
        qp: &Unmanaged,
        replay_slots: usize,
        target: &Target,
        offer: &Offer<'_>,
        most_data: usize,
    ) -> Result<(Side, LocalOptions), Error> {
        require(offer.private_data.len() <= most_data, "private_data", "too long")?;
        let if_reliable = |depth: u8| if qp.service == Service::Rc { depth } else { 0 };
        let values = Attributes {
            route: Some(target.route),
            path_mtu: Some(target.mtu),
            retry_count: Some(target.retry_count),
            rnr_retry: Some(offer.rnr_retry),
            max_dest_rd_atomic: Some(if_reliable(offer.responder_resources)),
            ..Attributes::default()
        };
        values.check_values(self.shared.mtu, replay_slots)?;
        let side = Side {
            id: 0,
            guid: self.cm.guid,
            qpn: qp.number,
            psn: qp.receive_psn,
            qkey: 0,
            responder_resources: if_reliable(offer.responder_resources),
            initiator_depth: if_reliable(offer.initiator_depth),
            rnr_retry: offer.rnr_retry,
            has_srq: qp.has_srq,
            data: cm::copy_private_data(offer.private_data),
        };
        let options = LocalOptions {
            min_rnr_timer: offer.min_rnr_timer,
            report_time_wait: offer.report_time_wait,
            traffic_class: offer.traffic_class,
            ack_timeout: offer.ack_timeout,
        };
        Ok((side, options))
    }

    /// Disconnects a connection whose queue pair has been destroyed or reset.
    pub(super) fn abandon(&mut self, connection: Option<Index>) {
        if let Some(connection) = connection {
            self.cm.disconnect(self.shared.now, connection);
            self.apply_effects();
        }
    }

    pub(super) fn apply_effects(&mut self) {
        while let Some((connection, qp, effect)) = self.cm.next_effect() {
            if self.apply(connection, qp, effect).is_none() && effect == Effect::Start {
                self.cm.disconnect(self.shared.now, connection);
            }
        }
    }

    /// Returns `None` if the queue pair has since been destroyed, reset or stopped.
    fn apply(&mut self, connection: Index, qp: Qp, effect: Effect) -> Option<()> {
        let (index, pair) = self.qps.lookup_mut(qp.0).ok()?;
        pair.common.connection.filter(|owner| *owner == connection)?;
        match effect {
            Effect::Start => {
                let cm_id =
                    self.cm.connections.get(connection).expected("an effect has its CM ID")?;
                for step in cm_id.qp_attributes() {
                    pair.modify(&step, &mut self.shared).ok()?;
                }
            }
            Effect::Stop => {
                pair.common.connection = None;
                pair.stop(Failure::Disconnected);
            }
        }
        self.after_qp_change(index);
        Some(())
    }
}
