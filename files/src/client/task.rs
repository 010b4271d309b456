//! The state of one request.

use crate::request::is_one_name;
use crate::time::Backoff;
use crate::*;
use nfsrdma_core::Instant;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Operation {
    #[default]
    Lookup,
    Create,
    CreateExclusive,
    MakeDirectory,
    Rename,
    Remove,
    List,
    Read,
    Write,
    Commit,
    SetAttributes,
    // The rest are the client's own.
    ExchangeId,
    CreateSession,
    ReclaimComplete,
    Renew,
    DestroySession,
    DestroyClientId,
}

impl Operation {
    pub fn has_names(self) -> bool {
        self as u8 <= Self::Remove as u8
    }

    pub fn is_about_a_file(self) -> bool {
        self as u8 <= Self::SetAttributes as u8
    }

    /// Whether a second run could fail, or do harm, because of the first.
    pub fn must_run_once(self) -> bool {
        matches!(self, Self::CreateExclusive | Self::MakeDirectory | Self::Rename | Self::Remove)
    }

    /// Whether it starts with SEQUENCE.
    pub fn is_in_session(self) -> bool {
        use Operation::*;
        !matches!(self, ExchangeId | CreateSession | DestroySession | DestroyClientId)
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Free,
    /// Its next call is to be sent at [`Task::wakes`]. If it still has a session slot, that call is a
    /// retransmission, which the server answers from its reply cache if it has run the first.
    Ready,
    /// The call with this XID is outstanding, and times out at [`Task::wakes`].
    Sent(u32),
    /// The server has all of a write's data, but could still lose it.
    Unstable,
    /// The COMMIT of the task with this index was sent after that.
    Committing(u16),
    Done(Option<Error>),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Task {
    pub stage: Stage,
    pub operation: Operation,
    pub id: u64,
    /// The file or directory. A lookup moves it along its path, and a create replaces it.
    pub handle: Handle,
    /// Or a listing's cookie, or a new size.
    pub offset: u64,
    pub has_size: bool,
    pub mode: Option<u16>,
    pub location: u64,
    pub len: u32,
    /// The bytes of the buffer or path that are dealt with.
    pub done: u32,
    /// The most that `done` has been. Only going beyond it is progress.
    pub furthest: u32,
    /// The bytes that the latest call has asked for.
    pub asked: u32,
    pub asks_for_stable: bool,
    pub at_end: bool,
    /// A listing's cookie verifier, or the write verifier of a write's unstable data.
    pub verifier: u64,
    pub has_unstable_data: bool,
    pub session_slot: Option<u16>,
    /// Whether an earlier call on that slot may have run.
    pub is_retransmission: bool,
    /// Why the server has put its latest call off.
    pub put_off: Option<Wait>,
    pub backoff: Backoff,
    pub wakes: Instant,
    /// When its patience ends. It is `None` after progress, until the client next learns the time.
    pub gives_up: Option<Instant>,
}

/// The names of the one pending request that has any, and the attributes that it finds.
pub(super) struct Names {
    bytes: [u8; MAX_PATH],
    lens: [usize; 2],
    /// A rename's new directory.
    pub target: Handle,
    pub attributes: Attributes,
}

impl Names {
    pub fn new() -> Self {
        Self { bytes: [0; _], lens: [0; 2], target: Handle::ROOT, attributes: Default::default() }
    }

    pub fn set(&mut self, names: [&[u8]; 2]) {
        self.bytes.iter_mut().zip(names.into_iter().flatten()).for_each(|(to, from)| *to = *from);
        self.lens = names.map(<[u8]>::len);
        self.attributes = Attributes::default();
    }

    pub fn first(&self) -> &[u8] {
        self.bytes.get(..self.lens[0]).unwrap_or_default()
    }

    pub fn second(&self) -> &[u8] {
        let rest = self.bytes.get(self.lens[0]..).unwrap_or_default();
        rest.get(..self.lens[1]).unwrap_or_default()
    }

    /// The first name of the path from byte `start` on, and where that ends.
    pub fn component(&self, start: u32) -> Option<(&[u8], u32)> {
        let mut end = start as usize;
        for name in self.first().get(end..)?.split(|byte| *byte == b'/') {
            end = end.saturating_add(name.len());
            if !matches!(name, b"" | b".") {
                return Some((name, end as u32));
            }
            end = end.saturating_add(1);
        }
        None
    }
}

impl Task {
    pub fn new(operation: Operation) -> Self {
        Self { stage: Stage::Ready, operation, ..Self::default() }
    }

    /// The task for a request, and its names.
    pub fn of<'a>(request: &Request<'a>) -> Result<(Self, [&'a [u8]; 2]), SubmitError> {
        let mut task = Self::new(Operation::Lookup);
        let mut names: [&[u8]; 2] = [&[], &[]];
        let mut memory = Buffer { location: 0, len: 0 };
        let bits = |mode: u32| (mode & 0o7777) as u16;
        let (operation, handle) = match *request {
            Request::Lookup { from, path } => {
                names[0] = path;
                (Operation::Lookup, from)
            }
            Request::List { directory, cursor, buffer } => {
                (task.offset, task.verifier, memory) = (cursor.cookie, cursor.verifier, buffer);
                (Operation::List, directory)
            }
            Request::Create { directory, name, mode, exclusive } => {
                (names[0], task.mode) = (name, Some(bits(mode)));
                (if exclusive { Operation::CreateExclusive } else { Operation::Create }, directory)
            }
            Request::MakeDirectory { directory, name, mode } => {
                (names[0], task.mode) = (name, Some(bits(mode)));
                (Operation::MakeDirectory, directory)
            }
            Request::Read { file, offset, buffer } => {
                (task.offset, memory) = (offset, buffer);
                (Operation::Read, file)
            }
            Request::Write { file, offset, data } => {
                (task.offset, memory) = (offset, data);
                (Operation::Write, file)
            }
            Request::Commit { file } => (Operation::Commit, file),
            Request::SetAttributes { file, size, mode } => {
                (task.offset, task.has_size) = (size.unwrap_or(0), size.is_some());
                task.mode = mode.map(bits);
                (Operation::SetAttributes, file)
            }
            Request::Rename { from, to } => {
                names = [from.1, to.1];
                (Operation::Rename, from.0)
            }
            Request::Remove { directory, name } => {
                names[0] = name;
                (Operation::Remove, directory)
            }
        };
        (task.operation, task.handle) = (operation, *handle);
        (task.location, task.len) = (memory.location, memory.len);
        task.check(names)?;
        if task.moves_data() && task.len == 0 {
            task.stage = Stage::Done(None);
        }
        Ok((task, names))
    }

    fn moves_data(&self) -> bool {
        matches!(self.operation, Operation::Read | Operation::Write)
    }

    fn check(&self, [first, second]: [&[u8]; 2]) -> Result<(), SubmitError> {
        let is_name = |name: &[u8]| name.len() <= MAX_NAME && is_one_name(name);
        let has_good_names = match self.operation {
            Operation::Lookup => {
                let mut names = first.split(|byte| *byte == b'/');
                first.len() <= MAX_PATH
                    && names.all(|name| matches!(name, b"" | b"." | b"..") || is_name(name))
            }
            Operation::Rename => is_name(first) && is_name(second),
            other => !other.has_names() || is_name(first),
        };
        let wraps = |start: u64| start.checked_add(self.len.into()).is_none();
        if wraps(self.location) || self.moves_data() && wraps(self.offset) {
            return Err(SubmitError::BadRange);
        }
        if has_good_names { Ok(()) } else { Err(SubmitError::BadName) }
    }

    pub fn is_pending(&self) -> bool {
        !matches!(self.stage, Stage::Free | Stage::Done(_))
    }

    pub fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent(_))
    }

