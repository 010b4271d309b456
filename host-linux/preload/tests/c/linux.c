/* Options, lifetimes, fields and the less common calls, as Linux has them. With no argument it lists its cases. */
#include "cm_rig.h"
#include <dirent.h>
#include <pthread.h>
#include <sys/stat.h>

#define FAILS(call, code) CHECK((call) == -1 && errno == (code))

static int set_int(struct rdma_cm_id *id, int option, int value) {
    return rdma_set_option(id, RDMA_OPTION_ID, option, &value, sizeof value);
}

static struct rdma_cm_id *resolved(struct rdma_cm_id *id, struct rdma_cm_id *listener) {
    CHECK(!rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), 1000) && expect(RDMA_CM_EVENT_ADDR_RESOLVED).id);
    CHECK(!rdma_resolve_route(id, 1000) && expect(RDMA_CM_EVENT_ROUTE_RESOLVED).id);
    return id;
}

static struct ibv_qp_attr queried(struct ibv_qp *qp) {
    struct ibv_qp_attr attr;
    CHECK(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &(struct ibv_qp_init_attr){0}));
    return attr;
}

static void each_side_has_its_own_ack_timeout(void) {
    struct rdma_cm_id *client = new_id();
    CHECK(!rdma_set_option(client, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){19}, 1));
    connect_id(client, rdma_get_local_addr(listen_on(0)));
    struct rdma_cm_id *server = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    CHECK(server->pd && server->pd->context == server->verbs && fcntl(server->verbs->cmd_fd, F_GETFD) == FD_CLOEXEC);
    CHECK(!rdma_set_option(server, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &(uint8_t){14}, 1));
    give_qp(server);
    CHECK(!rdma_accept(server, NULL) && expect(RDMA_CM_EVENT_ESTABLISHED).id == client);
    CHECK(queried(client->qp).timeout == 19 && queried(server->qp).timeout == 14);
}

static void reuseaddr_shares_a_port_until_one_listens(void) {
    struct rdma_cm_id *a = new_id(), *b = new_id();
    CHECK(!set_int(a, RDMA_OPTION_ID_REUSEADDR, 1) && !set_int(b, RDMA_OPTION_ID_REUSEADDR, 1));
    CHECK(!rdma_bind_addr(a, loopback(7301)) && !rdma_bind_addr(b, loopback(7301)) && !rdma_listen(a, 1));
    FAILS(rdma_listen(b, 1), EADDRINUSE);
    FAILS(set_int(a, RDMA_OPTION_ID_AFONLY, 1), EINVAL);
    FAILS(rdma_set_option(b, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, "", 1), EINVAL);
}

static void an_object_that_another_depends_on_stays(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    CHECK(!receive(&a, 1) && !ibv_req_notify_cq(a.cq, 0));
    CHECK(!ibv_modify_qp(a.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    CHECK(!ibv_get_cq_event(a.channel, &(struct ibv_cq *){0}, &(void *){0}) && ibv_destroy_cq(a.cq) == EBUSY);
    struct ibv_pd *pd = ibv_alloc_pd(a.context);
    struct ibv_ah *ah = ibv_create_ah(pd, &(struct ibv_ah_attr){.grh.dgid = a.gid, .is_global = 1, .port_num = 1});
    CHECK(ah && ibv_dealloc_pd(pd) == EBUSY && !ibv_destroy_ah(ah) && !ibv_dealloc_pd(pd));
}

static void advance(struct rdma_cm_id *id, struct ibv_qp *qp) {
    for (int state = IBV_QPS_INIT, mask; state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attr = {.qp_state = state};
        CHECK(!rdma_init_qp_attr(id, &attr, &mask) && !ibv_modify_qp(qp, &attr, mask));
    }
}

static void a_program_connects_its_own_queue_pairs(void) {
    struct end a = open_end(0), b = open_end(0);
    struct rdma_cm_id *client = resolved(new_id(), listen_on(0));
    CHECK(!rdma_connect(client, &(struct rdma_conn_param){.qp_num = a.qp->qp_num, .initiator_depth = 1, .retry_count = 7}));
    FAILS(rdma_establish(client), EINVAL);
    struct rdma_cm_id *server = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    advance(server, b.qp);
    CHECK(!rdma_accept(server, &(struct rdma_conn_param){"yes", 4, .qp_num = b.qp->qp_num, .responder_resources = 1}));
    CHECK(!strcmp(expect(RDMA_CM_EVENT_CONNECT_RESPONSE).param.conn.private_data, "yes") && !readable(channel->fd, 50));
    advance(client, a.qp);
    CHECK(!rdma_establish(client) && expect(RDMA_CM_EVENT_ESTABLISHED).id == server);
    b.words[0] = 42;
    CHECK(!post(&a, IBV_WR_RDMA_READ, b.mr) && !completion(a.cq).status && a.words[1] == 42);
    CHECK(!rdma_disconnect(client) && expect(RDMA_CM_EVENT_DISCONNECTED).id == server);
    CHECK(queried(a.qp).qp_state == IBV_QPS_RTS);
}

static struct rdma_cm_id *datagram_id(void) {
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_UDP));
    return id;
}

