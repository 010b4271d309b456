//! The responder's receive WQEs: its own receive queue, and the WQE that the current message fills,
//! which comes from that queue or from an SRQ.

use crate::invariant::{Bounded, Expected};
use crate::memory::{Accessor, SgeCursor};
use crate::qp::{Common, Failure, QpEvent, State};
use crate::receive_queue::{ReceiveQueue, ReceiveWqe, WqeIndex};
use crate::shared::Shared;
use crate::storage::Storage;
use crate::table::Queue;
use crate::wire::{Extra, Header, Kind, Service};
use crate::{Access, Completion, Key, KeyFault, Memory, Qpn, ReceiveStorage, Status, WorkKind};

const SRQ_LIVES: &str = "an SRQ outlives its QPs";

/// What a receive's completion has besides its ID.
#[derive(Clone, Copy, Hash)]
struct Outcome {
    status: Status,
    kind: WorkKind,
    solicited: bool,
    extra: Extra,
    /// The immediate data or the invalidated key, as `extra` says.
    value: [u8; 4],
    length: u32,
    source: Qpn,
}

impl Outcome {
    fn completion(self, id: u64, qp: &Common) -> Completion {
        let datagram = qp.service == Service::Ud && self.status == Status::Success;
        Completion {
            solicited: self.solicited,
            immediate: (self.extra == Extra::Immediate).then_some(self.value),
            invalidated: (self.extra == Extra::Invalidate)
                .then_some(Key(u32::from_be_bytes(self.value))),
            source: datagram.then_some(self.source),
            ..Completion::new(id, qp.handle, self.kind, self.status, self.length)
        }
    }
}

/// The memory of the current receive WQE, from the end of what has been received.
pub(super) struct ReceiveBuffer<'a, S: Storage> {
    cursor: SgeCursor<'a, S>,
    received: u32,
    length: u32,
}

impl<S: Storage> ReceiveBuffer<'_, S> {
    #[inline]
    pub fn append<M: Memory + ?Sized>(
        &mut self,
        memory: &mut M,
        data: &[u8],
    ) -> Result<(), Failure> {
        if data.len() > self.length.minus(self.received) as usize {
            return Err(Failure::ReceiveTooSmall(self.length));
        }
        self.cursor.scatter(memory, data).map_err(Failure::ReceiveMemory)?;
        self.received = self.received.plus(data.len() as u32);
        Ok(())
    }

    pub fn received(&self) -> u32 {
        self.received
    }
}

pub(super) struct ReceiveWqes<S: Storage> {
    pub own: ReceiveQueue<S>,
    current: Option<WqeIndex>,
    /// How the current WQE ended, while it waits for room in the CQ.
    finished: Option<Outcome>,
}

snapshot!(ReceiveWqes<S> {
    state: own, current, finished;
});

impl<S: Storage> ReceiveWqes<S> {
    pub fn new(storage: ReceiveStorage<S>) -> Self {
        Self { own: ReceiveQueue::new(storage), current: None, finished: None }
    }

    fn queue<'a>(&'a mut self, qp: &Common, shared: &'a mut Shared<S>) -> &'a mut ReceiveQueue<S> {
        let srq = qp.srq::<S>().and_then(|srq| shared.srqs.get_mut(srq).expected(SRQ_LIVES));
        srq.map_or(&mut self.own, |srq| &mut srq.queue)
    }

