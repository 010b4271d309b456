/* Every bad argument gets its error code and a text, and writes no output. */
#include "check.h"

#include <stddef.h>
#include <sys/wait.h>

#define ODD(pointer) ((void *)((char *)(pointer) + 1))

static const char *address;

static void texts_cover_every_result(void)
{
    CHECK(nfsrdma_host_version() == NFSRDMA_HOST_VERSION);
    CHECK(!*nfsrdma_host_last_error());
    const char *unknown = nfsrdma_host_strerror(INT32_MIN);
    for (int result = -99; result < 99; result++) {
        int known = (result >= NFSRDMA_HOST_ERR_LOST && result <= NFSRDMA_HOST_AGAIN) ||
                    (result >= NFSRDMA_HOST_ERR_RDMA_ONLY && result <= NFSRDMA_HOST_ERR_ADDRESS);
        CHECK(known == !!strcmp(nfsrdma_host_strerror(result), unknown));
    }
}

static void bad_settings_are_named(void)
{
    nfsrdma_host_endpoint *out = NULL;
    nfsrdma_host_connection connection = 0;
#define LISTEN(...) nfsrdma_host_listen(address, PORT, CONFIG(__VA_ARGS__), &out)
    FAILS(nfsrdma_host_listen(NULL, PORT, NULL, &out), NULL, "host");
    FAILS(nfsrdma_host_listen(address, PORT, NULL, NULL), NULL, "endpoint");
    FAILS(nfsrdma_host_listen(address, PORT, NULL, ODD(&out)), MISALIGNED, "endpoint");
    FAILS(nfsrdma_host_listen(address, PORT, ODD(CONFIG()), &out), MISALIGNED, "config");
    FAILS(nfsrdma_host_listen(address, 0, NULL, &out), INVALID, "port");
    FAILS(nfsrdma_host_listen("", PORT, NULL, &out), ADDRESS, "host");
    FAILS(LISTEN(.flags = 1 << 30), INVALID, "flags");
    FAILS(LISTEN(.udp_port = 65536), INVALID, "udp_port");
    FAILS(LISTEN(.credits = 1025), INVALID, "credits");
    FAILS(LISTEN(.back_credits = 65537), INVALID, "back_credits");
    FAILS(LISTEN(.max_connections = UINT32_MAX), INVALID, "max_connections");
    FAILS(LISTEN(.max_message = 1023), INVALID, "max_message");
    FAILS(LISTEN(.max_message = UINT32_MAX), INVALID, "max_message");
    FAILS(LISTEN(.inline_size = 1025), INVALID, "inline_size");
    FAILS(LISTEN(.mtu = 1500), INVALID, "mtu");
    FAILS(LISTEN(.keepalive_ms = UINT32_MAX), INVALID, "keepalive");
    FAILS(LISTEN(.allow = ""), INVALID, "allow");
    FAILS(LISTEN(.allow = "127.0.0.1,127.0.0.0/33"), INVALID, "/33");
    FAILS(LISTEN(.allow = "fe80::%nowhere/64"), INVALID, "no interface \"nowhere\"");
    FAILS(LISTEN(.dscp = "64"), INVALID, "dscp");
    FAILS(LISTEN(.bind = "fe80::1"), INVALID, "needs a zone");
    FAILS(LISTEN(.device = "no_such_0", .flags = NFSRDMA_HOST_NO_OFFLOAD), INVALID, "offload");
    FAILS(nfsrdma_host_listen("fe80::1", PORT, NULL, &out), ADDRESS, "needs a zone");
    FAILS(nfsrdma_host_listen("fe80::1%nowhere", PORT, NULL, &out), ADDRESS, "no interface");
    FAILS(nfsrdma_host_connect("fe80::1", PORT, NULL, &out, &connection), ADDRESS, "needs a zone");
    FAILS(LISTEN(.pcap = "/dev/null/capture"), SYSTEM, "capture");
    FAILS(LISTEN(.device = "no_such_0"), INVALID, "no RDMA device \"no_such_0\"");
    FAILS(LISTEN(.device = "no_such_0", .mtu = 256), INVALID, "only the software device");
    FAILS(nfsrdma_host_connect(address, PORT, NULL, &out, NULL), NULL, "connection");
    FAILS(nfsrdma_host_connect(address, PORT, NULL, NULL, &connection), NULL, "endpoint");
    FAILS(nfsrdma_host_connect(address, PORT, CONFIG(.bind = "\xff"), &out, &connection),
          INVALID, "bind");
    CHECK(!out && !connection);
}

static void structs_can_grow_but_not_shrink(void)
{
    nfsrdma_host_endpoint *server, *second;
    struct { nfsrdma_host_config known; uint64_t later; } config = {.later = 1};
    uint32_t first_size = offsetof(nfsrdma_host_config, dscp);
    uint32_t wrong[] = {0, first_size - 4, sizeof config - 1, UINT32_MAX};
    for (int i = 0; i < 4; i++) {
        config.known.size = wrong[i];
        FAILS(nfsrdma_host_listen(address, PORT, &config.known, &server), SIZE, "config");
    }
    /* A program of the first release has no `dscp`, so whatever lies there is not read. */
    nfsrdma_host_config first = {.size = first_size, .dscp = "wrong"};
    OK(nfsrdma_host_listen(address, PORT, &first, &server));
    OK(nfsrdma_host_close(server));
    config.known.size = sizeof config;
    FAILS(nfsrdma_host_listen(address, PORT, &config.known, &server), UNSUPPORTED, "lacks");
    config.later = 0;
    OK(nfsrdma_host_listen(address, PORT, &config.known, &server));
    FAILS(nfsrdma_host_listen(address, PORT, NULL, &second), IN_USE, "RDMA port 20049");

    nfsrdma_host_event event = {.size = sizeof event - 1};
    FAILS(nfsrdma_host_next_event(server, &event), SIZE, "event");
    FAILS(nfsrdma_host_next_event(server, ODD(&event)), MISALIGNED, "event");
    FAILS(nfsrdma_host_next_event(server, NULL), NULL, "event");
    FAILS(nfsrdma_host_fd(server, NULL), NULL, "fd");
    OK(nfsrdma_host_close(server));
}

