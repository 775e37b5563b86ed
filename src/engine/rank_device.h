/* The device on which a rank runs, which is a GPU or host memory, and the rank's executor on it. */
#ifndef MUSTER_ENGINE_RANK_DEVICE_H
#define MUSTER_ENGINE_RANK_DEVICE_H

#include "common/device/device.h"
#include "kernels/executor.h"

struct rank_device {
    int number; /* CUDA's ordinal, or MUSTER_HOST */
    const struct device_ops *ops;
    const struct executor_ops *executor_ops;
    const struct gpu_driver *driver; /* NULL in host memory */

    /* Set while the communicator connects. */
    void *context;
    struct device_info info;
    void *stream; /* for setting up; operations use the caller's stream */
    struct executor *executor;
};

/* Copies on the rank's own stream, and waits for the copy. */
static inline muster_status rank_device_copy(const struct rank_device *device, void *to,
                                             const void *from, size_t bytes, uint64_t timeout_ns,
                                             muster_error *error)
{
    const muster_status status = device->ops->copy(to, from, bytes, device->stream, error);
    return status == MUSTER_OK ? device_wait(device->ops, device->stream, timeout_ns, error)
                               : status;
}

#endif
