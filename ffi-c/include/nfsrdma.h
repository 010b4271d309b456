// libnfsrdma_core: RoCEv2, the RDMA connection manager and RPC-over-RDMA, with no I/O of its own.
// Generated from ffi-c/src by cbindgen. SPDX-License-Identifier: MIT OR Apache-2.0
//
// Memory.   The library never allocates. Ask a `_size` function, and lend a block of that size,
//           aligned as malloc's are. Leave it alone, and in place, until its object is destroyed.
//           For static memory, nfsrdma_sizes.h has the sizes as constants.
// Pointers. Each is null, or valid for its type or stated length during the call. A buffer that the
//           library writes overlaps no other argument. A device, an RPC engine or a file client
//           is the pointer that its `_create` function gave.
// Structs.  Zero each one that starts with `size`, and set that to its sizeof, for output too.
//           Later versions only add fields at the end, for which 0 means "as before".
// Results.  NFSRDMA_OK is 0, and errors are negative. Outputs are written only on NFSRDMA_OK,
//           unless a function says otherwise.
// Handles.  They are never 0. One whose object is gone gives NFSRDMA_ERR_STALE.
// Threads.  There is no global state and no lock. One thread at a time may use a device, together
//           with the RPC engines and file clients on it. Callbacks must not call back into the same
//           objects.
// Numbers.  States, masks, opcodes, statuses, flags, MTUs and events are those of libibverbs.
// Time.     Nanoseconds of any clock that never goes back.
// Addresses are GIDs: an IPv6 address, or ::ffff:a.b.c.d for IPv4.

#ifndef NFSRDMA_H
#define NFSRDMA_H

#include <stddef.h>
#include <stdint.h>

// Queue pair types: `enum ibv_qp_type`.
#define NFSRDMA_QPT_RC 2

#define NFSRDMA_QPT_UC 3

#define NFSRDMA_QPT_UD 4

// Queue pair states: `enum ibv_qp_state`.
#define NFSRDMA_QPS_RESET 0

#define NFSRDMA_QPS_INIT 1

#define NFSRDMA_QPS_RTR 2

#define NFSRDMA_QPS_RTS 3

#define NFSRDMA_QPS_SQD 4

#define NFSRDMA_QPS_SQE 5

#define NFSRDMA_QPS_ERR 6

// Attribute mask bits: `enum ibv_qp_attr_mask`.
#define NFSRDMA_QP_STATE (1 << 0)

#define NFSRDMA_QP_CUR_STATE (1 << 1)

#define NFSRDMA_QP_EN_SQD_ASYNC_NOTIFY (1 << 2)

#define NFSRDMA_QP_ACCESS_FLAGS (1 << 3)

#define NFSRDMA_QP_PKEY_INDEX (1 << 4)

#define NFSRDMA_QP_PORT (1 << 5)

#define NFSRDMA_QP_QKEY (1 << 6)

#define NFSRDMA_QP_AV (1 << 7)

#define NFSRDMA_QP_PATH_MTU (1 << 8)

#define NFSRDMA_QP_TIMEOUT (1 << 9)

#define NFSRDMA_QP_RETRY_CNT (1 << 10)

#define NFSRDMA_QP_RNR_RETRY (1 << 11)

#define NFSRDMA_QP_RQ_PSN (1 << 12)

#define NFSRDMA_QP_MAX_QP_RD_ATOMIC (1 << 13)

#define NFSRDMA_QP_MIN_RNR_TIMER (1 << 15)

#define NFSRDMA_QP_SQ_PSN (1 << 16)

#define NFSRDMA_QP_MAX_DEST_RD_ATOMIC (1 << 17)

#define NFSRDMA_QP_DEST_QPN (1 << 20)

// Path MTUs: `enum ibv_mtu`.
#define NFSRDMA_MTU_256 1

#define NFSRDMA_MTU_512 2

#define NFSRDMA_MTU_1024 3

#define NFSRDMA_MTU_2048 4

#define NFSRDMA_MTU_4096 5

// Access flags: `enum ibv_access_flags`.
#define NFSRDMA_ACCESS_LOCAL_WRITE 1

#define NFSRDMA_ACCESS_REMOTE_WRITE 2

#define NFSRDMA_ACCESS_REMOTE_READ 4

#define NFSRDMA_ACCESS_REMOTE_ATOMIC 8

#define NFSRDMA_ACCESS_MW_BIND 16

// Only for the binding of a type 2 window.
#define NFSRDMA_ACCESS_ZERO_BASED 32

// Memory window types: `enum ibv_mw_type`.
#define NFSRDMA_MW_TYPE_1 1

#define NFSRDMA_MW_TYPE_2 2

// Send opcodes: `enum ibv_wr_opcode`.
#define NFSRDMA_WR_RDMA_WRITE 0

#define NFSRDMA_WR_RDMA_WRITE_WITH_IMM 1

#define NFSRDMA_WR_SEND 2

#define NFSRDMA_WR_SEND_WITH_IMM 3

#define NFSRDMA_WR_RDMA_READ 4

#define NFSRDMA_WR_ATOMIC_CMP_AND_SWP 5

#define NFSRDMA_WR_ATOMIC_FETCH_AND_ADD 6

#define NFSRDMA_WR_LOCAL_INV 7

#define NFSRDMA_WR_BIND_MW 8

#define NFSRDMA_WR_SEND_WITH_INV 9

#define NFSRDMA_WR_ATOMIC_WRITE 15

// Send flags: `enum ibv_send_flags`.
#define NFSRDMA_SEND_FENCE 1

#define NFSRDMA_SEND_SIGNALED 2

#define NFSRDMA_SEND_SOLICITED 4

#define NFSRDMA_SEND_INLINE 8

// Completion opcodes: `enum ibv_wc_opcode`.
#define NFSRDMA_WC_SEND 0

#define NFSRDMA_WC_RDMA_WRITE 1

#define NFSRDMA_WC_RDMA_READ 2

#define NFSRDMA_WC_COMP_SWAP 3

#define NFSRDMA_WC_FETCH_ADD 4

#define NFSRDMA_WC_BIND_MW 5

#define NFSRDMA_WC_LOCAL_INV 6

#define NFSRDMA_WC_ATOMIC_WRITE 9

#define NFSRDMA_WC_RECV 128

#define NFSRDMA_WC_RECV_RDMA_WITH_IMM 129

// Completion statuses: `enum ibv_wc_status`.
#define NFSRDMA_WC_SUCCESS 0

#define NFSRDMA_WC_LOC_LEN_ERR 1

#define NFSRDMA_WC_LOC_QP_OP_ERR 2

#define NFSRDMA_WC_LOC_PROT_ERR 4

#define NFSRDMA_WC_WR_FLUSH_ERR 5

#define NFSRDMA_WC_MW_BIND_ERR 6

#define NFSRDMA_WC_BAD_RESP_ERR 7

#define NFSRDMA_WC_REM_INV_REQ_ERR 9

#define NFSRDMA_WC_REM_ACCESS_ERR 10

#define NFSRDMA_WC_REM_OP_ERR 11

#define NFSRDMA_WC_RETRY_EXC_ERR 12

#define NFSRDMA_WC_RNR_RETRY_EXC_ERR 13

// Completion flags: `enum ibv_wc_flags`.
#define NFSRDMA_WC_GRH 1

#define NFSRDMA_WC_WITH_IMM 2

#define NFSRDMA_WC_WITH_INV 8

// Asynchronous events: `enum ibv_event_type`.
#define NFSRDMA_EVENT_CQ_ERR 0

#define NFSRDMA_EVENT_QP_FATAL 1

#define NFSRDMA_EVENT_QP_REQ_ERR 2

#define NFSRDMA_EVENT_QP_ACCESS_ERR 3

#define NFSRDMA_EVENT_COMM_EST 4

#define NFSRDMA_EVENT_SQ_DRAINED 5

#define NFSRDMA_EVENT_SRQ_LIMIT_REACHED 15

#define NFSRDMA_EVENT_QP_LAST_WQE_REACHED 16

// A flag: turn the tail loss probe off, so that packets are retransmitted only after a NAK or the
// ACK timeout, and not when an ACK is overdue by the measured round-trip time.
#define NFSRDMA_DEVICE_NO_EARLY_RESEND 1

// A flag: the host uses UDP GSO and GRO, with `nfsrdma_transmit_many` and `nfsrdma_receive_many`.
// A long READ is then requested in larger parts, which any peer understands.
#define NFSRDMA_DEVICE_OFFLOAD 2

// A flag: RC packets are ECN-capable, so that a congested switch marks them instead of dropping
// them. Set it if the host sends with each envelope's `ip.traffic_class`. A mark that the host
// passes in is answered with a CNP in either case.
#define NFSRDMA_DEVICE_ECN 4

// The completion that `nfsrdma_cq_notify` asked for has arrived.
#define NFSRDMA_EVENT_NOTIFIED 256

// A connect request (REQ) has arrived: accept, reject or defer it.
#define NFSRDMA_EVENT_CONNECT_REQUEST 257

// A connection is ready.
#define NFSRDMA_EVENT_ESTABLISHED 258

// A connection is over. Release it.
#define NFSRDMA_EVENT_CLOSED 259

// The listener has accepted an unmanaged connection: take the queue pair to RTS, and call
// `nfsrdma_establish`.
#define NFSRDMA_EVENT_RESPONDED 260

// Closed at this end.
#define NFSRDMA_END_LOCAL 1

// The peer disconnected.
#define NFSRDMA_END_PEER 2

// The peer rejected it.
#define NFSRDMA_END_REJECTED 3

// No answer arrived. `nfsrdma_connection_info.obstacle` has the cause, if the host reported one.
#define NFSRDMA_END_NO_ANSWER 4

// A stale connection: the peer has lost its state, and reused its QPN for a new connection.
#define NFSRDMA_END_STALE 5

// A lookup has been answered.
#define NFSRDMA_END_ANSWERED 6

// Gives the handle and attributes of the path `name`, which starts at `handle` and may be empty.
#define NFSRDMA_FILES_LOOKUP 1

// Puts some of a directory's entries into `buffer`, for `nfsrdma_files_next_entry`. Repeat it with the
// completion's `cursor` until `at_end`. With 512 bytes there is room for any one entry.
#define NFSRDMA_FILES_LIST 2

