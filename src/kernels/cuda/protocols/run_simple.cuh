/*
 * Running a plan under Simple, or a zero-copy plan. Polling a peer's counter and a system fence
 * each take as long as moving tens of kilobytes, so a block is a pipeline of three roles, as in
 * NCCL:
 *
 * - The wait warp reads the plan, waits for a step's operands and puts them in shared memory. In a
 *   launch with bulk loads it also issues those, while the workers are still at the step before.
 * - The worker warps, which are all but two, move the step's data.
 * - The post warp fences and signals the peers.
 *
 * The wait warp and the workers share one barrier, and the workers and the post warp share another.
 * So a step is published however long the wait warp waits for the next step. The barriers also
 * extend the wait warp's acquires to the workers, and the workers' accesses to the post warp's
 * release.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_SIMPLE_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_SIMPLE_CUH

#include <type_traits>

#include "kernels/cuda/alltoall_in_place.cuh"
#include "kernels/cuda/prepare_step.cuh"
#include "kernels/cuda/protocols/prims_bulk.cuh"

/* Each role may be at a different step. */
enum { PIPELINE_STAGES = 3 };
typedef ready_step pipeline[PIPELINE_STAGES];

enum role_barrier { WAIT_TO_WORKERS = 1, WORKERS_TO_POST = 2 }; /* barrier 0 is the whole block's */

/* Both roles call this. It returns whether a step follows, which only the earlier role decides. */
template <role_barrier BARRIER>
DEVICE bool sync_roles(bool step_follows)
{
    uint32_t all;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; barrier.red.and.pred p, %2, %3, p;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(all)
                 : "r"((uint32_t)step_follows), "n"((int)BARRIER), "n"(WORKER_THREADS + WARP)
                 : "memory");
    return all;
}

DEVICE uint32_t next_stage(uint32_t stage)
{
    return stage == PIPELINE_STAGES - 1 ? 0 : stage + 1;
}

/*
 * For a whole warp. While the stores to many destinations run, the ring must take in a piece of
 * every source, or the stores would pause more than with loads into registers.
 */
DEVICE bool suits_bulk_loads(const channel &ctx, const bulk_ring &ring, const ready_step &ready)
{
    const step current = ready.descriptor;
    const bool is_wide =
        current.kind == STEP_REDUCE && current.sources > ring.buffers && current.destinations > 2;
    return current.kind != STEP_NVLS && !is_wide && !reads_written_buffer(ctx, current) &&
           all_whole_vectors(ready.extents, current.sources + current.destinations);
}

/*
 * For the wait warp. Gives a step to the workers. Its bulk loads start before that, but only so
 * many that the ring has room for them once the workers have taken the earlier steps' pieces.
 */
template <typename Reduction>
DEVICE void hand_over(const channel &ctx, bulk_ring &ring, ready_step &ready)
{
    int ahead = 0;
    const auto count_load = [&] {
        if (ahead-- == 0)
            sync_roles<WAIT_TO_WORKERS>(true);
    };
    const auto load = [&](const step_operands &operands) { load_bulk(ring, operands, count_load); };
    if (ring.buffers > 0) {
        __syncwarp(); /* extends each lane's acquires and its extents to the other lanes */
        const bool in_bulk = suits_bulk_loads(ctx, ring, ready);
        if (threadIdx.x % WARP == 0)
            ready.in_bulk = in_bulk;
        if (in_bulk) {
            const step current = ready.descriptor;
            fence_before_bulk_loads();
            ahead = (int)ring.buffers - 1;
            for_each_reduction<Reduction>(operands_of(ready, current), current.kind == STEP_COPY,
                                          load);
        }
    }
    if (ahead >= 0)
        sync_roles<WAIT_TO_WORKERS>(true);
}

