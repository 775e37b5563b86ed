/* What the cost model expects of one operation in a scenario. */
#include "tools/plan/forecast.h"

#include <math.h>

#include "engine/tuning/net_cost.h"
#include "engine/tuning/select_algorithm.h"
#include "engine/tuning/select_p2p.h"

/* Every method pays it alike. Fitted to the published time for 8 bytes on an H100 server. */
static const double launch_us = 11.7;

/* Whom a rank sends to inside its island. */
enum send_pattern { TO_ALL, TO_RING_NEIGHBOUR, TO_NEXT_RANK };

static enum forecast_resource resource_of(enum p2p_type p2p_type)
{
    return p2p_type == P2P_TYPE_NVLINK ? RESOURCE_NVLINK
           : p2p_type == P2P_TYPE_PCIE ? RESOURCE_PCIE
                                       : RESOURCE_HOST_MEMORY;
}

static bool sends_to(const struct layout *layout, enum send_pattern pattern, int rank, int peer)
{
    return pattern == TO_ALL ? peer != rank
                             : peer == (pattern == TO_NEXT_RANK ? rank_after(rank, 1, layout->ranks)
                                                                : ring_after(layout, rank, 1));
}

/* Divides the traffic inside an island among the kinds of link, and returns the slowest kind. */
static enum forecast_resource divide_traffic(struct forecast *forecast,
                                             const struct link_map *link_map,
                                             enum send_pattern pattern, double bytes)
{
    const struct layout *layout = &link_map->layout;
    enum forecast_resource slowest = RESOURCE_GPU_MEMORY;
    double least_gbps = INFINITY;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int island = layout->island_of[rank];
        const int size = layout_island_size(layout, island);
        double sent[LINK_RESOURCES] = {0};
        for (int local_rank = 0; local_rank < size && size > 1; local_rank++) {
            const int peer = layout_rank(layout, island, local_rank);
            if (!sends_to(layout, pattern, rank, peer))
                continue;
            const enum forecast_resource resource =
                resource_of(link_map_p2p_type(link_map, rank, peer));
            sent[resource] += pattern == TO_ALL ? bytes / (size - 1) : bytes;
            forecast->bytes[resource] = fmax(forecast->bytes[resource], sent[resource]);
            slowest = link_model_pair_gbps(link_map, rank, peer) < least_gbps ? resource : slowest;
            least_gbps = fmin(least_gbps, link_model_pair_gbps(link_map, rank, peer));
        }
    }
    return slowest;
}

static void finish_forecast(struct forecast *forecast, const struct scenario *scenario,
                            struct forecast_query query, const struct method *method,
                            const struct algo_cost *cost, enum send_pattern pattern)
{
    const double bytes = (double)query.bytes;
    const enum forecast_resource limits[] = {
        [LIMIT_ISLAND] =
            divide_traffic(forecast, &scenario->link_map, pattern, cost->traffic * bytes),
        [LIMIT_NIC] = RESOURCE_NIC,
        [LIMIT_HOST_NICS] = RESOURCE_HOST_NICS,
        [LIMIT_PROXY] = RESOURCE_PROXY,
        [LIMIT_SLOTS] = RESOURCE_SLOTS};
    const double latency_us = launch_us + method->latency_us;
    forecast->bytes[RESOURCE_NIC] = cost->net_traffic * bytes;
    forecast->bytes[RESOURCE_HOST_NICS] = cost->host_traffic * bytes;
    forecast->bottleneck =
        latency_us > bytes * method->us_per_byte ? RESOURCE_LATENCY : limits[method->limit];
    forecast->microseconds = launch_us + methods_time_us(method, query.bytes);
    forecast->algorithm_bandwidth = bytes / forecast->microseconds / 1e3;
    forecast->bus_bandwidth = forecast->algorithm_bandwidth *
                              collective_bus_factor(query.operation, scenario->job_counts.ranks);
}

