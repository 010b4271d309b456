/* What the tests share: a check, and two queue pairs that are joined through the device. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                          \
    do {                                                                          \
        if (!(condition)) {                                                       \
            fprintf(stderr, "%s:%d: %s: %m\n", __FILE__, __LINE__, #condition);   \
            _exit(1);                                                             \
        }                                                                         \
    } while (0)
#define REFUSED(call, code) CHECK((errno = 0, !(call)) && errno == (code))
#define CASE(name) if (argc == 1 ? puts(#name) < 0 : !strcmp(argv[1], #name)) return name(), 0

enum { DEPTH = 16, INLINE = 64 };
enum { ALL = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

struct end {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq_ex *cq_ex;
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    uint64_t *words;
    union ibv_gid gid;
};

static inline struct ibv_context *open_device(void) {
    struct ibv_device **list = ibv_get_device_list(NULL);
    struct ibv_context *context = ibv_open_device(list[0]);
    CHECK(context);
    ibv_free_device_list(list);
    return context;
}

/* An end whose queue pair is in RESET. It has the extended calls for `operations`, if any. */
static inline struct end open_end(uint64_t operations) {
    struct end end = {.context = open_device(), .words = calloc(1, 4096)};
    CHECK((end.pd = ibv_alloc_pd(end.context)) && (end.channel = ibv_create_comp_channel(end.context)));
    struct ibv_cq_init_attr_ex cq = {.cqe = 2 * DEPTH, .channel = end.channel, .cq_context = end.words,
                                     .wc_flags = IBV_WC_STANDARD_FLAGS};
    CHECK((end.cq_ex = ibv_create_cq_ex(end.context, &cq)));
    end.cq = ibv_cq_ex_to_cq(end.cq_ex);
    struct ibv_qp_init_attr_ex qp = {
        .send_cq = end.cq, .recv_cq = end.cq, .cap = {DEPTH, DEPTH, 3, 3, INLINE}, .qp_type = IBV_QPT_RC,
        .comp_mask = IBV_QP_INIT_ATTR_PD | (operations ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
        .pd = end.pd, .send_ops_flags = operations};
    CHECK((end.qp = ibv_create_qp_ex(end.context, &qp)) && qp.cap.max_inline_data == INLINE);
    CHECK((end.mr = ibv_reg_mr(end.pd, end.words, 4096, ALL)));
    CHECK(!ibv_query_gid(end.context, 1, 0, &end.gid));
    return end;
}

static inline void connect_along(struct end *end, struct ibv_global_route grh, uint32_t qp_num, uint8_t rnr_retry) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = ALL, .path_mtu = IBV_MTU_1024,
        .dest_qp_num = qp_num, .ah_attr = {.grh = grh, .is_global = 1, .port_num = 1},
        .max_rd_atomic = DEPTH, .max_dest_rd_atomic = DEPTH, .min_rnr_timer = 12, .timeout = 18,
        .retry_cnt = 7, .rnr_retry = rnr_retry};
    CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                         IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(end->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                         IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline void connect_qp(struct end *end, union ibv_gid gid, uint32_t qp_num, uint8_t rnr_retry) {
    connect_along(end, (struct ibv_global_route){.dgid = gid}, qp_num, rnr_retry);
}

static inline void join(struct end *a, struct end *b, uint8_t rnr_retry) {
    connect_qp(a, b->gid, b->qp->qp_num, rnr_retry);
    connect_qp(b, a->gid, a->qp->qp_num, rnr_retry);
}

static inline struct ibv_sge sge_at(struct end *end, size_t offset, uint32_t length) {
    return (struct ibv_sge){(uintptr_t)end->words + offset, length, end->mr->lkey};
}

static inline int receive(struct end *end, uint64_t id) {
    struct ibv_sge sge = sge_at(end, 0, 4096);
    struct ibv_recv_wr wr = {.wr_id = id, .sg_list = &sge, .num_sge = 1}, *bad;
    return ibv_post_recv(end->qp, &wr, &bad);
}

/* Posts an operation from the end's second word to the first of `to`. A fetch-add adds 1. */
static inline int post(struct end *end, enum ibv_wr_opcode opcode, const struct ibv_mr *to) {
    struct ibv_sge sge = sge_at(end, 8, 8);
    struct ibv_send_wr wr = {.wr_id = 7, .sg_list = &sge, .num_sge = 1, .opcode = opcode,
                             .send_flags = IBV_SEND_SIGNALED}, *bad;
    if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        wr.wr.atomic.remote_addr = (uintptr_t)to->addr, wr.wr.atomic.rkey = to->rkey, wr.wr.atomic.compare_add = 1;
    else
        wr.wr.rdma.remote_addr = (uintptr_t)to->addr, wr.wr.rdma.rkey = to->rkey;
    return ibv_post_send(end->qp, &wr, &bad);
}

/* The test's own time limit bounds the wait. */
static inline struct ibv_wc completion(struct ibv_cq *cq) {
    struct ibv_wc wc = {.opcode = IBV_WC_RECV, .byte_len = 12345};
    int found;
    while (!(found = ibv_poll_cq(cq, 1, &wc))) {}
    CHECK(found == 1);
    return wc;
}

static inline int readable(int fd, int milliseconds) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, milliseconds);
}
