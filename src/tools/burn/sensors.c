/* Adding up a GPU's power, temperature and throttling. */
#include "tools/burn/sensors.h"

#include "common/clock.h"

static const uint64_t throttle_reasons[THROTTLES] = {[THROTTLE_POWER_CAP] = NVML_CLOCKS_POWER_CAP,
                                                     [THROTTLE_WARM] = NVML_CLOCKS_WARM,
                                                     [THROTTLE_HOT] = NVML_CLOCKS_HOT,
                                                     [THROTTLE_POWER_BRAKE] =
                                                         NVML_CLOCKS_POWER_BRAKE};

static double seconds_between(const struct gpu_sample *before, const struct gpu_sample *after)
{
    return before->time_ns && after->time_ns > before->time_ns
               ? (double)(after->time_ns - before->time_ns) / NS_PER_S
               : 0;
}

double sensors_mean_watts(const struct gpu_sample *before, const struct gpu_sample *after)
{
    const double seconds = seconds_between(before, after);
    if (seconds == 0)
        return 0;
    const bool has_energy = before->joules > 0 && after->joules >= before->joules;
    return has_energy ? (after->joules - before->joules) / seconds : after->watts;
}

/* An older driver has no total of a reason's time, so the reason at the end stands for the span. */
void sensors_add(struct sensor_totals *totals, const struct gpu_sample *before,
                 const struct gpu_sample *after, bool is_steady)
{
    const double seconds = seconds_between(before, after);
    totals->watts_limit = after->watts_limit > 0 ? after->watts_limit : totals->watts_limit;
    totals->max_watts = fmax(totals->max_watts, after->watts);
    totals->max_celsius = (int)fmax(totals->max_celsius, after->celsius);
    totals->max_memory_celsius = (int)fmax(totals->max_memory_celsius, after->memory_celsius);
    totals->steady_seconds += is_steady ? seconds : 0;
    totals->steady_joules += is_steady ? sensors_mean_watts(before, after) * seconds : 0;
    totals->knows_throttling |= after->has_clock_reasons;
    for (int i = 0; i < THROTTLES; i++) {
        if (before->has_throttled_ns[i] && after->has_throttled_ns[i] &&
            after->throttled_ns[i] >= before->throttled_ns[i])
            totals->throttled_seconds[i] +=
                (double)(after->throttled_ns[i] - before->throttled_ns[i]) / NS_PER_S;
        else if (after->clock_reasons & throttle_reasons[i])
            totals->throttled_seconds[i] += seconds;
    }
}