// Makes an empty file of `name` and `mode` in a directory, and gives its handle and attributes. One that
// exists is given unchanged, unless the flags have NFSRDMA_FILES_EXCLUSIVE.
#define NFSRDMA_FILES_CREATE 3

// Likewise makes a directory, which must not exist.
#define NFSRDMA_FILES_MKDIR 4

// Fills `buffer` from `offset` on. The completion's `len` is shorter only at the end of the file.
#define NFSRDMA_FILES_READ 5

// Writes all of `buffer` at `offset`, and completes once that is on stable storage.
#define NFSRDMA_FILES_WRITE 6

// Sends a COMMIT for the whole file now. Writes need none: the client sends theirs.
#define NFSRDMA_FILES_COMMIT 7

// Sets the length to `offset` with NFSRDMA_FILES_SET_SIZE, and `mode` with NFSRDMA_FILES_SET_MODE.
#define NFSRDMA_FILES_SETATTR 8

// Moves `name` in `handle` to `new_name` in `new_directory`, and replaces what was there.
#define NFSRDMA_FILES_RENAME 9

// Removes the file or empty directory `name` in `handle`.
#define NFSRDMA_FILES_REMOVE 10

// A flag for NFSRDMA_FILES_CREATE.
#define NFSRDMA_FILES_EXCLUSIVE 1

// A flag for NFSRDMA_FILES_SETATTR.
#define NFSRDMA_FILES_SET_SIZE 2

// A flag for NFSRDMA_FILES_SETATTR.
#define NFSRDMA_FILES_SET_MODE 4

// The server has answered with an error, which is in `status`.
#define NFSRDMA_FILES_STATUS 1

// The request has made no progress for `patience_ms`.
#define NFSRDMA_FILES_TIMED_OUT 2

// `nfsrdma_files_cancel` has ended it.
#define NFSRDMA_FILES_CANCELLED 3

// The session ended before the reply to an exclusive create, a new directory, a rename or a remove. The
// client does not repeat those: look the name up to learn what happened.
#define NFSRDMA_FILES_MAY_HAVE_RUN 4

// The call was refused, or its reply is malformed.
#define NFSRDMA_FILES_FAILED 5

// A regular file.
#define NFSRDMA_KIND_FILE 1

// A directory.
#define NFSRDMA_KIND_DIRECTORY 2

// A symbolic link, which the client does not follow.
#define NFSRDMA_KIND_LINK 5

// A further access flag for a region: a local invalidate, or a SEND with invalidate from the peer,
// may invalidate its key.
#define NFSRDMA_ACCESS_INVALIDATABLE (1 << 16)

// This machine has no route to the peer, its link is down, or it has lost the source address.
#define NFSRDMA_OBSTACLE_NO_ROUTE 1

// This machine's firewall or security policy refused the packets.
#define NFSRDMA_OBSTACLE_FORBIDDEN 2

// The packets are longer than the MTU of this machine's link or route.
#define NFSRDMA_OBSTACLE_TOO_LONG 3

// This machine had no buffer to send the packets from.
#define NFSRDMA_OBSTACLE_SEND_BUFFER_FULL 4

// This machine refused to send the packets for another reason.
#define NFSRDMA_OBSTACLE_NOT_SENT 5

// This machine dropped arriving packets, because the host did not read them in time.
#define NFSRDMA_OBSTACLE_RECEIVE_BUFFER_FULL 6

// Packets arrive from the peer's address, but their ICRC is wrong.
#define NFSRDMA_OBSTACLE_BAD_ICRC 7

// The largest UDP payload.
#define NFSRDMA_MAX_PACKET 4132

// The most bytes of IP and UDP headers that `nfsrdma_ip_write` writes.
#define NFSRDMA_MAX_IP_HEADERS 48

// The most SGEs in one work request.
#define NFSRDMA_MAX_SGE 32

// A flag for a completion queue: overflow as a card's does, losing completions and failing queue
// pairs. Without it, a queue pair waits for room.
#define NFSRDMA_CQ_OVERFLOWS 1

// The version of this header, as major << 16 | minor << 8 | patch.
#define NFSRDMA_VERSION 256

// The opcode of a receive, beside the NFSRDMA_WR_* of sends.
#define NFSRDMA_POST_RECV 128

// RDMA_MSG: the RPC message follows the header.
#define NFSRDMA_HEADER_MSG 0

// RDMA_NOMSG: the RPC message is in a chunk.
#define NFSRDMA_HEADER_NOMSG 1

// RDMA_DONE, which is obsolete. It is parsed, to be discarded, and cannot be encoded.
#define NFSRDMA_HEADER_DONE 3

// RDMA_ERROR.
#define NFSRDMA_HEADER_ERROR 4

// The version is not supported.
#define NFSRDMA_HEADER_ERR_VERS 1

// The header is malformed, or its chunks cannot be used.
#define NFSRDMA_HEADER_ERR_CHUNK 2

// A segment of the Read list.
#define NFSRDMA_LIST_READ 1

// A segment of a Write chunk.
#define NFSRDMA_LIST_WRITE 2

// A segment of the Reply chunk.
#define NFSRDMA_LIST_REPLY 3

// The end that connects, makes calls and answers callbacks.
#define NFSRDMA_RPC_CLIENT 1

// The end that accepts, answers calls and makes callbacks.
#define NFSRDMA_RPC_SERVER 2

// A call, or on a client a callback. It holds a credit until it is answered or refused.
#define NFSRDMA_RPC_EVENT_CALL 1

// The reply to one of our calls.
#define NFSRDMA_RPC_EVENT_REPLY 2

// One of our calls has ended without a reply.
#define NFSRDMA_RPC_EVENT_FAILED 3

// The opcode of a FLUSH. It is libibverbs' number, as are the five that follow.
#define NFSRDMA_WR_FLUSH 14

// The opcode of a FLUSH's completion.
#define NFSRDMA_WC_FLUSH 8

// The access flag that allows a FLUSH to global visibility.
#define NFSRDMA_ACCESS_FLUSH_GLOBAL 256

// A FLUSH asks that earlier WRITEs be visible to all.
#define NFSRDMA_FLUSH_GLOBAL 1

// A FLUSH asks that earlier WRITEs be persistent.
#define NFSRDMA_FLUSH_PERSISTENT 2

// A FLUSH is for the whole region, in place of a range.
#define NFSRDMA_FLUSH_WHOLE_REGION 16

// What every function that can fail returns. Errors are negative, and later versions may add some.
// A name that libnfsrdma_host has too has the same number there.
enum nfsrdma_result
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Success.
  NFSRDMA_OK = 0,
  // There is nothing to take yet, or no credit or memory for the message yet.
  NFSRDMA_AGAIN = 1,
  // There is nothing to report.
  NFSRDMA_EMPTY = 2,
  // The packet was dropped, and counted. This needs no action.
  NFSRDMA_DROPPED = 3,
  // A pointer is null.
  NFSRDMA_ERR_NULL = -1,
  // A pointer is not aligned.
  NFSRDMA_ERR_MISALIGNED = -2,
  // A struct's `size` is wrong, or a block or buffer is too small.
  NFSRDMA_ERR_SIZE = -3,
  // The handle, key, XID or object does not exist, or no longer does.
  NFSRDMA_ERR_STALE = -4,
  // A value is out of range.
  NFSRDMA_ERR_INVALID = -5,
  // It is in use: by another object, by an outstanding call, or by the call that called back.
  NFSRDMA_ERR_IN_USE = -6,
  // This version of the library does not offer it.
  NFSRDMA_ERR_UNSUPPORTED = -7,
  // The RPC message is over the limits.
  NFSRDMA_ERR_TOO_LARGE = -8,
  // The connection was lost.
  NFSRDMA_ERR_LOST = -9,
  // The table or queue is full.
  NFSRDMA_ERR_FULL = -10,
  // The queue pair's or connection's state does not allow it.
  NFSRDMA_ERR_WRONG_STATE = -11,
  // The bytes are not a valid header or message.
  NFSRDMA_ERR_MALFORMED = -12,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum nfsrdma_result nfsrdma_result;
#else
typedef int32_t nfsrdma_result;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A software RoCEv2 device. Its host repeats these steps:
//
// 1. Give each UDP payload that has arrived to `nfsrdma_receive` or `nfsrdma_receive_many`.
// 2. Call `nfsrdma_transmit`, and send what it writes, until it gives NFSRDMA_AGAIN.
// 3. Take completions and events until they are empty, and post new work.
// 4. If step 3 did anything, go back to step 2. Otherwise sleep until a packet arrives or
//    `nfsrdma_deadline` comes.
typedef struct nfsrdma_device nfsrdma_device;

// An NFSv4.1 client for moving files, with a connection of its own on a device. It reconnects and
// retransmits by itself, and survives a restart of the server.
//
// In step 3 of driving the device, call `nfsrdma_files_drive`, take `nfsrdma_files_poll` until it gives
// NFSRDMA_AGAIN, and submit more. If you have submitted any, drive it again. Ignore the device's events
// for its connection.
typedef struct nfsrdma_files nfsrdma_files;

// One end of an RPC-over-RDMA connection. It sends and delivers whole RPC messages, as on TCP but
// without the record mark.
//
// 1. Make it on a queue pair that is in INIT. That posts its receives.
// 2. Connect or accept with `nfsrdma_rpc_private_data`, and give the peer's to
//    `nfsrdma_rpc_negotiate`. A server needs an `initiator_depth`, and a client
//    `responder_resources` and remote read and write rights on its queue pair.
// 3. Pass every completion of the queue pair to `nfsrdma_rpc_complete`.
// 4. Then call `nfsrdma_rpc_poll` until it gives NFSRDMA_AGAIN, and retry the sends that gave
//    that.
typedef struct nfsrdma_rpc nfsrdma_rpc;

// A listening CM ID.
typedef uint64_t nfsrdma_listener;

// A queue pair.
typedef uint64_t nfsrdma_qp;

// The two ends of a path: the address vector. It is part of other structs, so it never grows.
typedef struct nfsrdma_route {
  // Our address.
  uint8_t local[16];
  // The peer's address.
  uint8_t remote[16];
  // The peer's UDP port, or 0 for 4791.
  uint32_t remote_port;
  // Must be 0.
  uint32_t reserved;
} nfsrdma_route;

