/* What the examples share: stopping on a failure, and lending memory from malloc. */
#include <nfsrdma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Ends the program unless a call succeeds. */
#define TRY(call) check((call), #call)

static inline void check(nfsrdma_result result, const char *call)
{
	if (result != NFSRDMA_OK) {
		fprintf(stderr, "%s: %s\n", call, nfsrdma_strerror(result));
		exit(1);
	}
}

/* A device with one protection domain and one completion queue. */
struct host {
	nfsrdma_device *device;
	nfsrdma_pd pd;
	nfsrdma_cq cq;
	void *blocks[2];
};

static inline nfsrdma_device_config host_config(const uint8_t seed[16], uint32_t flags)
{
	nfsrdma_device_config config = {
		.size = sizeof config, .mtu = NFSRDMA_MTU_1024, .max_pds = 2, .max_keys = 32, .max_cqs = 2,
		.max_srqs = 1, .max_qps = 4, .max_listeners = 1, .max_connections = 8, .flags = flags,
	};
	memcpy(config.seed, seed, sizeof config.seed);
	return config;
}

/* The library never allocates: each object's size is asked for, and a block of that size lent. */
static inline void host_create(struct host *host, const nfsrdma_device_config *config)
{
	size_t size;
	TRY(nfsrdma_device_size(config, &size));
	TRY(nfsrdma_device_create(config, host->blocks[0] = malloc(size), size, &host->device));
	TRY(nfsrdma_pd_create(host->device, &host->pd));
	TRY(nfsrdma_cq_size(256, &size));
	TRY(nfsrdma_cq_create(host->device, 256, 0, host->blocks[1] = malloc(size), size, &host->cq));
}

static inline void host_open(struct host *host, const uint8_t seed[16], uint32_t flags)
{
	nfsrdma_device_config config = host_config(seed, flags);
	host_create(host, &config);
}

static inline void host_close(struct host *host)
{
	TRY(nfsrdma_device_destroy(host->device));
	free(host->blocks[0]);
	free(host->blocks[1]);
}

/* Makes a reliable queue pair in INIT. Free *block once it is destroyed. */
static inline nfsrdma_qp host_add_qp(struct host *host, nfsrdma_srq srq, void **block)
{
	nfsrdma_qp_config config = {
		.size = sizeof config, .qp_type = NFSRDMA_QPT_RC, .pd = host->pd, .send_cq = host->cq,
		.recv_cq = host->cq, .srq = srq, .max_send_wr = 32, .max_recv_wr = 32, .max_send_sge = 2,
		.max_recv_sge = 1, .max_inline_data = 32, .max_dest_rd_atomic = 16,
	};
	nfsrdma_qp_attr init = {
		.size = sizeof init, .qp_state = NFSRDMA_QPS_INIT, .port_num = 1,
		.qp_access_flags = NFSRDMA_ACCESS_REMOTE_READ | NFSRDMA_ACCESS_REMOTE_WRITE |
				   NFSRDMA_ACCESS_REMOTE_ATOMIC,
	};
	nfsrdma_qp qp;
	size_t size;
	TRY(nfsrdma_qp_size(&config, &size));
	TRY(nfsrdma_qp_create(host->device, &config, *block = malloc(size), size, &qp));
	TRY(nfsrdma_qp_modify(host->device, qp, &init, NFSRDMA_QP_STATE | NFSRDMA_QP_PKEY_INDEX |
			      NFSRDMA_QP_PORT | NFSRDMA_QP_ACCESS_FLAGS));
	return qp;
}

/* Lends an RPC engine its two blocks. */
static inline nfsrdma_rpc_memory rpc_memory(const nfsrdma_rpc_config *config)
{
	nfsrdma_rpc_memory memory = {.size = sizeof memory};
	TRY(nfsrdma_rpc_size(config, &memory.block_size, &memory.arena_size));
	memory.block = malloc(memory.block_size);
	memory.arena = calloc(1, memory.arena_size);
	return memory;
}
