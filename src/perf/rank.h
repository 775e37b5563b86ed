/*
 * The state of one rank of a benchmark, and how it waits for the other ranks and for its stream.
 * Each failure is explained in the rank's `error`.
 */
#ifndef MUSTER_PERF_RANK_H
#define MUSTER_PERF_RANK_H

#include "perf/annotations/failovers.h"
#include "perf/job.h"
#include "perf/measure/buffers.h"
#include "perf/measure/clock_sync.h"
#include "perf/measure/nic_rates.h"

/* Each rank is a thread. */
struct rank {
    struct job *job;
    int index;      /* in the whole job */
    int group_rank; /* in its group of NCCL_TESTS_SPLIT */
    const struct rank_info *info;
    struct rank_place place;
    pthread_t thread;

    /* Another thread may use these two to interrupt the rank, under the job's `handles_lock`. */
    struct bootstrap *bootstrap;
    struct session *session;

    void *gathered; /* from malloc; see rank_gather */
    void *stream;   /* NULL in host memory, and under -y */
    bool has_stream;
    struct buffers buffers;
    struct clock_sync clock;
    struct iteration_timer *timer; /* NULL without -I */
    uint64_t start_delay_ns;       /* from a barrier to the start of timing */
    void *scratch;                 /* the verifier's */
    uint64_t checks_done;          /* makes every check's data new */
    struct nic_rates nic_rates;
    struct failovers_reported failovers;
    struct trace_chunk_cursor traced;
    int64_t memory_level; /* at the last sample of -M */
    struct summary summary;
    muster_error error;
};

/* The ranks of a process keep in step, so only the first reports its activity to the watchdog. */
static inline bool rank_is_first_local(const struct rank *rank)
{
    return rank == &rank->job->locals[0];
}

/* Turns a rank of this rank's group into a rank of the whole job; -1 if there is none. */
static inline int rank_in_job(const struct rank *rank, int group_rank)
{
    const struct job *job = rank->job;
    return group_rank >= 0 && group_rank < job->group_ranks ? job->group_members[group_rank] : -1;
}

static inline void rank_set_activity(const struct rank *rank, const char *activity)
{
    if (rank_is_first_local(rank))
        watchdog_set_activity(&rank->job->watchdog, "%s", activity);
}

/* Sets how long the process may make no progress. */
static inline void rank_set_timeout(const struct rank *rank, uint64_t timeout_ns)
{
    if (rank_is_first_local(rank))
        rank->job->watchdog.timeout_ns = timeout_ns;
}

/*
 * The exchanges below use the harness's own bootstrap, never the backend under test. There is no
 * all-gather, because its bytes would grow as the square of the ranks.
 */
muster_status rank_barrier(struct rank *rank);

/* Rank 0's `gathered` gets the bytes of all ranks, until its next gather. Others' is NULL. */
muster_status rank_gather(struct rank *rank, const void *mine, size_t bytes);

/* Replaces `data` with that of rank 0. */
muster_status rank_broadcast(struct rank *rank, void *data, size_t bytes);

/* Gives each rank its part of rank 0's `all`, which the other ranks need not have. */
muster_status rank_scatter(struct rank *rank, const void *all, void *mine, size_t bytes);

/* Adds the value of one more rank to `total`. */
typedef void rank_fold(const struct job *job, void *total, const void *next);

/* Replaces `value` with the fold of all ranks' values, in the order of the ranks. It gathers. */
muster_status rank_all_reduce(struct rank *rank, void *value, size_t bytes, rank_fold *fold);

/* Replaces `value` with the largest value of any rank. */
muster_status rank_all_max(struct rank *rank, int64_t *value);

/* Returns once the stream is idle. Only rank_check_health tells whether its work succeeded. */
muster_status rank_wait_idle(struct rank *rank);

/* Fails if the run or the backend has failed. Otherwise it counts as progress. */
muster_status rank_check_health(struct rank *rank);

/* rank_wait_idle, then rank_check_health. */
muster_status rank_synchronize(struct rank *rank);

#endif
