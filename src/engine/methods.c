/* Choosing how to run an operation: the lowest latency + bytes / bandwidth wins. */
#include "engine/methods.h"

/* Two forms of one choice (see in_form_for), which also stands in for zero-copy. */
enum { STAGED_TWO_SHOT = 3, INTERLEAVED = METHOD_COUNT - 1 };

static const struct candidate {
    const char *name;
    const struct algorithm *algorithm;
    enum algorithm_choice choice;
    int way;
} candidates[METHOD_COUNT] = {
    {"one-shot/LL", &algorithm_one_shot, ALGORITHM_ONE_SHOT, PROTOCOL_LL},
    {"one-shot/Simple", &algorithm_one_shot, ALGORITHM_ONE_SHOT, PROTOCOL_SIMPLE},
    {"two-shot/LL", &algorithm_two_shot, ALGORITHM_TWO_SHOT, PROTOCOL_LL},
    [STAGED_TWO_SHOT] = {"two-shot/Simple", &algorithm_two_shot, ALGORITHM_TWO_SHOT,
                         PROTOCOL_SIMPLE},
    {"two-shot/zero-copy", &algorithm_zero_copy, ALGORITHM_TWO_SHOT, WAY_DIRECT},
    {"ring/LL", &algorithm_ring, ALGORITHM_RING, PROTOCOL_LL},
    {"ring/Simple", &algorithm_ring, ALGORITHM_RING, PROTOCOL_SIMPLE},
    [INTERLEAVED] = {"two-shot/Simple", &algorithm_interleaved, ALGORITHM_TWO_SHOT,
                     PROTOCOL_SIMPLE},
};

/* Slices start on whole cache lines, except those of a message too small for that to matter. */
enum { SLICE_ALIGNMENT = 512, SMALL_ALIGNMENT = 16, SMALL_SLICE = 2048 };

static enum protocol protocol_of(int way)
{
    return way == PROTOCOL_LL ? PROTOCOL_LL : PROTOCOL_SIMPLE;
}

static bool way_allowed(const struct methods *methods, int way)
{
    return methods->protocol == CHOOSE_PROTOCOL_AUTO ||
           (methods->protocol == CHOOSE_LL) == (way == PROTOCOL_LL);
}

static uint32_t largest_slice(const struct methods *methods, int way, int peers)
{
    const uint32_t step_bytes = methods->model.ways[way].step_bytes;
    if (way == WAY_DIRECT)
        return step_bytes;
    const uint64_t share = step_bytes / size_max(peers, 1);
    const uint64_t slice = size_max(share / SLICE_ALIGNMENT, 1) * SLICE_ALIGNMENT;
    return size_min(slice, methods->geometry.slot_bytes[way]);
}

/* Besides the links' rate, slots set a limit: a channel sends one slice per peer and hop. */
static double us_per_byte(const struct methods *methods, int way, const struct effort *effort)
{
    const struct link_model *model = &methods->model;
    const double gbps = model->ways[way].gbps * (effort->peers > 1 ? model->fan_out : 1);
    if (gbps == 0)
        return __builtin_inf();
    const double streaming = (effort->traffic / gbps + effort->passes / model->local_gbps) / 1e3;
    if (way == WAY_DIRECT)
        return streaming;
    const uint64_t per_hop =
        size_max(effort->peers, 1) * model->channels * largest_slice(methods, way, effort->peers);
    const double stepping = effort->traffic * model->ways[way].hop_us / (double)per_hop;
    return streaming > stepping ? streaming : stepping;
}

void methods_rank(struct methods *methods, const struct link_model *model, int ranks,
                  const struct settings *settings)
{
    *methods =
        (struct methods){*model, model_geometry(model, ranks), ranks, settings->protocol, {{0}}};
    for (int i = 0; i < METHOD_COUNT; i++) {
        const struct candidate *candidate = &candidates[i];
        const struct way_model *way = &model->ways[candidate->way];
        const struct effort effort = candidate->algorithm->effort(ranks);
        methods->all_reduce[i] = (struct method){
            .name = candidate->name,
            .algorithm = candidate->algorithm,
            .way = candidate->way,
            .allowed = way_allowed(methods, candidate->way) &&
                       (settings->algorithm == ALGORITHM_AUTO ||
                        settings->algorithm == (int)candidate->choice),
            .latency_us = effort.hops * way->hop_us,
            .us_per_byte = us_per_byte(methods, candidate->way, &effort),
            .least_slice = way->least_slice,
            .largest_slice = largest_slice(methods, candidate->way, effort.peers),
        };
    }
}

