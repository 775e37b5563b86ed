/* The state of one process of a run, and of each of its ranks. */
#ifndef MUSTER_PERF_JOB_H
#define MUSTER_PERF_JOB_H

#include "common/settings/conf_file.h"
#include "common/settings/settings.h"
#include "launch/process_group.h"
#include "launch/watchdog.h"
#include "perf/cli/split.h"
#include "perf/measure/streams.h"
#include "perf/measure/sweep.h"
#include "perf/output/chrome_trace.h"
#include "perf/output/results_file.h"
#include "perf/output/text_output.h"
#include "perf/run/harness.h"
#include "transport/bootstrap/bootstrap.h"

/* The least time that start-up gets, whatever -T says: CUDA alone can need half a minute. */
enum { STARTUP_SECONDS = 60 };

struct rank_buffer {
    char *memory;
    void *handle; /* of its registration */
};

struct failover_cursor {
    int next[SCOPES];
};

/* Rank 0's count of the measurements in which one rank was late. */
struct late_counts {
    uint64_t count;
    uint64_t sum_ns;
    uint64_t first_ns;
    uint64_t window_count; /* the same, in the current window alone */
    uint64_t window_first_ns;
};

/* Rank 0's search for stragglers, in the whole sweep or soak and in each window of its time. */
struct straggler_search {
    uint64_t start_ns;
    uint64_t measurements;
    uint64_t window_start_ns;
    uint64_t window_measurements;
    struct nic_traffic *window_traffic; /* of all ranks, when it began; NULL in the first */
    struct late_counts ranks[BOOTSTRAP_MAX_RANKS];
    struct fact_list found;
};

/* A rank is a thread. */
struct rank {
    struct job *job;
    int index;      /* in the whole job */
    int group_rank; /* its rank in its group */
    const struct rank_info *rank_info;
    pthread_t thread;

    /* Another thread may use these two to interrupt the rank, under the job's `handles`. */
    struct bootstrap *bootstrap;
    struct session *session;

    void *stream; /* NULL in host memory, and under -y */
    bool has_stream;
    struct iteration_timer *iteration_timer;
    void *scratch; /* the verifier's */
    struct rank_buffer input;
    struct rank_buffer output;
    uint64_t max_size;        /* the largest size of the sweep */
    uint64_t usable_bytes;    /* for operations in each buffer; guard bands and -u add to it */
    uint64_t checks_done;     /* makes every check's data new */
    uint64_t start_delay_ns;  /* how far ahead of a barrier timing starts */
    uint64_t clock_offset_ns; /* of a clock leader: ahead of rank 0's clock, modulo 2^64 */
    uint64_t clock_checked;
    struct failover_cursor failovers_reported; /* under the job's `session_lock` */
    unsigned reconnects_reported;
    struct trace_chunk_cursor traced;
    int64_t memory_level; /* when -M last looked */
    struct summary summary;
    muster_error error;
};

struct job {
    struct watchdog watchdog;
    const struct benchmark *benchmark;
    void *benchmark_state;
    char program[64];
    int argc;
    char **argv;
    const struct invocation *series; /* the sweeps after the first, or NULL */
    char next_program[64]; /* the program of a later one; other threads may be reading `program` */
    struct options requested_options;
    struct options options; /* less what has no effect on the device */
    struct sweep sweep;
    struct settings settings;
    struct conf_notes from_files;
    struct process_group processes;

    /* A refusal that this process found alone, and keeps until the others can hear it. */
    muster_status refusal;
    muster_error error;

    const struct backend *engine;
    struct backend_library library;
    const struct device_ops *device;
    const struct verifiable_ops *verifiable;
    const struct stream_ops *streams; /* NULL in host memory */

    int ranks;
    int local_ranks;
    struct split_position place; /* of this process */
    int group_ranks;
    int process_on_host; /* how many earlier processes share this one's machine */

    /* On some machine ranks outnumber cores, so a rank that spins must yield. */
    bool cpu_oversubscribed;
    bool no_proxy_core; /* some rank has no second core, which its proxy would need */
    int crowd;          /* the ranks of the first such machine */
    int cores;          /* that they may use */

    int *clock_leaders;      /* for each rank, the first on its host; NULL on one host */
    struct rank_info *seats; /* of all ranks */
    struct rank *locals;     /* this process's */

    pthread_mutex_t handles_lock;

    /* Keeps sessions open while their failovers are read. Unlike `handles`, never held for long. */
    pthread_mutex_t session_lock;
    int harmless_failovers; /* unreachable rails that were not needed; rank 0 counts them */

    bool diagnosed;       /* so all ranks that can hear of the failure have; the watchdog's */
    int cause_descriptor; /* from MUSTER_CAUSE_FD; or -1 */
    struct straggler_search stragglers;

    _Atomic(struct chrome_trace *) trace;   /* in process 0, under --trace */
    struct text_output text;                /* used by rank 0 */
    _Atomic(struct results_file *) results; /* also by the watchdog; NULL without -J */
};

/* The ranks of a process keep in step, so the first speaks to the watchdog for all. */
static inline bool rank_is_first_local(const struct rank *rank)
{
    return rank == &rank->job->locals[0];
}

/* A member of the rank's group, as it is numbered in the whole job; -1 if there is none. */
static inline int rank_in_job(const struct rank *rank, int group_rank)
{
    const struct job *job = rank->job;
    for (int index = 0; index < job->ranks; index++)
        if (job->seats[index].group == rank->rank_info->group && group_rank-- == 0)
            return index;
    return -1;
}

static inline void rank_set_activity(const struct rank *rank, const char *activity)
{
    if (rank_is_first_local(rank))
        watchdog_describe(&rank->job->watchdog, "%s", activity);
}

#endif
