/* The kernels that inject faults for MUSTER_FAULT. */
#include "kernels/cuda/wait.cuh"

static __global__ void corrupt_kernel(char *byte)
{
    *byte ^= CORRUPTION_MASK;
}

static __global__ void delay_kernel(const __grid_constant__ delay_launch launch)
{
    await_previous_kernel();
    for (const uint64_t start = gpu_clock(); gpu_clock() - start < launch.ns;) {
        if (must_stop(launch.head.self)) {
            store_relaxed(launch.head.self.halted, 1U);
            return;
        }
    }
}

const void *kernel_for_corruption(void)
{
    return (const void *)corrupt_kernel;
}

const void *kernel_for_delay(void)
{
    return (const void *)delay_kernel;
}
