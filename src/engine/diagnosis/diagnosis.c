/*
 * The order of a diagnosis. Each kind of cause produces the symptoms of the kinds after it, so only
 * the first kind that is found is reported: a lost process, calls that differ, a network link that
 * delivers nothing, and last the root of the waits. NCCL does not compare calls, and may crash on
 * calls that differ, so in its records they come first.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "engine/diagnosis/diagnosis_internal.h"

/* After a postmortem, all records hold the same findings. */
void diagnosis_add_reported_liveness(struct evidence *evidence)
{
    const struct liveness_range *added = NULL;
    for (int finder = 0; finder < evidence->ranks; finder++) {
        const struct record_front *front =
            evidence->snapshots[finder] ? &evidence->snapshots[finder]->front : NULL;
        if (!front || (added && memcmp(added, front->liveness, sizeof front->liveness) == 0))
            continue;
        added = front->liveness;
        for (const struct liveness_range *at = added; at < added + RECORD_LIVENESS_RANGES; at++)
            for (int rank = at->first; rank < at->first + at->count; rank++)
                diagnosis_merge_liveness(&evidence->liveness[rank], at->liveness);
    }
}

static void summarize_waits(struct diagnosis_ctx *ctx)
{
    for (int rank = 0; rank < ctx->evidence->ranks; rank++) {
        const struct snapshot *snapshot = running_snapshot(ctx, rank);
        if (!snapshot)
            continue;
        const struct record_front *front = &snapshot->front;
        const struct record_wait *wait = snapshot_longest_wait(snapshot);
        const uint64_t waited = wait ? wait_length(wait) : 0;
        ctx->longest_wait_ns = size_max(ctx->longest_wait_ns, waited);
        ctx->from_nccl = record_is_from_nccl(&front->head);
        ctx->failed |= front->failure.at_ns != 0;
        ctx->timed_out |= front->failure.at_ns && front->failure.status == MUSTER_TIMEOUT;
        ctx->stalled |= ctx->timed_out || (wait && waited >= size_min(ctx->evidence->stall_ns,
                                                                      front->head.timeout_ns / 2));
    }
}

/* Whether the failure is not caused by another rank's death, or is a rank's report of its own. */
static bool is_local_failure(const struct record_failure *failure)
{
    if (failure->status != MUSTER_PEER)
        return failure->status == MUSTER_ABORTED || failure->status == MUSTER_TIMEOUT ||
               failure->status == MUSTER_INVALID;
    return error_remote_rank(failure->text) >= 0;
}

/*
 * True if a rank has reported why it failed, and its process may lack the descriptors or the memory
 * to answer a postmortem. That process's ranks would then seem dead, so the rank's own error is the
 * only cause given.
 */
static bool may_lack_resources(const struct diagnosis_ctx *ctx)
{
    const int ranks = ctx->evidence->ranks;
    bool all_local = true;
    bool origin_missing = false;
    for (int rank = 0; rank < ranks; rank++) {
        const struct snapshot *snapshot = running_snapshot(ctx, rank);
        const struct record_failure *failure = snapshot ? &snapshot->front.failure : NULL;
        if (!failure || !failure->at_ns)
            continue;
        if (failure->status == MUSTER_SYSTEM || failure->status == MUSTER_NO_MEMORY)
            return true;
        const int origin = error_remote_rank(failure->text);
        all_local &= is_local_failure(failure);
        origin_missing |= origin >= 0 && origin < ranks && !running_snapshot(ctx, origin);
    }
    return origin_missing && all_local && !ctx->stalled;
}

/* Ranks also leave because they have finished, or have met the failure themselves. */
static void keep_only_awaited(const struct diagnosis_ctx *ctx, struct rank_set *gone)
{
    for (int rank = 0; rank < ctx->evidence->ranks; rank++) {
        const struct snapshot *snapshot = running_snapshot(ctx, rank);
        if (snapshot && snapshot->front.failure.at_ns &&
            !is_local_failure(&snapshot->front.failure))
            return;
    }
    struct rank_set awaited = {0};
    for (struct edge_iterator it = {0}; next_edge(ctx, &it);)
        awaited.has[it.at.wait->peer] = true;
    for (int rank = 0; ctx->failed && rank < ctx->evidence->ranks; rank++)
        gone->has[rank] &= awaited.has[rank];
}

