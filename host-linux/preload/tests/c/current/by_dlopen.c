/* Loads libibverbs as NCCL does, without linking to it, and moves a word with an RDMA WRITE. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>

static void *library;

#define LOADED(name, version) ((__typeof__(&name))dlvsym(library, #name, "IBVERBS_" version))
#undef ibv_reg_mr
#define ibv_reg_mr(...) LOADED(ibv_reg_mr, "1.1")(__VA_ARGS__)
#define ibv_get_device_list(...) LOADED(ibv_get_device_list, "1.1")(__VA_ARGS__)
#define ibv_open_device(...) LOADED(ibv_open_device, "1.1")(__VA_ARGS__)
#define ibv_alloc_pd(...) LOADED(ibv_alloc_pd, "1.1")(__VA_ARGS__)
#define ibv_create_comp_channel(...) LOADED(ibv_create_comp_channel, "1.0")(__VA_ARGS__)
#define ibv_modify_qp(...) LOADED(ibv_modify_qp, "1.1")(__VA_ARGS__)
#define ibv_query_gid(...) LOADED(ibv_query_gid, "1.1")(__VA_ARGS__)
/* TensorPipe and ctypes name no version. */
#define ibv_free_device_list(...) ((__typeof__(&ibv_free_device_list))dlsym(library, "ibv_free_device_list"))(__VA_ARGS__)
#define ibv_create_qp_ex(context, attr) verbs_get_ctx(context)->create_qp_ex(context, attr)
#undef _GNU_SOURCE
#include "../rig.h"

int main(void) {
    CHECK((library = dlopen("libibverbs.so.1", RTLD_NOW)) && !dlerror());
    CHECK(!strcmp(LOADED(ibv_wc_status_str, "1.1")(IBV_WC_SUCCESS), "success"));
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    a.words[1] = 42;
    CHECK(!post(&a, IBV_WR_RDMA_WRITE, b.mr) && !completion(a.cq).status && b.words[0] == 42);
}
