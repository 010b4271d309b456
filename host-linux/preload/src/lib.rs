//! `libnfsrdma_preload.so`: replaces libibverbs and librdmacm in a program that uses them.
//! It only translates. Every protocol decision is the core's.
//!
//! # Layers
//!
//! Modules import only from those listed before them, which `tests/imports` checks:
//!
//! 1. Settings, errors and plain data, up to `queues` and `cm_id`.
//! 2. `host`: all the state behind the device's lock.
//! 3. `connections`, `progress` and `faults`: what happens to that state when packets, timers and faults come.
//! 4. `process`: the one instance, and its life across `fork` and `exit`.
//! 5. `verbs`, `cm` and `libc_calls`: the exported functions.
//!
//! # Safety
//!
//! Every export requires of the program what its man page in rdma-core does. A pointer is null or
//! valid for its type, an object came from this library and has not been destroyed, and registered
//! memory stays mapped. Most arguments say so in their types.

#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

mod address;
mod cm;
mod cm_id;
mod connections;
mod directory;
mod entry;
mod event_queue;
mod explain;
mod faults;
mod groups;
mod host;
mod leftovers;
#[cfg(target_arch = "x86_64")]
mod libc_calls;
mod link;
mod memory;
mod newer;
mod next;
mod object;
mod outside;
mod process;
mod profile;
mod progress;
mod queues;
mod rdma_core;
mod refusal;
mod regions;
mod rules;
mod settings;
mod space;
mod strict;
mod sysfs;
mod verbs;
