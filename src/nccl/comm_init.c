/* The calls that ask for the version, and that make communicators: by id, split or shrink. */
#include <string.h>

#include "common/error.h"
#include "common/exec/plan.h"
#include "common/parse.h"
#include "engine/api/comm_control.h"
#include "engine/api/comm_create.h"
#include "nccl/api.h"
#include "nccl/group.h"

/* Fewer than the benchmarks take, since a job runs other kernels and communicators at once. */
enum { DEFAULT_MAX_CTAS = 32 };

/* The job's first communicator is the new one, and its second is the parent or NULL. */
struct init_job {
    struct group_job job;
    muster_id id;
    muster_config config;
    struct settings settings;
    struct local_settings local;
    int color, key; /* of a split */
    int first;      /* of a shrink, among the parent's ranks */
};

nccl_result ncclGetVersion(int *version)
{
    if (!version)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    *version = NCCL_ABI_VERSION;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclGetVersion);

/* Every new communicator reads NCCL_DEBUG for itself, so there is nothing to reset. */
void ncclResetDebugInit(void)
{
}
ALSO_FOR_PROFILERS(ncclResetDebugInit);

static muster_status read_options(const nccl_config *config, struct comm_options *options,
                                  muster_error *error)
{
    if (!config)
        return MUSTER_OK;
    if (config->magic != NCCL_CONFIG_MAGIC || config->size < offsetof(nccl_config, cluster_size))
        return FAIL(error, MUSTER_INVALID, "the configuration lacks NCCL_CONFIG_INITIALIZER");
    if (config->blocking != NCCL_UNSET && config->blocking != 0 && config->blocking != 1)
        return FAIL(error, MUSTER_INVALID, "blocking must be 0 or 1, not %d", config->blocking);
    *options = (struct comm_options){.blocking = config->blocking != 0};
    if (config->size < sizeof *config)
        return MUSTER_OK;
    const int least = config->min_ctas == NCCL_UNSET ? 1 : config->min_ctas;
    const int most = config->max_ctas == NCCL_UNSET ? INT_MAX : config->max_ctas;
    if (least < 1 || most < least)
        return FAIL(error, MUSTER_INVALID, "minCTAs and maxCTAs must be above 0, and in order");
    options->min_ctas = config->min_ctas == NCCL_UNSET ? 0 : least;
    options->max_ctas = config->max_ctas == NCCL_UNSET ? 0 : most;
    return MUSTER_OK;
}

/* As in NCCL, the environment wins over the program. */
static muster_status read_settings(struct init_job *init, struct comm_options options,
                                   muster_error *error)
{
    struct settings *settings = &init->settings;
    TRY(process_settings_load(error));
    TRY(settings_read(settings, PLAN_MAX_RANKS, error));
    TRY(process_settings_local(&init->local, error));
    TRY(process_settings_timeout(&init->config.timeout_seconds, error));
    settings->shrinkable = init->local.root_anywhere = true;
    settings->min_ctas = settings->min_ctas ? settings->min_ctas : options.min_ctas;
    settings->max_ctas = settings->max_ctas ? settings->max_ctas : options.max_ctas;
    if (settings_max_channels(settings) == 0)
        settings->max_ctas = (int)size_max(DEFAULT_MAX_CTAS, settings_min_channels(settings));

    /* A fault is injected only if the communicator has its rank, and another rank to notice it. */
    if (settings->fault_rank >= init->config.ranks || init->config.ranks == 1)
        settings->fault = FAULT_NONE;
    return MUSTER_OK;
}

static nccl_result connect_engine(struct group_job *job)
{
    return comm_state_connect(job->comms[0], job->call);
}

/* The job must have its call, its parent, its begin, its rank and its number of ranks. */
static nccl_result open_comm(struct init_job *init, const nccl_config *config, nccl_comm **comm)
{
    struct group_job *job = &init->job;
    struct comm_options options = {.blocking = true};
    muster_error error;
    if (job->comms[1])
        options = job->comms[1]->options;
    TRY_NCCL(last_error_from_status(read_options(config, &options, &error), job->call, &error));
    TRY_NCCL(last_error_from_status(read_settings(init, options, &error), job->call, &error));
    TRY_NCCL(comm_state_create(comm, init->config.device, options, job->call));
    init->config.size = sizeof init->config;
    job->comms[0] = *comm;
    job->end = job->end ? job->end : connect_engine;
    job->may_run_async = !options.blocking && (!job->comms[1] || !job->comms[1]->options.blocking);
    return group_add_job(job, sizeof *init);
}

/* ---- From an id */

