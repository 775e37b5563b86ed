/* Writing a rank's calls into its flight record. Every operation comes through here. */
#include "engine/flight/call_log.h"

#include <stdio.h>

#include "common/clock.h"

#define SUCCESSION_NS (50 * NS_PER_US)
#define TRUST_NS (500 * NS_PER_US)

/* Index 0 has no name, and stands for any that finds no room. */
uint8_t journal_method(struct journal *journal, const char *name)
{
    for (int index = 1; journal->record && index < RECORD_METHODS; index++) {
        if (!journal->methods[index]) {
            struct record_method method = {""};
            snprintf(method.name, sizeof method.name, "%s", name);
            RECORD_PUT(journal->record->front.methods[index], method);
            journal->methods[index] = name;
        }
        if (journal->methods[index] == name)
            return (uint8_t)index;
    }
    return 0;
}

/*
 * Asking takes a lock of the driver's, which costs the threads of a process a tenth of a launch. So
 * calls in quick succession seldom ask. A capture that is missed shows in the stamps of its
 * replays.
 */
void journal_date(struct journal *journal, struct occasion *occasion,
                  bool (*captures)(void *stream), void *stream)
{
    const uint64_t now = clock_now();
    if (journal->captured || stream != journal->stream ||
        now - journal->called_ns > SUCCESSION_NS || now - journal->asked_ns > TRUST_NS) {
        journal->captured = captures(stream);
        journal->asked_ns = now;
        if (journal->captured)
            journal->has_captured = true;
    }
    journal->stream = stream;
    journal->called_ns = occasion->called_ns = now;
    occasion->flags = journal->captured ? CALL_CAPTURED : 0;
}

/* Inlined, the call's narrow fields meet in a register. Read back from memory, they would stall. */
__attribute__((always_inline)) static inline void
add_call(struct journal *journal, struct record_call *call, struct occasion *occasion)
{
    struct record *record = journal->record;
    call->collectives = record->front.collectives + (call->operation != OPERATION_P2P);
    call->history = journal->history;
    call->called_ns = occasion->called_ns;
    call->flags = occasion->flags;
    call->check = record_call_check(call);
    record_put(&record->calls[call->number % TIMESTAMP_COUNT], call, sizeof *call);
    RECORD_PUT(record->front.collectives, call->collectives);
    RECORD_PUT(record->front.calls, call->number);
    occasion->flags |= CALL_GROUPED;
}

static void note_work(struct journal *journal, const struct work *work, uint64_t number,
                      struct occasion *occasion)
{
    journal->history = hash_word(journal->history, work_arguments(work));
    add_call(journal,
             &(struct record_call){.number = number,
                                   .bytes = work->bytes,
                                   .root = work->root,
                                   .operation = work->operation,
                                   .type = work->type,
                                   .op = work->op,
                                   .method = work->method},
             occasion);
}

static void note_p2p_ops(struct journal *journal, const struct executor_batch *batch,
                         struct occasion *occasion)
{
    struct record_call call = {
        .number = batch->p2p_number, .operation = OPERATION_P2P, .method = occasion->p2p_op_method};
    for (size_t i = 0; i < batch->p2p_count; i++) {
        const struct p2p_op *item = &batch->p2p_ops[i];
        struct record_messages *count = &journal->record->front.messages[item->peer];
        RECORD_PUT(*count,
                   (struct record_messages){count->sends + (item->kind == P2P_OP_SEND),
                                            count->receives + (item->kind == P2P_OP_RECEIVE)});
        call.bytes += item->bytes;
    }
    add_call(journal, &call, occasion);
}

void journal_note(struct journal *journal, const struct executor_batch *batch,
                  struct occasion occasion)
{
    if (!journal->record)
        return;
    for (size_t i = 0; i < batch->work_count; i++)
        note_work(journal, &batch->works[i], batch->works[i].number, &occasion);
    if (occasion.shared_out)
        note_work(journal, occasion.shared_out, batch->p2p_number, &occasion);
    else if (batch->p2p_count > 0)
        note_p2p_ops(journal, batch, &occasion);
}

void journal_prolong(struct journal *journal)
{
    struct record *record = journal->record;
    struct timestamp *timestamp =
        record ? &record->timestamps[record->front.calls % TIMESTAMP_COUNT] : NULL;
    if (timestamp && timestamp->end && !record_word(&record->front.failure.at_ns))
        RECORD_PUT(timestamp->end, clock_now());
}