// What a path or a packet has besides its addresses and ports. The ICRC does not cover these
// fields, and 0 is the default for each. It is part of other structs, so it never grows.
typedef struct nfsrdma_ip_fields {
  // The IPv4 TOS or IPv6 traffic class: the DSCP in bits 7-2, and ECN in bits 1-0.
  uint32_t traffic_class;
  // The IPv4 TTL or IPv6 hop limit, or 0 for 64.
  uint32_t hop_limit;
  // The IPv6 flow label, of 20 bits. In a path of either family, one that is not 0 also chooses
  // among the device's `source_ports`.
  uint32_t flow_label;
  // The host's number for the link of IPv6 link-local addresses, such as `sin6_scope_id`. It is 0
  // for other addresses, and on a host that has only one link.
  uint32_t zone;
} nfsrdma_ip_fields;

// Where to connect, and the parameters that the active side sets for both sides.
typedef struct nfsrdma_target {
  // Its sizeof.
  uint32_t size;
  // The path to the listener.
  struct nfsrdma_route route;
  // The listener's port, such as 20049.
  uint32_t port;
  // An NFSRDMA_MTU_*.
  uint32_t path_mtu;
  // The ACK timeout's code, or 0 for 17, which is 537 ms.
  uint32_t timeout;
  // The queue pairs' retry count, 0 to 7. With 0, one ACK timeout ends the connection.
  uint32_t retry_cnt;
  // The CM response timeout code. With 0, a CM message is sent up to 8 times, 1 s apart.
  uint32_t cm_timeout;
  // With a `cm_timeout`: how often a CM message is retransmitted, 0 to 15.
  uint32_t cm_retries;
  // Our CM source port, which is not a UDP port, or 0 for a random one. An NFS server treats a
  // client with a port below 1024 as privileged.
  uint32_t source_port;
  // With `route`. The REQ carries all but the zone, and the listener's side sends with them too.
  struct nfsrdma_ip_fields ip;
} nfsrdma_target;

// One side's connection parameters, for its REQ or REP. It is like `struct rdma_conn_param`.
typedef struct nfsrdma_offer {
  // Its sizeof.
  uint32_t size;
  // READs and atomics that the peer may have outstanding.
  uint32_t responder_resources;
  // READs and atomics that we want to have outstanding.
  uint32_t initiator_depth;
  // How often the peer is to retry after our RNR NAKs: 0 to 6, or 7 for no limit.
  uint32_t rnr_retry;
  // The RNR timer code that our RNR NAKs carry: 12 is 0.64 ms, and 0 is 655 ms.
  uint32_t min_rnr_timer;
  // At most 56 in a connect request, and 196 in an accept.
  uint32_t private_data_len;
  // Bytes for the peer's application.
  const void *private_data;
  // Not 0 to send with `traffic_class`, in place of the one in the target or in the peer's REQ.
  uint32_t has_traffic_class;
  // As in `nfsrdma_ip_fields`. It must be 0 without `has_traffic_class`.
  uint32_t traffic_class;
} nfsrdma_offer;

// A connection's CM ID.
typedef uint64_t nfsrdma_connection;

// What is known of a connection.
typedef struct nfsrdma_connection_info {
  // Its sizeof.
  uint32_t size;
  // The type of its queue pairs.
  uint32_t qp_type;
  // Our queue pair, or 0.
  nfsrdma_qp qp;
  // Its path.
  struct nfsrdma_route route;
  // The listener's port.
  uint32_t port;
  // Its path MTU.
  uint32_t path_mtu;
  // READs and atomics that the peer can serve at once.
  uint32_t peer_responder_resources;
  // READs and atomics that the peer wants to have outstanding.
  uint32_t peer_initiator_depth;
  // The size of the private data field in the peer's latest CM message. It is the whole field,
  // because the message does not say how many bytes the peer filled in.
  uint32_t private_data_len;
  // The private data.
  uint8_t private_data[196];
  // The active side's port.
  uint32_t source_port;
  // Always 0.
  uint32_t reserved;
  // With `route`.
  struct nfsrdma_ip_fields ip;
  // The NFSRDMA_OBSTACLE_* that was reported since the REQ or REP was last retransmitted, or 0.
  // After NFSRDMA_END_NO_ANSWER, it is the cause.
  uint32_t obstacle;
  // Always 0.
  uint32_t reserved2;
  // The peer's queue pair.
  uint32_t peer_qpn;
  // The first PSN that the peer expects, and so our `sq_psn`.
  uint32_t peer_psn;
  // After a lookup: the Q_Key of the peer's queue pair.
  uint32_t peer_qkey;
  // How often the peer asks us to retry after its RNR NAKs.
  uint32_t peer_rnr_retry;
  // The ACK timeout's code, for our queue pair.
  uint32_t timeout;
  // Its retry count.
  uint32_t retry_cnt;
} nfsrdma_connection_info;

// A device's settings and limits. A limit of 0 allows none.
typedef struct nfsrdma_device_config {
  // Its sizeof.
  uint32_t size;
  // The largest path MTU that the link carries: NFSRDMA_MTU_1024 for 1500 bytes.
  uint32_t mtu;
  // The secret from which keys, QPNs, PSNs and CM IDs are derived. It must be random and new at
  // each start; all zeros are refused.
  uint8_t seed[16];
  // The most protection domains.
  uint32_t max_pds;
  // The most memory regions and windows.
  uint32_t max_keys;
  // The most completion queues.
  uint32_t max_cqs;
  // The most shared receive queues.
  uint32_t max_srqs;
  // The most queue pairs.
  uint32_t max_qps;
  // The most listeners.
  uint32_t max_listeners;
  // The most connections.
  uint32_t max_connections;
  // The most bytes that are in flight to one peer, and that READs draw in from all, or 0 for 1 MiB.
  uint32_t window_bytes;
  // The host's UDP port, or 0 for 4791. Only our own devices can answer another.
  uint32_t udp_port;
  // A set of NFSRDMA_DEVICE_*.
  uint32_t flags;
  // A faster CRC-32 that behaves as zlib's `crc32` does, or null for the built-in one.
  uint32_t (*crc32)(uint32_t crc, const uint8_t *bytes, size_t len);
  // The first of the `source_ports`, or 0 for 49152.
  uint32_t first_source_port;
  // How many consecutive UDP ports the host can send from. Queue pairs are spread over them, for
  // RSS, bonds and ECMP, and the host must use each envelope's `source_port`. With 0, every
  // packet leaves from `udp_port`.
  uint32_t source_ports;
} nfsrdma_device_config;

// An asynchronous event or a CM event.
typedef struct nfsrdma_event {
  // Its sizeof.
  uint32_t size;
  // An NFSRDMA_EVENT_*. Ignore those that you do not know.
  uint32_t kind;
  // The queue pair, completion queue, shared receive queue or connection.
  uint64_t object;
  // For a request: the listener.
  uint64_t listener;
  // For NFSRDMA_EVENT_CLOSED: an NFSRDMA_END_*.
  uint32_t end;
  // For NFSRDMA_END_REJECTED: the reason code, such as 8 for no listener.
  uint32_t reject_reason;
} nfsrdma_event;

// The totals of a device or of a queue pair.
typedef struct nfsrdma_counters {
  // Its sizeof.
  uint32_t size;
  // For a queue pair: how many packets it may have unacknowledged.
  uint32_t window;
  // Packets sent.
  uint64_t packets_sent;
  // Packets received, dropped ones too.
  uint64_t packets_received;
  // Packets dropped.
  uint64_t packets_dropped;
  // Packets retransmitted: requests, and responses to READs and atomics.
  uint64_t packets_resent;
  // For a queue pair: duplicate requests received.
  uint64_t duplicates;
  // For a queue pair: expiries of the ACK timeout.
  uint64_t timeouts;
  // For a queue pair: RNR NAKs that made it wait.
  uint64_t rnr_naks_received;
  // For a queue pair: RNR NAKs sent.
  uint64_t rnr_naks_sent;
} nfsrdma_counters;

// How many of each object a device has.
typedef struct nfsrdma_usage {
  // Its sizeof.
  uint32_t size;
  // Protection domains.
  uint32_t pds;
  // Memory regions and windows.
  uint32_t keys;
  // Completion queues.
  uint32_t cqs;
  // Shared receive queues.
  uint32_t srqs;
  // Queue pairs.
  uint32_t qps;
  // Listeners.
  uint32_t listeners;
  // Connections.
  uint32_t connections;
} nfsrdma_usage;

// A file client's settings and limits. Its device needs room for a protection domain, a completion
// queue, a queue pair, a connection and `max_calls + 1` keys.
typedef struct nfsrdma_files_config {
  // Its sizeof.
  uint32_t size;
  // The most pending requests, 1 to 1024.
  uint32_t max_requests;
  // The most calls in flight, 1 to 1024.
  uint32_t max_calls;
  // The most bytes in one READ or WRITE call, or 0 for 1 MiB. A longer request takes several.
  uint32_t max_transfer;
  // A number that is new at each start, such as a random one.
  uint64_t boot;
  // The name by which the server knows this client. Two that run at once must differ in it.
  uint8_t owner[32];
  // Its length, from 1 to 32.
  uint32_t owner_len;
  // The user that the server takes us for. Most exports turn 0 into nobody.
  uint32_t uid;
  // Likewise the group.
  uint32_t gid;
  // How many further groups there are.
  uint32_t group_count;
  // Those groups.
  uint32_t groups[16];
  // For how many milliseconds a request may make no progress before it fails, or 0 for 180 s.
  uint32_t patience_ms;
  // After how many milliseconds with no reply a call is sent again on a new connection, or 0 for 60 s.
  uint32_t call_timeout_ms;
} nfsrdma_files_config;

// A server's file handle. One that is all zeros is the root of its exports. It never grows.
typedef struct nfsrdma_file_handle {
  // How many of the bytes count.
  uint32_t len;
  // The bytes.
  uint8_t bytes[128];
} nfsrdma_file_handle;

