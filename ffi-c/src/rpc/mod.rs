//! RPC-over-RDMA for C.

pub mod binding;
pub mod channel;
pub mod codec;
pub mod create;
pub mod explain;
pub mod lending;
pub mod messages;
