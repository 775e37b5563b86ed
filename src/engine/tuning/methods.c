/* Listing the methods that a job may use, and estimating the cost of each. */
#include "engine/tuning/methods.h"

#include <math.h>

#include "engine/algorithms/nvls.h"
#include "engine/algorithms/rings.h"
#include "engine/tuning/net_cost.h"

/* Slices start on whole cache lines, except in a message that is too small for that to matter. */
enum { SLICE_ALIGNMENT = 512, SMALL_ALIGNMENT = 16, SMALL_SLICE = 2048 };

uint64_t methods_align(uint64_t bytes)
{
    return bytes < SMALL_SLICE ? size_round_up(bytes, SMALL_ALIGNMENT)
                               : size_round_up(bytes, SLICE_ALIGNMENT);
}

uint32_t methods_channels(uint32_t most, uint64_t bytes, uint32_t min_slice)
{
    return bytes >= (uint64_t)most * min_slice ? most : size_divide_up(bytes, min_slice);
}

/* Equal slices, so that all channels finish together. */
uint32_t methods_slice(uint64_t bytes, uint32_t channels, uint32_t max_slice)
{
    const uint64_t part = size_divide_up(bytes, channels);
    return methods_align(part <= max_slice ? part
                                           : size_divide_up(part, size_divide_up(part, max_slice)));
}

static uint32_t max_slice_of(const struct methods *methods, const struct fifo_sizes *sizes,
                             int path, int slots_at_once)
{
    const uint32_t step_bytes = methods->model.paths[path].step_bytes;
    if (path >= DATA_PATH_ZERO_COPY)
        return path == DATA_PATH_SCRATCH ? methods->scratch_slot_bytes : step_bytes;
    if (path == PROTOCOL_SIMPLE && methods->model.requested_slot_bytes)
        return sizes->slot_bytes[path];
    const uint64_t part = step_bytes / size_max(slots_at_once, 1);
    const uint64_t slice = size_max(part / SLICE_ALIGNMENT, 1) * SLICE_ALIGNMENT;
    return size_min(slice, sizes->slot_bytes[path]);
}

/* The bytes that a rank's SMs read and write for each byte of the buffer. A slot is both. */
static double sm_traffic(int path, const struct algo_cost *cost)
{
    static const double per_link_byte[DATA_PATH_COUNT] = {[PROTOCOL_LL] = 4,
                                                          [PROTOCOL_SIMPLE] = 2,
                                                          [DATA_PATH_LL128] =
                                                              2.0 * LL128_LINE / LL128_LINE_DATA,
                                                          [DATA_PATH_ZERO_COPY] = 1};
    return cost->traffic * per_link_byte[path] + cost->passes * (path == DATA_PATH_SCRATCH ? 2 : 1);
}

/* Besides the links' rate, the SMs and the slots set a limit: a channel sends one slice per peer
 * and hop. */
double methods_us_per_byte(const struct methods *methods, const struct fifo_sizes *sizes, int path,
                           const struct algo_cost *cost)
{
    const struct link_model *model = &methods->model;
    const double gbps = model->paths[path].gbps * (cost->peers > 1 ? model->fan_out : 1);
    if (gbps == 0)
        return __builtin_inf();
    const double passes = cost->passes * (1 + model->paths[path].pass_overhead);
    const double in_sms =
        model->sm_gbps > 0 ? sm_traffic(path, cost) / (model->sm_gbps * sizes->channels) : 0;
    const double streaming = fmax(cost->traffic / gbps + passes / model->local_gbps, in_sms) / 1e3;
    if (path >= DATA_PATH_ZERO_COPY)
        return streaming;
    const uint64_t per_hop = size_max(cost->peers, 1) * sizes->channels *
                             max_slice_of(methods, sizes, path, cost->peers);
    const double stepping = cost->traffic * model->paths[path].hop_us / (double)per_hop;
    return streaming > stepping ? streaming : stepping;
}

