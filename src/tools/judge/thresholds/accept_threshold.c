/*
 * The threshold for a sweep's speed in `muster accept`. The first of these that exists counts:
 * --min-busbw, --baseline, the user's or published references, and the model's estimate.
 */
#include "tools/judge/thresholds/accept_threshold.h"

#include <math.h>
#include <string.h>

#include "common/format.h"
#include "tools/judge/curves/regression.h"
#include "tools/judge/curves/run_check.h"
#include "tools/judge/three_digits.h"
#include "tools/plan/forecast.h"
#include "topology/gpu_model.h"
#include "topology/sources.h"

enum { FIRST_BLACKWELL = 100 };

/* With NVLS, all_reduce is this many times as fast as a copy. */
static const double NVLS_GAIN = 1.31;

/* A sweep below the first fraction of a rough estimate warns. Below the second it cannot pass. */
static const double LOW_FRACTION = 0.5, IMPLAUSIBLE_FRACTION = 1.0 / 3;

/* Fractions of a reference that is measured, scaled from a larger size, or derived for racks. */
static const double NEAR_FIGURE = 0.86, NEAR_ESTIMATE = 0.72, NEAR_ACROSS_RACKS = 0.6;

/* ---- The system */

/* Returns the system as it was built: each host counts with the NICs of the best host. */
static struct system_spec system_of(const struct acceptance *acceptance)
{
    struct system_spec system = {acceptance->hosts->gpu, acceptance->ranks / acceptance->host_count,
                                 acceptance->host_count,
                                 .nvlink_hosts = acceptance_largest_domain(acceptance)};
    const json_t *nic, *links = acceptance->links[BEFORE_LOAD];
    const char *host = "";
    system.has_only_tcp = acceptance_crosses_tcp(acceptance);
    for (size_t i = 0, count = 0; (nic = json_field_item(links, "nics", i)); i++) {
        count = json_field_is(nic, "host", host) ? count + 1 : 1;
        host = json_field_text(nic, "host");
        if (json_field_is(nic, "transport", "tcp"))
            continue;
        system.nics = (int)size_max(system.nics, count);
        system.nic_gbps = fmax(system.nic_gbps, json_field_number(nic, "mbps") / 1000);
    }
    for (const struct host_inventory *one = acceptance->hosts;
         one < acceptance->hosts + system.hosts; one++) {
        system.has_nvswitch |= one->has_nvswitch;
        system.nics = (int)size_max(system.nics, one->efa_nics);
        system.nic_gbps = fmax(system.nic_gbps, one->efa_mbps / 1000.0);
    }
    if (acceptance->options.links.nic_gbyte_s > 0)
        system.nic_gbps = 8 * acceptance->options.links.nic_gbyte_s;
    return system;
}

double accept_threshold_raw_capacity(const struct acceptance *acceptance, enum operation operation)
{
    const double ranks = acceptance->ranks, hosts = acceptance->host_count;
    const bool has_nvls = operation == OPERATION_ALL_REDUCE && acceptance->hosts->has_nvswitch;
    const double mnnvl = acceptance_link_figure(acceptance, "mnnvl", "raw_both_ways");
    const double pair =
        ranks > hosts ? acceptance_link_figure(acceptance, "pair", "raw_both_ways") : INFINITY;
    const double inside = (mnnvl > 0 ? fmin(pair, mnnvl) : pair) * (has_nvls ? NVLS_GAIN : 1);
    if (hosts <= 1 || acceptance_expects_mnnvl(acceptance) || acceptance_has_efa(acceptance))
        return isinf(inside) ? 0 : inside;
    const double rails = (double)json_field_count(acceptance->links[BEFORE_LOAD], "nics") / hosts;
    const double of_host = acceptance_link_figure(acceptance, "rail", "raw_both_ways") * rails;
    /* busbw counts (n-1)/n of a rank's buffer, of which a host sends the other hosts' shards. */
    const double sent = (hosts - 1) / hosts * (operation == OPERATION_ALLTOALL ? ranks / hosts : 1);
    return fmin(inside, of_host / sent * (ranks - 1) / ranks);
}

/* Whether plain copies were compared with a rated speed inside each host, and between the hosts. */
static bool has_rated_links(const struct acceptance *acceptance)
{
    return (acceptance_link_figure(acceptance, "pair", "rated") > 0 ||
            acceptance_link_figure(acceptance, "host", "rated") > 0) &&
           (acceptance->host_count == acceptance_largest_domain(acceptance) ||
            acceptance_link_figure(acceptance, "rail", "rated") > 0);
}

/* ---- A figure */

