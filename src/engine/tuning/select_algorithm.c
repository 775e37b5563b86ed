/* Choosing the algorithm of a collective: the lowest latency + bytes / bandwidth wins. */
#include "engine/tuning/select_algorithm.h"

#include "common/error.h"

static const char *const names[ALGORITHM_FAMILIES][DATA_PATH_COUNT] = {
    [ALGORITHM_ONE_SHOT] = {"one-shot/LL", "one-shot/Simple", "one-shot/LL128",
                            "one-shot/zero-copy"},
    [ALGORITHM_TWO_SHOT] = {"two-shot/LL", "two-shot/Simple", "two-shot/LL128",
                            "two-shot/zero-copy"},
    [ALGORITHM_RING] = {"ring/LL", "ring/Simple", "ring/LL128"},
    [ALGORITHM_TREE] = {"tree/LL", "tree/Simple", "tree/LL128"},
    [ALGORITHM_HIERARCHICAL] = {"hierarchical/LL", "hierarchical/Simple"},
    [ALGORITHM_NVLS] = {[DATA_PATH_MULTICAST] = "NVLS/zero-copy"},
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
    return (struct sliced_plan){
        *plan, collective_buffers(work->operation).is_sharded ? part : methods_align(part), 0};
}

static struct sliced_plan sliced_plan_for(const struct methods *methods,
                                          const struct method *method, const struct work *work)
{
    struct sliced_plan sliced = chunked_plan(methods, method->algorithm, work);
    if (sliced.chunk_bytes > (uint64_t)work->channels * method->max_slice)
        sliced = chunked_plan(methods, method->pipelined_variant, work);
    sliced.slice_bytes = methods_slice(sliced.chunk_bytes, work->channels, method->max_slice);
    return sliced;
}

/* `paths` has a bit for each data path that may be used, and bit DATA_PATH_COUNT for a fallback. */
static const struct method *fastest(const struct methods *methods, const struct work *work,
                                    unsigned paths)
{
    const struct method *best = NULL;
    double least = __builtin_inf();
    for (int i = methods->starts[work->operation]; i < methods->starts[work->operation + 1]; i++) {
        const struct method *method = &methods->allowed[i];
        const double us = methods_time_us(method, work->bytes);
        if (paths >> (method->is_fallback ? DATA_PATH_COUNT : method->data_path) & 1 &&
            us < least) {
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

const struct method *select_algorithm_fastest(const struct methods *methods, bool windows,
                                              const struct work *work)
{
    const int paths = !windows                                      ? DATA_PATH_ZERO_COPY
                      : methods->multicast && switch_supports(work) ? DATA_PATH_COUNT
                                                                    : DATA_PATH_MULTICAST;
    return fastest(methods, work, (1U << paths) - 1);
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
    for (int protocol = 0; protocol < BASIC_PROTOCOLS; protocol++)
        if (selection_allows(&methods->protocols, operation, protocol) &&
            methods_time_us(&methods->direct_alltoall[protocol], work->bytes) <=
                methods_time_us(planned, work->bytes))
            return true;
    return false;
}

muster_status select_algorithm_explain_none(const struct methods *methods, bool windows,
                                            const struct work *work, muster_error *error)
{
    const enum operation operation = work->operation;
    const char *name = operation_names[operation];
    const struct selection *protocols = &methods->protocols;
    const bool nvls = selection_names(&methods->algorithms, operation, ALGORITHM_NVLS);
    if (!selection_allows(protocols, operation, PROTOCOL_LL) &&
        !selection_allows(protocols, operation, PROTOCOL_SIMPLE) &&
        selection_allows(protocols, operation, PROTOCOL_LL128) && !methods->model.ll128_slot_bytes)
        return FAIL(error, MUSTER_INVALID,
                    "NCCL_PROTO leaves %s only LL128, which can corrupt data unless every link is "
                    "NVLink",
                    name);
    if (nvls && !methods->multicast)
        return FAIL(
            error, MUSTER_INVALID,
            "NCCL_ALGO leaves %s only NVLS, which this job lacks: it needs Hopper or later "
            "GPUs, one for each rank, and all on the same NVSwitches, with no network between",
            name);
    if (nvls && !windows)
        return FAIL(error, MUSTER_INVALID,
                    "NCCL_ALGO leaves %s only NVLS, which needs registered buffers", name);
    if (nvls && !switch_supports(work))
        return FAIL(error, MUSTER_INVALID, "NCCL_ALGO leaves %s only NVLS, which has no %s of %s",
                    name, op_names[work->op], type_names[work->type]);
    return FAIL(
        error, MUSTER_INVALID,
        "NCCL_ALGO and NCCL_PROTO leave %s no method that Muster has for these %d ranks and "
        "their links",
        name, methods->ranks);
}

struct method_names select_algorithm(const struct methods *methods, bool windows, struct work *work)
{
    if (select_algorithm_uses_sends(methods, work))
        return (struct method_names){"send", "send", "send"};
    const struct method *best = select_algorithm_fastest(methods, windows, work);
    if (!best)
        return (struct method_names){0};
    const char *name = select_algorithm_name(best);
    work->protocol = methods_protocol(best->data_path);
    work->channels =
        methods_channels(best->max_channels,
                         chunked_plan(methods, best->algorithm, work).chunk_bytes, best->min_slice);
    work->sliced = sliced_plan_for(methods, best, work);
    if (best->data_path < DATA_PATH_ZERO_COPY)
        return (struct method_names){name, name, name};
    const struct method *staged =
        fastest(methods, work, 1U << PROTOCOL_SIMPLE | 1U << DATA_PATH_COUNT);
    work->staged = sliced_plan_for(methods, staged, work);

    /* Without a switch, an NVLS plan runs its unicast plan. Host memory only emulates NVLS. */
    const bool needs_switch =
        best->data_path == DATA_PATH_MULTICAST && !methods->model.in_host_memory;
    const int unicast =
        work->operation == OPERATION_ALL_REDUCE ? ALGORITHM_TWO_SHOT : ALGORITHM_ONE_SHOT;
    return (struct method_names){select_algorithm_name(staged),
                                 needs_switch ? names[unicast][DATA_PATH_ZERO_COPY] : name, name};
}