    /// The current WQE, and who accesses its memory. An SRQ's keys are those of the SRQ's domain.
    fn current<'a>(
        &'a self,
        qp: &Common,
        shared: &'a Shared<S>,
    ) -> Option<(ReceiveWqe<'a>, Accessor)> {
        let index = self.current.expected("a message has a receive WQE")?;
        match qp.srq::<S>().and_then(|srq| shared.srqs.get(srq).expected(SRQ_LIVES)) {
            Some(srq) => Some((srq.queue.get(index)?, Accessor { pd: srq.pd, qp: qp.handle })),
            None => Some((self.own.get(index)?, qp.accessor())),
        }
    }

    /// Takes a WQE for a new message. Returns false if there is none, or if the last one still waits
    /// for the CQ. A WQE that a lost UC message left half filled is used again, as in rxe's
    /// `do_class_d1e_error`.
    pub fn fetch(&mut self, qp: &Common, shared: &mut Shared<S>) -> bool {
        if self.current.is_none() {
            self.current = match qp.srq::<S>() {
                None => self.own.fetch(),
                Some(index) => {
                    let wqe = shared.srqs.get_mut(index).and_then(|srq| srq.fetch());
                    if shared.srqs.get(index).is_some_and(|srq| srq.limit_reached) {
                        shared.srqs.enqueue(Queue::Events, index);
                    }
                    wqe
                }
            };
        }
        self.current.is_some() && self.finished.is_none()
    }

    /// The current WQE's memory, of which `received` bytes are filled.
    #[inline]
    pub fn buffer<'a>(
        &'a self,
        qp: &Common,
        shared: &'a Shared<S>,
        received: u32,
    ) -> Result<ReceiveBuffer<'a, S>, Failure> {
        let (wqe, accessor) =
            self.current(qp, shared).ok_or(Failure::ReceiveMemory(KeyFault::Unreachable))?;
        let cursor = shared.keys.cursor(accessor, wqe.sges, received, Access::LOCAL_WRITE);
        Ok(ReceiveBuffer { cursor, received, length: wqe.length })
    }

    /// Ends the current WQE with success. `header` is that of the message's last packet.
    pub fn finish_current(&mut self, header: &Header, length: u32) {
        let extra = header.opcode.extra();
        let is_write = header.opcode.kind() == Kind::Write;
        self.finished = Some(Outcome {
            status: Status::Success,
            kind: if is_write { WorkKind::ReceiveWrite } else { WorkKind::Receive },
            solicited: header.solicited,
            extra,
            value: if extra == Extra::Invalidate {
                header.invalidate.0.to_be_bytes()
            } else {
                header.immediate
            },
            length,
            source: header.source,
        });
    }

    /// Fails the WQE that is being filled, if there is one.
    pub fn fail_current(&mut self, status: Status) {
        if self.current.is_some() {
            self.finished.get_or_insert(Outcome {
                status,
                kind: WorkKind::Receive,
                solicited: false,
                extra: Extra::None,
                value: [0; 4],
                length: 0,
                source: Qpn::default(),
            });
        }
    }

    pub fn has_current(&self) -> bool {
        self.current.is_some()
    }

    pub fn has_finished(&self) -> bool {
        self.finished.is_some()
    }

    /// Moves the finished WQE to the CQ and, in the error state, flushes the rest.
    pub fn retire(&mut self, qp: &mut Common, shared: &mut Shared<S>) {
        loop {
            if qp.state == State::Error {
                // An SRQ is not flushed, as its WQEs serve other queue pairs (rxe: `check_resource`).
                self.current = self.current.or_else(|| self.own.fetch());
                self.fail_current(Status::Flushed);
            }
            let Some((index, outcome)) = self.current.zip(self.finished) else { break };
            let id = self.current(qp, shared).map_or(0, |(wqe, _)| wqe.id);
            if !qp.complete(shared, qp.attached.receive_cq, &outcome.completion(id, qp)) {
                return;
            }
            self.current = None;
            self.finished = None;
            self.queue(qp, shared).free(index);
        }
        if qp.state == State::Error && qp.srq::<S>().is_some() && !qp.last_wqe_reached {
            qp.last_wqe_reached = true;
            qp.raise(QpEvent::LastReceive);
        }
    }

    /// Puts the current WQE back in its queue, so that an SRQ loses no buffer to a reset or destroyed
    /// queue pair.
    pub fn return_current(&mut self, qp: &Common, shared: &mut Shared<S>) {
        if let Some(index) = self.current.take() {
            self.queue(qp, shared).restore(index);
        }
    }
}
