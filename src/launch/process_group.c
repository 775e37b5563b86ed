/* Starting a group of processes: their rendezvous, and their exchanges. */
#include "launch/process_group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/host.h"
#include "common/sizes.h"
#include "launch/progress_line.h"
#include "launch/rendezvous.h"
#include "transport/socket/ip.h"

/* Processes exchange every second while their children run, so this limits no run. */
#define DEFAULT_TIMEOUT_NS (60 * NS_PER_S)

#define MIN_JOIN_NS (3 * NS_PER_S)

struct mpi_message {
    muster_status status;
    muster_error error;
    uint64_t net_namespace;
    muster_id id;
};

/* The first exchange. Its layout must not change, so that any two versions can compare it. */
struct process_identity {
    char program[96]; /* with the version; empty for a process that is absent */
    uint64_t net_namespace;
    uint64_t needs_mpi;
};

/* Keeps a group's bootstrap from being set or freed while another thread fails it. */
static pthread_mutex_t bootstrap_lock = PTHREAD_MUTEX_INITIALIZER;

static muster_status gather_from_present(struct process_group *group, const void *mine,
                                         size_t bytes, char *all, muster_error *error)
{
    char *contributions = calloc((size_t)group->expected * bytes + 1, 1);
    if (!contributions)
        return FAIL_MEMORY(error, "out of host memory");
    const muster_status status =
        bootstrap_all_gather(group->bootstrap, mine, bytes, contributions, error);
    for (int process = 0; status == MUSTER_OK && process < group->launch.processes; process++)
        memcpy(all + process * bytes, contributions + group->launcher_ranks[process] * bytes,
               bytes);
    free(contributions);
    return status;
}

muster_status process_group_all_gather(struct process_group *group, const void *mine, size_t bytes,
                                       void *all, muster_error *error)
{
    if (group->absent_count > 0 && all)
        return gather_from_present(group, mine, bytes, all, error);
    if (group->bootstrap)
        return bootstrap_all_gather(group->bootstrap, mine, bytes, all, error);
    if (all)
        memcpy(all, mine, bytes);
    return MUSTER_OK;
}

muster_status process_group_gather(struct process_group *group, const void *mine, size_t bytes,
                                   muster_error *error)
{
    free(group->gathered);
    group->gathered = calloc((size_t)group->launch.processes, bytes);
    return group->gathered ? process_group_all_gather(group, mine, bytes, group->gathered, error)
                           : FAIL_MEMORY(error, "out of host memory");
}

muster_status process_group_gather_to_first(struct process_group *group, const void *mine,
                                            size_t bytes, muster_error *error)
{
    if (group->launch.process == 0)
        return process_group_gather(group, mine, bytes, error);
    free(group->gathered);
    group->gathered = NULL;
    return process_group_all_gather(group, mine, bytes, NULL, error);
}

muster_status process_group_broadcast(struct process_group *group, void *data, size_t bytes,
                                      muster_error *error)
{
    return group->bootstrap ? bootstrap_broadcast(group->bootstrap, 0, data, bytes, error)
                            : MUSTER_OK;
}

muster_status process_group_scatter(struct process_group *group, const void *all, void *mine,
                                    size_t bytes, muster_error *error)
{
    if (!group->bootstrap) {
        memcpy(mine, all, bytes);
        return MUSTER_OK;
    }
    const bool gives = group->launch.process == 0;
    char *parts = gives ? calloc((size_t)group->expected, bytes) : NULL;
    if (gives && !parts)
        return FAIL_MEMORY(error, "out of host memory");
    for (int process = 0; gives && process < group->launch.processes; process++)
        memcpy(parts + group->launcher_ranks[process] * bytes, (const char *)all + process * bytes,
               bytes);
    const muster_status status = bootstrap_scatter(group->bootstrap, parts, mine, bytes, error);
    free(parts);
    return status;
}

muster_status process_group_broadcast_message(struct process_group *group, int process,
                                              muster_error *message, muster_error *error)
{
    process = group->launcher_ranks[process];
    if (group->bootstrap)
        TRY(bootstrap_broadcast(group->bootstrap, process, message, sizeof *message, error));
    if (process != 0)
        error_format(message, "process %d: %s", process, message->text);
    return MUSTER_OK;
}

muster_status process_group_agree(struct process_group *group, muster_status status,
                                  muster_error *error)
{
    /* The key of the first process that has failed is the highest, and holds its status too. */
    enum { STATUSES = 256 };
    int64_t key = status == MUSTER_OK
                      ? 0
                      : (int64_t)(BOOTSTRAP_MAX_RANKS - group->launch.process) * STATUSES + status;
    muster_error message = {""};
    if (status != MUSTER_OK)
        error_format(&message, "%s", error->text);
    if (group->bootstrap)
        TRY(bootstrap_max(group->bootstrap, &key, error));
    if (group->watchdog)
        watchdog_progress(group->watchdog);
    if (key == 0)
        return MUSTER_OK;
    TRY(process_group_broadcast_message(group, BOOTSTRAP_MAX_RANKS - (int)(key / STATUSES),
                                        &message, error));
    group->failure_is_agreed = true;
    *error = message;
    return (muster_status)(key % STATUSES);
}

