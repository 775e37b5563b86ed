/* The kernels of the drills. */
#include "kernels/cuda/wait.cuh"

static __global__ void damage(char *byte)
{
    *byte ^= CORRUPTION_MASK;
}

static __global__ void hold(const __grid_constant__ hold_launch launch)
{
    await_previous_kernel();
    for (const uint64_t start = gpu_clock(); gpu_clock() - start < launch.ns;) {
        if (told_to_stop(launch.head.self)) {
            store_relaxed(launch.head.self.halted, 1U);
            return;
        }
    }
}

const void *kernel_for_damage(void)
{
    return (const void *)damage;
}

const void *kernel_for_hold(void)
{
    return (const void *)hold;
}
