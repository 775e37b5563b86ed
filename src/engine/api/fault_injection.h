/* The drills of MUSTER_FAULT that act on operations. */
#ifndef MUSTER_ENGINE_API_FAULT_INJECTION_H
#define MUSTER_ENGINE_API_FAULT_INJECTION_H

#include "muster.h"

/* Before a group is submitted: drops it, or halves one of its operations. */
void fault_injection_before_group(muster_comm *comm);

/* Before each of its batches, which have their numbers by then: holds it up. */
muster_status fault_injection_before_batch(muster_comm *comm, muster_error *error);

/* After the group, for the corruption drill alone. */
muster_status fault_injection_after_group(muster_comm *comm, muster_error *error);

#endif
