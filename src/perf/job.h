/* The state of one process of a benchmark. rank.h has the state of each of its ranks. */
#ifndef MUSTER_PERF_JOB_H
#define MUSTER_PERF_JOB_H

#include "common/settings/conf_file.h"
#include "common/settings/settings.h"
#include "counters/watch.h"
#include "launch/process_group.h"
#include "perf/annotations/stragglers.h"
#include "perf/cli/split.h"
#include "perf/measure/group_results.h"
#include "perf/measure/streams.h"
#include "perf/measure/sweep.h"
#include "perf/output/output.h"
#include "perf/run/cpu_sharing.h"
#include "perf/run/harness.h"
#include "perf/run/on_failure.h"
#include "perf/run/rank_places.h"

struct job {
    struct watchdog watchdog;
    struct process_group processes;
    muster_status local_status; /* a failure that this process found before it joined the others */
    muster_error error;         /* explains that, or a failure during start-up */

    /* What is to be run. */
    const struct invocation *invocation; /* of the first sweep */
    const struct benchmark *benchmark;   /* of the current sweep */
    void *benchmark_state;
    char program[64];
    struct options requested_options;
    struct options options; /* without those that have no effect on the device */
    struct sweep sweep;
    struct settings settings;
    struct conf_notes from_files;

    /* What runs it. */
    const struct backend *backend;
    struct backend_library library;
    const struct device_ops *device;
    const struct verifiable_ops *verifiable;
    const struct stream_ops *streams; /* NULL in host memory */

    /* Where the ranks are. */
    int ranks;
    int local_ranks;
    int group_ranks;
    struct split_position split; /* of this process */
    struct cpu_sharing cpus;
    int *group_members; /* the ranks of this process's group, as numbered in the job */
    int max_ranks_on_device;
    struct rank_info *local_infos;
    struct rank *locals; /* this process's ranks */

    /* Of all ranks. Only process 0 has them, since the job may be large. */
    struct rank_info *rank_infos;
    struct rank_place *rank_places;

    /* Either lock keeps the ranks' sessions open. `handles_lock` keeps their bootstraps too. */
    pthread_mutex_t handles_lock;
    pthread_mutex_t session_lock; /* never held for long */

    struct output output;               /* used by rank 0 */
    struct straggler_search stragglers; /* used by rank 0 */
    struct group_results group_results; /* used by rank 0 */
    struct on_failure on_failure;
    _Atomic(struct counter_watch *) counters; /* NULL without --soak */
};

#endif
