/*
 * Finding what a system should reach: from the user's reference, from a published one, or from the
 * rated speed of its NICs. docs/reference/check.md states these rules, and the figures that support
 * them.
 */
#include "tools/judge/thresholds/expected_busbw.h"

#include <math.h>
#include <string.h>

#include "common/error.h"
#include "common/format.h"
#include "common/sizes.h"
#include "topology/gpu_model.h"

/* Each tolerance allows for noise and for healthy spread, and fails a system that is 20% slow. */
static const double TOLERANCE = 0.10, DERIVED_TOLERANCE = 0.14, RANGE_TOLERANCE = 0.5;

/* Below 1 GiB, NCCL's versions choose different algorithms, and so differ more. */
static const double SMALL_TOLERANCE = 0.12, SMALL_FAIL_TOLERANCE = 0.18;

/* The fractions of a NIC's rated speed that a ring and an alltoall reach. */
static const double RING_FRACTION = 0.94, ALLTOALL_FRACTION = 0.87;

/* The fractions of the NICs' limit, and of a ring in one host, that a tree on two hosts reaches. */
static const double TREE_FRACTION = 0.97, TREE_HOST_FRACTION = 0.8;

static const uint64_t MIN_BYTES = 64 * MIB; /* latency dominates smaller sizes */

enum { MIN_RACK_HOSTS = 16, BOARD_GPUS = 8, MESH_GPUS = 4, BITS_PER_BYTE = 8 };

/* Models of one NVLink generation reach the same figures. */
static const struct gpu_family {
    const char *gpu;
    int generation;
    double nic_gbps; /* the fastest NIC that one GPU can fill */
} families[] = {{"A100", 3, 200},  {"H100", 4, 400}, {"H200", 4, 400}, {"B200", 5, 400},
                {"GB200", 5, 400}, {"B300", 5, 800}, {"GB300", 5, 800}};

struct busbw_query {
    const struct system_spec *system;
    const struct gpu_model *model;   /* or NULL */
    const struct gpu_family *family; /* or NULL */
    const char *collective;
    uint64_t bytes;
    int ranks, domains;
    double half_bytes; /* the size at which such a job typically has half of its plateau */
};

static const struct gpu_family *family_of(const struct gpu_model *model)
{
    for (size_t i = 0; model && i < COUNT_OF(families); i++)
        if (strcmp(families[i].gpu, model->name) == 0)
            return &families[i];
    return NULL;
}

int system_nvlink_hosts(const struct system_spec *system)
{
    const int built = gpu_model_has_mnnvl(gpu_model_of_name(system->gpu)) ? NVL72_HOSTS : 1;
    const int hosts = system->nvlink_hosts > 0 ? system->nvlink_hosts : built;
    return hosts < system->hosts ? hosts : system->hosts;
}

static bool is_collective(const struct busbw_query *query, const char *collective)
{
    return strcmp(query->collective, collective) == 0;
}

static int ranks_of(const struct reference *reference)
{
    return reference->gpus_per_host * reference->hosts;
}

static double plateau_of(const struct reference *reference)
{
    return reference_last_point(reference)->busbw;
}

/* The busbw at one size against that at a larger size, where time = latency + size / bandwidth. */
static double busbw_ratio(double bytes, double known_bytes, double half_bytes)
{
    return (1 + half_bytes / known_bytes) / (1 + half_bytes / bytes);
}

/*
 * Scales a figure down from a larger size. Systems differ in how soon they rise, so a run passes by
 * the curve that rises soonest, and fails by the curve that rises latest.
 */
static struct expected_busbw scale_to_size(const struct busbw_query *query, double busbw,
                                           double known_bytes, double tolerance)
{
    const double bytes = (double)query->bytes, half = query->half_bytes;
    struct expected_busbw expected = {
        .busbw = busbw * busbw_ratio(bytes, known_bytes, fmin(half, (double)(512 * MIB))),
        .needed = (1 - tolerance) * busbw *
                  busbw_ratio(bytes, known_bytes, fmin(half / 4, (double)(128 * MIB))),
        .fails_below = (1 - fmax(tolerance, DERIVED_TOLERANCE)) * busbw *
                       busbw_ratio(bytes, known_bytes, 2 * half)};
    expected.is_estimate = expected.fails_below < 0.96 * expected.needed;
    if (!expected.is_estimate)
        expected.fails_below = expected.needed;
    expected.without_nvls = expected.busbw;
    return expected;
}

