/* The kernel that runs a list of collectives, for each protocol, type and operator. */
#ifndef MUSTER_KERNELS_CUDA_COLLECTIVE_CUH
#define MUSTER_KERNELS_CUDA_COLLECTIVE_CUH

#include "kernels/cuda/protocols/run_ll.cuh"
#include "kernels/cuda/protocols/run_simple.cuh"
#include "kernels/cuda/reduction_dispatch.cuh"
#include "kernels/cuda/small_zero_copy.cuh"

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_plan(const channel &ctx, const sliced_plan &sliced)
{
    if constexpr (PROTOCOL == PROTOCOL_SIMPLE)
        return run_simple<Reduction>(ctx, sliced);
    else
        return run_ll<PROTOCOL, Reduction>(ctx, sliced);
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_work(const channel &ctx, bool has_started)
{
    constexpr bool MULTICASTS = multimem<Reduction>::EXISTS;
    const sliced_plan *sliced = &ctx.coll.sliced;
    fifo_cursor *cursor = open_plan(ctx, sliced->plan);
    bool zero_copy = PROTOCOL == PROTOCOL_SIMPLE && sliced->plan.zero_copy;
    fifo_cursor *in_barriers = threadIdx.x < sliced->plan.island_peers ? cursor : nullptr;
    if (zero_copy) {
        peer_buffers own = buffers_for_peer(ctx, in_barriers);
        await_previous_kernel();
        if (Reduction::SCALES)
            own.scalar = scalar_of(ctx.coll);
        if (!has_started)
            timestamp_start(ctx.self, ctx.coll.number);
        __syncthreads(); /* a long wait for an entry message reads the plan's peers */
        const entry_result result = entry_barrier<MULTICASTS>(ctx, in_barriers, own);
        if (result == ENTRY_FAILED)
            return false;

        if (sliced->plan.island_peers + 1U == ctx.self.ranks)
            allow_next_kernel();
        if (result == ENTRY_STAGED) {
            zero_copy = false;
            sliced = &ctx.coll.staged;
            cursor = open_plan(ctx, sliced->plan);
        } else if (in_barriers) {
            cursor = nullptr; /* the links of a zero-copy plan all leave the island */
        }
        if (blockIdx.x >= ctx.coll.channels - sliced->idle_channels) {
            __syncthreads(); /* the next work may open its plan at once */
            return true;
        }
    } else {
        await_previous_kernel();
        timestamp_start(ctx.self, ctx.coll.number);
    }

    if ((!zero_copy || sliced->plan.has_links) && !load_cursors<PROTOCOL>(ctx, cursor))
        return false;
    if (!run_plan<PROTOCOL, Reduction>(ctx, *sliced))
        return false;
    save_cursors<PROTOCOL>(ctx, cursor);
    if (zero_copy)
        return exit_barrier<MULTICASTS>(ctx, in_barriers);
    __syncthreads(); /* in the next work, another thread may handle the same cursor */
    return true;
}

template <protocol PROTOCOL, typename Reduction>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    collective_kernel(const __grid_constant__ work_launch launch)
{
    __shared__ channel_state state;
    const endpoint &self = launch.head.self;
    if constexpr (PROTOCOL == PROTOCOL_SIMPLE && !Reduction::SCALES)
        if (launch.small_zero_copy && run_small_zero_copy<Reduction>(self, launch.works[0]))
            return;
#pragma unroll 1
    for (uint32_t i = 0; i < launch.head.count; i++) {
        const channel ctx = {self, launch.works[i], state, &self.slice_counters[i],
                             i > 0 ? launch.works : nullptr};
        if (blockIdx.x >= ctx.coll.channels)
            continue;
        if (!run_work<PROTOCOL, Reduction>(ctx, launch.small_zero_copy))
            return;
        /* A launch lasts until its stores have landed. Block 0 starts first, and has most to do. */
        if (blockIdx.x == 0)
            timestamp_end(self, ctx.coll.number);
    }
    if (threadIdx.x < BLOCK_THREADS - WARP || self.ranks == 1) /* warp 0 writes timestamps */
        return;
    const work &last = launch.works[launch.head.count - 1];
    save_call_hash(self, blockIdx.x < last.channels
                             ? state.call_hash
                             : call_hash_next(state.call_hash, last.signature));
}

template <protocol PROTOCOL>
struct collective_kernels {
    template <typename Reduction>
    static const void *find()
    {
        return (const void *)collective_kernel<PROTOCOL, Reduction>;
    }
};

#endif
