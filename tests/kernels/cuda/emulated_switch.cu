/* The real kernels, with an emulation of the multimem instructions. */
#include "tests/kernels/cuda/emulated_switch.h"

#include "kernels/cuda/collective.cuh"
#include "tests/kernels/cuda/emulated_multimem.cuh"

static __device__ emulated_switch switch_state;

template <typename Format, reduce_kind KIND, typename Word>
struct emulated : reduction<Format, KIND> {
};

template <typename Format, reduce_kind KIND, typename Word>
struct multimem<emulated<Format, KIND, Word>> {
    static constexpr bool EXISTS = true;
    typedef Word word;

    DEVICE word *unicast_address(const char *address, int rank)
    {
        return (word *)(switch_state.arenas[rank] + ((uintptr_t)address - EMULATED_SWITCH_BASE));
    }

    static __device__ __noinline__ void load(word &value, const char *address,
                                             const reduce_args &args)
    {
        load_reduced<Format, KIND>(
            value, switch_state.ranks, [=](int rank) { return unicast_address(address, rank); },
            args);
        atomicAdd(&switch_state.reduced_bytes, sizeof value);
    }

    static __device__ __noinline__ void store(char *address, word value)
    {
        for (int rank = 0; rank < switch_state.ranks; rank++)
            __stcg(unicast_address(address, rank), value);
        atomicAdd(&switch_state.stored_bytes, sizeof value);
    }
};

/* One for each size of word. A gather does no arithmetic, so any of them can run it. */
static const void *const kernels[] = {
    (const void *)
        collective_kernel<PROTOCOL_SIMPLE, emulated<native_format<float>, REDUCE_SUM, uint4>>,
    (const void *)
        collective_kernel<PROTOCOL_SIMPLE, emulated<native_format<double>, REDUCE_SUM, uint64_t>>,
    (const void *)collective_kernel<
        PROTOCOL_SIMPLE, emulated<integer_format<uint32_t, int32_t>, REDUCE_MIN_MAX, uint32_t>>};

/* Loading a kernel on first use would wait for the kernels that wait for it. */
bool emulated_switch_set(const emulated_switch *state)
{
    cudaFuncAttributes attributes;
    for (const void *kernel : kernels)
        if (cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess)
            return false;
    return cudaMemcpyToSymbol(switch_state, state, sizeof *state) == cudaSuccess &&
           cudaDeviceSynchronize() == cudaSuccess;
}

bool emulated_switch_get(emulated_switch *state)
{
    return cudaMemcpyFromSymbol(state, switch_state, sizeof *state) == cudaSuccess;
}

bool emulated_switch_launch(const endpoint *self, const work *coll, void *stream)
{
    work_launch launch = {{*self, 1}, false, {*coll}};
    const bool min_max = coll->op == MUSTER_MIN || coll->op == MUSTER_MAX;
    void *arguments[] = {&launch};
    return cudaLaunchKernel(kernels[min_max ? 2 : coll->type == MUSTER_DOUBLE], coll->channels,
                            BLOCK_THREADS, arguments, 0, (cudaStream_t)stream) == cudaSuccess;
}
