/* Which virtual GPU may use which addresses; and cudaMalloc, CUDA IPC and copies. */
#include <stdlib.h>
#include <string.h>

#include "tests/virtual_server/cuda/shim.h"

enum {
    GAP_BYTES = 512,           /* after an allocation, so that its end is not another's address */
    MAX_TABLE_BYTES = 1 << 20, /* larger copies are taken to hold no addresses */
    MIN_CORRUPTED_BYTES = 4096,
    IPC_OWNER_BYTE = CUDA_IPC_HANDLE_SIZE - 1 /* the real handle leaves it 0 */
};

struct entry {
    struct entry *next;
    struct range range;
};

static struct entry *entries;

/* The caller holds the lock. The link is to NULL if no range has the address. */
static struct entry **link_to(uintptr_t address)
{
    struct entry **link = &entries;
    while (*link && address - (*link)->range.base >= (*link)->range.bytes)
        link = &(*link)->next;
    return link;
}

void range_add(struct range range)
{
    struct entry *entry = shim_allocate(sizeof *entry);
    pthread_mutex_lock(&shim_lock);
    *entry = (struct entry){entries, range};
    entries = entry;
    pthread_mutex_unlock(&shim_lock);
}

bool range_find(uintptr_t address, struct range *found)
{
    pthread_mutex_lock(&shim_lock);
    const struct entry *entry = *link_to(address);
    if (entry)
        *found = entry->range;
    pthread_mutex_unlock(&shim_lock);
    return entry;
}

bool range_remove(uintptr_t base, struct range *removed)
{
    pthread_mutex_lock(&shim_lock);
    struct entry **link = link_to(base);
    struct entry *entry = *link;
    const bool found = entry && entry->range.base == base;
    if (found) {
        *removed = entry->range;
        *link = entry->next;
        free(entry);
    }
    pthread_mutex_unlock(&shim_lock);
    return found;
}

void range_grant(uintptr_t base, int gpu)
{
    pthread_mutex_lock(&shim_lock);
    struct entry *entry = *link_to(base);
    if (entry)
        entry->range.granted |= 1U << gpu;
    pthread_mutex_unlock(&shim_lock);
}

static bool may_access(const struct range *range, int gpu)
{
    return range->granted >> gpu & 1 ||
           (range->kind == RANGE_MALLOC && peer_access_is_enabled(gpu, range->owner));
}

/* The caller holds the lock. A word that is no address of GPU memory gives NULL. */
static const struct range *range_of_word(uintptr_t word)
{
    const struct entry *entry = word >> 32 && !(word >> 48) ? *link_to(word) : NULL;
    if (!entry)
        return NULL;

    /* Padding after a small number may hold the upper half of a host address, like cudaMalloc's. */
    const bool may_be_padded_number =
        entry->range.kind != RANGE_MAPPED && word != entry->range.base && (uint32_t)word < 1 << 24;
    return may_be_padded_number ? NULL : &entry->range;
}

/*
 * A kernel rightly gets two kinds of address that it cannot access. One is its own memory as a peer
 * has mapped it, which it tells that peer. The other lies before a buffer, because the kernel adds
 * the offset of its rank's shard.
 */
static bool is_forbidden(uintptr_t word, int gpu)
{
    const struct range *range = range_of_word(word);
    if (!range || may_access(range, gpu) || (range->owner == gpu && range->granted))
        return false;
    for (const struct entry *entry = entries; entry; entry = entry->next)
        if (entry->range.owner == gpu && may_access(&entry->range, gpu) &&
            entry->range.base - word < entry->range.bytes)
            return false;
    return true;
}

/* The first address in `words`, or in a table that they point to, that the GPU may not use. */
static uintptr_t find_forbidden(const void *words, size_t bytes, int gpu)
{
    uintptr_t found = 0;
    pthread_mutex_lock(&shim_lock);
    for (size_t offset = 0; !found && offset + sizeof found <= bytes; offset += sizeof found) {
        uintptr_t word = 0;
        memcpy(&word, (const char *)words + offset, sizeof word);
        const struct range *range = range_of_word(word);
        if (is_forbidden(word, gpu))
            found = word;
        else if (range && is_forbidden(range->ungranted, gpu))
            found = range->ungranted;
    }
    pthread_mutex_unlock(&shim_lock);
    return found;
}

