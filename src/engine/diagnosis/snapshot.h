/* The part of a flight record that a diagnosis needs. Plain bytes, so that ranks can pool it. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_SNAPSHOT_H
#define MUSTER_ENGINE_DIAGNOSIS_SNAPSHOT_H

#include "common/clock.h"
#include "common/record/record.h"

enum { TESTIMONY_DEEDS = 96 };

/* A GPU does not say when a wait ends, but renews it far more often than this while it lasts. */
#define WAIT_STALE_NS (500 * NS_PER_MS)

struct testimony {
    struct record_front front;

    /* The operations around the one that it has reached. A GPU's host may be far ahead of that. */
    struct deed deeds[TESTIMONY_DEEDS];
    uint32_t deed_count;

    uint32_t presides; /* in an inquest of its own */
};

/* The record may be in use. */
void testimony_take(struct testimony *testimony, const struct record *record);

/* Makes what came from elsewhere safe to use. False if it is not that rank's. */
bool testimony_tidy(struct testimony *testimony, uint32_t rank, uint32_t ranks);

/* What a channel was waiting for when the record ended; NULL if nothing. */
const struct record_wait *testimony_wait(const struct testimony *testimony, int channel);

/* The one that has lasted longest; NULL if there is none. */
const struct record_wait *testimony_longest_wait(const struct testimony *testimony);

/* These return NULL where the testimony has no such operation. */
const struct deed *testimony_deed(const struct testimony *testimony, uint64_t number);
const struct deed *testimony_unfinished(const struct testimony *testimony);
const struct deed *testimony_last(const struct testimony *testimony);

static inline uint64_t wait_length(const struct record_wait *wait)
{
    return wait->seen_ns - wait->since_ns;
}

#endif
