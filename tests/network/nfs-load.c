/* NFSv3 NULL, READ and WRITE calls over TCP on 127.0.0.1, as load for a gateway and a proxy. Both
 * ends check every byte.
 *
 *   nfs-load serve PORT
 *   nfs-load read|write|hold PORT CLIENTS CALLS BYTES
 *
 * All the clients connect, and then each makes its calls, one at a time. With `hold`, client n
 * connects to PORT + n and makes READs, and the server holds the reply to the last one until it
 * gets SIGUSR1. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_BYTES = 1 << 20, MAX_WORDS = 40, MAX_CLIENTS = 1024 };
enum { PROC_NULL = 0, PROC_READ = 6, PROC_WRITE = 7 };
/* The words of a call. The file handle is one word, which says whether to hold the reply. */
enum { XID, PROC = 5, HOLD = 11, COUNT = 14, NULL_WORDS = 10, READ_WORDS = 15, WRITE_WORDS = 17 };

/* An RPC message: some words, and then the first `bytes` bytes of the file. */
struct message {
	uint32_t word[MAX_WORDS];
	size_t words, bytes;
};

static unsigned char file[MAX_BYTES];
static atomic_int releases;
static atomic_int lost;
static pthread_barrier_t connected;
static struct {
	uint32_t proc, bytes;
	int port, calls;
	bool hold;
} load;

static struct message call(uint32_t xid, uint32_t proc, uint32_t count, bool hold)
{
	struct message m = {.word = {xid, 0, 2, 100003, 3, proc, 0, 0, 0, 0, 4, hold, 0, 0, count, 2, count}};

	m.words = proc == PROC_READ ? READ_WORDS : proc == PROC_WRITE ? WRITE_WORDS : NULL_WORDS;
	m.bytes = proc == PROC_WRITE ? count : 0;
	return m;
}

static struct message reply(uint32_t xid, uint32_t proc, uint32_t count)
{
	if (proc == PROC_READ) /* It has attributes, or a gateway would ask for them. */
		return (struct message){{xid, 1, 0, 0, 0, 0, 0, 1, [29] = count, 0, count}, 32, count};
	if (proc == PROC_WRITE)
		return (struct message){{xid, 1, 0, 0, 0, 0, 0, 0, 0, count, 2, 0, 0}, 13, 0};
	return (struct message){{xid, 1, 0, 0, 0, 0}, 6, 0};
}

static bool send_message(int fd, struct message m)
{
	uint32_t head[1 + MAX_WORDS] = {htonl(1u << 31 | (4 * m.words + m.bytes))};
	ssize_t head_bytes = 4 * (1 + m.words);

	for (size_t i = 0; i < m.words; i++)
		head[1 + i] = htonl(m.word[i]);
	return send(fd, head, head_bytes, m.bytes ? MSG_MORE : 0) == head_bytes &&
	       (!m.bytes || send(fd, file, m.bytes, 0) == (ssize_t)m.bytes);
}

/* Receives a record of one fragment into `record`, and returns its length, or 0. */
static size_t receive_record(int fd, uint32_t *record)
{
	uint32_t mark;
	ssize_t length;

	if (recv(fd, &mark, 4, MSG_WAITALL) != 4)
		return 0;
	length = ntohl(mark) & ~(1u << 31);
	if (length > 4 * MAX_WORDS + MAX_BYTES)
		errx(1, "a record has %zd bytes", length);
	return recv(fd, record, length, MSG_WAITALL) == length ? length : 0;
}

static void check(const uint32_t *record, size_t length, struct message m)
{
	bool same = length == 4 * m.words + m.bytes && !memcmp(record + m.words, file, m.bytes);

	for (size_t i = 0; i < m.words; i++)
		same = same && ntohl(record[i]) == m.word[i];
	if (!same)
		errx(1, "the message with XID %u is wrong", m.word[XID]);
}

static uint32_t *new_record(void)
{
	uint32_t *record = calloc(1, 4 * MAX_WORDS + MAX_BYTES);

	if (!record)
		err(1, "calloc");
	return record;
}

