/* Posting, polling, limits and events. With no argument it lists its cases. */
#include "rig.h"
#include <malloc.h>
#include <sys/mman.h>

static void pieces_arrive_as_one_message_through_both_posting_interfaces(void) {
    struct end a = open_end(IBV_QP_EX_WITH_SEND), b = open_end(0);
    join(&a, &b, 7);
    unsigned char *from = (void *)a.words, expected[108];
    for (int at = 0; at < 4096; at++) from[at] = at % 251 + 1;
    struct ibv_sge list[] = {sge_at(&a, 3000, 1), sge_at(&a, 17, 100), sge_at(&a, 999, 7)};
    memcpy(expected, from + 3000, 1), memcpy(expected + 1, from + 17, 100), memcpy(expected + 101, from + 999, 7);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
    for (int extended = 0; extended < 2; extended++) {
        memset(b.words, 0, 4096);
        CHECK(!receive(&b, 1));
        struct ibv_send_wr wr = {.sg_list = list, .num_sge = 3, .opcode = IBV_WR_SEND}, *bad;
        if (extended) ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_sge_list(qp, 3, list);
        CHECK(!(extended ? ibv_wr_complete(qp) : ibv_post_send(a.qp, &wr, &bad)));
        CHECK(completion(b.cq).byte_len == 108 && !memcmp(b.words, expected, 108));
    }
}

static void too_much_inline_data_is_refused_and_takes_its_batch_with_it(void) {
    struct end a = open_end(IBV_QP_EX_WITH_SEND), b = open_end(0);
    join(&a, &b, 7);
    CHECK(!receive(&b, 1));
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
    const uint32_t lengths[][2] = {{40, 40}, {0xFFFFFFF0, 0x20}};
    for (int n = 0; n < 2; n++) {
        struct ibv_sge list[] = {sge_at(&a, 0, lengths[n][0]), sge_at(&a, 0, lengths[n][1])};
        for (int flags = n ? 0 : IBV_SEND_INLINE; flags <= IBV_SEND_INLINE; flags += IBV_SEND_INLINE) {
            struct ibv_send_wr wr = {.sg_list = list, .num_sge = 2, .opcode = IBV_WR_SEND, .send_flags = flags}, *bad;
            CHECK(ibv_post_send(a.qp, &wr, &bad) == EINVAL && bad == &wr);
        }
        struct ibv_data_buf buffers[] = {{a.words, lengths[n][0]}, {a.words, lengths[n][1]}};
        ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_inline_data(qp, "first", 5);
        ibv_wr_send(qp);
        if (n) ibv_wr_set_sge_list(qp, 2, list); else ibv_wr_set_inline_data_list(qp, 2, buffers);
        CHECK(ibv_wr_complete(qp) == EINVAL);
    }
    ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_inline_data(qp, "aborted", 7), ibv_wr_abort(qp);
    ibv_wr_start(qp), ibv_wr_send(qp), ibv_wr_set_inline_data(qp, "good", 4);
    CHECK(!ibv_wr_complete(qp) && completion(b.cq).byte_len == 4 && !memcmp(b.words, "good", 4));
}

static void an_extended_poll_takes_each_completion_once(void) {
    struct end a = open_end(0), b = open_end(0);
    CHECK(receive(&a, 1) == EINVAL);
    join(&a, &b, 7);
    CHECK(!post(&a, IBV_WR_RDMA_READ, b.mr));
    struct ibv_poll_cq_attr attr = {0};
    int result;
    while ((result = ibv_start_poll(a.cq_ex, &attr)) == ENOENT) {}
    CHECK(!result && a.cq_ex->wr_id == 7 && a.cq_ex->status == IBV_WC_SUCCESS);
    CHECK(ibv_wc_read_opcode(a.cq_ex) == IBV_WC_RDMA_READ && ibv_wc_read_qp_num(a.cq_ex) == a.qp->qp_num);
    CHECK(ibv_next_poll(a.cq_ex) == ENOENT);
    ibv_end_poll(a.cq_ex);
    CHECK(ibv_start_poll(a.cq_ex, &attr) == ENOENT);
}

