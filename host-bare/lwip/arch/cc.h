/* What lwIP needs to know of the platform. */
#define LWIP_NOASSERT
#define LWIP_PLATFORM_DIAG(message)