// One thing for a file client to do. Requests that are pending together run in any order.
typedef struct nfsrdma_files_request {
  // Its sizeof.
  uint32_t size;
  // NFSRDMA_FILES_LOOKUP or one of the operations after it.
  uint32_t operation;
  // Any number, which its completion will have.
  uint64_t id;
  // A place in a file, or a length.
  uint64_t offset;
  // Where a listing goes on. Zeros are its start.
  uint64_t cursor[2];
  // The operation's flags.
  uint32_t flags;
  // Permission bits.
  uint32_t mode;
  // The file or directory, which is copied, or null for the root.
  const struct nfsrdma_file_handle *handle;
  // A name of up to 255 bytes or a path of up to 510, which is copied.
  const char *name;
  // As `handle`.
  const struct nfsrdma_file_handle *new_directory;
  // As `name`.
  const char *new_name;
  // Any memory. It is the client's, and the server can reach it, until the request completes.
  void *buffer;
  // Its length, below 4 GiB.
  size_t len;
} nfsrdma_files_request;

// A file's attributes. It never grows.
typedef struct nfsrdma_file_attributes {
  // An NFSRDMA_KIND_*, or 0 for another.
  uint32_t kind;
  // Its permission bits.
  uint32_t mode;
  // Its length in bytes.
  uint64_t length;
  // When it was last written, in seconds since 1970.
  int64_t modified;
} nfsrdma_file_attributes;

// The end of a request.
typedef struct nfsrdma_files_completion {
  // Its sizeof.
  uint32_t size;
  // 0, or NFSRDMA_FILES_STATUS or one of the failures after it. `nfsrdma_files_last_error` has a text.
  uint32_t failure;
  // The request's.
  uint64_t id;
  // Where a listing goes on.
  uint64_t cursor[2];
  // Those of the file that was found or made.
  struct nfsrdma_file_attributes attributes;
  // For NFSRDMA_FILES_STATUS: the `nfsstat4`, such as 2 for no such file.
  uint32_t status;
  // The bytes that were read, written or listed.
  uint32_t len;
  // Not 0 if the end of the file or directory was reached.
  uint32_t at_end;
  // The file that was found or made.
  struct nfsrdma_file_handle handle;
} nfsrdma_files_completion;

// One entry of a directory.
typedef struct nfsrdma_files_entry {
  // Its sizeof.
  uint32_t size;
  // Always 0.
  uint32_t reserved;
  // Its attributes.
  struct nfsrdma_file_attributes attributes;
  // Its name, within the listing and with no NUL after it. It is never empty, `.` or `..`, and has no
  // `/` or NUL.
  const char *name;
  // The name's length.
  size_t name_len;
} nfsrdma_files_entry;

// A protection domain.
typedef uint64_t nfsrdma_pd;

// The IP and UDP fields of a packet. The ICRC covers all but `ip`.
typedef struct nfsrdma_envelope {
  // Its sizeof.
  uint32_t size;
  // The sender's address.
  uint8_t source[16];
  // The recipient's address.
  uint8_t destination[16];
  // The sender's UDP port.
  uint16_t source_port;
  // The recipient's UDP port.
  uint16_t destination_port;
  // The IPv4 identification.
  uint16_t ident;
  // Not 0 if the host saw the IP header. With 0, as from a UDP socket, `ident` is only a guess,
  // and on IPv4 half of the ICRC's bits are checked.
  uint8_t ident_known;
  // Not 0 if the IPv4 header lacks Don't Fragment.
  uint8_t may_fragment;
  // The rest of the IP header, and the zone. A host may ignore it in what it sends, and leave it 0
  // in what it receives.
  struct nfsrdma_ip_fields ip;
} nfsrdma_envelope;

// A completion queue.
typedef uint64_t nfsrdma_cq;

// A shared receive queue.
typedef uint64_t nfsrdma_srq;

// A new queue pair's type, attachments and limits.
typedef struct nfsrdma_qp_config {
  // Its sizeof.
  uint32_t size;
  // An NFSRDMA_QPT_*.
  uint32_t qp_type;
  // The protection domain whose keys it can use.
  nfsrdma_pd pd;
  // Where its sends complete.
  nfsrdma_cq send_cq;
  // Where its receives complete.
  nfsrdma_cq recv_cq;
  // A shared receive queue, or 0.
  nfsrdma_srq srq;
  // The most outstanding send WQEs.
  uint32_t max_send_wr;
  // The most posted receive WQEs.
  uint32_t max_recv_wr;
  // The most SGEs in a send, up to NFSRDMA_MAX_SGE.
  uint32_t max_send_sge;
  // The most SGEs in a receive, likewise.
  uint32_t max_recv_sge;
  // The most inline bytes in a send, up to 65535.
  uint32_t max_inline_data;
  // The largest `max_dest_rd_atomic` that it will be given, up to 255.
  uint32_t max_dest_rd_atomic;
  // Not 0 to treat every send as signalled.
  uint32_t sq_sig_all;
  // Must be 0.
  uint32_t reserved;
} nfsrdma_qp_config;

// A queue pair's attributes. The fields are those of `struct ibv_qp_attr`.
typedef struct nfsrdma_qp_attr {
  // Its sizeof.
  uint32_t size;
  uint32_t qp_state;
  uint32_t cur_qp_state;
  uint32_t en_sqd_async_notify;
  // Only `nfsrdma_qp_query` uses it.
  uint32_t sq_draining;
  uint32_t qp_access_flags;
  // Must be 0.
  uint32_t pkey_index;
  // Must be 1.
  uint32_t port_num;
  uint32_t qkey;
  // For NFSRDMA_QP_AV.
  struct nfsrdma_route route;
  uint32_t path_mtu;
  uint32_t timeout;
  // 0 to 7. Unlike for `rnr_retry`, 7 means seven retries and not an unlimited number.
  uint32_t retry_cnt;
  uint32_t rnr_retry;
  uint32_t rq_psn;
  uint32_t sq_psn;
  uint32_t max_rd_atomic;
  uint32_t max_dest_rd_atomic;
  uint32_t min_rnr_timer;
  uint32_t dest_qp_num;
  // For NFSRDMA_QP_AV, with `route`.
  struct nfsrdma_ip_fields ip;
} nfsrdma_qp_attr;

// An RPC-over-RDMA header (RFC 8166), without its segments.
typedef struct nfsrdma_header {
  // Its sizeof.
  uint32_t size;
  // The XID.
  uint32_t xid;
  // The version, 1.
  uint32_t version;
  // The credits requested or granted.
  uint32_t credits;
  // An NFSRDMA_HEADER_*.
  uint32_t kind;
  // For an error: NFSRDMA_HEADER_ERR_VERS or NFSRDMA_HEADER_ERR_CHUNK.
  uint32_t error;
  // For NFSRDMA_HEADER_ERR_VERS: the lowest version.
  uint32_t version_low;
  // For NFSRDMA_HEADER_ERR_VERS: the highest version.
  uint32_t version_high;
  // The number of Write chunks. One may have no segments.
  uint32_t write_chunks;
  // Not 0 if there is a Reply chunk.
  uint32_t has_reply_chunk;
  // The number of segments in all three lists.
  uint32_t segments;
  // From parsing: the header's length, which is where an inline RPC message starts.
  uint32_t length;
} nfsrdma_header;

// One segment of a header's chunk lists. No field will be added to it.
typedef struct nfsrdma_segment {
  // An NFSRDMA_LIST_*.
  uint32_t list;
  // In the Read list its position, and in the Write list its chunk's number, from 0.
  uint32_t index;
  // Its key.
  uint32_t handle;
  // Its length in bytes.
  uint32_t length;
  // Its address.
  uint64_t offset;
} nfsrdma_segment;

// The remote procedure that a call names. No field will be added to it.
typedef struct nfsrdma_procedure {
  // The program number.
  uint32_t program;
  // Its version.
  uint32_t version;
  // The procedure number.
  uint32_t number;
} nfsrdma_procedure;

// Which chunks one call may use. Each figure starts as UINT32_MAX, for unknown or none.
typedef struct nfsrdma_plan {
  // Its size in the library. Write no field beyond that.
  uint32_t size;
  // The most bytes that the results can have.
  uint32_t max_results;
  // The offset of the length word of an argument that may travel in a Read chunk.
  uint32_t argument;
  // The most bytes of a result that may travel in a Write chunk.
  uint32_t result;
} nfsrdma_plan;

// An RPC program's binding: how long replies can be, and which opaque items are DDP-eligible.
typedef struct nfsrdma_binding {
  // Its sizeof.
  uint32_t size;
  // Without `plan`: the most bytes that any results can have, or 0 if that is not known.
  uint32_t max_results;
  // Passed to the callbacks.
  void *context;
  // For a client: fills in the plan for a call. It may be null.
  void (*plan)(void *context,
               const struct nfsrdma_procedure *procedure,
               const uint8_t *arguments,
               size_t len,
               struct nfsrdma_plan *plan);
  // For both ends: the offset in `results` of the length word of the `nth` result that may
  // travel in a Write chunk, or UINT32_MAX. On a client its bytes are missing. It may be null.
  uint32_t (*result)(void *context,
                     const struct nfsrdma_procedure *procedure,
                     const uint8_t *results,
                     size_t len,
                     uint32_t nth);
} nfsrdma_binding;

// An engine's limits. Its queue pair needs `send_depth` sends and `credits + back_credits`
// receives, each with one SGE.
typedef struct nfsrdma_rpc_config {
  // Its sizeof.
  uint32_t size;
  // NFSRDMA_RPC_CLIENT or NFSRDMA_RPC_SERVER.
  uint32_t role;
  // The most calls outstanding, 1 to 1024.
  uint32_t credits;
  // The most callbacks outstanding, 0 to 1024.
  uint32_t back_credits;
  // The most requests in the send queue, 1 to 65535.
  uint32_t send_depth;
  // The size of each send and receive buffer, a multiple of 1024, or 0 for 4096.
  uint32_t inline_size;
  // The longest RPC message, or 0 for 1 MiB and 64 KiB.
  uint32_t max_message;
  // The bytes of chunk buffers in each direction, or 0 for 4.5 MiB.
  uint32_t chunk_memory;
  // Not 0 if the queue pair can SEND with invalidate, and the peer may invalidate its keys.
  uint32_t remote_invalidation;
  // Must be 0.
  uint32_t reserved;
  // The program's binding, which is copied, or null for NFS's.
  const struct nfsrdma_binding *binding;
} nfsrdma_rpc_config;

