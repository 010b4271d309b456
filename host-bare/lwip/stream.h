/* What the streamer and the sink agree on.
 *
 * The stream is cut into blocks. Each is an RDMA WRITE into the sink's ring, with its number as immediate
 * data. The sink has a receive posted for half of the ring's blocks, so RNR NAKs hold the streamer back
 * before it could overwrite one that is not stored yet. */
#include <stdint.h>

enum { STREAM_PORT = 7471, BLOCK = 4096, RING = 32 };

/* The private data of the sink's REP, in big-endian. The ring's address is in two halves. */
struct welcome {
	uint32_t address_high, address_low, rkey;
	/* How many blocks it has stored, and so the number of the one to go on with. */
	uint32_t blocks;
};