static void limits_hold_exactly_and_refusals_leak_nothing(void) {
    struct end a = open_end(0);
    struct ibv_device_attr device;
    CHECK(!ibv_query_device(a.context, &device));
    struct ibv_cq *largest = ibv_create_cq(a.context, device.max_cqe, NULL, NULL, 0);
    CHECK(largest && largest->cqe == device.max_cqe && !ibv_destroy_cq(largest));
    REFUSED(ibv_create_cq(a.context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);
    struct ibv_qp_init_attr init = {.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RC}, shown;
    struct ibv_qp_attr attr;
    for (int n = 0; n < 2; n++) {
        init.cap = (struct ibv_qp_cap){.max_send_wr = device.max_qp_wr, .max_inline_data = n ? 1024 : 220};
        struct ibv_qp *qp = ibv_create_qp(a.pd, &init);
        CHECK(qp && init.cap.max_send_sge == 1 && init.cap.max_inline_data == (n ? 1024 : 220));
        CHECK(!ibv_query_qp(qp, &attr, IBV_QP_CAP, &shown) && !memcmp(&attr.cap, &init.cap, sizeof init.cap));
        CHECK(!ibv_destroy_qp(qp));
    }
    init.cap.max_inline_data++;
    struct mallinfo2 before = mallinfo2();
    for (int n = 0; n < 10000; n++) REFUSED(ibv_create_qp(a.pd, &init), EINVAL);
    CHECK(mallinfo2().uordblks <= before.uordblks + 4096 && mallinfo2().hblkhd == before.hblkhd);
}

static void what_is_in_use_unmapped_or_not_offered_is_refused(void) {
    struct end a = open_end(0);
    CHECK(ibv_dealloc_pd(a.pd) == EBUSY && ibv_destroy_cq(a.cq) == EBUSY);
    CHECK(ibv_destroy_comp_channel(a.channel) == EBUSY);
    char *pages = mmap(NULL, 1 << 17, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(!munmap(pages + (1 << 16), 1 << 16) && ibv_reg_mr(a.pd, pages, 1 << 16, 0));
    REFUSED(ibv_reg_mr(a.pd, pages + 1, 1 << 16, 0), EFAULT);
    REFUSED(ibv_reg_mr(a.pd, a.words, 8, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
    REFUSED(ibv_alloc_null_mr(a.pd), EOPNOTSUPP);
    REFUSED(ibv_import_pd(a.context, 1), EOPNOTSUPP);
    REFUSED(ibv_qp_to_qp_ex(a.qp), EOPNOTSUPP);
    CHECK(ibv_attach_mcast(a.qp, &a.gid, 0) == EINVAL);
}

static void descriptors_are_readable_exactly_while_an_event_waits(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    struct ibv_cq *cq;
    void *cq_context;
    CHECK(!fcntl(a.channel->fd, F_SETFL, O_NONBLOCK) && !ibv_req_notify_cq(a.cq, 0));
    CHECK(ibv_get_cq_event(a.channel, &cq, &cq_context) == -1 && errno == EAGAIN);
    struct ibv_mr wrong = *b.mr;
    wrong.rkey ^= 1;
    CHECK(!readable(a.channel->fd, 0) && !readable(b.context->async_fd, 0) && !post(&a, IBV_WR_RDMA_WRITE, &wrong));
    CHECK(readable(a.channel->fd, -1) && !ibv_get_cq_event(a.channel, &cq, &cq_context));
    CHECK(cq == a.cq && cq_context == a.words && !readable(a.channel->fd, 0));
    ibv_ack_cq_events(cq, 1);
    CHECK(completion(a.cq).status == IBV_WC_REM_ACCESS_ERR);

    struct ibv_async_event event;
    CHECK(readable(b.context->async_fd, -1) && !ibv_get_async_event(b.context, &event));
    CHECK(event.event_type == IBV_EVENT_QP_ACCESS_ERR && event.element.qp == b.qp);
    ibv_ack_async_event(&event);
    CHECK(!readable(b.context->async_fd, 0) && !readable(a.context->async_fd, 0));

    /* What has not been read goes with its object. */
    CHECK(!ibv_req_notify_cq(a.cq, 0) && !receive(&a, 1) && readable(a.channel->fd, 0));
    CHECK(!ibv_destroy_qp(a.qp) && !ibv_poll_cq(a.cq, 1, &(struct ibv_wc){0}));
    CHECK(!ibv_destroy_cq(a.cq) && !readable(a.channel->fd, 0));
}

/* The opcode that `completion` starts with is a receive's, which mlx4 leaves there. */
static void a_send_out_of_rnr_retries_completes_as_a_send(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 2);
    CHECK(!post(&a, IBV_WR_SEND, b.mr));
    struct ibv_wc wc = completion(a.cq);
    CHECK(wc.status == IBV_WC_RNR_RETRY_EXC_ERR && wc.wr_id == 7 && wc.qp_num == a.qp->qp_num);
    printf("opcode %d\n", wc.opcode);
    int mlx4 = !strcmp(a.context->device->name, "mlx4_0");
    CHECK(mlx4 ? wc.byte_len == 12345 : wc.opcode == IBV_WC_SEND);
    struct ibv_device_attr device;
    CHECK(!ibv_query_device(a.context, &device) && device.max_sge_rd == (mlx4 ? 30 : 32));
    CHECK((ibv_alloc_mw(a.pd, IBV_MW_TYPE_1) == NULL) == mlx4);
}

static void a_send_waits_for_a_late_receive(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    CHECK(!post(&a, IBV_WR_SEND, b.mr));
    usleep(2000000);
    CHECK(!receive(&b, 1) && completion(a.cq).status == IBV_WC_SUCCESS);
}

static void closing_a_context_takes_its_memory_out_of_reach(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    struct ibv_mr target = *b.mr;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .timeout = 8};
    CHECK(!ibv_modify_qp(a.qp, &attr, IBV_QP_STATE) && !ibv_modify_qp(a.qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(a.qp, &attr, IBV_QP_STATE) && !ibv_close_device(b.context));
    CHECK(!post(&a, IBV_WR_ATOMIC_FETCH_AND_ADD, &target));
    CHECK(completion(a.cq).status == IBV_WC_RETRY_EXC_ERR && b.words[0] == 0);
}

int main(int argc, char **argv) {
    CASE(pieces_arrive_as_one_message_through_both_posting_interfaces);
    CASE(too_much_inline_data_is_refused_and_takes_its_batch_with_it);
    CASE(an_extended_poll_takes_each_completion_once);
    CASE(limits_hold_exactly_and_refusals_leak_nothing);
    CASE(what_is_in_use_unmapped_or_not_offered_is_refused);
    CASE(descriptors_are_readable_exactly_while_an_event_waits);
    CASE(a_send_out_of_rnr_retries_completes_as_a_send);
    CASE(a_send_waits_for_a_late_receive);
    CASE(closing_a_context_takes_its_memory_out_of_reach);
    return argc > 1;
}
