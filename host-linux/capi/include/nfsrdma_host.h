/*
 * libnfsrdma_host: ONC RPC over RDMA for C programs, with no RDMA card and no root.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Structs:  Zero each one, and set `size` to its sizeof, for output too. Later versions only add
 *           fields at the end, for which 0 means "as before".
 * Results:  NFSRDMA_HOST_OK is 0, and errors are negative. Outputs are written only on success. A
 *           null or misaligned pointer, a wrong `size`, and a closed endpoint or connection each
 *           get an error. Any other pointer must be valid for what its type and length say.
 * Threads:  Any thread may call any function, but a signal handler may not. Calls on one endpoint
 *           share a lock. An event's pointers last only until the endpoint's next event is asked
 *           for, so take events in one thread, and `nfsrdma_host_keep` what workers need.
 * Signals:  An endpoint has a progress thread that answers its peers while you are busy. It blocks
 *           every signal but those that a fault raises, such as SIGSEGV and SIGBUS.
 * Fork:     An endpoint stays with the parent until that has closed it or exited. The first child to
 *           use it afterwards goes on with it, under the same pointer and descriptor. A server's
 *           connections then end, and a client's are made anew. A child that only closes it, or exits,
 *           harms nothing.
 *
 * Generated from host-linux/capi/src by cbindgen.
 */

#ifndef NFSRDMA_HOST_H
#define NFSRDMA_HOST_H

#include <stddef.h>
#include <stdint.h>

struct iovec;
struct sockaddr;

/**
 * The version of this header: major << 16 | minor << 8 | patch.
 */
#define NFSRDMA_HOST_VERSION 256

/**
 * The default of `max_message`: 1 MiB and 64 KiB.
 */
#define NFSRDMA_HOST_DEFAULT_MAX_MESSAGE 1114112

/**
 * A flag: start no progress thread. Packets are then acknowledged only inside this library's
 * functions, so peers may time out if the descriptor is left readable for more than about a second.
 * The endpoint then keeps its UDP port to itself, unless another process is already sharing it.
 */
#define NFSRDMA_HOST_NO_THREAD 1

/**
 * A flag: turn the software device's UDP segmentation and receive offload (GSO and GRO) off.
 */
#define NFSRDMA_HOST_NO_OFFLOAD 2

/**
 * A flag: share the UDP port with this user's other processes even with `NFSRDMA_HOST_NO_THREAD`.
 * Sharing takes a thread, so a forked child goes on with the endpoint only once its parent has gone.
 */
#define NFSRDMA_HOST_SHARE 4

/**
 * A flag: a server gives the event REQUEST for each allowed client, instead of accepting it.
 */
#define NFSRDMA_HOST_ASK 8

/**
 * The most threads for `nfsrdma_host_listen_threads`.
 */
#define NFSRDMA_HOST_MAX_THREADS 64

/**
 * A flag of `nfsrdma_host_nfsd_config`: check everything, and change nothing.
 */
#define NFSRDMA_HOST_NFSD_DRY_RUN 1

/**
 * What a function returns. Errors are negative, and later versions may add some. A name that
 * libnfsrdma_core has too has the same number there.
 */
