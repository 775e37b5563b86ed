/* The rules for a slow or lossy link. docs/reference/links.md has them as a table. */
#include "tools/judge/link_rules.h"

#include <math.h>
#include <stdlib.h>

#include "common/error.h"

enum { LATENCY_FACTOR = 3, LOSS_FACTOR = 4, LEAST_RESENT = 8 };

static const double LEAST_LOSS = 0.002;

/* Where the CPU moves the data, the engine's ranks yield to each other and to any other load. */
static const struct rule {
    double tolerance[TIE_METHODS];     /* below the usual rate; 1 where rates are not judged */
    double least_rated, typical_rated; /* shares of the nominal rate, for raw transfers one way */
    double least_duplex;               /* of its own one-way rate, for raw transfers both ways */
    double margin_us[TIE_METHODS];     /* beyond LATENCY_FACTOR times the usual latency */
    int tries;
} rules[] = {
    [MEDIUM_SHARED] = {{1, 1}, 0.9, 0.95, 0, {500, 3000}, 4},
    [MEDIUM_SOFTWARE] = {{0.15, 0.3}, 0.9, 0.95, 0, {500, 3000}, 4},
    [MEDIUM_PCIE] = {{0.15, 0.2}, 0.7, 0.85, 0, {20, 20}, 2},
    [MEDIUM_RDMA] = {{0.1, 0.15}, 0.9, 0.96, 0.85, {20, 20}, 2},
    [MEDIUM_NVLINK] = {{0.1, 0.15}, 0.7, 0.82, 0.85, {20, 20}, 2},
};

/* Before Hopper, copies come nearer to NVLink's nominal rate: 48 of 50 GB/s on V100. */
static const struct rule early_nvlink = {{0.1, 0.15}, 0.78, 0.92, 0.85, {20, 20}, 2};

static const struct rule *rule_of(const struct tie *tie)
{
    return tie->medium == MEDIUM_NVLINK && tie->is_before_hopper ? &early_nvlink
                                                                 : &rules[tie->medium];
}

/* Some CPUs write to memory more slowly than they read, so one direction may stay at this share. */
static const double LEAST_RATED_OF_SLOWER_PCIE_WAY = 0.5;

/* One socket is faster than this wherever the wire allows it. In GB/s. */
static const double LEAST_CPU_BOUND_RATE = 0.25, CPU_BOUND_TOLERANCE = 0.4;

static double tolerance_of(const struct mesh *mesh, const struct tie *tie, enum tie_method method)
{
    const double usual = tie->is_cpu_bound ? CPU_BOUND_TOLERANCE : rule_of(tie)->tolerance[method];
    if (mesh->limits.tolerance == 0 || tie->medium == MEDIUM_SHARED)
        return usual;
    return method == BY_RAW ? mesh->limits.tolerance : fmax(mesh->limits.tolerance, usual);
}

/* ---- The usual figures */

/* One direction of a link. Those of one class ought to be equally fast. */
struct direction {
    uint64_t likeness;
    int kind, tie, way;
};

static int compare_classes(const void *one, const void *other)
{
    const struct direction *a = one, *b = other;
    return a->kind != b->kind ? a->kind - b->kind
                              : (a->likeness > b->likeness) - (a->likeness < b->likeness);
}

static int compare_descending(const void *one, const void *other)
{
    const float a = *(const float *)one, b = *(const float *)other;
    return (a < b) - (a > b);
}

/*
 * Most links may touch a bad part, so the usual rate is the median of the best links only: those
 * within the tolerance of the best. A few lucky measurements do not count as the best.
 */
static double usual_rate(const float *descending, size_t count, double tolerance)
{
    const double least = descending[count < 4 ? 0 : 1 + count / 50] * (1 - tolerance);
    size_t good = 0;
    while (good < count && descending[good] >= least)
        good++;
    return descending[(good - 1) / 2];
}

static double loss_of(const struct reading *reading)
{
    return reading->segments ? (double)reading->resent / (double)reading->segments : 0;
}

