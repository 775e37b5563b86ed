/* Which launcher started this process, and which of the job's processes it is. */
#ifndef MUSTER_LAUNCH_LAUNCHER_H
#define MUSTER_LAUNCH_LAUNCHER_H

#include <stdbool.h>

#include "common/settings/settings.h"
#include "transport/bootstrap/bootstrap.h"

struct launch {
    const char *variable; /* the one that gave `processes`; NULL without a launcher */
    int process;
    int processes;
    bool merges_output; /* mpirun or srun, which merges the output of all processes */
    bool in_slurm;      /* the processes are the tasks of a step */
    bool offers_mpi;    /* MPI may start, for --engine mpi */
    bool through_mpi;   /* MPI hands out the id; if not, a rendezvous address is used */
    bool mpi_started;
};

/* Reads the launcher's variables, and starts nothing. */
muster_status launcher_detect(struct launch *launch, muster_error *error);

/* True for several processes whose rendezvous address comes from the environment. */
static inline bool launcher_uses_rendezvous_address(const struct launch *launch)
{
    return launch->processes > 1 && !launch->through_mpi;
}

/* Finalises MPI, if it runs; from the thread that started it. It waits for all processes. */
void launcher_finish(struct launch *launch);

struct launcher_ops {
    bool speaks_pmix; /* as Open MPI does; the family of MPICH speaks PMI */
    /* Unless it is started `for_backend`, it carries only a few small messages. */
    muster_status (*start)(bool for_backend, int *process, int *processes, muster_error *error);
    muster_status (*all_gather)(const void *mine, int bytes, void *all, muster_error *error);
    void (*finish)(void);
};

/* Its address is NULL in a build without MPI. */
extern const struct launcher_ops launcher_mpi __attribute__((weak));

#endif
