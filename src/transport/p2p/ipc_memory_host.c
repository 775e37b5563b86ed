/* IPC memory on the host: an anonymous file, whose first page says how to share and free it. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/device/device.h"
#include "common/error.h"
#include "common/sizes.h"
#include "transport/p2p/gpu_driver.h"

#define FILE_NAME "muster"

/* Only the owner's process maps this header. Ranks in that process use the owner's mapping. */
struct host_memory_header {
    atomic_int references;
    int descriptor;
    uint64_t bytes;
};

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static struct host_memory_header *header_of(void *memory)
{
    return (struct host_memory_header *)((char *)memory - page_bytes());
}

/* The kernel would accept an allocation beyond either limit, and kill the process later. */
static muster_status check_room(size_t bytes, muster_error *error)
{
    uint64_t available = 0;
    TRY(device_host.available(&available, error));
    if (bytes > available)
        return FAIL(error, MUSTER_NO_MEMORY,
                    "cannot allocate %zu bytes of host memory: %" PRIu64 " are available", bytes,
                    available);
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes + 2 * page_bytes() > limit.rlim_cur)
        return FAIL(error, MUSTER_NO_MEMORY,
                    "cannot allocate %zu bytes of shared memory: raise `ulimit -f`", bytes);
    return MUSTER_OK;
}

static muster_status allocate(const struct ipc_memory *self, void **memory, size_t bytes,
                              muster_error *error)
{
    (void)self;
    TRY(check_room(bytes, error));
    bytes = size_round_up(bytes, page_bytes());
    const int descriptor = memfd_create(FILE_NAME, MFD_CLOEXEC);
    char *start = MAP_FAILED;
    if (descriptor >= 0 && ftruncate(descriptor, (off_t)(page_bytes() + bytes)) == 0)
        start = mmap(NULL, page_bytes() + bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (start == MAP_FAILED) {
        const muster_status status =
            FAIL_ERRNO(error, "cannot create %zu bytes of shared memory", bytes);
        if (descriptor >= 0)
            close(descriptor);
        return status;
    }
    *memory = start + page_bytes();
    struct host_memory_header *header = header_of(*memory);
    atomic_init(&header->references, 1);
    header->descriptor = descriptor;
    header->bytes = bytes;
    return MUSTER_OK;
}

static void release(const struct ipc_memory *self, void *memory)
{
    (void)self;
    struct host_memory_header *header = header_of(memory);
    if (atomic_fetch_sub(&header->references, 1) > 1)
        return;
    close(header->descriptor);
    munmap(header, page_bytes() + header->bytes);
}

/* The kernel already lists this process's mappings, so the library needs no global list. */
static muster_status find_allocation(const void *memory, char **found, muster_error *error)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return FAIL_ERRNO(error, "cannot read /proc/self/maps");
    char *line = NULL;
    size_t capacity = 0;
    *found = NULL;
    while (!*found && getline(&line, &capacity, maps) > 0) {
        char *rest = NULL; /* start-end permissions offset ... name */
        const uintptr_t start = strtoull(line, &rest, 16);
        const uintptr_t end = strtoull(rest + 1, &rest, 16);
        if ((uintptr_t)memory >= start + page_bytes() && (uintptr_t)memory < end &&
            strstr(rest, "memfd:" FILE_NAME " ") &&
            strtoull(rest + strlen(" rw-s "), NULL, 16) == 0)
            *found = (char *)start + page_bytes();
    }
    muster_status status = MUSTER_OK;
    if (!*found && feof(maps))
        status = FAIL(error, MUSTER_INVALID, "host memory in a window must be from muster_alloc");
    else if (!*found)
        status = FAIL_ERRNO(error, "cannot read /proc/self/maps");
    free(line);
    (void)fclose(maps);
    return status;
}

static muster_status export(const struct ipc_memory *self, const void *memory,
                            struct ipc_handle *handle, muster_error *error)
{
    (void)self;
    char *base = NULL;
    TRY(find_allocation(memory, &base, error));
    *handle = (struct ipc_handle){
        .kind = IPC_HANDLE_FD,
        .base = (uintptr_t)base,
        .bytes = header_of(base)->bytes,
        .device = MUSTER_HOST,
        .descriptor = fcntl(header_of(base)->descriptor, F_DUPFD_CLOEXEC, 0),
    };
    return handle->descriptor >= 0 ? MUSTER_OK : FAIL_ERRNO(error, "cannot share memory");
}

static muster_status map(const struct ipc_memory *self, const struct ipc_handle *handle,
                         bool same_process, struct ipc_mapping *mapping, muster_error *error)
{
    (void)self;
    char *base = (char *)(uintptr_t)handle->base;
    if (same_process)
        atomic_fetch_add(&header_of(base)->references, 1);
    else
        base = mmap(NULL, handle->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, handle->descriptor,
                    (off_t)page_bytes());
    if (base == MAP_FAILED)
        return FAIL_ERRNO(error, "cannot map %" PRIu64 " bytes of shared memory", handle->bytes);
    *mapping = (struct ipc_mapping){base, base, handle->bytes,
                                    same_process ? MAPPING_BORROWED : MAPPING_OWN};
    return MUSTER_OK;
}

static void unmap(const struct ipc_memory *self, struct ipc_mapping *mapping)
{
    if (mapping->kind == MAPPING_BORROWED)
        release(self, mapping->host);
    else
        munmap(mapping->host, mapping->bytes);
}

const struct ipc_memory_ops ipc_memory_host = {allocate, release, export, map, unmap};

/* A page lands on the NUMA node of the thread that first touches it, and pinning touches it. */
static muster_status allocate_populated(const struct ipc_memory *self, void **memory, size_t bytes,
                                        muster_error *error)
{
    TRY(allocate(self, memory, bytes, error));
    memset(*memory, 0, bytes);
    return MUSTER_OK;
}

/* For GPUs, each rank pins a mapping of its own, so no pinning depends on another rank. */
static void unmap_pinned(const struct ipc_memory *self, struct ipc_mapping *mapping)
{
    self->driver->device->unpin(mapping->host);
    unmap(self, mapping);
}

static muster_status map_pinned(const struct ipc_memory *self, const struct ipc_handle *handle,
                                bool same_process, struct ipc_mapping *mapping, muster_error *error)
{
    (void)same_process;
    struct ipc_mapping pinned;
    TRY(map(self, handle, false, &pinned, error));
    const muster_status status =
        self->driver->device->pin(pinned.host, pinned.bytes, (void **)&pinned.base, error);
    if (status == MUSTER_OK)
        *mapping = pinned;
    else
        unmap(self, &pinned);
    return status;
}

const struct ipc_memory_ops ipc_memory_pinned = {allocate_populated, release, export, map_pinned,
                                                 unmap_pinned};
