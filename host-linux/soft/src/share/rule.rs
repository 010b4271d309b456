//! The order of the steps by which a process comes to hold a group's sockets.
//!
//! The model in verification/models includes this file, and explores it with processes that start,
//! stop and die at any moment. So it depends on nothing.

/// What a process does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// Connects to the group's Unix socket, and asks any holder for the descriptors.
    Ask,
    /// Binds that socket's name, which only one process can. That makes it the founder.
    TakeName,
    /// Binds the first UDP socket, which fails if any other has the port. Otherwise ours would join
    /// the sockets of a group that is still closing, and change places as those close.
    BindFirst,
    /// Binds the other sockets, in the order of their slots.
    BindRest,
    /// Closes what it has bound, and pauses.
    Retry,
    /// It has every socket of the group.
    Holding,
    /// It cannot have them.
    GivenUp,
}

/// How a step ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// There is no group, the name or the port belongs to something else, or the time is up.
    Refused,
    /// Another process is in the way for the moment.
    Busy,
}

impl Step {
    pub fn after(self, outcome: Outcome) -> Self {
        match (self, outcome) {
            (Self::Ask | Self::BindRest, Outcome::Done) => Self::Holding,
            (Self::Ask, Outcome::Refused) => Self::TakeName,
            (Self::TakeName, Outcome::Done) => Self::BindFirst,
            (Self::BindFirst, Outcome::Done) => Self::BindRest,
            (Self::BindFirst | Self::Retry, Outcome::Refused) => Self::GivenUp,
            (Self::Retry, _) => Self::Ask,
            (Self::Holding | Self::GivenUp, _) => self,
            _ => Self::Retry,
        }
    }
}
