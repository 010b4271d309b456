/* File handles. Each is remembered with its directory and name, and lasts until the server exits.
 * No symbolic link is followed, so no handle leads outside the export. */
#include "nfsd.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_DEPTH = 256 };

struct known {
    uint64_t inode, parent;
    char name[NAME_MAX + 1];
};

static int root;
static struct stat root_attributes;
static void *entries;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void export_directory(const char *path)
{
    if ((root = open(path, O_PATH | O_DIRECTORY)) < 0 || fstat(root, &root_attributes))
        err(1, "%s", path);
}

static int compare(const void *one, const void *other)
{
    uint64_t a = ((const struct known *)one)->inode, b = ((const struct known *)other)->inode;
    return (a > b) - (a < b);
}

static bool recall(struct known *entry)
{
    pthread_mutex_lock(&lock);
    struct known **found = tfind(entry, &entries, compare);
    if (found)
        *entry = **found;
    pthread_mutex_unlock(&lock);
    return found;
}

static bool remember(const struct known *entry)
{
    struct known *copy = malloc(sizeof *copy);
    if (!copy)
        return false;
    *copy = *entry;
    pthread_mutex_lock(&lock);
    struct known **found = tsearch(copy, &entries, compare);
    if (!found || *found != copy)
        free(copy);
    if (found)
        **found = *entry;
    pthread_mutex_unlock(&lock);
    return found;
}

static int fail(int error)
{
    errno = error;
    return -1;
}

static int open_below(uint64_t handle, int flags, int depth)
{
    struct known entry = {.inode = handle};
    struct stat found;
    if (handle == ROOT)
        return openat(root, ".", flags);
    if (depth > MAX_DEPTH || !recall(&entry))
        return fail(ESTALE);
    int directory = open_below(entry.parent, O_PATH, depth + 1);
    if (directory < 0)
        return -1;
    int fd = openat(directory, entry.name, flags | O_NOFOLLOW | O_NONBLOCK), error = errno;
    close(directory);
    if (fd < 0)
        return fail(error == ENOENT ? ESTALE : error);
    if (!fstat(fd, &found) && found.st_ino == handle)
        return fd;
    close(fd);
    return fail(ESTALE);
}

int open_handle(uint64_t handle, int flags)
{
    return open_below(handle, flags, 0);
}

int look_up(uint64_t directory, int fd, const char *name, uint64_t *handle, struct stat *attributes)
{
    struct known entry = {.inode = directory};
    bool is_parent = !strcmp(name, "..") && directory != ROOT;
    bool is_same = !is_parent && (!strcmp(name, ".") || !strcmp(name, ".."));
    if (fstatat(fd, is_same ? "." : name, attributes, AT_SYMLINK_NOFOLLOW))
        return -1;
    /* Inode numbers are unique only within one file system. */
    if (attributes->st_dev != root_attributes.st_dev && S_ISDIR(attributes->st_mode))
        return fail(EXDEV);
    *handle = attributes->st_ino == root_attributes.st_ino ? ROOT : attributes->st_ino;
    if (is_same || is_parent)
        return 0;
    entry = (struct known){.inode = *handle, .parent = directory};
    strcpy(entry.name, name);
    return remember(&entry) ? 0 : fail(ENOMEM);
}
