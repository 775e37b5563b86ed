/* The virtual GPUs: what they report, which one is current, and peer access between them. */
#include <dlfcn.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/virtual_server/cuda/shim.h"

/* The SMs that no virtual GPU gets, for the kernels that fill and check buffers. */
enum { SPARE_SMS = 4 };

pthread_mutex_t shim_lock = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local int current_ordinal;
static _Thread_local bool has_context;
static atomic_uint enabled_peers[VIRTUAL_MAX_GPUS];

/* A context is the address of one of these. */
static char contexts[VIRTUAL_MAX_GPUS];

static void *driver;
static pthread_once_t driver_loaded = PTHREAD_ONCE_INIT;

/* Each rank of a process needs a queue of its own on the GPU, and MPS has few queues for all. */
__attribute__((constructor)) static void divide_queues(void)
{
    const long processes = virtual_task().size;
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", processes <= 1 ? "32" : processes == 2 ? "16" : "4", 1);
}

static void load_driver(void)
{
    driver = dlopen("libcuda.so.1", RTLD_NOW);
}

void *real_function(const char *name)
{
    const bool of_runtime = strncmp(name, "cuda", 4) == 0;
    if (!of_runtime)
        pthread_once(&driver_loaded, load_driver);
    void *function = of_runtime ? dlsym(RTLD_NEXT, name) : driver ? dlsym(driver, name) : NULL;
    if (!function) {
        fprintf(stderr, "virtual server: %s needs a real GPU and its driver\n", name);
        _Exit(3);
    }
    return function;
}

int refuse(int code, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "virtual server refuses: %s\n", text);
    return code;
}

void *shim_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory) {
        fputs("virtual server: out of host memory\n", stderr);
        _Exit(3);
    }
    return memory;
}

int gpu_of_ordinal(int ordinal)
{
    const struct virtual_host *host = virtual_host();
    return ordinal >= 0 && ordinal < host->gpu_count ? host->gpus[ordinal].id : -1;
}

int ordinal_of_gpu(int gpu)
{
    int ordinal = virtual_host()->gpu_count - 1;
    while (ordinal >= 0 && gpu_of_ordinal(ordinal) != gpu)
        ordinal--;
    return ordinal;
}

int current_gpu(void)
{
    return virtual_host()->gpus[current_ordinal].id;
}

bool peer_access_is_enabled(int gpu, int peer)
{
    return peer >= 0 && (enabled_peers[gpu] >> peer & 1);
}

bool has_path_in_host(int gpu, int peer)
{
    const enum virtual_path path = gpu == peer ? VIRTUAL_NVLINK : virtual_path(gpu, peer);
    return path == VIRTUAL_PCIE || path == VIRTUAL_NVLINK;
}

enum virtual_peer_fault fault_between(int gpu, int peer)
{
    if (gpu == peer || gpu < 0 || peer < 0)
        return VIRTUAL_PEER_WORKS;
    return virtual_peer_fault(gpu) != VIRTUAL_PEER_WORKS ? virtual_peer_fault(gpu)
                                                         : virtual_peer_fault(peer);
}

/* ---- The driver */

CUresult cuInit(unsigned flags)
{
    (void)flags;
    const struct virtual_host *host = virtual_host();
    return host->init_result ? (CUresult)host->init_result
           : host->gpu_count ? CUDA_SUCCESS
                             : CUDA_ERROR_NO_DEVICE;
}

static CUresult check_ordinal(int ordinal)
{
    const CUresult result = cuInit(0);
    return result || gpu_of_ordinal(ordinal) >= 0 ? result : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = virtual_host()->cuda_version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    *count = cuInit(0) ? 0 : virtual_host()->gpu_count;
    return cuInit(0);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice ordinal)
{
    if (!check_ordinal(ordinal))
        memcpy(uuid->bytes, virtual_host()->gpus[ordinal].uuid, sizeof uuid->bytes);
    return check_ordinal(ordinal);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal)
{
    const struct virtual_host *host = virtual_host();
    if (check_ordinal(ordinal))
        return check_ordinal(ordinal);
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
        *value = host->has_multicast;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED:
        *value = host->has_fabric_handles;
        return CUDA_SUCCESS;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        *value = host->has_gdr;
        return CUDA_SUCCESS;
    default:
        return (CUresult)REAL(cudaDeviceGetAttribute)(value, (enum cudaDeviceAttr)attribute, 0);
    }
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = has_context ? (CUcontext)&contexts[current_ordinal] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    if (context)
        return (CUresult)cudaSetDevice((int)((char *)context - contexts));
    has_context = false;
    current_ordinal = 0;
    return CUDA_SUCCESS;
}

