/* Which of a job's processes this is, and how they first find each other. */
#ifndef MUSTER_LAUNCH_LAUNCHER_H
#define MUSTER_LAUNCH_LAUNCHER_H

#include <stdbool.h>

#include "common/settings/settings.h"
#include "transport/bootstrap/bootstrap.h"

struct launch {
    const char *variable; /* the one that gave `processes`; NULL without a launcher */
    int process;
    int processes;
    bool merges_output; /* mpirun or srun, which joins the output of all processes */
    bool in_slurm;      /* the processes are the tasks of a step */
    bool offers_mpi;    /* MPI may start, for an engine that needs it */
    bool through_mpi;   /* MPI hands out the id; if not, processes meet at a named place */
    bool mpi_started;
    bool has_no_secret; /* they met without a secret */
};

/* Reads the launcher's variables, and starts nothing. */
muster_status launcher_detect(struct launch *launch, muster_error *error);

/* Several processes that meet at a place that the environment names. */
static inline bool launcher_uses_rendezvous_address(const struct launch *launch)
{
    return launch->processes > 1 && !launch->through_mpi;
}

struct meeting_request {
    struct bootstrap_config config;
    bool needs_mpi; /* for the engine; otherwise it is started only to hand out the id */
    void (*notice)(void *context, const char *text); /* as in struct bootstrap_rendezvous */
    void *context;
    uint64_t join_ns; /* likewise; it has no effect where MPI joins the processes */
};

/* For a job across hosts: refuses an NCCL_SOCKET_IFNAME that leaves this one no interface. */
muster_status launcher_check_interfaces(muster_error *error);

/* Starts a bootstrap root, which listens at loopback only if the job is on one host. */
muster_status launcher_listen(bool one_host, muster_id *id, muster_error *error);

/* Starts a bootstrap root in process 0, and joins it. With `all_refuse`, every process has this
 * failure. */
muster_status launcher_meet(struct launch *launch, const struct meeting_request *request,
                            struct bootstrap **meeting, bool *all_refuse, muster_error *error);

/* Finalises MPI, if it runs; from the thread that started it. It waits for all processes. */
void launcher_finish(struct launch *launch);

struct launcher_ops {
    bool speaks_pmix; /* as Open MPI does; the family of MPICH speaks PMI */
    /* Unless it is `measured`, it carries only a few small messages. */
    muster_status (*start)(bool measured, int *process, int *processes, muster_error *error);
    muster_status (*all_gather)(const void *mine, int bytes, void *all, muster_error *error);
    void (*finish)(void);
};

/* Its address is NULL in a build without MPI. */
extern const struct launcher_ops launcher_mpi __attribute__((weak));

#endif
