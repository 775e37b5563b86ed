/* Deciding how each pair of ranks is linked. */
#include "engine/graph/connectivity.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "engine/graph/gpu_path.h"
#include "engine/graph/ring_order.h"

/* On a GPU that ranks share, these SMs are left for the ranks' other kernels. */
enum { SPARE_SMS = 4 };

muster_status connectivity_check_peers(const struct peer_info *peers, int ranks,
                                       muster_error *error)
{
    const struct peer_info *first = &peers[0];
    for (int rank = 1; rank < ranks; rank++) {
        const struct peer_info *other = &peers[rank];
        if (strcmp(first->version, other->version) != 0 ||
            first->link_version != other->link_version)
            return FAIL(error, MUSTER_INVALID,
                        "rank 0 and rank %d run different builds of Muster (%s and %s)", rank,
                        first->version, other->version);
        if (first->on_gpu != other->on_gpu)
            return FAIL(error, MUSTER_INVALID, "rank %d uses a GPU, but rank %d uses host memory",
                        first->on_gpu ? 0 : rank, first->on_gpu ? rank : 0);
        const char *variable = settings_difference(&first->settings, &other->settings);
        if (variable)
            return FAIL(error, MUSTER_INVALID, "rank 0 and rank %d differ in %s", rank, variable);
    }
    return MUSTER_OK;
}

static int by_uuid(const void *a, const void *b)
{
    const struct device_info *first = *(const struct device_info *const *)a;
    const struct device_info *second = *(const struct device_info *const *)b;
    return memcmp(first->uuid, second->uuid, sizeof first->uuid);
}

struct gpu_sharing connectivity_gpu_sharing(const struct peer_info *peers, int ranks)
{
    const struct device_info *devices[ranks];
    for (int rank = 0; rank < ranks; rank++)
        devices[rank] = &peers[rank].device;
    qsort(devices, ranks, sizeof(struct device_info *), by_uuid);

    struct gpu_sharing gpu_sharing = {1, INT32_MAX};
    for (int first = 0, end = 1; first < ranks; first = end) {
        while (end < ranks && by_uuid(&devices[first], &devices[end]) == 0)
            end++;
        const int ranks_per_gpu = end - first;
        gpu_sharing.ranks_per_gpu = (int)size_max(gpu_sharing.ranks_per_gpu, ranks_per_gpu);
        for (int i = first; i < end; i++) {
            const int blocks =
                (devices[i]->processors - (ranks_per_gpu > 1 ? SPARE_SMS : 0)) / ranks_per_gpu;
            gpu_sharing.blocks = blocks < gpu_sharing.blocks ? blocks : gpu_sharing.blocks;
        }
    }
    return gpu_sharing;
}

/* Any hosts of an NVLink domain may later become one island, so then the rows have room for that.
 */
muster_status connectivity_init(struct link_map *map, const struct peer_info *peers, int ranks,
                                muster_error *error)
{
    int keys[ranks], first_ranks[ranks];
    memset(keys, 0, sizeof keys);
    int hosts = 0;
    bool has_fabric = false;
    for (int rank = 0; rank < ranks; rank++) {
        int host = hosts - 1;
        while (host >= 0 && peers[first_ranks[host]].host != peers[rank].host)
            host--;
        if (host < 0)
            first_ranks[host = hosts++] = rank;
        keys[rank] = first_ranks[host];
        has_fabric |= fabric_id_is_set(&peers[rank].fabric);
    }
    layout_make(&map->layout, keys, ranks);
    if (map->layout.max_island_size > ISLAND_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID, "a host holds at most %d ranks, not %d",
                    ISLAND_MAX_RANKS, map->layout.max_island_size);
    const int width =
        has_fabric ? (int)size_min(ranks, ISLAND_MAX_RANKS) : map->layout.max_island_size;
    TRY(link_map_open(map, ranks, width, error));
    for (int rank = 0; rank < ranks; rank++)
        map->host_of[rank] = keys[rank];
    return MUSTER_OK;
}

void connectivity_regroup(struct link_map *map, const int *keys)
{
    const struct layout *layout = &map->layout;
    const int ranks = layout->ranks;
    uint16_t old_local_rank_of[ranks];
    memcpy(old_local_rank_of, layout->local_rank_of, sizeof old_local_rank_of);
    layout_make(&map->layout, keys, ranks);
    for (int rank = 0; rank < ranks; rank++) {
        const size_t size = layout_local_ranks(layout, rank);
        uint8_t types[ISLAND_MAX_RANKS];
        struct gpu_path paths[ISLAND_MAX_RANKS];
        for (size_t i = 0; i < size; i++) {
            const int old = old_local_rank_of[layout_local_peer(layout, rank, (int)i)];
            types[i] = map->p2p_type[rank][old];
            paths[i] = map->gpu_paths[rank][old];
        }
        memcpy(map->p2p_type[rank], types, size * sizeof *types);
        memcpy(map->gpu_paths[rank], paths, size * sizeof *paths);
    }
}

muster_status connectivity_subset(struct link_map *map, const struct link_map *whole,
                                  const int *ranks, int count, muster_error *error)
{
    const struct layout *layout = &map->layout;
    int keys[count];
    memset(keys, 0, sizeof keys);
    for (int rank = 0; rank < count; rank++)
        keys[rank] = whole->layout.island_of[ranks[rank]];
    layout_make(&map->layout, keys, count);
    TRY(link_map_open(map, count, layout->max_island_size, error));
    map->replaced = whole->replaced;
    map->hidden_peers = whole->hidden_peers;
    for (int rank = 0; rank < count; rank++) {
        map->host_of[rank] = whole->host_of[ranks[rank]];
        for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++) {
            const int peer = ranks[layout_local_peer(layout, rank, local_rank)];
            map->p2p_type[rank][local_rank] = link_map_p2p_type(whole, ranks[rank], peer);
            map->gpu_paths[rank][local_rank] = link_map_gpu_path(whole, ranks[rank], peer);
        }
    }
    return MUSTER_OK;
}

