/* Taking executors forward until their batches are done. */
#ifndef MUSTER_ENGINE_API_PROGRESS_H
#define MUSTER_ENGINE_API_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

#include "muster.h"

enum drive_phase { DRIVE_DONE, DRIVE_RUNNING, DRIVE_FLUSHING };

/* How far a communicator has come. */
struct drive {
    enum drive_phase phase;
    uint64_t flush_until;
};

/* Submits a communicator's next batch; false if there is none. */
typedef bool drive_refill(muster_comm *comm);

/* All must have been given a batch. `refill` may be NULL. */
void drive_executors(muster_comm *const *comms, int count, drive_refill *refill);

#endif
