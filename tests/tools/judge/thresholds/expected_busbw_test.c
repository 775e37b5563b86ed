/* Published runs of healthy systems pass, and the same runs fail when they are 20% slower. */
#include "tools/judge/thresholds/expected_busbw.h"

#include <criterion/criterion.h>
#include <string.h>

#include "common/sizes.h"

TestSuite(expected_busbw, .timeout = 60);

enum { MAX_SIZES = 10 };

static const struct system_spec h100 = {"NVIDIA H100 80GB HBM3", 8, 1, .nics = 8, .nic_gbps = 400};

/* The sizes double, and end at `largest`. The figures end with 0. */
static struct busbw_result judge(const struct system_spec *system, const char *collective,
                                 bool nvls, uint64_t largest, const double *busbw, double scale)
{
    struct curve_point points[MAX_SIZES];
    struct curve curve = {.type = "float", .op = "sum", .points = points};
    while (curve.count < MAX_SIZES && busbw[curve.count] > 0)
        curve.count++;
    for (size_t i = 0; i < curve.count; i++)
        points[i] = (struct curve_point){.bytes = largest >> (curve.count - 1 - i),
                                         .busbw = scale * busbw[i],
                                         .max_busbw = scale * busbw[i],
                                         .repeats = 1};
    return expected_busbw_judge(NULL, system, collective, &curve, nvls);
}

#define ALL_REDUCE(system, nvls, largest, ...) \
    judge(system, "all_reduce", nvls, largest, (const double[MAX_SIZES]){__VA_ARGS__}, 1)

Test(expected_busbw, every_row_of_the_table_passes_at_each_of_its_sizes_and_fails_when_slow)
{
    for (size_t i = 0; i < published_reference_count; i++) {
        const struct reference *row = &published_references[i];
        const struct system_spec system = {row->gpu, row->gpus_per_host, .hosts = row->hosts};
        for (const struct reference_point *point = row->points; point->bytes; point++) {
            const struct expected_busbw expected =
                expected_busbw_at(NULL, &system, row->collective, point->bytes, true);
            cr_assert_eq(expected.reference, row, "row %zu", i);
            cr_expect_float_eq(expected.busbw, point->busbw, 1e-6, "row %zu", i);
            cr_expect_leq(expected.needed, 0.94 * point->busbw, "row %zu", i);
            cr_expect(row->is_range || expected.fails_below > 0.81 * point->busbw, "row %zu", i);
        }
    }
}

