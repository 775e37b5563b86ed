/*
 * Breaks CUDA's rules on purpose. Each mode exits 0 only if the virtual server refuses the wrong
 * call, and then accepts the right one. It needs a profile in which GPUs 0 and 1 have peer access.
 */
#include <cuda.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/check.h"

static __global__ void store(int *address)
{
    *address = 1;
}

static __global__ void store_through(int **table)
{
    **table = 1;
}

static cudaError_t launch(const void *kernel, void *address, cudaStream_t stream)
{
    void *parameters[] = {&address};
    const cudaError_t result = cudaLaunchKernel(kernel, 1, 1, parameters, 0, stream);
    return result ? result : cudaStreamSynchronize(stream);
}

/* One of each for GPUs 0 and 1. */
static cudaStream_t streams[2];
static int *memory[2];

static void grant(CUdeviceptr address, size_t bytes, int gpu)
{
    const CUmemAccessDesc rights = {{CU_MEM_LOCATION_TYPE_DEVICE, gpu},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(cuMemSetAccess(address, bytes, &rights, 1) == CUDA_SUCCESS);
}

enum { MAPPED_BYTES = 2 << 20 };

/* Memory of GPU 1, which only GPU 1 may access. */
static CUdeviceptr map_on_gpu_1()
{
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, 1};
    CUmemGenericAllocationHandle handle = 0;
    CUdeviceptr address = 0;
    CHECK(cuMemCreate(&handle, MAPPED_BYTES, &properties, 0) == CUDA_SUCCESS);
    CHECK(cuMemAddressReserve(&address, MAPPED_BYTES, 0, 0, 0) == CUDA_SUCCESS);
    CHECK(cuMemMap(address, MAPPED_BYTES, 0, handle, 0) == CUDA_SUCCESS);
    grant(address, MAPPED_BYTES, 1);
    return address;
}

static void stream_of_another_gpu()
{
    CHECK(launch((void *)store, memory[0], streams[1]) == cudaErrorInvalidResourceHandle);
    CHECK(launch((void *)store, memory[0], streams[0]) == cudaSuccess);
}

static void function_of_another_gpu()
{
    cudaFunction_t function = nullptr;
    CHECK(cudaGetFuncBySymbol(&function, (void *)store) == cudaSuccess);
    for (int gpu = 1; gpu >= 0; gpu--) {
        const CUlaunchConfig config = {1, 1, 1, 1, 1, 1, 0, streams[gpu], nullptr, 0};
        void *parameters[] = {&memory[gpu]};
        CHECK(cudaSetDevice(gpu) == cudaSuccess);
        CHECK(cuLaunchKernelEx(&config, function, parameters, nullptr) ==
              (gpu ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS));
    }
}

static void event_of_another_gpu()
{
    cudaEvent_t event = nullptr;
    CHECK(cudaEventCreate(&event) == cudaSuccess);
    CHECK(cudaEventRecord(event, streams[1]) == cudaErrorInvalidResourceHandle);
    CHECK(cudaEventRecord(event, streams[0]) == cudaSuccess);
}

static void no_peer_access()
{
    CHECK(launch((void *)store, memory[1], streams[0]) == cudaErrorIllegalAddress);
    CHECK(cudaDeviceEnablePeerAccess(1, 0) == cudaSuccess);
    CHECK(launch((void *)store, memory[1], streams[0]) == cudaSuccess);
}

/* Peer access does not cover mapped memory. */
static void no_grant()
{
    const CUdeviceptr address = map_on_gpu_1();
    CHECK(cudaDeviceEnablePeerAccess(1, 0) == cudaSuccess);
    CHECK(launch((void *)store, (void *)address, streams[0]) == cudaErrorIllegalAddress);
    grant(address, MAPPED_BYTES, 0);
    CHECK(launch((void *)store, (void *)address, streams[0]) == cudaSuccess);
}

static void no_grant_in_a_table()
{
    const CUdeviceptr address = map_on_gpu_1();
    CHECK(cudaMemcpyAsync(memory[0], &address, sizeof address, cudaMemcpyDefault, streams[0]) ==
          cudaSuccess);
    CHECK(launch((void *)store_through, memory[0], streams[0]) == cudaErrorIllegalAddress);
    grant(address, MAPPED_BYTES, 0);
    CHECK(launch((void *)store_through, memory[0], streams[0]) == cudaSuccess);
}

static const struct {
    const char *name;
    void (*run)();
} modes[] = {{"stream-of-another-gpu", stream_of_another_gpu},
             {"function-of-another-gpu", function_of_another_gpu},
             {"event-of-another-gpu", event_of_another_gpu},
             {"no-peer-access", no_peer_access},
             {"no-grant", no_grant},
             {"no-grant-in-a-table", no_grant_in_a_table}};

int main(int count, char **arguments)
{
    for (const auto &mode : modes) {
        if (count == 1)
            puts(mode.name);
        if (count == 1 || strcmp(arguments[1], mode.name) != 0)
            continue;
        for (int gpu = 1; gpu >= 0; gpu--) {
            CHECK(cudaSetDevice(gpu) == cudaSuccess);
            CHECK(cudaStreamCreateWithFlags(&streams[gpu], cudaStreamNonBlocking) == cudaSuccess);
            CHECK(cudaMalloc((void **)&memory[gpu], sizeof(void *)) == cudaSuccess);
        }
        mode.run();
        return 0;
    }
    return count == 1 ? 0 : 2;
}
