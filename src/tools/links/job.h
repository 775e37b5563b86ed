/* The processes of `muster links`: their options, their meeting, and the seats of their ranks. */
#ifndef MUSTER_TOOLS_LINKS_JOB_H
#define MUSTER_TOOLS_LINKS_JOB_H

#include "launch/launcher.h"
#include "launch/watchdog.h"
#include "perf/cli/options.h"
#include "tools/links/link_graph.h"
#include "topology/topology.h"
#include "transport/bootstrap/wire_format.h"

/* Start from zeros, with the first group set. */
struct links_job {
    struct options options; /* `gpus` may be OPTION_UNSET */
    bool quick, skips_rails;
    struct link_limits limits;
    struct launch launch;
    struct watchdog *watchdog;

    struct bootstrap *_Atomic meeting;
    struct settings settings;
    struct local_settings local;
    const struct device_ops *device;
    struct topology *topology;    /* NULL in host memory */
    int first, ranks;             /* of this process, and of the job */
    struct rank_info *rank_infos; /* by rank */
    uint64_t *hosts;              /* likewise: identities */
    bool one_stack;               /* all reach each other through loopback */
    muster_id id;                 /* where the ranks meet */
    struct secret secret;         /* of their ports */
};

/* Collective. Leave the job whether or not this succeeds. */
muster_status links_job_join(struct links_job *job, muster_error *error);
void links_job_leave(struct links_job *job);

/* The longest that a link may be silent, that the engine may wait, and that ranks wait for all. */
uint64_t links_job_link_timeout(const struct links_job *job);
uint64_t links_job_engine_timeout(const struct links_job *job);
uint64_t links_job_timeout(const struct links_job *job);

#endif
