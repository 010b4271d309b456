/* The connection manager. With no argument it lists its cases. */
#include "cm_rig.h"

static void terms_and_private_data_reach_the_peer(void) {
    struct rdma_cm_id *listener = listen_on(0);
    struct rdma_cm_id *client = connect_to(ntohs(rdma_get_src_port(listener)));
    struct rdma_cm_event event = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
    struct rdma_cm_id *server = event.id;
    CHECK(event.listen_id == listener && server->context == &channel && !strcmp(event.param.conn.private_data, "hello"));
    CHECK(event.param.conn.responder_resources == 3 && event.param.conn.initiator_depth == 2);
    CHECK(rdma_get_dst_port(server) == rdma_get_src_port(client));
    give_qp(server);
    CHECK(!rdma_accept(server, &(struct rdma_conn_param){"welcome", 8, .responder_resources = 1}));
    event = expect(RDMA_CM_EVENT_ESTABLISHED);
    CHECK(event.id == client && !strcmp(event.param.conn.private_data, "welcome") && event.param.conn.initiator_depth == 1);
    CHECK(expect(RDMA_CM_EVENT_ESTABLISHED).id == server && !rdma_disconnect(client));
    CHECK(expect(RDMA_CM_EVENT_DISCONNECTED).id == server && expect(RDMA_CM_EVENT_DISCONNECTED).id == client);
    CHECK(!rdma_disconnect(server));
    rdma_destroy_ep(client);
    CHECK(expect(RDMA_CM_EVENT_TIMEWAIT_EXIT).id == server);
}

static void a_rejection_says_why(void) {
    struct rdma_cm_id *listener = listen_on(7000), *other = new_id();
    CHECK(rdma_bind_addr(other, loopback(7000)) == -1 && errno == EADDRINUSE);
    connect_to(7001);
    CHECK(expect(RDMA_CM_EVENT_REJECTED).status == 8);
    connect_to(7000);
    struct rdma_cm_id *refused = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    CHECK(refused->verbs && rdma_disconnect(refused) == -1 && errno == EINVAL && !rdma_reject(refused, "busy", 5));
    CHECK(rdma_reject(refused, NULL, 0) == -1 && errno == EINVAL && !rdma_disconnect(refused));
    struct rdma_cm_event event = expect(RDMA_CM_EVENT_REJECTED);
    CHECK(event.status == 28 && !strcmp(event.param.conn.private_data, "busy"));
    /* Destroying a listener rejects its unread requests. */
    connect_to(7000);
    CHECK(readable(channel->fd, -1) && !rdma_destroy_id(listener) && expect(RDMA_CM_EVENT_REJECTED).status == 28);
    CHECK(!rdma_bind_addr(other, loopback(7000)));
    CHECK(rdma_create_id(channel, &other, NULL, RDMA_PS_IPOIB) == -1 && errno == EOPNOTSUPP);
}

static void a_server_that_starts_second_is_found_and_disconnects_when_it_exits(void) {
    int up[2];
    char byte;
    CHECK(open_device() && !pipe(up));
    if (!fork()) {
        listen_on(7000);
        CHECK(write(up[1], "", 1) == 1);
        struct rdma_cm_id *id = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
        give_qp(id);
        CHECK(!rdma_accept(id, NULL) && expect(RDMA_CM_EVENT_ESTABLISHED).id == id);
        exit(0);
    }
    CHECK(!close(up[1]) && read(up[0], &byte, 1) == 1);
    struct rdma_cm_id *id = connect_to(7000);
    CHECK(expect(RDMA_CM_EVENT_ESTABLISHED).id == id && expect(RDMA_CM_EVENT_DISCONNECTED).id == id);
}

/* perftest and qperf tell the client to connect, and only then listen. */
static void a_server_that_listens_a_moment_late_is_waited_for(void) {
    int asked[2];
    char byte;
    CHECK(!pipe(asked));
    if (!fork()) {
        CHECK(read(asked[0], &byte, 1) == 1);
        listen_on(7000);
        struct rdma_cm_event event = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        CHECK(!strcmp(event.param.conn.private_data, "hello") && event.param.conn.responder_resources == 3);
        give_qp(event.id);
        CHECK(!rdma_accept(event.id, NULL) && expect(RDMA_CM_EVENT_ESTABLISHED).id == event.id);
        exit(0);
    }
    struct rdma_cm_id *id = connect_to(7000);
    CHECK(!readable(channel->fd, 20) && write(asked[1], "", 1) == 1);
    CHECK(expect(RDMA_CM_EVENT_ESTABLISHED).id == id && expect(RDMA_CM_EVENT_DISCONNECTED).id == id);
}

