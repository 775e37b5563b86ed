/* Injecting the faults of MUSTER_FAULT that act on operations. */
#ifndef MUSTER_ENGINE_API_FAULT_INJECTION_H
#define MUSTER_ENGINE_API_FAULT_INJECTION_H

#include "muster.h"

/* Drops the group, or halves one of its operations. */
void fault_injection_before_group(muster_comm *comm);

/* Delays the batch, which must have its numbers. */
muster_status fault_injection_before_batch(muster_comm *comm, muster_error *error);

/* Corrupts the results. Call it only for FAULT_CORRUPT. */
muster_status fault_injection_after_group(muster_comm *comm, muster_error *error);

#endif
