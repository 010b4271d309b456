/* no-attributes PORT SERVER: relays TCP connections to port 2049 of SERVER, one call at a time, and takes
 * the optional attributes out of every NFSv3 READ reply. */
#include <arpa/inet.h>
#include <err.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The words of a record, counted from its mark. Linux's replies have one fragment and no verifier. */
enum { PROCEDURE = 6, STATUS = 7, HAS_ATTRIBUTES = 8, ATTRIBUTES = 9, ATTRIBUTE_WORDS = 21, READ = 6 };

static uint32_t record[(2 << 20) / 4];

static size_t length(void) { return ntohl(record[0]) & ~(1u << 31); }

static bool receive_record(int fd)
{
	return recv(fd, record, 4, MSG_WAITALL) == 4 && length() < sizeof record - 4 &&
	       recv(fd, record + 1, length(), MSG_WAITALL) == (ssize_t)length();
}

static bool send_record(int fd) { return send(fd, record, 4 + length(), 0) == (ssize_t)(4 + length()); }

static void relay(int client, struct sockaddr_in *address)
{
	int server = socket(AF_INET, SOCK_STREAM, 0);

	if (connect(server, (struct sockaddr *)address, sizeof *address))
		err(1, "connect");
	while (receive_record(client) && send_record(server)) {
		bool is_read = ntohl(record[PROCEDURE]) == READ;

		if (!receive_record(server))
			return;
		if (is_read && !record[STATUS] && record[HAS_ATTRIBUTES]) {
			record[0] = htonl(1u << 31 | (length() - 4 * ATTRIBUTE_WORDS));
			record[HAS_ATTRIBUTES] = 0;
			memmove(record + ATTRIBUTES, record + ATTRIBUTES + ATTRIBUTE_WORDS, 4 + length() - 4 * ATTRIBUTES);
		}
		send_record(client);
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_in address = {.sin_family = AF_INET};
	int listener = socket(AF_INET, SOCK_STREAM, 0), client;

	if (argc != 3)
		errx(2, "usage: no-attributes PORT SERVER");
	address.sin_port = htons(atoi(argv[1]));
	if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8))
		err(1, "listen");
	address.sin_port = htons(2049);
	address.sin_addr.s_addr = inet_addr(argv[2]);
	while ((client = accept(listener, NULL, NULL)) >= 0) {
		if (!fork()) {
			relay(client, &address);
			return 0;
		}
		close(client);
	}
	err(1, "accept");
}