static int by_value(const void *a, const void *b)
{
    const uint64_t one = *(const uint64_t *)a, other = *(const uint64_t *)b;
    return (one > other) - (one < other);
}

/* Signals and cgroups freeze whole processes, so a silent rank whose process answers is slow. */
static void drop_slow_ranks(const struct diagnosis_ctx *ctx, struct rank_set *silent)
{
    const struct evidence *evidence = ctx->evidence;
    uint64_t answering[RECORD_MAX_RANKS];
    size_t count = 0;
    for (int rank = 0; rank < evidence->ranks; rank++)
        if (running_snapshot(ctx, rank))
            answering[count++] = evidence->rank_infos[rank].process;
    qsort(answering, count, sizeof *answering, by_value);
    for (int rank = 0; rank < evidence->ranks; rank++)
        if (bsearch(&evidence->rank_infos[rank].process, answering, count, sizeof *answering,
                    by_value))
            silent->has[rank] = false;
}

static void blame_liveness(struct diagnosis_ctx *ctx, enum liveness liveness)
{
    static const struct {
        unsigned kinds;
        const char *one, *several;
    } findings[LIVENESS_KINDS] = {
        [LIVENESS_GONE] = {KIND(DIED), "is gone: it was killed, crashed or exited early",
                           "are gone: they were killed, crashed or exited early"},
        [LIVENESS_STOPPED] = {KIND(FROZEN), "is alive but stopped", "are alive but stopped"},
        [LIVENESS_SILENT] = {KIND(FROZEN), "is alive but frozen: its host answers, and it does not",
                             "are alive but frozen: their hosts answer, and they do not"},
        [LIVENESS_RECORD_ENDS] = {KIND(DIED) | KIND(FROZEN),
                                  "died or was frozen: its record ends early",
                                  "died or were frozen: their records end early"},
        [LIVENESS_CLOSED] = {KIND(DIED),
                             "has left early: it has closed the communicator, or exited",
                             "have left early: they have closed the communicator, or exited"},
        [LIVENESS_UNREACHABLE] = {KIND(DIED) | KIND(LINK),
                                  "is out of reach: its host is down, or the way to it is cut",
                                  "are out of reach: a host is down, or the way to them is cut"},
    };
    struct rank_set found = {0};
    for (int rank = 0; rank < ctx->evidence->ranks; rank++)
        found.has[rank] = ctx->evidence->liveness[rank] == liveness;
    if (liveness == LIVENESS_GONE)
        keep_only_awaited(ctx, &found);
    if (liveness == LIVENESS_SILENT)
        drop_slow_ranks(ctx, &found);
    if (rank_set_first(&found) >= 0)
        diagnosis_add_cause(
            ctx, findings[liveness].kinds, &found, "%s %s", names_of(ctx, &found).text,
            singular_or_plural(&found, findings[liveness].one, findings[liveness].several));
}

static void blame_lost_processes(struct diagnosis_ctx *ctx)
{
    blame_liveness(ctx, LIVENESS_GONE);
    blame_liveness(ctx, LIVENESS_CLOSED);
    blame_liveness(ctx, LIVENESS_STOPPED);
    blame_liveness(ctx, LIVENESS_SILENT);
    blame_liveness(ctx, LIVENESS_RECORD_ENDS);
}

/* This comes last, because a firewall can hide a rank that has no part in the failure. */
static void blame_unreachable(struct diagnosis_ctx *ctx)
{
    bool by_others = ctx->stalled || ctx->evidence->awaits_missing_rank;
    for (int rank = 0; rank < ctx->evidence->ranks; rank++)
        by_others |= running_snapshot(ctx, rank) &&
                     running_snapshot(ctx, rank)->front.failure.status == MUSTER_PEER;
    if (by_others)
        blame_liveness(ctx, LIVENESS_UNREACHABLE);
}

static bool is_blamed(const struct diagnosis *diagnosis, int rank)
{
    for (int i = 0; rank != RECORD_ANY_PEER && i < diagnosis->cause_count; i++)
        if (diagnosis->causes[i].ranks.has[rank])
            return true;
    return false;
}

