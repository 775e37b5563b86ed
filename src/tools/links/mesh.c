/* Building a mesh, naming its parts, and keeping its results. */
#include "tools/links/mesh.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/list.h"
#include "common/parse.h"
#include "launch/gpu_assignment.h"

const char *const tie_kind_names[TIE_KINDS] = {"pair", "host", "rail"};
const char *const tie_method_names[TIE_METHODS] = {"raw", "engine"};
const char *const mesh_problem_names[PROBLEMS] = {"dead",      "mtu",   "wrong",     "slow",
                                                  "congested", "lossy", "unmeasured"};

muster_status link_limits_read(struct link_limits *limits, const char *tolerance,
                               const char *nic_gbps, muster_error *error)
{
    if (tolerance)
        TRY(parse_percent("--tolerance", tolerance, 1, 90, &limits->tolerance, error));
    if (nic_gbps)
        TRY(parse_number("--nic-gbps", nic_gbps, 0.001, 1e5, &limits->nic_gbps, error));
    limits->nic_gbps /= 8;
    return MUSTER_OK;
}

/* CUDA's ordinal, unless processes see different GPUs; then its place in the order of the bus. */
static int gpu_number(const struct mesh *mesh, const struct mesh_rank *rank)
{
    const struct mesh_rank *end = mesh->ranks + mesh->rank_count;
    int before = 0;
    bool repeats = false;
    for (const struct mesh_rank *one = mesh->ranks; one < end; one++) {
        if (one->host != rank->host)
            continue;
        before += strcmp(one->seat.info.bus_id, rank->seat.info.bus_id) < 0;
        for (const struct mesh_rank *other = one + 1; other < end; other++)
            repeats |= other->host == rank->host && other->seat.device == one->seat.device;
    }
    return repeats ? before : rank->seat.device;
}

static void name_ranks(struct mesh *mesh, const struct seat *seats)
{
    for (int i = 0; i < mesh->rank_count; i++) {
        struct mesh_rank *rank = &mesh->ranks[i];
        const bool on_gpu = seats[i].device != MUSTER_HOST;
        rank->unit = on_gpu ? 0 : i;
        while (!seating_sharers(&seats[rank->unit], 1, &seats[i]))
            rank->unit++;
        if (on_gpu && seating_sharers(seats, mesh->rank_count, &seats[i]) == 1)
            snprintf(rank->part, sizeof rank->part, "GPU %d", gpu_number(mesh, rank));
        else
            snprintf(rank->part, sizeof rank->part, "rank %d", i);
    }
}

muster_status mesh_open(struct mesh *mesh, const struct seat *seats, const uint64_t *hosts,
                        int ranks, muster_error *error)
{
    *mesh = (struct mesh){.rank_count = ranks,
                          .hosts = calloc((size_t)ranks, sizeof *mesh->hosts),
                          .ranks = calloc((size_t)ranks, sizeof *mesh->ranks)};
    if (!mesh->hosts || !mesh->ranks)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the job's ranks");
    for (int i = 0; i < ranks; i++) {
        int first = 0;
        while (hosts[first] != hosts[i])
            first++;
        const int host = first == i ? mesh->host_count++ : mesh->ranks[first].host;
        memcpy(mesh->hosts[host].name, seats[first].host, sizeof seats[first].host);
        mesh->ranks[i] =
            (struct mesh_rank){.seat = seats[i], .host = host, .place = mesh->hosts[host].ranks++};
    }
    name_ranks(mesh, seats);
    return MUSTER_OK;
}

void mesh_free(struct mesh *mesh)
{
    for (int tie = 0; mesh->gaugings && tie < mesh->tie_count; tie++)
        for (int method = 0; method < TIE_METHODS; method++)
            free(mesh->gaugings[tie][method].error);
    free(mesh->gaugings);
    free(mesh->gaps.list);
    free(mesh->ties);
    free(mesh->nics);
    free(mesh->ranks);
    free(mesh->hosts);
}

muster_status mesh_add_tie(struct mesh *mesh, const struct tie *tie, muster_error *error)
{
    struct tie added = *tie;
    added.uses[BY_ENGINE] &= !mesh->limits.raw_only;
    return added.uses[BY_RAW] || added.uses[BY_ENGINE]
               ? list_append(&mesh->ties, &mesh->tie_count, &added, sizeof added, error)
               : MUSTER_OK;
}

