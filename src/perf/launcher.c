/*
 * Finding the job's other processes. Tasks that cannot join each other must refuse to run: each
 * would otherwise test itself alone and print its own OK.
 */
#include "perf/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "transport/bootstrap.h"

/* Innermost first: mpirun may itself run inside a Slurm step. */
static const struct launcher {
    const char *size;
    const char *rank;
    bool through_mpi;
} launchers[] = {
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", true},
    {"PMI_SIZE", "PMI_RANK", true},
    /* Not SLURM_NTASKS, which a batch script has without being a task. */
    {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", true},
    {"WORLD_SIZE", "RANK", false},
};

struct greeting {
    muster_id id;
    char host[68];
};

muster_status launcher_detect(struct launch *launch, muster_error *error)
{
    *launch = (struct launch){.processes = 1};
    for (size_t i = 0; i < COUNT_OF(launchers) && launch->processes == 1; i++) {
        const struct launcher *launcher = &launchers[i];
        const char *size = parse_environment(launcher->size);
        const char *rank = parse_environment(launcher->rank);
        if (!size || !rank)
            continue;
        int64_t processes = 0;
        int64_t process = 0;
        TRY(parse_integer(launcher->size, size, 1, BOOTSTRAP_MAX_RANKS, &processes, error));
        TRY(parse_integer(launcher->rank, rank, 0, processes - 1, &process, error));
        *launch = (struct launch){.variable = launcher->size,
                                  .through_mpi = launcher->through_mpi,
                                  .process = (int)process,
                                  .processes = (int)processes};
        /* One task of Slurm's may be torchrun; the others start this program themselves. */
        if (strncmp(launcher->size, "SLURM", strlen("SLURM")) != 0)
            break;
    }
    return MUSTER_OK;
}

static muster_status start_mpi(struct launch *launch, muster_error *error)
{
    if (!launch->through_mpi)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "%s says that this is one of %d processes, but this version joins processes "
                    "only under mpirun; to run alone, unset it",
                    launch->variable, launch->processes);
    if (!&launcher_mpi)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "started as one of %d processes (%s), but this build has no MPI to join them; "
                    "build with MPI=1, or run one process with -g",
                    launch->processes, launch->variable);
    int process = 0;
    int processes = 0;
    TRY(launcher_mpi.start(&process, &processes, error));
    if (process != launch->process || processes != launch->processes)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "%s says that there are %d processes, but MPI finds %d; use the mpirun of the "
                    "MPI that this was built with, or srun --mpi=pmix",
                    launch->variable, launch->processes, processes);
    launch->mpi_started = true;
    return MUSTER_OK;
}

static muster_status exchange_greetings(const struct launch *launch, muster_id *id,
                                        struct greeting *all, muster_error *error)
{
    struct greeting mine = {.id = *id};
    gethostname(mine.host, sizeof mine.host - 1);
    TRY(launcher_mpi.all_gather(&mine, sizeof mine, all, error));
    *id = all[0].id;
    for (int process = 1; process < launch->processes; process++)
        if (strcmp(all[process].host, all[0].host) != 0)
            return FAIL(error, MUSTER_UNSUPPORTED,
                        "this version runs on one host only, but process 0 is on %s and process %d "
                        "is on %s",
                        all[0].host, process, all[process].host);
    return MUSTER_OK;
}

muster_status launcher_share_hub(struct launch *launch, bool for_engine, muster_id *id,
                                 muster_error *error)
{
    *id = (muster_id){0};
    if (launch->process == 0)
        TRY(bootstrap_listen(id, error));
    if (launch->processes == 1 && !for_engine)
        return MUSTER_OK;

    TRY(start_mpi(launch, error));
    struct greeting *all = calloc((size_t)launch->processes, sizeof *all);
    if (!all)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    const muster_status status = exchange_greetings(launch, id, all, error);
    free(all);
    return status;
}

void launcher_finish(struct launch *launch)
{
    if (launch->mpi_started)
        launcher_mpi.finish();
    launch->mpi_started = false;
}
