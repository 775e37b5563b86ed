/* How the job's ranks share the cores of their machines. */
#ifndef MUSTER_PERF_RUN_CPU_SHARING_H
#define MUSTER_PERF_RUN_CPU_SHARING_H

#include "launch/process_group.h"

struct cpu_sharing {
    int process_on_machine; /* the number of earlier processes on this process's machine */
    bool no_proxy_core;     /* some rank has no second core, which its proxy would need */
    bool oversubscribed; /* ranks outnumber cores on some machine, so a spinning rank must yield */
    int ranks, cores;    /* of one such machine */
};

/* All processes call it. */
muster_status cpu_sharing_exchange(struct cpu_sharing *sharing, struct process_group *group,
                                   int local_ranks, muster_error *error);

#endif
