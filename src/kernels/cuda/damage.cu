/* The kernel of the corruption drill. */
#include "kernels/cuda/launch.h"

static __global__ void damage(char *byte)
{
    *byte ^= DAMAGE_MASK;
}

const void *kernel_for_damage(void)
{
    return (const void *)damage;
}
