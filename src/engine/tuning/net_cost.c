/*
 * What a plan costs in a job of several islands. Its rate is the lowest of those that the islands'
 * own links, the busiest NIC, the busiest host, the proxy and the slots under way allow.
 */
#include "engine/tuning/net_cost.h"

static double larger(double a, double b)
{
    return a > b ? a : b;
}

static double us_at(double bytes, double gbps)
{
    return bytes / gbps / 1e3;
}

static double path_us(const struct link_model *model, int way, const struct algo_cost *effort)
{
    return (effort->hops - effort->net_hops) * model->ways[way].hop_us +
           effort->net_hops * model->net.hop_us[way];
}

/* For the slots of one slice. Those of the island's other ranks count as far as NICs are shared. */
static double posting_us(const struct net_model *net, const struct algo_cost *effort)
{
    const double sharing =
        net->gbps[PROTOCOL_SIMPLE] / larger(net->host_gbps, net->gbps[PROTOCOL_SIMPLE]);
    const double wholes =
        effort->net_traffic + sharing * (effort->host_traffic - effort->net_traffic);
    return wholes * effort->chunks * net->slot_us;
}

double net_cost_streaming(const struct link_model *model, int way, const struct algo_cost *effort,
                          double slice, enum limit *limit)
{
    const struct net_model *net = &model->net;
    const double wire_bytes = way == PROTOCOL_LL ? 2 : 1;
    const double fan_out = effort->peers > 1 ? model->fan_out : 1;
    const double us[] = {[LIMIT_ISLAND] = us_at(effort->traffic, model->ways[way].gbps * fan_out) +
                                          us_at(effort->passes, model->local_gbps),
                         [LIMIT_NIC] = us_at(effort->net_traffic, net->gbps[way]),
                         [LIMIT_HOST_NICS] =
                             us_at(effort->host_traffic * wire_bytes, net->host_gbps),
                         [LIMIT_PROXY] = effort->net_traffic * net->slot_us / slice};
    *limit = LIMIT_NIC;
    for (int other = LIMIT_HOST_NICS; other <= LIMIT_PROXY; other++)
        *limit = us[other] > us[*limit] * (1 + 1e-9) ? (enum limit)other : *limit;
    const double across = us[*limit];
    *limit = us[LIMIT_ISLAND] > across ? LIMIT_ISLAND : *limit;
    return effort->overlapped ? us[*limit] : us[LIMIT_ISLAND] + across;
}

/*
 * A channel starts its next slice only when the last has come back, and each hop must take in a
 * whole slot before it passes it on. Where nothing comes back, only credits hold a channel up.
 */
static double round_us(const struct link_model *model, int way, const struct algo_cost *effort,
                       double slice)
{
    if (effort->pipelined)
        return 2 * model->net.hop_us[way] / FIFO_DEPTH;
    return path_us(model, way, effort) + effort->net_hops * us_at(slice, model->net.gbps[way]);
}

void net_cost_price(struct method *method, const struct methods *methods,
                    const struct layout *layout)
{
    const struct link_model *model = &methods->model;
    const int way = method->way;
    const struct algo_cost effort = algorithms[method->algorithm]->cost(layout);
    const struct algo_cost when_long = algorithms[method->pipelined_variant]->cost(layout);
    const double slice = methods->sizes.slot_bytes[way];

    /* On average a rank of a pipeline sees half of the hops, but the first of them in full. */
    const double path = path_us(model, way, &effort);
    method->latency_us = (effort.pipelined ? (path + model->net.hop_us[way]) / 2 : path) +
                         posting_us(&model->net, &effort);

    /* Neither limit hides the other wholly, so of two plans at one limit the roomier wins. */
    const double streaming = net_cost_streaming(model, way, &when_long, slice, &method->limit);
    const double round_bytes = slice * methods->sizes.channels * when_long.chunks;
    const double stepping = round_us(model, way, &effort, slice) / round_bytes;
    method->us_per_byte = larger(streaming + stepping / 4, stepping + streaming / 4);
    method->limit = stepping > streaming ? LIMIT_SLOTS : method->limit;

    /* A slot costs the proxy the same however little it holds. */
    const uint64_t worth_a_slot = (uint64_t)(model->net.slot_us * model->net.gbps[way] * 1e3);
    method->largest_slice = methods->sizes.slot_bytes[way];
    method->least_slice =
        size_min(size_max(model->ways[way].least_slice, worth_a_slot), method->largest_slice);
}
