/* The LL primitives, for small data: a thread takes a pack of each operand, and polls its lines. */
#ifndef MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_LL_CUH
#define MUSTER_KERNELS_CUDA_PROTOCOLS_PRIMS_LL_CUH

#include "kernels/cuda/protocols/prims_simple.cuh"
#include "kernels/cuda/wait.cuh"

enum { LL_BATCH = 8 };

/* The source whose line did not arrive, if any, and the flag that its line held. */
struct ll_failure {
    bool failed;
    uint32_t source;
    uint32_t seen;
};

/*
 * Reads the pack at `offset` of sources [base, base + LL_BATCH). All missing lines are polled
 * together: if they were polled in turn, each would add a trip to the cache after the last has
 * arrived.
 */
template <typename Who>
DEVICE ll_failure read_packs(const endpoint &self, const step_operands &operands, uint32_t base,
                             uint32_t offset, uint64_t (&packs)[LL_BATCH], Who who)
{
    uint32_t missing = 0;
#pragma unroll
    for (uint32_t i = 0; i < LL_BATCH; i++) {
        if (base + i >= operands.source_count)
            break;
        const extent from = operands.sources[base + i];
        if (offset < from.length && from.is_link)
            missing |= 1U << i;
        else if (offset < from.length)
            packs[i] = load_pack(from, offset);
    }
    for (spin_state spin = {}; missing != 0;) {
        ll_line lines[LL_BATCH] = {};
#pragma unroll
        for (uint32_t i = 0; i < LL_BATCH; i++)
            if (missing >> i & 1)
                lines[i] = load_line(operands.sources[base + i].address + 2 * offset);
#pragma unroll
        for (uint32_t i = 0; i < LL_BATCH; i++) {
            if (missing >> i & 1 && line_has(lines[i], operands.sources[base + i].flag)) {
                packs[i] = line_data(lines[i]);
                missing ^= 1U << i;
            }
        }
        const uint32_t source = base + __ffs((int)missing) - 1;
        if (missing != 0 && !keep_waiting(self, spin, AWAIT_DATA, [&] { return who(source); }))
            return {true, source,
                    flag_of(load_line(operands.sources[source].address + 2 * offset).words[0])};
    }
    return {};
}

DEVICE void write_pack(const extent &to, uint32_t offset, uint64_t pack)
{
    if (to.is_link)
        store_line(to.address + 2 * offset, pack, to.flag);
    else
        store_pack(to, offset, pack);
}

/*
 * Reduces the sources, or with `pairwise` copies each source. No source is longer than `length`.
 * `who` gives the wait_id of a source.
 */
template <typename Reduction, typename Who>
DEVICE ll_failure move_ll(const endpoint &self, const step_operands &operands, uint32_t length,
                          bool pairwise, const reduce_args &args, Who who)
{
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * PACK; offset < length; offset += blockDim.x * PACK) {
        typename Reduction::accumulator total = {};
        uint64_t packs[LL_BATCH] = {};
#pragma unroll 1
        for (uint32_t base = 0; base < operands.source_count; base += LL_BATCH) {
            const ll_failure failure = read_packs(self, operands, base, offset, packs, who);
            if (failure.failed)
                return failure;
#pragma unroll
            for (uint32_t i = 0; i < LL_BATCH; i++) {
                if (base + i >= operands.source_count)
                    break;
                packs[i] = scaled_pack<Reduction>(operands, base + i, packs[i]);
                if (pairwise && offset < operands.sources[base + i].length)
                    write_pack(operands.destinations[base + i], offset, packs[i]);
                else if (i == 0 && base == 0)
                    total = Reduction::start(packs[i], args);
                else
                    Reduction::include(total, packs[i], base + i, args);
            }
        }
        if (pairwise)
            continue;
        const uint64_t result =
            passes_through(operands, args) ? packs[0] : Reduction::finish(total, args);
#pragma unroll 2
        for (uint32_t d = 0; d < operands.destination_count; d++)
            write_pack(operands.destinations[d], offset, result);
    }
    return {};
}

/*
 * Writes the flag into the lines of a slot that its message leaves unused; see slot_needs_scrub.
 * Send the header afterwards: the peer waits for nothing else that would keep it from freeing the
 * slot's memory.
 */
static __device__ __noinline__ void scrub_slot(char *slot, uint32_t used, uint32_t capacity,
                                               uint32_t flag)
{
#pragma unroll 1
    for (uint32_t offset = (used + PACK - 1) / PACK * PACK; offset < capacity; offset += PACK)
        store_line(slot + 2 * offset, 0, flag);
    fence_system();
}

#endif
