//! Real devices on a virtual clock, joined by a link that misbehaves on demand.
//!
//! Everything follows from one seed, so a run replays exactly. This is a test aid: its helpers
//! panic where the device would return an error.
//!
//! ```
//! use nfsrdma_core::{Operation, Status};
//! use nfsrdma_sim::{Network, Settings};
//!
//! let (mut net, a, b) = Network::pair(7, &Settings::default());
//! net.faults.loss = 0.2;
//! net.memory(a)[..5].copy_from_slice(b"hello");
//! net.post(a, 1, Operation::Write(b.remote(100)), &[a.sge(0, 5)]);
//! net.run();
//! assert_eq!(net.completions(a)[0].status, Status::Success);
//! assert_eq!(&net.memory(b)[100..105], b"hello");
//! ```

#![forbid(unsafe_code)]
#![deny(missing_debug_implementations)]

mod bottleneck;
mod end;
mod link;
mod network;
mod offload;
#[doc(hidden)]
pub mod ownership;
mod rpc;

pub use bottleneck::Bottleneck;
pub use end::{End, Settings};
pub use link::{Faults, Sent};
pub use network::{Network, Node, NodeId};
pub use rpc::RpcEnd;

use nfsrdma_core::storage::{Allocate, Storage};

/// The storage of simulated devices.
#[derive(Clone, Copy, Debug)]
pub struct Heap;

impl Storage for Heap {
    type Slice<T: 'static> = Vec<T>;
}

impl Allocate for Heap {
    fn allocate<T: Default + 'static>(len: usize) -> Vec<T> {
        (0..len).map(|_| T::default()).collect()
    }
}
