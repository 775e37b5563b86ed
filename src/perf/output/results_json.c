/*
 * Results as JSON: nccl-tests' keys with its value types, and Muster's additions under "muster".
 *
 * Jansson writes every value. Only the punctuation between the top level's members and between rows
 * is written here, since the whole document is never in memory. Jansson passes a NULL from a failed
 * allocation on through the calls that build a value, so one check at the end finds it.
 */
#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/types.h"
#include "formats/json_build.h"
#include "formats/text_format.h"
#include "perf/measure/statistics.h"
#include "perf/output/environment.h"
#include "perf/output/results_format.h"

/* Version 4 of nccl-tests' format only adds the key "tuning", so its readers take these files too.
 */
enum { NCCL_TESTS_FORMAT_VERSION = 3, MUSTER_FORMAT_VERSION = 1 };

static const char *const iteration_keys[PLACEMENTS] = {"out_of_place_per_iter",
                                                       "in_place_per_iter"};

struct json_member {
    const char *key; /* NULL to leave it out */
    json_t *value;
};

/* Takes ownership of the values. */
static json_t *object_of(const struct json_member *members, size_t count)
{
    json_t *object = json_object();
    bool whole = true;
    for (size_t i = 0; i < count; i++) {
        if (members[i].key)
            whole &= json_object_set_new(object, members[i].key, members[i].value) == 0;
        else
            json_decref(members[i].value);
    }
    if (whole)
        return object;
    json_decref(object);
    return NULL;
}

#define OBJECT(...) \
    object_of((struct json_member[]){__VA_ARGS__}, COUNT_OF(((struct json_member[]){__VA_ARGS__})))

static json_t *natural(uint64_t value)
{
    return json_integer((json_int_t)size_min(value, INT64_MAX));
}

/* Six decimals, as in nccl-tests. */
static json_t *real(double value)
{
    const double rounded = round(value * 1e6) / 1e6;
    return isfinite(rounded) ? json_real(rounded) : json_null();
}

/* nccl-tests' booleans are strings. */
static json_t *quoted_boolean(bool value)
{
    return json_string(value ? "true" : "false");
}

/* Writes a value after some punctuation, and frees it. With JSON_EMBED, only its members. */
static bool put(FILE *out, const char *before, json_t *value, size_t flags)
{
    fputs(before, out);
    const bool whole = value && json_dumpf(value, out, flags | JSON_REAL_PRECISION(15)) == 0;
    json_decref(value);
    return whole;
}

static bool put_opening(FILE *out, const struct run_description *run, int argc, char **argv)
{
    json_t *arguments = json_array();
    for (int i = 0; i < argc; i++)
        arguments = json_appended(arguments, json_text(argv[i]));
    json_t *settings = json_array();
    for (char **entry = environ; entry && *entry; entry++)
        if (environment_may_record(*entry))
            settings = json_appended(settings, json_text(*entry));
    return put(out, "{",
               OBJECT({"version", json_integer(NCCL_TESTS_FORMAT_VERSION)},
                      {"start_time", json_text(text_format_local_time(run->start).text)},
                      {"args", arguments}, {"env", settings}),
               JSON_EMBED);
}

/* NCCL's own code for "2.27.7" is 22707. Another engine gives 0. */
static json_t *nccl_version(const struct run_description *run)
{
    json_int_t code = 0;
    const char *part = run->engine_version;
    for (int i = 0; i < 3 && run->options.engine == ENGINE_NCCL; i++) {
        char *end = NULL;
        code = 100 * code + strtol(part, &end, 10);
        part = end + (*end == '.');
    }
    return json_integer(code);
}

static json_t *device(int rank, const struct rank_info *rank_info)
{
    /* nccl-tests gives the host without its domain. */
    char host[sizeof rank_info->host];
    snprintf(host, sizeof host, "%.*s", (int)strcspn(rank_info->host, "."), rank_info->host);
    return OBJECT({"rank", json_integer(rank)}, {"group", json_integer(rank_info->group)},
                  {"pid", json_integer(rank_info->pid)}, {"hostname", json_text(host)},
                  {"device", json_integer(rank_info->device)},
                  {"device_hex", json_text(rank_info->info.bus_id)},
                  {"device_info", json_text(rank_info->info.name)});
}