/* One island's part of a link map, by local ranks. */
struct island_view {
    int size;
    const uint16_t *ranks;
    uint8_t *p2p_type[ISLAND_MAX_RANKS];
    struct gpu_path *gpu_paths[ISLAND_MAX_RANKS];
};

static struct island_view island_at(struct link_map *map, int index)
{
    const struct layout *layout = &map->layout;
    struct island_view island = {layout_island_size(layout, index),
                                 .ranks = &layout->order[layout->first[index]]};
    for (int local_rank = 0; local_rank < island.size; local_rank++) {
        island.p2p_type[local_rank] = map->p2p_type[island.ranks[local_rank]];
        island.gpu_paths[local_rank] = map->gpu_paths[island.ranks[local_rank]];
    }
    return island;
}

/* Numbers the GPUs in the order of their first ranks, and returns how many there are. */
static int number_gpus(const struct island_view *island, int *gpu_of)
{
    int gpus = 0;
    for (int local_rank = 0; local_rank < island->size; local_rank++) {
        int first = 0;
        while (first < local_rank && island->p2p_type[local_rank][first] != P2P_TYPE_SAME_GPU)
            first++;
        gpu_of[local_rank] = first < local_rank ? gpu_of[first] : gpus++;
    }
    return gpus;
}

static void finalize_island(const struct island_view *island, const struct settings *settings)
{
    int gpu_of[ISLAND_MAX_RANKS];
    const int gpus = number_gpus(island, gpu_of);
    for (int local_rank = 0; local_rank < island->size; local_rank++) {
        for (int peer = 0; peer < local_rank; peer++) {
            enum p2p_type type =
                size_max(island->p2p_type[local_rank][peer], island->p2p_type[peer][local_rank]);
            if (type == P2P_TYPE_PCIE &&
                p2p_type_has_too_many_peers(gpus, gpu_of[local_rank], gpu_of[peer]))
                type = P2P_TYPE_TOO_MANY_PEERS;
            if (settings->p2p_disable && type != P2P_TYPE_CPU)
                type = P2P_TYPE_DISABLED;
            island->p2p_type[local_rank][peer] = island->p2p_type[peer][local_rank] = type;
            island->gpu_paths[local_rank][peer] = island->gpu_paths[peer][local_rank] =
                gpu_path_worse(island->gpu_paths[local_rank][peer],
                               island->gpu_paths[peer][local_rank]);
        }
    }
}

/*
 * Each rank joins the first subset with all of whose ranks it has peer memory. A subset's key is
 * its first rank. Returns the worst kind of shared memory that this avoids, or 0.
 */
static uint8_t split_island(const struct island_view *island, int *keys)
{
    uint8_t worst = 0;
    for (int local_rank = 0; local_rank < island->size; local_rank++) {
        int *key = &keys[island->ranks[local_rank]];
        *key = island->ranks[local_rank];
        for (int first = local_rank - 1; first >= 0; first--) {
            bool fits = keys[island->ranks[first]] == island->ranks[first];
            for (int peer = first; peer < local_rank && fits; peer++)
                fits = keys[island->ranks[peer]] != island->ranks[first] ||
                       p2p_type_is_peer_memory(island->p2p_type[local_rank][peer]);
            *key = fits ? island->ranks[first] : *key;
            if (!p2p_type_is_peer_memory(island->p2p_type[local_rank][first]))
                worst = size_max(worst, island->p2p_type[local_rank][first]);
        }
    }
    return worst;
}

static void avoid_shared_memory(struct link_map *map)
{
    int keys[map->layout.ranks];
    for (int index = 0; index < map->layout.islands; index++) {
        const struct island_view island = island_at(map, index);
        map->replaced = size_max(map->replaced, split_island(&island, keys));
    }
    connectivity_regroup(map, keys);
}

void connectivity_finalize(struct link_map *map, const struct settings *settings)
{
    for (int index = 0; index < map->layout.islands; index++) {
        const struct island_view island = island_at(map, index);
        finalize_island(&island, settings);
    }
    if (settings->shm_disable)
        avoid_shared_memory(map);
    ring_order_choose(map);
    map->layout.pxn_disabled = settings->pxn_disable;
}

muster_status connectivity_fall_back(struct link_map *map,
                                     const uint8_t (*failed)[ISLAND_MAX_RANKS], bool *changed,
                                     muster_error *error)
{
    const struct layout *layout = &map->layout;
    *changed = false;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int own = layout->local_rank_of[rank];
        for (int local_rank = 0; local_rank < own; local_rank++) {
            const int peer = layout_local_peer(layout, rank, local_rank);
            if (!failed[rank][local_rank] && !failed[peer][own])
                continue;
            if (!p2p_type_is_peer_memory(map->p2p_type[rank][local_rank]))
                return FAIL(error, MUSTER_DEVICE,
                            "the link from rank %d to rank %d failed its pattern test in shared "
                            "memory, and no other transport is left",
                            failed[rank][local_rank] ? peer : rank,
                            failed[rank][local_rank] ? rank : peer);
            map->p2p_type[rank][local_rank] = map->p2p_type[peer][own] = P2P_TYPE_FAILED_TEST;
            *changed = true;
        }
    }
    return MUSTER_OK;
}
