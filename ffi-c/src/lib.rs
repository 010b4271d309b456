//! The core for C. `include/nfsrdma.h` is generated from this crate, and states the rules.
//!
//! # Safety
//!
//! Every export relies on the rules at the top of `nfsrdma.h`, which come from `cbindgen.toml`. A
//! pointer is null or valid for its type or stated length, a buffer that the library writes
//! overlaps no other argument, a lent block stays in place and untouched until its object is
//! destroyed, and one thread at a time uses a device. Null, misaligned, short and stale arguments
//! are checked for and return an error.
//!
//! # Modules
//!
//! Imports go one way, which `tests/run` checks. From the bottom: `result` and `constants`;
//! `arguments` and `ranges`; `block` and `route`; `device`; `memory`; `packets`, `obstacles` and
//! `queues`; `qp`; and the rest.

#![no_std]
#![allow(non_camel_case_types, clippy::missing_safety_doc)]
#![cfg_attr(
    not(test),
    deny(
        clippy::arithmetic_side_effects,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unwrap_used
    )
)]

mod arguments;
mod block;
pub mod connection;
pub mod constants;
pub mod device;
pub mod explain;
pub mod files;
pub mod memory;
pub mod obstacles;
pub mod packets;
#[cfg(feature = "archive")]
mod panic;
pub mod qp;
pub mod queues;
mod ranges;
pub mod result;
pub mod route;
pub mod rpc;
#[cfg(feature = "archive")]
mod sizes;
pub mod unmanaged;
pub mod work;
