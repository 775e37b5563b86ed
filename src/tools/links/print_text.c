/* The results for a terminal: a matrix for one host, a summary of every kind, and the findings. */
#include <stdio.h>

#include "common/error.h"
#include "perf/measure/statistics.h"
#include "tools/judge/link_rules.h"
#include "tools/links/print.h"

enum { MOST_IN_MATRIX = 16, MOST_FINDINGS = 40 };

static const char *plural(int count)
{
    return count == 1 ? "" : "s";
}

static int digits_for(double rate)
{
    return rate < 999 ? 3 : 4;
}

/* A column of -1 is host memory, and so is a row. */
static void print_cell(const struct mesh *mesh, enum tie_method method, int row, int column)
{
    muster_error cell = {"-"};
    for (int i = 0; i < 2 * mesh->tie_count; i++) {
        const struct tie *tie = &mesh->ties[i / 2];
        const int ends[2] = {tie->ranks[0], tie->kind == TIE_HOST ? -1 : tie->ranks[1]};
        const struct gauging *gauging = &mesh->gaugings[i / 2][method];
        const struct reading *reading = &gauging->ways[i % 2];
        if (ends[i % 2] != row || ends[!(i % 2)] != column || !gauging->tried)
            continue;
        const double one = reading->figures[FIGURE_ONE_WAY],
                     both = reading->figures[FIGURE_BOTH_WAYS];
        if (gauging->status != MUSTER_OK || reading->wrong)
            error_format(&cell, "%s", reading->wrong ? "wrong" : "failed");
        else
            error_format(&cell, "%s%.*g/%.*g",
                         link_speed_of(mesh, tie, method, gauging->ways).bad ? "*" : "",
                         digits_for(one), one, digits_for(both), both);
    }
    printf(" %10s", cell.text);
}

static void print_matrix(const struct mesh *mesh, enum tie_method method)
{
    const int first = method == BY_RAW && mesh->ranks[0].seat.device != MUSTER_HOST ? -1 : 0;
    if (mesh->rank_count - first < 2)
        return;
    printf("\n%s, GB/s from row to column, one way/both ways:\n%-7s", tie_method_names[method], "");
    for (int column = first; column < mesh->rank_count; column++)
        printf(" %10s", column < 0 ? "memory" : mesh->ranks[column].part);
    for (int row = first; row < mesh->rank_count; row++) {
        printf("\n%-7s", row < 0 ? "memory" : mesh->ranks[row].part);
        for (int column = first; column < mesh->rank_count; column++)
            print_cell(mesh, method, row, column);
    }
    putchar('\n');
}

static void print_summary(const struct mesh *mesh, enum tie_kind kind, enum tie_method method,
                          double *values)
{
    for (enum figure figure = 0; figure < FIGURES; figure++) {
        struct iteration_times list = {.microseconds = values};
        for (int i = 0; i < 2 * mesh->tie_count; i++) {
            values[list.count] = mesh->gaugings[i / 2][method].ways[i % 2].figures[figure];
            list.count += mesh->ties[i / 2].kind == kind && values[list.count] > 0;
        }
        if (figure == 0 && list.count == 0)
            return;
        if (figure == 0)
            printf("%-5s %-7s %5d", tie_kind_names[kind], tie_method_names[method],
                   (int)list.count / 2);
        const struct statistics all = statistics_of(&list);
        printf("  %7.4g %7.4g %7.4g", all.least, all.median, all.most);
    }
    putchar('\n');
}

muster_status mesh_print(const struct mesh *mesh, const struct mesh_findings *findings,
                         double seconds, muster_error *error)
{
    double *values = calloc(2 * (size_t)mesh->tie_count + 1, sizeof *values);
    if (!values)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory to print the results");
    printf("%d rank%s on %d host%s (%s): %d link%s in %d round%s, %.1f s\n", mesh->rank_count,
           plural(mesh->rank_count), mesh->host_count, plural(mesh->host_count),
           mesh->ranks[0].seat.info.name, mesh->tie_count, plural(mesh->tie_count), mesh->rounds,
           plural(mesh->rounds), seconds);
    for (enum tie_method method = 0; method < TIE_METHODS; method++)
        if (mesh->host_count == 1 && mesh->rank_count <= MOST_IN_MATRIX)
            print_matrix(mesh, method);
    printf("\n%19s%25s%25s%25s\nkind  method  links", "", "latency, us", "one way, GB/s",
           "both ways, GB/s each");
    for (enum figure figure = 0; figure < FIGURES; figure++)
        printf("  %7s %7s %7s", "least", "median", "most");
    putchar('\n');
    for (enum tie_kind kind = 0; kind < TIE_KINDS; kind++)
        for (enum tie_method method = 0; method < TIE_METHODS; method++)
            print_summary(mesh, kind, method, values);
    free(values);

    putchar('\n');
    for (int i = 0; i < mesh->note_count; i++)
        printf("note: %s\n", mesh->notes[i].text);
    for (int i = 0; i < findings->count && i < MOST_FINDINGS; i++)
        printf("%s: %s %s\n", mesh_problem_names[findings->list[i].problem],
               findings->list[i].text.text, findings->list[i].advice.text);
    printf("%d finding%s%s\n", findings->count, plural(findings->count),
           findings->count > MOST_FINDINGS ? "; --json lists them all" : "");
    return MUSTER_OK;
}
