/* NVLS: whether the NVSwitches reduce and copy for a communicator, and why not. */
#ifndef MUSTER_ENGINE_INIT_NVLS_H
#define MUSTER_ENGINE_INIT_NVLS_H

#include "common/run_fact/run_fact.h"
#include "engine/api/window.h"

/* The same on every rank. Start from zeros. */
struct nvls {
    bool passed; /* its start-up test */
    bool failed; /* there, although the hardware has it */
    bool degraded;
    struct run_fact failure; /* if it has failed */
    uint64_t windows_bound;

    /* Either may be empty. */
    muster_error start_note;
    muster_error window_note; /* about the first window that got less than it might */
};

/*
 * Collective, as the last step of connecting. Decides, tests and notes; a failure of NVLS alone is
 * no error. All ranks of `fence`, which include the communicator's, must call it together: none
 * allocates while another runs the test, and all return the same status.
 */
muster_status nvls_start(muster_comm *comm, struct bootstrap *fence, muster_error *error);

/* Writes the window note if it is the first, and the log always. Returns a record to add. */
struct run_fact nvls_note_window(muster_comm *comm, enum fallback_kind kind, const char *what,
                                 const char *reason);

/* The steps of the test. Start from zeros. */
struct nvls_selftest {
    muster_window window;
    float *values;
};

/* Collective; all ranks return the same. */
muster_status nvls_selftest_prepare(struct nvls_selftest *test, muster_comm *comm,
                                    muster_error *error);

/* All ranks must run it at once. Only a failure of the GPU itself is an error. */
muster_status nvls_selftest_run(struct nvls_selftest *test, muster_comm *comm, muster_error *error);

/* What this rank got. After a failure on any rank, the links must be reopened. */
muster_status nvls_selftest_check(struct nvls_selftest *test, muster_comm *comm,
                                  muster_error *error);
void nvls_selftest_close(struct nvls_selftest *test, const muster_comm *comm);

#endif
