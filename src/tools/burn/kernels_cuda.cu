/*
 * A burn's work on a GPU. No block waits for another, so this work always ends, and leaves the GPU
 * to the kernels of the links. Those wait for other ranks, so nothing may be loaded or allocated
 * once they run.
 */
#include <stdlib.h>

#include "common/device/cuda_status.h"
#include "tools/burn/cublaslt.h"
#include "tools/burn/kernels.h"

/* Every side and depth is a multiple of these. */
enum { BLOCK_THREADS = 256, WARP_THREADS = 32, ROWS_PER_THREAD = 64, LOADS_IN_FLIGHT = 4 };

/* Every thread of the block gets the sum. A kernel may call it once. */
static __device__ uint64_t block_sum(uint64_t mine)
{
    __shared__ uint64_t warp_sums[BLOCK_THREADS / WARP_THREADS];
    for (int distance = WARP_THREADS / 2; distance > 0; distance /= 2)
        mine += __shfl_down_sync(~0u, (unsigned long long)mine, distance);
    if (threadIdx.x % WARP_THREADS == 0)
        warp_sums[threadIdx.x / WARP_THREADS] = mine;
    __syncthreads();
    uint64_t sum = 0;
    for (int warp = 0; warp < BLOCK_THREADS / WARP_THREADS; warp++)
        sum += warp_sums[warp];
    return sum;
}

template <gemm_format format>
static __global__ void __launch_bounds__(BLOCK_THREADS) write_a_kernel(const struct gemm gemm)
{
    const uint32_t k = blockIdx.x * BLOCK_THREADS + threadIdx.x;
    uint64_t sum = 0;
    for (uint32_t i = 0, row = blockIdx.y * ROWS_PER_THREAD; i < ROWS_PER_THREAD; i++, row++)
        sum += gemm_weight(row) * (uint64_t)gemm_write_input(&gemm, format, GEMM_A, row, k);
    atomicAdd((unsigned long long *)&gemm.weighted_a[k], (unsigned long long)sum);
}

/* This kernel and the next two have a block for each column or row. */
template <gemm_format format>
static __global__ void __launch_bounds__(BLOCK_THREADS) write_b_kernel(const struct gemm gemm)
{
    uint64_t sum = 0;
    for (uint32_t k = threadIdx.x; k < gemm.depth; k += BLOCK_THREADS)
        sum +=
            gemm.weighted_a[k] * (uint64_t)gemm_write_input(&gemm, format, GEMM_B, blockIdx.x, k);
    sum = block_sum(sum);
    if (threadIdx.x == 0)
        gemm.checksums[blockIdx.x] = sum;
}