static void *answer_calls(void *argument)
{
	int fd = (intptr_t)argument;
	uint32_t *record = new_record();
	size_t length;

	while ((length = receive_record(fd, record))) {
		uint32_t xid = ntohl(record[XID]), proc = ntohl(record[PROC]);
		uint32_t count = proc == PROC_NULL ? 0 : ntohl(record[COUNT]);
		bool hold = proc == PROC_READ && record[HOLD];
		int releases_before = releases;

		if (count > MAX_BYTES)
			errx(1, "a call asks for %u bytes", count);
		if (proc != PROC_NULL)
			check(record, length, call(xid, proc, count, hold));
		if (hold)
			puts("holding");
		while (hold && releases == releases_before)
			usleep(50000);
		if (!send_message(fd, reply(xid, proc, count)))
			break;
	}
	free(record);
	close(fd);
	return NULL;
}

/* Opens a socket, and binds or connects it to a port of 127.0.0.1. */
static int open_socket(int (*attach)(int, const struct sockaddr *, socklen_t), int port)
{
	struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) ||
	    attach(fd, (struct sockaddr *)&address, sizeof(address)))
		err(1, "port %d", port);
	return fd;
}

static pthread_t spawn(void *(*body)(void *), intptr_t argument)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, body, (void *)argument))
		errx(1, "cannot start a thread");
	return thread;
}

static void release(int signal)
{
	(void)signal;
	releases++;
}

static _Noreturn void serve(int port)
{
	int listener = open_socket(bind, port), fd;

	signal(SIGUSR1, release);
	if (listen(listener, MAX_CLIENTS))
		err(1, "listen");
	puts("listening");
	while ((fd = accept(listener, NULL, NULL)) >= 0)
		pthread_detach(spawn(answer_calls, fd));
	err(1, "accept");
}

/* Returns false if the connection is lost. */
static bool make_call(int fd, uint32_t *record, uint32_t xid, uint32_t proc, bool hold)
{
	size_t length = send_message(fd, call(xid, proc, load.bytes, hold)) ? receive_record(fd, record) : 0;

	if (length)
		check(record, length, reply(xid, proc, load.bytes));
	return length;
}

static void *make_calls(void *nth)
{
	int fd = open_socket(connect, load.port + (load.hold ? (intptr_t)nth : 0));
	uint32_t *record = new_record();
	bool alive = make_call(fd, record, 0, PROC_NULL, false);

	pthread_barrier_wait(&connected);
	for (int xid = 1; alive && xid <= load.calls; xid++)
		alive = make_call(fd, record, xid, load.proc, load.hold && xid == load.calls);
	lost += !alive;
	free(record);
	return NULL;
}

int main(int argc, char **argv)
{
	static pthread_t threads[MAX_CLIENTS];
	int clients = argc == 6 ? atoi(argv[3]) : 0;

	for (size_t i = 0; i < MAX_BYTES; i++)
		file[i] = i % 251;
	setlinebuf(stdout);
	signal(SIGPIPE, SIG_IGN);
	if (argc == 3 && !strcmp(argv[1], "serve"))
		serve(atoi(argv[2]));
	if (clients < 1 || clients > MAX_CLIENTS)
		errx(2, "usage: nfs-load serve PORT, or nfs-load read|write|hold PORT CLIENTS CALLS BYTES");
	load.proc = strcmp(argv[1], "write") ? PROC_READ : PROC_WRITE;
	load.hold = !strcmp(argv[1], "hold");
	load.port = atoi(argv[2]);
	load.calls = atoi(argv[4]);
	load.bytes = atoi(argv[5]);
	if (load.bytes > MAX_BYTES || load.bytes % 4)
		errx(2, "BYTES must be a multiple of 4, and 1 MiB at most");

	pthread_barrier_init(&connected, NULL, clients);
	for (int i = 0; i < clients; i++)
		threads[i] = spawn(make_calls, i);
	for (int i = 0; i < clients; i++)
		pthread_join(threads[i], NULL);
	printf("%d of %d connections lost\n", lost, clients);
	return lost > 0;
}
