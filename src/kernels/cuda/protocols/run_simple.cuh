/*
 * Running a plan under Simple, or a direct one. A look at a peer's counter and a system fence each
 * take as long as moving tens of kilobytes, so a block is a pipeline of three crews:
 *
 * - The scout, one warp, reads the plan, waits for a step's operands and puts them up.
 * - The movers, all but two warps, move the step's data.
 * - The herald, one warp, fences and tells the peers.
 *
 * The scout meets the movers at one barrier and the movers meet the herald at another, so a step is
 * published however long the scout waits for the next. The barriers also pass the scout's acquires
 * on to the movers, and the movers' accesses on to the herald's release.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_SIMPLE_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_SIMPLE_CUH

#include <type_traits>

#include "kernels/cuda/multicast.cuh"
#include "kernels/cuda/swap.cuh"

/* Each crew may be at a step of its own. */
enum { CREWS = 3 };
typedef ready_step pipeline[CREWS];

enum handover { TO_MOVERS = 1, TO_HERALD = 2 }; /* barrier 0 is the whole block's */

/* Both sides call this. It is true if a step follows, which only the giving side can deny. */
template <handover BARRIER>
DEVICE bool hand_over(bool step_follows)
{
    uint32_t all;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, %2, %3, p;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(all)
                 : "r"((uint32_t)step_follows), "n"((int)BARRIER), "n"(MOVERS + WARP)
                 : "memory");
    return all;
}

DEVICE uint32_t next_turn(uint32_t turn)
{
    return turn == CREWS - 1 ? 0 : turn + 1;
}

template <typename Reduction>
DEVICE bool scout_step(const channel &on, const sliced_plan &path, uint32_t step_index,
                       uint64_t offset, ready_step &into)
{
    const step now = plan_steps(&on.state.current)[step_index];
    if (multimem<Reduction>::EXISTS && on.state.current.multicast &&
        put_up_switched(on, path, now, offset, into))
        return true;
    if (threadIdx.x % WARP == 0)
        into.shape = now;
    bool ready = true;
#pragma unroll 1
    for (uint32_t index = threadIdx.x % WARP; index < now.sources + now.destinations && ready;
         index += WARP)
        ready = resolve_operand<PROTOCOL_SIMPLE, Reduction::SCALES>(on, path, step_index, now,
                                                                    index, offset, into);
    ready = __all_sync(~0U, ready);
    if (ready && now.receives_from_all)
        admit_next_kernel();
    return ready;
}

/*
 * Blocks run at different speeds, so where no link ties a slice to a channel, each block claims its
 * next slice from a counter. There is one claim for every slice, which brings the counter back to
 * zero for the next launch.
 */
DEVICE uint64_t next_slice(const channel &on, const sliced_plan &path, uint64_t offset)
{
    const uint64_t stride = (uint64_t)on.job.channels * path.slice_bytes;
    if (!path.plan.zero_copy || stride >= path.chunk_bytes)
        return offset + stride;
    uint32_t claimed = 0;
    if (threadIdx.x % WARP == 0)
        claimed = atomicInc(on.slice_counters, (path.chunk_bytes - 1) / path.slice_bytes);
    return stride + (uint64_t)__shfl_sync(~0U, claimed, 0) * path.slice_bytes;
}

template <typename Reduction>
DEVICE bool scout(const channel &on, const sliced_plan &path, pipeline &steps)
{
    uint32_t turn = 0;
#pragma unroll 1
    for (uint64_t offset = (uint64_t)blockIdx.x * path.slice_bytes;
         offset < path.chunk_bytes && path.plan.step_count > 0;
         offset = next_slice(on, path, offset)) {
#pragma unroll 1
        for (uint32_t index = 0; index < path.plan.step_count; index++, turn = next_turn(turn))
            if (!hand_over<TO_MOVERS>(scout_step<Reduction>(on, path, index, offset, steps[turn])))
                return false;
    }
    hand_over<TO_MOVERS>(false);
    return true;
}

template <typename Reduction>
DEVICE void move_step(const channel &on, const ready_step &ready)
{
    const step now = ready.shape;
    if constexpr (multimem<Reduction>::EXISTS) {
        if (now.kind == STEP_SWITCHED) {
            move_switched<Reduction>(ready.extents[0], ready.extents[1], variant_of(on, now));
            return;
        }
    }
    if constexpr (std::is_same_v<Reduction, bytewise>) { /* the kernel of all that only move data */
        if (work_swaps(&on.job, &on.state.current)) {
            swap_simple(operands_of(ready, now),
                        plan_operands(&on.state.current) + now.first_operand);
            return;
        }
    }
    if (now.kind == STEP_COPY)
        copy_simple<MOVERS, Reduction>(operands_of(ready, now));
    else
        reduce_simple<Reduction>(operands_of(ready, now), variant_of(on, now));
}

template <typename Reduction>
DEVICE void mover(const channel &on, const pipeline &steps)
{
#pragma unroll 1
    for (uint32_t turn = 0; hand_over<TO_MOVERS>(true); turn = next_turn(turn)) {
        move_step<Reduction>(on, steps[turn]);
        hand_over<TO_HERALD>(true);
    }
    hand_over<TO_HERALD>(false);
}

/* Its stores pair with the peers' await_counter and await_header. */
DEVICE void herald(const pipeline &steps)
{
#pragma unroll 1
    for (uint32_t turn = 0; hand_over<TO_HERALD>(true); turn = next_turn(turn)) {
        const ready_step &done = steps[turn];
#pragma unroll 1
        for (uint32_t index = threadIdx.x % WARP;
             index < done.shape.sources + done.shape.destinations; index += WARP)
            if (done.extents[index].is_link)
                store_release(done.notices[index].word, done.notices[index].value);
    }
}

template <typename Reduction>
DEVICE bool run_simple(const channel &on, const sliced_plan &path)
{
    __shared__ pipeline steps;
    bool healthy = true;
    if (threadIdx.x < MOVERS)
        mover<Reduction>(on, steps);
    else if (threadIdx.x < MOVERS + WARP)
        healthy = scout<Reduction>(on, path, steps);
    else
        herald(steps);
    return __syncthreads_and(healthy);
}

#endif
