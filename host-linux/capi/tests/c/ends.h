/* The ends of a connection in the plain interface, and their events. */
#include "check.h"

struct end {
    nfsrdma_host_endpoint *endpoint;
    nfsrdma_host_connection connection;
};

static const char *address;
static uint32_t words[NFSRDMA_HOST_DEFAULT_MAX_MESSAGE / 4 + 1];

static inline int readable(struct end end, int timeout_ms)
{
    struct pollfd watched = {.events = POLLIN};
    OK(nfsrdma_host_fd(end.endpoint, &watched.fd));
    return poll(&watched, 1, timeout_ms) == 1;
}

/* The next event, which only the descriptor may announce. */
static inline nfsrdma_host_event next(struct end end)
{
    nfsrdma_host_event event = {.size = sizeof event};
    nfsrdma_host_result result;
    double start = seconds();
    do {
        CHECK(readable(end, 10000) && seconds() < start + 10);
    } while ((result = nfsrdma_host_next_event(end.endpoint, &event)) == NFSRDMA_HOST_AGAIN);
    OK(result);
    return event;
}

static nfsrdma_host_event event;
#define EXPECT(end, name, outcome) \
    CHECK((event = next(end)).kind == NFSRDMA_HOST_EVENT_##name && event.result == NFSRDMA_HOST_##outcome)

static inline nfsrdma_host_result call(struct end end, uint32_t xid, size_t length)
{
    uint32_t header[10] = {htonl(xid), 0, htonl(2), htonl(PROGRAM), htonl(3), htonl(4)};
    memcpy(words, header, sizeof header);
    return nfsrdma_host_call(end.endpoint, end.connection, words, length);
}

static inline nfsrdma_host_result reply(struct end end, uint32_t xid, uint32_t status, size_t length)
{
    uint32_t header[7] = {htonl(xid), htonl(1), 0, 0, 0, htonl(status), xid};
    memcpy(words, header, sizeof header);
    return nfsrdma_host_reply(end.endpoint, end.connection, words, length);
}

static inline struct end listen_with(const nfsrdma_host_config *config)
{
    struct end end = {0};
    OK(nfsrdma_host_listen(address, PORT, config, &end.endpoint));
    return end;
}

static inline struct end connect_with(const nfsrdma_host_config *config)
{
    struct end end;
    OK(nfsrdma_host_connect(address, PORT, config, &end.endpoint, &end.connection));
    return end;
}

/* Both are connected, and the first reply has granted the credits. */
static inline void meet(struct end *server, struct end client)
{
    EXPECT(client, CONNECTED, OK);
    EXPECT(*server, CONNECTED, OK);
    server->connection = event.connection;
    OK(call(client, 1, 40));
    EXPECT(*server, CALL, OK);
    CHECK(event.xid == 1 && event.program == PROGRAM && event.version == 3 && event.procedure == 4);
    CHECK(event.length == 40 && event.header_length == 40 && event.peer->sa_family == AF_INET);
    CHECK(call(client, 2, 40) == NFSRDMA_HOST_AGAIN);
    OK(reply(*server, 1, 0, 24));
    while ((event = next(client)).kind == NFSRDMA_HOST_EVENT_WRITABLE)
        CHECK(call(client, 2, 40) == NFSRDMA_HOST_AGAIN);
    CHECK(event.kind == NFSRDMA_HOST_EVENT_REPLY && event.xid == 1);
    EXPECT(client, WRITABLE, OK);
}
