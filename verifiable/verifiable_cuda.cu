/*
 * Filling and checking GPU memory.
 *
 * These kernels may start while other ranks' kernels wait on the same GPU, for this rank. Anything
 * that synchronised the device would deadlock them, so open does all the loading and allocating,
 * and the kernels need no stack, no shared memory and no other block.
 */
#include <stdlib.h>

#include "common/device/cuda_status.h"
#include "verifiable/vectors.h"

enum { BLOCK_THREADS = 256, MAX_BLOCKS = 4096, PIECE_BITS = 16, PIECES = 64 / PIECE_BITS };

/*
 * The verdicts of all threads, merged without a lock. A value is cut into pieces, each with its
 * element's index above it, so that the minimum of every piece comes from the first wrong element.
 */
struct merged_verdict {
    unsigned long long wrong;
    unsigned long long expected[PIECES];
    unsigned long long found[PIECES];
};

static_assert(VERIFIABLE_MAX_COUNT <= UINT64_MAX >> PIECE_BITS, "an index must fit above a piece");

struct cuda_scratch {
    struct merged_verdict *merged;  /* in device memory */
    struct wrong_elements *verdict; /* pinned host memory, at the same address on the GPU */
};

static __device__ uint64_t first_vector(void)
{
    return blockIdx.x * BLOCK_THREADS + threadIdx.x;
}

static __device__ uint64_t vector_stride(void)
{
    return gridDim.x * BLOCK_THREADS;
}

template <unsigned size>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    write_kernel(const struct generator generator, uint8_t *memory, uint64_t flip)
{
    for (uint64_t vector = first_vector(); vector < generator.vectors; vector += vector_stride())
        vector_write(&generator, size, memory, vector, flip);
}

static __device__ void merge_pieces(unsigned long long *pieces, uint64_t index, uint64_t value)
{
    for (int i = 0; i < PIECES; i++)
        atomicMin(&pieces[i], index << PIECE_BITS | (uint16_t)(value >> (i * PIECE_BITS)));
}

static __device__ uint64_t join_pieces(const unsigned long long *pieces)
{
    uint64_t value = 0;
    for (int i = 0; i < PIECES; i++)
        value |= (uint64_t)(uint16_t)pieces[i] << (i * PIECE_BITS);
    return value;
}

template <unsigned size>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    check_kernel(const struct generator generator, const uint8_t *memory,
                 struct merged_verdict *merged)
{
    struct wrong_elements verdict = {};
    for (uint64_t vector = first_vector(); vector < generator.vectors; vector += vector_stride())
        vector_check(&generator, size, memory, vector, &verdict);
    if (verdict.wrong == 0)
        return;
    atomicAdd(&merged->wrong, (unsigned long long)verdict.wrong);
    merge_pieces(merged->expected, verdict.index, verdict.expected);
    merge_pieces(merged->found, verdict.index, verdict.found);
}

static __global__ void reset_kernel(struct merged_verdict *merged)
{
    merged->wrong = 0;
    for (int i = 0; i < PIECES; i++)
        merged->expected[i] = merged->found[i] = UINT64_MAX;
}

static __global__ void publish_kernel(const struct merged_verdict *merged,
                                      struct wrong_elements *published)
{
    struct wrong_elements verdict = {};
    if (merged->wrong > 0)
        verdict = {merged->wrong, merged->found[0] >> PIECE_BITS, join_pieces(merged->expected),
                   join_pieces(merged->found)};
    *published = verdict;
}

/* Both are indexed by the logarithm of the element's size. */
static const void *const write_kernels[] = {
    (const void *)write_kernel<1>, (const void *)write_kernel<2>, (const void *)write_kernel<4>,
    (const void *)write_kernel<8>};
static const void *const check_kernels[] = {
    (const void *)check_kernel<1>, (const void *)check_kernel<2>, (const void *)check_kernel<4>,
    (const void *)check_kernel<8>};

