//! The requester: runs the send queue, from posting a WQE to its completion.
//!
//! It numbers packets with 64-bit sequence numbers, whose low 24 bits are the PSN, so that plain
//! comparisons hold across the PSN wrap:
//!
//! ```text
//!   unacked <= next <= sent <= posted         packets
//!   0 <= finished <= cursor <= queue.len()    WQEs, counted from the oldest
//! ```
//!
//! The WQEs before `finished` have their status, and wait for room in the CQ. WQE `finished` holds
//! packet `unacked`, and WQE `cursor` holds packet `next`. `invariants.rs` has the full list.
//!
//! Comments cite the function of Linux's Soft-RoCE driver (rxe) that shows each rule.

mod header;
mod invariants;
mod queue;
mod read_parts;
mod recovery;
mod responses;
pub(crate) mod retry;
mod rtt;
mod selective;
mod tail_loss_probe;
mod transmit;
mod turn;
mod window;

pub use queue::SendSlot;
pub(crate) use rtt::Rtt;

use super::attributes::assign;
use super::{Attributes, Common, Failure, QpEvent, State};
use crate::error::require;
use crate::invariant::{Bounded, Expected};
use crate::shared::Shared;
use crate::storage::{Storage, require_extras};
use crate::wire::Service;
use crate::{Completion, Error, Instant, Operation, Psn, SendFlags, SendRequest, Sge, Status};
use core::mem::take;
use read_parts::PartSize;

pub(super) struct Requester<S: Storage> {
    queue: queue::SendQueue<S>,
    finished: usize,
    cursor: usize,
    /// The oldest packet that is not acknowledged.
    unacked: u64,
    /// The next packet to send. Go-back-N moves it back to `unacked`.
    next: u64,
    /// The first packet that has never been sent.
    sent: u64,
    /// The first packet of the next WQE to be posted.
    posted: u64,
    /// The end of the last packet that had AckReq set. While it is above `unacked`, an ACK is
    /// pending and the ACK timer runs.
    ack_requested: u64,
    /// The READ and atomic requests among the packets from `unacked` up to `next`.
    rd_atomic: u8,
    max_rd_atomic: u8,
    /// The READ responses among the same packets. The window keeps it in range.
    reading: u16,
    recovery: recovery::Recovery,
    retry: retry::Retry,
    window: window::Window,
    probe: tail_loss_probe::TailLossProbe,
    selective: selective::SelectiveRepeat,
    /// When the wait for packet `unacked` began.
    waiting_since: Instant,
    /// `Some` in SQD until the WQEs that had started have finished. It says whether that is to raise
    /// [`QpEvent::Drained`].
    draining: Option<bool>,
}

snapshot!(Requester<S> {
    state: queue, finished, cursor, unacked, next, sent, posted, ack_requested, rd_atomic,
        max_rd_atomic, reading, recovery, retry, window, probe, selective, waiting_since, draining;
});

fn psn(sequence: u64) -> Psn {
    Psn::new(sequence as u32)
}

impl<S: Storage> Requester<S> {
    pub fn new(slots: S::Slice<SendSlot>, sges: S::Slice<Sge>, inline: S::Slice<u8>) -> Self {
        Self {
            queue: queue::SendQueue::new(slots, sges, inline),
            finished: 0,
            cursor: 0,
            unacked: 0,
            next: 0,
            sent: 0,
            posted: 0,
            ack_requested: 0,
            rd_atomic: 0,
            max_rd_atomic: 0,
            reading: 0,
            recovery: Default::default(),
            retry: Default::default(),
            window: Default::default(),
            probe: Default::default(),
            selective: Default::default(),
            waiting_since: Instant::ZERO,
            draining: None,
        }
    }

    pub fn take_storage(&mut self) -> (S::Slice<SendSlot>, S::Slice<Sge>, S::Slice<u8>) {
        (take(&mut self.queue.slots), take(&mut self.queue.sges), take(&mut self.queue.inline))
    }

    pub fn configure(&mut self, new: &Attributes, from: State, qp: &Common, shared: &Shared<S>) {
        assign(&mut self.retry.timeout, new.timeout);
        assign(&mut self.retry.retry_count, new.retry_count);
        assign(&mut self.retry.rnr_retry, new.rnr_retry);
        assign(&mut self.max_rd_atomic, new.max_rd_atomic);
        if let Some(first) = new.send_psn {
            self.posted = first.value().into();
            self.skip_to_posted();
            self.window = window::Window::new(shared.window_bytes >> qp.mtu.log2());
        }
        let entering_sqd = qp.state == State::Sqd && from != State::Sqd;
        self.draining = entering_sqd.then_some(new.notify_drained == Some(true));
    }

    pub fn describe(&self, attributes: &mut Attributes) {
        attributes.timeout = Some(self.retry.timeout);
        attributes.retry_count = Some(self.retry.retry_count);
        attributes.rnr_retry = Some(self.retry.rnr_retry);
        attributes.max_rd_atomic = Some(self.max_rd_atomic);
        attributes.send_psn = Some(psn(self.sent));
    }

    pub fn is_draining(&self) -> bool {
        self.draining.is_some()
    }

    pub fn unfinished(&self) -> usize {
        self.queue.len().minus(self.finished)
    }

