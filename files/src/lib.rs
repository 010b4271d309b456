//! A small NFSv4.1 client (RFC 8881) with AUTH_SYS, for moving files over RPC-over-RDMA.
//!
//! Like the core, it does no I/O and has no clock or allocator.
//!
//! - [`DeviceClient`] runs on a [`nfsrdma_core::Device`], and connects and reconnects by itself.
//!   Firmware and unikernels start here.
//! - [`Client`] is the protocol alone, on any [`Transport`].
//!
//! Each [`Request`] ends in exactly one [`Completion`], within [`Config::patience`]. Until then the
//! client retransmits it after a reconnection, makes a new session after a restart of the server,
//! and waits out the grace period. A write completes only once its data is on stable storage.
//!
//! It is no file system. It has no cache, locks, open files, delegations, symbolic or hard links,
//! ACLs, owners' names, referrals, pNFS or Kerberos.

#![no_std]
#![forbid(unsafe_code)]
// No input may panic the client, so whatever can panic is denied.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod attributes;
mod binding;
mod client;
mod config;
mod device;
mod error;
mod listing;
mod numbers;
mod request;
mod time;
mod xdr;

pub use attributes::{Attributes, Kind};
pub use binding::FilesBinding;
pub use client::{Client, Delivery, Slot, Transport, Wait};
pub use config::{Config, MAX_GROUPS, MAX_OWNER};
pub use device::{ClientStorage, DeviceClient, DirectMemory, LinkFailure, arena_len};
pub use error::{Error, Status, SubmitError};
pub use listing::{Cursor, Entries, Entry};
pub use nfsrdma_core::rpc::External as Buffer;
pub use request::{Completion, Handle, MAX_NAME, MAX_PATH, Outcome, Request};
