/* What the cost model expects of one operation in a scenario. */
#include "tools/plan/forecast.h"

#include <math.h>

#include "common/error.h"
#include "engine/tuning/net_cost.h"

/* Every method pays it alike. Fitted to the published time for 8 bytes on an H100 server. */
static const double launch_us = 11.7;

/* Whom a rank sends to inside its island. */
enum pattern { TO_ALL, TO_RING_NEIGHBOUR, TO_NEXT_RANK };

static enum carrier carrier_of(enum reach reach)
{
    return reach == REACH_NVLINK ? CARRIER_NVLINK
           : reach == REACH_PCIE ? CARRIER_PCIE
                                 : CARRIER_HOST_MEMORY;
}

static bool sends_to(const struct layout *layout, enum pattern pattern, int rank, int peer)
{
    return pattern == TO_ALL ? peer != rank
                             : peer == (pattern == TO_NEXT_RANK ? rank_after(rank, 1, layout->ranks)
                                                                : ring_after(layout, rank, 1));
}

/* Divides the traffic inside an island among the kinds of link, and returns the slowest kind. */
static enum carrier deal_traffic(struct forecast *forecast, const struct wiring *wiring,
                                 enum pattern pattern, double bytes)
{
    const struct layout *layout = &wiring->layout;
    enum carrier slowest = CARRIER_GPU_MEMORY;
    double least_gbps = INFINITY;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int island = layout->island_of[rank];
        const int size = layout_island_size(layout, island);
        double sent[CARRIERS] = {0};
        for (int local_rank = 0; local_rank < size && size > 1; local_rank++) {
            const int peer = layout_rank(layout, island, local_rank);
            if (!sends_to(layout, pattern, rank, peer))
                continue;
            const enum carrier carrier = carrier_of(wiring_reach(wiring, rank, peer));
            sent[carrier] += pattern == TO_ALL ? bytes / (size - 1) : bytes;
            forecast->bytes[carrier] = fmax(forecast->bytes[carrier], sent[carrier]);
            slowest = link_model_pair_gbps(wiring, rank, peer) < least_gbps ? carrier : slowest;
            least_gbps = fmin(least_gbps, link_model_pair_gbps(wiring, rank, peer));
        }
    }
    return slowest;
}

