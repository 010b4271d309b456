/* Null, misaligned, too small, stale and out-of-range arguments get their error codes. */
#include "wire.h"

#define GIVES(result, call) REQUIRE((call) == NFSRDMA_ERR_##result)

static void says(const char *expected)
{
	char text[256];
	TRY(nfsrdma_last_error(hosts[0].device, text, sizeof text));
	REQUIRE(!strcmp(text, expected));
}

static nfsrdma_result from_callback;

static uint32_t reentering_crc(uint32_t crc, const uint8_t *bytes, size_t len)
{
	uint64_t deadline;
	from_callback = nfsrdma_deadline(hosts[1].device, &deadline);
	return crc + bytes[len - 1];
}

static void devices(void)
{
	struct { nfsrdma_device_config known; uint64_t later; } newer = {{.size = sizeof newer, .mtu = 3, .seed = {1}}, 1};
	nfsrdma_device_config config = {.size = sizeof config, .mtu = 3, .seed = {1}, .crc32 = reentering_crc};
	nfsrdma_device *device = NULL;
	uint64_t deadline;
	size_t size;
	GIVES(NULL, nfsrdma_device_size(NULL, &size));
	GIVES(NULL, nfsrdma_device_size(&config, NULL));
	GIVES(UNSUPPORTED, nfsrdma_device_size(&newer.known, &size));
	newer.later = 0;
	REQUIRE(nfsrdma_device_size(&newer.known, &size) == NFSRDMA_OK);
	newer.known.size = 8;
	GIVES(SIZE, nfsrdma_device_size(&newer.known, &size));
	config.max_qps = UINT32_MAX;
	GIVES(INVALID, nfsrdma_device_size(&config, &size));
	config.max_qps = 0;

	char *block = calloc(2, size);
	GIVES(STALE, nfsrdma_deadline((nfsrdma_device *)block, &deadline));
	GIVES(NULL, nfsrdma_device_create(&config, NULL, size, &device));
	GIVES(MISALIGNED, nfsrdma_device_create(&config, block + 1, size, &device));
	GIVES(SIZE, nfsrdma_device_create(&config, block, size - 1, &device));
	config.seed[0] = 0;
	GIVES(INVALID, nfsrdma_device_create(&config, block, size, &device));
	REQUIRE(!device);
	config.seed[0] = 1, config.flags = 1u << 31;
	GIVES(INVALID, nfsrdma_device_create(&config, block, size, &device));
	config.flags = 0;
	TRY(nfsrdma_device_create(&config, block, size, &device));
	GIVES(FULL, nfsrdma_pd_create(device, &deadline));
	GIVES(MISALIGNED, nfsrdma_deadline(device, (uint64_t *)(block + size + 1)));
	GIVES(STALE, nfsrdma_rpc_probe((nfsrdma_rpc *)device));
	GIVES(STALE, nfsrdma_deadline(memcpy(block + size, block, size), &deadline));

	nfsrdma_device *second = hosts[1].device;
	nfsrdma_envelope envelope = {.size = sizeof envelope};
	hosts[1].device = device;
	REQUIRE(nfsrdma_receive(device, 0, &envelope, (uint8_t[16]){4}, 16) == NFSRDMA_DROPPED);
	REQUIRE(from_callback == NFSRDMA_ERR_IN_USE);
	hosts[1].device = second;
	TRY(nfsrdma_device_destroy(device));
	GIVES(STALE, nfsrdma_device_destroy(device));
	GIVES(NULL, nfsrdma_device_destroy(NULL));
	free(block);
}

