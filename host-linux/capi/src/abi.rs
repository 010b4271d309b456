//! The types and constants of the C interface. Numbers and fields are only ever added.

#![allow(non_camel_case_types)]

use crate::sized::{SizePrefixed, end_of};
use libc::sockaddr;
use std::ffi::c_char;

/// The version of this header: major << 16 | minor << 8 | patch.
pub const NFSRDMA_HOST_VERSION: u32 = 0x00_01_00;

/// The default of `max_message`: 1 MiB and 64 KiB.
pub const NFSRDMA_HOST_DEFAULT_MAX_MESSAGE: u32 = 1_114_112;

/// A flag: start no progress thread. Packets are then acknowledged only inside this library's
/// functions, so peers may time out if the descriptor is left readable for more than about a second.
/// The endpoint then keeps its UDP port to itself, unless another process is already sharing it.
pub const NFSRDMA_HOST_NO_THREAD: u32 = 1;

/// A flag: turn the software device's UDP segmentation and receive offload (GSO and GRO) off.
pub const NFSRDMA_HOST_NO_OFFLOAD: u32 = 2;

/// A flag: share the UDP port with this user's other processes even with `NFSRDMA_HOST_NO_THREAD`.
/// Sharing takes a thread, so a forked child cannot go on with the endpoint.
pub const NFSRDMA_HOST_SHARE: u32 = 4;

/// The most threads for `nfsrdma_host_listen_threads`.
#[allow(dead_code, reason = "it is for the header")]
pub const NFSRDMA_HOST_MAX_THREADS: u32 = 64;

/// A server with its clients, or a client with its one connection.
pub struct nfsrdma_host_endpoint {}

/// Names a connection. It is never 0, and never used for another.
pub type nfsrdma_host_connection = u64;

/// What a function returns. Errors are negative, and later versions may add some. A name that
/// libnfsrdma_core has too has the same number there.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum nfsrdma_host_result {
    /// Success.
    NFSRDMA_HOST_OK = 0,
    /// Not an error: there is no event yet, or no room for the call yet.
    NFSRDMA_HOST_AGAIN = 1,
    /// A pointer is null.
    NFSRDMA_HOST_ERR_NULL = -1,
    /// A pointer is misaligned.
    NFSRDMA_HOST_ERR_MISALIGNED = -2,
    /// A struct's `size` is wrong, or a buffer is too small.
    NFSRDMA_HOST_ERR_SIZE = -3,
    /// The endpoint or connection is closed, or never existed.
    NFSRDMA_HOST_ERR_STALE = -4,
    /// An argument or setting is out of range, or a message does not suit the function.
    NFSRDMA_HOST_ERR_INVALID = -5,
    /// Something else has the UDP port or the RDMA port.
    NFSRDMA_HOST_ERR_IN_USE = -6,
    /// A struct sets fields that this version of the library lacks.
    NFSRDMA_HOST_ERR_UNSUPPORTED = -7,
    /// The call or its reply is too large for one of the ends.
    NFSRDMA_HOST_ERR_TOO_LARGE = -8,
    /// The connection failed, or is over.
    NFSRDMA_HOST_ERR_LOST = -9,
    /// The host is unknown, has no route, or is not this machine; or the device does not have it.
    NFSRDMA_HOST_ERR_ADDRESS = -64,
    /// A system call failed.
    NFSRDMA_HOST_ERR_SYSTEM = -65,
    /// The server did not answer while connecting.
    NFSRDMA_HOST_ERR_NO_ANSWER = -66,
    /// The server rejected the connection.
    NFSRDMA_HOST_ERR_REJECTED = -67,
    /// The peer ended the connection in an orderly way.
    NFSRDMA_HOST_ERR_DISCONNECTED = -68,
    /// The reply says that the call was not run.
    NFSRDMA_HOST_ERR_REFUSED = -69,
    /// The peer's answer is invalid, or of another protocol version.
    NFSRDMA_HOST_ERR_PROTOCOL = -70,
    /// A bug in this library. Close the endpoint.
    NFSRDMA_HOST_ERR_INTERNAL = -71,
    /// nfsd has no threads, or no RDMA port is active. nfsd is as it was.
    NFSRDMA_HOST_ERR_NOT_READY = -72,
    /// nfs.conf turns RDMA off, or the machine is shutting down. nfsd is as it was.
    NFSRDMA_HOST_ERR_NOT_WANTED = -73,
    /// nfsd has only RDMA listeners, and needs a restart to serve TCP.
    NFSRDMA_HOST_ERR_RDMA_ONLY = -74,
}

