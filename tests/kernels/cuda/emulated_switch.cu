/* The real kernels with a stand-in for the multimem instructions. */
#include "tests/kernels/cuda/emulated_switch.h"

#include "kernels/cuda/collective.cuh"

static __device__ emulated_switch fabric;

template <typename Format, fold FOLD, typename Word>
struct emulated : reduction<Format, FOLD> {
};

template <typename Format, fold FOLD, typename Word>
struct multimem<emulated<Format, FOLD, Word>> {
    static constexpr bool EXISTS = true;
    typedef Word word;
    typedef reduction<Format, FOLD> arithmetic;

    DEVICE word *behind(const char *address, int rank)
    {
        return (word *)(fabric.arenas[rank] + ((uintptr_t)address - EMULATED_SWITCH_BASE));
    }

    static __device__ __noinline__ void load(word &value, const char *address, const variant &how)
    {
        enum { PACKS = (sizeof value + PACK - 1) / PACK };
        uint64_t packs[PACKS] = {};
        typename arithmetic::accumulator totals[PACKS] = {};
        for (int rank = 0; rank < fabric.ranks; rank++) {
            value = __ldcs(behind(address, rank));
            memcpy(packs, &value, sizeof value);
            for (int i = 0; i < PACKS; i++) {
                if (rank == 0)
                    totals[i] = arithmetic::start(packs[i], how);
                else
                    arithmetic::include(totals[i], packs[i], rank, how);
            }
        }
        for (int i = 0; i < PACKS; i++)
            packs[i] = Format::encode(totals[i]);
        memcpy(&value, packs, sizeof value);
        atomicAdd(&fabric.reduced_bytes, sizeof value);
    }

    static __device__ __noinline__ void store(char *address, word value)
    {
        for (int rank = 0; rank < fabric.ranks; rank++)
            __stcg(behind(address, rank), value);
        atomicAdd(&fabric.stored_bytes, sizeof value);
    }
};

/* One for each size of word. A gather does no arithmetic, so any of them can run it. */
static const void *const kernels[] = {
    (const void *)run_works<PROTOCOL_SIMPLE, emulated<native_format<float>, FOLD_SUM, uint4>>,
    (const void *)run_works<PROTOCOL_SIMPLE, emulated<native_format<double>, FOLD_SUM, uint64_t>>,
    (const void *)run_works<PROTOCOL_SIMPLE,
                            emulated<integer_format<uint32_t, int32_t>, FOLD_EXTREME, uint32_t>>};

/* Loading a kernel on first use would wait for those that wait for it. */
bool emulated_switch_set(const emulated_switch *state)
{
    cudaFuncAttributes attributes;
    for (const void *kernel : kernels)
        if (cudaFuncGetAttributes(&attributes, kernel) != cudaSuccess)
            return false;
    return cudaMemcpyToSymbol(fabric, state, sizeof *state) == cudaSuccess &&
           cudaDeviceSynchronize() == cudaSuccess;
}

bool emulated_switch_get(emulated_switch *state)
{
    return cudaMemcpyFromSymbol(state, fabric, sizeof *state) == cudaSuccess;
}

bool emulated_switch_launch(const endpoint *self, const work *job, void *stream)
{
    work_launch launch = {{*self, 1}, {*job}};
    work_for_launch(&launch.works[0], true);
    const bool extreme = job->op == MUSTER_MIN || job->op == MUSTER_MAX;
    void *arguments[] = {&launch};
    return cudaLaunchKernel(kernels[extreme ? 2 : job->type == MUSTER_DOUBLE], job->channels,
                            BLOCK_THREADS, arguments, 0, (cudaStream_t)stream) == cudaSuccess;
}
