/* The driver table for CUDA. */
#include "transport/p2p/gpu_driver.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/device/cuda_status.h"
#include "common/device/driver_cuda.h"

_Static_assert(sizeof(cudaIpcMemHandle_t) == IPC_HANDLE_TOKEN_BYTES, "a token holds it");
_Static_assert(sizeof(CUmemFabricHandle) == IPC_HANDLE_TOKEN_BYTES, "a token holds it");

static _Thread_local int last_error;

static muster_status keep_error(const struct cuda_driver *driver, CUresult result,
                                const char *action, muster_error *error)
{
    last_error = result == CUDA_SUCCESS ? last_error : (int)result;
    return cuda_driver_status(driver, result, action, error);
}

static int take_error(void)
{
    const int code = last_error;
    last_error = 0;
    return code;
}

/* Both macros name the opened driver `driver`, so that `call` can use it. */
#define RETURN_CALL(action, call)                               \
    do {                                                        \
        struct cuda_driver driver;                              \
        TRY(cuda_driver_open(&driver, error));                  \
        return keep_error(&driver, driver.call, action, error); \
    } while (0)
#define CLEAN_UP(call)                                    \
    do {                                                  \
        struct cuda_driver driver;                        \
        if (cuda_driver_open(&driver, NULL) == MUSTER_OK) \
            (void)driver.call;                            \
    } while (0)

static bool has(enum gpu_feature feature)
{
    struct cuda_driver driver;
    if (cuda_driver_open(&driver, NULL) != MUSTER_OK)
        return false;
    switch (feature) {
    case GPU_HAS_VMM:
        return cuda_driver_has_vmm(&driver);
    case GPU_HAS_MULTICAST:
        return driver.has_multicast_calls &&
               cuda_driver_has(&driver, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED);
    case GPU_HAS_FABRIC:
        return cuda_driver_has(&driver, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED);
    default:
        return access("/dev/nvidia-caps-imex-channels", F_OK) == 0;
    }
}

/* Ordinals differ between processes, which may see different GPUs. A hidden GPU gives -1. */
static muster_status find_gpu(const struct cuda_driver *driver, const struct device_info *peer,
                              int *found, muster_error *error)
{
    int count = 0;
    TRY(device_cuda.count(&count, error));
    for (*found = count - 1; *found >= 0; --*found) {
        CUuuid uuid;
        TRY(cuda_driver_status(driver, driver->cuDeviceGetUuid_v2(&uuid, *found), "identify a GPU",
                               error));
        if (memcmp(uuid.bytes, peer->uuid, sizeof peer->uuid) == 0)
            break;
    }
    return MUSTER_OK;
}

muster_status p2p_type_query_gpu(const struct device_info *peer, enum p2p_type *p2p_type,
                                 muster_error *error)
{
    struct cuda_driver driver;
    int other = -1;
    TRY(cuda_driver_open(&driver, error));
    TRY(find_gpu(&driver, peer, &other, error));
    if (!cuda_driver_has_vmm(&driver)) {
        *p2p_type = P2P_TYPE_NO_VMM;
    } else if (other < 0) {
        *p2p_type = P2P_TYPE_HIDDEN;
    } else if (other == driver.device) {
        *p2p_type = P2P_TYPE_SAME_GPU;
    } else {
        int access = 0;
        int atomics = 0;
        TRY(cuda_status(cudaDeviceCanAccessPeer(&access, driver.device, other),
                        "ask about peer access", error));

        /* NVLink carries atomics between GPUs, and PCIe does not. */
        if (access)
            TRY(cuda_status(cudaDeviceGetP2PAttribute(&atomics, cudaDevP2PAttrNativeAtomicSupported,
                                                      driver.device, other),
                            "ask about peer access", error));
        *p2p_type = !access ? P2P_TYPE_NO_PEER_ACCESS : atomics ? P2P_TYPE_NVLINK : P2P_TYPE_PCIE;
    }
    return MUSTER_OK;
}

