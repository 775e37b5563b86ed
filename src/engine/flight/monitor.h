/*
 * The thread beside each rank that keeps its flight record up, and speaks for it after a failure.
 *
 * A failure seals the record. The ranks then wait for longer the higher they are, and the first
 * whose time comes presides over a postmortem; one that is summoned meanwhile only testifies. If
 * two preside at once, the higher yields. The thread calls no driver and waits for no other rank,
 * so it answers whatever the rank is stuck in.
 */
#ifndef MUSTER_ENGINE_FLIGHT_MONITOR_H
#define MUSTER_ENGINE_FLIGHT_MONITOR_H

#include "engine/flight/postmortem.h"
#include "engine/flight/timestamp_thread.h"

/* After calls that differ, the time that other ranks get to make theirs, which outvote the odd one.
 */
#define MONITOR_ARRIVAL_NS (250 * NS_PER_MS)

struct monitor_config {
    struct record *record;
    const struct executor_status *exec_status;
    struct timestamp_thread *timestamp_thread; /* NULL in host memory */
    const struct unique_id *ids;               /* by rank */
    int listener;                              /* at this rank's id; or -1 */
    const struct local_settings *settings;

    /* On the witness's thread, so they must not wait for other ranks. */
    void (*on_stall)(void *context); /* that nobody has noticed */
    void (*on_result)(void *context, const struct postmortem_result *result);
    void (*on_heartbeat)(void *context); /* every HEARTBEAT_PERIOD_NS, until a failure */
    void *context;
};

struct monitor;

/* Takes the listener over, even if it fails. All else must outlive it. */
muster_status monitor_start(struct monitor **monitor, const struct monitor_config *config,
                            muster_error *error);

/* From any thread. The first failure stands. */
void monitor_freeze_record(struct monitor *monitor, muster_status status, const char *text);

/*
 * From any thread. NULL until the postmortem is over. A rank that was itself paused cannot know who
 * is left, and so may end with a result that is empty.
 */
const struct postmortem_result *monitor_result(const struct monitor *monitor);

/* From any thread: there has been a failure, and no result yet. */
bool monitor_is_busy(const struct monitor *monitor);

/* Lets a postmortem end, and then the thread. Both accept NULL. */
void monitor_stop(struct monitor *monitor);
void monitor_free(struct monitor *monitor);

#endif