static double bus_factor(enum operation operation, int ranks)
{
    if (operation == OPERATION_P2P ||
        !(operation == OPERATION_ALL_REDUCE || collective_buffers(operation).is_sharded))
        return 1;
    return (operation == OPERATION_ALL_REDUCE ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

static void conclude(struct forecast *forecast, const struct scenario *scenario,
                     struct question question, const struct method *method,
                     const struct algo_cost *effort, enum pattern pattern)
{
    const double bytes = (double)question.bytes;
    const enum carrier limits[] = {[LIMIT_ISLAND] = deal_traffic(forecast, &scenario->wiring,
                                                                 pattern, effort->traffic * bytes),
                                   [LIMIT_NIC] = CARRIER_NIC,
                                   [LIMIT_HOST_NICS] = CARRIER_HOST_NICS,
                                   [LIMIT_PROXY] = CARRIER_PROXY,
                                   [LIMIT_SLOTS] = CARRIER_SLOTS};
    const double latency_us = launch_us + method->latency_us;
    forecast->bytes[CARRIER_NIC] = effort->net_traffic * bytes;
    forecast->bytes[CARRIER_HOST_NICS] = effort->host_traffic * bytes;
    forecast->bottleneck =
        latency_us > bytes * method->us_per_byte ? CARRIER_LATENCY : limits[method->limit];
    forecast->microseconds = launch_us + method_us(method, question.bytes);
    forecast->algorithm_bandwidth = bytes / forecast->microseconds / 1e3;
    forecast->bus_bandwidth =
        forecast->algorithm_bandwidth * bus_factor(question.operation, scenario->outline.ranks);
}

static struct algo_cost effort_of_messages(const struct layout *layout, enum operation operation)
{
    const bool across = layout->islands > 1;
    if (operation == OPERATION_P2P)
        return (struct algo_cost){.hops = 1,
                                  .peers = 1,
                                  .traffic = layout->max_island_size > 1,
                                  .passes = 2,
                                  .net_hops = across,
                                  .net_traffic = across,
                                  .host_traffic = across};
    struct algo_cost effort = algo_cost_staged_shards(layout);
    if (operation != OPERATION_ALLTOALL) /* only the root's host is busy */
        effort.host_traffic = effort.net_traffic;
    return effort;
}

/* The farthest peer stands for all. */
static void forecast_messages(struct forecast *forecast, const struct scenario *scenario,
                              struct question question)
{
    const struct methods *methods = &scenario->methods;
    const struct layout *layout = &scenario->outline;
    const bool across = layout->islands > 1;
    const bool shift = question.operation == OPERATION_P2P;
    const struct fifo_sizes link =
        across
            ? fifo_sizes_network(&methods->model, layout, shift ? TRAFFIC_P2P : TRAFFIC_SHARDS, 1)
            : methods->sizes;
    struct p2p_op message = {.bytes = size_divide_up(question.bytes, shift ? 1 : layout->ranks),
                             .operation = question.operation};
    const bool windows = question.registered && methods->model.paths[DATA_PATH_ZERO_COPY].gbps > 0;
    forecast->method = select_p2p(methods, windows, &link, across, &message);
    forecast->channels = message.channels;

    struct algo_cost effort = effort_of_messages(layout, question.operation);
    effort.passes = message.zero_copy_slices ? 1 : effort.passes;
    effort.overlapped = true;
    struct method method = {.data_path =
                                message.zero_copy_slices ? DATA_PATH_ZERO_COPY : message.protocol};
    if (across) {
        method.latency_us = methods->model.net.hop_us[method.data_path];
        method.us_per_byte = net_cost_streaming(&methods->model, method.data_path, &effort,
                                                link.slot_bytes[method.data_path], &method.limit);
    } else {
        method.latency_us =
            (message.zero_copy_slices ? 2 : 1) * methods->model.paths[method.data_path].hop_us;
        method.us_per_byte = methods_us_per_byte(methods, method.data_path, &effort);
    }

    /* The model's rate is the ring's, but the next rank may lie farther off than that. */
    for (int rank = 0; shift && rank + 1 < scenario->wiring.layout.ranks; rank++) {
        if (layout_same_island(&scenario->wiring.layout, rank, rank + 1))
            method.us_per_byte = fmax(
                method.us_per_byte, 1e-3 / link_model_pair_gbps(&scenario->wiring, rank, rank + 1));
    }
    conclude(forecast, scenario, question, &method, &effort, shift ? TO_NEXT_RANK : TO_ALL);
}

muster_status forecast_make(struct forecast *forecast, const struct scenario *scenario,
                            struct question question, muster_error *error)
{
    const struct methods *methods = &scenario->methods;
    *forecast = (struct forecast){0};
    if (question.operation == OPERATION_P2P || methods->as_p2p[question.operation]) {
        forecast_messages(forecast, scenario, question);
        return MUSTER_OK;
    }
    const struct work work = {.bytes = question.bytes,
                              .operation = question.operation,
                              .type = MUSTER_FLOAT,
                              .op = MUSTER_SUM};
    const struct method *method = select_algorithm_fastest(methods, question.registered, &work);
    if (!method)
        return select_algorithm_explain_none(methods, question.registered, &work, error);
    const struct algorithm *algorithm = algorithms[method->algorithm];
    const struct algo_cost effort = algorithm->cost(&scenario->outline);
    forecast->method = method_name(method);
    forecast->channels =
        methods_channels(methods, size_divide_up(question.bytes, effort.chunks), method->min_slice);
    conclude(forecast, scenario, question, method, &effort,
             algorithm->family == ALGORITHM_RING ? TO_RING_NEIGHBOUR : TO_ALL);
    return MUSTER_OK;
}
