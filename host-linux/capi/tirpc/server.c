/* libtirpc SVCXPRTs on an endpoint: one that listens, and one for each connection, as on TCP.
 *
 * Only the listener's descriptor is polled. The listener takes each event, and has libtirpc serve a call
 * on the SVCXPRT of its connection, where libtirpc keeps that client's RPCSEC_GSS context. */
#define _GNU_SOURCE
#include "common.h"

#include <err.h>
#include <poll.h>
#include <rpc/svc_mt.h>
#include <search.h>
#include <sys/stat.h>
#include <unistd.h>

struct transport {
    SVCXPRT handle;
    /* libtirpc keeps the authenticator here. */
    SVCXPRT_EXT extension;
    struct server *server;
    nfsrdma_host_connection connection;
    /* That of a connection's socket. */
    ino_t inode;
    /* A procedure may destroy a transport that is in use, which then is freed afterwards. */
    unsigned users;
    bool_t destroyed;
};

struct server {
    struct transport listener;
    nfsrdma_host_endpoint *endpoint;
    /* The connections' transports, as a tsearch tree. */
    void *connections;
    /* The latest call, and a cursor at its arguments. `caller` is set until it is answered. */
    nfsrdma_host_event call;
    XDR arguments;
    struct transport *caller;
    bool_t broken;
    char *buffer;
    u_int capacity;
};

static int compare(const void *one, const void *other)
{
    nfsrdma_host_connection a = ((const struct transport *)one)->connection;
    nfsrdma_host_connection b = ((const struct transport *)other)->connection;
    return (a > b) - (a < b);
}

static ino_t inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

static struct server *server_of(SVCXPRT *handle)
{
    return ((struct transport *)handle->xp_p1)->server;
}

/* The transport of the call that waits for a reply, if that is `handle`. The listener's handle stands
 * for any, since a program may have kept that one. */
static SVCXPRT *waiting_on(SVCXPRT *handle)
{
    struct server *server = server_of(handle);
    bool_t matches = handle->xp_p1 == server->caller || handle == &server->listener.handle;
    return server->caller && matches ? &server->caller->handle : NULL;
}

static bool_t reply(SVCXPRT *handle, struct rpc_msg *message)
{
    struct server *server = server_of(handle);
    handle = waiting_on(handle);
    if (!handle) {
        nfsrdma_host__set_error("no call waits for a reply");
        return FALSE;
    }

    /* The results go through the authenticator, so the header is encoded without them. */
    struct rpc_msg header = *message;
    bool_t has_results = header.rm_reply.rp_stat == MSG_ACCEPTED && header.acpted_rply.ar_stat == SUCCESS;
    header.rm_xid = server->call.xid;
    if (header.rm_reply.rp_stat == MSG_ACCEPTED && !header.acpted_rply.ar_verf.oa_length)
        header.acpted_rply.ar_verf = handle->xp_verf;
    if (has_results)
        header.acpted_rply.ar_results.proc = code_nothing;
    XDR xdr;
    xdrmem_create(&xdr, server->buffer, server->capacity, XDR_ENCODE);
    if (!xdr_replymsg(&xdr, &header) ||
        (has_results && !SVCAUTH_WRAP(&SVC_XP_AUTH(handle), &xdr, message->acpted_rply.ar_results.proc,
                                      message->acpted_rply.ar_results.where))) {
        nfsrdma_host__set_error("the results are invalid, or the reply is longer than max_message");
        return FALSE;
    }
    server->caller = NULL;
    return nfsrdma_host_reply(server->endpoint, server->call.connection, server->buffer,
                              XDR_GETPOS(&xdr)) == NFSRDMA_HOST_OK;
}

/* A procedure may choose not to reply, but only a reply gives the client its credit back. */
static void finish_call(struct server *server)
{
    struct rpc_msg failure = {.rm_direction = REPLY};
    failure.rm_reply.rp_stat = MSG_ACCEPTED;
    failure.acpted_rply.ar_stat = SYSTEM_ERR;
    if (server->caller)
        reply(&server->caller->handle, &failure);
}

