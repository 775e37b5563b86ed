/* Judging a burn. */
#include "tools/judge/burn/burn_judgement.h"

#include <inttypes.h>

#include "common/doubles.h"
#include "perf/run/gpu_assignment.h"
#include "tools/judge/three_digits.h"
#include "transport/bootstrap/bootstrap.h"

/* Azure's limits for a GEMM: the first warns, and the second is grounds for a ticket. */
static const double SLOW_WARNS = 0.035, SLOW_FAILS = 0.07;

/* The rate of a load that was timed for less than this is not compared. */
static const double MIN_TIMED_SECONDS = 0.5;

/* The driver may slow a GPU for a moment when a load begins. */
static const double MIN_WARM_SECONDS = 1;

#define REPLACE_GPU \
    "Take the GPU out of service, run `dcgmi diag -r 3`, and send both results to the vendor."
#define CHECK_COOLING "Check the GPU's cooling and power limit, and look for other work on it."
#define RUN_LINKS "Run `muster links` to find the link."

static void add(struct burn_judgement *judgement, const struct burn_finding *finding)
{
    struct burn_finding *findings =
        reallocarray(judgement->findings, (size_t)judgement->finding_count + 1, sizeof *findings);
    judgement->out_of_memory |= !findings;
    if (!findings)
        return;
    int place = judgement->finding_count++;
    for (; place > 0 && findings[place - 1].outcome < finding->outcome; place--)
        findings[place] = findings[place - 1];
    findings[place] = *finding;
    judgement->findings = findings;
    judgement->verdict = verdict_worse(judgement->verdict, finding->outcome);
}

static const struct load_result *result_of(const struct burn_results *results, int rank, int load)
{
    return &results->ranks[rank].loads[load];
}

static double rate_of(const struct burn_results *results, int rank, int load)
{
    const struct load_result *result = result_of(results, rank, load);
    return result->seconds >= MIN_TIMED_SECONDS ? load_rate(load, result->work, result->seconds)
                                                : 0;
}

/* ---- Wrong values */

static void judge_gemms(struct burn_judgement *judgement, const struct burn_results *results,
                        int rank)
{
    int first = NO_LOAD;
    muster_error counts = {""};
    for (int format = 0; format < GEMM_FORMATS; format++) {
        const struct load_result *result = result_of(results, rank, format);
        if (result->wrong == 0)
            continue;
        error_format(&counts, "%s%s%" PRIu64 " in %s", counts.text, first == NO_LOAD ? "" : ", ",
                     result->wrong, load_names[format]);
        if (first == NO_LOAD ||
            result->first_wrong.seconds < result_of(results, rank, first)->first_wrong.seconds)
            first = format;
    }
    if (first != NO_LOAD)
        add(judgement,
            &(struct burn_finding){
                BURN_WRONG_GEMM, VERDICT_FAIL, rank, first,
                phrase("%s computes wrong products: %s. Wrong columns: %s.",
                       burn_rank_name(results->rank_infos, rank).text,
                       wrong_value_text(first, &result_of(results, rank, first)->first_wrong).text,
                       counts.text),
                REPLACE_GPU, NULL});
}

static void judge_memory(struct burn_judgement *judgement, const struct burn_results *results,
                         int rank)
{
    const struct load_result *result = result_of(results, rank, LOAD_MEMORY);
    if (result->wrong > 0)
        add(judgement,
            &(struct burn_finding){
                BURN_WRONG_MEMORY, VERDICT_FAIL, rank, LOAD_MEMORY,
                phrase("%s does not keep its data: %s. Wrong words: %" PRIu64 ".",
                       burn_rank_name(results->rank_infos, rank).text,
                       wrong_value_text(LOAD_MEMORY, &result->first_wrong).text, result->wrong),
                REPLACE_GPU, NULL});
}

/* An all_reduce spreads a wrong value, so the rank that sees it need not be the cause. */
static void judge_links(struct burn_judgement *judgement, const struct burn_results *results)
{
    int first = NO_RANK, count = 0;
    for (int rank = 0; rank < results->rank_count; rank++)
        if (result_of(results, rank, LOAD_LINKS)->wrong > 0 && count++ == 0)
            first = rank;
    if (count == 0)
        return;
    const struct wrong_value *wrong = &result_of(results, first, LOAD_LINKS)->first_wrong;
    add(judgement, &(struct burn_finding){
                       BURN_WRONG_LINKS, VERDICT_FAIL, NO_RANK, LOAD_LINKS,
                       phrase("An all_reduce gave wrong data to %d of %d ranks. On %s: %s.", count,
                              results->rank_count, burn_rank_name(results->rank_infos, first).text,
                              wrong_value_text(LOAD_LINKS, wrong).text),
                       RUN_LINKS, NULL});
}

