/*
 * The ties between hosts. A host's rails are the NICs that its ranks send by, and those that most
 * like hosts send by: a port that came up slowly is passed over by the engine, but not here.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tools/links/link_list.h"
#include "tools/links/schedule.h"

/* The NICs of all ranks of one host. */
struct panel {
    struct nic_list list;
    int first;  /* of them, in the mesh */
    int proper; /* how many are no last resort */
    uint32_t sent_by;
};

/* A NIC is measured by the nearest of the ranks that send by it. */
static int claim(const struct nic_list *list, int index)
{
    return (int)(list->own >> index & 1) * UINT8_MAX - list->distances[index];
}

static muster_status take_nics(struct mesh *mesh, struct panel *panel, const struct nic_list *lists,
                               int rank, muster_error *error)
{
    const struct nic_list *list = &lists[rank];
    panel->list.host = list->host;
    panel->list.stack = list->stack;
    for (int index = 0; index < (int)list->count; index++) {
        const struct mesh_nic offer = {.nic = list->nics[index], .rank = rank, .index = index};
        uint32_t at = 0;
        while (at < panel->list.count && !nics_same(&panel->list.nics[at], &offer.nic))
            at++;
        if (at == MAX_NICS)
            continue;
        if (at == panel->list.count) {
            panel->list.nics[panel->list.count++] = offer.nic;
            panel->proper += !offer.nic.last_resort;
            TRY(mesh_add_nic(mesh, &offer, error));
        }
        struct mesh_nic *held = &mesh->nics[panel->first + at];
        if (claim(list, index) > claim(&lists[held->rank], held->index))
            *held = offer;
        panel->sent_by |= (list->own >> index & 1) << at;
    }
    return MUSTER_OK;
}

static uint32_t named(const struct panel *panel, const char *name)
{
    for (uint32_t at = 0; at < panel->list.count; at++)
        if (strcmp(panel->list.nics[at].name, name) == 0)
            return 1U << at;
    return 0;
}

/* Of the other hosts with as many ranks: how many there are, and which send by a NIC of a name. */
struct custom {
    int hosts, users;
    int first_user;
};

static struct custom custom_of(const struct mesh *mesh, const struct panel *panels, int host,
                               const char *name)
{
    struct custom custom = {0};
    for (int other = mesh->host_count - 1; other >= 0; other--) {
        if (other == host || mesh->hosts[other].ranks != mesh->hosts[host].ranks)
            continue;
        custom.hosts++;
        if (!(named(&panels[other], name) & panels[other].sent_by))
            continue;
        custom.users++;
        custom.first_user = other;
    }
    return custom;
}

static struct mesh_finding nic_gap(const struct mesh *mesh, enum problem problem, int host,
                                   const char *name)
{
    struct mesh_finding gap =
        mesh_gap(problem, BLAME_NIC, phrase("%s %s", mesh->hosts[host].name, name));
    host_set_add(&gap.hosts[0], host);
    snprintf(gap.devices[gap.device_count++], NIC_NAME_SIZE, "%s", name);
    return gap;
}

/* Hosts with equally many NICs may just name them differently. */
static muster_status follow_custom(struct mesh *mesh, struct panel *panels, int host, int model,
                                   const char *name, muster_error *error)
{
    struct panel *panel = &panels[host];
    const uint32_t namesake = named(panel, name);
    if (namesake & panel->list.own || (!namesake && panel->proper >= panels[model].proper))
        return MUSTER_OK;
    const struct custom custom = custom_of(mesh, panels, host, name);
    if (custom.users == 0 || custom.first_user != model)
        return MUSTER_OK;
    if (namesake) {
        panel->list.own |= 2 * custom.users > custom.hosts ? namesake : 0;
        return MUSTER_OK;
    }
    if (2 * custom.users < custom.hosts)
        return MUSTER_OK;
    struct mesh_finding gap = nic_gap(mesh, PROBLEM_DEAD, host, name);
    gap.text = phrase("%s is down or missing: %d of the %d other hosts, such as %s, send by it.",
                      gap.part.text, custom.users, custom.hosts, mesh->hosts[model].name);
    gap.advice = phrase("Check its cable and switch port.");
    return mesh_add_finding(&mesh->gaps, &gap, error);
}

