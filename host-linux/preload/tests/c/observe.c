/* observe ADDRESS COMMAND...: connects to itself at ADDRESS and posts a receive. It then runs each shell command, and
 * prints the events and completions that follow within $QUIET_MS of each other. It works on any device. */
#include "cm_rig.h"

static int say(const char *what) { return printf(" [%s]", what), 1; }

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET};
    if (argc < 3 || !inet_pton(AF_INET, argv[1], &address.sin_addr))
        return argc > 1;
    struct rdma_cm_id *listener = new_id();
    CHECK(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
    struct rdma_cm_id *client = connect_id(new_id(), rdma_get_local_addr(listener)), *server = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    give_qp(server);
    CHECK(!rdma_accept(server, NULL) && expect(RDMA_CM_EVENT_ESTABLISHED).id && expect(RDMA_CM_EVENT_ESTABLISHED).id);
    CHECK(!ibv_post_recv(client->qp, &(struct ibv_recv_wr){0}, &(struct ibv_recv_wr *){0}));
    for (int nth = 2; nth < argc; nth++) {
        struct ibv_async_event event;
        struct rdma_cm_event *cm;
        struct ibv_wc wc;
        struct ibv_port_attr port;
        CHECK(!system(argv[nth]));
        while (readable(client->verbs->async_fd, atoi(getenv("QUIET_MS") ?: "0")) && !ibv_get_async_event(client->verbs, &event)) {
            if (event.event_type != IBV_EVENT_GID_CHANGE)
                say(ibv_event_type_str(event.event_type));
            ibv_ack_async_event(&event);
        }
        while (readable(channel->fd, 0) && !rdma_get_cm_event(channel, &cm))
            say(rdma_event_str(cm->event)), rdma_ack_cm_event(cm);
        while (ibv_poll_cq(client->recv_cq, 1, &wc) > 0)
            say(ibv_wc_status_str(wc.status));
        printf(" %s\n", ibv_query_port(client->verbs, 1, &port) ? strerror(errno) : ibv_port_state_str(port.state));
    }
}
