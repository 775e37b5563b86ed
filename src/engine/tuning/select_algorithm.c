/* Choosing the algorithm of a collective: the lowest latency + bytes / bandwidth wins. */
#include "engine/tuning/select_algorithm.h"

#include "common/error.h"
#include "engine/tuning/select_p2p.h"

static const char *const names[ALGORITHM_FAMILIES][DATA_PATH_COUNT] = {
    [ALGORITHM_ONE_SHOT] = {"one-shot/LL", "one-shot/Simple", "one-shot/LL128",
                            "one-shot/zero-copy"},
    [ALGORITHM_TWO_SHOT] = {"two-shot/LL", "two-shot/Simple", "two-shot/LL128",
                            "two-shot/zero-copy"},
    [ALGORITHM_RING] = {"ring/LL", "ring/Simple", "ring/LL128"},
    [ALGORITHM_TREE] = {"tree/LL", "tree/Simple", "tree/LL128"},
    [ALGORITHM_HIERARCHICAL] =
        {"hierarchical/LL",
         "hierarchical/Simple", [DATA_PATH_ZERO_COPY] = "hierarchical/zero-copy"},
    [ALGORITHM_NVLS] = {[DATA_PATH_MULTICAST] = "NVLS/zero-copy", "NVLS/Simple"},
    [ALGORITHM_NVLS_TREE] = {[DATA_PATH_MULTICAST] = "NVLSTree/zero-copy", "NVLSTree/Simple"},
    [ALGORITHM_RAIL_RINGS] = {"rail-rings/LL", "rail-rings/Simple"},
};

const char *select_algorithm_name(const struct method *method)
{
    return names[algorithms[method->algorithm]->family][method->data_path];
}

/* The slices are left for later. */
static struct sliced_plan chunked_plan(const struct methods *methods, int algorithm,
                                       const struct work *work)
{
    const struct plan *plan = &methods->plans[algorithm][work->root];
    const uint64_t part = size_divide_up(work->bytes, plan->chunks);
    return (struct sliced_plan){*plan, .chunk_bytes = collective_buffers(work->operation).is_sharded
                                                          ? part
                                                          : methods_align(part)};
}

static uint32_t channels_for(const struct methods *methods, const struct method *method,
                             const struct work *work)
{
    return methods_channels(method->max_channels,
                            chunked_plan(methods, method->algorithm, work).chunk_bytes,
                            method->min_slice);
}

static struct sliced_plan sliced_plan_for(const struct methods *methods,
                                          const struct method *method, const struct work *work,
                                          uint32_t channels)
{
    struct sliced_plan sliced = chunked_plan(methods, method->algorithm, work);
    if (sliced.chunk_bytes > (uint64_t)channels * method->max_slice)
        sliced = chunked_plan(methods, method->pipelined_variant, work);
    sliced.slice_bytes = methods_slice(sliced.chunk_bytes, channels, method->max_slice);
    sliced.idle_channels = work->channels - channels;
    return sliced;
}

/*
 * `paths` has a bit for each data path that may be used, and bit DATA_PATH_COUNT for a fallback.
 * `families` has a bit for each family.
 */
static const struct method *fastest(const struct methods *methods, const struct work *work,
                                    unsigned paths, unsigned families)
{
    const struct method *best = NULL;
    double least = __builtin_inf();
    for (int i = methods->starts[work->operation]; i < methods->starts[work->operation + 1]; i++) {
        const struct method *method = &methods->allowed[i];
        /* Zero-copy wins a near tie, since it leaves the application more of the memory's rate. */
        const double us = methods_time_us(method, work->bytes) *
                          (methods_is_zero_copy(method->data_path) ? 0.99 : 1);
        if (paths >> (method->is_fallback ? DATA_PATH_COUNT : method->data_path) & 1 &&
            us < least && families >> algorithms[method->algorithm]->family & 1) {
            best = method;
            least = us;
        }
    }
    return best;
}

static bool switch_supports(const struct work *work)
{
    return !collective_buffers(work->operation).reduces || multicast_reduces(work->type, work->op);
}

static unsigned usable_paths(const struct methods *methods, bool windows, const struct work *work)
{
    const uint64_t shards = collective_buffers(work->operation).is_sharded ? methods->ranks : 1;
    const bool nvls = methods->multicast && switch_supports(work);
    const bool on_buffers = nvls && windows && !methods->windows_unbound &&
                            work->bytes % (shards * MULTICAST_VECTOR) == 0;
    return ((1U << DATA_PATH_ZERO_COPY) - 1) | (windows ? 1U << DATA_PATH_ZERO_COPY : 0) |
           (on_buffers ? 1U << DATA_PATH_MULTICAST : 0) | (nvls ? 1U << DATA_PATH_SCRATCH : 0);
}

/*
 * A rank does not know whether its peers' buffers are in windows. If one is not, a zero-copy plan
 * falls back to Simple, which takes twice as long as LL for a small call. So LL gets a margin.
 */
