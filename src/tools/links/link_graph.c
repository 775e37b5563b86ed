/* Building a link graph, naming its parts, and keeping its results. */
#include "tools/links/link_graph.h"

#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/list.h"
#include "common/parse.h"
#include "perf/run/gpu_assignment.h"

const char *const link_kind_names[LINK_KINDS] = {"pair", "host", "rail", "mnnvl"};
const char *const link_method_names[LINK_METHODS] = {"raw", "engine"};
const char *const link_problem_names[PROBLEMS] = {"dead",      "mtu",   "wrong",  "slow",
                                                  "congested", "lossy", "errors", "unmeasured"};

muster_status link_limits_read(struct link_limits *limits, const char *tolerance,
                               const char *nic_gbps, muster_error *error)
{
    if (tolerance)
        TRY(parse_percent("--tolerance", tolerance, 1, 90, &limits->tolerance, error));
    if (nic_gbps)
        TRY(parse_number("--nic-gbps", nic_gbps, 0.001, 1e5, &limits->nic_gbyte_s, error));
    limits->nic_gbyte_s /= 8;
    return MUSTER_OK;
}

/* CUDA's ordinal, unless processes see different GPUs; then its place in the order of the bus. */
static int gpu_number(const struct link_graph *graph, const struct graph_rank *rank)
{
    const struct graph_rank *end = graph->ranks + graph->rank_count;
    int before = 0;
    bool repeats = false;
    for (const struct graph_rank *one = graph->ranks; one < end; one++) {
        if (one->host != rank->host)
            continue;
        before += strcmp(one->rank_info.info.bus_id, rank->rank_info.info.bus_id) < 0;
        for (const struct graph_rank *other = one + 1; other < end; other++)
            repeats |=
                other->host == rank->host && other->rank_info.device == one->rank_info.device;
    }
    return repeats ? before : rank->rank_info.device;
}

static void name_ranks(struct link_graph *graph, const struct rank_info *rank_infos)
{
    for (int i = 0; i < graph->rank_count; i++) {
        struct graph_rank *rank = &graph->ranks[i];
        const bool on_gpu = rank_infos[i].device != MUSTER_HOST;
        rank->first_on_gpu = on_gpu ? 0 : i;
        while (!gpu_assignment_ranks_on_device(&rank_infos[rank->first_on_gpu], 1, &rank_infos[i]))
            rank->first_on_gpu++;
        if (on_gpu &&
            gpu_assignment_ranks_on_device(rank_infos, graph->rank_count, &rank_infos[i]) == 1)
            snprintf(rank->part, sizeof rank->part, "GPU %d", gpu_number(graph, rank));
        else
            snprintf(rank->part, sizeof rank->part, "rank %d", i);
    }
}

muster_status link_graph_open(struct link_graph *graph, const struct rank_info *rank_infos,
                              const uint64_t *hosts, int ranks, muster_error *error)
{
    *graph = (struct link_graph){.rank_count = ranks,
                                 .hosts = calloc((size_t)ranks, sizeof *graph->hosts),
                                 .ranks = calloc((size_t)ranks, sizeof *graph->ranks)};
    if (!graph->hosts || !graph->ranks)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the job's ranks");
    for (int i = 0; i < ranks; i++) {
        int first = 0;
        while (hosts[first] != hosts[i])
            first++;
        const int host = first == i ? graph->host_count++ : graph->ranks[first].host;
        memcpy(graph->hosts[host].name, rank_infos[first].host, sizeof rank_infos[first].host);
        graph->ranks[i] = (struct graph_rank){
            .rank_info = rank_infos[i], .host = host, .local_rank = graph->hosts[host].ranks++};
    }
    name_ranks(graph, rank_infos);
    return MUSTER_OK;
}

void link_graph_free(struct link_graph *graph)
{
    for (int link = 0; graph->results && link < graph->link_count; link++)
        for (int method = 0; method < LINK_METHODS; method++)
            free(graph->results[link][method].error);
    free(graph->results);
    free(graph->setup_findings.list);
    free(graph->links);
    free(graph->nics);
    free(graph->ranks);
    free(graph->hosts);
}

/* Reads a name up to the next colon or comma, and finds its host. */
static muster_status read_paired_host(const struct link_graph *graph, const char **text, int *host,
                                      muster_error *error)
{
    const char *name = *text;
    const size_t length = strcspn(name, ":,");
    *text += length;
    for (*host = 0; *host < graph->host_count; ++*host)
        if (strncmp(graph->hosts[*host].name, name, length) == 0 &&
            !graph->hosts[*host].name[length])
            return MUSTER_OK;
    return FAIL(error, MUSTER_INVALID, "--pairs: the job has no host '%.*s'; its first is %s",
                (int)length, name, graph->hosts[0].name);
}

