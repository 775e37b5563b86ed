/* The sentences that tell the user which transports the ranks use. */
#include "engine/init/transport_notes.h"

#include <stdio.h>

#include "common/format.h"

const char *const transport_notes_p2p_text[P2P_TYPE_COUNT] = {
    [P2P_TYPE_SAME_GPU] = "peer memory within one GPU",
    [P2P_TYPE_NVLINK] = "peer memory over NVLink",
    [P2P_TYPE_PCIE] = "peer memory over PCIe",
    [P2P_TYPE_CPU] = "shared memory",
    [P2P_TYPE_DISABLED] = "host shared memory, because NCCL_P2P_DISABLE=1",
    [P2P_TYPE_BEYOND_LEVEL] = "host shared memory, because NCCL_P2P_LEVEL does not reach so far",
    [P2P_TYPE_TOO_FAR] = ("host shared memory, because peer access through a CPU is often slower "
                          "(NCCL_P2P_LEVEL=SYS tries it)"),
    [P2P_TYPE_NO_VMM] = "host shared memory, because the driver cannot export GPU memory",
    [P2P_TYPE_HIDDEN] = ("host shared memory, because a rank cannot see the other's GPU (let every "
                         "task see all GPUs: srun --gpu-bind=none)"),
    [P2P_TYPE_NO_PEER_ACCESS] = "host shared memory, because CUDA reports no peer access",
    [P2P_TYPE_TOO_MANY_PEERS] = "host shared memory, because a GPU can have only 8 peers over PCIe",
    [P2P_TYPE_NVLINK_HIDDEN] =
        ("host shared memory in place of NVLink, because a device cgroup hides "
         "the GPUs from each other (give srun --gpu-bind=none or "
         "--gres-flags=allow-task-sharing, or give the container all GPUs)"),
    [P2P_TYPE_NVLINK_REFUSED] =
        ("host shared memory in place of NVLink, because the driver gives the "
         "GPUs no peer memory (run muster doctor)"),
    [P2P_TYPE_NVLINKS_DOWN] = "host shared memory, because their NVLinks do not work",
    [P2P_TYPE_FAILED_TEST] =
        ("host shared memory, because peer memory failed its pattern test (look "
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
    const size_t space = sizeof list->text - list->used;
    if (++list->count <= LISTED)
        list->used += snprintf(end, space, " %d-%d", rank, peer);
    else if (list->count == LISTED + 1)
        list->used += snprintf(end, space, " ...");
}

void transport_notes_islands(struct transport_notes *notes, const struct link_map *map)
{
    const struct layout *layout = &map->layout;
    struct pair_list lists[P2P_TYPE_COUNT] = {0};
    int all_pairs = 0;
    for (int rank = 0; rank < layout->ranks; rank++) {
        for (int local_rank = layout->local_rank_of[rank] + 1;
             local_rank < layout_local_ranks(layout, rank); local_rank++) {
            list_pair(&lists[map->p2p_type[rank][local_rank]], rank,
                      layout_local_peer(layout, rank, local_rank));
            all_pairs++;
        }
    }
    *notes = (struct transport_notes){.degraded = lists[P2P_TYPE_FAILED_TEST].count > 0};
    for (int type = 0; type < P2P_TYPE_COUNT; type++) {
        if (lists[type].count == 0)
            continue;
        if (lists[type].count < all_pairs || type == P2P_TYPE_FAILED_TEST || map->replaced)
            transport_notes_add(notes, "Links%s use %s", lists[type].text,
                                transport_notes_p2p_text[type]);
        else if (layout->islands > 1)
            transport_notes_add(notes, "Links inside %s use %s",
                                link_map_any_spans_hosts(map) ? "an NVLink domain" : "a host",
                                transport_notes_p2p_text[type]);
        else
            transport_notes_add(notes, "All links use %s", transport_notes_p2p_text[type]);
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
    const bool across = methods->model.net.slot_bytes > 0;
    if (selection_ever_names(&settings->algorithms,
                             across ? ALGORITHM_NVLS : ALGORITHM_NVLS_TREE) &&
        !selection_ever_names(&settings->algorithms, across ? ALGORITHM_NVLS_TREE : ALGORITHM_NVLS))
        transport_notes_add(notes, "%s",
                            across
                                ? "NVLSTree stands in for NVLS, because the job uses the network"
                                : "NVLS stands in for NVLSTree, because the job uses no network");
    if ((uint32_t)settings_min_channels(settings) > sizes->channels)
        transport_notes_add(notes,
                            "The settings ask for at least %d channels, but the most here is %u",
                            settings_min_channels(settings), sizes->channels);
    if (!methods->model.in_host_memory && methods_use_family(methods, ALGORITHM_RAIL_RINGS) &&
        sizes->channels < (uint32_t)methods->rails)
        transport_notes_add(notes,
                            "Ring runs only %u of its %d rings, because each needs a channel",
                            sizes->channels, methods->rails);
    if (methods->model.net.slot_bytes && settings->algorithms.own_list[OPERATION_ALLTOALL] &&
        selection_names(&settings->algorithms, OPERATION_ALLTOALL, ALGORITHM_HIERARCHICAL) &&
        !methods_use(methods, &alltoall_two_phase))
        transport_notes_add(notes, "alltoall sends directly, because %s",
                            settings->pxn_disable
                                ? "NCCL_PXN_DISABLE forbids its two phases"
                                : "the hosts are unequal, too small or too many for two phases");
    if (settings->nvls_channels && methods_want_multicast(methods) &&
        (uint32_t)settings->nvls_channels != methods->model.multicast_channels)
        transport_notes_add(notes, "NCCL_NVLS_NCHANNELS asks for %d, and the nearest here is %u",
                            settings->nvls_channels, methods->model.multicast_channels);
    if (settings->buffer_bytes > 0 && (uint32_t)settings->buffer_bytes != buffer_bytes)
        transport_notes_add(notes, "NCCL_BUFFSIZE asks for %d bytes, and the nearest here is %u",
                            settings->buffer_bytes, buffer_bytes);
}

void transport_notes_network(struct transport_notes *notes, const struct link_map *map,
                             const struct network_facts *facts, struct staged_ranks staged)
{
    const struct layout *layout = &map->layout;
    notes->degraded |= facts->degraded || map->replaced == P2P_TYPE_FAILED_TEST;
    if (map->replaced) {
        transport_notes_add(notes, "%s use %s",
                            layout->max_island_size > 1 ? "The other links" : "All links",
                            facts->transport);
        transport_notes_add(notes, "NCCL_SHM_DISABLE=1 puts the network in the place of %s",
                            transport_notes_p2p_text[map->replaced]);
    } else {
        transport_notes_add(notes, "Links between the %d %s use %s", layout->islands,
                            link_map_any_spans_hosts(map) ? "NVLink domains" : "hosts",
                            facts->transport);
    }
    for (int i = 0; i < NETWORK_WARNING_COUNT; i++)
        if (facts->warnings[i][0])
            transport_notes_add(notes, "%s", facts->warnings[i]);
    if (staged.count > 0)
        transport_notes_add(notes,
                            "No GPUDirect RDMA for %d of %d ranks, which stage in host memory; %s",
                            staged.count, layout->ranks, staged.reason);
    if (staged.partly > 0)
        transport_notes_add(
            notes,
            "%d of %d ranks use GPUDirect RDMA only for some links. Links such as %d-%d stage in "
            "host memory, because they use a NIC beyond NCCL_NET_GDR_LEVEL",
            staged.partly, layout->ranks, staged.link[0], staged.link[1]);
    else if (staged.any_gpu && staged.count == 0)
        transport_notes_add(notes, "All ranks use GPUDirect RDMA");
}

void transport_notes_log_links(const struct log *log, const struct link_map *map, int rank)
{
    const struct layout *layout = &map->layout;
    for (int local_rank = 0; local_rank < layout_local_ranks(layout, rank); local_rank++)
        if (local_rank != layout->local_rank_of[rank])
            log_line(log, LOG_INFO, "link %d-%d uses %s", rank,
                     layout_local_peer(layout, rank, local_rank),
                     transport_notes_p2p_text[map->p2p_type[rank][local_rank]]);
}
