/* Reading a flight record that may be in use, or damaged, and keeping its totals. */
#include "common/record/record.h"

#include "common/clock.h"

_Static_assert(sizeof(struct record_front) == 17720 && sizeof(struct record) == 248848,
               "a new layout needs a new RECORD_VERSION");
_Static_assert((int)PLAN_MAX_RANKS <= RECORD_MAX_RANKS && RECORD_MAX_RANKS <= 1 << WAIT_AWAITED,
               "a record and a wait can name every rank");

/* A GPU's clock is known to within this error. */
#define CLOCK_ERROR_NS (200 * NS_PER_US)

bool record_call_is_valid(const struct record_call *call)
{
    return call->number > 0 && call->check == record_call_checksum(call) &&
           call->operation < OPERATION_COUNT && call->type < TYPE_COUNT && call->op < OP_COUNT &&
           call->method < RECORD_METHODS;
}

bool record_get_op(const struct record *record, uint64_t number, struct record_op *op_entry)
{
    struct record_call *call = &op_entry->call;
    struct timestamp timestamp;
    RECORD_GET(*call, record->calls[number % TIMESTAMP_COUNT]);
    RECORD_GET(timestamp, record->timestamps[number % TIMESTAMP_COUNT]);
    const uint64_t failed_ns = record_word(&record->front.failure.at_ns);
    const uint64_t last = failed_ns ? failed_ns - CLOCK_ERROR_NS : UINT64_MAX;
    op_entry->start_ns =
        timestamp.number == number && timestamp.start <= last ? timestamp.start : 0;
    op_entry->end_ns =
        op_entry->start_ns && timestamp.end >= timestamp.start && timestamp.end <= last
            ? timestamp.end
            : 0;
    if (call->number != number || !record_call_is_valid(call))
        return false;
    /* An operation that has ended since it was called, and has started again, is in a graph. */
    if (call->called_ns && op_entry->start_ns && timestamp.end < timestamp.start &&
        timestamp.end > call->called_ns) {
        call->flags |= CALL_CAPTURED;
        call->check = record_call_checksum(call);
    }
    return true;
}

static void add_to_totals(struct record_totals *totals, const struct record_op *op_entry)
{
    const uint64_t bytes = op_entry->call.bytes;
    const uint64_t ns = size_max(op_entry->end_ns - op_entry->start_ns, 1);
    const size_t size_class = bytes > 1 ? 64 - __builtin_clzll(bytes - 1) : 0;
    struct record_total *place =
        &totals->of[op_entry->call.operation][size_min(size_class, RECORD_SIZE_CLASSES - 1)];
    const bool fastest =
        (double)bytes * (double)place->fastest_ns >= (double)place->fastest_bytes * (double)ns;
    RECORD_PUT(*place, (struct record_total){place->count + 1, place->bytes + bytes, place->ns + ns,
                                             fastest ? bytes : place->fastest_bytes,
                                             fastest ? ns : place->fastest_ns});
    if (!totals->first_start_ns)
        RECORD_PUT(totals->first_start_ns, op_entry->start_ns);
    RECORD_PUT(totals->last_end_ns, size_max(totals->last_end_ns, op_entry->end_ns));
}

/* An operation that has not ended holds up the later ones, until it is about to leave the ring. */
void record_update_totals(struct record *record)
{
    const uint64_t calls = record_word(&record->front.calls);
    uint64_t through = size_max(record->totals.through, calls - size_min(calls, TIMESTAMP_COUNT));
    for (struct record_op op_entry; through < calls; through++) {
        const bool held = record_get_op(record, through + 1, &op_entry);
        if (held && op_entry.call.flags & CALL_UNTIMED)
            continue;
        if (held && op_entry.end_ns)
            add_to_totals(&record->totals, &op_entry);
        else if (held && calls - through < TIMESTAMP_COUNT * 3 / 4)
            break;
    }
    RECORD_PUT(record->totals.through, through);
}

void record_pack_liveness(struct liveness_range ranges[RECORD_LIVENESS_RANGES],
                          const uint8_t *liveness, uint32_t ranks)
{
    memset(ranges, 0, RECORD_LIVENESS_RANGES * sizeof *ranges);
    for (uint32_t first = 0, end = 0, used = 0; first < ranks && used < RECORD_LIVENESS_RANGES;
         first = end) {
        while (end < ranks && liveness[end] == liveness[first])
            end++;
        if (liveness[first] != LIVENESS_UNKNOWN)
            ranges[used++] =
                (struct liveness_range){(uint16_t)first, (uint16_t)(end - first), liveness[first]};
    }
}

void record_sanitize_text(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}

#define SANITIZE(text) record_sanitize_text(text, sizeof(text))

static void sanitize_network(struct record_network *network, uint32_t ranks)
{
    for (struct record_outage *at = network->outages; at < network->outages + RECORD_OUTAGES;
         at++) {
        if (at->peer >= ranks)
            *at = (struct record_outage){0};
        SANITIZE(at->nics);
        SANITIZE(at->peer_nics);
        SANITIZE(at->cause);
    }
    for (struct record_nic *nic = network->nics; nic < network->nics + RECORD_NICS; nic++) {
        if (nic->peer >= ranks)
            *nic = (struct record_nic){0};
        SANITIZE(nic->name);
        SANITIZE(nic->peer_nic);
    }
}

static bool is_valid_wait(const struct record_wait *wait, const struct record_head *head)
{
    const bool from_nccl = record_is_from_nccl(head);
    return (wait->peer < head->ranks || (from_nccl && wait->peer == RECORD_ANY_PEER)) &&
           wait->peer != head->rank && wait->operation < OPERATION_COUNT &&
           wait->awaited <= (from_nccl ? AWAIT_CONNECT : AWAIT_EXIT_BARRIER) &&
           wait->since_ns <= wait->seen_ns;
}

void record_sanitize_front(struct record_front *front)
{
    const uint32_t ranks = front->head.ranks;
    SANITIZE(front->head.rank_info.host);
    SANITIZE(front->head.gpu);
    SANITIZE(front->head.name);
    SANITIZE(front->heartbeat.awaited_elsewhere.host);
    SANITIZE(front->failure.text);
    for (struct record_wait *wait = front->waits; wait < front->waits + MAX_CHANNELS; wait++)
        if (!is_valid_wait(wait, &front->head))
            *wait = (struct record_wait){0};
    sanitize_network(&front->network, ranks);
    for (int i = 0; i < RECORD_METHODS; i++)
        SANITIZE(front->methods[i].name);
    for (int i = 0; i < RECORD_LIVENESS_RANGES; i++)
        if (front->liveness[i].liveness >= LIVENESS_KINDS ||
            (uint32_t)front->liveness[i].first + front->liveness[i].count > ranks)
            front->liveness[i] = (struct liveness_range){0};
    for (int i = 0; i < RECORD_CONNECTIONS; i++)
        if (front->connections[i].peer >= ranks)
            front->connections[i] = (struct record_connection){0};
}
