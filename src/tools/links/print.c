/* The results of `muster links`, as text and as JSON. */
#include "tools/links/print.h"

#include <stdio.h>

#include "common/error.h"
#include "perf/measure/statistics.h"
#include "tools/evidence/inventory.h"
#include "tools/judge/thresholds/link_thresholds.h"

/* ---- Text: a matrix for one host, a summary of each kind of link, and the findings */

enum { MAX_MATRIX_RANKS = 16, MAX_PRINTED_FINDINGS = 40 };

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static int digits_for(double rate)
{
    return rate < 999 ? 3 : 4;
}

/* A row or column of -1 is host memory. */
static void print_cell(const struct link_graph *graph, enum link_method method, int row, int column)
{
    muster_error cell = {"-"};
    for (int i = 0; i < 2 * graph->link_count; i++) {
        const struct graph_link *link = &graph->links[i / 2];
        const int ends[2] = {link->ranks[0], link->kind == LINK_HOST_MEMORY ? -1 : link->ranks[1]};
        const struct link_result *result = &graph->results[i / 2][method];
        const struct link_reading *reading = &result->directions[i % 2];
        if (ends[i % 2] != row || ends[!(i % 2)] != column || !result->tried)
            continue;
        const double one = reading->metrics[METRIC_ONE_WAY],
                     both = reading->metrics[METRIC_BOTH_WAYS];
        if (result->status != MUSTER_OK || reading->wrong)
            error_format(&cell, "%s", reading->wrong ? "wrong" : "failed");
        else
            error_format(&cell, "%s%.*g/%.*g",
                         link_speed_of(graph, link, method, result->directions).bad ? "*" : "",
                         digits_for(one), one, digits_for(both), both);
    }
    printf(" %10s", cell.text);
}

static void print_matrix(const struct link_graph *graph, enum link_method method)
{
    const int first =
        method == METHOD_RAW && graph->ranks[0].rank_info.device != MUSTER_HOST ? -1 : 0;
    if (graph->rank_count - first < 2)
        return;
    printf("\n%s, GB/s from row to column, one way/both ways:\n%-7s", link_method_names[method],
           "");
    for (int column = first; column < graph->rank_count; column++)
        printf(" %10s", column < 0 ? "memory" : graph->ranks[column].part);
    for (int row = first; row < graph->rank_count; row++) {
        printf("\n%-7s", row < 0 ? "memory" : graph->ranks[row].part);
        for (int column = first; column < graph->rank_count; column++)
            print_cell(graph, method, row, column);
    }
    putchar('\n');
}

static void print_summary(const struct link_graph *graph, enum link_kind kind,
                          enum link_method method, double *values)
{
    for (enum link_metric metric = 0; metric < METRICS; metric++) {
        struct iteration_times list = {.microseconds = values};
        for (int i = 0; i < 2 * graph->link_count; i++) {
            values[list.count] = graph->results[i / 2][method].directions[i % 2].metrics[metric];
            list.count += graph->links[i / 2].kind == kind && values[list.count] > 0;
        }
        if (metric == 0 && list.count == 0)
            return;
        if (metric == 0)
            printf("%-5s %-7s %5d", link_kind_names[kind], link_method_names[method],
                   (int)list.count / 2);
        const struct statistics all = statistics_of(&list);
        printf("  %7.4g %7.4g %7.4g", all.min, all.median, all.max);
    }
    putchar('\n');
}

muster_status print_links_text(const struct link_graph *graph, const json_t *inventory,
                               const struct link_findings *findings, double seconds,
                               muster_error *error)
{
    double *values = calloc(2 * (size_t)graph->link_count + 1, sizeof *values);
    if (!values)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory to print the results");
    printf("%d rank%s on %d host%s (%s): %d link%s in %d round%s, %.1f s\n", graph->rank_count,
           plural(graph->rank_count), graph->host_count, plural(graph->host_count),
           graph->ranks[0].rank_info.info.name, graph->link_count, plural(graph->link_count),
           graph->rounds, plural(graph->rounds), seconds);
    for (enum link_method method = 0; method < LINK_METHODS; method++)
        if (graph->host_count == 1 && graph->rank_count <= MAX_MATRIX_RANKS)
            print_matrix(graph, method);
    printf("\n%19s%25s%25s%25s\nkind  method  links", "", "latency, us", "one way, GB/s",
           "both ways, GB/s each");
    for (enum link_metric metric = 0; metric < METRICS; metric++)
        printf("  %7s %7s %7s", "least", "median", "most");
    putchar('\n');
    for (enum link_kind kind = 0; kind < LINK_KINDS; kind++)
        for (enum link_method method = 0; method < LINK_METHODS; method++)
            print_summary(graph, kind, method, values);
    free(values);

    putchar('\n');
    for (int i = 0; i < graph->note_count; i++)
        printf("note: %s\n", graph->notes[i].text);
    inventory_differences_print(inventory, "note: ");
    for (int i = 0; i < findings->count && i < MAX_PRINTED_FINDINGS; i++)
        printf("%s: %s %s\n", link_problem_names[findings->list[i].problem],
               findings->list[i].text.text, findings->list[i].advice.text);
    printf("%d finding%s%s\n", findings->count, plural(findings->count),
           findings->count > MAX_PRINTED_FINDINGS ? "; --json lists them all" : "");
    return MUSTER_OK;
}

