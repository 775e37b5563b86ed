/* The results for a terminal: a matrix for one host, a summary of every kind, and the findings. */
#include <stdio.h>

#include "common/error.h"
#include "perf/measure/statistics.h"
#include "tools/judge/thresholds/link_thresholds.h"
#include "tools/links/print.h"

enum { MAX_MATRIX_RANKS = 16, MAX_PRINTED_FINDINGS = 40 };

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static int digits_for(double rate)
{
    return rate < 999 ? 3 : 4;
}

/* A column of -1 is host memory, and so is a row. */
static void print_cell(const struct link_graph *graph, enum link_method method, int row, int column)
{
    muster_error cell = {"-"};
    for (int i = 0; i < 2 * graph->link_count; i++) {
        const struct graph_link *link = &graph->links[i / 2];
        const int ends[2] = {link->ranks[0], link->kind == LINK_HOST ? -1 : link->ranks[1]};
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
        printf("  %7.4g %7.4g %7.4g", all.least, all.median, all.most);
    }
    putchar('\n');
}

muster_status print_links_text(const struct link_graph *graph, const struct link_findings *findings,
                               double seconds, muster_error *error)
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
    for (int i = 0; i < findings->count && i < MAX_PRINTED_FINDINGS; i++)
        printf("%s: %s %s\n", link_problem_names[findings->list[i].problem],
               findings->list[i].text.text, findings->list[i].advice.text);
    printf("%d finding%s%s\n", findings->count, plural(findings->count),
           findings->count > MAX_PRINTED_FINDINGS ? "; --json lists them all" : "");
    return MUSTER_OK;
}
