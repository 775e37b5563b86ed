/* The costs and the FIFO sizes of each class of link. */
#include "engine/tuning/link_model.h"

#include <math.h>

#include "kernels/executor.h"

enum { MIN_REQUESTED_SLOT = 16 * KIB, MAX_SLOT = 512 * KIB };
_Static_assert(MAX_SLOT < 1 << HEADER_LENGTH_BITS, "a header holds a slot's length");

/* Nominal rates where the topology gives none: an H100's NVLinks, and 16 lanes of PCIe 4. */
enum { ASSUMED_NVLINK_GBPS = 450, ASSUMED_PCI_GBPS = 32 };

/* What one block moves over a link. An A100, H100 and B200 then get 20, 32 and 60 channels. */
enum { CHANNEL_GBPS = 12 };

/* An SM of an H100 writes 32 bytes in a cycle, and its requests for reads take the same path. */
enum { SM_GBPS = 98 };

/* NCCL's channels for NVLS inside one NVLink domain. */
enum { HOPPER_MULTICAST_CHANNELS = 16, BLACKWELL_MULTICAST_CHANNELS = 24 };

/*
 * Compact FIFOs keep a communicator under 256 MiB of GPU memory, on servers with NVLink and at most
 * 8 GPUs and 400 Gb/s for each. A collective slot then holds a slice of scratch. Sends inside a
 * host still get three times a NIC's rate, and all shards together about four times.
 */
enum { COMPACT_ISLAND = 8, COMPACT_NIC_GBPS = 50, COMPACT_CHANNELS = 32, COMPACT_SLOT = 56 * KIB };

static const struct {
    uint32_t channels, ll_slot_bytes, slot_bytes;
} compact_p2p_fifos[TRAFFIC_CLASS_COUNT] = {
    [TRAFFIC_P2P] = {16, 2 * KIB, 48 * KIB}, [TRAFFIC_SHARDS] = {4, 2 * KIB, 32 * KIB}};

/*
 * Fitted so that the fastest method wins in scripts/bench-choices, not to give true times. The
 * rates are for the whole GPU, and its ranks divide them. The slots that are in use at once fit the
 * L2 cache, and a step is a whole number of the worker warps' passes of 7 KiB.
 */
static const struct link_model shared_gpu = {
    .paths = {[PROTOCOL_LL] = {4.76, 660, 2 * KIB, 64 * KIB, 0.384, 1.21, 4 * KIB, 3.3},
              [PROTOCOL_SIMPLE] = {4.92, 1360, 7 * KIB, .step_bytes = 196 * KIB},
              [DATA_PATH_LL128] = {6, 900, 4 * KIB, .step_bytes = 240 * KIB},
              [DATA_PATH_ZERO_COPY] = {3.17, 2280, 7 * KIB, 56 * KIB, .fixed_slice = 4 * KIB,
                                       .fixed_saves_us = 0.35}},
    .local_gbps = 1070,
    .sm_gbps = SM_GBPS,
    .fan_out = 1,
    .channels = 64,
    .budget_bytes = 64 * MIB,
    .ll_slot_bytes = 8 * KIB,
    .ll128_slot_bytes = 30 * KIB,
};

/*
 * This model and the next two are predictions, and their rates are fractions of the nominal rates.
 * The zero-copy and multicast fractions and `local_gbps` are fitted to published figures of A100
 * and H100 servers (docs/reference/algorithm-selection.md), and Simple loses 2% to its fences.
 * Scratch gets the rate of multicast. As across hosts, a quarter of an overlapped time still
 * counts.
 */
static const struct link_model nvlink = {
    .paths = {[PROTOCOL_LL] = {2.0, 0.35, 2 * KIB, .step_bytes = 64 * KIB},
              [PROTOCOL_SIMPLE] = {5.0, 0.78, 7 * KIB, .step_bytes = 784 * KIB},
              [DATA_PATH_LL128] = {2.5, 0.72, 4 * KIB, .step_bytes = 240 * KIB},
              [DATA_PATH_ZERO_COPY] = {3.5, 0.795, 7 * KIB, .step_bytes = 56 * KIB},
              [DATA_PATH_MULTICAST] = {4.0, 0.695, 7 * KIB, .step_bytes = 56 * KIB},
              [DATA_PATH_SCRATCH] = {5.5, 0, 7 * KIB, .step_bytes = 56 * KIB}},
    .local_gbps = 5500,
    .sm_gbps = SM_GBPS,
    .overlap = 0.75,
    .fan_out = 1,
    .channels = 8,
    .budget_bytes = 64 * MIB,
    .min_p2p_slot_bytes = 64 * KIB,
    .ll_slot_bytes = 8 * KIB,
    .ll128_slot_bytes = 30 * KIB,
};

