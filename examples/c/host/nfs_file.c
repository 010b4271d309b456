/*
 * A libtirpc client of any NFSv4 server with RDMA, such as Linux's. It copies a file in the root of
 * the export to standard output, or standard input over it.
 *
 *     cc nfs_file.c $(pkg-config --cflags --libs nfsrdma-host libtirpc) -o nfs_file
 *     ./nfs_file 192.0.2.2 get motd
 */
#include <err.h>
#include <nfsrdma_host.h>
#include <rpc/rpc.h>
#include <stdio.h>
#include <string.h>

enum { NFS = 100003, COMPOUND = 1, LOOKUP = 15, PUTROOTFH = 24, READ = 25, WRITE = 38 };
enum { FILE_SYNC = 2, BLOCK = 128 << 10 };

/* One PUTROOTFH, LOOKUP and READ or WRITE (RFC 7530), and its outcome. */
struct transfer {
    char *name, *data;
    uint32_t operation, status, written;
    uint64_t offset;
    u_int length;
    bool_t at_end;
};

static bool_t word(XDR *xdr, uint32_t value)
{
    return xdr_uint32_t(xdr, &value);
}

static bool_t encode(XDR *xdr, struct transfer *t)
{
    char anonymous_stateid[16] = {0};
    if (!(word(xdr, 0 /* no tag */) && word(xdr, 0 /* minor version */) && word(xdr, 3) &&
          word(xdr, PUTROOTFH) && word(xdr, LOOKUP) && xdr_string(xdr, &t->name, 255) &&
          word(xdr, t->operation) && xdr_opaque(xdr, anonymous_stateid, 16) &&
          xdr_uint64_t(xdr, &t->offset)))
        return FALSE;
    if (t->operation == READ)
        return word(xdr, BLOCK);
    return word(xdr, FILE_SYNC) && xdr_bytes(xdr, &t->data, &t->length, BLOCK);
}

static bool_t decode(XDR *xdr, struct transfer *t)
{
    /* The empty tag, the count, and each operation's number and status. */
    char skipped[4 + 4 + 3 * 8];
    if (!xdr_uint32_t(xdr, &t->status))
        return FALSE;
    if (t->status != 0)
        return TRUE;
    if (!xdr_opaque(xdr, skipped, sizeof skipped))
        return FALSE;
    if (t->operation == READ)
        return xdr_bool(xdr, &t->at_end) && xdr_bytes(xdr, &t->data, &t->length, BLOCK);
    return xdr_uint32_t(xdr, &t->written);
}

static void call(CLIENT *client, rpcproc_t procedure, xdrproc_t in, xdrproc_t out, void *value)
{
    if (clnt_call(client, procedure, in, value, out, value, ((struct timeval){.tv_sec = 60})))
        errx(1, "%s (%s)", clnt_sperror(client, "NFS"), nfsrdma_host_last_error());
}

int main(int argc, char **argv)
{
    static char block[BLOCK];
    if (argc != 4 || (strcmp(argv[2], "get") && strcmp(argv[2], "put")))
        errx(2, "usage: nfs_file SERVER get|put NAME");
    CLIENT *client = nfsrdma_host_clnt_create(argv[1], 20049, NFS, 4, NULL);
    if (!client)
        errx(1, "%s", nfsrdma_host_last_error());
    if (!(client->cl_auth = authunix_create_default()))
        errx(1, "cannot make credentials");
    call(client, NULLPROC, NULL, NULL, NULL);

    struct transfer t = {.name = argv[3], .data = block, .operation = *argv[2] == 'g' ? READ : WRITE};
    for (; !t.at_end && !t.status; t.offset += t.length) {
        if (t.operation == WRITE && !(t.length = (u_int)fread(block, 1, BLOCK, stdin)))
            break;
        call(client, COMPOUND, (xdrproc_t)encode, (xdrproc_t)decode, &t);
        if (t.status)
            warnx("%s: NFS error %u", t.name, t.status);
        else if (t.operation == READ ? fwrite(block, 1, t.length, stdout) < t.length
                                     : t.written < t.length)
            errx(1, "a write was cut short");
    }
    auth_destroy(client->cl_auth);
    clnt_destroy(client);
    return t.status || ferror(stdin) || fflush(stdout);
}
