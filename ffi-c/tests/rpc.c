/* An RPC client on a channel of the caller's own, a server on our device, and the header codec. */
#include "engines.h"

enum { DATA = 200001, PADDED = 200004 };

static uint32_t arena_key;
static int exposed, exposures;

static int32_t post(void *context, const nfsrdma_rpc_work *work)
{
	nfsrdma_sge sge = {work->offset, work->length, arena_key};
	nfsrdma_send_wr wr = {.size = sizeof wr, .wr_id = work->wr_id, .opcode = work->opcode, .send_flags = NFSRDMA_SEND_SIGNALED,
			      .sg_list = &sge, .num_sge = work->length > 0, .remote_addr = work->remote_addr, .rkey = work->rkey};
	if (work->opcode == NFSRDMA_POST_RECV)
		return nfsrdma_post_recv(context, qps[0], work->wr_id, &sge, 1);
	return nfsrdma_post_send(context, qps[0], &wr);
}

/* The arena is registered once, as it would be on a card. */
static int32_t expose(void *context, uint32_t offset, uint32_t length, uint32_t access, uint64_t *addr, uint32_t *rkey)
{
	(void)context;
	REQUIRE(length == (access == NFSRDMA_ACCESS_REMOTE_READ ? DATA : PADDED));
	*addr = offset, *rkey = arena_key, exposed++, exposures++;
	return 0;
}

static void conceal(void *context, uint32_t rkey)
{
	(void)context;
	exposed -= rkey == arena_key;
}

/* The program's argument and result are each one opaque. */
static void plan(void *context, const nfsrdma_procedure *procedure, const uint8_t *arguments, size_t len, nfsrdma_plan *out)
{
	REQUIRE(context == engines && procedure->program == 7 && len == 4 + PADDED && arguments[3] == DATA % 256);
	REQUIRE(out->size == sizeof *out);
	out->max_results = 4 + PADDED, out->argument = 0, out->result = DATA;
}

static void call_and_reply(void)
{
	static uint32_t call[11 + PADDED / 4], reply[7 + PADDED / 4];
	const uint32_t call_header[] = {9, 0, 2, 7, 1, 1, 0, 0, 0, 0, DATA}, reply_header[] = {9, 1, 0, 0, 0, 0, DATA};
	for (int i = 0; i < 11; i++)
		call[i] = htonl(call_header[i]), reply[i % 7] = htonl(reply_header[i % 7]);
	for (int i = 0; i < DATA; i++)
		((char *)(call + 11))[i] = (char)rand(), ((char *)(reply + 7))[i] = (char)rand();

	loss_percent = 2;
	TRY(nfsrdma_rpc_call(engines[0], call, sizeof call));
	REQUIRE(nfsrdma_rpc_call(engines[0], call, sizeof call) == NFSRDMA_ERR_IN_USE);
	nfsrdma_rpc_event event = await_message(1, NFSRDMA_RPC_EVENT_CALL);
	REQUIRE(event.length == sizeof call && !memcmp(event.message, call, sizeof call));
	REQUIRE(nfsrdma_rpc_reply(engines[1], event.message, event.length) == NFSRDMA_ERR_INVALID);
	REQUIRE(nfsrdma_rpc_reply(engines[1], call, sizeof call) == NFSRDMA_ERR_MALFORMED);
	TRY(nfsrdma_rpc_reply(engines[1], reply, sizeof reply));
	event = await_message(0, NFSRDMA_RPC_EVENT_REPLY);
	REQUIRE(event.length == sizeof reply && !memcmp(event.message, reply, sizeof reply));
	nfsrdma_rpc_info info = {.size = sizeof info};
	TRY(nfsrdma_rpc_query(engines[0], &info));
	REQUIRE(exposures == 2 && exposed == 0 && info.credits == 4 && info.inline_send == 2048);

	TRY(nfsrdma_rpc_call(engines[0], call, sizeof call));
	await_message(1, NFSRDMA_RPC_EVENT_CALL);
	TRY(nfsrdma_rpc_refuse(engines[1], 9));
	REQUIRE(await_message(0, NFSRDMA_RPC_EVENT_FAILED).result == NFSRDMA_ERR_TOO_LARGE);
	loss_percent = 100;
	TRY(nfsrdma_rpc_call(engines[0], call, sizeof call));
	REQUIRE(await_message(0, NFSRDMA_RPC_EVENT_FAILED).result == NFSRDMA_ERR_LOST && exposed == 0);
}

