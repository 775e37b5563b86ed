/* Finding ranks whose calls differ although no data shows it. */
#include "engine/call_mismatch_check.h"

#include "engine/comm.h"
#include "transport/bootstrap/protocol.h"

/* The operation in which the rank has long been waiting, or 0. */
static uint64_t stalled_operation(const struct record *record)
{
    for (int channel = 0; channel < MAX_CHANNELS; channel++) {
        struct record_wait wait;
        RECORD_GET(wait, record->front.waits[channel]);
        if (wait.number && wait_length(&wait) >= STALL_NS &&
            wait.seen_ns + WAIT_STALE_NS >= clock_now())
            return wait.number;
    }
    return 0;
}

/* The record holds no replays, so after a capture it could differ where the GPUs do not. */
void call_mismatch_check_run(muster_comm *comm)
{
    struct recorder *recorder = &comm->recorder;
    const uint64_t stalled = stalled_operation(recorder->file.record);
    if (!stalled || stalled == recorder->compared_operation || recorder->journal.has_captured)
        return;
    struct wire_history history = {0};
    struct deed deed;
    for (uint64_t number = stalled;
         history.count < WIRE_HISTORIES && record_deed(recorder->file.record, number, &deed);
         number--) {
        if (deed.call.operation == OPERATION_P2P)
            continue;
        if (history.count == 0)
            history.latest = deed.call.collectives;
        history.hashes[history.count++] = deed.call.history;
    }
    if (bootstrap_compare_history(comm->bootstrap, &history))
        recorder->compared_operation = stalled;
}
