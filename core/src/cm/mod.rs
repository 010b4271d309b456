//! The connection manager (CM): connects and disconnects queue pairs, as Linux's rdma_cm does.
//!
//! The active side calls [`crate::Device::connect`]. The passive side calls
//! [`crate::Device::listen`], and answers each [`ConnectionEvent::Requested`] with
//! [`crate::Device::accept`], [`crate::Device::reject`] or [`crate::Device::defer`]. Connecting and
//! accepting move a queue pair from INIT to RTS, so receives can be posted first. Every connection
//! ends with [`ConnectionEvent::Closed`], after which [`crate::Device::release`] frees it.
//!
//! A host that moves its queue pair through its states itself uses the calls that take an
//! [`Unmanaged`]. A UD queue pair has no connection, but [`crate::Device::look_up`] finds the one
//! that serves a port.
//!
//! On the wire, a connection is set up by REQ, REP and RTU, refused by REJ, and ended by DREQ and
//! DREP. An MRA asks the peer to wait longer. Functions that the comments cite, such as
//! `cm_req_handler`, are in Linux's `drivers/infiniband/core/cm.c` (ib_cm) and `cma.c` (rdma_cm).

mod id;
mod invariants;
mod lookup;
mod manager;
mod messages;
mod state;

pub(crate) use id::{CmId, Effect, LocalOptions, Side, copy_private_data};
pub(crate) use manager::{Manager, Port};

pub use lookup::{MAX_ANSWER_DATA, MAX_LOOKUP_DATA, UDP_QKEY};
pub use state::State;

use crate::wire::{Route, Service};
use crate::{Listener, Mtu, Obstacle, Psn, Qp, Qpn, RnrTimer, Timeout};
use core::fmt;
use core::net::IpAddr;

/// The most private data in a request (REQ), after rdma_cm's IP header.
pub const MAX_CONNECT_DATA: usize = 56;
/// The most private data in an acceptance (REP).
pub const MAX_ACCEPT_DATA: usize = 196;
/// The most private data in a rejection (REJ).
pub const MAX_REJECT_DATA: usize = 148;

/// What one side offers in its REQ or REP.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "rdma_conn_param")]
pub struct Offer<'a> {
    /// Bytes for the peer's application.
    pub private_data: &'a [u8],
    /// READs and atomics that the peer may have outstanding, at most the responder resources
    /// (replay slots) that the queue pair was given.
    pub responder_resources: u8,
    /// READs and atomics that we want to have outstanding. The peer's offer may lower it.
    pub initiator_depth: u8,
    /// How often the *peer* is to retry after our RNR NAKs: 0 to 6, or 7 for no limit.
    pub rnr_retry: u8,
    /// The wait that our RNR NAKs ask for.
    pub min_rnr_timer: RnrTimer,
    /// Whether to report [`ConnectionEvent::TimeWaitExit`]. It is not sent to the peer.
    pub report_time_wait: bool,
    /// The traffic class of what this side sends, in place of the one in [`Target::route`] or in the
    /// peer's REQ. A REQ carries it to the listener; a REP does not.
    #[doc(alias = "DSCP", alias = "TOS", alias = "RDMA_OPTION_ID_TOS")]
    pub traffic_class: Option<u8>,
    /// For a REQ: the source and destination for rdma_cm's IP header, of one family, if they are not
    /// those of [`Target::route`]. Linux's rdma_cm gives these to the listener's application.
    pub addresses: Option<(IpAddr, IpAddr)>,
    /// The ACK timeout of this side's queue pair, in place of [`Target::ack_timeout`].
    #[doc(alias = "RDMA_OPTION_ID_ACK_TIMEOUT")]
    pub ack_timeout: Option<Timeout>,
}

/// A queue pair that the connection manager only names to the peer. The host takes it to RTS, with the
/// values in [`Info`], and to the error state when the connection closes. It need not be this device's.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "rdma_init_qp_attr")]
pub struct Unmanaged {
    /// Its number.
    pub number: Qpn,
    /// The first PSN that it expects to receive.
    pub receive_psn: Psn,
    /// RC or UC.
    pub service: Service,
    /// Whether it uses a shared receive queue.
    pub has_srq: bool,
}

