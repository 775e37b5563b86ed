/* The memory of one checked operation: what it holds before, and what it must hold after. */
#ifndef MUSTER_PERF_MEASURE_CHECK_LAYOUT_H
#define MUSTER_PERF_MEASURE_CHECK_LAYOUT_H

#include "perf/measure/trial.h"

/* The operation lies `offset` bytes into the buffers, and `number` chooses its data. Both wait. */
muster_status write_layout(const struct trial *trial, uint64_t offset, uint64_t number);

/* Adds what is wrong to `damage`. */
muster_status verify_layout(const struct trial *trial, uint64_t offset, uint64_t number,
                            struct wrong_data *wrong_data);

#endif
