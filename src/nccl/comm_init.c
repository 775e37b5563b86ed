/* The calls that make communicators: from an id, by a split, and by shrinking. */
#include <string.h>

#include "common/error.h"
#include "common/exec/plan.h"
#include "common/parse.h"
#include "engine/api/internal.h"
#include "nccl/api.h"
#include "nccl/at_exit.h"
#include "nccl/group.h"

/* Fewer than the benchmarks take, since a job has kernels and communicators to run beside these. */
enum { USUAL_MOST_CTAS = 32 };

/* Its first communicator is the new one, and its second any parent. */
struct opening {
    struct errand errand;
    muster_id id;
    muster_config config;
    struct settings settings;
    struct local_settings local;
    int color, key; /* of a split */
    int first;      /* of a shrink, among the parent's ranks */
};

static muster_status read_wishes(const nccl_config *config, struct wishes *wishes,
                                 muster_error *error)
{
    if (!config)
        return MUSTER_OK;
    if (config->magic != NCCL_CONFIG_MAGIC || config->size < offsetof(nccl_config, cluster_size))
        return FAIL(error, MUSTER_INVALID, "the configuration lacks NCCL_CONFIG_INITIALIZER");
    if (config->blocking != NCCL_UNSET && config->blocking != 0 && config->blocking != 1)
        return FAIL(error, MUSTER_INVALID, "blocking must be 0 or 1, not %d", config->blocking);
    *wishes = (struct wishes){.blocking = config->blocking != 0};
    if (config->size < sizeof *config)
        return MUSTER_OK;
    const int least = config->min_ctas == NCCL_UNSET ? 1 : config->min_ctas;
    const int most = config->max_ctas == NCCL_UNSET ? INT_MAX : config->max_ctas;
    if (least < 1 || most < least)
        return FAIL(error, MUSTER_INVALID, "minCTAs and maxCTAs must be above 0, and in order");
    wishes->min_ctas = config->min_ctas == NCCL_UNSET ? 0 : least;
    wishes->max_ctas = config->max_ctas == NCCL_UNSET ? 0 : most;
    return MUSTER_OK;
}

/* As in NCCL, the environment wins over the program. */
static muster_status read_settings(struct opening *opening, struct wishes wishes,
                                   muster_error *error)
{
    struct settings *settings = &opening->settings;
    TRY(process_ready(error));
    TRY(settings_read(settings, PLAN_MAX_RANKS, error));
    TRY(process_local_settings(&opening->local, error));
    TRY(process_timeout(&opening->config.timeout_seconds, error));
    settings->shrinkable = opening->local.root_anywhere = true;
    settings->min_ctas = settings->min_ctas ? settings->min_ctas : wishes.min_ctas;
    settings->max_ctas = settings->max_ctas ? settings->max_ctas : wishes.max_ctas;
    if (settings_max_channels(settings) == 0)
        settings->max_ctas = (int)size_max(USUAL_MOST_CTAS, settings_min_channels(settings));

    /* A drill is for the communicators that have its rank, and another to notice it. */
    if (settings->fault_rank >= opening->config.ranks || opening->config.ranks == 1)
        settings->fault = FAULT_NONE;
    return MUSTER_OK;
}

static nccl_result connect_engine(struct errand *errand)
{
    TRY_NCCL(handle_connect(errand->comms[0], errand->call));
    retirement_prepare();
    return NCCL_SUCCESS;
}

/* The opening has its call, its parent, its begin and the place of its rank. */
static nccl_result open_comm(struct opening *opening, const nccl_config *config, nccl_comm **comm)
{
    struct errand *errand = &opening->errand;
    struct wishes wishes = {.blocking = true};
    muster_error error;
    if (errand->comms[1])
        wishes = errand->comms[1]->wishes;
    TRY_NCCL(process_explain(read_wishes(config, &wishes, &error), errand->call, &error));
    TRY_NCCL(process_explain(read_settings(opening, wishes, &error), errand->call, &error));
    TRY_NCCL(handle_create(comm, opening->config.device, wishes, errand->call));
    opening->config.size = sizeof opening->config;
    errand->comms[0] = *comm;
    errand->end = errand->end ? errand->end : connect_engine;
    errand->may_run_behind =
        !wishes.blocking && (!errand->comms[1] || !errand->comms[1]->wishes.blocking);
    return group_add_errand(errand, sizeof *opening);
}

