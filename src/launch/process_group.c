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
#include "transport/bootstrap/protocol.h"

/* Processes exchange every second while their children run, so this bounds no run. */
#define PATIENCE_NS (60 * NS_PER_S)

#define LEAST_JOIN_NS (3 * NS_PER_S)

struct terms {
    uint64_t digest;
    uint64_t stack;
    muster_status refusal;
    uint32_t variables[16];
};

static muster_status gather_from_present(struct crew *crew, const void *mine, size_t bytes,
                                         char *all, muster_error *error)
{
    char *shares = calloc((size_t)crew->expected * bytes + 1, 1);
    if (!shares)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    const muster_status status = bootstrap_all_gather(crew->meeting, mine, bytes, shares, error);
    for (int process = 0; status == MUSTER_OK && process < crew->launch.processes; process++)
        memcpy(all + process * bytes, shares + crew->original[process] * bytes, bytes);
    free(shares);
    return status;
}

muster_status crew_gather(struct crew *crew, const void *mine, size_t bytes, void *all,
                          muster_error *error)
{
    if (crew->absent_count > 0 && all)
        return gather_from_present(crew, mine, bytes, all, error);
    if (crew->meeting)
        return bootstrap_all_gather(crew->meeting, mine, bytes, all, error);
    if (all)
        memcpy(all, mine, bytes);
    return MUSTER_OK;
}

muster_status crew_share(struct crew *crew, void *data, size_t bytes, muster_error *error)
{
    return crew->meeting ? bootstrap_broadcast(crew->meeting, 0, true, data, bytes, error)
                         : MUSTER_OK;
}

muster_status crew_quote(struct crew *crew, int process, muster_error *text, muster_error *error)
{
    process = crew->original[process];
    if (crew->meeting)
        TRY(bootstrap_broadcast(crew->meeting, process, crew->speaks, text, sizeof *text, error));
    if (process != 0)
        error_format(text, "process %d: %s", process, text->text);
    return MUSTER_OK;
}

static muster_status compare_terms(struct crew *crew, const struct terms *all, const char *digested,
                                   muster_error *error)
{
    for (int process = 0; process < crew->launch.processes; process++) {
        if (all[process].refusal != MUSTER_OK) {
            TRY(crew_quote(crew, process, error, error));
            return all[process].refusal;
        }
    }
    crew->one_host = true;
    for (int process = 1; process < crew->launch.processes; process++) {
        crew->one_host &= all[process].stack == all[0].stack;
        const char *name = all[process].digest != all[0].digest ? digested : NULL;
        for (int i = 0; crew->shared_variables[i]; i++)
            if (all[process].variables[i] != all[0].variables[i])
                name = crew->shared_variables[i];
        if (name)
            return FAIL(error, MUSTER_INVALID, "processes 0 and %d differ in %s",
                        crew->original[process], name);
    }
    return MUSTER_OK;
}

static muster_status agree(struct crew *crew, muster_status refusal, uint64_t digest,
                           const char *digested, muster_error *error)
{
    struct terms mine;
    memset(&mine, 0, sizeof mine);
    mine.digest = digest;
    mine.stack = host_net_namespace();
    mine.refusal = refusal;
    for (int i = 0; crew->shared_variables[i]; i++) {
        const char *value = parse_environment(crew->shared_variables[i]);
        mine.variables[i] = (uint32_t)hash_text(HASH_START, value ? value : "");
    }
    struct terms *all = calloc((size_t)crew->launch.processes, sizeof *all);
    if (!all)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    muster_status status = crew_gather(crew, &mine, sizeof mine, all, error);
    if (status == MUSTER_OK)
        status = compare_terms(crew, all, digested, error);
    free(all);
    return status;
}

/* A secret of the user's is never sent. Without one, a random token does as well as MPI's. */
static muster_status prepare_children(struct crew *crew, muster_error *error)
{
    struct wire_token token;
    TRY(wire_token_create(&token, error));
    TRY(crew_share(crew, &token, sizeof token, error));
    for (size_t i = 0; i < sizeof token.bytes; i++)
        snprintf(crew->token + 2 * i, 3, "%02x", token.bytes[i]);

    /* Process 0's child listens everywhere unless it is told loopback. */
    const struct ip_address address = crew->one_host ? ip_loopback
                                      : crew->launch.process == 0
                                          ? (struct ip_address){.version = 4}
                                          : bootstrap_hub_address(crew->meeting);
    char text[IP_TEXT_SIZE];
    snprintf(crew->host, sizeof crew->host, address.version == 6 ? "[%s]" : "%s",
             ip_text(&address, text));
    return MUSTER_OK;
}