muster_status process_group_require_same(struct process_group *group, uint64_t digest,
                                         const char *subject, muster_error *error)
{
    uint64_t all[group->launch.processes];
    TRY(process_group_all_gather(group, &digest, sizeof digest, all, error));
    for (int process = 1; process < group->launch.processes; process++) {
        if (all[process] == all[0])
            continue;
        group->failure_is_agreed = true;
        return FAIL(error, MUSTER_INVALID, "processes 0 and %d differ in %s",
                    group->launcher_ranks[process], subject);
    }
    return MUSTER_OK;
}

muster_status process_group_check_interfaces(muster_error *error)
{
    struct local_settings settings;
    struct ip_interface interfaces[IP_MAX_INTERFACES];
    TRY(local_settings_read(&settings, error));
    return ip_interfaces(&settings, interfaces, &(int){0}, error);
}

static muster_status create_id(bool one_host, muster_id *id, muster_error *error)
{
    return one_host ? bootstrap_create_loopback_id(id, error) : bootstrap_create_id(id, error);
}

muster_status process_group_create_id(struct process_group *group, muster_id *id,
                                      muster_error *error)
{
    const bool first = group->launch.process == 0;
    *id = (muster_id){0};
    TRY(process_group_agree(group, first ? create_id(group->one_host, id, error) : MUSTER_OK,
                            error));
    return group->bootstrap ? bootstrap_broadcast_id(group->bootstrap, 0, id, error) : MUSTER_OK;
}

static muster_status start_mpi(struct launch *launch, bool for_backend, muster_error *error)
{
    int process = 0;
    int processes = 0;
    TRY(launcher_mpi.start(for_backend, &process, &processes, error));
    if (process != launch->process || processes != launch->processes)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "%s says that there are %d processes, but MPI finds %d; use the mpirun of the "
                    "MPI that this was built with, or srun --mpi=pmix",
                    launch->variable, launch->processes, processes);
    launch->mpi_started = true;
    return MUSTER_OK;
}

