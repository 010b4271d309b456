/* An RPC engine on each of the wire's two hosts. Every call has the XID 9. */
#include "wire.h"
#include <arpa/inet.h>

static nfsrdma_rpc *engines[2];
static nfsrdma_qp qps[2];

/* A binding's function for results that start with their one opaque. */
static uint32_t result(void *context, const nfsrdma_procedure *procedure, const uint8_t *results, size_t len, uint32_t nth)
{
	(void)context, (void)procedure, (void)results, (void)len;
	return nth == 0 ? 0 : UINT32_MAX;
}

static nfsrdma_rpc_event await_message(int host, uint32_t kind)
{
	nfsrdma_rpc_event event = {.size = sizeof event};
	nfsrdma_wc wc = {.size = sizeof wc};
	for (int idle = 0; nfsrdma_rpc_poll(engines[host], &event) != NFSRDMA_OK;) {
		REQUIRE(wire_step() || !idle++);
		for (int i = 0; i < 2; i++)
			while (nfsrdma_poll_cq(hosts[i].device, hosts[i].cq, &wc) == NFSRDMA_OK)
				nfsrdma_rpc_complete(engines[i], wc.wr_id, wc.status, wc.byte_len);
	}
	REQUIRE(event.kind == kind && event.xid == 9);
	return event;
}
