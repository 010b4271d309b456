/* Unmanaged connections, ATOMIC WRITE, FLUSH, a zero-based window, a resized SRQ, lookups and multicast. */
#include "wire.h"

enum { RIGHTS = NFSRDMA_ACCESS_REMOTE_WRITE | NFSRDMA_ACCESS_FLUSH_GLOBAL, QKEY = 77 };

static uint64_t words[16];
static uint32_t key;
static nfsrdma_offer offer = {.size = sizeof offer, .responder_resources = 1, .initiator_depth = 1, .rnr_retry = 7};
static nfsrdma_target target = {.size = sizeof target, .port = 7, .path_mtu = NFSRDMA_MTU_1024, .retry_cnt = 7};

static nfsrdma_connection_info query(int host, nfsrdma_connection connection)
{
	nfsrdma_connection_info info = {.size = sizeof info};
	TRY(nfsrdma_connection_query(hosts[host].device, connection, &info));
	return info;
}

static void start(int host, nfsrdma_qp qp, nfsrdma_connection_info info)
{
	nfsrdma_qp_attr attr = {
		.size = sizeof attr, .qp_state = NFSRDMA_QPS_RTR, .qp_access_flags = RIGHTS, .route = info.route, .path_mtu = info.path_mtu,
		.dest_qp_num = info.peer_qpn, .rq_psn = 100 + host, .sq_psn = info.peer_psn, .timeout = info.timeout,
		.retry_cnt = info.retry_cnt, .rnr_retry = info.peer_rnr_retry, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
	};
	TRY(nfsrdma_qp_modify(hosts[host].device, qp, &attr, NFSRDMA_QP_STATE | NFSRDMA_QP_ACCESS_FLAGS | NFSRDMA_QP_AV | NFSRDMA_QP_PATH_MTU |
			      NFSRDMA_QP_DEST_QPN | NFSRDMA_QP_RQ_PSN | NFSRDMA_QP_MAX_DEST_RD_ATOMIC | NFSRDMA_QP_MIN_RNR_TIMER));
	attr.qp_state = NFSRDMA_QPS_RTS;
	TRY(nfsrdma_qp_modify(hosts[host].device, qp, &attr, NFSRDMA_QP_STATE | NFSRDMA_QP_SQ_PSN | NFSRDMA_QP_TIMEOUT | NFSRDMA_QP_RETRY_CNT |
			      NFSRDMA_QP_RNR_RETRY | NFSRDMA_QP_MAX_QP_RD_ATOMIC));
}

static void connect_unmanaged(const nfsrdma_qp qps[2])
{
	nfsrdma_unmanaged_qp named[2];
	nfsrdma_connection active, passive;
	for (int host = 0; host < 2; host++)
		named[host] = (nfsrdma_unmanaged_qp){sizeof *named, NFSRDMA_QPT_RC, nfsrdma_qp_number(qps[host]), 100 + host, 0};
	TRY(nfsrdma_connect_unmanaged(hosts[0].device, &named[0], &target, &offer, &active));
	passive = wire_await(1, NFSRDMA_EVENT_CONNECT_REQUEST).object;
	start(1, qps[1], query(1, passive));
	TRY(nfsrdma_accept_unmanaged(hosts[1].device, passive, &named[1], &offer));
	wire_await(0, NFSRDMA_EVENT_RESPONDED);
	start(0, qps[0], query(0, active));
	TRY(nfsrdma_establish(hosts[0].device, active));
	wire_await(1, NFSRDMA_EVENT_ESTABLISHED);
}

static void run(int host, nfsrdma_qp qp, nfsrdma_send_wr wr, uint32_t opcode)
{
	wr.size = sizeof wr, wr.send_flags |= NFSRDMA_SEND_SIGNALED;
	TRY(nfsrdma_post_send(hosts[host].device, qp, &wr));
	nfsrdma_wc wc = wire_completion(host);
	REQUIRE(wc.status == NFSRDMA_WC_SUCCESS && wc.opcode == opcode);
}

static nfsrdma_qp datagram_qp(int host, nfsrdma_srq srq, void *block, size_t size)
{
	struct host *own = &hosts[host];
	nfsrdma_qp_config config = {.size = sizeof config, .qp_type = NFSRDMA_QPT_UD, .pd = own->pd, .send_cq = own->cq,
				    .recv_cq = own->cq, .srq = srq, .max_send_wr = 1};
	const uint32_t masks[] = {NFSRDMA_QP_PKEY_INDEX | NFSRDMA_QP_PORT | NFSRDMA_QP_QKEY, 0, NFSRDMA_QP_SQ_PSN};
	nfsrdma_qp qp;
	TRY(nfsrdma_qp_create(own->device, &config, block, size, &qp));
	for (uint32_t step = 0; step < 3; step++) {
		nfsrdma_qp_attr attr = {.size = sizeof attr, .qp_state = NFSRDMA_QPS_INIT + step, .port_num = 1, .qkey = QKEY};
		TRY(nfsrdma_qp_modify(own->device, qp, &attr, NFSRDMA_QP_STATE | masks[step]));
	}
	return qp;
}

