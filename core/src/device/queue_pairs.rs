//! Making, changing and posting to queue pairs.

use super::Device;
use crate::invariant::Expected;
use crate::qp::{self, Attachments, Attributes, Common, QpStorage, QueuePair, State, Wait};
use crate::storage::{Storage, require_extras};
use crate::table::{Index, Queue, RefCount};
use crate::wire::Service;
use crate::{Error, Instant, Qp, Resource, SendRequest, Sge};

impl<S: Storage> Device<S> {
    /// Makes a queue pair, in RESET. It takes `storage` only if it succeeds.
    pub fn create_qp(
        &mut self,
        config: &qp::Config,
        storage: &mut QpStorage<S>,
    ) -> Result<Qp, Error> {
        if config.service != Service::Rc {
            require_extras::<S>("service")?;
        }
        let attached = Attachments {
            pd: self.pds.resolve(config.pd.0)?,
            send_cq: self.shared.cqs.resolve(config.send_cq.0)?,
            receive_cq: self.shared.cqs.resolve(config.receive_cq.0)?,
            srq: config
                .srq
                .map(|srq| {
                    require_extras::<S>("srq").and_then(|()| self.shared.srqs.resolve(srq.0))
                })
                .transpose()?,
        };
        let (handle, _) = self.qps.insert(&mut self.random, |handle| {
            let common = Common::new(
                Qp(handle),
                config.service,
                attached,
                config.signal_all,
                self.shared.mtu,
            );
            QueuePair::new(common, core::mem::take(storage))
        })?;
        self.count_attachments(attached, RefCount::add);
        Ok(Qp(handle))
    }

    /// Destroys a queue pair, and gives its storage back. Its work is discarded without
    /// completions, and its connection, if it has one, is disconnected.
    pub fn destroy_qp(&mut self, qp: Qp) -> Result<QpStorage<S>, Error> {
        let index = self.qps.resolve(qp.0)?;
        let mut pair = self.qps.remove(index).ok_or(Error::Stale(Resource::Qp))?;
        self.paths.leave(index);
        let storage = pair.take_storage(&mut self.shared);
        self.count_attachments(pair.common.attached, RefCount::remove);
        self.abandon(pair.common.connection);
        Ok(storage)
    }

    fn count_attachments(&mut self, attached: Attachments, change: fn(&mut RefCount)) {
        self.count_pd(attached.pd, change);
        for cq in [attached.send_cq, attached.receive_cq] {
            if let Some(cq) = self.shared.cqs.get_mut(cq).expected("a CQ outlives its QPs") {
                change(&mut cq.users);
            }
        }
        if let Some(srq) =
            attached.srq.filter(|_| S::EXTRAS).and_then(|srq| self.shared.srqs.get_mut(srq))
        {
            change(&mut srq.users);
        }
    }

    /// Changes a queue pair's state and attributes, as the state table allows. The error state
    /// flushes its work. RESET discards its work without completions, and disconnects it.
    pub fn modify_qp(&mut self, qp: Qp, attributes: &Attributes) -> Result<(), Error> {
        let (index, pair) = self.qps.lookup_mut(qp.0)?;
        let connection = pair.common.connection;
        pair.modify(attributes, &mut self.shared)?;
        let is_reset = pair.common.state == State::Reset;
        if attributes.route.is_some() {
            self.paths.leave(index);
        }
        self.after_qp_change(index);
        if is_reset {
            self.abandon(connection);
        }
        Ok(())
    }

    /// Posts a send request. On a failed queue pair it is accepted, and flushed at once.
    pub fn post_send(&mut self, qp: Qp, request: &SendRequest<'_>) -> Result<(), Error> {
        self.post_sends(qp, [*request])
    }

    /// Posts all of the requests, or none if one is refused.
    pub fn post_sends<'a>(
        &mut self,
        qp: Qp,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), Error> {
        let (index, pair) = self.qps.lookup_mut(qp.0)?;
        pair.post_sends(&self.shared, requests)?;
        self.after_qp_change(index);
        Ok(())
    }

    /// Posts a receive. On a failed queue pair it is accepted, and flushed at once.
    pub fn post_receive(&mut self, qp: Qp, id: u64, sges: &[Sge]) -> Result<(), Error> {
        let (index, pair) = self.qps.lookup_mut(qp.0)?;
        pair.post_receive(id, sges)?;
        if pair.common.state == State::Error {
            self.after_qp_change(index);
        }
        Ok(())
    }

    /// A queue pair's state, attributes and counters.
    pub fn qp_info(&self, qp: Qp) -> Result<qp::Info, Error> {
        let mut info = self.qps.lookup(qp.0)?.info();
        if let Some((bytes, mtu)) =
            self.paths.window(self.qps.resolve(qp.0)?).zip(info.attributes.path_mtu)
        {
            info.window = info.window.min(bytes >> mtu.log2()).max(1);
        }
        Ok(info)
    }

    /// Whether one of its queue pairs has this number.
    pub fn has_qp(&self, number: crate::Qpn) -> bool {
        self.qps.find(number.value()).is_some()
    }

    /// Why a queue pair has failed, if it has.
    pub fn failure(&self, qp: Qp) -> Result<Option<qp::Failure>, Error> {
        Ok(self.qps.lookup(qp.0)?.common.failure)
    }

    /// What a queue pair is waiting for, or `None` if it has no unfinished work but receives.
    pub fn waiting_for(&self, qp: Qp, now: Instant) -> Result<Option<Wait>, Error> {
        let congested_since = self.paths.congested_since(self.qps.resolve(qp.0)?);
        Ok(self.qps.lookup(qp.0)?.wait(&self.shared, now, congested_since))
    }

    /// Follows every change to a queue pair: completes the WQEs that have finished, and updates the
    /// queue pair's path, its timer and its membership of the device's queues.
    pub(super) fn after_qp_change(&mut self, index: Index) {
        // A destroyed queue pair's slot stays in a queue until it reaches the front.
        let Some(pair) = self.qps.get_mut(index) else { return };
        pair.retire_wqes(&mut self.shared);
        let (allowance, responses_resume) = self.paths.update(index, pair, self.shared.now);
        let ready = pair.may_transmit(allowance);
        let deadline = Instant::earliest(pair.deadline(), responses_resume);
        let events = pair.common.has_event();
        let waiting_for_cq = pair.common.waiting_for_cq.is_some();
        if ready {
            self.qps.enqueue(Queue::Ready, index);
        }
        if events {
            self.qps.enqueue(Queue::Events, index);
        }
        if waiting_for_cq {
            self.qps.enqueue(Queue::Waiting, index);
        }
        self.qps.set_timer(index, deadline);
        if cfg!(debug_assertions) {
            self.paths.check_invariants(&self.qps);
        }
    }
}