static muster_status make_id(nccl_id *id, bool uses_comm_id, muster_error *error)
{
    _Static_assert(sizeof(nccl_id) == sizeof(muster_id), "one travels as the other");
    struct local_settings local;
    TRY(process_settings_load(error));
    if (!id || !uses_comm_id || !parse_environment("NCCL_COMM_ID"))
        return muster_id_create((muster_id *)id, error);
    TRY(process_settings_local(&local, error));
    return comm_control_named_id(&local, (muster_id *)id, error);
}

nccl_result ncclGetUniqueId(nccl_id *id)
{
    muster_error error;
    return last_error_from_status(make_id(id, true, &error), __func__, &error);
}
ALSO_FOR_PROFILERS(ncclGetUniqueId);

static nccl_result begin_from_id(struct group_job *job)
{
    const struct init_job *init = (struct init_job *)job;
    muster_comm *engine = NULL;
    muster_error error;
    const muster_status status = comm_create_with_settings(
        NULL, &init->settings, &init->local, &engine, &init->id, &init->config, &error);
    TRY_NCCL(comm_state_fail(job->comms[0], last_error_from_status(status, job->call, &error)));
    comm_state_set_engine(job->comms[0], engine);
    return NCCL_SUCCESS;
}

static void fail_jobs_with_same_id(const struct group_job *failed, const struct group_job *round)
{
    const muster_id *id = &((const struct init_job *)failed)->id;
    for (const struct group_job *other = round; other; other = other->next)
        if (other->result == NCCL_SUCCESS && other->fail_others == fail_jobs_with_same_id &&
            memcmp(&((const struct init_job *)other)->id, id, sizeof *id) == 0)
            comm_control_fail(other->comms[0]->engine, MUSTER_PEER, ncclGetLastError(NULL));
}

/* `device` is NULL for the thread's current device. */
static nccl_result init_rank(nccl_comm **comm, int rank, int ranks, const nccl_id *id,
                             const int *device, const nccl_config *config, const char *call)
{
    struct init_job init = {
        .job = {call, .begin = begin_from_id, .fail_others = fail_jobs_with_same_id},
        .config = {.rank = rank, .ranks = ranks}};
    muster_error error;
    if (!comm || !id)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", call);
    *comm = NULL;
    if (rank < 0 || rank >= ranks)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: there is no rank %d among %d", call, rank,
                         ranks);
    TRY_NCCL(
        last_error_from_status(process_settings_device(&init.config.device, &error), call, &error));
    if (init.config.device == MUSTER_HOST && rank == 0)
        log_line(process_settings_log(), LOG_WARN,
                 "MUSTER_DEVICE=cpu: all buffers must be in host memory");
    if (init.config.device != MUSTER_HOST && device)
        init.config.device = *device;
    memcpy(&init.id, id, sizeof *id);
    return open_comm(&init, config, comm);
}

nccl_result ncclCommInitRank(nccl_comm **comm, int ranks, nccl_id id, int rank)
{
    return init_rank(comm, rank, ranks, &id, NULL, NULL, __func__);
}
ALSO_FOR_PROFILERS(ncclCommInitRank);

nccl_result ncclCommInitRankConfig(nccl_comm **comm, int ranks, nccl_id id, int rank,
                                   nccl_config *config)
{
    return init_rank(comm, rank, ranks, &id, NULL, config, __func__);
}
ALSO_FOR_PROFILERS(ncclCommInitRankConfig);

/* One bootstrap root serves the most ranks that Muster takes. The other ids cost nothing. */
nccl_result ncclCommInitRankScalable(nccl_comm **comm, int ranks, int rank, int id_count,
                                     nccl_id *ids, nccl_config *config)
{
    if (id_count < 1)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s needs an id", __func__);
    return init_rank(comm, rank, ranks, ids, NULL, config, __func__);
}
ALSO_FOR_PROFILERS(ncclCommInitRankScalable);

nccl_result ncclCommInitAll(nccl_comm **comms, int count, const int *devices)
{
    if (!comms || count < 1)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s needs room for at least one rank", __func__);
    for (int rank = 0; rank < count; rank++)
        if (devices && devices[rank] < 0)
            return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: there is no GPU %d", __func__,
                             devices[rank]);
    nccl_id id;
    muster_error error;
    TRY_NCCL(last_error_from_status(make_id(&id, false, &error), __func__, &error));
    nccl_result result = ncclGroupStart();
    int rank = 0;
    for (; rank < count && result == NCCL_SUCCESS; rank++)
        result = init_rank(&comms[rank], rank, count, &id, devices ? &devices[rank] : &rank, NULL,
                           __func__);
    for (int begun = 0; begun < rank - 1 && result != NCCL_SUCCESS; begun++)
        comm_state_interrupt(comms[begun], __func__);
    return group_leave(result);
}
ALSO_FOR_PROFILERS(ncclCommInitAll);

