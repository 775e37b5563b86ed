/* A burn's results as text and as JSON. */
#include "tools/burn/print.h"

#include <inttypes.h>

#include "common/format.h"
#include "counters/counter_json.h"
#include "formats/json_build.h"
#include "tools/judge/blame.h"
#include "tools/judge/three_digits.h"
#include "transport/bootstrap/bootstrap.h"

static double steady_watts(const struct sensor_totals *sensors)
{
    return sensors->steady_seconds > 0 ? sensors->steady_joules / sensors->steady_seconds : 0;
}

static const char *outcome_key(const struct burn_finding *finding)
{
    return finding->outcome == VERDICT_PASS ? "warning" : verdict_keys[finding->outcome];
}

/* ---- Text */

static struct digits_text figure_text(double figure)
{
    return figure >= 0.01 ? three_digits(figure)
           : figure > 0   ? (struct digits_text){"<0.01"}
                          : (struct digits_text){"-"};
}

/* The lowest of its rates against those of its peers; or 0. */
static double lowest_relative(const struct burn_judgement *judgement, int rank)
{
    double lowest = 0;
    for (int load = 0; load < LOADS; load++) {
        const double relative = judgement->relative[rank][load];
        lowest = relative > 0 && (lowest == 0 || relative < lowest) ? relative : lowest;
    }
    return lowest;
}

static void print_rates(const struct burn_results *results, const struct burn_judgement *judgement)
{
    printf("\nGEMMs in TFLOP/s; memory and links in GB/s%s\nrank",
           judgement->has_compared ? "; the slowest GPU first" : "");
    for (int load = 0; load < LOADS; load++)
        printf(" %7s", load_names[load]);
    puts(judgement->has_compared ? "  of peers" : "");
    int order[BOOTSTRAP_MAX_RANKS];
    for (int rank = 0; rank < results->rank_count; rank++) {
        int place = rank;
        for (; place > 0 &&
               lowest_relative(judgement, order[place - 1]) > lowest_relative(judgement, rank);
             place--)
            order[place] = order[place - 1];
        order[place] = rank;
    }
    for (int place = 0; place < results->rank_count; place++) {
        const struct load_result *loads = results->ranks[order[place]].loads;
        const double relative = lowest_relative(judgement, order[place]);
        printf("%4d", order[place]);
        for (int load = 0; load < LOADS; load++)
            printf(" %7s",
                   figure_text(load_rate(load, loads[load].work, loads[load].seconds)).text);
        puts(relative > 0 ? phrase("  %7.1f%%", 100 * relative).text : "");
    }
}

static void print_gpus(const struct burn_results *results)
{
    puts("\nrank  tested GiB  steady W  limit W  max C  memory C  capped s  GPU");
    for (int rank = 0; rank < results->rank_count; rank++) {
        const struct sensor_totals *sensors = &results->ranks[rank].sensors;
        const struct rank_info *info = &results->rank_infos[rank];
        printf("%4d %11s %9s %8s %6s %9s %9s  %s %s %s\n", rank,
               figure_text((double)results->ranks[rank].memory_bytes / GIB).text,
               figure_text(steady_watts(sensors)).text, figure_text(sensors->watts_limit).text,
               figure_text(sensors->max_celsius).text,
               figure_text(sensors->max_memory_celsius).text,
               figure_text(sensors->throttled_seconds[THROTTLE_POWER_CAP]).text, info->host,
               info->info.bus_id, info->info.name);
    }
}

/* Says what the burn could not show, where that is no finding. */
static void print_notes(const struct burn_results *results, const struct burn_judgement *judgement)
{
    for (int load = 0; load < LOADS; load++) {
        int count = 0;
        const char *reason = NULL;
        for (int rank = 0; rank < results->rank_count; rank++) {
            const struct load_result *result = &results->ranks[rank].loads[load];
            count += result->state == LOAD_ABSENT;
            reason = result->state == LOAD_ABSENT ? result->reason : reason;
        }
        if (reason)
            printf("No test of %s on %d of %d ranks: %s.\n", load_names[load], count,
                   results->rank_count, reason);
    }
    for (int rank = 0; rank < results->rank_count; rank++) {
        const char *failure = results->ranks[rank].sensors.failure;
        if (*failure &&
            (rank == 0 || strcmp(failure, results->ranks[rank - 1].sensors.failure) != 0))
            printf("No power, temperature or throttling from rank %d: %s.\n", rank, failure);
    }
    for (int i = 0; i < results->counters.gap_count; i++)
        printf("Unchecked on %s: %s.\n", results->counters.gaps[i].host,
               counter_gap_text(&results->counters.gaps[i]).text);
    if (!judgement->has_compared)
        puts("No rates were compared. That needs two GPUs of one model, each with one rank, and "
             "about 10 s.");
}

