/*
 * What a plan costs in a job of several islands. Its rate is the lowest of those that the islands'
 * own links, the busiest NIC, the busiest host, the proxy and the slots under way allow.
 */
#include "engine/tuning/net_cost.h"

#include <math.h>

#include "kernels/executor.h"

static double us_at(double bytes, double gbps)
{
    return bytes / gbps / 1e3;
}

static double hops_us(const struct link_model *model, int path, const struct algo_cost *cost)
{
    return (cost->hops - cost->net_hops) * model->paths[path].hop_us +
           cost->net_hops * model->net.hop_us[methods_protocol(path)];
}

/* The time to post one slice's slots. The island's other ranks count as far as NICs are shared. */
static double posting_us(const struct net_model *net, const struct algo_cost *cost)
{
    const double sharing =
        net->gbps[PROTOCOL_SIMPLE] / fmax(net->host_gbps, net->gbps[PROTOCOL_SIMPLE]);
    const double buffers = cost->net_traffic + sharing * (cost->host_traffic - cost->net_traffic);
    return buffers * cost->chunks * net->slot_us;
}

double net_cost_streaming(const struct link_model *model, int path, const struct algo_cost *cost,
                          double slice, enum rate_limit *limit)
{
    const struct net_model *net = &model->net;
    const double wire_bytes = path == PROTOCOL_LL ? 2 : 1;
    const double fan_out = cost->peers > 1 ? model->fan_out : 1;
    const double us[] = {[LIMIT_ISLAND] = us_at(cost->traffic, model->paths[path].gbps * fan_out) +
                                          us_at(cost->passes, model->local_gbps),
                         [LIMIT_NIC] = us_at(cost->net_traffic, net->gbps[methods_protocol(path)]),
                         [LIMIT_HOST_NICS] = us_at(cost->host_traffic * wire_bytes, net->host_gbps),
                         [LIMIT_PROXY] = cost->net_traffic * net->slot_us / slice};
    *limit = LIMIT_NIC;
    for (int other = LIMIT_HOST_NICS; other <= LIMIT_PROXY; other++)
        *limit = us[other] > us[*limit] * (1 + 1e-9) ? (enum rate_limit)other : *limit;
    const double across = us[*limit];
    *limit = us[LIMIT_ISLAND] > across ? LIMIT_ISLAND : *limit;
    return cost->overlapped ? us[*limit] : us[LIMIT_ISLAND] + across;
}

/*
 * A channel starts its next slice only when the last has come back, and each hop must take in a
 * whole slot before it passes it on. Where nothing comes back, only credits hold a channel up.
 */
static double round_us(const struct link_model *model, int path, const struct algo_cost *cost,
                       double slice)
{
    if (cost->pipelined)
        return 2 * model->net.hop_us[methods_protocol(path)] / FIFO_DEPTH;
    return hops_us(model, path, cost) +
           cost->net_hops * us_at(slice, model->net.gbps[methods_protocol(path)]);
}

struct algo_cost net_cost_on_channels(struct algo_cost cost, uint32_t channels)
{
    if ((uint32_t)cost.variants > channels)
        cost.net_traffic *= (double)cost.variants / channels;
    return cost;
}

struct method net_cost_direct_alltoall(const struct methods *methods, const struct layout *layout,
                                       enum protocol protocol)
{
    const struct link_model *model = &methods->model;
    struct algo_cost cost = algo_cost_staged_shards(layout);
    cost.overlapped = true;
    const double launches = (double)size_divide_up(2 * (uint64_t)layout->ranks, P2P_OPS_PER_LAUNCH);
    struct method method = {.data_path = protocol,
                            .latency_us = launches * model->net.hop_us[protocol] +
                                          posting_us(&model->net, &cost)};

    /* One of the peers in each island is on the rank's own rail. */
    const double off_rail = 1 - 1.0 / layout->max_island_size;
    struct link_model crossing = *model;
    crossing.net.gbps[protocol] /= 1 + off_rail * model->net.cross_rail_penalty;
    method.us_per_byte = net_cost_streaming(
        &crossing, protocol, &cost, methods->shard_sizes.slot_bytes[protocol], &method.limit);
    return method;
}

void net_cost_estimate(struct method *method, const struct methods *methods,
                       const struct layout *layout)
{
    const struct link_model *model = &methods->model;
    const int path = method->data_path;
    const struct algo_cost cost = algorithms[method->algorithm]->cost(layout);
    const struct fifo_sizes sizes = algorithms[method->algorithm] == &alltoall_two_phase
                                        ? link_model_rail_fifos(model, layout)
                                        : methods->sizes;
    const enum protocol protocol = methods_protocol(path);

    /* An island that cannot run a zero-copy plan stages the same slices, so both must agree. */
    method->max_slice =
        path >= DATA_PATH_MULTICAST ? methods->scratch_slot_bytes : sizes.slot_bytes[protocol];
    const double slice = method->max_slice;

    /* The slowest variant sets the time, so all get equally many channels. */
    method->max_channels = size_min(method->max_channels, sizes.channels);
    if (cost.variants > 0 && method->max_channels > (uint32_t)cost.variants)
        method->max_channels -= method->max_channels % cost.variants;
    const struct algo_cost pipelined = net_cost_on_channels(
        algorithms[method->pipelined_variant]->cost(layout), method->max_channels);

    /* On average a rank of a pipeline sees half of the hops, but the first of them in full. */
    const double total_us = hops_us(model, path, &cost);
    method->latency_us =
        (cost.pipelined ? (total_us + model->net.hop_us[protocol]) / 2 : total_us) +
        posting_us(&model->net, &cost);

    /* Neither limit hides the other wholly, so the plan with more room under the second wins. */
    const double streaming = net_cost_streaming(model, path, &pipelined, slice, &method->limit);
    const int slices_at_once =
        algorithms[method->algorithm]->interleaves && path == PROTOCOL_SIMPLE ? 2 : 1;
    const double round_bytes = slice * slices_at_once * method->max_channels * pipelined.chunks;
    const double stepping = round_us(model, path, &cost, slice) / round_bytes;
    method->us_per_byte = fmax(streaming + stepping / 4, stepping + streaming / 4);
    method->limit = stepping > streaming ? LIMIT_SLOTS : method->limit;

    /*
     * All ranks of a ring send from the start, and while one slice waits for a hop, others use the
     * NIC. So the hops' time overlaps the bytes' time, again except for a quarter.
     */
    if (cost.variants > 0 && !cost.pipelined)
        method->covered_bytes = 0.75 * total_us / method->us_per_byte;

    /* A slot costs the proxy the same however little it holds. */
    const uint64_t break_even_bytes =
        (uint64_t)(model->net.slot_us * model->net.gbps[protocol] * 1e3);
    method->min_slice =
        size_min(size_max(model->paths[protocol].min_slice, break_even_bytes), method->max_slice);
}
