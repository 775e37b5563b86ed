/* The operators that a program creates with a scalar. Their numbers follow the built-in ones. */
#include "nccl/premulsum.h"

#include <stdlib.h>
#include <string.h>

#include "common/types.h"
#include "nccl/api.h"

/* With the lock. */
static struct premulsum *entry_of(const nccl_comm *comm, nccl_op op)
{
    const size_t index = (size_t)op - NCCL_BUILT_IN_OPS;
    return index < comm->premulsum_count && comm->premulsums[index].in_use
               ? &comm->premulsums[index]
               : NULL;
}

nccl_result premulsum_find(nccl_comm *comm, nccl_op op, nccl_type type, struct premulsum *found,
                           const char *call)
{
    pthread_mutex_lock(&comm->lock);
    const struct premulsum *entry = entry_of(comm, op);
    *found = entry ? *entry : (struct premulsum){0};
    pthread_mutex_unlock(&comm->lock);
    if (!found->in_use)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no operator of this communicator", call,
                         op);
    if (found->type != type)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: the operator was made for %s, not %s", call,
                         type_names[found->type], type_names[type]);
    return NCCL_SUCCESS;
}

/* With the lock. */
static bool add_entry(nccl_comm *comm, struct premulsum premulsum, nccl_op *op)
{
    size_t index = 0;
    while (index < comm->premulsum_count && comm->premulsums[index].in_use)
        index++;
    if (index == comm->premulsum_count) {
        struct premulsum *table = reallocarray(comm->premulsums, index + 1, sizeof *table);
        if (!table)
            return false;
        comm->premulsums = table;
        comm->premulsum_count++;
    }
    comm->premulsums[index] = premulsum;
    *op = (nccl_op)(NCCL_BUILT_IN_OPS + index);
    return true;
}

nccl_result ncclRedOpCreatePreMulSum(nccl_op *op, void *scalar, nccl_type type,
                                     nccl_residence residence, nccl_comm *comm)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    if (!op || !scalar)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s was given NULL", __func__);
    if (type < 0 || type >= TYPE_COUNT)
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no type", __func__, type);
    struct premulsum premulsum = {.in_use = true, .type = type};
    if (residence == NCCL_SCALAR_DEVICE)
        premulsum.on_gpu = scalar;
    else if (residence == NCCL_SCALAR_HOST_IMMEDIATE)
        memcpy(&premulsum.value, scalar, type_size((muster_type)type));
    else
        return FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no residence", __func__, residence);
    pthread_mutex_lock(&comm->lock);
    const bool added = add_entry(comm, premulsum, op);
    pthread_mutex_unlock(&comm->lock);
    return added ? NCCL_SUCCESS : FAIL_NCCL(NCCL_SYSTEM_ERROR, "%s: out of memory", __func__);
}
ALSO_FOR_PROFILERS(ncclRedOpCreatePreMulSum);

nccl_result ncclRedOpDestroy(nccl_op op, nccl_comm *comm)
{
    TRY_NCCL(comm_state_check(comm, __func__));
    pthread_mutex_lock(&comm->lock);
    struct premulsum *entry = entry_of(comm, op);
    const bool known = entry || comm->stage == STAGE_EXITING;
    if (entry)
        entry->in_use = false;
    pthread_mutex_unlock(&comm->lock);
    return known ? NCCL_SUCCESS
                 : FAIL_NCCL(NCCL_INVALID_ARGUMENT, "%s: %d is no operator that was created here",
                             __func__, op);
}
ALSO_FOR_PROFILERS(ncclRedOpDestroy);
