/* Finding the kernel for a type and an operator. Kernels::find gives the one for a reduction. */
#ifndef MUSTER_KERNELS_CUDA_KERNEL_TABLE_CUH
#define MUSTER_KERNELS_CUDA_KERNEL_TABLE_CUH

#include "kernels/cuda/reduction.cuh"

template <typename Kernels, typename Format>
static const void *kernel_for_format(muster_op op)
{
    switch (op) {
    case MUSTER_PROD:
        return Kernels::template find<reduction<Format, FOLD_PRODUCT>>();
    case MUSTER_MAX:
    case MUSTER_MIN:
        return Kernels::template find<reduction<Format, FOLD_EXTREME>>();
    case MUSTER_MULSUM:
        return Kernels::template find<reduction<Format, FOLD_SCALED_SUM>>();
    default:
        return Kernels::template find<reduction<Format, FOLD_SUM>>();
    }
}

template <typename Kernels>
static const void *kernel_for(muster_type type, muster_op op)
{
    switch (type) {
    case MUSTER_INT32:
    case MUSTER_UINT32:
        return kernel_for_format<Kernels, integer_format<uint32_t, int32_t>>(op);
    case MUSTER_INT64:
    case MUSTER_UINT64:
        return kernel_for_format<Kernels, integer_format<uint64_t, int64_t>>(op);
    case MUSTER_HALF:
        return kernel_for_format<Kernels, narrow_format<half_pair>>(op);
    case MUSTER_FLOAT:
        return kernel_for_format<Kernels, native_format<float>>(op);
    case MUSTER_DOUBLE:
        return kernel_for_format<Kernels, native_format<double>>(op);
    case MUSTER_BFLOAT16:
        return kernel_for_format<Kernels, narrow_format<bfloat16_pair>>(op);
    case MUSTER_F8E4M3:
        return kernel_for_format<Kernels, narrow_format<fp8_pair<__NV_E4M3>>>(op);
    case MUSTER_F8E5M2:
        return kernel_for_format<Kernels, narrow_format<fp8_pair<__NV_E5M2>>>(op);
    default:
        return kernel_for_format<Kernels, byte_format>(op);
    }
}

#endif
