/* Finding the GPUs whose NVLinks are down, or go unused. */
#include "engine/graph/nvlink_health.h"

#include <string.h>

#include "common/error.h"
#include "engine/graph/connectivity.h"
#include "topology/models.h"

enum { WHOLE_CUBE_MESH = 8, MOST_NAMED = 6 };

static bool is_card(const struct gpu_model *model)
{
    return model && (model->wiring == NVLINK_BRIDGE || model->wiring == NVLINK_NONE);
}

/* A peer in MIG mode takes its links down, and the GPUs of part of a cube mesh differ by design. */
static bool is_even_mesh(const struct topology *topology, const struct gpu_model *model, int up)
{
    for (int i = 0; i < topology->gpu_count; i++)
        if (!topology->gpus[i].hidden && !topology->gpus[i].links_counted)
            return false;
    if (!model || is_card(model))
        return up > 0; /* bridges are optional */
    return model->wiring != NVLINK_MESH || model->on_grace ||
           topology->gpu_count >= WHOLE_CUBE_MESH;
}

static struct nvlinks count_links(const struct topology *topology, const struct gpu *gpu)
{
    const uint16_t product = topology->devices[gpu->device].product;
    const struct gpu_model *model = gpu_model_of(product);
    const int up = gpu_link_count(gpu);

    /* A guest that is given one GPU of a board gets neither its links nor the fabric. */
    const bool alone = topology->gpu_count == 1;
    if (!gpu->links_counted || (alone && (up == 0 || gpu->unjoined)))
        return (struct nvlinks){0};
    const bool switched = gpu->switch_links > 0 && !is_card(model);
    return (struct nvlinks){.product = product,
                            .up = (uint8_t)up,
                            .judged = true,
                            .switched = switched,
                            .even_mesh = !switched && is_even_mesh(topology, model, up),
                            .unjoined = switched && gpu->unjoined};
}

/* How many links `own` should have, to go by `other`. One model may be a mesh on another host. */
static uint8_t expected_by(const struct nvlinks *own, const struct nvlinks *other, bool same_host)
{
    const bool alike =
        other->switched ? own->switched || own->up == 0 : same_host && own->even_mesh;
    return own->judged && own->product == other->product && alike ? other->up : 0;
}

static bool has_nvswitch(const struct topology *topology)
{
    for (int i = 0; i < topology->device_count; i++)
        if (topology->devices[i].kind == PCI_KIND_NVSWITCH)
            return true;
    return false;
}

struct nvlinks nvlinks_of(const struct topology *topology, int gpu)
{
    if (gpu == TOPOLOGY_NONE)
        return (struct nvlinks){0};
    struct nvlinks own = count_links(topology, &topology->gpus[gpu]);
    for (int i = 0; i < topology->gpu_count; i++) {
        const struct nvlinks other = count_links(topology, &topology->gpus[i]);
        own.expected = size_max(own.expected, expected_by(&own, &other, true));
    }

    /* Where all GPUs of a board lack equally many links, no like GPU is left to show it. */
    const struct gpu_model *model = gpu_model_of(own.product);
    if (model && !is_card(model) &&
        (own.switched || (own.expected == 0 && own.up == 0 && has_nvswitch(topology))))
        own.expected = size_max(own.expected, model->nvlinks);
    return own;
}

static int expected_links(const struct member *members, int ranks, const struct member *own)
{
    uint8_t most = own->nvlinks.expected;
    for (const struct member *other = members; other < members + ranks; other++)
        most =
            size_max(most, expected_by(&own->nvlinks, &other->nvlinks, own->host == other->host));
    return most;
}

static bool is_first_on_gpu(const struct member *members, const struct member *own)
{
    for (const struct member *other = members; other < own; other++)
        if (memcmp(other->device.uuid, own->device.uuid, sizeof own->device.uuid) == 0)
            return false;
    return true;
}

/* A pair has lost all its NVLinks if one GPU is cut off, or perhaps if both lack some. */
enum harm { HARM_NONE, HARM_SOME, HARM_ALL };

