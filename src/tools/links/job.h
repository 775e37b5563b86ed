/* The processes of `muster links` or `muster burn`: their options, group and GPUs. */
#ifndef MUSTER_TOOLS_LINKS_JOB_H
#define MUSTER_TOOLS_LINKS_JOB_H

#include "launch/process_group.h"
#include "launch/watchdog.h"
#include "perf/cli/options.h"
#include "tools/command.h"
#include "tools/links/link_graph.h"
#include "topology/topology.h"

/* Start from zeros, with the first block of fields set. */
struct links_job {
    struct options options; /* `gpus` may be OPTION_UNSET */
    bool quick, skips_rails, measures_once;
    const char *pairs; /* see link_graph_set_pairs; or NULL */
    struct link_limits limits;
    struct process_group group; /* with its `program` */
    struct watchdog *watchdog;

    struct settings settings;
    struct local_settings local;
    const struct device_ops *device;
    struct topology *topology;    /* NULL in host memory */
    int first, ranks;             /* of this process, and of the job */
    struct rank_info *rank_infos; /* by rank */
    uint64_t *hosts;              /* likewise: identities */
    muster_id id;                 /* of the ranks' bootstrap */
};

/* The first flags of the command. */
enum { LINKS_JOB_FLAG_GPUS = 0, LINKS_JOB_FLAG_COUNT = 4 };

// clang-format off
#define LINKS_JOB_FLAGS                                                                \
    {"ngpus", "N", "ranks in this process; its share of the GPUs that it sees", 'g'},  \
    {"device", "auto|gpu|cpu", "where the ranks run; also MUSTER_DEVICE", 0},          \
    {"oversubscribe", NULL, "lets ranks share a GPU; also MUSTER_OVERSUBSCRIBE", 0},   \
    {"timeout", "SECONDS", "the longest wait for another process; 60", 'T'}
// clang-format on

/* Reads those flags and the launcher's variables, and sets the watchdog's timeout. */
muster_status links_job_read_options(struct links_job *job, const struct command_line *line,
                                     muster_error *error);

/* Collective. End and free the job whether or not this succeeds. */
muster_status links_job_join(struct links_job *job, muster_error *error);

/* Leaves the group, unless the work has a failure that only this process knows of. */
void links_job_end(struct links_job *job, muster_status status, const muster_error *error);
void links_job_free(struct links_job *job);

/* The longest that a link may be silent, that the engine may wait, and that ranks wait for all. */
uint64_t links_job_link_timeout(const struct links_job *job);
uint64_t links_job_engine_timeout(const struct links_job *job);
uint64_t links_job_timeout(const struct links_job *job);

#endif