/* The axis between the two points is logarithmic. */
static double interpolate(double at, double from, double to, double at_from, double at_to)
{
    return at_from + (at_to - at_from) * log(at / from) / log(to / from);
}

static struct expected_busbw from_points(const struct busbw_query *query,
                                         const struct reference_point *point, double tolerance,
                                         bool is_users)
{
    /* Sizes are cut to whole shards, so a size can be a little below the requested size. */
    if ((double)query->bytes < 0.99 * (double)point->bytes)
        return query->bytes < MIN_BYTES - MIB
                   ? (struct expected_busbw){0}
                   : scale_to_size(query, point->busbw, (double)point->bytes,
                                   is_users ? tolerance : DERIVED_TOLERANCE);
    while (point[1].bytes && point[1].bytes <= query->bytes)
        point++;
    const double busbw = point[1].bytes && query->bytes > point->bytes
                             ? interpolate((double)query->bytes, (double)point->bytes,
                                           (double)point[1].bytes, point->busbw, point[1].busbw)
                             : point->busbw;
    const double needed = (1 - tolerance) * busbw;
    return (struct expected_busbw){.busbw = busbw, .needed = needed, .fails_below = needed};
}

static void widen_tolerance(struct expected_busbw *expected, double tolerance,
                            double fail_tolerance)
{
    if (expected->is_estimate)
        return;
    expected->needed = fmin(expected->needed, (1 - tolerance) * expected->busbw);
    expected->fails_below = fmin(expected->fails_below, (1 - fail_tolerance) * expected->busbw);
}

static struct expected_busbw from_reference(const struct busbw_query *query,
                                            const struct reference *row,
                                            enum expected_origin origin, bool with_nvls)
{
    const double tolerance = row->tolerance > 0 ? row->tolerance : TOLERANCE;
    const struct reference_point ring[2] = {{reference_last_point(row)->bytes, row->without_nvls}};
    const bool is_users = origin == EXPECTED_BY_USER;
    struct expected_busbw expected = from_points(query, row->points, tolerance, is_users);
    if (expected.busbw == 0)
        return expected;
    if (!is_users && query->bytes < GIB - 16 * MIB)
        widen_tolerance(&expected, SMALL_TOLERANCE, SMALL_FAIL_TOLERANCE);
    const struct expected_busbw by_ring =
        from_points(query, ring, is_users ? tolerance : TOLERANCE, is_users);
    const bool nvls_is_faster = by_ring.busbw > 0 && by_ring.busbw < expected.busbw;
    if (nvls_is_faster && !with_nvls)
        expected = by_ring;
    expected.lacks_nvls = nvls_is_faster && !with_nvls;
    expected.without_nvls = nvls_is_faster ? by_ring.busbw : expected.busbw;
    expected.origin = origin;
    expected.reference = row;
    expected.is_range = row->is_range;
    if (row->is_range) {
        expected.needed = (1 - RANGE_TOLERANCE) * expected.busbw;
        expected.fails_below = 0;
    }
    return expected;
}

/* A newer model of a generation may be faster, so its figures do not apply to an older model. */
static bool applies_to_model(const struct busbw_query *query, const struct gpu_model *model)
{
    const struct gpu_family *family = family_of(model);
    return model == query->model ||
           (family && query->family && family->generation == query->family->generation &&
            model->capability <= query->model->capability);
}

/* The published rows with the nearest counts of ranks: at most `ranks`, and at least that. */
struct nearest_references {
    const struct reference *below, *above;
};

