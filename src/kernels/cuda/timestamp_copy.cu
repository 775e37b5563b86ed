/* The kernel that takes a GPU's stamps to the host. */
#include "kernels/cuda/timestamp.cuh"

static __global__ void carry(const timestamp *timestamps, timestamp_post *post, uint64_t errand)
{
    for (uint32_t word = threadIdx.x; word < sizeof post->timestamps / 8; word += blockDim.x)
        store_relaxed((uint64_t *)post->timestamps + word,
                      load_relaxed((const uint64_t *)timestamps + word));
    __threadfence_system();
    __syncthreads();
    if (threadIdx.x == 0) {
        post->clock = gpu_clock();
        store_release(&post->errand, errand); /* pairs with await_post */
    }
}

const void *kernel_for_courier(void)
{
    return (const void *)carry;
}
