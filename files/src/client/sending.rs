//! The timers, and sending the calls that are due.

use super::*;
use crate::time::after;
use crate::xdr::Writer;

/// The longest call, less any data: a rename with the longest handles, names and groups. With its
/// transport header it fits the smallest inline threshold, which is 1024.
const MAX_CALL: usize = 992;
/// What a READDIR's reply has besides its `READDIR4resok`, with a verifier of up to 64 bytes.
const AROUND_ENTRIES: u32 = 160;

impl<T: DerefMut<Target = [Slot]>> Client<T> {
    /// Runs the timers, and sends every call that is due and that the transport has room for.
    pub fn drive(&mut self, now: Instant, transport: &mut impl Transport) {
        self.now = self.now.max(now);
        self.run_timers(transport);
        self.send_own_call(transport);
        // The request that has had to wait goes first next time, so that none is starved.
        let (first, len) = (self.first_in_line, self.slots.len());
        let mut is_held_up = false;
        for index in (first..len).chain(OWN + 1..first) {
            if self.send(index, transport).is_none() && !is_held_up {
                (self.first_in_line, is_held_up) = (index, true);
            }
        }
        // A request that could not be sent has ended, after which another call may be due.
        self.send_own_call(transport);
        let gives_up = after(self.now, self.patience);
        for slot in self.slots.iter_mut() {
            slot.task.gives_up.get_or_insert(gives_up);
        }
    }

    fn send_own_call(&mut self, transport: &mut impl Transport) {
        self.plan_own_call();
        self.send(OWN, transport);
    }

    fn run_timers(&mut self, transport: &mut impl Transport) {
        let (now, error) = (self.now, Error::TimedOut(self.waiting_for().unwrap_or(Wait::Reply)));
        for index in 0..self.slots.len() {
            if self.task_mut(index).is_some_and(|task| task.gives_up.is_some_and(|at| at <= now)) {
                self.give_up(index, error, transport);
            }
        }
        if self.slots.iter().any(|slot| slot.task.is_sent() && slot.task.wakes <= now) {
            transport.reset();
            self.on_connection_lost();
        }
    }

    /// Ends a task in any state.
    pub(super) fn give_up(&mut self, index: usize, error: Error, transport: &mut impl Transport) {
        let Some(task) = self.task_mut(index).filter(|task| task.is_pending()) else { return };
        // Only a new connection ends the server's access to the call's buffer.
        if task.is_sent() {
            transport.reset();
            self.on_connection_lost();
        }
        if index == OWN {
            self.end_session();
        } else {
            self.fail(index, error);
        }
    }

    /// The lowest slot of the session that no call is using.
    fn free_session_slot(&self) -> Option<u16> {
        let is_free = |n: &u16| self.slots.iter().all(|slot| slot.task.session_slot != Some(*n));
        (0..self.session.slots).find(is_free)
    }

    /// Sends a task's call if it is due. Returns `None` if it has to wait for a slot or the transport.
    fn send(&mut self, index: usize, transport: &mut impl Transport) -> Option<()> {
        let task = &self.slots.get(index)?.task;
        let is_due = task.stage == Stage::Ready && task.wakes <= self.now;
        if !is_due || index != OWN && !self.has_session() {
            return Some(());
        }
        let mut task = *task;
        let is_new = task.session_slot.is_none();
        if is_new && task.operation.is_in_session() {
            task.session_slot = Some(self.free_session_slot()?);
        }
        // A retransmission has to be the same call.
        if is_new {
            task.asked = task.left().min(self.session.max_transfer);
            task.asks_for_stable = self.is_lone_write(&task);
            if task.operation == Operation::List {
                task.asked = task.asked.min(transport.max_reply().saturating_sub(AROUND_ENTRIES));
            }
        }
        let xid = self.xid.wrapping_add(1);
        let sent = self.call(xid, &task, transport);
        self.is_disconnected =
            matches!(sent, Err(SendError::NotConnected | SendError::ConnectionLost));
        match sent {
            Err(error) if error == SendError::Busy || self.is_disconnected => return None,
            Err(error) => self.fail(index, Error::Send(error)),
            Ok(()) => {
                self.xid = xid;
                (task.stage, task.wakes) = (Stage::Sent(xid), after(self.now, self.call_timeout));
                *self.task_mut(index)? = task;
                if is_new && task.operation == Operation::Commit {
                    self.cover(index, &task.handle);
                }
            }
        }
        Some(())
    }

    // Inlined, its buffer would be on the stack during the rest of `drive` too.
    #[inline(never)]
    fn call(&self, xid: u32, task: &Task, transport: &mut impl Transport) -> Result<(), SendError> {
        let mut buffer = [0; MAX_CALL];
        let mut out = Writer::new(&mut buffer);
        self.encode(xid, task, &mut out);
        let mut direct = Direct::default();
        match task.operation {
            Operation::Read => direct.result = Some(task.part(task.asked)),
            Operation::Write => direct.argument = Some((out.len(), task.part(task.asked))),
            _ => {}
        }
        transport.call(out.finish().ok_or(SendError::TooLarge)?, &direct)
    }
}