template <gemm_format format, typename element>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    check_kernel(const struct gemm gemm, uint32_t shift, struct check_memory *checks)
{
    constexpr uint32_t width = 16 / sizeof(element);
    struct alignas(16) vector {
        element elements[width];
    };
    const element *column = (const element *)gemm.product + (uint64_t)blockIdx.x * gemm.side;
    uint64_t sum = 0;
    bool malformed = false;
    for (uint32_t first = threadIdx.x; first < gemm.side / width;
         first += LOADS_IN_FLIGHT * BLOCK_THREADS) {
        vector loaded[LOADS_IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
            loaded[i] = ((const vector *)column)[first + i * BLOCK_THREADS];
#pragma unroll
        for (uint32_t i = 0; i < LOADS_IN_FLIGHT * width; i++) {
            const uint32_t row = (first + i / width * BLOCK_THREADS) * width + i % width;
            const element bits = loaded[i / width].elements[i % width];
            sum += gemm_weight(row) * (uint64_t)gemm_output_value(format, bits, &malformed);
        }
    }
    const bool differs = block_sum(sum) != gemm.checksums[blockIdx.x + shift];
    if (!__syncthreads_or(malformed || differs))
        return;
    const bool is_first = threadIdx.x == 0 && atomicAdd(&checks->mismatches.columns, 1) == 0;
    if (!__syncthreads_or(is_first))
        return;
    if (is_first) {
        checks->mismatches.column = blockIdx.x;
        checks->mismatches.shift = shift;
    }
    for (uint32_t row = threadIdx.x; row < gemm.side; row += BLOCK_THREADS)
        checks->found[row] = column[row];
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    recompute_kernel(const struct gemm gemm, uint32_t b_column, struct check_memory *checks)
{
    const uint64_t sum =
        block_sum((uint64_t)gemm_dot(&gemm, blockIdx.x, b_column, threadIdx.x, BLOCK_THREADS));
    if (threadIdx.x == 0)
        checks->exact[blockIdx.x] = (int64_t)sum;
}

static __device__ void check_word(const struct memory_sweep *sweep, uint64_t word, uint64_t found,
                                  struct mismatches *mismatches)
{
    const uint64_t expected = memory_pattern(sweep->pass - 1, word);
    if (found != expected && sweep->pass > 0 && atomicAdd(&mismatches->words, 1) == 0) {
        mismatches->word = word;
        mismatches->expected = expected;
        mismatches->found = found;
    }
}

enum { SWEEP_BLOCK_WORDS = 2 * LOADS_IN_FLIGHT * BLOCK_THREADS };

static __global__ void __launch_bounds__(BLOCK_THREADS)
    sweep_kernel(const struct memory_sweep sweep, struct check_memory *checks)
{
    const uint64_t first = sweep.first + (uint64_t)blockIdx.x * SWEEP_BLOCK_WORDS + 2 * threadIdx.x;
    const uint64_t end = sweep.first + sweep.count;
    ulonglong2 loaded[LOADS_IN_FLIGHT] = {};
#pragma unroll
    for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++)
        if (const uint64_t word = first + 2 * i * BLOCK_THREADS; word < end)
            loaded[i] = *(const ulonglong2 *)&sweep.words[word];
#pragma unroll
    for (uint32_t i = 0; i < LOADS_IN_FLIGHT; i++) {
        const uint64_t word = first + 2 * i * BLOCK_THREADS;
        if (word >= end)
            return;
        *(ulonglong2 *)&sweep.words[word] =
            make_ulonglong2(memory_pattern(sweep.pass, word), memory_pattern(sweep.pass, word + 1));
        check_word(&sweep, word, loaded[i].x, &checks->mismatches);
        check_word(&sweep, word + 1, loaded[i].y, &checks->mismatches);
    }
}

struct format_kernels {
    const void *write_a, *write_b, *check;
};

#define KERNELS(format, output_format, element)                                     \
    {                                                                               \
        (const void *)write_a_kernel<format>, (const void *)write_b_kernel<format>, \
            (const void *)check_kernel<output_format, element>                      \
    }

static const struct format_kernels format_kernels[GEMM_FORMATS] = {
    KERNELS(GEMM_FP64, GEMM_FP64, uint64_t), KERNELS(GEMM_FP32, GEMM_FP32, uint32_t),
    KERNELS(GEMM_TF32, GEMM_FP32, uint32_t), KERNELS(GEMM_FP16, GEMM_FP32, uint32_t),
    KERNELS(GEMM_BF16, GEMM_FP32, uint32_t), KERNELS(GEMM_FP8, GEMM_FP32, uint32_t),
    KERNELS(GEMM_INT8, GEMM_INT8, uint32_t)};

struct cuda_state {
    cudaStream_t compute, links;
    cudaEvent_t marks[2];
    int capability;
    void *workspace;
    struct cublaslt *library; /* NULL for the reason in `library_error` */
    muster_error library_error;
};

static muster_status read_capability(struct cuda_state *state, muster_error *error)
{
    int device = 0;
    cudaDeviceProp properties;
    TRY(cuda_status(cudaGetDevice(&device), "find the current GPU", error));
    TRY(cuda_status(cudaGetDeviceProperties(&properties, device), "describe the GPU", error));
    state->capability = 10 * properties.major + properties.minor;
    return MUSTER_OK;
}

static muster_status open_cuda(void **opaque, struct burn_streams *streams, muster_error *error)
{
    struct cuda_state *state = (struct cuda_state *)calloc(1, sizeof *state);
    *opaque = state;
    if (!state)
        return FAIL_MEMORY(error, "out of host memory");
    int lowest = 0, highest = 0;
    TRY(cuda_status(cudaDeviceGetStreamPriorityRange(&lowest, &highest),
                    "read the streams' priorities", error));
    TRY(cuda_status(cudaStreamCreateWithPriority(&state->compute, cudaStreamNonBlocking, lowest),
                    "create the stream of the GEMMs", error));
    TRY(cuda_status(cudaStreamCreateWithPriority(&state->links, cudaStreamNonBlocking, highest),
                    "create the stream of the links", error));
    *streams = {state->compute, state->links};
    for (cudaEvent_t &mark : state->marks)
        TRY(cuda_status(cudaEventCreate(&mark), "create an event", error));
    TRY(read_capability(state, error));

    /* This loads the only kernel that the warm-up does not launch. */
    cudaFuncAttributes attributes;
    TRY(cuda_status(cudaFuncGetAttributes(&attributes, (const void *)recompute_kernel),
                    "load the burn's kernels", error));
    TRY(cuda_status(cudaMalloc(&state->workspace, CUBLASLT_WORKSPACE_BYTES),
                    "allocate cuBLASLt's workspace", error));
    (void)cublaslt_open(&state->library, &state->library_error);
    return MUSTER_OK;
}

static void close_cuda(void *opaque)
{
    struct cuda_state *state = (struct cuda_state *)opaque;
    if (!state)
        return;
    cublaslt_close(state->library);
    (void)cudaFree(state->workspace);
    for (cudaEvent_t mark : state->marks)
        if (mark)
            (void)cudaEventDestroy(mark);
    if (state->compute)
        (void)cudaStreamDestroy(state->compute);
    if (state->links)
        (void)cudaStreamDestroy(state->links);
    free(state);
}

static int capability(void *state)
{
    return ((const struct cuda_state *)state)->capability;
}

static muster_status plan(void *opaque, const struct gemm *gemm, muster_error *error)
{
    const struct cuda_state *state = (const struct cuda_state *)opaque;
    return state->library ? cublaslt_plan(state->library, gemm, error)
                          : FAIL(error, MUSTER_UNSUPPORTED, "%s", state->library_error.text);
}

static muster_status multiply(void *opaque, const struct gemm *gemm, uint32_t shift,
                              muster_error *error)
{
    const struct cuda_state *state = (const struct cuda_state *)opaque;
    return cublaslt_multiply(state->library, gemm, shift, state->workspace, state->compute, error);
}

static muster_status launch(void *state, const void *kernel, dim3 blocks, void **arguments,
                            const char *action, muster_error *error)
{
    return cuda_status(cudaLaunchKernel(kernel, blocks, BLOCK_THREADS, arguments, 0,
                                        ((const struct cuda_state *)state)->compute),
                       action, error);
}

static muster_status prepare(void *state, const struct gemm *gemm, muster_error *error)
{
    const struct format_kernels *kernels = &format_kernels[gemm->format];
    void *arguments[] = {(void *)gemm};
    TRY(launch(state, kernels->write_a,
               dim3(gemm->depth / BLOCK_THREADS, gemm->side / ROWS_PER_THREAD), arguments,
               "launch the kernel that writes A", error));
    return launch(state, kernels->write_b, gemm->side + GEMM_SHIFTS, arguments,
                  "launch the kernel that writes B", error);
}

static muster_status check(void *state, const struct gemm *gemm, uint32_t shift,
                           struct check_memory *checks, muster_error *error)
{
    void *arguments[] = {(void *)gemm, &shift, &checks};
    return launch(state, format_kernels[gemm->format].check, gemm->side, arguments,
                  "launch the kernel that checks a product", error);
}

static muster_status recompute(void *state, const struct gemm *gemm, uint32_t b_column,
                               struct check_memory *checks, muster_error *error)
{
    void *arguments[] = {(void *)gemm, &b_column, &checks};
    return launch(state, (const void *)recompute_kernel, gemm->side, arguments,
                  "launch the kernel that recomputes a column", error);
}

static muster_status sweep_memory(void *state, const struct memory_sweep *sweep,
                                  struct check_memory *checks, muster_error *error)
{
    void *arguments[] = {(void *)sweep, &checks};
    return launch(state, (const void *)sweep_kernel,
                  (unsigned)size_divide_up(sweep->count, SWEEP_BLOCK_WORDS), arguments,
                  "launch the kernel that sweeps the memory", error);
}

static muster_status set_mark(void *opaque, int mark, muster_error *error)
{
    const struct cuda_state *state = (const struct cuda_state *)opaque;
    return cuda_status(cudaEventRecord(state->marks[mark], state->compute), "record an event",
                       error);
}

static muster_status elapsed(void *opaque, double *seconds, muster_error *error)
{
    const struct cuda_state *state = (const struct cuda_state *)opaque;
    float ms = 0;
    TRY(cuda_status(cudaEventElapsedTime(&ms, state->marks[0], state->marks[1]),
                    "read the time between two events", error));
    *seconds = ms / 1e3;
    return MUSTER_OK;
}

const struct burn_kernels burn_kernels_cuda = {
    open_cuda, close_cuda, capability,   plan,     prepare, multiply,
    check,     recompute,  sweep_memory, set_mark, elapsed,
};