/* A search backwards along the waits. Without memory for it, no waiters are listed. */
static void find_waiters(const struct diagnosis_ctx *ctx)
{
    struct diagnosis *diagnosis = ctx->diagnosis;
    const int ranks = ctx->evidence->ranks;
    int *last_edge = calloc((size_t)ranks * (2 + MAX_CHANNELS), sizeof *last_edge);
    if (!last_edge)
        return;
    /* The edges into a rank form a list. Each is 1 + its rank x MAX_CHANNELS + its channel. */
    int *queue = last_edge + ranks, *edge_before = queue + ranks - 1, queued = 0;
    for (struct edge_iterator it = {0}; next_edge(ctx, &it);) {
        const int edge = it.at.rank * MAX_CHANNELS + it.channel;
        edge_before[edge] = last_edge[it.at.wait->peer];
        last_edge[it.at.wait->peer] = edge;
    }
    /* A rank of NCCL that waits for no known peer waits for all. */
    for (int rank = 0; rank < ranks; rank++) {
        const struct snapshot *snapshot = running_snapshot(ctx, rank);
        const struct record_wait *wait = snapshot ? snapshot_longest_wait(snapshot) : NULL;
        diagnosis->waiters.has[rank] =
            wait && wait->peer == RECORD_ANY_PEER && !is_blamed(diagnosis, rank);
        if (is_blamed(diagnosis, rank) || diagnosis->waiters.has[rank])
            queue[queued++] = rank;
    }
    for (int done = 0; done < queued; done++)
        for (int edge = last_edge[queue[done]]; edge; edge = edge_before[edge]) {
            const int rank = (edge - 1) / MAX_CHANNELS;
            if (!is_blamed(diagnosis, rank) && !diagnosis->waiters.has[rank])
                diagnosis->waiters.has[queue[queued++] = rank] = true;
        }
    free(last_edge);
}

/* An operation that the headline can name. A higher score means nearer to the cause. */
struct headline_op {
    int score;
    const struct snapshot *snapshot;
    const struct record_op *op_entry;
    const struct record_wait *wait;
    bool finished;
};

static struct headline_op headline_op_of(const struct diagnosis_ctx *ctx, int rank)
{
    const struct snapshot *snapshot = running_snapshot(ctx, rank);
    if (!snapshot)
        return (struct headline_op){0};
    const struct record_wait *wait = snapshot_longest_wait(snapshot);
    if (wait)
        return (struct headline_op){3 + is_blamed(ctx->diagnosis, wait->peer), snapshot,
                                    snapshot_op(snapshot, wait->number), wait, false};
    const struct record_op *open = snapshot_unfinished(snapshot);
    const struct record_op *op_entry = open ? open : snapshot_last(snapshot);
    return (struct headline_op){(op_entry != NULL) + (open != NULL), snapshot, op_entry, NULL,
                                !open};
}

static struct formatted_text describe_headline_op(const struct headline_op *candidate)
{
    struct formatted_text result = {""};
    if (candidate->op_entry) {
        const struct record_call *call = &candidate->op_entry->call;
        const char *method = candidate->snapshot->front.methods[call->method].name;
        snprintf(result.text, sizeof result.text, " %s %s #%" PRIu64 " (%.32s%s%s)",
                 candidate->finished ? "after" : "in", operation_names[call->operation],
                 call->number, format_size(call->bytes).text, *method ? ", " : "", method);
    } else if (candidate->wait) {
        snprintf(result.text, sizeof result.text, " in %s #%" PRIu64,
                 operation_names[candidate->wait->operation], candidate->wait->number);
    }
    return result;
}

static void write_headline(const struct diagnosis_ctx *ctx)
{
    struct headline_op best = {0};
    for (int rank = 0; rank < ctx->evidence->ranks; rank++) {
        const struct headline_op candidate = headline_op_of(ctx, rank);
        if (candidate.score > best.score || (candidate.score == best.score && candidate.wait &&
                                             candidate.wait->number < best.wait->number))
            best = candidate;
    }
    uint64_t idle_ns = ctx->longest_wait_ns;
    if (ctx->timed_out && best.snapshot)
        idle_ns = size_max(idle_ns, best.snapshot->front.head.timeout_ns);
    const bool timed = ctx->stalled && idle_ns > 0;
    snprintf(ctx->diagnosis->headline, sizeof ctx->diagnosis->headline, "%s%s%s%.16s",
             ctx->stalled ? "stall" : "failure", describe_headline_op(&best).text,
             timed ? ", no progress for " : "", timed ? format_duration(idle_ns).text : "");
}

