/* Just enough read-only NFSv3 for a mount, with no RDMA in it. Every name is the same file of
 * 3,000,001 bytes, which repeats "0123456789\n". The MOUNT protocol is left to another server: any
 * handle that is not the file's is the root's. */
#include <arpa/inet.h>

enum { FILE_SIZE = 3000001, MAX_READ = 1 << 18, MAX_REPLY = MAX_READ + 256, FILE_HANDLE = 0x66696c65 };

static uint32_t *put(uint32_t *out, size_t count, const uint32_t *words)
{
	while (count--)
		*out++ = htonl(*words++);
	return out;
}

#define PUT(...) (out = put(out, sizeof(uint32_t[]){__VA_ARGS__} / 4, (uint32_t[]){__VA_ARGS__}))

/* A word of the call, or 0 past its end. */
static uint32_t word(const uint8_t *call, size_t len, uint64_t nth)
{
	uint32_t value = 0;
	if (nth < len / 4)
		memcpy(&value, call + nth * 4, 4);
	return ntohl(value);
}

/* Writes the reply to a call, and returns its length. */
static size_t answer(const uint8_t *call, size_t len, uint32_t *reply)
{
#define WORD(nth) word(call, len, nth)
#define AFTER_OPAQUE(nth) ((nth) + 1 + (WORD(nth) + 3ull) / 4)
#define ATTRIBUTES(file) file ? 1 : 2, 0555, 1, 0, 0, 0, FILE_SIZE, 0, FILE_SIZE, 0, 0, 0, 1, 0, 1 + file, 1, 0, 1, 0, 1, 0
	uint64_t handle = AFTER_OPAQUE(AFTER_OPAQUE(7) + 1), rest = AFTER_OPAQUE(handle);
	uint32_t *out = reply, is_file = WORD(handle) == 4 && WORD(handle + 1) == FILE_HANDLE;
	PUT(WORD(0), 1, 0, 0, 0);
	if (WORD(3) != 100003 || WORD(4) != 3)
		return PUT(1), 4 * (size_t)(out - reply); /* PROG_UNAVAIL */
	switch (WORD(5)) {
	case 0: PUT(0); break;							      /* NULL */
	case 1: PUT(0, 0, ATTRIBUTES(is_file)); break;				      /* GETATTR */
	case 3: PUT(0, 0, 4, FILE_HANDLE, 1, ATTRIBUTES(1), 0); break;		      /* LOOKUP */
	case 4: PUT(0, 0, 0, 0x23); break;					      /* ACCESS */
	case 19: PUT(0, 0, 0, MAX_READ, MAX_READ, 1, 4096, 4096, 1, 4096, 1, 0, 1, 0, 0); break; /* FSINFO */
	case 20: PUT(0, 0, 0, 1, 255, 1, 1, 0, 1); break;			      /* PATHCONF */
	case 6: { /* READ. The engine moves the data to the client's Write chunk. The attributes are
		   * optional, but without them some Linux clients shift the data: see docs/rxe.md. */
		uint32_t offset = WORD(rest) || WORD(rest + 1) > FILE_SIZE ? FILE_SIZE : WORD(rest + 1);
		uint32_t count = WORD(rest + 2) < MAX_READ ? WORD(rest + 2) : MAX_READ;
		count = count < FILE_SIZE - offset ? count : FILE_SIZE - offset;
		PUT(0, 0, 1, ATTRIBUTES(1), count, offset + count == FILE_SIZE, count);
		out[count / 4] = 0;
		for (uint32_t i = 0; i < count; i++)
			((char *)out)[i] = "0123456789\n"[(offset + i) % 11];
		out += (count + 3) / 4;
		break;
	}
	default: PUT(3); /* PROC_UNAVAIL */
	}
	return 4 * (size_t)(out - reply);
}
