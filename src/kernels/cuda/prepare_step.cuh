/* What the wait warp does under Simple: choosing the next slice, and filling in a ready_step. */
#ifndef MUSTER_KERNELS_CUDA_PREPARE_STEP_CUH
#define MUSTER_KERNELS_CUDA_PREPARE_STEP_CUH

#include "kernels/cuda/nvls.cuh"

/* Whether an earlier step of the block may have written a source. No plan reads a written input. */
DEVICE bool reads_written_buffer(const channel &ctx, const step &current)
{
    const operand *sources = plan_operands(&ctx.state.current) + current.first_operand;
    bool found = false;
#pragma unroll 1
    for (uint32_t index = threadIdx.x % WARP; index < current.sources; index += WARP)
        found |=
            sources[index].kind == OPERAND_OUTPUT || sources[index].kind == OPERAND_PEER_OUTPUT ||
            sources[index].kind == OPERAND_SCRATCH || sources[index].kind == OPERAND_ALL_SCRATCH;
    return __any_sync(~0U, found);
}

template <typename Reduction>
DEVICE bool prepare_step(const channel &ctx, const sliced_plan &sliced, uint32_t step_index,
                         uint64_t offset, ready_step &out)
{
    const step current = plan_steps(&ctx.state.current)[step_index];
    const uint32_t operands = current.sources + current.destinations;

    /* Only plans for a switch have signals. */
    const uint32_t signals =
        multimem<Reduction>::EXISTS ? step_signal_count(&ctx.state.current, &current) : 0;
    if (threadIdx.x % WARP == 0) {
        out.descriptor = current;
        out.signal_count = signals;
    }
    bool ready = true;
#pragma unroll 1
    for (uint32_t index = threadIdx.x % WARP; index < operands && ready; index += WARP)
        ready = resolve_operand<PROTOCOL_SIMPLE, Reduction::SCALES>(ctx, sliced, step_index,
                                                                    current, index, offset, out);
    if constexpr (multimem<Reduction>::EXISTS)
#pragma unroll 1
        for (uint32_t number = threadIdx.x % WARP; number < signals && ready; number += WARP)
            ready = resolve_signal(ctx, step_index, current, operands + number, out);
    ready = __all_sync(~0U, ready);
    if (ready && current.receives_from_all)
        allow_next_kernel();
    return ready;
}

/* From one of a channel's slices to its next. */
DEVICE uint64_t slice_stride(const channel &ctx, const sliced_plan &sliced)
{
    return (uint64_t)(ctx.coll.channels - sliced.idle_channels) * sliced.slice_bytes;
}

/*
 * Blocks run at different speeds, so where no link ties a slice to a channel, each block claims its
 * next slice from a counter. There is one claim for every slice, which brings the counter back to
 * zero for the next launch.
 */
DEVICE uint64_t next_slice(const channel &ctx, const sliced_plan &sliced, uint64_t offset)
{
    const uint64_t stride = slice_stride(ctx, sliced);
    if (!sliced.plan.zero_copy || sliced.plan.has_links || stride >= sliced.chunk_bytes)
        return offset + stride;
    uint32_t claimed = 0;
    if (threadIdx.x % WARP == 0)
        claimed = atomicInc(ctx.slice_counters, (sliced.chunk_bytes - 1) / sliced.slice_bytes);
    return stride + (uint64_t)__shfl_sync(~0U, claimed, 0) * sliced.slice_bytes;
}

#endif
