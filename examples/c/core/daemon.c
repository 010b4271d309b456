/* An NFS server over RDMA, from the core archive and one UDP socket: daemon IPV4_ADDRESS.
 * It serves one client, and exits when that disconnects. one_file.h is the NFS part. */
#define _GNU_SOURCE
#include "common.h"
#include "one_file.h"
#include <arpa/inet.h>
#include <poll.h>
#include <sys/random.h>
#include <time.h>

static struct host host;
static struct sockaddr_in local = {.sin_family = AF_INET};
static int udp;

static uint64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void receive_packets(void)
{
	static uint8_t packet[NFSRDMA_MAX_PACKET];
	struct sockaddr_in from = {0};
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(1)];
	struct iovec buffer = {packet, sizeof packet};
	ssize_t len;
	for (int batch = 0; batch < 64; batch++) {
		struct msghdr message = {
			.msg_name = &from, .msg_namelen = sizeof from, .msg_iov = &buffer, .msg_iovlen = 1,
			.msg_control = control, .msg_controllen = sizeof control,
		};
		if ((len = recvmsg(udp, &message, MSG_DONTWAIT)) < 0)
			return;
		struct cmsghdr *tos = CMSG_FIRSTHDR(&message); /* It has the ECN mark. */
		nfsrdma_envelope envelope = {
			.size = sizeof envelope, .source = {[10] = 0xff, 0xff}, .destination = {[10] = 0xff, 0xff},
			.source_port = ntohs(from.sin_port), .destination_port = 4791,
			.ip.traffic_class = tos ? *CMSG_DATA(tos) : 0,
		};
		memcpy(envelope.source + 12, &from.sin_addr, 4);
		memcpy(envelope.destination + 12, &local.sin_addr, 4);
		nfsrdma_receive(host.device, now(), &envelope, packet, (size_t)len); /* Drops are counted. */
	}
}

static void send_packets(void)
{
	static uint8_t packet[NFSRDMA_MAX_PACKET];
	static int tos;
	nfsrdma_envelope envelope = {.size = sizeof envelope};
	size_t len;
	while (nfsrdma_transmit(host.device, now(), 0, &envelope, packet, sizeof packet, &len) == NFSRDMA_OK) {
		struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(envelope.destination_port)};
		memcpy(&to.sin_addr, envelope.destination + 12, 4);
		if (tos != (int)envelope.ip.traffic_class) {
			tos = (int)envelope.ip.traffic_class;
			setsockopt(udp, IPPROTO_IP, IP_TOS, &tos, sizeof tos);
		}
		/* A failure is a loss, which is retransmitted. The report keeps the blame off the peer. */
		if (sendto(udp, packet, len, 0, &to, sizeof to) < 0)
			TRY(nfsrdma_report_obstacle(host.device, envelope.destination, NFSRDMA_OBSTACLE_NOT_SENT));
	}
}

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
	/* Don't Fragment on an unconnected socket gives IPv4 identification 0, which the ICRC covers. */
	int dont_fragment = IP_PMTUDISC_DO;
	uint8_t seed[16];
	nfsrdma_listener listener;
	local.sin_port = htons(4791);
	if (argc != 2 || !inet_pton(AF_INET, argv[1], &local.sin_addr))
		return fputs("usage: daemon IPV4_ADDRESS\n", stderr), 2;
	if ((udp = socket(AF_INET, SOCK_DGRAM, 0)) < 0 || bind(udp, &local, sizeof local) ||
	    setsockopt(udp, IPPROTO_IP, IP_MTU_DISCOVER, &dont_fragment, sizeof dont_fragment) ||
	    setsockopt(udp, IPPROTO_IP, IP_RECVTOS, &(int){1}, sizeof(int)) ||
	    getrandom(seed, sizeof seed, 0) != sizeof seed)
		return perror("daemon"), 1;
	host_open(&host, seed, NFSRDMA_DEVICE_ECN);
	TRY(nfsrdma_listen(host.device, 20049, 4, &listener));

	for (;;) {
		receive_packets();
		send_packets(); /* This runs the timers, which can complete work too. */
		if (!take_events())
			break;
		if (client.rpc)
			serve_client();
		send_packets();
		uint64_t deadline, time = now();
		TRY(nfsrdma_deadline(host.device, &deadline));
		uint64_t milliseconds = deadline > time ? (deadline - time) / 1000000 + 1 : 0;
		poll(&(struct pollfd){udp, POLLIN, 0}, 1, milliseconds < 1000 ? (int)milliseconds : 1000);
	}
	TRY(nfsrdma_rpc_destroy(client.rpc));
	host_close(&host);
	free(client.memory.block);
	free(client.memory.arena);
	free(client.queues);
	return 0;
}
