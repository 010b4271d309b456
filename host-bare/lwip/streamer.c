/* Streams RDMA WRITEs to sink.c on a Linux machine, and connects again whenever the connection ends. */
#include "board.h"
#include "roce.h"
#include "stream.h"

#include <lwip/init.h>
#include <lwip/timeouts.h>
#include <netif/ethernet.h>
#include <nfsrdma_sizes.h>
#include <string.h>

#define OURS 192, 0, 2, 3
#define SINK 192, 0, 2, 2
/* A call fails only on a mistake of ours, such as too small a block. */
#define TRY(call) ((call) == NFSRDMA_OK ? (void)0 : board_halt("a call failed in line ", __LINE__))

enum { DEPTH = 2, RECONNECT_NANOS = 500000000 };

static nfsrdma_device *device;
static nfsrdma_pd pd;
static nfsrdma_cq cq;
static uint32_t buffers[DEPTH][BLOCK / 4], key;

static struct {
	nfsrdma_connection connection; /* Or 0. */
	nfsrdma_qp qp;
	uint64_t ring, not_before;
	uint32_t rkey, next_block;
} link;

/* QEMU's board has no sensor, so the stream is a count of its own words. */
static void fill(uint32_t *buffer, uint32_t block)
{
	for (uint32_t nth = 0; nth < BLOCK / 4; nth++)
		buffer[nth] = lwip_htonl(block * (BLOCK / 4) + nth);
}

static void open_device(void)
{
	static NFSRDMA_BLOCK(tables, NFSRDMA_DEVICE_BYTES(1, 1, 1, 0, 1, 0, 1));
	static NFSRDMA_BLOCK(completions, NFSRDMA_CQ_BYTES(DEPTH));
	nfsrdma_device_config config = {
		.size = sizeof config, .mtu = NFSRDMA_MTU_1024, .max_pds = 1, .max_keys = 1, .max_cqs = 1, .max_qps = 1,
		.max_connections = 1,
	};
	board_seed(config.seed);
	TRY(nfsrdma_device_create(&config, tables, sizeof tables, &device));
	TRY(nfsrdma_pd_create(device, &pd));
	TRY(nfsrdma_cq_create(device, DEPTH, 0, completions, sizeof completions, &cq));
	TRY(nfsrdma_register(device, pd, buffers, sizeof buffers, (uintptr_t)buffers, 0, &key));
}

static void connect_to_sink(void)
{
	static NFSRDMA_BLOCK(queues, NFSRDMA_QP_BYTES(DEPTH, 0, 1, 0, 0, 0));
	nfsrdma_qp_config config = {
		.size = sizeof config, .qp_type = NFSRDMA_QPT_RC, .pd = pd, .send_cq = cq, .recv_cq = cq,
		.max_send_wr = DEPTH, .max_send_sge = 1, .sq_sig_all = 1,
	};
	nfsrdma_qp_attr init = {.size = sizeof init, .qp_state = NFSRDMA_QPS_INIT, .port_num = 1};
	nfsrdma_target target = {
		.size = sizeof target, .port = STREAM_PORT, .path_mtu = NFSRDMA_MTU_1024, .retry_cnt = 6,
		.route = {.local = {[10] = 0xff, 0xff, OURS}, .remote = {[10] = 0xff, 0xff, SINK}},
	};
	TRY(nfsrdma_qp_create(device, &config, queues, sizeof queues, &link.qp));
	TRY(nfsrdma_qp_modify(device, link.qp, &init,
			      NFSRDMA_QP_STATE | NFSRDMA_QP_PKEY_INDEX | NFSRDMA_QP_PORT | NFSRDMA_QP_ACCESS_FLAGS));
	TRY(nfsrdma_connect(device, link.qp, &target, &(nfsrdma_offer){.size = sizeof(nfsrdma_offer)}, &link.connection));
}

static void disconnect(void)
{
	nfsrdma_wc stale = {.size = sizeof stale};
	TRY(nfsrdma_release(device, link.connection));
	TRY(nfsrdma_qp_destroy(device, link.qp));
	while (nfsrdma_poll_cq(device, cq, &stale) == NFSRDMA_OK)
		;
	link.connection = 0;
	link.not_before = board_now() + RECONNECT_NANOS;
	board_say("most stack used: ", (int32_t)board_most_stack_used());
}

/* A request's ID is the index of its buffer. */
static void send_block(uint64_t buffer)
{
	uint32_t block = link.next_block++;
	nfsrdma_sge sge = {(uintptr_t)buffers[buffer], BLOCK, key};
	nfsrdma_send_wr request = {
		.size = sizeof request, .wr_id = buffer, .opcode = NFSRDMA_WR_RDMA_WRITE_WITH_IMM, .sg_list = &sge,
		.num_sge = 1, .remote_addr = link.ring + block % RING * BLOCK, .rkey = link.rkey,
		.imm_data = lwip_htonl(block),
	};
	fill(buffers[buffer], block);
	TRY(nfsrdma_post_send(device, link.qp, &request));
}

static void start_streaming(void)
{
	nfsrdma_connection_info info = {.size = sizeof info};
	struct welcome welcome;
	TRY(nfsrdma_connection_query(device, link.connection, &info));
	memcpy(&welcome, info.private_data, sizeof welcome);
	link.ring = (uint64_t)lwip_ntohl(welcome.address_high) << 32 | lwip_ntohl(welcome.address_low);
	link.rkey = lwip_ntohl(welcome.rkey);
	link.next_block = lwip_ntohl(welcome.blocks);
	board_say("streaming from block ", (int32_t)link.next_block);
	for (uint64_t buffer = 0; buffer < DEPTH; buffer++)
		send_block(buffer);
}

/* Takes one event or completion, and returns whether there was any work. */
static int step(void)
{
	nfsrdma_event event = {.size = sizeof event};
	nfsrdma_wc done = {.size = sizeof done};
	if (nfsrdma_poll_event(device, &event) == NFSRDMA_OK) {
		if (event.kind == NFSRDMA_EVENT_ESTABLISHED)
			start_streaming();
		else if (event.kind == NFSRDMA_EVENT_CLOSED)
			disconnect();
	} else if (nfsrdma_poll_cq(device, cq, &done) == NFSRDMA_OK) {
		if (done.status == NFSRDMA_WC_SUCCESS)
			send_block(done.wr_id);
		else
			disconnect();
	} else if (!link.connection && board_now() >= link.not_before) {
		connect_to_sink();
	} else {
		return 0;
	}
	return 1;
}

int main(void)
{
	static struct netif netif;
	ip4_addr_t address, mask = {PP_HTONL(0xFFFFFF00)};
	memcpy(&address, (uint8_t[]){OURS}, 4);
	lwip_init();
	netif_add(&netif, &address, &mask, IP4_ADDR_ANY4, NULL, board_start_ethernet, ethernet_input);
	netif_set_up(&netif);
	open_device();
	TRY(roce_start(device, board_now));
	for (;;) {
		int has_frame = board_receive(&netif);
		sys_check_timeouts();
		roce_transmit();
		/* It wakes every millisecond, and so needs no nfsrdma_deadline. */
		if (!step() && !has_frame)
			board_sleep();
	}
}