static bool is_pipelined_variant(const struct algorithm *algorithm)
{
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        if (algorithms[i]->pipelined_variant == algorithm)
            return true;
    return false;
}

/* A list without a prefix always applies to all_reduce, and to another collective that can obey. */
static bool filter_applies(const struct selection *families, enum operation operation,
                           const struct layout *layout)
{
    bool applies = operation == OPERATION_ALL_REDUCE || families->own_list[operation];
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        applies |= algorithms[i]->operation == operation && algorithms[i]->applies(layout) &&
                   selection_allows(families, operation, algorithms[i]->family);
    return applies;
}

/* The passes over its own buffers that a staged plan makes beyond those of a zero-copy plan. */
static double staging_passes(const struct algorithm *staged, const struct layout *layout)
{
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const struct algorithm *other = algorithms[i];
        if (other->zero_copy && other->operation == staged->operation &&
            !algorithm_uses_nvls(other))
            return fmax(staged->cost(layout).passes - other->cost(layout).passes, 0);
    }
    return 0;
}

/* The two fractions are fitted like the model of a shared GPU. */
static void estimate_fixed_shape(struct method *method, const struct methods *methods,
                                 const struct algo_cost *cost)
{
    const struct algorithm *algorithm = algorithms[method->algorithm];
    const struct data_path_model *path = &methods->model.paths[method->data_path];
    const bool under_ll = method->data_path == PROTOCOL_LL;
    const bool has_root = collective_has_root(algorithm->operation);
    const bool is_two_shot = under_ll && algorithm->family == ALGORITHM_TWO_SHOT;
    const uint64_t round = (uint64_t)path->fixed_slice * methods->sizes.channels * cost->chunks;
    if (under_ll && algorithm->family == ALGORITHM_ONE_SHOT) {
        method->one_shot_bytes = round;
        const double to_further_peers = cost->traffic * (1 - 1.0 / fmax(cost->peers, 1));
        method->one_shot_us_per_byte = has_root ? 0 : 0.45 * to_further_peers / path->gbps / 1e3;
    }
    if (is_two_shot)
        method->max_slice = size_min(method->max_slice, FIXED_SHAPE_SLICE_BYTES);
    if (is_two_shot ||
        (algorithm->zero_copy && !has_root && algorithm->operation != OPERATION_ALLTOALL)) {
        method->latency_us -= path->fixed_saves_us;
        method->covered_bytes = 0.9 * (double)round;
    }
}

static void estimate_in_island(struct method *method, const struct methods *methods,
                               const struct layout *layout)
{
    const int path = method->data_path;
    struct algo_cost cost = algorithms[method->algorithm]->cost(layout);
    if (layout->ranks == 1) /* it only copies, which some data paths do faster than others */
        cost.traffic = cost.hops = 1;
    const double hops = cost.pipelined ? (cost.hops + 1) / 2.0 : cost.hops;
    const struct algorithm *algorithm = algorithms[method->algorithm];
    const int slices_at_once = algorithm->interleaves && path == PROTOCOL_SIMPLE ? 2 : 1;
    if (slices_at_once > 1) /* one slice is copied while the other crosses the links */
        cost.passes -= methods->model.overlap * staging_passes(algorithm, layout);
    method->latency_us = hops * methods->model.paths[path].hop_us;
    method->us_per_byte = methods_us_per_byte(methods, &methods->sizes, path, &cost);
    method->min_slice = methods->model.paths[path].min_slice;
    method->max_slice = max_slice_of(methods, &methods->sizes, path, cost.peers * slices_at_once);

    /* With a root a round has one step, not two; and a thread polls only a few chunks for free. */
    const double rounds = methods->model.paths[path].covered_rounds *
                          (collective_has_root(algorithms[method->algorithm]->operation) ? 2.5 : 1);
    method->covered_bytes =
        rounds * methods->sizes.channels * method->max_slice * (double)size_min(cost.chunks, 3);
    if (layout->ranks <= FIXED_SHAPE_RANKS)
        estimate_fixed_shape(method, methods, &cost);
}

