//! The client ID and the session, and the calls that make, renew and destroy them.

use super::*;
use crate::time::{Backoff, SECOND, after};

pub(super) struct Identity {
    owner: [u8; MAX_OWNER],
    owner_len: usize,
    /// It changes whenever a session is given up.
    pub verifier: u64,
    pub uid: u32,
    pub gid: u32,
    groups: [u32; MAX_GROUPS],
    group_count: usize,
}

impl Identity {
    pub fn new(config: &Config<'_>) -> Self {
        let mut this = Self {
            owner: [0; _],
            owner_len: config.owner.len(),
            verifier: config.boot,
            uid: config.uid,
            gid: config.gid,
            groups: [0; _],
            group_count: config.groups.len(),
        };
        this.owner.iter_mut().zip(config.owner).for_each(|(to, from)| *to = *from);
        this.groups.iter_mut().zip(config.groups).for_each(|(to, from)| *to = *from);
        this
    }

    pub fn owner(&self) -> &[u8] {
        self.owner.get(..self.owner_len).unwrap_or_default()
    }

    pub fn groups(&self) -> &[u32] {
        self.groups.get(..self.group_count).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    /// The server does not know us, or is to forget us.
    #[default]
    Unknown,
    /// There is a client ID, and no session.
    Identified,
    /// There is a session, on which RECLAIM_COMPLETE has to come first (RFC 8881, 18.51.3).
    Created,
    Established,
}

#[derive(Default)]
pub(super) struct Session {
    pub phase: Phase,
    pub is_closing: bool,
    pub client_id: u64,
    /// The sequence ID for CREATE_SESSION.
    pub create_sequence: u32,
    pub id: [u32; 4],
    /// How many slots the server has granted.
    pub slots: u16,
    pub max_transfer: u32,
    /// In seconds.
    pub lease: u32,
    /// When a call last showed that the lease was renewed.
    pub renewed: Instant,
    /// It keeps a server that ends every session from being asked for new ones without pause.
    pub backoff: Backoff,
    pub starts: Instant,
}

impl Session {
    /// The lease that is assumed if the server does not tell: Linux's shortest.
    pub const SHORT_LEASE: u32 = 10;
}

impl<T: DerefMut<Target = [Slot]>> Client<T> {
    /// When the lease has to be renewed by a call of the client's own.
    pub(super) fn renewal(&self) -> Option<Instant> {
        let is_free = self.slots.first().is_some_and(|slot| !slot.task.is_pending());
        let period = u64::from(self.session.lease).saturating_mul(SECOND / 3);
        (is_free && self.has_session()).then(|| after(self.session.renewed, period))
    }

    /// Starts the client's own next call, if one is due.
    pub(super) fn plan_own_call(&mut self) {
        let is_needed = self.has_pending();
        if !is_needed && self.session.phase == Phase::Unknown {
            // This drops an EXCHANGE_ID that nothing waits for any more.
            self.end_session();
        }
        if self.slots.first().is_none_or(|slot| slot.task.is_pending()) {
            return;
        }
        let is_ending = self.session.is_closing && !is_needed;
        let mut task = Task::new(Operation::Renew);
        task.operation = match self.session.phase {
            Phase::Unknown if is_needed && !self.requests().any(Task::is_sent) => {
                self.forget_old_session();
                task.wakes = self.session.starts;
                Operation::ExchangeId
            }
            Phase::Unknown => return,
            Phase::Identified if is_ending => Operation::DestroyClientId,
            _ if is_ending => Operation::DestroySession,
            Phase::Identified => Operation::CreateSession,
            Phase::Created => Operation::ReclaimComplete,
            Phase::Established => match self.file_to_commit() {
                Some(file) => {
                    task.handle = *file;
                    Operation::Commit
                }
                None if self.renewal() <= Some(self.now) => Operation::Renew,
                None => return,
            },
        };
        if let Some(own) = self.task_mut(OWN) {
            *own = task;
        }
    }

    /// Frees the requests of their slots in a session that has ended.
    fn forget_old_session(&mut self) {
        for task in self.requests_mut().filter(|task| task.is_pending()) {
            if task.is_in_doubt() && task.operation.must_run_once() {
                task.end(Some(Error::MayHaveRun));
            }
            task.leave_session_slot();
        }
    }

    /// Gives the session up. Calls that are outstanding on it still get their replies.
    pub(super) fn end_session(&mut self) {
        if self.session.phase != Phase::Unknown {
            self.session.phase = Phase::Unknown;
            self.session.starts = self.session.backoff.next(self.now);
            self.identity.verifier = self.identity.verifier.wrapping_add(1);
        }
        if let Some(own) = self.task_mut(OWN).filter(|own| !own.is_sent()) {
            own.end(None);
            self.uncover(OWN);
        }
    }

    /// Moves on after a call of the client's own has ended.
    pub(super) fn on_own_call_ended(&mut self, operation: Operation, error: Option<Error>) {
        match (operation, error) {
            // The server ends them by itself in time, so a failure to destroy them changes nothing.
            (Operation::DestroySession, _) => self.session.phase = Phase::Identified,
            (Operation::DestroyClientId, _) => self.end_session(),
            (Operation::ExchangeId, None) => self.session.phase = Phase::Identified,
            (Operation::CreateSession, None) => {
                self.slots.iter_mut().for_each(|slot| slot.sequence = 0);
                self.session.phase = Phase::Created;
            }
            (Operation::ReclaimComplete, None) => self.session.phase = Phase::Established,
            (Operation::Commit, _) | (_, None) => {}
            (Operation::Renew, Some(_)) => self.end_session(),
            (_, Some(error)) => {
                self.end_session();
                let waiting = self.requests_mut().filter(|task| task.is_pending());
                waiting.for_each(|task| task.abandon(error));
            }
        }
    }
}
