/* The rules for a slow link. docs/links.md has them as a table. */
#include "tools/links/outliers.h"

#include <stdlib.h>

#include "common/error.h"

enum { LATENCY_FACTOR = 3 };

/* Where the CPU moves the data, the engine's ranks yield to each other and to any other load. */
static const struct rule {
    double least_share;            /* of the usual rate */
    double least_duplex;           /* of its own one-way rate, for raw transfers both ways */
    double margin_us[TIE_METHODS]; /* beyond LATENCY_FACTOR times the usual latency */
    int tries;
} rules[] = {
    [MEDIUM_SHARED] = {0, 0, {500, 3000}, 4},   [MEDIUM_SOFTWARE] = {0.7, 0, {500, 3000}, 4},
    [MEDIUM_PCIE] = {0.7, 0, {20, 20}, 2},      [MEDIUM_RDMA] = {0.8, 0.6, {20, 20}, 2},
    [MEDIUM_NVLINK] = {0.85, 0.6, {20, 20}, 2},
};

struct sample {
    uint64_t likeness;
    int group;
    double value;
    double *usual;
};

static int compare_classes(const struct sample *a, const struct sample *b)
{
    if (a->group != b->group)
        return a->group - b->group;
    return (a->likeness > b->likeness) - (a->likeness < b->likeness);
}

static int compare_samples(const void *one, const void *other)
{
    const struct sample *a = one, *b = other;
    const int order = compare_classes(a, b);
    return order ? order : (a->value > b->value) - (a->value < b->value);
}

/*
 * One bad part in four spoils half the links, so rates take the upper of two medians. Latency
 * takes the lower quartile: its margin is wide, and noise only adds to it.
 */
static void set_class(struct sample *samples, size_t count, enum figure figure)
{
    size_t first = 0;
    while (first < count && samples[first].value == 0)
        first++;
    const size_t chosen = first + (count - first) / (figure == FIGURE_LATENCY ? 4 : 2);
    for (size_t i = 0; i < count; i++)
        *samples[i].usual = chosen < count ? samples[chosen].value : 0;
}

static void set_figure(struct mesh *mesh, enum tie_method method, enum figure figure,
                       struct sample *samples)
{
    size_t count = 0;
    for (int i = 0; i < mesh->tie_count; i++) {
        const struct tie *tie = &mesh->ties[i];
        for (int way = 0; way < 2; way++) {
            struct reading *reading = &mesh->gaugings[i][method].ways[way];
            const bool reads_host = tie->kind == TIE_HOST && way == 1;
            samples[count++] = (struct sample){
                tie->likeness, (int)(tie->medium * TIE_KINDS + tie->kind) * 2 + reads_host,
                reading->figures[figure], &reading->usual[figure]};
        }
    }
    qsort(samples, count, sizeof *samples, compare_samples);
    for (size_t start = 0, end = 0; start < count; start = end) {
        while (end < count && compare_classes(&samples[start], &samples[end]) == 0)
            end++;
        set_class(samples + start, end - start, figure);
    }
}

muster_status outliers_set_usual(struct mesh *mesh, muster_error *error)
{
    struct sample *samples = calloc(2 * (size_t)mesh->tie_count + 1, sizeof *samples);
    if (!samples)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory to compare the links");
    for (enum tie_method method = 0; method < TIE_METHODS; method++)
        for (enum figure figure = 0; figure < FIGURES; figure++)
            set_figure(mesh, method, figure, samples);
    free(samples);
    return MUSTER_OK;
}

static bool trails_its_like(const struct rule *rule, enum tie_method method,
                            const struct reading *reading, enum figure figure)
{
    const double value = reading->figures[figure], usual = reading->usual[figure];
    if (value == 0 || usual == 0)
        return false;
    return figure == FIGURE_LATENCY ? value > LATENCY_FACTOR * usual + rule->margin_us[method]
                                    : value < rule->least_share * usual;
}

/* This needs no like link, so it also finds a fault that all links have. */
static bool is_half_duplex(const struct rule *rule, const struct gauging *gauging, int way)
{
    const double both = gauging->ways[way].figures[FIGURE_BOTH_WAYS];
    return both > 0 && both < rule->least_duplex * gauging->ways[0].figures[FIGURE_ONE_WAY] &&
           both < rule->least_duplex * gauging->ways[1].figures[FIGURE_ONE_WAY];
}

/* Nor does this. A link that has lost a generation or half its lanes cannot reach half its rate. */
static bool trails_its_slot(const struct tie *tie, const struct reading *reading)
{
    const double rate = reading->figures[FIGURE_ONE_WAY];
    return rate > 0 && rate < tie->nominal_gbps / 2;
}

unsigned outliers_in(const struct mesh *mesh, int tie, enum tie_method method)
{
    const struct rule *rule = &rules[mesh->ties[tie].medium];
    const struct gauging *gauging = &mesh->gaugings[tie][method];
    unsigned bad = 0;
    for (int way = 0; way < 2; way++) {
        for (enum figure figure = 0; figure < FIGURES; figure++)
            if (trails_its_like(rule, method, &gauging->ways[way], figure))
                bad |= figure_bit(figure, way);
        if (trails_its_slot(&mesh->ties[tie], &gauging->ways[way]))
            bad |= figure_bit(FIGURE_ONE_WAY, way);
        if (method == BY_RAW && is_half_duplex(rule, gauging, way))
            bad |= figure_bit(FIGURE_BOTH_WAYS, way);
    }
    return bad;
}

muster_error outliers_describe(const struct mesh *mesh, int tie, enum tie_method method,
                               enum figure figure, int way)
{
    const struct reading *reading = &mesh->gaugings[tie][method].ways[way];
    const double value = reading->figures[figure], usual = reading->usual[figure];
    muster_error text;
    if (figure == FIGURE_LATENCY)
        error_format(&text, "takes %.1f us, and like links %.1f", value, usual);
    else if (trails_its_like(&rules[mesh->ties[tie].medium], method, reading, figure))
        error_format(&text, "carries %.3g GB/s %s, and like links %.3g", value,
                     figure == FIGURE_ONE_WAY ? "one way" : "while both ways run", usual);
    else if (figure == FIGURE_ONE_WAY)
        error_format(&text, "carries %.3g GB/s one way, and its PCIe link is made for %.3g", value,
                     mesh->ties[tie].nominal_gbps);
    else
        error_format(&text, "carries %.3g GB/s while both ways run, but %.3g one way", value,
                     reading->figures[FIGURE_ONE_WAY]);
    return text;
}

int outliers_tries(const struct tie *tie)
{
    return rules[tie->medium].tries;
}