static struct method estimate(const struct methods *methods, const struct layout *layout, int index,
                              int path)
{
    struct method method = {.algorithm = index, .pipelined_variant = index, .data_path = path};
    method.max_channels = path == DATA_PATH_MULTICAST ? methods->model.multicast_channels
                          : path == DATA_PATH_SCRATCH ? methods->model.scratch_channels
                                                      : methods->sizes.channels;
    for (int i = 0; i < ALGORITHM_COUNT && methods_protocol(path) == PROTOCOL_SIMPLE; i++)
        if (algorithms[i] == algorithms[index]->pipelined_variant)
            method.pipelined_variant = i;
    (layout->islands > 1 ? net_cost_estimate : estimate_in_island)(&method, methods, layout);
    return method;
}

static bool can_run(const struct link_model *model, const struct layout *layout,
                    const struct algorithm *algorithm, int path)
{
    const bool suits = algorithm_uses_nvls(algorithm) == (path >= DATA_PATH_MULTICAST) &&
                       algorithm->zero_copy == methods_is_zero_copy(path);
    return suits && model->paths[path].gbps > 0 &&
           (layout->islands == 1 || model->net.gbps[methods_protocol(path)] > 0);
}

static bool is_allowed(const struct methods *methods, const struct layout *layout,
                       const struct algorithm *algorithm, int path)
{
    const enum operation operation = algorithm->operation;

    /* The rails' rings run only on request, and then they replace the single ring. */
    const bool rail_rings = rings_apply_to_rails(layout) &&
                            selection_names(&methods->algorithms, operation, ALGORITHM_RAIL_RINGS);
    if (algorithm->family == (rail_rings ? ALGORITHM_RING : ALGORITHM_RAIL_RINGS))
        return false;
    if (algorithm_uses_nvls(algorithm) && methods->model.in_host_memory &&
        !selection_names_nvls(&methods->algorithms, operation))
        return false;
    return selection_allows(&methods->algorithms, operation, algorithm->family) &&
           (path == DATA_PATH_LL128 ? selection_names : selection_allows)(
               &methods->protocols, operation, methods_protocol(path));
}

/* Its links take memory, so it is left out unless it is asked for or can beat direct sends. */
static bool is_useless_two_phase(const struct methods *methods, const struct layout *layout,
                                 int index)
{
    return algorithms[index] == &alltoall_two_phase &&
           !selection_names(&methods->algorithms, OPERATION_ALLTOALL, ALGORITHM_HIERARCHICAL) &&
           estimate(methods, layout, index, PROTOCOL_SIMPLE).us_per_byte >=
               methods->direct_alltoall[PROTOCOL_SIMPLE].us_per_byte;
}

static void list_methods(struct methods *methods, const struct layout *layout,
                         enum operation operation)
{
    int count = methods->starts[operation];
    struct method fallback = {.us_per_byte = __builtin_inf()};
    unsigned paths = 0;
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        const struct algorithm *algorithm = algorithms[i];
        if (algorithm->operation != operation || !algorithm->applies(layout) ||
            is_pipelined_variant(algorithm) || is_useless_two_phase(methods, layout, i))
            continue;
        methods->as_p2p[operation] = false;
        for (int path = 0; path < DATA_PATH_COUNT; path++) {
            if (!can_run(&methods->model, layout, algorithm, path))
                continue;
            const struct method method = estimate(methods, layout, i, path);
            if (is_allowed(methods, layout, algorithm, path)) {
                methods->allowed[count++] = method;
                paths |= 1U << path;
            } else if (path == PROTOCOL_SIMPLE && algorithm->family != ALGORITHM_RAIL_RINGS &&
                       method.us_per_byte < fallback.us_per_byte) {
                fallback = method;
            }
        }
    }
    fallback.is_fallback = true;
    if (paths >> DATA_PATH_ZERO_COPY & 1 && !(paths >> PROTOCOL_SIMPLE & 1))
        methods->allowed[count++] = fallback;
    methods->starts[operation + 1] = count;
}

