/*
 * Finding whom the ranks of NCCL wait for, by comparing their records.
 *
 * A rank in a collective waits for the ranks that have not started it. A rank in a group of sends
 * and receives waits for the peers that have started fewer messages than it has. A link delivers
 * nothing if its sender has had more steps ready than have arrived at a receiver that wants them.
 */
#include "engine/diagnosis/infer_waits.h"

#include <stdlib.h>

/* Records are read one after another, so shorter differences between them prove nothing. */
#define DOUBT_NS NS_PER_S

struct rank_progress {
    uint64_t started;  /* collectives */
    uint64_t quiet_ns; /* the time since this rank, or one before it, made progress in a wait */
    int rank;
};

struct inference {
    struct evidence *evidence;
    uint64_t doubt_ns;
    int count;                   /* of the ranks with a snapshot */
    struct rank_progress *order; /* those ranks, by the collectives that they have started */

    /* These are ranks. */
    int fewest_calls, first_beat, last_beat;
    int missing, not_connecting; /* any such rank, or -1 */
    int connecting_count;
};

struct wait_list {
    struct record_wait waits[MAX_CHANNELS];
    int count;
};

static const struct snapshot *snapshot_of(const struct inference *in, int rank)
{
    return rank >= 0 && rank < in->evidence->ranks ? in->evidence->snapshots[rank] : NULL;
}

static void add_wait(struct wait_list *list, struct record_wait wait, int peer)
{
    wait.peer = (uint16_t)peer;
    if (list->count < MAX_CHANNELS)
        list->waits[list->count++] = wait;
}

static bool is_ahead(uint32_t count, uint32_t other)
{
    return (int32_t)(count - other) > 0;
}

/* How long before the last beat of `own` a time of `other`'s host was; 0 if it was after it. */
static uint64_t age_of(uint64_t ns, const struct snapshot *other, const struct snapshot *own)
{
    const uint64_t age =
        own->front.heartbeat.beat_ns - own->front.head.ahead_ns - (ns - other->front.head.ahead_ns);
    return (int64_t)age > 0 ? age : 0;
}

static uint64_t beat_age(const struct snapshot *other, const struct snapshot *own)
{
    return age_of(other->front.heartbeat.beat_ns, other, own);
}

static void shorten(struct record_wait *wait, uint64_t longest_ns)
{
    wait->since_ns = wait->seen_ns - size_min(wait_length(wait), longest_ns);
}

static const struct record_op *last_started(const struct snapshot *snapshot)
{
    for (uint32_t i = snapshot->op_count; i-- > 0;)
        if (snapshot->ops[i].start_ns)
            return &snapshot->ops[i];
    return NULL;
}

static bool is_connecting(const struct snapshot *snapshot)
{
    const struct record_wait *wait = snapshot_longest_wait(snapshot);
    return wait && wait->awaited == AWAIT_CONNECT;
}

/* Which collective a wait is in, counted from 1. */
static uint64_t position_of(const struct snapshot *snapshot, const struct record_wait *wait)
{
    const struct record_op *op_entry = snapshot_op(snapshot, wait->number);
    return op_entry ? op_entry->call.collectives
                    : snapshot->front.collectives + (wait->awaited == AWAIT_CONNECT);
}

/* ---- The ranks' progress */

static int compare_progress(const void *a, const void *b)
{
    const struct rank_progress *one = a, *other = b;
    if (one->started != other->started)
        return one->started < other->started ? -1 : 1;
    return one->rank - other->rank;
}

static void find_extremes(struct inference *in, int rank)
{
    const struct snapshot *own = snapshot_of(in, rank);
    if (in->count++ == 0)
        in->fewest_calls = in->first_beat = in->last_beat = rank;
    if (own->front.collectives < snapshot_of(in, in->fewest_calls)->front.collectives)
        in->fewest_calls = rank;
    if (beat_age(own, snapshot_of(in, in->first_beat)))
        in->first_beat = rank;
    if (beat_age(snapshot_of(in, in->last_beat), own))
        in->last_beat = rank;
    if (is_connecting(own))
        in->connecting_count++;
    else
        in->not_connecting = rank;
}

