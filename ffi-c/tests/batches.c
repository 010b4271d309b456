/* Arrays of work requests, batches of packets, and changes to queues and regions that are in use. */
#include "wire.h"

enum { LONG = 32 * 1024 };

static uint8_t memory[2][LONG];
static uint32_t keys[2];
static nfsrdma_qp qps[2];

static void run_until_idle(void)
{
	for (int steps = 0; wire_step(); steps++)
		REQUIRE(steps < 10000);
}

static nfsrdma_send_wr write_of(const nfsrdma_sge *sge, uint64_t to, uint32_t flags)
{
	return (nfsrdma_send_wr){
		.size = sizeof(nfsrdma_send_wr), .wr_id = to, .opcode = NFSRDMA_WR_RDMA_WRITE, .sg_list = sge,
		.num_sge = 1, .remote_addr = to, .rkey = keys[1], .send_flags = NFSRDMA_SEND_SIGNALED | flags,
	};
}

static void connect_from_port(uint32_t source_port)
{
	nfsrdma_target target = {.size = sizeof target, .route = wire_route(0), .port = 7,
				 .path_mtu = NFSRDMA_MTU_1024, .retry_cnt = 7, .source_port = 65536};
	nfsrdma_offer offer = {.size = sizeof offer};
	nfsrdma_connection_info info = {.size = sizeof info};
	nfsrdma_connection connection;
	TRY(nfsrdma_listen(hosts[1].device, 7, 1, &(nfsrdma_listener){0}));
	REQUIRE(nfsrdma_connect(hosts[0].device, qps[0], &target, &offer, &connection) == NFSRDMA_ERR_INVALID);
	target.source_port = source_port;
	TRY(nfsrdma_connect(hosts[0].device, qps[0], &target, &offer, &connection));
	connection = wire_await(1, NFSRDMA_EVENT_CONNECT_REQUEST).object;
	TRY(nfsrdma_connection_query(hosts[1].device, connection, &info));
	REQUIRE(info.source_port == source_port && info.port == 7);
	TRY(nfsrdma_accept(hosts[1].device, connection, qps[1], &offer));
	run_until_idle();
}

/* The array is a newer caller's, so its stride is not the library's sizeof. */
static void all_are_posted_or_none(void)
{
	nfsrdma_device *device = hosts[0].device;
	nfsrdma_sge sges[] = {{(uintptr_t)"ab", 2, 0}, {(uintptr_t)"cd", 2, 0}};
	struct { nfsrdma_send_wr known; uint64_t later; } wrs[2] = {0};
	for (int i = 0; i < 2; i++) {
		wrs[i].known = write_of(&sges[i], 2 * i, NFSRDMA_SEND_INLINE);
		wrs[i].known.size = sizeof *wrs;
	}
#define POST(count) nfsrdma_post_sends(device, qps[0], &wrs[0].known, count)
	wrs[1].later = 1;
	REQUIRE(POST(2) == NFSRDMA_ERR_UNSUPPORTED);
	wrs[1].later = 0;
	wrs[1].known.size -= 8;
	REQUIRE(POST(2) == NFSRDMA_ERR_SIZE);
	wrs[1].known.size += 8;
	sges[1] = (nfsrdma_sge){(uintptr_t)memory[0], 33, 0};
	REQUIRE(POST(2) == NFSRDMA_ERR_INVALID); /* Over max_inline_data, which only the core knows. */
	REQUIRE(POST(SIZE_MAX) == NFSRDMA_ERR_INVALID);
	REQUIRE(nfsrdma_post_sends(device, qps[0], NULL, 1) == NFSRDMA_ERR_NULL);
	TRY(nfsrdma_post_sends(device, qps[0], NULL, 0));
	run_until_idle();
	REQUIRE(!memory[1][0]);

	sges[1] = (nfsrdma_sge){(uintptr_t)"cd", 2, 0};
	TRY(POST(2));
	run_until_idle();
	REQUIRE(!memcmp(memory[1], "abcd", 4));
}