// The blocks that an engine is lent.
typedef struct nfsrdma_rpc_memory {
  // Its sizeof.
  uint32_t size;
  // Must be 0.
  uint32_t reserved;
  // The engine's own state.
  void *block;
  // The size of `block`.
  size_t block_size;
  // Its messages. Zero it first, because a peer may be given a key to read it.
  void *arena;
  // The size of `arena`.
  size_t arena_size;
} nfsrdma_rpc_memory;

// A request that an engine wants posted, signalled.
typedef struct nfsrdma_rpc_work {
  // Its size in the library.
  uint32_t size;
  // Always 0.
  uint32_t reserved;
  // To be passed to `nfsrdma_rpc_complete`.
  uint64_t wr_id;
  // For WRITE and READ: the peer's memory.
  uint64_t remote_addr;
  // NFSRDMA_POST_RECV, or NFSRDMA_WR_SEND, _SEND_WITH_INV, _RDMA_WRITE or _RDMA_READ.
  uint32_t opcode;
  // The peer's key, or the key to invalidate.
  uint32_t rkey;
  // Where in the arena its one SGE starts.
  uint32_t offset;
  // The SGE's length. If it is 0, post the request with no SGE.
  uint32_t length;
} nfsrdma_rpc_work;

// A queue pair of the caller's own, such as one of libibverbs. Callbacks return 0 for success.
typedef struct nfsrdma_channel {
  // Its sizeof.
  uint32_t size;
  // Must be 0.
  uint32_t reserved;
  // Passed to the callbacks.
  void *context;
  // Posts a request.
  int32_t (*post)(void *context, const struct nfsrdma_rpc_work *work);
  // For a client: registers part of the arena for the peer, with these NFSRDMA_ACCESS_* rights,
  // and gives its address and key. An arena that is registered once may give the same key each
  // time. A faulty peer can then change a reply while it is read, so copy each one before use.
  int32_t (*expose)(void *context,
                    uint32_t offset,
                    uint32_t length,
                    uint32_t access,
                    uint64_t *addr,
                    uint32_t *rkey);
  // Invalidates a key from `expose` or `expose_external`. It may be null.
  void (*conceal)(void *context, uint32_t rkey);
  // For `nfsrdma_rpc_call_direct`: as `expose`, for memory outside the arena. The key must reach
  // no other memory, and `conceal` must really end it. It may be null.
  int32_t (*expose_external)(void *context,
                             void *start,
                             uint32_t length,
                             uint32_t access,
                             uint64_t *addr,
                             uint32_t *rkey);
} nfsrdma_channel;

// An engine's totals. Chunks count in either role.
typedef struct nfsrdma_rpc_counters {
  // Its sizeof.
  uint32_t size;
  // Always 0.
  uint32_t reserved;
  // Calls sent. On a server these are callbacks.
  uint64_t calls_sent;
  // Calls delivered. On a client these are callbacks.
  uint64_t calls_received;
  // Calls that had an argument in a Read chunk.
  uint64_t read_chunks;
  // Calls that travelled whole in a Read chunk.
  uint64_t long_calls;
  // Replies that had a result in a Write chunk.
  uint64_t write_chunks;
  // Replies that travelled in a Reply chunk.
  uint64_t long_replies;
  // Replies sent by SEND with invalidate.
  uint64_t invalidations;
  // RDMA_ERROR messages sent.
  uint64_t errors_sent;
  // Messages dropped: too short, obsolete, or a reply to no call.
  uint64_t discarded;
  // Bytes of messages that the engine has copied, inline ones too.
  uint64_t bytes_copied;
} nfsrdma_rpc_counters;

// A part of a message. It is laid out as `struct iovec`, and no field will be added to it.
typedef struct nfsrdma_part {
  // Its bytes, which may be null if there are none.
  const void *bytes;
  // Their number.
  size_t len;
} nfsrdma_part;

// Memory of the caller's own, outside the arena, for the bulk data of one call. Either part may be
// null.
typedef struct nfsrdma_rpc_direct {
  // Its sizeof.
  uint32_t size;
  // Where in the message `argument` belongs, which is just after its length word.
  uint32_t argument_position;
  // The bytes of the DDP-eligible argument, such as a WRITE's data, without padding.
  const void *argument;
  // The length of `argument`.
  size_t argument_length;
  // Room for the DDP-eligible result, such as a READ's data.
  void *result;
  // The size of `result`.
  size_t result_size;
} nfsrdma_rpc_direct;

// A message or failure.
typedef struct nfsrdma_rpc_event {
  // Its sizeof.
  uint32_t size;
  // An NFSRDMA_RPC_EVENT_*. Ignore those that you do not know.
  uint32_t kind;
  // The XID.
  uint32_t xid;
  // 0, or for a failure NFSRDMA_ERR_TOO_LARGE (the peer's ERR_CHUNK), NFSRDMA_ERR_UNSUPPORTED
  // (its ERR_VERS), NFSRDMA_ERR_MALFORMED or NFSRDMA_ERR_LOST.
  int32_t result;
  // The whole RPC message, in the arena. It is valid until the engine is next called, but see
  // `nfsrdma_rpc_keep`.
  const uint8_t *message;
  // Its length.
  size_t length;
  // For a reply whose bulk data is in `nfsrdma_rpc_direct.result`: where in `message` that belongs.
  // The message then has the data's length word, and neither its bytes nor its padding.
  uint32_t placed_position;
  // The length of that data.
  uint32_t placed_length;
} nfsrdma_rpc_event;

// The credits, inline thresholds and features that are in force.
typedef struct nfsrdma_rpc_info {
  // Its sizeof.
  uint32_t size;
  // The peer's latest grant for our calls.
  uint32_t credits;
  // The longest message that we send inline.
  uint32_t inline_send;
  // The longest that the peer sends inline.
  uint32_t inline_receive;
  // Not 0 if both ends offered remote invalidation.
  uint32_t remote_invalidation;
  // Not 0 if every message that was accepted has been acknowledged.
  uint32_t flushed;
} nfsrdma_rpc_info;

// A queue pair that the connection manager only names to the peer. You take it to RTS, with the values
// from `nfsrdma_connection_query`, and to the error state when the connection closes.
typedef struct nfsrdma_unmanaged_qp {
  // Its sizeof.
  uint32_t size;
  // NFSRDMA_QPT_RC or NFSRDMA_QPT_UC.
  uint32_t qp_type;
  // Its number.
  uint32_t qp_num;
  // The first PSN that it expects to receive.
  uint32_t rq_psn;
  // Not 0 if it uses a shared receive queue.
  uint32_t has_srq;
} nfsrdma_unmanaged_qp;

// A scatter/gather element (SGE), laid out as `struct ibv_sge`. It never grows.
typedef struct nfsrdma_sge {
  // Its address in its region. For inline data it is a pointer.
  uint64_t addr;
  // Its length in bytes.
  uint32_t length;
  // Its region's key.
  uint32_t lkey;
} nfsrdma_sge;

// A work request for a send queue. Fields that its opcode does not use are ignored.
typedef struct nfsrdma_send_wr {
  // Its sizeof.
  uint32_t size;
  // An NFSRDMA_WR_*.
  uint32_t opcode;
  // Comes back in the completion.
  uint64_t wr_id;
  // For WRITE, READ, atomics and FLUSH: the peer's memory. For a bind: where the window starts.
  uint64_t remote_addr;
  // For atomics: the value to compare with, or to add. For FLUSH: a set of NFSRDMA_FLUSH_*.
  uint64_t compare_add;
  // For compare-swap and ATOMIC WRITE: the value to store.
  uint64_t swap;
  // For a bind: the window's length. For FLUSH: the range's.
  uint64_t bind_length;
  // The peer's key, the key to invalidate, or for a bind the window's new key.
  uint32_t rkey;
  // Immediate data: four bytes that are sent as they lie in memory.
  uint32_t imm_data;
  // A set of NFSRDMA_SEND_*.
  uint32_t send_flags;
  // The length of `sg_list`.
  uint32_t num_sge;
  // For a bind: the region's key.
  uint32_t bind_region;
  // For a bind: the remote access flags.
  uint32_t bind_access;
  // For UD: the recipient's queue pair.
  uint32_t remote_qpn;
  // For UD: the recipient's Q_Key.
  uint32_t remote_qkey;
  // For UD: the path. It must be null for other types.
  const struct nfsrdma_route *route;
  // The data to send, or the buffers for the response to a READ or an atomic.
  const struct nfsrdma_sge *sg_list;
  // For UD, with `route`.
  struct nfsrdma_ip_fields ip;
} nfsrdma_send_wr;

// A work completion. `wr_id`, `opcode` and `qp` are valid whatever the status.
typedef struct nfsrdma_wc {
  // Its sizeof.
  uint32_t size;
  // NFSRDMA_WC_SUCCESS, or an NFSRDMA_WC_*_ERR. `nfsrdma_qp_explain` gives the cause.
  uint32_t status;
  // The request's ID.
  uint64_t wr_id;
  // The queue pair.
  nfsrdma_qp qp;
  // What the request was, such as NFSRDMA_WC_SEND.
  uint32_t opcode;
  // The bytes moved, or 0 on failure.
  uint32_t byte_len;
  // NFSRDMA_WC_GRH, NFSRDMA_WC_WITH_IMM and NFSRDMA_WC_WITH_INV.
  uint32_t wc_flags;
  // With NFSRDMA_WC_WITH_IMM: the immediate data.
  uint32_t imm_data;
  // With NFSRDMA_WC_WITH_INV: the key that was invalidated.
  uint32_t invalidated_rkey;
  // With NFSRDMA_WC_GRH: the datagram's sender.
  uint32_t src_qp;
} nfsrdma_wc;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Listens on a CM port. While `backlog` requests are unanswered, or the device has
// `max_connections`, further REQs are dropped, and their senders retry.
nfsrdma_result nfsrdma_listen(struct nfsrdma_device *device,
                              uint32_t port,
                              uint32_t backlog,
                              nfsrdma_listener *listener);

// Stops listening. Connections that have been reported are not affected.
nfsrdma_result nfsrdma_unlisten(struct nfsrdma_device *device, nfsrdma_listener listener);

