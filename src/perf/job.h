/* The state of one process of a run, and of each of its ranks. */
#ifndef MUSTER_PERF_JOB_H
#define MUSTER_PERF_JOB_H

#include "common/settings.h"
#include "perf/benchmark.h"
#include "perf/launcher.h"
#include "perf/sweep.h"
#include "perf/text.h"
#include "perf/watchdog.h"
#include "transport/bootstrap.h"

/* The least time that start-up gets, whatever -T says: CUDA alone can need half a minute. */
enum { STARTUP_SECONDS = 60 };

struct buffer {
    char *memory;
    void *handle; /* of its registration */
};

/* A rank is a thread. */
struct rank {
    struct job *job;
    int index;  /* in the whole job */
    int member; /* its rank in its group */
    const struct seat *seat;
    pthread_t thread;

    /* Another thread may use these two to interrupt the rank, under the job's `handles`. */
    struct bootstrap *bootstrap;
    struct session *session;

    void *stream;
    void *scratch; /* the verifier's */
    struct buffer input;
    struct buffer output;
    uint64_t capacity;    /* the largest size of the sweep; each buffer adds two guard bands */
    uint64_t checks_done; /* makes every check's data new */
    uint64_t lead_ns;     /* how far ahead of a barrier timing starts */
    struct summary summary;
    muster_error error;
};

struct job {
    struct watchdog watchdog;
    const struct benchmark *benchmark;
    void *benchmark_state;
    char program[64];
    struct options options;
    struct sweep sweep;
    struct settings settings;
    struct launch launch;

    /* A refusal that this process found alone, and keeps until the others can hear it. */
    muster_status refusal;
    muster_error error;

    const struct engine *engine;
    struct engine_library library;
    const struct device_ops *device;
    const struct verifiable_ops *verifiable;

    int ranks;
    int local_ranks;
    int group_ranks;
    int cores;           /* that any rank may use */
    bool crowded;        /* ranks outnumber cores, so a rank that spins must yield */
    struct seat *seats;  /* of all ranks */
    struct rank *locals; /* this process's */

    pthread_mutex_t handles;
    struct bootstrap *meeting; /* of processes, during start-up */

    struct text text; /* used by rank 0 */
};

#endif