enum nfsrdma_host_result
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  /**
   * Success.
   */
  NFSRDMA_HOST_OK = 0,
  /**
   * Not an error: there is no event yet, or no room for the call yet.
   */
  NFSRDMA_HOST_AGAIN = 1,
  /**
   * A pointer is null.
   */
  NFSRDMA_HOST_ERR_NULL = -1,
  /**
   * A pointer is misaligned.
   */
  NFSRDMA_HOST_ERR_MISALIGNED = -2,
  /**
   * A struct's `size` is wrong, or a buffer is too small.
   */
  NFSRDMA_HOST_ERR_SIZE = -3,
  /**
   * The endpoint or connection is closed, or never existed.
   */
  NFSRDMA_HOST_ERR_STALE = -4,
  /**
   * An argument or setting is out of range, or a message does not suit the function.
   */
  NFSRDMA_HOST_ERR_INVALID = -5,
  /**
   * Something else has the UDP port or the RDMA port, or a callback has called the library.
   */
  NFSRDMA_HOST_ERR_IN_USE = -6,
  /**
   * A struct sets fields that this version of the library lacks.
   */
  NFSRDMA_HOST_ERR_UNSUPPORTED = -7,
  /**
   * The call or its reply is too large for one of the ends.
   */
  NFSRDMA_HOST_ERR_TOO_LARGE = -8,
  /**
   * The connection failed, or is over.
   */
  NFSRDMA_HOST_ERR_LOST = -9,
  /**
   * The host is unknown, has no route, or is not this machine; or the device does not have it.
   */
  NFSRDMA_HOST_ERR_ADDRESS = -64,
  /**
   * A system call failed.
   */
  NFSRDMA_HOST_ERR_SYSTEM = -65,
  /**
   * The server did not answer while connecting.
   */
  NFSRDMA_HOST_ERR_NO_ANSWER = -66,
  /**
   * The server rejected the connection.
   */
  NFSRDMA_HOST_ERR_REJECTED = -67,
  /**
   * The peer ended the connection in an orderly way.
   */
  NFSRDMA_HOST_ERR_DISCONNECTED = -68,
  /**
   * The reply says that the call was not run.
   */
  NFSRDMA_HOST_ERR_REFUSED = -69,
  /**
   * The peer's answer is invalid, or of another protocol version.
   */
  NFSRDMA_HOST_ERR_PROTOCOL = -70,
  /**
   * A bug in this library. Close the endpoint.
   */
  NFSRDMA_HOST_ERR_INTERNAL = -71,
  /**
   * nfsd has no threads, or no RDMA port is active. nfsd is as it was.
   */
  NFSRDMA_HOST_ERR_NOT_READY = -72,
  /**
   * nfs.conf turns RDMA off, or the machine is shutting down. nfsd is as it was.
   */
  NFSRDMA_HOST_ERR_NOT_WANTED = -73,
  /**
   * nfsd has only RDMA listeners, and needs a restart to serve TCP.
   */
  NFSRDMA_HOST_ERR_RDMA_ONLY = -74,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum nfsrdma_host_result nfsrdma_host_result;
#else
typedef int32_t nfsrdma_host_result;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * The kinds of event. Ignore kinds that you do not know.
 */
enum nfsrdma_host_event_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  /**
   * The connection is made. On a server this announces a new client.
   */
  NFSRDMA_HOST_EVENT_CONNECTED = 1,
  /**
   * A call. It holds one of the peer's credits until `nfsrdma_host_reply`, so answer every one.
   */
  NFSRDMA_HOST_EVENT_CALL = 2,
  /**
   * The reply to a call of yours. `result` is 0 or `NFSRDMA_HOST_ERR_REFUSED`.
   */
  NFSRDMA_HOST_EVENT_REPLY = 3,
  /**
   * A call of yours has ended without a reply. The peer may or may not have run it.
   */
  NFSRDMA_HOST_EVENT_FAILED = 4,
  /**
   * A call that got `NFSRDMA_HOST_AGAIN` is worth trying again.
   */
  NFSRDMA_HOST_EVENT_WRITABLE = 5,
  /**
   * The connection is over, or could not be made. This is its last event, and frees it.
   */
  NFSRDMA_HOST_EVENT_ENDED = 6,
  /**
   * With `NFSRDMA_HOST_ASK`, a client asks to connect: `nfsrdma_host_accept` or
   * `nfsrdma_host_reject` it. If it gives up first, ENDED follows.
   */
  NFSRDMA_HOST_EVENT_REQUEST = 7,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum nfsrdma_host_event_kind nfsrdma_host_event_kind;
#else
typedef uint32_t nfsrdma_host_event_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * How much a finding matters.
 */
enum nfsrdma_host_severity
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  /**
   * NFS is not served as it was asked for.
   */
  NFSRDMA_HOST_SEVERITY_ERROR = 1,
  /**
   * Something may not work.
   */
  NFSRDMA_HOST_SEVERITY_WARNING = 2,
  /**
   * It matters only for a use that nobody has asked for.
   */
  NFSRDMA_HOST_SEVERITY_NOTE = 3,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum nfsrdma_host_severity nfsrdma_host_severity;
#else
typedef uint32_t nfsrdma_host_severity;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

/**
 * A server with its clients, or a client with its connections.
 */
typedef struct nfsrdma_host_endpoint nfsrdma_host_endpoint;

/**
 * Gets one line of the log, with no line end. `priority` is syslog's: 3 for an error, 4 for a warning,
 * 6 for information and 7 for debugging.
 */
typedef void (*nfsrdma_host_log_function)(void *context, int priority, const char *text);

