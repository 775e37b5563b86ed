/* Agreement among a command's processes, over a bootstrap that lasts as long as they do. */
#include "launch/process_group.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/hash.h"
#include "common/host.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "transport/bootstrap/wire_format.h"

/* Processes exchange every second while their children run, so this bounds no run. */
#define PATIENCE_NS (60 * NS_PER_S)

#define LEAST_JOIN_NS (3 * NS_PER_S)

struct process_config {
    uint64_t digest;
    uint64_t stack;
    muster_status refusal;
    uint32_t variables[16];
};

static muster_status gather_from_present(struct process_group *group, const void *mine,
                                         size_t bytes, char *all, muster_error *error)
{
    char *shares = calloc((size_t)group->expected * bytes + 1, 1);
    if (!shares)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    const muster_status status = bootstrap_all_gather(group->meeting, mine, bytes, shares, error);
    for (int process = 0; status == MUSTER_OK && process < group->launch.processes; process++)
        memcpy(all + process * bytes, shares + group->launcher_ranks[process] * bytes, bytes);
    free(shares);
    return status;
}

muster_status process_group_all_gather(struct process_group *group, const void *mine, size_t bytes,
                                       void *all, muster_error *error)
{
    if (group->absent_count > 0 && all)
        return gather_from_present(group, mine, bytes, all, error);
    if (group->meeting)
        return bootstrap_all_gather(group->meeting, mine, bytes, all, error);
    if (all)
        memcpy(all, mine, bytes);
    return MUSTER_OK;
}

muster_status process_group_broadcast(struct process_group *group, void *data, size_t bytes,
                                      muster_error *error)
{
    return group->meeting ? bootstrap_broadcast(group->meeting, 0, true, data, bytes, error)
                          : MUSTER_OK;
}

muster_status process_group_broadcast_message(struct process_group *group, int process,
                                              muster_error *text, muster_error *error)
{
    process = group->launcher_ranks[process];
    if (group->meeting)
        TRY(bootstrap_broadcast(group->meeting, process, group->prints_errors, text, sizeof *text,
                                error));
    if (process != 0)
        error_format(text, "process %d: %s", process, text->text);
    return MUSTER_OK;
}

static muster_status compare_configs(struct process_group *group, const struct process_config *all,
                                     const char *digested, muster_error *error)
{
    for (int process = 0; process < group->launch.processes; process++) {
        if (all[process].refusal != MUSTER_OK) {
            TRY(process_group_broadcast_message(group, process, error, error));
            return all[process].refusal;
        }
    }
    group->one_host = true;
    for (int process = 1; process < group->launch.processes; process++) {
        group->one_host &= all[process].stack == all[0].stack;
        const char *name = all[process].digest != all[0].digest ? digested : NULL;
        for (int i = 0; group->shared_variables[i]; i++)
            if (all[process].variables[i] != all[0].variables[i])
                name = group->shared_variables[i];
        if (name)
            return FAIL(error, MUSTER_INVALID, "processes 0 and %d differ in %s",
                        group->launcher_ranks[process], name);
    }
    return MUSTER_OK;
}

static muster_status agree(struct process_group *group, muster_status refusal, uint64_t digest,
                           const char *digested, muster_error *error)
{
    struct process_config mine;
    memset(&mine, 0, sizeof mine);
    mine.digest = digest;
    mine.stack = host_net_namespace();
    mine.refusal = refusal;
    for (int i = 0; group->shared_variables[i]; i++) {
        const char *value = parse_environment(group->shared_variables[i]);
        mine.variables[i] = (uint32_t)hash_text(HASH_START, value ? value : "");
    }
    struct process_config *all = calloc((size_t)group->launch.processes, sizeof *all);
    if (!all)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    muster_status status = process_group_all_gather(group, &mine, sizeof mine, all, error);
    if (status == MUSTER_OK)
        status = compare_configs(group, all, digested, error);
    free(all);
    return status;
}

/* A secret of the user's is never sent. Without one, a random token does as well as MPI's. */
static muster_status prepare_children(struct process_group *group, muster_error *error)
{
    struct secret token;
    TRY(secret_create(&token, error));
    TRY(process_group_broadcast(group, &token, sizeof token, error));
    for (size_t i = 0; i < sizeof token.bytes; i++)
        snprintf(group->token + 2 * i, 3, "%02x", token.bytes[i]);

    /* Process 0's child listens everywhere unless it is told loopback. */
    const struct ip_address address = group->one_host ? ip_loopback
                                      : group->launch.process == 0
                                          ? (struct ip_address){.version = 4}
                                          : bootstrap_root_address(group->meeting);
    char text[IP_TEXT_SIZE];
    snprintf(group->host, sizeof group->host, address.version == 6 ? "[%s]" : "%s",
             ip_text(&address, text));
    return MUSTER_OK;
}