/* ---- The runtime */

cudaError_t cudaDriverGetVersion(int *version)
{
    return (cudaError_t)cuDriverGetVersion(version);
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return (cudaError_t)cuDeviceGetCount(count);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int ordinal)
{
    return (cudaError_t)cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, ordinal);
}

/* All blocks of all virtual GPUs must be resident at once, so each GPU has a part of the SMs. */
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal)
{
    const struct virtual_host *host = virtual_host();
    cudaError_t result = (cudaError_t)check_ordinal(ordinal);
    if (result || (result = REAL(cudaGetDeviceProperties)(properties, 0)))
        return result;
    const struct virtual_gpu *gpu = &host->gpus[ordinal];
    snprintf(properties->name, sizeof properties->name, "%s", gpu->name);
    memcpy(properties->uuid.bytes, gpu->uuid, sizeof gpu->uuid);
    properties->pciDomainID = gpu->pci_domain;
    properties->pciBusID = gpu->pci_bus;
    properties->pciDeviceID = gpu->pci_device;
    properties->major = gpu->capability / 10;
    properties->minor = gpu->capability % 10;
    properties->multiProcessorCount =
        (properties->multiProcessorCount - SPARE_SMS) / host->total_gpus;
    properties->totalGlobalMem /= host->total_gpus;
    return cudaSuccess;
}

/* On a GPU before sm_90, a kernel has neither dependent launch nor multicast. */
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
{
    const cudaError_t result = REAL(cudaFuncGetAttributes)(attributes, kernel);
    const int capability = virtual_host()->gpus[current_ordinal].capability;
    if (!result && attributes->ptxVersion > capability)
        attributes->ptxVersion = attributes->binaryVersion = capability;
    return result;
}

cudaError_t cudaSetDevice(int ordinal)
{
    cudaError_t result = (cudaError_t)check_ordinal(ordinal);
    if (result || (result = REAL(cudaSetDevice)(0)))
        return result;
    current_ordinal = ordinal;
    has_context = true;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *ordinal)
{
    *ordinal = current_ordinal;
    return (cudaError_t)cuInit(0);
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int ordinal, int peer)
{
    if (check_ordinal(ordinal) || check_ordinal(peer))
        return cudaErrorInvalidDevice;
    *can = ordinal != peer && has_path_in_host(gpu_of_ordinal(ordinal), gpu_of_ordinal(peer));
    return cudaSuccess;
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attribute, int ordinal,
                                      int peer)
{
    if (ordinal == peer || cudaDeviceCanAccessPeer(value, ordinal, peer))
        return refuse(cudaErrorInvalidDevice, "a P2P attribute of GPUs %d and %d", ordinal, peer);
    if (attribute == cudaDevP2PAttrNativeAtomicSupported)
        *value = virtual_path(gpu_of_ordinal(ordinal), gpu_of_ordinal(peer)) == VIRTUAL_NVLINK;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    int can = 0;
    const int gpu = gpu_of_ordinal(peer);
    if (flags || gpu < 0 || cudaDeviceCanAccessPeer(&can, current_ordinal, peer) || !can)
        return refuse(cudaErrorInvalidDevice, "peer access from GPU %d to GPU %d", current_ordinal,
                      peer);
    const unsigned bit = 1U << gpu;
    return atomic_fetch_or(&enabled_peers[current_gpu()], bit) & bit
               ? cudaErrorPeerAccessAlreadyEnabled
               : cudaSuccess;
}