/* ---- From an id */

static muster_status make_id(nccl_id *id, bool heeds_comm_id, muster_error *error)
{
    _Static_assert(sizeof(nccl_id) == sizeof(muster_id), "one travels as the other");
    struct local_settings local;
    TRY(process_ready(error));
    if (!id || !heeds_comm_id || !parse_environment("NCCL_COMM_ID"))
        return muster_id_create((muster_id *)id, error);
    TRY(process_local_settings(&local, error));
    return extras_name_id(&local, (muster_id *)id, error);
}

nccl_result ncclGetUniqueId(nccl_id *id)
{
    muster_error error;
    return process_explain(make_id(id, true, &error), __func__, &error);
}
ALSO_FOR_PROFILERS(ncclGetUniqueId);

static nccl_result begin_from_id(struct errand *errand)
{
    const struct opening *opening = (struct opening *)errand;
    muster_comm *engine = NULL;
    muster_error error;
    const muster_status status = extras_begin(&engine, &opening->id, &opening->config,
                                              &opening->settings, &opening->local, &error);
    TRY_NCCL(handle_fail(errand->comms[0], process_explain(status, errand->call, &error)));
    handle_adopt(errand->comms[0], engine);
    return NCCL_SUCCESS;
}

static void abort_siblings(const struct errand *failed, const struct errand *round)
{
    const muster_id *id = &((const struct opening *)failed)->id;
    for (const struct errand *other = round; other; other = other->next)
        if (other->result == NCCL_SUCCESS && other->release_others == abort_siblings &&
            memcmp(&((const struct opening *)other)->id, id, sizeof *id) == 0)
            extras_fail(other->comms[0]->engine, ncclGetLastError(NULL));
}

/* `device` is NULL for the thread's own. */
static nccl_result init(nccl_comm **comm, int rank, int ranks, const nccl_id *id, const int *device,
                        const nccl_config *config, const char *call)
{
    struct opening opening = {
        .errand = {call, .begin = begin_from_id, .release_others = abort_siblings},
        .config = {.rank = rank, .ranks = ranks}};
    muster_error error;
    if (!comm || !id)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL", call);
    *comm = NULL;
    if (rank < 0 || rank >= ranks)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: there is no rank %d among %d", call, rank, ranks);
    TRY_NCCL(process_explain(process_device(&opening.config.device, &error), call, &error));
    if (opening.config.device == MUSTER_HOST && rank == 0)
        log_line(process_log(), LOG_WARN, "MUSTER_DEVICE=cpu: all buffers must be in host memory");
    if (opening.config.device != MUSTER_HOST && device)
        opening.config.device = *device;
    memcpy(&opening.id, id, sizeof *id);
    return open_comm(&opening, config, comm);
}

nccl_result ncclCommInitRank(nccl_comm **comm, int ranks, nccl_id id, int rank)
{
    return init(comm, rank, ranks, &id, NULL, NULL, __func__);
}
ALSO_FOR_PROFILERS(ncclCommInitRank);

nccl_result ncclCommInitRankConfig(nccl_comm **comm, int ranks, nccl_id id, int rank,
                                   nccl_config *config)
{
    return init(comm, rank, ranks, &id, NULL, config, __func__);
}
ALSO_FOR_PROFILERS(ncclCommInitRankConfig);

/* One hub serves the most ranks that Muster takes. The other ids cost nothing. */
nccl_result ncclCommInitRankScalable(nccl_comm **comm, int ranks, int rank, int id_count,
                                     nccl_id *ids, nccl_config *config)
{
    if (id_count < 1)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s needs an id", __func__);
    return init(comm, rank, ranks, ids, NULL, config, __func__);
}
ALSO_FOR_PROFILERS(ncclCommInitRankScalable);

