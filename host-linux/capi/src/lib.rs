//! The Rust half of `libnfsrdma_host`: [`nfsrdma_rpc::Endpoint`] behind a C interface.
//!
//! `include/nfsrdma_host.h` is generated from `abi`, `exports` and `nfsd`, whose comments are
//! for C programmers. The libtirpc transports are C, in `tirpc/`, and use that header.
//!
//! Each module imports only those before it in this order: `sized`, `abi`, `failure`, `pointers`,
//! `sanitizer`, `callbacks`, `held`, `config`, `event`, `host`, `ownership`, `handle`, `fork`,
//! `exports`, `nfsd`.

mod abi;
mod callbacks;
mod config;
mod event;
mod exports;
mod failure;
mod fork;
mod handle;
mod held;
mod host;
mod nfsd;
mod ownership;
mod pointers;
mod sanitizer;
mod sized;
