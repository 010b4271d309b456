//! ONC RPC over RDMA on Linux: on the kernel's RDMA devices, or with no root and no RDMA card.
//!
//! - [`Client`] and [`Server`] are blocking, and deal in a procedure's arguments and results. Workers
//!   answer a server's calls through a [`Responder`].
//! - [`SharedClient`] has many calls in flight, from any threads.
//! - `AsyncClient` and `AsyncServer`, with the `tokio` feature, are the same for tasks.
//! - [`Endpoint`] is non-blocking, with one descriptor for your own event loop. It deals in whole
//!   RPC messages, and adds pipelining and callbacks.
//! - [`Relay`] joins TCP to RDMA: the gateway and the proxy.
//!
//! ```
//! use nfsrdma_rpc::{Client, Opaque, Options, Procedure, Server};
//! use std::time::Duration;
//!
//! let mut options = Options::new(&Opaque { max_results: 1024 });
//! options.udp_port = 0; // Any free one. Peers that are not ours need the default, 4791.
//! let mut server = Server::bind("127.0.0.1:20049".parse()?, &options)?;
//! options.udp_port = server.udp_port();
//! let serving = std::thread::spawn(move || {
//!     let call = server.next_call(Some(Duration::from_secs(10)))?.expect("a call");
//!     let results = call.arguments().to_ascii_uppercase();
//!     server.reply(call, Ok(&results))
//! });
//!
//! let mut client = Client::connect("127.0.0.1:20049".parse()?, &options)?;
//! let shout = Procedure { program: 0x2000_0001, version: 1, number: 1 };
//! assert_eq!(client.call(shout, b"rdma")?, b"RDMA");
//! # serving.join().unwrap()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(unsafe_code)]
#![deny(missing_debug_implementations)]

#[cfg(feature = "tokio")]
mod asynchronous;
mod backend;
mod buffers;
mod client;
mod dscp;
mod endpoint;
mod error;
mod loans;
mod options;
mod progress;
mod relay;
mod server;
mod shared;
mod team;
mod throttle;
mod zone;

#[cfg(feature = "tokio")]
pub use asynchronous::{AsyncClient, AsyncServer};
pub use backend::ConnectionId;
#[doc(hidden)]
pub use backend::check_soft_address;
pub use buffers::{MessageBuffer, OwnBuffers, OwnedMessage, Reply};
pub use client::Client;
pub use dscp::Dscp;
pub use endpoint::{Endpoint, EndpointEvent};
pub use error::{Denial, Error};
pub use options::{DeviceChoice, Options};
#[doc(hidden)]
pub use relay::operation;
pub use relay::{Relay, Upstream};
pub use server::{Call, Request, Responder, Server};
pub use shared::{CallBuilder, PendingCall, SharedClient};
pub use team::MAX_THREADS;
pub use zone::ScopedNet;

pub use bytes::{Bytes, BytesMut};
pub use ipnet::IpNet;
pub use nfsrdma_core::Mtu;
pub use nfsrdma_core::rpc::message::{CallHeader, Procedure, Refusal, ReplyHeader};
pub use nfsrdma_core::rpc::{
    Binding, CallFailure, Counters, Event as Message, NFS_PORT, Nfs, Opaque, Plan, SendError,
    Terms, Wait as EngineWait,
};
pub use nfsrdma_verbs::Error as KernelError;
