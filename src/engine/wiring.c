/* Deciding how each pair of ranks is linked, and saying so. */
#include "engine/wiring.h"

#include <stdio.h>
#include <string.h>

#include "common/error.h"

/* On a GPU that ranks share, these are left for whatever else they run. */
enum { SPARE_SMS = 4 };

/* Without an NVSwitch, CUDA gives a GPU at most this many peers. */
enum { MOST_PCIE_PEERS = 8 };

static const char *const descriptions[REACH_COUNT] = {
    [REACH_SAME_GPU] = "peer memory within one GPU",
    [REACH_NVLINK] = "peer memory over NVLink",
    [REACH_PCIE] = "peer memory over PCIe",
    [REACH_CPU] = "shared memory",
    [REACH_DISABLED] = "host shared memory, because NCCL_P2P_DISABLE=1",
    [REACH_NO_VMM] = "host shared memory, because the driver cannot export GPU memory",
    [REACH_HIDDEN] = ("host shared memory, because a rank cannot see the other's GPU (let every "
                      "task see all GPUs)"),
    [REACH_NO_PEER_ACCESS] = "host shared memory, because CUDA reports no peer access",
    [REACH_TOO_MANY_PEERS] = "host shared memory, because a GPU can have only 8 peers over PCIe",
    [REACH_FAILED_TEST] = ("host shared memory, because peer memory failed its pattern test (look "
                           "at PCIe ACS, the IOMMU and the NVLinks)"),
};

muster_status wiring_compare(const struct member *members, int ranks, muster_error *error)
{
    const struct member *first = &members[0];
    for (int rank = 1; rank < ranks; rank++) {
        const struct member *other = &members[rank];
        if (strcmp(first->version, other->version) != 0 || first->flag_bits != other->flag_bits)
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

struct crowding wiring_crowding(const struct member *members, int ranks)
{
    struct crowding crowding = {1, INT32_MAX};
    for (int rank = 0; rank < ranks; rank++) {
        const struct device_info *device = &members[rank].device;
        int sharers = 1;
        for (int peer = 0; peer < ranks; peer++)
            sharers += peer != rank &&
                       memcmp(device->uuid, members[peer].device.uuid, sizeof device->uuid) == 0;
        const int blocks = (device->processors - (sharers > 1 ? SPARE_SMS : 0)) / sharers;
        crowding.sharers = sharers > crowding.sharers ? sharers : crowding.sharers;
        crowding.blocks = blocks < crowding.blocks ? blocks : crowding.blocks;
    }
    return crowding;
}

/* Numbers the GPUs in the order of their first ranks, and returns how many there are. */
static int number_gpus(const struct wiring *wiring, int *gpu_of)
{
    int gpus = 0;
    for (int rank = 0; rank < wiring->ranks; rank++) {
        int first = 0;
        while (first < rank && wiring->reach[rank][first] != REACH_SAME_GPU)
            first++;
        gpu_of[rank] = first < rank ? gpu_of[first] : gpus++;
    }
    return gpus;
}

muster_status wiring_settle(struct wiring *wiring, const struct settings *settings,
                            muster_error *error)
{
    int gpu_of[HOST_MAX_RANKS];
    const bool crowded = number_gpus(wiring, gpu_of) > MOST_PCIE_PEERS + 1;
    for (int rank = 0; rank < wiring->ranks; rank++) {
        for (int peer = 0; peer < rank; peer++) {
            enum reach reach = size_max(wiring->reach[rank][peer], wiring->reach[peer][rank]);
            if (reach == REACH_PCIE && crowded &&
                gpu_of[rank] / MOST_PCIE_PEERS != gpu_of[peer] / MOST_PCIE_PEERS)
                reach = REACH_TOO_MANY_PEERS;
            if (settings->p2p_disable && reach != REACH_CPU)
                reach = REACH_DISABLED;
            if (settings->shm_disable && !reach_is_peer(reach))
                return FAIL(error, MUSTER_UNSUPPORTED,
                            "ranks %d and %d need %s; NCCL_SHM_DISABLE=1 forbids that, and Muster "
                            "has no network transport",
                            peer, rank, descriptions[reach]);
            wiring->reach[rank][peer] = wiring->reach[peer][rank] = reach;
        }
    }
    return MUSTER_OK;
}

muster_status wiring_demote(struct wiring *wiring, const uint8_t (*failed)[HOST_MAX_RANKS],
                            bool *changed, muster_error *error)
{
    *changed = false;
    for (int rank = 0; rank < wiring->ranks; rank++) {
        for (int peer = 0; peer < rank; peer++) {
            if (!failed[rank][peer] && !failed[peer][rank])
                continue;
            if (!reach_is_peer(wiring->reach[rank][peer]))
                return FAIL(error, MUSTER_DEVICE,
                            "the link from rank %d to rank %d failed its pattern test in shared "
                            "memory, and no other transport is left",
                            failed[rank][peer] ? peer : rank, failed[rank][peer] ? rank : peer);
            wiring->reach[rank][peer] = wiring->reach[peer][rank] = REACH_FAILED_TEST;
            *changed = true;
        }
    }
    return MUSTER_OK;
}

/* Counts the pairs of one kind, and lists the first of them. */
static int list_pairs(const struct wiring *wiring, enum reach reach, char *list, size_t size)
{
    enum { LISTED = 16 };
    int pairs = 0;
    size_t used = 0;
    for (int rank = 0; rank < wiring->ranks; rank++) {
        for (int peer = rank + 1; peer < wiring->ranks; peer++) {
            if (wiring->reach[rank][peer] != reach)
                continue;
            if (++pairs <= LISTED)
                used += snprintf(list + used, size - used, " %d-%d", rank, peer);
            else if (pairs == LISTED + 1)
                used += snprintf(list + used, size - used, " ...");
        }
    }
    return pairs;
}

void wiring_describe(const struct wiring *wiring, struct notes *notes)
{
    const int all_pairs = wiring->ranks * (wiring->ranks - 1) / 2;
    *notes = (struct notes){0};
    for (int reach = 0; reach < REACH_COUNT; reach++) {
        char list[160];
        const int pairs = list_pairs(wiring, reach, list, sizeof list);
        if (pairs == 0)
            continue;
        char *line = notes->lines[notes->count++];
        if (pairs == all_pairs && reach != REACH_FAILED_TEST)
            snprintf(line, sizeof *notes->lines, "All links use %s", descriptions[reach]);
        else
            snprintf(line, sizeof *notes->lines, "Links%s use %s", list, descriptions[reach]);
        notes->degraded |= reach == REACH_FAILED_TEST;
    }
}