static muster_error describe_rate(double busbw, double expected, const char *where)
{
    return phrase("%s GB/s %s%s", three_digits(busbw).text, where,
                  busbw < expected ? phrase(", %.0f%% below %s", 100 * (1 - busbw / expected),
                                            three_digits(expected).text)
                                         .text
                                   : "");
}

/* Returns the plateau, or the last figure of a rising curve. One of two repeats may be noise. */
static double plateau_of(const struct curve *curve, int placement)
{
    double sum = 0, count = 0, rate = 0;
    for (const struct curve_point *point = curve->points; point < curve->points + curve->count;
         point++) {
        if (!curve_is_on_plateau(point->bytes, curve->points[curve->count - 1].bytes))
            continue;
        rate = point->repeats > 2 ? point->placements[placement].busbw
                                  : point->placements[placement].max_busbw;
        sum += rate;
        count++;
    }
    return fmax(sum / count, rate);
}

/* The slower placement counts. */
static void compare_with_figure(struct accept_threshold *threshold, const struct curve *curve,
                                double needed)
{
    const int slower = plateau_of(curve, IN_PLACE) < plateau_of(curve, OUT_OF_PLACE);
    threshold->busbw = plateau_of(curve, slower);
    threshold->needed = needed;
    threshold->measured = describe_rate(threshold->busbw, needed, placement_names[slower]);
    threshold->verdict = threshold->busbw < needed ? VERDICT_FAIL : VERDICT_PASS;
}

/* ---- A baseline */

static const struct curve *matching_curve(const struct curves *curves, const struct curve *like)
{
    for (size_t i = 0; i < curves->count; i++)
        if (strcmp(curves->list[i].type, like->type) == 0 &&
            strcmp(curves->list[i].op, like->op) == 0)
            return &curves->list[i];
    return curves->list;
}

static void compare_with_baseline(struct accept_threshold *threshold,
                                  const struct acceptance *acceptance, const struct curve *curve,
                                  const struct saved_run *baseline)
{
    const struct run_differences differ = runs_differ(curve->run, baseline);
    struct curves curves = {0};
    threshold->verdict = VERDICT_INCONCLUSIVE;
    threshold->origin = phrase("the baseline");
    threshold->source = phrase("the baseline %s", baseline->source);
    if (differ.system) {
        threshold->measured =
            phrase("not compared: %s", runs_differ_text(curve->run, baseline, "the baseline").text);
        return;
    }
    if (curves_make(&curves, baseline, CURVE_BEST, &threshold->measured) != MUSTER_OK)
        return;
    const struct regression_options options = {
        REGRESSION_DEFAULT_TOLERANCE, differ.engine || !acceptance_measures_links(acceptance)};
    const struct regression result =
        regression_judge(curve, matching_curve(&curves, curve), options);
    threshold->verdict = result.verdict;
    threshold->busbw = result.busbw;
    threshold->needed = (1 - options.tolerance) * result.reference_busbw;
    threshold->measured = result.verdict == VERDICT_PASS
                              ? phrase("%s GB/s", three_digits(result.busbw).text)
                              : phrase("it %s", regression_text(&result, "the baseline").text);
    curves_free(&curves);
}

static muster_status check_baseline_run(const struct acceptance *acceptance,
                                        const struct saved_run *run, uint64_t last_size,
                                        muster_error *error)
{
    const struct accept_options *options = &acceptance->options;
    struct saved_run job = {.ranks = acceptance->ranks, .hosts = acceptance->host_count};

    /* A host that has lost a GPU, or has not started, is a finding and not the user's mistake. */
    if (acceptance->absent_count > 0)
        job.ranks = job.hosts = 0;
    else if (job.ranks < run->ranks && options->gpus == NOT_GIVEN && !options->on_cpu)
        last_size = job.ranks = 0;
    const struct run_differences differ = runs_differ(&job, run);
    if (differ.ranks || differ.hosts)
        return FAIL(error, MUSTER_INVALID, "%s", runs_differ_text(&job, run, "the baseline").text);
    const struct gpu_model *model = gpu_model_of_name(run->gpu);
    const char *own = options->on_cpu ? "host memory" : acceptance->hosts->gpu;
    if (options->on_cpu != run->in_host_memory ||
        (!options->on_cpu && *own && *run->gpu && strcmp(own, model ? model->name : run->gpu) != 0))
        return FAIL(error, MUSTER_INVALID, "it runs on %s, and the baseline on %s", own, run->gpu);
    uint64_t largest = 0;
    for (size_t i = 0; i < run->row_count; i++)
        largest = size_max(largest, run->rows[i].bytes);
    if (!curve_is_on_plateau(largest, last_size))
        return FAIL(error, MUSTER_INVALID, "its sweeps go to %s, and the baseline stops at %s",
                    format_size(last_size).text, format_size(largest).text);
    return MUSTER_OK;
}