/* Two completions are waiting. */
static void completions_survive_a_resize_until_discarded(void)
{
	nfsrdma_device *device = hosts[0].device;
	nfsrdma_wc wc = {.size = sizeof wc};
	size_t size;
	TRY(nfsrdma_cq_size(2, &size));
	void *block = malloc(size);
	REQUIRE(nfsrdma_cq_resize(device, hosts[0].cq, 2, block, size - 1) == NFSRDMA_ERR_SIZE);
	REQUIRE(nfsrdma_cq_resize(device, hosts[0].cq, 1, block, size) == NFSRDMA_ERR_INVALID);
	TRY(nfsrdma_cq_resize(device, hosts[0].cq, 2, block, size));
	free(hosts[0].blocks[1]);
	hosts[0].blocks[1] = block;

	TRY(nfsrdma_cq_discard(device, hosts[0].cq, qps[1]));
	TRY(nfsrdma_poll_cq(device, hosts[0].cq, &wc));
	REQUIRE(wc.wr_id == 0 && wc.status == NFSRDMA_WC_SUCCESS);
	TRY(nfsrdma_cq_discard(device, hosts[0].cq, qps[0]));
	REQUIRE(nfsrdma_poll_cq(device, hosts[0].cq, &wc) == NFSRDMA_AGAIN);
}

enum { WRITE_FIRST = 6, PAYLOADS = 2 * LONG };

/* Posts a WRITE of the first `length` bytes of the memory, which are new. */
static void post_random_write(uint32_t length)
{
	nfsrdma_sge sge = {0, length, keys[0]};
	nfsrdma_send_wr wr = write_of(&sge, 0, 0);
	for (uint32_t i = 0; i < length; i++)
		memory[0][i] = (uint8_t)rand();
	TRY(nfsrdma_post_send(hosts[0].device, qps[0], &wr));
}

static void await_write(void)
{
	REQUIRE(wire_completion(0).status == NFSRDMA_WC_SUCCESS && !memcmp(memory[0], memory[1], LONG));
}

/* A new path's congestion window is smaller than the long WRITE, and grows as packets are acknowledged. */
static void open_the_window(void)
{
	for (int i = 0; i < 8; i++) {
		post_random_write(LONG);
		await_write();
	}
}

static nfsrdma_counters receiver_counters(void)
{
	nfsrdma_counters counters = {.size = sizeof counters};
	TRY(nfsrdma_count(hosts[1].device, 0, &counters));
	return counters;
}

/* The identifications wrap within a batch, and are known, so every bit of each ICRC is checked. */
static void a_write_travels_in_batches(int receive_many)
{
	static uint8_t payloads[65507];
	nfsrdma_envelope envelope = {.size = sizeof envelope};
	size_t len, packets, largest = 0, messages = 0;
	post_random_write(LONG);
	while (nfsrdma_transmit_many(hosts[0].device, now, 65534, &envelope, payloads, sizeof payloads, &len,
				     &packets) == NFSRDMA_OK) {
		REQUIRE(envelope.ident == 65534 && envelope.ident_known);
		if (receive_many)
			TRY(nfsrdma_receive_many(hosts[1].device, now, &envelope, payloads, packets * len, len));
		for (size_t i = 0; i < packets; i++, envelope.ident++) {
			if (!receive_many)
				TRY(nfsrdma_receive(hosts[1].device, now, &envelope, payloads + i * len, len));
			messages += payloads[i * len] == WRITE_FIRST;
		}
		largest = packets > largest ? packets : largest;
	}
	/* The data is there before the clock moves, so no retransmission brought it. */
	REQUIRE(largest > 16 && messages == 1 && !memcmp(memory[0], memory[1], LONG));
	await_write();
}