static struct nearest_references find_neighbours(const struct busbw_query *query,
                                                 const char *collective, int ranks, bool of_racks)
{
    struct nearest_references found = {0};
    const struct gpu_model *model = NULL;
    for (size_t i = 0; i < published_reference_count; i++) {
        const struct reference *row = &published_references[i];
        if (strcmp(row->collective, collective) != 0 || (row->hosts > NVL72_HOSTS) != of_racks)
            continue;
        if (!model || strcmp(model->name, row->gpu) != 0)
            model = gpu_model_of_name(row->gpu);
        if (!applies_to_model(query, model))
            continue;
        const int count = ranks_of(row), wins_tie = model == query->model;
        if (count <= ranks && (!found.below || count + wins_tie > ranks_of(found.below)))
            found.below = row;
        if (count >= ranks && (!found.above || count - wins_tie < ranks_of(found.above)))
            found.above = row;
    }
    return found;
}

/* Returns the slower of the two nearest rows. Fewer than four GPUs are slower than any more. */
static const struct reference *find_in_domain(const struct busbw_query *query,
                                              const char *collective, int ranks)
{
    const struct nearest_references near = find_neighbours(query, collective, ranks, false);
    if (!query->family)
        return near.below && ranks_of(near.below) == ranks ? near.below : NULL;
    if (!near.below)
        return ranks >= MESH_GPUS ? near.above : NULL;
    return near.above && plateau_of(near.above) < plateau_of(near.below) ? near.above : near.below;
}

/* The expected busbw of ranks that NVLink or PCIe joins. */
static struct expected_busbw in_domain(const struct busbw_query *query, const char *collective,
                                       int ranks, bool with_nvls)
{
    const bool may_be_mesh =
        query->model->wiring == NVLINK_BOARD && !query->system->has_nvswitch && ranks <= MESH_GPUS;
    const struct reference *row = find_in_domain(query, collective, ranks);

    /* In these two collectives, each GPU sends and receives as many bytes as in all_gather. */
    if (query->family &&
        (!strcmp(collective, "reduce_scatter") || !strcmp(collective, "alltoall"))) {
        const struct reference *alike = find_in_domain(query, "all_gather", ranks);
        if (!row || (alike && alike->hosts > 1 && row->hosts == 1))
            row = alike;
    }
    if (!row || (may_be_mesh && ranks < MESH_GPUS))
        return (struct expected_busbw){0};
    struct expected_busbw expected = from_reference(query, row, EXPECTED_AS_PUBLISHED, with_nvls);

    /* More GPUs than a board has need larger sizes, but reach at least the board's plateau. */
    const bool is_other_count =
        ranks_of(row) != ranks && (ranks <= BOARD_GPUS || query->bytes < 2 * GIB - 16 * MIB);
    if (may_be_mesh ||
        (row->hosts == 1 && (is_other_count || strcmp(row->collective, collective) != 0)))
        widen_tolerance(&expected, DERIVED_TOLERANCE, DERIVED_TOLERANCE);
    expected.link_rate =
        query->model->nvlinks * (double)gpu_model_nvlink_gbps(query->model->capability);
    return expected;
}

/* The expected busbw of all_reduce on several racks, from the published counts of racks. */
static struct expected_busbw on_racks(const struct busbw_query *query)
{
    const struct nearest_references near = find_neighbours(query, "all_reduce", query->ranks, true);
    const struct reference *fewer = near.below ? near.below : near.above;
    if (!fewer)
        return (struct expected_busbw){0};
    struct expected_busbw expected = from_reference(query, fewer, EXPECTED_AS_PUBLISHED, true);
    if (ranks_of(fewer) == query->ranks || expected.busbw == 0)
        return expected;
    widen_tolerance(&expected, DERIVED_TOLERANCE, DERIVED_TOLERANCE);
    if (!near.above) {
        expected.fails_below /= 2;
    } else if (near.above != fewer) {
        const struct expected_busbw more = from_reference(query, near.above, expected.origin, true);
        const double fraction = interpolate(query->ranks, ranks_of(fewer), ranks_of(near.above), 1,
                                            more.busbw / expected.busbw);
        expected.without_nvls = expected.busbw *= fraction;
        expected.needed *= fraction;
        expected.fails_below = fmin(more.fails_below, expected.needed);
    }
    return expected;
}

