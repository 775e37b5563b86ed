/* Keeping a burn's results within a fixed size. */
#include "tools/burn/results.h"

#include <inttypes.h>
#include <stdlib.h>

/* For each rank, and for all ranks together. */
enum { MIN_SAMPLES = 32, MAX_SAMPLES = 512, MAX_JOB_SAMPLES = 16384 };

muster_status burn_results_open(struct burn_results *results, const struct rank_info *rank_infos,
                                int rank_count, muster_error *error)
{
    const size_t ranks = (size_t)rank_count;
    const size_t capacity =
        size_min(size_max(MAX_JOB_SAMPLES / ranks / 2 * 2, MIN_SAMPLES), MAX_SAMPLES);
    results->ranks = calloc(ranks, sizeof *results->ranks);
    results->times = calloc(capacity, sizeof *results->times);
    results->samples = calloc(capacity * ranks, sizeof *results->samples);
    if (!results->ranks || !results->times || !results->samples)
        return FAIL_MEMORY(error, "out of host memory");
    results->rank_infos = rank_infos;
    results->rank_count = rank_count;
    results->sample_capacity = (int)capacity;
    results->passes_per_sample = 1;
    return MUSTER_OK;
}

/* The lower rate and clock, and the higher power and temperature. */
static struct burn_sample worse_sample(struct burn_sample one, const struct burn_sample *other)
{
    for (int i = 0; i < FIGURES; i++) {
        const bool takes_lower = i < FIGURE_WATTS && one.figures[i] > 0 && other->figures[i] > 0;
        one.figures[i] = (takes_lower ? fminf : fmaxf)(one.figures[i], other->figures[i]);
    }
    return one;
}

static struct burn_sample *samples_at(const struct burn_results *results, int time)
{
    return results->samples + (size_t)time * (size_t)results->rank_count;
}

static void halve_samples(struct burn_results *results)
{
    results->sample_count /= 2;
    results->passes_per_sample *= 2;
    for (int i = 0; i < results->sample_count; i++) {
        const struct sample_time *pair = &results->times[i + i];
        results->times[i] =
            (struct sample_time){pair[1].seconds, pair[0].is_pulsed && pair[1].is_pulsed};
        for (int rank = 0; rank < results->rank_count; rank++)
            samples_at(results, i)[rank] = worse_sample(samples_at(results, 2 * i)[rank],
                                                        &samples_at(results, 2 * i + 1)[rank]);
    }
}

void burn_results_end_pass(struct burn_results *results, bool is_pulsed)
{
    const bool is_new = results->passes++ % results->passes_per_sample == 0;
    if (is_new && results->sample_count == results->sample_capacity)
        halve_samples(results);
    results->sample_count += is_new;
    struct sample_time *time = &results->times[results->sample_count - 1];
    struct burn_sample *samples = samples_at(results, results->sample_count - 1);
    *time = (struct sample_time){results->seconds, is_pulsed && (is_new || time->is_pulsed)};
    for (int rank = 0; rank < results->rank_count; rank++)
        samples[rank] = worse_sample(is_new ? (struct burn_sample){0} : samples[rank],
                                     &results->ranks[rank].sample);
}

void burn_results_free(struct burn_results *results)
{
    counter_report_free(&results->counters);
    free(results->samples);
    free(results->times);
    free(results->ranks);
}

static bool is_used(const void *context, const struct counter_rise *rise)
{
    const struct burn_results *results = context;
    for (int rank = 0; rank < results->rank_count; rank++)
        if (strcmp(results->rank_infos[rank].host, rise->host) == 0 &&
            nic_bytes_has_traffic(results->ranks[rank].nics, rise->part.name))
            return true;
    return rise->part.kind == COUNTER_PART_GPU;
}

void burn_results_mark_used_nics(struct burn_results *results)
{
    counter_report_mark_used(&results->counters, is_used, results);
}

void burn_stop_add(struct burn_stop *stop, const struct burn_stop *other)
{
    const int failed_devices = stop->failed_devices + other->failed_devices;
    if (!*stop->reason.text || (other->failed_devices && !stop->failed_devices))
        *stop = *other;
    stop->failed_devices = failed_devices;
}

muster_error burn_rank_name(const struct rank_info *rank_infos, int rank)
{
    const struct rank_info *info = &rank_infos[rank];
    return info->device == MUSTER_HOST
               ? phrase("%s rank %d", info->host, rank)
               : phrase("%s GPU %s (rank %d)", info->host, info->info.bus_id, rank);
}

muster_error wrong_value_text(int load, const struct wrong_value *wrong)
{
    const muster_error when = phrase("in %s at %.1f s", load_names[load], wrong->seconds);
    if (!wrong->is_located)
        return phrase("%s, the integer units gave two different answers for column %" PRIu32,
                      when.text, wrong->column);
    const uint64_t flipped = wrong->expected ^ wrong->found;
    const muster_error place =
        load < GEMM_FORMATS
            ? phrase("row %" PRIu32 " of column %" PRIu32, wrong->row, wrong->column)
            : phrase("the word at offset 0x%" PRIx64, wrong->offset);
    const muster_error bits = __builtin_popcountll(flipped) == 1
                                  ? phrase("bit %d", __builtin_ctzll(flipped))
                                  : phrase("%d bits", __builtin_popcountll(flipped));
    return phrase("%s, %s was 0x%" PRIx64 " and not 0x%" PRIx64 " (%s)", when.text, place.text,
                  wrong->found, wrong->expected, bits.text);
}