/**
 * Names a connection. It is never 0, and never used for another.
 */
typedef uint64_t nfsrdma_host_connection;

/**
 * What the two ends of a connection have agreed, and its totals. Chunks count in either role.
 */
typedef struct nfsrdma_host_info {
  /**
   * Set it to `sizeof(nfsrdma_host_info)` beforehand.
   */
  uint32_t size;
  /**
   * The peer's latest grant for our calls, which is 1 until its first reply.
   */
  uint32_t credits;
  /**
   * The longest message that we send inline, with its transport header.
   */
  uint32_t inline_send;
  /**
   * The longest that the peer sends inline.
   */
  uint32_t inline_receive;
  /**
   * Not 0 if both ends offered remote invalidation.
   */
  uint32_t remote_invalidation;
  /**
   * The path MTU in bytes, or 0 if that is not known yet.
   */
  uint32_t mtu;
  /**
   * Calls sent. On a server these are callbacks.
   */
  uint64_t calls_sent;
  /**
   * Calls received. On a client these are callbacks.
   */
  uint64_t calls_received;
  /**
   * Calls that had an argument in a Read chunk.
   */
  uint64_t read_chunks;
  /**
   * Calls that travelled whole in a Read chunk.
   */
  uint64_t long_calls;
  /**
   * Replies that had a result in a Write chunk.
   */
  uint64_t write_chunks;
  /**
   * Replies that travelled in a Reply chunk.
   */
  uint64_t long_replies;
  /**
   * Replies sent by SEND with invalidate.
   */
  uint64_t invalidations;
  /**
   * RDMA_ERROR messages sent.
   */
  uint64_t errors_sent;
  /**
   * Messages dropped: too short, obsolete, or a reply to no call.
   */
  uint64_t discarded;
  /**
   * Bytes of messages that were copied, besides the software device's one copy to or from packets.
   */
  uint64_t bytes_copied;
  /**
   * Packets sent. A kernel device tells none of the packets' totals.
   */
  uint64_t packets_sent;
  /**
   * Packets received, dropped ones too.
   */
  uint64_t packets_received;
  /**
   * Packets dropped.
   */
  uint64_t packets_dropped;
  /**
   * Packets retransmitted.
   */
  uint64_t packets_resent;
} nfsrdma_host_info;

/**
 * The remote procedure that a call names. No field will be added to it.
 */
typedef struct nfsrdma_host_procedure {
  /**
   * The program number.
   */
  uint32_t program;
  /**
   * Its version.
   */
  uint32_t version;
  /**
   * The procedure number.
   */
  uint32_t number;
} nfsrdma_host_procedure;

/**
 * Which chunks one call may use. Each figure starts as UINT32_MAX, for unknown or none.
 */
typedef struct nfsrdma_host_plan {
  /**
   * Its size in the library. Write no field beyond that.
   */
  uint32_t size;
  /**
   * The most bytes that the results can have.
   */
  uint32_t max_results;
  /**
   * The offset in the arguments of the length word of one that may travel in a Read chunk.
   */
  uint32_t argument;
  /**
   * The most bytes of a result that may travel in a Write chunk.
   */
  uint32_t result;
} nfsrdma_host_plan;

/**
 * An RPC program's binding (RFC 8166, 6): how long its replies can be, and which opaque items are
 * bulk data. NFS keeps its own. The callbacks may run on any thread, the library's too, and must not
 * call the library.
 */
typedef struct nfsrdma_host_binding {
  /**
   * `sizeof(nfsrdma_host_binding)`.
   */
  uint32_t size;
  /**
   * Must be 0.
   */
  uint32_t reserved;
  /**
   * Passed to the callbacks, until the endpoint is closed.
   */
  void *context;
  /**
   * For a client: fills in the plan for a call. With `nfsrdma_host_direct.argument`, the arguments
   * end with that one's length word. If it is null, `max_results` of the settings holds.
   */
  void (*plan)(void *context,
               const struct nfsrdma_host_procedure *procedure,
               const uint8_t *arguments,
               size_t length,
               struct nfsrdma_host_plan *plan);
  /**
   * For both ends: the offset in `results` of the length word of the `nth` result that may travel
   * in a Write chunk, or UINT32_MAX. On a client its bytes may be missing. It may be null.
   */
  uint32_t (*result)(void *context,
                     const struct nfsrdma_host_procedure *procedure,
                     const uint8_t *results,
                     size_t length,
                     uint32_t nth);
} nfsrdma_host_binding;

