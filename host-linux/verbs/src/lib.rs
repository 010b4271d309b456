//! Connections for the RPC-over-RDMA engine on the kernel's RDMA devices, through libibverbs and
//! librdmacm. The libraries are loaded at run time. Programs use this crate through `nfsrdma-rpc`,
//! and only [`Error`] is a stable interface.
//!
//! A [`Host`] has no thread. Its owner repeats [`Host::drive`] and [`Host::next_event`] until that
//! is empty, and then sleeps on its descriptor for [`Host::timeout`] at most. It uses only what mlx4
//! has: the classic post and poll calls, one SGE for each request, and no memory windows.

mod adapter;
mod cm;
mod connection;
mod error;
mod host;
mod limits;
mod loading;
mod machine;
mod owned;
mod queues;
mod registration;
mod roce_addresses;
mod token;
mod zone;

pub use connection::Channel;
pub use error::{Error, is_shortage};
pub use host::{ChooseThread, Event, Host};
pub use machine::{Contract, Library, Machine};
pub use roce_addresses::{RoceAddress, roce_addresses};
pub use token::Token;
