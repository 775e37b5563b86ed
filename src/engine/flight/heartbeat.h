/* Updating the parts of a flight record that no operation writes: its heartbeat and its waits. */
#ifndef MUSTER_ENGINE_FLIGHT_HEARTBEAT_H
#define MUSTER_ENGINE_FLIGHT_HEARTBEAT_H

#include "common/clock.h"
#include "common/record/record.h"

#define HEARTBEAT_PERIOD_NS (100 * NS_PER_MS)

/* Start from zeros, with the first two fields set. For one thread. */
struct heartbeat {
    struct record *record;
    const struct executor_status *exec_status;
    struct long_wait seen[MAX_CHANNELS];
    uint64_t resumed_at;
};

/* Call it every HEARTBEAT_PERIOD_NS, until the record is frozen. */
void heartbeat_update(struct heartbeat *heartbeat, uint64_t now);

/* Once the record is frozen: adds the last waits, the failed wait and lost local processes. */
void heartbeat_finish(struct heartbeat *heartbeat);

#endif
