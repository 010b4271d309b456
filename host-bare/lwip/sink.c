/* The streamer's peer, for Linux with any RoCE device: sink FILE BLOCKS. It appends the stream to the file
 * until that has so many blocks, or the connection ends.
 *
 *     cc sink.c -lrdmacm -libverbs -o sink */
#include "stream.h"

#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>
#include <stdlib.h>
#include <unistd.h>

#define TRY(call) ((call) ? err(1, "%s", #call) : (void)0)

int main(int argc, char **argv)
{
	static char ring[RING][BLOCK];
	struct sockaddr_in any = {.sin_family = AF_INET, .sin_port = htons(STREAM_PORT)};
	struct ibv_qp_init_attr queues = {.cap = {.max_send_wr = 1, .max_recv_wr = RING / 2}, .qp_type = IBV_QPT_RC};
	struct rdma_cm_id *listener, *id;
	struct ibv_mr *region;
	struct ibv_wc done;
	int file;
	if (argc != 3)
		errx(2, "usage: sink FILE BLOCKS");
	TRY((file = open(argv[1], O_WRONLY | O_CREAT, 0644)) < 0);
	uint32_t blocks = (uint32_t)(lseek(file, 0, SEEK_END) / BLOCK), wanted = (uint32_t)atol(argv[2]);

	TRY(rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
	TRY(rdma_bind_addr(listener, (struct sockaddr *)&any));
	TRY(rdma_listen(listener, 1));
	TRY(rdma_get_request(listener, &id));
	TRY(rdma_create_qp(id, NULL, &queues));
	TRY(!(region = rdma_reg_write(id, ring, sizeof ring)));
	for (int nth = 0; nth < RING / 2; nth++)
		TRY(rdma_post_recvv(id, NULL, NULL, 0));
	uint64_t address = (uintptr_t)ring;
	struct welcome welcome = {htonl(address >> 32), htonl((uint32_t)address), htonl(region->rkey), htonl(blocks)};
	TRY(rdma_accept(id, &(struct rdma_conn_param){&welcome, sizeof welcome, .rnr_retry_count = 7}));

	for (; blocks < wanted; blocks++) {
		TRY(rdma_get_recv_comp(id, &done) < 0);
		if (done.status != IBV_WC_SUCCESS)
			errx(1, "%s", ibv_wc_status_str(done.status));
		if (ntohl(done.imm_data) != blocks || done.byte_len != BLOCK)
			errx(1, "block %u came in place of %u", ntohl(done.imm_data), blocks);
		TRY(pwrite(file, ring[blocks % RING], BLOCK, (off_t)blocks * BLOCK) != BLOCK);
		TRY(rdma_post_recvv(id, NULL, NULL, 0));
	}
	TRY(rdma_disconnect(id));
	return 0;
}