// Connects a queue pair that is in INIT. The event ESTABLISHED or CLOSED follows.
nfsrdma_result nfsrdma_connect(struct nfsrdma_device *device,
                               nfsrdma_qp qp,
                               const struct nfsrdma_target *target,
                               const struct nfsrdma_offer *offer,
                               nfsrdma_connection *connection);

// Accepts a request with a queue pair that is in INIT, and takes that to RTS. Post receives first.
nfsrdma_result nfsrdma_accept(struct nfsrdma_device *device,
                              nfsrdma_connection connection,
                              nfsrdma_qp qp,
                              const struct nfsrdma_offer *offer);

// Rejects a request, with up to 148 bytes of private data.
nfsrdma_result nfsrdma_reject(struct nfsrdma_device *device,
                              nfsrdma_connection connection,
                              const void *private_data,
                              size_t len);

// Rejects a request as if nothing listened on its port. It is for a host whose listeners are bound
// to addresses, when the request is for another.
nfsrdma_result nfsrdma_reject_as_no_listener(struct nfsrdma_device *device,
                                             nfsrdma_connection connection);

// Forgets a request that there is no room for just now, and frees `connection`. No REJ is sent, so
// the peer retransmits its REQ, which is reported as a new request. Call it at once: a request that
// has waited is answered with an MRA, after which Linux takes 69 s to retransmit.
nfsrdma_result nfsrdma_defer(struct nfsrdma_device *device, nfsrdma_connection connection);

// Ends a connection in any state, and flushes its queue pair. NFSRDMA_EVENT_CLOSED follows.
nfsrdma_result nfsrdma_disconnect(struct nfsrdma_device *device, nfsrdma_connection connection);

// Closes a connection that waits for its DREP, because the host knows that the peer is gone.
nfsrdma_result nfsrdma_skip_drep(struct nfsrdma_device *device, nfsrdma_connection connection);

// Frees a CM ID, and disconnects it if need be. No more events come for it.
nfsrdma_result nfsrdma_release(struct nfsrdma_device *device, nfsrdma_connection connection);

// Gives a connection's path, and the peer's parameters and private data.
nfsrdma_result nfsrdma_connection_query(struct nfsrdma_device *device,
                                        nfsrdma_connection connection,
                                        struct nfsrdma_connection_info *info);

// The size of the block for a device with these limits.
nfsrdma_result nfsrdma_device_size(const struct nfsrdma_device_config *config, size_t *size);

// Makes a device in a block.
nfsrdma_result nfsrdma_device_create(const struct nfsrdma_device_config *config,
                                     void *block,
                                     size_t size,
                                     struct nfsrdma_device **device);

// Destroys a device and everything on it, and sends no DREQ to its peers. Its block, its queues'
// blocks and its registered memory are the caller's again. It gives NFSRDMA_ERR_IN_USE
// while an RPC engine or a file client is on it.
nfsrdma_result nfsrdma_device_destroy(struct nfsrdma_device *device);

// Takes the next event, or gives NFSRDMA_AGAIN.
nfsrdma_result nfsrdma_poll_event(struct nfsrdma_device *device, struct nfsrdma_event *event);

// Writes why the latest failed call on a device failed, such as "invalid retry_count: at most 7".
// Like every text here, it is cut to fit `size` and ends in a NUL. 256 bytes are always enough.
nfsrdma_result nfsrdma_last_error(struct nfsrdma_device *device, char *text, size_t size);

// Writes why a queue pair has failed, or else what it is waiting for, for how long and with how
// many retries left. Gives NFSRDMA_EMPTY if it is healthy and idle.
nfsrdma_result nfsrdma_qp_explain(struct nfsrdma_device *device,
                                  nfsrdma_qp qp,
                                  uint64_t now,
                                  char *text,
                                  size_t size);

// Gives a queue pair's totals, or the device's if `qp` is 0.
nfsrdma_result nfsrdma_count(struct nfsrdma_device *device,
                             nfsrdma_qp qp,
                             struct nfsrdma_counters *counters);

// Gives the name of the `nth` reason for dropping a packet, such as "bad_icrc", and its count.
// Gives NFSRDMA_EMPTY after the last reason.
nfsrdma_result nfsrdma_count_drops(struct nfsrdma_device *device,
                                   uint32_t nth,
                                   char *name,
                                   size_t size,
                                   uint64_t *count);

// Counts a device's objects, to be compared with its limits.
nfsrdma_result nfsrdma_device_usage(struct nfsrdma_device *device, struct nfsrdma_usage *usage);

// The size of the block for a file client.
nfsrdma_result nfsrdma_files_size(const struct nfsrdma_files_config *config, size_t *size);

// Makes a client of the server at `target`, whose port is usually 20049. Give that a `retry_cnt` of 6.
// It connects when it has a request. `nfsrdma_last_error` has the cause of a failure here.
nfsrdma_result nfsrdma_files_create(struct nfsrdma_device *device,
                                    const struct nfsrdma_target *target,
                                    const struct nfsrdma_files_config *config,
                                    void *block,
                                    size_t size,
                                    struct nfsrdma_files **files);

// Takes the replies that have come, runs the timers, and posts what is to be sent. `deadline` is when
// it must next be called if no packet comes before, or UINT64_MAX.
nfsrdma_result nfsrdma_files_drive(struct nfsrdma_files *files,
                                   uint64_t now,
                                   uint64_t *deadline);

// Ends every pending request with NFSRDMA_FILES_CANCELLED or NFSRDMA_FILES_MAY_HAVE_RUN. The server can
// no longer reach their buffers.
nfsrdma_result nfsrdma_files_cancel(struct nfsrdma_files *files,
                                    uint64_t now);

// Refuses further requests, and once the pending ones have completed, ends the session, which the
// server would otherwise keep for a lease or longer. Go on driving while this gives NFSRDMA_AGAIN.
nfsrdma_result nfsrdma_files_close(struct nfsrdma_files *files);

// Disconnects and destroys a client, and drops its requests. Its block and their buffers are the
// caller's again.
nfsrdma_result nfsrdma_files_destroy(struct nfsrdma_files *files);

// Writes what the pending requests are waiting for, and why the connection was lost if it was, as
// `snprintf` would. It gives NFSRDMA_EMPTY if none is pending.
nfsrdma_result nfsrdma_files_explain(struct nfsrdma_files *files, char *text, size_t size);

// Likewise writes why the latest request was refused, or why the latest that failed did so.
nfsrdma_result nfsrdma_files_last_error(struct nfsrdma_files *files, char *text, size_t size);

// Takes a request, for which exactly one completion follows. It gives NFSRDMA_AGAIN while `max_requests`
// are pending, or if this one has a name and so has a pending one.
nfsrdma_result nfsrdma_files_submit(struct nfsrdma_files *files,
                                    const struct nfsrdma_files_request *request);

// Takes the next completion, or gives NFSRDMA_AGAIN.
nfsrdma_result nfsrdma_files_poll(struct nfsrdma_files *files,
                                  struct nfsrdma_files_completion *completion);

// Gives the entry at `*position` of the `len` bytes that a listing has put in its buffer, and moves
// `*position` on, which starts at 0. After the last it gives NFSRDMA_EMPTY.
nfsrdma_result nfsrdma_files_next_entry(const void *listing,
                                        size_t len,
                                        size_t *position,
                                        struct nfsrdma_files_entry *entry);

// Makes a protection domain.
nfsrdma_result nfsrdma_pd_create(struct nfsrdma_device *device, nfsrdma_pd *pd);

// Destroys a protection domain that has no regions, windows or queues left.
nfsrdma_result nfsrdma_pd_destroy(struct nfsrdma_device *device, nfsrdma_pd pd);

// Registers a memory region, and gives its key, which is both L_Key and R_Key. The memory must
// stay valid until it is deregistered, and be writable if the flags allow writing.
//
// Requests and peers know its first byte as `iova`: usually `(uintptr_t)start`, or 0 to reveal no
// address. For atomics or windows, `iova` and `start` must agree in their low three bits. Atomics
// are atomic against the processor too, where that has 64-bit atomic instructions.
nfsrdma_result nfsrdma_register(struct nfsrdma_device *device,
                                nfsrdma_pd pd,
                                void *start,
                                size_t len,
                                uint64_t iova,
                                uint32_t access_flags,
                                uint32_t *key);

// Changes the memory, access flags or protection domain of a region at once, and keeps its key,
// like `ibv_rereg_mr`. No window may be bound to it. The arguments are as for `nfsrdma_register`.
// On failure the region is as it was.
nfsrdma_result nfsrdma_reregister(struct nfsrdma_device *device,
                                  uint32_t key,
                                  nfsrdma_pd pd,
                                  void *start,
                                  size_t len,
                                  uint64_t iova,
                                  uint32_t access_flags);

// Makes a memory window of an NFSRDMA_MW_TYPE_*, and gives its key. NFSRDMA_WR_BIND_MW binds
// either type.
nfsrdma_result nfsrdma_window_create(struct nfsrdma_device *device,
                                     nfsrdma_pd pd,
                                     uint32_t kind,
                                     uint32_t *key);

// Destroys a window, or a region to which none is bound. The memory is never touched again.
nfsrdma_result nfsrdma_deregister(struct nfsrdma_device *device, uint32_t key);

// Says that packets to or from a peer are being lost, and why. `peer` is its 16-byte address, or
// null for every peer. `obstacle` is an NFSRDMA_OBSTACLE_*.
//
// No timer or retry count changes. `nfsrdma_qp_explain` and `nfsrdma_connection_query` name the
// obstacle instead of blaming the peer, but only until the next retry, so report it again whenever
// it recurs. The call visits every queue pair and connection: make it once for a burst of losses.
nfsrdma_result nfsrdma_report_obstacle(struct nfsrdma_device *device,
                                       const uint8_t *peer,
                                       uint32_t obstacle);

// Takes one UDP payload, which must not lie in registered memory.
nfsrdma_result nfsrdma_receive(struct nfsrdma_device *device,
                               uint64_t now,
                               const struct nfsrdma_envelope *envelope,
                               const void *payload,
                               size_t len);

