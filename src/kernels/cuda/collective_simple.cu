/* The collective kernels for the Simple protocol, and for zero-copy plans. */
#include "kernels/cuda/collective.cuh"

const void *kernel_for_simple(muster_type type, muster_op op)
{
    return kernel_for<collective_kernels<PROTOCOL_SIMPLE>>(type, op);
}
