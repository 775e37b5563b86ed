/* The format "muster-links", which docs/reference/links.md describes. */
#include "tools/judge/link_rules.h"
#include "tools/links/print.h"

static json_t *end_json(const struct mesh *mesh, const struct tie *tie, int end)
{
    return json_pack("{s:o, s:o}", "host", json_text(mesh_host_name(mesh, tie->ranks[end])), "part",
                     json_text(mesh_end_name(mesh, tie, end)));
}

static json_t *link_json(const struct mesh *mesh, int index, enum tie_method method, int way)
{
    const struct tie *tie = &mesh->ties[index];
    const struct gauging *gauging = &mesh->gaugings[index][method];
    const struct reading *reading = &gauging->ways[way];
    const unsigned bad = link_speed_of(mesh, tie, method, gauging->ways).bad;
    bool outlier = false;
    for (enum figure figure = 0; figure < FIGURES; figure++)
        outlier |= (bad & figure_bit(figure, way)) != 0;
    const char *error = !gauging->tried                ? "not tried"
                        : gauging->status == MUSTER_OK ? NULL
                                                       : gauging->error;
    return json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:I, s:o, s:b, s:i, s:i, s:o, s:o}",
        "kind", tie_kind_names[tie->kind], "method", tie_method_names[method], "from",
        end_json(mesh, tie, way), "to", end_json(mesh, tie, !way), "latency_us",
        json_figure_or_null(reading->figures[FIGURE_LATENCY]), "one_way",
        json_figure_or_null(reading->figures[FIGURE_ONE_WAY]), "both_ways",
        json_figure_or_null(reading->figures[FIGURE_BOTH_WAYS]), "usual_latency_us",
        json_figure_or_null(reading->usual[FIGURE_LATENCY]), "usual_one_way",
        json_figure_or_null(reading->usual[FIGURE_ONE_WAY]), "usual_both_ways",
        json_figure_or_null(reading->usual[FIGURE_BOTH_WAYS]), "wrong", (json_int_t)reading->wrong,
        "error", json_text(error), "outlier", outlier, "tries_alone", gauging->alone, "repeats",
        gauging->repeats, "rated", json_figure_or_null(tie->nominal_gbps), "resent_percent",
        reading->segments ? json_real(100.0 * (double)reading->resent / (double)reading->segments)
                          : json_null());
}

static json_t *links_json(const struct mesh *mesh)
{
    json_t *links = json_array();
    for (int tie = 0; tie < mesh->tie_count; tie++)
        for (enum tie_method method = 0; method < TIE_METHODS; method++)
            for (int way = 0; way < 2 && mesh->ties[tie].uses[method]; way++)
                links = json_appended(links, link_json(mesh, tie, method, way));
    return links;
}

static json_t *ranks_json(const struct mesh *mesh)
{
    json_t *ranks = json_array();
    for (int i = 0; i < mesh->rank_count; i++) {
        const struct seat *seat = &mesh->ranks[i].seat;
        ranks =
            json_appended(ranks, json_pack("{s:i, s:o, s:i, s:o, s:s, s:s}", "rank", i, "host",
                                           json_text(mesh_host_name(mesh, i)), "device",
                                           seat->device, "name", json_text(seat->info.name), "bus",
                                           seat->info.bus_id, "part", mesh->ranks[i].part));
    }
    return ranks;
}

/* Rails with a link that worked. */
static json_t *nics_json(const struct mesh *mesh)
{
    bool *works = calloc((size_t)mesh->nic_count + 1, sizeof *works);
    json_t *nics = works ? json_array() : NULL;
    for (int i = 0; i < mesh->tie_count && works; i++)
        if (mesh->ties[i].kind == TIE_RAIL && !mesh_means_dead(mesh->gaugings[i][BY_RAW].status))
            works[mesh->ties[i].nics[0]] = works[mesh->ties[i].nics[1]] = true;
    for (int i = 0; i < mesh->nic_count && works; i++) {
        const struct mesh_nic *nic = &mesh->nics[i];
        if (works[i])
            nics = json_appended(nics, json_pack("{s:o, s:o, s:s, s:I}", "host",
                                                 json_text(mesh_host_name(mesh, nic->rank)), "name",
                                                 json_text(nic->nic.name), "transport",
                                                 mesh->rdma ? "rdma" : "tcp", "mbps",
                                                 (json_int_t)nic->nic.mbps));
    }
    free(works);
    return nics;
}