/* Zero-copy plans read their peers, and a read over PCIe is a round trip. */
static const struct link_model pcie = {
    .paths = {[PROTOCOL_LL] = {3.0, 0.3, 4 * KIB, .step_bytes = 64 * KIB},
              [PROTOCOL_SIMPLE] = {7.0, 0.78, 16 * KIB, .step_bytes = 512 * KIB}},
    .local_gbps = 500,
    .fan_out = 0.5,
    .channels = 8,
    .budget_bytes = 64 * MIB,
    .ll_slot_bytes = 8 * KIB,
};

/* The receiver reads every byte across PCIe, which is taken to halve the rate. */
static const struct link_model through_host = {
    .paths = {[PROTOCOL_LL] = {5.0, 0.13, 4 * KIB, .step_bytes = 64 * KIB},
              [PROTOCOL_SIMPLE] = {10.0, 0.39, 16 * KIB, .step_bytes = 512 * KIB}},
    .local_gbps = 250,
    .fan_out = 0.5,
    .channels = 4,
    .budget_bytes = 16 * MIB,
    .ll_slot_bytes = 4 * KIB,
};

/*
 * Fitted on two cores, where moving cache lines between them is all that counts. LL128 and
 * multicast are only emulated here, on request.
 */
static const struct link_model cpu = {
    .paths = {[PROTOCOL_LL] = {0.6, 0.25, 1, .step_bytes = 64 * KIB},
              [PROTOCOL_SIMPLE] = {0.75, 6, 1, .step_bytes = 128 * KIB},
              [DATA_PATH_LL128] = {0.6, 0.5, 1, .step_bytes = 64 * KIB},
              [DATA_PATH_ZERO_COPY] = {0.55, 18, 1, .step_bytes = 1024 * KIB},
              [DATA_PATH_MULTICAST] = {0.3, 18, 1, .step_bytes = 1024 * KIB},
              [DATA_PATH_SCRATCH] = {0.75, 6, 1, .step_bytes = 16 * KIB}},
    .local_gbps = INFINITY,
    .fan_out = 1,
    .channels = 1,
    .budget_bytes = 2 * MIB,
    .ll_slot_bytes = CPU_LL_SLOT_BYTES,
    .ll128_slot_bytes = 240,
    .in_host_memory = true,
};

/* A prediction, for a NIC of 400 Gb/s. */
static const struct net_model gpu_rdma = {
    .hop_us = {[PROTOCOL_LL] = 4.5, [PROTOCOL_SIMPLE] = 10},
    .gbps = {[PROTOCOL_LL] = 2.5, [PROTOCOL_SIMPLE] = 48},
    .slot_us = 0.7,
    .channels = 8,
    .slot_bytes = 128 * KIB,
    .budget_bytes = 256 * MIB,
};

static const struct net_model gpu_tcp = {
    .hop_us = {[PROTOCOL_LL] = 22, [PROTOCOL_SIMPLE] = 28},
    .gbps = {[PROTOCOL_LL] = 0.5, [PROTOCOL_SIMPLE] = 6},
    .slot_us = 5,
    .channels = 4,
    .slot_bytes = MAX_SLOT,
    .budget_bytes = 64 * MIB,
};

/* A CPU gains nothing from LL: it has no slow fence to avoid. */
static const struct net_model cpu_rdma = {
    .hop_us = {[PROTOCOL_LL] = 3, [PROTOCOL_SIMPLE] = 2.5},
    .gbps = {[PROTOCOL_LL] = 0.1, [PROTOCOL_SIMPLE] = 10},
    .slot_us = 0.7,
    .channels = 1,
    .slot_bytes = 256 * KIB,
    .budget_bytes = 16 * MIB,
};

static const struct net_model cpu_tcp = {
    .hop_us = {[PROTOCOL_LL] = 13, [PROTOCOL_SIMPLE] = 12},
    .gbps = {[PROTOCOL_LL] = 0.02, [PROTOCOL_SIMPLE] = 2},
    .slot_us = 5,
    .channels = 1,
    .slot_bytes = 256 * KIB,
    .budget_bytes = 16 * MIB,
};

