//! The CM ID: the state machine of one connection.

use super::{ConnectionEvent, End, Info, MAX_ACCEPT_DATA, RejectReason, State, Target};
use crate::invariant::Expected;
use crate::qp::{self, Attributes};
use crate::table::Entry;
use crate::wire::Service;
use crate::wire::cm::IpHeader;
use crate::{Instant, Listener, Obstacle, Psn, Qp, Qpn, Resource, RnrTimer, Timeout};
use core::mem::take;

/// How long an application, ours or the peer's, may take to answer a REQ: 68.7 s. It is what
/// rdma_cm puts in an MRA (`CMA_CM_MRA_SETTING`).
pub(super) const SERVICE_TIMEOUT: Timeout = Timeout::from_bits(24);

pub(crate) type PrivateData = heapless::Vec<u8, MAX_ACCEPT_DATA>;

/// Copies the private data of a REQ, REP or REJ. A REP's is the longest.
pub(crate) fn copy_private_data(data: &[u8]) -> PrivateData {
    let copy = PrivateData::from_slice(data).ok();
    copy.expected("private data is no longer than a REP's field").unwrap_or_default()
}

/// Keeps a timeout between 1 ms and 4.3 s, so that a peer can make us neither flood it nor keep a
/// dead connection for hours. Code 0 means "no timeout", and so becomes the longest.
pub(super) fn bounded(timeout: Timeout) -> Timeout {
    let longest = Timeout::from_bits(20);
    if timeout.code() == 0 { longest } else { timeout.max(Timeout::from_bits(8)).min(longest) }
}

/// What one side puts in its REQ or REP.
#[derive(Clone, Default, Hash)]
pub(crate) struct Side {
    /// Its communication ID.
    pub id: u32,
    pub guid: u64,
    pub qpn: Qpn,
    /// The first PSN that this side expects to *receive*: `cm_req_handler` and `cm_rep_handler`
    /// take the peer's starting PSN for their send queue.
    pub psn: Psn,
    /// For the answer to a lookup.
    pub qkey: u32,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    /// For the other side's queue pair to use.
    pub rnr_retry: u8,
    pub has_srq: bool,
    pub data: PrivateData,
}

/// The parts of an [`super::Offer`] that are not in a [`Side`].
#[derive(Clone, Copy, Default, Hash)]
pub(crate) struct LocalOptions {
    pub min_rnr_timer: RnrTimer,
    /// It is cleared once the event has been raised, or can no longer be.
    pub report_time_wait: bool,
    pub traffic_class: Option<u8>,
    pub ack_timeout: Option<Timeout>,
}

/// The message that is due to be sent.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Outgoing {
    Req,
    Mra,
    Rej(RejectReason),
    Rep,
    Rtu,
    Dreq,
    Drep,
}

/// The transition that the connection's queue pair has to make.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Effect {
    /// From INIT to RTS.
    Start,
    /// To the error state.
    Stop,
}

/// The state of one connection.
#[derive(Clone, Hash)]
pub struct CmId {
    pub(crate) state: State,
    pub(crate) target: Target,
    /// The IP header of the REQ, whichever side sent it.
    pub(super) ip: IpHeader,
    pub(crate) service: Service,
    pub(crate) qp: Option<Qp>,
    pub(super) options: LocalOptions,
    /// Set on the passive side.
    pub(super) listener: Option<Listener>,
    pub(super) transaction: u64,
    pub(super) own: Side,
    pub(super) peer: Side,
    pub(super) outgoing: Option<Outgoing>,
    /// In the state `Accepted`: the REP has been transmitted at least once.
    pub(super) rep_sent: bool,
    pub(super) effect: Option<Effect>,
    /// The reason in our REJ, kept to answer a duplicate REQ.
    pub(super) rejection: Option<RejectReason>,
    /// When to retransmit, to give up on the application, or to leave time-wait.
    pub(super) deadline: Option<Instant>,
    /// An MRA has said that the peer is busy. Until then, a retransmission uses up no retry.
    pub(super) mra_until: Option<Instant>,
    pub(super) retries_left: u8,
    /// See [`Info::obstacle`].
    pub(super) obstacle: Option<Obstacle>,
    pub(super) end: End,
    /// See [`Info::disconnected`].
    pub(super) disconnected: bool,
    /// The application has released it. The slot is freed when time-wait ends.
    pub(super) released: bool,
    pub(super) unreported: Unreported,
}

