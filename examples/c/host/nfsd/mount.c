/* The MOUNT program, which NFSv3 clients reach over TCP. Every path gives the export's root. */
#include "nfsd.h"

#include <err.h>
#include <netdb.h>
#include <rpc/rpc.h>
#include <stdio.h>

enum { MOUNT = 100005, MNT = 1, UMNT = 3 };

static bool_t encode(XDR *xdr, const u_int *procedure)
{
    /* Success, the handle, and one flavour of credential. */
    u_int words[] = {0, 8, 0, ROOT, 1, AUTH_SYS};
    return *procedure != MNT || xdr_vector(xdr, (char *)words, 6, sizeof *words, (xdrproc_t)xdr_u_int);
}

static void dispatch(struct svc_req *request, SVCXPRT *transport)
{
    if (request->rq_proc <= MNT || request->rq_proc == UMNT)
        svc_sendreply(transport, (xdrproc_t)encode, &request->rq_proc);
    else
        svcerr_noproc(transport);
}

void offer_mount(const char *address)
{
    struct addrinfo *local;
    char port[8];
    sprintf(port, "%d", MOUNT_PORT);
    if (getaddrinfo(address, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &local))
        errx(1, "unknown address: %s", address);
    int fd = socket(local->ai_family, SOCK_STREAM, 0);
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(fd, local->ai_addr, local->ai_addrlen) || listen(fd, 16))
        err(1, "cannot listen on TCP port %s", port);
    freeaddrinfo(local);
    SVCXPRT *transport = svc_vc_create(fd, 0, 0);
    if (!transport || !svc_reg(transport, MOUNT, 3, dispatch, NULL))
        errx(1, "cannot register the MOUNT program");
}
