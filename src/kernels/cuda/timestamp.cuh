/*
 * When operations start and end, for the flight record. Timestamps stay in the GPU's memory until
 * the host fetches them, and a kernel only stores them, so it never waits for them.
 */
#ifndef MUSTER_KERNELS_CUDA_TIMESTAMP_CUH
#define MUSTER_KERNELS_CUDA_TIMESTAMP_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/memory_order.cuh"

DEVICE uint64_t gpu_clock()
{
    uint64_t ns;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

DEVICE bool writes_timestamps(const endpoint &self)
{
    return threadIdx.x == 0 && self.timestamps;
}

/* All threads call this, after the previous kernel has ended. */
DEVICE void timestamp_start(const endpoint &self, uint64_t number)
{
    if (!writes_timestamps(self) || blockIdx.x != 0)
        return;
    timestamp &own = self.timestamps[number % TIMESTAMP_COUNT];
    own.start = gpu_clock();
    own.number = number;
}

/* All threads of a block that has succeeded call this. The latest time is kept. */
DEVICE void timestamp_end(const endpoint &self, uint64_t number)
{
    if (writes_timestamps(self))
        atomicMax((unsigned long long *)&self.timestamps[number % TIMESTAMP_COUNT].end,
                  gpu_clock());
}

#endif