/* ---- The JSON format "muster-links", which docs/reference/links.md describes */

static json_t *end_json(const struct link_graph *graph, const struct graph_link *link, int end)
{
    return json_pack("{s:o, s:o}", "host", json_text(link_graph_host_name(graph, link->ranks[end])),
                     "part", json_text(link_graph_end_name(graph, link, end)));
}

static json_t *link_json(const struct link_graph *graph, int index, enum link_method method,
                         int direction)
{
    const struct graph_link *link = &graph->links[index];
    const struct link_result *result = &graph->results[index][method];
    const struct link_reading *reading = &result->directions[direction];
    const unsigned bad = link_speed_of(graph, link, method, result->directions).bad;
    bool outlier = false;
    for (enum link_metric metric = 0; metric < METRICS; metric++)
        outlier |= (bad & metric_bit(metric, direction)) != 0;
    const char *error = !result->tried                ? "not tried"
                        : result->status == MUSTER_OK ? NULL
                                                      : result->error;
    return json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:o, s:b, s:i, s:i, s:b, s:f, "
        "s:o, s:o}",
        "kind", link_kind_names[link->kind], "method", link_method_names[method], "from",
        end_json(graph, link, direction), "to", end_json(graph, link, !direction), "latency_us",
        json_figure_or_null(reading->metrics[METRIC_LATENCY]), "one_way",
        json_figure_or_null(reading->metrics[METRIC_ONE_WAY]), "both_ways",
        json_figure_or_null(reading->metrics[METRIC_BOTH_WAYS]), "usual_latency_us",
        json_figure_or_null(reading->usual[METRIC_LATENCY]), "usual_one_way",
        json_figure_or_null(reading->usual[METRIC_ONE_WAY]), "usual_both_ways",
        json_figure_or_null(reading->usual[METRIC_BOTH_WAYS]), "wrong", (json_int_t)reading->wrong,
        "error", json_text(error), "outlier", outlier, "tries_alone", result->alone, "repeats",
        result->repeats, "tried", result->tried, "tolerance_percent",
        100 * link_tolerance_of(graph, link, method), "rated",
        json_figure_or_null(link->nominal_gbps), "resent_percent",
        reading->segments ? json_real(100.0 * (double)reading->resent / (double)reading->segments)
                          : json_null());
}

static json_t *links_json(const struct link_graph *graph)
{
    json_t *links = json_array();
    for (int link = 0; link < graph->link_count; link++)
        for (enum link_method method = 0; method < LINK_METHODS; method++)
            for (int direction = 0; direction < 2 && graph->links[link].uses[method]; direction++)
                links = json_appended(links, link_json(graph, link, method, direction));
    return links;
}

static json_t *ranks_json(const struct link_graph *graph)
{
    json_t *ranks = json_array();
    for (int i = 0; i < graph->rank_count; i++) {
        const struct rank_info *rank_info = &graph->ranks[i].rank_info;
        ranks = json_appended(
            ranks, json_pack("{s:i, s:o, s:i, s:o, s:s, s:s}", "rank", i, "host",
                             json_text(link_graph_host_name(graph, i)), "device", rank_info->device,
                             "name", json_text(rank_info->info.name), "bus", rank_info->info.bus_id,
                             "part", graph->ranks[i].part));
    }
    return ranks;
}

/* The NICs that have a rail that worked. */
static json_t *nics_json(const struct link_graph *graph)
{
    bool *works = calloc((size_t)graph->nic_count + 1, sizeof *works);
    json_t *nics = works ? json_array() : NULL;
    for (int i = 0; i < graph->link_count && works; i++)
        if (graph->links[i].kind == LINK_RAIL &&
            !link_status_is_dead(graph->results[i][METHOD_RAW].status))
            works[graph->links[i].nics[0]] = works[graph->links[i].nics[1]] = true;
    for (int i = 0; i < graph->nic_count && works; i++) {
        const struct graph_nic *nic = &graph->nics[i];
        if (works[i])
            nics = json_appended(nics, json_pack("{s:o, s:o, s:s, s:I}", "host",
                                                 json_text(link_graph_host_name(graph, nic->rank)),
                                                 "name", json_text(nic->nic.name), "transport",
                                                 graph->rdma ? "rdma" : "tcp", "mbps",
                                                 (json_int_t)nic->nic.mbps));
    }
    free(works);
    return nics;
}

