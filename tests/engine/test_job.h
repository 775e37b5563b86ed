/*
 * Jobs for the engine's tests. A body is written once, for "the ranks that this thread drives", and
 * runs in host memory or on GPUs, with one thread for all ranks, a thread each or a process each.
 */
#ifndef MUSTER_TESTS_ENGINE_TEST_JOB_H
#define MUSTER_TESTS_ENGINE_TEST_JOB_H

#include <criterion/criterion.h>

#include "common/device/device.h"
#include "common/types.h"
#include "verifiable/verifiable.h"

/* Defines a test in `suite` and in gpu_`suite`. Its body follows, and is told which by `gpu`. */
#define TEST_ON_BOTH(suite, name) \
    static void name(bool gpu);   \
    Test(suite, name)             \
    {                             \
        name(false);              \
    }                             \
    Test(gpu_##suite, name)       \
    {                             \
        name(true);               \
    }                             \
    static void name(bool gpu)

enum { TEST_JOB_MAX_RANKS = 128, ARENA_ALIGNMENT = 512 };

enum test_job_style { TEST_JOB_ONE_THREAD, TEST_JOB_THREADS, TEST_JOB_PROCESSES };
enum test_job_window { WINDOW_NONE, WINDOW_MUSTER_ALLOC, WINDOW_CUDA_MALLOC };

struct test_job_config {
    bool gpu;
    int ranks;
    enum test_job_style style;
    enum test_job_window window;
    size_t arena_bytes;
    const char *algorithm; /* NCCL_ALGO, NCCL_PROTO and NCCL_MAX_CTAS; NULL leaves each unset */
    const char *protocol;
    const char *channels;
    const char *hosts;      /* a letter for each rank, which names its host; NULL for one host */
    double timeout_seconds; /* 0 for a default that only a deadlock reaches */
    bool same_gpu;          /* otherwise rank r is on GPU r modulo their number */
    bool loses_last_rank;   /* its process must die of SIGKILL in the body */
};

struct job_rank {
    int rank;
    int device;
    muster_comm *comm;
    void *stream;
    void *scratch; /* for checks */

    /* Two arenas. The first lies in the window, if any, at an offset that differs by rank. */
    char *registered;
    char *plain;
    char *allocation;
};

/* One thread's part of a job. */
struct test_job {
    struct test_job_config config;
    const struct device_ops *device;
    const struct verifiable_ops *verifiable;
    struct test_job_shared *shared_state;
    int first_rank;
    int count;
    struct job_rank locals[TEST_JOB_MAX_RANKS];
    muster_error error;
};

typedef void test_job_body(struct test_job *job, const void *context);

/*
 * Connects the ranks, runs the body in every thread that drives some, and takes the job down. Skips
 * the test if it lacks a GPU. Processes can use GPUs only if this one has not yet done so.
 */
void test_job_run(const struct test_job_config *config, test_job_body *body, const void *context);

/* In a body, on all ranks: a second job like the first, with its own streams and arenas. */
void test_job_open_second(struct test_job *second_job, const struct test_job *job);
void test_job_close(struct test_job *job);

/* Returns this thread's rank number `index`, with its device current. */
struct job_rank *test_job_select(struct test_job *job, int index);

/* Waits until all the job's threads or processes have called it. */
void test_job_barrier(struct test_job *job);

/* Waits until the streams of all the job's ranks are idle. In host memory it does nothing. */
void test_job_sync(struct test_job *job);

/* Waits for this thread's streams alone. */
void test_job_wait(struct test_job *job);

/* Ends the groups that this thread's ranks hold open, and waits until they have succeeded. */
void test_job_end_groups(struct test_job *job);

/* Copies to or from a rank's arena. No rank may be waiting for another. */
void test_job_copy(struct test_job *job, const struct job_rank *self, void *to, const void *from,
                   size_t bytes);

/* False without a window, and on links that do not suit zero-copy. */
bool test_job_has_zero_copy(const struct test_job *job);

/* Unlike Criterion's assertions, these work in any thread and in a forked child: they abort. */
#define REQUIRE(job, condition, ...) \
    ((condition) ? (void)0 : test_job_fail(job, __FILE__, __LINE__, __VA_ARGS__))
#define REQUIRE_OK(job, call) REQUIRE(job, (call) == MUSTER_OK, "%s", (job)->error.text)
#define REQUIRE_COMM(job, self, call) \
    REQUIRE(job, (call) == MUSTER_OK, "rank %d: %s", (self)->rank, muster_comm_error((self)->comm))

_Noreturn void test_job_fail(const struct test_job *job, const char *file, int line,
                             const char *format, ...) __attribute__((format(printf, 4, 5)));

#endif
