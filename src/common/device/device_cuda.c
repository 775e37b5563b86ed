/* The device table for CUDA GPUs. */
#include <stdio.h>
#include <string.h>

#include "common/device/cuda_status.h"
#include "common/device/device.h"
#include "common/device/driver_cuda.h"

static muster_status count_gpus(int *count, muster_error *error)
{
    int driver = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0)
        return FAIL(error, MUSTER_DEVICE, "cannot load the NVIDIA driver (libcuda.so.1)");
    return cuda_status(cudaGetDeviceCount(count), "find a GPU", error);
}

static muster_status describe(int device, struct device_info *info, muster_error *error)
{
    struct cudaDeviceProp properties;
    TRY(cuda_status(cudaGetDeviceProperties(&properties, device), "describe the GPU", error));
    *info = (struct device_info){.processors = properties.multiProcessorCount};
    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, properties.name);
    snprintf(info->bus_id, sizeof info->bus_id, "%04x:%02x:%02x", properties.pciDomainID,
             (uint8_t)properties.pciBusID, (uint8_t)properties.pciDeviceID);
    memcpy(info->uuid, properties.uuid.bytes, sizeof info->uuid);
    return MUSTER_OK;
}

static int ignore_captures(void)
{
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    (void)cudaThreadExchangeStreamCaptureMode(&mode);
    return (int)mode;
}

static void heed_captures(int mode)
{
    (void)cudaThreadExchangeStreamCaptureMode(&(enum cudaStreamCaptureMode){mode});
}

static muster_status select_gpu(int device, muster_error *error)
{
    const muster_status status = cuda_status(cudaSetDevice(device), "use it", error);
    if (status != MUSTER_OK && error)
        error_format(error, "GPU %d: %s", device, error->text);
    return status;
}

static int current(void)
{
    int device = 0;
    (void)cudaGetDevice(&device);
    return device;
}

static muster_status available(uint64_t *bytes, muster_error *error)
{
    size_t free_bytes = 0;
    size_t total = 0;
    TRY(cuda_status(cudaMemGetInfo(&free_bytes, &total), "read the GPU's free memory", error));
    *bytes = free_bytes;
    return MUSTER_OK;
}

static muster_status allocate(void **memory, size_t bytes, muster_error *error)
{
    return cuda_status(cudaMalloc(memory, bytes),
                       phrase("allocate %zu bytes of GPU memory", bytes).text, error);
}

static void release(void *memory)
{
    if (memory)
        (void)cudaFree(memory);
}

static void unpin(void *memory)
{
    (void)cudaHostUnregister(memory);
}

static muster_status pin(void *memory, size_t bytes, void **on_device, muster_error *error)
{
    const unsigned flags = cudaHostRegisterPortable | cudaHostRegisterMapped;
    TRY(cuda_status(cudaHostRegister(memory, bytes, flags), "pin host memory", error));
    const muster_status status = cuda_status(cudaHostGetDevicePointer(on_device, memory, 0),
                                             "map host memory into the GPU", error);
    if (status != MUSTER_OK)
        unpin(memory);
    return status;
}

static muster_status stream_create(void **stream, muster_error *error)
{
    return cuda_status(cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking),
                       "create a stream", error);
}

static void stream_destroy(void *stream)
{
    if (stream)
        (void)cudaStreamDestroy(stream);
}

static muster_status stream_query(void *stream, bool *idle, muster_error *error)
{
    const cudaError_t result = cudaStreamQuery(stream);
    *idle = result == cudaSuccess;
    return result == cudaErrorNotReady ? MUSTER_OK
                                       : cuda_status(result, "finish work on the GPU", error);
}

static muster_status copy(void *to, const void *from, size_t bytes, void *stream,
                          muster_error *error)
{
    return cuda_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream),
                       "copy GPU memory", error);
}

static muster_status fill(void *memory, int byte, size_t bytes, void *stream, muster_error *error)
{
    return cuda_status(cudaMemsetAsync(memory, byte, bytes, stream), "fill GPU memory", error);
}

const struct device_ops device_cuda = {
    .count = count_gpus,
    .describe = describe,
    .save = cuda_driver_save_context,
    .restore = cuda_driver_restore_context,
    .ignore_captures = ignore_captures,
    .heed_captures = heed_captures,
    .select = select_gpu,
    .current = current,
    .available = available,
    .allocate = allocate,
    .release = release,
    .pin = pin,
    .unpin = unpin,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .stream_query = stream_query,
    .copy = copy,
    .fill = fill,
};