/* The rest of a WRITE after its first packet, as receive offload would coalesce it. */
struct batch {
	nfsrdma_envelope envelope;
	uint8_t *payloads; /* On the heap and of exactly `total` bytes, so that valgrind sees an overrun. */
	size_t total, len, packets;
};

/* Starts a WRITE of eight full packets and a short one, and delivers only the first packet. */
static struct batch hold_a_batch(void)
{
	static uint8_t payloads[PAYLOADS];
	struct batch batch = {.envelope.size = sizeof batch.envelope};
	nfsrdma_envelope envelope = batch.envelope;
	size_t len;
	post_random_write(8 * 1024 + 100);
	TRY(nfsrdma_transmit(hosts[0].device, now, 0, &envelope, payloads, NFSRDMA_MAX_PACKET, &len));
	TRY(nfsrdma_receive(hosts[1].device, now, &envelope, payloads, len));
	while (nfsrdma_transmit(hosts[0].device, now, (uint16_t)batch.packets, &envelope, payloads + batch.total,
				NFSRDMA_MAX_PACKET, &len) == NFSRDMA_OK) {
		if (!batch.packets) {
			batch.envelope = envelope;
			batch.len = len;
		}
		batch.total += len;
		REQUIRE(++batch.packets <= 8);
	}
	REQUIRE(batch.packets == 8 && batch.total % batch.len);
	batch.payloads = memcpy(malloc(batch.total), payloads, batch.total);
	return batch;
}

static nfsrdma_result deliver(const struct batch *batch)
{
	return nfsrdma_receive_many(hosts[1].device, now, &batch->envelope, batch->payloads, batch->total, batch->len);
}

static void the_last_payload_may_be_shorter(uint8_t ident_known)
{
	struct batch batch = hold_a_batch();
	uint64_t before = receiver_counters().packets_received;
	batch.envelope.ident_known = ident_known;
	TRY(deliver(&batch));
	REQUIRE(receiver_counters().packets_received == before + 8 && !memcmp(memory[0], memory[1], LONG));
	await_write();
	free(batch.payloads);
}

static void a_damaged_packet_is_dropped_and_retransmitted(void)
{
	struct batch batch = hold_a_batch();
	nfsrdma_counters before = receiver_counters();
	uint8_t old[1024];
	memcpy(old, memory[1] + 4 * 1024, sizeof old);
	batch.payloads[3 * batch.len + 100] ^= 1;
	REQUIRE(deliver(&batch) == NFSRDMA_DROPPED);
	REQUIRE(receiver_counters().packets_received == before.packets_received + 8);
	REQUIRE(receiver_counters().packets_dropped > before.packets_dropped);
	/* The packets before it are stored, and none of its own bytes. */
	REQUIRE(!memcmp(memory[0], memory[1], 4 * 1024) && !memcmp(memory[1] + 4 * 1024, old, sizeof old));
	await_write();
	free(batch.payloads);
}

