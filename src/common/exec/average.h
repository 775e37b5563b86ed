/*
 * How both executors average floating-point numbers.
 *
 * A partial result that holds m inputs is their sum divided by m rounded up to a power of two. It
 * is therefore never larger than the largest input, and it has the digits that the plain sum would
 * have. Small values lose less than if each input were first multiplied by 1/n.
 *
 * A step adds its sources in two ways. The plain sum is used if it is finite. Otherwise the step
 * uses a sum of terms that are scaled down so far that it cannot overflow.
 *
 * Rounding at every hop would make the average of equal inputs drift away from their value. So a
 * step also takes the mean of its first source. If each source is exactly what its inputs would
 * give if they all had that value, the step's result is computed from that value alone.
 */
#ifndef MUSTER_COMMON_EXEC_AVERAGE_H
#define MUSTER_COMMON_EXEC_AVERAGE_H

#include <stdint.h>

#include "common/sizes.h"

/* The power of two by which a partial result of `inputs` inputs is divided. */
PORTABLE uint32_t average_scale(uint32_t inputs)
{
#ifdef __CUDA_ARCH__
    return 1U << (32 - __clz((int)(inputs - 1)));
#else
    return inputs == 1 ? 1 : 1U << (32 - __builtin_clz(inputs - 1));
#endif
}

#endif
