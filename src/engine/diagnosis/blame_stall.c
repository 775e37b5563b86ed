/*
 * Finding the cause of a stall in the graph of waits. A rank that is awaited and waits for no other
 * rank is a root of that graph, and its own record tells why it is stuck. Plans cannot deadlock, so
 * a cycle of waits means that data was lost, or that the ranks' sends and receives do not match.
 */
#include "engine/diagnosis/diagnosis_internal.h"

enum stall_cause {
    FOUND_NOTHING,
    FOUND_NO_RECORD,
    FOUND_CUT_SHORT,
    FOUND_ELSEWHERE,
    FOUND_NO_CALL,
    FOUND_NO_CALL_NOR_ANSWER,
    FOUND_GPU_SILENT,
    FOUND_NOT_STARTED,
    FOUND_NO_PROGRESS,
    FOUND_THREAD_STUCK,
    FOUND_IN_GRAPH,
    FOUND_DONE, /* it has done its part, but its data has not arrived */
    FOUND_KINDS
};

static bool is_receiving(const struct record_wait *wait)
{
    return wait->awaited == AWAIT_DATA || wait->awaited == AWAIT_EXIT_BARRIER;
}

/* Whether the awaited rank has made fewer of these calls than the waiting rank needs. */
static bool lacks_call(const struct diagnosis_ctx *ctx, struct wait_edge edge)
{
    const struct snapshot *waiter = running_snapshot(ctx, edge.rank);
    const struct record_front *awaited = &running_snapshot(ctx, edge.wait->peer)->front;
    if (edge.wait->awaited == AWAIT_CONNECT)
        return true;
    if (edge.wait->operation != OPERATION_P2P) {
        const struct record_op *op_entry = snapshot_op(waiter, edge.wait->number);
        return awaited->collectives <
               (op_entry ? op_entry->call.collectives : waiter->front.collectives);
    }
    /* Ranks that have very many peers usually make the same number of calls. */
    struct record_messages mine, theirs;
    if (!snapshot_messages(waiter, edge.wait->peer, &mine) ||
        !snapshot_messages(running_snapshot(ctx, edge.wait->peer), edge.rank, &theirs))
        return awaited->calls < edge.wait->number;
    return (int32_t)(is_receiving(edge.wait) ? mine.receives - theirs.sends
                                             : mine.sends - theirs.receives) > 0;
}

/* For a rank that waits for no other rank. */
static enum stall_cause find_own_stall_cause(const struct snapshot *snapshot)
{
    const struct record_op *open = snapshot_unfinished(snapshot);
    if (!open)
        return FOUND_NOTHING;
    if (snapshot->front.head.rank_info.device == MUSTER_HOST)
        return FOUND_THREAD_STUCK;
    if (snapshot->front.heartbeat.gpu_silent)
        return FOUND_GPU_SILENT;
    if (open->start_ns)
        return FOUND_NO_PROGRESS;
    return open->call.flags & CALL_CAPTURED ? FOUND_IN_GRAPH : FOUND_NOT_STARTED;
}

static enum stall_cause find_stall_cause(const struct diagnosis_ctx *ctx, struct wait_edge edge)
{
    const struct snapshot *root = running_snapshot(ctx, edge.wait->peer);
    if (!root)
        return ctx->evidence->liveness[edge.wait->peer] == LIVENESS_UNREACHABLE
                   ? FOUND_NOTHING /* a later step names it */
                   : FOUND_NO_RECORD;
    if (root->op_count == 0 && root->front.calls > 0)
        return FOUND_CUT_SHORT;
    if (root->front.heartbeat.awaited_elsewhere.pid)
        return FOUND_ELSEWHERE;
    if (find_own_stall_cause(root) == FOUND_GPU_SILENT && lacks_call(ctx, edge))
        return FOUND_NO_CALL_NOR_ANSWER;
    if (find_own_stall_cause(root) != FOUND_NOTHING)
        return find_own_stall_cause(root);
    if (lacks_call(ctx, edge))
        return FOUND_NO_CALL;
    const struct record_op *op_entry =
        snapshot_op(running_snapshot(ctx, edge.rank), edge.wait->number);
    if (op_entry && op_entry->call.flags & CALL_CAPTURED)
        return root->front.heartbeat.gpu_silent ? FOUND_GPU_SILENT : FOUND_IN_GRAPH;
    return FOUND_DONE;
}

static void blame_waits_elsewhere(struct diagnosis_ctx *ctx, const struct rank_set *ranks)
{
    const struct record_front *first = &running_snapshot(ctx, rank_set_first(ranks))->front;
    const struct formatted_text awaited = format_rank(&first->heartbeat.awaited_elsewhere);
    const char *waits = singular_or_plural(ranks, "waits", "wait, the first of them");
    if (ctx->evidence->circle != CIRCLE_NONE) {
        diagnosis_add_cause(
            ctx, KIND(ABSENT) | (ctx->evidence->circle == CIRCLE_BEGINS ? 0 : RANK_UNCERTAIN),
            ranks,
            "%s skipped it, or put another call before it, and %s for %s in another communicator",
            names_of(ctx, ranks).text, waits, awaited.text);
        return;
    }
    struct cause *cause =
        diagnosis_add_cause(ctx, KIND(UNKNOWN), ranks, "%s %s for %s in another communicator",
                            names_of(ctx, ranks).text, waits, awaited.text);
    if (cause)
        cause->weight = WEIGHT_ELSEWHERE;
}

