//! The Rust half of `libnfsrdma_host`: [`nfsrdma_rpc::Endpoint`] behind a C interface.
//!
//! `include/nfsrdma_host.h` is generated from `abi` and `exports`, so their comments are written
//! for C programmers. The libtirpc transports are C, in `tirpc/`, and use that header.

mod abi;
mod config;
mod exports;
mod failure;
mod handle;
mod host;
mod pointers;
mod report;