static muster_status choose_rails(struct mesh *mesh, struct panel *panels, int host,
                                  muster_error *error)
{
    struct panel *panel = &panels[host];
    panel->list.own = panel->sent_by;
    for (int model = 0; model < mesh->host_count; model++)
        for (uint32_t at = 0; at < panels[model].list.count; at++)
            if (panels[model].sent_by >> at & 1)
                TRY(follow_custom(mesh, panels, host, model, panels[model].list.nics[at].name,
                                  error));
    panel->list.dealt = panel->list.own;
    for (uint32_t at = 0; at < panel->list.count; at++)
        mesh->nics[panel->first + at].is_rail = panel->list.own >> at & 1;
    return MUSTER_OK;
}

static struct tie rail_between(const struct mesh *mesh, int one, int other,
                               const struct rail_end *ends)
{
    const struct mesh_nic *a = &mesh->nics[one], *b = &mesh->nics[other];
    const struct seat *seats[2] = {&mesh->ranks[a->rank].seat, &mesh->ranks[b->rank].seat};
    const bool offloaded = mesh->rdma && a->nic.bus[0] && b->nic.bus[0];
    const bool looped =
        seats[0]->machine == seats[1]->machine && seats[0]->stack == seats[1]->stack;
    return (struct tie){.kind = TIE_RAIL,
                        .medium = offloaded ? MEDIUM_RDMA
                                  : looped  ? MEDIUM_SHARED
                                            : MEDIUM_SOFTWARE,
                        .ranks = {a->rank, b->rank},
                        .nics = {one, other},
                        .likeness = (uint64_t)(a->nic.infiniband << 2) |
                                    (uint64_t)(ends[a->rank].gpu_direct + ends[b->rank].gpu_direct),
                        .gpu_direct = {ends[a->rank].gpu_direct, ends[b->rank].gpu_direct},
                        .uses = {true, true}};
}

/* Whether the PCIe path at each end of a rail can carry all rails between its two ranks at once. */
static bool fits_siblings(const struct mesh *mesh, const struct tie *tie, const struct tie *first,
                          const struct rail_end *ends)
{
    int count = 0;
    bool shares_port = false;
    double gbps[2] = {0, 0}, narrowest[2] = {INFINITY, INFINITY};
    for (const struct tie *other = first; other < mesh->ties + mesh->tie_count; other++) {
        if (other->ranks[0] != tie->ranks[0] || other->ranks[1] != tie->ranks[1])
            continue;
        count++;
        for (int end = 0; end < 2; end++) {
            const struct mesh_nic *nic = &mesh->nics[other->nics[end]];
            gbps[end] += (double)nic->nic.mbps / MEGABITS_PER_GIGABYTE;
            narrowest[end] = fmin(narrowest[end], ends[nic->rank].direct_gbps[nic->index]);
            shares_port |= other != tie && other->nics[end] == tie->nics[end];
        }
    }
    return count > 1 && !shares_port && tie->medium == MEDIUM_RDMA &&
           gbps[0] < USABLE_PCIE * narrowest[0] && gbps[1] < USABLE_PCIE * narrowest[1];
}

static muster_status join_hosts(struct mesh *mesh, const struct panel *panels, const int hosts[2],
                                const struct rail_end *ends, muster_error *error)
{
    const struct panel *a = &panels[hosts[0]], *b = &panels[hosts[1]];
    struct path paths[MAX_NICS];
    const int count = paths_between(&a->list, &b->list, mesh->rdma, paths);
    const int before = mesh->tie_count;
    for (const struct path *path = paths; path < paths + count; path++) {
        const int one = a->first + path->nics[0], other = b->first + path->nics[1];
        const bool both_rails = mesh->nics[one].is_rail && mesh->nics[other].is_rail;
        const bool sure = path->expected || (!mesh->rdma && path->sends[0] && path->sends[1]);
        const struct tie tie = rail_between(mesh, one, other, ends);
        if (both_rails && sure)
            TRY(mesh_add_tie(mesh, &tie, error));
    }
    for (int i = before; i < mesh->tie_count; i++)
        mesh->ties[i].has_siblings = fits_siblings(mesh, &mesh->ties[i], &mesh->ties[before], ends);
    if (mesh->tie_count > before)
        return MUSTER_OK;
    struct mesh_finding gap =
        mesh_gap(PROBLEM_UNMEASURED, BLAME_LINK,
                 phrase("%s to %s", mesh->hosts[hosts[0]].name, mesh->hosts[hosts[1]].name));
    for (int end = 0; end < 2; end++)
        host_set_add(&gap.hosts[end], hosts[end]);
    gap.text = phrase("%s was not measured: no two of their NICs form a rail.", gap.part.text);
    gap.advice = phrase("Compare `muster topo` on both hosts.");
    return mesh_add_finding(&mesh->gaps, &gap, error);
}