static json_t *hosts_json(const struct mesh *mesh, const struct host_set *set)
{
    json_t *hosts = json_array();
    for (int host = 0; host < mesh->host_count; host++)
        if (host_set_has(set, host))
            hosts = json_appended(hosts, json_text(mesh->hosts[host].name));
    return hosts;
}

static json_t *finding_json(const struct mesh *mesh, const struct mesh_finding *finding)
{
    json_t *devices = json_array();
    for (int i = 0; i < finding->device_count; i++)
        devices = json_appended(devices, json_text(finding->devices[i]));
    return json_pack("{s:s, s:s, s:o, s:[s], s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "problem",
                     mesh_problem_names[finding->problem], "blame", blame_names[finding->blame],
                     "part", json_text(finding->part.text), "methods",
                     tie_method_names[finding->method], "in_doubt", finding->in_doubt,
                     "percent_of_reference", json_figure_or_null(100 * finding->share), "hosts",
                     hosts_json(mesh, &finding->hosts[0]), "other_hosts",
                     hosts_json(mesh, &finding->hosts[1]), "devices", devices, "bus",
                     json_text_or_null(finding->bus), "text", json_text(finding->text.text),
                     "advice", json_text(finding->advice.text));
}

/* The mean rate is that of plain copies while both directions run. */
static json_t *kind_json(const struct mesh *mesh, enum tie_kind kind)
{
    int links = 0, rated = 0, rates = 0;
    double sum = 0;
    for (int i = 0; i < mesh->tie_count; i++) {
        if (mesh->ties[i].kind != kind)
            continue;
        links++;
        rated += mesh->ties[i].nominal_gbps > 0 && mesh->ties[i].uses[BY_RAW];
        for (int way = 0; way < 2; way++) {
            const double rate = mesh->gaugings[i][BY_RAW].ways[way].figures[FIGURE_BOTH_WAYS];
            sum += rate;
            rates += rate > 0;
        }
    }
    return json_pack("{s:i, s:i, s:o}", "links", links, "rated", rated, "raw_both_ways",
                     json_figure_or_null(rates ? sum / rates : 0));
}

json_t *mesh_summary_json(const struct mesh *mesh, const struct mesh_findings *findings,
                          double seconds)
{
    json_t *found = json_array(), *notes = json_array(), *kinds = json_object();
    for (int i = 0; i < findings->count; i++)
        found = json_appended(found, finding_json(mesh, &findings->list[i]));
    for (int i = 0; i < mesh->note_count; i++)
        notes = json_appended(notes, json_text(mesh->notes[i].text));
    for (enum tie_kind kind = 0; kind < TIE_KINDS; kind++)
        kinds = json_with(kinds, tie_kind_names[kind], kind_json(mesh, kind));
    return json_pack("{s:s, s:f, s:i, s:o, s:o, s:o, s:o, s:o}", "device",
                     mesh->ranks[0].seat.device == MUSTER_HOST ? "cpu" : "gpu", "seconds", seconds,
                     "rounds", mesh->rounds, "ranks", ranks_json(mesh), "nics", nics_json(mesh),
                     "kinds", kinds, "findings", found, "notes", notes);
}

json_t *mesh_json(const struct mesh *mesh, const struct mesh_findings *findings, double seconds)
{
    return json_with(mesh_summary_json(mesh, findings, seconds), "links", links_json(mesh));
}
