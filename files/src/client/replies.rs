//! What becomes of a call: a reply, a failure, or a lost connection.

use super::decode::Results;
use super::*;
use crate::time::Backoff;
use nfsrdma_core::rpc::CallFailure;
use nfsrdma_core::rpc::message::{ReplyHeader, identify};

impl<T: DerefMut<Target = [Slot]>> Client<T> {
    /// Takes an RPC reply. If its data is already in the buffer that the call gave, `placed` is the
    /// length of that, and `reply` has only the length word.
    pub fn on_reply<'a>(
        &mut self,
        now: Instant,
        reply: &'a [u8],
        placed: Option<usize>,
    ) -> Option<Delivery<'a>> {
        self.now = self.now.max(now);
        let index = self.find_call(identify(reply)?.0)?;
        let mut task = self.slots.get(index)?.task;
        let results = match ReplyHeader::parse(reply) {
            Some(ReplyHeader { outcome: Ok(()), len, .. }) => {
                reply.get(len..).ok_or(Error::BadReply)
            }
            Some(ReplyHeader { outcome: Err(refusal), .. }) => Err(Error::Refused(refusal)),
            None => Err(Error::BadReply),
        };
        let started = results.and_then(|results| {
            let mut results = Results::new(results, placed);
            self.take_sequence(&mut task, &mut results).map(|()| results)
        });
        let mut results = started.inspect_err(|error| self.on_not_started(index, *error)).ok()?;
        task.put_off = None;
        let delivery = self.decode(&mut task, &mut results).unwrap_or_else(|error| {
            self.on_error(&mut task, error);
            None
        });
        if index != OWN {
            self.session.backoff = Backoff::default();
        }
        *self.task_mut(index)? = task;
        if !task.is_pending() {
            self.on_ended(index);
        }
        if self.session.phase == Phase::Unknown && task.operation != Operation::ExchangeId {
            self.end_session();
        }
        delivery
    }

    /// Says that the call with this XID has ended without a reply.
    pub fn on_failure(&mut self, xid: u32, failure: CallFailure) {
        let Some(index) = self.find_call(xid) else { return };
        if let Some(task) = self.task_mut(index) {
            task.retransmit();
        }
        if failure != CallFailure::ConnectionLost {
            self.fail(index, Error::Call(failure));
        }
    }

    /// Says that the connection has ended, and that the server can no longer reach any buffer. The
    /// outstanding calls will be retransmitted.
    pub fn on_connection_lost(&mut self) {
        let sent = self.slots.iter_mut().filter(|slot| slot.task.is_sent());
        sent.for_each(|slot| slot.task.retransmit());
    }

    fn find_call(&self, xid: u32) -> Option<usize> {
        self.slots.iter().position(|slot| slot.task.stage == Stage::Sent(xid))
    }

    /// Reads SEQUENCE's results, if the call had one, and frees its slot for the next call.
    fn take_sequence(&mut self, task: &mut Task, results: &mut Results<'_>) -> Result<(), Error> {
        if let Some(number) = task.session_slot {
            let slot = self.slots.get_mut(usize::from(number)).ok_or(Error::BadReply)?;
            let sequence = slot.sequence.wrapping_add(1);
            results.sequence(&self.session, number, sequence)?;
            slot.sequence = sequence;
            self.session.renewed = self.now;
        }
        task.leave_session_slot();
        Ok(())
    }

    /// The reply does not show that SEQUENCE has succeeded.
    fn on_not_started(&mut self, index: usize, error: Error) {
        let now = self.now;
        let Some(task) = self.task_mut(index) else { return };
        match error {
            // It keeps its slot, because the server may still be running an earlier transmission.
            Error::Status(status) if status.will_pass() => {
                task.put_off = Some(Wait::Delay);
                task.pause(now);
                if self.session.phase == Phase::Unknown {
                    self.end_session();
                }
            }
            Error::Status(status)
                if status.ends_session() || status == Status::RETRY_UNCACHED_REP =>
            {
                task.go_on();
                self.end_session();
            }
            Error::Status(_) | Error::Refused(_) => {
                task.go_on();
                self.fail(index, error);
            }
            _ => {
                task.retransmit();
                self.fail(index, error);
            }
        }
    }

    /// An operation has failed, and those before it have succeeded.
    fn on_error(&mut self, task: &mut Task, error: Error) {
        match error {
            Error::Status(status) if status.will_pass() => {
                task.put_off =
                    Some(if status == Status::GRACE { Wait::Grace } else { Wait::Delay });
                task.pause(self.now);
            }
            // The first transmission has run, and its reply was not kept.
            Error::Status(Status::RETRY_UNCACHED_REP) if task.operation.must_run_once() => {
                task.end(Some(Error::MayHaveRun));
            }
            Error::Status(Status::RETRY_UNCACHED_REP) => task.pause(self.now),
            Error::Status(status) if status.ends_session() => {
                task.pause(self.now);
                self.end_session();
            }
            _ => task.end(Some(error)),
        }
    }

    /// Fails a task that has no call outstanding. If the server may have taken its sequence ID, the
    /// session has to end: the slot's next ID is unknown, and the call could still run later.
    pub(super) fn fail(&mut self, index: usize, error: Error) {
        let Some(task) = self.task_mut(index) else { return };
        let is_in_doubt = task.is_in_doubt() && task.session_slot.is_some();
        task.abandon(error);
        self.on_ended(index);
        if is_in_doubt {
            self.end_session();
        }
    }

    /// Passes on the result of a task that has just ended, to those that wait for it.
    pub(super) fn on_ended(&mut self, index: usize) {
        let Some(&mut Task { stage: Stage::Done(error), operation, verifier, .. }) =
            self.task_mut(index)
        else {
            return;
        };
        if operation == Operation::Commit {
            self.on_commit_ended(index, verifier, error);
        }
        if index == OWN {
            self.on_own_call_ended(operation, error);
        }
    }
}
