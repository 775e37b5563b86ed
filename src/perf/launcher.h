/* Which of a job's processes this is, and how they first find each other. */
#ifndef MUSTER_PERF_LAUNCHER_H
#define MUSTER_PERF_LAUNCHER_H

#include <stdbool.h>

#include "muster.h"

struct launch {
    const char *variable; /* the one that gave `processes`; NULL without a launcher */
    bool through_mpi;     /* the launcher can start MPI */
    bool mpi_started;
    int process;
    int processes;
};

/* Reads the launcher's variables, and starts nothing. */
muster_status launcher_detect(struct launch *launch, muster_error *error);

/*
 * Starts a bootstrap hub in process 0, and gives every process its id. MPI is started only for
 * several processes, or `for_engine`. Once it has started, all processes reach the same refusal.
 */
muster_status launcher_share_hub(struct launch *launch, bool for_engine, muster_id *id,
                                 muster_error *error);

/* Finalises MPI, if it runs; from the thread that started it. It waits for all processes. */
void launcher_finish(struct launch *launch);

struct launcher_ops {
    muster_status (*start)(int *process, int *processes, muster_error *error);
    muster_status (*all_gather)(const void *mine, int bytes, void *all, muster_error *error);
    void (*finish)(void);
};

/* Its address is NULL in a build without MPI. */
extern const struct launcher_ops launcher_mpi __attribute__((weak));

#endif
