/* An ordinary RPC program, which knows nothing of RDMA. */
typedef opaque blob<1048576>;

program MIRROR {
    version MIRROR_V1 {
        blob REVERSE(blob) = 1;
        void QUIT(void) = 2;
    } = 1;
} = 0x20000002;
