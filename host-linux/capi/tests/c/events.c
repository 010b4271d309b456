/* The plain interface, with both ends in one process. */
#include "ends.h"

#include <signal.h>

static void calls_end_in_replies_refusals_and_failures(void)
{
    struct end server = listen_with(CONFIG(.back_credits = 1, .allow = "::1, 127.0.0.0/8"));
    struct end client = connect_with(CONFIG(.back_credits = 1, .max_results = 100));
    meet(&server, client);
    CHECK(call(client, 2, sizeof words) == NFSRDMA_HOST_ERR_TOO_LARGE);
    for (uint32_t xid = 2; xid <= 4; xid++) {
        OK(call(client, xid, 40));
        EXPECT(server, CALL, OK);
    }
    FAILS(call(client, 2, 40), INVALID, "XID");
    OK(reply(server, 3, 3 /* PROC_UNAVAIL */, 24));
    FAILS(reply(server, 3, 0, 24), INVALID, "XID");
    EXPECT(client, REPLY, ERR_REFUSED);
    CHECK(event.xid == 3 && strstr(event.text, "no such procedure"));
    FAILS(reply(server, 2, 0, 8192), TOO_LARGE, "too large");
    EXPECT(client, FAILED, ERR_TOO_LARGE);
    CHECK(event.xid == 2 && !event.message);

    /* A call that is cut short is answered by the library. */
    OK(call(client, 5, 16));
    for (int i = 0; i < 1000 && readable(server, 300); i++)
        CHECK(nfsrdma_host_next_event(server.endpoint, &event) == NFSRDMA_HOST_AGAIN);
    EXPECT(client, REPLY, ERR_REFUSED);
    OK(call(server, 6, 40));
    EXPECT(client, CALL, OK);
    OK(reply(client, 6, 0, 24));
    EXPECT(server, REPLY, OK);

    OK(nfsrdma_host_disconnect(server.endpoint, server.connection));
    EXPECT(client, FAILED, ERR_LOST);
    CHECK(event.xid == 4);
    EXPECT(client, ENDED, ERR_DISCONNECTED);
    FAILS(call(client, 7, 40), STALE, "connection");
    OK(nfsrdma_host_close(client.endpoint));
    OK(nfsrdma_host_close(server.endpoint));
}

static void replies_wait_for_room_and_outlast_close(void)
{
    enum { CALLS = 16, LENGTH = 200000 };
    /* The server has room for five such replies at a time. */
    struct end server = listen_with(CONFIG(.max_message = LENGTH + 24, .chunk_memory = 1 << 20));
    struct end client = connect_with(CONFIG(.max_results = LENGTH));
    meet(&server, client);
    for (uint32_t xid = 0; xid < CALLS; xid++) {
        OK(call(client, xid, 40));
        EXPECT(server, CALL, OK);
    }
    for (uint32_t xid = 0; xid < CALLS; xid++)
        OK(reply(server, xid, 0, LENGTH));
    OK(nfsrdma_host_close(server.endpoint));
    uint32_t seen = 0;
    for (int i = 0; i < CALLS; i++) {
        EXPECT(client, REPLY, OK);
        CHECK(event.length == LENGTH && !memcmp(event.message + 24, &event.xid, 4));
        seen |= 1u << event.xid;
    }
    CHECK(seen == (1u << CALLS) - 1);
    EXPECT(client, ENDED, ERR_DISCONNECTED);
    OK(nfsrdma_host_close(client.endpoint));
}

static void descriptor_alone_runs_the_timers(void)
{
    double start = seconds();
    struct end client = connect_with(CONFIG(.flags = NFSRDMA_HOST_NO_THREAD, .connect_timeout_ms = 500));
    EXPECT(client, ENDED, ERR_NO_ANSWER);
    CHECK(seconds() > start + 0.4 && strstr(event.text, "no answer"));
    OK(nfsrdma_host_close(client.endpoint));
}

static void stranger_is_rejected_and_an_idle_server_sleeps(void)
{
    struct end server = listen_with(CONFIG(.allow = "127.9.9.9"));
    struct end client = connect_with(NULL);
    EXPECT(client, ENDED, ERR_REJECTED);
    CHECK(strstr(event.text, "not allowed"));
    OK(nfsrdma_host_close(client.endpoint));
    CHECK(nfsrdma_host_next_event(server.endpoint, &event) == NFSRDMA_HOST_AGAIN);
    clock_t before = clock();
    CHECK(!readable(server, 300) && clock() - before < CLOCKS_PER_SEC / 20);
    OK(nfsrdma_host_close(server.endpoint));
}

static void packets_have_their_senders_dscp(void)
{
    struct end server = listen_with(CONFIG(.dscp = "ef", .flags = NFSRDMA_HOST_NO_OFFLOAD));
    struct end client = connect_with(CONFIG(.dscp = "26", .pcap = "dscp.pcap"));
    meet(&server, client);
    OK(nfsrdma_host_close(client.endpoint));
    OK(nfsrdma_host_close(server.endpoint));

    /* An IPv4 header starts with 0x45 and the TOS, whose low bits say ECN-capable. */
    const unsigned char calls[] = {0x45, 26 << 2 | 2, 0}, replies[] = {0x45, 46 << 2 | 2, 0};
    FILE *capture = fopen("dscp.pcap", "r");
    CHECK(capture);
    size_t length = fread(words, 1, sizeof words, capture);
    CHECK(memmem(words, length, calls, sizeof calls) && memmem(words, length, replies, sizeof replies));
    CHECK(!fclose(capture) && !unlink("dscp.pcap"));
}

/* If the library's thread took this signal, it would end the process. */
static void thread_takes_no_signal(void)
{
    struct end server = listen_with(NULL);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    sigprocmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    usleep(100000);
    CHECK(sigtimedwait(&set, NULL, &(struct timespec){.tv_sec = 1}) == SIGUSR1);
    OK(nfsrdma_host_close(server.endpoint));
}

static void clients_go_to_each_threads_endpoint_in_turn(void)
{
    nfsrdma_host_endpoint *endpoints[2];
    FAILS(nfsrdma_host_listen_threads(address, PORT, NULL, 0, endpoints), INVALID, "threads");
    FAILS(nfsrdma_host_listen_threads(address, PORT, NULL, 2, NULL), NULL, "endpoints");
    OK(nfsrdma_host_listen_threads(address, PORT, CONFIG(.max_connections = 2), 2, endpoints));
    struct end clients[3];
    for (int nth = 0; nth < 2; nth++) {
        clients[nth] = connect_with(NULL);
        meet(&(struct end){.endpoint = endpoints[1 - nth]}, clients[nth]);
    }
    clients[2] = connect_with(NULL);
    EXPECT(clients[2], ENDED, ERR_REJECTED);
    for (int nth = 0; nth < 3; nth++)
        OK(nfsrdma_host_close(clients[nth].endpoint));
    OK(nfsrdma_host_close(endpoints[1]));
    OK(nfsrdma_host_close(endpoints[0]));
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    address = argv[1];
    calls_end_in_replies_refusals_and_failures();
    replies_wait_for_room_and_outlast_close();
    descriptor_alone_runs_the_timers();
    stranger_is_rejected_and_an_idle_server_sleeps();
    packets_have_their_senders_dscp();
    clients_go_to_each_threads_endpoint_in_turn();
    thread_takes_no_signal();
    return 0;
}