static struct algo_cost cost_of_messages(const struct layout *layout, enum operation operation)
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
    struct algo_cost cost = algo_cost_staged_shards(layout);
    if (operation != OPERATION_ALLTOALL) /* only the root's host is busy */
        cost.host_traffic = cost.net_traffic;
    return cost;
}

/* The farthest peer stands for all. */
static void forecast_messages(struct forecast *forecast, const struct scenario *scenario,
                              struct forecast_query query)
{
    const struct methods *methods = &scenario->methods;
    const struct layout *layout = &scenario->job_counts;
    const bool across = layout->islands > 1;
    const bool shift = query.operation == OPERATION_P2P;
    const struct fifo_sizes link =
        across ? link_model_network_fifos(&methods->model, layout,
                                          shift ? TRAFFIC_P2P : TRAFFIC_SHARDS, 1)
               : methods->p2p_sizes;
    struct p2p_op message = {.bytes = size_divide_up(query.bytes, shift ? 1 : layout->ranks),
                             .operation = query.operation};
    const bool windows = query.registered && methods->model.paths[DATA_PATH_ZERO_COPY].gbps > 0;
    forecast->method = select_p2p(methods, windows, &link, across, &message);
    forecast->channels = message.channels;

    struct algo_cost cost = cost_of_messages(layout, query.operation);
    cost.passes = message.zero_copy_slices ? 1 : cost.passes;
    cost.overlapped = true;
    struct method method = {.data_path =
                                message.zero_copy_slices ? DATA_PATH_ZERO_COPY : message.protocol};
    if (across && query.operation == OPERATION_ALLTOALL) {
        method = methods->direct_alltoall[method.data_path];
    } else if (across) {
        method.latency_us = methods->model.net.hop_us[method.data_path];
        method.us_per_byte = net_cost_streaming(&methods->model, method.data_path, &cost,
                                                link.slot_bytes[method.data_path], &method.limit);
    } else {
        method.latency_us =
            (message.zero_copy_slices ? 2 : 1) * methods->model.paths[method.data_path].hop_us;
        method.us_per_byte = methods_us_per_byte(methods, &link, method.data_path, &cost);
    }

    /* The model's rate is the ring's, but the next rank may lie farther off than that. */
    for (int rank = 0; shift && rank + 1 < scenario->link_map.layout.ranks; rank++) {
        if (layout_same_island(&scenario->link_map.layout, rank, rank + 1))
            method.us_per_byte =
                fmax(method.us_per_byte,
                     1e-3 / link_model_pair_gbps(&scenario->link_map, rank, rank + 1));
    }
    finish_forecast(forecast, scenario, query, &method, &cost, shift ? TO_NEXT_RANK : TO_ALL);
}

muster_status forecast_make(struct forecast *forecast, const struct scenario *scenario,
                            struct forecast_query query, muster_error *error)
{
    const struct methods *methods = &scenario->methods;
    const struct work work = {
        .bytes = query.bytes, .operation = query.operation, .type = MUSTER_FLOAT, .op = MUSTER_SUM};
    *forecast = (struct forecast){0};
    if (query.operation == OPERATION_P2P || select_algorithm_uses_sends(methods, &work)) {
        forecast_messages(forecast, scenario, query);
        return MUSTER_OK;
    }
    const struct method *method = select_algorithm_fastest(methods, query.registered, &work);
    if (!method)
        return select_algorithm_explain_none(methods, &work, error);
    const struct algorithm *algorithm = algorithms[method->algorithm];
    const struct algo_cost cost =
        net_cost_on_channels(algorithm->cost(&scenario->job_counts), method->max_channels);
    forecast->method = select_algorithm_name(method);
    forecast->channels = methods_channels(
        method->max_channels, size_divide_up(query.bytes, cost.chunks), method->min_slice);
    forecast->runs_rail_rings = algorithm->family == ALGORITHM_RAIL_RINGS;
    const bool is_ring = algorithm->family == ALGORITHM_RING || forecast->runs_rail_rings;
    finish_forecast(forecast, scenario, query, method, &cost, is_ring ? TO_RING_NEIGHBOUR : TO_ALL);
    return MUSTER_OK;
}
