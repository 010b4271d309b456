//! Queue pairs: their configuration, states, and explanations of their waits and failures.
//!
//! A queue pair is a requester, which runs the send queue, and a responder, which serves the peer.

mod attributes;
mod common;
mod config;
mod failure;
mod notification;
mod pair;
pub(crate) mod requester;
pub(crate) mod responder;
mod state;
mod wait;

pub use attributes::Attributes;
pub use config::{Capacity, Config, QpStorage};
pub use failure::{Failure, Violation};
pub use responder::resources::replay_slots;
pub use state::{AttributeMask, State, check_transition};
pub use wait::{Wait, WaitingFor};

pub(crate) use common::{Attachments, Common};
pub(crate) use pair::QueuePair;
pub(crate) use {requester::SendSlot, responder::ReplaySlot};

use crate::QpCounters;

/// Something that happened to a queue pair outside any work request. The values are
/// `enum ibv_event_type`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum QpEvent {
    /// It failed for a local reason that no completion could report.
    Fatal = 1,
    /// It failed on an invalid request from the peer.
    RequestError = 2,
    /// It failed on the peer's access to memory that its R_Key does not allow.
    AccessError = 3,
    /// The first packet arrived while it was in RTR.
    #[doc(alias = "IBV_EVENT_COMM_EST")]
    Established = 4,
    /// In SQD, the sends that had started have finished.
    Drained = 5,
    /// It has failed, and will take no more receives from its shared queue.
    #[doc(alias = "IBV_EVENT_QP_LAST_WQE_REACHED")]
    LastReceive = 16,
}

impl QpEvent {
    /// The event's bit in a set of events. The values differ in their low three bits.
    fn bit(self) -> u8 {
        1 << (self as u8 & 7)
    }
}

/// A queue pair's present state.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Info {
    /// Its type.
    pub service: crate::wire::Service,
    /// Its state.
    pub state: State,
    /// Its attributes. The PSNs are the next to send and to receive.
    pub attributes: Attributes,
    /// Whether it is in SQD with sends still to finish.
    pub draining: bool,
    /// Why it is in the error state or SQE.
    pub failure: Option<Failure>,
    /// How many packets it may have unacknowledged, by its own window and its path's.
    pub window: u32,
    /// How many of its latest sends have not finished.
    pub unfinished_sends: usize,
    /// How many of its latest receives have not, apart from those of a shared queue.
    pub unfinished_receives: usize,
    /// Its totals.
    pub counters: QpCounters,
}
