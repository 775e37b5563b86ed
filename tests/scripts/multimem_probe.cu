/* For scripts/dev/ci/check_multimem.py, never run: each type and operator on a switch. */
#include "common/exec/work.h"
#include "kernels/cuda/multimem.cuh"
#include "kernels/cuda/reduction_dispatch.cuh"

template <muster_type TYPE, muster_op OP>
struct probe {
    char *address;

    template <typename Reduction>
    __device__ __forceinline__ void operator()(Reduction) const
    {
        if constexpr (multimem<Reduction>::EXISTS) {
            typename multimem<Reduction>::word word = {};
            multimem<Reduction>::load(word, address, reduce_args_for(TYPE, OP, 2, true));
            multimem<Reduction>::store(address, word);
        } else {
            __trap();
        }
    }
};

#define PROBE(type, op)                                                 \
    extern "C" __global__ void probe_##type##_##op(char *address)       \
    {                                                                   \
        if (multicast_reduces(MUSTER_##type, MUSTER_##op))              \
            with_reduction(MUSTER_##type, MUSTER_##op,                  \
                           probe<MUSTER_##type, MUSTER_##op>{address}); \
    }

#define PROBES(type) \
    PROBE(type, SUM) \
    PROBE(type, PROD) PROBE(type, MAX) PROBE(type, MIN) PROBE(type, AVG) PROBE(type, MULSUM)

static_assert(TYPE_COUNT == 12 && OP_COUNT == 6, "each needs a probe");

PROBES(INT8)
PROBES(UINT8)
PROBES(INT32)
PROBES(UINT32)
PROBES(INT64)
PROBES(UINT64)
PROBES(HALF)
PROBES(FLOAT)
PROBES(DOUBLE)
PROBES(BFLOAT16)
PROBES(F8E4M3)
PROBES(F8E5M2)
