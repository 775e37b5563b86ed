/* The CUDA executor: one launch for each short list of works, and one for the p2p ops. */
#include <stdlib.h>
#include <string.h>

#include "common/device/cuda_status.h"
#include "common/device/driver_cuda.h"
#include "common/types.h"
#include "kernels/cuda/timestamp_copy.h"

enum { MAX_STATIC_SHARED_BYTES = 48 * KIB }; /* CUDA's limit for any kernel */

struct cuda_executor {
    struct executor base;
    bool from_sm90;      /* the kernels have programmatic dependent launch and bulk loads */
    uint32_t ring_bytes; /* for bulk loads; 0 if this GPU runs without them */
    struct timestamp_copy timestamp_copy;
    struct cuda_driver driver;
    const void *last_kernel;
    CUfunction last_function; /* that kernel, as the driver knows it */
};

static const void *kernel_for_work(const struct work *work)
{
    if (work->protocol == PROTOCOL_LL128)
        return kernel_for_ll128(work->type, work->op);
    return work->protocol == PROTOCOL_LL ? kernel_for_ll(work->type, work->op)
                                         : kernel_for_simple(work->type, work->op);
}

static muster_status load_kernel(struct cuda_executor *executor, const void *kernel,
                                 muster_error *error)
{
    struct cudaFuncAttributes attributes;
    TRY(cuda_status(cudaFuncGetAttributes(&attributes, kernel),
                    "load Muster's kernels (is this GPU in NVCC_GENCODE?)", error));
    executor->from_sm90 = executor->base.can_multicast = attributes.ptxVersion >= 90;
    return MUSTER_OK;
}

/* Some newer GPUs, such as sm_120, have too little shared memory for the ring. */
static muster_status choose_ring_bytes(struct cuda_executor *executor, muster_error *error)
{
    int device = 0, available = 0;
    TRY(cuda_status(cudaGetDevice(&device), "find the current GPU", error));
    TRY(cuda_status(
        cudaDeviceGetAttribute(&available, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
        "read the size of the GPU's shared memory", error));
    const bool fits = available >= MAX_STATIC_SHARED_BYTES + BULK_RING_BYTES;
    executor->ring_bytes = executor->from_sm90 && fits ? BULK_RING_BYTES : 0;
    return MUSTER_OK;
}

static muster_status load_simple_kernel(struct cuda_executor *executor, const void *kernel,
                                        muster_error *error)
{
    TRY(load_kernel(executor, kernel, error));
    if (executor->ring_bytes == 0)
        return MUSTER_OK;
    return cuda_status(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, BULK_RING_BYTES),
        "give a kernel its shared memory", error);
}

/* Loading a kernel on first use would wait for running kernels, which may be waiting for it. */
static muster_status load_kernels(struct cuda_executor *executor, muster_error *error)
{
    TRY(load_kernel(executor, kernel_for_corruption(), error));
    TRY(choose_ring_bytes(executor, error));
    for (int type = 0; type < TYPE_COUNT; type++) {
        for (int op = 0; op < OP_COUNT; op++) {
            TRY(load_kernel(executor, kernel_for_one_shot(type, op), error));
            TRY(load_kernel(executor, kernel_for_two_shot(type, op), error));
            TRY(load_kernel(executor, kernel_for_ll(type, op), error));
            TRY(load_kernel(executor, kernel_for_ll128(type, op), error));
            TRY(load_simple_kernel(executor, kernel_for_simple(type, op), error));
        }
    }
    TRY(load_kernel(executor, kernel_for_delay(), error));
    TRY(load_kernel(executor, kernel_for_timestamp_copy(), error));
    TRY(load_kernel(executor, kernel_for_p2p_warps(), error));
    TRY(load_kernel(executor, kernel_for_p2p_blocks(FEW_P2P_OPS), error));
    return load_kernel(executor, kernel_for_p2p_blocks(P2P_OPS_PER_LAUNCH), error);
}