/* FIGURES stands for the loss. Noise only adds to it and to latency, so both take a low quartile.
 */
static void set_class(struct mesh *mesh, const struct direction *members, size_t count,
                      enum tie_method method, enum figure figure, float *values)
{
    size_t measured = 0;
    for (const struct direction *member = members; member < members + count; member++) {
        const struct reading *reading = &mesh->gaugings[member->tie][method].ways[member->way];
        values[measured] = (float)(figure == FIGURES ? loss_of(reading) : reading->figures[figure]);
        measured += figure == FIGURES ? reading->segments > 0 : values[measured] > 0;
    }
    if (measured == 0)
        return;
    qsort(values, measured, sizeof *values, compare_descending);
    const double usual =
        figure == FIGURES || figure == FIGURE_LATENCY
            ? values[measured - 1 - (measured - 1) / 4]
            : usual_rate(values, measured, tolerance_of(mesh, &mesh->ties[members->tie], method));
    for (const struct direction *member = members; member < members + count; member++) {
        struct gauging *gauging = &mesh->gaugings[member->tie][method];
        struct reading *all = &gauging->ways[member->way], *busy = &gauging->together[member->way];
        if (figure == FIGURES)
            all->usual_loss = busy->usual_loss = usual;
        else
            all->usual[figure] = busy->usual[figure] = usual;
    }
}

/* The rate of a socket that cannot fill its port depends on its cores, and varies widely. */
static void find_cpu_bound(struct mesh *mesh, const struct direction *members, size_t count,
                           float *values)
{
    const struct tie *first = &mesh->ties[members->tie];
    if (first->medium != MEDIUM_SOFTWARE)
        return;
    set_class(mesh, members, count, BY_RAW, FIGURE_ONE_WAY, values);
    const double usual = mesh->gaugings[members->tie][BY_RAW].ways[0].usual[FIGURE_ONE_WAY];
    const double port = (double)mesh->nics[first->nics[0]].nic.mbps / MEGABITS_PER_GIGABYTE;
    const bool fills_port = port > 0 && usual > 0.8 * port && !mesh_is_on_one_machine(mesh, first);
    if (!mesh->rdma && (usual < LEAST_CPU_BOUND_RATE || fills_port))
        return;
    for (const struct direction *member = members; member < members + count; member++)
        mesh->ties[member->tie].is_cpu_bound = true;
    mesh_note(mesh, "The CPUs limit the rails, so a link is slow only from %.0f%% below the others",
              100 * tolerance_of(mesh, first, BY_RAW));
}

muster_status link_rules_set_usual(struct mesh *mesh, muster_error *error)
{
    const size_t count = 2 * (size_t)mesh->tie_count;
    struct direction *all = calloc(count + 1, sizeof *all);
    float *values = calloc(count + 1, sizeof *values);
    const bool has_memory = all && values;
    for (int i = 0; has_memory && i < 2 * mesh->tie_count; i++) {
        const struct tie *tie = &mesh->ties[i / 2];
        const bool reads_host = tie->kind == TIE_HOST && i % 2;
        all[i] = (struct direction){tie->likeness,
                                    (int)(tie->medium * TIE_KINDS + tie->kind) * 2 + reads_host,
                                    i / 2, i % 2};
    }
    if (has_memory)
        qsort(all, count, sizeof *all, compare_classes);
    for (size_t start = 0, end = 0; has_memory && start < count; start = end) {
        while (end < count && compare_classes(&all[start], &all[end]) == 0)
            end++;
        find_cpu_bound(mesh, all + start, end - start, values);
        for (enum tie_method method = 0; method < TIE_METHODS; method++)
            for (enum figure figure = 0; figure <= FIGURES; figure++)
                set_class(mesh, all + start, end - start, method, figure, values);
    }
    free(all);
    free(values);
    return has_memory ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "no memory to compare the links");
}

/* ---- One link */

