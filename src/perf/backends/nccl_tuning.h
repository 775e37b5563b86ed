/*
 * Which algorithm NCCL has chosen, for -U. NCCL tells that only to a profiler plug-in. With
 * NCCL_PROFILER_PLUGIN=STATIC_PLUGIN it takes the plug-in from the program, as nccl-tests does.
 */
#ifndef MUSTER_PERF_BACKENDS_NCCL_TUNING_H
#define MUSTER_PERF_BACKENDS_NCCL_TUNING_H

#include "formats/results.h"

/* Call it before NCCL starts. */
void nccl_tuning_enable(void);

/* Once a communicator exists: NULL, or a comment on what -U has changed or cannot show. */
const char *nccl_tuning_note(void);

/* What NCCL has reported for rank 0 of a communicator since the last call. */
struct tuning_choice nccl_tuning_take(void);

#endif