/* The rated GB/s of the NICs that the job's GPUs in one host can use. */
static double host_nic_rate(const struct busbw_query *query)
{
    const struct system_spec *system = query->system;
    const double gpus = system->gpus_per_host;
    if (system->nics <= 0 || system->nic_gbps <= 0)
        return gpus * query->family->nic_gbps / BITS_PER_BYTE;
    const double used = query->model->on_grace
                            ? system->nics
                            : fmin(system->nics, fmax(gpus, system->nics * gpus / BOARD_GPUS));
    const double max_gbps = query->family->nic_gbps * (query->model->on_grace ? 2 : 1);
    return fmin(used * system->nic_gbps, gpus * max_gbps) / BITS_PER_BYTE;
}

/* The plateau of the same collective in one NVLink domain of the job. */
static struct expected_busbw domain_plateau(const struct busbw_query *query, bool with_nvls)
{
    struct busbw_query largest = *query;
    largest.bytes = UINT64_MAX;
    const int ranks = system_nvlink_hosts(query->system) * query->system->gpus_per_host;
    return in_domain(&largest, query->collective, ranks < MESH_GPUS ? MESH_GPUS : ranks, with_nvls);
}

/* Unless their size is known, the hosts are taken to be spread evenly over the domains. */
static int smallest_domain_hosts(const struct busbw_query *query)
{
    const struct system_spec *system = query->system;
    return system->nvlink_hosts > 0
               ? system->hosts - (query->domains - 1) * system_nvlink_hosts(system)
               : system->hosts / query->domains;
}

/* Each GPU has its share of the NICs, and only the bytes for other domains pass through them. */
static struct expected_busbw alltoall_over_network(const struct busbw_query *query, double inside)
{
    const int gpus = query->system->gpus_per_host;
    const double link_rate = host_nic_rate(query) / gpus;
    const double gain = (query->ranks - 1.0) / (query->ranks - smallest_domain_hosts(query) * gpus);
    struct expected_busbw expected = scale_to_size(
        query, fmin(inside, ALLTOALL_FRACTION * link_rate * gain), INFINITY, DERIVED_TOLERANCE);

    /* Some healthy pairs of hosts gain nothing from the bytes that stay inside. */
    expected.fails_below /= gain;
    expected.link_rate = link_rate;
    return expected;
}

/* A ring enters each domain once, through all its NICs. */
static struct expected_busbw ring_over_network(const struct busbw_query *query, double inside,
                                               bool with_nvls)
{
    const double link_rate = host_nic_rate(query) * smallest_domain_hosts(query);
    const double ring = fmin(inside, RING_FRACTION * link_rate);
    double best = ring;
    if (is_collective(query, "all_reduce") && with_nvls && query->system->hosts == 2 &&
        query->system->gpus_per_host == BOARD_GPUS) {
        /* A tree on two hosts sends the buffer once each way, and a ring almost twice. */
        const double tree =
            TREE_FRACTION * RING_FRACTION * link_rate * 2 * (1 - 1.0 / query->ranks);
        const double switched = domain_plateau(query, true).busbw;
        best = fmax(ring, fmin(tree, switched > inside ? switched : TREE_HOST_FRACTION * inside));
    }
    struct expected_busbw expected = scale_to_size(query, best, INFINITY, DERIVED_TOLERANCE);
    expected.without_nvls = expected.busbw * ring / best;
    expected.link_rate = link_rate;
    return expected;
}

static struct expected_busbw over_network(const struct busbw_query *query, bool with_nvls)
{
    const struct system_spec *system = query->system;
    if (!query->family || system->has_only_tcp || query->bytes < MIN_BYTES - MIB)
        return (struct expected_busbw){0};
    const struct expected_busbw inside = domain_plateau(query, false);
    if (inside.busbw == 0)
        return inside;
    struct expected_busbw expected = is_collective(query, "alltoall")
                                         ? alltoall_over_network(query, inside.busbw)
                                         : ring_over_network(query, inside.busbw, with_nvls);
    expected.origin = EXPECTED_FROM_NICS;
    expected.reference = inside.reference;
    if (system_nvlink_hosts(system) > 1) {
        /* Only all_reduce has published figures on racks. They bound the rest. */
        const struct expected_busbw racks = on_racks(query);
        if (smallest_domain_hosts(query) >= MIN_RACK_HOSTS && is_collective(query, "all_reduce") &&
            with_nvls && racks.busbw > 0)
            return racks;
        if (racks.busbw > 0 && racks.busbw < expected.busbw) {
            expected.without_nvls = expected.busbw = racks.busbw;
            expected.needed = fmin(expected.needed, racks.needed);
        }
        expected.fails_below = fmin(expected.fails_below, expected.needed) / 2;
    }
    expected.assumes_nics = system->nics <= 0 || system->nic_gbps <= 0;
    if (expected.assumes_nics)
        expected.fails_below = expected.link_rate = 0;
    return expected;
}

