/*
 * The ties inside a host. Likeness follows what a server is built to have, as far as that can be
 * told, so that a GPU which has lost its NVLinks does not form a class of its own.
 */
#include <math.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/hash.h"
#include "tools/links/link_list.h"
#include "tools/links/schedule.h"

static uint32_t likeness_of(const char *name, const char *other, const char *way)
{
    return (uint32_t)hash_text(hash_text(hash_text(HASH_START, name), other), way);
}

/* Of the GPU with the most links to NVSwitches; 0 if there are none. */
static float switched_gbps(const struct topology *topology)
{
    float most = 0;
    for (const struct gpu *gpu = topology->gpus; gpu < topology->gpus + topology->gpu_count; gpu++)
        most = fmaxf(most, (float)gpu->switch_links * gpu->nvlink_gbps);
    return most;
}

struct prospect ties_peer_prospect(const struct topology *topology, const struct device_info *own,
                                   const struct device_info *peer, enum reach reach,
                                   bool is_virtual)
{
    const struct topology_path path =
        topology_path(topology, topology_find_device(topology, own->bus_id),
                      topology_find_device(topology, peer->bus_id));
    enum medium medium = MEDIUM_NVLINK;
    float nominal = switched_gbps(topology);
    muster_error way = {"NVSwitch"};
    if (reach == REACH_SAME_GPU) {
        medium = MEDIUM_SHARED;
        nominal = 0;
        error_format(&way, "one GPU");
    } else if (nominal > 0) {
        /* All pairs are alike. */
    } else if (path.nvlinks > 0) {
        nominal = path.nvlink_gbps;
        error_format(&way, "%d NVLinks", path.nvlinks);
    } else {
        medium = reach == REACH_NVLINK ? MEDIUM_NVLINK : MEDIUM_PCIE;

        /* CPUs differ too much in how fast they forward between devices, and a guest sees no real
         * switch. */
        nominal =
            !is_virtual && reach == REACH_PCIE && path.distance <= PCI_PXB ? path.pci_gbps : 0;
        error_format(&way, "reach %d, distance %d %d %d, %g GB/s", reach, path.distance,
                     path.across_bridges, path.across_halves, path.pci_gbps);
    }
    enum { HOPPER = 90 };
    const int gpu = topology_find_gpu(topology, own->bus_id);
    const int capability = gpu == TOPOLOGY_NONE ? 0 : topology->gpus[gpu].capability;
    return (struct prospect){likeness_of(own->name, peer->name, way.text), nominal, false,
                             capability > 0 && capability < HOPPER,        medium,  reach};
}

/* The slowest link from a device up to its CPU. */
static float slowest_link_gbps(const struct topology *topology, const char *bus, bool only_own)
{
    float gbps = 0;
    for (int device = topology_find_device(topology, bus); device != TOPOLOGY_NONE;
         device = only_own ? TOPOLOGY_NONE : topology->devices[device].parent) {
        const float hop = pci_link_gbps(topology->devices[device].link);
        gbps = gbps == 0 || (hop > 0 && hop < gbps) ? hop : gbps;
    }
    return gbps;
}

struct rail_end ties_rail_end(const struct topology *topology, const struct device_info *own,
                              const struct nic_list *list, bool gpu_direct)
{
    struct rail_end end = {.gpu_direct = gpu_direct};
    for (uint32_t i = 0; topology && i < list->count; i++) {
        const char *bus = list->nics[i].bus;
        const struct topology_path path =
            topology_path(topology, topology_find_device(topology, own->bus_id),
                          topology_find_device(topology, bus));
        end.pci_gbps[i] = slowest_link_gbps(topology, bus, false);
        end.direct_gbps[i] = gpu_direct && path.distance == PCI_PIX ? path.pci_gbps : 0;
    }
    return end;
}

