/* The procedures of NFSv3 (RFC 1813), but for MKNOD, LINK and READDIRPLUS. Every client has the rights
 * of the user who runs the server. */
#include "nfsd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

enum { READLINK = 5, READ = 6, READDIR = 16, MOST_FIXED_RESULTS = 512, MAX_LISTING = 1 << 16 };

/* A procedure gets the file that its first argument names, already open. It returns false, with errno
 * set, if it fails. */
struct call {
    struct xdr *in, *out;
    uint64_t handle;
    int fd;
};

static bool fail(int error)
{
    errno = error;
    return false;
}

static uint32_t status_of(int error)
{
    switch (error) {
    /* These have Linux's numbers. */
    case EPERM: case ENOENT: case EACCES: case EEXIST: case EXDEV: case ENOTDIR:
    case EISDIR: case EINVAL: case EFBIG: case ENOSPC: case EROFS: return error;
    case ELOOP: return EINVAL;
    case ENAMETOOLONG: return 63;
    case ENOTEMPTY: return 66;
    case EDQUOT: return 69;
    case ESTALE: return 70;
    case ENOTSUP: return 10004;
    case ENOBUFS: return 10005;
    default: return EIO;
    }
}

static uint64_t get_handle(struct xdr *in)
{
    in->failed |= get32(in) != 8;
    return get64(in);
}

static bool get_name(struct xdr *in, char name[NAME_MAX + 1])
{
    return get_string(in, name, NAME_MAX + 1) && !strchr(name, '/') ? true : fail(EINVAL);
}

static void put_zeros(struct xdr *out, int words)
{
    while (words--)
        put32(out, 0);
}

static void put_time(struct xdr *out, struct timespec time)
{
    put32(out, time.tv_sec);
    put32(out, time.tv_nsec);
}

static void put_stat(struct xdr *out, const struct stat *file)
{
    mode_t mode = file->st_mode;
    put32(out, S_ISREG(mode) ? 1 : S_ISDIR(mode) ? 2 : S_ISLNK(mode) ? 5 : 7);
    put32(out, mode & 07777);
    put32(out, file->st_nlink);
    put32(out, file->st_uid);
    put32(out, file->st_gid);
    put64(out, file->st_size);
    put64(out, file->st_blocks * 512);
    put_zeros(out, 4);
    put64(out, file->st_ino);
    put_time(out, file->st_atim);
    put_time(out, file->st_mtim);
    put_time(out, file->st_ctim);
}

static bool getattr(struct call *call)
{
    struct stat file;
    if (fstat(call->fd, &file))
        return false;
    put_stat(call->out, &file);
    return true;
}

/* post_op_attr */
static bool put_attributes(struct call *call)
{
    put32(call->out, true);
    return getattr(call);
}

/* wcc_data */
static bool put_change(struct call *call)
{
    put32(call->out, false);
    return put_attributes(call);
}

/* It differs after a restart, which tells clients to write again what they have not committed. */
static uint64_t verifier;

__attribute__((constructor)) static void choose_verifier(void)
{
    verifier = (uint64_t)time(NULL) << 32 | (uint32_t)getpid();
}

/* sattr3, of which the owner is ignored. */
struct settings {
    int64_t mode, size;
    struct timespec times[2];
};

static struct settings get_settings(struct xdr *in)
{
    struct settings settings = {.mode = get32(in) ? (int64_t)(get32(in) & 0777) : -1};
    for (int owners = 2; owners--;)
        if (get32(in))
            get32(in);
    settings.size = get32(in) ? (int64_t)get64(in) : -1;
    for (struct timespec *time = settings.times; time < settings.times + 2; time++) {
        uint32_t how = get32(in);
        time->tv_sec = how == 2 ? get32(in) : 0;
        time->tv_nsec = how == 2 ? (long)get32(in) : how ? UTIME_NOW : UTIME_OMIT;
    }
    return settings;
}

static bool apply(int fd, const struct settings *settings)
{
    char path[32];
    sprintf(path, "/proc/self/fd/%d", fd);
    return (settings->size < 0 || !truncate(path, settings->size)) &&
           (settings->mode < 0 || !chmod(path, settings->mode)) && !utimensat(AT_FDCWD, path, settings->times, 0);
}

static bool setattr(struct call *call)
{
    struct settings settings = get_settings(call->in);
    return !call->in->failed && apply(call->fd, &settings) && put_change(call);
}

/* The handle and the attributes of a name, and then those of its directory. */
static bool put_child(struct call *call, const char *name, bool is_new)
{
    uint64_t handle;
    struct stat file;
    if (look_up(call->handle, call->fd, name, &handle, &file))
        return false;
    if (is_new)
        put32(call->out, true);
    put32(call->out, sizeof handle);
    put64(call->out, handle);
    put32(call->out, true);
    put_stat(call->out, &file);
    return is_new ? put_change(call) : put_attributes(call);
}

