/* The ICRC covers the IPv4 identification and Don't Fragment. udp_sendto counts the first up and leaves
 * the second clear, so a peer would drop every packet. We write the IP header ourselves instead. */
#include "roce.h"

#include <lwip/ip.h>
#include <lwip/udp.h>
#include <string.h>

/* The IPv4 and UDP headers, and the longest payload for a path MTU of 1024. */
enum { HEADERS = 28, PAYLOAD = 1024 + 36 };

static nfsrdma_device *device;
static uint64_t (*clock_now)(void);

static void on_datagram(void *unused, struct udp_pcb *pcb, struct pbuf *datagram, const ip_addr_t *from, u16_t port)
{
	static uint8_t joined[PAYLOAD];
	const struct ip_hdr *ip = ip4_current_header();
	nfsrdma_envelope envelope = {
		.size = sizeof envelope, .source = {[10] = 0xff, 0xff}, .destination = {[10] = 0xff, 0xff},
		.source_port = port, .destination_port = pcb->local_port, .ident_known = 1,
		.ident = lwip_ntohs(IPH_ID(ip)), .may_fragment = !(lwip_ntohs(IPH_OFFSET(ip)) & IP_DF),
		.ip.traffic_class = IPH_TOS(ip),
	};
	(void)unused;
	memcpy(envelope.source + 12, ip_2_ip4(from), 4);
	memcpy(envelope.destination + 12, ip4_current_dest_addr(), 4);
	/* It copies only a datagram that is in several pbufs. The device counts what it drops. */
	const void *payload = pbuf_get_contiguous(datagram, joined, sizeof joined, datagram->tot_len, 0);
	if (payload)
		nfsrdma_receive(device, clock_now(), &envelope, payload, datagram->tot_len);
	pbuf_free(datagram);
}

err_t roce_start(nfsrdma_device *ours, uint64_t (*now)(void))
{
	struct udp_pcb *pcb = udp_new();
	if (!pcb)
		return ERR_MEM;
	device = ours, clock_now = now;
	udp_recv(pcb, on_datagram, NULL);
	return udp_bind(pcb, IP4_ADDR_ANY, 4791);
}

/* Returns whether there was a packet. One that lwIP cannot send is lost, and retransmitted. */
static int send_one(struct pbuf *packet)
{
	nfsrdma_envelope envelope = {.size = sizeof envelope};
	uint8_t *bytes = packet->payload;
	size_t len, headers;
	ip4_addr_t to;
	/* Nothing is fragmented, so the identification can always be 0. */
	if (nfsrdma_transmit(device, clock_now(), 0, &envelope, bytes + HEADERS, PAYLOAD, &len) != NFSRDMA_OK)
		return 0;
	memcpy(&to, envelope.destination + 12, 4);
	struct netif *netif = ip4_route(&to);
	if (netif && nfsrdma_ip_write(&envelope, len, bytes, HEADERS, &headers) == NFSRDMA_OK) {
		pbuf_realloc(packet, (u16_t)(HEADERS + len));
		ip4_output_if(packet, NULL, LWIP_IP_HDRINCL, 0, 0, 0, netif);
	}
	return 1;
}

void roce_transmit(void)
{
	struct pbuf *packet;
	for (int more = 1; more && (packet = pbuf_alloc(PBUF_LINK, HEADERS + PAYLOAD, PBUF_RAM)); pbuf_free(packet))
		more = send_one(packet);
}
