/* What the C tests share. Each takes a loopback address to listen on. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <nfsrdma_host.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PORT = 20049, PROGRAM = 0x20000003 };

#define CHECK(condition)                                                                    \
    do {                                                                                    \
        if (!(condition)) {                                                                 \
            fprintf(stderr, "%s:%d: not true: %s\n  the last error: %s\n", __FILE__, __LINE__, \
                    #condition, nfsrdma_host_last_error());                                 \
            exit(1);                                                                        \
        }                                                                                   \
    } while (0)

#define OK(call) CHECK((call) == NFSRDMA_HOST_OK)
#define SAYS(words) CHECK(strstr(nfsrdma_host_last_error(), words))
#define FAILS(call, error, words)                  \
    do {                                           \
        CHECK((call) == NFSRDMA_HOST_ERR_##error); \
        SAYS(words);                               \
    } while (0)
#define CONFIG(...) (&(nfsrdma_host_config){.size = sizeof(nfsrdma_host_config), __VA_ARGS__})

static inline double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