template <typename Reduction>
DEVICE bool run_wait_warp(const channel &ctx, const sliced_plan &sliced, bulk_ring &ring,
                          pipeline &steps)
{
    const uint64_t stride = slice_stride(ctx, sliced);
    const uint32_t step_count = ctx.state.current.step_count; /* of this channel's variant */
    uint32_t stage = 0;
#pragma unroll 1
    for (uint64_t offset = (uint64_t)blockIdx.x * sliced.slice_bytes;
         offset < sliced.chunk_bytes && step_count > 0; offset = next_slice(ctx, sliced, offset)) {
        const uint32_t pair = sliced.plan.interleaves && offset + stride < sliced.chunk_bytes;
#pragma unroll 1
        for (uint32_t turn = 0; turn < step_count << pair; turn++, stage = next_stage(stage)) {
            if (!prepare_step<Reduction>(ctx, sliced, turn >> pair, offset + (turn & pair) * stride,
                                         steps[stage]))
                return sync_roles<WAIT_TO_WORKERS>(false);
            hand_over<Reduction>(ctx, ring, steps[stage]);
        }
        offset += pair * stride;
    }
    sync_roles<WAIT_TO_WORKERS>(false);
    return true;
}

template <typename Reduction>
DEVICE void move_step(const channel &ctx, bulk_ring &ring, const ready_step &ready)
{
    const step current = ready.descriptor;
    const auto reduce = [&](const step_operands &operands) {
        reduce_bulk<Reduction>(ring, operands, reduce_args_of(ctx, current));
    };
    if (ring.buffers > 0 && ready.in_bulk)
        return for_each_reduction<Reduction>(operands_of(ready, current), current.kind == STEP_COPY,
                                             reduce);
    if constexpr (multimem<Reduction>::EXISTS) {
        if (current.kind == STEP_NVLS) {
            move_nvls<Reduction>(ready.extents[0], ready.extents[1], reduce_args_of(ctx, current));
            return;
        }
    }
    if constexpr (std::is_same_v<Reduction, bytewise>) { /* the kernel that only moves data */
        if (work_swaps(&ctx.coll, &ctx.state.current)) {
            swap_simple(operands_of(ready, current),
                        plan_operands(&ctx.state.current) + current.first_operand);
            return;
        }
    }
    if (current.kind == STEP_COPY)
        copy_simple<WORKER_THREADS, Reduction>(operands_of(ready, current));
    else
        reduce_simple<Reduction>(operands_of(ready, current), reduce_args_of(ctx, current));
}

template <typename Reduction>
DEVICE void run_worker_warps(const channel &ctx, bulk_ring &ring, const pipeline &steps)
{
#pragma unroll 1
    for (uint32_t stage = 0; sync_roles<WAIT_TO_WORKERS>(true); stage = next_stage(stage)) {
        move_step<Reduction>(ctx, ring, steps[stage]);
        sync_roles<WORKERS_TO_POST>(true);
    }
    sync_roles<WORKERS_TO_POST>(false);
}

/* Its stores pair with the peers' await_counter and await_header. */
DEVICE void run_post_warp(const pipeline &steps)
{
#pragma unroll 1
    for (uint32_t stage = 0; sync_roles<WORKERS_TO_POST>(true); stage = next_stage(stage)) {
        const ready_step &done = steps[stage];
#pragma unroll 1
        for (uint32_t index = threadIdx.x % WARP; index < extent_count(done); index += WARP)
            if (done.extents[index].is_link)
                store_release(done.signals[index].word, done.signals[index].value);
    }
}

template <typename Reduction>
DEVICE bool run_simple(const channel &ctx, const sliced_plan &sliced)
{
    __shared__ pipeline steps;
    bulk_ring ring = bulk_ring_for(sliced.slice_bytes, BULK_ROWS<Reduction>);
    const bool is_wait_warp = threadIdx.x / WARP == WORKER_THREADS / WARP;
    bool healthy = true;
    if (threadIdx.x < WORKER_THREADS) {
        run_worker_warps<Reduction>(ctx, ring, steps);
    } else if (is_wait_warp) {
        bulk_ring_open(ring);
        healthy = run_wait_warp<Reduction>(ctx, sliced, ring, steps);
    } else {
        run_post_warp(steps);
    }
    healthy = __syncthreads_and(healthy);
    if (is_wait_warp)
        bulk_ring_close(ring);
    return healthy;
}

#endif
