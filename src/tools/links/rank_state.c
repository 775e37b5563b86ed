/* Setting a rank up. What only some ties need may be lacking, and then costs only those. */
#include "tools/links/rank_state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "tools/links/link_list.h"
#include "tools/links/schedule.h"
#include "topology/sysfs.h"

/* A copy must be long beside its launch: 128 MiB take 150 us at 900 GB/s. */
#define GPU_BYTES (128 * MIB)
#define PINNED_BYTES (32 * MIB)
#define CPU_BYTES (4 * MIB)
#define WIRE_BYTES (4 * MIB)

static const struct seat *seat_of(const struct outpost *outpost, int rank)
{
    return &outpost->party->seats[rank];
}

static bool on_gpu(const struct outpost *outpost)
{
    return outpost->party->device != &device_host;
}

static bool is_neighbour(const struct outpost *outpost, int rank)
{
    return outpost->party->hosts[rank] == outpost->party->hosts[outpost->rank];
}

static void bind_near_gpu(const struct outpost *outpost)
{
    const struct topology *topology = outpost->party->topology;
    const struct core_set allowed = binding_allowed();
    const struct binding binding = binding_for(
        topology, topology_find_gpu(topology, seat_of(outpost, outpost->rank)->info.bus_id),
        outpost->party->local.ignore_affinity ? NULL : &allowed);
    muster_error failure;
    if (binding_apply(&binding, &failure) != MUSTER_OK)
        fprintf(stderr, "muster links: rank %d: %s\n", outpost->rank, failure.text);
}

static muster_status take_device(struct outpost *outpost, muster_error *error)
{
    const struct device_ops *device = outpost->party->device;
    const int number = seat_of(outpost, outpost->rank)->device;
    if (on_gpu(outpost))
        bind_near_gpu(outpost);
    TRY(comm_find_platform(number, &outpost->platform, error));
    outpost->platform.topology = outpost->party->topology;
    TRY(device->select(number, error));
    TRY(device->stream_create(&outpost->streams[0], error));
    TRY(device->stream_create(&outpost->streams[1], error));
    outpost->verifier = on_gpu(outpost) ? &verifiable_cuda : &verifiable_host;
    TRY(outpost->verifier->open(&outpost->scratch, error));
    outpost->own.bytes = on_gpu(outpost) ? GPU_BYTES : CPU_BYTES;
    return muster_alloc((void **)&outpost->own.start, 2 * outpost->own.bytes + DEPOT_SPARE_BYTES,
                        number, error);
}

static muster_status enrol(void *context, enum region_kind kind, const struct region *region,
                           muster_error *error)
{
    const struct roster *roster = context;
    return roster ? roster->ops->enrol(roster->driver, kind, region, error) : MUSTER_OK;
}

static void stock(struct depot *depot, struct staging *staging, uint64_t bytes, int parts,
                  bool direct)
{
    const uint64_t sizes[REGION_COUNT] = {[REGION_CONTROL] = 1, [REGION_BULK] = parts * bytes};
    staging->enrol = enrol;
    depot->bytes = bytes;
    if (staging_open(staging, sizes, direct, &depot->lack) == MUSTER_OK)
        depot->start = staging->on_device[REGION_BULK];
}

/* ---- Inside the host */

static muster_status look_at(const struct outpost *outpost, int rank, struct prospect *prospect,
                             muster_error *error)
{
    const struct topology *topology = outpost->party->topology;
    const struct device_info *own = &seat_of(outpost, outpost->rank)->info;
    enum reach reach = REACH_CPU;
    if (!on_gpu(outpost)) {
        *prospect = (struct prospect){.medium = MEDIUM_SHARED, .reach = reach};
    } else if (rank == outpost->rank) {
        *prospect = ties_memory_prospect(topology, own, sysfs_is_virtual(""));
    } else {
        TRY(reach_gpu(&seat_of(outpost, rank)->info, &reach, error));
        *prospect = ties_peer_prospect(topology, own, &seat_of(outpost, rank)->info, reach,
                                       sysfs_is_virtual(""));
    }
    return MUSTER_OK;
}