/**
 * Settings and limits. Zero it, set `size`, and set what you need: 0 or NULL is the default. A
 * null pointer in its place gives every default. Its strings need not outlive the call.
 */
typedef struct nfsrdma_host_config {
  /**
   * `sizeof(nfsrdma_host_config)`.
   */
  uint32_t size;
  /**
   * Any of `NFSRDMA_HOST_NO_THREAD`, `NFSRDMA_HOST_NO_OFFLOAD`, `NFSRDMA_HOST_SHARE` and
   * `NFSRDMA_HOST_ASK`, or 0.
   */
  uint32_t flags;
  /**
   * The RDMA device: "soft", or a kernel device such as "mlx4_0" or "rxe0". The default is the
   * kernel device that owns the local address, or else "soft". Only "soft" has `udp_port`, `mtu`,
   * `pcap` and `NFSRDMA_HOST_NO_OFFLOAD`, so setting one of them makes it the default.
   */
  const char *device;
  /**
   * For a server: the addresses and networks that clients may come from, such as
   * "192.0.2.0/24,2001:db8::7,fe80::%eth0/64". A link-local one without a zone holds on every
   * link. The default is all.
   */
  const char *allow;
  /**
   * For a client: the numeric local address, with its zone if it is link-local. By default the
   * routing table chooses.
   */
  const char *bind;
  /**
   * A file to record every packet in.
   */
  const char *pcap;
  /**
   * The server's UDP port. Only this library's clients can reach another than the default, 4791.
   */
  uint32_t udp_port;
  /**
   * The most connections at once, up to 65536. The default is 256. `nfsrdma_host_connect` has one.
   */
  uint32_t max_connections;
  /**
   * The most calls outstanding on a connection, up to 1024. The default is 32.
   */
  uint32_t credits;
  /**
   * Likewise for calls from the server to the client. By default there are none.
   */
  uint32_t back_credits;
  /**
   * The longest RPC message, from 1 KiB to 128 MiB.
   */
  uint32_t max_message;
  /**
   * For a client: the longest results of any procedure, except NFS's, which are known. A call
   * reserves that much while it is out, so a low figure allows more calls at once. The default
   * is `max_message`, which allows sixteen.
   */
  uint32_t max_results;
  /**
   * The largest path MTU: 256, 512, 1024, 2048 or 4096. By default it is what fits the route.
   */
  uint32_t mtu;
  /**
   * How long a client tries to connect. The default is 8 s.
   */
  uint32_t connect_timeout_ms;
  /**
   * How often a quiet peer is sent a keepalive, up to a day. The default is 10 s.
   */
  uint32_t keepalive_ms;
  /**
   * The longest message that goes without chunks: a multiple of 1024, up to 256 KiB. The default
   * is 4096.
   */
  uint32_t inline_size;
  /**
   * The DSCP of the packets that this end sends: "0" to "63", or a name such as "AF31", "CS3" or
   * "EF". By default a server's have the one in each client's connection request, and a client's
   * have 0, or on a kernel device its port's default.
   */
  const char *dscp;
  /**
   * The binding of programs other than NFS, which is copied. By default they have no bulk data.
   */
  const struct nfsrdma_host_binding *binding;
  /**
   * The bytes of chunk buffers for each connection, in each direction, up to 1 GiB. They limit the
   * long messages that are in flight, kept, or built in place. The default has room for sixteen of
   * 1 MiB, and for four of `max_message`. A kernel device pins them all, so there a server, or a
   * client under a memlock limit, has only the four.
   */
  size_t chunk_memory;
} nfsrdma_host_config;

/**
 * Memory of your own for the bulk data of one call. Either part may be null.
 */
typedef struct nfsrdma_host_direct {
  /**
   * `sizeof(nfsrdma_host_direct)`.
   */
  uint32_t size;
  /**
   * Where in the message `argument` belongs, which is just after its length word.
   */
  uint32_t argument_position;
  /**
   * The bytes of the DDP-eligible argument, such as a WRITE's data, without padding.
   */
  const void *argument;
  /**
   * The length of `argument`.
   */
  size_t argument_length;
  /**
   * Room for the DDP-eligible result, such as a READ's data.
   */
  void *result;
  /**
   * The size of `result`.
   */
  size_t result_size;
} nfsrdma_host_direct;