impl Unmanaged {
    /// An RC queue pair with a receive queue of its own.
    pub const fn new(number: Qpn, receive_psn: Psn) -> Self {
        Self { number, receive_psn, service: Service::Rc, has_srq: false }
    }
}

impl Default for Offer<'_> {
    /// No private data, one READ or atomic each way, and RNR retries 0.64 ms apart without limit.
    fn default() -> Self {
        Self {
            private_data: &[],
            responder_resources: 1,
            initiator_depth: 1,
            rnr_retry: 7,
            min_rnr_timer: RnrTimer::from_bits(12),
            report_time_wait: false,
            traffic_class: None,
            addresses: None,
            ack_timeout: None,
        }
    }
}

/// Where to connect, and the terms that the active side sets for both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Target {
    /// The path to the listener. The REQ carries its traffic class, flow label and hop limit, and
    /// the passive side sends with them too.
    pub route: Route,
    /// The listener's port. These ports are the connection manager's own, not UDP's or TCP's.
    pub port: u16,
    /// The active side's port, which only names it to the listener. 0 draws one at random.
    pub source_port: u16,
    /// The path MTU. It is not negotiated, so it must fit every link on the way.
    pub mtu: Mtu,
    /// The queue pairs' ACK timeout.
    pub ack_timeout: Timeout,
    /// The queue pairs' `retry_count`, 0 to 7. Use 6 at most towards Soft-RoCE, which treats 7 as
    /// unlimited and so would never notice that this side has died.
    pub retry_count: u8,
    /// How long to wait for the answer to a connection manager message.
    #[doc(alias = "cm_response_timeout")]
    pub cm_timeout: Timeout,
    /// How often to repeat such a message, 0 to 15.
    #[doc(alias = "max_cm_retries")]
    pub cm_retries: u8,
}

impl Target {
    /// A target with 7 retries after 537 ms for data, and 7 after 1.07 s for the connection manager.
    pub const fn new(route: Route, port: u16, mtu: Mtu) -> Self {
        Self {
            route,
            port,
            source_port: 0,
            mtu,
            ack_timeout: Timeout::from_bits(17),
            retry_count: 7,
            cm_timeout: Timeout::from_bits(18),
            cm_retries: 7,
        }
    }
}

/// The reason code of a rejection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "REJ", alias = "ib_cm_rej_reason")]
pub struct RejectReason(pub u16);

impl RejectReason {
    /// The peer has no room. We never send it: a REQ that finds no room is dropped, and retried.
    pub const NO_RESOURCES: Self = Self(3);
    /// The sender gave up waiting.
    pub const TIMEOUT: Self = Self(4);
    /// The connection is unknown.
    pub const INVALID_COMM_ID: Self = Self(6);
    /// Nothing listens on the port.
    #[doc(alias = "INVALID_SERVICE_ID")]
    pub const NO_LISTENER: Self = Self(8);
    /// The queue pair type is not offered.
    pub const INVALID_TRANSPORT: Self = Self(9);
    /// The queue pair was part of an earlier connection.
    #[doc(alias = "STALE_CONN")]
    pub const STALE: Self = Self(10);
    /// The addresses in the request are not those of its packet.
    pub const INVALID_GID: Self = Self(12);
    /// The path MTU is too large for the link.
    pub const INVALID_MTU: Self = Self(26);
    /// The application refused.
    #[doc(alias = "CONSUMER_DEFINED")]
    pub const CONSUMER: Self = Self(28);
}