muster_status accept_threshold_check_baseline(const struct acceptance *acceptance,
                                              uint64_t last_size, muster_error *error)
{
    /* Bad links are a finding, and a refusal would lose it. */
    if (*acceptance->links_failure[BEFORE_LOAD].text ||
        json_field_count(acceptance->links[BEFORE_LOAD], "findings") > 0)
        return MUSTER_OK;
    for (int i = 0; i < SERIES_SOAK * SWEEP_COUNT; i++) {
        const struct saved_run *run =
            accept_options_baseline(&acceptance->options, sweep_collectives[i % SWEEP_COUNT],
                                    i / SWEEP_COUNT == SERIES_NCCL);
        if (run && run->end == RUN_PASSED &&
            check_baseline_run(acceptance, run, last_size, error) != MUSTER_OK)
            return FAIL(error, MUSTER_INVALID, "--baseline: %s does not fit this job: %s",
                        run->source, error->text);
    }
    return MUSTER_OK;
}

/* ---- The table of references */

/* Returns false if the table does not decide. */
static bool compare_with_references(struct accept_threshold *threshold,
                                    const struct acceptance *acceptance, const struct curve *curve)
{
    const struct saved_run *run = curve->run;
    const struct run_check_options options = {&acceptance->options.references,
                                              system_of(acceptance), false};
    struct saved_run finished = *run;
    struct run_check check;

    /* Wrong data and failovers have checks of their own, and leave the speed to be judged. */
    finished.end = RUN_PASSED;
    if (run_check_make(&check, &finished, &options, NULL) != MUSTER_OK)
        return false;
    const struct expected_busbw *expected = &check.speed.expected;
    const bool stops_early = check.reason == CHECK_STOPS_EARLY && acceptance->options.max_bytes;

    /* Where the table's limits are wide, a rate near its figure passes on the rated speeds. */
    const bool spans_racks =
        options.system.nvlink_hosts > 1 && options.system.hosts > options.system.nvlink_hosts;
    const double near = spans_racks             ? NEAR_ACROSS_RACKS
                        : expected->is_estimate ? NEAR_ESTIMATE
                                                : NEAR_FIGURE;
    const struct curve_point *point = curve_point_at(curve, expected->bytes);
    const bool looks_slow = point && !expected->is_range && !expected->assumes_nics &&
                            point->placements[check.placement].max_busbw < near * expected->busbw;

    /* No link over EFA is measured, and the model does not know it. */
    const bool crosses_efa = acceptance_has_efa(acceptance) && acceptance->host_count > 1;
    if (check.verdict == VERDICT_INCONCLUSIVE && !stops_early && !looks_slow &&
        !(crosses_efa && point))
        return false;
    threshold->verdict = check.verdict;
    threshold->busbw = check.speed.measured;
    threshold->needed = check.verdict == VERDICT_FAIL ? expected->fails_below : expected->needed;
    threshold->measured =
        describe_rate(check.speed.measured, check.verdict == VERDICT_PASS ? 0 : expected->busbw,
                      phrase("at %s, %s", format_size(size_round_up(expected->bytes, MIB)).text,
                             placement_names[check.placement])
                          .text);
    threshold->source = expected_busbw_source(expected, &check.system, run->collective);
    threshold->origin = phrase(expected->origin == EXPECTED_BY_USER     ? "your references"
                               : expected->origin == EXPECTED_FROM_NICS ? "the NICs' rated speed"
                                                                        : "published figures");
    if (stops_early)
        threshold->advice = phrase("The sweep stops too early to tell; raise -e.");
    else if (check.verdict == VERDICT_INCONCLUSIVE)
        threshold->advice = phrase("The references do not rule out that a healthy system is so "
                                   "slow. Raise -e, or give --min-busbw or --baseline.");
    else if (check.speed.matches_ring)
        threshold->advice = phrase("That is the speed of a ring, so NVLS is probably not in use; "
                                   "check the Fabric Manager and NCCL_NVLS_ENABLE.");
    return true;
}

/* ---- The model */

