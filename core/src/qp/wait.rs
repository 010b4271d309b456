//! What a queue pair with unfinished work is waiting for.

use crate::time::Rounded;
use crate::{Cq, Obstacle, Psn};
use core::fmt;
use core::time::Duration;

/// What has to happen before a queue pair's work can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitingFor {
    /// The host, to call [`crate::Device::transmit`].
    Transmit,
    /// The ACK or response for this PSN.
    Ack(Psn),
    /// A receive at the peer, for the message at this PSN.
    Receive(Psn),
    /// A READ or atomic slot. All `max_rd_atomic` are taken, the oldest by this PSN.
    #[doc(alias = "rd_atomic")]
    ReadSlot(Psn),
    /// A fence, behind the work that is outstanding from this PSN on.
    Fence(Psn),
    /// Room in this completion queue.
    CqRoom(Cq),
    /// The caller, to move the queue pair from SQD back to RTS.
    Resume,
    /// Its turn to send. The path to the peer is congested, or the packets in flight to that peer
    /// or the READs from all peers are at their limit. The wait uses up no retry.
    Congestion,
}

/// A queue pair's wait. Its `Display` is meant for users.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// What it waits for.
    pub reason: WaitingFor,
    /// The time since it last made progress. It is zero for a wait on the caller to transmit or
    /// resume, because posting work does not tell the device the time.
    pub waited: Duration,
    /// Retries before the wait fails, or `None` if no count bounds it.
    pub retries_left: Option<u8>,
    /// The time until the next retry, if a timer is running.
    pub next_retry: Option<Duration>,
    /// What the host has reported to be losing its packets, since the ACK timer last started.
    pub obstacle: Option<Obstacle>,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "waited {} for ", Rounded(self.waited))?;
        match self.reason {
            WaitingFor::Transmit => f.write_str("the host to transmit"),
            WaitingFor::Ack(psn) => write!(f, "an ACK for PSN {psn}"),
            WaitingFor::Receive(psn) => write!(f, "a receive at the peer, for PSN {psn}"),
            WaitingFor::ReadSlot(psn) => write!(f, "a read/atomic slot, held by PSN {psn}"),
            WaitingFor::Fence(psn) => write!(f, "a fence behind PSN {psn}"),
            WaitingFor::CqRoom(_) => f.write_str("room in a completion queue"),
            WaitingFor::Resume => f.write_str("the move from SQD to RTS"),
            WaitingFor::Congestion => f.write_str("its turn on a congested path"),
        }?;
        match self.retries_left {
            Some(1) => f.write_str("; 1 retry left"),
            Some(left) => write!(f, "; {left} retries left"),
            None => f.write_str("; no retry limit"),
        }?;
        self.obstacle.map_or(Ok(()), |obstacle| write!(f, "; {obstacle}"))
    }
}