static bool lookup(struct call *call)
{
    char name[NAME_MAX + 1];
    return get_name(call->in, name) && put_child(call, name, false);
}

/* The operation itself is checked when it comes. */
static bool check_access(struct call *call)
{
    bool succeeded = put_attributes(call);
    put32(call->out, get32(call->in));
    return succeeded;
}

static bool read_link(struct call *call)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(call->fd, "", target, sizeof target);
    if (length < 0 || !put_attributes(call))
        return false;
    put_opaque(call->out, target, length);
    return true;
}

/* The file's data goes straight into the reply. The attributes must be there: some Linux clients read
 * wrong bytes without them. */
static bool read_file(struct call *call)
{
    off_t offset = get64(call->in);
    uint32_t count = get32(call->in);
    struct stat file;
    if (!put_attributes(call))
        return false;
    struct xdr ahead = *call->out;
    count = count < MAX_DATA ? count : MAX_DATA;
    uint8_t *counts = advance(&ahead, 12), *data = advance(&ahead, count);
    ssize_t length = counts && data ? pread(call->fd, data, count, offset) : -1;
    if (length < 0 || fstat(call->fd, &file))
        return false;
    put32(call->out, length);
    put32(call->out, offset + length >= file.st_size);
    put_room(call->out, length);
    return true;
}

static bool write_file(struct call *call)
{
    off_t offset = get64(call->in);
    get32(call->in);
    uint32_t stable = get32(call->in), count;
    const uint8_t *data = get_opaque(call->in, &count);
    ssize_t length = data ? pwrite(call->fd, data, count, offset) : -1;
    if (length < 0 || (stable && fsync(call->fd)) || !put_change(call))
        return false;
    put32(call->out, length);
    put32(call->out, stable ? 2 : 0);
    put64(call->out, verifier);
    return true;
}

static bool commit(struct call *call)
{
    if (fsync(call->fd) || !put_change(call))
        return false;
    put64(call->out, verifier);
    return true;
}

static bool create(struct call *call)
{
    enum { UNCHECKED, GUARDED, EXCLUSIVE };
    char name[NAME_MAX + 1];
    if (!get_name(call->in, name))
        return false;
    uint32_t how = get32(call->in);
    if (how == EXCLUSIVE)
        return fail(ENOTSUP); /* The client then asks for GUARDED. */
    struct settings settings = get_settings(call->in);
    int flags = O_CREAT | O_WRONLY | O_NOFOLLOW | O_NONBLOCK | (how == GUARDED ? O_EXCL : 0);
    int fd = call->in->failed ? -1 : openat(call->fd, name, flags, 0600);
    if (fd < 0)
        return false;
    bool succeeded = apply(fd, &settings);
    close(fd);
    return succeeded && put_child(call, name, true);
}

static bool make_directory(struct call *call)
{
    char name[NAME_MAX + 1];
    return get_name(call->in, name) && !mkdirat(call->fd, name, get_settings(call->in).mode & 0777) &&
           put_child(call, name, true);
}

static bool make_link(struct call *call)
{
    char name[NAME_MAX + 1], target[PATH_MAX];
    if (!get_name(call->in, name))
        return false;
    get_settings(call->in);
    if (!get_string(call->in, target, sizeof target))
        return fail(ENAMETOOLONG);
    return !symlinkat(target, call->fd, name) && put_child(call, name, true);
}

static bool remove_file(struct call *call)
{
    char name[NAME_MAX + 1];
    return get_name(call->in, name) && !unlinkat(call->fd, name, 0) && put_change(call);
}

static bool remove_directory(struct call *call)
{
    char name[NAME_MAX + 1];
    return get_name(call->in, name) && !unlinkat(call->fd, name, AT_REMOVEDIR) && put_change(call);
}

static bool rename_file(struct call *call)
{
    char from[NAME_MAX + 1], to[NAME_MAX + 1];
    if (!get_name(call->in, from))
        return false;
    struct call target = {.out = call->out, .handle = get_handle(call->in)};
    if (!get_name(call->in, to) || (target.fd = open_handle(target.handle, O_PATH)) < 0)
        return false;
    /* Looking the new name up keeps the file's handle valid. */
    bool succeeded = !renameat(call->fd, from, target.fd, to) &&
                     !look_up(target.handle, target.fd, to, &(uint64_t){0}, &(struct stat){0}) &&
                     put_change(call) && put_change(&target);
    close(target.fd);
    return succeeded;
}