/// The events that the application has yet to poll.
#[derive(Clone, Default, PartialEq, Hash)]
pub(super) struct Unreported {
    /// `Requested` on the passive side, and `Responded` on the active.
    pub requested: bool,
    pub established: bool,
    pub closed: bool,
    pub time_wait_exit: bool,
}

impl Entry for CmId {
    const RESOURCE: Resource = Resource::Connection;
    const ID_MASK: u32 = u32::MAX;
    const IS_ADDRESSED: bool = true;
}

impl CmId {
    /// A passive CM ID for a REQ that came to `listener`, or without one, an active CM ID.
    pub(super) fn new(
        target: Target,
        ip: IpHeader,
        service: Service,
        listener: Option<Listener>,
        now: Instant,
    ) -> Self {
        let passive = listener.is_some();
        Self {
            state: if passive { State::Requested } else { State::Connecting },
            target,
            ip,
            service,
            qp: None,
            options: LocalOptions::default(),
            listener,
            transaction: 0,
            own: Side::default(),
            peer: Side::default(),
            outgoing: (!passive).then_some(Outgoing::Req),
            rep_sent: false,
            effect: None,
            rejection: None,
            deadline: passive.then_some(now.after(SERVICE_TIMEOUT.nanos())),
            mra_until: None,
            retries_left: target.cm_retries,
            obstacle: None,
            end: End::Local,
            disconnected: false,
            released: false,
            unreported: Unreported { requested: passive, ..Unreported::default() },
        }
    }

    fn enter(&mut self, state: State, outgoing: Option<Outgoing>) {
        debug_assert!(self.may_enter(state), "a CM ID goes from {} to {state}", self.state);
        self.state = state;
        self.outgoing = outgoing;
        self.rep_sent = false;
        self.deadline = None;
        self.mra_until = None;
        self.obstacle = None;
        self.retries_left = self.target.cm_retries;
        self.unreported.established |= state == State::Established;
        self.unreported.closed |= state == State::Closed;
        if matches!(state, State::Disconnecting | State::Closed) {
            self.effect = Some(Effect::Stop);
        }
    }

    pub(super) fn close(&mut self, end: End, last_message: Option<Outgoing>) {
        self.disconnected = match self.state {
            State::Established | State::Disconnecting => true,
            State::Accepted => !matches!(end, End::Rejected(_) | End::NoAnswer),
            _ => false,
        };
        self.options.report_time_wait &= self.disconnected;
        // If we sent a DREQ, the reason for that stands, however the wait for the DREP ends.
        if self.state != State::Disconnecting {
            self.end = end;
        }
        self.enter(State::Closed, last_message);
    }

    /// Whether both queue pairs may be in RTS.
    pub(super) fn is_live(&self) -> bool {
        matches!(self.state, State::Accepted | State::Established)
    }

    /// Whether it waits for the answer to its REQ or REP.
    pub(super) fn is_setting_up(&self) -> bool {
        matches!(self.state, State::Connecting | State::Accepted)
    }

    pub(super) fn set_options(&mut self, options: LocalOptions) {
        self.options = options;
        if let Some(traffic_class) = options.traffic_class {
            self.target.route.traffic_class = traffic_class;
        }
        self.target.ack_timeout = options.ack_timeout.unwrap_or(self.target.ack_timeout);
    }

    pub(super) fn accept(&mut self, qp: Option<Qp>, mut own: Side) {
        own.responder_resources = own.responder_resources.min(self.peer.initiator_depth);
        own.initiator_depth = own.initiator_depth.min(self.peer.responder_resources);
        self.own = Side { id: self.own.id, ..own };
        self.qp = qp;
        self.effect = Some(Effect::Start);
        self.enter(State::Accepted, Some(Outgoing::Rep));
    }

    pub(super) fn reject(&mut self, end: End, reason: RejectReason, data: PrivateData) {
        self.rejection = Some(reason);
        self.own.data = data;
        self.close(end, Some(Outgoing::Rej(reason)));
    }

    /// Ends the connection with the REJ or DREQ that `cm_destroy_id` sends in each state. Unlike
    /// that, it sends a DREQ after a REP: the peer may be established, and a REJ is not retransmitted.
    pub(super) fn disconnect(&mut self, end: End) {
        match self.state {
            State::Connecting => self.reject(end, RejectReason::TIMEOUT, PrivateData::new()),
            State::Requested | State::Responded => {
                self.reject(end, RejectReason::CONSUMER, PrivateData::new())
            }
            // Without the REP, the peer does not know the communication ID in a DREQ.
            State::Accepted if !self.rep_sent => {
                self.reject(end, RejectReason::CONSUMER, PrivateData::new());
            }
            State::Accepted | State::Established => {
                self.end = end;
                self.enter(State::Disconnecting, Some(Outgoing::Dreq));
            }
            State::Disconnecting | State::Closed => {}
        }
    }

