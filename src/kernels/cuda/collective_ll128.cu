/* The collective kernels for the LL128 protocol. */
#include "kernels/cuda/collective.cuh"

const void *kernel_for_ll128(muster_type type, muster_op op)
{
    return with_reduction(type, op, [](auto chosen) {
        return (const void *)
            collective_kernel<PROTOCOL_LL128, any_reduction<decltype(chosen)::IS_FLOAT_AVERAGE>>;
    });
}