static void a_lookup_is_answered_or_refused_in_its_own_port_space(void) {
    struct rdma_cm_id *connections = listen_on(7302), *listener = datagram_id();
    CHECK(!rdma_bind_addr(listener, loopback(7302)) && !rdma_listen(listener, 1));
    for (int accepts = 0; accepts < 2; accepts++) {
        struct rdma_cm_id *client = resolved(datagram_id(), connections);
        CHECK(!rdma_connect(client, &(struct rdma_conn_param){.private_data = "who?", .private_data_len = 5}));
        struct rdma_cm_event event = expect(RDMA_CM_EVENT_CONNECT_REQUEST);
        CHECK(event.listen_id == listener && event.id->qp_type == IBV_QPT_UD && !strcmp(event.param.ud.private_data, "who?"));
        CHECK(!(accepts ? rdma_accept(event.id, &(struct rdma_conn_param){"me", 3, .qp_num = 77}) : rdma_reject(event.id, "me", 3)));
        event = expect(accepts ? RDMA_CM_EVENT_ESTABLISHED : RDMA_CM_EVENT_UNREACHABLE);
        CHECK(event.id == client && event.status == (accepts ? 0 : 2) && !strcmp(event.param.ud.private_data, "me"));
        CHECK(!accepts || (event.param.ud.qp_num == 77 && event.param.ud.qkey == RDMA_UDP_QKEY));
    }
}

static void a_datagram_for_a_group_reaches_each_member_once(void) {
    struct sockaddr_in group = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("239.1.2.3")};
    struct rdma_cm_id *ids[3];
    struct rdma_cm_event joined;
    static char bytes[3][64];
    struct ibv_sge sges[3];
    CHECK((channel = rdma_create_event_channel()));
    for (int nth = 0; nth < 3; nth++) {
        struct rdma_cm_id *id = ids[nth] = datagram_id();
        CHECK(!rdma_bind_addr(id, loopback(0)));
        CHECK(!rdma_create_qp(id, NULL, &(struct ibv_qp_init_attr){.cap = {1, 2, 1, 1, 8}, .qp_type = IBV_QPT_UD}));
        sges[nth] = (struct ibv_sge){(uintptr_t)bytes[nth], 64, ibv_reg_mr(id->pd, bytes[nth], 64, ALL)->lkey};
        struct ibv_recv_wr wr = {.sg_list = &sges[nth], .num_sge = 1}, *bad;
        CHECK(!ibv_post_recv(id->qp, &wr, &bad) && !ibv_post_recv(id->qp, &wr, &bad));
        CHECK(!rdma_join_multicast(id, (struct sockaddr *)&group, id));
        struct rdma_cm_event *event;
        CHECK(!rdma_get_cm_event(channel, &event) && event->event == RDMA_CM_EVENT_MULTICAST_JOIN && event->param.ud.private_data == id);
        joined = *event;
    }
    CHECK(ibv_destroy_qp(ids[0]->qp) == EBUSY && !rdma_leave_multicast(ids[0], (struct sockaddr *)&group));
    struct ibv_send_wr *bad, wr = {.sg_list = &(struct ibv_sge){(uintptr_t) "all", 4, 0}, .num_sge = 1, .opcode = IBV_WR_SEND,
                                   .send_flags = IBV_SEND_INLINE,
                                   .wr.ud = {ibv_create_ah(ids[0]->pd, &joined.param.ud.ah_attr), joined.param.ud.qp_num, joined.param.ud.qkey}};
    CHECK(!ibv_post_send(ids[0]->qp, &wr, &bad));
    for (int nth = 1; nth < 3; nth++)
        CHECK(completion(ids[nth]->recv_cq).src_qp == ids[0]->qp->qp_num && !strcmp(bytes[nth] + 40, "all"));
    usleep(50000);
    for (int nth = 0; nth < 3; nth++)
        CHECK(!ibv_poll_cq(ids[nth]->recv_cq, 1, &(struct ibv_wc){0}));
}

