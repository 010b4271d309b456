//! Protection domains, keys, completion queues and shared receive queues.

use super::Device;
use crate::cq::CompletionQueue;
use crate::error::require;
use crate::invariant::Expected;
use crate::memory::Domain;
use crate::receive_queue::{ReceiveQueue, SharedQueue};
use crate::storage::{CompletionSlot, Storage, require_extras};
use crate::table::{Index, Queue, RefCount};
use crate::*;
use core::mem::take;

impl<S: Storage> Device<S> {
    /// Makes a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn create_pd(&mut self) -> Result<Pd, Error> {
        Ok(Pd(self.pds.insert(&mut self.random, |_| Domain::default())?.0))
    }

    /// Destroys a domain that has no keys and no queues left.
    pub fn destroy_pd(&mut self, pd: Pd) -> Result<(), Error> {
        let (index, domain) = self.pds.lookup_mut(pd.0)?;
        domain.users.require_none(Resource::Pd)?;
        self.pds.remove(index);
        Ok(())
    }

    pub(super) fn count_pd(&mut self, pd: Index, change: fn(&mut RefCount)) {
        if let Some(domain) = self.pds.get_mut(pd).expected("a PD outlives its users") {
            change(&mut domain.users);
        }
    }

    /// Registers memory, and returns its key.
    #[doc(alias = "ibv_reg_mr")]
    pub fn register(&mut self, pd: Pd, region: Region) -> Result<Key, Error> {
        let pd = self.pds.resolve(pd.0)?;
        let key = self.shared.keys.register(&mut self.random, pd, region)?;
        self.count_pd(pd, RefCount::add);
        Ok(key)
    }

    /// Makes the key of a region to which no window is bound stand for `region` in `pd`, at once.
    #[doc(alias = "ibv_rereg_mr")]
    pub fn reregister(&mut self, key: Key, pd: Pd, region: Region) -> Result<(), Error> {
        let pd = self.pds.resolve(pd.0)?;
        let old = self.shared.keys.reregister(key, pd, region)?;
        self.count_pd(old, RefCount::remove);
        self.count_pd(pd, RefCount::add);
        Ok(())
    }

    /// Makes a memory window, whose key gives no access until [`Operation::Bind`].
    #[doc(alias = "ibv_alloc_mw")]
    pub fn create_window(&mut self, pd: Pd, kind: WindowType) -> Result<Key, Error> {
        require_extras::<S>("window")?;
        let pd = self.pds.resolve(pd.0)?;
        let key = self.shared.keys.create_window(&mut self.random, pd, kind)?;
        self.count_pd(pd, RefCount::add);
        Ok(key)
    }

    /// Destroys a window, or a region to which none is bound. It takes effect at once: the device
    /// never touches the memory again, and work that still needs it fails.
    #[doc(alias = "ibv_dereg_mr")]
    pub fn deregister(&mut self, key: Key) -> Result<(), Error> {
        let pd = self.shared.keys.remove(key)?;
        self.count_pd(pd, RefCount::remove);
        Ok(())
    }

    /// Makes a completion queue. It takes `slots` only if it succeeds.
    pub fn create_cq(
        &mut self,
        slots: &mut S::Slice<CompletionSlot>,
        overflow: Overflow,
    ) -> Result<Cq, Error> {
        require(!slots.is_empty(), "slots", "a completion queue needs at least one")?;
        let make = |_| CompletionQueue::new(take(slots), overflow);
        Ok(Cq(self.shared.cqs.insert(&mut self.random, make)?.0))
    }

    /// Destroys a completion queue that no queue pair uses, and gives its slots back.
    pub fn destroy_cq(&mut self, cq: Cq) -> Result<S::Slice<CompletionSlot>, Error> {
        let (index, queue) = self.shared.cqs.lookup_mut(cq.0)?;
        queue.users.require_none(Resource::Cq)?;
        Ok(self.shared.cqs.remove(index).map(|queue| queue.slots).unwrap_or_default())
    }

    /// Gives a completion queue other slots, which must hold the completions that it has. If it
    /// succeeds, `slots` is left with the old ones.
    pub fn resize_cq(&mut self, cq: Cq, slots: &mut S::Slice<CompletionSlot>) -> Result<(), Error> {
        let (_, queue) = self.shared.cqs.lookup_mut(cq.0)?;
        require(queue.move_to(slots), "slots", "too few for the completions that are queued")?;
        self.retry_waiting_qps();
        Ok(())
    }

    /// Removes the completions of a queue pair that are yet to be polled. Cards do so when it is
    /// reset or destroyed; this device only when asked.
    pub fn discard_completions(&mut self, cq: Cq, qp: Qp) -> Result<(), Error> {
        self.shared.cqs.lookup_mut(cq.0)?.1.discard(qp);
        self.retry_waiting_qps();
        Ok(())
    }

    /// Takes the oldest completion.
    pub fn poll_cq(&mut self, cq: Cq) -> Result<Option<Completion>, Error> {
        let (_, queue) = self.shared.cqs.lookup_mut(cq.0)?;
        let completion = queue.pop();
        if queue.take_qp_waiting() {
            self.retry_waiting_qps();
        }
        Ok(completion)
    }

    /// Lets the queue pairs that wait for room in a CQ try again, each once and in the order that they came.
    fn retry_waiting_qps(&mut self) {
        let last = self.qps.back(Queue::Waiting);
        while let Some(index) = self.qps.dequeue(Queue::Waiting) {
            self.after_qp_change(index);
            if Some(index) == last {
                break;
            }
        }
    }

    /// Asks for one [`Event::Completion`]. Completions that are already queued do not raise it, so
    /// poll once more after this call.
    #[doc(alias = "ibv_req_notify_cq")]
    pub fn notify(&mut self, cq: Cq, notify: Notify) -> Result<(), Error> {
        self.shared.cqs.lookup_mut(cq.0)?.1.arm(notify);
        Ok(())
    }

    /// Makes a shared receive queue. It takes `storage` only if it succeeds.
    pub fn create_srq(&mut self, pd: Pd, storage: &mut ReceiveStorage<S>) -> Result<Srq, Error> {
        require_extras::<S>("srq")?;
        let pd = self.pds.resolve(pd.0)?;
        require(!storage.slots.is_empty(), "slots", "a shared receive queue needs at least one")?;
        let (handle, _) = self.shared.srqs.insert(&mut self.random, |_| SharedQueue {
            queue: ReceiveQueue::new(take(storage)),
            pd,
            users: RefCount::default(),
            limit: 0,
            limit_reached: false,
        })?;
        self.count_pd(pd, RefCount::add);
        Ok(Srq(handle))
    }

    /// Destroys a shared receive queue that no queue pair uses, and gives its storage back.
    pub fn destroy_srq(&mut self, srq: Srq) -> Result<ReceiveStorage<S>, Error> {
        let (index, queue) = self.shared.srqs.lookup_mut(srq.0)?;
        queue.users.require_none(Resource::Srq)?;
        let queue = self.shared.srqs.remove(index).ok_or(Error::Stale(Resource::Srq))?;
        self.count_pd(queue.pd, RefCount::remove);
        Ok(queue.queue.storage)
    }

    /// Gives a shared receive queue other storage, which must hold its receives and its limit. If it
    /// succeeds, `storage` is left with the old. Shrinking can fail with [`Error::InUse`] while a message
    /// is arriving.
    #[doc(alias = "ibv_modify_srq")]
    pub fn resize_srq(&mut self, srq: Srq, storage: &mut ReceiveStorage<S>) -> Result<(), Error> {
        let (_, queue) = self.shared.srqs.lookup_mut(srq.0)?;
        require(queue.limit as usize <= storage.slots.len(), "slots", "fewer than the limit")?;
        queue.queue.move_to(storage)
    }

    /// Posts a receive to a shared queue.
    pub fn post_srq(&mut self, srq: Srq, id: u64, sges: &[Sge]) -> Result<(), Error> {
        self.shared.srqs.lookup_mut(srq.0)?.1.queue.post(id, sges)
    }

    /// Asks for one [`Event::SrqLimit`], when a message leaves fewer than `limit` receives.
    pub fn set_srq_limit(&mut self, srq: Srq, limit: u32) -> Result<(), Error> {
        let (_, queue) = self.shared.srqs.lookup_mut(srq.0)?;
        require(
            limit as usize <= queue.queue.storage.slots.len(),
            "limit",
            "above the queue's depth",
        )?;
        queue.limit = limit;
        Ok(())
    }

    /// A shared receive queue's state.
    pub fn srq_info(&self, srq: Srq) -> Result<SrqInfo, Error> {
        let queue = self.shared.srqs.lookup(srq.0)?;
        Ok(SrqInfo { posted: queue.queue.posted(), limit: queue.limit })
    }
}
