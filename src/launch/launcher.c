/*
 * Finding the job's other processes. Tasks that cannot join each other must refuse to run: each
 * would otherwise test itself alone and print its own OK.
 */
#include "launch/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "launch/rendezvous.h"
#include "transport/socket/ip.h"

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

struct mpi_message {
    muster_status status;
    muster_error error;
    uint64_t stack;
    muster_id id;
};

static bool is_slurm_task(enum launcher_kind kind)
{
    const char *tasks = parse_environment(launchers[SRUN].size);
    const char *size = parse_environment(launchers[kind].size);
    return kind == SRUN || (kind == PMI && tasks && strcmp(tasks, size) == 0);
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

static muster_status start_mpi(struct launch *launch, bool measured, muster_error *error)
{
    int process = 0;
    int processes = 0;
    TRY(launcher_mpi.start(measured, &process, &processes, error));
    if (process != launch->process || processes != launch->processes)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "%s says that there are %d processes, but MPI finds %d; use the mpirun of the "
                    "MPI that this was built with, or srun --mpi=pmix",
                    launch->variable, launch->processes, processes);
    launch->mpi_started = true;
    return MUSTER_OK;
}

/* All processes return the same: the first failure among them. */
static muster_status exchange_messages(const struct launch *launch, const struct mpi_message *mine,
                                       struct mpi_message *all, muster_error *error)
{
    TRY(launcher_mpi.all_gather(mine, sizeof *mine, all, error));
    if (all[0].status != MUSTER_OK)
        return FAIL(error, all[0].status, "%s", all[0].error.text);
    for (int process = 1; process < launch->processes; process++)
        if (all[process].status != MUSTER_OK)
            return FAIL(error, all[process].status, "process %d: %s", process,
                        all[process].error.text);
    return MUSTER_OK;
}

static muster_status share_id(const struct launch *launch, struct mpi_message *all, muster_id *id,
                              muster_error *error)
{
    struct local_settings settings;
    struct mpi_message mine = {.stack = host_net_namespace()};
    mine.status = local_settings_read(&settings, &mine.error);
    TRY(exchange_messages(launch, &mine, all, error));

    bool one_host = true;
    for (int process = 0; process < launch->processes; process++)
        one_host &= all[process].stack == mine.stack;
    if (!one_host)
        mine.status = launcher_check_interfaces(&mine.error);
    if (launch->process == 0 && mine.status == MUSTER_OK)
        mine.status = launcher_listen(one_host, &mine.id, &mine.error);
    TRY(exchange_messages(launch, &mine, all, error));
    *id = all[0].id;
    return MUSTER_OK;
}

static muster_status meet_through_mpi(const struct launch *launch,
                                      const struct meeting_request *request,
                                      struct bootstrap **meeting, bool *all_refuse,
                                      muster_error *error)
{
    struct mpi_message *all = calloc((size_t)launch->processes, sizeof *all);
    if (!all)
        return FAIL_MEMORY(error, "out of host memory");
    muster_id id;
    const muster_status status = share_id(launch, all, &id, error);
    free(all);
    *all_refuse = status != MUSTER_OK;
    return *all_refuse ? status : bootstrap_join(meeting, &id, &request->config, error);
}

static muster_status meet_by_name(struct launch *launch, const struct meeting_request *request,
                                  struct bootstrap **meeting, muster_error *error)
{
    if (!rendezvous_is_configured(launch))
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "%s says that this is one of %d processes, but %snothing says where they meet; "
                    "set NCCL_COMM_ID=HOST:PORT to rank 0's host and a free port there",
                    launch->variable, launch->processes,
                    launch->merges_output && !&launcher_mpi ? "this build has no MPI, and " : "");
    struct local_settings settings;
    struct rendezvous rendezvous;
    TRY(local_settings_read(&settings, error));
    TRY(rendezvous_read(&rendezvous, launch, &settings, error));
    rendezvous.place.notice = request->notice;
    rendezvous.place.join_ns = request->join_ns;
    rendezvous.place.context = request->context;
    launch->has_no_secret = !rendezvous.place.secret;
    return bootstrap_join_rendezvous(meeting, &rendezvous.place, &request->config, error);
}

muster_status launcher_check_interfaces(muster_error *error)
{
    struct local_settings settings;
    struct ip_interface interfaces[IP_MAX_INTERFACES];
    TRY(local_settings_read(&settings, error));
    return ip_interfaces(&settings, interfaces, &(int){0}, error);
}

muster_status launcher_listen(bool one_host, muster_id *id, muster_error *error)
{
    return one_host ? bootstrap_create_loopback_id(id, error) : bootstrap_create_id(id, error);
}

muster_status launcher_meet(struct launch *launch, const struct meeting_request *request,
                            struct bootstrap **meeting, bool *all_refuse, muster_error *error)
{
    *all_refuse = false;
    if (request->needs_mpi || (launch->processes > 1 && launch->through_mpi))
        TRY(start_mpi(launch, request->needs_mpi, error));
    if (launcher_uses_rendezvous_address(launch))
        return meet_by_name(launch, request, meeting, error);
    if (launch->processes > 1)
        return meet_through_mpi(launch, request, meeting, all_refuse, error);
    muster_id id;
    TRY(launcher_listen(true, &id, error));
    return bootstrap_join(meeting, &id, &request->config, error);
}

void launcher_finish(struct launch *launch)
{
    if (launch->mpi_started)
        launcher_mpi.finish();
    launch->mpi_started = false;
}