static void order_ranks(struct inference *in)
{
    struct rank_progress *at = in->order;
    for (int rank = 0; rank < in->evidence->ranks; rank++) {
        const struct snapshot *own = snapshot_of(in, rank);
        if (!own)
            continue;
        const struct record_op *last = last_started(own);
        const struct record_wait *wait = snapshot_longest_wait(own);
        *at = (struct rank_progress){last ? last->call.collectives : 0, CLOCK_NEVER, rank};
        /* The last wait of a dead or frozen rank is short, but that rank has been quiet since. */
        if (wait)
            at->quiet_ns =
                clock_add(wait_length(wait), beat_age(own, snapshot_of(in, in->last_beat)));
        if (wait && wait->awaited != AWAIT_CONNECT)
            at->started = size_max(at->started, position_of(own, wait));
        at++;
    }
    qsort(in->order, (size_t)in->count, sizeof *in->order, compare_progress);
    for (int i = 1; i < in->count; i++)
        in->order[i].quiet_ns = size_min(in->order[i].quiet_ns, in->order[i - 1].quiet_ns);
}

static int count_started_fewer(const struct inference *in, uint64_t collectives)
{
    int low = 0, high = in->count;
    while (low < high) {
        const int middle = (low + high) / 2;
        if (in->order[middle].started < collectives)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* ---- Peers that are behind */

/* With `uncalled`, a peer is behind only until it has called the collective. */
static void add_collective_waits(struct wait_list *list, const struct inference *in, int rank,
                                 struct record_wait wait, bool uncalled)
{
    const uint64_t position = position_of(snapshot_of(in, rank), &wait);
    const int behind = count_started_fewer(in, position);
    /* Each rank begins elsewhere, so that every rank that is behind is awaited by some rank. */
    for (int i = 0; i < behind && list->count < MAX_CHANNELS; i++) {
        const int peer = in->order[(rank * MAX_CHANNELS + i) % behind].rank;
        const struct snapshot *other = snapshot_of(in, peer);
        if (peer != rank &&
            !(uncalled && (other->front.collectives >= position || is_connecting(other))))
            add_wait(list, wait, peer);
    }
}

/* Adds the wait if the rank has started a send or a receive, and the peer not its other half. */
static void add_message_wait(struct wait_list *list, const struct inference *in, int rank,
                             struct record_wait wait, int peer)
{
    struct record_messages mine, theirs;
    if (peer != rank && snapshot_of(in, peer) &&
        snapshot_messages(snapshot_of(in, rank), (uint32_t)peer, &mine) &&
        snapshot_messages(snapshot_of(in, peer), (uint32_t)rank, &theirs) &&
        (wait.awaited == AWAIT_DATA ? is_ahead(mine.receives, theirs.sends)
                                    : is_ahead(mine.sends, theirs.receives)))
        add_wait(list, wait, peer);
}

static void add_all_message_waits(struct wait_list *list, const struct inference *in, int rank,
                                  struct record_wait wait, enum awaited awaited)
{
    const struct snapshot *own = snapshot_of(in, rank);
    const bool with_all = own->usual_messages.sends || own->usual_messages.receives;
    wait.operation = OPERATION_P2P;
    wait.awaited = awaited;
    for (int i = 0; i < (with_all ? in->evidence->ranks : (int)own->unusual_count); i++)
        add_message_wait(list, in, rank, wait, with_all ? i : (int)own->unusual[i].peer);
}

/* ---- Waits that a record holds */

/* For a rank that no peer is behind: the peer may have left in mid-operation, or be unknown. */
static void add_lost_peer(struct wait_list *list, const struct inference *in, int rank,
                          struct record_wait wait)
{
    const bool is_any = wait.peer == RECORD_ANY_PEER;
    const struct snapshot *peer = snapshot_of(in, is_any ? in->first_beat : wait.peer);
    const uint64_t silent_ns = peer ? beat_age(peer, snapshot_of(in, rank)) : 0;
    /* A peer that left long after the wait began was itself ended by the stall. */
    if (!peer || (silent_ns >= in->doubt_ns && silent_ns + DOUBT_NS >= wait_length(&wait)))
        add_wait(list, wait, is_any ? in->first_beat : wait.peer);
    else if (is_any && in->missing >= 0)
        add_wait(list, wait, in->missing);
}

static void resolve_collective(struct wait_list *list, const struct inference *in, int rank,
                               struct record_wait wait)
{
    /* A long transfer is no stall, nor is it for the ranks that only wait for its end. */
    const int not_ahead = count_started_fewer(in, position_of(snapshot_of(in, rank), &wait) + 1);
    if (not_ahead > 0)
        shorten(&wait, in->order[not_ahead - 1].quiet_ns);
    add_collective_waits(list, in, rank, wait, wait.awaited == AWAIT_CONNECT);
    if (list->count == 0)
        add_lost_peer(list, in, rank, wait);
    /* Connecting many ranks takes long, and NCCL reports no progress meanwhile. */
    if (list->count == 0 && wait.awaited != AWAIT_CONNECT)
        add_wait(list, wait, RECORD_ANY_PEER);
}

/* A channel's sends and receives end together, so the record also lists those that are done. */
static void resolve_messages(struct wait_list *list, const struct inference *in, int rank,
                             struct record_wait wait)
{
    const struct snapshot *own = snapshot_of(in, rank);
    const struct record_wait *each = NULL;
    if (wait.peer == RECORD_ANY_PEER) {
        add_all_message_waits(list, in, rank, wait, AWAIT_DATA);
        add_all_message_waits(list, in, rank, wait, AWAIT_CREDIT);
    }
    for (int i = 0; i < MAX_CHANNELS; i++)
        if ((each = snapshot_wait(own, i)))
            add_message_wait(list, in, rank, *each, each->peer);
    for (int i = 0; list->count == 0 && i < MAX_CHANNELS; i++)
        if ((each = snapshot_wait(own, i)))
            add_lost_peer(list, in, rank, *each);
    if (list->count == 0)
        add_wait(list, wait, RECORD_ANY_PEER);
}

/* NCCL does not say with which peer a send or a receive connects. */
static void resolve_connecting_messages(struct wait_list *list, const struct inference *in,
                                        struct record_wait wait)
{
    const int candidates = in->count - in->connecting_count;
    if (candidates > 0)
        add_wait(list, wait, candidates == 1 ? in->not_connecting : RECORD_ANY_PEER);
}

/* ---- Waits that no record holds. NCCL may report a kernel's end early, or no kernel at all */

static bool needs_uncalled_rank(const struct inference *in, int rank,
                                const struct record_call *call)
{
    if (call->operation == OPERATION_P2P ||
        (call->operation == OPERATION_REDUCE && call->root != rank))
        return false;
    const struct snapshot *needed =
        snapshot_of(in, call->operation == OPERATION_BROADCAST ? call->root : in->fewest_calls);
    return needed && needed->front.collectives < call->collectives;
}

static void add_unreported_waits(struct wait_list *list, const struct inference *in, int rank)
{
    const struct snapshot *own = snapshot_of(in, rank);
    const struct record_op *last = last_started(own);
    const uint64_t now = own->front.heartbeat.beat_ns;
    if (!last || clock_add(size_max(last->start_ns, last->end_ns), in->doubt_ns) > now)
        return;
    const struct record_wait wait = {.number = last->call.number,
                                     .since_ns = size_max(last->start_ns, last->end_ns),
                                     .seen_ns = now,
                                     .operation = last->call.operation};
    const struct record_op *stuck = own->ops;
    while (stuck <= last && !needs_uncalled_rank(in, rank, &stuck->call))
        stuck++;
    if (stuck <= last) {
        struct record_wait in_stuck = wait;
        in_stuck.number = stuck->call.number;
        in_stuck.operation = stuck->call.operation;
        const struct snapshot *slowest = snapshot_of(in, in->fewest_calls);
        if (snapshot_last(slowest))
            shorten(&in_stuck, age_of(snapshot_last(slowest)->call.called_ns, slowest, own));
        add_collective_waits(list, in, rank, in_stuck, true);
    }
    if (list->count == 0)
        add_all_message_waits(list, in, rank, wait, AWAIT_DATA);
    /* A small send ends without its receive, and only a kernel's end would tell which this is. */
    if (list->count == 0 && last->call.flags & CALL_UNTIMED)
        add_all_message_waits(list, in, rank, wait, AWAIT_CREDIT);

    /* A rank may have made all its calls, and have died before its kernels ran. */
    const struct snapshot *first = snapshot_of(in, in->first_beat);
    if (list->count == 0 && last->call.flags & CALL_UNTIMED && !first->front.heartbeat.closed_ns &&
        beat_age(first, own) >= in->evidence->stall_ns) {
        add_wait(list, wait, in->first_beat);
        shorten(list->waits, beat_age(first, own));
    }
}

/* ---- Links */

static bool is_undelivered(const struct inference *in, int rank,
                           const struct record_connection *receiving)
{
    const struct snapshot *sender = snapshot_of(in, receiving->peer);
    for (int i = 0; sender && i < RECORD_CONNECTIONS; i++) {
        const struct record_connection *sending = &sender->front.connections[i];
        if (sending->sent && sending->peer == rank && sending->channel == receiving->channel &&
            sending->is_p2p == receiving->is_p2p)
            return is_ahead(sending->sent, receiving->arrived);
    }
    return false;
}

/* NCCL posts one receive for a channel's messages from several peers, and it needs all of them. */
static bool has_unsent_message(const struct inference *in, int rank, uint8_t channel)
{
    const struct record_connection *connections = snapshot_of(in, rank)->front.connections;
    for (const struct record_connection *at = connections; at < connections + RECORD_CONNECTIONS;
         at++)
        if (at->is_p2p && at->channel == channel && at->posted != at->arrived &&
            !is_undelivered(in, rank, at))
            return true;
    return false;
}

static void add_outage(struct snapshot *sender, int receiver, uint64_t silent_ns)
{
    struct record_outage *outages = sender->front.network.outages;
    for (struct record_outage *at = outages; at < outages + RECORD_OUTAGES; at++) {
        if (!at->silent_ns || at->peer == (uint32_t)receiver) {
            *at = (struct record_outage){.silent_ns = silent_ns, .peer = (uint32_t)receiver};
            return;
        }
    }
}

/* Half the stall's time is enough, so that the link is known when the first wait is a stall. */
static void add_silent_links(struct wait_list *list, const struct inference *in, int rank)
{
    const struct record_front *front = &snapshot_of(in, rank)->front;
    const struct record_wait *recorded = snapshot_longest_wait(snapshot_of(in, rank));
    const struct record_op *last = snapshot_last(snapshot_of(in, rank));
    if (!last || front->network.written_ns >= front->heartbeat.beat_ns)
        return;
    const struct record_wait wait = {.number = recorded ? recorded->number : last->call.number,
                                     .since_ns = front->network.written_ns,
                                     .seen_ns = front->heartbeat.beat_ns,
                                     .operation =
                                         recorded ? recorded->operation : last->call.operation};
    for (int i = 0; i < RECORD_CONNECTIONS && wait_length(&wait) >= in->evidence->stall_ns / 2;
         i++) {
        const struct record_connection *at = &front->connections[i];
        if (at->posted == at->arrived || at->peer == rank || !is_undelivered(in, rank, at) ||
            (at->is_p2p && has_unsent_message(in, rank, at->channel)))
            continue;
        add_outage(in->evidence->snapshots[at->peer], rank, wait_length(&wait));
        add_wait(list, wait, at->peer);
    }
}

static void infer_rank(struct wait_list *list, const struct inference *in, int rank)
{
    const struct record_wait *wait = snapshot_longest_wait(snapshot_of(in, rank));
    add_silent_links(list, in, rank);
    if (list->count > 0)
        return;
    if (!wait)
        add_unreported_waits(list, in, rank);
    else if (wait->operation != OPERATION_P2P)
        resolve_collective(list, in, rank, *wait);
    else if (wait->awaited == AWAIT_CONNECT)
        resolve_connecting_messages(list, in, *wait);
    else
        resolve_messages(list, in, rank, *wait);
}

/* Each rank's waits follow from the other ranks' recorded waits, so all are replaced at the end. */
bool infer_waits(struct evidence *evidence)
{
    struct inference in = {.evidence = evidence,
                           .doubt_ns = size_min(DOUBT_NS, evidence->stall_ns / 2),
                           .missing = -1,
                           .not_connecting = -1};
    for (int rank = 0; rank < evidence->ranks; rank++) {
        if (!evidence->snapshots[rank])
            in.missing = rank;
        else if (record_is_from_nccl(&evidence->snapshots[rank]->front.head))
            find_extremes(&in, rank);
        else
            return true;
    }
    if (in.count == 0)
        return true;
    in.order = calloc((size_t)in.count, sizeof *in.order);
    struct wait_list *lists = calloc((size_t)in.count, sizeof *lists);
    const bool has_memory = in.order && lists;
    if (has_memory)
        order_ranks(&in);
    for (int i = 0; has_memory && i < in.count; i++)
        infer_rank(&lists[i], &in, in.order[i].rank);
    for (int i = 0; has_memory && i < in.count; i++)
        memcpy(evidence->snapshots[in.order[i].rank]->front.waits, lists[i].waits,
               sizeof lists[i].waits);
    free(lists);
    free(in.order);
    return has_memory;
}