static enum p2p_type worst_p2p_type(const struct link_map *map)
{
    enum p2p_type worst = map->p2p_type[0][0];
    for (int rank = 0; rank < map->layout.ranks; rank++)
        for (int local_rank = 0; local_rank < map->layout.local_rank_of[rank]; local_rank++)
            worst = size_max(worst, map->p2p_type[rank][local_rank]);
    return worst;
}

static const struct link_model *class_of(enum p2p_type type)
{
    static const struct link_model *const classes[P2P_TYPE_COUNT] = {
        [P2P_TYPE_SAME_GPU] = &shared_gpu,
        [P2P_TYPE_NVLINK] = &nvlink,
        [P2P_TYPE_PCIE] = &pcie,
        [P2P_TYPE_CPU] = &cpu,
    };
    return classes[type] ? classes[type] : &through_host;
}

double link_model_pair_gbps(const struct link_map *map, int rank, int peer)
{
    const enum p2p_type type = link_map_p2p_type(map, rank, peer);
    const struct gpu_path gpu_path = link_map_gpu_path(map, rank, peer);
    const double nominal = type == P2P_TYPE_NVLINK
                               ? gpu_path.nvlink_gbps ? gpu_path.nvlink_gbps : ASSUMED_NVLINK_GBPS
                           : gpu_path.pci_gbps ? gpu_path.pci_gbps
                                               : ASSUMED_PCI_GBPS;
    return class_of(type)->paths[PROTOCOL_SIMPLE].gbps * nominal;
}

struct island_rates {
    double ring;      /* of the slowest hop */
    double all_pairs; /* what the slowest rank sends when it sends evenly to all */
    bool mesh;        /* some NVLinks lead straight to a GPU */
};

/* In a mesh each pair has its links to itself. */
static void include_pair(struct island_rates *rates, const struct link_map *map, int rank, int peer)
{
    const struct layout *layout = &map->layout;
    const enum p2p_type type = link_map_p2p_type(map, rank, peer);
    const struct gpu_path gpu_path = link_map_gpu_path(map, rank, peer);
    if (type == P2P_TYPE_SAME_GPU)
        return;
    const bool mesh = type == P2P_TYPE_NVLINK && gpu_path.nvlink_gbps > 0 && !gpu_path.switched;
    const double gbps = link_model_pair_gbps(map, rank, peer);
    const double fan_out = mesh ? layout_local_ranks(layout, rank) - 1 : class_of(type)->fan_out;
    rates->all_pairs = fmin(rates->all_pairs, gbps * fan_out);
    rates->mesh |= mesh;
    if (layout->ring_index_of[peer] == (layout->ring_index_of[rank] + 1) % layout->ranks)
        rates->ring = fmin(rates->ring, gbps);
}

static void apply_rates(struct link_model *model, const struct link_map *map)
{
    const struct layout *layout = &map->layout;
    struct island_rates rates = {INFINITY, INFINITY, false};
    for (int rank = 0; rank < layout->ranks; rank++)
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++)
            if (local_rank != layout->local_rank_of[rank])
                include_pair(&rates, map, rank, layout_local_peer(layout, rank, local_rank));
    if (isinf(rates.ring)) /* no two GPUs share an island, so no link has these rates */
        rates.ring = rates.all_pairs = ASSUMED_NVLINK_GBPS;

    const double nominal = rates.ring / model->paths[PROTOCOL_SIMPLE].gbps;
    for (int path = 0; path < DATA_PATH_COUNT; path++)
        model->paths[path].gbps *= path == DATA_PATH_MULTICAST && rates.mesh ? 0 : nominal;
    model->fan_out = rates.all_pairs / rates.ring;
    model->multicast_channels = lround(nominal) > ASSUMED_NVLINK_GBPS ? BLACKWELL_MULTICAST_CHANNELS
                                                                      : HOPPER_MULTICAST_CHANNELS;
    const uint64_t needed = (uint64_t)ceil(fmax(rates.ring, rates.all_pairs) / CHANNEL_GBPS);
    model->channels = size_max(model->channels, size_min(size_round_up(needed, 4), MAX_CHANNELS));
    model->budget_bytes = size_max(model->budget_bytes, 2 * MIB * model->channels);
}

