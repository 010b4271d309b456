/* Messages that are not copied, and the settings and queries that a real server needs. */
#include "ends.h"

#include <sys/uio.h>
#include <syslog.h>

enum { DATA = 1 << 20 };

static uint8_t sent[DATA], received[16][DATA];

/* The argument and the result are each one opaque. */
static void plan(void *context, const nfsrdma_host_procedure *procedure, const uint8_t *arguments,
                 size_t length, nfsrdma_host_plan *out)
{
    (void)arguments;
    CHECK(context == sent && procedure->program == PROGRAM);
    CHECK(nfsrdma_host_release(sent) == NFSRDMA_HOST_ERR_IN_USE);
    out->max_results = 4 + DATA;
    out->result = DATA;
    if (length)
        out->argument = 0;
}

static uint32_t result(void *context, const nfsrdma_host_procedure *procedure, const uint8_t *results,
                       size_t length, uint32_t nth)
{
    (void)context, (void)procedure, (void)results;
    return nth == 0 && length ? 0 : UINT32_MAX;
}

static const nfsrdma_host_binding bulk = {.size = sizeof bulk, .context = sent, .plan = plan, .result = result};

static nfsrdma_host_info query(struct end end)
{
    nfsrdma_host_info info = {.size = sizeof info};
    OK(nfsrdma_host_query(end.endpoint, end.connection, &info));
    return info;
}

static void call_direct(struct end client, uint32_t xid, size_t length)
{
    uint32_t head[11] = {htonl(xid), 0, htonl(2), htonl(PROGRAM), htonl(3), htonl(4), [10] = htonl(length)};
    nfsrdma_host_direct direct = {.size = sizeof direct, .argument_position = sizeof head, .argument = sent,
                                  .argument_length = length, .result = received[xid], .result_size = DATA};
    OK(nfsrdma_host_call_direct(client.endpoint, client.connection, head, sizeof head, &direct));
}

/* Replies with `sent`, whose first byte is the XID. */
static void reply_in_place(struct end server, uint32_t xid)
{
    uint32_t head[7] = {htonl(xid), htonl(1), [6] = htonl(DATA)};
    uint8_t *buffer;
    OK(nfsrdma_host_buffer(server.endpoint, server.connection, sizeof head + DATA, (void **)&buffer));
    memcpy(mempcpy(buffer, head, sizeof head), sent, DATA);
    buffer[sizeof head] = xid;
    OK(nfsrdma_host_send(server.endpoint, server.connection, buffer, sizeof head + DATA));
    CHECK(nfsrdma_host_release(buffer) < 0);
}

static void sixteen_reads_land_in_the_callers_buffers(void)
{
    struct end server = listen_with(CONFIG(.binding = &bulk, .chunk_memory = 24 << 20));
    struct end client = connect_with(CONFIG(.binding = &bulk));
    meet(&server, client);
    for (uint32_t xid = 0; xid < 16; xid++) {
        call_direct(client, xid, xid ? 0 : DATA - 1);
        EXPECT(server, CALL, OK);
        CHECK(xid || (event.length == 44 + DATA && !memcmp(event.message + 44, sent, DATA - 1)));
    }
    for (uint32_t xid = 16; xid--;) {
        reply_in_place(server, xid);
        EXPECT(client, REPLY, OK);
        CHECK(event.xid == xid && event.length == 28 && event.placed_position == 28 && event.placed_length == DATA);
        CHECK(received[xid][0] == xid && !memcmp(received[xid] + 1, sent + 1, DATA - 1));
    }
    nfsrdma_host_info info = query(client);
    CHECK(info.credits == 32 && info.inline_send == 4096 && info.mtu == 4096 && info.packets_sent > 256);
    CHECK(info.calls_sent == 17 && info.read_chunks == 1 && info.write_chunks >= 16);
    CHECK(info.bytes_copied < 10000 && query(server).bytes_copied < 10000);

    /* A cancelled call's memory is out of the server's reach. */
    memset(received[3], 0, DATA);
    call_direct(client, 3, 0);
    EXPECT(server, CALL, OK);
    OK(nfsrdma_host_cancel(client.endpoint, client.connection, 3));
    reply_in_place(server, 3);
    EXPECT(client, ENDED, ERR_LOST);
    CHECK(!memcmp(received[3], received[3] + 1, DATA - 1));
    OK(nfsrdma_host_close(client.endpoint));
    OK(nfsrdma_host_close(server.endpoint));
}