/* The shares of the absent are zeros. */
static muster_status count_present(struct crew *crew, muster_error *error)
{
    struct launch *launch = &crew->launch;
    uint8_t present[BOOTSTRAP_MAX_RANKS];
    const muster_status status =
        bootstrap_all_gather(crew->meeting, &(uint8_t){1}, 1, present, error);
    crew->speaks |= status == MUSTER_ABORTED; /* process 0 knows nothing of one that is too late */
    TRY(status);
    const int own = launch->process;
    for (int process = 0, count = 0; process < crew->expected; process++) {
        if (process == own)
            launch->process = count;
        if (present[process])
            crew->original[count++] = process;
        else
            crew->absent[crew->absent_count++] = process;
    }
    launch->processes -= crew->absent_count;
    return MUSTER_OK;
}

static void say_waiting(void *context, const char *text)
{
    const struct crew *crew = context;
    if (crew->speaks)
        fprintf(stderr, "muster %s: %s\n", crew->command, text);
}

muster_status crew_join(struct crew *crew, muster_status refusal, uint64_t digest,
                        const char *digested, muster_error *error)
{
    struct launch *launch = &crew->launch;
    crew->speaks = launch->process == 0 || !launch->holds_output;
    crew->expected = launch->processes;
    for (int process = 0; process < launch->processes; process++)
        crew->original[process] = process;
    /* Where the output of several processes is joined, a refusal waits to be reported once. */
    if (launch->processes == 1 || (refusal != MUSTER_OK && !launch->holds_output))
        return refusal;
    const uint64_t join_ns =
        crew->join_seconds > 0 ? size_max((uint64_t)(crew->join_seconds * NS_PER_S), LEAST_JOIN_NS)
                               : 0;
    const struct meeting_request request = {
        .config = {.rank = launch->process,
                   .ranks = launch->processes,
                   .timeout_ns = size_max(PATIENCE_NS, join_ns)},
        .notice = say_waiting,
        .context = crew,
        .join_ns = join_ns};
    bool all_refuse = false;
    const muster_status status =
        launcher_meet(launch, &request, &crew->meeting, &all_refuse, error);
    if (status != MUSTER_OK && !all_refuse) {
        crew->speaks = true;
        return status;
    }
    /* MPI does not take kindly to fork. */
    launcher_finish(launch);
    TRY(status);
    TRY(count_present(crew, error));
    TRY(agree(crew, refusal, digest, digested, error));
    return prepare_children(crew, error);
}

muster_status crew_choose_port(const struct crew *crew, uint16_t *port, muster_error *error)
{
    if (!crew->meeting)
        return MUSTER_OK;
    struct local_settings settings;
    int listener = -1;
    TRY(local_settings_read(&settings, error));
    TRY(ip_listen_within(&settings, crew->one_host ? &ip_loopback : NULL, &listener, port, error));
    close(listener);
    return MUSTER_OK;
}

struct variables crew_variables(const struct crew *crew, uint16_t port)
{
    if (!crew->meeting)
        return (struct variables){0};
    enum { RANK, WORLD_SIZE, PLACE, TOKEN = 9 };
    struct variables variables = {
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
    snprintf(variables.list[RANK].value, VARIABLE_SIZE, "%d", crew->launch.process);
    snprintf(variables.list[WORLD_SIZE].value, VARIABLE_SIZE, "%d", crew->launch.processes);
    snprintf(variables.list[PLACE].value, VARIABLE_SIZE, "%s:%u", crew->host, port);
    snprintf(variables.list[TOKEN].value, VARIABLE_SIZE, "%s", crew->token);
    return variables;
}

void crew_abandon(struct crew *crew, muster_error *reason)
{
    if (crew->meeting && bootstrap_status(crew->meeting, reason) == MUSTER_OK)
        bootstrap_fail(crew->meeting, MUSTER_ABORTED, reason->text);
}

void crew_leave(struct crew *crew)
{
    /* mpirun kills process 0 when another exits, so none may until its report is out. */
    if (crew->meeting)
        (void)bootstrap_barrier(crew->meeting, NULL);
    bootstrap_leave(crew->meeting);
    crew->meeting = NULL;
}
