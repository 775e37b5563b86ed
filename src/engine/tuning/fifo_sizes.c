/* How many slots of what size each link gets. */
#include "engine/tuning/link_model.h"

enum { MIN_SLOT = 4 * KIB, MAX_SLOT = 256 * KIB };

/* On a link for messages, a smaller slot is not worth a second channel, or any at all. */
enum { GOOD_NET_SLOT = 64 * KIB, MIN_NET_SLOT = 16 * KIB };

/* With a budget for the Simple slots of the whole island, which a user's wish may raise. */
static struct fifo_sizes sizes_within_budget(const struct link_model *model,
                                             const struct layout *layout, uint64_t useful,
                                             uint64_t budget)
{
    const uint64_t slots = size_max(layout->max_island_size - 1, 1) * model->channels * FIFO_DEPTH;
    const uint64_t affordable =
        (model->requested_slot_bytes ? GIB : budget) / slots / MIN_SLOT * MIN_SLOT;
    return fifo_sizes_of(model->channels, model->ll_slot_bytes,
                         size_max(MIN_SLOT, size_min(useful, affordable)));
}

struct fifo_sizes fifo_sizes_island(const struct link_model *model, const struct layout *layout,
                                    enum traffic_class traffic_class)
{
    if (traffic_class == TRAFFIC_SHARDS && layout->islands == 1)
        return (struct fifo_sizes){0};

    /* A lone link has two slots in use: one that is being filled, and one that is being read. */
    const uint64_t useful = size_min(model->paths[PROTOCOL_SIMPLE].step_bytes / 2, MAX_SLOT);
    return sizes_within_budget(model, layout,
                               model->requested_slot_bytes ? model->requested_slot_bytes : useful,
                               model->budget_bytes);
}

/* A plan's slices cross both kinds of link, so the network's need for large slots decides. */
struct fifo_sizes fifo_sizes_collective(const struct link_model *model, const struct layout *layout)
{
    if (layout->islands > 1)
        return sizes_within_budget(model, layout, model->net.slot_bytes,
                                   4 * (uint64_t)model->budget_bytes);
    return fifo_sizes_with_ll128(fifo_sizes_island(model, layout, TRAFFIC_COLLECTIVE),
                                 model->ll128_slot_bytes);
}

/*
 * A rank's peers divide its budget. But sends mostly go to a neighbour in a ring, a pipeline or a
 * hypercube, and one such link must fill a NIC, so peers at a power of two always get enough.
 */
struct fifo_sizes fifo_sizes_network(const struct link_model *model, const struct layout *layout,
                                     enum traffic_class traffic_class, int distance)
{
    const struct net_model *net = &model->net;
    const int round = layout->ranks - distance;
    const bool neighbour = (distance & (distance - 1)) == 0 || (round & (round - 1)) == 0;
    uint64_t step = (uint64_t)net->channels * net->slot_bytes; /* a slot of each channel */
    if (traffic_class != TRAFFIC_P2P || !neighbour)
        step = size_min(step, net->budget_bytes / (2 * FIFO_DEPTH) /
                                  (layout->ranks - layout->min_island_size));
    const uint32_t channels = size_max(1, size_min(step / GOOD_NET_SLOT, net->channels));
    const uint32_t slot = size_max(step / channels / MIN_NET_SLOT, 1) * MIN_NET_SLOT;
    return fifo_sizes_of(channels, size_min(model->ll_slot_bytes, slot / 16), slot);
}
