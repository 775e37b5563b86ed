/* The CUDA driver's own functions, found at run time so that programs start without a driver. */
#ifndef MUSTER_COMMON_DEVICE_DRIVER_CUDA_H
#define MUSTER_COMMON_DEVICE_DRIVER_CUDA_H

#include <cuda.h>
#include <stdbool.h>

#include "muster.h"

/* cuda.h renames some of these to their current versions, here and at every use alike. */
#define DRIVER_FUNCTIONS(X)           \
    X(cuGetErrorString)               \
    X(cuDeviceGetAttribute)           \
    X(cuDeviceGetUuid_v2)             \
    X(cuLaunchKernelEx)               \
    X(cuPointerGetAttribute)          \
    X(cuMemGetAddressRange)           \
    X(cuMemGetAllocationGranularity)  \
    X(cuMemGetHandleForAddressRange)  \
    X(cuMemCreate)                    \
    X(cuMemRelease)                   \
    X(cuMemRetainAllocationHandle)    \
    X(cuMemExportToShareableHandle)   \
    X(cuMemImportFromShareableHandle) \
    X(cuMemAddressReserve)            \
    X(cuMemAddressFree)               \
    X(cuMemMap)                       \
    X(cuMemUnmap)                     \
    X(cuMemSetAccess)

/* Drivers before CUDA 12.1 lack these. */
#define DRIVER_MULTICAST_FUNCTIONS(X) \
    X(cuMulticastGetGranularity)      \
    X(cuMulticastCreate)              \
    X(cuMulticastAddDevice)           \
    X(cuMulticastBindMem)             \
    X(cuMulticastUnbind)

struct cuda_driver {
#define DRIVER_FIELD(name) __typeof__(name) *(name);
    DRIVER_FUNCTIONS(DRIVER_FIELD)
    DRIVER_MULTICAST_FUNCTIONS(DRIVER_FIELD)
#undef DRIVER_FIELD
    bool has_multicast_calls;
    int device; /* the current device */
};

/* This thread's context, or NULL. These two need no device, and not even a driver. */
void *cuda_driver_save_context(void);
void cuda_driver_restore_context(void *context);

/* Call once the runtime has selected a device. There is nothing to close. */
muster_status cuda_driver_open(struct cuda_driver *driver, muster_error *error);

/* `action` completes the words "cannot ...". */
muster_status cuda_driver_status(const struct cuda_driver *driver, CUresult result,
                                 const char *action, muster_error *error);

bool cuda_driver_has(const struct cuda_driver *driver, CUdevice_attribute attribute);

/* Whether the current GPU's memory can be exported as a file descriptor. */
bool cuda_driver_has_vmm(const struct cuda_driver *driver);

#endif