nccl_result ncclCommInitAll(nccl_comm **comms, int count, const int *devices)
{
    if (!comms || count < 1)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s needs room for at least one rank", __func__);
    for (int rank = 0; rank < count; rank++)
        if (devices && devices[rank] < 0)
            return REFUSE(NCCL_INVALID_ARGUMENT, "%s: there is no GPU %d", __func__, devices[rank]);
    nccl_id id;
    muster_error error;
    TRY_NCCL(process_explain(make_id(&id, false, &error), __func__, &error));
    nccl_result result = ncclGroupStart();
    int rank = 0;
    for (; rank < count && result == NCCL_SUCCESS; rank++)
        result =
            init(&comms[rank], rank, count, &id, devices ? &devices[rank] : &rank, NULL, __func__);
    for (int begun = 0; begun < rank - 1 && result != NCCL_SUCCESS; begun++)
        handle_interrupt(comms[begun], __func__);
    return group_leave(result);
}
ALSO_FOR_PROFILERS(ncclCommInitAll);

/* ---- From a parent */

static nccl_result begin_split(struct errand *errand)
{
    const struct opening *opening = (struct opening *)errand;
    nccl_comm *child = errand->comms[0], *parent = errand->comms[1];
    muster_comm *engine = NULL;
    TRY_NCCL(handle_fail(child, handle_usable(parent, errand->call)));
    const muster_status status = extras_split_begin(parent->engine, opening->color, opening->key,
                                                    &opening->settings, &engine);
    TRY_NCCL(handle_fail(child, handle_explain(parent, status, errand->call)));
    handle_adopt(child, engine);
    return NCCL_SUCCESS;
}

static nccl_result connect_and_close(struct errand *errand)
{
    const nccl_result result = handle_connect(errand->comms[0], errand->call);
    handle_close(errand->comms[0], STAGE_CLOSED);
    return result;
}

static nccl_result descend(struct opening *opening, nccl_comm *parent, nccl_comm **child)
{
    const char *call = opening->errand.call;
    if (!child)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL", call);
    *child = NULL;
    TRY_NCCL(handle_place(parent, &opening->config.rank, &opening->config.ranks, call));
    opening->errand.comms[1] = parent;
    opening->config.device = parent->device;
    return NCCL_SUCCESS;
}

/* The groups connect in step, so a rank without a colour makes one of its own, and closes it. */
nccl_result ncclCommSplit(nccl_comm *comm, int color, int key, nccl_comm **child,
                          nccl_config *config)
{
    struct opening opening = {
        .errand = {__func__, .begin = begin_split}, .color = color, .key = key};
    TRY_NCCL(descend(&opening, comm, child));
    if (color >= 0)
        return open_comm(&opening, config, child);
    if (color != NCCL_NO_COLOR)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: the colour %d is negative", __func__, color);
    opening.color = -1 - opening.config.rank;
    opening.errand.end = connect_and_close;
    return open_comm(&opening, config, &(nccl_comm *){NULL});
}
ALSO_FOR_PROFILERS(ncclCommSplit);

static nccl_result begin_shrink(struct errand *errand)
{
    struct opening *opening = (struct opening *)errand;
    nccl_comm *child = errand->comms[0], *parent = errand->comms[1];
    muster_error error = {"the communicator is destroyed"};
    const muster_status status =
        parent->engine ? extras_successor_id(parent->engine, opening->first, &opening->id, &error)
                       : MUSTER_INVALID;
    TRY_NCCL(handle_fail(child, process_explain(status, errand->call, &error)));
    return begin_from_id(errand);
}

static muster_status close_ranks(struct opening *opening, const int *excluded, int count,
                                 muster_error *error)
{
    muster_config *config = &opening->config;
    const int rank = config->rank, ranks = config->ranks;
    bool gone[PLAN_MAX_RANKS] = {0};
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
    while (gone[opening->first])
        opening->first++;
    return MUSTER_OK;
}

nccl_result ncclCommShrink(nccl_comm *comm, int *excluded, int excluded_count, nccl_comm **child,
                           nccl_config *config, int flags)
{
    struct opening opening = {
        .errand = {__func__, .begin = begin_shrink, .release_others = abort_siblings}};
    muster_error error;
    TRY_NCCL(descend(&opening, comm, child));
    if (flags & ~NCCL_SHRINK_ABORTS)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: the flags %#x are unknown", __func__, flags);
    TRY_NCCL(
        process_explain(close_ranks(&opening, excluded, excluded_count, &error), __func__, &error));
    if (flags & NCCL_SHRINK_ABORTS)
        handle_interrupt(comm, __func__);
    return open_comm(&opening, config, child);
}
ALSO_FOR_PROFILERS(ncclCommShrink);