static void blame_pairs(struct wiring *wiring, const uint8_t *harms)
{
    const struct layout *layout = &wiring->layout;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int island = layout->island_of[rank];
        for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++) {
            uint8_t *reach = &wiring->reach[rank][local_rank];
            if (harms[rank] + harms[layout_rank(layout, island, local_rank)] >= HARM_ALL &&
                (*reach == REACH_TOO_FAR || *reach == REACH_NO_PEER_ACCESS ||
                 *reach == REACH_HIDDEN))
                *reach = REACH_NVLINKS_DOWN;
        }
    }
}

static struct run_fact fault_record(const struct member *own, int rank, int expected)
{
    const bool unjoined = own->nvlinks.unjoined;
    const muster_error text = unjoined ? phrase("has not joined the fabric")
                                       : phrase("has %d of %d links up", own->nvlinks.up, expected);
    struct run_fact fact = run_fact_fault(unjoined ? FALLBACK_NOT_IN_FABRIC : FALLBACK_NVLINKS_DOWN,
                                          SOURCE_HARDWARE, rank, text.text);
    fact.value = own->nvlinks.up;
    fact.count = (uint64_t)expected;
    return fact;
}

muster_error nvlinks_judge(const struct member *members, struct wiring *wiring,
                           struct fact_list *facts)
{
    const int ranks = wiring->layout.ranks;
    uint8_t harms[PLAN_MAX_RANKS] = {0};
    muster_error note = {"Faulty NVLink:"};
    int faulty = 0;
    for (int rank = 0; rank < ranks; rank++) {
        const struct member *own = &members[rank];
        const int expected = expected_links(members, ranks, own);
        if (!own->nvlinks.unjoined && own->nvlinks.up >= expected)
            continue;
        const struct run_fact fact = fault_record(own, rank, expected);
        fact_list_add(facts, fact);
        harms[rank] = own->nvlinks.unjoined || own->nvlinks.up == 0 ? HARM_ALL : HARM_SOME;
        if (is_first_on_gpu(members, own) && ++faulty <= MOST_NAMED)
            error_format(&note, "%s rank %d (%.15s) %s;", note.text, rank, own->device.bus_id,
                         fact.text.text);
    }
    if (faulty == 0)
        return (muster_error){""};
    blame_pairs(wiring, harms);
    if (faulty > MOST_NAMED)
        error_format(&note, "%s and %d more GPUs;", note.text, faulty - MOST_NAMED);
    error_format(&note, "%s run muster doctor there", note.text);
    return note;
}

/* A container's topology may lack the peer, and then only the peer's own report shows its links. */
static bool has_nvlink(const struct member *members, const struct wiring *wiring, int rank,
                       int peer)
{
    const struct member *own = &members[rank], *other = &members[peer];
    const struct passage there = wiring_passage(wiring, rank, peer);
    const struct passage back = wiring_passage(wiring, peer, rank);
    return (there.nvlink_gbps > 0 && back.nvlink_gbps > 0) ||
           (own->through_fabric.nvlink_gbps > 0 && other->through_fabric.nvlink_gbps > 0 &&
            memcmp(&own->fabric, &other->fabric, sizeof own->fabric) == 0);
}

void nvlinks_mark_unused(const struct member *members, struct wiring *wiring)
{
    const struct layout *layout = &wiring->layout;
    if (members[0].settings.p2p_level == P2P_LOC)
        return;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int island = layout->island_of[rank];
        for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++) {
            const int peer = layout_rank(layout, island, local_rank);
            uint8_t *reach = &wiring->reach[rank][local_rank];
            if (peer == rank || !has_nvlink(members, wiring, rank, peer))
                continue;
            if (*reach == REACH_HIDDEN)
                *reach = REACH_NVLINK_HIDDEN;
            else if (*reach == REACH_NO_PEER_ACCESS || *reach == REACH_NO_VMM)
                *reach = REACH_NVLINK_REFUSED;
        }
    }
}
