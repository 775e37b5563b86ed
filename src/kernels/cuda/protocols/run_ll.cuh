/*
 * Running a plan under LL or LL128. In each step, one thread per operand finds its slot, and then
 * all threads move the data. Each line has its own flag, so no signal follows the data.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_LL_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_LL_CUH

#include "kernels/cuda/protocols/prims_ll128.cuh"

/*
 * For the last warp, which has the least data, while the other warps move their data. The step's
 * lines may leave before its sources are checked, but its headers do not, and a peer needs both.
 */
template <protocol PROTOCOL, typename Who>
DEVICE bool check_and_send_headers(const channel &ctx, const ready_step &ready, const step &current,
                                   Who who)
{
    static_assert(HEADER_FLAG_BITS <= MUSTER_FLAG_BITS, "a slot's flag gives that of its header");
    const auto header_of = [&](uint32_t index) {
        const extent slot = ready.extents[index];
        return slot_header(slot.flag - 1, slot.length, ctx.state.call_hash);
    };
    bool headers_match = true;
#pragma unroll 1
    for (uint32_t index = threadIdx.x % WARP; index < current.sources && headers_match;
         index += WARP)
        headers_match = !ready.extents[index].is_link ||
                        await_header<PROTOCOL>(ctx.self, who(index), ready.signals[index].word,
                                               header_of(index));
    headers_match = __all_sync(~0U, headers_match);
#pragma unroll 1
    for (uint32_t index = current.sources + threadIdx.x % WARP;
         index < current.sources + current.destinations && headers_match; index += WARP)
        if (ready.extents[index].is_link)
            store_relaxed(ready.signals[index].word, header_of(index));
    __syncwarp();
    return headers_match;
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_ll_step(const channel &ctx, const sliced_plan &sliced, uint32_t step_index,
                        uint64_t offset)
{
    __shared__ ready_step ready;
    const step current = plan_steps(&ctx.state.current)[step_index];
    if (!__syncthreads_and(threadIdx.x >= current.sources + current.destinations ||
                           resolve_operand<PROTOCOL, Reduction::SCALES>(
                               ctx, sliced, step_index, current, threadIdx.x, offset, ready)))
        return false;

    const step_operands operands = operands_of(ready, current);
    const bool pairwise = current.kind == STEP_COPY;
    const uint32_t length = pairwise ? sliced.slice_bytes : operands.sources[0].length;
    const auto who = [&](uint32_t source) {
        return wait_id_for(ctx, step_index,
                           plan_operands(&ctx.state.current)[current.first_operand + source].peer);
    };
    const bool headers_match = threadIdx.x < BLOCK_THREADS - WARP ||
                               check_and_send_headers<PROTOCOL>(ctx, ready, current, who);
    ll_failure failure = {};
    if (headers_match) {
        if constexpr (PROTOCOL == PROTOCOL_LL128)
            failure = move_ll128<Reduction>(ctx, ready, current, length, who);
        else
            failure = move_ll<Reduction>(ctx.self, operands, length, pairwise,
                                         reduce_args_of(ctx, current), who);
    }
    if (failure.failed)
        fail_wait(ctx.self, who(failure.source), AWAIT_DATA, operands.sources[failure.source].flag,
                  failure.seen);
    if (!__syncthreads_and(headers_match && !failure.failed))
        return false;
    if (current.receives_from_all)
        allow_next_kernel();
    return true;
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_ll(const channel &ctx, const sliced_plan &sliced)
{
#pragma unroll 1
    for (uint64_t offset = (uint64_t)blockIdx.x * sliced.slice_bytes; offset < sliced.chunk_bytes;
         offset += (uint64_t)ctx.coll.channels * sliced.slice_bytes)
#pragma unroll 1
        for (uint32_t step_index = 0; step_index < ctx.state.current.step_count; step_index++)
            if (!run_ll_step<PROTOCOL, Reduction>(ctx, sliced, step_index, offset))
                return false;
    return true;
}

#endif
