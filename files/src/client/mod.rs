//! The protocol: requests in, calls out, replies in and completions out.
//!
//! The client holds no state on the server but its session. It reads and writes with the anonymous
//! stateid, and closes a new file in the COMPOUND that opens it. So there is nothing to reclaim, and
//! every trouble with a session has one remedy: a new EXCHANGE_ID with a new verifier. The server then
//! ends the old session, so that no call of that can run after one of the new.

mod commit;
mod decode;
mod encode;
mod replies;
mod sending;
mod session;
mod task;

use crate::config::require;
use crate::time::{earliest, nanos};
use crate::*;
use core::fmt;
use core::ops::DerefMut;
use nfsrdma_core::Instant;
use nfsrdma_core::rpc::{Direct, SendError};
use session::{Identity, Phase, Session};
use task::{Names, Operation, Stage, Task};

/// Room for one pending request, and for one slot of the session.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    task: Task,
    /// The sequence ID of the last call that the server has taken on the session slot of this index.
    sequence: u32,
}

/// Carries a [`Client`]'s calls to its server. Its engine's binding is [`FilesBinding`] or
/// [`nfsrdma_core::rpc::Nfs`].
pub trait Transport {
    /// Sends a call, as [`nfsrdma_core::rpc::Engine::call_direct`] does. Without a connection it
    /// starts to make one, and gives [`SendError::NotConnected`].
    fn call(&mut self, call: &[u8], direct: &Direct) -> Result<(), SendError>;

    /// Drops the connection. From now on the server cannot reach the buffers of the outstanding calls,
    /// and nothing more is reported of those.
    fn reset(&mut self);

    /// The longest RPC reply that it can receive, apart from data that is placed directly.
    fn max_reply(&self) -> u32;
}

/// Bytes of a reply that belong in a request's buffer. Copy them there before the next
/// [`Client::poll`].
#[derive(Clone, Copy, Debug)]
#[must_use]
#[non_exhaustive]
pub struct Delivery<'a> {
    /// The bytes.
    pub data: &'a [u8],
    /// Where they go. All of them are within the request's [`Buffer`].
    pub location: u64,
}

/// What a client's requests are waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// The transport has no connection.
    Connection,
    /// A session is being made.
    Session,
    /// The server has answered NFS4ERR_GRACE.
    Grace,
    /// The server has answered NFS4ERR_DELAY.
    Delay,
    /// A call is outstanding.
    Reply,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connection => "a connection to the server",
            Self::Session => "a session with the server",
            Self::Grace => "the end of the server's grace period, which follows its restart",
            Self::Delay => "the server, which answers that it is busy",
            Self::Reply => "the server's reply",
        })
    }
}

/// An NFSv4.1 client. `T` owns or borrows its slots: one for each request that can be pending, and
/// one more for the client's own calls.
///
/// # Driving it
///
/// 1. Pass on what the transport has received: [`Self::on_reply`], [`Self::on_failure`] and
///    [`Self::on_connection_lost`].
/// 2. Take [`Self::poll`] until it gives `None`, and [`Self::submit`] more.
/// 3. Call [`Self::drive`]. If [`Self::poll`] then has more, go back to step 2.
/// 4. Sleep until the transport has done something, or [`Self::deadline`] comes.
pub struct Client<T> {
    slots: T,
    identity: Identity,
    session: Session,
    names: Names,
    max_transfer: u32,
    patience: u64,
    call_timeout: u64,
    xid: u32,
    /// The index of the request that is sent first.
    first_in_line: usize,
    /// The time of the latest [`Self::drive`].
    now: Instant,
    /// Whether the transport refused the latest call for lack of a connection.
    is_disconnected: bool,
}

/// The index of the task that the client keeps for its own calls.
const OWN: usize = 0;
const MAX_SLOTS: usize = 1025;

impl<T: DerefMut<Target = [Slot]>> Client<T> {
    /// A client with 2 to 1025 slots. It sends nothing until it has a request.
    pub fn new(config: &Config<'_>, mut slots: T) -> Result<Self, nfsrdma_core::Error> {
        config.check()?;
        require((2..=MAX_SLOTS).contains(&slots.len()), "slots", "from 2 to 1025")?;
        slots.fill(Slot::default());
        Ok(Self {
            slots,
            identity: Identity::new(config),
            session: Session::default(),
            names: Names::new(),
            max_transfer: config.max_transfer,
            patience: nanos(config.patience),
            call_timeout: nanos(config.call_timeout),
            xid: config.boot as u32,
            first_in_line: OWN + 1,
            now: Instant::ZERO,
            is_disconnected: false,
        })
    }