/* As process_group_agree, but through MPI, because there is no bootstrap yet. */
static muster_status agree_through_mpi(const struct launch *launch, const struct mpi_message *mine,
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

static muster_status exchange_id(const struct launch *launch, struct mpi_message *all,
                                 muster_id *id, muster_error *error)
{
    struct local_settings settings;
    struct mpi_message mine = {.net_namespace = host_net_namespace()};
    mine.status = local_settings_read(&settings, &mine.error);
    TRY(agree_through_mpi(launch, &mine, all, error));

    bool one_host = true;
    for (int process = 0; process < launch->processes; process++)
        one_host &= all[process].net_namespace == mine.net_namespace;
    if (!one_host)
        mine.status = process_group_check_interfaces(&mine.error);
    if (launch->process == 0 && mine.status == MUSTER_OK)
        mine.status = create_id(one_host, &mine.id, &mine.error);
    TRY(agree_through_mpi(launch, &mine, all, error));
    *id = all[0].id;
    return MUSTER_OK;
}

static muster_status connect_through_mpi(struct process_group *group,
                                         const struct bootstrap_config *config,
                                         struct bootstrap **bootstrap, muster_error *error)
{
    struct mpi_message *all = calloc((size_t)config->ranks, sizeof *all);
    if (!all)
        return FAIL_MEMORY(error, "out of host memory");
    muster_id id;
    const muster_status status = exchange_id(&group->launch, all, &id, error);
    free(all);
    group->failure_is_agreed = status != MUSTER_OK;
    return status == MUSTER_OK ? bootstrap_join(bootstrap, &id, config, error) : status;
}

static void print_message(void *context, const char *text)
{
    const struct process_group *group = context;
    progress_line_pause(STDERR_FILENO);
    fprintf(stderr, "%s: %s\n", group->program, text);
    progress_line_resume(STDERR_FILENO);
}

static muster_status connect_by_address(struct process_group *group,
                                        const struct bootstrap_config *config, uint64_t join_ns,
                                        struct bootstrap **bootstrap, muster_error *error)
{
    const struct launch *launch = &group->launch;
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
    /* Several processes print, because process 0 may be the one that is missing. */
    enum { MAX_PRINTING_PROCESSES = 16 };
    if (!launch->merges_output || launch->process < MAX_PRINTING_PROCESSES)
        rendezvous.address.notice = print_message;
    rendezvous.address.join_ns = join_ns;
    rendezvous.address.context = group;
    group->has_no_secret = !rendezvous.address.secret;
    return bootstrap_join_rendezvous(bootstrap, &rendezvous.address, config, error);
}

static muster_status connect_processes(struct process_group *group, muster_error *error)
{
    struct launch *launch = &group->launch;
    if (group->needs_mpi || (launch->processes > 1 && launch->through_mpi))
        TRY(start_mpi(launch, group->needs_mpi, error));
    if (launch->processes == 1)
        return MUSTER_OK;
    const uint64_t join_ns = group->join_seconds > 0
                                 ? size_max((uint64_t)(group->join_seconds * NS_PER_S), MIN_JOIN_NS)
                                 : 0;
    const struct bootstrap_config config = {
        .rank = launch->process,
        .ranks = launch->processes,
        .timeout_ns = size_max(group->timeout_ns ? group->timeout_ns : DEFAULT_TIMEOUT_NS, join_ns),
        .on_failure = group->watchdog ? watchdog_fail : NULL,
        .context = group->watchdog};
    struct bootstrap *bootstrap = NULL;
    TRY(launch->through_mpi ? connect_through_mpi(group, &config, &bootstrap, error)
                            : connect_by_address(group, &config, join_ns, &bootstrap, error));
    pthread_mutex_lock(&bootstrap_lock);
    group->bootstrap = bootstrap;
    pthread_mutex_unlock(&bootstrap_lock);
    if (group->watchdog)
        watchdog_progress(group->watchdog);
    return MUSTER_OK;
}

/* Numbers the processes that are present, and compares them with process 0. */
static muster_status compare_identities(struct process_group *group,
                                        const struct process_identity *all, muster_error *error)
{
    muster_status status = MUSTER_OK;
    bool needs_mpi = false;
    const int own = group->launch.process;
    int count = 0;
    group->one_host = true;
    for (int process = 0; process < group->expected; process++) {
        if (!all[process].program[0]) {
            group->absent[group->absent_count++] = process;
            continue;
        }
        if (process == own)
            group->launch.process = count;
        group->launcher_ranks[count++] = process;
        group->one_host &= all[process].net_namespace == all[0].net_namespace;
        needs_mpi |= all[process].needs_mpi != 0;
        if (status == MUSTER_OK && strcmp(all[process].program, all[0].program) != 0)
            status = FAIL(error, MUSTER_INVALID, "process 0 runs %s, but process %d runs %s",
                          all[0].program, process, all[process].program);
    }
    group->launch.processes = count;
    group->failure_is_agreed = status != MUSTER_OK;
    /* A process must not fork while MPI runs. Finalizing waits for all, so all or none must. */
    if (!needs_mpi)
        launcher_finish(&group->launch);
    return status;
}

static muster_status exchange_identities(struct process_group *group, muster_error *error)
{
    struct process_identity mine = {.net_namespace = host_net_namespace(),
                                    .needs_mpi = group->needs_mpi};
    snprintf(mine.program, sizeof mine.program, "%s %s", group->program, MUSTER_VERSION);
    const muster_status status = process_group_gather(group, &mine, sizeof mine, error);
    /* Process 0 knows nothing of a process that has come too late. */
    group->prints_errors |= status == MUSTER_ABORTED;
    return status == MUSTER_OK ? compare_identities(group, group->gathered, error) : status;
}

muster_status process_group_join(struct process_group *group, muster_status status,
                                 muster_error *error)
{
    const struct launch *launch = &group->launch;
    group->expected = launch->processes;

    /* A failure waits for the others only where a launcher would otherwise print it many times. */
    if (status != MUSTER_OK &&
        !(launch->merges_output && (launch->through_mpi || rendezvous_is_configured(launch)))) {
        group->failure_is_agreed = group->prints_errors = true;
        return status;
    }
    muster_error join_error;
    muster_status joined = connect_processes(group, &join_error);
    group->prints_errors = launch->process == 0 || !launch->merges_output ||
                           (joined != MUSTER_OK && !group->failure_is_agreed);
    if (joined == MUSTER_OK)
        joined = exchange_identities(group, &join_error);
    if (joined == MUSTER_OK)
        return process_group_agree(group, status, error);
    *error = join_error;
    return joined;
}

enum exit_status process_group_report(struct process_group *group, muster_status status,
                                      const muster_error *error)
{
    if (group->prints_errors)
        print_message(group, error->text);
    return exit_status_of_failure(status);
}

void process_group_fail(struct process_group *group, muster_status status, const char *text)
{
    pthread_mutex_lock(&bootstrap_lock);
    if (group->bootstrap)
        bootstrap_fail(group->bootstrap, status, text);
    pthread_mutex_unlock(&bootstrap_lock);
}

void process_group_abort(struct process_group *group, muster_error *reason)
{
    if (group->bootstrap && bootstrap_status(group->bootstrap, reason) == MUSTER_OK)
        process_group_fail(group, MUSTER_ABORTED, reason->text);
}

void process_group_leave(struct process_group *group)
{
    /* mpirun kills process 0 when another exits, so none may exit until process 0 has printed. */
    if (group->bootstrap)
        (void)bootstrap_barrier(group->bootstrap, NULL);
    if (group->failure_is_agreed)
        launcher_finish(&group->launch);
    pthread_mutex_lock(&bootstrap_lock);
    bootstrap_leave(group->bootstrap);
    group->bootstrap = NULL;
    pthread_mutex_unlock(&bootstrap_lock);
    free(group->gathered);
}
