/* Verbs loads with many queue pairs, for `nfsrdma run`. They exit with 1 if any work fails.
 *
 *   queue-pairs many          4,096 RC queue pairs to a child process each WRITE and READ 64 KiB.
 *   queue-pairs dead ADDRESS  256 UC queue pairs keep writing to the 256 IPv4 addresses from ADDRESS
 *                             on, and no window holds them back. Meanwhile an RC queue pair to this
 *                             device itself makes WRITEs, none of which may take 1 s. */
#include <arpa/inet.h>
#include <err.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { MANY = 4096, DEAD = 256, DEPTH = 16, BYTES = 256 << 10 };
enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

/* What one process must know of the other. After the fork, `buffer` has one address in both. */
struct peer {
	union ibv_gid gid;
	uint32_t rkey, qpn[MANY];
};

static char buffer[BYTES];
static struct peer own, other;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qps[MANY];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec * 1e-9;
}

static void open_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;

	if (!pd || ibv_query_gid(context, 1, 0, &own.gid) ||
	    !(cq = ibv_create_cq(context, 2 * MANY, NULL, NULL, 0)) ||
	    !(mr = ibv_reg_mr(pd, buffer, BYTES, ACCESS)))
		err(2, "open the device");
	own.rkey = mr->rkey;
}

static struct ibv_qp *create_qp(enum ibv_qp_type type)
{
	struct ibv_qp_init_attr init = {.send_cq = cq, .recv_cq = cq, .qp_type = type,
					.cap = {.max_send_wr = DEPTH, .max_send_sge = 1}};
	struct ibv_qp *qp = ibv_create_qp(mr->pd, &init);

	if (!qp)
		err(2, "ibv_create_qp");
	return qp;
}

/* The ACK timeout is 67 ms, which is perftest's default. */
static void connect_qp(struct ibv_qp *qp, union ibv_gid gid, uint32_t qpn)
{
	struct ibv_qp_attr attr = {
		.port_num = 1, .qp_access_flags = ACCESS, .dest_qp_num = qpn,
		.ah_attr = {.is_global = 1, .port_num = 1, .grh = {.dgid = gid, .hop_limit = 64}},
		.max_rd_atomic = 4, .max_dest_rd_atomic = 4, .timeout = 14, .retry_cnt = 7};
	int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN, IBV_QP_SQ_PSN};
	struct ibv_port_attr port;

	if (ibv_query_port(qp->context, 1, &port))
		err(2, "ibv_query_port");
	attr.path_mtu = port.active_mtu;
	if (qp->qp_type == IBV_QPT_RC) {
		masks[1] |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		masks[2] |= IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	}
	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]))
			err(2, "ibv_modify_qp");
	}
}

static void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t bytes, uint32_t rkey)
{
	struct ibv_sge sge = {(uintptr_t)buffer, bytes, mr->lkey};
	struct ibv_send_wr *bad, wr = {.sg_list = &sge, .num_sge = 1, .opcode = opcode,
				       .send_flags = qp->qp_type == IBV_QPT_RC ? IBV_SEND_SIGNALED : 0,
				       .wr.rdma = {(uintptr_t)buffer, rkey}};

	if (ibv_post_send(qp, &wr, &bad))
		err(2, "ibv_post_send");
}

/* Waits for `count` completions, and returns how many failed. */
static int complete(int count)
{
	double deadline = now() + 60;
	struct ibv_wc wc;
	int failed = 0;

	while (count > 0) {
		if (ibv_poll_cq(cq, 1, &wc) == 1) {
			failed += wc.status != IBV_WC_SUCCESS;
			count--;
		} else if (now() > deadline) {
			errx(1, "%d work requests never completed", count);
		} else {
			usleep(200);
		}
	}
	return failed;
}

static int many(void)
{
	int ends[2], failed, fd;
	pid_t child;
	char byte = 0;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) || (child = fork()) < 0)
		err(2, "fork");
	fd = ends[!child];
	close(ends[!!child]);
	open_device();
	for (int i = 0; i < MANY; i++) {
		qps[i] = create_qp(IBV_QPT_RC);
		own.qpn[i] = qps[i]->qp_num;
	}
	if (send(fd, &own, sizeof(own), 0) != sizeof(own) ||
	    recv(fd, &other, sizeof(other), MSG_WAITALL) != sizeof(other))
		err(2, "exchange the queue pair numbers");
	for (int i = 0; i < MANY; i++)
		connect_qp(qps[i], other.gid, other.qpn[i]);
	/* The child says that it is ready, and stays until the parent has gone. */
	if (!child)
		return send(fd, &byte, 1, 0) != 1 || recv(fd, &byte, 1, 0) != 0;
	if (recv(fd, &byte, 1, 0) != 1)
		errx(2, "the child has gone");

	for (int i = 0; i < MANY; i++) {
		post(qps[i], IBV_WR_RDMA_WRITE, 64 << 10, other.rkey);
		post(qps[i], IBV_WR_RDMA_READ, 64 << 10, other.rkey);
	}
	failed = complete(2 * MANY);
	printf("%d of %d work requests failed\n", failed, 2 * MANY);
	return failed > 0;
}

static int dead(const char *first_address)
{
	union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
	struct ibv_qp *healthy;
	double longest = 0;

	open_device();
	healthy = create_qp(IBV_QPT_RC);
	connect_qp(healthy, own.gid, healthy->qp_num);
	for (int i = 0; i < DEAD; i++) {
		uint32_t address = htonl(inet_network(first_address) + i);

		memcpy(gid.raw + 12, &address, 4);
		qps[i] = create_qp(IBV_QPT_UC);
		connect_qp(qps[i], gid, 100 + i);
	}
	/* This lasts for more than the 3 s after which Linux gives a neighbour up and starts again. */
	for (int round = 0; round < 4; round++) {
		double end = now() + 1;

		for (int i = 0; i < DEAD; i++)
			post(qps[i], IBV_WR_RDMA_WRITE, BYTES, 0);
		do {
			double start = now(), took;

			post(healthy, IBV_WR_RDMA_WRITE, 8, own.rkey);
			if (complete(1))
				errx(1, "the healthy queue pair failed");
			took = now() - start;
			longest = took > longest ? took : longest;
			usleep(10000);
		} while (now() < end);
	}
	printf("with %d dead peers, the healthy one's longest WRITE took %.0f ms\n", DEAD, longest * 1e3);
	return longest >= 1;
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "many"))
		return many();
	if (argc == 3 && !strcmp(argv[1], "dead"))
		return dead(argv[2]);
	errx(2, "usage: queue-pairs many, or queue-pairs dead ADDRESS");
}
