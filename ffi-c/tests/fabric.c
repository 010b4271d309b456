/* IP header fields, source ports, obstacles, congestion and deferred requests. */
#include "wire.h"

#define INVALID(call) REQUIRE((call) == NFSRDMA_ERR_INVALID)

static const nfsrdma_ip_fields FIELDS = {.traffic_class = 0x68, .hop_limit = 9, .flow_label = 0xABCDE, .zone = 3};
static nfsrdma_target target;
static nfsrdma_qp qps[2];
static void *blocks[2];

/* Opens two hosts on IPv6 link-local addresses. The second listens. */
static void start(uint32_t flags, uint32_t source_ports)
{
	for (int i = 0; i < 2; i++) {
		nfsrdma_device_config config = host_config((const uint8_t[16]){1 + i}, flags);
		config.first_source_port = 60000;
		config.source_ports = source_ports;
		host_create(&hosts[i], &config);
		qps[i] = host_add_qp(&hosts[i], 0, &blocks[i]);
	}
	target = (nfsrdma_target){
		.size = sizeof target, .route = {.local = {0xfe, 0x80, [15] = 1}, .remote = {0xfe, 0x80, [15] = 2}},
		.port = 7, .path_mtu = NFSRDMA_MTU_1024, .ip = FIELDS,
	};
	TRY(nfsrdma_listen(hosts[1].device, target.port, 1, &(nfsrdma_listener){0}));
}

static void finish(void)
{
	for (int i = 0; i < 2; i++) {
		host_close(&hosts[i]);
		free(blocks[i]);
	}
}

static nfsrdma_connection send_request(void)
{
	nfsrdma_connection active;
	TRY(nfsrdma_connect(hosts[0].device, qps[0], &target, &(nfsrdma_offer){.size = sizeof(nfsrdma_offer)}, &active));
	return active;
}

static void accept_request(nfsrdma_offer offer)
{
	offer.size = sizeof offer;
	TRY(nfsrdma_accept(hosts[1].device, wire_await(1, NFSRDMA_EVENT_CONNECT_REQUEST).object, qps[1], &offer));
	wire_await(1, NFSRDMA_EVENT_ESTABLISHED);
}

/* Takes a host's next packet off the wire, and gives the envelope that its IP headers amount to. */
static nfsrdma_envelope lose_packet(int host)
{
	uint8_t frame[NFSRDMA_MAX_IP_HEADERS + NFSRDMA_MAX_PACKET];
	nfsrdma_envelope sent = {.size = sizeof sent}, parsed = sent;
	size_t len, headers;
	TRY(nfsrdma_transmit(hosts[host].device, now, 0, &sent, frame + NFSRDMA_MAX_IP_HEADERS, NFSRDMA_MAX_PACKET, &len));
	TRY(nfsrdma_ip_write(&sent, len, frame, NFSRDMA_MAX_IP_HEADERS, &headers));
	TRY(nfsrdma_ip_parse(frame, headers + len, &parsed, &(const void *){0}, &len));
	REQUIRE(sent.ip.zone == FIELDS.zone && parsed.ip.hop_limit == FIELDS.hop_limit);
	REQUIRE(parsed.ip.flow_label == FIELDS.flow_label);
	return parsed;
}

static nfsrdma_envelope lose_write(int host)
{
	nfsrdma_send_wr wr = {.size = sizeof wr, .opcode = NFSRDMA_WR_RDMA_WRITE};
	TRY(nfsrdma_post_send(hosts[host].device, qps[host], &wr));
	return lose_packet(host);
}

static void by_default_there_is_one_port_and_no_ecn(void)
{
	start(0, 0);
	send_request();
	accept_request((nfsrdma_offer){0});
	for (int host = 0; host < 2; host++) {
		nfsrdma_envelope sent = lose_write(host);
		REQUIRE(sent.source_port == 4791 && sent.ip.traffic_class == 0x68);
		nfsrdma_qp_attr attr = {.size = sizeof attr};
		TRY(nfsrdma_qp_query(hosts[host].device, qps[host], &attr));
		REQUIRE(!memcmp(&attr.ip, &FIELDS, sizeof FIELDS));
	}
	finish();
}

