//! RPC-over-RDMA version 1 (RFC 8166), with private data (RFC 8797), the backchannel (RFC 8167)
//! and the NFS binding (RFC 8267).
//!
//! An [`Engine`] is one end of one connection, client or server. It sends and delivers whole RPC
//! messages, byte for byte as they would be on TCP without the record mark, and hides credits,
//! chunks and padding. It reaches its queue pair through a [`Channel`], so it runs on a card as
//! well as on a [`crate::Device`], for which there is [`DeviceChannel`].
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
pub use channel::{Channel, ChannelError, DeviceChannel, Span, Work};
pub use config::{Config, Role};
pub use engine::{CallFailure, Counters, Engine, Event, SendError, Slot, Terms};
pub use nfs::Nfs;
#[doc(hidden)]
pub use nfs::relay;
pub use private_data::PrivateData;

/// The port of NFS over RDMA.
pub const NFS_PORT: u16 = 20049;
