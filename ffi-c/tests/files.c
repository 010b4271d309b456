/* The file client's arguments and failures, and the constants of nfsrdma_sizes.h. The lab's `files`
 * scenario runs it against servers. */
#include "wire.h"

#include <nfsrdma_sizes.h>

/* A constant may exceed its function's size only by padding. */
static void covers(size_t constant, size_t size) { REQUIRE(constant >= size && constant - size <= size / 16 + 16); }

static void check_sizes(uint32_t n)
{
	size_t size, arena;
	nfsrdma_device_config device = {
		.size = sizeof device, .max_pds = n, .max_keys = n + 1, .max_cqs = n + 2, .max_srqs = n + 3,
		.max_qps = n + 4, .max_listeners = n + 5, .max_connections = n + 6,
	};
	TRY(nfsrdma_device_size(&device, &size));
	covers(NFSRDMA_DEVICE_BYTES(n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6), size);
	TRY(nfsrdma_cq_size(n, &size));
	covers(NFSRDMA_CQ_BYTES(n), size);
	TRY(nfsrdma_srq_size(n, 3, &size));
	covers(NFSRDMA_SRQ_BYTES(n, 3), size);
	nfsrdma_qp_config qp = {
		.size = sizeof qp, .max_send_wr = n, .max_recv_wr = n + 1, .max_send_sge = 2, .max_recv_sge = 3,
		.max_inline_data = 5, .max_dest_rd_atomic = n - 1,
	};
	TRY(nfsrdma_qp_size(&qp, &size));
	covers(NFSRDMA_QP_BYTES(n, n + 1, 2, 3, 5, n - 1), size);
	nfsrdma_rpc_config rpc = {
		.size = sizeof rpc, .role = NFSRDMA_RPC_CLIENT, .credits = n, .back_credits = 2, .send_depth = 1,
		.inline_size = 2048, .chunk_memory = 9000,
	};
	TRY(nfsrdma_rpc_size(&rpc, &size, &arena));
	covers(NFSRDMA_RPC_BYTES(n, 2), size);
	REQUIRE(NFSRDMA_RPC_ARENA_BYTES(n, 2, 2048, 9000) == arena);
	nfsrdma_files_config files = {.size = sizeof files, .max_requests = n + 3, .max_calls = n};
	TRY(nfsrdma_files_size(&files, &size));
	covers(NFSRDMA_FILES_BYTES(n + 3, n), size);
}

static nfsrdma_files *files;

static void refused(nfsrdma_files_request request, nfsrdma_result result, const char *cause)
{
	char text[200];
	request.size = sizeof request;
	REQUIRE(nfsrdma_files_submit(files, &request) == result);
	TRY(nfsrdma_files_last_error(files, text, sizeof text));
	REQUIRE(strstr(text, cause));
}

int main(void)
{
	for (uint32_t n = 1; n <= 256; n++)
		check_sizes(n);

	static NFSRDMA_BLOCK(block, NFSRDMA_FILES_BYTES(2, 1));
	char text[200], long_name[600] = {0};
	wire_open();
	nfsrdma_device *device = hosts[0].device;
	nfsrdma_target target = {.size = sizeof target, .route = wire_route(0), .port = 20049, .path_mtu = NFSRDMA_MTU_1024};
	nfsrdma_files_config config = {.size = sizeof config, .max_requests = 2, .max_calls = 1, .patience_ms = 3000};
	REQUIRE(nfsrdma_files_create(device, &target, &config, block, sizeof block, &files) == NFSRDMA_ERR_INVALID);
	TRY(nfsrdma_last_error(device, text, sizeof text));
	REQUIRE(strstr(text, "owner"));
	config.owner_len = 6;
	REQUIRE(nfsrdma_files_create(device, &target, &config, block, 100, &files) == NFSRDMA_ERR_SIZE);
	TRY(nfsrdma_files_create(device, &target, &config, block, sizeof block, &files));
	REQUIRE(nfsrdma_device_destroy(device) == NFSRDMA_ERR_IN_USE);

	memset(long_name, 'x', sizeof long_name - 1);
	refused((nfsrdma_files_request){.operation = 99}, NFSRDMA_ERR_INVALID, "operation");
	refused((nfsrdma_files_request){.operation = NFSRDMA_FILES_READ, .flags = 1}, NFSRDMA_ERR_INVALID, "flags");
	refused((nfsrdma_files_request){.operation = NFSRDMA_FILES_READ, .len = 1}, NFSRDMA_ERR_NULL, "null");
	refused((nfsrdma_files_request){.operation = NFSRDMA_FILES_REMOVE}, NFSRDMA_ERR_INVALID, "a name has");
	refused((nfsrdma_files_request){.operation = NFSRDMA_FILES_LOOKUP, .name = long_name}, NFSRDMA_ERR_INVALID, "a name has");
	refused((nfsrdma_files_request){.operation = NFSRDMA_FILES_COMMIT, .handle = &(nfsrdma_file_handle){.len = 129}},
		NFSRDMA_ERR_INVALID, "handle");

	/* Nothing listens, so a request waits, says why, and then times out. */
	nfsrdma_files_request request = {.size = sizeof request, .operation = NFSRDMA_FILES_LOOKUP, .id = 7};
	nfsrdma_files_completion done = {.size = sizeof done};
	uint64_t deadline;
	REQUIRE(nfsrdma_files_explain(files, text, sizeof text) == NFSRDMA_EMPTY);
	TRY(nfsrdma_files_submit(files, &request));
	REQUIRE(nfsrdma_files_submit(files, &request) == NFSRDMA_AGAIN);
	for (now = 0; now < 4000000000 && nfsrdma_files_poll(files, &done) == NFSRDMA_AGAIN; now += 1000000) {
		nfsrdma_files_explain(files, text, sizeof text);
		TRY(nfsrdma_files_drive(files, now, &deadline));
		/* An idle step jumps to the device's next timer, which the client's own must not wait for. */
		uint64_t end = now + 100000;
		while (wire_step() && now < end)
			;
		now = end;
	}
	REQUIRE(done.id == 7 && done.failure == NFSRDMA_FILES_TIMED_OUT && strstr(text, "nothing listens"));

	TRY(nfsrdma_files_submit(files, &request));
	TRY(nfsrdma_files_cancel(files, now));
	TRY(nfsrdma_files_poll(files, &done));
	REQUIRE(done.failure == NFSRDMA_FILES_CANCELLED);
	nfsrdma_files_close(files);
	refused(request, NFSRDMA_ERR_WRONG_STATE, "closed");
	TRY(nfsrdma_files_destroy(files));
	REQUIRE(nfsrdma_files_poll(files, &done) == NFSRDMA_ERR_STALE);

	nfsrdma_files_entry entry = {.size = sizeof entry};
	REQUIRE(nfsrdma_files_next_entry(long_name, 100, &(size_t){0}, &entry) == NFSRDMA_EMPTY);
	REQUIRE(nfsrdma_files_next_entry(long_name, 100, &(size_t){101}, &entry) == NFSRDMA_ERR_INVALID);
	host_close(&hosts[0]);
	host_close(&hosts[1]);
}
