/* The calls and operations of the newest rdma-core, between two processes, either of which may be on Soft-RoCE:
 *
 *   newer serve ADDRESS     newer call ADDRESS     newer refusals (only under `nfsrdma run`) */
#include "../rig.h"
#include <rdma/rdma_cma.h>

enum { RIGHTS = ALL | IBV_ACCESS_FLUSH_GLOBAL, WINDOW = 16, RECEIVES = 8 };

struct terms {
    uint64_t address;
    uint32_t key, window;
};

static uint64_t words[512];
static struct rdma_cm_id *id;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_qp_ex *qp;

static struct rdma_cm_id *endpoint(const char *address, int flags) {
    struct rdma_addrinfo *info;
    struct rdma_cm_id *made;
    CHECK(!rdma_getaddrinfo(address, "7480", &(struct rdma_addrinfo){.ai_flags = flags, .ai_port_space = RDMA_PS_TCP}, &info));
    CHECK(!rdma_create_ep(&made, info, NULL, NULL));
    return made;
}

static void equip(struct ibv_srq *srq) {
    CHECK((cq = ibv_create_cq(id->verbs, 64, NULL, NULL, 0)) && (mr = ibv_reg_mr(id->pd, words, sizeof words, RIGHTS | IBV_ACCESS_MW_BIND)));
    struct ibv_qp_init_attr_ex attr = {
        .send_cq = cq, .recv_cq = cq, .srq = srq, .cap = {16, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1, .pd = id->pd,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE};
    CHECK(!rdma_create_qp_ex(id, &attr) && (qp = ibv_qp_to_qp_ex(id->qp)));
}

#define RUN(steps, expected) CHECK((ibv_wr_start(qp), steps, !ibv_wr_complete(qp)) && completion(cq).status == (expected))
#define WORD(nth) ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)&words[nth], 8)

static void post_to(struct ibv_srq *srq, int nth) {
    struct ibv_recv_wr *bad, wr = {nth, NULL, &(struct ibv_sge){(uintptr_t)&words[100 + nth], 8, mr->lkey}, 1};
    CHECK(!ibv_post_srq_recv(srq, &wr, &bad));
}

static void serve(const char *address) {
    struct rdma_cm_id *listener = endpoint(address, RAI_PASSIVE);
    CHECK(!rdma_listen(listener, 1) && !rdma_get_request(listener, &id));
    struct ibv_srq *srq = ibv_create_srq(id->pd, &(struct ibv_srq_init_attr){.attr = {2, 1, 0}});
    equip(srq);
    for (int nth = 0; nth < RECEIVES; nth++) {
        CHECK(nth != 2 || !ibv_modify_srq(srq, &(struct ibv_srq_attr){.max_wr = RECEIVES}, IBV_SRQ_MAX_WR));
        post_to(srq, nth);
    }
    struct ibv_mw *window = ibv_alloc_mw(id->pd, IBV_MW_TYPE_2);
    struct terms terms = {(uintptr_t)words, mr->rkey, ibv_inc_rkey(window->rkey)};
    CHECK(!rdma_accept(id, &(struct rdma_conn_param){&terms, sizeof terms, 4, 4, .rnr_retry_count = 7}));
    struct ibv_mw_bind_info range = {mr, (uintptr_t)&words[WINDOW], 64, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED};
    RUN(ibv_wr_bind_mw(qp, window, terms.window, &range), IBV_WC_SUCCESS);
    RUN((ibv_wr_send(qp), WORD(0)), IBV_WC_SUCCESS);
    for (uint64_t nth = 0; nth < RECEIVES; nth++) {
        struct ibv_wc wc = completion(cq);
        CHECK(!wc.status && wc.wr_id == nth && words[100 + nth] == nth + 1);
    }
    CHECK(words[1] == 0x0102030405060708 && words[2] == 22 && words[WINDOW + 1] == 22);
    /* Wait for the caller's last request, which fails, and for its DREQ. */
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(id->channel, &event));
}

static void call(const char *address) {
    struct terms terms;
    id = endpoint(address, 0);
    equip(NULL);
    struct ibv_recv_wr *bad, wr = {0, NULL, &(struct ibv_sge){(uintptr_t)words, 8, mr->lkey}, 1};
    CHECK(!ibv_post_recv(id->qp, &wr, &bad) && !rdma_connect(id, &(struct rdma_conn_param){NULL, 0, 4, 4, .retry_count = 6, .rnr_retry_count = 7}));
    memcpy(&terms, id->event->param.conn.private_data, sizeof terms);
    CHECK(completion(cq).opcode == IBV_WC_RECV);
    words[0] = 22;
    RUN(ibv_wr_atomic_write(qp, terms.key, terms.address + 8, &(uint64_t){0x0102030405060708}), IBV_WC_SUCCESS);
    RUN((ibv_wr_rdma_write(qp, terms.key, terms.address + 16), WORD(0)), IBV_WC_SUCCESS);
    RUN(ibv_wr_flush(qp, terms.key, terms.address + 16, 8, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE), IBV_WC_SUCCESS);
    RUN(ibv_wr_flush(qp, terms.key, terms.address, 8, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR), IBV_WC_SUCCESS);
    RUN((ibv_wr_rdma_write(qp, terms.window, 8), WORD(0)), IBV_WC_SUCCESS);
    for (words[0] = 1; words[0] <= RECEIVES; words[0]++)
        RUN((ibv_wr_send(qp), WORD(0)), IBV_WC_SUCCESS);
    RUN(ibv_wr_flush(qp, terms.key, terms.address + 8, sizeof words, IBV_FLUSH_GLOBAL, IBV_FLUSH_RANGE), IBV_WC_REM_ACCESS_ERR);
}

/* Our library knows none of the refused calls by name. */
static void refusals(void) {
    struct end a = open_end(0);
    uint64_t speed;
    CHECK(!ibv_query_port_speed(a.context, 1, &speed) && speed == 250);
    struct ibv_mr_init_attr attr = {.length = 8, .access = ALL, .comp_mask = IBV_REG_MR_MASK_ADDR, .addr = words};
    CHECK((mr = ibv_reg_mr_ex(a.pd, &attr)) && mr->addr == words && mr->length == 8 && !ibv_dereg_mr(mr));
    attr.comp_mask |= IBV_REG_MR_MASK_FD;
    REFUSED(ibv_reg_mr_ex(a.pd, &attr), EOPNOTSUPP);
    REFUSED(ibv_alloc_dmah(a.context, &(struct ibv_dmah_init_attr){0}), EOPNOTSUPP);
    REFUSED(ibv_reg_dmabuf_mr(a.pd, 0, 8, 0, 0, ALL), EOPNOTSUPP);
    CHECK(ibv_query_ece(a.qp, &(struct ibv_ece){0}) == EOPNOTSUPP);
    id = endpoint("127.0.0.1", 0);
    CHECK(rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 0, 0) == -1 && errno == EOPNOTSUPP);
}

int main(int argc, char **argv) {
    CHECK(argc > 1);
    argc == 2 ? refusals() : !strcmp(argv[1], "serve") ? serve(argv[2]) : call(argv[2]);
}