/* Each rank adds latency: most to a ring over a network, and least to all_reduce's trees. */
static double half_bytes_of(const struct busbw_query *query, bool with_nvls)
{
    const bool has_tree = is_collective(query, "all_reduce") && (with_nvls || query->domains == 1);
    const bool is_ring = !has_tree && !is_collective(query, "alltoall") && query->domains > 1;
    const double mib = query->system->hosts == 1 ? 48 : 64 + (is_ring ? 4.0 : 1.0) * query->ranks;
    return (double)MIB * (has_tree ? fmin(mib, 512) : mib);
}

/* A GPU that is not in the table of models is known by the end of its name. */
static bool is_same_gpu(const char *named, const char *measured, const struct gpu_model *model)
{
    if (model)
        return gpu_model_of_name(named) == model;
    const size_t length = strlen(named), whole = strlen(measured);
    return length <= whole && strcasecmp(measured + whole - length, named) == 0 &&
           (length == whole || measured[whole - length - 1] == ' ');
}

static const struct reference *find_user_reference(const struct user_references *references,
                                                   const struct busbw_query *query)
{
    const struct system_spec *system = query->system;
    for (int i = 0; references && i < references->count; i++) {
        const struct reference *row = &references->list[i];
        if (is_collective(query, row->collective) && row->gpus_per_host == system->gpus_per_host &&
            system->hosts >= row->hosts &&
            system->hosts <= (row->max_hosts ? row->max_hosts : row->hosts) &&
            is_same_gpu(row->gpu, system->gpu, query->model))
            return row;
    }
    return NULL;
}

struct expected_busbw expected_busbw_at(const struct user_references *references,
                                        const struct system_spec *system, const char *collective,
                                        uint64_t bytes, bool with_nvls)
{
    struct expected_busbw expected = {.bytes = bytes};
    if (!system->gpu || system->gpus_per_host < 1 || system->hosts < 1 ||
        (system->gpus_per_host == 1 && system->hosts == 1))
        return expected;
    struct busbw_query query = {system, gpu_model_of_name(system->gpu),
                                NULL,   collective,
                                bytes,  .ranks = system->gpus_per_host * system->hosts};
    query.family = family_of(query.model);
    query.domains = (system->hosts - 1) / system_nvlink_hosts(system) + 1;

    query.half_bytes = half_bytes_of(&query, with_nvls);
    const struct reference *users = find_user_reference(references, &query);
    if (users)
        expected = from_reference(&query, users, EXPECTED_BY_USER, with_nvls);
    else if (query.domains > 1)
        expected = over_network(&query, with_nvls);
    else if (query.model)
        expected = in_domain(&query, collective, query.ranks, with_nvls);
    if (expected.origin == EXPECTED_NOTHING)
        expected = (struct expected_busbw){0};
    expected.bytes = bytes;
    return expected;
}

/* NVLS adds floating-point numbers of 16 bits and more, and integers of 32 bits and more. */
static bool nvls_reduces(const struct curve *curve)
{
    const char *type = curve->type;
    return strcmp(curve->op, "sum") == 0 && !strstr(type, "int8") && !strstr(type, "f8") &&
           !strstr(type, "fp8") && !strstr(type, "char");
}