void print_burn_text(const struct burn_results *results, const struct burn_judgement *judgement)
{
    uint64_t checks[LOADS] = {0};
    for (int rank = 0; rank < results->rank_count; rank++)
        for (int load = 0; load < LOADS; load++)
            checks[load < GEMM_FORMATS ? 0 : load] += results->ranks[rank].loads[load].checks;
    printf("In %.1f s, the ranks checked %" PRIu64 " GEMMs, %" PRIu64
           " passes over memory and %" PRIu64 " outputs of all_reduce.\n",
           results->seconds, checks[0], checks[LOAD_MEMORY], checks[LOAD_LINKS]);
    if (results->fault)
        printf("FAULT INJECTION: MUSTER_FAULT=%s\n", results->fault);
    print_rates(results, judgement);
    if (results->rank_infos->device != MUSTER_HOST)
        print_gpus(results);
    putchar('\n');
    print_notes(results, judgement);
    for (int i = 0; i < judgement->finding_count; i++) {
        const struct burn_finding *finding = &judgement->findings[i];
        printf("\n%s: %s\n", outcome_key(finding), finding->text.text);
        if (*finding->advice)
            printf("  %s\n", finding->advice);
    }
    printf("\n%s\n", verdict_names[judgement->verdict]);
}

/* ---- JSON */

/* Bits are text, because many readers keep only 53 bits of a number. */
static json_t *wrong_json(int load, const struct wrong_value *wrong)
{
    json_t *object = json_pack("{s:f}", "seconds", wrong->seconds);
    if (load < GEMM_FORMATS)
        object = json_merged(object,
                             json_pack("{s:o, s:i}", "row",
                                       wrong->is_located ? json_integer(wrong->row) : json_null(),
                                       "column", (int)wrong->column));
    else
        object = json_with(object, "offset", json_integer((json_int_t)wrong->offset));
    return !wrong->is_located
               ? object
               : json_merged(object, json_pack("{s:s, s:s}", "expected",
                                               phrase("0x%" PRIx64, wrong->expected).text, "found",
                                               phrase("0x%" PRIx64, wrong->found).text));
}

static json_t *loads_json(const struct load_result *loads, const double *relative)
{
    static const char *const states[] = {"tested", "absent", "incomplete"};
    json_t *object = json_object();
    for (int load = 0; load < LOADS; load++) {
        const struct load_result *result = &loads[load];
        const bool is_waiting = result->state == LOAD_RUNS && result->checks == 0;
        object = json_with(
            object, load_names[load],
            json_pack("{s:s, s:o, s:I, s:o, s:o, s:I, s:o}", "state",
                      states[is_waiting ? LOAD_INCOMPLETE : result->state], "reason",
                      json_text_or_null(result->reason), "checks", (json_int_t)result->checks,
                      "rate", json_figure_or_null(load_rate(load, result->work, result->seconds)),
                      "of_peers", json_figure_or_null(relative[load]), "wrong",
                      (json_int_t)result->wrong, "first_wrong",
                      result->wrong ? wrong_json(load, &result->first_wrong) : json_null()));
    }
    return object;
}

static json_t *sensors_json(const struct sensor_totals *sensors)
{
    const double *seconds = sensors->throttled_seconds;
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "failure", json_text_or_null(sensors->failure),
        "limit_watts", json_figure_or_null(sensors->watts_limit), "steady_watts",
        json_figure_or_null(steady_watts(sensors)), "max_watts",
        json_figure_or_null(sensors->max_watts), "max_celsius",
        json_figure_or_null(sensors->max_celsius), "max_memory_celsius",
        json_figure_or_null(sensors->max_memory_celsius), "throttled_seconds",
        sensors->knows_throttling
            ? json_pack("{s:f, s:f, s:f, s:f}", "power_cap", seconds[THROTTLE_POWER_CAP],
                        "sw_thermal", seconds[THROTTLE_WARM], "hw_thermal", seconds[THROTTLE_HOT],
                        "power_brake", seconds[THROTTLE_POWER_BRAKE])
            : json_null());
}

static json_t *samples_json(const struct burn_results *results, int rank)
{
    static const char *const keys[FIGURES] = {"gemm_tflops", "memory_gbyte_s", "links_gbyte_s",
                                              "sm_mhz",      "watts",          "celsius"};
    json_t *object = json_object();
    for (int figure = 0; figure < FIGURES; figure++) {
        json_t *values = json_array();
        for (int time = 0; time < results->sample_count; time++)
            values = json_appended(
                values, json_figure_or_null(
                            results->samples[time * results->rank_count + rank].figures[figure]));
        object = json_with(object, keys[figure], values);
    }
    return object;
}

