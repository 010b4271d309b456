//! The batch: the unit in which every packet enters and leaves a queue pair.
//!
//! A batch is one or more consecutive packets of a message that have the same length, and the same
//! headers apart from the PSN. Only Middle packets can be so alike, so every other packet is a batch
//! of one. The transport's rules take the number of packets as a parameter. They are written once,
//! and run once for a whole batch.
//!
//! A batch has the same effect as its packets would have one at a time. When a rule or a memory
//! access fails for a packet other than the first, the batch ends before that packet. The packet
//! then starts the next batch, and fails there.

mod framing;
mod incoming;
mod outgoing;
mod template;

pub(crate) use framing::Framing;
pub(crate) use incoming::Batch;
pub use outgoing::Transmit;
pub(crate) use outgoing::{BatchWriter, Output, Source};