static int rail_of(const struct mesh *mesh, int nic)
{
    while (mesh->nics[nic].rail != nic)
        nic = mesh->nics[nic].rail;
    return nic;
}

/* The fastest port of a rail sets its class, so that slow ports do not lower their own bar. */
static void rate_rails(struct mesh *mesh, uint32_t *fastest)
{
    struct tie *const end = mesh->ties + mesh->tie_count;
    for (int nic = 0; nic < mesh->nic_count; nic++)
        mesh->nics[nic].rail = nic;
    for (const struct tie *tie = mesh->ties; tie < end; tie++) {
        if (tie->kind != TIE_RAIL)
            continue;
        const int one = rail_of(mesh, tie->nics[0]), other = rail_of(mesh, tie->nics[1]);
        mesh->nics[one > other ? one : other].rail = one < other ? one : other;
    }
    for (struct mesh_nic *nic = mesh->nics; nic < mesh->nics + mesh->nic_count; nic++) {
        nic->rail = rail_of(mesh, nic->rail);
        fastest[nic->rail] = (uint32_t)size_max(fastest[nic->rail], nic->nic.mbps);
    }
    for (struct tie *tie = mesh->ties; tie < end; tie++) {
        if (tie->kind != TIE_RAIL)
            continue;
        const uint32_t mbps = fastest[mesh->nics[tie->nics[0]].rail];
        tie->likeness |= (uint64_t)mbps << 3;
        tie->nominal_gbps = mesh->limits.nic_gbps > 0    ? (float)mesh->limits.nic_gbps
                            : tie->medium == MEDIUM_RDMA ? (float)mbps / MEGABITS_PER_GIGABYTE
                                                         : 0;
    }
}

/* Such as a RoCE port with an address in the wrong subnet. */
static muster_status find_unpaired(struct mesh *mesh, int nic, muster_error *error)
{
    for (int other = 0; other < mesh->nic_count; other++)
        if (other != nic && mesh->nics[other].rail == mesh->nics[nic].rail)
            return MUSTER_OK;
    struct mesh_finding gap = nic_gap(
        mesh, PROBLEM_UNMEASURED, mesh->ranks[mesh->nics[nic].rank].host, mesh->nics[nic].nic.name);
    gap.text = phrase("%s forms a rail with no NIC of another host.", gap.part.text);
    gap.advice = phrase("Check its address.");
    return mesh_add_finding(&mesh->gaps, &gap, error);
}

static muster_status add_rails(struct mesh *mesh, struct panel *panels,
                               const struct nic_list *lists, const struct rail_end *ends,
                               muster_error *error)
{
    const int hosts = mesh->host_count;
    for (int host = 0; host < hosts; host++) {
        panels[host].first = mesh->nic_count;
        for (int rank = 0; rank < mesh->rank_count; rank++)
            if (mesh->ranks[rank].host == host)
                TRY(take_nics(mesh, &panels[host], lists, rank, error));
    }
    for (struct mesh_nic *nic = mesh->nics; nic < mesh->nics + mesh->nic_count; nic++)
        nic->pci_gbps = ends[nic->rank].pci_gbps[nic->index];
    for (int host = 0; host < hosts; host++)
        TRY(choose_rails(mesh, panels, host, error));
    for (int day = 0; day < schedule_days(hosts); day++) {
        for (int host = 0; host < hosts; host++) {
            const int other = schedule_opponent(hosts, day, host);
            if (host < other)
                TRY(join_hosts(mesh, panels, (int[]){host, other}, ends, error));
        }
    }
    uint32_t *fastest = calloc((size_t)mesh->nic_count + 1, sizeof *fastest);
    if (!fastest)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the hosts' NICs");
    rate_rails(mesh, fastest);
    free(fastest);
    for (int nic = 0; nic < mesh->nic_count; nic++)
        if (mesh->nics[nic].is_rail)
            TRY(find_unpaired(mesh, nic, error));
    return MUSTER_OK;
}

muster_status ties_add_rails(struct mesh *mesh, const struct nic_list *lists,
                             const struct rail_end *ends, muster_error *error)
{
    struct panel *panels = calloc((size_t)mesh->host_count, sizeof *panels);
    if (!panels)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the hosts' NICs");
    const muster_status status = add_rails(mesh, panels, lists, ends, error);
    free(panels);
    return status;
}
