/* A cursor in XDR bytes. Going past the end sets `failed`, and reads then give 0. */
#pragma once
#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct xdr {
    uint8_t *at, *end;
    bool failed;
};

/* Passes over `length` bytes and their padding, and gives their start. */
static inline uint8_t *advance(struct xdr *xdr, size_t length)
{
    size_t left = (size_t)(xdr->end - xdr->at);
    if ((xdr->failed |= length > left || -length % 4 > left - length))
        return NULL;
    uint8_t *start = xdr->at;
    xdr->at += length + -length % 4;
    return start;
}

static inline uint32_t get32(struct xdr *xdr)
{
    uint32_t word = 0;
    const uint8_t *start = advance(xdr, 4);
    if (start)
        memcpy(&word, start, 4);
    return be32toh(word);
}

static inline uint64_t get64(struct xdr *xdr)
{
    uint64_t high = get32(xdr);
    return high << 32 | get32(xdr);
}

static inline const uint8_t *get_opaque(struct xdr *xdr, uint32_t *length)
{
    return advance(xdr, *length = get32(xdr));
}

/* Gives false if the text has a NUL, or does not fit. */
static inline bool get_string(struct xdr *xdr, char *text, size_t size)
{
    uint32_t length;
    const uint8_t *start = get_opaque(xdr, &length);
    if (!start || length >= size || memchr(start, 0, length))
        return false;
    memcpy(text, start, length);
    text[length] = 0;
    return true;
}

static inline void put32(struct xdr *xdr, uint32_t word)
{
    uint8_t *start = advance(xdr, 4);
    if (start)
        memcpy(start, &(uint32_t){htobe32(word)}, 4);
}

static inline void put64(struct xdr *xdr, uint64_t value)
{
    put32(xdr, value >> 32);
    put32(xdr, (uint32_t)value);
}

/* Writes an opaque's length and padding, and gives the place of its bytes. */
static inline uint8_t *put_room(struct xdr *xdr, uint32_t length)
{
    put32(xdr, length);
    uint8_t *start = advance(xdr, length);
    if (start)
        memset(start + length, 0, -length % 4);
    return start;
}

static inline void put_opaque(struct xdr *xdr, const void *bytes, uint32_t length)
{
    uint8_t *start = put_room(xdr, length);
    if (start)
        memcpy(start, bytes, length);
}