static void datagrams(void)
{
	static _Alignas(16) uint8_t blocks[4][1024], packet[NFSRDMA_MAX_PACKET];
	nfsrdma_device *server = hosts[1].device;
	nfsrdma_sge sge = {0, 40, key};
	nfsrdma_srq srq;
	TRY(nfsrdma_srq_create(server, hosts[1].pd, 1, 1, blocks[0], 1024, &srq));
	TRY(nfsrdma_post_srq_recv(server, srq, 1, &sge, 1));
	TRY(nfsrdma_srq_resize(server, srq, 2, 1, blocks[1], 1024));
	TRY(nfsrdma_post_srq_recv(server, srq, 2, &sge, 1));
	nfsrdma_qp sender = datagram_qp(0, 0, blocks[2], 1024), member = datagram_qp(1, srq, blocks[3], 1024);

	nfsrdma_connection lookup;
	TRY(nfsrdma_listen_for_lookups(server, target.port, 1, &(nfsrdma_listener){0}));
	TRY(nfsrdma_look_up(hosts[0].device, &target, &offer, &lookup));
	TRY(nfsrdma_answer_lookup(server, wire_await(1, NFSRDMA_EVENT_CONNECT_REQUEST).object, nfsrdma_qp_number(member), QKEY, NULL, 0));
	REQUIRE(wire_await(0, NFSRDMA_EVENT_CLOSED).end == NFSRDMA_END_ANSWERED);
	nfsrdma_connection_info answer = query(0, lookup);
	nfsrdma_send_wr wr = {.size = sizeof wr, .opcode = NFSRDMA_WR_SEND, .route = &answer.route, .remote_qpn = answer.peer_qpn, .remote_qkey = answer.peer_qkey};
	run(0, sender, wr, NFSRDMA_WC_SEND);
	REQUIRE(wire_completion(1).wr_id == 1);

	nfsrdma_envelope envelope = {.size = sizeof envelope};
	size_t len;
	answer.route.remote[12] = 239, wr.remote_qpn = 0xFFFFFF;
	TRY(nfsrdma_post_send(hosts[0].device, sender, &wr));
	TRY(nfsrdma_transmit(hosts[0].device, now, 0, &envelope, packet, sizeof packet, &len));
	TRY(nfsrdma_receive_multicast(server, now, &envelope, packet, len, member));
	REQUIRE(wire_completion(1).wr_id == 2);
}

int main(void)
{
	void *blocks[2];
	nfsrdma_listener listener;
	uint32_t window;
	wire_open();
	target.route = wire_route(0);
	nfsrdma_qp qps[2] = {host_add_qp(&hosts[0], 0, &blocks[0]), host_add_qp(&hosts[1], 0, &blocks[1])};
	TRY(nfsrdma_register(hosts[1].device, hosts[1].pd, words, sizeof words, 0, RIGHTS | NFSRDMA_ACCESS_LOCAL_WRITE | NFSRDMA_ACCESS_MW_BIND, &key));
	TRY(nfsrdma_listen(hosts[1].device, target.port, 1, &listener));
	connect_unmanaged(qps);
	TRY(nfsrdma_unlisten(hosts[1].device, listener));

	TRY(nfsrdma_window_create(hosts[1].device, hosts[1].pd, NFSRDMA_MW_TYPE_2, &window));
	run(1, qps[1], (nfsrdma_send_wr){.opcode = NFSRDMA_WR_BIND_MW, .rkey = window, .bind_region = key, .remote_addr = 64, .bind_length = 16,
					  .bind_access = RIGHTS | NFSRDMA_ACCESS_ZERO_BASED}, NFSRDMA_WC_BIND_MW);
	run(0, qps[0], (nfsrdma_send_wr){.opcode = NFSRDMA_WR_ATOMIC_WRITE, .rkey = window, .remote_addr = 8, .swap = 42}, NFSRDMA_WC_ATOMIC_WRITE);
	run(0, qps[0], (nfsrdma_send_wr){.opcode = NFSRDMA_WR_FLUSH, .rkey = key, .bind_length = 8, .compare_add = NFSRDMA_FLUSH_GLOBAL}, NFSRDMA_WC_FLUSH);
	REQUIRE(words[9] == 42);
	datagrams();
	for (int host = 0; host < 2; host++) {
		host_close(&hosts[host]);
		free(blocks[host]);
	}
	return 0;
}
