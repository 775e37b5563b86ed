/* Finding ranks whose calls differ although no data shows it. */
#include "engine/call_mismatch_check.h"

#include "engine/diagnosis/diagnosis.h"
#include "transport/bootstrap/wire_format.h"

/* The operation in which the rank has long been waiting, or 0. */
static uint64_t stalled_operation(const struct record_wait *waits)
{
    for (const struct record_wait *wait = waits; wait < waits + MAX_CHANNELS; wait++)
        if (wait->number && wait_length(wait) >= STALL_NS &&
            wait->seen_ns + WAIT_STALE_NS >= clock_now())
            return wait->number;
    return 0;
}

void call_mismatch_check_run(const struct record *record, struct bootstrap *bootstrap,
                             uint64_t *compared)
{
    const uint64_t stalled = stalled_operation(record->front.waits);
    if (!stalled || stalled == *compared)
        return;
    struct wire_history hashes = {0};
    struct record_op op_entry;
    for (uint64_t number = stalled;
         hashes.count < WIRE_HISTORIES && record_get_op(record, number, &op_entry); number--) {
        if (op_entry.call.operation == OPERATION_P2P)
            continue;
        if (hashes.count == 0)
            hashes.latest = op_entry.call.collectives;
        hashes.hashes[hashes.count++] = op_entry.call.history;
    }
    if (bootstrap_compare_history(bootstrap, &hashes))
        *compared = stalled;
}
