/* Summing results up, and the verdict on a run. */
#include "perf/records.h"

#include <string.h>

#include "common/sizes.h"

static void add_method(struct summary *summary, const char *method, uint64_t bytes)
{
    int index = 0;
    while (index < summary->method_count && strcmp(summary->methods[index].method, method) != 0)
        index++;
    if (index == MAX_METHODS)
        return;
    struct method_range *range = &summary->methods[index];
    if (index == summary->method_count) {
        *range = (struct method_range){method, bytes, bytes};
        summary->method_count++;
    }
    range->least_bytes = size_min(range->least_bytes, bytes);
    range->most_bytes = size_max(range->most_bytes, bytes);
}

static void add_extremes(struct summary *summary, const struct measurement *half, uint64_t bytes)
{
    if (summary->floor.bytes == 0 || half->microseconds < summary->floor.value)
        summary->floor = (struct extreme){half->microseconds, bytes};
    if (half->bus_bandwidth > summary->plateau.value)
        summary->plateau = (struct extreme){half->bus_bandwidth, bytes};
}

void summary_add(struct summary *summary, const struct result *result)
{
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        const struct measurement *half = &result->halves[placement];
        summary->measurements++;
        summary->failed_checks += half->failed_checks;
        summary->bus_bandwidth_sum += half->bus_bandwidth;
        if (result->bytes > 0)
            add_extremes(summary, half, result->bytes);
        if (half->method)
            add_method(summary, half->method, result->bytes);
    }
}

double summary_average(const struct summary *summary)
{
    return summary->bus_bandwidth_sum / (double)size_max(summary->measurements, 1);
}

bool summary_misses_gate(const struct summary *summary)
{
    return summary_average(summary) < 0.9 * summary->gate;
}

bool summary_passes(const struct summary *summary)
{
    return summary->failed_checks == 0 && !summary_misses_gate(summary) &&
           !summary->refused_degraded;
}