static bool put_header(FILE *out, const struct run_description *run,
                       const struct rank_info *rank_infos)
{
    const struct options *options = &run->options;
    const bool factor = options->step_factor > 1;
    json_t *devices = json_array();
    for (int rank = 0; rank < run->ranks; rank++)
        devices = json_appended(devices, device(rank, &rank_infos[rank]));
    const struct json_member config[] = {
        {"nthreads", json_integer(options->threads)},
        {"ngpus", json_integer(options->gpus)},
        {"minimum_bytes", json_integer(options->min_bytes)},
        {"maximum_bytes", json_integer(options->max_bytes)},
        {factor ? "step_factor" : "step_bytes",
         json_integer(factor ? options->step_factor : options->step_bytes)},
        {"warmup_iters", json_integer(options->warmups)},
        {"iterations", json_integer(options->iterations)},
        {"aggregated_iterations", json_integer(options->aggregated)},
        {"validation", json_integer(options->checks)},
        {options->bitwise_repeats ? "bitwise_repeats" : NULL,
         json_integer(options->bitwise_repeats)},
        {"graph", json_integer(options->graph_launches)},
        {"blocking_collectives", quoted_boolean(options->blocking)},
        {"per_iter_timing", quoted_boolean(options->per_iteration)},
        {"per_iter_skip", json_integer(options->skipped)},
        {"parallel_init", quoted_boolean(options->parallel_init)},
        {"devices", devices},
    };
    return put(out, ",\n",
               OBJECT({"nccl_version", nccl_version(run)},
                      {"config", object_of(config, COUNT_OF(config))}),
               JSON_EMBED);
}

static json_t *bitwise(const struct bitwise_result *result)
{
    const bool differs = result->bits > 0;
    return OBJECT({"repeats", natural(result->repeats)},
                  {"different_elements", natural(result->elements)},
                  {"different_bits", natural(result->bits)},
                  {"first_repeat", differs ? natural(result->first_repeat) : json_null()},
                  {"first_rank", differs ? json_integer(result->first_rank) : json_null()},
                  {"first_element", differs ? natural(result->first_element) : json_null()},
                  {"first_bit", differs ? json_integer(result->first_bit) : json_null()});
}

static json_t *tuning_word(const char *word)
{
    return json_text(*word ? word : "N/A");
}

static json_t *tuning_number(int number)
{
    return number > 0 ? json_integer(number) : tuning_word("");
}

static json_t *tuning(const struct tuning_choice *choice)
{
    return OBJECT(
        {"implementation", tuning_word(choice->implementation)},
        {"algo", tuning_word(choice->algorithm)}, {"proto", tuning_word(choice->protocol)},
        {"kernelVariant", tuning_word(choice->kernel_variant)},
        {"syncStrategy", tuning_word(choice->sync_strategy)},
        {"#channels", tuning_number(choice->channels)}, {"#warps", tuning_number(choice->warps)},
        {"netChunkSize", tuning_number(choice->net_chunk_bytes)});
}

static json_t *figures(const struct measurement *half, bool cpu_time)
{
    return OBJECT({cpu_time ? "cpu_time" : "time",
                   real(cpu_time ? half->enqueue_microseconds : half->microseconds)},
                  {"alg_bw", real(half->algorithm_bandwidth)},
                  {"bus_bw", real(half->bus_bandwidth)},
                  {"nwrong", half->checked ? real((double)half->wrong_data.wrong) : json_null()},
                  {half->bitwise.repeats ? "bitwise" : NULL, bitwise(&half->bitwise)});
}

static json_t *reals(const double *values, uint64_t count)
{
    json_t *list = json_array();
    for (uint64_t i = 0; list && i < count; i++)
        list = json_appended(list, real(values[i]));
    return list;
}

static json_t *iterations(const struct measurement *half)
{
    const struct iteration_times *times = &half->iterations;
    const struct statistics statistics = statistics_of(times);
    json_t *rows = json_array();
    for (uint64_t process = 0; process < (uint64_t)half->processes; process++)
        rows = json_appended(
            rows, reals(half->process_microseconds + process * times->count, times->count));
    return OBJECT({"skipped_iterations", natural(times->skipped)}, {"min_us", real(statistics.min)},
                  {"max_us", real(statistics.max)}, {"avg_us", real(statistics.mean)},
                  {"p50_us", real(statistics.median)}, {"p95_us", real(statistics.p95)},
                  {"p99_us", real(statistics.p99)}, {"stdev_us", real(statistics.deviation)},
                  {"cv_pct", real(statistics.variation)},
                  {"times_us", reals(times->microseconds, times->count)},
                  {half->processes ? "per_process_max_times_us" : NULL, rows});
}