/* The shares of the absent are zeros. */
static muster_status count_present(struct process_group *group, muster_error *error)
{
    struct launch *launch = &group->launch;
    uint8_t present[BOOTSTRAP_MAX_RANKS];
    const muster_status status =
        bootstrap_all_gather(group->meeting, &(uint8_t){1}, 1, present, error);
    group->prints_errors |=
        status == MUSTER_ABORTED; /* process 0 knows nothing of one that is too late */
    TRY(status);
    const int own = launch->process;
    for (int process = 0, count = 0; process < group->expected; process++) {
        if (process == own)
            launch->process = count;
        if (present[process])
            group->launcher_ranks[count++] = process;
        else
            group->absent[group->absent_count++] = process;
    }
    launch->processes -= group->absent_count;
    return MUSTER_OK;
}

static void say_waiting(void *context, const char *text)
{
    const struct process_group *group = context;
    if (group->prints_errors)
        fprintf(stderr, "muster %s: %s\n", group->command, text);
}

muster_status process_group_join(struct process_group *group, muster_status refusal,
                                 uint64_t digest, const char *digested, muster_error *error)
{
    struct launch *launch = &group->launch;
    group->prints_errors = launch->process == 0 || !launch->merges_output;
    group->expected = launch->processes;
    for (int process = 0; process < launch->processes; process++)
        group->launcher_ranks[process] = process;
    /* Where the output of several processes is joined, a refusal waits to be reported once. */
    if (launch->processes == 1 || (refusal != MUSTER_OK && !launch->merges_output))
        return refusal;
    const uint64_t join_ns =
        group->join_seconds > 0
            ? size_max((uint64_t)(group->join_seconds * NS_PER_S), LEAST_JOIN_NS)
            : 0;
    const struct meeting_request request = {
        .config = {.rank = launch->process,
                   .ranks = launch->processes,
                   .timeout_ns = size_max(PATIENCE_NS, join_ns)},
        .notice = say_waiting,
        .context = group,
        .join_ns = join_ns};
    bool all_refuse = false;
    const muster_status status =
        launcher_meet(launch, &request, &group->meeting, &all_refuse, error);
    if (status != MUSTER_OK && !all_refuse) {
        group->prints_errors = true;
        return status;
    }
    /* MPI does not take kindly to fork. */
    launcher_finish(launch);
    TRY(status);
    TRY(count_present(group, error));
    TRY(agree(group, refusal, digest, digested, error));
    return prepare_children(group, error);
}

muster_status process_group_choose_port(const struct process_group *group, uint16_t *port,
                                        muster_error *error)
{
    if (!group->meeting)
        return MUSTER_OK;
    struct local_settings settings;
    int listener = -1;
    TRY(local_settings_read(&settings, error));
    TRY(ip_listen_within(&settings, group->one_host ? &ip_loopback : NULL, &listener, port, error));
    close(listener);
    return MUSTER_OK;
}

struct env_changes process_group_child_env(const struct process_group *group, uint16_t port)
{
    if (!group->meeting)
        return (struct env_changes){0};
    enum { RANK, WORLD_SIZE, PLACE, TOKEN = 9 };
    struct env_changes variables = {
        .count = TOKEN + !parse_environment("MUSTER_JOB_TOKEN"),
        .list = {{.name = "RANK"},
                 {.name = "WORLD_SIZE"},
                 {.name = "NCCL_COMM_ID"},
                 {.name = "OMPI_COMM_WORLD_SIZE"},
                 {.name = "PMI_SIZE"},
                 {.name = "SLURM_STEP_NUM_TASKS"},
                 {.name = "MV2_COMM_WORLD_SIZE"},
                 {.name = "FLUX_JOB_SIZE"},
                 {.name = "JSM_NAMESPACE_SIZE"},
                 {.name = "MUSTER_JOB_TOKEN"}},
    };
    snprintf(variables.list[RANK].value, ENV_VALUE_SIZE, "%d", group->launch.process);
    snprintf(variables.list[WORLD_SIZE].value, ENV_VALUE_SIZE, "%d", group->launch.processes);
    snprintf(variables.list[PLACE].value, ENV_VALUE_SIZE, "%s:%u", group->host, port);
    snprintf(variables.list[TOKEN].value, ENV_VALUE_SIZE, "%s", group->token);
    return variables;
}

void process_group_abort(struct process_group *group, muster_error *reason)
{
    if (group->meeting && bootstrap_status(group->meeting, reason) == MUSTER_OK)
        bootstrap_fail(group->meeting, MUSTER_ABORTED, reason->text);
}

void process_group_leave(struct process_group *group)
{
    /* mpirun kills process 0 when another exits, so none may until its report is out. */
    if (group->meeting)
        (void)bootstrap_barrier(group->meeting, NULL);
    bootstrap_leave(group->meeting);
    group->meeting = NULL;
}
