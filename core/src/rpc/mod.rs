//! RPC-over-RDMA version 1 (RFC 8166), with private data (RFC 8797), the backchannel (RFC 8167)
//! and the NFS binding (RFC 8267).
//!
//! An [`Engine`] is one end of one connection, client or server. It sends and delivers whole RPC
//! messages, byte for byte as they would be on TCP without the record mark, and hides credits,
//! chunks and padding. It reaches its queue pair through a [`Channel`], so it runs on a card as
//! well as on a [`crate::Device`], for which there is [`DeviceChannel`].
//!
//! [`Engine::call`] and [`Engine::reply`] copy their message. To avoid that, build it in a buffer
//! from [`Engine::allocate`], or give [`Engine::call_direct`] memory of your own.
//!
//! [`header`] is the transport header's codec on its own.

mod binding;
mod channel;
mod config;
pub(crate) mod engine;
pub mod header;
pub mod message;
mod nfs;
mod pool;
mod private_data;
mod xdr;

pub use binding::{Binding, Opaque, Plan};
pub use channel::{Channel, ChannelError, DeviceChannel, External, Span, Work};
pub use config::{Config, Role};
pub use engine::{CallFailure, Counters, Direct, Engine, Event, SendError, Slot, Terms, Wait};
pub use nfs::Nfs;
#[doc(hidden)]
pub use nfs::relay;
pub use private_data::PrivateData;

/// The port of NFS over RDMA.
pub const NFS_PORT: u16 = 20049;
