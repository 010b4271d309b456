/*
 * Makes nfs-utils' rpc.nfsd add its RDMA listener through libnfsrdma_host, with no patch. Link this
 * file in, with -Wl,--wrap=nfssvc_set_rdmaport,--wrap=nfssvc_threads.
 *
 * rpc.nfsd asks for its listeners before it starts threads, and the library refuses until there are
 * threads. So the port is noted at the first call, and the listener is added after the second.
 */
#include <errno.h>
#include <nfsrdma_host.h>
#include <syslog.h>

int __real_nfssvc_threads(int count);

static const char *wanted_port;

int __wrap_nfssvc_set_rdmaport(const char *port)
{
    wanted_port = port;
    /*
     * Success would count as a socket. If the TCP ones had failed, rpc.nfsd would then start threads
     * with none, and the kernel would listen on every address.
     */
    return EINPROGRESS;
}

int __wrap_nfssvc_threads(int count)
{
    int result = __real_nfssvc_threads(count);
    if (result != 0 || count == 0 || !wanted_port)
        return result;

    nfsrdma_host_nfsd_config config = {.size = sizeof config, .port = wanted_port};
    nfsrdma_host_result enabled = nfsrdma_host_nfsd_enable(&config, NULL);
    /* Standard error is closed by now. A failure must not fail the unit, which serves TCP. */
    if (enabled != NFSRDMA_HOST_OK && enabled != NFSRDMA_HOST_ERR_NOT_WANTED)
        syslog(LOG_ERR, "no RDMA listener: %s", nfsrdma_host_last_error());
    return 0;
}
