/*
 * Shareable GPU memory. Ours comes from the virtual memory API (VMM), and every importer maps it
 * afresh with access for its own GPU, in the owner's process too. Memory that a user took from
 * cudaMalloc is shared by peer access inside a process, and by CUDA IPC between processes.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "common/cuda_status.h"
#include "common/device.h"
#include "common/sizes.h"
#include "transport/driver_cuda.h"
#include "transport/shareable.h"

#define HANDLE_TYPE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

_Static_assert(sizeof(cudaIpcMemHandle_t) == sizeof(((struct ticket *)0)->ipc_handle), "it fits");

static void unmap_range(const struct driver *driver, CUdeviceptr address, size_t bytes)
{
    driver->cuMemUnmap(address, bytes);
    driver->cuMemAddressFree(address, bytes);
}

/* Gives up the handle: from here on, the mapping keeps the memory alive. */
static muster_status map_handle(const struct driver *driver, CUmemGenericAllocationHandle handle,
                                size_t bytes, char **memory, muster_error *error)
{
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, driver->device},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUdeviceptr address = 0;
    CUresult result = driver->cuMemAddressReserve(&address, bytes, 0, 0, 0);
    if (result == CUDA_SUCCESS) {
        result = driver->cuMemMap(address, bytes, 0, handle, 0);
        if (result == CUDA_SUCCESS)
            result = driver->cuMemSetAccess(address, bytes, &access, 1);
        if (result != CUDA_SUCCESS)
            unmap_range(driver, address, bytes);
    }
    driver->cuMemRelease(handle);
    if (result == CUDA_SUCCESS)
        *memory = (char *)(uintptr_t)address;
    return driver_status(driver, result, "map GPU memory", error);
}

static muster_status allocate(void **memory, size_t bytes, muster_error *error)
{
    struct driver driver;
    TRY(driver_open(&driver, error));

    /* Such a GPU has no peer links either, and its communicators say so. */
    if (!driver_has_vmm(&driver))
        return device_cuda.allocate(memory, bytes, error);

    const CUmemAllocationProp properties = {
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = HANDLE_TYPE,
        .location = {CU_MEM_LOCATION_TYPE_DEVICE, driver.device},
    };
    char action[64];
    snprintf(action, sizeof action, "allocate %zu bytes of GPU memory", bytes);
    size_t granularity = 0;
    TRY(driver_status(&driver,
                      driver.cuMemGetAllocationGranularity(&granularity, &properties,
                                                           CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
                      action, error));
    bytes = size_round_up(bytes, granularity);
    CUmemGenericAllocationHandle handle = 0;
    TRY(driver_status(&driver, driver.cuMemCreate(&handle, bytes, &properties, 0), action, error));
    return map_handle(&driver, handle, bytes, (char **)memory, error);
}

static bool is_from_cuda_malloc(const struct driver *driver, CUdeviceptr address)
{
    uint64_t answer = 0; /* the driver documents "a boolean", without its width */
    return driver->cuPointerGetAttribute(&answer, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                         address) == CUDA_SUCCESS &&
           answer;
}

static void release(void *memory)
{
    struct driver driver;
    CUdeviceptr base = 0;
    size_t bytes = 0;
    if (driver_open(&driver, NULL) != MUSTER_OK || !driver_has_vmm(&driver))
        device_cuda.release(memory);
    else if (driver.cuMemGetAddressRange(&base, &bytes, (uintptr_t)memory) == CUDA_SUCCESS)
        unmap_range(&driver, base, bytes);
}

static muster_status issue(const void *memory, struct ticket *ticket, muster_error *error)
{
    struct driver driver;
    TRY(driver_open(&driver, error));
    CUdeviceptr base = 0;
    size_t bytes = 0;
    if (driver.cuMemGetAddressRange(&base, &bytes, (uintptr_t)memory) != CUDA_SUCCESS)
        return FAIL(error, MUSTER_INVALID, "%p is not GPU memory", memory);
    *ticket = (struct ticket){base, bytes, driver.device, -1, {0}};
    if (is_from_cuda_malloc(&driver, base))
        return cuda_status(
            cudaIpcGetMemHandle((cudaIpcMemHandle_t *)ticket->ipc_handle, (void *)(uintptr_t)base),
            "share GPU memory by CUDA IPC", error);

    CUmemGenericAllocationHandle handle = 0;
    if (driver.cuMemRetainAllocationHandle(&handle, (void *)(uintptr_t)base) != CUDA_SUCCESS)
        return FAIL(error, MUSTER_INVALID,
                    "GPU memory in a window must be from muster_alloc or cudaMalloc");
    int descriptor = -1;
    const CUresult result =
        driver.cuMemExportToShareableHandle(&descriptor, handle, HANDLE_TYPE, 0);
    driver.cuMemRelease(handle);
    TRY(driver_status(&driver, result, "export GPU memory", error));
    (void)fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    ticket->descriptor = descriptor;
    return MUSTER_OK;
}

static muster_status enable_peer_access(int device, int peer, muster_error *error)
{
    const cudaError_t result = device == peer ? cudaSuccess : cudaDeviceEnablePeerAccess(peer, 0);
    if (result != cudaErrorPeerAccessAlreadyEnabled)
        return cuda_status(result, "enable peer access", error);
    (void)cudaGetLastError();
    return MUSTER_OK;
}

static muster_status map(const struct ticket *ticket, bool same_process, struct mapping *mapping,
                         muster_error *error)
{
    struct driver driver;
    TRY(driver_open(&driver, error));
    struct mapping made = {.base = (char *)(uintptr_t)ticket->base, .bytes = ticket->bytes};
    if (ticket->descriptor >= 0) {
        CUmemGenericAllocationHandle handle = 0;
        TRY(driver_status(&driver,
                          driver.cuMemImportFromShareableHandle(
                              &handle, (void *)(uintptr_t)ticket->descriptor, HANDLE_TYPE),
                          "import GPU memory", error));
        TRY(map_handle(&driver, handle, ticket->bytes, &made.base, error));
        made.kind = MAPPING_OWN;
    } else if (same_process) {
        TRY(enable_peer_access(driver.device, ticket->device, error));
        made.kind = MAPPING_BORROWED;
    } else {
        cudaIpcMemHandle_t handle;
        memcpy(&handle, ticket->ipc_handle, sizeof handle);
        TRY(cuda_status(
            cudaIpcOpenMemHandle((void **)&made.base, handle, cudaIpcMemLazyEnablePeerAccess),
            "open GPU memory by CUDA IPC", error));
        made.kind = MAPPING_IPC;
    }
    *mapping = made;
    return MUSTER_OK;
}

static void unmap(struct mapping *mapping)
{
    struct driver driver;
    if (mapping->kind == MAPPING_IPC)
        (void)cudaIpcCloseMemHandle(mapping->base);
    else if (mapping->kind == MAPPING_OWN && driver_open(&driver, NULL) == MUSTER_OK)
        unmap_range(&driver, (uintptr_t)mapping->base, mapping->bytes);
}

const struct shareable_ops shareable_gpu = {allocate, release, issue, map, unmap};