static void close_executor(struct executor *executor)
{
    timestamp_copy_close(&((struct cuda_executor *)executor)->timestamp_copy);
    if (executor->exec_status)
        (void)cudaFreeHost(executor->exec_status);
    free(executor);
}

static muster_status allocate_status(struct executor *executor, muster_error *error)
{
    TRY(cuda_status(cudaHostAlloc((void **)&executor->exec_status, sizeof(struct executor_status),
                                  cudaHostAllocMapped),
                    "allocate pinned host memory", error));
    memset(executor->exec_status, 0, sizeof(struct executor_status));
    return cuda_status(cudaHostGetDevicePointer((void **)&executor->endpoint.exec_status,
                                                executor->exec_status, 0),
                       "map pinned host memory", error);
}

static muster_status open_executor(struct executor **opened, muster_error *error)
{
    struct cuda_executor *executor = calloc(1, sizeof *executor);
    if (!executor)
        return FAIL_MEMORY(error, "out of memory");
    muster_status status = cuda_driver_open(&executor->driver, error);
    if (status == MUSTER_OK)
        status = load_kernels(executor, error);
    if (status == MUSTER_OK)
        status = allocate_status(&executor->base, error);
    if (status != MUSTER_OK) {
        close_executor(&executor->base);
        return status;
    }
    *opened = &executor->base;
    return MUSTER_OK;
}

struct launch_shape {
    uint32_t blocks;
    uint32_t threads;
    uint32_t shared_bytes;
};

/*
 * `head` is the start of the kernel's parameters. The launch takes most of a small operation's
 * time, and a fifteenth less through the driver than through the runtime.
 */