static muster_status find(const void *memory, struct gpu_allocation *found, muster_error *error)
{
    struct cuda_driver driver;
    TRY(cuda_driver_open(&driver, error));
    CUdeviceptr base = 0;
    if (driver.cuMemGetAddressRange(&base, &found->bytes, (uintptr_t)memory) != CUDA_SUCCESS)
        return FAIL(error, MUSTER_INVALID, "%p is not GPU memory", memory);
    uint64_t answer = 0; /* the driver documents "a boolean", without its width */
    found->base = (char *)(uintptr_t)base;
    found->legacy =
        driver.cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                     base) == CUDA_SUCCESS &&
        answer;
    return MUSTER_OK;
}

static CUmemAllocationHandleType handle_type(bool fabric)
{
    return fabric ? CU_MEM_HANDLE_TYPE_FABRIC : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

static CUmemAllocationProp memory_properties(bool fabric)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = handle_type(false) | handle_type(fabric),
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device_cuda.current()},
    };
}

static muster_status granularity(bool fabric, size_t *bytes, muster_error *error)
{
    const CUmemAllocationProp properties = memory_properties(fabric);
    RETURN_CALL(
        "ask for the granularity of GPU memory",
        cuMemGetAllocationGranularity(bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
}

static muster_status create(gpu_handle *vmm_handle, size_t bytes, bool fabric, muster_error *error)
{
    const CUmemAllocationProp properties = memory_properties(fabric);
    char action[96];
    snprintf(action, sizeof action, "allocate %zu bytes of GPU memory%s", bytes,
             fabric ? " with a fabric handle" : "");
    RETURN_CALL(action, cuMemCreate(vmm_handle, bytes, &properties, 0));
}

static muster_status retain(gpu_handle *vmm_handle, char *base, muster_error *error)
{
    RETURN_CALL("find the handle of GPU memory", cuMemRetainAllocationHandle(vmm_handle, base));
}

static void release(gpu_handle vmm_handle)
{
    CLEAN_UP(cuMemRelease(vmm_handle));
}

static muster_status export_to(void *place, gpu_handle vmm_handle, bool fabric, muster_error *error)
{
    RETURN_CALL(fabric ? "export a fabric handle" : "export GPU memory",
                cuMemExportToShareableHandle(place, vmm_handle, handle_type(fabric), 0));
}

static muster_status export(gpu_handle vmm_handle, struct ipc_handle *handle, muster_error *error)
{
    if (handle->kind == IPC_HANDLE_FABRIC)
        return export_to(handle->token, vmm_handle, true, error);
    int descriptor = -1;
    TRY(export_to(&descriptor, vmm_handle, false, error));
    (void)fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    handle->descriptor = descriptor;
    return MUSTER_OK;
}

/* A descriptor is passed as the pointer, and a fabric handle through the pointer. */
static muster_status import(gpu_handle *vmm_handle, const struct ipc_handle *handle,
                            muster_error *error)
{
    const bool fabric = handle->kind == IPC_HANDLE_FABRIC;
    void *shared = fabric ? (void *)handle->token : (void *)(uintptr_t)handle->descriptor;
    RETURN_CALL(fabric ? "import a fabric handle" : "import GPU memory",
                cuMemImportFromShareableHandle(vmm_handle, shared, handle_type(fabric)));
}

static muster_status reserve(char **base, size_t bytes, size_t alignment, muster_error *error)
{
    struct cuda_driver driver;
    TRY(cuda_driver_open(&driver, error));
    CUdeviceptr address = 0;
    const CUresult result = driver.cuMemAddressReserve(&address, bytes, alignment, 0, 0);
    *base = (char *)(uintptr_t)address;
    return keep_error(&driver, result, "reserve GPU addresses", error);
}

static void unreserve(char *base, size_t bytes)
{
    CLEAN_UP(cuMemAddressFree((uintptr_t)base, bytes));
}

static muster_status map(char *base, size_t bytes, gpu_handle vmm_handle, muster_error *error)
{
    RETURN_CALL("map GPU memory", cuMemMap((uintptr_t)base, bytes, 0, vmm_handle, 0));
}

static void unmap(char *base, size_t bytes)
{
    CLEAN_UP(cuMemUnmap((uintptr_t)base, bytes));
}

static muster_status set_access(char *base, size_t bytes, muster_error *error)
{
    const CUmemAccessDesc rights = {
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device_cuda.current()},
        .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    RETURN_CALL("give the GPU access to memory",
                cuMemSetAccess((uintptr_t)base, bytes, &rights, 1));
}

static CUmulticastObjectProp multicast_properties(struct multicast_shape shape)
{
    return (CUmulticastObjectProp){
        .numDevices = shape.devices, .size = shape.bytes, .handleTypes = handle_type(shape.fabric)};
}

static muster_status multicast_granularity(struct multicast_shape shape, bool recommended,
                                           size_t *bytes, muster_error *error)
{
    const CUmulticastObjectProp properties = multicast_properties(shape);
    const CUmulticastGranularity_flags which =
        recommended ? CU_MULTICAST_GRANULARITY_RECOMMENDED : CU_MULTICAST_GRANULARITY_MINIMUM;
    RETURN_CALL("ask for the granularity of multicast",
                cuMulticastGetGranularity(bytes, &properties, which));
}

static muster_status multicast_create(gpu_handle *object, struct multicast_shape shape,
                                      muster_error *error)
{
    const CUmulticastObjectProp properties = multicast_properties(shape);
    RETURN_CALL("create a multicast object", cuMulticastCreate(object, &properties));
}

static muster_status multicast_add_device(gpu_handle object, muster_error *error)
{
    RETURN_CALL("add the GPU to a multicast object", cuMulticastAddDevice(object, driver.device));
}

static muster_status bind_memory(gpu_handle object, gpu_handle memory, size_t bytes,
                                 muster_error *error)
{
    struct cuda_driver driver;
    TRY(cuda_driver_open(&driver, error));
    const CUresult result = driver.cuMulticastBindMem(object, 0, memory, 0, bytes, 0);
    const muster_status status =
        keep_error(&driver, result, "bind memory to a multicast object", error);
    return result == CUDA_ERROR_SYSTEM_NOT_READY ? MUSTER_TIMEOUT : status;
}

static void unbind(gpu_handle object, size_t bytes)
{
    CLEAN_UP(cuMulticastUnbind(object, driver.device, 0, bytes));
}

static muster_status enable_peer(int device, muster_error *error)
{
    const cudaError_t result =
        device == device_cuda.current() ? cudaSuccess : cudaDeviceEnablePeerAccess(device, 0);
    if (result != cudaErrorPeerAccessAlreadyEnabled)
        return cuda_status(result, "enable peer access", error);
    (void)cudaGetLastError();
    return MUSTER_OK;
}

static muster_status ipc_export(struct ipc_handle *handle, muster_error *error)
{
    return cuda_status(
        cudaIpcGetMemHandle((cudaIpcMemHandle_t *)handle->token, (void *)(uintptr_t)handle->base),
        "share GPU memory by CUDA IPC", error);
}

static muster_status ipc_open(char **base, const struct ipc_handle *handle, muster_error *error)
{
    cudaIpcMemHandle_t legacy;
    memcpy(&legacy, handle->token, sizeof legacy);
    return cuda_status(cudaIpcOpenMemHandle((void **)base, legacy, cudaIpcMemLazyEnablePeerAccess),
                       "open GPU memory by CUDA IPC", error);
}

static void ipc_close(char *base)
{
    (void)cudaIpcCloseMemHandle(base);
}

const struct gpu_driver gpu_driver_cuda = {
    .device = &device_cuda,
    .has = has,
    .p2p_type = p2p_type_query_gpu,
    .find_allocation = find,
    .granularity = granularity,
    .create = create,
    .retain = retain,
    .release = release,
    .export = export,
    .import = import,
    .reserve = reserve,
    .unreserve = unreserve,
    .map = map,
    .unmap = unmap,
    .set_access = set_access,
    .multicast_granularity = multicast_granularity,
    .multicast_create = multicast_create,
    .multicast_add_device = multicast_add_device,
    .bind = bind_memory,
    .unbind = unbind,
    .enable_peer = enable_peer,
    .ipc_export = ipc_export,
    .ipc_open = ipc_open,
    .ipc_close = ipc_close,
    .take_error = take_error,
};
