/*
 * The ends of the waits. A rank that is awaited and waits for nobody is a root, and its own record
 * tells why. Plans cannot deadlock, so waits that go round in a circle mean that data was lost, or
 * that the ranks' sends and receives do not fit.
 */
#include <inttypes.h>
#include <stdio.h>

#include "engine/diagnosis/diagnosis_internal.h"

/* `rank` waits for `wait->peer`. */
struct edge {
    int rank;
    const struct record_wait *wait;
};

enum finding {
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
    FOUND_DONE, /* its part, which has not arrived */
    FINDINGS
};

static bool is_receiving(const struct record_wait *wait)
{
    return wait->awaited == AWAIT_DATA || wait->awaited == AWAIT_EXIT_BARRIER;
}

/* The awaited rank has made fewer of these calls than the waiting one needs. */
static bool lacks_call(const struct inquiry *inquiry, struct edge edge)
{
    const struct testimony *waiter = witness_of(inquiry, edge.rank);
    const struct record_front *awaited = &witness_of(inquiry, edge.wait->peer)->front;
    if (edge.wait->operation != OPERATION_P2P) {
        const struct deed *deed = testimony_deed(waiter, edge.wait->number);
        return awaited->collectives < (deed ? deed->call.collectives : waiter->front.collectives);
    }
    const struct record_messages mine = waiter->front.messages[edge.wait->peer];
    const struct record_messages theirs = awaited->messages[edge.rank];
    return (int32_t)(is_receiving(edge.wait) ? mine.receives - theirs.sends
                                             : mine.sends - theirs.receives) > 0;
}

/* Of a rank that waits for nobody. */
static enum finding examine_alone(const struct testimony *witness)
{
    const struct deed *open = testimony_unfinished(witness);
    if (!open)
        return FOUND_NOTHING;
    if (witness->front.head.seat.device == MUSTER_HOST)
        return FOUND_THREAD_STUCK;
    if (witness->front.pulse.gpu_silent)
        return FOUND_GPU_SILENT;
    if (open->start_ns)
        return FOUND_NO_PROGRESS;
    return open->call.flags & CALL_CAPTURED ? FOUND_IN_GRAPH : FOUND_NOT_STARTED;
}

static enum finding examine(const struct inquiry *inquiry, struct edge edge)
{
    const struct testimony *root = witness_of(inquiry, edge.wait->peer);
    if (!root)
        return inquiry->evidence->presences[edge.wait->peer] == PRESENCE_UNREACHABLE
                   ? FOUND_NOTHING /* which a later step names */
                   : FOUND_NO_RECORD;
    if (root->deed_count == 0 && root->front.calls > 0)
        return FOUND_CUT_SHORT;
    if (root->front.pulse.elsewhere.pid)
        return FOUND_ELSEWHERE;
    if (examine_alone(root) == FOUND_GPU_SILENT && lacks_call(inquiry, edge))
        return FOUND_NO_CALL_NOR_ANSWER;
    if (examine_alone(root) != FOUND_NOTHING)
        return examine_alone(root);
    if (lacks_call(inquiry, edge))
        return FOUND_NO_CALL;
    const struct deed *deed = testimony_deed(witness_of(inquiry, edge.rank), edge.wait->number);
    if (deed && deed->call.flags & CALL_CAPTURED)
        return root->front.pulse.gpu_silent ? FOUND_GPU_SILENT : FOUND_IN_GRAPH;
    return FOUND_DONE;
}

