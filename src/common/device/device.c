/* The device functions that are the same for host memory and for GPUs. */
#include "common/device/device.h"

#include <sched.h>

#include "common/clock.h"
#include "common/error.h"

muster_status device_lookup(int device, const struct device_ops **ops, muster_error *error)
{
    if (device < MUSTER_HOST)
        return FAIL(error, MUSTER_INVALID, "device %d is neither a GPU nor MUSTER_HOST", device);
    *ops = device == MUSTER_HOST ? &device_host : &device_cuda;
    if (!*ops)
        return FAIL(error, MUSTER_UNSUPPORTED,
                    "this build has no CUDA; install the CUDA Toolkit and build again");
    return MUSTER_OK;
}

muster_status device_enter(const struct device_ops *ops, int device, void *context, void **before,
                           muster_error *error)
{
    *before = ops->save();
    return context && context == *before ? MUSTER_OK : ops->select(device, error);
}

muster_status device_wait(const struct device_ops *ops, void *stream, uint64_t timeout_ns,
                          muster_error *error)
{
    const uint64_t start = clock_now();
    for (;;) {
        bool idle = false;
        TRY(ops->stream_query(stream, &idle, error));
        if (idle)
            return MUSTER_OK;
        if (clock_now() - start > timeout_ns)
            return FAIL(error, MUSTER_TIMEOUT, "GPU %d did not finish its work in %g s",
                        ops->current(), (double)timeout_ns / NS_PER_S);
        sched_yield();
    }
}