/*
 * LL may fill one slot of each channel. But a send may share its NVLinks with a send to every other
 * rank, so LL's wasted half counts for more: a megabyte of such sends uses up what LL saves.
 */
static uint64_t max_ll_bytes(const struct methods *methods)
{
    const uint64_t slots =
        (uint64_t)methods->sizes.channels * methods->sizes.slot_bytes[PROTOCOL_LL];
    return size_max(methods->model.paths[PROTOCOL_LL].step_bytes,
                    size_min(slots, MIB / size_max(methods->ranks - 1, 1)));
}

static void estimate_p2p(struct methods *methods)
{
    const struct fifo_sizes *sizes = &methods->p2p_sizes;
    methods->max_ll_bytes = max_ll_bytes(methods);
    for (int path = 0; path <= DATA_PATH_ZERO_COPY; path++) {
        const bool zero_copy = path == DATA_PATH_ZERO_COPY;
        const struct algo_cost cost = {
            .hops = zero_copy ? 2 : 1, .peers = 1, .traffic = 1, .passes = zero_copy ? 1 : 2};
        const struct data_path_model *rates = &methods->model.paths[path];
        if (path == DATA_PATH_LL128)
            continue;
        methods->p2p[path] = (struct method){
            .latency_us = cost.hops * rates->hop_us,
            .us_per_byte = methods_us_per_byte(methods, sizes, path, &cost),
            .covered_bytes =
                rates->covered_rounds * sizes->channels * max_slice_of(methods, sizes, path, 1),
            .one_shot_bytes = path == PROTOCOL_LL && rates->fixed_slice ? methods->max_ll_bytes : 0,
            .max_slice = max_slice_of(methods, sizes, path, 1)};
    }
}

void methods_init(struct methods *methods, const struct link_model *model,
                  const struct layout *layout, const struct settings *settings)
{
    const struct scratch_shape scratch = nvls_scratch_shape(layout);
    *methods = (struct methods){*model,
                                link_model_collective_fifos(model, layout),
                                layout->ranks,
                                settings->algorithms,
                                settings->protocols,
                                rail_count(layout),
                                .scratch_slots = scratch.sets * scratch.width};
    methods->scratch_slot_bytes = link_model_scratch_slot(model, layout, methods->scratch_slots);
    if (layout->islands > 1) {
        methods->shard_sizes = link_model_network_fifos(model, layout, TRAFFIC_SHARDS, 1);
        for (int protocol = 0; protocol < BASIC_PROTOCOLS; protocol++)
            methods->direct_alltoall[protocol] =
                net_cost_direct_alltoall(methods, layout, protocol);
    }
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++) {
        if (!filter_applies(&settings->algorithms, operation, layout))
            methods->algorithms.banned[operation] = methods->algorithms.named[operation] = 0;
        methods->as_p2p[operation] = true;
        list_methods(methods, layout, operation);
    }
    methods->p2p_sizes =
        link_model_island_fifos(model, layout, TRAFFIC_P2P, 1, layout->max_island_size);
    estimate_p2p(methods);
}

bool methods_want_multicast(const struct methods *methods)
{
    for (int i = 0; i < methods->starts[COLLECTIVE_COUNT]; i++)
        if (methods->allowed[i].data_path >= DATA_PATH_MULTICAST)
            return true;
    return false;
}

bool methods_use(const struct methods *methods, const struct algorithm *algorithm)
{
    for (int i = 0; i < methods->starts[COLLECTIVE_COUNT]; i++)
        if (algorithms[methods->allowed[i].algorithm] == algorithm)
            return true;
    return false;
}

bool methods_use_family(const struct methods *methods, enum algorithm_family family)
{
    for (int i = 0; i < ALGORITHM_COUNT; i++)
        if (algorithms[i]->family == family && methods_use(methods, algorithms[i]))
            return true;
    return false;
}
