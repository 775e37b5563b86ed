/*
 * The CUDA calls that sharing GPU memory needs. Each entry is one call of the driver, so all
 * decisions and the order of the calls lie above this table, where they can be tested without a
 * GPU.
 */
#ifndef MUSTER_TRANSPORT_P2P_GPU_DRIVER_H
#define MUSTER_TRANSPORT_P2P_GPU_DRIVER_H

#include "transport/p2p/ipc_memory.h"
#include "transport/p2p/p2p_type.h"

enum gpu_feature {
    GPU_HAS_VMM, /* with memory that can be exported as a file descriptor */
    GPU_HAS_MULTICAST,
    GPU_HAS_FABRIC,      /* the GPU supports fabric handles */
    GPU_HAS_IMEX_CHANNEL /* fabric handles also need this of the host */
};

/* A handle of physical memory or of a multicast object. Each handle must be released. */
typedef unsigned long long gpu_handle;

struct gpu_allocation {
    char *base;
    size_t bytes;
    bool legacy; /* from cudaMalloc, so without a handle */
};

struct multicast_shape {
    int devices;
    size_t bytes;
    bool fabric; /* shared as a fabric handle, and otherwise as a descriptor */
};

/* All act on the current device. */
struct gpu_driver {
    const struct device_ops *device;
    bool (*has)(enum gpu_feature feature);
    muster_status (*p2p_type)(const struct device_info *peer, enum p2p_type *p2p_type,
                              muster_error *error);
    muster_status (*find_allocation)(const void *memory, struct gpu_allocation *found,
                                     muster_error *error);

    /* Memory can always be exported as a descriptor, and with `fabric` as a fabric handle too. */
    muster_status (*granularity)(bool fabric, size_t *bytes, muster_error *error);
    muster_status (*create)(gpu_handle *vmm_handle, size_t bytes, bool fabric, muster_error *error);
    muster_status (*retain)(gpu_handle *vmm_handle, char *base, muster_error *error);
    void (*release)(gpu_handle vmm_handle);

    /* These use the IPC handle's descriptor or its token. */
    muster_status (*export)(gpu_handle vmm_handle, struct ipc_handle *handle, muster_error *error);
    muster_status (*import)(gpu_handle *vmm_handle, const struct ipc_handle *handle,
                            muster_error *error);

    muster_status (*reserve)(char **base, size_t bytes, size_t alignment, muster_error *error);
    void (*unreserve)(char *base, size_t bytes);
    muster_status (*map)(char *base, size_t bytes, gpu_handle vmm_handle, muster_error *error);
    void (*unmap)(char *base, size_t bytes);
    muster_status (*set_access)(char *base, size_t bytes, muster_error *error);

    muster_status (*multicast_granularity)(struct multicast_shape shape, bool recommended,
                                           size_t *bytes, muster_error *error);
    muster_status (*multicast_create)(gpu_handle *object, struct multicast_shape shape,
                                      muster_error *error);
    muster_status (*multicast_add_device)(gpu_handle object, muster_error *error);

    /*
     * Binds the start of the memory to the start of the object. This call, and mapping the object,
     * block until all devices have been added. A fabric that is not ready yet gives MUSTER_TIMEOUT.
     */
    muster_status (*bind)(gpu_handle object, gpu_handle memory, size_t bytes, muster_error *error);
    void (*unbind)(gpu_handle object, size_t bytes);

    /* For memory from cudaMalloc. */
    muster_status (*enable_peer)(int device, muster_error *error);
    muster_status (*ipc_export)(struct ipc_handle *handle, muster_error *error);
    muster_status (*ipc_open)(char **base, const struct ipc_handle *handle, muster_error *error);
    void (*ipc_close)(char *base);

    /* As with errno: CUDA's code for this thread's last failed call, or 0. Asking clears it. */
    int (*take_error)(void);
};

/* Its address is NULL in a build without CUDA. */
extern const struct gpu_driver gpu_driver_cuda __attribute__((weak));

/* Reserves addresses, maps and sets access, or leaves nothing. An alignment of 0 is the default. */
muster_status gpu_map(const struct gpu_driver *driver, gpu_handle vmm_handle, size_t bytes,
                      size_t alignment, char **base, muster_error *error);
void gpu_unmap(const struct gpu_driver *driver, char *base, size_t bytes);

#endif
