/* The operators that a program creates: sums of inputs that are first multiplied by a scalar. */
#ifndef MUSTER_NCCL_PREMULSUM_H
#define MUSTER_NCCL_PREMULSUM_H

#include "nccl/comm_state.h"

/* Refuses an operator that the communicator lacks, or has for another type. */
nccl_result premulsum_find(nccl_comm *comm, nccl_op op, nccl_type type, struct premulsum *found,
                           const char *call);

#endif
