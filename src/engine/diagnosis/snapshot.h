/* The part of a flight record that a diagnosis needs. Plain bytes, for ranks to exchange. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_SNAPSHOT_H
#define MUSTER_ENGINE_DIAGNOSIS_SNAPSHOT_H

#include "common/clock.h"
#include "common/record/record.h"

enum { SNAPSHOT_OPS = 96, SNAPSHOT_PEERS = 256 };

/* A GPU does not say when a wait ends, but renews it far more often than this while it lasts. */
#define WAIT_STALE_NS (500 * NS_PER_MS)

struct peer_messages {
    uint32_t peer;
    struct record_messages messages;
};

struct snapshot {
    struct record_front front;

    /* The operations around the rank's current one. A GPU's host thread may be far ahead of it. */
    struct record_op ops[SNAPSHOT_OPS];
    uint32_t op_count;

    uint32_t is_coordinator; /* the rank coordinates a postmortem of its own */

    /* The counts of messages with most peers, and with the others, by rank, as far as they fit. */
    struct record_messages usual_messages;
    struct peer_messages unusual[SNAPSHOT_PEERS];
    uint32_t unusual_count;
    uint32_t first_unknown_peer;
};

/* The record may be in use. */
void snapshot_take(struct snapshot *snapshot, const struct record *record);

/* Makes a snapshot from another process safe to use. False if it is not that rank's. */
bool snapshot_sanitize(struct snapshot *snapshot, uint32_t rank, uint32_t ranks);

/* False if the snapshot had no room for that peer. */
bool snapshot_messages(const struct snapshot *snapshot, uint32_t peer,
                       struct record_messages *messages);

/* What a channel was waiting for when the record ended; NULL if nothing. */
const struct record_wait *snapshot_wait(const struct snapshot *snapshot, int channel);

/* The wait that has lasted longest; NULL if there is none. */
const struct record_wait *snapshot_longest_wait(const struct snapshot *snapshot);

/* These return NULL where the snapshot has no such operation. */
const struct record_op *snapshot_op(const struct snapshot *snapshot, uint64_t number);
const struct record_op *snapshot_collective(const struct snapshot *snapshot, uint64_t position);
const struct record_op *snapshot_unfinished(const struct snapshot *snapshot);
const struct record_op *snapshot_last(const struct snapshot *snapshot);

/* When an operation last ended; 0 if none has. */
uint64_t snapshot_last_end(const struct snapshot *snapshot);

static inline uint64_t wait_length(const struct record_wait *wait)
{
    return wait->seen_ns - wait->since_ns;
}

#endif
