/*
 * Running works and p2p ops on a CPU. These functions never wait: they go as far as they can and
 * return, so that one thread can advance several ranks in turn.
 */
#ifndef MUSTER_KERNELS_CPU_RUN_H
#define MUSTER_KERNELS_CPU_RUN_H

#include <stdalign.h>

#include "kernels/cpu/fifo.h"
#include "kernels/executor.h"

enum work_phase { WORK_NEW, WORK_ENTRY_BARRIER, WORK_STEPS, WORK_EXIT_BARRIER };

struct work_run {
    enum work_phase phase; /* WORK_NEW again once a work is done */
    const struct sliced_plan *sliced;
    const struct plan *plan; /* the plan of `sliced`, or its variant for this slice */
    uint64_t call_hash;
    uint64_t start;  /* of the current slice, or pair of slices */
    uint32_t turn;   /* how many steps have run since that start */
    uint64_t offset; /* of the slice that the current step is for */
    uint32_t step;
    uint32_t next; /* the first operand, or peer, that is still awaited */
    bool all_registered;
    uint64_t entry_messages[PLAN_MAX_PEERS][ENTRY_FIELDS];

    /* By operand: the step's sources, then its destinations, then its signals. */
    char *addresses[2 * STEP_MAX_WIDTH];
    uint32_t lengths[2 * STEP_MAX_WIDTH];
    struct fifo fifos[2 * STEP_MAX_WIDTH];
    const uint64_t *scalars[STEP_MAX_WIDTH];
    alignas(64) char unpacked[2 * STEP_MAX_WIDTH][CPU_LL_SLOT_BYTES];
};

enum cpu_p2p_phase {
    P2P_PHASE_QUEUED,
    P2P_PHASE_AWAIT_ADDRESS,
    P2P_PHASE_STAGED,
    P2P_PHASE_ZERO_COPY,
    P2P_PHASE_AWAIT_SENDER,
    P2P_PHASE_DONE
};

/* One p2p op's progress. Start from zeros. */
struct cpu_p2p_channel {
    enum cpu_p2p_phase phase;
    uint64_t call_hash;
    uint64_t offset;
    char *target;
};

/* Unless they finish, both functions describe in `stall` what they are waiting for. */
enum executor_progress work_run_advance(struct work_run *run, const struct endpoint *self,
                                        const struct work *work, struct stall *stall);
enum executor_progress p2p_ops_advance(struct cpu_p2p_channel *channels,
                                       const struct endpoint *self,
                                       const struct executor_batch *batch, struct stall *stall);

#endif
