/* NVLS: moving the data of a STEP_NVLS through the NVSwitch. */
#ifndef MUSTER_KERNELS_CUDA_NVLS_CUH
#define MUSTER_KERNELS_CUDA_NVLS_CUH

#include "kernels/cuda/channel.cuh"
#include "kernels/cuda/multimem.cuh"

/*
 * For the worker warps. A warp's words are contiguous, or the switch would be asked for each line
 * several times. The number of channels and the size of a slice limit the bytes that are in flight;
 * the engine's link model chooses both.
 *
 * Wherever a multicast address and an ordinary one meet, this step makes one of the two accesses.
 * So the first fence orders it after the other access, and the second fence orders it before. A
 * plan without links meets other accesses only at its barriers, which have those fences.
 */
template <typename Reduction>
DEVICE void move_nvls(const extent from, const extent to, const reduce_args &args)
{
    typedef typename multimem<Reduction>::word word;
    enum {
        WORDS = (sizeof(word) < PACK ? 2 : 1) * LOADS_IN_FLIGHT,
        STRIDE = WORKER_THREADS * sizeof(word)
    };
    if (from.flag & EXTENT_ALIASED)
        fence_aliases();
#pragma unroll 1
    for (uint32_t offset = threadIdx.x * sizeof(word); offset < from.length;
         offset += WORDS * STRIDE) {
        const char *source = from.address + offset;
        char *destination = to.address + offset;
        const uint32_t left = from.length - offset;
        word words[WORDS] = {};
        if (from.flag & EXTENT_MULTICAST) {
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
            if (i * STRIDE < left && to.flag & EXTENT_MULTICAST)
                multimem<Reduction>::store(destination + i * STRIDE, words[i]);
            else if (i * STRIDE < left)
                __stcs((word *)(destination + i * STRIDE), words[i]);
        }
    }
    if (from.flag & EXTENT_ALIASED)
        fence_aliases();
}

#endif
