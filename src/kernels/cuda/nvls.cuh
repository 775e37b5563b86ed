/*
 * NVLS: running multicast plans. A kernel is given the unicast plan (see work_for_launch). If the
 * entry messages of all ranks have the same key, the kernel sends each slice that is made of whole
 * vectors through the NVSwitch. The other slices use the peers' buffers. No two slices touch the
 * same bytes, so ranks need not agree about that.
 */
#ifndef MUSTER_KERNELS_CUDA_NVLS_CUH
#define MUSTER_KERNELS_CUDA_NVLS_CUH

#include "kernels/cuda/channel.cuh"
#include "kernels/cuda/multimem.cuh"

/* Only in a ready_step. Such a step has two extents, whose flags say which are multicast. */
enum { STEP_NVLS = STEP_COPY + 1 };

/* For all threads of the wait warp. False if the slice must use the peers' buffers. */
DEVICE bool prepare_nvls_step(const channel &ctx, const sliced_plan &sliced, const step &unicast,
                              uint64_t offset, ready_step &out)
{
    const uint32_t chunk = plan_operands(&ctx.state.current)->chunk;
    const uint64_t start = slice_start(&sliced, chunk, offset);
    extent from = {}, to = {};
    from.length = to.length = slice_length(&sliced, ctx.coll.bytes, chunk, offset);
    from.flag = unicast.sources > 1;
    to.flag = unicast.destinations > 1;
    from.address = (char *)(from.flag ? ctx.coll.multicast.input : ctx.coll.input) + start;
    to.address = (to.flag ? ctx.coll.multicast.output : ctx.coll.output) + start;
    if (((uintptr_t)from.address | (uintptr_t)to.address | from.length) % VECTOR != 0)
        return false;
    if (threadIdx.x % WARP == 0) {
        out.descriptor = {STEP_NVLS, unicast.completes, 1, 1, 0, 0, 0};
        out.extents[0] = from;
        out.extents[1] = to;
    }
    return true;
}

/*
 * For the worker warps. A warp's words are contiguous, or the switch would be asked for each line
 * several times. The number of channels and the size of a slice limit the bytes that are in flight;
 * the engine's link model chooses both.
 */
template <typename Reduction>
DEVICE void move_nvls(const extent from, const extent to, const reduce_args &args)
{
    typedef typename multimem<Reduction>::word word;
    enum {
        WORDS = (sizeof(word) < PACK ? 2 : 1) * LOADS_IN_FLIGHT,
        STRIDE = WORKER_THREADS * sizeof(word)
    };
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * sizeof(word); offset < from.length;
         offset += WORDS * STRIDE) {
        const char *source = from.address + offset;
        char *destination = to.address + offset;
        const uint32_t left = from.length - offset;
        word words[WORDS] = {};
        if (from.flag) {
#pragma unroll
            for (uint32_t i = 0; i < WORDS; i++)
                if (i * STRIDE < left)
                    multimem<Reduction>::load(words[i], source + i * STRIDE, args);
        } else {
#pragma unroll
            for (uint32_t i = 0; i < WORDS; i++)
                if (i * STRIDE < left)
                    words[i] = __ldcs((const word *)(source + i * STRIDE));
        }
#pragma unroll
        for (uint32_t i = 0; i < WORDS; i++) {
            if (i * STRIDE < left && to.flag)
                multimem<Reduction>::store(destination + i * STRIDE, words[i]);
            else if (i * STRIDE < left)
                __stcs((word *)(destination + i * STRIDE), words[i]);
        }
    }
}

#endif
