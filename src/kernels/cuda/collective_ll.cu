/* The collective kernels for the LL protocol. */
#include "kernels/cuda/collective.cuh"

const void *kernel_for_ll(muster_type type, muster_op op)
{
    return kernel_for<collective_kernels<PROTOCOL_LL>>(type, op);
}