static json_t *first_wrong(const struct result_row *result, const struct wrong_data *wrong_data)
{
    static const char *const regions[] = {
        [REGION_OUTPUT] = "output",
        [REGION_BEFORE_OUTPUT] = "before_output",
        [REGION_AFTER_OUTPUT] = "after_output",
        [REGION_INPUT] = "input",
    };
    if (wrong_data->wrong == 0)
        return json_null();
    const struct wrong_data_values values = wrong_data_format(wrong_data, result->type);
    return OBJECT({"rank", json_integer(wrong_data->rank)},
                  {"region", json_text(regions[wrong_data->region])},
                  {"byte_offset", natural(wrong_data->offset)},
                  {"expected", json_text(values.expected)}, {"found", json_text(values.found)});
}

static json_t *nic_rates(const struct measurement *half)
{
    json_t *list = json_array();
    for (int i = 0; half->nics && i < half->nic_count; i++) {
        const struct nic_rate *nic = &half->nics[i];
        list = json_appended(
            list, OBJECT({"host", json_text(nic->host)}, {"nic", json_text(nic->name)},
                         {"first_rank", json_integer(nic->first_rank)},
                         {"ranks", json_integer(nic->ranks)},
                         {"sent_bytes", natural((uint64_t)llround(nic->sent_bytes))},
                         {"received_bytes", natural((uint64_t)llround(nic->received_bytes))},
                         {"send_bw", real(nic->sent_bytes / half->microseconds / 1e3)},
                         {"receive_bw", real(nic->received_bytes / half->microseconds / 1e3)}));
    }
    return list;
}

static json_t *half_additions(const struct result_row *result, enum placement placement)
{
    const struct measurement *half = &result->halves[placement];
    return OBJECT({"time_us", real(half->microseconds)}, {"method", json_text(half->method)},
                  {"failed_checks", natural(half->failed_checks)},
                  {"first_wrong", first_wrong(result, &half->wrong_data)},
                  {half->nics ? "nics" : NULL, nic_rates(half)});
}

static json_t *group_half(const struct result_row *result, const struct group_result *group,
                          enum placement placement)
{
    const struct group_figures *half = &group->halves[placement];
    return OBJECT(
        {"time", real(half->microseconds)}, {"alg_bw", real(half->algorithm_bandwidth)},
        {"bus_bw", real(half->bus_bandwidth)},
        {"nwrong", result->halves[placement].checked ? real((double)half->wrong) : json_null()});
}

static json_t *groups(const struct result_row *result)
{
    json_t *list = json_array();
    for (int i = 0; i < result->group_count; i++) {
        const struct group_result *group = &result->groups[i];
        list = json_appended(
            list, OBJECT({"group", json_integer(group->group)}, {"size", natural(group->bytes)},
                         {"count", natural(group->count)},
                         {placement_keys[OUT_OF_PLACE], group_half(result, group, OUT_OF_PLACE)},
                         {placement_keys[IN_PLACE], group_half(result, group, IN_PLACE)}));
    }
    return list;
}

static bool put_row(FILE *out, const struct run_description *run, const struct result_row *result)
{
    const struct measurement *halves = result->halves;
    const bool each = run->options.per_iteration;
    const struct json_member row[] = {
        {"size", natural(result->bytes)},
        {"count", natural(result->count)},
        {"type", json_text(type_names[result->type])},
        {"redop", json_text(result->op_name)},
        {"root", json_sprintf("%6d", result->root)},
        {placement_keys[OUT_OF_PLACE], figures(&halves[OUT_OF_PLACE], run->options.cpu_time)},
        {each ? iteration_keys[OUT_OF_PLACE] : NULL, iterations(&halves[OUT_OF_PLACE])},
        {placement_keys[IN_PLACE], figures(&halves[IN_PLACE], run->options.cpu_time)},
        {each ? iteration_keys[IN_PLACE] : NULL, iterations(&halves[IN_PLACE])},
        {run->options.tuning ? "tuning" : NULL, tuning(&result->tuning)},
        {"actual_iterations", natural(result->iterations)},
        {"experiment_name", json_text("")},
        {"muster", OBJECT({"timestamp", json_text(text_format_utc_time(time(NULL)).text)},
                          {"unix_us", natural(clock_unix_us(clock_now()))},
                          {placement_keys[OUT_OF_PLACE], half_additions(result, OUT_OF_PLACE)},
                          {placement_keys[IN_PLACE], half_additions(result, IN_PLACE)},
                          {result->groups ? "groups" : NULL, groups(result)})},
    };
    return put(out, run->rows ? ",\n" : ",\n\"results\": [\n", object_of(row, COUNT_OF(row)), 0);
}

