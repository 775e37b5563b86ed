/* How ranks, operations and times are written in a diagnosis. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_FORMAT_H
#define MUSTER_ENGINE_DIAGNOSIS_FORMAT_H

#include "common/record/record.h"

struct words {
    char text[200];
};

/* Ranks of one communicator. */
struct crowd {
    bool has[PLAN_MAX_RANKS];
};

int crowd_size(const struct crowd *crowd);

/* The lowest; -1 if there is none. */
int crowd_first(const struct crowd *crowd);

/* "rank 5 (node2, GPU 1, pid 4711)". Of a seat without a pid, only the rank is known. */
struct words words_for_rank(const struct record_seat *seat);

/* "ranks 0-4 and 6-7", or "rank 5". `seats` are by rank. */
struct words words_for_ranks(const struct record_seat *seats, const struct crowd *crowd);

/* The same with where they are, as far as that is one place. */
struct words words_for_crowd(const struct record_seat *seats, const struct crowd *crowd);

/* "64 MiB" */
struct words words_for_bytes(uint64_t bytes);

/* "60 s", "1.25 ms" or "80 us" */
struct words words_for_time(uint64_t ns);

/* "all_reduce of 4096 bytes, float sum": all that ranks must agree on. */
struct words words_for_arguments(const struct record_call *call);

#endif