/// Settings and limits. Zero it, set `size`, and set what you need: 0 or NULL is the default. A
/// null pointer in its place gives every default. Its strings need not outlive the call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nfsrdma_host_config {
    /// `sizeof(nfsrdma_host_config)`.
    pub size: u32,
    /// Any of `NFSRDMA_HOST_NO_THREAD`, `NFSRDMA_HOST_NO_OFFLOAD` and `NFSRDMA_HOST_SHARE`, or 0.
    pub flags: u32,
    /// The RDMA device: "soft", or a kernel device such as "mlx4_0" or "rxe0". The default is the
    /// kernel device that owns the local address, or else "soft". Only "soft" has `udp_port`, `mtu`,
    /// `pcap` and `NFSRDMA_HOST_NO_OFFLOAD`, so setting one of them makes it the default.
    pub device: *const c_char,
    /// For a server: the addresses and networks that clients may come from, such as
    /// "192.0.2.0/24,2001:db8::7,fe80::%eth0/64". A link-local one without a zone holds on every
    /// link. The default is all.
    pub allow: *const c_char,
    /// For a client: the numeric local address, with its zone if it is link-local. By default the
    /// routing table chooses.
    pub bind: *const c_char,
    /// A file to record every packet in.
    pub pcap: *const c_char,
    /// The server's UDP port. Only this library's clients can reach another than the default, 4791.
    pub udp_port: u32,
    /// For a server: the most connections at once, up to 65536. The default is 256.
    pub max_connections: u32,
    /// The most calls outstanding on a connection, up to 1024. The default is 32.
    pub credits: u32,
    /// Likewise for calls from the server to the client. By default there are none.
    pub back_credits: u32,
    /// The longest RPC message, from 1 KiB to 128 MiB.
    pub max_message: u32,
    /// For a client: the longest results of any procedure, except NFS's, which are known. A call
    /// reserves that much while it is out, so a low figure allows more calls at once. The default
    /// is `max_message`, which allows four.
    pub max_results: u32,
    /// The largest path MTU: 256, 512, 1024, 2048 or 4096. By default it is what fits the route.
    pub mtu: u32,
    /// How long a client tries to connect. The default is 8 s.
    pub connect_timeout_ms: u32,
    /// How often a quiet peer is sent a keepalive, up to a day. The default is 10 s.
    pub keepalive_ms: u32,
    /// The longest message that goes without chunks: a multiple of 1024, up to 256 KiB. The default
    /// is 4096.
    pub inline_size: u32,
    /// The DSCP of the packets that this end sends: "0" to "63", or a name such as "AF31", "CS3" or
    /// "EF". By default a server's have the one in each client's connection request, and a client's
    /// have 0, or on a kernel device its port's default.
    pub dscp: *const c_char,
}

// SAFETY: it is `repr(C)` and starts with `size`. Its integers and raw pointers allow any bytes.
unsafe impl SizePrefixed for nfsrdma_host_config {
    const FIRST_SIZE: usize = end_of!(inline_size);
}

/// The kinds of event. Ignore kinds that you do not know.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum nfsrdma_host_event_kind {
    /// The connection is made. On a server this announces a new client.
    NFSRDMA_HOST_EVENT_CONNECTED = 1,
    /// A call. It holds one of the peer's credits until `nfsrdma_host_reply`, so answer every one.
    NFSRDMA_HOST_EVENT_CALL = 2,
    /// The reply to a call of yours. `result` is 0 or `NFSRDMA_HOST_ERR_REFUSED`.
    NFSRDMA_HOST_EVENT_REPLY = 3,
    /// A call of yours has ended without a reply. The peer may or may not have run it.
    NFSRDMA_HOST_EVENT_FAILED = 4,
    /// A call that got `NFSRDMA_HOST_AGAIN` is worth trying again.
    NFSRDMA_HOST_EVENT_WRITABLE = 5,
    /// The connection is over, or could not be made. This is its last event, and frees it.
    NFSRDMA_HOST_EVENT_ENDED = 6,
}

/// An event. Its pointers are valid until `nfsrdma_host_next_event` or `nfsrdma_host_close` is
/// next called on the endpoint. Fields that do not apply are 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nfsrdma_host_event {
    /// Set it to `sizeof(nfsrdma_host_event)` beforehand.
    pub size: u32,
    /// Which kind of event it is.
    pub kind: nfsrdma_host_event_kind,
    /// The connection that it is about.
    pub connection: nfsrdma_host_connection,
    /// The peer's address. A link-local one has its zone in `sin6_scope_id`.
    pub peer: *const sockaddr,
    /// The full text of `result`, which is "" for success.
    pub text: *const c_char,
    /// For a call or reply: the whole RPC message, as on TCP without the record mark.
    pub message: *const u8,
    /// The length of `message`.
    pub length: usize,
    /// The length of `peer`.
    pub peer_length: u32,
    /// Why the call was refused or failed, or why the connection ended.
    pub result: nfsrdma_host_result,
    /// For a call, reply or failure: the XID.
    pub xid: u32,
    /// Where the arguments or results start in `message`.
    pub header_length: u32,
    /// For a call: the program number.
    pub program: u32,
    /// For a call: the program's version.
    pub version: u32,
    /// For a call: the procedure number.
    pub procedure: u32,
    /// Always 0.
    pub reserved: u32,
}

// SAFETY: it is `repr(C)` and starts with `size`. It is only copied out to C, never in, so its
// enums need not allow any bytes.
unsafe impl SizePrefixed for nfsrdma_host_event {
    const FIRST_SIZE: usize = end_of!(reserved);
}

#[cfg(test)]
mod tests {
    use super::*;
    use nfsrdma_rpc::{Nfs, Options};

    #[test]
    fn constants_follow_their_sources() {
        let [_, major, minor, patch] = NFSRDMA_HOST_VERSION.to_be_bytes();
        assert_eq!(format!("{major}.{minor}.{patch}"), env!("CARGO_PKG_VERSION"));
        assert_eq!(NFSRDMA_HOST_DEFAULT_MAX_MESSAGE, Options::new(&Nfs).max_message);
        assert_eq!(NFSRDMA_HOST_MAX_THREADS as usize, nfsrdma_rpc::MAX_THREADS);
    }
}
