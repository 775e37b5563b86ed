/* Allocating memory that can be registered as a window. */
#include "common/device/device.h"
#include "common/error.h"
#include "transport/p2p/gpu_driver.h"
#include "transport/p2p/ipc_memory.h"

static struct ipc_memory ipc_memory_on(int device)
{
    return ipc_memory_for(device == MUSTER_HOST ? NULL : &gpu_driver_cuda, false);
}

muster_status muster_alloc(void **memory, size_t bytes, int device, muster_error *error)
{
    if (!memory)
        return FAIL(error, MUSTER_INVALID, "muster_alloc was given NULL");
    *memory = NULL;
    if (bytes == 0 || bytes > PTRDIFF_MAX)
        return FAIL(error, MUSTER_INVALID, "cannot allocate %zu bytes", bytes);
    const struct device_ops *ops = NULL;
    void *before = NULL;
    TRY(device_lookup(device, &ops, error));
    TRY(device_enter(ops, device, NULL, &before, error));
    const struct ipc_memory ipc = ipc_memory_on(device);
    const muster_status status = ipc.ops->allocate(&ipc, memory, bytes, error);
    ops->restore(before);
    return status;
}

void muster_free(void *memory, int device)
{
    const struct device_ops *ops = NULL;
    void *before = NULL;
    if (!memory || device_lookup(device, &ops, NULL) != MUSTER_OK ||
        device_enter(ops, device, NULL, &before, NULL) != MUSTER_OK)
        return;
    const struct ipc_memory ipc = ipc_memory_on(device);
    ipc.ops->release(&ipc, memory);
    ops->restore(before);
}