/**
 * An event. Its pointers are valid until `nfsrdma_host_next_event` or `nfsrdma_host_close` is
 * next called on the endpoint, but see `nfsrdma_host_keep`. Fields that do not apply are 0.
 */
typedef struct nfsrdma_host_event {
  /**
   * Set it to `sizeof(nfsrdma_host_event)` beforehand.
   */
  uint32_t size;
  /**
   * Which kind of event it is.
   */
  nfsrdma_host_event_kind kind;
  /**
   * The connection that it is about.
   */
  nfsrdma_host_connection connection;
  /**
   * The peer's address. A link-local one has its zone in `sin6_scope_id`.
   */
  const struct sockaddr *peer;
  /**
   * The full text of `result`, which is "" for success.
   */
  const char *text;
  /**
   * For a call or reply: the whole RPC message, as on TCP without the record mark.
   */
  const uint8_t *message;
  /**
   * The length of `message`.
   */
  size_t length;
  /**
   * The length of `peer`.
   */
  uint32_t peer_length;
  /**
   * Why the call was refused or failed, or why the connection ended.
   */
  nfsrdma_host_result result;
  /**
   * For a call, reply or failure: the XID.
   */
  uint32_t xid;
  /**
   * Where the arguments or results start in `message`.
   */
  uint32_t header_length;
  /**
   * For a call: the program number.
   */
  uint32_t program;
  /**
   * For a call: the program's version.
   */
  uint32_t version;
  /**
   * For a call: the procedure number.
   */
  uint32_t procedure;
  /**
   * Always 0.
   */
  uint32_t reserved;
  /**
   * For a reply whose bulk data is in `nfsrdma_host_direct.result`: where in `message` that
   * belongs. The message then has the data's length word, and neither its bytes nor its padding.
   */
  uint32_t placed_position;
  /**
   * The length of that data.
   */
  uint32_t placed_length;
} nfsrdma_host_event;

/**
 * Which listener of the kernel's NFS server is meant. Zero it, set `size`, and set what you need.
 * A null pointer in its place gives every default.
 */
typedef struct nfsrdma_host_nfsd_config {
  /**
   * `sizeof(nfsrdma_host_nfsd_config)`.
   */
  uint32_t size;
  /**
   * `NFSRDMA_HOST_NFSD_DRY_RUN`, or 0.
   */
  uint32_t flags;
  /**
   * The RDMA port as rpc.nfsd has it: a number, a service name, or a word such as "n" that turns
   * RDMA off. By default nfs.conf decides; if it says nothing, the port is 20049.
   */
  const char *port;
  /**
   * The folder in which /proc, /sys, /etc and programs are looked for. The default is "/".
   */
  const char *root;
  /**
   * How long to wait for threads and for an active RDMA port. By default there is no wait.
   */
  uint32_t wait_ms;
  /**
   * Must be 0.
   */
  uint32_t reserved;
} nfsrdma_host_nfsd_config;

/**
 * What `nfsrdma_host_nfsd_enable` has done. Set `size` before the call.
 */
typedef struct nfsrdma_host_nfsd_enabled {
  /**
   * `sizeof(nfsrdma_host_nfsd_enabled)`.
   */
  uint32_t size;
  /**
   * The listener's port.
   */
  uint32_t port;
  /**
   * 1 if the listener is new, or in a dry run would be. 0 if it was there already.
   */
  uint32_t added;
} nfsrdma_host_nfsd_enabled;

/**
 * A thing that is wrong. It and its strings last until the callback returns.
 */
typedef struct nfsrdma_host_finding {
  /**
   * The size of this struct in the library. Later versions may add fields.
   */
  uint32_t size;
  /**
   * How much it matters.
   */
  nfsrdma_host_severity severity;
  /**
   * A name for programs, such as "no_threads".
   */
  const char *id;
  /**
   * What is wrong, on one line.
   */
  const char *message;
  /**
   * What to do, on one line.
   */
  const char *remedy;
} nfsrdma_host_finding;

/**
 * Takes one finding. It must return: no longjmp, and no exception.
 */
