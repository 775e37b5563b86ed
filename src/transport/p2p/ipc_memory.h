/*
 * Memory that other ranks can map. It is shared as a file descriptor or a fabric handle and has no
 * name, so nothing is left behind however a process ends, and the size of /dev/shm does not matter.
 * What a rank allocates here lives until every importer has unmapped it, so no peer writes to freed
 * memory. That is certain only inside a host.
 */
#ifndef MUSTER_TRANSPORT_P2P_IPC_MEMORY_H
#define MUSTER_TRANSPORT_P2P_IPC_MEMORY_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

enum ipc_handle_kind {
    IPC_HANDLE_NONE,
    IPC_HANDLE_FD,
    IPC_HANDLE_FABRIC, /* the only kind that means anything on another host */
    IPC_HANDLE_LEGACY  /* for memory from cudaMalloc */
};

enum { IPC_HANDLE_TOKEN_BYTES = 64 };

/* Describes an allocation to the ranks that will map it. */
struct ipc_handle {
    char token[IPC_HANDLE_TOKEN_BYTES]; /* a fabric or IPC handle */
    uint64_t base;                      /* the owner's address of the allocation */
    uint64_t bytes;
    uint64_t offset; /* of the shared memory in the allocation */
    enum ipc_handle_kind kind;
    int device;
    int descriptor; /* in the owner's process, or -1 */
};

enum ipc_mapping_kind { MAPPING_NONE, MAPPING_OWN, MAPPING_BORROWED, MAPPING_LEGACY };

struct ipc_mapping {
    char *base; /* of the allocation, as the importer's device sees it */
    char *host; /* what to unmap, where that differs */
    uint64_t bytes;
    enum ipc_mapping_kind kind;
};

/* One kind of IPC memory: its operations and their settings. */
struct ipc_memory {
    const struct ipc_memory_ops *ops;
    const struct gpu_driver *driver; /* NULL for ranks in host memory */
    bool fabric;                     /* GPU memory must be able to reach other hosts */
    bool hidden_peers;               /* CUDA does not show all the GPUs whose memory is mapped */
};

/* All act on the current device. */
struct ipc_memory_ops {
    muster_status (*allocate)(const struct ipc_memory *self, void **memory, size_t bytes,
                              muster_error *error);
    void (*release)(const struct ipc_memory *self, void *memory);

    /* Finds the allocation that holds `memory`. The caller closes the handle's descriptor. */
    muster_status (*export)(const struct ipc_memory *self, const void *memory,
                            struct ipc_handle *handle, muster_error *error);

    /* The handle's descriptor must be valid in this process. */
    muster_status (*map)(const struct ipc_memory *self, const struct ipc_handle *handle,
                         bool same_process, struct ipc_mapping *mapping, muster_error *error);
    void (*unmap)(const struct ipc_memory *self, struct ipc_mapping *mapping);
};

extern const struct ipc_memory_ops ipc_memory_host;
extern const struct ipc_memory_ops ipc_memory_gpu;

/* Host memory that the GPU can reach, but only through a mapping, which its owner needs too. */
extern const struct ipc_memory_ops ipc_memory_pinned;

/* The memory of a rank's own device. */
static inline struct ipc_memory ipc_memory_for(const struct gpu_driver *driver, bool fabric)
{
    return (struct ipc_memory){driver ? &ipc_memory_gpu : &ipc_memory_host, driver, fabric, false};
}

static inline enum ipc_handle_kind ipc_memory_handle_kind(const struct ipc_memory *ipc)
{
    return ipc->fabric ? IPC_HANDLE_FABRIC : IPC_HANDLE_FD;
}

#endif
