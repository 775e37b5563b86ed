/* Turning the CUDA runtime's errors into a status and a message. */
#ifndef MUSTER_COMMON_DEVICE_CUDA_STATUS_H
#define MUSTER_COMMON_DEVICE_CUDA_STATUS_H

#include <cuda_runtime_api.h>

#include "common/error.h"

/* `action` completes the words "cannot ...". */
static inline muster_status cuda_status(cudaError_t result, const char *action, muster_error *error)
{
    if (result == cudaSuccess)
        return MUSTER_OK;
    (void)cudaGetLastError(); /* reported here, so a later call must not find it again */
    return FAIL(error, result == cudaErrorMemoryAllocation ? MUSTER_NO_MEMORY : MUSTER_DEVICE,
                "cannot %s: %s (CUDA error %d)", action, cudaGetErrorString(result), (int)result);
}

#endif
