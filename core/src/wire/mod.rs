//! RoCEv2 on the wire: IP | UDP | BTH | extension headers | payload | pad | ICRC.
//!
//! A [`crate::Device`] takes and gives the UDP payload. A host that has no UDP sockets frames it
//! with [`Envelope::write`], and unframes it with [`Envelope::parse`].

// For this project's tests and fuzz targets: no part of the stable interface.
#[doc(hidden)]
pub mod cm;
pub mod icrc;
mod ip;
mod opcode;
mod packet;
mod route;

pub use ip::{Envelope, Ident, MAX_IP_HEADERS, gid};
pub use opcode::{Extra, Kind, Opcode, Position, Service};
pub use packet::{Header, Nak, Packet, Syndrome};
pub use route::Route;

pub(crate) use ip::{ECN_BITS, ECT_0};

/// The UDP port of RoCEv2.
pub const UDP_PORT: u16 = 4791;

/// The largest UDP payload: BTH, RETH, immediate data, 4096 bytes and the ICRC.
pub const MAX_PACKET: usize = 4132;