/* Settings that slow a job down must not lower its threshold, so the scenario has no settings. */
static muster_status predict(const struct acceptance *acceptance, struct topology *topology,
                             struct forecast_query question, double *busbw, muster_error *error)
{
    *topology = *acceptance->topology;
    if (!topology_restore_nominal_links(topology))
        return FAIL(error, MUSTER_UNSUPPORTED, "the NVLinks of a healthy %s are not known",
                    topology->gpus[0].name);
    const struct system_spec system = system_of(acceptance);
    const struct scenario_request request = {
        topology,
        system.hosts,
        (int)size_min(system.gpus_per_host, topology->gpu_count),
        system.nvlink_hosts,
        system.nic_gbps / 8,
        .local = acceptance->options.local};
    struct scenario *scenario = NULL;
    struct forecast forecast = {0};
    TRY(scenario_make(&scenario, &request, error));
    const muster_status status = forecast_make(&forecast, scenario, question, error);
    scenario_free(scenario);
    *busbw = forecast.bus_bandwidth;
    return status;
}

/* The model is close only for Muster's engine on one NVSwitch server. */
static void compare_with_model(struct accept_threshold *threshold,
                               const struct acceptance *acceptance, const struct curve *curve,
                               enum run_series series, int index)
{
    const struct forecast_query question = {
        sweep_collectives[index], curve_shape_of(curve).plateau_bytes, series == SERIES_MUSTER};
    struct topology *topology =
        acceptance->topology && acceptance->topology->gpu_count ? malloc(sizeof *topology) : NULL;
    muster_error why = {"the server's topology is not known"};
    double predicted = 0;
    const bool is_known =
        topology && predict(acceptance, topology, question, &predicted, &why) == MUSTER_OK;
    const bool is_close = is_known && series == SERIES_MUSTER && acceptance->host_count == 1 &&
                          topology->gpus[0].switch_links > 0;
    const double fraction = !is_close                                         ? LOW_FRACTION
                            : topology->gpus[0].capability >= FIRST_BLACKWELL ? 0.8
                                                                              : 0.9;
    free(topology);
    compare_with_figure(threshold, curve, fraction * predicted);
    threshold->origin = phrase("an estimate");
    threshold->source = is_known
                            ? phrase("an estimate: %.0f%% of the %s GB/s that the model predicts",
                                     100 * fraction, three_digits(predicted).text)
                            : why;
    threshold->is_reference = is_close;
    if (is_close)
        return;
    const bool is_tcp = acceptance_crosses_tcp(acceptance);
    threshold->advisory =
        is_known && has_rated_links(acceptance) &&
        threshold->busbw >= IMPLAUSIBLE_FRACTION *
                                (is_tcp ? fmin(predicted, accept_threshold_raw_capacity(
                                                              acceptance, sweep_collectives[index]))
                                        : predicted);
    if (threshold->advisory)
        return;
    threshold->verdict = VERDICT_INCONCLUSIVE;
    threshold->advice = phrase("No reference decides for this system. Give --min-busbw, --baseline "
                               "or --references%s.",
                               is_tcp ? ", or the speed of TCP with --nic-gbps" : "");
}

struct accept_threshold accept_threshold_judge(const struct acceptance *acceptance,
                                               enum run_series series, int index)
{
    const struct accept_options *options = &acceptance->options;
    const struct curve *curve = accept_run_curve(&acceptance->runs[series][index]);
    const struct saved_run *baseline =
        accept_options_baseline(options, sweep_collectives[index], series == SERIES_NCCL);
    const bool measures_links = acceptance_measures_links(acceptance);
    baseline = baseline && baseline->end == RUN_PASSED ? baseline : NULL;
    struct accept_threshold threshold = {.is_reference = true};
    if (options->min_busbw[index] > 0) {
        compare_with_figure(&threshold, curve, options->min_busbw[index]);
        threshold.source = threshold.origin = phrase("--min-busbw");
    } else if (baseline &&
               (series == acceptance_series(acceptance) || strcmp(baseline->engine, "nccl") == 0)) {
        compare_with_baseline(&threshold, acceptance, curve, baseline);
    } else if (!measures_links) {
        compare_with_figure(&threshold, curve, 0);
        threshold.verdict = VERDICT_SKIPPED;
        threshold.advisory = true;
        threshold.is_reference = false;
        threshold.source = threshold.origin =
            phrase("not checked, because %s", options->on_cpu ? "host memory has no rated speed"
                                              : acceptance->ranks == 1 ? "one rank uses no link"
                                                                       : "ranks share a GPU");
    } else if (!compare_with_references(&threshold, acceptance, curve)) {
        compare_with_model(&threshold, acceptance, curve, series, index);
        if (threshold.verdict == VERDICT_INCONCLUSIVE && baseline) {
            threshold = (struct accept_threshold){.is_reference = true};
            compare_with_baseline(&threshold, acceptance, curve, baseline);
        }
    }
    if (acceptance->ranks == 1 && !threshold.advisory) {
        threshold.verdict = VERDICT_INCONCLUSIVE;
        threshold.advice = phrase("One rank uses no link.");
    }
    return threshold;
}
