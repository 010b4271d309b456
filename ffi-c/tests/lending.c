/* An engine's errors and waits, and messages that it does not copy. */
#include "engines.h"

enum { DATA = 100000 };

static char text[256], sent[DATA], received[DATA];
static uint32_t call[11], reply[7];

#define SAYS(words) REQUIRE(!nfsrdma_last_error(hosts[0].device, text, sizeof text) && strstr(text, words))

static void plan(void *context, const nfsrdma_procedure *procedure, const uint8_t *arguments, size_t len, nfsrdma_plan *out)
{
	(void)context, (void)procedure, (void)arguments, (void)len;
	out->max_results = 4 + DATA, out->argument = 0, out->result = DATA;
}

static nfsrdma_result call_direct(void)
{
	nfsrdma_rpc_direct direct = {sizeof direct, sizeof call, sent, DATA, memset(received, 0, DATA), DATA};
	return nfsrdma_rpc_call_direct(engines[0], call, sizeof call, &direct);
}

/* The server keeps the call while it builds the reply from it. */
static void echo_in_place(void)
{
	char *buffer;
	nfsrdma_rpc_event event = await_message(1, NFSRDMA_RPC_EVENT_CALL);
	TRY(nfsrdma_rpc_keep(engines[1]));
	TRY(nfsrdma_rpc_buffer(engines[1], sizeof reply + DATA, (void **)&buffer));
	memcpy(buffer, reply, sizeof reply);
	memcpy(buffer + sizeof reply, event.message + sizeof call, DATA);
	TRY(nfsrdma_rpc_release(engines[1], event.message));
	REQUIRE(nfsrdma_rpc_release(engines[1], event.message) == NFSRDMA_ERR_INVALID);
	TRY(nfsrdma_rpc_reply_in_place(engines[1], buffer, sizeof reply + DATA));
}

static void full_key_table_is_named(void)
{
	uint32_t keys[32], count = 0;
	while (nfsrdma_register(hosts[0].device, hosts[0].pd, sent, 1, 0, 0, &keys[count]) == NFSRDMA_OK)
		count++;
	nfsrdma_usage usage = {.size = sizeof usage};
	TRY(nfsrdma_device_usage(hosts[0].device, &usage));
	REQUIRE(usage.keys == 32 && usage.qps == 1 && usage.connections == 1);
	REQUIRE(call_direct() == NFSRDMA_ERR_FULL);
	SAYS("key");
	while (count--)
		TRY(nfsrdma_deregister(hosts[0].device, keys[count]));
}

static void nothing_is_copied(void)
{
	nfsrdma_rpc_counters counters = {.size = sizeof counters};
	REQUIRE(nfsrdma_rpc_explain(engines[0], text, sizeof text) == NFSRDMA_EMPTY);
	TRY(call_direct());
	TRY(nfsrdma_rpc_explain(engines[0], text, sizeof text));
	REQUIRE(strstr(text, "waiting for"));
	echo_in_place();
	nfsrdma_rpc_event event = await_message(0, NFSRDMA_RPC_EVENT_REPLY);
	REQUIRE(event.placed_position == sizeof reply && event.placed_length == DATA && !memcmp(sent, received, DATA));
	for (int i = 0; i < 2; i++) {
		TRY(nfsrdma_rpc_count(engines[i], &counters));
		REQUIRE(counters.read_chunks == 1 && counters.write_chunks == 1 && counters.bytes_copied < 300);
	}
}

static void parts_are_gathered(void)
{
	TRY(nfsrdma_rpc_callv(engines[0], (nfsrdma_part[]){{call, sizeof call}, {NULL, 0}, {sent, DATA}}, 3));
	REQUIRE(!memcmp(await_message(1, NFSRDMA_RPC_EVENT_CALL).message + sizeof call, sent, DATA));
	TRY(nfsrdma_rpc_replyv(engines[1], (nfsrdma_part[]){{reply, sizeof reply}, {sent, DATA}}, 2));
	REQUIRE(!memcmp(await_message(0, NFSRDMA_RPC_EVENT_REPLY).message + sizeof reply, sent, DATA));
}

static void revoked_memory_is_left_alone(void)
{
	TRY(call_direct());
	TRY(nfsrdma_rpc_revoke(engines[0], 9));
	REQUIRE(await_message(0, NFSRDMA_RPC_EVENT_FAILED).result == NFSRDMA_ERR_LOST && !received[0]);
	REQUIRE(call_direct() == NFSRDMA_ERR_LOST);
	TRY(nfsrdma_rpc_last_error(engines[0], text, sizeof text));
	REQUIRE(strstr(text, "lost"));
}

int main(void)
{
	nfsrdma_binding binding = {.size = sizeof binding, .plan = plan, .result = result};
	nfsrdma_rpc_config config = {.size = sizeof config, .role = NFSRDMA_RPC_CLIENT, .credits = 4, .send_depth = 8,
				     .inline_size = 1024, .chunk_memory = 1 << 19, .binding = &binding};
	nfsrdma_rpc_memory memory[2] = {rpc_memory(&config), rpc_memory(&config)};
	nfsrdma_connection ends[2];
	void *blocks[2];
	call[0] = reply[0] = htonl(9), call[2] = htonl(2), reply[1] = htonl(1), call[10] = reply[6] = htonl(DATA);
	memset(sent, 'x', DATA);
	wire_open();
	for (int i = 0; i < 2; i++)
		qps[i] = host_add_qp(&hosts[i], 0, &blocks[i]);

	config.credits = 1 << 20;
	REQUIRE(nfsrdma_rpc_create(&config, &memory[0], hosts[0].device, hosts[0].pd, qps[0], &engines[0]) < 0);
	SAYS("credits");
	config.credits = 4;
	for (int i = 0; i < 2; i++, config.role = NFSRDMA_RPC_SERVER)
		TRY(nfsrdma_rpc_create(&config, &memory[i], hosts[i].device, hosts[i].pd, qps[i], &engines[i]));
	REQUIRE(call_direct() == NFSRDMA_ERR_WRONG_STATE);
	REQUIRE(nfsrdma_device_destroy(hosts[0].device) == NFSRDMA_ERR_IN_USE);
	SAYS("engines");

	wire_connect(qps, &(nfsrdma_offer){.size = sizeof(nfsrdma_offer), .responder_resources = 2, .initiator_depth = 2}, ends);
	full_key_table_is_named();
	nothing_is_copied();
	parts_are_gathered();
	revoked_memory_is_left_alone();
	for (int i = 0; i < 2; i++) {
		TRY(nfsrdma_rpc_destroy(engines[i]));
		host_close(&hosts[i]);
		free(blocks[i]), free(memory[i].block), free(memory[i].arena);
	}
	return 0;
}