    pub(super) fn release(&mut self) {
        self.disconnect(End::Local);
        self.released = true;
        // A released CM ID has a time-wait of its own, which replaces any that is running.
        if self.state == State::Closed {
            self.deadline = None;
        }
    }

    /// As in `cm_dup_req_handler`, the answer is an MRA while the application decides, and a REJ in
    /// time-wait. We also retransmit the REP at once, where Linux leaves that to its timer.
    pub(super) fn on_duplicate_req(&mut self) {
        self.outgoing = match self.state {
            State::Requested => Some(Outgoing::Mra),
            State::Accepted => Some(Outgoing::Rep),
            State::Closed => Some(Outgoing::Rej(self.rejection.unwrap_or(RejectReason::STALE))),
            _ => self.outgoing,
        };
    }

    pub(super) fn on_rep(&mut self, peer: Side) {
        match self.state {
            State::Connecting => {
                self.peer = peer;
                self.effect = Some(Effect::Start);
                self.enter(State::Established, Some(Outgoing::Rtu));
            }
            // A duplicate REP means that the RTU was lost (`cm_dup_rep_handler`).
            State::Established => self.outgoing = Some(Outgoing::Rtu),
            State::Closed => self.on_duplicate_req(),
            // The DREQ that is being retransmitted answers it.
            State::Disconnecting => {}
            State::Responded => self.outgoing = Some(Outgoing::Mra),
            State::Requested | State::Accepted => impossible!("a REP matched a passive CM ID"),
        }
    }

    /// The first REP for an unmanaged connection. The RTU waits for the application.
    pub(super) fn on_rep_unmanaged(&mut self, now: Instant, peer: Side) {
        self.peer = peer;
        self.enter(State::Responded, None);
        self.deadline = Some(now.after(SERVICE_TIMEOUT.nanos()));
        self.unreported.requested = true;
    }

    /// The application says that its queue pair is ready, or on the passive side that it has had a packet.
    pub(super) fn establish(&mut self) {
        match self.state {
            State::Responded => self.enter(State::Established, Some(Outgoing::Rtu)),
            _ => self.on_rtu(),
        }
    }

    /// An RTU (`cm_rtu_handler`), or the first packet on the queue pair (`cm_establish_handler`),
    /// shows that the peer has our REP.
    pub(super) fn on_rtu(&mut self) {
        if self.state == State::Accepted {
            self.enter(State::Established, None);
        }
    }

    /// As in `cm_mra_handler`, only the first MRA for a REQ or REP extends the wait. We keep
    /// retransmitting meanwhile, so that a lost REJ is repeated.
    pub(super) fn on_mra(&mut self, now: Instant, service_timeout: Timeout) {
        if self.is_setting_up() {
            self.mra_until.get_or_insert(now.after(service_timeout.min(SERVICE_TIMEOUT).nanos()));
        }
    }

    /// A REJ ends a connection in any state, even an established one (`cm_rej_handler`).
    pub(super) fn on_rej(&mut self, reason: RejectReason, data: &[u8]) {
        if self.state != State::Closed {
            self.peer.data = copy_private_data(data);
            self.close(End::Rejected(reason), None);
        }
    }

    /// The DREP has the DREQ's transaction ID, and is sent in time-wait too (`cm_dreq_handler`).
    pub(super) fn on_dreq(&mut self, transaction: u64) {
        self.transaction = transaction;
        if self.state != State::Closed {
            self.close(End::PeerDisconnected, None);
        }
        self.outgoing = Some(Outgoing::Drep);
    }

    /// Only a DREP that we wait for counts (`cm_drep_handler`).
    pub(super) fn on_drep(&mut self) {
        if self.state == State::Disconnecting {
            self.close(End::Local, None);
        }
    }

    pub(crate) fn on_obstacle(&mut self, obstacle: Obstacle) {
        if self.is_setting_up() {
            self.obstacle = Some(obstacle);
        }
    }

    /// The due message has been transmitted. If it needs an answer, this starts its timer.
    pub(super) fn on_sent(&mut self, now: Instant) {
        use Outgoing::*;
        if let Some(Req | Rep | Dreq) = self.outgoing.take() {
            self.rep_sent = self.state == State::Accepted;
            self.deadline.get_or_insert(now.after(self.target.cm_timeout.nanos()));
        }
    }

