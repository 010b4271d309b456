/* rules RULE wrong|right: a program that breaks one rule of --strict, or the same program without the mistake. */
#include "rig.h"
#include <sys/mman.h>
#include <sys/resource.h>

#define RULE(name, function) if (!strcmp(argv[1], name)) return function(), 0

enum { LARGE = 1 << 20 };

static int wrong;
static struct end a, b;

static void send_buffer(void) {
    CHECK(!receive(&b, 1) && !post(&a, IBV_WR_SEND, b.mr));
    a.words[1] += wrong;
    CHECK(!completion(a.cq).status);
    a.words[1]++;
    CHECK(!completion(b.cq).status);
}

static void *mapped(void *at, int flags) {
    return mmap(at, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

/* The right program keeps the old region too, as a cache of registrations would. */
static void mapped_anew(void) {
    uint64_t *page = mapped(NULL, 0);
    struct ibv_mr *old = ibv_reg_mr(b.pd, page, 4096, ALL);
    CHECK(!munmap(page, 4096) && mapped(page, MAP_FIXED) == page);
    a.words[1] = 42;
    CHECK(!post(&a, IBV_WR_RDMA_WRITE, wrong ? old : ibv_reg_mr(b.pd, page, 4096, ALL)));
    CHECK(completion(a.cq).status == (wrong ? IBV_WC_REM_OP_ERR : IBV_WC_SUCCESS) && *page == (wrong ? 0 : 42));
}

static void freed(void) {
    void *block = malloc(LARGE);
    struct ibv_mr *mr = ibv_reg_mr(a.pd, block, LARGE, ALL);
    struct ibv_send_wr *bad, wr = {9, NULL, &(struct ibv_sge){(uintptr_t)block, 8, mr->lkey}, 1, IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    free(wrong ? block : malloc(LARGE));
    CHECK(!receive(&b, 1) && !ibv_post_send(a.qp, &wr, &bad));
    CHECK(completion(a.cq).status == (wrong ? IBV_WC_LOC_PROT_ERR : IBV_WC_SUCCESS));
}

static void deregistered(void) {
    CHECK(!receive(&b, 5));
    CHECK(wrong || !ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    CHECK(!ibv_dereg_mr(b.mr));
}

static void cq_overflow(void) {
    for (int nth = 0; nth <= b.cq->cqe; nth++) {
        CHECK(!receive(&b, nth) && !post(&a, IBV_WR_SEND, b.mr));
        completion(a.cq);
        CHECK(wrong || !completion(b.cq).status);
    }
}

static void unsignalled(void) {
    for (int nth = 1; nth <= 3 * DEPTH; nth++) {
        struct ibv_send_wr *bad, wr = {nth, .opcode = IBV_WR_RDMA_WRITE, .send_flags = !wrong && nth % DEPTH == 0 ? IBV_SEND_SIGNALED : 0};
        CHECK(!ibv_post_send(a.qp, &wr, &bad) && !usleep(2000));
        /* Until the completion is polled, a card has no free slot. */
        CHECK(!wr.send_flags || (ibv_post_send(a.qp, &wr, &bad) == ENOMEM && !completion(a.cq).status));
    }
}

static void memlock(void) {
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){LARGE, LARGE}));
    void *block = malloc(LARGE);
    for (int nth = 0; nth < 3; nth++) {
        struct ibv_mr *mr = ibv_reg_mr(a.pd, block, LARGE / 2, ALL);
        if (!mr)
            exit(errno);
        CHECK(wrong || !ibv_dereg_mr(mr));
    }
}

int main(int argc, char **argv) {
    if (argc != 3)
        return argc > 1;
    wrong = !strcmp(argv[2], "wrong");
    a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    RULE("send-buffer", send_buffer);
    RULE("unmapped", mapped_anew);
    RULE("freed", freed);
    RULE("deregistered", deregistered);
    RULE("cq-overflow", cq_overflow);
    RULE("unsignalled", unsignalled);
    RULE("memlock", memlock);
    return 1;
}
