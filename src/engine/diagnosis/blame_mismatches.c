/*
 * Ranks whose calls differ. Each call holds a hash of all collectives up to it, so a difference
 * shows even if the protocol did not detect it, or if the call is no longer in the snapshot.
 */
#include <inttypes.h>

#include "engine/diagnosis/diagnosis_internal.h"

/* Each rank's call at one position in the sequence of collectives, or NULL. */
struct calls_by_rank {
    const struct record_call *calls[PLAN_MAX_RANKS];
};

static bool same_arguments(const struct record_call *a, const struct record_call *b)
{
    return a->operation == b->operation && a->bytes == b->bytes && a->type == b->type &&
           a->op == b->op && a->root == b->root;
}

static bool same_history(const struct record_call *a, const struct record_call *b)
{
    return a->history == b->history;
}

static const struct record_call *collective_at(const struct snapshot *snapshot, uint64_t position)
{
    for (uint32_t i = 0; snapshot && i < snapshot->op_count; i++) {
        const struct record_call *call = &snapshot->ops[i].call;
        if (call->collectives == position && call->operation != OPERATION_P2P)
            return call;
    }
    return NULL;
}

/* The lowest number of a collective above `after` that any snapshot holds; 0 if there is none. */
static uint64_t next_position(const struct diagnosis_ctx *ctx, uint64_t after)
{
    uint64_t next = 0;
    for (int rank = 0; rank < ctx->evidence->ranks; rank++) {
        const struct snapshot *snapshot = running_snapshot(ctx, rank);
        for (uint32_t i = 0; snapshot && i < snapshot->op_count; i++) {
            const uint64_t position = snapshot->ops[i].call.collectives;
            if (position > after && (!next || position < next))
                next = position;
        }
    }
    return next;
}

static bool find_first_difference(const struct diagnosis_ctx *ctx, struct calls_by_rank *by_rank)
{
    enum { MAX_POSITIONS = 8 * SNAPSHOT_OPS };
    uint64_t position = 0;
    for (int tried = 0; tried < MAX_POSITIONS && (position = next_position(ctx, position));
         tried++) {
        const struct record_call *first = NULL;
        bool differs = false;
        for (int rank = 0; rank < ctx->evidence->ranks; rank++) {
            const struct record_call *call = collective_at(running_snapshot(ctx, rank), position);
            by_rank->calls[rank] = call;
            first = first ? first : call;
            differs |= call && !same_history(call, first);
        }
        if (differs)
            return true;
    }
    return false;
}

struct call_vote {
    struct rank_set majority, others; /* the ranks that made the most common call, and the rest */
    bool tied;
};

static struct call_vote take_vote(const struct calls_by_rank *by_rank, int ranks,
                                  bool (*same)(const struct record_call *,
                                               const struct record_call *))
{
    const struct record_call *leader = NULL;
    int leading = 0;
    struct call_vote vote = {0};
    for (int rank = 0; rank < ranks; rank++) {
        const struct record_call *call = by_rank->calls[rank];
        if (!call || (leader && same(call, leader)))
            continue;
        int votes = 0;
        for (int other = 0; other < ranks; other++)
            votes += by_rank->calls[other] && same(call, by_rank->calls[other]);
        vote.tied = votes == leading || (vote.tied && votes < leading);
        leader = votes > leading ? call : leader;
        leading = votes > leading ? votes : leading;
    }
    for (int rank = 0; leader && rank < ranks; rank++)
        if (by_rank->calls[rank])
            (same(by_rank->calls[rank], leader) ? &vote.majority : &vote.others)->has[rank] = true;
    return vote;
}

static void blame_minority(struct diagnosis_ctx *ctx, const struct calls_by_rank *by_rank,
                           const struct call_vote *vote)
{
    const struct record_call *odd = by_rank->calls[rank_set_first(&vote->others)];
    const struct record_call *usual = by_rank->calls[rank_set_first(&vote->majority)];
    const struct formatted_text others = names_of(ctx, &vote->others);
    const struct formatted_text majority =
        vote->tied ? names_of(ctx, &vote->majority)
                   : format_rank_numbers(ctx->evidence->rank_infos, &vote->majority);
    struct rank_set blamed = vote->others;
    for (int rank = 0; vote->tied && rank < ctx->evidence->ranks; rank++)
        blamed.has[rank] |= vote->majority.has[rank];
    const unsigned kinds = KIND(MISMATCH) | (vote->tied ? RANK_UNCERTAIN : 0);
    if (same_arguments(odd, usual))
        diagnosis_add_cause(ctx, kinds, &blamed,
                            "%s called other collectives than %s, at some time before #%" PRIu64,
                            others.text, majority.text, odd->number);
    else
        diagnosis_add_cause(ctx, kinds, &blamed, "%s called %s as #%" PRIu64 ", where %s called %s",
                            others.text, format_call(odd).text, odd->number, majority.text,
                            format_call(usual).text);
}

/* If all ranks make the same sends and receives, a vote tells which of the two ranks is wrong. */
static void blame_message(struct diagnosis_ctx *ctx, int rank, const struct record_wait *wait)
{
    const int ranks = ctx->evidence->ranks;
    struct calls_by_rank by_rank = {0};
    for (int other = 0; other < ranks; other++) {
        const struct snapshot *snapshot = running_snapshot(ctx, other);
        const struct record_op *op_entry = snapshot ? snapshot_op(snapshot, wait->number) : NULL;
        by_rank.calls[other] = op_entry ? &op_entry->call : NULL;
    }
    const struct call_vote vote = take_vote(&by_rank, ranks, same_arguments);
    if (!vote.tied && rank_set_size(&vote.others) == 1 &&
        (vote.others.has[rank] || vote.others.has[wait->peer])) {
        blame_minority(ctx, &by_rank, &vote);
        return;
    }
    struct rank_set pair = {0};
    pair.has[rank] = pair.has[wait->peer] = true;
    diagnosis_add_cause(
        ctx, KIND(MISMATCH) | RANK_UNCERTAIN, &pair, "%s and %s disagree about %s #%" PRIu64,
        name_of(ctx, rank).text, name_of(ctx, wait->peer).text,
        wait->operation == OPERATION_P2P ? "the size of a message in" : "collective", wait->number);
}

void blame_mismatches(struct diagnosis_ctx *ctx)
{
    struct wait_edge first = {0};
    for (struct edge_iterator it = {0}; next_edge(ctx, &it);)
        if (it.at.wait->mismatch && (!first.wait || it.at.wait->number < first.wait->number))
            first = it.at;
    struct calls_by_rank by_rank = {0};
    if ((first.wait || ctx->stalled) && find_first_difference(ctx, &by_rank)) {
        const struct call_vote vote = take_vote(&by_rank, ctx->evidence->ranks, same_history);
        blame_minority(ctx, &by_rank, &vote);
    } else if (first.wait) {
        blame_message(ctx, first.rank, first.wait);
    }
}
