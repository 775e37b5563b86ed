/* ncclMemAlloc and ncclMemFree. */
#include <stdlib.h>

#include "nccl/api.h"
#include "nccl/comm_state.h"

/* ncclMemFree is not told the device, so a list keeps it. */
struct allocation {
    struct allocation *next;
    void *memory;
    int device;
};

static pthread_mutex_t allocations_lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

nccl_result ncclMemAlloc(void **memory, size_t bytes)
{
    struct allocation made = {0};
    muster_error error;
    if (!memory)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    *memory = NULL;
    if (bytes == 0)
        return NCCL_SUCCESS;
    TRY_NCCL(
        last_error_from_status(process_settings_device(&made.device, &error), __func__, &error));
    TRY_NCCL(last_error_from_status(muster_alloc(&made.memory, bytes, made.device, &error),
                                    __func__, &error));
    struct allocation *entry = malloc(sizeof *entry);
    if (!entry) {
        muster_free(made.memory, made.device);
        return FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", __func__);
    }
    pthread_mutex_lock(&allocations_lock);
    made.next = allocations;
    *entry = made;
    allocations = entry;
    pthread_mutex_unlock(&allocations_lock);
    *memory = made.memory;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclMemAlloc);

nccl_result ncclMemFree(void *memory)
{
    if (!memory)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&allocations_lock);
    struct allocation **link = &allocations;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    struct allocation *entry = *link;
    if (entry)
        *link = entry->next;
    pthread_mutex_unlock(&allocations_lock);
    if (!entry)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %p is not from ncclMemAlloc", __func__,
                         memory);
    muster_free(memory, entry->device);
    free(entry);
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclMemFree);