int check_addresses(const void *parameter, size_t bytes)
{
    const uintptr_t address = find_forbidden(parameter, bytes, current_gpu());
    struct range range;
    return address && range_find(address, &range)
               ? refuse(cudaErrorIllegalAddress,
                        "a kernel of GPU %d with the address %#zx, in memory of GPU %d to which "
                        "it has no access",
                        current_gpu(), address, range.owner)
               : 0;
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total)
{
    const cudaError_t result = REAL(cudaMemGetInfo)(free_bytes, total);
    if (!result) {
        *free_bytes /= virtual_host()->total_gpus;
        *total /= virtual_host()->total_gpus;
    }
    return result;
}

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    const int gpu = current_gpu();
    const cudaError_t result = REAL(cudaMalloc)(memory, bytes + GAP_BYTES);
    if (!result)
        range_add(
            (struct range){(uintptr_t)*memory, bytes, RANGE_MALLOC, gpu, .granted = 1U << gpu});
    return result;
}

cudaError_t cudaFree(void *memory)
{
    struct range range;
    range_remove((uintptr_t)memory, &range);
    return REAL(cudaFree)(memory);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    struct range range;
    if (!range_find(address, &range))
        return REAL(cuMemGetAddressRange)(base, bytes, address);
    *base = range.base;
    *bytes = range.bytes;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    struct range range;
    if (attribute != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL || !range_find(address, &range))
        return REAL(cuPointerGetAttribute)(value, attribute, address);
    *(int *)value = ordinal_of_gpu(range.owner);
    return CUDA_SUCCESS;
}

/* The virtual server has no NIC that could use a dma-buf. */
CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
                                       CUmemRangeHandleType type, unsigned long long flags)
{
    (void)handle, (void)address, (void)bytes, (void)type, (void)flags;
    return CUDA_ERROR_NOT_SUPPORTED;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *memory)
{
    struct range range;
    if (!range_find((uintptr_t)memory, &range) || range.kind != RANGE_MALLOC)
        return refuse(cudaErrorInvalidValue, "CUDA IPC for memory that is not from cudaMalloc");
    memset(handle, 0, sizeof *handle);
    const cudaError_t result = REAL(cudaIpcGetMemHandle)(handle, memory);
    if (!result && handle->reserved[IPC_OWNER_BYTE])
        return refuse(cudaErrorNotSupported, "this driver's IPC handle, which has no spare byte");
    handle->reserved[IPC_OWNER_BYTE] = (char)range.owner;
    return result;
}

cudaError_t cudaIpcOpenMemHandle(void **memory, cudaIpcMemHandle_t handle, unsigned flags)
{
    struct range range = {.kind = RANGE_IPC,
                          .owner = (unsigned char)handle.reserved[IPC_OWNER_BYTE],
                          .granted = 1U << current_gpu()};
    if (!has_path_in_host(current_gpu(), range.owner))
        return cudaErrorPeerAccessUnsupported;
    handle.reserved[IPC_OWNER_BYTE] = 0;
    CUdeviceptr base = 0;
    cudaError_t result = REAL(cudaIpcOpenMemHandle)(memory, handle, flags);
    if (!result)
        result = (cudaError_t)REAL(cuMemGetAddressRange)(&base, &range.bytes, (uintptr_t)*memory);
    range.base = base;
    if (!result)
        range_add(range);
    return result;
}

cudaError_t cudaIpcCloseMemHandle(void *memory)
{
    struct range range;
    range_remove((uintptr_t)memory, &range);
    return REAL(cudaIpcCloseMemHandle)(memory);
}

/* A kernel that is given this table later is refused, unless access has been granted by then. */
static void remember_table(const struct range *table, const void *words, size_t bytes)
{
    const uintptr_t address = find_forbidden(words, bytes, table->owner);
    pthread_mutex_lock(&shim_lock);
    struct entry *entry = *link_to(table->base);
    if (entry && address)
        entry->range.ungranted = address;
    pthread_mutex_unlock(&shim_lock);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    struct range source = {.owner = -1};
    struct range target = {.owner = -1};
    const bool from_gpu = range_find((uintptr_t)from, &source);
    range_find((uintptr_t)to, &target);
    if (!from_gpu && target.owner >= 0 && bytes <= MAX_TABLE_BYTES)
        remember_table(&target, from, bytes);
    const cudaError_t result = REAL(cudaMemcpyAsync)(to, from, bytes, kind, stream);
    if (result || bytes < MIN_CORRUPTED_BYTES ||
        fault_between(source.owner, target.owner) != VIRTUAL_PEER_CORRUPTS)
        return result;
    return cudaMemsetAsync((char *)to + bytes / 2, 0x5a, sizeof(uint32_t), stream);
}
