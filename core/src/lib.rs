//! An RDMA transport as pure state machines: RoCEv2 queue pairs, the connection manager and
//! RPC-over-RDMA.
//!
//! The crate does no I/O and has no clock, entropy, thread or allocator. A host lends it
//! [`Storage`], hands it packets and the time, and sends the packets that it writes.
//!
//! - [`Device`] is a software RDMA device. Its documentation has the driving contract.
//! - [`rpc`] is RPC-over-RDMA version 1. It runs on any device, ours or a card.
//! - [`wire`] has the packet layouts and the ICRC.
//! - [`listener`] decides when the RDMA listener of Linux's NFS server may be added.

#![no_std]
#![forbid(unsafe_code)]
// No input may panic the core, so whatever can panic is denied.
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

#[macro_use]
mod invariant;
#[macro_use]
#[doc(hidden)]
pub mod snapshot;

mod batch;
mod bytes;
pub mod cm;
mod completion;
mod congestion;
mod counters;
mod cq;
mod debug;
mod device;
mod error;
mod handle;
pub mod listener;
mod memory;
mod numbers;
mod obstacle;
#[cfg(kani)]
mod proofs;
pub mod qp;
mod random;
mod receive_queue;
mod reorder;
pub mod rpc;
mod shared;
pub mod storage;
mod table;
mod time;
pub mod wire;
mod work;

pub use batch::Transmit;
pub use completion::{Completion, Status, WorkKind};
pub use counters::{DeviceCounters, DropReason, QpCounters};
pub use cq::{Notify, Overflow};
pub use device::{Device, DeviceConfig, DeviceStorage, Event, ObjectCounts};
pub use error::{Error, Resource};
pub use handle::{Connection, Cq, Listener, Pd, Qp, Srq};
pub use memory::{Access, KeyFault, Memory, MemoryFault, Region, WindowBinding, WindowType};
pub use numbers::{Key, Mtu, Psn, Qpn, RnrTimer, Timeout};
pub use obstacle::Obstacle;
pub use receive_queue::{ReceiveStorage, SrqInfo};
pub use storage::Storage;
pub use time::Instant;
pub use work::{
    Destination, FlushScope, MAX_MESSAGE, Operation, Payload, Remote, SendFlags, SendRequest, Sge,
};