static void *connect_and_wait(void *listener) {
    struct rdma_cm_id *id;
    CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_resolve_addr(id, NULL, rdma_get_local_addr(listener), 1000));
    CHECK(!rdma_resolve_route(id, 1000));
    give_qp(id);
    rdma_connect(id, NULL);
    return NULL;
}

static void a_synchronous_connect_is_a_cancellation_point(void) {
    pthread_t thread;
    void *result;
    CHECK(!pthread_create(&thread, NULL, connect_and_wait, listen_on(0)) && expect(RDMA_CM_EVENT_CONNECT_REQUEST).id);
    CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
}

static void the_device_is_in_dev_and_sys(void) {
    struct ibv_device *device = open_device()->device;
    char text[300];
    struct stat node;
    snprintf(text, sizeof text, "/dev/infiniband/%s", device->dev_name);
    CHECK(!stat(text, &node) && S_ISCHR(node.st_mode) && !access(text, R_OK | W_OK) && realpath(device->ibdev_path, NULL));
    CHECK(fgets(text, sizeof text, fopen("/sys/class/infiniband/nfsrdma0/ports/1/gids/1", "r")));
    CHECK(!strcmp(text, "0000:0000:0000:0000:0000:ffff:7f00:0001\n"));
    struct dirent **names;
    CHECK(scandir("/sys/class/infiniband", &names, NULL, alphasort) == 3 && !strcmp(names[2]->d_name, device->name));
    FAILS(stat("/sys/class/infiniband/other", &node), ENOENT);
    FAILS(write(rdma_create_event_channel()->fd, "command", 8), EOPNOTSUPP);
}

/* The device is on a1 of `links`. It needs root, to take the other end down and up again. */
static void port_follows_link(void) {
    struct ibv_context *context = open_device();
    for (int up = 0; up < 2; up++) {
        struct ibv_async_event event;
        struct ibv_port_attr port;
        CHECK(!system(up ? "ip link set a2 up" : "ip link set a2 down") && !ibv_get_async_event(context, &event));
        CHECK(event.event_type == (up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR) && event.element.port_num == 1);
        ibv_ack_async_event(&event);
        CHECK(!ibv_query_port(context, 1, &port) && port.state == (up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN));
    }
}

int main(int argc, char **argv) {
    CASE(each_side_has_its_own_ack_timeout);
    CASE(reuseaddr_shares_a_port_until_one_listens);
    CASE(an_object_that_another_depends_on_stays);
    CASE(a_program_connects_its_own_queue_pairs);
    CASE(a_lookup_is_answered_or_refused_in_its_own_port_space);
    CASE(a_datagram_for_a_group_reaches_each_member_once);
    CASE(a_synchronous_connect_is_a_cancellation_point);
    CASE(the_device_is_in_dev_and_sys);
    if (argc == 2 && !strcmp(argv[1], "port-follows-link")) return port_follows_link(), 0;
    return argc > 1;
}
