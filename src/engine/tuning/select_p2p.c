/* Choosing how to run a send or a receive. */
#include "engine/tuning/select_p2p.h"

static const char *const names[DATA_PATH_COUNT] = {
    "send/LL", "send/Simple", [DATA_PATH_ZERO_COPY] = "send/zero-copy"};

/* P2p ops have no LL128, so a list of only LL128 allows them both other protocols. */
static bool allows(const struct methods *methods, const struct p2p_op *op, int path)
{
    const struct selection *protocols = &methods->protocols;
    return selection_allows(protocols, op->operation, methods_protocol(path)) ||
           !selection_allows(protocols, op->operation,
                             path == PROTOCOL_LL ? PROTOCOL_SIMPLE : PROTOCOL_LL);
}

static enum protocol network_protocol(const struct methods *methods, const struct fifo_sizes *link,
                                      const struct p2p_op *op)
{
    if (!allows(methods, op, PROTOCOL_SIMPLE))
        return PROTOCOL_LL;
    const struct net_model *net = &methods->model.net;
    const uint64_t bytes = op->bytes;
    double us[PROTOCOL_SIMPLE + 1];
    for (int protocol = PROTOCOL_LL; protocol <= PROTOCOL_SIMPLE; protocol++)
        us[protocol] = net->hop_us[protocol] + (double)bytes / net->gbps[protocol] / 1e3;
    return allows(methods, op, PROTOCOL_LL) && us[PROTOCOL_LL] < us[PROTOCOL_SIMPLE] &&
                   bytes <= (uint64_t)link->channels * link->slot_bytes[PROTOCOL_LL]
               ? PROTOCOL_LL
               : PROTOCOL_SIMPLE;
}

/* Where links have few channels, the links of different peers take different blocks. */
static uint8_t first_block_of(const struct methods *methods, uint32_t channels, int peer)
{
    return peer % (methods->sizes.channels / channels) * channels;
}

/* Every slot is a message for the proxy, so each channel must get at least half a slot. */
static const char *select_for_network(const struct methods *methods, const struct fifo_sizes *link,
                                      struct p2p_op *op)
{
    const enum protocol protocol = network_protocol(methods, link, op);
    const uint32_t slot = link->slot_bytes[protocol];
    op->protocol = protocol;
    op->channels = size_min(link->channels, size_divide_up(op->bytes, slot / 2));
    op->slice_bytes = methods_slice(op->bytes, op->channels, slot);
    op->first_block = first_block_of(methods, link->channels, op->peer);
    return names[protocol];
}

static int island_data_path(const struct methods *methods, bool windows, const struct p2p_op *op)
{
    int best = PROTOCOL_SIMPLE;
    double least = __builtin_inf();
    for (int path = 0; path <= DATA_PATH_ZERO_COPY; path++) {
        if (path == DATA_PATH_LL128 || !allows(methods, op, path) ||
            (path == DATA_PATH_ZERO_COPY && !windows))
            continue;
        if (path == PROTOCOL_LL && allows(methods, op, PROTOCOL_SIMPLE) &&
            op->bytes > methods->max_ll_bytes)
            continue;
        const double us = methods_time_us(&methods->p2p[path], op->bytes);
        if (us < least) {
            best = path;
            least = us;
        }
    }
    return best;
}

/* A slot may be too small to occupy a block. Every channel must still get a part. */
static uint8_t slices_at_once(const struct methods *methods, const struct p2p_op *op)
{
    const uint64_t bytes =
        size_min(methods->model.paths[DATA_PATH_ZERO_COPY].step_bytes, op->bytes / op->channels);
    return size_max(1, size_min(bytes / op->slice_bytes, UINT8_MAX));
}

const char *select_p2p(const struct methods *methods, bool windows, const struct fifo_sizes *link,
                       bool remote, struct p2p_op *op)
{
    if (remote)
        return select_for_network(methods, link, op);
    const bool local = op->kind == P2P_OP_LOCAL;
    const int best = local ? DATA_PATH_ZERO_COPY : island_data_path(methods, windows, op);

    /* The receiver may refuse zero-copy, so the slices must fit the slots too. */
    const enum protocol protocol = methods_protocol(best);
    op->protocol = protocol;
    const uint32_t most = local ? methods->sizes.channels : link->channels;
    op->channels = methods_channels(most, op->bytes, methods->model.paths[protocol].min_slice);
    op->first_block = first_block_of(methods, most, op->peer);
    const uint32_t max_slice = methods->p2p[protocol].max_slice;
    op->slice_bytes =
        methods_slice(op->bytes, op->channels,
                      local ? max_slice : size_min(max_slice, link->slot_bytes[protocol]));
    if (local)
        return "copy";
    op->zero_copy_slices = best == DATA_PATH_ZERO_COPY ? slices_at_once(methods, op) : 0;
    return op->zero_copy_slices && op->kind == P2P_OP_RECEIVE && !op->target
               ? names[PROTOCOL_SIMPLE]
               : names[best];
}