static bool_t get_arguments(SVCXPRT *handle, xdrproc_t decode, void *arguments)
{
    handle = waiting_on(handle);
    return handle && SVCAUTH_UNWRAP(&SVC_XP_AUTH(handle), &server_of(handle)->arguments, decode, arguments);
}

static bool_t free_arguments(SVCXPRT *handle, xdrproc_t decode, void *arguments)
{
    (void)handle;
    return free_decoded(decode, arguments);
}

static bool_t control(SVCXPRT *handle, const u_int request, void *value)
{
    if (request != SVCGET_CONNMAXREC || !value)
        return FALSE;
    *(int *)value = (int)server_of(handle)->capacity;
    return TRUE;
}

static enum xprt_stat status(SVCXPRT *handle)
{
    struct server *server = server_of(handle);
    return server->broken && handle == &server->listener.handle ? XPRT_DIED : XPRT_IDLE;
}

static void free_if_unused(struct transport *transport)
{
    if (!transport->destroyed || transport->users)
        return;
    SVCAUTH *authenticator = &SVC_XP_AUTH(&transport->handle);
    if (authenticator->svc_ah_ops && authenticator->svc_ah_private)
        SVCAUTH_DESTROY(authenticator);
    /* A listener is the start of its server. */
    free(transport);
}

static bool_t receive_call(SVCXPRT *handle, struct rpc_msg *message)
{
    struct server *server = server_of(handle);
    if (!waiting_on(handle))
        return FALSE;
    read_message(&server->arguments, &server->call);
    return xdr_callmsg(&server->arguments, message);
}

/* Closes a connection's socket, unless closefrom has, and its number is now another file's. */
static void drop_connection(void *connection)
{
    struct transport *transport = connection;
    xprt_unregister(&transport->handle);
    if (inode_of(transport->handle.xp_fd) == transport->inode)
        close(transport->handle.xp_fd);
    if (transport->server->caller == transport)
        transport->server->caller = NULL;
    transport->destroyed = TRUE;
    free_if_unused(transport);
}

static void destroy_connection(SVCXPRT *handle)
{
    struct transport *transport = handle->xp_p1;
    if (transport->destroyed)
        return;
    nfsrdma_host_disconnect(transport->server->endpoint, transport->connection);
    tdelete(transport, &transport->server->connections, compare);
    drop_connection(transport);
}

static const struct xp_ops2 more_operations = {.xp_control = control};

static void initialise(struct transport *transport, struct server *server, const struct xp_ops *operations)
{
    SVCXPRT *handle = &transport->handle;
    transport->server = server;
    *handle = (SVCXPRT){
        .xp_ops = operations,
        .xp_ops2 = &more_operations,
        .xp_rtaddr = {.maxlen = sizeof handle->xp_raddr, .buf = &handle->xp_raddr},
        .xp_p1 = transport,
        .xp_p3 = &transport->extension,
    };
}

static void set_caller(SVCXPRT *handle, const nfsrdma_host_event *call)
{
    memcpy(&handle->xp_raddr, call->peer, call->peer_length);
    handle->xp_addrlen = (int)call->peer_length;
    handle->xp_rtaddr.len = (u_int)call->peer_length;
}

/* libtirpc serves only a registered transport, but an unconnected socket would wake every poll. */
static void register_unpolled(SVCXPRT *handle)
{
    xprt_register(handle);
    for (int nth = 0; nth < svc_max_pollfd; nth++)
        if (svc_pollfd[nth].fd == handle->xp_fd)
            svc_pollfd[nth].fd = -1;
    if (handle->xp_fd < FD_SETSIZE)
        FD_CLR(handle->xp_fd, &svc_fdset);
}

/* Servers choose their transfer sizes by the socket's type and by the netid, so both are TCP's. A Unix
 * socket would not do, because its peer's credentials would make the client look local. */
