/* A communicator's table of operators, whose numbers follow those of the built-in ones. */
#include "nccl/premulsum.h"

#include <stdlib.h>
#include <string.h>

#include "common/types.h"
#include "nccl/api.h"

/* With the lock. */
static struct scaling *entry_of(const nccl_comm *comm, nccl_op op)
{
    const size_t index = (size_t)op - NCCL_BUILT_IN_OPS;
    return index < comm->scaling_count && comm->scalings[index].in_use ? &comm->scalings[index]
                                                                       : NULL;
}

nccl_result scaling_find(nccl_comm *comm, nccl_op op, nccl_type type, struct scaling *found,
                         const char *call)
{
    pthread_mutex_lock(&comm->lock);
    const struct scaling *entry = entry_of(comm, op);
    *found = entry ? *entry : (struct scaling){0};
    pthread_mutex_unlock(&comm->lock);
    if (!found->in_use)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: %d is no operator of this communicator", call,
                      op);
    if (found->type != type)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: the operator was made for %s, not %s", call,
                      type_names[found->type], type_names[type]);
    return NCCL_SUCCESS;
}

/* With the lock. */
static bool enter(nccl_comm *comm, struct scaling scaling, nccl_op *op)
{
    size_t index = 0;
    while (index < comm->scaling_count && comm->scalings[index].in_use)
        index++;
    if (index == comm->scaling_count) {
        struct scaling *table = reallocarray(comm->scalings, index + 1, sizeof *table);
        if (!table)
            return false;
        comm->scalings = table;
        comm->scaling_count++;
    }
    comm->scalings[index] = scaling;
    *op = (nccl_op)(NCCL_BUILT_IN_OPS + index);
    return true;
}

nccl_result ncclRedOpCreatePreMulSum(nccl_op *op, void *scalar, nccl_type type,
                                     nccl_residence residence, nccl_comm *comm)
{
    TRY_NCCL(handle_check(comm, __func__));
    if (!op || !scalar)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    if (type < 0 || type >= TYPE_COUNT)
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: %d is no type", __func__, type);
    struct scaling scaling = {.in_use = true, .type = type};
    if (residence == NCCL_SCALAR_DEVICE)
        scaling.on_gpu = scalar;
    else if (residence == NCCL_SCALAR_HOST_IMMEDIATE)
        memcpy(&scaling.value, scalar, type_size((muster_type)type));
    else
        return REFUSE(NCCL_INVALID_ARGUMENT, "%s: %d is no residence", __func__, residence);
    pthread_mutex_lock(&comm->lock);
    const bool entered = enter(comm, scaling, op);
    pthread_mutex_unlock(&comm->lock);
    return entered ? NCCL_SUCCESS : REFUSE(NCCL_SYSTEM_ERROR, "%s: out of memory", __func__);
}
ALSO_FOR_PROFILERS(ncclRedOpCreatePreMulSum);

nccl_result ncclRedOpDestroy(nccl_op op, nccl_comm *comm)
{
    TRY_NCCL(handle_check(comm, __func__));
    pthread_mutex_lock(&comm->lock);
    struct scaling *entry = entry_of(comm, op);
    const bool known = entry || comm->stage == STAGE_RETIRED;
    if (entry)
        entry->in_use = false;
    pthread_mutex_unlock(&comm->lock);
    return known ? NCCL_SUCCESS
                 : REFUSE(NCCL_INVALID_ARGUMENT, "%s: %d is no operator that was created here",
                          __func__, op);
}
ALSO_FOR_PROFILERS(ncclRedOpDestroy);