muster_status mesh_add_nic(struct mesh *mesh, const struct mesh_nic *nic, muster_error *error)
{
    return list_append(&mesh->nics, &mesh->nic_count, nic, sizeof *nic, error);
}

muster_status mesh_add_finding(struct mesh_findings *findings, const struct mesh_finding *finding,
                               muster_error *error)
{
    return list_append(&findings->list, &findings->count, finding, sizeof *finding, error);
}

void mesh_note(struct mesh *mesh, const char *format, ...)
{
    muster_error note;
    FORMAT_INTO(note.text, format);
    for (int i = 0; i < mesh->note_count; i++)
        if (strcmp(mesh->notes[i].text, note.text) == 0)
            return;
    /* The last place goes to the latest, which may say why the run ended. */
    if (note.text[0]) {
        mesh->note_count += mesh->note_count < MESH_MOST_NOTES;
        mesh->notes[mesh->note_count - 1] = note;
    }
}

muster_status mesh_keep_results(struct mesh *mesh, muster_error *error)
{
    mesh->gaugings = calloc((size_t)mesh->tie_count + 1, sizeof *mesh->gaugings);
    return mesh->gaugings ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "no memory for the results");
}

struct mesh_finding mesh_gap(enum problem problem, enum blame blame, muster_error part)
{
    return (struct mesh_finding){problem, blame, BY_RAW, .part = part};
}

static void add_reading(struct reading *kept, const struct reading *new)
{
    kept->wrong += new->wrong;
    kept->segments += new->segments;
    kept->resent += new->resent;
    for (int figure = 0; figure < FIGURES; figure++) {
        double *best = &kept->figures[figure];
        const double value = new->figures[figure];
        if (value > 0 && (*best == 0 || (value < *best) == (figure == FIGURE_LATENCY)))
            *best = value;
    }
}

void mesh_record(struct gauging *gauging, const struct reading ways[2], bool alone,
                 muster_status status, const char *text)
{
    gauging->repeats += gauging->tried && !alone;
    gauging->alone += alone;
    gauging->tried = true;
    gauging->status = status;
    gauging->passes_small = status != MUSTER_OK && ways[0].figures[FIGURE_LATENCY] > 0;
    if (status != MUSTER_OK) {
        free(gauging->error);
        gauging->error = strdup(text);
    }
    for (int way = 0; way < 2; way++) {
        add_reading(&gauging->ways[way], &ways[way]);
        if (!alone)
            add_reading(&gauging->together[way], &ways[way]);
    }
}

const char *mesh_host_name(const struct mesh *mesh, int rank)
{
    return mesh->hosts[mesh->ranks[rank].host].name;
}

const char *mesh_end_name(const struct mesh *mesh, const struct tie *tie, int end)
{
    if (tie->kind == TIE_RAIL)
        return mesh->nics[tie->nics[end]].nic.name;
    return tie->kind == TIE_HOST && end == 1 ? "memory" : mesh->ranks[tie->ranks[end]].part;
}

muster_error mesh_way_name(const struct mesh *mesh, const struct tie *tie, int way)
{
    muster_error name;
    error_format(&name, "%s %s to %s %s", mesh_host_name(mesh, tie->ranks[way]),
                 mesh_end_name(mesh, tie, way), mesh_host_name(mesh, tie->ranks[!way]),
                 mesh_end_name(mesh, tie, !way));
    return name;
}

/* The rails between two hosts are added together, so siblings lie near each other. */
const struct tie *mesh_next_sibling(const struct mesh *mesh, const struct tie *tie,
                                    const struct tie *previous)
{
    const int index = (int)(tie - mesh->ties);
    const int first = previous           ? (int)(previous - mesh->ties) + 1
                      : index > MAX_NICS ? index - MAX_NICS
                                         : 0;
    for (int i = first; tie->has_siblings && i < mesh->tie_count && i < index + MAX_NICS; i++) {
        const struct tie *other = &mesh->ties[i];
        if (i != index && other->ranks[0] == tie->ranks[0] && other->ranks[1] == tie->ranks[1])
            return other;
    }
    return NULL;
}