static void a_request_that_waits_can_lose_its_id_or_its_queue_pair(void) {
    struct rdma_cm_id *gone = connect_to(7000), *bare = connect_to(7000);
    rdma_destroy_ep(gone);
    CHECK(!ibv_destroy_qp(bare->qp));
    listen_on(7000);
    CHECK(expect(RDMA_CM_EVENT_CONNECT_ERROR).id == bare && !readable(channel->fd, 20));
}

static void events_follow_an_id_to_another_channel(void) {
    struct rdma_cm_id *listener = listen_on(7000);
    struct rdma_event_channel *first = channel, *second = rdma_create_event_channel();
    connect_to(7000);
    CHECK(readable(first->fd, -1) && !rdma_migrate_id(listener, second) && !readable(first->fd, 0));
    channel = second;
    CHECK(expect(RDMA_CM_EVENT_CONNECT_REQUEST).id->channel == second && listener->channel == second);
}

/* Connects `count` clients, whose events go to a channel of their own. */
static struct rdma_event_channel *connect_clients(int count, int port) {
    struct rdma_event_channel *servers = channel, *clients = channel = rdma_create_event_channel();
    for (int i = 0; i < count; i++) connect_to(port);
    channel = servers;
    return clients;
}

/* The backlog counts unread events, so the retries get in although no request has been answered. */
static void clients_beyond_the_backlog_get_in_when_they_retry(void) {
    enum { CLIENTS = 6 };
    struct rdma_cm_id *requests[CLIENTS];
    listen_on(7000);
    struct rdma_event_channel *clients = connect_clients(CLIENTS, 7000);
    CHECK(!readable(clients->fd, 100));
    for (int i = 0; i < CLIENTS; i++) requests[i] = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    for (int i = 0; i < CLIENTS; i++) {
        give_qp(requests[i]);
        CHECK(!rdma_accept(requests[i], NULL));
    }
    channel = clients;
    for (int i = 0; i < CLIENTS; i++) expect(RDMA_CM_EVENT_ESTABLISHED);
}

static int set_tos(struct rdma_cm_id *id, uint8_t tos) {
    return rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof tos);
}

static int sends_with_tos(struct rdma_cm_id *id, uint8_t tos) {
    struct ibv_qp_attr attr;
    CHECK(!ibv_query_qp(id->qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){0}));
    return attr.ah_attr.grh.traffic_class == tos && id->route.path_rec->traffic_class == tos;
}

static void the_server_uses_the_clients_tos_unless_it_or_its_listener_has_one(void) {
    const struct { uint8_t of_listener, of_request, expected; } cases[] = {{0, 0, 0x68}, {0x20, 0, 0x20}, {0x20, 0xb8, 0xb8}};
    for (int i = 0; i < 3; i++) {
        struct rdma_cm_id *listener = listen_on(7000 + i), *client = new_id();
        CHECK(!cases[i].of_listener || !set_tos(listener, cases[i].of_listener));
        CHECK(rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &i, sizeof i) == -1 && errno == EINVAL);
        CHECK(!set_tos(client, 0x68));
        connect_id(client, loopback(7000 + i));
        struct rdma_cm_id *server = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
        CHECK(!cases[i].of_request || !set_tos(server, cases[i].of_request));
        give_qp(server);
        CHECK(!rdma_accept(server, NULL));
        expect(RDMA_CM_EVENT_ESTABLISHED);
        expect(RDMA_CM_EVENT_ESTABLISHED);
        CHECK(sends_with_tos(client, 0x68) && sends_with_tos(server, cases[i].expected));
    }
}

static int is_link_local(const struct sockaddr *address, uint32_t zone) {
    const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
    return IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr) && v6->sin6_scope_id == zone;
}