/* A bad figure counts before any other, and among bad ones the peers are the clearest reference. */
static void keep_worse(struct link_speed *worst, struct link_speed seen, bool is_bad)
{
    const unsigned bad = worst->bad | (is_bad ? figure_bit(seen.figure, seen.way) : 0);
    const double preference = seen.basis == BASIS_PEERS ? 1 : 1.05;
    if (is_bad == (worst->bad != 0) ? seen.share * preference < worst->share : is_bad)
        *worst = seen;
    worst->bad = bad;
}

static void hold_to(struct link_speed *worst, struct link_speed seen, double sound, double least)
{
    if (seen.value > 0 && seen.reference > 0 && least > 0) {
        seen.share = seen.value / (sound * seen.reference);
        keep_worse(worst, seen, seen.value < least * seen.reference);
    }
}

static double least_rated(const struct mesh *mesh, const struct tie *tie,
                          const struct reading ways[2], int way)
{
    const double least = rule_of(tie)->least_rated;
    if (tie->kind == TIE_HOST &&
        ways[way].figures[FIGURE_ONE_WAY] < ways[!way].figures[FIGURE_ONE_WAY])
        return LEAST_RATED_OF_SLOWER_PCIE_WAY;
    return mesh->limits.tolerance > 0 ? fmin(least, 1 - mesh->limits.tolerance) : least;
}

struct link_speed link_speed_of(const struct mesh *mesh, const struct tie *tie,
                                enum tie_method method, const struct reading ways[2])
{
    const struct rule *rule = rule_of(tie);
    const double least = 1 - tolerance_of(mesh, tie, method);
    const double slower_way =
        fmin(ways[0].figures[FIGURE_ONE_WAY], ways[1].figures[FIGURE_ONE_WAY]);

    /* On healthy servers, GPUs differ by half in their rate to and from host memory at once. */
    const enum figure last_rate = tie->kind == TIE_HOST ? FIGURE_ONE_WAY : FIGURE_BOTH_WAYS;
    struct link_speed worst = {.share = 1};
    for (int way = 0; way < 2; way++) {
        const double *figures = ways[way].figures, *usual = ways[way].usual;
        for (enum figure rate = FIGURE_ONE_WAY; rate <= last_rate; rate++)
            hold_to(&worst,
                    (struct link_speed){0, 0, rate, way, BASIS_PEERS, figures[rate], usual[rate]},
                    1, least);
        const double latency = figures[FIGURE_LATENCY], usual_latency = usual[FIGURE_LATENCY];
        if (usual_latency > 0 && latency > LATENCY_FACTOR * usual_latency + rule->margin_us[method])
            keep_worse(&worst,
                       (struct link_speed){0, worst.bad ? 1 : usual_latency / latency,
                                           FIGURE_LATENCY, way, BASIS_PEERS, latency,
                                           usual_latency},
                       true);
        if (method != BY_RAW)
            continue;
        /* These two need no other link, so they also find a fault that all links have. */
        hold_to(&worst,
                (struct link_speed){0, 0, FIGURE_ONE_WAY, way, BASIS_RATED, figures[FIGURE_ONE_WAY],
                                    tie->nominal_gbps},
                rule->typical_rated, least_rated(mesh, tie, ways, way));
        hold_to(&worst,
                (struct link_speed){0, 0, FIGURE_BOTH_WAYS, way, BASIS_ONE_WAY,
                                    figures[FIGURE_BOTH_WAYS], slower_way},
                1, fmin(rule->least_duplex, least));
    }
    return worst;
}

double link_loss_of(const struct reading ways[2])
{
    double worst = 0;
    for (const struct reading *way = ways; way < ways + 2; way++)
        if (way->resent >= LEAST_RESENT &&
            loss_of(way) > fmax(LEAST_LOSS, LOSS_FACTOR * way->usual_loss))
            worst = fmax(worst, loss_of(way));
    return worst;
}

int link_rules_tries(const struct tie *tie)
{
    return rule_of(tie)->tries;
}
