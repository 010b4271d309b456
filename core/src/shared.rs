//! What all the queue pairs of a device share.

use crate::cq::{CompletionQueue, Unqueued};
use crate::invariant::Expected;
use crate::memory::Keys;
use crate::receive_queue::SharedQueue;
use crate::reorder::ReorderBuffer;
use crate::storage::Storage;
use crate::table::{Index, Queue, Table};
use crate::{Completion, DeviceCounters, Instant, Mtu};

pub(crate) struct Shared<S: Storage> {
    /// The latest time that the host has passed in.
    pub now: Instant,
    pub keys: Keys<S>,
    pub cqs: Table<S, CompletionQueue<S>>,
    pub srqs: Table<S, SharedQueue<S>>,
    pub counters: DeviceCounters,
    /// The largest path MTU that the link carries.
    pub mtu: Mtu,
    pub window_bytes: u32,
    pub tail_loss_probe: bool,
    pub offload: bool,
    pub unlimited_retries: bool,
    pub reorder: ReorderBuffer<S>,
}

snapshot!(Shared<S> {
    state: now, keys, cqs, srqs, mtu, window_bytes, tail_loss_probe, offload, unlimited_retries,
        reorder;
    unhashed: counters;
});

impl<S: Storage> Shared<S> {
    pub fn complete(&mut self, cq: Index, completion: &Completion) -> Result<(), Unqueued> {
        let queue = self.cqs.get_mut(cq).expected("a CQ outlives its QPs").ok_or(Unqueued::Lost)?;
        let result = queue.push(completion);
        if queue.has_event() {
            self.cqs.enqueue(Queue::Events, cq);
        }
        result
    }
}