/* The options that nccl-tests' "config" lacks, and that change what a figure means. */
static json_t *config_additions(const struct run_description *run)
{
    const struct options *options = &run->options;
    const struct json_member config[] = {
        {"engine", json_text(engine_names[options->engine])},
        {"engine_version", json_text(run->engine_version)},
        {"device", json_text(run->first_rank_info.device == MUSTER_HOST ? "cpu" : "gpu")},
        {"ranks", json_integer(run->ranks)},
        {"group_ranks", json_integer(run->group_ranks)},
        {"local_register", json_integer(options->registration)},
        {"cta_policy", json_integer(options->cta_policy)},
        {"average", json_integer(options->average)},
        {"blocking", json_integer(options->blocking)},
        {"unalign", json_integer(options->unalign)},
        {"run_cycles", json_integer(options->cycles)},
        {"soak", real(options->soak_seconds)},
        {"stream_null", json_boolean(options->null_stream)},
        {"allow_degraded", json_boolean(options->allow_degraded)},
        {"min_bus_bw", options->min_bandwidth < 0 ? json_null() : real(options->min_bandwidth)},
        {run->shared_gpu_blocks ? "shared_gpu_max_ctas" : NULL,
         json_integer(run->shared_gpu_blocks)},
    };
    return object_of(config, COUNT_OF(config));
}

static json_t *extreme(const char *key, struct best_value best)
{
    return best.bytes ? OBJECT({key, real(best.value)}, {"size", natural(best.bytes)})
                      : json_null();
}

static json_t *summary_additions(const struct run_description *run)
{
    const struct summary *summary = &run->summary;
    const struct memory_use *memory = &summary->memory;
    const struct soak_totals *soak = &summary->soak;
    const struct slowest_group *slowest = &summary->slowest_group;
    json_t *methods = json_array();
    for (int i = 0; i < summary->method_count; i++)
        methods =
            json_appended(methods, OBJECT({"method", json_text(summary->methods[i].method)},
                                          {"min_size", natural(summary->methods[i].min_bytes)},
                                          {"max_size", natural(summary->methods[i].max_bytes)}));
    return OBJECT(
        {"latency_floor", extreme("time_us", summary->min_latency)},
        {"plateau", extreme("bus_bw", summary->max_bandwidth)}, {"methods", methods},
        {slowest->groups ? "slowest_group" : NULL,
         OBJECT({"group", json_integer(slowest->group)}, {"ranks", json_integer(slowest->ranks)},
                {"first_rank", json_integer(slowest->first_rank)},
                {"average_bus_bw", real(slowest->average)},
                {"median_bus_bw", real(slowest->median)})},
        {memory->measured ? "memory" : NULL,
         OBJECT({"initialization", json_integer(memory->initialization)},
                {"user_allocated", json_integer(memory->buffers)},
                {"collective", json_integer(memory->collectives)})},
        {soak->seconds > 0 ? "soak" : NULL,
         OBJECT({"seconds", real(soak->seconds)}, {"sweeps", natural(soak->sweeps)},
                {"checks", natural(soak->checks)})});
}

static json_t *failover_entry(const struct kept_failover *kept)
{
    const struct failover *failover = &kept->timed.failover;
    const bool lost = failover->kind == FAILOVER_LOST;
    return OBJECT(
        {"event", json_text(failover_kind_names[failover->kind])},
        {"rank", json_integer(failover->rank)}, {"nic", json_text(failover->nic)},
        {"peer", json_integer(failover->peer)}, {"peer_nic", json_text(failover->peer_nic)},
        {"cause", json_text(failover->cause)}, {"degrades", json_boolean(failover->degrades)},
        {"port_down", json_boolean(failover->port_down)},
        {"silent_us", lost ? real((double)failover->silent_ns / 1e3) : json_null()},
        {"switch_us", lost ? real((double)failover->switch_ns / 1e3) : json_null()},
        {"row", natural(kept->row)}, {"unix_us", natural(kept->timed.unix_us)});
}

static json_t *fact_object(const struct fact_entry *entry)
{
    const struct run_fact *fact = &entry->fact;
    const bool cause = fact->kind == FACT_CAUSE;
    json_t *ranks = json_array();
    for (int rank = 0; rank < PLAN_MAX_RANKS; rank++)
        if (fact_entry_has_rank(entry, rank))
            ranks = json_appended(ranks, json_integer(rank));
    json_t *fits = json_array();
    for (int kind = 0; kind < CAUSE_KINDS; kind++)
        if (fact->fits >> kind & 1)
            fits = json_appended(fits, json_text(cause_names[kind]));
    return OBJECT({"kind", json_text(run_fact_names[fact->kind].subkinds[fact->subkind])},
                  {"ranks", ranks}, {"source", json_text(run_fact_source_names[fact->source])},
                  {"degrades", json_boolean(fact->degrades)}, {"unix_us", natural(fact->unix_us)},
                  {cause ? "in_doubt" : NULL, json_boolean(fact->in_doubt)},
                  {cause ? "fits" : NULL, fits},
                  {fact->peer >= 0 ? "peer" : NULL, json_integer(fact->peer)},
                  {*fact->nic ? "nic" : NULL, json_text(fact->nic)},
                  {*fact->peer_nic ? "peer_nic" : NULL, json_text(fact->peer_nic)},
                  {fact->driver_error ? "driver_error" : NULL, json_integer(fact->driver_error)},
                  {fact->value != 0 ? "value" : NULL, real(fact->value)},
                  {fact->count ? "count" : NULL, natural(fact->count)},
                  {*fact->text.text ? "text" : NULL, json_text(fact->text.text)});
}

