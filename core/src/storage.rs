//! Storage belongs to the caller: the core keeps its tables and queues in slices that it is lent.
//!
//! Every slot type implements [`Default`]. Firmware lends [`Static`] slices. A host with a heap
//! names its own owner, and can then use the `allocate` constructors:
//!
//! ```
//! use nfsrdma_core::storage::{Allocate, Storage};
//!
//! struct Heap;
//!
//! impl Storage for Heap {
//!     type Slice<T: 'static> = Box<[T]>;
//! }
//!
//! impl Allocate for Heap {
//!     fn allocate<T: Default + 'static>(len: usize) -> Box<[T]> {
//!         (0..len).map(|_| T::default()).collect()
//!     }
//! }
//! ```

use crate::table::Slot;
use core::ops::DerefMut;

pub use crate::cq::CompletionSlot;
pub use crate::qp::requester::SendSlot;
pub use crate::qp::responder::ReplaySlot;
pub use crate::receive_queue::ReceiveSlot;

/// Who owns the slices that the core works in.
pub trait Storage: 'static {
    /// An owned or lent slice. Its default is the empty one.
    type Slice<T: 'static>: DerefMut<Target = [T]> + Default;

    /// Whether the device has the code by which queue pairs to one peer share a congestion window:
    /// see [`crate::DeviceStorage::lend_paths`]. Without it each has only its own window, which is
    /// enough for a few connections, and saves flash.
    const CONGESTION_CONTROL: bool = true;

    /// Whether the device has the code for UC and UD queue pairs, shared receive queues, memory windows,
    /// ATOMIC WRITE, FLUSH, unmanaged connections, lookups and batches. Without it the calls for those fail, and the calls for batches take or
    /// write one packet at a time.
    const EXTRAS: bool = true;
}

/// Storage that can be made on demand.
pub trait Allocate: Storage {
    /// A slice of `len` default values.
    fn allocate<T: Default + 'static>(len: usize) -> Self::Slice<T>;
}

/// Slices that live for ever, such as those in a `static`. It leaves
/// [`Storage::CONGESTION_CONTROL`] out. To have it, implement [`Storage`] for a type of your own.
#[derive(Debug)]
pub struct Static;

impl Storage for Static {
    type Slice<T: 'static> = &'static mut [T];
    const CONGESTION_CONTROL: bool = false;
}

/// As [`Static`], and it leaves [`Storage::EXTRAS`] out too, which takes the least flash.
#[derive(Debug)]
pub struct Minimal;

impl Storage for Minimal {
    type Slice<T: 'static> = &'static mut [T];
    const CONGESTION_CONTROL: bool = false;
    const EXTRAS: bool = false;
}

/// Refuses what only a device with [`Storage::EXTRAS`] has.
pub(crate) fn require_extras<S: Storage>(field: &'static str) -> Result<(), crate::Error> {
    crate::error::require(S::EXTRAS, field, "this build of the device leaves that out")
}

/// The most entries of any table or queue. Slots beyond it go unused.
pub const MAX_SLOTS: usize = 1 << 22;

/// The usable length of a lent slice.
pub(crate) fn capacity<T>(slice: &[T]) -> usize {
    slice.len().min(MAX_SLOTS)
}

/// How many of `items` each of `slots` gets.
pub(crate) fn share<T, U>(items: &[T], slots: &[U]) -> usize {
    items.len().checked_div(capacity(slots)).unwrap_or(0).min(usize::from(u16::MAX))
}

/// Room for one protection domain.
pub type PdSlot = Slot<crate::memory::Domain>;
/// Room for one memory region or window.
pub type KeySlot = Slot<crate::memory::KeyEntry>;
/// Room for one completion queue, without its entries.
pub type CqSlot<S> = Slot<crate::cq::CompletionQueue<S>>;
/// Room for one shared receive queue, without its entries.
pub type SrqSlot<S> = Slot<crate::receive_queue::SharedQueue<S>>;
/// Room for one queue pair, without its queues.
pub type QpSlot<S> = Slot<crate::qp::QueuePair<S>>;
/// Room for one queue pair's part in congestion control, and for the path to one peer.
pub type PathSlot = Slot<crate::congestion::PathEntry>;
/// Room for one listener.
pub type ListenerSlot = Slot<crate::cm::Port>;
/// Room for one connection.
pub type ConnectionSlot = Slot<crate::cm::CmId>;