/* None of these is in the table. */
Test(expected_busbw, other_published_runs_pass_and_fail_when_slow)
{
    static const struct {
        const char *gpu;
        int gpus, hosts, nvlink_hosts, nics, nic_gbps;
        const char *collective;
        uint64_t gib;
        double busbw[MAX_SIZES];
    } runs[] = {
        {"A100", 8, 1, 0, 0, 0, "all_reduce", 1, {211, 204, 223, 227, 232}},
        {"A100", 8, 2, 0, 16, 100, "all_reduce", 8, {190}},
        {"A100", 8, 2, 0, 4, 100, "all_reduce", 2, {47.6, 64.3, 69.9, 74.3, 76.8, 78.3}},
        {"H200", 8, 1, 0, 0, 0, "all_reduce", 8, {368, 412, 432, 443, 468, 473, 477, 480}},
        {"H100", 8, 1, 0, 0, 0, "all_gather", 8, {350}},
        {"H100", 8, 2, 0, 32, 100, "all_reduce", 16, {209, 289, 343, 393, 437, 444, 466, 479, 487}},
        {"H100", 8, 2, 0, 16, 200, "all_reduce", 8, {448}},
        {"H100", 8, 2, 0, 32, 100, "all_gather", 16, {339}},
        {"H100", 8, 2, 0, 32, 100, "alltoall", 16, {79}},
        {"H100", 8, 2, 0, 8, 200, "all_reduce", 8, {99.7, 152, 213, 264, 298, 318, 331, 339}},
        {"H100", 8, 2, 0, 8, 200, "all_gather", 16, {189}},
        {"H100", 8, 2, 0, 8, 200, "alltoall", 16, {40}},
        {"H100", 8, 8, 0, 8, 400, "all_reduce", 8, {356, 366, 381, 383, 387}},
        {"H200", 8, 4, 0, 8, 400, "all_reduce", 8, {350}},
        {"B200", 8, 1, 0, 0, 0, "all_reduce", 4, {828}},
        {"B200", 8, 2, 0, 8, 400, "all_gather", 16, {383}},
        {"B200", 8, 4, 0, 8, 400, "all_reduce", 16, {157, 198, 229, 327, 362, 372, 377, 380, 382}},
        {"B200", 8, 64, 0, 8, 400, "all_reduce", 16, {350}},
        {"B200", 8, 2, 0, 8, 400, "all_reduce", 16, {718}},
        {"GB300", 4, 2, 0, 0, 0, "alltoall", 16, {673, 677}},
        {"GB300", 4, 16, 0, 0, 0, "all_reduce", 16, {898, 930}},
        {"GB300", 4, 16, 0, 0, 0, "alltoall", 16, {649, 662}},
        {"GB300", 4, 32, 0, 0, 0, "all_reduce", 16, {709, 738}},
        {"H100", 8, 2, 0, 8, 400, "all_reduce", 16, {447, 463, 471, 472, 478}},
        {"H200", 8, 2, 0, 8, 400, "all_gather", 8, {214, 254, 287, 317, 324, 327, 327, 329}},
        {"GB200", 4, 1, 0, 0, 0, "all_reduce", 8, {551, 574, 594, 619, 647, 667, 673, 680}},
        {"GB200", 4, 2, 0, 0, 0, "all_reduce", 16, {838}},
        {"GB200", 4, 2, 0, 0, 0, "all_gather", 16, {680}},
        {"GB200", 4, 2, 0, 0, 0, "alltoall", 16, {684}},
        {"GB200", 4, 4, 1, 4, 400, "all_reduce", 16, {191}},
        {"GB200", 4, 4, 1, 4, 400, "all_gather", 16, {191}},
        {"GB200", 4, 4, 1, 4, 400, "alltoall", 16, {58}},
        {"GB300", 4, 8, 1, 4, 800, "all_reduce", 16, {376}},
        {"GB300", 4, 8, 1, 4, 800, "all_gather", 16, {366}},
        {"GB300", 4, 8, 1, 4, 800, "alltoall", 16, {86}},
        {"GB300", 4, 8, 1, 4, 400, "all_reduce", 16, {200}},
    };
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        const struct system_spec system = {runs[i].gpu,   runs[i].gpus,
                                           runs[i].hosts, runs[i].nvlink_hosts,
                                           runs[i].nics,  .nic_gbps = runs[i].nic_gbps};
        for (int slow = 0; slow < 2; slow++) {
            const struct busbw_result result =
                judge(&system, runs[i].collective, true, runs[i].gib * GIB, runs[i].busbw,
                      slow ? 0.8 : 0.98);
            /* Healthy alltoalls over a network differ by more than 20%. */
            const bool is_open = runs[i].nics && strcmp(runs[i].collective, "alltoall") == 0;
            cr_expect(slow && is_open ? result.verdict != VERDICT_PASS
                                      : result.verdict == (slow ? VERDICT_FAIL : VERDICT_PASS),
                      "run %zu: %g against %g, with gates %g and %g", i, result.measured,
                      result.expected.busbw, result.expected.needed, result.expected.fails_below);
        }
    }
}

Test(expected_busbw, a_server_without_nvls_fails_unless_a_ring_was_asked_for)
{
    const struct busbw_result ring = ALL_REDUCE(&h100, true, 8 * GIB, 362, 365, 367);
    cr_expect(ring.verdict == VERDICT_FAIL && ring.matches_ring);
    cr_expect_not(ALL_REDUCE(&h100, true, 8 * GIB, 250).matches_ring);
    cr_expect_eq(ALL_REDUCE(&h100, false, 8 * GIB, 362, 365, 367).verdict, VERDICT_PASS);

    const struct system_spec b200 = {"B200", 8, .hosts = 1};
    cr_expect_eq(ALL_REDUCE(&b200, true, 4 * GIB, 723, 735, 741).verdict, VERDICT_PASS);
    cr_expect_eq(ALL_REDUCE(&b200, true, 4 * GIB, 655, 668, 676).verdict, VERDICT_FAIL);
}