impl fmt::Display for RejectReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match *self {
            Self::NO_RESOURCES => "it has no room for another connection",
            Self::TIMEOUT => "it gave up waiting",
            Self::INVALID_COMM_ID => "it does not know the connection",
            Self::NO_LISTENER => "nothing listens on that port",
            Self::INVALID_TRANSPORT => "it does not offer that type of queue pair",
            Self::STALE => "the queue pair was part of an earlier connection",
            Self::INVALID_GID => "it cannot use the addresses, which NAT would cause",
            Self::INVALID_MTU => "the path MTU is too large for its link",
            Self::CONSUMER => "its application refused",
            _ => "it gave another reason",
        };
        write!(f, "{text} (reason {})", self.0)
    }
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum End {
    /// The peer rejected it. [`Info::private_data`] has the data of its REJ.
    #[error("rejected by the peer: {0}")]
    #[doc(alias = "RDMA_CM_EVENT_REJECTED")]
    Rejected(RejectReason),
    /// No answer arrived while it was being set up. If there is an [`Info::obstacle`], that is the
    /// cause to report. Otherwise the peer is unreachable, or had no room for any of the REQs.
    #[error("no answer from the peer")]
    #[doc(alias = "RDMA_CM_EVENT_UNREACHABLE")]
    NoAnswer,
    /// The peer disconnected.
    #[error("the peer disconnected")]
    #[doc(alias = "DREQ")]
    PeerDisconnected,
    /// We disconnected or rejected, or left a request unanswered for a minute.
    #[error("closed at this end")]
    Local,
    /// The peer has used its queue pair in a new connection, so it no longer has this one.
    #[error("the peer reconnected, leaving this connection stale")]
    Stale,
    /// A lookup has been answered. For the side that asked, [`Info::peer`] and [`Info::peer_qkey`] are
    /// the answer.
    #[error("the lookup was answered")]
    #[doc(alias = "SIDR_REP")]
    Answered,
}

/// What happened to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "rdma_cm_event")]
pub enum ConnectionEvent {
    /// A peer asks this listener to connect.
    #[doc(alias = "RDMA_CM_EVENT_CONNECT_REQUEST", alias = "REQ")]
    Requested(Listener),
    /// Both queue pairs are ready.
    #[doc(alias = "RDMA_CM_EVENT_ESTABLISHED", alias = "RTU")]
    Established,
    /// It is over, and its queue pair is in the error state. No event follows, unless
    /// [`Offer::report_time_wait`] asked for one.
    #[doc(alias = "RDMA_CM_EVENT_DISCONNECTED")]
    Closed(End),
    /// One ACK timeout has passed since a connection was [disconnected](Info::disconnected), so its
    /// packets have left the network and its queue pair can be reused. The wait is kept between
    /// 1 ms and 4.3 s. It is reported only if [`Offer::report_time_wait`] asked for it.
    #[doc(alias = "RDMA_CM_EVENT_TIMEWAIT_EXIT")]
    TimeWaitExit,
    /// The listener has accepted an [`Unmanaged`] connection. Take the queue pair to RTS, and call
    /// [`crate::Device::establish`].
    #[doc(alias = "RDMA_CM_EVENT_CONNECT_RESPONSE")]
    Responded,
}

/// A connection's present state.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[doc(alias = "rdma_cm_id")]
pub struct Info<'a> {
    /// Its state.
    pub state: State,
    /// Whether the peer asked for it, through a listener of ours.
    pub passive: bool,
    /// Whether it has closed by a disconnection, as opposed to an attempt that failed. That is so if
    /// it was established, or if either side disconnected after we had accepted.
    pub disconnected: bool,
    /// Why it has ended or is ending, as in [`ConnectionEvent::Closed`].
    pub end: Option<End>,
    /// The path, both ports and the active side's terms.
    pub target: Target,
    /// The active and the passive side's addresses, as the REQ's IP header names them. Unlike those
    /// of the route, a peer can choose them freely.
    pub addresses: (IpAddr, IpAddr),
    /// The type of its queue pairs. UD marks a lookup.
    pub service: Service,
    /// Our queue pair, once there is one.
    pub qp: Option<Qp>,
    /// The peer's queue pair.
    pub peer: Qpn,
    /// The first PSN that the peer expects to receive.
    pub peer_psn: Psn,
    /// After a lookup: the Q_Key of the peer's queue pair.
    pub peer_qkey: u32,
    /// READs and atomics that the peer can serve at once.
    pub peer_responder_resources: u8,
    /// READs and atomics that the peer wants to have outstanding.
    pub peer_initiator_depth: u8,
    /// How often the peer asks us to retry after its RNR NAKs.
    pub peer_rnr_retry: u8,
    /// Whether the peer's queue pair uses a shared receive queue.
    pub peer_has_srq: bool,
    /// The peer's latest private data. The wire has no length, so it is zero-filled to the limit.
    pub private_data: &'a [u8],
    /// What the host has reported to be losing packets, since the REQ or REP was last retransmitted.
    /// Once the attempt is over, it is kept only for [`End::NoAnswer`].
    pub obstacle: Option<Obstacle>,
}
