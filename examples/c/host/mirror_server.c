/*
 * An rpcgen server on RDMA.
 *
 *     rpcgen -h mirror.x >mirror.h; rpcgen -c mirror.x >xdr.c; rpcgen -m mirror.x >svc.c
 *     cc mirror_server.c svc.c xdr.c $(pkg-config --cflags --libs nfsrdma-host libtirpc)
 */
#include "mirror.h"

#include <err.h>
#include <nfsrdma_host.h>
#include <stdio.h>

/* rpcgen's dispatcher. */
void mirror_1(struct svc_req *request, SVCXPRT *transport);

blob *reverse_1_svc(blob *in, struct svc_req *request)
{
    static char bytes[1 << 20];
    static blob out = {.blob_val = bytes};
    (void)request;
    for (u_int i = 0; i < in->blob_len; i++)
        bytes[i] = in->blob_val[in->blob_len - 1 - i];
    out.blob_len = in->blob_len;
    return &out;
}

void *quit_1_svc(void *in, struct svc_req *request)
{
    (void)in;
    svc_exit();
    return request; /* Anything but NULL has a reply sent. */
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "usage: mirror_server ADDRESS");

    /* On TCP: svctcp_create(RPC_ANYSOCK, 0, 0). Nothing else differs. */
    SVCXPRT *transport = nfsrdma_host_svc_create(argv[1], 20049, NULL);
    if (!transport)
        errx(1, "%s", nfsrdma_host_last_error());
    if (!svc_reg(transport, MIRROR, MIRROR_V1, mirror_1, NULL))
        errx(1, "cannot register the program");
    fputs("listening\n", stderr);
    svc_run();
    svc_destroy(transport);
    return 0;
}
