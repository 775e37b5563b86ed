/* NVLS: whether the NVSwitches reduce and copy for a communicator, and why not. */
#ifndef MUSTER_ENGINE_INIT_NVLS_H
#define MUSTER_ENGINE_INIT_NVLS_H

#include "common/run_fact/run_fact.h"

struct bootstrap;

/* The same on every rank. Start from zeros. */
struct nvls {
    bool passed; /* its start-up test */
    bool failed; /* at start-up, although the hardware has it */
    bool degraded;
    struct run_fact failure; /* if it has failed */
    muster_error note;       /* may be empty */
    muster_window *scratch;  /* this rank's own; NULL unless some method needs it */
};

/*
 * Collective, as the last step of connecting. A failure of NVLS alone is no error. All ranks of
 * `barrier_group`, which include the communicator's ranks, must call it together: no rank allocates
 * while another runs the test, and all return the same status.
 */
muster_status nvls_start(muster_comm *comm, struct bootstrap *barrier_group, muster_error *error);

/* For a rank of `barrier_group` that belongs to no communicator that is starting. */
muster_status nvls_await_others(muster_comm *comm, struct bootstrap *barrier_group,
                                muster_error *error);

/* Frees the scratch. No operation may be running. */
void nvls_stop(muster_comm *comm);

#endif