/* `prospects` has room for every rank's, and then for this one's own. */
static muster_status swap_prospects(struct outpost *outpost, struct prospect *prospects,
                                    size_t width, muster_error *error)
{
    struct mesh *mesh = &outpost->mesh;
    struct prospect *mine = prospects + width * mesh->rank_count;
    for (int rank = 0; rank < mesh->rank_count; rank++)
        if (is_neighbour(outpost, rank))
            TRY(look_at(outpost, rank, &mine[mesh->ranks[rank].place], error));
    TRY(bootstrap_all_gather(outpost->table, mine, width * sizeof *mine, prospects, error));
    return ties_add_local(mesh, prospects, (int)width, error);
}

static muster_status find_local_ties(struct outpost *outpost, muster_error *error)
{
    const struct mesh *mesh = &outpost->mesh;
    size_t width = 1;
    for (int host = 0; host < mesh->host_count; host++)
        width = size_max(width, mesh->hosts[host].ranks);
    struct prospect *prospects = calloc(width * (mesh->rank_count + 1), sizeof *prospects);
    const muster_status status = prospects ? swap_prospects(outpost, prospects, width, error)
                                           : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    free(prospects);
    return status;
}

static muster_status stock_local_ties(struct outpost *outpost, muster_error *error)
{
    const struct mesh *mesh = &outpost->mesh;
    bool with[PLAN_MAX_RANKS] = {0};
    for (const struct tie *tie = mesh->ties; tie < mesh->ties + mesh->tie_count; tie++) {
        const int end = tie->ranks[0] != outpost->rank;
        if (tie->ranks[end] != outpost->rank || !tie->uses[BY_RAW])
            continue;
        if (tie->kind == TIE_PAIR)
            with[tie->ranks[!end]] = true;
        else
            stock(&outpost->host, &outpost->host_memory, PINNED_BYTES, 2, false);
    }
    const struct shareable shareable = shareable_for(outpost->platform.driver, false);
    (void)share_open(&outpost->share, outpost->table, &shareable, outpost->own.start,
                     2 * outpost->own.bytes, with, &outpost->unshared);
    return bootstrap_status(outpost->table, error);
}

/* ---- Between hosts */

static muster_status swap_lists(struct outpost *outpost, struct nic_list *lists,
                                struct rail_end *ends, muster_error *error)
{
    struct mesh *mesh = &outpost->mesh;
    int staged = 0;
    for (int rank = 0; rank < mesh->rank_count; rank++)
        card_expand(roster_card(&outpost->roster, rank), &lists[rank]);
    const struct rail_end mine =
        ties_rail_end(sysfs_is_virtual("") ? NULL : outpost->party->topology,
                      &seat_of(outpost, outpost->rank)->info, &lists[outpost->rank],
                      outpost->wire_memory.regions[REGION_BULK].on_gpu);
    TRY(bootstrap_all_gather(outpost->table, &mine, sizeof mine, ends, error));
    for (int rank = 0; rank < mesh->rank_count; rank++)
        staged += on_gpu(outpost) && !ends[rank].gpu_direct;
    if (staged)
        mesh_note(mesh, "%d of %d ranks have no GPUDirect RDMA, so their raw rails use host memory",
                  staged, mesh->rank_count);
    return ties_add_rails(mesh, lists, ends, error);
}

static muster_status note_transport(struct mesh *mesh, const struct network_facts *facts,
                                    muster_error *error)
{
    mesh->rdma = facts->rdma;
    mesh_note(mesh, "Rails use %s", facts->transport);
    mesh_note(mesh, "%s", facts->remarks[REMARK_PORTS]);
    if (facts->rdma || !facts->degraded)
        return MUSTER_OK;
    struct mesh_finding gap = mesh_gap(PROBLEM_UNMEASURED, BLAME_SOFTWARE, phrase("RDMA"));
    gap.text = phrase("RDMA could not be measured: rails use %s.", facts->transport);
    gap.advice = phrase("`muster doctor` on each host says why.");
    return mesh_add_finding(&mesh->gaps, &gap, error);
}

