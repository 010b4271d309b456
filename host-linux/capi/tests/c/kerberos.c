/* Three clients use krb5, krb5i and krb5p at once against one server. ../kerberos gives it a KDC. */
#include "check.h"

#include <rpc/rpc.h>
#include <rpc/rpcsec_gss.h>
#include <sys/wait.h>

enum { ECHO = 1, QUIT, CLIENTS = 3, CALLS = 40 };

struct data {
    u_int service, length;
    char *bytes;
};

static bool_t code(XDR *xdr, struct data *data)
{
    return xdr_u_int(xdr, &data->service) && xdr_bytes(xdr, &data->bytes, &data->length, 1 << 20);
}

/* Gives the data back, with the service that the server has seen. */
static void dispatch(struct svc_req *request, SVCXPRT *transport)
{
    static int finished;
    rpc_gss_rawcred_t *credential;
    struct data data = {0};
    CHECK(request->rq_cred.oa_flavor == RPCSEC_GSS && rpc_gss_getcred(request, &credential, NULL, NULL));
    CHECK(svc_getargs(transport, (xdrproc_t)code, &data));
    data.service = credential->service;
    CHECK(svc_sendreply(transport, (xdrproc_t)code, &data) && svc_freeargs(transport, (xdrproc_t)code, &data));
    if (request->rq_proc == QUIT && ++finished == CLIENTS)
        svc_exit();
}

/* All have their contexts before any calls: each closes its end of `barrier`, and waits for the others. */
static void run_client(const char *address, rpc_gss_service_t service, int barrier[2])
{
    static char bytes[200001];
    CLIENT *client = nfsrdma_host_clnt_create(address, PORT, PROGRAM, 1, NULL);
    CHECK(client);
    CHECK((client->cl_auth = rpc_gss_seccreate(client, "nfs@localhost", "kerberos_v5", service, NULL, NULL, NULL)));
    CHECK(!close(barrier[1]) && read(barrier[0], bytes, 1) == 0);
    for (int nth = 1; nth <= CALLS; nth++) {
        struct data sent = {0, nth % 2 ? (size_t)nth : sizeof bytes, memset(bytes, nth + service, sizeof bytes)}, got = {0};
        if (clnt_call(client, nth < CALLS ? ECHO : QUIT, (xdrproc_t)code, &sent, (xdrproc_t)code, &got,
                      (struct timeval){.tv_sec = 20})) {
            clnt_perror(client, "call");
            exit(1);
        }
        CHECK(got.service == service && got.length == sent.length && !memcmp(got.bytes, bytes, got.length));
        free(got.bytes);
    }
    _exit(0);
}

int main(int argc, char **argv)
{
    const rpc_gss_service_t services[CLIENTS] = {rpcsec_gss_svc_none, rpcsec_gss_svc_integrity, rpcsec_gss_svc_privacy};
    int barrier[2], listening[2];
    CHECK(argc == 2 && !pipe(barrier) && !pipe(listening));
    /* Under AddressSanitizer, a fork is only safe while the process has one thread. */
    for (int nth = 0; nth < CLIENTS; nth++)
        if (!fork()) {
            CHECK(!close(listening[1]) && read(listening[0], &(char){0}, 1) == 0);
            run_client(argv[1], services[nth], barrier);
        }
    SVCXPRT *transport = nfsrdma_host_svc_create(argv[1], PORT, NULL);
    CHECK(transport && svc_reg(transport, PROGRAM, 1, dispatch, NULL) && !close(listening[1]));
    CHECK(!close(barrier[1]) && rpc_gss_set_svc_name("nfs@localhost", "kerberos_v5", 0, PROGRAM, 1));
    svc_run();
    for (int nth = 0, status; nth < CLIENTS; nth++)
        CHECK(wait(&status) > 0 && status == 0);
    svc_destroy(transport);
    return 0;
}