static void blame_finding(struct inquiry *inquiry, enum finding finding, const struct crowd *ranks)
{
    static const struct {
        unsigned kinds;
        const char *one, *several;
    } texts[FINDINGS] = {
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
    const int first = crowd_first(ranks);
    if (first >= 0 && finding == FOUND_ELSEWHERE)
        inquiry_add(inquiry, KIND(UNKNOWN), ranks, "%s %s for %s in another communicator",
                    names_of(inquiry, ranks).text,
                    as_many(ranks, "waits", "wait, the first of them"),
                    words_for_rank(&witness_of(inquiry, first)->front.pulse.elsewhere).text);
    else if (first >= 0)
        inquiry_add(inquiry, texts[finding].kinds, ranks, "%s %s", names_of(inquiry, ranks).text,
                    as_many(ranks, texts[finding].one, texts[finding].several));
}

static void blame_link(struct inquiry *inquiry, struct edge edge)
{
    struct crowd ends = {0};
    ends.has[edge.rank] = ends.has[edge.wait->peer] = true;
    struct cause *cause =
        inquiry_add(inquiry, KIND(LINK), &ends,
                    "the link from %s to %s delivers nothing: the first has done its part",
                    name_of(inquiry, edge.wait->peer).text, name_of(inquiry, edge.rank).text);
    if (cause)
        cause->peer = edge.rank;
}

static bool is_waiting(const struct inquiry *inquiry, int rank)
{
    const struct testimony *witness = witness_of(inquiry, rank);
    return witness && testimony_longest_wait(witness);
}

/* Walks through all edges. Start from zeros. */
struct walk {
    int channel;
    struct edge at;
};

static bool next_edge(const struct inquiry *inquiry, struct walk *walk)
{
    for (; walk->at.rank < inquiry->evidence->ranks; walk->at.rank++, walk->channel = 0) {
        const struct testimony *witness = witness_of(inquiry, walk->at.rank);
        while (witness && walk->channel < MAX_CHANNELS)
            if ((walk->at.wait = testimony_wait(witness, walk->channel++)))
                return true;
    }
    return false;
}

/* True if there are any. A timeout outside the engine also makes roots of ranks that nobody awaits.
 */
static bool blame_idle_ranks(struct inquiry *inquiry)
{
    struct crowd found[FINDINGS] = {0};
    struct crowd roots = {0};
    struct edge lost = {0};
    for (struct walk walk = {0}; next_edge(inquiry, &walk);) {
        const int peer = walk.at.wait->peer;
        if (is_waiting(inquiry, peer) || (roots.has[peer] && !found[FOUND_DONE].has[peer]))
            continue;
        const enum finding finding = examine(inquiry, walk.at);
        roots.has[peer] = found[finding].has[peer] = true;
        lost = finding == FOUND_DONE && !lost.wait ? walk.at : lost;
    }
    for (int rank = 0;
         inquiry->timed_out && !inquiry->longest_wait_ns && rank < inquiry->evidence->ranks; rank++)
        if (witness_of(inquiry, rank))
            found[examine_alone(witness_of(inquiry, rank))].has[rank] = true;
    for (enum finding finding = FOUND_NO_RECORD; finding < FOUND_DONE; finding++)
        blame_finding(inquiry, finding, &found[finding]);
    if (inquiry->diagnosis->cause_count == 0 && lost.wait)
        blame_link(inquiry, lost);
    return crowd_first(&roots) >= 0;
}

static struct edge edge_of(const struct inquiry *inquiry, int rank)
{
    return (struct edge){rank, testimony_longest_wait(witness_of(inquiry, rank))};
}

/* The awaited rank is waiting in a later collective, so it has sent all of this one. */
static bool is_overtaken(const struct inquiry *inquiry, struct edge edge)
{
    const struct edge next = edge_of(inquiry, edge.wait->peer);
    const struct deed *mine = testimony_deed(witness_of(inquiry, edge.rank), edge.wait->number);
    const struct deed *theirs = testimony_deed(witness_of(inquiry, next.rank), next.wait->number);
    return mine && theirs && mine->call.operation != OPERATION_P2P &&
           theirs->call.collectives >=
               mine->call.collectives + (theirs->call.operation != OPERATION_P2P);
}

/* Every rank that is awaited waits too, so the waits from `start` lead into a circle. */
static void blame_circle(struct inquiry *inquiry, int start)
{
    for (int step = 0; step < inquiry->evidence->ranks; step++)
        start = edge_of(inquiry, start).wait->peer;
    struct crowd circle = {0};
    struct edge oldest = edge_of(inquiry, start), overtaken = {0};
    bool uncalled = false, messages = false;
    for (struct edge edge = oldest; !circle.has[edge.rank];
         edge = edge_of(inquiry, edge.wait->peer)) {
        circle.has[edge.rank] = true;
        uncalled |= lacks_call(inquiry, edge);
        messages |= edge.wait->operation == OPERATION_P2P;
        overtaken = is_overtaken(inquiry, edge) ? edge : overtaken;
        oldest = wait_length(edge.wait) > wait_length(oldest.wait) ? edge : oldest;
    }
    const struct words names = names_of(inquiry, &circle);
    struct cause *pair = NULL;
    if (overtaken.wait)
        blame_link(inquiry, overtaken);
    else if (messages && uncalled)
        inquiry_add(inquiry, KIND(MISMATCH) | ANY_OF_THEM, &circle,
                    "%s wait for each other, in calls that the next in the circle has not made",
                    names.text);
    else if (!messages && crowd_size(&circle) == 2)
        pair = inquiry_add(inquiry, KIND(LINK), &circle,
                           "the link between %s and %s delivers nothing: each waits for the other",
                           name_of(inquiry, oldest.rank).text,
                           name_of(inquiry, oldest.wait->peer).text);
    else
        inquiry_add(inquiry, KIND(LINK) | (messages ? KIND(MISMATCH) : ANY_OF_THEM), &circle,
                    "%s wait for each other: a link between two of them delivers nothing%s. The "
                    "oldest wait is that of %s for %s",
                    names.text, messages ? ", or their calls are in different orders" : "",
                    name_of(inquiry, oldest.rank).text, name_of(inquiry, oldest.wait->peer).text);
    if (pair)
        pair->peer = oldest.rank;
}

void blame_roots(struct inquiry *inquiry)
{
    struct walk any = {0};
    if (inquiry->stalled && !blame_idle_ranks(inquiry) && next_edge(inquiry, &any))
        blame_circle(inquiry, any.at.rank);
}
