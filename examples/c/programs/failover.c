/* Sends numbered messages through one device, and goes on through the other when that one's link goes down or it is
 * removed. Both ends are in this process, and each device has a connection of its own, which is made beforehand:
 *
 *   nfsrdma run --devices 2 --at 200ms:link-down -- ./failover 127.0.0.1 127.0.0.2 */
#include <err.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#define TRY(call) ((call) ? err(1, "%s", #call) : (void)0)

enum { MESSAGES = 600, PAUSE_US = 1000 };

/* Keys belong to a device, so each path registers its own memory. */
struct path {
    struct rdma_cm_id *sender, *receiver;
    struct ibv_mr *mr;
    uint32_t arrived;
};

static struct rdma_event_channel *channel;

static struct rdma_cm_id *expect(enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    TRY(rdma_get_cm_event(channel, &event) || event->event != type);
    struct rdma_cm_id *id = event->id;
    rdma_ack_cm_event(event);
    return id;
}

static void connect_path(struct path *path, const char *address) {
    struct rdma_addrinfo *info;
    struct rdma_cm_id *listener;
    struct ibv_qp_init_attr queues = {.cap = {1, 1, 1, 1, 4}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    TRY(rdma_getaddrinfo(address, "0", &(struct rdma_addrinfo){.ai_flags = RAI_PASSIVE}, &info));
    TRY(rdma_create_id(channel, &listener, NULL, RDMA_PS_TCP) || rdma_bind_addr(listener, info->ai_src_addr) || rdma_listen(listener, 1));
    TRY(rdma_create_id(channel, &path->sender, NULL, RDMA_PS_TCP));
    TRY(rdma_resolve_addr(path->sender, info->ai_src_addr, rdma_get_local_addr(listener), 1000));
    TRY(rdma_resolve_route(expect(RDMA_CM_EVENT_ADDR_RESOLVED), 1000));
    TRY(rdma_create_qp(expect(RDMA_CM_EVENT_ROUTE_RESOLVED), NULL, &queues));
    TRY(rdma_connect(path->sender, &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 7}));
    TRY(rdma_create_qp(path->receiver = expect(RDMA_CM_EVENT_CONNECT_REQUEST), NULL, &queues));
    TRY(!(path->mr = rdma_reg_msgs(path->receiver, &path->arrived, 4)) || rdma_accept(path->receiver, NULL));
    expect(RDMA_CM_EVENT_ESTABLISHED), expect(RDMA_CM_EVENT_ESTABLISHED);
    TRY(fcntl(path->sender->verbs->async_fd, F_SETFL, O_NONBLOCK));
    rdma_freeaddrinfo(info);
}

/* Waits for a completion. A lost link would fail the work only after its retries, so the device's events count too. */
static bool succeeds(struct ibv_cq *cq) {
    struct ibv_wc wc;
    for (struct ibv_async_event event; !ibv_poll_cq(cq, 1, &wc);) {
        if (ibv_get_async_event(cq->context, &event))
            continue;
        ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_PORT_ERR || event.event_type == IBV_EVENT_DEVICE_FATAL)
            return false;
    }
    return wc.status == IBV_WC_SUCCESS;
}

int main(int argc, char **argv) {
    struct path paths[2] = {0}, *path = paths;
    if (argc != 3)
        errx(2, "usage: failover ADDRESS OTHER_ADDRESS");
    TRY(!(channel = rdma_create_event_channel()));
    for (int nth = 0; nth < 2; nth++)
        connect_path(&paths[nth], argv[nth + 1]);
    puts("connected"), fflush(stdout);

    for (uint32_t next = 0, expected = 0; next < MESSAGES; usleep(PAUSE_US)) {
        TRY(rdma_post_recv(path->receiver, NULL, &path->arrived, 4, path->mr));
        TRY(rdma_post_send(path->sender, NULL, &next, 4, NULL, IBV_SEND_INLINE));
        bool has_arrived = succeeds(path->receiver->recv_cq);
        /* A message whose ACK was lost comes again on the other path. Its number shows that. */
        if (has_arrived && path->arrived > expected)
            errx(1, "message %u is missing", expected);
        expected += has_arrived && path->arrived == expected;
        if (has_arrived && succeeds(path->sender->send_cq))
            next++;
        else if (path++ == paths)
            printf("failing over to %s\n", ibv_get_device_name(path->sender->verbs->device));
        else
            errx(1, "both paths have failed");
    }
    puts("every message has arrived");
}
