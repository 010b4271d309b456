//! The receive that a queue pair is filling, from its own queue or a shared one.

use crate::memory::User;
use crate::qp::{Common, Failure, QpEvent, State};
use crate::receive_queue::{Claim, Receive, ReceiveQueue};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::table::Queue;
use crate::{Completion, KeyFault, Memory, ReceiveStorage, Status, WorkKind};

pub(super) struct Inbox<S: Storage> {
    pub own: ReceiveQueue<S>,
    claim: Option<Claim>,
    /// The claimed receive's completion, while it waits for the completion queue.
    finished: Option<Completion>,
    last_reported: bool,
}

impl<S: Storage> Inbox<S> {
    pub fn new(storage: ReceiveStorage<S>) -> Self {
        Self { own: ReceiveQueue::new(storage), claim: None, finished: None, last_reported: false }
    }

    fn queue<'a>(&'a mut self, qp: &Common, shared: &'a mut Shared<S>) -> &'a mut ReceiveQueue<S> {
        let srq = qp.attached.srq.and_then(|srq| shared.srqs.get_mut(srq));
        srq.map_or(&mut self.own, |srq| &mut srq.queue)
    }

    /// The claimed receive, and the domain in which its keys are valid.
    fn current<'a>(&'a self, qp: &Common, shared: &'a Shared<S>) -> Option<(Receive<'a>, User)> {
        let claim = self.claim.filter(|_| self.finished.is_none())?;
        match qp.attached.srq.and_then(|srq| shared.srqs.get(srq)) {
            Some(srq) => Some((srq.queue.get(claim)?, User { pd: srq.pd, qp: qp.handle })),
            None => Some((self.own.get(claim)?, qp.user())),
        }
    }

    /// Takes a receive for a new message. Returns false if there is none, or if the last one still
    /// waits for the completion queue. One that an unreliable message left half filled is reused.
    pub fn claim(&mut self, qp: &Common, shared: &mut Shared<S>) -> bool {
        if self.claim.is_none() {
            self.claim = match qp.attached.srq {
                None => self.own.claim(),
                Some(index) => {
                    let claim = shared.srqs.get_mut(index).and_then(|srq| srq.claim());
                    if shared.srqs.get(index).is_some_and(|srq| srq.limit_reached) {
                        shared.srqs.enqueue(Queue::Events, index);
                    }
                    claim
                }
            };
        }
        self.claim.is_some() && self.finished.is_none()
    }

    /// Stores `data` at `offset` in the claimed receive, and returns the offset after it.
    pub fn fill<M: Memory + ?Sized>(
        &self,
        qp: &Common,
        shared: &Shared<S>,
        memory: &mut M,
        offset: u32,
        data: &[u8],
    ) -> Result<u32, Failure> {
        let (receive, user) =
            self.current(qp, shared).ok_or(Failure::ReceiveMemory(KeyFault::Unreachable))?;
        let end = offset.checked_add(data.len() as u32).filter(|end| *end <= receive.length);
        let end = end.ok_or(Failure::ReceiveTooSmall(receive.length))?;
        let stored = shared.keys.scatter(memory, user, receive.pieces, offset, data);
        stored.map(|()| end).map_err(Failure::ReceiveMemory)
    }

    /// Ends the claimed receive, if there is one, and returns its completion to be added to.
    pub fn finish(
        &mut self,
        qp: &Common,
        shared: &Shared<S>,
        kind: WorkKind,
        status: Status,
        length: u32,
    ) -> Option<&mut Completion> {
        let id = self.current(qp, shared)?.0.id;
        Some(self.finished.insert(Completion::new(id, qp.handle, kind, status, length)))
    }

    pub fn abort(&mut self, qp: &Common, shared: &Shared<S>, status: Status) {
        self.finish(qp, shared, WorkKind::Receive, status, 0);
    }

    /// Hands over the finished receive and, in the error state, flushes the rest.
    pub fn settle(&mut self, qp: &mut Common, shared: &mut Shared<S>) {
        loop {
            if qp.state == State::Error {
                // A shared queue is not flushed: its receives serve the other queue pairs.
                self.claim = self.claim.or_else(|| self.own.claim());
                self.abort(qp, shared, Status::Flushed);
            }
            let Some((claim, completion)) = self.claim.zip(self.finished) else { break };
            if !qp.complete(shared, qp.attached.receive_cq, &completion) {
                return;
            }
            (self.claim, self.finished) = (None, None);
            self.queue(qp, shared).release(claim);
        }
        if qp.state == State::Error && qp.attached.srq.is_some() && !self.last_reported {
            self.last_reported = true;
            qp.raise(QpEvent::LastReceive);
        }
    }

    /// Gives a claimed receive back to its queue, so that a shared queue loses no buffer.
    pub fn give_back(&mut self, qp: &Common, shared: &mut Shared<S>) {
        if let Some(claim) = self.claim.take() {
            self.queue(qp, shared).restore(claim);
        }
    }
}
