/* What the tests of the connection manager share. */
#include "rig.h"
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <sys/wait.h>

static struct rdma_event_channel *channel;

static inline struct sockaddr *loopback(int port) {
    static struct sockaddr_in address = {.sin_family = AF_INET};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK), address.sin_port = htons(port);
    return (struct sockaddr *)&address;
}

/* The next event, which has to be of this type. Its private data lasts until the next call. */
static inline struct rdma_cm_event expect(enum rdma_cm_event_type type) {
    static char data[256];
    struct rdma_cm_event *event, copy;
    CHECK(!rdma_get_cm_event(channel, &event));
    if (event->event != type) fprintf(stderr, "got %s\n", rdma_event_str(event->event));
    CHECK(event->event == type);
    copy = *event;
    if (copy.param.conn.private_data)
        copy.param.conn.private_data = memcpy(data, copy.param.conn.private_data, copy.param.conn.private_data_len);
    CHECK(!rdma_ack_cm_event(event));
    return copy;
}

static inline struct rdma_cm_id *new_id(void) {
    struct rdma_cm_id *id;
    CHECK((channel || (channel = rdma_create_event_channel())) && !rdma_create_id(channel, &id, &channel, RDMA_PS_TCP));
    return id;
}

static inline void give_qp(struct rdma_cm_id *id) {
    CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC}));
}

static inline struct rdma_cm_id *listen_on(int port) {
    struct rdma_cm_id *id = new_id();
    CHECK(!rdma_bind_addr(id, loopback(port)) && !rdma_listen(id, 4));
    return id;
}

static inline struct rdma_cm_id *connect_id(struct rdma_cm_id *id, struct sockaddr *to) {
    CHECK(!rdma_resolve_addr(id, NULL, to, 1000) && expect(RDMA_CM_EVENT_ADDR_RESOLVED).id == id);
    CHECK(!rdma_resolve_route(id, 1000) && expect(RDMA_CM_EVENT_ROUTE_RESOLVED).id == id);
    give_qp(id);
    CHECK(!rdma_connect(id, &(struct rdma_conn_param){"hello", 6, .responder_resources = 2, .initiator_depth = 3}));
    return id;
}

static inline struct rdma_cm_id *connect_to(int port) {
    return connect_id(new_id(), loopback(port));
}