    pub fn window(&self) -> u32 {
        self.window.size()
    }

    /// Posts all of the requests, or none.
    pub fn post<'a>(
        &mut self,
        qp: &Common,
        shared: &Shared<S>,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), Error> {
        let before = self.queue.len();
        let posted = requests.into_iter().try_fold(self.posted, |first, request| {
            let suits = request.operation.suits(qp.service::<S>());
            require(suits, "operation", "this type of queue pair does not offer it")?;
            if request.operation.has_empty_response() {
                require_extras::<S>("operation")?;
            }
            if let (true, Operation::SendTo(destination, _)) = (S::EXTRAS, &request.operation) {
                destination.route.check_datagram()?;
            }
            let wqe = self.queue.push(&request, first, qp.mtu)?;
            if let Operation::Read(_) = request.operation {
                wqe.part = PartSize::for_read(wqe.length, qp.mtu, &self.window, shared.offload);
            }
            Ok(wqe.end())
        });
        self.posted = posted.inspect_err(|_| self.queue.truncate(before))?;
        Ok(())
    }

    fn has_started(&self, wqe: &SendSlot) -> bool {
        wqe.first < self.sent
    }

    /// Gives the oldest unfinished WQE its status.
    fn finish_wqe(&mut self, status: Status) {
        if let Some(wqe) = self.queue.get_mut(self.finished).expected("a WQE is unfinished") {
            wqe.status = status;
            self.finished = self.finished.plus(1);
            self.cursor = self.cursor.max(self.finished);
        }
    }

    /// Fails the oldest unfinished WQE. That takes an RC queue pair to the error state, and a UC or
    /// UD one to SQE.
    fn fail(&mut self, qp: &mut Common, failure: Failure) {
        self.finish_wqe(failure.status());
        qp.fail(failure);
        if qp.service::<S>() != Service::Rc {
            qp.state = State::Sqe;
        }
    }

    /// Forgets every packet in flight, so that the next one sent is that of the next WQE posted.
    fn skip_to_posted(&mut self) {
        self.unacked = self.posted;
        self.next = self.posted;
        self.sent = self.posted;
        self.ack_requested = self.posted;
        self.rd_atomic = 0;
        self.reading = 0;
    }

    /// Whether [`Self::retire_wqes`] has anything to do in RTS.
    pub fn has_wqes_to_retire(&self) -> bool {
        self.finished > 0 || self.queue.get(0).is_some_and(|oldest| oldest.packets == 0)
    }

    /// Runs local WQEs, flushes the queue if the state requires it, and moves finished WQEs to the CQ.
    pub fn retire_wqes(&mut self, qp: &mut Common, shared: &mut Shared<S>) {
        while qp.state == State::Rts && self.run_local(qp, shared).is_some() {}
        if qp.state.flushes_sends() {
            for _ in self.finished..self.queue.len() {
                self.finish_wqe(Status::Flushed);
            }
            self.skip_to_posted();
            self.retry.reload();
            self.probe.cancel();
            self.draining = None;
        }
        while self.finished > 0 && self.complete_oldest(qp, shared) {
            self.queue.pop();
            self.finished = self.finished.minus(1);
            self.cursor = self.cursor.minus(1);
        }
        // The queue has drained when no WQE is partly done (rxe: `req_check_sq_drain_done`).
        if self.is_draining() && !self.queue.get(self.finished).is_some_and(|w| self.has_started(w))
        {
            if self.draining == Some(true) {
                qp.raise(QpEvent::Drained);
            }
            self.draining = None;
        }
    }

    /// Runs the oldest unfinished WQE, if it is a local one. So it waits for all earlier WQEs, as a
    /// local invalidate does in rxe's `rxe_wqe_is_fenced`.
    fn run_local(&mut self, qp: &mut Common, shared: &mut Shared<S>) -> Option<()> {
        let keys = &mut shared.keys;
        let (key, result) = match self.queue.get(self.finished)?.operation {
            Operation::LocalInvalidate(key) => {
                (key, keys.check_invalidate(qp.accessor(), key).map(|index| keys.invalidate(index)))
            }
            Operation::Bind(binding) => (binding.window, keys.bind(qp.accessor(), &binding)),
            _ => return None,
        };
        match result {
            Ok(()) => self.finish_wqe(Status::Success),
            Err(fault) => self.fail(qp, Failure::Bind(key, fault)),
        }
        Some(())
    }

    /// Writes the oldest WQE's CQE, if it is signalled or has failed (rxe: `do_complete`). Returns
    /// whether its slot can be freed.
    fn complete_oldest(&self, qp: &mut Common, shared: &mut Shared<S>) -> bool {
        let oldest = self.queue.get(0).expected("a finished WQE is in the queue");
        let Some(&SendSlot { id, operation, flags, status, length, .. }) = oldest else {
            return false;
        };
        let wanted =
            status != Status::Success || qp.signal_all || flags.contains(SendFlags::SIGNALED);
        let is_word = S::EXTRAS && matches!(operation, Operation::AtomicWrite { .. });
        let length = if is_word { 8 } else { length };
        let completion = Completion::new(id, qp.handle, operation.kind(), status, length);
        !wanted || qp.complete(shared, qp.attached.send_cq, &completion)
    }
}
