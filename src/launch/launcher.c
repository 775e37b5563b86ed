/*
 * Detecting the launcher from its variables. Tasks that cannot join each other must refuse to run:
 * each would otherwise test itself alone and print its own OK.
 */
#include "launch/launcher.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "launch/rendezvous.h"

enum launcher_kind { TORCHRUN, MPIRUN, PMI, SRUN, BY_HAND, FIRST_OTHER };

/* Innermost first: torchrun and mpirun may themselves run as the tasks of another. */
static const struct launcher {
    const char *size;
    const char *rank;
} launchers[] = {
    [TORCHRUN] = {"WORLD_SIZE", "RANK"},
    [MPIRUN] = {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"},
    [PMI] = {"PMI_SIZE", "PMI_RANK"},
    /* Not SLURM_NTASKS, which a batch script has without being a task. */
    [SRUN] = {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID"},
    [BY_HAND] = {"WORLD_SIZE", "RANK"},
    [FIRST_OTHER] = {"MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"},
    {"FLUX_JOB_SIZE", "FLUX_TASK_RANK"},
    {"JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_RANK"},
    /* PMIx, Hydra's port mode and Cray's two launchers export no size, so the user gives it. */
    {"WORLD_SIZE", "PMIX_RANK"},
    {"WORLD_SIZE", "PMI_ID"},
    {"WORLD_SIZE", "PALS_RANKID"},
    {"WORLD_SIZE", "ALPS_APP_PE"},
};

static bool is_slurm_task(enum launcher_kind kind)
{
    const char *tasks = parse_environment(launchers[SRUN].size);
    const char *size = parse_environment(launchers[kind].size);
    return kind == SRUN || (kind == PMI && tasks && strcmp(tasks, size) == 0);
}

/*
 * Whether a user started this process from the shell of `srun -n 8 --pty bash`, whose other tasks
 * have ended. SLURM_PTY_PORT alone does not show that. The tasks of a later srun inherit it, but
 * have no terminal. `srun --pty PROGRAM` sets it too, but starts no process group in its session.
 */
static bool is_in_slurm_shell(enum launcher_kind kind, const char *rank)
{
    const bool under_hydra = parse_environment("MPI_LOCALNRANKS");
    if (!is_slurm_task(kind) || under_hydra || strcmp(rank, "0") != 0 ||
        !parse_environment("SLURM_PTY_PORT") || getpgrp() == getsid(0))
        return false;
    const int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (terminal >= 0)
        close(terminal);
    return terminal >= 0;
}

/* MPI_Init aborts under an srun that does not speak the library's protocol. */
static void choose_rendezvous(struct launch *launch, enum launcher_kind kind)
{
    const bool other = kind >= FIRST_OTHER;
    const bool pmix = kind == MPIRUN || ((kind == SRUN || other) && parse_environment("PMIX_RANK"));
    launch->merges_output = kind != TORCHRUN && kind != BY_HAND;
    launch->in_slurm = is_slurm_task(kind);
    launch->offers_mpi = &launcher_mpi && (pmix || kind == PMI);
    launch->through_mpi = launch->offers_mpi && ((!other && pmix == launcher_mpi.speaks_pmix) ||
                                                 !rendezvous_is_configured(launch));
}

/*
 * For a process that is about to run alone: refuses a variable that shows it to be one of several.
 * A rank of 0 shows that too, unless a launcher has announced a single process.
 */
static muster_status check_alone(const struct launch *launch, muster_error *error)
{
    for (enum launcher_kind kind = 0; kind < COUNT_OF(launchers); kind++) {
        const struct launcher *launcher = &launchers[kind];
        const char *size = parse_environment(launcher->size);
        const char *rank = parse_environment(launcher->rank);
        if (size && !rank && strcmp(size, "1") != 0)
            return FAIL(error, MUSTER_UNSUPPORTED,
                        "%s says that there are several processes, but nothing says which of them "
                        "this is; set %s, or unset %s to test this process alone",
                        launcher->size, launcher->rank, launcher->size);
        /* A batch script has SLURM_PROCID=0. */
        const bool may_be_zero = launch->variable || kind == SRUN;
        if (rank && !size && (!may_be_zero || strcmp(rank, "0") != 0))
            return FAIL(error, MUSTER_UNSUPPORTED,
                        "%s says that a launcher started this process, but nothing says how many "
                        "processes there are; set %s to their number, or unset %s to test this "
                        "process alone",
                        launcher->rank, launcher->size, launcher->rank);
    }
    return MUSTER_OK;
}

muster_status launcher_detect(struct launch *launch, muster_error *error)
{
    *launch = (struct launch){.processes = 1};
    for (enum launcher_kind kind = 0; kind < COUNT_OF(launchers); kind++) {
        const struct launcher *launcher = &launchers[kind];
        const char *size = parse_environment(launcher->size);
        const char *rank = parse_environment(launcher->rank);
        if (!size || !rank || (kind == TORCHRUN && !parse_environment("TORCHELASTIC_RUN_ID")))
            continue;
        if (is_in_slurm_shell(kind, rank)) {
            *launch = (struct launch){.variable = launcher->size, .processes = 1};
            continue;
        }
        int64_t processes = 0;
        int64_t process = 0;
        TRY(parse_integer(launcher->size, size, 1, BOOTSTRAP_MAX_RANKS, &processes, error));
        TRY(parse_integer(launcher->rank, rank, 0, processes - 1, &process, error));
        *launch = (struct launch){
            .variable = launcher->size, .process = (int)process, .processes = (int)processes};
        choose_rendezvous(launch, kind);
        /* A single task of the others may be a script that starts the job's processes. */
        if (processes > 1 || kind == MPIRUN || kind == PMI)
            return MUSTER_OK;
    }
    return check_alone(launch, error);
}

void launcher_finish(struct launch *launch)
{
    if (launch->mpi_started)
        launcher_mpi.finish();
    launch->mpi_started = false;
}
