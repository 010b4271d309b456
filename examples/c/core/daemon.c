/* An NFS server over RDMA, from the core archive and one UDP socket: daemon IPV4_ADDRESS.
 * It serves one client, and exits when that disconnects. one_file.h is the NFS part. */
#define _GNU_SOURCE
#include "udp.h"

#include "one_file.h"

static struct {
	nfsrdma_connection connection;
	nfsrdma_rpc *rpc;
	nfsrdma_rpc_memory memory;
	void *queues;
	size_t reply_len; /* Of a reply that the engine could not take yet. */
} client;

static void accept_client(nfsrdma_connection connection)
{
	nfsrdma_rpc_config config = {.size = sizeof config, .role = NFSRDMA_RPC_SERVER, .credits = 16, .send_depth = 32};
	nfsrdma_connection_info request = {.size = sizeof request};
	uint8_t private_data[8];
	nfsrdma_offer offer = {
		.size = sizeof offer, .initiator_depth = 4, .private_data = private_data, .private_data_len = 8,
	};
	nfsrdma_qp qp = host_add_qp(&host, 0, &client.queues);
	client.connection = connection;
	client.memory = rpc_memory(&config);
	TRY(nfsrdma_rpc_create(&config, &client.memory, host.device, host.pd, qp, &client.rpc));
	TRY(nfsrdma_connection_query(host.device, connection, &request));
	TRY(nfsrdma_rpc_negotiate(client.rpc, request.private_data, request.private_data_len));
	TRY(nfsrdma_rpc_private_data(client.rpc, private_data));
	TRY(nfsrdma_accept(host.device, connection, qp, &offer));
}

static void serve_client(void)
{
	static uint32_t reply[MAX_REPLY / 4];
	nfsrdma_wc wc = {.size = sizeof wc};
	nfsrdma_rpc_event event = {.size = sizeof event};
	while (nfsrdma_poll_cq(host.device, host.cq, &wc) == NFSRDMA_OK)
		if (nfsrdma_rpc_complete(client.rpc, wc.wr_id, wc.status, wc.byte_len) == NFSRDMA_ERR_LOST)
			TRY(nfsrdma_disconnect(host.device, client.connection));
	while (!client.reply_len || nfsrdma_rpc_reply(client.rpc, reply, client.reply_len) != NFSRDMA_AGAIN) {
		client.reply_len = 0;
		if (nfsrdma_rpc_poll(client.rpc, &event) != NFSRDMA_OK)
			return;
		client.reply_len = answer(event.message, event.length, reply);
	}
}

/* Returns 0 once the client has gone. */
static int take_events(void)
{
	nfsrdma_event event = {.size = sizeof event};
	while (nfsrdma_poll_event(host.device, &event) == NFSRDMA_OK) {
		if (event.kind == NFSRDMA_EVENT_CONNECT_REQUEST && client.rpc)
			TRY(nfsrdma_release(host.device, event.object)); /* That rejects it. */
		else if (event.kind == NFSRDMA_EVENT_CONNECT_REQUEST)
			accept_client(event.object);
		else if (event.kind == NFSRDMA_EVENT_CLOSED)
			return 0;
	}
	return 1;
}

int main(int argc, char **argv)
{
	nfsrdma_listener listener;
	if (argc != 2)
		return fputs("usage: daemon IPV4_ADDRESS\n", stderr), 2;
	open_device(argv[1]);
	TRY(nfsrdma_listen(host.device, 20049, 4, &listener));

	for (;;) {
		receive_packets();
		send_packets(); /* This runs the timers, which can complete work too. */
		if (!take_events())
			break;
		if (client.rpc)
			serve_client();
		send_packets();
		await_packet(UINT64_MAX);
	}
	TRY(nfsrdma_rpc_destroy(client.rpc));
	host_close(&host);
	free(client.memory.block);
	free(client.memory.arena);
	free(client.queues);
	return 0;
}
