/* Taking executors forward until their batches are done. */
#ifndef MUSTER_ENGINE_DRIVE_H
#define MUSTER_ENGINE_DRIVE_H

#include "muster.h"

/* Each must have a batch submitted. Returns at once for GPUs; ends by the executors' deadlines. */
void drive_executors(muster_comm *const *comms, int count);

#endif