/* ---- Rates and throttling */

/* A rank's peers are the other ranks that have a GPU of the same model to themselves. */
static void compare_rates(struct burn_judgement *judgement, const struct burn_results *results)
{
    const struct rank_info *infos = results->rank_infos;
    bool has_own_gpu[BOOTSTRAP_MAX_RANKS];
    for (int rank = 0; rank < results->rank_count; rank++)
        has_own_gpu[rank] =
            infos[rank].device != MUSTER_HOST &&
            gpu_assignment_ranks_on_device(infos, results->rank_count, &infos[rank]) == 1;
    for (int rank = 0; rank < results->rank_count; rank++) {
        for (int load = 0; load <= LOAD_MEMORY && has_own_gpu[rank]; load++) {
            double rates[BOOTSTRAP_MAX_RANKS];
            size_t count = 0;
            for (int peer = 0; peer < results->rank_count; peer++)
                if (peer != rank && has_own_gpu[peer] && rate_of(results, peer, load) > 0 &&
                    strcmp(infos[peer].info.name, infos[rank].info.name) == 0)
                    rates[count++] = rate_of(results, peer, load);
            if (count == 0 || rate_of(results, rank, load) == 0)
                continue;
            judgement->relative[rank][load] =
                rate_of(results, rank, load) / doubles_median(rates, count);
            judgement->has_compared = true;
        }
    }
}

/* It reports the slowest of the loads from `first` to `last`. */
static void judge_rates(struct burn_judgement *judgement, const struct burn_results *results,
                        int rank, int first, int last)
{
    const double *relative = judgement->relative[rank];
    int worst = NO_LOAD;
    for (int load = first; load <= last; load++)
        if (relative[load] > 0 && (worst == NO_LOAD || relative[load] < relative[worst]))
            worst = load;
    if (worst == NO_LOAD || 1 - relative[worst] < SLOW_WARNS)
        return;
    const double rate = rate_of(results, rank, worst);
    add(judgement,
        &(struct burn_finding){
            worst == LOAD_MEMORY ? BURN_SLOW_MEMORY : BURN_SLOW_GEMM,
            1 - relative[worst] >= SLOW_FAILS ? VERDICT_FAIL : VERDICT_PASS, rank, worst,
            phrase("%s is %.1f%% slower than its peers in %s: %s against %s %s.",
                   burn_rank_name(results->rank_infos, rank).text, 100 * (1 - relative[worst]),
                   load_names[worst], three_digits(rate).text,
                   three_digits(rate / relative[worst]).text, load_rate_unit(worst)),
            CHECK_COOLING, NULL});
}

/* Reaching the power limit is the aim of a burn, so it is no finding. */
static void judge_throttling(struct burn_judgement *judgement, const struct burn_results *results,
                             int rank)
{
    static const char *const causes[THROTTLES] = {
        [THROTTLE_WARM] = "by its driver because of heat",
        [THROTTLE_HOT] = "by its hardware because of heat",
        [THROTTLE_POWER_BRAKE] = "by the server's power brake"};
    const double *seconds = results->ranks[rank].sensors.throttled_seconds;
    const int cause = seconds[THROTTLE_POWER_BRAKE] > 0 ? THROTTLE_POWER_BRAKE
                      : seconds[THROTTLE_HOT] > 0       ? THROTTLE_HOT
                                                        : THROTTLE_WARM;
    if (cause == THROTTLE_WARM && seconds[cause] < MIN_WARM_SECONDS)
        return;
    add(judgement,
        &(struct burn_finding){
            BURN_THROTTLED, cause == THROTTLE_WARM ? VERDICT_PASS : VERDICT_FAIL, rank, NO_LOAD,
            phrase("%s was slowed %s for %s s.", burn_rank_name(results->rank_infos, rank).text,
                   causes[cause], three_digits(seconds[cause]).text),
            cause == THROTTLE_POWER_BRAKE ? "Check the power supplies, and read the BMC's log."
                                          : CHECK_COOLING,
            NULL});
}

/* ---- The run as a whole */