static uint64_t aligned(uint64_t bytes)
{
    return bytes < SMALL_SLICE ? size_round_up(bytes, SMALL_ALIGNMENT)
                               : size_round_up(bytes, SLICE_ALIGNMENT);
}

static uint32_t channels_for(const struct methods *methods, uint64_t bytes, uint32_t least_slice)
{
    const uint32_t most = methods->geometry.channels;
    return bytes >= (uint64_t)most * least_slice ? most : size_divide_up(bytes, least_slice);
}

/* Equal slices, so that all channels finish together. */
static uint32_t slice_for(uint64_t bytes, uint32_t channels, uint32_t largest)
{
    const uint64_t share = size_divide_up(bytes, channels);
    return aligned(share <= largest ? share
                                    : size_divide_up(share, size_divide_up(share, largest)));
}

static uint64_t chunk_for(const struct method *method, uint64_t bytes)
{
    return aligned(size_divide_up(bytes, method->plan.chunks));
}

/* Interleaving doubles the steps of a two-shot, which pays once it would take two rounds anyway. */
static const struct method *in_form_for(const struct methods *methods, const struct method *method,
                                        const struct work *work)
{
    const bool rounds =
        chunk_for(method, work->bytes) > (uint64_t)work->channels * method->largest_slice;
    return rounds && method == &methods->all_reduce[STAGED_TWO_SHOT]
               ? &methods->all_reduce[INTERLEAVED]
               : method;
}

static struct route route_for(const struct methods *methods, const struct method *method,
                              const struct work *work)
{
    method = in_form_for(methods, method, work);
    const uint64_t chunk_bytes = chunk_for(method, work->bytes);
    return (struct route){method->plan, chunk_bytes,
                          slice_for(chunk_bytes, work->channels, method->largest_slice)};
}

const char *methods_choose_work(const struct methods *methods, bool windows, struct work *work)
{
    const struct method *best = &methods->all_reduce[STAGED_TWO_SHOT];
    double least = __builtin_inf();
    for (int i = 0; i < INTERLEAVED; i++) {
        const struct method *method = &methods->all_reduce[i];
        const double us = method->latency_us + (double)work->bytes * method->us_per_byte;
        if (method->allowed && (windows || method->way != WAY_DIRECT) && us < least) {
            best = method;
            least = us;
        }
    }

    work->protocol = protocol_of(best->way);
    work->channels = channels_for(methods, chunk_for(best, work->bytes), best->least_slice);
    work->route = route_for(methods, best, work);
    if (best->way != WAY_DIRECT)
        return best->name;
    const struct method *staged = &methods->all_reduce[STAGED_TWO_SHOT];
    work->staged = route_for(methods, staged, work);
    return work->input_shifts && work->output_shifts ? best->name : staged->name;
}

const char *methods_choose_transfer(const struct methods *methods, bool windows,
                                    struct transfer *transfer)
{
    static const char *const names[WAY_COUNT] = {"send/LL", "send/Simple", "send/zero-copy"};
    const bool local = transfer->kind == TRANSFER_LOCAL;
    int best = local ? WAY_DIRECT : PROTOCOL_SIMPLE;
    double least = __builtin_inf();
    for (int way = 0; way < WAY_COUNT && !local; way++) {
        if (!way_allowed(methods, way) || (way == WAY_DIRECT && !windows))
            continue;

        /* A message may share its port with many others, so LL's wasted half counts for more. */
        if (way == PROTOCOL_LL && methods->protocol != CHOOSE_LL &&
            transfer->bytes > methods->model.ways[way].step_bytes)
            continue;
        const bool direct = way == WAY_DIRECT;
        const struct effort effort = {
            .hops = direct ? 2 : 1, .peers = 1, .traffic = 1, .passes = direct ? 1 : 2};
        const double us = effort.hops * methods->model.ways[way].hop_us +
                          (double)transfer->bytes * us_per_byte(methods, way, &effort);
        if (us < least) {
            best = way;
            least = us;
        }
    }

    /* An offer may be turned down, so its slices must fit the slots too. */
    const enum protocol protocol = protocol_of(best);
    transfer->protocol = protocol;
    transfer->offered = best == WAY_DIRECT && !local;
    transfer->channels =
        channels_for(methods, transfer->bytes, methods->model.ways[protocol].least_slice);
    transfer->slice_bytes =
        slice_for(transfer->bytes, transfer->channels, largest_slice(methods, protocol, 1));
    if (local)
        return "copy";
    return transfer->offered && transfer->kind == TRANSFER_RECEIVE && !transfer->partner
               ? names[PROTOCOL_SIMPLE]
               : names[best];
}
