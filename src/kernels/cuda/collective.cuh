/* The kernel that runs a list of collectives, for each protocol, type and operator. */
#ifndef MUSTER_KERNELS_CUDA_COLLECTIVE_CUH
#define MUSTER_KERNELS_CUDA_COLLECTIVE_CUH

#include "kernels/cuda/direct.cuh"

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_work(const launch_head &head, const channel &on)
{
    const route *path = &on.job.route;
    cursor *mine = open_plan(on, path->plan);
    bool direct = PROTOCOL == PROTOCOL_SIMPLE && path->plan.direct;
    if (direct) {
        const peer_buffers own = buffers_for_peer(on, mine);
        enter_kernel(head);
        __syncthreads(); /* a failed greeting reads the plan's peers */
        const greeting_outcome outcome = greet_peers(on, mine, own);
        if (outcome == GREETING_FAILED)
            return false;

        /* Every peer's block is on its GPU by now, so the next kernel cannot take its place. */
        admit_next_kernel();
        if (outcome == GREETING_STAGED) {
            direct = false;
            path = &on.job.staged;
            mine = open_plan(on, path->plan);
        }
    } else {
        enter_kernel(head);
    }

    if (!direct && !load_cursors<PROTOCOL>(on, mine))
        return false;
    if (!run_route<PROTOCOL, Reduction>(on, *path))
        return false;
    if (direct)
        return bid_farewell(on, mine);
    save_cursors<PROTOCOL>(on, mine);
    return true;
}

template <protocol PROTOCOL, typename Reduction>
static __global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    run_works(const __grid_constant__ work_launch launch)
{
    __shared__ channel_state state;
#pragma unroll 1
    for (uint32_t i = 0; i < launch.head.count; i++) {
        const channel on = {launch.head.self, launch.works[i], state};
        if (blockIdx.x < on.job.channels && !run_work<PROTOCOL, Reduction>(launch.head, on))
            return;
    }
}

template <protocol PROTOCOL, typename Format>
static const void *kernel_for_format(muster_op op)
{
    switch (op) {
    case MUSTER_PROD:
        return (const void *)run_works<PROTOCOL, reduction<Format, FOLD_PRODUCT>>;
    case MUSTER_MAX:
    case MUSTER_MIN:
        return (const void *)run_works<PROTOCOL, reduction<Format, FOLD_EXTREME>>;
    case MUSTER_MULSUM:
        return (const void *)run_works<PROTOCOL, reduction<Format, FOLD_SCALED_SUM>>;
    default:
        return (const void *)run_works<PROTOCOL, reduction<Format, FOLD_SUM>>;
    }
}

template <protocol PROTOCOL>
static const void *kernel_for(muster_type type, muster_op op)
{
#ifdef ONLY_FLOAT
    return (const void *)run_works<PROTOCOL, reduction<native_format<float>, FOLD_SUM>>;
#else
    switch (type) {
    case MUSTER_INT32:
    case MUSTER_UINT32:
        return kernel_for_format<PROTOCOL, integer_format<uint32_t, int32_t>>(op);
    case MUSTER_INT64:
    case MUSTER_UINT64:
        return kernel_for_format<PROTOCOL, integer_format<uint64_t, int64_t>>(op);
    case MUSTER_HALF:
        return kernel_for_format<PROTOCOL, narrow_format<half_pair>>(op);
    case MUSTER_FLOAT:
        return kernel_for_format<PROTOCOL, native_format<float>>(op);
    case MUSTER_DOUBLE:
        return kernel_for_format<PROTOCOL, native_format<double>>(op);
    case MUSTER_BFLOAT16:
        return kernel_for_format<PROTOCOL, narrow_format<bfloat16_pair>>(op);
    case MUSTER_F8E4M3:
        return kernel_for_format<PROTOCOL, narrow_format<fp8_pair<__NV_E4M3>>>(op);
    case MUSTER_F8E5M2:
        return kernel_for_format<PROTOCOL, narrow_format<fp8_pair<__NV_E5M2>>>(op);
    default:
        return kernel_for_format<PROTOCOL, byte_format>(op);
    }
#endif
}

#endif