// As `nfsrdma_receive`, for a packet that was sent to a multicast group, and for one UD queue pair that
// is attached to the group. The host joins the IP group, and calls this for each member. To send to a
// group, make it a UD send's remote address, with the queue pair number 0xFFFFFF.
nfsrdma_result nfsrdma_receive_multicast(struct nfsrdma_device *device,
                                         uint64_t now,
                                         const struct nfsrdma_envelope *envelope,
                                         const void *payload,
                                         size_t len,
                                         nfsrdma_qp member);

// As `nfsrdma_receive` for each packet of a batch, but with less work for each packet in the middle
// of a long message. `payloads` holds `total` bytes: UDP payloads of `len` bytes each, back to
// back, of which the last may be shorter. That is what one `recvmsg` with UDP_GRO gives on Linux.
//
// They share the envelope, but their IPv4 identifications count up from the envelope's. The result
// is NFSRDMA_DROPPED if any was dropped, and the others are still processed. A `len` of 0 gives
// NFSRDMA_ERR_INVALID, unless `total` is 0 too: that is one empty payload, which is dropped.
nfsrdma_result nfsrdma_receive_many(struct nfsrdma_device *device,
                                    uint64_t now,
                                    const struct nfsrdma_envelope *envelope,
                                    const void *payloads,
                                    size_t total,
                                    size_t len);

// Runs the timers, and writes the next UDP payload and its envelope, or gives NFSRDMA_AGAIN.
//
// `payload` has room for NFSRDMA_MAX_PACKET, or at least the device's MTU and 36 bytes, outside
// registered memory. The packet must leave with Don't Fragment and the IPv4 identification
// `ident`. Linux gives 0 on an unconnected UDP socket with IP_MTU_DISCOVER set to IP_PMTUDISC_DO.
nfsrdma_result nfsrdma_transmit(struct nfsrdma_device *device,
                                uint64_t now,
                                uint16_t ident,
                                struct nfsrdma_envelope *envelope,
                                void *payload,
                                size_t room,
                                size_t *len);

// As `nfsrdma_transmit`, but it writes a GSO batch: in the middle of a long message, as many
// payloads as fit, back to back, with less work for each. There are `packets` of them, each `len`
// bytes long.
//
// They share the envelope, but their identifications count up from `ident`. With an `ident` of 0
// and a `room` of up to 65507, that is one `sendmsg` with UDP_SEGMENT on Linux.
nfsrdma_result nfsrdma_transmit_many(struct nfsrdma_device *device,
                                     uint64_t now,
                                     uint16_t ident,
                                     struct nfsrdma_envelope *envelope,
                                     void *payloads,
                                     size_t room,
                                     size_t *len,
                                     size_t *packets);

// When `nfsrdma_transmit` must next be called. It is UINT64_MAX if no timer is running.
nfsrdma_result nfsrdma_deadline(struct nfsrdma_device *device, uint64_t *deadline);

// For a host with no UDP sockets: splits an IP packet into its envelope and its UDP payload.
nfsrdma_result nfsrdma_ip_parse(const void *packet,
                                size_t len,
                                struct nfsrdma_envelope *envelope,
                                const void **payload,
                                size_t *payload_len);

// For a host with no UDP sockets: writes the IP and UDP headers for a payload, and gives their
// length.
nfsrdma_result nfsrdma_ip_write(const struct nfsrdma_envelope *envelope,
                                size_t payload_len,
                                void *headers,
                                size_t room,
                                size_t *len);

// The size of the block for a queue pair's queues.
nfsrdma_result nfsrdma_qp_size(const struct nfsrdma_qp_config *config, size_t *size);

// Makes a queue pair, in RESET, with its queues in a block.
nfsrdma_result nfsrdma_qp_create(struct nfsrdma_device *device,
                                 const struct nfsrdma_qp_config *config,
                                 void *block,
                                 size_t size,
                                 nfsrdma_qp *qp);

// Destroys a queue pair. Its work is discarded, and its connection is disconnected.
nfsrdma_result nfsrdma_qp_destroy(struct nfsrdma_device *device, nfsrdma_qp qp);

// Gives the queue pair's number (QPN), by which peers address it.
uint32_t nfsrdma_qp_number(nfsrdma_qp qp);

// Changes the attributes in `mask`, a set of NFSRDMA_QP_*, by `ibv_modify_qp`'s rules. Path
// migration and resizing give NFSRDMA_ERR_UNSUPPORTED.
nfsrdma_result nfsrdma_qp_modify(struct nfsrdma_device *device,
                                 nfsrdma_qp qp,
                                 const struct nfsrdma_qp_attr *attr,
                                 uint32_t mask);

// Gives every attribute. The PSNs are the next to send and to receive.
nfsrdma_result nfsrdma_qp_query(struct nfsrdma_device *device,
                                nfsrdma_qp qp,
                                struct nfsrdma_qp_attr *attr);

// The size of the block for a completion queue.
nfsrdma_result nfsrdma_cq_size(uint32_t count, size_t *size);

// Makes a completion queue of `count` entries in a block.
nfsrdma_result nfsrdma_cq_create(struct nfsrdma_device *device,
                                 uint32_t count,
                                 uint32_t flags,
                                 void *block,
                                 size_t size,
                                 nfsrdma_cq *cq);

// Destroys a completion queue that no queue pair uses.
nfsrdma_result nfsrdma_cq_destroy(struct nfsrdma_device *device, nfsrdma_cq cq);

// Moves a completion queue to another block, of `count` entries, which must hold the completions
// that it has. The two blocks must not overlap. On success the old one is the caller's again.
nfsrdma_result nfsrdma_cq_resize(struct nfsrdma_device *device,
                                 nfsrdma_cq cq,
                                 uint32_t count,
                                 void *block,
                                 size_t size);

// Asks for one NFSRDMA_EVENT_NOTIFIED: for the next completion, or with `solicited_only` for the
// next solicited receive or failure. Poll once more after this call.
nfsrdma_result nfsrdma_cq_notify(struct nfsrdma_device *device,
                                 nfsrdma_cq cq,
                                 uint32_t solicited_only);

// The size of the block for a shared receive queue.
nfsrdma_result nfsrdma_srq_size(uint32_t max_wr, uint32_t max_sge, size_t *size);

// Makes a shared receive queue in a block.
nfsrdma_result nfsrdma_srq_create(struct nfsrdma_device *device,
                                  nfsrdma_pd pd,
                                  uint32_t max_wr,
                                  uint32_t max_sge,
                                  void *block,
                                  size_t size,
                                  nfsrdma_srq *srq);

// Moves a shared receive queue to another block, and frees the old one. `max_wr` must hold its receives
// and its limit, and `max_sge` cannot shrink. NFSRDMA_ERR_IN_USE means that a message is arriving.
nfsrdma_result nfsrdma_srq_resize(struct nfsrdma_device *device,
                                  nfsrdma_srq srq,
                                  uint32_t max_wr,
                                  uint32_t max_sge,
                                  void *block,
                                  size_t size);

// Destroys a shared receive queue that no queue pair uses.
nfsrdma_result nfsrdma_srq_destroy(struct nfsrdma_device *device, nfsrdma_srq srq);

// Asks for one NFSRDMA_EVENT_SRQ_LIMIT_REACHED, when fewer than `limit` receives are left.
nfsrdma_result nfsrdma_srq_set_limit(struct nfsrdma_device *device,
                                     nfsrdma_srq srq,
                                     uint32_t limit);

// Gives the number of receives that are posted, and the armed limit or 0.
nfsrdma_result nfsrdma_srq_query(struct nfsrdma_device *device,
                                 nfsrdma_srq srq,
                                 uint32_t *posted,
                                 uint32_t *limit);

// The version of the library, as `NFSRDMA_VERSION` gives the header's.
uint32_t nfsrdma_version(void);

// A constant text for any result. `nfsrdma_last_error` names the field at fault.
const char *nfsrdma_strerror(int32_t result);

// Parses the header at the start of a message, and its segments into an array of `room`. There
// are at most `len / 16`.
//
// For NFSRDMA_ERR_UNSUPPORTED, another version, and for NFSRDMA_ERR_MALFORMED, the header gets the
// XID, version and credits, and the `error` that a responder answers with: 0 if it must not.
nfsrdma_result nfsrdma_header_parse(const void *message,
                                    size_t len,
                                    struct nfsrdma_header *header,
                                    struct nfsrdma_segment *segments,
                                    size_t room);

// Writes a header with its `segments`, and gives its length. Each list keeps the array's order.
nfsrdma_result nfsrdma_header_encode(const struct nfsrdma_header *header,
                                     const struct nfsrdma_segment *segments,
                                     void *message,
                                     size_t room,
                                     size_t *len);

// The sizes of an engine's block, and of its arena, where its messages are.
nfsrdma_result nfsrdma_rpc_size(const struct nfsrdma_rpc_config *config,
                                size_t *block_size,
                                size_t *arena_size);

// Makes an engine on a queue pair of our device, and registers its arena in `pd`. That takes one
// key, and on a client two more for each credit. NFSRDMA_ERR_LOST means that the queue pair
// refused a receive: it is in RESET, or its queue is too short. `nfsrdma_last_error` has the
// cause of a failure here, and in the engine's later calls.
nfsrdma_result nfsrdma_rpc_create(const struct nfsrdma_rpc_config *config,
                                  const struct nfsrdma_rpc_memory *memory,
                                  struct nfsrdma_device *device,
                                  nfsrdma_pd pd,
                                  nfsrdma_qp qp,
                                  struct nfsrdma_rpc **rpc);

// Makes an engine on a queue pair of the caller's own, which must have registered the arena.
nfsrdma_result nfsrdma_rpc_create_on(const struct nfsrdma_rpc_config *config,
                                     const struct nfsrdma_rpc_memory *memory,
                                     const struct nfsrdma_channel *channel,
                                     struct nfsrdma_rpc **rpc);

// Destroys an engine, and drops its calls. Our device never touches the arena again; a queue pair
// of the caller's own must be stopped before the arena is freed.
nfsrdma_result nfsrdma_rpc_destroy(struct nfsrdma_rpc *rpc);

// Gives an engine's totals.
nfsrdma_result nfsrdma_rpc_count(struct nfsrdma_rpc *rpc, struct nfsrdma_rpc_counters *counters);

