/* The heap. With no argument it lists its cases. $CONNECTIONS makes the last one longer. */
#include "rig.h"
#include <arpa/inet.h>
#include <malloc.h>
#include <rdma/rdma_cma.h>

/* The library's allocations come here too. */
static _Atomic long allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { allocations++; return __libc_malloc(size); }
void *calloc(size_t count, size_t size) { allocations++; return __libc_calloc(count, size); }
void *realloc(void *old, size_t size) { allocations++; return __libc_realloc(old, size); }

static void posting_polling_and_events_allocate_nothing(void) {
    long before = allocations;
    struct end a = open_end(IBV_QP_EX_WITH_SEND), b = open_end(0);
    join(&a, &b, 7);
    CHECK(allocations > before + 10);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
    for (int n = 0; n < 3000; n++) {
        if (n == 1000) before = allocations;
        CHECK(!post(&a, n % 2 ? IBV_WR_RDMA_READ : IBV_WR_ATOMIC_FETCH_AND_ADD, b.mr) && !completion(a.cq).status);
        CHECK(!receive(&b, 1) && !ibv_req_notify_cq(b.cq, 0));
        ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_inline_data(qp, "hello", 5);
        struct ibv_cq *cq;
        void *context;
        CHECK(!ibv_wr_complete(qp) && !ibv_get_cq_event(b.channel, &cq, &context) && !completion(cq).status);
        ibv_ack_cq_events(cq, 1);
    }
    CHECK(allocations == before);
}

static void connections_that_come_and_go_leave_the_heap_flat(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(7000), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct rdma_event_channel *channel = rdma_create_event_channel();
    struct rdma_cm_id *listener, *id;
    CHECK(!rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP));
    CHECK(!rdma_bind_addr(listener, (void *)&address) && !rdma_listen(listener, 0));
    int connections = atoi(getenv("CONNECTIONS") ?: "1500");
    size_t least[2] = {-1, -1};
    for (int n = 0; n < connections; n++) {
        CHECK(!rdma_create_id(channel, &id, &id, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, (void *)&address, 1000));
        for (int ended = 0; ended < 2;) {
            struct rdma_cm_event *got, event;
            struct ibv_qp_init_attr init = {.cap = {8, 8, 1, 1, 0}, .qp_type = IBV_QPT_RC};
            CHECK(!rdma_get_cm_event(channel, &got) && (event = *got, !rdma_ack_cm_event(got)));
            switch (event.event) {
            case RDMA_CM_EVENT_ADDR_RESOLVED: CHECK(!rdma_resolve_route(id, 1000)); break;
            case RDMA_CM_EVENT_ROUTE_RESOLVED: CHECK(!rdma_create_qp(id, NULL, &init) && !rdma_connect(id, NULL)); break;
            case RDMA_CM_EVENT_CONNECT_REQUEST: CHECK(!rdma_create_qp(event.id, NULL, &init) && !rdma_accept(event.id, NULL)); break;
            case RDMA_CM_EVENT_ESTABLISHED: CHECK(event.id == id || !rdma_disconnect(event.id)); break;
            default: CHECK(event.event == RDMA_CM_EVENT_DISCONNECTED); rdma_destroy_ep(event.id), ended++;
            }
        }
        size_t used = mallinfo2().uordblks + mallinfo2().hblkhd, *last = &least[n >= connections / 2];
        if (n % (connections / 2) >= connections / 2 - 10 && used < *last) *last = used;
    }
    printf("%zu bytes after %d connections, and %zu after %d\n", least[0], connections / 2, least[1], connections);
    CHECK(least[1] < least[0] + 8192);
}

int main(int argc, char **argv) {
    CASE(posting_polling_and_events_allocate_nothing);
    CASE(connections_that_come_and_go_leave_the_heap_flat);
    return argc > 1;
}
