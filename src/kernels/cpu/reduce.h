/* Reductions in host memory. */
#ifndef MUSTER_KERNELS_CPU_REDUCE_H
#define MUSTER_KERNELS_CPU_REDUCE_H

#include <stdint.h>

#include "common/exec/plan.h"
#include "muster.h"

/* A destination may be one of the sources, but may not otherwise overlap them. */
struct cpu_reduction {
    const char *const *sources;
    const uint64_t *const *scalars; /* for each source, what to multiply it by, or NULL */
    char *const *destinations;
    int source_count;
    int destination_count;
    size_t bytes;
    muster_type type;
    muster_op op;
    uint32_t divisor; /* 0 unless this completes an average */
    int streamed;     /* this many destinations, from the first, get non-temporal stores */
    const struct operand *operands; /* for each source; only an average reads them */
};

/* Folds the sources in their order. Half, bfloat16 and fp8 accumulate in float. */
void cpu_reduce(const struct cpu_reduction *reduction);

#endif
