/* lwIP with no operating system, and with only what the streamer uses. */
#define NO_SYS 1
#define SYS_LIGHTWEIGHT_PROT 0
#define LWIP_NETCONN 0
#define LWIP_SOCKET 0
#define LWIP_TCP 0
#define LWIP_STATS 0
#define IP_FRAG 0
#define IP_REASSEMBLY 0
#define MEM_ALIGNMENT 4
#define MEM_SIZE 6144
#define PBUF_POOL_SIZE 0
