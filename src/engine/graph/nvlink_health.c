/* Finding the GPUs whose NVLinks are down, or go unused. */
#include "engine/graph/nvlink_health.h"

#include <string.h>

#include "common/error.h"
#include "engine/graph/connectivity.h"
#include "topology/gpu_model.h"

enum { CUBE_MESH_GPUS = 8, MAX_NAMED_GPUS = 6, MAX_PRODUCTS = 64 };

static bool is_pcie_card(const struct gpu_model *model)
{
    return model && (model->wiring == NVLINK_BRIDGE || model->wiring == NVLINK_NONE);
}

/* A peer in MIG mode takes its links down, and the GPUs of part of a cube mesh differ by design. */
static bool is_uniform_mesh(const struct topology *topology, const struct gpu_model *model, int up)
{
    for (int i = 0; i < topology->gpu_count; i++)
        if (!topology->gpus[i].hidden && !topology->gpus[i].links_counted)
            return false;
    if (!model || is_pcie_card(model))
        return up > 0; /* bridges are optional */
    return model->wiring != NVLINK_MESH || model->on_grace || topology->gpu_count >= CUBE_MESH_GPUS;
}

static struct nvlink_health count_links(const struct topology *topology, const struct gpu *gpu)
{
    const uint16_t product = topology->devices[gpu->device].product;
    const struct gpu_model *model = gpu_model_of(product);
    const int up = gpu_link_count(gpu);

    /* A guest that is given one GPU of a board gets neither its links nor the fabric. */
    const bool alone = topology->gpu_count == 1;
    if (!gpu->links_counted || (alone && (up == 0 || gpu->fabric_not_joined)))
        return (struct nvlink_health){0};
    const bool switched = gpu->switch_links > 0 && !is_pcie_card(model);
    return (struct nvlink_health){.product = product,
                                  .up = (uint8_t)up,
                                  .comparable = true,
                                  .switched = switched,
                                  .uniform_mesh = !switched && is_uniform_mesh(topology, model, up),
                                  .fabric_not_joined = switched && gpu->fabric_not_joined};
}

/* How many links `own` should have, judged by `other`. One model may be a mesh elsewhere. */
static uint8_t expected_by(const struct nvlink_health *own, const struct nvlink_health *other,
                           bool same_host)
{
    const bool alike =
        other->switched ? own->switched || own->up == 0 : same_host && own->uniform_mesh;
    return own->comparable && own->product == other->product && alike ? other->up : 0;
}

static bool has_nvswitch(const struct topology *topology)
{
    for (int i = 0; i < topology->device_count; i++)
        if (topology->devices[i].kind == PCI_KIND_NVSWITCH)
            return true;
    return false;
}

struct nvlink_health nvlink_health_of(const struct topology *topology, int gpu)
{
    if (gpu == TOPOLOGY_NONE)
        return (struct nvlink_health){0};
    struct nvlink_health own = count_links(topology, &topology->gpus[gpu]);
    for (int i = 0; i < topology->gpu_count; i++) {
        const struct nvlink_health other = count_links(topology, &topology->gpus[i]);
        own.expected = size_max(own.expected, expected_by(&own, &other, true));
    }

    /* If all GPUs of a board lack equally many links, only the table of models can show it. */
    const struct gpu_model *model = gpu_model_of(own.product);
    if (model && !is_pcie_card(model) &&
        (own.switched || (own.expected == 0 && own.up == 0 && has_nvswitch(topology))))
        own.expected = size_max(own.expected, model->nvlinks);
    return own;
}

/* Any GPU on an NVSwitch sets the mark for its product in the whole job. */
struct switched_products {
    int count;
    struct nvlink_health best[MAX_PRODUCTS];
};

static struct switched_products find_switched_products(const struct peer_info *peers, int ranks)
{
    struct switched_products products = {0};
    for (const struct peer_info *peer = peers; peer < peers + ranks; peer++) {
        int i = 0;
        while (i < products.count && products.best[i].product != peer->nvlinks.product)
            i++;
        if (!peer->nvlinks.switched || i == MAX_PRODUCTS)
            continue;
        if (i == products.count || peer->nvlinks.up > products.best[i].up)
            products.best[i] = peer->nvlinks;
        products.count += i == products.count;
    }
    return products;
}

/* The islands are still the hosts here. */
static int expected_links(const struct peer_info *peers, const struct layout *layout,
                          const struct switched_products *products, int rank)
{
    const struct nvlink_health *own = &peers[rank].nvlinks;
    uint8_t most = own->expected;
    for (int i = 0; i < products->count; i++)
        most = size_max(most, expected_by(own, &products->best[i], false));
    for (int i = 0; i < layout_local_ranks(layout, rank); i++)
        most = size_max(most,
                        expected_by(own, &peers[layout_local_peer(layout, rank, i)].nvlinks, true));
    return most;
}

