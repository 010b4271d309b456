//! The types and constants of the C interface. Numbers and fields are only ever added.

#![allow(non_camel_case_types)]

use crate::sized::{SizePrefixed, end_of};
use libc::sockaddr;
use std::ffi::{c_char, c_int, c_void};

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
/// Sharing takes a thread, so a forked child goes on with the endpoint only once its parent has gone.
pub const NFSRDMA_HOST_SHARE: u32 = 4;

/// A flag: a server gives the event REQUEST for each allowed client, instead of accepting it.
pub const NFSRDMA_HOST_ASK: u32 = 8;

/// The most threads for `nfsrdma_host_listen_threads`.
#[allow(dead_code, reason = "it is for the header")]
pub const NFSRDMA_HOST_MAX_THREADS: u32 = 64;

/// A server with its clients, or a client with its connections.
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
    /// Something else has the UDP port or the RDMA port, or a callback has called the library.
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

/// The remote procedure that a call names. No field will be added to it.
#[repr(C)]
pub struct nfsrdma_host_procedure {
    /// The program number.
    pub program: u32,
    /// Its version.
    pub version: u32,
    /// The procedure number.
    pub number: u32,
}

/// Which chunks one call may use. Each figure starts as UINT32_MAX, for unknown or none.
#[repr(C)]
pub struct nfsrdma_host_plan {
    /// Its size in the library. Write no field beyond that.
    pub size: u32,
    /// The most bytes that the results can have.
    pub max_results: u32,
    /// The offset in the arguments of the length word of one that may travel in a Read chunk.
    pub argument: u32,
    /// The most bytes of a result that may travel in a Write chunk.
    pub result: u32,
}

/// An RPC program's binding (RFC 8166, 6): how long its replies can be, and which opaque items are
/// bulk data. NFS keeps its own. The callbacks may run on any thread, the library's too, and must not
/// call the library.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nfsrdma_host_binding {
    /// `sizeof(nfsrdma_host_binding)`.
    pub size: u32,
    /// Must be 0.
    pub reserved: u32,
    /// Passed to the callbacks, until the endpoint is closed.
    pub context: *mut c_void,
    /// For a client: fills in the plan for a call. With `nfsrdma_host_direct.argument`, the arguments
    /// end with that one's length word. If it is null, `max_results` of the settings holds.
    pub plan: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            procedure: *const nfsrdma_host_procedure,
            arguments: *const u8,
            length: usize,
            plan: *mut nfsrdma_host_plan,
        ),
    >,
    /// For both ends: the offset in `results` of the length word of the `nth` result that may travel
    /// in a Write chunk, or UINT32_MAX. On a client its bytes may be missing. It may be null.
    pub result: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            procedure: *const nfsrdma_host_procedure,
            results: *const u8,
            length: usize,
            nth: u32,
        ) -> u32,
    >,
}

// SAFETY: it is `repr(C)` and starts with `size`. Its integers and nullable pointers allow any bytes.
unsafe impl SizePrefixed for nfsrdma_host_binding {
    const FIRST_SIZE: usize = end_of!(result);
}

/// Gets one line of the log, with no line end. `priority` is syslog's: 3 for an error, 4 for a warning,
/// 6 for information and 7 for debugging.
pub type nfsrdma_host_log_function =
    Option<unsafe extern "C" fn(context: *mut c_void, priority: c_int, text: *const c_char)>;

/// Settings and limits. Zero it, set `size`, and set what you need: 0 or NULL is the default. A
/// null pointer in its place gives every default. Its strings need not outlive the call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nfsrdma_host_config {
    /// `sizeof(nfsrdma_host_config)`.
    pub size: u32,
    /// Any of `NFSRDMA_HOST_NO_THREAD`, `NFSRDMA_HOST_NO_OFFLOAD`, `NFSRDMA_HOST_SHARE` and
    /// `NFSRDMA_HOST_ASK`, or 0.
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
    /// The most connections at once, up to 65536. The default is 256. `nfsrdma_host_connect` has one.
    pub max_connections: u32,
    /// The most calls outstanding on a connection, up to 1024. The default is 32.
    pub credits: u32,
    /// Likewise for calls from the server to the client. By default there are none.
    pub back_credits: u32,
    /// The longest RPC message, from 1 KiB to 128 MiB.
    pub max_message: u32,
    /// For a client: the longest results of any procedure, except NFS's, which are known. A call
    /// reserves that much while it is out, so a low figure allows more calls at once. The default
    /// is `max_message`, which allows sixteen.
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
    /// The binding of programs other than NFS, which is copied. By default they have no bulk data.
    pub binding: *const nfsrdma_host_binding,
    /// The bytes of chunk buffers for each connection, in each direction, up to 1 GiB. They limit the
    /// long messages that are in flight, kept, or built in place. The default has room for sixteen of
    /// 1 MiB, and for four of `max_message`. A kernel device pins them all, so there a server, or a
    /// client under a memlock limit, has only the four.
    pub chunk_memory: usize,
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
    /// With `NFSRDMA_HOST_ASK`, a client asks to connect: `nfsrdma_host_accept` or
    /// `nfsrdma_host_reject` it. If it gives up first, ENDED follows.
    NFSRDMA_HOST_EVENT_REQUEST = 7,
}

