/* A chunk of a flight record's history. Plain bytes, small enough for ranks to exchange. */
#ifndef MUSTER_ENGINE_FLIGHT_TRACE_CHUNK_H
#define MUSTER_ENGINE_FLIGHT_TRACE_CHUNK_H

#include "common/record/record.h"

enum { TRACE_CHUNK_OPS = 128, TRACE_CHUNK_SAMPLES = 128, TRACE_CHUNK_FAILOVERS = 4 };

/* How many items of each kind have been taken or skipped. Start from zeros. */
struct trace_chunk_cursor {
    uint64_t calls;
    uint64_t samples;
    uint64_t failovers;
};

struct trace_chunk {
    struct record_head head;
    uint64_t ended_ns; /* the time of the record's failure, or of its last heartbeat */
    uint64_t lost;     /* operations that had left the record before they were taken */
    uint32_t op_count, sample_count, failover_count;
    struct record_method methods[RECORD_METHODS];
    char nics[RECORD_NICS][NIC_NAME_SIZE];
    struct record_op ops[TRACE_CHUNK_OPS];
    struct record_sample samples[TRACE_CHUNK_SAMPLES];
    struct failover failovers[TRACE_CHUNK_FAILOVERS]; /* with peers numbered as in the job */
};

/* How many trace chunks it takes to catch up with the record, which may be in use. */
uint64_t trace_chunk_count(const struct record *record, const struct trace_chunk_cursor *cursor);

/* Takes the next chunk, and advances the cursor. The chunk's texts and indices are safe to use. */
void trace_chunk_take(struct trace_chunk *chunk, const struct record *record,
                      struct trace_chunk_cursor *cursor);

#endif