/* In a virtual machine only the GPU's own link is real. A Grace CPU has NVLink-C2C instead. */
struct prospect ties_memory_prospect(const struct topology *topology, const struct device_info *own,
                                     bool is_virtual)
{
    const int gpu = topology_find_gpu(topology, own->bus_id);
    float gbps = slowest_link_gbps(topology, own->bus_id, is_virtual);
    if (gpu != TOPOLOGY_NONE && topology->gpus[gpu].links_counted &&
        topology->gpus[gpu].c2c_gbps > 0)
        gbps = topology->gpus[gpu].c2c_gbps;
    return (struct prospect){likeness_of(own->name, "memory", phrase("%g GB/s", gbps).text), gbps,
                             is_virtual, .medium = MEDIUM_PCIE, .reach = REACH_PCIE};
}

static bool may_copy(const struct prospect *prospect)
{
    return reach_is_peer(prospect->reach) || prospect->reach == REACH_CPU ||
           prospect->reach == REACH_HIDDEN;
}

static muster_status add_pair(struct mesh *mesh, const int ranks[2],
                              const struct prospect *const seen[2], muster_error *error)
{
    /* Processes take turns on a GPU that they share, and threads do not. */
    const bool take_turns = seen[0]->medium == MEDIUM_SHARED &&
                            mesh->ranks[ranks[0]].seat.pid != mesh->ranks[ranks[1]].seat.pid;
    const struct mesh_rank *one = &mesh->ranks[ranks[0]], *other = &mesh->ranks[ranks[1]];
    const bool too_many_peers =
        seen[0]->reach == REACH_PCIE &&
        reach_has_too_many_peers(mesh->hosts[one->host].ranks, one->place, other->place);
    const struct tie tie = {
        .kind = TIE_PAIR,
        .medium = seen[0]->medium,
        .ranks = {ranks[0], ranks[1]},
        .likeness =
            (uint64_t)seen[0]->likeness + seen[1]->likeness + (take_turns || too_many_peers),
        .nominal_gbps = fmaxf(seen[0]->nominal_gbps, seen[1]->nominal_gbps),
        .is_before_hopper = seen[0]->is_before_hopper,
        .uses = {[BY_RAW] = may_copy(seen[0]) && may_copy(seen[1]) && !too_many_peers,
                 [BY_ENGINE] = true}};
    if (!tie.uses[BY_RAW])
        mesh_note(mesh, "Pairs of GPUs without peer access are %s",
                  mesh->limits.raw_only ? "not measured" : "measured through the engine only");
    return mesh_add_tie(mesh, &tie, error);
}

static muster_status add_host(struct mesh *mesh, const int *ranks, int count,
                              const struct prospect *prospects, size_t width, muster_error *error)
{
    for (int day = 0; day < schedule_days(count); day++) {
        for (int place = 0; place < count; place++) {
            const int other = schedule_opponent(count, day, place);
            const struct prospect *const seen[2] = {&prospects[ranks[place] * width + other],
                                                    &prospects[ranks[other] * width + place]};
            if (place < other)
                TRY(add_pair(mesh, (int[]){ranks[place], ranks[other]}, seen, error));
        }
    }
    for (int place = 0; place < count; place++) {
        const int rank = ranks[place];
        const struct prospect *seen = &prospects[rank * width + place];
        const struct tie tie = {.kind = TIE_HOST,
                                .medium = seen->medium,
                                .ranks = {rank, rank},
                                .likeness = seen->likeness,
                                .nominal_gbps = seen->nominal_gbps,
                                .is_virtual = seen->is_virtual,
                                .uses = {[BY_RAW] = true}};
        if (mesh->ranks[rank].seat.device != MUSTER_HOST && mesh->ranks[rank].unit == rank)
            TRY(mesh_add_tie(mesh, &tie, error));
    }
    return MUSTER_OK;
}

muster_status ties_add_local(struct mesh *mesh, const struct prospect *prospects, int width,
                             muster_error *error)
{
    int *ranks = calloc((size_t)width, sizeof *ranks);
    muster_status status = ranks ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (int host = 0; host < mesh->host_count && status == MUSTER_OK; host++) {
        for (int rank = 0; rank < mesh->rank_count; rank++)
            if (mesh->ranks[rank].host == host)
                ranks[mesh->ranks[rank].place] = rank;
        status = add_host(mesh, ranks, mesh->hosts[host].ranks, prospects, (size_t)width, error);
    }
    free(ranks);
    return status;
}
