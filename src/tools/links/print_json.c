/* The format "muster-links", which docs/reference/links.md describes. */
#include "tools/judge/thresholds/link_thresholds.h"
#include "tools/links/print.h"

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
        "{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:o, s:b, s:i, s:i, s:o, s:o}",
        "kind", link_kind_names[link->kind], "method", link_method_names[method], "from",
        end_json(graph, link, direction), "to", end_json(graph, link, !direction), "latency_us",
        json_figure_or_null(reading->metrics[METRIC_LATENCY]), "one_way",
        json_figure_or_null(reading->metrics[METRIC_ONE_WAY]), "both_ways",
        json_figure_or_null(reading->metrics[METRIC_BOTH_WAYS]), "usual_latency_us",
        json_figure_or_null(reading->usual[METRIC_LATENCY]), "usual_one_way",
        json_figure_or_null(reading->usual[METRIC_ONE_WAY]), "usual_both_ways",
        json_figure_or_null(reading->usual[METRIC_BOTH_WAYS]), "wrong", (json_int_t)reading->wrong,
        "error", json_text(error), "outlier", outlier, "tries_alone", result->alone, "repeats",
        result->repeats, "rated", json_figure_or_null(link->nominal_gbps), "resent_percent",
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

/* Rails with a link that worked. */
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

static json_t *finding_json(const struct link_graph *graph, const struct link_finding *finding)
{
    json_t *devices = json_array();
    for (int i = 0; i < finding->device_count; i++)
        devices = json_appended(devices, json_text(finding->devices[i]));
    return json_pack("{s:s, s:s, s:o, s:[s], s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "problem",
                     link_problem_names[finding->problem], "blame", blame_names[finding->blame],
                     "part", json_text(finding->part.text), "methods",
                     link_method_names[finding->method], "in_doubt", finding->in_doubt,
                     "percent_of_reference", json_figure_or_null(100 * finding->share), "hosts",
                     hosts_json(graph, &finding->hosts[0]), "other_hosts",
                     hosts_json(graph, &finding->hosts[1]), "devices", devices, "bus",
                     json_text_or_null(finding->bus), "text", json_text(finding->text.text),
                     "advice", json_text(finding->advice.text));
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
