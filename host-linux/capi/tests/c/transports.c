/* The libtirpc transports, with stock svc_run in a thread. */
#include "check.h"

#include <pthread.h>
#include <rpc/rpc.h>

enum { SLEEP = 1, WHO, SILENT, COUNT, FILL, STRICT, SOCKET, HANG_UP, QUIT };

/* Longer than a peer that acknowledges nothing lasts: eight tries of 0.54 s. */
enum { PAUSE_MS = 6500 };

#define NUMBER ((xdrproc_t)xdr_u_int)

static const char *address;

static bool_t filler(XDR *xdr, u_int *length)
{
    static char bytes[2 << 20];
    char *start = bytes;
    return xdr_bytes(xdr, &start, length, sizeof bytes);
}

static void dispatch(struct svc_req *request, SVCXPRT *transport)
{
    static u_int silent_calls;
    const struct netbuf *caller = svc_getrpccaller(transport);
    u_int number;
    if (!svc_getargs(transport, NUMBER, &number))
        return svcerr_decode(transport);
    switch (request->rq_proc) {
    case SLEEP: usleep(number * 1000); break;
    case WHO:
        CHECK(caller->len == sizeof(struct sockaddr_in));
        number = request->rq_cred.oa_flavor == AUTH_SYS
                     ? ((struct authunix_parms *)request->rq_clntcred)->aup_uid
                     : ((struct sockaddr_in *)caller->buf)->sin_addr.s_addr;
        break;
    case SILENT: silent_calls++; return;
    case COUNT: number = silent_calls; break;
    case FILL: svc_sendreply(transport, (xdrproc_t)filler, &number); return;
    case STRICT: return svcerr_weakauth(transport);
    case SOCKET:
        CHECK(!getsockopt(transport->xp_fd, SOL_SOCKET, SO_TYPE, &number, &(socklen_t){sizeof number}));
        CHECK(number == SOCK_STREAM && !strcmp(transport->xp_netid, "tcp"));
        number = transport->xp_fd;
        break;
    case HANG_UP: svc_destroy(transport); return;
    case QUIT: svc_exit(); break;
    default: return svcerr_noproc(transport);
    }
    CHECK(svc_sendreply(transport, NUMBER, &number));
    CHECK(!svc_sendreply(transport, NUMBER, &number));
}

static void *serve(void *transport)
{
    svc_run();
    svc_destroy((SVCXPRT *)transport);
    return NULL;
}

static u_int result;
static const struct timeval patient = {.tv_sec = 20};

static enum clnt_stat call(CLIENT *client, rpcproc_t procedure, u_int number)
{
    return clnt_call(client, procedure, NUMBER, &number, NUMBER, &result, patient);
}

static CLIENT *connect_with(const nfsrdma_host_config *config)
{
    CLIENT *client = nfsrdma_host_clnt_create(address, PORT, PROGRAM, 2, config);
    CHECK(client);
    return client;
}

static void failed_creation_is_reported(void)
{
    CHECK(!nfsrdma_host_svc_create(NULL, PORT, NULL) && errno == EINVAL);
    CHECK(!nfsrdma_host_svc_create(address, PORT, NULL) && errno == EADDRINUSE);
    CHECK(!nfsrdma_host_clnt_create(NULL, PORT, PROGRAM, 2, NULL));
    CHECK(rpc_createerr.cf_error.re_errno == EINVAL);
    CHECK(!nfsrdma_host_clnt_create("", PORT, PROGRAM, 2, NULL));
    CHECK(rpc_createerr.cf_stat == RPC_UNKNOWNHOST);
    CHECK(!nfsrdma_host_clnt_create(address, PORT, PROGRAM, 2, CONFIG(.back_credits = 1)));
    SAYS("back_credits");
    CHECK(!nfsrdma_host_clnt_create(address, PORT + 1, PROGRAM, 2, NULL));
    CHECK(strstr(clnt_spcreateerror("test"), strerror(ECONNREFUSED)));
    SAYS("rejected");
}

static void credentials_and_caller_reach_the_procedure(CLIENT *client)
{
    CHECK(!call(client, WHO, 0) && result == inet_addr("127.77.0.9"));
    AUTH *none = client->cl_auth;
    client->cl_auth = authunix_create("test", 1234, 5, 0, NULL);
    CHECK(!call(client, WHO, 0) && result == 1234);
    CHECK(call(client, STRICT, 0) == RPC_AUTHERROR);
    CHECK(strstr(clnt_sperror(client, "test"), "too weak"));
    auth_destroy(client->cl_auth);
    client->cl_auth = none;
}

