/* The thresholds for a slow or lossy link. docs/reference/links.md has them as a table. */
#include "tools/judge/thresholds/link_thresholds.h"

#include <math.h>
#include <stdlib.h>

#include "common/error.h"

enum { LATENCY_FACTOR = 3, LOSS_FACTOR = 4, MIN_RESENT = 8 };

static const double MIN_LOSS = 0.002;

/* Where the CPU moves the data, the engine's ranks yield to each other and to any other load. */
static const struct medium_limits {
    double tolerance[LINK_METHODS];  /* below the usual rate; 1 where rates are not judged */
    double min_rated, typical_rated; /* fractions of the nominal rate, for raw transfers one way */
    double min_duplex;               /* of its own one-way rate, for raw transfers both ways */
    double margin_us[LINK_METHODS];  /* beyond LATENCY_FACTOR times the usual latency */
    int tries;
} limits_by_medium[] = {
    [MEDIUM_SHARED] = {{1, 1}, 0.9, 0.95, 0, {500, 3000}, 4},
    [MEDIUM_SOFTWARE] = {{0.15, 0.3}, 0.9, 0.95, 0, {500, 3000}, 4},
    [MEDIUM_PCIE] = {{0.15, 0.2}, 0.7, 0.85, 0, {20, 20}, 2},
    [MEDIUM_RDMA] = {{0.1, 0.15}, 0.9, 0.96, 0.85, {20, 20}, 2},
    [MEDIUM_NVLINK] = {{0.1, 0.15}, 0.7, 0.82, 0.85, {20, 20}, 2},
};

/* Before Hopper, copies come nearer to NVLink's nominal rate: 48 of 50 GB/s on V100. */
static const struct medium_limits pre_hopper_nvlink = {{0.1, 0.15}, 0.78, 0.92, 0.85, {20, 20}, 2};

static const struct medium_limits *limits_of(const struct graph_link *link)
{
    return link->medium == MEDIUM_NVLINK && link->is_before_hopper
               ? &pre_hopper_nvlink
               : &limits_by_medium[link->medium];
}

/* Some CPUs write memory more slowly than they read, so one direction may stay at this fraction. */
static const double MIN_RATED_OF_SLOWER_PCIE_WAY = 0.5;

/* One socket is faster than this wherever the wire allows it. In GB/s. */
static const double MIN_CPU_BOUND_RATE = 0.25, CPU_BOUND_TOLERANCE = 0.4;

double link_tolerance_of(const struct link_graph *graph, const struct graph_link *link,
                         enum link_method method)
{
    const double usual =
        link->is_cpu_bound ? CPU_BOUND_TOLERANCE : limits_of(link)->tolerance[method];
    if (graph->limits.tolerance == 0 || link->medium == MEDIUM_SHARED)
        return usual;
    return method == METHOD_RAW ? graph->limits.tolerance : fmax(graph->limits.tolerance, usual);
}

/* ---- The usual figures */

/* One direction of a link. The directions of one class should be equally fast. */
struct link_direction {
    uint64_t speed_class;
    int kind, link, direction;
};

static int compare_classes(const void *one, const void *other)
{
    const struct link_direction *a = one, *b = other;
    return a->kind != b->kind
               ? a->kind - b->kind
               : (a->speed_class > b->speed_class) - (a->speed_class < b->speed_class);
}

static int compare_descending(const void *one, const void *other)
{
    const float a = *(const float *)one, b = *(const float *)other;
    return (a < b) - (a > b);
}

/*
 * Most links may touch a bad part, so the usual rate is the median of only the links that are
 * within the tolerance of the best. A few lucky measurements do not count as the best.
 */
double link_usual_rate(const float *descending, size_t count, double tolerance)
{
    const double min = descending[count < 4 ? 0 : 1 + count / 50] * (1 - tolerance);
    size_t good = 0;
    while (good < count && descending[good] >= min)
        good++;
    return descending[(good - 1) / 2];
}

static double loss_of(const struct link_reading *reading)
{
    return reading->segments ? (double)reading->resent / (double)reading->segments : 0;
}