const struct method *select_algorithm_fastest(const struct methods *methods, bool windows,
                                              const struct work *work)
{
    const struct method *best = fastest(methods, work, usable_paths(methods, windows, work), ~0U);
    if (!best || !methods_is_zero_copy(best->data_path) || methods->model.in_host_memory)
        return best;
    const struct method *staged = fastest(methods, work, usable_paths(methods, false, work), ~0U);
    const bool keeps_ll =
        staged && staged->data_path == PROTOCOL_LL &&
        methods_time_us(staged, work->bytes) < 1.25 * methods_time_us(best, work->bytes);
    return keeps_ll ? staged : best;
}

/* Only an alltoall across islands has both a plan and sends to choose from. */
bool select_algorithm_uses_sends(const struct methods *methods, const struct work *work)
{
    const enum operation operation = work->operation;
    if (operation != OPERATION_ALLTOALL || !methods->model.net.slot_bytes)
        return methods->as_p2p[operation];
    const struct method *planned = select_algorithm_fastest(methods, false, work);
    if (!planned || selection_names(&methods->algorithms, operation, ALGORITHM_HIERARCHICAL))
        return !planned;
    struct p2p_op shard = {.bytes = size_divide_up(work->bytes, methods->ranks),
                           .operation = operation};
    select_p2p(methods, false, &methods->shard_sizes, true, &shard);
    return methods_time_us(&methods->direct_alltoall[shard.protocol], work->bytes) <=
           methods_time_us(planned, work->bytes);
}

muster_status select_algorithm_explain_none(const struct methods *methods, const struct work *work,
                                            muster_error *error)
{
    const enum operation operation = work->operation;
    const char *name = operation_names[operation];
    const struct selection *protocols = &methods->protocols;
    const bool nvls = selection_names_nvls(&methods->algorithms, operation);
    if (!selection_allows(protocols, operation, PROTOCOL_LL) &&
        !selection_allows(protocols, operation, PROTOCOL_SIMPLE) &&
        selection_allows(protocols, operation, PROTOCOL_LL128) && !methods->model.ll128_slot_bytes)
        return FAIL(error, MUSTER_INVALID,
                    "NCCL_PROTO leaves %s only LL128, which can corrupt data unless every link is "
                    "NVLink",
                    name);
    if (nvls && !methods->multicast)
        return FAIL(error, MUSTER_INVALID,
                    "NCCL_ALGO leaves %s only NVLS, which this job lacks: it needs Hopper or later "
                    "GPUs, one for each rank, and in each host two or more on the same NVSwitches",
                    name);
    if (nvls && !switch_supports(work))
        return FAIL(error, MUSTER_INVALID, "NCCL_ALGO leaves %s only NVLS, which has no %s of %s",
                    name, op_names[work->op], type_names[work->type]);
    return FAIL(
        error, MUSTER_INVALID,
        "NCCL_ALGO and NCCL_PROTO leave %s no method that Muster has for these %d ranks and "
        "their links",
        name, methods->ranks);
}

/*
 * Each island decides alone whether its buffers suit a zero-copy plan. So across islands, the
 * staged plan must be of the same family, which sends the same across the network.
 */
static const struct method *staged_for(const struct methods *methods, const struct method *best,
                                       const struct work *work)
{
    const unsigned paths = (usable_paths(methods, false, work) & 1U << DATA_PATH_SCRATCH) |
                           1U << PROTOCOL_SIMPLE | 1U << DATA_PATH_COUNT;
    const bool across = methods->model.net.slot_bytes > 0;
    return fastest(methods, work, paths, across ? 1U << algorithms[best->algorithm]->family : ~0U);
}

/* Bulk loads take longer to start, and their ring leaves NVLS too little of the L1 cache. */
static bool wants_bulk_loads(const struct methods *methods, const struct method *method,
                             const struct work *work)
{
    enum { MIN_CHANNEL_BYTES = MIB };
    return methods->model.bulk_loads &&
           work->bytes >= (uint64_t)work->channels * MIN_CHANNEL_BYTES &&
           (method->data_path == PROTOCOL_SIMPLE || method->data_path == DATA_PATH_ZERO_COPY);
}

struct method_names select_algorithm(const struct methods *methods, bool windows, struct work *work)
{
    if (select_algorithm_uses_sends(methods, work))
        return (struct method_names){"send", "send"};
    const struct method *best = select_algorithm_fastest(methods, windows, work);
    if (!best)
        return (struct method_names){0};
    const struct method *staged =
        methods_is_zero_copy(best->data_path) ? staged_for(methods, best, work) : best;

    /* NVLS on the callers' buffers needs fewer channels than a plan that copies. */
    const uint32_t channels = channels_for(methods, best, work);
    const uint32_t staged_channels =
        best->max_channels != staged->max_channels ? channels_for(methods, staged, work) : channels;
    work->protocol = methods_protocol(best->data_path);
    work->channels = size_max(channels, staged_channels);
    work->bulk_loads = wants_bulk_loads(methods, best, work);
    work->sliced = sliced_plan_for(methods, best, work, channels);
    if (staged != best)
        work->staged = sliced_plan_for(methods, staged, work, staged_channels);
    return (struct method_names){select_algorithm_name(staged), select_algorithm_name(best)};
}