static muster_status find_rails(struct outpost *outpost, muster_error *error)
{
    const struct party *party = outpost->party;
    const struct network_config config = {
        .bootstrap = outpost->table,
        .settings = &party->local,
        .log = &outpost->log,
        .host = party->hosts[outpost->rank],
        .gpu_bus = on_gpu(outpost) ? seat_of(outpost, outpost->rank)->info.bus_id : NULL,
        .topology = party->topology,
        .gpu_has_dma_buf = on_gpu(outpost) && gpu_has_dma_buf()};
    struct network_facts facts;
    TRY(roster_open(&outpost->roster, &config, &party->secret, 0, &facts, error));
    if (outpost->mesh.host_count == 1 || party->skips_rails)
        return MUSTER_OK;
    TRY(note_transport(&outpost->mesh, &facts, error));
    outpost->wire_memory.context = &outpost->roster;
    outpost->wire_memory.export_dma_buf = config.gpu_has_dma_buf ? gpu_export_dma_buf : NULL;
    stock(&outpost->wire, &outpost->wire_memory, WIRE_BYTES, 3, facts.gpu_direct);

    struct nic_list *lists = calloc((size_t)party->ranks, sizeof *lists);
    struct rail_end *ends = calloc((size_t)party->ranks, sizeof *ends);
    const muster_status status = lists && ends
                                     ? swap_lists(outpost, lists, ends, error)
                                     : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    free(lists);
    free(ends);
    return status;
}

/* ---- All of it */

/* Rails may lead to any interface that the settings allow, even in a job on one IP stack. */
static muster_status listen_for_peers(struct outpost *outpost, muster_error *error)
{
    const struct party *party = outpost->party;
    struct ip_interface found[IP_MAX_INTERFACES] = {{.address = ip_loopback}};
    int count = 1;
    uint16_t port = 0;
    if (outpost->roster.driver)
        TRY(ip_interfaces(&party->local, found, &count, error));
    TRY(ip_listen_within(&party->local, count == 1 ? &found[0].address : NULL, &outpost->listener,
                         &port, error));
    outpost->ports = calloc((size_t)party->ranks, sizeof *outpost->ports);
    if (!outpost->ports)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return bootstrap_all_gather(outpost->table, &port, sizeof port, outpost->ports, error);
}

muster_status outpost_open(struct outpost *outpost, muster_error *error)
{
    const struct party *party = outpost->party;
    const struct bootstrap_config config = {outpost->rank, party->ranks,    party_patience(party),
                                            watchdog_fail, party->watchdog, &party->local};
    outpost->host_memory.device = outpost->wire_memory.device = party->device;
    TRY(bootstrap_join(&outpost->table, &party->id, &config, error));
    log_open(&outpost->log, &party->local, outpost->rank);
    TRY(mesh_open(&outpost->mesh, party->seats, party->hosts, party->ranks, error));
    outpost->mesh.limits = party->limits;
    TRY(take_device(outpost, error));
    TRY(find_local_ties(outpost, error));
    TRY(stock_local_ties(outpost, error));
    if (outpost->mesh.host_count > 1 || !party->one_stack)
        TRY(find_rails(outpost, error));
    TRY(listen_for_peers(outpost, error));
    return schedule_rounds(&outpost->mesh, error);
}

void outpost_close(struct outpost *outpost)
{
    const struct device_ops *device = outpost->party->device;
    wire_close(outpost->listener);
    free(outpost->ports);
    roster_close(&outpost->roster);
    staging_close(&outpost->wire_memory);
    staging_close(&outpost->host_memory);
    share_close(&outpost->share);
    muster_free(outpost->own.start, seat_of(outpost, outpost->rank)->device);
    outpost->verifier->close(outpost->scratch);
    device->stream_destroy(outpost->streams[0]);
    device->stream_destroy(outpost->streams[1]);
    log_close(&outpost->log);
    bootstrap_leave(outpost->table);
}