static json_t *hosts_json(const struct link_graph *graph, const struct host_set *set)
{
    json_t *hosts = json_array();
    for (int host = 0; host < graph->host_count; host++)
        if (host_set_has(set, host))
            hosts = json_appended(hosts, json_text(graph->hosts[host].name));
    return hosts;
}

static json_t *end_with_address_json(const struct link_graph *graph, const struct graph_link *link,
                                     int end)
{
    char text[IP_TEXT_SIZE];
    return json_with(end_json(graph, link, end), "address",
                     json_text(link->kind == LINK_RAIL
                                   ? ip_text(&graph->nics[link->nics[end]].nic.address, text)
                                   : NULL));
}

static json_t *example_json(const struct link_graph *graph, const struct link_finding *finding)
{
    static const char *const metrics[METRICS] = {"latency_us", "one_way", "both_ways"};
    const struct graph_link *link = finding->link;
    if (!link)
        return json_null();
    return json_pack("{s:o, s:o, s:s, s:s?}", "from",
                     end_with_address_json(graph, link, finding->direction), "to",
                     end_with_address_json(graph, link, !finding->direction), "metric",
                     metrics[finding->metric], "transport",
                     link->kind != LINK_RAIL ? NULL
                     : graph->rdma           ? "rdma"
                                             : "tcp");
}

static json_t *finding_json(const struct link_graph *graph, const struct link_finding *finding)
{
    json_t *devices = json_array();
    for (int i = 0; i < finding->device_count; i++)
        devices = json_appended(devices, json_text(finding->devices[i]));
    return json_pack("{s:s, s:s, s:o, s:[s], s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
                     "problem", link_problem_names[finding->problem], "blame",
                     blame_names[finding->blame], "part", json_text(finding->part.text), "methods",
                     link_method_names[finding->method], "in_doubt", finding->in_doubt,
                     "percent_of_reference", json_figure_or_null(100 * finding->fraction), "hosts",
                     hosts_json(graph, &finding->hosts[0]), "other_hosts",
                     hosts_json(graph, &finding->hosts[1]), "devices", devices, "bus",
                     json_text_or_null(finding->bus), "text", json_text(finding->text.text),
                     "advice", json_text(finding->advice.text), "kind", json_text(finding->kind),
                     "link", example_json(graph, finding));
}

/* The mean rate is that of plain copies while both directions run. */
static json_t *kind_json(const struct link_graph *graph, enum link_kind kind)
{
    int links = 0, rated = 0, rates = 0;
    double sum = 0;
    for (int i = 0; i < graph->link_count; i++) {
        if (graph->links[i].kind != kind)
            continue;
        links++;
        rated += graph->links[i].nominal_gbps > 0 && graph->links[i].uses[METHOD_RAW];
        for (int direction = 0; direction < 2; direction++) {
            const double rate =
                graph->results[i][METHOD_RAW].directions[direction].metrics[METRIC_BOTH_WAYS];
            sum += rate;
            rates += rate > 0;
        }
    }
    return json_pack("{s:i, s:i, s:o}", "links", links, "rated", rated, "raw_both_ways",
                     json_figure_or_null(rates ? sum / rates : 0));
}

json_t *print_links_summary_json(const struct link_graph *graph,
                                 const struct link_findings *findings, double seconds)
{
    json_t *found = json_array(), *notes = json_array(), *kinds = json_object();
    for (int i = 0; i < findings->count; i++)
        found = json_appended(found, finding_json(graph, &findings->list[i]));
    for (int i = 0; i < graph->note_count; i++)
        notes = json_appended(notes, json_text(graph->notes[i].text));
    for (enum link_kind kind = 0; kind < LINK_KINDS; kind++)
        kinds = json_with(kinds, link_kind_names[kind], kind_json(graph, kind));
    return json_pack("{s:s, s:f, s:i, s:o, s:o, s:o, s:o, s:o}", "device",
                     graph->ranks[0].rank_info.device == MUSTER_HOST ? "cpu" : "gpu", "seconds",
                     seconds, "rounds", graph->rounds, "ranks", ranks_json(graph), "nics",
                     nics_json(graph), "kinds", kinds, "findings", found, "notes", notes);
}

json_t *print_links_json(const struct link_graph *graph, const struct link_findings *findings,
                         double seconds)
{
    return json_with(print_links_summary_json(graph, findings, seconds), "links",
                     links_json(graph));
}
