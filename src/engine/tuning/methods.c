/* Listing the methods that a job may use, each with its price. */
#include "engine/tuning/methods.h"

#include "engine/tuning/net_cost.h"

uint32_t methods_largest_slice(const struct methods *methods, int way, int slots_at_once)
{
    const uint32_t step_bytes = methods->model.ways[way].step_bytes;
    if (way >= WAY_DIRECT)
        return step_bytes;
    if (way == PROTOCOL_SIMPLE && methods->model.asked_slot_bytes)
        return methods->sizes.slot_bytes[way];
    const uint64_t share = step_bytes / size_max(slots_at_once, 1);
    const uint64_t slice = size_max(share / SLICE_ALIGNMENT, 1) * SLICE_ALIGNMENT;
    return size_min(slice, methods->sizes.slot_bytes[way]);
}

/* Besides the links' rate, slots set a limit: a channel sends one slice per peer and hop. */
double methods_us_per_byte(const struct methods *methods, int way, const struct algo_cost *effort)
{
    const struct link_model *model = &methods->model;
    const double gbps = model->ways[way].gbps * (effort->peers > 1 ? model->fan_out : 1);
    if (gbps == 0)
        return __builtin_inf();
    const double passes = effort->passes * (1 + model->ways[way].pass_surcharge);
    const double streaming = (effort->traffic / gbps + passes / model->local_gbps) / 1e3;
    if (way >= WAY_DIRECT)
        return streaming;
    const uint64_t per_hop = size_max(effort->peers, 1) * model->channels *
                             methods_largest_slice(methods, way, effort->peers);
    const double stepping = effort->traffic * model->ways[way].hop_us / (double)per_hop;
    return streaming > stepping ? streaming : stepping;
}

static bool is_long_form(const struct algorithm *algorithm)
{
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        if (algorithms[i]->pipelined_variant == algorithm)
            return true;
    return false;
}

/* A list for all collectives is meant for all_reduce, and binds another only if that can obey. */
static bool list_binds(const struct selection *families, enum operation operation,
                       const struct layout *layout)
{
    bool binds = operation == OPERATION_ALL_REDUCE || families->own_list[operation];
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        binds |= algorithms[i]->operation == operation && algorithms[i]->applies(layout) &&
                 selection_allows(families, operation, algorithms[i]->family);
    return binds;
}

static void price_on_one_island(struct method *method, const struct methods *methods,
                                const struct layout *layout)
{
    const int way = method->way;
    struct algo_cost effort = algorithms[method->algorithm]->cost(layout);
    if (layout->ranks == 1) /* it only copies, which some ways do faster than others */
        effort.traffic = effort.hops = 1;
    const double hops = effort.pipelined ? (effort.hops + 1) / 2.0 : effort.hops;
    const int halves = method->pipelined_variant != method->algorithm ? 2 : 1;
    method->latency_us = hops * methods->model.ways[way].hop_us;
    method->us_per_byte = methods_us_per_byte(methods, way, &effort);
    method->least_slice = methods->model.ways[way].least_slice;
    method->largest_slice = methods_largest_slice(methods, way, effort.peers * halves);

    /* With a root a round has one step, not two; and a thread polls only a few chunks for free. */
    const double rounds = methods->model.ways[way].covered_rounds *
                          (collective_has_root(algorithms[method->algorithm]->operation) ? 2.5 : 1);
    method->covered_bytes = rounds * methods->sizes.channels * method->largest_slice *
                            (double)size_min(effort.chunks, 3);
    if (algorithms[method->algorithm]->family == ALGORITHM_ONE_SHOT &&
        layout->ranks <= ONE_SHOT_RANKS)
        method->exchange_bytes = (uint64_t)methods->model.ways[way].exchange_slice *
                                 methods->sizes.channels * effort.chunks;
}

static struct method priced(const struct methods *methods, const struct layout *layout, int index,
                            int way)
{
    struct method method = {.algorithm = index, .pipelined_variant = index, .way = way};
    for (int i = 0; i < ALGORITHM_COUNT && way == PROTOCOL_SIMPLE; i++)
        if (algorithms[i] == algorithms[index]->pipelined_variant)
            method.pipelined_variant = i;
    (layout->islands > 1 ? net_cost_price : price_on_one_island)(&method, methods, layout);
    return method;
}

static bool can_run(const struct link_model *model, const struct layout *layout,
                    const struct algorithm *algorithm, int way)
{
    const bool suits = algorithm->family == ALGORITHM_NVLS ? way == WAY_MULTICAST
                       : algorithm->zero_copy              ? way == WAY_DIRECT
                                                           : way < WAY_DIRECT;
    return suits && model->ways[way].gbps > 0 && (layout->islands == 1 || model->net.gbps[way] > 0);
}

static bool is_allowed(const struct methods *methods, const struct algorithm *algorithm, int way)
{
    const enum operation operation = algorithm->operation;
    if (way == WAY_MULTICAST && methods->model.in_host_memory &&
        !selection_names(&methods->algorithms, operation, ALGORITHM_NVLS))
        return false;
    return selection_allows(&methods->algorithms, operation, algorithm->family) &&
           (way == WAY_LL128 ? selection_names : selection_allows)(&methods->protocols, operation,
                                                                   protocol_of_way(way));
}

static void list_methods(struct methods *methods, const struct layout *layout,
                         enum operation operation)
{
    struct method *list = methods->allowed[operation];
    struct method stand_in = {.us_per_byte = __builtin_inf()};
    int *count = &methods->counts[operation];
    unsigned ways = 0;
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const struct algorithm *algorithm = algorithms[i];
        if (algorithm->operation != operation || !algorithm->applies(layout) ||
            is_long_form(algorithm))
            continue;
        methods->as_messages[operation] = false;
        for (int way = 0; way < WAY_COUNT; way++) {
            if (!can_run(&methods->model, layout, algorithm, way))
                continue;
            const struct method method = priced(methods, layout, i, way);
            if (is_allowed(methods, algorithm, way)) {
                list[(*count)++] = method;
                ways |= 1U << way;
            } else if (way == PROTOCOL_SIMPLE && method.us_per_byte < stand_in.us_per_byte) {
                stand_in = method;
            }
        }
    }
    stand_in.stands_in = true;
    if (ways >> WAY_DIRECT && !(ways >> PROTOCOL_SIMPLE & 1))
        list[(*count)++] = stand_in;
}

void methods_rank(struct methods *methods, const struct link_model *model,
                  const struct layout *layout, const struct settings *settings)
{
    *methods = (struct methods){*model,
                                model_geometry(model, layout),
                                layout->ranks,
                                settings->algorithms,
                                settings->protocols,
                                .multicast = model->in_host_memory && layout->islands == 1};
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++) {
        if (!list_binds(&settings->algorithms, operation, layout))
            methods->algorithms.banned[operation] = methods->algorithms.named[operation] = 0;
        methods->as_messages[operation] = true;
        list_methods(methods, layout, operation);
    }
    methods_price_messages(methods);
}

bool methods_want_multicast(const struct methods *methods)
{
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++)
        for (int i = 0; i < methods->counts[operation]; i++)
            if (methods->allowed[operation][i].way == WAY_MULTICAST)
                return true;
    return false;
}
