/*
 * Runs of works and of p2p ops on a CPU. A run never waits: it goes as far as it can and returns,
 * so that one thread can take several ranks forward in turn.
 */
#ifndef MUSTER_KERNELS_CPU_RUN_H
#define MUSTER_KERNELS_CPU_RUN_H

#include <stdalign.h>

#include "kernels/cpu/fifo.h"
#include "kernels/executor.h"

enum work_phase { WORK_NEW, WORK_GREETING, WORK_STEPS, WORK_FAREWELL };

struct work_run {
    enum work_phase phase; /* WORK_NEW again once a work is done */
    const struct sliced_plan *sliced;
    uint64_t history;
    uint64_t offset;
    uint32_t step;
    uint32_t next; /* the first operand, or peer, that is still awaited */
    bool all_registered;
    struct sliced_plan spread; /* stands in for a multicast route, since a CPU has no switch */
    uint64_t greetings[PLAN_MAX_PEERS][ENTRY_FIELDS];

    /* By operand: the step's sources, then its destinations. */
    char *places[2 * STEP_MAX_WIDTH];
    uint32_t lengths[2 * STEP_MAX_WIDTH];
    struct fifo fifos[2 * STEP_MAX_WIDTH];
    const uint64_t *scalars[STEP_MAX_WIDTH];
    alignas(64) char unpacked[2 * STEP_MAX_WIDTH][CPU_LL_SLOT_BYTES];
};

enum flow_phase { FLOW_QUEUED, FLOW_OFFER, FLOW_STAGED, FLOW_DIRECT, FLOW_WRITTEN, FLOW_DONE };

/* One p2p op's progress. Start from zeros. */
struct flow {
    enum flow_phase phase;
    uint64_t history;
    uint64_t offset;
    char *target;
};

/* Unless they finish, both leave in `lack` what they need in order to go on. */
enum executor_progress work_run_advance(struct work_run *run, const struct endpoint *self,
                                        const struct work *work, struct stall *lack);
enum executor_progress p2p_ops_advance(struct flow *flows, const struct endpoint *self,
                                       const struct executor_batch *batch, struct stall *lack);

#endif
