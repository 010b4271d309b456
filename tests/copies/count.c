/* Preloaded, it adds up the lengths of all calls to memcpy and memmove, from 256 bytes up, and appends
 * the total to the file $COPIES when the process exits. Build it with -fno-builtin. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static atomic_size_t total;
static void *(*move)(void *, const void *, size_t);

void *memmove(void *to, const void *from, size_t length)
{
    if (!move)
        move = dlsym(RTLD_NEXT, "memmove");
    if (length >= 256)
        total += length;
    return move(to, from, length);
}

void *memcpy(void *to, const void *from, size_t length) __attribute__((alias("memmove")));

__attribute__((destructor)) static void report(void)
{
    FILE *file = getenv("COPIES") ? fopen(getenv("COPIES"), "a") : NULL;
    if (file) {
        fprintf(file, "%zu\n", total);
        fclose(file);
    }
}
