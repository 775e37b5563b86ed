/* Choosing how to run a send or a receive. */
#include "engine/tuning/methods.h"

static const char *const names[DATA_PATH_COUNT] = {
    "send/LL", "send/Simple", [DATA_PATH_ZERO_COPY] = "send/zero-copy"};

/* Messages have no LL128, so a list of nothing else leaves them the choice. */
static bool allows(const struct methods *methods, const struct p2p_op *p2p_op, int path)
{
    const struct selection *protocols = &methods->protocols;
    return selection_allows(protocols, p2p_op->operation, methods_protocol(path)) ||
           !selection_allows(protocols, p2p_op->operation,
                             path == PROTOCOL_LL ? PROTOCOL_SIMPLE : PROTOCOL_LL);
}

static enum protocol network_protocol(const struct methods *methods, const struct fifo_sizes *link,
                                      const struct p2p_op *p2p_op)
{
    if (!allows(methods, p2p_op, PROTOCOL_SIMPLE))
        return PROTOCOL_LL;
    const struct net_model *net = &methods->model.net;
    const uint64_t bytes = p2p_op->bytes;
    double us[PROTOCOL_SIMPLE + 1];
    for (int protocol = PROTOCOL_LL; protocol <= PROTOCOL_SIMPLE; protocol++)
        us[protocol] = net->hop_us[protocol] + (double)bytes / net->gbps[protocol] / 1e3;
    return allows(methods, p2p_op, PROTOCOL_LL) && us[PROTOCOL_LL] < us[PROTOCOL_SIMPLE] &&
                   bytes <= (uint64_t)link->channels * link->slot_bytes[PROTOCOL_LL]
               ? PROTOCOL_LL
               : PROTOCOL_SIMPLE;
}

/* Every slot is a message for the proxy, so a channel joins in only for a good part of one. */
static const char *select_for_network(const struct methods *methods, const struct fifo_sizes *link,
                                      struct p2p_op *p2p_op)
{
    const enum protocol protocol = network_protocol(methods, link, p2p_op);
    const uint32_t slot = link->slot_bytes[protocol];
    p2p_op->protocol = protocol;
    p2p_op->channels = size_min(link->channels, size_divide_up(p2p_op->bytes, slot / 2));
    p2p_op->slice_bytes = methods_slice(p2p_op->bytes, p2p_op->channels, slot);

    /* Such links have few channels, so those of different peers take different blocks. */
    p2p_op->first_block =
        p2p_op->peer % (methods->sizes.channels / link->channels) * link->channels;
    return names[protocol];
}

/*
 * One slot of each channel. But a message may share its port with one for every other rank, so LL's
 * wasted half counts for more; over NVLink, a megabyte of them uses up what LL saves.
 */
static uint64_t max_ll_bytes(const struct methods *methods)
{
    const uint64_t slots =
        (uint64_t)methods->sizes.channels * methods->sizes.slot_bytes[PROTOCOL_LL];
    return size_max(methods->model.paths[PROTOCOL_LL].step_bytes,
                    size_min(slots, MIB / size_max(methods->ranks - 1, 1)));
}

void estimate_p2p(struct methods *methods)
{
    for (int path = 0; path <= DATA_PATH_ZERO_COPY; path++) {
        const bool direct = path == DATA_PATH_ZERO_COPY;
        const struct algo_cost effort = {
            .hops = direct ? 2 : 1, .peers = 1, .traffic = 1, .passes = direct ? 1 : 2};
        const struct data_path_model *rates = &methods->model.paths[path];
        if (path == DATA_PATH_LL128)
            continue;
        methods->p2p[path] =
            (struct method){.latency_us = effort.hops * rates->hop_us,
                            .us_per_byte = methods_us_per_byte(methods, path, &effort),
                            .covered_bytes = rates->covered_rounds * methods->sizes.channels *
                                             methods_max_slice(methods, path, 1),
                            .one_shot_bytes = rates->one_shot_slice ? max_ll_bytes(methods) : 0,
                            .max_slice = methods_max_slice(methods, path, 1)};
    }
}

static int island_data_path(const struct methods *methods, bool windows,
                            const struct p2p_op *p2p_op)
{
    int best = PROTOCOL_SIMPLE;
    double least = __builtin_inf();
    for (int path = 0; path <= DATA_PATH_ZERO_COPY; path++) {
        if (path == DATA_PATH_LL128 || !allows(methods, p2p_op, path) ||
            (path == DATA_PATH_ZERO_COPY && !windows))
            continue;
        if (path == PROTOCOL_LL && allows(methods, p2p_op, PROTOCOL_SIMPLE) &&
            p2p_op->bytes > max_ll_bytes(methods))
            continue;
        const double us = method_us(&methods->p2p[path], p2p_op->bytes);
        if (us < least) {
            best = path;
            least = us;
        }
    }
    return best;
}

/* In a large island a slot is too small to occupy a block. No channel may be left without a part.
 */
static uint8_t slices_at_once(const struct methods *methods, const struct p2p_op *p2p_op)
{
    const uint64_t bytes = size_min(methods->model.paths[DATA_PATH_ZERO_COPY].step_bytes,
                                    p2p_op->bytes / p2p_op->channels);
    return size_max(1, size_min(bytes / p2p_op->slice_bytes, UINT8_MAX));
}

const char *select_p2p(const struct methods *methods, bool windows, const struct fifo_sizes *link,
                       bool remote, struct p2p_op *p2p_op)
{
    if (remote)
        return select_for_network(methods, link, p2p_op);
    const bool local = p2p_op->kind == P2P_OP_LOCAL;
    const int best = local ? DATA_PATH_ZERO_COPY : island_data_path(methods, windows, p2p_op);

    /* An offer may be turned down, so its slices must fit the slots too. */
    const enum protocol protocol = methods_protocol(best);
    p2p_op->protocol = protocol;
    p2p_op->channels =
        methods_channels(methods, p2p_op->bytes, methods->model.paths[protocol].min_slice);
    const uint32_t largest = methods->p2p[protocol].max_slice;
    p2p_op->slice_bytes =
        methods_slice(p2p_op->bytes, p2p_op->channels,
                      local ? largest : size_min(largest, link->slot_bytes[protocol]));
    if (local)
        return "copy";
    p2p_op->zero_copy_slices = best == DATA_PATH_ZERO_COPY ? slices_at_once(methods, p2p_op) : 0;
    return p2p_op->zero_copy_slices && p2p_op->kind == P2P_OP_RECEIVE && !p2p_op->target
               ? names[PROTOCOL_SIMPLE]
               : names[best];
}