// Writes why the latest failed call on an engine failed, as `nfsrdma_last_error` does for a device.
nfsrdma_result nfsrdma_rpc_last_error(struct nfsrdma_rpc *rpc, char *text, size_t size);

// Writes what an engine is waiting for, such as "waiting for a credit (calls without a reply: 32)",
// or that its connection was lost. Gives NFSRDMA_EMPTY if it is idle.
nfsrdma_result nfsrdma_rpc_explain(struct nfsrdma_rpc *rpc, char *text, size_t size);

// As `nfsrdma_rpc_call`, for a message in several parts. They are copied once, to chunk memory, so
// that must have room for all of even a short message.
nfsrdma_result nfsrdma_rpc_callv(struct nfsrdma_rpc *rpc,
                                 const struct nfsrdma_part *parts,
                                 size_t count);

// As `nfsrdma_rpc_reply`, in the way of `nfsrdma_rpc_callv`.
nfsrdma_result nfsrdma_rpc_replyv(struct nfsrdma_rpc *rpc,
                                  const struct nfsrdma_part *parts,
                                  size_t count);

// Lends `len` bytes of the arena, in which any thread can build a message for
// `nfsrdma_rpc_call_in_place` or `nfsrdma_rpc_reply_in_place`. They may hold an earlier message. It
// gives NFSRDMA_AGAIN while the chunk memory has no room.
nfsrdma_result nfsrdma_rpc_buffer(struct nfsrdma_rpc *rpc, size_t len, void **buffer);

// As `nfsrdma_rpc_call`, for a message that lies anywhere in a buffer from `nfsrdma_rpc_buffer`. Its
// chunk is not copied. Success gives the whole buffer back, and any other result leaves it lent.
nfsrdma_result nfsrdma_rpc_call_in_place(struct nfsrdma_rpc *rpc,
                                         const void *message,
                                         size_t len);

// As `nfsrdma_rpc_reply`, in the way of `nfsrdma_rpc_call_in_place`.
nfsrdma_result nfsrdma_rpc_reply_in_place(struct nfsrdma_rpc *rpc, const void *message, size_t len);

// Makes the message that `nfsrdma_rpc_poll` has just given stay valid, on any thread, until
// `nfsrdma_rpc_release`. Messages that need its chunk memory wait meanwhile. It gives NFSRDMA_EMPTY
// for a message that came inline, which needs no release: such a call stays valid until it is
// answered, and such a reply has to be copied.
nfsrdma_result nfsrdma_rpc_keep(struct nfsrdma_rpc *rpc);

// Gives back a kept message, or a buffer that is not to be sent. Then poll, and retry the sends that
// gave NFSRDMA_AGAIN.
nfsrdma_result nfsrdma_rpc_release(struct nfsrdma_rpc *rpc,
                                   const void *held);

// As `nfsrdma_rpc_call`, with bulk data in the caller's own memory, which is never copied. With
// `direct->argument`, `message` lacks that argument's bytes and padding, and the binding sees it only
// up to that length word. The reply's `placed_position` says whether data is in `direct->result`.
// NFSRDMA_ERR_INVALID may mean that the binding or RPCSEC_GSS keeps the data out of chunks: send the
// call whole then.
//
// The peer can read the argument, and write as much of the result as the call asks for, each through
// a key of its own. After success the memory must stay valid and be left alone until
// `nfsrdma_rpc_poll` gives the call's event, or until `nfsrdma_rpc_revoke` or `nfsrdma_rpc_destroy`.
nfsrdma_result nfsrdma_rpc_call_direct(struct nfsrdma_rpc *rpc,
                                       const void *message,
                                       size_t len,
                                       const struct nfsrdma_rpc_direct *direct);

// Ends the peer's access to the memory that `nfsrdma_rpc_call_direct` gave with this XID, at once. The
// call keeps its credit, and its event still follows. If the peer then uses that memory, the
// connection is lost.
nfsrdma_result nfsrdma_rpc_revoke(struct nfsrdma_rpc *rpc,
                                  uint32_t xid);

// Writes the 8 bytes to send as the connection's private data.
nfsrdma_result nfsrdma_rpc_private_data(struct nfsrdma_rpc *rpc, uint8_t *private_data);

// Sets the inline thresholds from the peer's private data. Without this they are 1024.
nfsrdma_result nfsrdma_rpc_negotiate(struct nfsrdma_rpc *rpc, const void *private_data, size_t len);

// Takes a completion's ID, status and length. NFSRDMA_ERR_LOST means that the connection is lost:
// a request failed, or the completion matches none. Disconnect then.
nfsrdma_result nfsrdma_rpc_complete(struct nfsrdma_rpc *rpc,
                                    uint64_t wr_id,
                                    uint32_t status,
                                    uint32_t byte_len);

// Takes the next message or failure, or gives NFSRDMA_AGAIN. Not polling holds the peer back.
nfsrdma_result nfsrdma_rpc_poll(struct nfsrdma_rpc *rpc, struct nfsrdma_rpc_event *event);

// Sends a whole RPC call, or from a server a callback. It is copied, and must not lie in the
// arena. Exactly one reply or failure follows.
//
// Before the connection is established it gives NFSRDMA_ERR_WRONG_STATE. The engine cannot tell that
// of a queue pair of the caller's own. NFSRDMA_ERR_FULL means that no key can be had for its chunks.
// Neither harms the connection.
nfsrdma_result nfsrdma_rpc_call(struct nfsrdma_rpc *rpc,
                                const void *message,
                                size_t len);

// Sends a whole RPC reply to the call that has its XID. It is copied, and must not lie in the
// arena. With NFSRDMA_ERR_TOO_LARGE the requester has been sent ERR_CHUNK instead.
nfsrdma_result nfsrdma_rpc_reply(struct nfsrdma_rpc *rpc, const void *message, size_t len);

// Ends a call with ERR_CHUNK in place of a reply.
nfsrdma_result nfsrdma_rpc_refuse(struct nfsrdma_rpc *rpc, uint32_t xid);

// Checks that the peer's device is still there. If it is not, a completion fails.
nfsrdma_result nfsrdma_rpc_probe(struct nfsrdma_rpc *rpc);

// Gives the credits, inline thresholds and features that are in force.
nfsrdma_result nfsrdma_rpc_query(struct nfsrdma_rpc *rpc, struct nfsrdma_rpc_info *info);

// As `nfsrdma_connect`, for a queue pair that you manage. NFSRDMA_EVENT_RESPONDED or CLOSED follows.
nfsrdma_result nfsrdma_connect_unmanaged(struct nfsrdma_device *device,
                                         const struct nfsrdma_unmanaged_qp *qp,
                                         const struct nfsrdma_target *target,
                                         const struct nfsrdma_offer *offer,
                                         nfsrdma_connection *connection);

// As `nfsrdma_accept`, for a queue pair that you manage, and have taken to RTS.
nfsrdma_result nfsrdma_accept_unmanaged(struct nfsrdma_device *device,
                                        nfsrdma_connection connection,
                                        const struct nfsrdma_unmanaged_qp *qp,
                                        const struct nfsrdma_offer *offer);

// Sends the RTU, once NFSRDMA_EVENT_RESPONDED has come and the queue pair is in RTS. On the passive side it
// says that a packet has reached the queue pair, which counts as the RTU.
nfsrdma_result nfsrdma_establish(struct nfsrdma_device *device,
                                 nfsrdma_connection connection);

// As `nfsrdma_listen`, for lookups, whose ports are those of RDMA_PS_UDP. Answer each request with
// `nfsrdma_answer_lookup` or `nfsrdma_reject`, and then release it.
nfsrdma_result nfsrdma_listen_for_lookups(struct nfsrdma_device *device,
                                          uint32_t port,
                                          uint32_t backlog,
                                          nfsrdma_listener *listener);

// Asks which UD queue pair serves a port (SIDR), with up to 180 bytes of private data. NFSRDMA_EVENT_CLOSED
// follows. After NFSRDMA_END_ANSWERED, `nfsrdma_connection_query` has the answer.
nfsrdma_result nfsrdma_look_up(struct nfsrdma_device *device,
                               const struct nfsrdma_target *target,
                               const struct nfsrdma_offer *offer,
                               nfsrdma_connection *connection);

// Answers a lookup with a UD queue pair's number and Q_Key, and up to 136 bytes of private data.
nfsrdma_result nfsrdma_answer_lookup(struct nfsrdma_device *device,
                                     nfsrdma_connection connection,
                                     uint32_t qp_num,
                                     uint32_t qkey,
                                     const void *private_data,
                                     size_t len);

// Posts a send request. On a failed queue pair it is accepted, and flushed at once.
nfsrdma_result nfsrdma_post_send(struct nfsrdma_device *device,
                                 nfsrdma_qp qp,
                                 const struct nfsrdma_send_wr *wr);

// Posts an array of send requests, or none of them if one is refused. All have the same `size`,
// and together at most NFSRDMA_MAX_SGE inline SGEs.
nfsrdma_result nfsrdma_post_sends(struct nfsrdma_device *device,
                                  nfsrdma_qp qp,
                                  const struct nfsrdma_send_wr *wrs,
                                  size_t count);

// Posts a receive. On a failed queue pair it is accepted, and flushed at once.
nfsrdma_result nfsrdma_post_recv(struct nfsrdma_device *device,
                                 nfsrdma_qp qp,
                                 uint64_t wr_id,
                                 const struct nfsrdma_sge *sg_list,
                                 uint32_t num_sge);

// Posts a receive to a shared queue.
nfsrdma_result nfsrdma_post_srq_recv(struct nfsrdma_device *device,
                                     nfsrdma_srq srq,
                                     uint64_t wr_id,
                                     const struct nfsrdma_sge *sg_list,
                                     uint32_t num_sge);

// Takes the oldest completion, or gives NFSRDMA_AGAIN.
nfsrdma_result nfsrdma_poll_cq(struct nfsrdma_device *device, nfsrdma_cq cq, struct nfsrdma_wc *wc);

// Removes a queue pair's completions that are yet to be polled. A card does that by itself when
// the queue pair is reset or destroyed. This device does it only in this call, which may come
// before or after the reset or destruction.
nfsrdma_result nfsrdma_cq_discard(struct nfsrdma_device *device, nfsrdma_cq cq, nfsrdma_qp qp);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NFSRDMA_H */