struct busbw_result expected_busbw_judge(const struct user_references *references,
                                         const struct system_spec *system, const char *collective,
                                         const struct curve *curve, bool with_nvls)
{
    struct busbw_result result = {.verdict = VERDICT_INCONCLUSIVE};
    if (!nvls_reduces(curve))
        with_nvls = false;

    /* A model's own name is much faster to look up than the driver's name for it. */
    const struct gpu_model *model = gpu_model_of_name(system->gpu);
    struct system_spec named = *system;
    named.gpu = model ? model->name : system->gpu;
    uint64_t slow_from = 0;
    bool follows_miss = false;
    for (size_t i = 0; i < curve->count; i++) {
        const struct curve_point *point = &curve->points[i];
        const struct expected_busbw expected =
            expected_busbw_at(references, &named, collective, point->bytes, with_nvls);
        if (expected.origin != EXPECTED_NOTHING) {
            result.first_bytes = result.sizes++ ? result.first_bytes : point->bytes;
            result.last_bytes = point->bytes;
        }
        const bool is_slow = point->busbw < expected.fails_below;
        const bool is_confirmed = slow_from ||
                                  (point->repeats > 1 && point->max_busbw < expected.fails_below) ||
                                  (i + 1 == curve->count && (result.sizes == 1 || follows_miss));
        follows_miss = point->busbw < expected.needed;
        slow_from = !is_slow ? 0 : slow_from ? slow_from : point->bytes;
        if (is_slow && is_confirmed) {
            result.verdict = VERDICT_FAIL;
            result.slow_from_bytes = slow_from;
        } else if (result.verdict == VERDICT_FAIL) {
            continue;
        } else if (is_slow) {
            result.outlier_bytes = point->bytes;
        }
        result.measured = point->busbw;
        result.expected = expected;
    }
    const struct expected_busbw *expected = &result.expected;
    if (result.verdict == VERDICT_FAIL)
        result.outlier_bytes = 0;
    else if (result.sizes > 0 && !expected->is_range && result.measured >= expected->needed)
        result.verdict = VERDICT_PASS;
    result.matches_ring = result.measured < expected->needed &&
                          expected->without_nvls < 0.95 * expected->busbw &&
                          fabs(result.measured / expected->without_nvls - 1) < 0.08;
    return result;
}

/* ---- Saying where a figure comes from, or why there is none */

static muster_error no_reference_text(const struct expected_busbw *expected,
                                      const struct system_spec *system, const char *collective)
{
    if (expected_busbw_at(NULL, system, collective, UINT64_MAX, true).busbw > 0)
        return phrase("no reference reaches down to %s, where latency sets the speed",
                      format_size(expected->bytes).text);
    if (system->has_only_tcp && system->hosts > 1)
        return phrase("TCP has no reference, because the CPUs limit its speed");
    return phrase("there is no reference for %s on %d host%s with %d x %s", collective,
                  system->hosts, system->hosts == 1 ? "" : "s", system->gpus_per_host,
                  system->gpu ? system->gpu : "an unknown GPU");
}

muster_error expected_busbw_source(const struct expected_busbw *expected,
                                   const struct system_spec *system, const char *collective)
{
    const struct reference *row = expected->reference;
    if (expected->origin == EXPECTED_NOTHING)
        return no_reference_text(expected, system, collective);
    muster_error text;
    const bool is_other = strcmp(row->collective, collective) != 0;
    const muster_error cited =
        phrase("%s%s%d x %s%s in %s", is_other ? row->collective : "", is_other ? " on " : "",
               row->gpus_per_host * row->hosts, row->gpu,
               expected->lacks_nvls ? " without NVLS" : "", row->source);
    if (expected->origin == EXPECTED_BY_USER)
        error_format(&text, "your reference%s, %s", expected->lacks_nvls ? " without NVLS" : "",
                     row->source);
    else if (expected->origin == EXPECTED_AS_PUBLISHED)
        error_format(&text, "the figure for %s", cited.text);
    else if (expected->assumes_nics)
        error_format(&text, "the speed of the fastest NICs that these GPUs can use, bounded by %s",
                     cited.text);
    else
        error_format(&text, "the rated speed of %d x %g Gb/s in each host, bounded by %s",
                     system->nics, system->nic_gbps, cited.text);
    const uint64_t known =
        expected->lacks_nvls ? reference_last_point(row)->bytes : row->points[0].bytes;
    if (expected->origin != EXPECTED_FROM_NICS && expected->bytes < known - known / 100)
        return phrase("%s, scaled down from %s", text.text, format_size(known).text);
    return text;
}
