/* How ranks, operations and times are written in a diagnosis. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_FORMAT_H
#define MUSTER_ENGINE_DIAGNOSIS_FORMAT_H

#include "common/format.h"
#include "common/record/record.h"

/* A set of ranks of one communicator. */
struct rank_set {
    bool has[RECORD_MAX_RANKS];
};

int rank_set_size(const struct rank_set *set);

/* The lowest rank from `from` on; -1 if there is none. */
int rank_set_next(const struct rank_set *set, int from);

static inline int rank_set_first(const struct rank_set *set)
{
    return rank_set_next(set, 0);
}

/* "rank 5 (node2, GPU 1, pid 4711)". Without a pid, only the rank is known. */
struct formatted_text format_rank(const struct record_rank_info *rank_info);

/* "ranks 0-4 and 6-7", or "rank 5". `rank_infos` is by rank. */
struct formatted_text format_rank_numbers(const struct record_rank_info *rank_infos,
                                          const struct rank_set *set);

/* The same, with the ranks' host and pid if they share them. */
struct formatted_text format_rank_set(const struct record_rank_info *rank_infos,
                                      const struct rank_set *set);

/* "60 s", "1.25 ms" or "80 us" */
struct formatted_text format_duration(uint64_t ns);

/* "all_reduce of 4096 bytes, float sum": all that ranks must agree on. NCCL tells no operator. */
struct formatted_text format_call(const struct record_call *call, bool has_operator);

#endif
