/*
 * What the analysis needs of one flight record. It is made on the record's own host, where the
 * rank's process can be seen. Plain bytes, for the hosts to send.
 */
#ifndef MUSTER_TOOLS_ANALYZE_RECORD_DIGEST_H
#define MUSTER_TOOLS_ANALYZE_RECORD_DIGEST_H

#include "common/host.h"
#include "common/record/record_file.h"
#include "engine/diagnosis/snapshot.h"
#include "engine/diagnosis/straggler.h"

/* A rank that runs renews its heartbeat far more often than this. */
#define SILENCE_NS (1500 * NS_PER_MS)

/* A record's file and process, at the moment when it was read. */
struct record_state {
    uint64_t file_bytes;
    uint64_t written_unix_s;
    uint64_t read_ns;           /* on the reader's clock */
    uint64_t quiet_ns;          /* since the last heartbeat */
    enum process_state process; /* PROCESS_HIDDEN on another host, or in another container */
};

/* Fills in all but the first two fields. */
void record_state_find(struct record_state *state, const struct record_front *front);

/* Whether the process still exists, as far as can be seen. */
static inline bool record_state_is_alive(const struct record_state *state)
{
    return state->process == PROCESS_HIDDEN ? state->quiet_ns < 3 * SILENCE_NS
                                            : state->process != PROCESS_GONE;
}

/* The few longest times are left out of sums, so that a start-up or a checkpoint counts nothing. */
enum { LONGEST_LEFT_OUT = 3 };

struct trimmed_sum {
    uint64_t all;
    uint64_t longest[LONGEST_LEFT_OUT];
};

void trimmed_sum_add(struct trimmed_sum *sum, uint64_t ns);
uint64_t trimmed_sum_value(const struct trimmed_sum *sum);

/* The rank's recent operations. */
struct op_durations {
    uint64_t first, end; /* the positions of the collectives among them; `end` is not included */
    uint64_t span_ns;    /* the trimmed sum of the times from one operation's end to the next */
    uint64_t p2p_ns;     /* the trimmed sum of the times in sends and receives */
    uint64_t untimed;    /* how many have no times */

    /* By position modulo the length. 0 unless the collective has ended and needs all ranks. */
    uint32_t us[TIMESTAMP_COUNT];
};

struct digest_total {
    uint32_t operation;
    uint32_t size_class;
    struct record_total sums;
};

struct record_digest {
    struct record_state state;
    struct record_extent extent;
    struct snapshot snapshot;
    struct rank_pace pace;
    struct op_durations durations;
    uint64_t first_start_ns, last_end_ns; /* of the operations in the totals */
    uint64_t total_count;
    struct digest_total totals[];
};

static inline size_t record_digest_size(const struct record_digest *digest)
{
    return sizeof *digest + digest->total_count * sizeof *digest->totals;
}

/* From malloc, or NULL. It completes the record's totals. */
struct record_digest *record_digest_make(struct record *record, const struct record_extent *extent,
                                         const struct record_state *state);

/* Makes a digest from another process safe to use. False if it is damaged, or is over `room` bytes.
 */
bool record_digest_sanitize(struct record_digest *digest, size_t room);

/* Such a collective ends on no rank before the last rank has started it. */
static inline bool needs_all_ranks(enum operation operation, uint64_t bytes)
{
    return bytes > 0 && operation < OPERATION_BROADCAST;
}

#endif
