/*
 * Ranks whose calls differ. Each call holds a hash of all collectives up to it, so a difference
 * shows even if the protocol did not detect it, or if the call is no longer in the snapshot.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "engine/diagnosis/diagnosis_internal.h"

/* Each rank's call at one position in the sequence of collectives, or NULL. */
struct calls_by_rank {
    const struct record_call *calls[RECORD_MAX_RANKS];
};

static uint64_t arguments_of(const struct record_call *call)
{
    const uint64_t kind = (uint64_t)call->root << 24 | call->operation << 16 | call->type << 8;
    return hash_word(hash_word(HASH_START, call->bytes), kind | call->op);
}

static uint64_t history_of(const struct record_call *call)
{
    return call->history;
}

/* The snapshot's first collective from index `*next` on; or NULL. */
static const struct record_call *next_collective(const struct snapshot *snapshot, uint8_t *next)
{
    for (; snapshot && *next < snapshot->op_count; ++*next)
        if (snapshot->ops[*next].call.operation != OPERATION_P2P)
            return &snapshot->ops[*next].call;
    return NULL;
}

/* Goes through the positions that any snapshot holds, in rising order. */
static bool find_first_difference(const struct diagnosis_ctx *ctx, struct calls_by_rank *by_rank)
{
    enum { MAX_POSITIONS = 8 * SNAPSHOT_OPS };
    const struct record_call **calls = by_rank->calls;
    uint8_t next[RECORD_MAX_RANKS] = {0};
    for (int tried = 0; tried < MAX_POSITIONS; tried++) {
        const struct record_call *first = NULL;
        for (int rank = 0; rank < ctx->evidence->ranks; rank++) {
            calls[rank] = next_collective(running_snapshot(ctx, rank), &next[rank]);
            if (calls[rank] && (!first || calls[rank]->collectives < first->collectives))
                first = calls[rank];
        }
        bool differs = false;
        for (int rank = 0; first && rank < ctx->evidence->ranks; rank++) {
            if (calls[rank] && calls[rank]->collectives != first->collectives)
                calls[rank] = NULL;
            next[rank] += calls[rank] != NULL;
            differs |= calls[rank] && calls[rank]->history != first->history;
        }
        if (differs || !first)
            return differs;
    }
    return false;
}

struct call_vote {
    struct rank_set majority, others; /* the ranks that made the most common call, and the rest */
    bool tied;
};

struct ballot {
    uint64_t key;
    int rank;
};

static int by_key_and_rank(const void *a, const void *b)
{
    const struct ballot *one = a, *other = b;
    return one->key != other->key ? (one->key > other->key ? 1 : -1) : one->rank - other->rank;
}

/* Of calls that are equally common, that of the lowest rank leads. */
static struct call_vote take_vote(const struct calls_by_rank *by_rank, int ranks,
                                  uint64_t (*key_of)(const struct record_call *))
{
    struct ballot ballots[RECORD_MAX_RANKS], leader = {0};
    int count = 0, leading = 0;
    for (int rank = 0; rank < ranks; rank++)
        if (by_rank->calls[rank])
            ballots[count++] = (struct ballot){key_of(by_rank->calls[rank]), rank};
    qsort(ballots, (size_t)count, sizeof *ballots, by_key_and_rank);
    struct call_vote vote = {0};
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && ballots[end].key == ballots[first].key)
            end++;
        const int votes = end - first;
        vote.tied = votes == leading || (vote.tied && votes < leading);
        if (votes > leading || (votes == leading && ballots[first].rank < leader.rank))
            leader = ballots[first];
        leading = votes > leading ? votes : leading;
    }
    for (int i = 0; i < count; i++)
        (ballots[i].key == leader.key ? &vote.majority : &vote.others)->has[ballots[i].rank] = true;
    return vote;
}

static int siblings_with(const struct evidence *evidence, const struct record_call *call)
{
    int count = 0;
    for (int i = 0; i < evidence->sibling_count; i++) {
        const struct record_op *theirs =
            snapshot_collective(evidence->siblings[i], call->collectives);
        count += theirs && theirs->call.history == call->history;
    }
    return count;
}

/* Two ranks cannot outvote each other, but other communicators may have made the calls of one. */
static void break_tie(const struct evidence *evidence, const struct calls_by_rank *by_rank,
                      struct call_vote *vote)
{
    if (!vote->tied || rank_set_size(&vote->others) != rank_set_size(&vote->majority))
        return;
    const int lead = siblings_with(evidence, by_rank->calls[rank_set_first(&vote->majority)]) -
                     siblings_with(evidence, by_rank->calls[rank_set_first(&vote->others)]);
    if (lead < 0)
        *vote = (struct call_vote){vote->others, vote->majority, false};
    vote->tied = lead == 0;
}

/* Whether every rank has gone on for long since its call. */
static bool was_survived(const struct diagnosis_ctx *ctx, const struct calls_by_rank *by_rank)
{
    for (int rank = 0; rank < ctx->evidence->ranks; rank++) {
        const struct snapshot *snapshot = running_snapshot(ctx, rank);
        const struct record_op *op_entry =
            by_rank->calls[rank] ? snapshot_op(snapshot, by_rank->calls[rank]->number) : NULL;
        if (op_entry &&
            (!op_entry->end_ns || op_entry->end_ns + STALL_NS > snapshot_last_end(snapshot)))
            return false;
    }
    return true;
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
    struct cause *cause =
        arguments_of(odd) == arguments_of(usual)
            ? diagnosis_add_cause(
                  ctx, kinds, &blamed,
                  "%s called other collectives than %s, at some time before #%" PRIu64, others.text,
                  majority.text, odd->number)
            : diagnosis_add_cause(ctx, kinds, &blamed,
                                  "%s called %s as #%" PRIu64 ", where %s called %s", others.text,
                                  format_call(odd, !ctx->from_nccl).text, odd->number,
                                  majority.text, format_call(usual, !ctx->from_nccl).text);
    if (cause)
        cause->weight =
            ctx->from_nccl && was_survived(ctx, by_rank) ? WEIGHT_ASIDE : WEIGHT_MISMATCH;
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
    const struct call_vote vote = take_vote(&by_rank, ranks, arguments_of);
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
    if ((first.wait || ctx->stalled || ctx->from_nccl) && find_first_difference(ctx, &by_rank)) {
        struct call_vote vote = take_vote(&by_rank, ctx->evidence->ranks, history_of);
        break_tie(ctx->evidence, &by_rank, &vote);
        blame_minority(ctx, &by_rank, &vote);
    } else if (first.wait) {
        blame_message(ctx, first.rank, first.wait);
    }
}
