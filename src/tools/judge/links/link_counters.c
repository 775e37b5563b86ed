/* Findings and notes from the error counters. */
#include "tools/judge/links/link_counters.h"

#include <stdio.h>

#include "tools/judge/counter_blame.h"

static bool is_on_rail(const void *context, const struct counter_rise *rise)
{
    const struct link_graph *graph = context;
    for (const struct graph_link *link = graph->links; link < graph->links + graph->link_count;
         link++)
        for (int end = 0; end < 2 && link->kind == LINK_RAIL; end++)
            if (strcmp(graph->nics[link->nics[end]].nic.name, rise->part.name) == 0 &&
                strcmp(graph->ranks[link->ranks[end]].rank_info.host, rise->host) == 0)
                return true;
    return rise->part.kind == COUNTER_PART_GPU;
}

static muster_status add_finding(struct link_judgement *judgement, const struct link_graph *graph,
                                 const struct counter_rise *rise, const struct counter_blame *found,
                                 muster_error *error)
{
    struct link_finding finding =
        link_graph_setup_finding(PROBLEM_ERRORS, found->blame, found->part);
    for (int i = 0; i < judgement->findings.count; i++)
        if (judgement->findings.list[i].problem == PROBLEM_ERRORS &&
            strcmp(judgement->findings.list[i].part.text, found->part.text) == 0)
            return MUSTER_OK;
    finding.in_doubt = found->in_doubt;
    finding.text = phrase("%s: %s.", found->part.text, found->text.text);
    finding.advice = found->advice;
    for (int rank = 0; rank < graph->rank_count; rank++)
        if (strcmp(graph->ranks[rank].rank_info.host, rise->host) == 0)
            host_set_add(&finding.hosts[0], graph->ranks[rank].host);
    if (found->blame <= BLAME_NIC) {
        snprintf(finding.devices[finding.device_count++], NIC_NAME_SIZE, "%.31s", rise->part.name);
        memcpy(finding.bus, rise->part.bus, sizeof finding.bus);
    }
    judgement->verdict = VERDICT_FAIL;
    return link_findings_append(&judgement->findings, &finding, error);
}

muster_status link_counters_judge(struct link_judgement *judgement, struct link_graph *graph,
                                  struct counter_report *report, muster_error *error)
{
    counter_report_mark_used(report, is_on_rail, graph);
    for (int i = 0; i < report->gap_count; i++)
        link_graph_note(graph, "Unchecked on %s: %s.", report->gaps[i].host,
                        counter_gap_text(&report->gaps[i]).text);
    for (int i = 0; i < report->rise_count; i++) {
        const struct counter_blame found = counter_blame_of(report, i);
        if (found.severity == COUNTER_FAULT)
            TRY(add_finding(judgement, graph, &report->rises[i], &found, error));
        else if (found.severity == COUNTER_WARNING)
            link_graph_note(graph, "%s: %s. %s", found.part.text, found.text.text,
                            found.advice.text);
    }
    return MUSTER_OK;
}