static void blame_stall_cause(struct diagnosis_ctx *ctx, enum stall_cause found_cause,
                              const struct rank_set *ranks)
{
    static const struct {
        unsigned kinds;
        const char *one, *several;
    } texts[FOUND_KINDS] = {
        [FOUND_NO_RECORD] = {KIND(UNKNOWN),
                             "has left no record, or did not answer in time; it is at fault, or "
                             "waits for one that is",
                             "have left no record, or did not answer in time; they are at fault, "
                             "or wait for one that is"},
        [FOUND_CUT_SHORT] =
            {KIND(ABSENT) | KIND(STUCK),
             "has not called it, or makes no progress: its record is cut short",
             "have not called it, or make no progress: their records are cut short"},
        [FOUND_NO_CALL] = {KIND(ABSENT), "is running, but never called it",
                           "are running, but never called it"},
        [FOUND_NO_CALL_NOR_ANSWER] = {KIND(ABSENT) | KIND(STUCK),
                                      "has not called it, and its GPU does not answer",
                                      "have not called it, and their GPUs do not answer"},
        [FOUND_GPU_SILENT] = {KIND(STUCK), "called it, but its GPU makes no progress, nor answers",
                              "called it, but their GPUs make no progress, nor answer"},
        [FOUND_NOT_STARTED] = {KIND(STUCK),
                               "called it, but its GPU makes no progress in the work before it",
                               "called it, but their GPUs make no progress in the work before it"},
        [FOUND_NO_PROGRESS] = {KIND(STUCK), "started it, but its GPU makes no progress",
                               "started it, but their GPUs make no progress"},
        [FOUND_THREAD_STUCK] = {KIND(STUCK), "called it, but its thread makes no progress",
                                "called it, but their threads make no progress"},
        [FOUND_IN_GRAPH] = {KIND(ABSENT) | KIND(STUCK),
                            "has not launched its graph, or its GPU makes no progress",
                            "have not launched their graphs, or their GPUs make no progress"},
    };
    const int first = rank_set_first(ranks);
    const struct snapshot *own = first >= 0 ? running_snapshot(ctx, first) : NULL;
    /* Without kernels, a rank may seem idle although it is held up by another of these ranks. */
    const bool in_doubt = own && rank_set_size(ranks) > 1 && snapshot_last(own) &&
                          snapshot_last(own)->call.flags & CALL_UNTIMED;
    if (first >= 0 && found_cause == FOUND_ELSEWHERE)
        blame_waits_elsewhere(ctx, ranks);
    else if (first >= 0)
        diagnosis_add_cause(
            ctx, texts[found_cause].kinds | (in_doubt ? RANK_UNCERTAIN : 0), ranks, "%s %s",
            names_of(ctx, ranks).text,
            singular_or_plural(ranks, texts[found_cause].one, texts[found_cause].several));
}

static void blame_link(struct diagnosis_ctx *ctx, struct wait_edge edge)
{
    struct rank_set ends = {0};
    ends.has[edge.rank] = ends.has[edge.wait->peer] = true;
    struct cause *cause =
        diagnosis_add_cause(ctx, KIND(LINK), &ends,
                            "the link from %s to %s delivers nothing: the first has done its part",
                            name_of(ctx, edge.wait->peer).text, name_of(ctx, edge.rank).text);
    if (cause)
        cause->peer = edge.rank;
}

static bool is_waiting(const struct diagnosis_ctx *ctx, int rank)
{
    const struct snapshot *snapshot = running_snapshot(ctx, rank);
    return snapshot && snapshot_longest_wait(snapshot);
}

/* True if there are roots. After a timeout outside the engine, a root need not be awaited. */
static bool blame_idle_ranks(struct diagnosis_ctx *ctx)
{
    struct rank_set found[FOUND_KINDS] = {0};
    struct rank_set roots = {0};
    struct wait_edge lost = {0};
    for (struct edge_iterator it = {0}; next_edge(ctx, &it);) {
        const int peer = it.at.wait->peer;
        if (is_waiting(ctx, peer) || (roots.has[peer] && !found[FOUND_DONE].has[peer]))
            continue;
        const enum stall_cause found_cause = find_stall_cause(ctx, it.at);
        roots.has[peer] = found[found_cause].has[peer] = true;
        lost = found_cause == FOUND_DONE && !lost.wait ? it.at : lost;
    }
    for (int rank = 0; ctx->timed_out && !ctx->longest_wait_ns && rank < ctx->evidence->ranks;
         rank++)
        if (running_snapshot(ctx, rank))
            found[find_own_stall_cause(running_snapshot(ctx, rank))].has[rank] = true;
    for (enum stall_cause found_cause = FOUND_NO_RECORD; found_cause < FOUND_DONE; found_cause++)
        blame_stall_cause(ctx, found_cause, &found[found_cause]);
    if (ctx->diagnosis->cause_count == 0 && lost.wait)
        blame_link(ctx, lost);
    return rank_set_first(&roots) >= 0;
}

