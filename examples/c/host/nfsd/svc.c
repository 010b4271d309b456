/*
 * The same server in one thread, on libtirpc's svc_run. Link it in place of workers.c.
 *
 *     ./nfsd ADDRESS DIRECTORY
 */
#include "nfsd.h"

#include <err.h>
#include <nfsrdma_host.h>
#include <rpc/rpc.h>
#include <signal.h>
#include <stdio.h>

/* The procedures do their own XDR, so these two only move bytes. */
static bool_t take_all(XDR *xdr, struct xdr *arguments)
{
    while (arguments->at < arguments->end && XDR_GETBYTES(xdr, (char *)arguments->at, 4))
        arguments->at += 4;
    return TRUE;
}

static bool_t give_all(XDR *xdr, const struct xdr *results)
{
    return XDR_PUTBYTES(xdr, (char *)results->at, results->end - results->at);
}

static void dispatch(struct svc_req *request, SVCXPRT *transport)
{
    static uint8_t in[NFSRDMA_HOST_DEFAULT_MAX_MESSAGE], out[NFSRDMA_HOST_DEFAULT_MAX_MESSAGE];
    struct xdr arguments = {in, in + sizeof in, false}, results = {out, out + sizeof out, false};
    svc_getargs(transport, (xdrproc_t)take_all, &arguments);
    switch (run_procedure(request->rq_proc, &(struct xdr){in, arguments.at, false}, &results)) {
    case RAN: svc_sendreply(transport, (xdrproc_t)give_all, &((struct xdr){out, results.at, false})); break;
    case NO_PROCEDURE: svcerr_noproc(transport); break;
    default: svcerr_decode(transport);
    }
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: nfsd ADDRESS DIRECTORY");
    signal(SIGPIPE, SIG_IGN);
    export_directory(argv[2]);
    offer_mount(argv[1]);
    SVCXPRT *transport = nfsrdma_host_svc_create(argv[1], RDMA_PORT, NULL);
    if (!transport)
        errx(1, "%s", nfsrdma_host_last_error());
    if (!svc_reg(transport, NFS, NFS_VERSION, dispatch, NULL))
        errx(1, "cannot register the program");
    fputs("listening\n", stderr);
    svc_run();
    return 1;
}