static void refusals_and_controls_are_those_of_tcp(CLIENT *client)
{
    struct rpc_err error;
    struct netbuf server;
    uint32_t number = 7;
    CHECK(call(client, 99, 0) == RPC_PROCUNAVAIL);
    CHECK(clnt_call(client, SLEEP, NULL, NULL, NUMBER, &result, patient) == RPC_CANTDECODEARGS);
    CHECK(clnt_control(client, CLSET_VERS, &number) && call(client, COUNT, 0) == RPC_PROGVERSMISMATCH);
    clnt_geterr(client, &error);
    CHECK(error.re_vers.low == 2 && error.re_vers.high == 2);
    CHECK(clnt_control(client, CLSET_PROG, &number) && call(client, COUNT, 0) == RPC_PROGUNAVAIL);
    CHECK(clnt_control(client, CLSET_PROG, &(uint32_t){PROGRAM}));
    CHECK(clnt_control(client, CLSET_VERS, &(uint32_t){2}));
    CHECK(clnt_control(client, CLSET_XID, &(uint32_t){500}) && !call(client, COUNT, 0));
    CHECK(clnt_control(client, CLGET_XID, &number) && number == 500);
    CHECK(clnt_control(client, CLGET_SVC_ADDR, &server));
    CHECK(((struct sockaddr_in *)server.buf)->sin_addr.s_addr == inet_addr(address));
    CHECK(!clnt_control(client, CLGET_XID, NULL) && !clnt_control(client, 999, &number));
    CHECK(!clnt_control(client, CLSET_TIMEOUT, &(struct timeval){.tv_sec = -1}));
}

static void oversized_messages_fail_only_their_call(CLIENT *client)
{
    u_int huge = 2 << 20;
    CHECK(clnt_call(client, COUNT, (xdrproc_t)filler, &huge, NUMBER, &result, patient) ==
          RPC_CANTENCODEARGS);
    SAYS("max_message");
    CHECK(call(client, FILL, huge) == RPC_SYSTEMERROR);
    CHECK(call(client, FILL, 100000) == RPC_CANTRECV);
    CHECK(strstr(clnt_sperror(client, "test"), strerror(EMSGSIZE)));
    CHECK(!call(client, FILL, 5000) && result == 5000);
}

static void unanswered_calls_return_their_credits(CLIENT *client)
{
    for (u_int i = 0; i < 100; i++)
        CHECK(!clnt_call(client, SILENT, NUMBER, &i, NULL, NULL, (struct timeval){0}));
    CHECK(call(client, SILENT, 0) == RPC_SYSTEMERROR);
    CHECK(!call(client, COUNT, 0) && result == 101);
}

static void late_reply_is_not_taken_for_the_next(CLIENT *client)
{
    double start = seconds();
    CHECK(clnt_control(client, CLSET_TIMEOUT, &(struct timeval){.tv_usec = 100000}));
    CHECK(call(client, SLEEP, 800) == RPC_TIMEDOUT && seconds() >= start + 0.09);
    CHECK(clnt_control(client, CLSET_TIMEOUT, &(struct timeval){.tv_sec = 20}));
    CHECK(!call(client, SLEEP, 1) && result == 1);
}

static void each_connection_has_a_transport_of_its_own(CLIENT *client)
{
    CLIENT *other = connect_with(NULL);
    CHECK(!call(client, SOCKET, 0));
    u_int first = result;
    CHECK(!call(other, SOCKET, 0) && result != first);
    CHECK(call(other, HANG_UP, 0) == RPC_CANTRECV);
    CHECK(!call(client, SOCKET, 0) && result == first);
    clnt_destroy(other);
}

static void *sleep_in_server(void *client)
{
    CHECK(!call(client, SLEEP, PAUSE_MS));
    return NULL;
}

/* All ends send keepalives every 100 ms meanwhile, and `idle` is left alone throughout. */
static void neither_a_slow_server_nor_an_idle_client_looks_dead(CLIENT *idle)
{
    pthread_t thread;
    CLIENT *waiting = connect_with(CONFIG(.keepalive_ms = 100));
    CHECK(!pthread_create(&thread, NULL, sleep_in_server, waiting));
    usleep(500000);
    CLIENT *newcomer = connect_with(CONFIG(.connect_timeout_ms = 2000));
    clnt_destroy(newcomer);
    pthread_join(thread, NULL);
    clnt_destroy(waiting);
    CHECK(!call(idle, COUNT, 0));
}

int main(int argc, char **argv)
{
    pthread_t server;
    CHECK(argc == 2);
    address = argv[1];
    SVCXPRT *transport = nfsrdma_host_svc_create(address, PORT, CONFIG(.keepalive_ms = 100));
    CHECK(transport && svc_reg(transport, PROGRAM, 2, dispatch, NULL));
    CHECK(!pthread_create(&server, NULL, serve, transport));
    CLIENT *client = connect_with(CONFIG(.bind = "127.77.0.9", .max_results = 8192));

    failed_creation_is_reported();
    credentials_and_caller_reach_the_procedure(client);
    refusals_and_controls_are_those_of_tcp(client);
    oversized_messages_fail_only_their_call(client);
    unanswered_calls_return_their_credits(client);
    late_reply_is_not_taken_for_the_next(client);
    each_connection_has_a_transport_of_its_own(client);
    neither_a_slow_server_nor_an_idle_client_looks_dead(client);

    CHECK(!call(client, QUIT, 0));
    pthread_join(server, NULL);
    for (int i = 0; i < 2; i++)
        CHECK(call(client, COUNT, 0) == RPC_CANTSEND);
    clnt_destroy(client);
    return 0;
}
