/* Adding rows to the summary, and deciding whether a run passes. */
#include "formats/results.h"

#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "verifiable/verifiable.h"

struct wrong_data_values wrong_data_format(const struct wrong_data *wrong_data, muster_type type)
{
    const bool is_element =
        wrong_data->region == REGION_OUTPUT || wrong_data->region == REGION_INPUT;
    const muster_type shown = is_element ? type : MUSTER_UINT8;
    struct wrong_data_values values;
    verifiable_format(shown, wrong_data->expected, values.expected, sizeof values.expected);
    verifiable_format(shown, wrong_data->found, values.found, sizeof values.found);
    return values;
}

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
    range->min_bytes = size_min(range->min_bytes, bytes);
    range->max_bytes = size_max(range->max_bytes, bytes);
}

static void add_extremes(struct summary *summary, const struct measurement *half, uint64_t bytes)
{
    if (summary->min_latency.bytes == 0 || half->microseconds < summary->min_latency.value)
        summary->min_latency = (struct best_value){half->microseconds, bytes};
    if (half->bus_bandwidth > summary->max_bandwidth.value)
        summary->max_bandwidth = (struct best_value){half->bus_bandwidth, bytes};
}

void summary_add(struct summary *summary, const struct result_row *result)
{
    for (int placement = 0; placement < PLACEMENTS; placement++) {
        const struct measurement *half = &result->halves[placement];
        summary->measurements++;
        summary->failed_checks += half->failed_checks;
        summary->bitwise_mismatches += half->bitwise.bits > 0;
        summary->bus_bandwidth_sum += half->bus_bandwidth;
        /* A row of size 0 moves nothing, so it has no latency and no method. */
        if (result->bytes == 0)
            continue;
        add_extremes(summary, half, result->bytes);
        if (half->method)
            add_method(summary, half->method, result->bytes);
    }
}

double summary_average(const struct summary *summary)
{
    return summary->bus_bandwidth_sum / (double)size_max(summary->measurements, 1);
}

static bool is_below_gate(const struct summary *summary, double average)
{
    return average < 0.9 * summary->gate;
}

static bool group_misses_gate(const struct summary *summary)
{
    return summary->slowest_group.groups > 0 &&
           is_below_gate(summary, summary->slowest_group.average);
}

bool summary_misses_gate(const struct summary *summary)
{
    return is_below_gate(summary, summary_average(summary)) || group_misses_gate(summary);
}

muster_error summary_failure(const struct summary *summary, int index)
{
    muster_error reason = {""};
    if (summary->failed_checks > 0 && index-- == 0)
        error_format(&reason, "wrong data");
    if (summary->bitwise_mismatches > 0 && index-- == 0)
        error_format(&reason, "results did not repeat bit for bit");
    if (is_below_gate(summary, summary_average(summary)) && index-- == 0)
        error_format(&reason, "the average is below 0.9 of NCCL_TESTS_MIN_BW, %.4f GB/s",
                     summary->gate);
    if (group_misses_gate(summary) && index-- == 0)
        error_format(&reason,
                     "the average of group %d is below 0.9 of NCCL_TESTS_MIN_BW, %.4f GB/s",
                     summary->slowest_group.group, summary->gate);
    if (summary->fails_for_link && index-- == 0)
        error_format(&reason, "a link failed its test, is down or could not be used, as a note "
                              "says; --allow_degraded accepts such a run");
    if (summary->fails_for_counters && index-- == 0)
        error_format(&reason, "an error counter shows a fault, as a note says; --allow_degraded "
                              "accepts such a run");
    if (summary->fails_for_failover && index == 0)
        error_format(&reason, "a NIC failed over or never connected; --allow_degraded accepts "
                              "such a run");
    return reason;
}

bool summary_passes(const struct summary *summary)
{
    return summary_failure(summary, 0).text[0] == '\0';
}