static void apply_settings(struct link_model *model, const struct layout *layout,
                           const struct settings *settings)
{
    const int most = settings_max_channels(settings);
    if (!model->in_host_memory)
        model->min_channels = size_min(settings_min_channels(settings), MAX_CHANNELS);
    model->channels = size_max(model->channels, model->min_channels);
    if (most > 0)
        model->channels = size_min(model->channels, most);
    if (settings->buffer_bytes > 0) {
        const uint64_t slots = settings->buffer_bytes / FIFO_DEPTH / MIN_REQUESTED_SLOT;
        model->requested_slot_bytes = size_min(size_max(slots, 1) * MIN_REQUESTED_SLOT, MAX_SLOT);
    }
    if (layout->islands > 1 || !selection_ever_names(&settings->protocols, PROTOCOL_LL128)) {
        model->paths[DATA_PATH_LL128].gbps = 0;
        model->ll128_slot_bytes = 0;
    }
}

/*
 * The switch turns each request into one for every rank, so a rank's bytes in flight must fall as
 * the ranks grow. NCCL keeps 64 KiB / ranks in flight for each of 16 or 32 blocks. Muster's blocks
 * pause between slices, so they get nearly twice that. On scratch a block also copies every byte
 * in and out, so those plans take all channels unless NCCL_NVLS_NCHANNELS is set.
 */
static void size_multicast(struct link_model *model, int ranks, const struct settings *settings)
{
    struct data_path_model *path = &model->paths[DATA_PATH_MULTICAST];
    const uint32_t usual = model->multicast_channels;
    const uint32_t wanted = settings->nvls_channels ? (uint32_t)settings->nvls_channels : usual;
    model->multicast_channels = size_min(size_max(wanted, model->min_channels), model->channels);
    if (settings->nvls_channels)
        model->scratch_channels = model->multicast_channels;

    const uint32_t largest = path->step_bytes;
    const uint64_t in_flight = 2 * (uint64_t)usual * largest / ranks;
    const uint64_t slice = size_divide_up(in_flight, size_min(model->multicast_channels, usual));
    path->step_bytes = size_min(size_round_up(slice, path->min_slice), largest);

    /* The rate falls only if NCCL_NVLS_NCHANNELS leaves less in flight than NCCL's kernels have. */
    const uint64_t needed = size_min(in_flight / 2, (uint64_t)model->channels * largest);
    path->gbps *= fmin(1, (double)model->multicast_channels * path->step_bytes / (double)needed);
    model->paths[DATA_PATH_SCRATCH].gbps = path->gbps;
}

/*
 * With fewer channels than usual, the SMs set the rate, and they pause for a microsecond at every
 * step. So steps grow, and faster than the channels fall, because the L2 cache matters less and
 * less. Bulk loads gain nothing where ranks fill a shared GPU and wait for its memory.
 */
static void size_steps(struct link_model *model, uint32_t usual_channels, bool over_nvlink)
{
    enum { MAX_STEP_SCALE = 32 };
    const uint32_t shortage = size_max(usual_channels / model->channels, 1);
    model->step_scale = size_min((uint64_t)shortage * shortage, MAX_STEP_SCALE);
    model->paths[PROTOCOL_SIMPLE].step_bytes *= model->step_scale;
    model->paths[DATA_PATH_ZERO_COPY].step_bytes *= model->step_scale;
    model->bulk_loads = over_nvlink || shortage > 1;
}

struct link_model link_model_for(const struct link_map *map, struct gpu_sharing gpu_sharing,
                                 const struct settings *settings)
{
    const struct link_model *class = class_of(worst_p2p_type(map));
    struct link_model model = *class;
    if (class != &shared_gpu && class != &cpu)
        apply_rates(&model, map);
    if (class != &cpu) {
        model.local_gbps /= gpu_sharing.ranks_per_gpu;
        for (int path = 0; path < DATA_PATH_COUNT; path++)
            model.paths[path].gbps /= gpu_sharing.ranks_per_gpu;
    }
    const uint32_t usual_channels = size_min(model.channels, gpu_sharing.blocks);
    apply_settings(&model, &map->layout, settings);

    /* Blocks wait for each other, so the blocks of all ranks must be on the GPU at once. */
    model.channels = size_max(1, size_min(model.channels, gpu_sharing.blocks));
    model.multicast_channels = class == &nvlink ? model.multicast_channels : model.channels;
    model.scratch_channels = model.channels;
    if (class == &nvlink || class == &shared_gpu)
        size_steps(&model, usual_channels, class == &nvlink);
    if (class == &nvlink)
        size_multicast(&model, map->layout.max_island_size, settings);

    /* The rails' rings divide the channels among them, and each needs all its slots. */
    model.may_be_compact = class == &nvlink && !model.requested_slot_bytes &&
                           model.min_channels <= COMPACT_CHANNELS &&
                           !selection_ever_names(&settings->algorithms, ALGORITHM_RAIL_RINGS);
    return model;
}