/* The device is at the link-local address `own`, which is written with its zone. */
static void link_local_addresses_keep_their_zone(const char *own) {
    struct rdma_addrinfo *info;
    CHECK(!rdma_getaddrinfo(own, "7000", NULL, &info));
    struct sockaddr_in6 address = *(struct sockaddr_in6 *)info->ai_dst_addr, wrong = address;
    struct rdma_cm_id *listener = new_id(), *other = new_id();
    wrong.sin6_scope_id = 0;
    CHECK(rdma_bind_addr(other, (struct sockaddr *)&wrong) == -1 && errno == EINVAL);
    wrong.sin6_scope_id = 1; /* Loopback. */
    CHECK(rdma_bind_addr(other, (struct sockaddr *)&wrong) == -1 && errno == EADDRNOTAVAIL);
    CHECK(!rdma_resolve_addr(other, NULL, (struct sockaddr *)&wrong, 1000));
    CHECK(expect(RDMA_CM_EVENT_ADDR_ERROR).status == -ENETUNREACH);

    struct sockaddr_in6 any = {.sin6_family = AF_INET6, .sin6_port = address.sin6_port};
    CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&any) && !rdma_listen(listener, 1));
    struct rdma_cm_id *client = connect_id(new_id(), (struct sockaddr *)&address);
    struct rdma_cm_id *ends[] = {client, expect(RDMA_CM_EVENT_CONNECT_REQUEST).id};
    for (int i = 0; i < 2; i++) {
        CHECK(is_link_local(rdma_get_local_addr(ends[i]), address.sin6_scope_id));
        CHECK(is_link_local(rdma_get_peer_addr(ends[i]), address.sin6_scope_id));
    }
}

/* Starts a process that connects to `port`, and then waits to be ended. Returns the server's CM ID. */
static struct rdma_cm_id *accept_child(int port, pid_t *child, void (*when_connected)(void)) {
    if (!(*child = fork())) {
        channel = NULL;
        connect_to(port);
        expect(RDMA_CM_EVENT_ESTABLISHED);
        when_connected();
        pause();
    }
    struct rdma_cm_id *id = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    give_qp(id);
    CHECK(!rdma_accept(id, NULL) && expect(RDMA_CM_EVENT_ESTABLISHED).id == id);
    return id;
}

static void be_killed(void) { raise(SIGKILL); }
static void leave_at_once(void) { _exit(0); }
static void become_another_program(void) { execlp("sleep", "sleep", "30", NULL); }

/* The grandchild has copies of the descriptors, and outlives the connection's owner. */
static void fork_and_be_killed(void) {
    if (fork()) raise(SIGKILL);
    sleep(11);
    _exit(0);
}

/* The limit of 10 s is far below that of the DREQ's retries, and nothing else would raise the event. */
static void the_peer_of_a_process_that_dies_in_any_way_is_disconnected(void) {
    void (*deaths[])(void) = {be_killed, leave_at_once, become_another_program, fork_and_be_killed};
    listen_on(7000);
    for (size_t nth = 0; nth < sizeof deaths / sizeof *deaths; nth++) {
        pid_t child;
        struct rdma_cm_id *id = accept_child(7000, &child, deaths[nth]);
        CHECK(readable(channel->fd, 10000) && expect(RDMA_CM_EVENT_DISCONNECTED).id == id);
        rdma_destroy_ep(id);
        CHECK(!kill(child, SIGKILL) && wait(NULL) == child);
    }
}

static void a_port_is_free_when_its_owner_dies_although_its_child_lives(void) {
    int up[2], down[2];
    char byte;
    CHECK(!pipe(up) && !pipe(down));
    pid_t owner = fork();
    if (!owner) {
        listen_on(7000);
        if (fork()) CHECK(write(up[1], "", 1) == 1);
        CHECK(!close(down[1]));
        _exit(read(down[0], &byte, 1));
    }
    struct rdma_cm_id *id = new_id();
    CHECK(read(up[0], &byte, 1) == 1 && rdma_bind_addr(id, loopback(7000)) == -1 && errno == EADDRINUSE);
    CHECK(!kill(owner, SIGKILL) && wait(NULL) == owner);
    /* The child closes its copy of the port's name as soon as it runs. */
    for (int attempt = 0; rdma_bind_addr(id, loopback(7000)); attempt++) CHECK(attempt < 1000 && !usleep(10000));
}