static muster_status launch(struct cuda_executor *executor, const void *kernel,
                            struct launch_shape shape, struct launch_head *head, void *stream,
                            muster_error *error)
{
    head->self = executor->base.endpoint;
    if (kernel != executor->last_kernel) {
        CUfunction function = NULL;
        TRY(cuda_status(cudaGetFuncBySymbol(&function, kernel), "find a kernel", error));
        executor->last_kernel = kernel;
        executor->last_function = function;
    }

    CUlaunchAttribute overlap = {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    const CUlaunchConfig config = {.gridDimX = shape.blocks,
                                   .gridDimY = 1,
                                   .gridDimZ = 1,
                                   .blockDimX = shape.threads,
                                   .blockDimY = 1,
                                   .blockDimZ = 1,
                                   .sharedMemBytes = shape.shared_bytes,
                                   .hStream = stream,
                                   .attrs = &overlap,
                                   .numAttrs = executor->from_sm90};
    void *arguments[] = {head};
    const CUresult result =
        executor->driver.cuLaunchKernelEx(&config, executor->last_function, arguments, NULL);
    return cuda_driver_status(&executor->driver, result, "launch a kernel", error);
}

/* As in the plan, a channel whose slice would start beyond the chunk uses no slot. */
static uint64_t slice_count(const struct sliced_plan *sliced)
{
    return size_divide_up(sliced->chunk_bytes, sliced->slice_bytes);
}

static bool has_one_slice_each(const struct work *work)
{
    return slice_count(&work->sliced) <= work->channels;
}

/* The one-shot kernel needs chunks of equal size, and exactly one slice for each block. */
static bool suits_one_shot(const struct work *work)
{
    const struct sliced_plan *sliced = &work->sliced;
    const uint32_t chunks = sliced->plan.chunks;
    return has_one_slice_each(work) &&
           (chunks == 1 ? (slice_count(sliced) - 1) * sliced->slice_bytes < work->bytes
                        : chunks * sliced->chunk_bytes == work->bytes);
}

/* NULL if the work needs the general kernel. */
static const void *fixed_shape_kernel(const struct work *work)
{
    const struct plan *plan = &work->sliced.plan;
    if (work->protocol != PROTOCOL_LL || !plan_has_fixed_shape(plan) ||
        work->sliced.slice_bytes > FIXED_SHAPE_SLICE_BYTES || work->bytes > INT32_MAX)
        return NULL;
    if (plan->shape.result_to_all)
        return kernel_for_two_shot(work->type, work->op);
    return suits_one_shot(work) ? kernel_for_one_shot(work->type, work->op) : NULL;
}

static muster_status launch_fixed_shape(struct cuda_executor *executor, const void *kernel,
                                        const struct work *work, void *stream, muster_error *error)
{
    const struct sliced_plan *sliced = &work->sliced;
    struct fixed_shape_launch parameters = {.input = work->input,
                                            .output = work->output,
                                            .scalar = work->scalar,
                                            .number = work->number,
                                            .signature = work->signature,
                                            .bytes = work->bytes,
                                            .chunk_bytes =
                                                size_min(sliced->chunk_bytes, work->bytes),
                                            .slice_bytes = sliced->slice_bytes,
                                            .shape = sliced->plan.shape,
                                            .operation = work->operation,
                                            .type = work->type,
                                            .op = work->op,
                                            .scalar_is_address = work->scalar_is_address};
    const struct launch_shape shape = {size_min(slice_count(sliced), work->channels),
                                       size_round_up(sliced->slice_bytes / PACK, WARP) + WARP, 0};
    return launch(executor, kernel, shape, &parameters.head, stream, error);
}

static bool is_small_zero_copy(const struct work *work)
{
    const struct sliced_plan *sliced = &work->sliced;
    return sliced->plan.zero_copy && plan_has_fixed_shape(&sliced->plan) &&
           work->op != MUSTER_MULSUM && work->input_peer_offsets && work->output_peer_offsets &&
           sliced->idle_channels == 0 && has_one_slice_each(work) &&
           sliced->slice_bytes <= SMALL_ZERO_COPY_SLICE_BYTES &&
           (sliced->chunk_bytes | work->bytes) % VECTOR == 0;
}

/* The ring takes its room from the L1 cache, which the loads of swaps need. */
static uint32_t ring_bytes_for(const struct cuda_executor *executor, const struct work *work)
{
    return work->bulk_loads && !work_swaps(work, &work->sliced.plan) ? executor->ring_bytes : 0;
}

static muster_status launch_works(struct cuda_executor *executor,
                                  const struct executor_batch *batch, muster_error *error)
{
    if (batch->work_count == 0)
        return MUSTER_OK;
    const struct work *const end = batch->works + batch->work_count;
    for (const struct work *next = batch->works; next < end;) {
        const void *kernel = fixed_shape_kernel(next);
        if (kernel) {
            TRY(launch_fixed_shape(executor, kernel, next++, batch->stream, error));
            continue;
        }
        kernel = kernel_for_work(next);
        struct work_launch list = {.small_zero_copy = is_small_zero_copy(next)};
        struct launch_shape shape = {0, BLOCK_THREADS, ring_bytes_for(executor, next)};
        do {
            shape.blocks = size_max(shape.blocks, next->channels);
            list.works[list.head.count++] = *next++;
        } while (next < end && list.head.count < WORKS_PER_LAUNCH && !list.small_zero_copy &&
                 kernel_for_work(next) == kernel &&
                 ring_bytes_for(executor, next) == shape.shared_bytes);
        TRY(launch(executor, kernel, shape, &list.head, batch->stream, error));
    }
    return MUSTER_OK;
}

static bool fits_warp_group(const struct p2p_op *op, uint32_t warps)
{
    const uint64_t max_bytes =
        op->protocol == PROTOCOL_LL ? op->slice_bytes : warps * GROUP_BYTES_PER_WARP;
    return op->after == 0 && !op->in_place && op->bytes <= op->channels * max_bytes;
}

static muster_status launch_list(struct cuda_executor *executor, struct p2p_op_launch *list,
                                 void *stream, muster_error *error)
{
    const uint32_t count = list->head.count;
    const uint32_t group_warps = BLOCK_THREADS / WARP / count;
    uint32_t blocks = 0;
    uint32_t longest = 0;
    bool fits_warp_groups = count <= MAX_WARP_GROUPS;
    for (const struct p2p_op *op = list->p2p_ops; op < list->p2p_ops + count; op++) {
        blocks = size_max(blocks, op->first_block + op->channels);
        longest = size_max(longest, op->slice_bytes);
        fits_warp_groups &= fits_warp_group(op, group_warps);
    }
    if (!fits_warp_groups)
        return launch(executor, kernel_for_p2p_blocks(count),
                      (struct launch_shape){blocks, BLOCK_THREADS, 0}, &list->head, stream, error);
    const uint32_t warps = size_min(size_divide_up(longest, (uint64_t)WARP * PACK), group_warps);
    return launch(executor, kernel_for_p2p_warps(),
                  (struct launch_shape){blocks, count * warps * WARP, 0}, &list->head, stream,
                  error);
}

static muster_status launch_p2p_ops(struct cuda_executor *executor,
                                    const struct executor_batch *batch, muster_error *error)
{
    for (size_t first = 0, count = 0; first < batch->p2p_count; first += count) {
        struct p2p_op_launch list = {0}; /* the unused entries are parameters too */
        const struct p2p_op *from = &batch->p2p_ops[first];
        count = size_min(batch->p2p_count - first, P2P_OPS_PER_LAUNCH);
        if (first + count < batch->p2p_count && from[count - 1].kind == P2P_OP_SEND &&
            from[count].kind == P2P_OP_RECEIVE)
            count--;
        for (size_t i = 0; i < count; i++) {
            list.p2p_ops[i] = from[i];
            list.p2p_ops[i].after = from[i].after > first ? from[i].after - first : 0;
        }
        list.head.count = count;
        list.number = batch->p2p_number;
        list.signature = first == 0 ? batch->signature : 0;
        TRY(launch_list(executor, &list, batch->stream, error));
    }
    return MUSTER_OK;
}

static muster_status submit(struct executor *executor, const struct executor_batch *batch,
                            muster_error *error)
{
    TRY(launch_works((struct cuda_executor *)executor, batch, error));
    return launch_p2p_ops((struct cuda_executor *)executor, batch, error);
}

static enum executor_progress advance(struct executor *executor)
{
    (void)executor;
    return PROGRESS_DONE;
}

static void drain(struct executor *executor)
{
    (void)executor;
    (void)cudaDeviceSynchronize();
}

static muster_status corrupt(char *byte, void *stream, muster_error *error)
{
    void *arguments[] = {&byte};
    const dim3 one = {1, 1, 1};
    return cuda_status(cudaLaunchKernel(kernel_for_corruption(), one, one, arguments, 0, stream),
                       "launch a kernel", error);
}

static muster_status delay(struct executor *executor, uint64_t ns, void *stream,
                           muster_error *error)
{
    struct delay_launch parameters = {.ns = ns};
    return launch((struct cuda_executor *)executor, kernel_for_delay(),
                  (struct launch_shape){1, 1, 0}, &parameters.head, stream, error);
}

static muster_status enable_timestamps(struct executor *executor, struct timestamp *record,
                                       void *stream, muster_error *error)
{
    struct timestamp_copy *timestamp_copy = &((struct cuda_executor *)executor)->timestamp_copy;
    TRY(timestamp_copy_open(timestamp_copy, record, stream, error));
    executor->endpoint.timestamps = timestamp_copy->timestamps;
    return MUSTER_OK;
}

static bool fetch_timestamps(struct executor *executor, void *stream, uint64_t deadline)
{
    return timestamp_copy_fetch(&((struct cuda_executor *)executor)->timestamp_copy, stream,
                                deadline);
}

static bool is_capturing(void *stream)
{
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    return stream && cudaStreamIsCapturing(stream, &status) == cudaSuccess &&
           status != cudaStreamCaptureStatusNone;
}

const struct executor_ops executor_cuda = {
    .works_per_turn = 64,
    .keeps_last_credit = true,
    .open = open_executor,
    .close = close_executor,
    .submit = submit,
    .advance = advance,
    .drain = drain,
    .corrupt = corrupt,
    .delay = delay,
    .enable_timestamps = enable_timestamps,
    .fetch_timestamps = fetch_timestamps,
    .is_capturing = is_capturing,
};