static bool list(struct call *call)
{
    off_t cookie = get64(call->in);
    get64(call->in);
    uint32_t count = get32(call->in);
    const uint8_t *start = call->out->at, *first;
    count = count < MAX_LISTING ? count : MAX_LISTING;
    if (lseek(call->fd, cookie, SEEK_SET) < 0 || !put_attributes(call))
        return false;
    put64(call->out, 0);
    first = call->out->at;

    _Alignas(struct dirent64) char entries[MAX_LISTING];
    ssize_t length = getdents64(call->fd, entries, sizeof entries);
    for (ssize_t at = 0; at < length;) {
        const struct dirent64 *entry = (const void *)(entries + at);
        size_t name_length = strlen(entry->d_name);
        if (call->out->at - start + name_length + 40 > count)
            break;
        put32(call->out, true);
        put64(call->out, entry->d_ino);
        put_opaque(call->out, entry->d_name, name_length);
        put64(call->out, entry->d_off);
        at += entry->d_reclen;
    }
    if (length < 0 || (length && call->out->at == first))
        return fail(length < 0 ? errno : ENOBUFS);
    put32(call->out, false);
    put32(call->out, length == 0);
    return true;
}

static bool fsstat(struct call *call)
{
    struct statvfs space;
    if (fstatvfs(call->fd, &space) || !put_attributes(call))
        return false;
    const uint64_t unit = space.f_frsize, figures[] = {unit * space.f_blocks, unit * space.f_bfree,
        unit * space.f_bavail, space.f_files, space.f_ffree, space.f_favail};
    for (int nth = 0; nth < 6; nth++)
        put64(call->out, figures[nth]);
    put32(call->out, 0);
    return true;
}

static bool put_words(struct call *call, const uint32_t *words, size_t size)
{
    bool succeeded = put_attributes(call);
    for (size_t nth = 0; nth < size / 4; nth++)
        put32(call->out, words[nth]);
    return succeeded;
}

static bool fsinfo(struct call *call)
{
    /* The sizes for READ, WRITE and READDIR, the longest file, the clock's step, and the properties. */
    const uint32_t words[] = {MAX_DATA, MAX_DATA, 4096, MAX_DATA, MAX_DATA, 4096, MAX_LISTING, INT32_MAX, ~0u, 0, 1, 0x1a};
    return put_words(call, words, sizeof words);
}

static bool pathconf3(struct call *call)
{
    const uint32_t words[] = {1, NAME_MAX, true, true, false, true};
    return put_words(call, words, sizeof words);
}

/* How each opens its file, and how many optional attributes follow the status when it fails. */
static const struct {
    bool (*run)(struct call *);
    int flags, absent;
} procedures[] = {
    [1] = {getattr, O_PATH, 0},
    {setattr, O_PATH, 2},
    {lookup, O_PATH, 1},
    {check_access, O_PATH, 1},
    [READLINK] = {read_link, O_PATH, 1},
    [READ] = {read_file, O_RDONLY, 1},
    {write_file, O_WRONLY, 2},
    {create, O_PATH, 2},
    {make_directory, O_PATH, 2},
    {make_link, O_PATH, 2},
    {NULL, 0, 2},
    {remove_file, O_PATH, 2},
    {remove_directory, O_PATH, 2},
    {rename_file, O_PATH, 4},
    {NULL, 0, 3},
    [READDIR] = {list, O_RDONLY | O_DIRECTORY, 1},
    {NULL, 0, 1},
    {fsstat, O_PATH, 1},
    {fsinfo, O_PATH, 1},
    {pathconf3, O_PATH, 1},
    {commit, O_RDONLY, 2},
};

size_t results_limit(uint32_t procedure, struct xdr arguments)
{
    get_handle(&arguments);
    get64(&arguments);
    uint32_t count = get32(&arguments);
    return MOST_FIXED_RESULTS + (procedure == READ       ? (count < MAX_DATA ? count : MAX_DATA)
                                 : procedure == READDIR  ? MAX_LISTING
                                 : procedure == READLINK ? PATH_MAX
                                                         : 0);
}

enum outcome run_procedure(uint32_t procedure, struct xdr *arguments, struct xdr *results)
{
    if (procedure == 0 || procedure >= sizeof procedures / sizeof *procedures)
        return procedure ? NO_PROCEDURE : RAN;
    struct call call = {arguments, results, get_handle(arguments), -1};
    struct xdr start = *results;
    errno = ENOTSUP;
    if (procedures[procedure].run && !arguments->failed)
        call.fd = open_handle(call.handle, procedures[procedure].flags);
    put32(results, 0);
    if (call.fd < 0 || !procedures[procedure].run(&call)) {
        *results = start;
        put32(results, status_of(errno));
        put_zeros(results, procedures[procedure].absent);
    }
    if (call.fd >= 0)
        close(call.fd);
    if (arguments->failed)
        *results = start;
    return arguments->failed ? BAD_ARGUMENTS : RAN;
}
