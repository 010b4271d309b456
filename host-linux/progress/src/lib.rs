//! The progress thread, which drives a device while the application does not.
//!
//! A card acknowledges packets and retransmits by itself. A software device needs a thread for that,
//! or a client that paused between calls, or a server with a slow procedure, would look dead to its
//! peer. The Rust client and server, the C host library and the preloaded library all use this one.
//!
//! All the state that their threads share is in this crate, so that loom can check it.

mod alarm;
mod descriptor_set;
mod device;
mod kernel;
mod registry;
mod schedule;
mod signals;
mod sync;
mod sys;
#[cfg(test)]
mod tests;
mod thread;

pub use descriptor_set::DescriptorSet;
pub use device::{Device, DeviceFailed, OnPanic};
pub use kernel::{Descriptors, Kernel};
pub use registry::{Frozen, Registry};
pub use signals::with_asynchronous_signals_blocked;
pub use thread::{Gone, Paused, ProgressThread};
