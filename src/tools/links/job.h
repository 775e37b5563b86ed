/* The processes of `muster links`: their options, their group, and the GPUs of their ranks. */
#ifndef MUSTER_TOOLS_LINKS_JOB_H
#define MUSTER_TOOLS_LINKS_JOB_H

#include "launch/process_group.h"
#include "launch/watchdog.h"
#include "perf/cli/options.h"
#include "tools/links/link_graph.h"
#include "topology/topology.h"

/* Start from zeros, with the first block of fields set. */
struct links_job {
    struct options options; /* `gpus` may be OPTION_UNSET */
    bool quick, skips_rails;
    struct link_limits limits;
    struct process_group group;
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

/* Collective. Leave the group and free the job whether or not this succeeds. */
muster_status links_job_join(struct links_job *job, muster_error *error);
void links_job_free(struct links_job *job);

/* The longest that a link may be silent, that the engine may wait, and that ranks wait for all. */
uint64_t links_job_link_timeout(const struct links_job *job);
uint64_t links_job_engine_timeout(const struct links_job *job);
uint64_t links_job_timeout(const struct links_job *job);

#endif
