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
 *           for, so take events in one thread.
 * Fork:     An endpoint has a progress thread that answers its peers while you are busy. So create
 *           it after any fork, or with NFSRDMA_HOST_NO_THREAD. That thread blocks every signal but
 *           those that a fault raises, such as SIGSEGV and SIGBUS.
 *
 * Generated from host-linux/capi/src by cbindgen.
 */

#ifndef NFSRDMA_HOST_H
#define NFSRDMA_HOST_H

#include <stddef.h>
#include <stdint.h>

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
 * Sharing takes a thread, so a forked child cannot go on with the endpoint.
 */
#define NFSRDMA_HOST_SHARE 4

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
   * Something else has the UDP port or the RDMA port.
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
 * A server with its clients, or a client with its one connection.
 */
typedef struct nfsrdma_host_endpoint nfsrdma_host_endpoint;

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
   * Any of `NFSRDMA_HOST_NO_THREAD`, `NFSRDMA_HOST_NO_OFFLOAD` and `NFSRDMA_HOST_SHARE`, or 0.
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
   * For a server: the most connections at once, up to 65536. The default is 256.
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
   * is `max_message`, which allows four.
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
} nfsrdma_host_config;

/**
 * Names a connection. It is never 0, and never used for another.
 */
typedef uint64_t nfsrdma_host_connection;

/**
 * An event. Its pointers are valid until `nfsrdma_host_next_event` or `nfsrdma_host_close` is
 * next called on the endpoint. Fields that do not apply are 0.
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
 * Makes a server, which accepts every allowed client. `host` is a name or a numeric address:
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
 * Ends a connection at once, and drops what it has outstanding. No event for it follows.
 */
nfsrdma_host_result nfsrdma_host_disconnect(struct nfsrdma_host_endpoint *endpoint,
                                            nfsrdma_host_connection connection);

/**
 * Delivers the replies that it has taken, disconnects every peer, and frees the endpoint and its
 * descriptor. It waits two seconds at most.
 */
nfsrdma_host_result nfsrdma_host_close(struct nfsrdma_host_endpoint *endpoint);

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
 * `svc_reg` with no netconfig. On failure it gives NULL, and sets `errno` and the text of
 * `nfsrdma_host_last_error`.
 */
struct __rpc_svcxprt *nfsrdma_host_svc_create(const char *host,
                                              uint16_t port,
                                              const struct nfsrdma_host_config *config);

#ifdef __cplusplus
}
#endif

#endif /* NFSRDMA_HOST_H */