    /// Whether the server may have run a call of it whose reply we lack.
    pub fn is_in_doubt(&self) -> bool {
        self.is_sent() || self.stage == Stage::Ready && self.is_retransmission
    }

    pub fn left(&self) -> u32 {
        self.len.saturating_sub(self.done)
    }

    /// The next `len` bytes of its buffer.
    pub fn part(&self, len: u32) -> Buffer {
        Buffer { location: self.location.saturating_add(self.done.into()), len }
    }

    pub fn advance(&mut self, to: u32) {
        self.done = to;
        if to > self.furthest {
            (self.furthest, self.gives_up, self.backoff) = (to, None, Backoff::default());
        }
    }

    pub fn go_on(&mut self) {
        (self.stage, self.wakes) = (Stage::Ready, Instant::ZERO);
    }

    /// Has the outstanding call sent again, which the server may have run.
    pub fn retransmit(&mut self) {
        self.is_retransmission = true;
        self.go_on();
    }

    pub fn pause(&mut self, now: Instant) {
        (self.stage, self.wakes) = (Stage::Ready, self.backoff.next(now));
    }

    /// Starts a write again, because the server has lost its unstable data.
    pub fn rewrite(&mut self, now: Instant) {
        (self.done, self.has_unstable_data) = (0, false);
        self.pause(now);
    }

    pub fn leave_session_slot(&mut self) {
        (self.session_slot, self.is_retransmission) = (None, false);
    }

    pub fn end(&mut self, error: Option<Error>) {
        self.leave_session_slot();
        self.stage = Stage::Done(error);
    }

    /// Ends it without the reply to its latest call.
    pub fn abandon(&mut self, error: Error) {
        let may_have_run = self.is_in_doubt() && self.operation.must_run_once();
        self.end(Some(if may_have_run { Error::MayHaveRun } else { error }));
    }
}
