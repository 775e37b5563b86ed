/* The names and sizes of element types, and the names of operators and operations. */
#ifndef MUSTER_COMMON_TYPES_H
#define MUSTER_COMMON_TYPES_H

#include "common/sizes.h"
#include "muster.h"

enum { TYPE_COUNT = MUSTER_F8E5M2 + 1, OP_COUNT = MUSTER_MULSUM + 1 };

/* A group's sends and receives together count as one operation. */
enum operation {
    OPERATION_ALL_REDUCE,
    OPERATION_ALL_GATHER,
    OPERATION_REDUCE_SCATTER,
    OPERATION_ALLTOALL,
    OPERATION_BROADCAST, /* from here on, collectives have a root */
    OPERATION_REDUCE,
    OPERATION_GATHER,
    OPERATION_SCATTER,
    OPERATION_P2P,
    OPERATION_COUNT,
    COLLECTIVE_COUNT = OPERATION_P2P
};

extern const char *const operation_names[OPERATION_COUNT];

/* Indexed by muster_type and muster_op; spelled as on the command line. */
extern const char *const type_names[TYPE_COUNT];
extern const char *const op_names[OP_COUNT];

PORTABLE size_t type_size(muster_type type)
{
    switch (type) {
    case MUSTER_INT64:
    case MUSTER_UINT64:
    case MUSTER_DOUBLE:
        return 8;
    case MUSTER_INT32:
    case MUSTER_UINT32:
    case MUSTER_FLOAT:
        return 4;
    case MUSTER_HALF:
    case MUSTER_BFLOAT16:
        return 2;
    default:
        return 1;
    }
}

#endif
