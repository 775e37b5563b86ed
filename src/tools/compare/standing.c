/* Measuring one curve against its reference, on the largest sizes that they share. */
#include "tools/compare/standing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "engine/flight/wording.h"

/* A log's busbw has two decimals, which below this are too few to tell small changes. */
static const double COARSE_BUSBW = 2, LAST_DECIMAL = 0.0101;

/* Of the reference's plateau, which the shared sizes must reach to stand for it. */
static const double LEAST_REACH = 0.8;

/* Keeps a change of exactly the tolerance within it. */
static const double ROUNDING = 1e-9;

double standing_change(const struct size_pair *pairs, size_t count)
{
    double own = 0, usual = 0, own_rate = 0, usual_rate = 0;
    bool timed = true;
    for (const struct size_pair *pair = pairs; pair < pairs + count; pair++) {
        own += pair->own.busbw / (double)count;
        usual += pair->usual.busbw / (double)count;
        timed &= pair->own.time_us > 0 && pair->usual.time_us > 0;
        own_rate += timed ? (double)pair->own.bytes / pair->own.time_us : 0;
        usual_rate += timed ? (double)pair->usual.bytes / pair->usual.time_us : 0;
    }
    if (timed && count > 0 && usual < COARSE_BUSBW && fabs(own - usual) < LAST_DECIMAL)
        return own_rate / usual_rate - 1;
    return usual > 0 ? own / usual - 1 : NAN;
}

static muster_status pair_sizes(struct contender *contender, const struct curve *usual,
                                muster_error *error)
{
    const struct curve *own = contender->curve;
    contender->pairs = calloc(own->count, sizeof *contender->pairs);
    if (!contender->pairs)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (size_t i = 0, j = 0; i < own->count && j < usual->count;) {
        const uint64_t bytes = own->points[i].bytes, usual_bytes = usual->points[j].bytes;
        if (bytes == usual_bytes)
            contender->pairs[contender->pair_count++] =
                (struct size_pair){own->points[i], usual->points[j]};
        i += bytes <= usual_bytes;
        j += usual_bytes <= bytes;
    }
    return MUSTER_OK;
}

static void measure(struct contender *contender)
{
    const struct size_pair *pairs = contender->pairs;
    const uint64_t largest = pairs[contender->pair_count - 1].own.bytes;
    while (!curve_is_on_plateau(pairs[contender->first_judged].own.bytes, largest))
        contender->first_judged++;
    const size_t count = contender->pair_count - contender->first_judged;
    for (size_t i = contender->first_judged; i < contender->pair_count; i++) {
        contender->busbw += pairs[i].own.busbw / (double)count;
        contender->usual_busbw += pairs[i].usual.busbw / (double)count;
    }
    contender->change = standing_change(pairs + contender->first_judged, count);
}

/* Older drivers leave the maker out. */
static const char *model_of(const char *gpu)
{
    return strncmp(gpu, "NVIDIA ", 7) == 0 ? gpu + 7 : gpu;
}

static bool differ(const char *own, const char *usual)
{
    return *own && *usual && strcmp(own, usual) != 0;
}

static void warn_of_differences(struct comparison *comparison, const struct saved_run *run,
                                const struct saved_run *usual, const char *other)
{
    json_t *warnings = comparison->warnings;
    if (run->ranks && usual->ranks && run->ranks != usual->ranks)
        comparison_remark(comparison, warnings, run->source, "rank counts differ: %d, and %d in %s",
                          run->ranks, usual->ranks, other);
    if (run->hosts && usual->hosts && run->hosts != usual->hosts)
        comparison_remark(comparison, warnings, run->source, "host counts differ: %d, and %d in %s",
                          run->hosts, usual->hosts, other);
    if (differ(run->engine, usual->engine))
        comparison_remark(comparison, warnings, run->source, "engines differ: %s, and %s in %s",
                          run->engine, usual->engine, other);
    else if (differ(run->engine_version, usual->engine_version))
        comparison_remark(comparison, warnings, run->source,
                          "versions of %s differ: %s, and %s in %s", run->engine,
                          run->engine_version, usual->engine_version, other);
    if (differ(model_of(run->gpu), model_of(usual->gpu)))
        comparison_remark(comparison, warnings, run->source, "GPUs differ: %s, and %s in %s",
                          run->gpu, usual->gpu, other);
}

/* Returns whether the shared sizes stop too early for a pass. */
static bool check_reach(struct comparison *comparison, const struct contender *contender,
                        const struct reference *reference, const char *other)
{
    const struct curve *own = contender->curve, *usual = reference->curves.list;
    const struct curve_point *reached = &contender->pairs[contender->pair_count - 1].usual;
    const uint64_t largest = usual->points[usual->count - 1].bytes;
    if (reached->bytes == largest)
        return false;
    const bool may_be_cut = own->run->lacks_verdict && own->points[own->count - 1].bytes < largest;
    const bool too_low = reached->busbw < LEAST_REACH * reference->shape.plateau;
    const bool is_short = may_be_cut || too_low;
    comparison_remark(comparison, is_short ? comparison->failures : comparison->warnings,
                      own->run->source, "%s lines up only to %s, and %s goes on to %s%s",
                      comparison_kind(own).text, words_for_bytes(reached->bytes).text, other,
                      words_for_bytes(largest).text,
                      too_low      ? "; that is too far below the plateau to judge"
                      : may_be_cut ? "; as CSV holds no verdict, it counts as cut off"
                                   : "");
    return is_short;
}

muster_status standing_judge(struct comparison *comparison, struct contender *contender,
                             const struct reference *reference, muster_error *error)
{
    const char *other = comparison->is_fleet ? "the fleet" : "the baseline";
    const struct saved_run *run = contender->curve->run;
    const struct kind_name kind = comparison_kind(contender->curve);
    TRY(pair_sizes(contender, reference->curves.list, error));
    warn_of_differences(comparison, run, &reference->run, other);
    if (contender->pair_count > 0)
        measure(contender);
    if (contender->pair_count == 0 || isnan(contender->change)) {
        comparison_remark(comparison, comparison->failures, run->source,
                          "%s shares no measured size with %s", kind.text, other);
        contender->pair_count = 0;
        return MUSTER_OK;
    }
    const bool is_short = check_reach(comparison, contender, reference, other);
    const bool stands_out = fabs(contender->change) > comparison->tolerance + ROUNDING;
    contender->standing = is_short                ? STANDING_SHORT
                          : !stands_out           ? STANDING_LEVEL
                          : contender->change < 0 ? STANDING_SLOWER
                                                  : STANDING_FASTER;
    if (contender->standing == STANDING_SLOWER)
        comparison_remark(comparison, comparison->failures, run->source,
                          "%s is %.1f%% slower than %s: %.2f against %.2f GB/s", kind.text,
                          -100 * contender->change, other, contender->busbw,
                          contender->usual_busbw);
    if (contender->standing == STANDING_FASTER && comparison->is_fleet)
        comparison_remark(comparison, comparison->warnings, run->source,
                          "%s is %.1f%% faster than the fleet, most of which may be slow",
                          kind.text, 100 * contender->change);
    return MUSTER_OK;
}
