/* Streams, events, graphs and kernels belong to one virtual GPU, and work only there. */
#include <stdlib.h>

#include "tests/virtual_server/cuda/shim.h"

enum { MAX_STREAMS = 256 };

/* A stream, an event or a graph. */
struct object {
    struct object *next;
    void *real;
    int gpu;
    bool is_stream;
};

static struct object *objects;

/* `real` is read only if the call that was to create it has succeeded. */
static cudaError_t adopt(cudaError_t result, void *const *real, bool is_stream)
{
    if (result)
        return result;
    struct object *object = shim_allocate(sizeof *object);
    pthread_mutex_lock(&shim_lock);
    *object = (struct object){objects, *real, current_gpu(), is_stream};
    objects = object;
    pthread_mutex_unlock(&shim_lock);
    return cudaSuccess;
}

/* The default streams belong to the current GPU. */
static int owner_of(const void *real, bool forget)
{
    int gpu = current_gpu();
    pthread_mutex_lock(&shim_lock);
    struct object **link = &objects;
    while (*link && (*link)->real != real)
        link = &(*link)->next;
    struct object *found = *link;
    if (found)
        gpu = found->gpu;
    if (found && forget) {
        *link = found->next;
        free(found);
    }
    pthread_mutex_unlock(&shim_lock);
    return gpu;
}

static int check_stream(const char *what, int gpu, const void *stream)
{
    const int owner = owner_of(stream, false);
    return owner == gpu ? 0
                        : refuse(cudaErrorInvalidResourceHandle,
                                 "%s of GPU %d on a stream of GPU %d", what, gpu, owner);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority)
{
    return adopt(REAL(cudaStreamCreateWithPriority)(stream, flags, priority), (void **)stream,
                 true);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    owner_of(stream, true);
    return REAL(cudaStreamDestroy)(stream);
}

/* The real function would also wait for the kernels of the other virtual GPUs. */
cudaError_t cudaDeviceSynchronize(void)
{
    cudaStream_t streams[MAX_STREAMS] = {cudaStreamLegacy};
    int count = 1;
    pthread_mutex_lock(&shim_lock);
    for (const struct object *object = objects; object; object = object->next)
        if (object->is_stream && object->gpu == current_gpu() && count++ < MAX_STREAMS)
            streams[count - 1] = object->real;
    pthread_mutex_unlock(&shim_lock);
    if (count > MAX_STREAMS)
        return refuse(cudaErrorNotSupported, "to wait for more than %d streams", MAX_STREAMS);
    cudaError_t result = cudaSuccess;
    while (!result && count > 0)
        result = cudaStreamSynchronize(streams[--count]);
    return result;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    return adopt(REAL(cudaEventCreateWithFlags)(event, flags), (void **)event, false);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    owner_of(event, true);
    return REAL(cudaEventDestroy)(event);
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags)
{
    const cudaError_t result = check_stream("an event", owner_of(event, false), stream);
    return result ? result : REAL(cudaEventRecordWithFlags)(event, stream, flags);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *built, cudaGraph_t graph,
                                          unsigned long long flags)
{
    return adopt(REAL(cudaGraphInstantiateWithFlags)(built, graph, flags), (void **)built, false);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t built)
{
    owner_of(built, true);
    return REAL(cudaGraphExecDestroy)(built);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t built, cudaStream_t stream)
{
    const cudaError_t result = check_stream("a graph", owner_of(built, false), stream);
    return result ? result : REAL(cudaGraphLaunch)(built, stream);
}

/* A function belongs to the GPU that was current when it was found. Its low bits hold that GPU. */
cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *kernel)
{
    const cudaError_t result = REAL(cudaGetFuncBySymbol)(function, kernel);
    if (!result)
        *function = (cudaFunction_t)((char *)*function + current_gpu());
    return result;
}

static int check_launch(CUfunction real, void **parameters, const void *stream)
{
    int result = check_stream("a kernel", current_gpu(), stream);
    size_t offset = 0;
    size_t bytes = 0;
    for (size_t i = 0; !result && !REAL(cuFuncGetParamInfo)(real, i, &offset, &bytes); i++)
        result = check_addresses(parameters[i], bytes);
    return result;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 blocks, dim3 threads, void **parameters,
                             size_t shared_bytes, cudaStream_t stream)
{
    cudaFunction_t real = NULL;
    cudaError_t result = REAL(cudaGetFuncBySymbol)(&real, kernel);
    if (result || (result = check_launch(real, parameters, stream)))
        return result;
    return REAL(cudaLaunchKernel)(kernel, blocks, threads, parameters, shared_bytes, stream);
}

/* Dependent launch is turned off: a kernel that starts early could take another GPU's SMs. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra)
{
    const int gpu = (int)((uintptr_t)function % VIRTUAL_MAX_GPUS);
    CUfunction real = (CUfunction)((char *)function - gpu);
    if (gpu != current_gpu())
        return refuse(CUDA_ERROR_INVALID_HANDLE, "a function of GPU %d while GPU %d is current",
                      gpu, current_gpu());
    CUlaunchConfig plain = *config;
    plain.numAttrs = 0;
    const CUresult result = check_launch(real, parameters, config->hStream);
    return result ? result : REAL(cuLaunchKernelEx)(&plain, real, parameters, extra);
}
