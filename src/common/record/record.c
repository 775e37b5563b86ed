/* Reading a flight record that may be in use, or damaged. */
#include "common/record/record.h"

#include "common/clock.h"

_Static_assert(sizeof(struct record_front) == 17608 && sizeof(struct record) == 324424,
               "a new layout needs a new RECORD_VERSION");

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

void record_sanitize_front(struct record_front *front)
{
    const uint32_t ranks = front->head.ranks;
    SANITIZE(front->head.rank_info.host);
    SANITIZE(front->heartbeat.awaited_elsewhere.host);
    SANITIZE(front->failure.text);
    for (struct record_wait *wait = front->waits; wait < front->waits + MAX_CHANNELS; wait++)
        if (wait->peer >= ranks || wait->peer == front->head.rank ||
            wait->operation >= OPERATION_COUNT || wait->awaited > AWAIT_EXIT_BARRIER ||
            wait->since_ns > wait->seen_ns)
            *wait = (struct record_wait){0};
    sanitize_network(&front->network, ranks);
    for (int i = 0; i < RECORD_METHODS; i++)
        SANITIZE(front->methods[i].name);
    for (int rank = 0; rank < PLAN_MAX_RANKS; rank++)
        if (front->liveness[rank] >= LIVENESS_KINDS)
            front->liveness[rank] = LIVENESS_UNKNOWN;
}

void record_sanitize(struct record *record)
{
    record_sanitize_front(&record->front);
    for (uint32_t rank = 0; rank < record->front.head.ranks; rank++)
        SANITIZE(record->rank_infos[rank].host);
}
