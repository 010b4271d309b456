/* What daemons do after they have made their transports: fork, and close every descriptor. */
#include "ends.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* Waits for children and orphans, which must all succeed. */
static void reap(int count)
{
    for (int status; count--;)
        CHECK(wait(&status) > 0 && status == 0);
}

/* Returns in a child whose parent exits at once. */
static void detach(void)
{
    CHECK(daemon(1, 1) == 0);
    alarm(30);
}

static void answer_one_client(struct end server)
{
    EXPECT(server, CONNECTED, OK);
    server.connection = event.connection;
    EXPECT(server, CALL, OK);
    OK(reply(server, event.xid, 0, 100000));
    EXPECT(server, ENDED, ERR_DISCONNECTED);
}

static void call_once(struct end client)
{
    while (call(client, 1, 100000) == NFSRDMA_HOST_AGAIN)
        CHECK(next(client).result == NFSRDMA_HOST_OK);
    while ((event = next(client)).kind == NFSRDMA_HOST_EVENT_WRITABLE)
        ;
    CHECK(event.kind == NFSRDMA_HOST_EVENT_REPLY && event.length == 100000);
    OK(nfsrdma_host_close(client.endpoint));
}

static void server_goes_on_after_daemon(uint32_t flags)
{
    int ready[2];
    CHECK(!pipe(ready));
    if (!fork()) {
        struct end server = listen_with(CONFIG(.flags = flags));
        detach();
        /* A daemon only polls, and the descriptor has to wake it for the takeover. */
        if (!flags) {
            CHECK(readable(server, 10000));
            CHECK(nfsrdma_host_next_event(server.endpoint, &(nfsrdma_host_event){.size = sizeof event}) >= 0);
        }
        CHECK(write(ready[1], "", 1) == 1);
        answer_one_client(server);
        OK(nfsrdma_host_close(server.endpoint));
        _exit(0);
    }
    CHECK(read(ready[0], &(char){0}, 1) == 1 && !close(ready[0]) && !close(ready[1]));
    struct end client = connect_with(NULL);
    EXPECT(client, CONNECTED, OK);
    call_once(client);
    reap(2);
}

static void client_goes_on_after_daemon(void)
{
    int ready[2];
    CHECK(!pipe(ready));
    if (!fork()) {
        CHECK(read(ready[0], &(char){0}, 1) == 1);
        struct end client = connect_with(NULL);
        EXPECT(client, CONNECTED, OK);
        detach();
        call_once(client);
        _exit(0);
    }
    struct end server = listen_with(NULL);
    CHECK(write(ready[1], "", 1) == 1 && !close(ready[0]) && !close(ready[1]));
    while ((event = next(server)).kind != NFSRDMA_HOST_EVENT_CALL)
        ;
    server.connection = event.connection;
    OK(reply(server, 1, 0, 100000));
    reap(2);
    OK(nfsrdma_host_close(server.endpoint));
}

static void short_lived_children_harm_nothing(void)
{
    struct end server = listen_with(NULL), client = connect_with(NULL);
    meet(&server, client);
    for (int nth = 0; nth < 20; nth++) {
        OK(call(client, 2, 500000));
        if (!fork()) {
            alarm(30);
            if (nth == 0)
                FAILS(call(client, 3, 40), STALE, "parent");
            if (nth % 2) {
                CHECK(nfsrdma_host_next_event(server.endpoint, &event) == NFSRDMA_HOST_AGAIN);
                OK(nfsrdma_host_close(client.endpoint));
                OK(nfsrdma_host_close(server.endpoint));
            }
            _exit(0);
        }
        reap(1);
        EXPECT(server, CALL, OK);
        OK(reply(server, 2, 0, 500000));
        EXPECT(client, REPLY, OK);
    }
    OK(nfsrdma_host_close(client.endpoint));
    OK(nfsrdma_host_close(server.endpoint));
}

/* The numbers that were the library's are other files' by the time that it is closed. */
static void close_after_closefrom(uint32_t flags, int forks)
{
    enum { FILES = 40 };
    if (!fork()) {
        alarm(30);
        struct end server = listen_with(CONFIG(.flags = flags));
        if (forks)
            detach();
        int pipes[FILES][2];
        closefrom(3);
        for (int nth = 0; nth < FILES; nth++)
            CHECK(!pipe2(pipes[nth], O_NONBLOCK) && write(pipes[nth][1], "12345678", 8) == 8);
        double start = seconds();
        OK(nfsrdma_host_close(server.endpoint));
        CHECK(seconds() < start + 5);
        for (int nth = 0; nth < FILES; nth++)
            CHECK(read(pipes[nth][0], words, 100) == 8 && !close(pipes[nth][0]) && !close(pipes[nth][1]));
        _exit(0);
    }
    reap(1 + forks);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2 && !prctl(PR_SET_CHILD_SUBREAPER, 1));
    address = argv[1];
    for (uint32_t flags = 0; flags <= NFSRDMA_HOST_NO_THREAD; flags++) {
        server_goes_on_after_daemon(flags);
        close_after_closefrom(flags, 0);
        close_after_closefrom(flags, 1);
    }
    client_goes_on_after_daemon();
    short_lived_children_harm_nothing();
    return 0;
}