static void bad_batch_arguments_deliver_nothing(void)
{
	struct batch batch = hold_a_batch();
	nfsrdma_device *device = hosts[1].device;
	const nfsrdma_envelope *envelope = &batch.envelope, unsized = {0};
	const uint8_t *payloads = batch.payloads;
	size_t total = batch.total, len = batch.len;
	nfsrdma_counters before = receiver_counters();
	char text[256];
	REQUIRE(nfsrdma_receive_many(NULL, now, envelope, payloads, total, len) == NFSRDMA_ERR_NULL);
	REQUIRE(nfsrdma_receive_many((void *)&before, now, envelope, payloads, total, len) == NFSRDMA_ERR_STALE);
	REQUIRE(nfsrdma_receive_many(device, now, NULL, payloads, total, len) == NFSRDMA_ERR_NULL);
	REQUIRE(nfsrdma_receive_many(device, now, (void *)(payloads + 1), payloads, total, len) ==
		NFSRDMA_ERR_MISALIGNED);
	REQUIRE(nfsrdma_receive_many(device, now, &unsized, payloads, total, len) == NFSRDMA_ERR_SIZE);
	REQUIRE(nfsrdma_receive_many(device, now, envelope, NULL, total, len) == NFSRDMA_ERR_NULL);
	REQUIRE(nfsrdma_receive_many(device, now, envelope, payloads, SIZE_MAX, len) == NFSRDMA_ERR_INVALID);
	REQUIRE(nfsrdma_receive_many(device, now, envelope, payloads, total, 0) == NFSRDMA_ERR_INVALID);
	TRY(nfsrdma_last_error(device, text, sizeof text));
	REQUIRE(strstr(text, "invalid len"));
	REQUIRE(receiver_counters().packets_received == before.packets_received);

	/* A peer can cause these, so they are counted drops: an empty datagram, and wrong boundaries. */
	REQUIRE(nfsrdma_receive_many(device, now, envelope, NULL, 0, 0) == NFSRDMA_DROPPED);
	REQUIRE(nfsrdma_receive_many(device, now, envelope, payloads, total, SIZE_MAX) == NFSRDMA_DROPPED);
	REQUIRE(nfsrdma_receive_many(device, now, envelope, payloads, 10, 1) == NFSRDMA_DROPPED);
	REQUIRE(receiver_counters().packets_dropped == before.packets_dropped + 12);

	TRY(deliver(&batch));
	await_write();
	free(batch.payloads);
}

static void a_reregistered_region_keeps_its_key(void)
{
	char other[4] = "";
	nfsrdma_sge sge = {(uintptr_t)"new", 4, 0};
	nfsrdma_send_wr wr = write_of(&sge, 4096, NFSRDMA_SEND_INLINE);
#define REREGISTER(key, access) nfsrdma_reregister(hosts[1].device, key, hosts[1].pd, other, 4, 4096, access)
	REQUIRE(REREGISTER(keys[1] ^ 1, 0) == NFSRDMA_ERR_STALE);
	TRY(REREGISTER(keys[1], NFSRDMA_ACCESS_LOCAL_WRITE | NFSRDMA_ACCESS_REMOTE_WRITE));
	TRY(nfsrdma_post_send(hosts[0].device, qps[0], &wr));
	REQUIRE(wire_completion(0).status == NFSRDMA_WC_SUCCESS && !strcmp(other, "new"));
	TRY(REREGISTER(keys[1], 0));
	TRY(nfsrdma_post_send(hosts[0].device, qps[0], &wr));
	REQUIRE(wire_completion(0).status == NFSRDMA_WC_REM_ACCESS_ERR);
}

static void test_with(uint32_t flags)
{
	void *blocks[2];
	memset(memory, 0, sizeof memory);
	for (int i = 0; i < 2; i++) {
		host_open(&hosts[i], (const uint8_t[16]){1 + i}, flags);
		qps[i] = host_add_qp(&hosts[i], 0, &blocks[i]);
		TRY(nfsrdma_register(hosts[i].device, hosts[i].pd, memory[i], LONG, 0,
				     NFSRDMA_ACCESS_LOCAL_WRITE | NFSRDMA_ACCESS_REMOTE_WRITE, &keys[i]));
	}
	connect_from_port(665);
	all_are_posted_or_none();
	completions_survive_a_resize_until_discarded();
	open_the_window();
	a_write_travels_in_batches(0);
	a_write_travels_in_batches(1);
	the_last_payload_may_be_shorter(1);
	the_last_payload_may_be_shorter(0);
	bad_batch_arguments_deliver_nothing();
	a_damaged_packet_is_dropped_and_retransmitted();
	a_reregistered_region_keeps_its_key();
	for (int i = 0; i < 2; i++) {
		host_close(&hosts[i]);
		free(blocks[i]);
	}
}

int main(void)
{
	test_with(0);
	test_with(NFSRDMA_DEVICE_OFFLOAD);
	return 0;
}
