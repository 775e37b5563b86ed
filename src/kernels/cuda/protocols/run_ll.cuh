/*
 * Running a plan under LL or LL128. In each step, one thread per operand finds its slot, and then
 * all threads move the data. The lines vouch for themselves, so nothing is left to tell afterwards.
 */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_LL_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_RUN_LL_CUH

#include "kernels/cuda/protocols/move_ll128.cuh"

/*
 * For the last warp, which has the least data, while the others move theirs. The step's lines may
 * leave before its sources are checked, but its headers do not, and a peer needs both.
 */
template <protocol PROTOCOL, typename Who>
DEVICE bool pass_headers(const channel &on, const ready_step &ready, const step &now, Who who)
{
    static_assert(HEADER_FLAG_BITS <= MUSTER_FLAG_BITS, "a slot's flag gives that of its header");
    const auto header_of = [&](uint32_t index) {
        const extent slot = ready.extents[index];
        return slot_header(slot.flag - 1, slot.length, on.state.history);
    };
    bool agreed = true;
#pragma unroll 1
    for (uint32_t index = threadIdx.x % WARP; index < now.sources && agreed; index += WARP)
        agreed = !ready.extents[index].is_link ||
                 await_header<PROTOCOL>(on.self, who(index), ready.notices[index].word,
                                        header_of(index));
    agreed = __all_sync(~0U, agreed);
#pragma unroll 1
    for (uint32_t index = now.sources + threadIdx.x % WARP;
         index < now.sources + now.destinations && agreed; index += WARP)
        if (ready.extents[index].is_link)
            store_relaxed(ready.notices[index].word, header_of(index));
    __syncwarp();
    return agreed;
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_ll_step(const channel &on, const sliced_plan &path, uint32_t step_index,
                        uint64_t offset)
{
    __shared__ ready_step ready;
    const step now = plan_steps(&on.state.current)[step_index];
    if (!__syncthreads_and(threadIdx.x >= now.sources + now.destinations ||
                           resolve_operand<PROTOCOL, Reduction::SCALES>(
                               on, path, step_index, now, threadIdx.x, offset, ready)))
        return false;

    const operands move = operands_of(ready, now);
    const bool pairwise = now.kind == STEP_COPY;
    const uint32_t length = pairwise ? path.slice_bytes : move.sources[0].length;
    const auto who = [&](uint32_t source) {
        return waiting_for(on, step_index,
                           plan_operands(&on.state.current)[now.first_operand + source].peer);
    };
    const bool agreed =
        threadIdx.x < BLOCK_THREADS - WARP || pass_headers<PROTOCOL>(on, ready, now, who);
    shortfall lack = {};
    if (agreed) {
        if constexpr (PROTOCOL == PROTOCOL_LL128)
            lack = move_ll128<Reduction>(on, ready, now, length, who);
        else
            lack = move_ll<Reduction>(on.self, move, length, pairwise, variant_of(on, now), who);
    }
    if (lack.happened)
        fail_wait(on.self, who(lack.source), AWAIT_DATA, move.sources[lack.source].flag, lack.seen);
    if (!__syncthreads_and(agreed && !lack.happened))
        return false;
    if (now.receives_from_all)
        admit_next_kernel();
    return true;
}

template <protocol PROTOCOL, typename Reduction>
DEVICE bool run_ll(const channel &on, const sliced_plan &path)
{
#pragma unroll 1
    for (uint64_t offset = (uint64_t)blockIdx.x * path.slice_bytes; offset < path.chunk_bytes;
         offset += (uint64_t)on.job.channels * path.slice_bytes)
#pragma unroll 1
        for (uint32_t step_index = 0; step_index < path.plan.step_count; step_index++)
            if (!run_ll_step<PROTOCOL, Reduction>(on, path, step_index, offset))
                return false;
    return true;
}

#endif