/* CUDA's bus ids lack the function. */
static json_t *bus_json(const struct rank_info *info)
{
    char bus[BUS_ID_SIZE];
    return json_text(info->device != MUSTER_HOST && bus_id_parse(info->info.bus_id, bus) ? bus
                                                                                         : NULL);
}

static json_t *rank_json(const struct burn_results *results, const struct burn_judgement *judgement,
                         int rank)
{
    const struct rank_result *result = &results->ranks[rank];
    return json_merged(json_pack("{s:i, s:o, s:o}", "rank", rank, "host",
                                 json_text(results->rank_infos[rank].host), "bus",
                                 bus_json(&results->rank_infos[rank])),
                       json_pack("{s:o, s:I, s:o, s:o, s:o}", "name",
                                 json_text(results->rank_infos[rank].info.name), "memory_bytes",
                                 (json_int_t)result->memory_bytes, "loads",
                                 loads_json(result->loads, judgement->relative[rank]), "sensors",
                                 sensors_json(&result->sensors), "samples",
                                 samples_json(results, rank)));
}

/* The keys are those of the findings of `muster links` and `muster accept`. */
static json_t *part_json(const struct burn_results *results, const struct burn_finding *finding)
{
    static const enum blame blames[] = {[COUNTER_PART_GPU] = BLAME_GPU,
                                        [COUNTER_PART_NIC] = BLAME_NIC,
                                        [COUNTER_PART_HOST] = BLAME_HOST};
    const struct counter_rise *rise = finding->rise;
    if (rise)
        return json_pack("{s:s, s:n, s:[o], s:[o], s:o}", "blame",
                         blame_names[blames[rise->part.kind]], "rank", "hosts",
                         json_text(rise->host), "devices", json_text(rise->part.name), "bus",
                         json_text_or_null(rise->part.bus));
    if (finding->rank == NO_RANK)
        return json_pack("{s:n, s:n, s:[], s:[], s:n}", "blame", "rank", "hosts", "devices", "bus");
    const struct rank_info *info = &results->rank_infos[finding->rank];
    return json_pack("{s:s, s:i, s:[o], s:[], s:o}", "blame",
                     blame_names[info->device == MUSTER_HOST ? BLAME_HOST : BLAME_GPU], "rank",
                     finding->rank, "hosts", json_text(info->host), "devices", "bus",
                     bus_json(info));
}

static json_t *finding_json(const struct burn_results *results, const struct burn_finding *finding)
{
    return json_merged(json_pack("{s:s, s:s, s:s?, s:o, s:o}", "outcome", outcome_key(finding),
                                 "problem", burn_problem_keys[finding->problem], "load",
                                 finding->load == NO_LOAD ? NULL : load_names[finding->load],
                                 "text", json_text(finding->text.text), "advice",
                                 json_text_or_null(finding->advice)),
                       part_json(results, finding));
}

json_t *print_burn_json(const struct burn_results *results, const struct burn_judgement *judgement)
{
    json_t *findings = json_array(), *ranks = json_array();
    json_t *seconds = json_array(), *pulsed = json_array();
    for (int i = 0; i < judgement->finding_count; i++)
        findings = json_appended(findings, finding_json(results, &judgement->findings[i]));
    for (int rank = 0; rank < results->rank_count; rank++)
        ranks = json_appended(ranks, rank_json(results, judgement, rank));
    for (int time = 0; time < results->sample_count; time++) {
        seconds = json_appended(seconds, json_real(results->times[time].seconds));
        pulsed = json_appended(pulsed, json_boolean(results->times[time].is_pulsed));
    }
    return json_pack("{s:s, s:b, s:s, s:o, s:o, s:f, s:f, s:o, s:{s:o, s:o}, s:o, s:o}", "verdict",
                     verdict_names[judgement->verdict], "finished", !*results->stop.reason.text,
                     "device", results->rank_infos->device == MUSTER_HOST ? "cpu" : "gpu", "fault",
                     json_text(results->fault), "started_unix_us",
                     json_count_or_null(results->started_us), "seconds", results->seconds,
                     "seconds_wanted", results->seconds_wanted, "findings", findings, "samples",
                     "seconds", seconds, "pulsed", pulsed, "ranks", ranks, "counters",
                     counter_report_json(&results->counters));
}
