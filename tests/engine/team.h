/*
 * Jobs for the engine's tests. A body is written once, for "the ranks that this thread drives", and
 * runs in host memory or on GPUs, with one thread for all ranks, a thread each or a process each.
 */
#ifndef MUSTER_TESTS_ENGINE_TEAM_H
#define MUSTER_TESTS_ENGINE_TEAM_H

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

enum { TEAM_MAX_RANKS = 128, ARENA_ALIGNMENT = 512 };

enum team_style { TEAM_ONE_THREAD, TEAM_THREADS, TEAM_PROCESSES };
enum team_window { WINDOW_NONE, WINDOW_MUSTER_ALLOC, WINDOW_CUDA_MALLOC };

struct team_config {
    bool gpu;
    int ranks;
    enum team_style style;
    enum team_window window;
    size_t arena_bytes;
    const char *algorithm; /* NCCL_ALGO, NCCL_PROTO and NCCL_MAX_CTAS; NULL leaves each unset */
    const char *protocol;
    const char *channels;
    const char *hosts;      /* a letter for each rank, which names its host; NULL for one host */
    double timeout_seconds; /* 0 for a default that only a deadlock reaches */
    bool same_gpu;          /* otherwise rank r is on GPU r modulo their number */
    bool loses_last_rank;   /* its process must die of SIGKILL in the body */
};

struct player {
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
struct team {
    struct team_config config;
    const struct device_ops *device;
    const struct verifiable_ops *verifiable;
    struct team_board *board;
    int first_rank;
    int count;
    struct player players[TEAM_MAX_RANKS];
    muster_error error;
};

typedef void team_body(struct team *team, const void *context);

/*
 * Connects the ranks, runs the body in every thread that drives some, and takes the job down. Skips
 * the test if it lacks a GPU. Processes can use GPUs only if this one has not yet done so.
 */
void team_run(const struct team_config *config, team_body *body, const void *context);

/* In a body, on all ranks: a second job like the first, with its own streams and arenas. */
void team_open_twin(struct team *twin, const struct team *team);
void team_close(struct team *team);

/* Returns this thread's player number `index`, with its device current. */
struct player *team_player(struct team *team, int index);

/* Waits until all the job's threads or processes have called it. */
void team_meet(struct team *team);

/* Waits until the streams of all the job's ranks are idle. In host memory it does nothing. */
void team_settle(struct team *team);

/* Waits for this thread's streams alone. */
void team_wait(struct team *team);

/* Ends the groups that this thread's ranks hold open, and waits until they have succeeded. */
void team_end_groups(struct team *team);

/* Copies to or from a player's arena. No rank may be waiting for another. */
void team_copy(struct team *team, const struct player *player, void *to, const void *from,
               size_t bytes);

/* False without a window, and on links that do not suit zero-copy. */
bool team_is_direct(const struct team *team);

/* Unlike Criterion's assertions, these work in any thread and in a forked child: they abort. */
#define REQUIRE(team, condition, ...) \
    ((condition) ? (void)0 : team_fail(team, __FILE__, __LINE__, __VA_ARGS__))
#define REQUIRE_OK(team, call) REQUIRE(team, (call) == MUSTER_OK, "%s", (team)->error.text)
#define REQUIRE_COMM(team, player, call)                              \
    REQUIRE(team, (call) == MUSTER_OK, "rank %d: %s", (player)->rank, \
            muster_comm_error((player)->comm))

_Noreturn void team_fail(const struct team *team, const char *file, int line, const char *format,
                         ...) __attribute__((format(printf, 4, 5)));

#endif
