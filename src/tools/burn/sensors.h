/* Adding up a GPU's power, temperature and throttling over a burn. It is pure. */
#ifndef MUSTER_TOOLS_BURN_SENSORS_H
#define MUSTER_TOOLS_BURN_SENSORS_H

#include "tools/burn/results.h"

/* The mean power between two samples, or 0 if no time lies between them. */
double sensors_mean_watts(const struct gpu_sample *before, const struct gpu_sample *after);

/* Adds the time between two samples. */
void sensors_add(struct sensor_totals *totals, const struct gpu_sample *before,
                 const struct gpu_sample *after, bool is_steady);

#endif
