/* Threads, forks and sleep. With no argument it lists its cases. */
#include "rig.h"
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { THREADS = 4, ROUNDS = 2000 };

/* Every thread posts to one queue pair and polls one queue, and makes objects meanwhile. */
static void *add(void *shared) {
    struct end *ends = shared;
    for (int n = 0; n < ROUNDS; n++) {
        struct ibv_mr *mr = ibv_reg_mr(ends[0].pd, &n, sizeof n, 0);
        CHECK(mr && !post(&ends[0], IBV_WR_ATOMIC_FETCH_AND_ADD, ends[1].mr));
        CHECK(completion(ends[0].cq).status == IBV_WC_SUCCESS && !ibv_dereg_mr(mr));
    }
    return NULL;
}

static void atomics_from_many_threads_each_run_once(void) {
    struct end ends[] = {open_end(0), open_end(0)};
    join(&ends[0], &ends[1], 7);
    pthread_t threads[THREADS];
    for (int n = 0; n < THREADS; n++) CHECK(!pthread_create(&threads[n], NULL, add, ends));
    for (int n = 0; n < THREADS; n++) CHECK(!pthread_join(threads[n], NULL));
    CHECK(ends[1].words[0] == THREADS * ROUNDS);
}

static void *sleep_on(void *channel) {
    struct ibv_cq *cq;
    void *context;
    ibv_get_cq_event(channel, &cq, &context);
    return NULL;
}

static void *spin_on(void *cq) {
    for (struct ibv_wc wc; !ibv_poll_cq(cq, 1, &wc);) pthread_testcancel();
    return NULL;
}

static void threads_that_sleep_or_poll_can_be_cancelled(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    for (int n = 0; n < 40; n++) {
        pthread_t thread;
        void *result;
        CHECK(!(n % 2 ? pthread_create(&thread, NULL, spin_on, a.cq) : pthread_create(&thread, NULL, sleep_on, a.channel)));
        usleep(n * 50);
        CHECK(!pthread_cancel(thread) && !pthread_join(thread, &result) && result == PTHREAD_CANCELED);
    }
    CHECK(!post(&a, IBV_WR_RDMA_READ, b.mr) && completion(a.cq).status == IBV_WC_SUCCESS);
}

struct address {
    union ibv_gid gid;
    uint32_t qp_num;
    struct ibv_mr mr;
};

/* The parent is in waitpid throughout, so its side of each atomic needs no call of its own. */
static void a_forked_child_opens_its_own_device_and_reaches_a_parent_that_makes_no_call(void) {
    struct end parent = open_end(0);
    pthread_t poller;
    int up[2], status;
    CHECK(!pipe(up) && !pthread_create(&poller, NULL, spin_on, parent.cq));
    struct address ours = {parent.gid, parent.qp->qp_num, *parent.mr}, theirs;
    usleep(5000);
    pid_t child = fork();
    if (!child) {
        CHECK(post(&parent, IBV_WR_SEND, parent.mr) == EBADF);
        struct end own = open_end(0);
        CHECK(!memcmp(&own.gid, &ours.gid, 16) && receive(&parent, 1) == EINVAL);
        connect_qp(&own, ours.gid, ours.qp_num, 7);
        theirs = (struct address){own.gid, own.qp->qp_num, *own.mr};
        CHECK(write(up[1], &theirs, sizeof theirs) == sizeof theirs);
        for (uint64_t n = 0; n < 1000; n++) {
            CHECK(!post(&own, IBV_WR_ATOMIC_FETCH_AND_ADD, &ours.mr));
            CHECK(completion(own.cq).status == IBV_WC_SUCCESS && own.words[1] == n);
        }
        exit(0);
    }
    CHECK(!close(up[1]) && read(up[0], &theirs, sizeof theirs) == sizeof theirs);
    connect_qp(&parent, theirs.gid, theirs.qp_num, 7);
    CHECK(!pthread_cancel(poller) && !pthread_join(poller, NULL));
    CHECK(waitpid(child, &status, 0) == child && status == 0 && parent.words[0] == 1000);
}

