//! The NFS file client.

pub mod create;
pub mod requests;