static struct transport *add_connection(struct server *server)
{
    static const struct xp_ops operations = {
        .xp_recv = receive_call,
        .xp_stat = status,
        .xp_getargs = get_arguments,
        .xp_reply = reply,
        .xp_freeargs = free_arguments,
        .xp_destroy = destroy_connection,
    };
    int family = server->call.peer->sa_family;
    int fd = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct transport *transport = fd < 0 ? NULL : calloc(1, sizeof *transport);
    if (transport)
        transport->connection = server->call.connection;
    if (!transport || !tsearch(transport, &server->connections, compare)) {
        warn("an RDMA client is disconnected");
        nfsrdma_host_disconnect(server->endpoint, server->call.connection);
        free(transport);
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    initialise(transport, server, &operations);
    transport->inode = inode_of(fd);
    transport->handle.xp_fd = fd;
    transport->handle.xp_netid = family == AF_INET6 ? "tcp6" : "tcp";
    set_caller(&transport->handle, &server->call);
    register_unpolled(&transport->handle);
    return transport;
}

static void serve(struct server *server, struct transport *caller)
{
    set_caller(&server->listener.handle, &server->call);
    server->caller = caller;
    server->listener.users++;
    caller->users++;
    svc_getreq_common(caller->handle.xp_fd);
    finish_call(server);
    caller->users--;
    server->listener.users--;
    free_if_unused(caller);
    free_if_unused(&server->listener);
}

/* Takes one event. The descriptor stays readable if there are more, so other transports get a turn. */
static bool_t receive_event(SVCXPRT *handle, struct rpc_msg *message)
{
    struct server *server = server_of(handle);
    (void)message;
    finish_call(server);
    nfsrdma_host_result result = nfsrdma_host_next_event(server->endpoint, &server->call);
    if (result < 0) {
        /* svc_run cannot return an error, so print it. */
        warnx("the RDMA transport stops: %s", nfsrdma_host_last_error());
        server->broken = TRUE;
    }
    if (result != NFSRDMA_HOST_OK)
        return FALSE;

    struct transport key = {.connection = server->call.connection};
    struct transport **found = tfind(&key, &server->connections, compare);
    if (server->call.kind == NFSRDMA_HOST_EVENT_CALL) {
        struct transport *caller = found ? *found : add_connection(server);
        if (caller)
            serve(server, caller);
    } else if (server->call.kind == NFSRDMA_HOST_EVENT_ENDED && found) {
        destroy_connection(&(*found)->handle);
    }
    return FALSE;
}

static void destroy_listener(SVCXPRT *handle)
{
    struct server *server = server_of(handle);
    finish_call(server);
    xprt_unregister(handle);
    tdestroy(server->connections, drop_connection);
    nfsrdma_host_close(server->endpoint);
    free(server->buffer);
    server->listener.destroyed = TRUE;
    free_if_unused(&server->listener);
}

SVCXPRT *nfsrdma_host_svc_create(const char *host, uint16_t port, const nfsrdma_host_config *config)
{
    static const struct xp_ops operations = {
        .xp_recv = receive_event,
        .xp_stat = status,
        .xp_getargs = get_arguments,
        .xp_reply = reply,
        .xp_freeargs = free_arguments,
        .xp_destroy = destroy_listener,
    };
    nfsrdma_host_endpoint *endpoint;
    nfsrdma_host_result result = nfsrdma_host_listen(host, port, config, &endpoint);
    if (result != NFSRDMA_HOST_OK) {
        errno = errno_for(result);
        return NULL;
    }
    bool_t asks = config && config->flags & NFSRDMA_HOST_ASK;
    struct server *server = calloc(1, sizeof *server);
    char *buffer = malloc(max_message(config));
    if (!server || !buffer || asks) {
        free(server);
        free(buffer);
        nfsrdma_host_close(endpoint);
        nfsrdma_host__set_error(asks ? "invalid flags: an SVCXPRT cannot ask whom to accept" : "out of memory");
        errno = asks ? EINVAL : ENOMEM;
        return NULL;
    }

    SVCXPRT *handle = &server->listener.handle;
    server->endpoint = endpoint;
    server->call.size = sizeof server->call;
    server->buffer = buffer;
    server->capacity = max_message(config);
    initialise(&server->listener, server, &operations);
    handle->xp_port = port;
    handle->xp_netid = strchr(host, ':') ? "rdma6" : "rdma";
    nfsrdma_host_fd(endpoint, &handle->xp_fd);
    xprt_register(handle);
    return handle;
}
