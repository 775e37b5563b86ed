/*
 * The monitor of a rank. It updates the heartbeat of the flight record, and answers for the rank
 * after a failure. All monitors of a process share one thread.
 *
 * A failure ends the record. Each rank then waits, higher ranks for longer, and the first rank
 * whose wait ends coordinates a postmortem. A rank that is queried meanwhile only sends its
 * snapshot. If two ranks coordinate at once, the higher rank yields. The thread calls no driver and
 * waits for no other rank, so it answers wherever the rank is stuck.
 */
#ifndef MUSTER_ENGINE_FLIGHT_MONITOR_H
#define MUSTER_ENGINE_FLIGHT_MONITOR_H

#include "engine/flight/postmortem.h"
#include "engine/flight/timestamp_thread.h"

/* After calls that differ, the time that other ranks get to call, and so form a majority. */
#define MONITOR_ARRIVAL_NS (250 * NS_PER_MS)

struct monitor_config {
    struct record *record;
    const struct executor_status *exec_status;
    struct timestamp_thread *timestamp_thread; /* NULL in host memory */
    const struct unique_id *ids;               /* by rank */
    int listener;                              /* at this rank's id; or -1 */
    const struct local_settings *settings;

    /* These run on the monitor thread, so they must not wait for other ranks. */
    void (*on_stall)(void *context); /* a stall that no other thread has noticed */
    void (*on_result)(void *context, const struct postmortem_result *result);
    void (*on_heartbeat)(void *context); /* every HEARTBEAT_PERIOD_NS, until a failure */
    void *context;
};

struct monitor;

/* Owns the listener, even if it fails. All else in `config` must outlive the monitor. */
muster_status monitor_start(struct monitor **monitor, const struct monitor_config *config,
                            muster_error *error);

/* From any thread. The first failure ends the record, and later failures are ignored. */
void monitor_record_failure(struct monitor *monitor, muster_status status, const char *text);

/*
 * From any thread. NULL until the postmortem is over. A rank that was itself paused cannot know who
 * is left, and so may end with a result that is empty.
 */
const struct postmortem_result *monitor_result(const struct monitor *monitor);

/* From any thread: there has been a failure, and no result yet. */
bool monitor_is_busy(const struct monitor *monitor);

/* The first lets a postmortem end, and then ends the monitor. Both accept NULL. */
void monitor_stop(struct monitor *monitor);
void monitor_free(struct monitor *monitor);

#endif
