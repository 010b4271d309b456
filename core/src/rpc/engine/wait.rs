//! What an engine is waiting for.

use super::arrivals::Stage;
use super::{Engine, SendError, Slot};
use core::fmt;
use core::ops::DerefMut;

/// What holds an engine up. Its text completes "it is waiting for ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// A call cannot be sent, because this many earlier ones hold all the credits.
    Credit(u32),
    /// A message cannot be sent or received for lack of chunk memory, of which the caller holds this
    /// many bytes.
    ChunkMemory(u32),
    /// A call cannot be sent until another ends and frees a memory key.
    Key,
    /// A message cannot be sent until an earlier one is acknowledged.
    SendBuffer,
    /// A message or failure is there for [`Engine::poll`].
    Poll,
    /// This many requests in the send queue have yet to complete. The queue pair knows why.
    Completions(u32),
    /// This many of the peer's calls have yet to be answered or refused.
    Answers(u32),
    /// This many of our calls have had no reply yet.
    Replies(u32),
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Credit(calls) => write!(f, "a credit (calls without a reply: {calls})"),
            Self::ChunkMemory(lent) => {
                write!(f, "chunk memory (bytes that the application holds: {lent})")
            }
            Self::Key => f.write_str("a memory key, which the end of another call will free"),
            Self::SendBuffer => f.write_str("a send buffer, which the peer's next ACK will free"),
            Self::Poll => f.write_str("the application to take a message"),
            Self::Completions(requests) => write!(f, "its send queue (requests: {requests})"),
            Self::Answers(calls) => write!(f, "the application to answer (calls: {calls})"),
            Self::Replies(calls) => write!(f, "the peer to reply (calls: {calls})"),
        }
    }
}

impl<T: DerefMut<Target = [Slot]>> Engine<T> {
    /// What it is waiting for, or `None` if it is idle. Of several things, that is why the latest
    /// message got [`SendError::Busy`], or else the one that holds the others up.
    pub fn waiting_for(&self) -> Option<Wait> {
        let stage_of_arrival = |nth| {
            let entry = self.slots.get(self.arrivals.index(nth, &self.config))?;
            let stage = self.slots.get(usize::from(entry.arrival))?.receive.stage;
            (nth < self.arrivals.len).then_some(stage)
        };
        let serving = |slot: &&Slot| matches!(slot.receive.stage, Stage::Serving { .. });
        let answers =
            self.slots.iter().filter(serving).fold(0, |count: u32, _| count.saturating_add(1));
        let replies = self.credits.outstanding;
        if self.lost {
            return (replies > 0).then_some(Wait::Poll);
        }
        let is_ready = self.arrivals.posted > 0
            && !matches!(stage_of_arrival(0), Some(Stage::Reading { in_flight: 1.., .. }));
        let lacks_memory = stage_of_arrival(self.arrivals.posted) == Some(Stage::Unclassified);
        self.blocked
            .or(is_ready.then_some(Wait::Poll))
            .or(lacks_memory.then(|| self.inbound_shortage()))
            .or((self.in_flight > 0).then_some(Wait::Completions(self.in_flight.into())))
            .or((answers > 0).then_some(Wait::Answers(answers)))
            .or((replies > 0).then_some(Wait::Replies(replies)))
    }

    /// Notes why a message cannot be sent yet.
    pub(super) fn busy(&mut self, why: Wait) -> SendError {
        *self.blocked = Some(why);
        SendError::Busy
    }

    pub(super) fn inbound_shortage(&self) -> Wait {
        Wait::ChunkMemory(self.inbound.lent_bytes())
    }

    pub(super) fn outbound_shortage(&self) -> Wait {
        Wait::ChunkMemory(self.outbound.lent_bytes())
    }
}
