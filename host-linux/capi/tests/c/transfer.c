/* transfer ADDRESS write|read MEBIBYTES: moves the file "data" of the example NFS server, with sixteen
 * calls in flight whose data is in our own memory. */
#include "ends.h"

enum { LOOKUP = 3, READ = 6, WRITE = 7, DATA = 1 << 20, SLOTS = 16 };

static uint32_t handle[2], slots[SLOTS][DATA / 4];

static nfsrdma_host_result send_call(struct end client, uint32_t xid, uint32_t procedure, const uint32_t *arguments,
                                     size_t size, nfsrdma_host_direct direct)
{
    uint32_t call[20] = {xid, 0, 2, 100003, 3, procedure, [10] = 8, handle[0], handle[1]};
    memcpy(call + 13, arguments, size);
    for (int nth = 0; nth < 20; nth++)
        call[nth] = htonl(call[nth]);
    direct.size = sizeof direct;
    direct.argument_position = 52 + size;
    return nfsrdma_host_call_direct(client.endpoint, client.connection, call, 52 + size, &direct);
}

static uint32_t result_word(int nth)
{
    uint32_t word;
    memcpy(&word, event.message + event.header_length + 4 * nth, 4);
    return ntohl(word);
}

/* The XID is the block's number times SLOTS, plus its slot. */
static bool send_block(struct end client, uint32_t xid, bool writes)
{
    uint32_t *data = slots[xid % SLOTS], block = xid / SLOTS, arguments[] = {0, block * DATA, DATA, 0, DATA};
    for (uint32_t nth = 0; nth < DATA / 4; nth++)
        data[nth] = writes ? block * DATA + nth : 0;
    nfsrdma_host_result result =
        writes ? send_call(client, xid, WRITE, arguments, 20, (nfsrdma_host_direct){.argument = data, .argument_length = DATA})
               : send_call(client, xid, READ, arguments, 12, (nfsrdma_host_direct){.result = data, .result_size = DATA});
    CHECK(result >= 0);
    return result == NFSRDMA_HOST_OK;
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    address = argv[1];
    bool writes = !strcmp(argv[2], "write");
    struct end client = connect_with(NULL);
    EXPECT(client, CONNECTED, OK);
    OK(send_call(client, ~0u, LOOKUP, (uint32_t[]){4, 0x64617461}, 8, (nfsrdma_host_direct){0}));
    EXPECT(client, REPLY, OK);
    CHECK(result_word(0) == 0);
    handle[0] = result_word(2), handle[1] = result_word(3);

    for (uint32_t blocks = atoi(argv[3]), sent = 0, done = 0, busy = 0; done < blocks;) {
        for (int slot; sent < blocks && (slot = __builtin_ctz(~busy)) < SLOTS && send_block(client, sent * SLOTS + slot, writes); sent++)
            busy |= 1u << slot;
        if ((event = next(client)).kind == NFSRDMA_HOST_EVENT_WRITABLE)
            continue;
        CHECK(event.kind == NFSRDMA_HOST_EVENT_REPLY && !event.result && result_word(0) == 0);
        CHECK(writes || event.placed_length == DATA);
        for (uint32_t nth = 0; nth < DATA / 4; nth++)
            CHECK(slots[event.xid % SLOTS][nth] == event.xid / SLOTS * DATA + nth);
        busy &= ~(1u << event.xid % SLOTS);
        done++;
    }
    OK(nfsrdma_host_close(client.endpoint));
    return 0;
}