static double cap_rate(double limit, double gbps)
{
    return limit > 0 && limit < gbps ? limit : gbps;
}

void link_model_add_network(struct link_model *model, const struct layout *layout, bool on_gpu,
                            const struct network_facts *facts)
{
    struct net_model *net = &model->net;
    *net = facts->rdma ? on_gpu ? gpu_rdma : cpu_rdma : on_gpu ? gpu_tcp : cpu_tcp;
    if (facts->rdma && on_gpu && facts->gbps > 0) /* nothing but the NIC limits these */
        net->gbps[PROTOCOL_SIMPLE] = facts->gbps;
    if (model->requested_slot_bytes)
        net->slot_bytes = model->requested_slot_bytes;
    net->channels = size_max(net->channels, model->min_channels);
    net->gbps[PROTOCOL_SIMPLE] = cap_rate(facts->gbps, net->gbps[PROTOCOL_SIMPLE]);
    net->gbps[PROTOCOL_LL] = cap_rate(facts->gbps / 2, net->gbps[PROTOCOL_LL]);
    net->host_gbps =
        cap_rate(facts->host_gbps, net->gbps[PROTOCOL_SIMPLE] * layout->min_island_size);

    /*
     * Between rails, data crosses the spine switches, or on isolated rails a CPU. Twice the
     * time is an assumption, from NVIDIA's report that PXN doubled the rate of alltoall.
     */
    net->cross_rail_penalty = facts->rdma && facts->host_gbps > facts->gbps ? 1 : 0;

    /* More channels than the network needs pay only where links inside a host must keep up. */
    if (!facts->rdma || layout->max_island_size == 1)
        model->channels = size_min(model->channels, net->channels);
    model->is_compact = facts->rdma && model->may_be_compact &&
                        layout->max_island_size <= COMPACT_ISLAND &&
                        net->gbps[PROTOCOL_SIMPLE] <= COMPACT_NIC_GBPS;
    if (model->is_compact)
        model->channels = size_min(model->channels, COMPACT_CHANNELS);
    net->channels = size_min(net->channels, model->channels);
    model->multicast_channels = model->scratch_channels =
        size_min(model->scratch_channels, model->channels);
    if (layout->max_island_size == 1) /* no rank could map another's window */
        model->paths[DATA_PATH_ZERO_COPY].gbps = 0;
}

/* ---- How many slots of what size each link gets */

enum { MIN_SLOT = 4 * KIB, MAX_USEFUL_SLOT = 256 * KIB, MIN_P2P_CHANNELS = 8 };

/* On a link for p2p ops, a smaller slot is not worth a second channel, or is too small to use. */
enum { GOOD_NET_SLOT = 64 * KIB, MIN_NET_SLOT = 16 * KIB };

/* The budget is for the Simple slots of the whole island. NCCL_BUFFSIZE may raise it. */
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

static struct fifo_sizes island_sizes(const struct link_model *model, const struct layout *layout)
{
    /* A lone link has two slots in use: one that is being filled, and one that is being read. */
    const uint64_t useful = size_min(model->paths[PROTOCOL_SIMPLE].step_bytes / 2,
                                     model->step_scale > 1 ? MAX_SLOT : MAX_USEFUL_SLOT);
    return sizes_within_budget(model, layout,
                               model->requested_slot_bytes ? model->requested_slot_bytes : useful,
                               model->budget_bytes);
}

/* Sends mostly go to a neighbour in a ring, a pipeline or a hypercube. */
static bool is_neighbour(int distance, int ranks)
{
    const int round = ranks - distance;
    return (distance & (distance - 1)) == 0 || (round & (round - 1)) == 0;
}

/*
 * A send has only its own link's slots, unlike a plan. So in a large island the slots stay large,
 * and the links have fewer channels. A neighbour keeps all, since one send must fill the NVLinks.
 */
