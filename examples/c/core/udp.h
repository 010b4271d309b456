/* A device on one UDP socket of Linux. Define _GNU_SOURCE before any header. */
#include "common.h"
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

/* Opens the socket on port 4791 of an IPv4 address, and the device. */
static void open_device(const char *address)
{
	/* Don't Fragment on an unconnected socket gives IPv4 identification 0, which the ICRC covers. */
	int dont_fragment = IP_PMTUDISC_DO;
	uint8_t seed[16];
	local.sin_port = htons(4791);
	if (!inet_pton(AF_INET, address, &local.sin_addr))
		fprintf(stderr, "%s is not an IPv4 address\n", address), exit(2);
	if ((udp = socket(AF_INET, SOCK_DGRAM, 0)) < 0 || bind(udp, &local, sizeof local) ||
	    setsockopt(udp, IPPROTO_IP, IP_MTU_DISCOVER, &dont_fragment, sizeof dont_fragment) ||
	    setsockopt(udp, IPPROTO_IP, IP_RECVTOS, &(int){1}, sizeof(int)) ||
	    getrandom(seed, sizeof seed, 0) != sizeof seed)
		perror(address), exit(1);
	host_open(&host, seed, NFSRDMA_DEVICE_ECN);
}

/* Sleeps until a packet comes, or the device's deadline, or `limit`. */
static void await_packet(uint64_t limit)
{
	uint64_t deadline, time = now();
	TRY(nfsrdma_deadline(host.device, &deadline));
	deadline = deadline < limit ? deadline : limit;
	uint64_t milliseconds = deadline > time ? (deadline - time) / 1000000 + 1 : 0;
	poll(&(struct pollfd){udp, POLLIN, 0}, 1, milliseconds < 1000 ? (int)milliseconds : 1000);
}