static void judge_counters(struct burn_judgement *judgement, const struct counter_report *report)
{
    for (int i = 0; i < report->rise_count; i++) {
        const struct counter_rise *rise = &report->rises[i];
        const enum counter_severity severity = counter_rise_severity(rise);
        if (severity != COUNTER_NORMAL)
            add(judgement,
                &(struct burn_finding){
                    BURN_COUNTER, severity == COUNTER_FAULT ? VERDICT_FAIL : VERDICT_PASS, NO_RANK,
                    NO_LOAD, phrase("%s: %s.", rise->host, counter_rise_text(rise).text),
                    counter_rise_advice(rise), rise});
    }
    for (int i = 0; i < report->gap_count; i++) {
        const struct counter_gap *gap = &report->gaps[i];
        if (gap->is_failure)
            add(judgement,
                &(struct burn_finding){BURN_COUNTER, VERDICT_INCONCLUSIVE, NO_RANK, NO_LOAD,
                                       phrase("%s: %s.", gap->host, counter_gap_text(gap).text),
                                       "Run `muster doctor` on that host.", NULL});
    }
}

/* A GPU that fails can cause errors on the GPUs that use its memory, so several name no part. */
static void judge_stop(struct burn_judgement *judgement, const struct burn_results *results)
{
    const struct burn_stop *stop = &results->stop;
    const int failed = stop->failed_devices;
    const muster_error cause =
        failed == 1 ? phrase("%s failed under the load. ",
                             burn_rank_name(results->rank_infos, stop->failed_rank).text)
        : failed
            ? phrase("The GPUs of %d ranks failed under the load, perhaps because of one. ", failed)
            : phrase("%s", "");
    add(judgement,
        &(struct burn_finding){BURN_UNFINISHED, failed ? VERDICT_FAIL : VERDICT_INCONCLUSIVE,
                               failed == 1 ? stop->failed_rank : NO_RANK, NO_LOAD,
                               phrase("%sThe burn has results for %.0f of %.0f s: %s.", cause.text,
                                      results->seconds, results->seconds_wanted, stop->reason.text),
                               failed ? "Look for an Xid in `sudo dmesg`." : "", NULL});
}

static void judge_coverage(struct burn_judgement *judgement, const struct burn_results *results,
                           int load)
{
    int first = NO_RANK, count = 0;
    for (int rank = 0; rank < results->rank_count; rank++)
        if (result_of(results, rank, load)->state == LOAD_INCOMPLETE && count++ == 0)
            first = rank;
    if (count > 0)
        add(judgement,
            &(struct burn_finding){
                BURN_UNTESTED, VERDICT_INCONCLUSIVE, NO_RANK, load,
                phrase("The test of %s is incomplete on %d of %d ranks. On %s: %s.",
                       load_names[load], count, results->rank_count,
                       burn_rank_name(results->rank_infos, first).text,
                       result_of(results, first, load)->reason),
                load == LOAD_LINKS ? RUN_LINKS : "Install a cuBLASLt that supports this GPU.",
                NULL});
}

muster_status burn_judgement_make(struct burn_judgement *judgement,
                                  const struct burn_results *results, muster_error *error)
{
    judgement->verdict = VERDICT_PASS;
    judgement->relative = calloc((size_t)results->rank_count, sizeof *judgement->relative);
    if (!judgement->relative)
        return FAIL_MEMORY(error, "out of host memory");
    compare_rates(judgement, results);
    for (int rank = 0; rank < results->rank_count; rank++) {
        judge_gemms(judgement, results, rank);
        judge_memory(judgement, results, rank);
    }
    judge_links(judgement, results);
    judge_counters(judgement, &results->counters);
    for (int rank = 0; rank < results->rank_count; rank++) {
        judge_throttling(judgement, results, rank);
        judge_rates(judgement, results, rank, 0, GEMM_FORMATS - 1);
        judge_rates(judgement, results, rank, LOAD_MEMORY, LOAD_MEMORY);
    }
    if (*results->stop.reason.text)
        judge_stop(judgement, results);
    for (int load = 0; load < LOADS; load++)
        judge_coverage(judgement, results, load);
    return judgement->out_of_memory ? FAIL_MEMORY(error, "out of host memory") : MUSTER_OK;
}

void burn_judgement_free(struct burn_judgement *judgement)
{
    free(judgement->findings);
    free(judgement->relative);
}