    /// Takes a request. Its [`Completion`] will have `id`.
    pub fn submit(&mut self, id: u64, request: &Request<'_>) -> Result<(), SubmitError> {
        if self.session.is_closing {
            return Err(SubmitError::Closed);
        }
        let (task, names) = Task::of(request)?;
        let has_names = |task: &Task| task.stage != Stage::Free && task.operation.has_names();
        if has_names(&task) && self.requests().any(has_names) {
            return Err(SubmitError::Busy);
        }
        let free = self.requests_mut().find(|task| task.stage == Stage::Free);
        *free.ok_or(SubmitError::Busy)? = Task { id, ..task };
        if has_names(&task) {
            self.names.set(names);
        }
        if let Request::Rename { to, .. } = request {
            self.names.target = *to.0;
        }
        Ok(())
    }

    /// Takes the next completion.
    pub fn poll(&mut self) -> Option<Completion> {
        let attributes = self.names.attributes;
        self.requests_mut().find_map(|task| {
            let Stage::Done(error) = task.stage else { return None };
            task.stage = Stage::Free;
            let has_names = task.operation.has_names();
            let outcome = Outcome {
                handle: task.handle,
                attributes: if has_names { attributes } else { Attributes::default() },
                len: if has_names { 0 } else { task.done },
                at_end: task.at_end,
                cursor: Cursor { cookie: task.offset, verifier: task.verifier },
            };
            Some(Completion { id: task.id, result: error.map_or(Ok(outcome), Err) })
        })
    }

    /// When [`Self::drive`] must next be called, if nothing happens before.
    pub fn deadline(&self) -> Option<Instant> {
        let tasks = self.slots.iter().map(|slot| &slot.task).filter(|task| task.is_pending());
        tasks.fold(self.renewal(), |soonest, task| {
            // A call whose time has come, and that is still unsent, waits for the transport.
            let wakes = Some(task.wakes).filter(|time| *time > self.now);
            earliest(soonest, earliest(wakes, task.gives_up))
        })
    }

    /// What the pending requests are waiting for, if there are any.
    pub fn waiting_for(&self) -> Option<Wait> {
        self.has_pending().then(|| {
            let tasks = self.slots.iter().map(|slot| &slot.task);
            match tasks.filter(|task| task.is_pending()).find_map(|task| task.put_off) {
                _ if self.is_disconnected => Wait::Connection,
                Some(reason) => reason,
                None if self.has_session() => Wait::Reply,
                None => Wait::Session,
            }
        })
    }

    /// Whether it has a session, as far as it knows.
    pub fn has_session(&self) -> bool {
        self.session.phase == Phase::Established
    }

    /// The most bytes in one READ or WRITE call. A session may lower [`Config::max_transfer`].
    pub fn max_transfer(&self) -> u32 {
        if self.has_session() { self.session.max_transfer } else { self.max_transfer }
    }

    /// Changes [`Config::patience`], for the requests that are submitted from now on.
    pub fn set_patience(&mut self, patience: core::time::Duration) {
        self.patience = nanos(patience);
    }

    /// Ends every pending request with [`Error::Cancelled`] or [`Error::MayHaveRun`], and gives the
    /// buffers back. If a call is outstanding, that costs the connection and the session.
    pub fn cancel(&mut self, transport: &mut impl Transport) {
        (OWN + 1..self.slots.len()).for_each(|nth| self.give_up(nth, Error::Cancelled, transport));
    }

    /// Refuses further requests. Once the pending ones have completed, it destroys its session and its
    /// client ID, which the server would otherwise keep for a lease or longer.
    pub fn close(&mut self) {
        self.session.is_closing = true;
    }

    /// Whether all that [`Self::close`] starts is over.
    pub fn is_closed(&self) -> bool {
        self.session.is_closing
            && self.session.phase == Phase::Unknown
            && !self.slots.iter().any(|slot| slot.task.is_pending())
    }

    fn task_mut(&mut self, index: usize) -> Option<&mut Task> {
        self.slots.get_mut(index).map(|slot| &mut slot.task)
    }

    fn requests(&self) -> impl Iterator<Item = &Task> {
        self.slots.get(OWN + 1..).unwrap_or_default().iter().map(|slot| &slot.task)
    }

    fn requests_mut(&mut self) -> impl Iterator<Item = &mut Task> {
        self.slots.get_mut(OWN + 1..).unwrap_or_default().iter_mut().map(|slot| &mut slot.task)
    }

    fn has_pending(&self) -> bool {
        self.requests().any(Task::is_pending)
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Slot").finish_non_exhaustive()
    }
}

impl<T: DerefMut<Target = [Slot]>> fmt::Debug for Client<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("waiting_for", &self.waiting_for()).finish_non_exhaustive()
    }
}