/* NCCL's waits name all ranks that are behind, and some of those wait for the others elsewhere. */
static bool is_explained(const struct diagnosis_ctx *ctx)
{
    for (int i = 0; i < ctx->diagnosis->cause_count; i++)
        if (!ctx->from_nccl || ctx->diagnosis->causes[i].weight > WEIGHT_UNEXPLAINED)
            return true;
    return false;
}

void diagnosis_make(struct diagnosis *diagnosis, const struct evidence *evidence)
{
    static void (*const steps[2][5])(struct diagnosis_ctx *) = {
        {blame_lost_processes, blame_mismatches, blame_outages, blame_stall, blame_unreachable},
        {blame_mismatches, blame_lost_processes, blame_outages, blame_stall, blame_unreachable}};
    memset(diagnosis, 0, sizeof *diagnosis);
    diagnosis->rest = (struct cause){.in_doubt = true, .peer = -1, .text = "further causes"};
    struct diagnosis_ctx ctx = {.evidence = evidence, .diagnosis = diagnosis};
    summarize_waits(&ctx);
    diagnosis->stalled = ctx.stalled;
    if (may_lack_resources(&ctx))
        return;
    for (size_t i = 0; i < COUNT_OF(*steps) && !is_explained(&ctx); i++)
        steps[ctx.from_nccl][i](&ctx);
    if (diagnosis->cause_count == 0)
        return;
    find_waiters(&ctx);
    write_headline(&ctx);
}

void diagnosis_write(const struct diagnosis *diagnosis, const struct record_rank_info *rank_infos,
                     char text[DIAGNOSIS_TEXT_SIZE])
{
    _Static_assert(DIAGNOSIS_TEXT_SIZE > 600 + MAX_CAUSES * (40 + sizeof diagnosis->causes->text),
                   "all lines fit");
    const char *end = text + DIAGNOSIS_TEXT_SIZE;
    *text = '\0';
    if (diagnosis->cause_count == 0)
        return;
    text += snprintf(text, end - text, "%s\n", diagnosis->headline);
    for (int i = 0; i < diagnosis->cause_count; i++)
        text += snprintf(text, end - text, "%s: %s\n",
                         diagnosis_label(diagnosis->causes[i].in_doubt), diagnosis->causes[i].text);
    if (diagnosis->causes_left_out > 0)
        text += snprintf(text, end - text, "and %d more causes\n", diagnosis->causes_left_out);
    const struct rank_set *waiters = &diagnosis->waiters;
    const bool one = diagnosis->cause_count == 1 && (diagnosis->causes->kinds == KIND(LINK) ||
                                                     rank_set_size(&diagnosis->causes->ranks) == 1);
    if (rank_set_first(waiters) >= 0)
        snprintf(text, end - text, "%s %s for %s, directly or through others\n",
                 format_rank_numbers(rank_infos, waiters).text,
                 singular_or_plural(waiters, "waits", "wait"), one ? "it" : "them");
}

/* Where several kinds fit, a link is named first if its own end has seen it fall silent. */
static enum cause_kind main_kind(const struct cause *cause)
{
    if (cause->no_rail)
        return CAUSE_NO_RAIL;
    return *cause->nics ? CAUSE_LINK : (enum cause_kind)__builtin_ctz(cause->kinds);
}

int diagnosis_to_facts(const struct diagnosis *diagnosis, const struct evidence *evidence,
                       struct fact_entry causes[MAX_CAUSES + 1])
{
    const int count = diagnosis->cause_count + (diagnosis->causes_left_out > 0);
    for (int i = 0; i < count; i++) {
        const struct cause *cause = i < MAX_CAUSES ? &diagnosis->causes[i] : &diagnosis->rest;
        struct run_fact *fact = &causes[i].fact;
        causes[i] =
            (struct fact_entry){.fact = run_fact_make(FACT_CAUSE, main_kind(cause), SOURCE_MUSTER,
                                                      -1, "%s", cause->text)};
        fact->in_doubt = cause->in_doubt;
        fact->fits = cause->kinds | 1U << fact->subkind;
        fact->peer = cause->peer < 0 ? -1 : evidence->rank_infos[cause->peer].job_rank;
        memcpy(fact->nic, cause->nics, sizeof fact->nic);
        memcpy(fact->peer_nic, cause->peer_nics, sizeof fact->peer_nic);
        for (int rank = 0; rank < evidence->ranks; rank++)
            if (cause->ranks.has[rank] && rank != cause->peer)
                fact_entry_add_rank(&causes[i], evidence->rank_infos[rank].job_rank);
    }
    return count;
}