static void client_calls_server(void)
{
	nfsrdma_binding binding = {.size = sizeof binding, .context = engines, .plan = plan, .result = result};
	nfsrdma_rpc_config config = {.size = sizeof config, .role = NFSRDMA_RPC_CLIENT, .credits = 4, .send_depth = 8,
				     .inline_size = 2048, .chunk_memory = 1 << 18, .binding = &binding};
	nfsrdma_rpc_memory memory[2] = {rpc_memory(&config), rpc_memory(&config)};
	void *blocks[2];
	uint8_t private_data[8];
	wire_open();
	nfsrdma_channel channel = {.size = sizeof channel, .context = hosts[0].device, .post = post, .conceal = conceal};
	for (int i = 0; i < 2; i++)
		qps[i] = host_add_qp(&hosts[i], 0, &blocks[i]);
	TRY(nfsrdma_register(hosts[0].device, hosts[0].pd, memory[0].arena, memory[0].arena_size, 0, 7, &arena_key));
	REQUIRE(nfsrdma_rpc_create_on(&config, &memory[0], &channel, &engines[0]) == NFSRDMA_ERR_NULL);
	channel.expose = expose;
	TRY(nfsrdma_rpc_create_on(&config, &memory[0], &channel, &engines[0]));
	config.role = NFSRDMA_RPC_SERVER;
	TRY(nfsrdma_rpc_create(&config, &memory[1], hosts[1].device, hosts[1].pd, qps[1], &engines[1]));
	TRY(nfsrdma_rpc_private_data(engines[0], private_data));
	nfsrdma_offer offer = {.size = sizeof offer, .responder_resources = 2, .initiator_depth = 2,
			       .private_data = private_data, .private_data_len = 8};
	nfsrdma_connection ends[2];
	wire_connect(qps, &offer, ends);
	for (int i = 0; i < 2; i++) {
		nfsrdma_connection_info info = {.size = sizeof info};
		TRY(nfsrdma_connection_query(hosts[i].device, ends[i], &info));
		TRY(nfsrdma_rpc_negotiate(engines[i], info.private_data, info.private_data_len));
	}
	call_and_reply();
	TRY(nfsrdma_deregister(hosts[0].device, arena_key));
	for (int i = 0; i < 2; i++) {
		TRY(nfsrdma_rpc_destroy(engines[i]));
		REQUIRE(nfsrdma_rpc_probe(engines[i]) == NFSRDMA_ERR_STALE);
		TRY(nfsrdma_qp_destroy(hosts[i].device, qps[i]));
		TRY(nfsrdma_pd_destroy(hosts[i].device, hosts[i].pd));
		host_close(&hosts[i]);
		free(blocks[i]), free(memory[i].block), free(memory[i].arena);
	}
}

static void codec(void)
{
	const nfsrdma_segment segments[] = {{NFSRDMA_LIST_READ, 40, 1, 2, 3}, {NFSRDMA_LIST_WRITE, 1, 4, 5, 6}, {NFSRDMA_LIST_REPLY, 0, 7, 8, 9}};
	const uint32_t expected[] = {5, 1, 32, 1, 1, 40, 1, 2, 0, 3, 0, 1, 0, 1, 1, 4, 5, 0, 6, 0, 1, 1, 7, 8, 0, 9};
	nfsrdma_header header = {.size = sizeof header, .xid = 5, .version = 1, .credits = 32, .kind = NFSRDMA_HEADER_NOMSG,
				 .write_chunks = 2, .has_reply_chunk = 1, .segments = 3, .length = sizeof expected};
	nfsrdma_header parsed = {.size = sizeof parsed};
	nfsrdma_segment found[3];
	uint32_t message[26];
	size_t len;
	REQUIRE(nfsrdma_header_encode(&header, segments, message, sizeof message - 1, &len) == NFSRDMA_ERR_SIZE);
	TRY(nfsrdma_header_encode(&header, segments, message, sizeof message, &len));
	for (int i = 0; i < 26; i++)
		REQUIRE(ntohl(message[i]) == expected[i]);
	REQUIRE(nfsrdma_header_parse(message, len, &parsed, found, 2) == NFSRDMA_ERR_SIZE);
	TRY(nfsrdma_header_parse(message, len, &parsed, found, 3));
	REQUIRE(!memcmp(&parsed, &header, sizeof header) && !memcmp(found, segments, sizeof found));
	REQUIRE(nfsrdma_header_parse(message, len - 4, &parsed, found, 3) == NFSRDMA_ERR_MALFORMED && parsed.error == NFSRDMA_HEADER_ERR_CHUNK);
	REQUIRE(nfsrdma_header_parse(message, 27, &parsed, found, 3) == NFSRDMA_ERR_MALFORMED && parsed.error == 0);
	message[1] = htonl(2);
	REQUIRE(nfsrdma_header_parse(message, len, &parsed, NULL, 0) == NFSRDMA_ERR_UNSUPPORTED && parsed.xid == 5);
	parsed.kind = NFSRDMA_HEADER_ERROR, parsed.version_low = parsed.version_high = 1;
	TRY(nfsrdma_header_encode(&parsed, NULL, message, sizeof message, &len));
	REQUIRE(len == 28 && ntohl(message[4]) == NFSRDMA_HEADER_ERR_VERS);
}

int main(void)
{
	client_calls_server();
	codec();
	return 0;
}
