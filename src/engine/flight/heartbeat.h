/* Keeping up the parts of a flight record that no operation writes: its pulse and its waits. */
#ifndef MUSTER_ENGINE_FLIGHT_HEARTBEAT_H
#define MUSTER_ENGINE_FLIGHT_HEARTBEAT_H

#include "common/clock.h"
#include "common/record/record.h"

#define HEARTBEAT_PERIOD_NS (100 * NS_PER_MS)

/* Zeros but for the first two. For one thread. */
struct heartbeat {
    struct record *record;
    const struct executor_status *exec_status;
    struct long_wait seen[MAX_CHANNELS];
    uint64_t resumed_at;
};

/* Call it after every pause, until the record is sealed. */
void heartbeat_update(struct heartbeat *heartbeat, uint64_t now);

/* Once it is sealed: the last look, the wait that failed, and the processes of this host. */
void heartbeat_finish(struct heartbeat *heartbeat);

#endif