struct fifo_sizes link_model_island_fifos(const struct link_model *model,
                                          const struct layout *layout,
                                          enum traffic_class traffic_class, int distance,
                                          int island_size)
{
    if (traffic_class == TRAFFIC_SHARDS && layout->islands == 1)
        return (struct fifo_sizes){0};
    if (model->is_compact)
        return fifo_sizes_of(size_min(compact_p2p_fifos[traffic_class].channels, model->channels),
                             compact_p2p_fifos[traffic_class].ll_slot_bytes,
                             compact_p2p_fifos[traffic_class].slot_bytes);
    struct fifo_sizes sizes = island_sizes(model, layout);
    const uint32_t slot = model->min_p2p_slot_bytes;
    if (model->requested_slot_bytes || sizes.slot_bytes[PROTOCOL_SIMPLE] >= slot)
        return sizes;
    const uint32_t affordable = sizes.channels * sizes.slot_bytes[PROTOCOL_SIMPLE] / slot;
    const uint32_t least = size_max(MIN_P2P_CHANNELS, model->min_channels);
    if (traffic_class != TRAFFIC_P2P || !is_neighbour(distance, island_size))
        sizes.channels = size_min(size_max(affordable, least), sizes.channels);
    sizes.slot_bytes[PROTOCOL_SIMPLE] = slot;
    return sizes;
}

/* A plan's slices cross both kinds of link, so the network's need for large slots decides. */
struct fifo_sizes link_model_collective_fifos(const struct link_model *model,
                                              const struct layout *layout)
{
    const uint32_t compact =
        COMPACT_CHANNELS * COMPACT_SLOT / model->channels / MIN_SLOT * MIN_SLOT;
    if (layout->islands > 1)
        return sizes_within_budget(
            model, layout, size_min(model->net.slot_bytes, model->is_compact ? compact : MAX_SLOT),
            4 * (uint64_t)model->budget_bytes);
    return fifo_sizes_with_ll128(island_sizes(model, layout), model->ll128_slot_bytes);
}

/* The other islands divide a rank's budget. A channel copies each byte three times. */
struct fifo_sizes link_model_rail_fifos(const struct link_model *model, const struct layout *layout)
{
    const struct net_model *net = &model->net;
    const struct fifo_sizes most = link_model_collective_fifos(model, layout);
    const uint64_t step = net->budget_bytes / (2 * FIFO_DEPTH) / (layout->islands - 1);
    const uint64_t useful = size_min(step / GOOD_NET_SLOT, 2 * (uint64_t)net->channels);
    const uint32_t wanted = size_min(size_max(useful, net->channels), most.channels);
    const uint32_t channels = size_max(1, size_min(wanted, step / MIN_NET_SLOT));
    const uint32_t slot = size_min(size_max(step / channels / MIN_NET_SLOT, 1) * MIN_NET_SLOT,
                                   most.slot_bytes[PROTOCOL_SIMPLE]);
    return fifo_sizes_of(channels, size_min(model->ll_slot_bytes, slot / 16), slot);
}

/* Across islands a slice of scratch also crosses the network, so it must fit a FIFO's slot. */
uint32_t link_model_scratch_slot(const struct link_model *model, const struct layout *layout,
                                 uint32_t slots)
{
    const bool across = layout->islands > 1;
    const uint64_t budget = across ? 2 * (uint64_t)model->budget_bytes : model->budget_bytes / 2;
    const uint64_t affordable = budget / slots / model->channels / KIB * KIB;
    const uint32_t slot =
        size_min(model->paths[DATA_PATH_SCRATCH].step_bytes, size_max(affordable, MIN_SLOT));
    return across ? size_min(slot,
                             link_model_collective_fifos(model, layout).slot_bytes[PROTOCOL_SIMPLE])
                  : slot;
}

/* A rank's peers divide its budget, but a neighbour's link always gets enough to fill a NIC. */
struct fifo_sizes link_model_network_fifos(const struct link_model *model,
                                           const struct layout *layout,
                                           enum traffic_class traffic_class, int distance)
{
    const struct net_model *net = &model->net;
    uint64_t step = (uint64_t)net->channels * net->slot_bytes; /* a slot of each channel */
    if (traffic_class != TRAFFIC_P2P || !is_neighbour(distance, layout->ranks))
        step = size_min(step, net->budget_bytes / (2 * FIFO_DEPTH) /
                                  (layout->ranks - layout->min_island_size));
    const uint32_t channels = size_max(1, size_min(step / GOOD_NET_SLOT, net->channels));
    const uint32_t slot = size_max(step / channels / MIN_NET_SLOT, 1) * MIN_NET_SLOT;
    return fifo_sizes_of(channels, size_min(model->ll_slot_bytes, slot / 16), slot);
}
