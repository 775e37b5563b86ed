/* Making the digest of a flight record. */
#include "tools/analyze/record_digest.h"

#include <stdlib.h>

/* A record from another kernel has only the wall clock in common with this process. */
void record_state_find(struct record_state *state, const struct record_front *front)
{
    const struct record_head *head = &front->head;
    const bool is_local =
        head->rank_info.pid && head->rank_info.pid_namespace == host_pid_namespace();
    const uint64_t beat_ns = size_max(front->heartbeat.beat_ns, head->opened_ns);
    const uint64_t beat_unix_s = head->opened_unix_s + (beat_ns - head->opened_ns) / NS_PER_S;
    const int64_t quiet_s = (int64_t)((uint64_t)time(NULL) - beat_unix_s);
    state->read_ns = clock_now();
    state->process = is_local ? host_process_state(head->rank_info.pid, head->rank_info.process)
                              : PROCESS_HIDDEN;
    if (is_local)
        state->quiet_ns = state->read_ns - size_min(beat_ns, state->read_ns);
    else if (quiet_s < -2 || quiet_s > INT32_MAX)
        state->quiet_ns = UINT64_MAX;
    else
        state->quiet_ns = quiet_s > 0 ? (uint64_t)quiet_s * NS_PER_S : 0;
}

void trimmed_sum_add(struct trimmed_sum *sum, uint64_t ns)
{
    sum->all += ns;
    for (uint64_t *at = sum->longest; at < sum->longest + LONGEST_LEFT_OUT; at++) {
        const uint64_t shorter = size_min(ns, *at);
        *at = size_max(ns, *at);
        ns = shorter;
    }
}

uint64_t trimmed_sum_value(const struct trimmed_sum *sum)
{
    uint64_t value = sum->all;
    for (int i = 0; i < LONGEST_LEFT_OUT; i++)
        value -= sum->longest[i];
    return value;
}

/* It leaves out the first third of the job, where ranks arrive at irregular times. */
static void take_durations(struct op_durations *durations, const struct record *record)
{
    const uint64_t calls = record->front.calls;
    struct trimmed_sum span = {0}, p2p = {0};
    uint64_t last_end = 0;
    for (uint64_t back = size_min(calls - calls / 3, TIMESTAMP_COUNT); back-- > 0;) {
        struct record_op op_entry;
        if (!record_get_op(record, calls - back, &op_entry) || !op_entry.end_ns)
            continue;
        const struct record_call *call = &op_entry.call;
        durations->untimed += (call->flags & CALL_UNTIMED) != 0;
        const uint64_t from = size_max(op_entry.start_ns, last_end);
        const uint64_t ns = op_entry.end_ns - size_min(from, op_entry.end_ns);
        trimmed_sum_add(&span,
                        last_end ? op_entry.end_ns - size_min(last_end, op_entry.end_ns) : ns);
        last_end = size_max(last_end, op_entry.end_ns);
        if (call->operation == OPERATION_P2P) {
            trimmed_sum_add(&p2p, ns);
        } else if (needs_all_ranks(call->operation, call->bytes)) {
            durations->first = durations->end ? durations->first : call->collectives;
            durations->end = call->collectives + 1;
            durations->us[call->collectives % TIMESTAMP_COUNT] =
                (uint32_t)size_min(ns / NS_PER_US + 1, UINT32_MAX);
        }
    }
    durations->span_ns = trimmed_sum_value(&span);
    durations->p2p_ns = trimmed_sum_value(&p2p);
}

/* Returns how many there are. `totals` may be NULL. */
static size_t take_totals(struct digest_total *totals, const struct record *record)
{
    size_t count = 0;
    for (uint32_t operation = 0; operation < OPERATION_COUNT; operation++)
        for (uint32_t size_class = 0; size_class < RECORD_SIZE_CLASSES; size_class++) {
            const struct record_total *sums = &record->totals.of[operation][size_class];
            if (sums->count && totals)
                totals[count] = (struct digest_total){operation, size_class, *sums};
            count += sums->count > 0;
        }
    return count;
}

struct record_digest *record_digest_make(struct record *record, const struct record_extent *extent,
                                         const struct record_state *state)
{
    record_update_totals(record);
    const size_t totals = take_totals(NULL, record);
    struct record_digest *digest = calloc(1, sizeof *digest + totals * sizeof *digest->totals);
    if (!digest)
        return NULL;
    digest->state = *state;
    record_state_find(&digest->state, &record->front);
    digest->extent = *extent;
    snapshot_take(&digest->snapshot, record);
    /* An incomplete list of its calls would mislead. */
    if (!extent->has_calls)
        digest->snapshot.op_count = 0;
    digest->pace = straggler_pace_of(record, TIMESTAMP_COUNT);
    take_durations(&digest->durations, record);
    digest->first_start_ns = record->totals.first_start_ns;
    digest->last_end_ns = record->totals.last_end_ns;
    digest->total_count = take_totals(digest->totals, record);
    return digest;
}

bool record_digest_sanitize(struct record_digest *digest, size_t room)
{
    const struct record_head *head = &digest->snapshot.front.head;
    if (room < sizeof *digest ||
        digest->total_count > (room - sizeof *digest) / sizeof *digest->totals ||
        head->ranks > RECORD_MAX_RANKS || head->rank >= head->ranks)
        return false;
    for (size_t i = 0; i < digest->total_count; i++)
        if (digest->totals[i].operation >= OPERATION_COUNT ||
            digest->totals[i].size_class >= RECORD_SIZE_CLASSES)
            return false;
    return snapshot_sanitize(&digest->snapshot, head->rank, head->ranks);
}