/* ---- From a parent */

static nccl_result begin_split(struct group_job *job)
{
    const struct init_job *init = (struct init_job *)job;
    nccl_comm *child = job->comms[0], *parent = job->comms[1];
    muster_comm *engine = NULL;
    TRY_NCCL(comm_state_fail(child, comm_state_check_open(parent, job->call)));
    const muster_status status =
        comm_create_split(parent->engine, init->color == NCCL_NO_COLOR ? NULL : &init->color,
                          init->key, &init->settings, &engine);
    TRY_NCCL(comm_state_fail(child, comm_state_result(parent, status, job->call)));
    comm_state_set_engine(child, engine);
    return NCCL_SUCCESS;
}

static nccl_result end_split_without_color(struct group_job *job)
{
    nccl_comm *child = job->comms[0];
    const nccl_result result =
        comm_state_fail(child, comm_state_result(child, muster_comm_end(child->engine), job->call));
    comm_state_close(child, STAGE_CLOSED);
    return result;
}

static nccl_result set_parent(struct init_job *init, nccl_comm *parent, nccl_comm **child)
{
    const char *call = init->job.call;
    if (!child)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", call);
    *child = NULL;
    TRY_NCCL(comm_state_rank_and_size(parent, &init->config.rank, &init->config.ranks, call));
    init->job.comms[1] = parent;
    init->config.device = parent->device;
    return NCCL_SUCCESS;
}

/* A rank without a colour has an empty child for as long as the split lasts. */
nccl_result ncclCommSplit(nccl_comm *comm, int color, int key, nccl_comm **child,
                          nccl_config *config)
{
    struct init_job init = {.job = {__func__, .begin = begin_split}, .color = color, .key = key};
    TRY_NCCL(set_parent(&init, comm, child));
    if (color >= 0)
        return open_comm(&init, config, child);
    if (color != NCCL_NO_COLOR)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: the colour %d is negative", __func__, color);
    init.job.end = end_split_without_color;
    return open_comm(&init, config, &(nccl_comm *){NULL});
}
ALSO_FOR_PROFILERS(ncclCommSplit);

static nccl_result begin_shrink(struct group_job *job)
{
    struct init_job *init = (struct init_job *)job;
    nccl_comm *child = job->comms[0], *parent = job->comms[1];
    muster_error error = {"the communicator is destroyed"};
    const muster_status status =
        parent->engine ? comm_control_shrink_id(parent->engine, init->first, &init->id, &error)
                       : MUSTER_INVALID;
    TRY_NCCL(comm_state_fail(child, last_error_from_status(status, job->call, &error)));
    return begin_from_id(job);
}

static muster_status exclude_ranks(struct init_job *init, const int *excluded, int count,
                                   muster_error *error)
{
    muster_config *config = &init->config;
    const int rank = config->rank, ranks = config->ranks;
    bool gone[ranks];
    memset(gone, false, sizeof gone);
    if (!excluded || count < 1)
        return FAIL(error, MUSTER_INVALID, "no rank is excluded");
    for (const int *other = excluded; other < excluded + count; other++) {
        if (*other < 0 || *other >= ranks || *other == rank || gone[*other])
            return FAIL(error, MUSTER_INVALID, "rank %d of %d cannot exclude %d%s", rank, ranks,
                        *other, *other >= 0 && *other < ranks && gone[*other] ? " twice" : "");
        gone[*other] = true;
        config->rank -= *other < rank;
        config->ranks--;
    }
    while (gone[init->first])
        init->first++;
    return MUSTER_OK;
}

nccl_result ncclCommShrink(nccl_comm *comm, int *excluded, int excluded_count, nccl_comm **child,
                           nccl_config *config, int flags)
{
    struct init_job init = {
        .job = {__func__, .begin = begin_shrink, .fail_others = fail_jobs_with_same_id}};
    muster_error error;
    TRY_NCCL(set_parent(&init, comm, child));
    if (flags & ~NCCL_SHRINK_ABORTS)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: the flags %#x are unknown", __func__, flags);
    TRY_NCCL(last_error_from_status(exclude_ranks(&init, excluded, excluded_count, &error),
                                    __func__, &error));
    if (flags & NCCL_SHRINK_ABORTS)
        comm_state_interrupt(comm, __func__);
    return open_comm(&init, config, child);
}
ALSO_FOR_PROFILERS(ncclCommShrink);
