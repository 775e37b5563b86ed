/* The virtual memory API: memory belongs to one virtual GPU, and each GPU needs its own grant. */
#include <stdatomic.h>

#include "common/sizes.h"
#include "tests/virtual_server/cuda/multicast_layout.h"
#include "tests/virtual_server/cuda/shim.h"

static const CUmemAllocationProp real_properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                    .requestedHandleTypes =
                                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};

static const CUmemAccessDesc real_access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                            CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

CUresult create_real_memory(CUmemGenericAllocationHandle *real, size_t bytes)
{
    return REAL(cuMemCreate)(real, bytes, &real_properties, 0);
}

CUresult map_real_memory(CUdeviceptr address, size_t bytes, CUmemGenericAllocationHandle real)
{
    const bool is_new = !real;
    CUresult result = is_new ? create_real_memory(&real, bytes) : CUDA_SUCCESS;
    if (result)
        return result;
    result = REAL(cuMemMap)(address, bytes, 0, real, 0);
    if (is_new)
        REAL(cuMemRelease)(real);
    return result ? result : REAL(cuMemSetAccess)(address, bytes, &real_access, 1);
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags which)
{
    return gpu_of_ordinal(properties->location.id) < 0
               ? CUDA_ERROR_INVALID_DEVICE
               : REAL(cuMemGetAllocationGranularity)(bytes, &real_properties, which);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *number, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    const struct handle_info info = {bytes, gpu_of_ordinal(properties->location.id),
                                     properties->requestedHandleTypes};
    if (info.owner < 0 || flags)
        return refuse(CUDA_ERROR_INVALID_DEVICE, "memory on GPU %d", properties->location.id);
    if (info.types & CU_MEM_HANDLE_TYPE_FABRIC && !virtual_host()->has_fabric_handles)
        return CUDA_ERROR_NOT_PERMITTED;
    CUmemGenericAllocationHandle real = 0;
    const CUresult result = create_real_memory(&real, bytes);
    if (result)
        return result;
    struct handle *handle = handle_create(info);
    handle->real = real;
    *number = handle->key;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *number, void *address)
{
    struct range range;
    if (!range_find((uintptr_t)address, &range) || range.kind != RANGE_MAPPED)
        return CUDA_ERROR_INVALID_VALUE;
    handle_retain(range.handle);
    *number = range.handle->key;
    return CUDA_SUCCESS;
}

/* Ordinary reservations are parts of one pool, and no part is used twice. */
#define POOL_BYTES (UINT64_C(1) << 42)
static pthread_once_t pool_reserved = PTHREAD_ONCE_INIT;
static CUresult pool_result;
static CUdeviceptr pool;
static atomic_size_t pool_used;

/* Each process has its own part, since a kernel may be given an address in another process. */
static void reserve_pool(void)
{
    pool_used = virtual_task().rank % VIRTUAL_MAX_GPUS * (POOL_BYTES / VIRTUAL_MAX_GPUS);
    pool_result = REAL(cuMemAddressReserve)(&pool, POOL_BYTES, 0, HIGH_ADDRESS - POOL_BYTES, 0);
}

/* Only addresses with multicast's recommended alignment can later map a multicast object. */
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)hint;
    if (flags || bytes % MULTICAST_MIN_BYTES)
        return refuse(CUDA_ERROR_INVALID_VALUE, "to reserve %zu bytes of addresses", bytes);
    if (alignment == MULTICAST_UNIT_BYTES)
        return multicast_reserve(address, bytes);
    pthread_once(&pool_reserved, reserve_pool);

    /* The gap keeps the end of one mapping from being the start of the next. */
    const size_t unit = size_max(alignment, MULTICAST_MIN_BYTES);
    const size_t start = atomic_fetch_add(&pool_used, bytes + 2 * unit);
    *address = size_round_up(pool + start, unit);
    return start + bytes + unit > POOL_BYTES ? CUDA_ERROR_OUT_OF_MEMORY : pool_result;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
    struct range range;
    if (range_find(address, &range))
        return refuse(CUDA_ERROR_INVALID_VALUE, "to free addresses that are still mapped");
    multicast_unreserve(address, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle number, unsigned long long flags)
{
    struct handle *handle = handle_of(number);
    if (!handle || offset || bytes != handle->info.bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "to map anything but the whole of a live handle");
    const CUresult result = handle->info.owner < 0
                                ? multicast_map(address, handle)
                                : REAL(cuMemMap)(address, bytes, 0, handle->real, flags);
    if (result)
        return result;
    handle_retain(handle);
    range_add((struct range){address, bytes, RANGE_MAPPED, handle->info.owner, .handle = handle});
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
    struct range range;
    if (!range_remove(address, &range) || range.kind != RANGE_MAPPED || range.bytes != bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "to unmap anything but a whole mapping");
    CUresult result = CUDA_SUCCESS;
    if (range.owner < 0)
        multicast_unmap(address);
    else
        result = REAL(cuMemUnmap)(address, bytes);
    handle_release(range.handle);
    return result;
}

static CUresult grant(const struct range *range, int gpu)
{
    if (range->owner < 0)
        return multicast_has_gpu(range->handle, gpu)
                   ? CUDA_SUCCESS
                   : refuse(CUDA_ERROR_INVALID_DEVICE, "multicast for GPU %d, not added", gpu);
    if (!has_path_in_host(gpu, range->owner) &&
        !(range->handle->from_fabric &&
          virtual_path(gpu, range->owner) == VIRTUAL_NVLINK_OTHER_HOST))
        return CUDA_ERROR_INVALID_DEVICE;
    if (fault_between(gpu, range->owner) != VIRTUAL_PEER_HANGS)
        return REAL(cuMemSetAccess)(range->base, range->bytes, &real_access, 1);

    /* The GPU's stores go to other memory, so the peer waits for them in vain. */
    const CUresult result = REAL(cuMemUnmap)(range->base, range->bytes);
    return result ? result : map_real_memory(range->base, range->bytes, 0);
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *rights,
                        size_t count)
{
    struct range range;
    if (!range_find(address, &range) || range.kind != RANGE_MAPPED || range.bytes != bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "access to anything but a whole mapping");
    for (size_t i = 0; i < count; i++) {
        const int gpu = gpu_of_ordinal(rights[i].location.id);
        const CUresult result = gpu < 0 ? CUDA_ERROR_INVALID_DEVICE : grant(&range, gpu);
        if (result)
            return result;
        range_grant(address, gpu);
    }
    return CUDA_SUCCESS;
}