static struct json_member facts_of_kind(const struct run_description *run, enum fact_kind kind)
{
    json_t *list = json_array();
    for (int i = 0; i < run->facts.count; i++)
        if (run->facts.entries[i].fact.kind == kind)
            list = json_appended(list, fact_object(&run->facts.entries[i]));
    return (struct json_member){run_fact_names[kind].key, list};
}

static json_t *additions(const struct run_description *run)
{
    const uint64_t kept = size_min(run->note_count, MAX_NOTES);
    json_t *notes = json_array();
    for (uint64_t i = 0; i < kept; i++)
        notes = json_appended(notes, json_text(run->notes[i]));
    const uint64_t listed = (uint64_t)run->kept_failovers;
    json_t *failovers = json_array();
    for (uint64_t i = 0; i < listed; i++)
        failovers = json_appended(failovers, failover_entry(&run->failovers[i]));
    const struct json_member members[] = {
        {"format_version", json_integer(MUSTER_FORMAT_VERSION)},
        {"version", json_text(MUSTER_VERSION)},
        {"program", json_text(run->program)},
        {"status", json_text(run_description_status(run))},
        {"start_time", json_text(text_format_utc_time(run->start).text)},
        {"notes", notes},
        {"notes_omitted", natural(run->note_count - kept)},
        {"failovers", failovers},
        {"failovers_omitted", natural(run->failover_count - listed)},
        facts_of_kind(run, FACT_TRANSPORT),
        facts_of_kind(run, FACT_FALLBACK),
        facts_of_kind(run, FACT_STRAGGLER),
        facts_of_kind(run, FACT_CAUSE),
        {run->counters ? "counters" : NULL, json_incref(run->counters)},
        {run->ranks ? "config" : NULL, config_additions(run)},
        {run->finished ? "summary" : NULL, summary_additions(run)},
    };
    return object_of(members, COUNT_OF(members));
}

/* A reader that looks only at this list must not take a killed or failed run for a good one. */
static json_t *errors(const struct run_description *run)
{
    json_t *list = json_array();
    for (int i = 0; run->finished && summary_failure(&run->summary, i).text[0]; i++)
        list = json_appended(list, json_text(summary_failure(&run->summary, i).text));
    if (run->error || !run->finished)
        list = json_appended(list, json_text(run->error ? run->error : "the run has not finished"));
    return list;
}

static bool put_ending(FILE *out, const struct run_description *run)
{
    const struct summary *summary = &run->summary;
    const struct json_member members[] = {
        {run->finished ? "out_of_bounds" : NULL,
         OBJECT({"count", natural(summary->failed_checks)},
                {"okay", quoted_boolean(summary->failed_checks == 0)})},
        {run->finished && run->options.bitwise_repeats ? "bitwise_mismatches" : NULL,
         OBJECT({"count", natural(summary->bitwise_mismatches)},
                {"okay", quoted_boolean(summary->bitwise_mismatches == 0)})},
        {run->finished ? "average_bus_bandwidth" : NULL,
         OBJECT({"bandwidth", real(summary_average(summary))},
                {"okay", summary->gate < 0 ? json_text("unchecked")
                                           : quoted_boolean(!summary_misses_gate(summary))})},
        {"errors", errors(run)},
        {run->finished || run->error ? "end_time" : NULL,
         json_text(text_format_local_time(time(NULL)).text)},
        {"muster", additions(run)},
    };
    return put(out, run->rows ? "\n],\n" : ",\n\"results\": [],\n",
               object_of(members, COUNT_OF(members)), JSON_EMBED) &&
           fputs("}\n", out) >= 0;
}

const struct results_format results_json = {
    .name = "JSON",
    .suffix = ".json",
    .opening = put_opening,
    .header = put_header,
    .row = put_row,
    .ending = put_ending,
};