static struct wait_edge edge_of(const struct diagnosis_ctx *ctx, int rank)
{
    return (struct wait_edge){rank, snapshot_longest_wait(running_snapshot(ctx, rank))};
}

/* Whether the awaited rank waits in a later collective, and so has sent all of this collective. */
static bool is_overtaken(const struct diagnosis_ctx *ctx, struct wait_edge edge)
{
    const struct wait_edge next = edge_of(ctx, edge.wait->peer);
    const struct record_op *mine = snapshot_op(running_snapshot(ctx, edge.rank), edge.wait->number);
    const struct record_op *theirs =
        snapshot_op(running_snapshot(ctx, next.rank), next.wait->number);
    return mine && theirs && mine->call.operation != OPERATION_P2P &&
           theirs->call.collectives >=
               mine->call.collectives + (theirs->call.operation != OPERATION_P2P);
}

/* Every rank that is awaited waits too, so the waits from `start` lead into a cycle. */
static void blame_cycle(struct diagnosis_ctx *ctx, int start)
{
    for (int step = 0; step < ctx->evidence->ranks; step++)
        if ((start = edge_of(ctx, start).wait->peer) == RECORD_ANY_PEER)
            return;
    struct rank_set cycle = {0};
    struct wait_edge oldest = edge_of(ctx, start), overtaken = {0};
    bool uncalled = false, messages = false;
    for (struct wait_edge edge = oldest; !cycle.has[edge.rank];
         edge = edge_of(ctx, edge.wait->peer)) {
        cycle.has[edge.rank] = true;
        uncalled |= lacks_call(ctx, edge);
        messages |= edge.wait->operation == OPERATION_P2P;
        overtaken = is_overtaken(ctx, edge) ? edge : overtaken;
        oldest = wait_length(edge.wait) > wait_length(oldest.wait) ? edge : oldest;
    }
    const struct formatted_text names = names_of(ctx, &cycle);
    struct cause *pair = NULL;
    if (overtaken.wait)
        blame_link(ctx, overtaken);
    else if (messages && uncalled)
        diagnosis_add_cause(
            ctx, KIND(MISMATCH) | RANK_UNCERTAIN, &cycle,
            "%s wait for each other, in calls that the next in the circle has not made",
            names.text);
    else if (!messages && rank_set_size(&cycle) == 2)
        pair = diagnosis_add_cause(
            ctx, KIND(LINK), &cycle,
            "the link between %s and %s delivers nothing: each waits for the other",
            name_of(ctx, oldest.rank).text, name_of(ctx, oldest.wait->peer).text);
    else
        diagnosis_add_cause(
            ctx, KIND(LINK) | (messages ? KIND(MISMATCH) : RANK_UNCERTAIN), &cycle,
            "%s wait for each other: a link between two of them delivers nothing%s. The "
            "oldest wait is that of %s for %s",
            names.text, messages ? ", or their calls are in different orders" : "",
            name_of(ctx, oldest.rank).text, name_of(ctx, oldest.wait->peer).text);
    if (pair)
        pair->peer = oldest.rank;
}

/* NCCL does not say whom a kernel waits for, and all ranks have started the operation. */
static void blame_all_started(struct diagnosis_ctx *ctx)
{
    struct rank_set stuck = {0};
    for (int rank = 0; rank < ctx->evidence->ranks; rank++)
        stuck.has[rank] = is_waiting(ctx, rank) && edge_of(ctx, rank).wait->peer == RECORD_ANY_PEER;
    if (rank_set_first(&stuck) < 0)
        return;
    struct cause *cause = diagnosis_add_cause(
        ctx, KIND(UNKNOWN), &stuck,
        "%s cannot finish it, although no rank is behind: a GPU, or a link between two GPUs, "
        "makes no progress",
        names_of(ctx, &stuck).text);
    if (cause)
        cause->weight = WEIGHT_UNEXPLAINED;
}

void blame_stall(struct diagnosis_ctx *ctx)
{
    const int earlier_causes = ctx->diagnosis->cause_count;
    struct edge_iterator any = {0};
    if (!ctx->stalled || blame_idle_ranks(ctx))
        return;
    if (next_edge(ctx, &any))
        blame_cycle(ctx, any.at.rank);
    if (ctx->diagnosis->cause_count == earlier_causes)
        blame_all_started(ctx);
}