/* The child's first objects get the same serial numbers as the parent's. */
static void a_forked_child_cannot_destroy_its_own_objects_by_naming_its_parents(void) {
    struct end parent = open_end(0);
    int status;
    pid_t child = fork();
    if (!child) {
        struct end own = open_end(0);
        CHECK(ibv_destroy_comp_channel(parent.channel) == EINVAL && ibv_destroy_qp(parent.qp) == EINVAL);
        CHECK(fcntl(own.channel->fd, F_GETFD) >= 0);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void exit_if_on_the_progress_thread(int signal) {
    _exit(signal != SIGSEGV || gettid() == getpid());
}

/* The program makes no call after the post, so the progress thread is the one that stores the WRITE. */
static void a_crash_handler_runs_for_a_fault_on_the_progress_thread(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr = ibv_reg_mr(b.pd, page, 4096, ALL);
    CHECK(mr && !mprotect(page, 4096, PROT_NONE) && signal(SIGSEGV, exit_if_on_the_progress_thread) != SIG_ERR);
    CHECK(!post(&a, IBV_WR_RDMA_WRITE, mr));
    sleep(20);
    CHECK(!"the handler has run");
}

static void fork_and_wait(void) {
    int status;
    pid_t child = fork();
    if (!child) _exit(!open_device());
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void an_exit_handler_can_fork(void) {
    CHECK(open_device() && !atexit(fork_and_wait));
    fork_and_wait();
}

static void *exit_after_waiting(void *channel) {
    struct ibv_cq *cq;
    void *context;
    _exit(ibv_get_cq_event(channel, &cq, &context) == -1 && errno == EBADF ? 3 : 4);
}

/* The exit code of a process whose main thread goes on for so long after it has destroyed a channel. */
static int race_with_a_late_waiter(useconds_t main_thread) {
    int status;
    pthread_t thread;
    pid_t child = fork();
    if (!child) {
        struct ibv_comp_channel *channel = ibv_create_comp_channel(open_end(0).channel->context);
        void *late = channel;
        CHECK(!ibv_destroy_comp_channel(channel) && !pthread_create(&thread, NULL, exit_after_waiting, late));
        usleep(main_thread);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void a_wait_on_a_destroyed_channel_fails_but_lets_the_program_exit_first(void) {
    CHECK(race_with_a_late_waiter(20000) == 0 && race_with_a_late_waiter(10000000) == 3);
}

/* It counts wake-ups and not time, so a busy machine does not matter. */
static void an_idle_program_is_never_woken(void) {
    struct end a = open_end(0), b = open_end(0);
    join(&a, &b, 7);
    for (int n = 0; n < 1000; n++)
        CHECK(!post(&a, IBV_WR_RDMA_WRITE, b.mr) && completion(a.cq).status == IBV_WC_SUCCESS);
    usleep(700000);
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before), usleep(500000), getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_nvcsw - before.ru_nvcsw <= 2 && after.ru_nivcsw - before.ru_nivcsw <= 2);
    CHECK(after.ru_utime.tv_sec == before.ru_utime.tv_sec && after.ru_utime.tv_usec - before.ru_utime.tv_usec < 20000);
}

int main(int argc, char **argv) {
    CASE(atomics_from_many_threads_each_run_once);
    CASE(threads_that_sleep_or_poll_can_be_cancelled);
    CASE(a_forked_child_opens_its_own_device_and_reaches_a_parent_that_makes_no_call);
    CASE(a_forked_child_cannot_destroy_its_own_objects_by_naming_its_parents);
    CASE(a_crash_handler_runs_for_a_fault_on_the_progress_thread);
    CASE(an_exit_handler_can_fork);
    CASE(a_wait_on_a_destroyed_channel_fails_but_lets_the_program_exit_first);
    CASE(an_idle_program_is_never_woken);
    return argc > 1;
}
