/*
 * The plan checker: runs all ranks' plans on symbols in place of data, under the rules of plan.h.
 *
 * One schedule stands for all schedules. A step that can run stays able to until it does, and each
 * link has one writer and one reader, so neither a deadlock nor what a slot carries depends on who
 * goes first. Only accesses to peers' buffers and scratch could, and those must not conflict at
 * all.
 *
 * A plan that fails is MUSTER_INVALID, and the text names a rank and a step. `error` is never NULL.
 */
#ifndef MUSTER_TESTS_ENGINE_PLAN_CHECKER_CHECKER_H
#define MUSTER_TESTS_ENGINE_PLAN_CHECKER_CHECKER_H

#include "common/exec/layout.h"
#include "muster.h"

/* The ranks whose inputs a chunk of an output must hold. With none, it must not be written. */
struct contributors {
    uint16_t first;
    uint16_t count;
};

/* Every rank's plan, and what they are for. */
struct checker_collective {
    int ranks;
    const struct plan *plans;
    const struct contributors *goal; /* by rank, then by chunk */
    bool reduces;                    /* each result must be completed, for avg */
    bool in_place;                   /* a rank's input and output may be one buffer */
    bool transposes; /* chunk c of rank r must hold chunk r of rank c, and nothing is reduced */
};

/*
 * Proves, under every protocol and over more slices than a link has slots, that:
 * - the plans are well formed, and none of them waits for ever or leaves a slot unread;
 * - each output holds each of its contributions once, and is completed once, after the last;
 * - ranks that must hold the same contributions have them in the same order, rounded alike;
 * - no two accesses to a chunk conflict, and in place no input is read after it was overwritten;
 * - no slice can touch scratch that another slice, of any operation, still uses.
 */
muster_status checker_prove(const struct checker_collective *collective, muster_error *error);

struct checker_operation {
    const struct checker_collective *collective;
    enum protocol protocol; /* a plan that runs only under Simple ignores it */
    uint32_t slices;
};

/* The same for operations that follow each other on the same links, with no barrier between. */
muster_status checker_prove_sequence(const struct checker_operation *operations, int count,
                                     muster_error *error);

/* What a collective moves between ranks, through slots or by accessing their buffers. */
struct checker_traffic {
    uint64_t total;       /* that ranks send, to each other or to a switch */
    uint64_t min_total;   /* without multicast, no plans that reach the goal move fewer bytes */
    uint64_t max_at_rank; /* that one rank sends, or receives */
    uint64_t max_on_link;
    int peers; /* the most that a rank sends to, or receives from, in one step */
    int hops;  /* the longest chain of signals, of which each waits for the one before */
};

/* `link_bytes` gets ranks x ranks counts, by sender and then by receiver; multicast is in none. */
muster_status checker_measure(const struct checker_collective *collective, uint64_t chunk_bytes,
                              struct checker_traffic *traffic, uint64_t *link_bytes,
                              muster_error *error);

/* Adds the chunks that a rank sends to the switch of its island, and receives from it. */
void checker_count_multicast(const struct checker_collective *collective, size_t rank,
                             uint64_t chunk_bytes, uint64_t *sent, uint64_t *received);

/* The most times that any chain of signals crosses between islands. */
muster_status checker_count_crossings(const struct checker_collective *collective,
                                      const struct layout *layout, int *crossings,
                                      muster_error *error);

#endif