static void messages_are_gathered_kept_and_refused(void)
{
    struct end server = listen_with(NULL), client = connect_with(NULL);
    meet(&server, client);
    const uint8_t *kept[40];
    for (uint32_t xid = 0; xid < 40; xid++) {
        uint32_t head[10] = {htonl(xid), 0, htonl(2), htonl(PROGRAM)}, answer[6] = {htonl(xid), htonl(1)};
        struct iovec call[] = {{head, 2}, {(char *)head + 2, 38}, {NULL, 0}, {sent + xid, xid % 2 ? 8 : DATA - 40}};
        OK(nfsrdma_host_callv(client.endpoint, client.connection, call, 4));
        EXPECT(server, CALL, OK);
        OK(nfsrdma_host_keep(server.endpoint, kept[xid] = event.message));
        OK(nfsrdma_host_replyv(server.endpoint, server.connection, (struct iovec[]){{answer, 24}, {sent, 8000}}, 2));
        EXPECT(client, REPLY, OK);
        CHECK(event.length == 8024 && !memcmp(event.message + 24, sent, 8000));
    }
    CHECK(nfsrdma_host_keep(server.endpoint, sent) < 0);

    char text[1024];
    OK(call(client, 99, 40));
    EXPECT(server, CALL, OK);
    /* At first it waits for the call's ACK. */
    double start = seconds();
    do {
        OK(nfsrdma_host_explain(client.endpoint, client.connection, text, sizeof text));
        CHECK(*text && seconds() < start + 10);
    } while (!strstr(text, "repl"));
    OK(nfsrdma_host_refuse(server.endpoint, server.connection, 99));
    EXPECT(client, FAILED, ERR_TOO_LARGE);
    OK(nfsrdma_host_close(client.endpoint));
    OK(nfsrdma_host_close(server.endpoint));
    for (uint32_t xid = 0; xid < 40; xid++) {
        CHECK(!memcmp(kept[xid] + 40, sent + xid, xid % 2 ? 8 : DATA - 40));
        OK(nfsrdma_host_release(kept[xid]));
    }
    CHECK(nfsrdma_host_release(kept[39]) < 0);
}

static void server_decides_on_each_of_a_clients_connections(void)
{
    struct end server = listen_with(CONFIG(.flags = NFSRDMA_HOST_ASK)), client;
    OK(nfsrdma_host_client(address, NULL, &client.endpoint));
    for (int nth = 0; nth < 3; nth++) {
        OK(nfsrdma_host_add_connection(client.endpoint, address, PORT, &client.connection));
        EXPECT(server, REQUEST, OK);
        CHECK(event.peer->sa_family == AF_INET);
        if (nth == 1) {
            OK(nfsrdma_host_reject(server.endpoint, event.connection));
            EXPECT(client, ENDED, ERR_REJECTED);
        } else {
            OK(nfsrdma_host_accept(server.endpoint, event.connection));
            meet(&server, client);
            CHECK(nfsrdma_host_accept(server.endpoint, server.connection) < 0);
        }
        CHECK(event.connection == client.connection);
    }
    OK(nfsrdma_host_close(client.endpoint));
    OK(nfsrdma_host_close(server.endpoint));
}

static void record(void *lines, int priority, const char *text)
{
    CHECK(priority <= LOG_DEBUG && !strchr(text, '\n'));
    *(int *)lines += strstr(text, "127.77.0.9") != NULL;
}

static void log_names_a_rejected_client(void)
{
    int lines = 0;
    OK(nfsrdma_host_set_log(record, &lines));
    struct end server = listen_with(CONFIG(.allow = "127.9.9.9"));
    struct end client = connect_with(CONFIG(.bind = "127.77.0.9"));
    EXPECT(client, ENDED, ERR_REJECTED);
    OK(nfsrdma_host_close(client.endpoint));
    OK(nfsrdma_host_close(server.endpoint));
    OK(nfsrdma_host_set_log(NULL, NULL));
    CHECK(lines > 0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    address = argv[1];
    for (size_t i = 0; i < DATA; i++)
        sent[i] = i % 251;
    sixteen_reads_land_in_the_callers_buffers();
    messages_are_gathered_kept_and_refused();
    server_decides_on_each_of_a_clients_connections();
    log_names_a_rejected_client();
    return 0;
}
