/* An all-to-all exchange through librdmacm, as an MPI job would make.
 *
 *   all-to-all SIDE RANKS ADDRESS0 ADDRESS1
 *
 * It opens the device, and then forks RANKS processes. Those of side 0 are at ADDRESS0 and those of
 * side 1 at ADDRESS1. Each listens on a port of its own, and sends a message to every other on both
 * sides. Each checks every byte, and that its peers have their true addresses. */
#include <err.h>
#include <netdb.h>
#include <pthread.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(1, "rank %d, line %d", rank, __LINE__))

enum { FIRST_PORT = 7000, BYTES = 200001, ATTEMPTS = 600 };

static int rank, per_side, ranks;
static char **addresses;

static const char *address_of(int other)
{
	return addresses[other / per_side];
}

static unsigned char byte_at(int from, int to, int at)
{
	return (unsigned char)(at * 7 + at / 251 + from * 31 + to * 17);
}

static struct rdma_cm_id *endpoint(int owner, int flags)
{
	char port[16];
	snprintf(port, sizeof port, "%d", FIRST_PORT + owner % per_side);
	struct rdma_addrinfo *found, hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
	struct ibv_qp_init_attr qp = {.cap = {1, 1, 1, 1, 0}, .sq_sig_all = 1};
	struct rdma_cm_id *id;
	struct addrinfo *own;
	CHECK(!getaddrinfo(address_of(rank), NULL, NULL, &own));
	hints.ai_src_addr = own->ai_addr;
	hints.ai_src_len = own->ai_addrlen;
	CHECK(!rdma_getaddrinfo(address_of(owner), port, &hints, &found));
	freeaddrinfo(own);
	CHECK(!rdma_create_ep(&id, found, NULL, &qp));
	rdma_freeaddrinfo(found);
	return id;
}

static void *receive_from_all(void *listener)
{
	for (int left = ranks - 1; left; left--) {
		struct rdma_cm_id *id;
		struct ibv_wc wc;
		char peer[NI_MAXHOST];
		int from;
		CHECK(!rdma_get_request(listener, &id));
		memcpy(&from, id->event->param.conn.private_data, sizeof from);
		CHECK(!getnameinfo(rdma_get_peer_addr(id), sizeof(struct sockaddr_in6), peer, sizeof peer, NULL, 0,
				   NI_NUMERICHOST));
		if (strcmp(peer, address_of(from)))
			errx(1, "rank %d sees rank %d at %s", rank, from, peer);
		unsigned char *bytes = calloc(1, BYTES);
		struct ibv_mr *mr = rdma_reg_msgs(id, bytes, BYTES);
		CHECK(mr && !rdma_post_recv(id, NULL, bytes, BYTES, mr) && !rdma_accept(id, NULL));
		CHECK(rdma_get_recv_comp(id, &wc) == 1 && !wc.status && wc.byte_len == BYTES);
		for (int at = 0; at < BYTES; at++)
			CHECK(bytes[at] == byte_at(from, rank, at));
	}
	return NULL;
}

static void send_to(int to)
{
	struct rdma_conn_param terms = {.private_data = &rank, .private_data_len = sizeof rank, .retry_count = 7};
	struct rdma_cm_id *id;
	struct ibv_wc wc;
	/* The other rank may not listen yet. */
	for (int attempt = 0; rdma_connect(id = endpoint(to, 0), &terms); attempt++) {
		CHECK(errno == ECONNREFUSED && attempt < ATTEMPTS);
		rdma_destroy_ep(id);
		usleep(50000);
	}
	unsigned char *bytes = malloc(BYTES);
	for (int at = 0; at < BYTES; at++)
		bytes[at] = byte_at(rank, to, at);
	struct ibv_mr *mr = rdma_reg_msgs(id, bytes, BYTES);
	CHECK(mr && !rdma_post_send(id, NULL, bytes, BYTES, mr, 0));
	CHECK(rdma_get_send_comp(id, &wc) == 1 && !wc.status);
}

static void exchange(void)
{
	struct rdma_cm_id *listener = endpoint(rank, RAI_PASSIVE);
	pthread_t receiver;
	CHECK(!rdma_listen(listener, ranks) && !pthread_create(&receiver, NULL, receive_from_all, listener));
	for (int step = 1; step < ranks; step++)
		send_to((rank + step) % ranks);
	CHECK(!pthread_join(receiver, NULL));
}

int main(int argc, char **argv)
{
	if (argc != 5)
		errx(2, "usage: all-to-all SIDE RANKS ADDRESS0 ADDRESS1");
	per_side = atoi(argv[2]);
	ranks = 2 * per_side;
	addresses = argv + 3;
	CHECK(rdma_get_devices(NULL));
	for (int nth = 0; nth < per_side; nth++) {
		if (!fork()) {
			rank = atoi(argv[1]) * per_side + nth;
			exchange();
			return 0;
		}
	}
	for (int status, nth = 0; nth < per_side; nth++)
		CHECK(wait(&status) > 0 && status == 0);
	/* The watchers are not the program's children. */
	CHECK(wait(NULL) == -1);
	printf("%d ranks each sent to %d others\n", per_side, ranks - 1);
}
