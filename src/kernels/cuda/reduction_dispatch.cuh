/* Dispatch from a type and an operator to their reduction, and to the kernel for that reduction. */
#ifndef MUSTER_KERNELS_CUDA_REDUCTION_DISPATCH_CUH
#define MUSTER_KERNELS_CUDA_REDUCTION_DISPATCH_CUH

#include "kernels/cuda/average.cuh"

#pragma nv_exec_check_disable
template <typename Format, typename Use>
PORTABLE auto with_operator(muster_op op, const Use &use)
{
    if constexpr (Format::IS_FLOAT)
        if (op == MUSTER_AVG)
            return use(float_average<Format>());
    switch (op) {
    case MUSTER_PROD:
        return use(reduction<Format, REDUCE_PRODUCT>());
    case MUSTER_MAX:
    case MUSTER_MIN:
        return use(reduction<Format, REDUCE_MIN_MAX>());
    case MUSTER_MULSUM:
        return use(reduction<Format, REDUCE_SCALED_SUM>());
    default:
        return use(reduction<Format, REDUCE_SUM>());
    }
}

/* Calls `use` with a value of the reduction's type, on the host or in a kernel. */
template <typename Use>
PORTABLE auto with_reduction(muster_type type, muster_op op, const Use &use)
{
    switch (type) {
    case MUSTER_INT32:
    case MUSTER_UINT32:
        return with_operator<integer_format<uint32_t, int32_t>>(op, use);
    case MUSTER_INT64:
    case MUSTER_UINT64:
        return with_operator<integer_format<uint64_t, int64_t>>(op, use);
    case MUSTER_HALF:
        return with_operator<low_precision_format<half_pair>>(op, use);
    case MUSTER_FLOAT:
        return with_operator<native_format<float>>(op, use);
    case MUSTER_DOUBLE:
        return with_operator<native_format<double>>(op, use);
    case MUSTER_BFLOAT16:
        return with_operator<low_precision_format<bfloat16_pair>>(op, use);
    case MUSTER_F8E4M3:
        return with_operator<low_precision_format<fp8_pair<__NV_E4M3>>>(op, use);
    case MUSTER_F8E5M2:
        return with_operator<low_precision_format<fp8_pair<__NV_E5M2>>>(op, use);
    default:
        return with_operator<byte_format>(op, use);
    }
}

/* Kernels::find gives the kernel for a reduction. */
template <typename Kernels>
static const void *kernel_for(muster_type type, muster_op op)
{
    return with_reduction(type, op,
                          [](auto chosen) { return Kernels::template find<decltype(chosen)>(); });
}

#endif
