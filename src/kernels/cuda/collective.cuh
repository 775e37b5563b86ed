/* The kernel that runs a list of collectives, for each protocol, type and operator. */
#ifndef MUSTER_KERNELS_CUDA_COLLECTIVE_CUH
#define MUSTER_KERNELS_CUDA_COLLECTIVE_CUH

#include "kernels/cuda/direct.cuh"
#include "kernels/cuda/kernel_table.cuh"
#include "kernels/cuda/protocols/run_ll.cuh"
#include "kernels/cuda/protocols/run_simple.cuh"

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_route(const channel &on, const sliced_plan &path)
{
    if constexpr (PROTOCOL == PROTOCOL_SIMPLE)
        return run_simple<Reduction>(on, path);
    else
        return run_ll<PROTOCOL, Reduction>(on, path);
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_work(const channel &on)
{
    constexpr bool MULTICASTS = multimem<Reduction>::EXISTS;
    const sliced_plan *path = &on.job.sliced;
    fifo_cursor *mine = open_plan(on, path->plan);
    bool direct = PROTOCOL == PROTOCOL_SIMPLE && path->plan.zero_copy;
    if (direct) {
        peer_buffers own = buffers_for_peer(on, mine);
        await_previous_kernel();
        if (Reduction::SCALES)
            own.scalar = scalar_of(on.job);
        timestamp_start(on.self, on.job.number);
        __syncthreads(); /* a long wait for an entry message reads the plan's peers */
        const greeting_outcome outcome = greet_peers<MULTICASTS>(on, mine, own);
        if (outcome == GREETING_FAILED)
            return false;

        admit_next_kernel();
        if (outcome == GREETING_STAGED) {
            direct = false;
            path = &on.job.staged;
            mine = open_plan(on, path->plan);
        }
    } else {
        await_previous_kernel();
        timestamp_start(on.self, on.job.number);
    }

    if (!direct && !load_cursors<PROTOCOL>(on, mine))
        return false;
    if (!run_route<PROTOCOL, Reduction>(on, *path))
        return false;
    if (direct)
        return bid_farewell<MULTICASTS>(on, mine);
    save_cursors<PROTOCOL>(on, mine);
    __syncthreads(); /* in the next work, another thread may look after the same cursor */
    return true;
}

template <protocol PROTOCOL, typename Reduction>
static __global__ void __launch_bounds__(BLOCK_THREADS, 1)
    run_works(const __grid_constant__ work_launch launch)
{
    __shared__ channel_state state;
    const endpoint &self = launch.head.self;
#pragma unroll 1
    for (uint32_t i = 0; i < launch.head.count; i++) {
        const channel on = {self, launch.works[i], state, &self.slice_counters[i],
                            i > 0 ? launch.works : nullptr};
        if (blockIdx.x >= on.job.channels)
            continue;
        if (!run_work<PROTOCOL, Reduction>(on))
            return;
        /* A launch lasts until its stores have landed. Block 0 starts first, and has most to do. */
        if (blockIdx.x == 0)
            timestamp_end(self, on.job.number);
    }
    if (threadIdx.x < BLOCK_THREADS - WARP || self.ranks == 1) /* the first warp keeps the time */
        return;
    const work &last = launch.works[launch.head.count - 1];
    save_history(self, blockIdx.x < last.channels ? state.history
                                                  : call_hash_next(state.history, last.signature));
}

template <protocol PROTOCOL>
struct work_kernels {
    template <typename Reduction>
    static const void *find()
    {
        return (const void *)run_works<PROTOCOL, Reduction>;
    }
};

#endif
