//! What the library keeps for each completion queue and queue pair.

use crate::newer::QpCalls;
use crate::object::Object;
use crate::refusal::Refusal;
use nfsrdma_abi::*;
use nfsrdma_core::qp::State;
use nfsrdma_core::wire::Service;
use nfsrdma_core::{Device, Operation, Sge};
use nfsrdma_soft::Heap;
use std::cell::{Cell, UnsafeCell};
use std::ops::Range;
use std::sync::atomic::AtomicBool;

/// Every CQ is an `ibv_cq_ex`, whose first fields are those of `ibv_cq`.
pub type Cq = Object<ibv_cq_ex, Queue>;

pub struct Queue {
    pub handle: nfsrdma_core::Cq,
    /// The address of its completion channel, or 0.
    pub channel: usize,
    /// `ibv_req_notify_cq` has armed it, so a thread that polls it may be about to sleep. It is
    /// only a hint, and guards no data.
    pub armed: AtomicBool,
    /// The completion that `ibv_start_poll` or `ibv_next_poll` last took. The CQ's mutex guards it.
    pub current: Cell<ibv_wc>,
}

/// Every queue pair is an `ibv_qp_ex`, whose first field is an `ibv_qp`.
pub type Qp = Object<QpCalls, Pair>;

pub struct Pair {
    pub handle: nfsrdma_core::Qp,
    pub service: Service,
    pub cqs: [nfsrdma_core::Cq; 2],
    /// The attributes that it was created with, and the capacities that were granted.
    pub init: ibv_qp_init_attr,
    /// The address vector as the program gave it. The device's lock guards it.
    pub vector: Cell<ibv_ah_attr>,
    /// For the `ibv_wr_*` calls, if it has them. The queue pair's mutex guards it.
    pub batch: Option<UnsafeCell<Batch>>,
}

impl Pair {
    /// Removes its completions from both CQs, as a card's driver does on reset and destroy.
    pub fn discard_completions(&self, core: &mut Device<Heap>) {
        self.cqs.into_iter().for_each(|cq| _ = core.discard_completions(cq, self.handle));
    }
}

impl Qp {
    /// Sets `ibv_qp.state`, which the program can read. Call it with the device locked.
    pub fn set_visible_state(&self, state: State) {
        // SAFETY: the pointer is into `self`'s cell. Only this library writes the field, and only
        // with the device locked.
        unsafe { (*self.fields()).base.qp_base.state = state as u32 };
    }
}

/// One work request of a [`Batch`].
pub struct Request {
    pub wr: ibv_send_wr,
    pub operation: Operation,
    /// Its range in [`Batch::sges`], or with `IBV_SEND_INLINE` in [`Batch::bytes`].
    pub part: Range<usize>,
}

/// The work requests between `ibv_wr_start` and `ibv_wr_complete`. The vectors are reused from one
/// batch to the next, and grow no larger than the send queue.
#[derive(Default)]
pub struct Batch {
    pub requests: Vec<Request>,
    pub sges: Vec<Sge>,
    pub bytes: Vec<u8>,
    /// Empty between calls. It keeps the allocation for the core's lists of inline data.
    pub lists: Vec<[&'static [u8]; 1]>,
    /// The first error. The builder calls return nothing, so `ibv_wr_complete` reports it.
    pub refusal: Option<Refusal>,
}
