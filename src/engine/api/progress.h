/* Advancing executors until their batches are done. */
#ifndef MUSTER_ENGINE_API_PROGRESS_H
#define MUSTER_ENGINE_API_PROGRESS_H

#include "kernels/executor.h"

enum progress_phase { PHASE_DONE, PHASE_RUNNING, PHASE_FLUSHING };

struct progress_state {
    enum progress_phase phase;
    uint64_t flush_until;
};

/* Submits a communicator's next batch; false if there is none. */
typedef bool progress_refill_fn(muster_comm *comm);

/* Every communicator must have been given a batch. `refill` may be NULL. */
void progress_run(muster_comm *const *comms, int count, progress_refill_fn *refill);

/* Runs the batch of a start-up test, and waits for it. It leaves the executor a short timeout. */
muster_status progress_run_selftest(muster_comm *comm, const struct executor_batch *batch,
                                    muster_error *error);

#endif
