/*
 * An rpcgen client on RDMA. It has the server reverse 1 MiB, and then stops the server.
 *
 *     rpcgen -h mirror.x >mirror.h; rpcgen -c mirror.x >xdr.c; rpcgen -l mirror.x >clnt.c
 *     cc mirror_client.c clnt.c xdr.c $(pkg-config --cflags --libs nfsrdma-host libtirpc)
 */
#include "mirror.h"

#include <err.h>
#include <nfsrdma_host.h>
#include <stdio.h>
#include <stdlib.h>

enum { CALLS = 16, LENGTH = 1 << 20 };

int main(int argc, char **argv)
{
    static char bytes[LENGTH];
    if (argc != 2)
        errx(2, "usage: mirror_client SERVER");

    /* On TCP: clnt_create(argv[1], MIRROR, MIRROR_V1, "tcp"). Nothing else differs. */
    CLIENT *client = nfsrdma_host_clnt_create(argv[1], 20049, MIRROR, MIRROR_V1, NULL);
    if (!client)
        errx(1, "%s", clnt_spcreateerror(argv[1]));

    for (int call = 0; call < CALLS; call++) {
        for (int i = 0; i < LENGTH; i++)
            bytes[i] = (char)rand();
        blob *out = reverse_1(&(blob){LENGTH, bytes}, client);
        if (!out)
            errx(1, "%s", clnt_sperror(client, "REVERSE"));
        if (out->blob_len != LENGTH)
            errx(1, "the result has %u bytes", out->blob_len);
        for (int i = 0; i < LENGTH; i++)
            if (out->blob_val[i] != bytes[LENGTH - 1 - i])
                errx(1, "byte %d of the result is wrong", i);
        clnt_freeres(client, (xdrproc_t)xdr_blob, out);
    }
    if (!quit_1(NULL, client))
        errx(1, "%s", clnt_sperror(client, "QUIT"));
    clnt_destroy(client);
    printf("%d results of %d bytes checked\n", CALLS, LENGTH);
    return 0;
}