static void ports_ecn_and_an_offers_class_are_used(void)
{
	start(NFSRDMA_DEVICE_ECN, 16);
	send_request();
	accept_request((nfsrdma_offer){.has_traffic_class = 1, .traffic_class = 0x20});
	nfsrdma_envelope sent = lose_write(1);
	REQUIRE(sent.source_port >= 60000 && sent.source_port < 60016 && sent.ip.traffic_class == 0x22);
	finish();
}

static void an_address_vector_and_a_datagram_have_their_own_fields(void)
{
	start(0, 0);
	nfsrdma_qp_attr attr = {
		.size = sizeof attr, .qp_state = NFSRDMA_QPS_RTR, .route = target.route, .path_mtu = NFSRDMA_MTU_1024,
		.dest_qp_num = 5, .port_num = 1, .ip = FIELDS,
	};
	TRY(nfsrdma_qp_modify(hosts[0].device, qps[0], &attr, NFSRDMA_QP_STATE | NFSRDMA_QP_AV | NFSRDMA_QP_PATH_MTU |
			      NFSRDMA_QP_DEST_QPN | NFSRDMA_QP_RQ_PSN | NFSRDMA_QP_MAX_DEST_RD_ATOMIC |
			      NFSRDMA_QP_MIN_RNR_TIMER));
	nfsrdma_qp_attr queried = {.size = sizeof queried};
	TRY(nfsrdma_qp_query(hosts[0].device, qps[0], &queried));
	REQUIRE(!memcmp(&queried.ip, &FIELDS, sizeof FIELDS));

	_Alignas(16) static char block[1024];
	nfsrdma_qp_config config = {
		.size = sizeof config, .qp_type = NFSRDMA_QPT_UD, .pd = hosts[0].pd, .send_cq = hosts[0].cq,
		.recv_cq = hosts[0].cq, .max_send_wr = 1,
	};
	const uint32_t masks[] = {NFSRDMA_QP_PKEY_INDEX | NFSRDMA_QP_PORT | NFSRDMA_QP_QKEY, 0, NFSRDMA_QP_SQ_PSN};
	nfsrdma_qp qp;
	TRY(nfsrdma_qp_create(hosts[0].device, &config, block, sizeof block, &qp));
	for (attr.qp_state = NFSRDMA_QPS_INIT; attr.qp_state <= NFSRDMA_QPS_RTS; attr.qp_state++)
		TRY(nfsrdma_qp_modify(hosts[0].device, qp, &attr, NFSRDMA_QP_STATE | masks[attr.qp_state - 1]));
	nfsrdma_send_wr wr = {.size = sizeof wr, .opcode = NFSRDMA_WR_SEND, .route = &target.route, .remote_qpn = 5, .ip = FIELDS};
	TRY(nfsrdma_post_send(hosts[0].device, qp, &wr));
	REQUIRE(lose_packet(0).ip.traffic_class == 0x68);
	finish();
}

static void an_obstacle_is_named_instead_of_the_peer(void)
{
	start(0, 0);
	nfsrdma_connection active = send_request();
	nfsrdma_connection_info info = {.size = sizeof info};
	for (uint32_t code = NFSRDMA_OBSTACLE_NO_ROUTE; code <= NFSRDMA_OBSTACLE_BAD_ICRC; code++) {
		TRY(nfsrdma_report_obstacle(hosts[0].device, target.route.remote, code));
		TRY(nfsrdma_report_obstacle(hosts[0].device, target.route.local, NFSRDMA_OBSTACLE_NOT_SENT));
		TRY(nfsrdma_connection_query(hosts[0].device, active, &info));
		REQUIRE(info.obstacle == code && !memcmp(&info.ip, &FIELDS, sizeof FIELDS));
	}
	accept_request((nfsrdma_offer){0});
	TRY(nfsrdma_connection_query(hosts[0].device, active, &info));
	REQUIRE(info.obstacle == 0);

	char text[256];
	lose_write(0);
	TRY(nfsrdma_report_obstacle(hosts[0].device, NULL, NFSRDMA_OBSTACLE_FORBIDDEN));
	TRY(nfsrdma_qp_explain(hosts[0].device, qps[0], now, text, sizeof text));
	REQUIRE(strstr(text, "firewall"));
	finish();
}

