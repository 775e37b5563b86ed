/* Allocating memory. */
#include <stdlib.h>

#include "engine/api/internal.h"
#include "nccl/api.h"
#include "nccl/group.h"

/* ncclMemFree is told no device. */
struct allocation {
    struct allocation *next;
    void *memory;
    int device;
};

static pthread_mutex_t allocating = PTHREAD_MUTEX_INITIALIZER;
static struct allocation *allocations;

nccl_result ncclMemAlloc(void **memory, size_t bytes)
{
    struct allocation made = {0};
    muster_error error;
    if (!memory)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    *memory = NULL;
    if (bytes == 0)
        return NCCL_SUCCESS;
    TRY_NCCL(process_explain(process_device(&made.device, &error), __func__, &error));
    TRY_NCCL(
        process_explain(muster_alloc(&made.memory, bytes, made.device, &error), __func__, &error));
    struct allocation *entry = malloc(sizeof *entry);
    if (!entry) {
        muster_free(made.memory, made.device);
        return REFUSE(NCCL_SYSTEM_ERROR, "%s: out of memory", __func__);
    }
    pthread_mutex_lock(&allocating);
    made.next = allocations;
    *entry = made;
    allocations = entry;
    pthread_mutex_unlock(&allocating);
    *memory = made.memory;
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclMemAlloc);

nccl_result ncclMemFree(void *memory)
{
    if (!memory)
        return NCCL_SUCCESS;
    pthread_mutex_lock(&allocating);
    struct allocation **link = &allocations;
    while (*link && (*link)->memory != memory)
        link = &(*link)->next;
    struct allocation *entry = *link;
    if (entry)
        *link = entry->next;
    pthread_mutex_unlock(&allocating);
    if (!entry)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: %p is not from ncclMemAlloc", __func__, memory);
    muster_free(memory, entry->device);
    free(entry);
    return NCCL_SUCCESS;
}
ALSO_FOR_PROFILERS(ncclMemFree);