typedef void (*nfsrdma_host_finding_callback)(const struct nfsrdma_host_finding *finding,
                                              void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The version of the library, in the form of `NFSRDMA_HOST_VERSION`.
 */
uint32_t nfsrdma_host_version(void);

/**
 * A short, static text for any result.
 */
const char *nfsrdma_host_strerror(int result);

/**
 * The full text of this thread's latest error, with the cause and any remedy, or "". It is valid
 * until the thread's next error.
 */
const char *nfsrdma_host_last_error(void);

/**
 * Gives the library's log to a function, or with NULL to none, which is the default. It has refused
 * clients, shortages and stalled connections. The function gets one line at a time, on any thread,
 * the library's too. It must not call the library, and the peers wait while it runs.
 */
nfsrdma_host_result nfsrdma_host_set_log(nfsrdma_host_log_function function, void *context);

/**
 * Starts a further connection of a client, to any server. It blocks only to look up a name. The event
 * CONNECTED or ENDED follows. An endpoint from `nfsrdma_host_connect` has room for one, so there it
 * serves to connect again after ENDED.
 */
nfsrdma_host_result nfsrdma_host_add_connection(struct nfsrdma_host_endpoint *endpoint,
                                                const char *host,
                                                uint16_t port,
                                                nfsrdma_host_connection *connection);

/**
 * Accepts the client of a REQUEST event. CONNECTED or ENDED follows. An error frees the connection,
 * and if memory or descriptors were short, the client comes again in a new REQUEST.
 */
nfsrdma_host_result nfsrdma_host_accept(struct nfsrdma_host_endpoint *endpoint,
                                        nfsrdma_host_connection connection);

/**
 * Rejects the client of a REQUEST event as not allowed, and frees the connection.
 */
nfsrdma_host_result nfsrdma_host_reject(struct nfsrdma_host_endpoint *endpoint,
                                        nfsrdma_host_connection connection);

/**
 * Ends a connection at once, and drops what it has outstanding. No event for it follows.
 */
nfsrdma_host_result nfsrdma_host_disconnect(struct nfsrdma_host_endpoint *endpoint,
                                            nfsrdma_host_connection connection);

/**
 * Gives what the two ends of a connection have agreed, and its totals.
 */
nfsrdma_host_result nfsrdma_host_query(struct nfsrdma_host_endpoint *endpoint,
                                       nfsrdma_host_connection connection,
                                       struct nfsrdma_host_info *info);

/**
 * Writes what a connection is waiting for, with a NUL, or "" if it is idle. 1024 bytes are enough, and
 * too small a `size` is an error.
 */
nfsrdma_host_result nfsrdma_host_explain(struct nfsrdma_host_endpoint *endpoint,
                                         nfsrdma_host_connection connection,
                                         char *text,
                                         size_t size);

/**
 * Makes a server, which accepts every allowed client unless it has `NFSRDMA_HOST_ASK`.
 * `host` is a name or a numeric address:
 * "0.0.0.0" takes every IPv4 address, and "::" those of both families. A link-local address needs
 * its zone, as in "fe80::1%eth0", here and in every other `host`. `port` is the RDMA port, such as
 * 20049.
 */
nfsrdma_host_result nfsrdma_host_listen(const char *host,
                                        uint16_t port,
                                        const struct nfsrdma_host_config *config,
                                        struct nfsrdma_host_endpoint **endpoint);

/**
 * Makes a server with an endpoint for each of 1 to `NFSRDMA_HOST_MAX_THREADS` threads, and writes
 * them to the array `endpoints`. Each new client goes to the endpoint that has the fewest, and stays
 * there. The endpoints share no lock but for setting connections up, and `max_connections` limits
 * them together. The first listens for them all, so close it last.
 */
nfsrdma_host_result nfsrdma_host_listen_threads(const char *host,
                                                uint16_t port,
                                                const struct nfsrdma_host_config *config,
                                                uint32_t threads,
                                                struct nfsrdma_host_endpoint **endpoints);

/**
 * Makes a client, and starts to connect it. It blocks only to look up a name. The event
 * CONNECTED or ENDED follows.
 */
nfsrdma_host_result nfsrdma_host_connect(const char *host,
                                         uint16_t port,
                                         const struct nfsrdma_host_config *config,
                                         struct nfsrdma_host_endpoint **endpoint,
                                         nfsrdma_host_connection *connection);

/**
 * Makes a client with no connection yet, and room for `max_connections`: see
 * `nfsrdma_host_add_connection`. It takes the local address from which `host` is reached, so its other
 * servers must be reachable from there. It blocks only to look up a name.
 */
nfsrdma_host_result nfsrdma_host_client(const char *host,
                                        const struct nfsrdma_host_config *config,
                                        struct nfsrdma_host_endpoint **endpoint);

/**
 * Gives the endpoint's one descriptor. When it is readable, call `nfsrdma_host_next_event`. It
 * covers the timers too, so poll it with no timeout. Do not read or close it.
 */
nfsrdma_host_result nfsrdma_host_fd(struct nfsrdma_host_endpoint *endpoint, int *fd);

/**
 * Writes the name of the device in use, with a NUL: "soft", or a kernel device's. A server on a
 * wildcard address may have several, with commas between. 64 bytes hold any one name, and too
 * small a `size` is an error.
 */
nfsrdma_host_result nfsrdma_host_device(struct nfsrdma_host_endpoint *endpoint,
                                        char *name,
                                        size_t size);

/**
 * Delivers the replies that it has taken, disconnects every peer, and frees the endpoint and its
 * descriptor. It waits two seconds at most. In a forked child that has not used the endpoint, and
 * after `closefrom`, it sends nothing, and closes only the descriptors that are still its own.
 */
nfsrdma_host_result nfsrdma_host_close(struct nfsrdma_host_endpoint *endpoint);

/**
 * Makes the `message` of the endpoint's latest event stay valid until `nfsrdma_host_release`, on any
 * thread, and also after it has been answered or the endpoint closed. Keeping messages holds no other
 * up: once they fill the chunk memory, further ones are copied to the heap.
 */
nfsrdma_host_result nfsrdma_host_keep(struct nfsrdma_host_endpoint *endpoint,
                                      const void *message);

/**
 * Gives back a message from `nfsrdma_host_keep`, or a buffer from `nfsrdma_host_buffer` that is not to
 * be sent.
 */
nfsrdma_host_result nfsrdma_host_release(const void *held);

/**
 * Lends `length` bytes, from 8 to `max_message`, in which any thread can build a whole call or reply
 * for `nfsrdma_host_send`. They are aligned to 8, and may hold an earlier message of the connection.
 * They are in registered memory if they are more than `inline_size` and the connection has chunk memory
 * to spare. Otherwise they are on the heap and will be copied, so it never blocks.
 */
nfsrdma_host_result nfsrdma_host_buffer(struct nfsrdma_host_endpoint *endpoint,
                                        nfsrdma_host_connection connection,
                                        size_t length,
                                        void **buffer);

/**
 * Sends the call or reply in the first `length` bytes of a buffer from `nfsrdma_host_buffer`, as
 * `nfsrdma_host_call` or `nfsrdma_host_reply` would. It takes the buffer back, even after an error.
 * Only with `NFSRDMA_HOST_AGAIN` are those bytes still yours, to send again or release.
 */
nfsrdma_host_result nfsrdma_host_send(struct nfsrdma_host_endpoint *endpoint,
                                      nfsrdma_host_connection connection,
                                      void *buffer,
                                      size_t length);

/**
 * As `nfsrdma_host_call`, with bulk data in memory of your own. With `direct->argument`, `message`
 * lacks that argument's bytes and padding. The reply's `placed_position` says whether data is in
 * `direct->result`. Data is copied only if it is no longer than `inline_size`, if the binding or
 * RPCSEC_GSS keeps it out of chunks, or if it cannot be registered.
 *
 * The peer can read the argument, and write as much of the result as the call asks for, and reach no
 * other memory of yours. After `NFSRDMA_HOST_OK`, leave both alone until the call's REPLY or FAILED event,
 * or until `nfsrdma_host_cancel`, `nfsrdma_host_disconnect` or `nfsrdma_host_close` has returned.
 */
nfsrdma_host_result nfsrdma_host_call_direct(struct nfsrdma_host_endpoint *endpoint,
                                             nfsrdma_host_connection connection,
                                             const void *message,
                                             size_t length,
                                             const struct nfsrdma_host_direct *direct);

/**
 * Takes the next event, or returns `NFSRDMA_HOST_AGAIN`. It never blocks. The descriptor stays
 * readable while events are left.
 */
nfsrdma_host_result nfsrdma_host_next_event(struct nfsrdma_host_endpoint *endpoint,
                                            struct nfsrdma_host_event *event);

/**
 * Sends a whole RPC call, which is copied. One REPLY or FAILED event with its XID follows. If it
 * returns `NFSRDMA_HOST_AGAIN`, nothing was sent: try again after the event WRITABLE. From a
 * server it is a callback, which needs `back_credits` at both ends and must fit in `inline_size`.
 */
nfsrdma_host_result nfsrdma_host_call(struct nfsrdma_host_endpoint *endpoint,
                                      nfsrdma_host_connection connection,
                                      const void *message,
                                      size_t length);

/**
 * Sends a whole RPC reply, which is copied, to the call that has its XID. Calls can be answered
 * in any order. It never blocks: a reply that finds no room is sent later. One that is too large
 * fails the peer's call. If the peer has gone, the error is LOST or STALE.
 */
nfsrdma_host_result nfsrdma_host_reply(struct nfsrdma_host_endpoint *endpoint,
                                       nfsrdma_host_connection connection,
                                       const void *message,
                                       size_t length);

/**
 * As `nfsrdma_host_call`, for a message in up to 1024 parts, which are copied once.
 */
nfsrdma_host_result nfsrdma_host_callv(struct nfsrdma_host_endpoint *endpoint,
                                       nfsrdma_host_connection connection,
                                       const struct iovec *parts,
                                       size_t count);

/**
 * As `nfsrdma_host_reply`, for a message in up to 1024 parts, which are copied once.
 */
nfsrdma_host_result nfsrdma_host_replyv(struct nfsrdma_host_endpoint *endpoint,
                                        nfsrdma_host_connection connection,
                                        const struct iovec *parts,
                                        size_t count);

/**
 * Answers the call that has this XID with ERR_CHUNK, in place of a reply. It never blocks.
 */
nfsrdma_host_result nfsrdma_host_refuse(struct nfsrdma_host_endpoint *endpoint,
                                        nfsrdma_host_connection connection,
                                        uint32_t xid);

/**
 * Gives up a call of yours. No event for it follows, and its `nfsrdma_host_direct` memory is yours
 * again at once. ONC RPC cannot stop a call, so it keeps its credit and its XID until the peer answers.
 * If the peer then uses that memory, the connection ends.
 */
nfsrdma_host_result nfsrdma_host_cancel(struct nfsrdma_host_endpoint *endpoint,
                                        nfsrdma_host_connection connection,
                                        uint32_t xid);

/**
 * Adds the RDMA listener of the kernel's NFS server and reads it back, but only if nfsd has
 * threads and an RDMA port is active. So call it after starting the threads. It is safe to repeat,
 * and never stops a server. It needs root, may run modprobe and systemctl, and blocks to wait.
 *
 * On failure, `nfsrdma_host_last_error` names all that is missing, with remedies. `enabled` may be
 * NULL.
 */
nfsrdma_host_result nfsrdma_host_nfsd_enable(const struct nfsrdma_host_nfsd_config *config,
                                             struct nfsrdma_host_nfsd_enabled *enabled);

/**
 * Checks that the kernel's NFS server serves RDMA, and changes nothing. Each finding goes to
 * `callback`, which may be NULL, the worst first. If any is an error, the result is
 * `NFSRDMA_HOST_ERR_RDMA_ONLY` or `NFSRDMA_HOST_ERR_NOT_READY`.
 */
nfsrdma_host_result nfsrdma_host_nfsd_status(const struct nfsrdma_host_nfsd_config *config,
                                             nfsrdma_host_finding_callback callback,
                                             void *context);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

/* libtirpc's CLIENT and SVCXPRT. To use them, include <rpc/rpc.h> too, before or after this. */
struct __rpc_client;
struct __rpc_svcxprt;

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Connects, and gives a CLIENT, in place of `clnt_create`. It does not ask rpcbind. On failure it
 * gives NULL, and sets `rpc_createerr` and the text of `nfsrdma_host_last_error`.
 */
struct __rpc_client *nfsrdma_host_clnt_create(const char *host,
                                              uint16_t port,
                                              uint32_t program,
                                              uint32_t version,
                                              const struct nfsrdma_host_config *config);

/**
 * Listens, and gives an SVCXPRT that `svc_run` serves, in place of `svctcp_create`. Pass it to
 * `svc_reg` with no netconfig. As on TCP, procedures get an SVCXPRT for each connection. On failure
 * it gives NULL, and sets `errno` and the text of
 * `nfsrdma_host_last_error`.
 */
struct __rpc_svcxprt *nfsrdma_host_svc_create(const char *host,
                                              uint16_t port,
                                              const struct nfsrdma_host_config *config);

#ifdef __cplusplus
}
#endif

#endif /* NFSRDMA_HOST_H */
