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

#endif