    /// Starts time-wait, if the CM ID is closed, has sent its last message, and needs one.
    pub(super) fn enter_time_wait(&mut self, now: Instant) {
        if self.state != State::Closed || self.outgoing.is_some() {
            return;
        }
        let wait = if self.released {
            // Keep the slot, so that a retransmitted REQ is not taken for a new one.
            self.target.cm_timeout.nanos() << 1
        } else if self.options.report_time_wait {
            // `cm_enter_timewait` also waits for the path's ACK timeout.
            bounded(self.target.ack_timeout).nanos()
        } else {
            return;
        };
        self.deadline.get_or_insert(now.after(wait));
    }

    pub(super) fn on_timer(&mut self, now: Instant) {
        self.deadline = None;
        match self.state {
            State::Connecting => self.retransmit(now, Outgoing::Req),
            State::Accepted => self.retransmit(now, Outgoing::Rep),
            State::Disconnecting => self.retransmit(now, Outgoing::Dreq),
            State::Requested | State::Responded => self.disconnect(End::Local),
            State::Closed => {
                self.unreported.time_wait_exit = take(&mut self.options.report_time_wait)
            }
            State::Established => impossible!("an established CM ID had a timer"),
        }
    }

    fn retransmit(&mut self, now: Instant, message: Outgoing) {
        let peer_is_busy = self.mra_until.is_some_and(|until| now < until);
        let obstacle = self.obstacle.take();
        match self.retries_left.checked_sub((!peer_is_busy).into()) {
            Some(left) => {
                self.retries_left = left;
                self.outgoing = Some(message);
            }
            // An unanswered DREQ still disconnects (`IB_CM_DREQ_ERROR` in `cma_ib_handler`).
            None if message == Outgoing::Dreq => self.close(End::Local, None),
            None => {
                self.reject(End::NoAnswer, RejectReason::TIMEOUT, PrivateData::new());
                self.obstacle = obstacle;
            }
        }
    }

    pub(super) fn has_event(&self) -> bool {
        !self.released && self.unreported != Unreported::default()
    }

    pub(super) fn take_event(&mut self) -> Option<ConnectionEvent> {
        if self.released {
            None
        } else if take(&mut self.unreported.requested) {
            Some(self.listener.map_or(ConnectionEvent::Responded, ConnectionEvent::Requested))
        } else if take(&mut self.unreported.established) {
            Some(ConnectionEvent::Established)
        } else if take(&mut self.unreported.closed) {
            Some(ConnectionEvent::Closed(self.end))
        } else {
            take(&mut self.unreported.time_wait_exit).then_some(ConnectionEvent::TimeWaitExit)
        }
    }

    /// The two steps that take the queue pair from INIT to RTS.
    pub(crate) fn qp_attributes(&self) -> [Attributes; 2] {
        let (own, peer, target) = (&self.own, &self.peer, &self.target);
        let rc = self.service == Service::Rc;
        let ready_to_receive = Attributes {
            route: Some(target.route),
            path_mtu: Some(target.mtu),
            peer: Some(peer.qpn),
            receive_psn: Some(own.psn),
            max_dest_rd_atomic: rc.then_some(own.responder_resources),
            min_rnr_timer: rc.then_some(self.options.min_rnr_timer),
            ..Attributes::to(qp::State::Rtr)
        };
        let ready_to_send = Attributes {
            send_psn: Some(peer.psn),
            timeout: rc.then_some(target.ack_timeout),
            retry_count: rc.then_some(target.retry_count),
            rnr_retry: rc.then_some(peer.rnr_retry),
            max_rd_atomic: rc.then_some(own.initiator_depth.min(peer.responder_resources)),
            ..Attributes::to(qp::State::Rts)
        };
        [ready_to_receive, ready_to_send]
    }

    pub(crate) fn info(&self) -> Info<'_> {
        Info {
            state: self.state,
            passive: self.listener.is_some(),
            disconnected: self.disconnected,
            end: matches!(self.state, State::Disconnecting | State::Closed).then_some(self.end),
            target: self.target,
            addresses: self.ip.addresses(),
            service: self.service,
            qp: self.qp,
            peer: self.peer.qpn,
            peer_psn: self.peer.psn,
            peer_qkey: self.peer.qkey,
            peer_responder_resources: self.peer.responder_resources,
            peer_initiator_depth: self.peer.initiator_depth,
            peer_rnr_retry: self.peer.rnr_retry,
            peer_has_srq: self.peer.has_srq,
            private_data: &self.peer.data,
            obstacle: self.obstacle,
        }
    }
}
