/* Listens on ADDRESS PORT with a backlog of one, and takes no request until its standard input
 * ends. It then accepts two connections, and disconnects them. */
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) do { if (call) { perror(#call); exit(1); } } while (0)

int main(int argc, char **argv) {
    struct rdma_addrinfo hints = {.ai_flags = RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP}, *address;
    struct ibv_qp_init_attr qp = {.cap = {.max_send_wr = 1, .max_recv_wr = 1}};
    struct rdma_cm_id *listener, *connections[2];

    CHECK(argc != 3);
    CHECK(rdma_getaddrinfo(argv[1], argv[2], &hints, &address));
    CHECK(rdma_create_ep(&listener, address, NULL, &qp));
    CHECK(rdma_listen(listener, 1));
    while (getchar() != EOF) {}

    for (int i = 0; i < 2; i++) {
        CHECK(rdma_get_request(listener, &connections[i]));
        CHECK(rdma_accept(connections[i], NULL));
    }
    for (int i = 0; i < 2; i++) CHECK(rdma_disconnect(connections[i]));
    return 0;
}
