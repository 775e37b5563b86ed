/* The product's kernels for Simple and zero-copy, with only the multimem instructions replaced. */

/* The real instructions get another name. They still say which reductions a switch has. */
#define multimem real_multimem
#include "kernels/cuda/multimem.cuh"
#undef multimem

#include "tests/kernels/cuda/emulated_multimem.cuh"
#include "tests/virtual_server/cuda/multicast_layout.h"

template <typename Reduction, bool = real_multimem<Reduction>::EXISTS>
struct multimem {
    static constexpr bool EXISTS = false;
};

template <typename Format, reduce_kind KIND>
struct multimem<reduction<Format, KIND>, true> {
    static constexpr bool EXISTS = true;
    typedef typename real_multimem<reduction<Format, KIND>>::word word;

    DEVICE int members(const char *address)
    {
        const uintptr_t offset = (uintptr_t)address % MULTICAST_ARENA_BYTES;
        if (offset >= MULTICAST_REGION_BYTES)
            __trap(); /* it is no multicast address */
        return __ldcg(address - offset + MULTICAST_DIRECTORY_OFFSET +
                      offset / MULTICAST_UNIT_BYTES);
    }

    DEVICE word *in_member(const char *address, int member)
    {
        return (word *)(address + (member + 1) * MULTICAST_REGION_BYTES);
    }

    static __device__ __noinline__ void load(word &value, const char *address,
                                             const reduce_args &args)
    {
        load_reduced<Format, KIND>(
            value, members(address), [=](int member) { return in_member(address, member); }, args);
    }

    static __device__ __noinline__ void store(char *address, word value)
    {
        for (int member = members(address) - 1; member >= 0; member--)
            __stcg(in_member(address, member), value);
    }
};

#include "kernels/cuda/collective_simple.cu" // NOLINT(bugprone-suspicious-include)