/* METRICS stands for the loss. Noise only adds to loss and latency, so both use a low quartile. */
static void set_class(struct link_graph *graph, const struct link_direction *members, size_t count,
                      enum link_method method, enum link_metric metric, float *values)
{
    size_t measured = 0;
    for (const struct link_direction *member = members; member < members + count; member++) {
        const struct link_reading *reading =
            &graph->results[member->link][method].directions[member->direction];
        values[measured] = (float)(metric == METRICS ? loss_of(reading) : reading->metrics[metric]);
        measured += metric == METRICS ? reading->segments > 0 : values[measured] > 0;
    }
    if (measured == 0)
        return;
    qsort(values, measured, sizeof *values, compare_descending);
    const double usual =
        metric == METRICS || metric == METRIC_LATENCY
            ? values[measured - 1 - (measured - 1) / 4]
            : link_usual_rate(values, measured,
                              link_tolerance_of(graph, &graph->links[members->link], method));
    for (const struct link_direction *member = members; member < members + count; member++) {
        struct link_result *result = &graph->results[member->link][method];
        struct link_reading *all = &result->directions[member->direction],
                            *busy = &result->together[member->direction];
        if (metric == METRICS)
            all->usual_loss = busy->usual_loss = usual;
        else
            all->usual[metric] = busy->usual[metric] = usual;
    }
}

/* The rate of a socket that cannot fill its port depends on its cores, and varies widely. */
static void find_cpu_bound(struct link_graph *graph, const struct link_direction *members,
                           size_t count, float *values)
{
    const struct graph_link *first = &graph->links[members->link];
    if (first->medium != MEDIUM_SOFTWARE)
        return;
    set_class(graph, members, count, METHOD_RAW, METRIC_ONE_WAY, values);
    const double usual =
        graph->results[members->link][METHOD_RAW].directions[0].usual[METRIC_ONE_WAY];
    const double port = (double)graph->nics[first->nics[0]].nic.mbps / MEGABITS_PER_GIGABYTE;
    const bool fills_port =
        port > 0 && usual > 0.8 * port && !link_graph_is_on_one_machine(graph, first);
    if (!graph->rdma && (usual < MIN_CPU_BOUND_RATE || fills_port))
        return;
    for (const struct link_direction *member = members; member < members + count; member++)
        graph->links[member->link].is_cpu_bound = true;
    link_graph_note(graph,
                    "The CPUs limit the rails, so a link is slow only from %.0f%% below the others",
                    100 * link_tolerance_of(graph, first, METHOD_RAW));
}

muster_status link_thresholds_set_usual(struct link_graph *graph, muster_error *error)
{
    const size_t count = 2 * (size_t)graph->link_count;
    struct link_direction *all = calloc(count + 1, sizeof *all);
    float *values = calloc(count + 1, sizeof *values);
    const bool has_memory = all && values;
    for (int i = 0; has_memory && i < 2 * graph->link_count; i++) {
        const struct graph_link *link = &graph->links[i / 2];
        const bool reads_host = link->kind == LINK_HOST_MEMORY && i % 2;
        all[i] = (struct link_direction){
            link->speed_class, (int)(link->medium * LINK_KINDS + link->kind) * 2 + reads_host,
            i / 2, i % 2};
    }
    if (has_memory)
        qsort(all, count, sizeof *all, compare_classes);
    for (size_t start = 0, end = 0; has_memory && start < count; start = end) {
        while (end < count && compare_classes(&all[start], &all[end]) == 0)
            end++;
        find_cpu_bound(graph, all + start, end - start, values);
        for (enum link_method method = 0; method < LINK_METHODS; method++)
            for (enum link_metric metric = 0; metric <= METRICS; metric++)
                set_class(graph, all + start, end - start, method, metric, values);
    }
    free(all);
    free(values);
    return has_memory ? MUSTER_OK : FAIL(error, MUSTER_NO_MEMORY, "no memory to compare the links");
}

/* ---- One link */