/* Asking for a kernel's attributes loads it, which its first launch would otherwise do. */
static muster_status load(const void *kernel, muster_error *error)
{
    cudaFuncAttributes attributes;
    return cuda_status(cudaFuncGetAttributes(&attributes, kernel), "load the verification kernels",
                       error);
}

static muster_status prepare_scratch(struct cuda_scratch *scratch, muster_error *error)
{
    for (size_t i = 0; i < COUNT_OF(write_kernels); i++) {
        TRY(load(write_kernels[i], error));
        TRY(load(check_kernels[i], error));
    }
    TRY(load((const void *)reset_kernel, error));
    TRY(load((const void *)publish_kernel, error));
    TRY(cuda_status(cudaMalloc(&scratch->merged, sizeof(struct merged_verdict)),
                    "allocate GPU memory for verification", error));
    TRY(cuda_status(
        cudaHostAlloc(&scratch->verdict, sizeof(struct wrong_elements), cudaHostAllocMapped),
        "allocate pinned memory for verification", error));
    *scratch->verdict = {};
    return MUSTER_OK;
}

static void cuda_close(void *opaque)
{
    struct cuda_scratch *scratch = (struct cuda_scratch *)opaque;
    if (!scratch)
        return;
    if (scratch->merged)
        (void)cudaFree(scratch->merged);
    if (scratch->verdict)
        (void)cudaFreeHost(scratch->verdict);
    free(scratch);
}

static muster_status cuda_open(void **opaque, muster_error *error)
{
    *opaque = calloc(1, sizeof(struct cuda_scratch));
    if (!*opaque)
        return FAIL_MEMORY(error, "no memory for a verdict");
    const muster_status status = prepare_scratch((struct cuda_scratch *)*opaque, error);
    if (status != MUSTER_OK) {
        cuda_close(*opaque);
        *opaque = NULL;
    }
    return status;
}

static muster_status launch(const void *kernel, unsigned blocks, unsigned threads, void **arguments,
                            void *stream, muster_error *error)
{
    return cuda_status(
        cudaLaunchKernel(kernel, blocks, threads, arguments, 0, (cudaStream_t)stream),
        "launch a verification kernel", error);
}

static muster_status launch_over(const struct generator *generator, const void *const *kernels,
                                 void **arguments, void *stream, muster_error *error)
{
    if (generator->vectors == 0)
        return MUSTER_OK;
    const uint64_t blocks = size_min(size_divide_up(generator->vectors, BLOCK_THREADS), MAX_BLOCKS);
    return launch(kernels[highest_bit(4, generator->size)], (unsigned)blocks, BLOCK_THREADS,
                  arguments, stream, error);
}

template <uint64_t flip>
static muster_status cuda_write(void *memory, const struct span *span, void *stream,
                                muster_error *error)
{
    struct generator generator;
    TRY(generator_prepare(&generator, memory, span, error));
    uint64_t flipped = flip;
    void *arguments[] = {&generator, &memory, &flipped};
    return launch_over(&generator, write_kernels, arguments, stream, error);
}

static muster_status cuda_check(void *opaque, const void *memory, const struct span *span,
                                void *stream, muster_error *error)
{
    struct cuda_scratch *scratch = (struct cuda_scratch *)opaque;
    struct generator generator;
    TRY(generator_prepare(&generator, memory, span, error));
    void *reset[] = {&scratch->merged};
    void *check[] = {&generator, &memory, &scratch->merged};
    void *publish[] = {&scratch->merged, &scratch->verdict};
    TRY(launch((const void *)reset_kernel, 1, 1, reset, stream, error));
    TRY(launch_over(&generator, check_kernels, check, stream, error));
    return launch((const void *)publish_kernel, 1, 1, publish, stream, error);
}

static struct wrong_elements cuda_verdict(void *opaque)
{
    return *((const struct cuda_scratch *)opaque)->verdict;
}

const struct verifiable_ops verifiable_cuda = {
    cuda_open,  cuda_close,   cuda_write<FLIP_NONE>, cuda_write<FLIP_TO_POISON>,
    cuda_check, cuda_verdict,
};
