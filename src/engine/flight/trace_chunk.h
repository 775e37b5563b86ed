/* A flight record's history in pieces. Plain bytes, small enough for ranks to exchange. */
#ifndef MUSTER_ENGINE_FLIGHT_TRACE_CHUNK_H
#define MUSTER_ENGINE_FLIGHT_TRACE_CHUNK_H

#include "common/record/record.h"

enum { EXCERPT_DEEDS = 128, EXCERPT_SAMPLES = 128, EXCERPT_FAILOVERS = 4 };

/* How many of each have been taken, or passed over. Start from zeros. */
struct excerpt_cursor {
    uint64_t calls;
    uint64_t samples;
    uint64_t failovers;
};

struct excerpt {
    struct record_head head;
    uint64_t ended_ns; /* when the record was sealed, or last kept up */
    uint64_t lost;     /* operations that had left the record before they were taken */
    uint32_t deed_count, sample_count, failover_count;
    struct record_method methods[RECORD_METHODS];
    char nics[RECORD_NICS][NIC_NAME_SIZE];
    struct deed deeds[EXCERPT_DEEDS];
    struct record_sample samples[EXCERPT_SAMPLES];
    struct failover failovers[EXCERPT_FAILOVERS]; /* with peers numbered as in the job */
};

/* How many excerpts it takes to catch up with the record, which may be in use. */
uint64_t excerpt_count(const struct record *record, const struct excerpt_cursor *cursor);

/* Takes the next, and moves on. Its texts and indices are safe to use. */
void excerpt_take(struct excerpt *excerpt, const struct record *record,
                  struct excerpt_cursor *cursor);

#endif