static void device_is_named_and_optional(void)
{
    nfsrdma_host_endpoint *server;
    char name[64] = "";
    OK(nfsrdma_host_listen(address, PORT, CONFIG(.device = "soft"), &server));
    FAILS(nfsrdma_host_device(server, NULL, sizeof name), NULL, "name");
    FAILS(nfsrdma_host_device(server, name, 4), SIZE, "at least 5");
    CHECK(!*name);
    OK(nfsrdma_host_device(server, name, 5));
    CHECK(!strcmp(name, "soft"));
    OK(nfsrdma_host_close(server));
}

static void every_function_refuses(nfsrdma_host_endpoint *endpoint, nfsrdma_host_result error)
{
    nfsrdma_host_event event = {.size = sizeof event};
    int fd = -7;
    char name[8];
    CHECK(nfsrdma_host_device(endpoint, name, sizeof name) == error);
    CHECK(nfsrdma_host_fd(endpoint, &fd) == error && fd == -7);
    CHECK(nfsrdma_host_next_event(endpoint, &event) == error && !event.kind);
    CHECK(nfsrdma_host_call(endpoint, 1, "", 0) == error);
    CHECK(nfsrdma_host_reply(endpoint, 1, "", 0) == error);
    CHECK(nfsrdma_host_disconnect(endpoint, 1) == error);
    CHECK(nfsrdma_host_close(endpoint) == error);
}

static void bad_handles_are_refused(void)
{
    nfsrdma_host_endpoint *server, *client;
    nfsrdma_host_connection connection;
    uint32_t call[10] = {0}, reply[6] = {0, htonl(1)};
    OK(nfsrdma_host_listen(address, PORT, NULL, &server));
    OK(nfsrdma_host_connect(address, PORT, NULL, &client, &connection));
    FAILS(nfsrdma_host_call(client, connection, NULL, 0), NULL, "message");
    FAILS(nfsrdma_host_call(client, connection, call, SIZE_MAX), INVALID, "length");
    FAILS(nfsrdma_host_call(client, 0, call, sizeof call), STALE, "connection");
    FAILS(nfsrdma_host_call(server, connection, call, sizeof call), STALE, "connection");
    FAILS(nfsrdma_host_reply(client, connection, call, sizeof call), INVALID, "direction");
    FAILS(nfsrdma_host_reply(client, connection, reply, 7), INVALID, "direction");
    FAILS(nfsrdma_host_reply(client, connection, reply, sizeof reply), INVALID, "XID");
    OK(nfsrdma_host_disconnect(client, connection));
    FAILS(nfsrdma_host_disconnect(client, connection), STALE, "connection");
    OK(nfsrdma_host_close(client));

    every_function_refuses(client, NFSRDMA_HOST_ERR_STALE);
    every_function_refuses((void *)&connection, NFSRDMA_HOST_ERR_STALE);
    every_function_refuses(NULL, NFSRDMA_HOST_ERR_NULL);
    every_function_refuses(ODD(server), NFSRDMA_HOST_ERR_MISALIGNED);
    OK(nfsrdma_host_close(server));
}

static void only_an_endpoint_without_a_thread_keeps_its_address_to_itself(void)
{
    nfsrdma_host_endpoint *first, *second;
    const nfsrdma_host_config *no_thread = CONFIG(.flags = NFSRDMA_HOST_NO_THREAD);
    OK(nfsrdma_host_listen(address, PORT, no_thread, &first));
    FAILS(nfsrdma_host_listen(address, PORT + 1, NULL, &second), IN_USE, "UDP port 4791");
    OK(nfsrdma_host_close(first));
    OK(nfsrdma_host_listen(address, PORT, NULL, &first));
    OK(nfsrdma_host_listen(address, PORT + 1, no_thread, &second));
    OK(nfsrdma_host_close(first));
    OK(nfsrdma_host_close(second));
}

static void child_does_not_hold_its_parents_port(void)
{
    nfsrdma_host_endpoint *server;
    int up[2], down[2];
    char byte;
    CHECK(!pipe(up) && !pipe(down));
    OK(nfsrdma_host_listen(address, PORT, NULL, &server));
    pid_t child = fork();
    if (child == 0)
        _exit(close(down[1]) || write(up[1], "", 1) != 1 || read(down[0], &byte, 1));
    CHECK(read(up[0], &byte, 1) == 1);
    OK(nfsrdma_host_close(server));
    OK(nfsrdma_host_listen(address, PORT, CONFIG(.flags = NFSRDMA_HOST_NO_THREAD), &server));
    OK(nfsrdma_host_close(server));
    CHECK(!close(down[1]) && waitpid(child, NULL, 0) == child);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    address = argv[1];
    texts_cover_every_result();
    bad_settings_are_named();
    structs_can_grow_but_not_shrink();
    device_is_named_and_optional();
    bad_handles_are_refused();
    only_an_endpoint_without_a_thread_keeps_its_address_to_itself();
    child_does_not_hold_its_parents_port();
    return 0;
}
