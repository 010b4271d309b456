//! The core for C. `include/nfsrdma.h` is generated from this crate, and states the rules.
//!
//! # Safety
//!
//! Every export has one contract: each pointer is null or valid for its stated length, lent memory
//! is left alone, and one thread at a time uses a device. Null, misaligned, short and stale
//! arguments are checked for. The `SAFETY` comments call this "the contract".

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
pub mod memory;
pub mod packets;
#[cfg(feature = "archive")]
mod panic;
pub mod qp;
pub mod queues;
pub mod result;
pub mod rpc;
pub mod work;