/// An event. Its pointers are valid until `nfsrdma_host_next_event` or `nfsrdma_host_close` is
/// next called on the endpoint, but see `nfsrdma_host_keep`. Fields that do not apply are 0.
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
    /// For a reply whose bulk data is in `nfsrdma_host_direct.result`: where in `message` that
    /// belongs. The message then has the data's length word, and neither its bytes nor its padding.
    pub placed_position: u32,
    /// The length of that data.
    pub placed_length: u32,
}

// SAFETY: it is `repr(C)` and starts with `size`. It is only copied out to C, never in, so its
// enums need not allow any bytes.
unsafe impl SizePrefixed for nfsrdma_host_event {
    const FIRST_SIZE: usize = end_of!(reserved);
}

/// Memory of your own for the bulk data of one call. Either part may be null.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nfsrdma_host_direct {
    /// `sizeof(nfsrdma_host_direct)`.
    pub size: u32,
    /// Where in the message `argument` belongs, which is just after its length word.
    pub argument_position: u32,
    /// The bytes of the DDP-eligible argument, such as a WRITE's data, without padding.
    pub argument: *const c_void,
    /// The length of `argument`.
    pub argument_length: usize,
    /// Room for the DDP-eligible result, such as a READ's data.
    pub result: *mut c_void,
    /// The size of `result`.
    pub result_size: usize,
}

// SAFETY: it is `repr(C)` and starts with `size`. Its integers and raw pointers allow any bytes.
unsafe impl SizePrefixed for nfsrdma_host_direct {
    const FIRST_SIZE: usize = end_of!(result_size);
}

/// What the two ends of a connection have agreed, and its totals. Chunks count in either role.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct nfsrdma_host_info {
    /// Set it to `sizeof(nfsrdma_host_info)` beforehand.
    pub size: u32,
    /// The peer's latest grant for our calls, which is 1 until its first reply.
    pub credits: u32,
    /// The longest message that we send inline, with its transport header.
    pub inline_send: u32,
    /// The longest that the peer sends inline.
    pub inline_receive: u32,
    /// Not 0 if both ends offered remote invalidation.
    pub remote_invalidation: u32,
    /// The path MTU in bytes, or 0 if that is not known yet.
    pub mtu: u32,
    /// Calls sent. On a server these are callbacks.
    pub calls_sent: u64,
    /// Calls received. On a client these are callbacks.
    pub calls_received: u64,
    /// Calls that had an argument in a Read chunk.
    pub read_chunks: u64,
    /// Calls that travelled whole in a Read chunk.
    pub long_calls: u64,
    /// Replies that had a result in a Write chunk.
    pub write_chunks: u64,
    /// Replies that travelled in a Reply chunk.
    pub long_replies: u64,
    /// Replies sent by SEND with invalidate.
    pub invalidations: u64,
    /// RDMA_ERROR messages sent.
    pub errors_sent: u64,
    /// Messages dropped: too short, obsolete, or a reply to no call.
    pub discarded: u64,
    /// Bytes of messages that were copied, besides the software device's one copy to or from packets.
    pub bytes_copied: u64,
    /// Packets sent. A kernel device tells none of the packets' totals.
    pub packets_sent: u64,
    /// Packets received, dropped ones too.
    pub packets_received: u64,
    /// Packets dropped.
    pub packets_dropped: u64,
    /// Packets retransmitted.
    pub packets_resent: u64,
}

// SAFETY: it is `repr(C)` and starts with `size`. Its integers allow any bytes.
unsafe impl SizePrefixed for nfsrdma_host_info {
    const FIRST_SIZE: usize = end_of!(packets_resent);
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
