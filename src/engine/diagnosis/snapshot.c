/* Taking a snapshot from a flight record, and reading it. */
#include "engine/diagnosis/snapshot.h"

/* A wait is last seen at most this long after its end. */
#define WAIT_END_DELAY_NS (200 * NS_PER_MS)

enum { OPS_AHEAD = 16 };

const struct record_wait *snapshot_wait(const struct snapshot *snapshot, int channel)
{
    const struct record_front *front = &snapshot->front;
    const struct record_wait *wait = &front->waits[channel];
    const uint64_t end = front->failure.at_ns ? front->failure.at_ns : front->heartbeat.beat_ns;
    const bool lasts = wait->expired || wait->mismatch || wait->seen_ns + WAIT_STALE_NS >= end;
    return wait->number && lasts ? wait : NULL;
}

const struct record_wait *snapshot_longest_wait(const struct snapshot *snapshot)
{
    const struct record_wait *longest = NULL;
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        const struct record_wait *wait = snapshot_wait(snapshot, channel);
        if (wait && (!longest || wait_length(wait) > wait_length(longest)))
            longest = wait;
    }
    return longest;
}

/* The operation that the rank waits in, or else the last operation that has ended. */
static uint64_t current_operation(const struct snapshot *snapshot, const struct record *record)
{
    const struct record_wait *wait = snapshot_longest_wait(snapshot);
    if (wait)
        return wait->number;
    uint64_t number = snapshot->front.calls;
    for (struct record_op op_entry; record_get_op(record, number, &op_entry) && !op_entry.end_ns;)
        number--;
    return number;
}

/* An operation's end is one block's end, so a wait that was seen well after it has not ended. */
static void drop_ended_waits(struct record_front *front, const struct record *record)
{
    for (struct record_wait *wait = front->waits; wait < front->waits + MAX_CHANNELS; wait++) {
        struct record_op op_entry;
        if (!wait->number || wait->expired || wait->mismatch)
            continue;
        const bool ended = record_get_op(record, wait->number, &op_entry) && op_entry.end_ns &&
                           op_entry.end_ns + WAIT_END_DELAY_NS >= wait->seen_ns;
        if (ended ||
            record_word(&record->timestamps[wait->number % TIMESTAMP_COUNT].number) > wait->number)
            *wait = (struct record_wait){0};
    }
}

static bool same_messages(struct record_messages a, struct record_messages b)
{
    return a.sends == b.sends && a.receives == b.receives;
}

/* Most peers have no messages, or all have the same number. A majority vote finds that number. */
static void take_messages(struct snapshot *snapshot, const struct record *record)
{
    const uint32_t ranks = snapshot->front.head.ranks;
    struct record_messages messages;
    for (uint32_t peer = 0, lead = 0; peer < ranks; peer++) {
        RECORD_GET(messages, record->messages[peer]);
        if (lead == 0)
            snapshot->usual_messages = messages;
        lead = same_messages(messages, snapshot->usual_messages) ? lead + 1 : lead - 1;
    }
    uint32_t peer = 0;
    for (; peer < ranks && snapshot->unusual_count < SNAPSHOT_PEERS; peer++) {
        RECORD_GET(messages, record->messages[peer]);
        if (!same_messages(messages, snapshot->usual_messages))
            snapshot->unusual[snapshot->unusual_count++] = (struct peer_messages){peer, messages};
    }
    snapshot->first_unknown_peer = peer;
}

bool snapshot_messages(const struct snapshot *snapshot, uint32_t peer,
                       struct record_messages *messages)
{
    *messages = snapshot->usual_messages;
    for (uint32_t i = 0; i < snapshot->unusual_count; i++)
        if (snapshot->unusual[i].peer == peer)
            *messages = snapshot->unusual[i].messages;
    return peer < snapshot->first_unknown_peer;
}

void snapshot_take(struct snapshot *snapshot, const struct record *record)
{
    memset(snapshot, 0, sizeof *snapshot);
    RECORD_GET(snapshot->front, record->front);
    drop_ended_waits(&snapshot->front, record);
    snapshot->first_unknown_peer = snapshot->front.head.ranks;
    if (snapshot->front.calls != snapshot->front.collectives)
        take_messages(snapshot, record);
    const uint64_t last =
        size_min(snapshot->front.calls, current_operation(snapshot, record) + OPS_AHEAD);
    for (uint64_t back = size_min(last, SNAPSHOT_OPS); back-- > 0;)
        snapshot->op_count +=
            record_get_op(record, last - back, &snapshot->ops[snapshot->op_count]);
}

bool snapshot_sanitize(struct snapshot *snapshot, uint32_t rank, uint32_t ranks)
{
    if (snapshot->front.head.rank != rank || snapshot->front.head.ranks != ranks ||
        snapshot->op_count > SNAPSHOT_OPS || snapshot->unusual_count > SNAPSHOT_PEERS)
        return false;
    record_sanitize_front(&snapshot->front);
    for (uint32_t i = 0; i < snapshot->op_count; i++)
        if (!record_call_is_valid(&snapshot->ops[i].call))
            return false;
    return true;
}

const struct record_op *snapshot_op(const struct snapshot *snapshot, uint64_t number)
{
    for (uint32_t i = 0; i < snapshot->op_count; i++)
        if (snapshot->ops[i].call.number == number)
            return &snapshot->ops[i];
    return NULL;
}

const struct record_op *snapshot_collective(const struct snapshot *snapshot, uint64_t position)
{
    for (const struct record_op *at = snapshot->ops; at < snapshot->ops + snapshot->op_count; at++)
        if (at->call.collectives == position && at->call.operation != OPERATION_P2P)
            return at;
    return NULL;
}

uint64_t snapshot_last_end(const struct snapshot *snapshot)
{
    uint64_t last = 0;
    for (uint32_t i = 0; i < snapshot->op_count; i++)
        last = size_max(last, snapshot->ops[i].end_ns);
    return last;
}

const struct record_op *snapshot_unfinished(const struct snapshot *snapshot)
{
    const struct record_op *first = NULL;
    for (uint32_t i = snapshot->op_count; i-- > 0 && !snapshot->ops[i].end_ns;)
        first = &snapshot->ops[i];
    return first;
}

const struct record_op *snapshot_last(const struct snapshot *snapshot)
{
    return snapshot->op_count ? &snapshot->ops[snapshot->op_count - 1] : NULL;
}
