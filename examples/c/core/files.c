/* Copies a file on an NFS over RDMA server, from the core archive and one UDP socket, and then lists its
 * directory: files LOCAL_IPV4 SERVER_IPV4 DIRECTORY NAME NEW_NAME */
#define _GNU_SOURCE
#include "udp.h"

#include <nfsrdma_sizes.h>
#include <unistd.h>

enum { DEPTH = 4, BLOCK = 32768 };

static nfsrdma_files *files;

/* Drives the client and the device, and returns the client's deadline. */
static uint64_t drive(void)
{
	uint64_t deadline;
	receive_packets();
	send_packets(); /* This runs the timers, which can complete work too. */
	TRY(nfsrdma_files_drive(files, now(), &deadline));
	send_packets();
	return deadline;
}

static void submit(nfsrdma_files_request request)
{
	request.size = sizeof request;
	TRY(nfsrdma_files_submit(files, &request));
}

/* Waits for the next completion, which the client's patience bounds. A failure ends the program. */
static nfsrdma_files_completion next(void)
{
	nfsrdma_files_completion done = {.size = sizeof done};
	char why[200];
	for (uint64_t deadline = drive(); nfsrdma_files_poll(files, &done) != NFSRDMA_OK; deadline = drive())
		await_packet(deadline);
	if (done.failure) {
		TRY(nfsrdma_files_last_error(files, why, sizeof why));
		fprintf(stderr, "files: %s\n", why), exit(1);
	}
	return done;
}

static nfsrdma_files_completion run(nfsrdma_files_request request)
{
	submit(request);
	return next();
}

/* Each buffer is read into and written from in turn. Its index is the request's ID. */
static void copy(const nfsrdma_file_handle *from, const nfsrdma_file_handle *to, uint64_t length)
{
	static uint8_t buffers[DEPTH][BLOCK];
	nfsrdma_files_request requests[DEPTH];
	uint64_t offset = 0, pending = 0;
	for (; pending < DEPTH && offset < length; pending++, offset += BLOCK)
		submit(requests[pending] = (nfsrdma_files_request){
			.operation = NFSRDMA_FILES_READ, .id = pending, .handle = from, .offset = offset,
			.buffer = buffers[pending], .len = BLOCK,
		});
	while (pending) {
		nfsrdma_files_completion done = next();
		nfsrdma_files_request *request = &requests[done.id];
		if (request->operation == NFSRDMA_FILES_READ) {
			request->operation = NFSRDMA_FILES_WRITE, request->handle = to, request->len = done.len;
		} else if (offset < length) {
			request->operation = NFSRDMA_FILES_READ, request->handle = from, request->len = BLOCK;
			request->offset = offset, offset += BLOCK;
		} else {
			pending--;
			continue;
		}
		submit(*request);
	}
}

static void list(const nfsrdma_file_handle *directory)
{
	uint8_t listing[1024];
	nfsrdma_files_completion part = {0};
	nfsrdma_files_entry entry = {.size = sizeof entry};
	while (!part.at_end) {
		part = run((nfsrdma_files_request){
			.operation = NFSRDMA_FILES_LIST, .handle = directory, .buffer = listing, .len = sizeof listing,
			.cursor = {part.cursor[0], part.cursor[1]},
		});
		for (size_t at = 0; nfsrdma_files_next_entry(listing, part.len, &at, &entry) == NFSRDMA_OK;) {
			printf("%llu ", (unsigned long long)entry.attributes.length);
			/* The server chooses the names, so control characters are kept from the terminal. */
			for (size_t nth = 0; nth < entry.name_len; nth++)
				putchar(entry.name[nth] >= ' ' && entry.name[nth] <= '~' ? entry.name[nth] : '?');
			putchar('\n');
		}
	}
}

int main(int argc, char **argv)
{
	static NFSRDMA_BLOCK(block, NFSRDMA_FILES_BYTES(DEPTH, DEPTH));
	nfsrdma_target target = {
		.size = sizeof target, .port = 20049, .path_mtu = NFSRDMA_MTU_1024, .retry_cnt = 6,
		.route = {.local = {[10] = 0xff, 0xff}, .remote = {[10] = 0xff, 0xff}},
	};
	nfsrdma_files_config config = {
		.size = sizeof config, .max_requests = DEPTH, .max_calls = DEPTH, .owner_len = 16,
		.uid = geteuid(), .gid = getegid(), .boot = now(),
	};
	if (argc != 6 || !inet_pton(AF_INET, argv[2], target.route.remote + 12))
		return fputs("usage: files LOCAL_IPV4 SERVER_IPV4 DIRECTORY NAME NEW_NAME\n", stderr), 2;
	open_device(argv[1]);
	memcpy(target.route.local + 12, &local.sin_addr, 4);
	if (getrandom(config.owner, config.owner_len, 0) != config.owner_len)
		return perror("files"), 1;
	TRY(nfsrdma_files_create(host.device, &target, &config, block, sizeof block, &files));

	nfsrdma_file_handle directory = run((nfsrdma_files_request){.operation = NFSRDMA_FILES_LOOKUP, .name = argv[3]}).handle;
	nfsrdma_files_completion from = run((nfsrdma_files_request){
		.operation = NFSRDMA_FILES_LOOKUP, .handle = &directory, .name = argv[4],
	});
	nfsrdma_files_completion to = run((nfsrdma_files_request){
		.operation = NFSRDMA_FILES_CREATE, .flags = NFSRDMA_FILES_EXCLUSIVE, .handle = &directory, .name = argv[5],
		.mode = 0644,
	});
	copy(&from.handle, &to.handle, from.attributes.length);
	list(&directory);

	nfsrdma_files_close(files);
	for (uint64_t deadline = drive(); nfsrdma_files_close(files) == NFSRDMA_AGAIN; deadline = drive())
		await_packet(deadline);
	TRY(nfsrdma_files_destroy(files));
	host_close(&host);
	return 0;
}
