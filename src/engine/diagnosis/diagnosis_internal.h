/* What the files of the diagnosis share. Each `blame_` function adds the causes of its own kind. */
#ifndef MUSTER_ENGINE_DIAGNOSIS_DIAGNOSIS_INTERNAL_H
#define MUSTER_ENGINE_DIAGNOSIS_DIAGNOSIS_INTERNAL_H

#include "engine/diagnosis/diagnosis.h"

struct diagnosis_ctx {
    const struct evidence *evidence;
    struct diagnosis *diagnosis;
    uint64_t longest_wait_ns;
    bool timed_out;
    bool stalled; /* timed out, or a wait has grown too long to be normal */
    bool failed;
    bool from_nccl;
};

/* The snapshot of a rank that was running when its record ended; or NULL. */
static inline const struct snapshot *running_snapshot(const struct diagnosis_ctx *ctx, int rank)
{
    const struct evidence *evidence = ctx->evidence;
    return evidence->liveness[rank] == LIVENESS_RUNNING ? evidence->snapshots[rank] : NULL;
}

/* `rank` waits for `wait->peer`. */
struct wait_edge {
    int rank;
    const struct record_wait *wait;
};

/* Iterates over the waits of all running ranks for a known peer. Start from zeros. */
struct edge_iterator {
    int channel;
    struct wait_edge at;
};

static inline bool next_edge(const struct diagnosis_ctx *ctx, struct edge_iterator *it)
{
    for (; it->at.rank < ctx->evidence->ranks; it->at.rank++, it->channel = 0) {
        const struct snapshot *snapshot = running_snapshot(ctx, it->at.rank);
        while (snapshot && it->channel < MAX_CHANNELS)
            if ((it->at.wait = snapshot_wait(snapshot, it->channel++)) &&
                it->at.wait->peer != RECORD_ANY_PEER)
                return true;
    }
    return false;
}

static inline struct formatted_text name_of(const struct diagnosis_ctx *ctx, int rank)
{
    return format_rank(&ctx->evidence->rank_infos[rank]);
}

static inline struct formatted_text names_of(const struct diagnosis_ctx *ctx,
                                             const struct rank_set *set)
{
    return format_rank_set(ctx->evidence->rank_infos, set);
}

static inline const char *singular_or_plural(const struct rank_set *set, const char *one,
                                             const char *several)
{
    return rank_set_size(set) == 1 ? one : several;
}

#define KIND(kind) (1U << CAUSE_##kind)

/* A bit among the kinds: any one of the ranks may be at fault. */
#define RANK_UNCERTAIN (1U << CAUSE_KINDS)

/* Does nothing for an empty set. Returns the cause, or NULL if it is not listed. */
struct cause *diagnosis_add_cause(struct diagnosis_ctx *ctx, unsigned kinds,
                                  const struct rank_set *ranks, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

void blame_mismatches(struct diagnosis_ctx *ctx);
void blame_outages(struct diagnosis_ctx *ctx);
void blame_stall(struct diagnosis_ctx *ctx);

#endif