static void queue_pairs_to_one_peer_share_a_window(void)
{
	static uint8_t memory[1 << 20];
	start(0, 0);
	send_request();
	accept_request((nfsrdma_offer){0});
	nfsrdma_qp first = qps[0];
	void *more_blocks[2];
	for (int i = 0; i < 2; i++)
		qps[i] = host_add_qp(&hosts[i], 0, &more_blocks[i]);
	send_request();
	accept_request((nfsrdma_offer){0});

	/* Nothing is delivered, so the first queue pair fills the window and keeps it. */
	nfsrdma_sge sge = {.length = sizeof memory};
	nfsrdma_send_wr wr = {.size = sizeof wr, .opcode = NFSRDMA_WR_RDMA_WRITE, .sg_list = &sge, .num_sge = 1};
	nfsrdma_envelope envelope = {.size = sizeof envelope};
	uint8_t packet[NFSRDMA_MAX_PACKET];
	TRY(nfsrdma_register(hosts[0].device, hosts[0].pd, memory, sizeof memory, 0, 0, &sge.lkey));
	for (int i = 0; i < 2; i++) {
		TRY(nfsrdma_post_send(hosts[0].device, i ? qps[0] : first, &wr));
		while (nfsrdma_transmit(hosts[0].device, now, 0, &envelope, packet, sizeof packet, &(size_t){0}) == NFSRDMA_OK)
			;
	}
	char text[256];
	TRY(nfsrdma_qp_explain(hosts[0].device, qps[0], now, text, sizeof text));
	REQUIRE(strstr(text, "congested"));
	finish();
	free(more_blocks[0]);
	free(more_blocks[1]);
}

static void a_deferred_request_comes_again(void)
{
	start(0, 0);
	send_request();
	nfsrdma_connection first = wire_await(1, NFSRDMA_EVENT_CONNECT_REQUEST).object;
	TRY(nfsrdma_defer(hosts[1].device, first));
	REQUIRE(nfsrdma_defer(hosts[1].device, first) == NFSRDMA_ERR_STALE);
	accept_request((nfsrdma_offer){0});

	char name[32];
	uint64_t count = 0;
	for (uint32_t nth = 0; !count; nth++)
		TRY(nfsrdma_count_drops(hosts[1].device, nth, name, sizeof name, &count));
	REQUIRE(count == 1 && !strcmp(name, "cm_no_room"));
	finish();
}

static void values_out_of_range_are_refused(void)
{
	start(0, 0);
	nfsrdma_device *device = hosts[0].device;
	nfsrdma_offer offer = {.size = sizeof offer};
	nfsrdma_connection active;
	const nfsrdma_ip_fields wrong[] = {{.traffic_class = 256}, {.hop_limit = 256}, {.flow_label = 1 << 20}};
	for (int i = 0; i < 3; i++) {
		target.ip = wrong[i];
		INVALID(nfsrdma_connect(device, qps[0], &target, &offer, &active));
		INVALID(nfsrdma_receive(device, now, &(nfsrdma_envelope){.size = sizeof(nfsrdma_envelope), .ip = wrong[i]}, "", 0));
	}
	target.ip = FIELDS;
	offer.traffic_class = 0x20;
	INVALID(nfsrdma_connect(device, qps[0], &target, &offer, &active));
	INVALID(nfsrdma_report_obstacle(device, NULL, 0));

	/* The last port is 65535. Settings that are valid get as far as the missing block. */
	nfsrdma_device_config config = host_config((const uint8_t[16]){1}, 0);
	config.source_ports = 16384;
	REQUIRE(nfsrdma_device_create(&config, NULL, 0, &device) == NFSRDMA_ERR_NULL);
	config.source_ports++;
	INVALID(nfsrdma_device_create(&config, NULL, 0, &device));
	finish();
}

int main(void)
{
	by_default_there_is_one_port_and_no_ecn();
	ports_ecn_and_an_offers_class_are_used();
	an_address_vector_and_a_datagram_have_their_own_fields();
	an_obstacle_is_named_instead_of_the_peer();
	queue_pairs_to_one_peer_share_a_window();
	a_deferred_request_comes_again();
	values_out_of_range_are_refused();
	return 0;
}