muster_status link_graph_set_pairs(struct link_graph *graph, const char *pairs, muster_error *error)
{
    struct graph_host *hosts = graph->hosts;
    graph->has_pairs = true;
    for (int host = 0; host < graph->host_count; host++)
        hosts[host].partner = -1;
    do {
        int one = 0, other = 0;
        TRY(read_paired_host(graph, &pairs, &one, error));
        const bool has_colon = *pairs++ == ':';
        if (has_colon)
            TRY(read_paired_host(graph, &pairs, &other, error));
        if (!has_colon || *pairs == ':')
            return FAIL(error, MUSTER_INVALID, "--pairs must be like a:b,c:d");
        if (one == other || hosts[one].partner >= 0 || hosts[other].partner >= 0)
            return FAIL(error, MUSTER_INVALID, "--pairs names %s twice",
                        hosts[hosts[one].partner >= 0 ? one : other].name);
        hosts[one].partner = other;
        hosts[other].partner = one;
    } while (*pairs++);
    for (int host = 0; host < graph->host_count; host++)
        if (hosts[host].partner < 0)
            return FAIL(error, MUSTER_INVALID, "--pairs gives %s no partner", hosts[host].name);
    return MUSTER_OK;
}

muster_status link_graph_add_link(struct link_graph *graph, const struct graph_link *link,
                                  muster_error *error)
{
    struct graph_link added = *link;
    added.uses[METHOD_ENGINE] &= !graph->limits.raw_only;
    return added.uses[METHOD_RAW] || added.uses[METHOD_ENGINE]
               ? list_append(&graph->links, &graph->link_count, &added, sizeof added, error)
               : MUSTER_OK;
}

muster_status link_findings_append(struct link_findings *findings,
                                   const struct link_finding *finding, muster_error *error)
{
    return list_append(&findings->list, &findings->count, finding, sizeof *finding, error);
}

void link_graph_note(struct link_graph *graph, const char *format, ...)
{
    muster_error note;
    FORMAT_INTO(note.text, format);
    for (int i = 0; i < graph->note_count; i++)
        if (strcmp(graph->notes[i].text, note.text) == 0)
            return;
    /* The latest note takes the last entry, because it may say why the run ended. */
    if (note.text[0]) {
        graph->note_count += graph->note_count < LINK_GRAPH_MAX_NOTES;
        graph->notes[graph->note_count - 1] = note;
    }
}

muster_status link_graph_alloc_results(struct link_graph *graph, muster_error *error)
{
    graph->results = calloc((size_t)graph->link_count + 1, sizeof *graph->results);
    return graph->results ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "no memory for the results");
}

struct link_finding link_graph_setup_finding(enum link_problem problem, enum blame blame,
                                             muster_error part)
{
    return (struct link_finding){problem, blame, METHOD_RAW, .part = part};
}

static void add_reading(struct link_reading *kept, const struct link_reading *new)
{
    kept->wrong += new->wrong;
    kept->segments += new->segments;
    kept->resent += new->resent;
    for (int metric = 0; metric < METRICS; metric++) {
        double *best = &kept->metrics[metric];
        const double value = new->metrics[metric];
        if (value > 0 && (*best == 0 || (value < *best) == (metric == METRIC_LATENCY)))
            *best = value;
    }
}

void link_result_add(struct link_result *result, const struct link_reading directions[2],
                     bool alone, muster_status status, const char *text)
{
    result->repeats += result->tried && !alone;
    result->alone += alone;
    result->tried = true;
    result->status = status;
    result->passes_small = status != MUSTER_OK && directions[0].metrics[METRIC_LATENCY] > 0;
    if (status != MUSTER_OK) {
        free(result->error);
        result->error = strdup(text);
    }
    for (int direction = 0; direction < 2; direction++) {
        add_reading(&result->directions[direction], &directions[direction]);
        if (!alone)
            add_reading(&result->together[direction], &directions[direction]);
    }
}

const char *link_graph_host_name(const struct link_graph *graph, int rank)
{
    return graph->hosts[graph->ranks[rank].host].name;
}

const char *link_graph_end_name(const struct link_graph *graph, const struct graph_link *link,
                                int end)
{
    if (link->kind == LINK_RAIL)
        return graph->nics[link->nics[end]].nic.name;
    return link->kind == LINK_HOST_MEMORY && end == 1 ? "memory"
                                                      : graph->ranks[link->ranks[end]].part;
}

muster_error link_graph_direction_name(const struct link_graph *graph,
                                       const struct graph_link *link, int direction)
{
    return phrase("%s %s to %s %s", link_graph_host_name(graph, link->ranks[direction]),
                  link_graph_end_name(graph, link, direction),
                  link_graph_host_name(graph, link->ranks[!direction]),
                  link_graph_end_name(graph, link, !direction));
}

/* The rails between two hosts are added together, so siblings lie near each other. */
const struct graph_link *link_graph_next_sibling(const struct link_graph *graph,
                                                 const struct graph_link *link,
                                                 const struct graph_link *previous)
{
    const int index = (int)(link - graph->links);
    const int first = previous           ? (int)(previous - graph->links) + 1
                      : index > MAX_NICS ? index - MAX_NICS
                                         : 0;
    for (int i = first; link->has_siblings && i < graph->link_count && i < index + MAX_NICS; i++) {
        const struct graph_link *other = &graph->links[i];
        if (i != index && other->kind == LINK_RAIL && other->ranks[0] == link->ranks[0] &&
            other->ranks[1] == link->ranks[1])
            return other;
    }
    return NULL;
}
