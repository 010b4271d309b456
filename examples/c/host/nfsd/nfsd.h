/* The parts of a small NFSv3 server. Any thread may call any of these. */
#pragma once
#define _GNU_SOURCE
#include "xdr.h"

#include <sys/stat.h>

enum { NFS = 100003, NFS_VERSION = 3, RDMA_PORT = 20049, MOUNT_PORT = 20048, MAX_DATA = 1 << 20 };

/* RFC 5531's accept_stat. */
enum outcome { RAN, NO_PROGRAM, NO_VERSION, NO_PROCEDURE, BAD_ARGUMENTS };

/* files.c. A handle is an inode number, or ROOT. Functions that fail give -1, and set errno. */
enum { ROOT = 0 };
void export_directory(const char *path);
int open_handle(uint64_t handle, int flags);
/* Gives the handle and the attributes of a name in `directory`, which is open as `fd`. */
int look_up(uint64_t directory, int fd, const char *name, uint64_t *handle, struct stat *attributes);

/* procedures.c */
size_t results_limit(uint32_t procedure, struct xdr arguments);
enum outcome run_procedure(uint32_t procedure, struct xdr *arguments, struct xdr *results);

/* mount.c. Registers the MOUNT program on TCP, for svc_run. */
void offer_mount(const char *address);
