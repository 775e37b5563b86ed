/* The kernel that copies a GPU's timestamps to the host. */
#include "kernels/cuda/timestamp.cuh"

static __global__ void timestamp_copy_kernel(const timestamp *timestamps, timestamp_buffer *buffer,
                                             uint64_t request)
{
    for (uint32_t word = threadIdx.x; word < sizeof buffer->timestamps / 8; word += blockDim.x)
        store_relaxed((uint64_t *)buffer->timestamps + word,
                      load_relaxed((const uint64_t *)timestamps + word));
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) {
        buffer->clock = gpu_clock();
        store_release(&buffer->request, request); /* pairs with await_copy */
    }
}

const void *kernel_for_timestamp_copy(void)
{
    return (const void *)timestamp_copy_kernel;
}
