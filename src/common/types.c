/* The names of element types, operators and operations. */
#include "common/types.h"

const char *const type_names[TYPE_COUNT] = {
    [MUSTER_INT8] = "int8",         [MUSTER_UINT8] = "uint8",   [MUSTER_INT32] = "int32",
    [MUSTER_UINT32] = "uint32",     [MUSTER_INT64] = "int64",   [MUSTER_UINT64] = "uint64",
    [MUSTER_HALF] = "half",         [MUSTER_FLOAT] = "float",   [MUSTER_DOUBLE] = "double",
    [MUSTER_BFLOAT16] = "bfloat16", [MUSTER_F8E4M3] = "f8e4m3", [MUSTER_F8E5M2] = "f8e5m2",
};

const char *const op_names[OP_COUNT] = {
    [MUSTER_SUM] = "sum", [MUSTER_PROD] = "prod", [MUSTER_MAX] = "max",
    [MUSTER_MIN] = "min", [MUSTER_AVG] = "avg",   [MUSTER_MULSUM] = "mulsum",
};

const char *const operation_names[OPERATION_COUNT] = {
    [OPERATION_ALL_REDUCE] = "all_reduce",
    [OPERATION_ALL_GATHER] = "all_gather",
    [OPERATION_REDUCE_SCATTER] = "reduce_scatter",
    [OPERATION_ALLTOALL] = "alltoall",
    [OPERATION_BROADCAST] = "broadcast",
    [OPERATION_REDUCE] = "reduce",
    [OPERATION_GATHER] = "gather",
    [OPERATION_SCATTER] = "scatter",
    [OPERATION_P2P] = "send/recv",
};