static bool is_first_on_gpu(const struct peer_info *peers, const struct peer_info *own)
{
    for (const struct peer_info *other = peers; other < own; other++)
        if (memcmp(other->device.uuid, own->device.uuid, sizeof own->device.uuid) == 0)
            return false;
    return true;
}

/* A pair has lost all its NVLinks if one GPU is cut off, or perhaps if both lack some. */
enum link_loss { LOSS_NONE, LOSS_SOME, LOSS_ALL };

static void mark_affected_pairs(struct link_map *map, const uint8_t *losses)
{
    const struct layout *layout = &map->layout;
    for (int rank = 0; rank < layout->ranks; rank++) {
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
            uint8_t *type = &map->p2p_type[rank][local_rank];
            if (losses[rank] + losses[layout_local_peer(layout, rank, local_rank)] >= LOSS_ALL &&
                (*type == P2P_TYPE_TOO_FAR || *type == P2P_TYPE_NO_PEER_ACCESS ||
                 *type == P2P_TYPE_HIDDEN))
                *type = P2P_TYPE_NVLINKS_DOWN;
        }
    }
}

static struct run_fact fault_fact(const struct peer_info *own, int rank, int expected)
{
    const bool unjoined = own->nvlinks.fabric_not_joined;
    const muster_error text = unjoined ? phrase("has not joined the fabric")
                                       : phrase("has %d of %d links up", own->nvlinks.up, expected);
    struct run_fact fact = run_fact_fault(unjoined ? FALLBACK_NOT_IN_FABRIC : FALLBACK_NVLINKS_DOWN,
                                          SOURCE_HARDWARE, rank, text.text);
    fact.value = own->nvlinks.up;
    fact.count = (uint64_t)expected;
    return fact;
}

muster_error nvlink_health_check(const struct peer_info *peers, struct link_map *map,
                                 struct fact_list *facts)
{
    const int ranks = map->layout.ranks;
    const struct switched_products products = find_switched_products(peers, ranks);
    uint8_t losses[ranks];
    memset(losses, LOSS_NONE, sizeof losses);
    muster_error note = {"Faulty NVLink:"};
    int faulty = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const struct peer_info *own = &peers[rank];
        const int expected = expected_links(peers, &map->layout, &products, rank);
        if (!own->nvlinks.fabric_not_joined && own->nvlinks.up >= expected)
            continue;
        const struct run_fact fact = fault_fact(own, rank, expected);
        fact_list_add(facts, fact);
        losses[rank] =
            own->nvlinks.fabric_not_joined || own->nvlinks.up == 0 ? LOSS_ALL : LOSS_SOME;
        if (is_first_on_gpu(peers, own) && ++faulty <= MAX_NAMED_GPUS)
            error_format(&note, "%s rank %d (%.15s) %s;", note.text, rank, own->device.bus_id,
                         fact.text.text);
    }
    if (faulty == 0)
        return (muster_error){""};
    mark_affected_pairs(map, losses);
    if (faulty > MAX_NAMED_GPUS)
        error_format(&note, "%s and %d more GPUs;", note.text, faulty - MAX_NAMED_GPUS);
    error_format(&note, "%s run muster doctor there", note.text);
    return note;
}

/* A container's topology may lack the peer, and then only the peer's own report shows its links. */
static bool has_nvlink(const struct peer_info *peers, const struct link_map *map, int rank,
                       int peer)
{
    const struct peer_info *own = &peers[rank], *other = &peers[peer];
    const struct gpu_path forward = link_map_gpu_path(map, rank, peer);
    const struct gpu_path backward = link_map_gpu_path(map, peer, rank);
    return (forward.nvlink_gbps > 0 && backward.nvlink_gbps > 0) ||
           (own->mnnvl_path.nvlink_gbps > 0 && other->mnnvl_path.nvlink_gbps > 0 &&
            memcmp(&own->fabric, &other->fabric, sizeof own->fabric) == 0);
}

void nvlink_health_mark_unused(const struct peer_info *peers, struct link_map *map)
{
    const struct layout *layout = &map->layout;
    if (peers[0].settings.p2p_level == P2P_LOC)
        return;
    for (int rank = 0; rank < layout->ranks; rank++) {
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
            const int peer = layout_local_peer(layout, rank, local_rank);
            uint8_t *type = &map->p2p_type[rank][local_rank];
            if (peer == rank || !has_nvlink(peers, map, rank, peer))
                continue;
            if (*type == P2P_TYPE_HIDDEN)
                *type = P2P_TYPE_NVLINK_HIDDEN;
            else if (*type == P2P_TYPE_NO_PEER_ACCESS || *type == P2P_TYPE_NO_VMM)
                *type = P2P_TYPE_NVLINK_REFUSED;
        }
    }
}