static struct sockaddr *address_of(const char *text, int port) {
    static struct sockaddr_storage storage;
    struct sockaddr_in *v4 = memset(&storage, 0, sizeof storage);
    struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)&storage;
    v4->sin_port = htons(port);
    storage.ss_family = inet_pton(AF_INET, text, &v4->sin_addr) ? AF_INET : AF_INET6;
    CHECK(storage.ss_family == AF_INET || inet_pton(AF_INET6, text, &v6->sin6_addr));
    return (struct sockaddr *)&storage;
}

static void a_port_belongs_to_an_address_and_a_family(void) {
    const char *bound[] = {"127.0.0.1", "127.0.0.2", "::"}, *asked[] = {"127.0.0.1", "127.0.0.2", "::1"};
    struct rdma_cm_id *listeners[3], *other = new_id();
    for (int nth = 0; nth < 3; nth++) {
        listeners[nth] = new_id();
        CHECK(!rdma_set_option(listeners[nth], RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &(int){1}, sizeof(int)));
        CHECK(!rdma_bind_addr(listeners[nth], address_of(bound[nth], 7000)) && !rdma_listen(listeners[nth], 1));
    }
    const char *taken[] = {"127.0.0.2", "0.0.0.0", "::1", "::"};
    for (int nth = 0; nth < 4; nth++)
        CHECK(rdma_bind_addr(other, address_of(taken[nth], 7000)) == -1 && errno == EADDRINUSE);
    for (int nth = 0; nth < 3; nth++) {
        struct rdma_cm_id *client = connect_id(new_id(), address_of(asked[nth], 7000));
        struct rdma_cm_event event = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        CHECK(event.listen_id == listeners[nth]);
        CHECK(!memcmp(rdma_get_peer_addr(event.id), rdma_get_local_addr(client), sizeof(struct sockaddr_in6)));
        CHECK(!memcmp(rdma_get_local_addr(event.id), rdma_get_peer_addr(client), sizeof(struct sockaddr_in6)));
        CHECK(!rdma_reject(event.id, NULL, 0) && expect(RDMA_CM_EVENT_REJECTED).id == client);
    }
    connect_id(new_id(), address_of("127.0.0.3", 7000));
    CHECK(expect(RDMA_CM_EVENT_REJECTED).status == 8);
}

/* The peer has an address of its own and no watcher, so nothing would answer a DREQ for 17 s. */
static void disconnecting_from_a_dead_peer_on_this_machine_is_prompt(void) {
    listen_on(7000);
    if (!fork()) {
        CHECK(!setenv("NFSRDMA_RUN_ADDR", "127.0.0.77", 1) && !unsetenv("NFSRDMA_RUN_COMMAND"));
        execl("/proc/self/exe", "test-cm", "connect-and-be-killed", "7000", NULL);
    }
    struct rdma_cm_id *id = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    give_qp(id);
    CHECK(!rdma_accept(id, NULL) && expect(RDMA_CM_EVENT_ESTABLISHED).id == id && wait(NULL) > 0);
    CHECK(!readable(channel->fd, 0) && !rdma_disconnect(id));
    CHECK(readable(channel->fd, 10000) && expect(RDMA_CM_EVENT_DISCONNECTED).id == id);
}

int main(int argc, char **argv) {
    CASE(terms_and_private_data_reach_the_peer);
    CASE(a_rejection_says_why);
    CASE(a_server_that_starts_second_is_found_and_disconnects_when_it_exits);
    CASE(a_server_that_listens_a_moment_late_is_waited_for);
    CASE(a_request_that_waits_can_lose_its_id_or_its_queue_pair);
    CASE(events_follow_an_id_to_another_channel);
    CASE(clients_beyond_the_backlog_get_in_when_they_retry);
    CASE(the_server_uses_the_clients_tos_unless_it_or_its_listener_has_one);
    CASE(the_peer_of_a_process_that_dies_in_any_way_is_disconnected);
    CASE(a_port_is_free_when_its_owner_dies_although_its_child_lives);
    CASE(a_port_belongs_to_an_address_and_a_family);
    CASE(disconnecting_from_a_dead_peer_on_this_machine_is_prompt);
    if (argc == 3 && !strcmp(argv[1], "connect-and-be-killed")) {
        connect_to(atoi(argv[2]));
        expect(RDMA_CM_EVENT_ESTABLISHED);
        be_killed();
    }
    if (argc == 3 && !strcmp(argv[1], "link-local")) return link_local_addresses_keep_their_zone(argv[2]), 0;
    return argc > 1;
}