static void queue_pairs(void)
{
	nfsrdma_device *device = hosts[0].device;
	void *block;
	nfsrdma_qp qp = host_add_qp(&hosts[0], 0, &block);
	nfsrdma_qp_attr attr = {.size = sizeof attr, .qp_state = 7};
	nfsrdma_send_wr wr = {.size = sizeof wr, .opcode = NFSRDMA_WR_SEND};
	uint32_t key;
	GIVES(INVALID, nfsrdma_qp_modify(device, qp, &attr, NFSRDMA_QP_STATE));
	says("invalid qp_state: out of range");
	attr.qp_state = NFSRDMA_QPS_RTS;
	GIVES(WRONG_STATE, nfsrdma_qp_modify(device, qp, &attr, NFSRDMA_QP_STATE));
	says("a queue pair cannot go from INIT to RTS");
	attr.qp_state = NFSRDMA_QPS_RTR;
	GIVES(INVALID, nfsrdma_qp_modify(device, qp, &attr, NFSRDMA_QP_STATE | NFSRDMA_QP_RQ_PSN));
	says("the transition also needs AV | PATH_MTU | MIN_RNR_TIMER | MAX_DEST_RD_ATOMIC | DEST_QPN");
	GIVES(UNSUPPORTED, nfsrdma_qp_modify(device, qp, &attr, 1u << 14));
	GIVES(WRONG_STATE, nfsrdma_post_send(device, qp, &wr));
	wr.num_sge = 1;
	GIVES(NULL, nfsrdma_post_send(device, qp, &wr));
	says("a pointer is null");
	wr.num_sge = 0, wr.opcode = 99;
	GIVES(INVALID, nfsrdma_post_send(device, qp, &wr));
	GIVES(INVALID, nfsrdma_post_recv(device, qp, 0, &(nfsrdma_sge){0}, UINT32_MAX));
	GIVES(INVALID, nfsrdma_register(device, hosts[0].pd, &attr, SIZE_MAX, 0, 0, &key));
	GIVES(INVALID, nfsrdma_register(device, hosts[0].pd, &attr, 8, 0, 1u << 9, &key));
	GIVES(MISALIGNED, nfsrdma_register(device, hosts[0].pd, block, 8, 4, 9, &key));
	GIVES(IN_USE, nfsrdma_cq_destroy(device, hosts[0].cq));
	GIVES(INVALID, nfsrdma_listen(device, 65536, 1, &(nfsrdma_listener){0}));

	/* A completion is not lost to a bad output, and a newer caller's extra field is zeroed. */
	struct { nfsrdma_wc known; uint64_t later; } wc = {{.size = 4}, 77};
	attr.qp_state = NFSRDMA_QPS_ERR;
	TRY(nfsrdma_post_recv(device, qp, 5, NULL, 0));
	TRY(nfsrdma_qp_modify(device, qp, &attr, NFSRDMA_QP_STATE));
	GIVES(SIZE, nfsrdma_poll_cq(device, hosts[0].cq, &wc.known));
	wc.known.size = sizeof wc;
	TRY(nfsrdma_poll_cq(device, hosts[0].cq, &wc.known));
	REQUIRE(wc.known.wr_id == 5 && wc.known.size == sizeof wc && wc.later == 0);

	char text[8];
	TRY(nfsrdma_qp_explain(device, qp, 0, text, sizeof text));
	REQUIRE(!strcmp(text, "the que"));
	GIVES(SIZE, nfsrdma_qp_explain(device, qp, 0, text, 0));
	GIVES(SIZE, nfsrdma_transmit(device, 0, 0, &(nfsrdma_envelope){.size = sizeof(nfsrdma_envelope)}, text, 8, &(size_t){0}));
	TRY(nfsrdma_qp_destroy(device, qp));
	free(block);
	GIVES(STALE, nfsrdma_qp_query(device, qp, &attr));
	GIVES(STALE, nfsrdma_qp_destroy(device, 0));
	GIVES(STALE, nfsrdma_qp_destroy(device, hosts[0].cq));
	GIVES(STALE, nfsrdma_release(device, 12345));
}

int main(void)
{
	wire_open();
	devices();
	queue_pairs();
	for (int result = NFSRDMA_ERR_MALFORMED; result <= NFSRDMA_DROPPED; result++)
		REQUIRE(strcmp(nfsrdma_strerror(result), "unknown result"));
	REQUIRE(!strcmp(nfsrdma_strerror(NFSRDMA_ERR_MALFORMED - 1), "unknown result"));
	host_close(&hosts[0]), host_close(&hosts[1]);
	return 0;
}