/* A bad figure counts before any other. Among bad figures, the peers are the clearest reference. */
static void keep_worse(struct link_speed *worst, struct link_speed seen, bool is_bad)
{
    const unsigned bad = worst->bad | (is_bad ? metric_bit(seen.metric, seen.direction) : 0);
    const double preference = seen.basis == BASIS_PEERS ? 1 : 1.05;
    if (is_bad == (worst->bad != 0) ? seen.fraction * preference < worst->fraction : is_bad)
        *worst = seen;
    worst->bad = bad;
}

static void compare_rate(struct link_speed *worst, struct link_speed seen, double healthy,
                         double min)
{
    if (seen.value > 0 && seen.reference > 0 && min > 0) {
        seen.fraction = seen.value / (healthy * seen.reference);
        keep_worse(worst, seen, seen.value < min * seen.reference);
    }
}

static double min_rated(const struct link_graph *graph, const struct graph_link *link,
                        const struct link_reading directions[2], int direction)
{
    const double min = limits_of(link)->min_rated;
    if (link->kind == LINK_HOST_MEMORY && directions[direction].metrics[METRIC_ONE_WAY] <
                                              directions[!direction].metrics[METRIC_ONE_WAY])
        return MIN_RATED_OF_SLOWER_PCIE_WAY;
    return graph->limits.tolerance > 0 ? fmin(min, 1 - graph->limits.tolerance) : min;
}

struct link_speed link_speed_of(const struct link_graph *graph, const struct graph_link *link,
                                enum link_method method, const struct link_reading directions[2])
{
    const struct medium_limits *limits = limits_of(link);
    const double min = 1 - link_tolerance_of(graph, link, method);
    const double slower_way =
        fmin(directions[0].metrics[METRIC_ONE_WAY], directions[1].metrics[METRIC_ONE_WAY]);

    /* On healthy servers, GPUs differ by half in their rate to and from host memory at once. */
    const enum link_metric last_rate =
        link->kind == LINK_HOST_MEMORY ? METRIC_ONE_WAY : METRIC_BOTH_WAYS;
    struct link_speed worst = {.fraction = 1};
    for (int direction = 0; direction < 2; direction++) {
        const double *metrics = directions[direction].metrics, *usual = directions[direction].usual;
        for (enum link_metric rate = METRIC_ONE_WAY; rate <= last_rate; rate++)
            compare_rate(
                &worst,
                (struct link_speed){0, 0, rate, direction, BASIS_PEERS, metrics[rate], usual[rate]},
                1, min);
        const double latency = metrics[METRIC_LATENCY], usual_latency = usual[METRIC_LATENCY];
        if (usual_latency > 0 &&
            latency > LATENCY_FACTOR * usual_latency + limits->margin_us[method])
            keep_worse(&worst,
                       (struct link_speed){0, worst.bad ? 1 : usual_latency / latency,
                                           METRIC_LATENCY, direction, BASIS_PEERS, latency,
                                           usual_latency},
                       true);
        if (method != METHOD_RAW)
            continue;
        /* These two limits need no other link, so they also find a fault of all links. */
        compare_rate(&worst,
                     (struct link_speed){0, 0, METRIC_ONE_WAY, direction, BASIS_RATED,
                                         metrics[METRIC_ONE_WAY], link->nominal_gbps},
                     limits->typical_rated, min_rated(graph, link, directions, direction));
        compare_rate(&worst,
                     (struct link_speed){0, 0, METRIC_BOTH_WAYS, direction, BASIS_ONE_WAY,
                                         metrics[METRIC_BOTH_WAYS], slower_way},
                     1, fmin(limits->min_duplex, min));
    }
    return worst;
}

double link_loss_of(const struct link_reading directions[2])
{
    double worst = 0;
    for (const struct link_reading *direction = directions; direction < directions + 2; direction++)
        if (direction->resent >= MIN_RESENT &&
            loss_of(direction) > fmax(MIN_LOSS, LOSS_FACTOR * direction->usual_loss))
            worst = fmax(worst, loss_of(direction));
    return worst;
}

int link_thresholds_tries(const struct graph_link *link)
{
    return limits_of(link)->tries;
}
