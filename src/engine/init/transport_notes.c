/* Telling the user how ranks are linked. */
#include "engine/init/transport_notes.h"

#include <stdio.h>

#include "common/format.h"

const char *const transport_notes_p2p_text[REACH_COUNT] = {
    [REACH_SAME_GPU] = "peer memory within one GPU",
    [REACH_NVLINK] = "peer memory over NVLink",
    [REACH_PCIE] = "peer memory over PCIe",
    [REACH_CPU] = "shared memory",
    [REACH_DISABLED] = "host shared memory, because NCCL_P2P_DISABLE=1",
    [REACH_BEYOND_LEVEL] = "host shared memory, because NCCL_P2P_LEVEL does not reach so far",
    [REACH_TOO_FAR] = ("host shared memory, because peer access through a CPU is often slower "
                       "(NCCL_P2P_LEVEL=SYS tries it)"),
    [REACH_NO_VMM] = "host shared memory, because the driver cannot export GPU memory",
    [REACH_HIDDEN] = ("host shared memory, because a rank cannot see the other's GPU (let every "
                      "task see all GPUs: srun --gpu-bind=none)"),
    [REACH_NO_PEER_ACCESS] = "host shared memory, because CUDA reports no peer access",
    [REACH_TOO_MANY_PEERS] = "host shared memory, because a GPU can have only 8 peers over PCIe",
    [REACH_NVLINK_HIDDEN] = ("host shared memory in place of NVLink, because a device cgroup hides "
                             "the GPUs from each other (give srun --gpu-bind=none or "
                             "--gres-flags=allow-task-sharing, or give the container all GPUs)"),
    [REACH_NVLINK_REFUSED] = ("host shared memory in place of NVLink, because the driver gives the "
                              "GPUs no peer memory (run muster doctor)"),
    [REACH_NVLINKS_DOWN] = "host shared memory, because their NVLinks do not work",
    [REACH_FAILED_TEST] = ("host shared memory, because peer memory failed its pattern test (look "
                           "at PCIe ACS, the IOMMU and the NVLinks)"),
};

void transport_notes_add(struct transport_notes *notes, const char *format, ...)
{
    if (notes->count == COUNT_OF(notes->lines))
        return;
    FORMAT_INTO(notes->lines[notes->count], format);
    notes->count++;
}

struct pair_list {
    int count;
    size_t used;
    char text[180];
};

static void list_pair(struct pair_list *list, int rank, int peer)
{
    enum { LISTED = 16 };
    char *end = list->text + list->used;
    const size_t room = sizeof list->text - list->used;
    if (++list->count <= LISTED)
        list->used += snprintf(end, room, " %d-%d", rank, peer);
    else if (list->count == LISTED + 1)
        list->used += snprintf(end, room, " ...");
}

static bool spans_hosts(const struct wiring *wiring)
{
    for (int rank = 0; rank < wiring->layout.ranks; rank++)
        if (wiring_spans_hosts(wiring, rank))
            return true;
    return false;
}

void transport_notes_islands(struct transport_notes *notes, const struct wiring *wiring)
{
    const struct layout *layout = &wiring->layout;
    struct pair_list lists[REACH_COUNT] = {0};
    int all_pairs = 0;
    for (int rank = 0; rank < layout->ranks; rank++) {
        const int island = layout->island_of[rank];
        for (int local_rank = layout->local_rank_of[rank] + 1;
             local_rank < layout_island_size(layout, island); local_rank++) {
            list_pair(&lists[wiring->reach[rank][local_rank]], rank,
                      layout_rank(layout, island, local_rank));
            all_pairs++;
        }
    }
    *notes = (struct transport_notes){.degraded = lists[REACH_FAILED_TEST].count > 0};
    for (int reach = 0; reach < REACH_COUNT; reach++) {
        if (lists[reach].count == 0)
            continue;
        if (lists[reach].count < all_pairs || reach == REACH_FAILED_TEST || wiring->replaced)
            transport_notes_add(notes, "Links%s use %s", lists[reach].text,
                                transport_notes_p2p_text[reach]);
        else if (layout->islands > 1)
            transport_notes_add(notes, "Links inside %s use %s",
                                spans_hosts(wiring) ? "an NVLink domain" : "a host",
                                transport_notes_p2p_text[reach]);
        else
            transport_notes_add(notes, "All links use %s", transport_notes_p2p_text[reach]);
    }
}

void transport_notes_settings(struct transport_notes *notes, const struct methods *methods,
                              const struct settings *settings)
{
    const struct fifo_sizes *sizes = &methods->sizes;
    const uint32_t buffer_bytes = FIFO_DEPTH * sizes->slot_bytes[PROTOCOL_SIMPLE];
    if (selection_ever_names(&settings->protocols, PROTOCOL_LL128) &&
        !methods->model.ll128_slot_bytes)
        transport_notes_add(notes,
                            "LL128 is refused, because it is safe only where every link is NVLink");
    if (selection_ever_names(&settings->algorithms, ALGORITHM_NVLS_TREE))
        transport_notes_add(
            notes,
            "Muster has no NVLSTree: NVLS stands in for it, or across a network hierarchical");
    if ((uint32_t)settings_min_channels(settings) > sizes->channels)
        transport_notes_add(notes,
                            "The settings ask for at least %d channels, but the most here is %u",
                            settings_min_channels(settings), sizes->channels);
    if (settings->buffer_bytes > 0 && (uint32_t)settings->buffer_bytes != buffer_bytes)
        transport_notes_add(notes, "NCCL_BUFFSIZE asks for %d bytes, and the nearest here is %u",
                            settings->buffer_bytes, buffer_bytes);
}

void transport_notes_network(struct transport_notes *notes, const struct wiring *wiring,
                             const struct network_facts *facts, struct staged_ranks staged)
{
    const struct layout *layout = &wiring->layout;
    notes->degraded |= facts->degraded || wiring->replaced == REACH_FAILED_TEST;
    if (wiring->replaced) {
        transport_notes_add(notes, "%s use %s",
                            layout->max_island_size > 1 ? "The other links" : "All links",
                            facts->transport);
        transport_notes_add(notes, "NCCL_SHM_DISABLE=1 puts the network in the place of %s",
                            transport_notes_p2p_text[wiring->replaced]);
    } else {
        transport_notes_add(notes, "Links between the %d %s use %s", layout->islands,
                            spans_hosts(wiring) ? "NVLink domains" : "hosts", facts->transport);
    }
    for (int i = 0; i < REMARK_COUNT; i++)
        if (facts->remarks[i][0])
            transport_notes_add(notes, "%s", facts->remarks[i]);
    if (staged.count > 0)
        transport_notes_add(notes,
                            "No GPUDirect RDMA for %d of %d ranks, which stage in host memory; %s",
                            staged.count, layout->ranks, staged.reason);
    else if (staged.any_gpu)
        transport_notes_add(notes, "All ranks use GPUDirect RDMA");
}

void transport_notes_log_links(const struct log *log, const struct wiring *wiring, int rank)
{
    const struct layout *layout = &wiring->layout;
    const int island = layout->island_of[rank];
    for (int local_rank = 0; local_rank < layout_island_size(layout, island); local_rank++)
        if (local_rank != layout->local_rank_of[rank])
            log_line(log, LOG_INFO, "link %d-%d uses %s", rank,
                     layout_rank(layout, island, local_rank),
                     transport_notes_p2p_text[wiring->reach[rank][local_rank]]);
}
