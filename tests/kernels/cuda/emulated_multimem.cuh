/* What multimem.ld_reduce computes, from ordinary loads. */
#ifndef MUSTER_TESTS_KERNELS_CUDA_EMULATED_MULTIMEM_CUH
#define MUSTER_TESTS_KERNELS_CUDA_EMULATED_MULTIMEM_CUH

#include "kernels/cuda/launch.h"
#include "kernels/cuda/reduction.cuh"

/* `address_in(member)` gives the word's address in that member's own memory. */
template <typename Format, reduce_kind KIND, typename Word, typename Locate>
DEVICE void load_reduced(Word &value, int members, Locate address_in, const reduce_args &args)
{
    typedef reduction<Format, KIND> arithmetic;
    enum { PACKS = (sizeof value + PACK - 1) / PACK };
    uint64_t packs[PACKS] = {};
    typename arithmetic::accumulator totals[PACKS] = {};
    for (int member = 0; member < members; member++) {
        value = __ldcg(address_in(member));
        memcpy(packs, &value, sizeof value);
        for (int i = 0; i < PACKS; i++) {
            if (member == 0)
                totals[i] = arithmetic::start(packs[i], args);
            else
                arithmetic::include(totals[i], packs[i], member, args);
        }
    }
    for (int i = 0; i < PACKS; i++)
        packs[i] = Format::encode(totals[i]);
    memcpy(&value, packs, sizeof value);
}

#endif