Test(expected_busbw, two_hosts_are_compared_with_nvlstree_only_if_the_engine_has_it)
{
    struct system_spec pair = h100;
    pair.hosts = 2;
    const struct busbw_result nccl = ALL_REDUCE(&pair, true, 8 * GIB, 360);
    cr_expect(nccl.verdict == VERDICT_FAIL && nccl.matches_ring);
    cr_expect_eq(ALL_REDUCE(&pair, false, 8 * GIB, 360).verdict, VERDICT_PASS);
}

Test(expected_busbw, a_rack_is_compared_with_nvlink_between_its_trays)
{
    for (int trays = 2; trays <= 18; trays++) {
        const struct system_spec rack = {"NVIDIA GB200", 4, trays, .nics = 4, .nic_gbps = 400};
        cr_expect_eq(ALL_REDUCE(&rack, true, 8 * GIB, 835).verdict, VERDICT_PASS);
        cr_expect_eq(ALL_REDUCE(&rack, true, 4 * GIB, 676).verdict, VERDICT_FAIL);
        cr_expect_eq(ALL_REDUCE(&rack, true, 8 * GIB, 680).verdict, VERDICT_FAIL);
        cr_expect_eq(ALL_REDUCE(&rack, true, 8 * GIB, 191).verdict, VERDICT_FAIL);
    }
}

Test(expected_busbw, slow_sizes_fail_wherever_they_are_but_one_outlier_does_not)
{
    const struct busbw_result dip =
        ALL_REDUCE(&h100, true, 4 * GIB, 362, 200, 211, 218, 466, 473, 477);
    cr_expect(dip.verdict == VERDICT_FAIL && dip.slow_from_bytes == 128 * MIB &&
              dip.expected.bytes == 512 * MIB && dip.sizes == 7);
    const struct busbw_result outlier = ALL_REDUCE(&h100, true, 4 * GIB, 466, 200, 477);
    cr_expect(outlier.verdict == VERDICT_PASS && outlier.outlier_bytes == 2 * GIB);
    cr_expect_eq(ALL_REDUCE(&h100, true, 4 * GIB, 466, 473, 200).verdict, VERDICT_INCONCLUSIVE);
}

Test(expected_busbw, doubt_never_passes)
{
    struct system_spec cluster = h100;
    cluster.hosts = 2;
    cr_expect_eq(ALL_REDUCE(&cluster, true, 128 * MIB, 209, 289).verdict, VERDICT_INCONCLUSIVE);
    cr_expect_eq(ALL_REDUCE(&cluster, true, 128 * MIB, 70, 96).verdict, VERDICT_FAIL);
    cr_expect_eq(ALL_REDUCE(&h100, true, 16 * MIB, 177, 237).sizes, 0);

    /* With unknown NICs, only a figure that no NICs could improve on tells. */
    cluster = (struct system_spec){"H100", 8, .hosts = 4};
    cr_expect_eq(ALL_REDUCE(&cluster, true, 8 * GIB, 360).verdict, VERDICT_PASS);
    cr_expect_eq(ALL_REDUCE(&cluster, true, 8 * GIB, 190).verdict, VERDICT_INCONCLUSIVE);

    static const struct system_spec unjudged[] = {{"RTX PRO 6000", 2, .hosts = 1},
                                                  {"H100", 1, .hosts = 1},
                                                  {"H100", 2, .hosts = 1},
                                                  {"H100 PCIe", 8, .hosts = 1},
                                                  {"MI300X", 8, .hosts = 1},
                                                  {"H100", 8, 2, .has_only_tcp = true},
                                                  {0}};
    for (size_t i = 0; i < COUNT_OF(unjudged); i++)
        for (int busbw = 1; busbw < 2000; busbw *= 10)
            cr_expect_eq(ALL_REDUCE(&unjudged[i], true, 8 * GIB, busbw).verdict,
                         VERDICT_INCONCLUSIVE, "system %zu", i);
}

Test(expected_busbw, the_source_names_a_sibling_and_a_scaled_size)
{
    const struct expected_busbw expected = expected_busbw_at(NULL, &h100, "all_gather", GIB, true);
    cr_expect_str_eq(expected_busbw_source(&expected, &h100, "all_gather").text,
                     "the figure for 8 x H200 in stas00/ml-engineering, scaled down from 16 GiB");
}
