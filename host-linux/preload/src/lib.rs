//! `libnfsrdma_preload.so`: stands in for libibverbs and librdmacm in a program that is linked to
//! them. It only translates. Every protocol decision is the core's.
//!
//! # Safety
//!
//! Every export has the contract of its manual page in rdma-core: a pointer is null or valid for
//! its type, an object is one of ours that has not been destroyed, and registered memory stays
//! mapped. The comments call that "the caller's contract". Most arguments say so in their types.

mod absent;
mod address;
mod cm;
mod directory;
mod entry;
mod explain;
mod host;
mod mailbox;
mod memory;
mod object;
mod process;
mod profile;
mod pump;
mod refusal;
mod rota;
mod settings;
mod verbs;
