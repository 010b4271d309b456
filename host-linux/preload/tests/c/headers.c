/* The IP header of what a program sends. With no argument it lists its cases. */
#include "rig.h"
#include <arpa/inet.h>

/* An address that no device takes, unless 253 others are running. */
static const union ibv_gid OBSERVER = {.raw = {[10] = 0xff, 0xff, 127, 0, 0, 254}};

static struct sockaddr_in port_4791(union ibv_gid gid) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(4791)};
    memcpy(&address.sin_addr, gid.raw + 12, 4);
    return address;
}

/* A plain UDP socket in the place of a peer. */
static int open_observer(void) {
    struct sockaddr_in address = port_4791(OBSERVER);
    int udp = socket(AF_INET, SOCK_DGRAM, 0), on = 1;
    CHECK(udp >= 0 && !bind(udp, (struct sockaddr *)&address, sizeof address));
    CHECK(!setsockopt(udp, IPPROTO_IP, IP_RECVTOS, &on, sizeof on) && !setsockopt(udp, IPPROTO_IP, IP_RECVTTL, &on, sizeof on));
    return udp;
}

/* The TOS and the TTL of the next packet, as the kernel saw them. */
static struct ibv_global_route observe(int udp) {
    _Alignas(struct cmsghdr) char control[2 * CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_control = control, .msg_controllen = sizeof control};
    struct ibv_global_route seen = {0};
    CHECK(readable(udp, 10000) && recvmsg(udp, &message, 0) == 0);
    for (struct cmsghdr *item = CMSG_FIRSTHDR(&message); item; item = CMSG_NXTHDR(&message, item)) {
        if (item->cmsg_type == IP_TOS) seen.traffic_class = *CMSG_DATA(item);
        if (item->cmsg_type == IP_TTL) seen.hop_limit = *(int *)CMSG_DATA(item);
    }
    return seen;
}

static void an_address_vector_sets_the_tos_and_any_ttl_above_1(void) {
    const struct { uint8_t asked, sent; } limits[] = {{0, 64}, {1, 64}, {2, 2}, {255, 255}};
    for (int i = 0; i < 4; i++) {
        int udp = open_observer();
        struct end end = open_end(0);
        struct ibv_global_route grh = {OBSERVER, .flow_label = 0xfabcde, .hop_limit = limits[i].asked, .traffic_class = 0x68};
        connect_along(&end, grh, 5, 7);
        struct ibv_qp_attr attr;
        CHECK(!ibv_query_qp(end.qp, &attr, IBV_QP_AV, &(struct ibv_qp_init_attr){0}));
        grh = attr.ah_attr.grh;
        CHECK(grh.traffic_class == 0x68 && grh.flow_label == 0xabcde && grh.hop_limit == limits[i].sent);
        CHECK(!post(&end, IBV_WR_RDMA_WRITE, end.mr));
        grh = observe(udp);
        /* An RC packet is also ECN-capable. */
        CHECK(grh.traffic_class == (0x68 | 2) && grh.hop_limit == limits[i].sent);
        CHECK(!ibv_destroy_qp(end.qp) && !close(udp));
    }
}

static struct end open_datagram_end(void) {
    struct end end = open_end(0);
    struct ibv_qp_init_attr init = {.send_cq = end.cq, .recv_cq = end.cq, .cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_UD};
    CHECK((end.qp = ibv_create_qp(end.pd, &init)));
    const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN};
    struct ibv_qp_attr attr = {.port_num = 1, .qkey = 9};
    for (attr.qp_state = IBV_QPS_INIT; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
        CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | masks[attr.qp_state - 1]));
    return end;
}

/* Sends a datagram from the end to itself, and gives the address vector for answering it. */
static struct ibv_global_route send_to_self(struct end *end, struct ibv_ah *ah, struct ibv_wc *wc) {
    struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .wr.ud = {ah, end->qp->qp_num, 9}}, *bad;
    CHECK(ah && !receive(end, 1) && !ibv_post_send(end->qp, &wr, &bad));
    *wc = completion(end->cq);
    struct ibv_ah_attr reply;
    CHECK(wc->status == IBV_WC_SUCCESS && !ibv_init_ah_from_wc(end->context, 1, wc, (struct ibv_grh *)end->words, &reply));
    CHECK(!memcmp(&reply.grh.dgid, &end->gid, sizeof end->gid));
    return reply.grh;
}

static void a_datagram_is_answered_with_its_own_fields(void) {
    struct end end = open_datagram_end();
    struct ibv_ah_attr attr = {{end.gid, .flow_label = 0xabcde, .hop_limit = 9, .traffic_class = 0x68}, .is_global = 1, .port_num = 1};
    uint32_t flow_label = IN6_IS_ADDR_V4MAPPED(end.gid.raw) ? 0 : 0xabcde;
    struct ibv_wc wc;
    struct ibv_global_route seen = send_to_self(&end, ibv_create_ah(end.pd, &attr), &wc);
    CHECK(seen.traffic_class == 0x68 && seen.flow_label == flow_label && seen.hop_limit == 9);
    seen = send_to_self(&end, ibv_create_ah_from_wc(end.pd, &wc, (struct ibv_grh *)end.words, 1), &wc);
    CHECK(seen.traffic_class == 0x68 && seen.flow_label == flow_label && seen.hop_limit == 64);
}

/* For `cases`, which checks what is logged: a WRITE to an address that this machine has no route to. */
static void unroutable(void) {
    struct end end = open_end(0);
    connect_qp(&end, (union ibv_gid){.raw = {0x20, 0x01, 0x0d, 0xb8, [15] = 1}}, 5, 7);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .timeout = 15, .retry_cnt = 1};
    CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE) && !ibv_modify_qp(end.qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(end.qp, &attr, IBV_QP_STATE) && !post(&end, IBV_WR_RDMA_WRITE, end.mr));
    CHECK(completion(end.cq).status == IBV_WC_RETRY_EXC_ERR);
}

/* Likewise: 100 SENDs to the device whose ICRC is 0. A datagram that follows shows that they were read. */
static void wrong_icrcs(void) {
    struct end end = open_datagram_end();
    struct sockaddr_in device = port_4791(end.gid);
    const uint8_t packet[16] = {4, 0, 0xff, 0xff, [7] = 5};
    int udp = open_observer();
    struct ibv_ah *ah = ibv_create_ah(end.pd, &(struct ibv_ah_attr){.grh.dgid = end.gid, .is_global = 1, .port_num = 1});
    for (int i = 0; i < 100; i++) {
        CHECK(sendto(udp, packet, sizeof packet, 0, (struct sockaddr *)&device, sizeof device) == sizeof packet);
        send_to_self(&end, ah, &(struct ibv_wc){0});
    }
}

int main(int argc, char **argv) {
    CASE(an_address_vector_sets_the_tos_and_any_ttl_above_1);
    CASE(a_datagram_is_answered_with_its_own_fields);
    if (argc == 2 && !strcmp(argv[1], "unroutable")) return unroutable(), 0;
    if (argc == 2 && !strcmp(argv[1], "wrong-icrcs")) return wrong_icrcs(), 0;
    return argc > 1;
}
