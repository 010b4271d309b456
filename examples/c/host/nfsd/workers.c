/*
 * An NFSv3 server of real files, with a pool of workers. It has no access control.
 *
 *     cc workers.c files.c procedures.c mount.c $(pkg-config --cflags --libs nfsrdma-host libtirpc) -o nfsd
 *     ./nfsd [-d] ADDRESS DIRECTORY
 *
 * The main thread takes calls. A worker writes a WRITE's data to the file from where RDMA put it, and
 * reads a READ's data into the registered memory from which it is sent.
 */
#include "nfsd.h"

#include <err.h>
#include <nfsrdma_host.h>
#include <poll.h>
#include <pthread.h>
#include <rpc/rpc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <syslog.h>
#include <unistd.h>

enum { WORKERS = 4, REPLY_HEADER = 24 };

static nfsrdma_host_endpoint *server;
/* Each call goes to a worker as one write, which is atomic. */
static int queue[2];

static void answer(const nfsrdma_host_event *call)
{
    uint8_t *message = (uint8_t *)call->message, *reply;
    struct xdr arguments = {message + call->header_length, message + call->length, false};
    size_t size = REPLY_HEADER + results_limit(call->procedure, arguments);
    if (nfsrdma_host_buffer(server, call->connection, size, (void **)&reply)) {
        /* The client has gone, or memory is short. A call must not keep its credit. */
        nfsrdma_host_refuse(server, call->connection, call->xid);
        return;
    }

    struct xdr header = {reply, reply + REPLY_HEADER, false}, results = {header.end, reply + size, false};
    enum outcome outcome = call->program != NFS           ? NO_PROGRAM
                           : call->version != NFS_VERSION ? NO_VERSION
                                                          : run_procedure(call->procedure, &arguments, &results);
    if (outcome == NO_VERSION)
        put64(&results, (uint64_t)NFS_VERSION << 32 | NFS_VERSION);
    const uint32_t words[] = {call->xid, REPLY, MSG_ACCEPTED, AUTH_NONE, 0, outcome};
    for (int nth = 0; nth < REPLY_HEADER / 4; nth++)
        put32(&header, words[nth]);
    if (nfsrdma_host_send(server, call->connection, reply, results.at - reply))
        syslog(LOG_NOTICE, "cannot reply: %s", nfsrdma_host_last_error());
}

static void *work(void *unused)
{
    nfsrdma_host_event call;
    while (read(queue[0], &call, sizeof call) == sizeof call) {
        answer(&call);
        nfsrdma_host_release(call.message);
    }
    return unused;
}

/* Gives calls to the workers until one of these signals comes. */
static bool take_calls(const sigset_t *stop)
{
    struct pollfd watched[] = {{.events = POLLIN}, {.fd = signalfd(-1, stop, 0), .events = POLLIN}};
    nfsrdma_host_result result = nfsrdma_host_fd(server, &watched[0].fd);
    while (result >= 0 && poll(watched, 2, -1) > 0 && !watched[1].revents) {
        nfsrdma_host_event event = {.size = sizeof event};
        result = nfsrdma_host_next_event(server, &event);
        if (result == NFSRDMA_HOST_OK && event.kind == NFSRDMA_HOST_EVENT_CALL &&
            !(result = nfsrdma_host_keep(server, event.message)) && write(queue[1], &event, sizeof event) < 0)
            err(1, "cannot queue a call");
    }
    if (result < 0)
        syslog(LOG_ERR, "%s", nfsrdma_host_last_error());
    return result >= 0;
}

static void *serve_mount(void *unused)
{
    svc_run();
    return unused;
}

static void log_line(void *context, int priority, const char *text)
{
    (void)context;
    syslog(priority, "%s", text);
}

int main(int argc, char **argv)
{
    bool detaches = argc > 1 && !strcmp(argv[1], "-d");
    if (argc != 3 + detaches)
        errx(2, "usage: nfsd [-d] ADDRESS DIRECTORY");
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGINT);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
    openlog("nfsd", LOG_PERROR, LOG_DAEMON);
    setlogmask(LOG_UPTO(LOG_INFO));
    nfsrdma_host_set_log(log_line, NULL);

    export_directory(argv[argc - 1]);
    offer_mount(argv[argc - 2]);
    if (nfsrdma_host_listen(argv[argc - 2], RDMA_PORT, NULL, &server))
        errx(1, "%s", nfsrdma_host_last_error());
    fputs("listening\n", stderr);
    if ((detaches && daemon(0, 0)) || pipe(queue))
        err(1, "cannot start");

    pthread_t workers[WORKERS], mounts;
    for (int nth = 0; nth <= WORKERS; nth++)
        if (nth < WORKERS ? pthread_create(&workers[nth], NULL, work, NULL)
                          : pthread_create(&mounts, NULL, serve_mount, NULL) || pthread_detach(mounts))
            errx(1, "cannot start a thread");
    bool succeeded = take_calls(&stop);
    close(queue[1]);
    for (int nth = 0; nth < WORKERS; nth++)
        pthread_join(workers[nth], NULL);
    return nfsrdma_host_close(server) || !succeeded;
}
