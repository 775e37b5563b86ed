/* Writing a rank's calls into its flight record. Every operation comes through here. */
#include "engine/flight/call_log.h"

#include <stdio.h>

#include "common/clock.h"

#define QUICK_CALLS_NS (50 * NS_PER_US)
#define CAPTURE_CACHE_NS (500 * NS_PER_US)

/* Index 0 has no name, and is used for any method that finds no room. */
uint8_t call_log_method(struct call_log *call_log, const char *name)
{
    for (int index = 1; call_log->record && index < RECORD_METHODS; index++) {
        if (!call_log->methods[index]) {
            struct record_method method = {""};
            snprintf(method.name, sizeof method.name, "%s", name);
            RECORD_PUT(call_log->record->front.methods[index], method);
            call_log->methods[index] = name;
        }
        if (call_log->methods[index] == name)
            return (uint8_t)index;
    }
    return 0;
}

/*
 * Asking whether a stream is capturing takes a lock in the driver, which costs the threads of a
 * process a tenth of a launch. So calls in quick succession seldom ask. A capture that is missed
 * shows in the timestamps of its replays.
 */
void call_log_set_time(struct call_log *call_log, struct call_context *context,
                       bool (*captures)(void *stream), void *stream)
{
    const uint64_t now = clock_now();
    if (call_log->captured || stream != call_log->stream ||
        now - call_log->called_ns > QUICK_CALLS_NS || now - call_log->asked_ns > CAPTURE_CACHE_NS) {
        call_log->captured = captures(stream);
        call_log->asked_ns = now;
        if (call_log->captured)
            call_log->has_captured = true;
    }
    call_log->stream = stream;
    call_log->called_ns = context->called_ns = now;
    context->flags = call_log->captured ? CALL_CAPTURED : 0;
}

/* Inlined, the call's narrow fields are joined in a register. Reading them back would stall. */
__attribute__((always_inline)) static inline void
add_call(struct call_log *call_log, struct record_call *call, struct call_context *context)
{
    struct record *record = call_log->record;
    call->collectives = record->front.collectives + (call->operation != OPERATION_P2P);
    call->history = call_log->history;
    call->called_ns = context->called_ns;
    call->flags = context->flags;
    call->check = record_call_checksum(call);
    record_put(&record->calls[call->number % TIMESTAMP_COUNT], call, sizeof *call);
    RECORD_PUT(record->front.collectives, call->collectives);
    RECORD_PUT(record->front.calls, call->number);
    context->flags |= CALL_GROUPED;
}

static void log_work(struct call_log *call_log, const struct work *work, uint64_t number,
                     struct call_context *context)
{
    call_log->history = hash_word(call_log->history, work_arguments(work));
    add_call(call_log,
             &(struct record_call){.number = number,
                                   .bytes = work->bytes,
                                   .root = work->root,
                                   .operation = work->operation,
                                   .type = work->type,
                                   .op = work->op,
                                   .method = work->method},
             context);
}

static void log_p2p_ops(struct call_log *call_log, const struct executor_batch *batch,
                        struct call_context *context)
{
    struct record_call call = {
        .number = batch->p2p_number, .operation = OPERATION_P2P, .method = context->p2p_op_method};
    for (size_t i = 0; i < batch->p2p_count; i++) {
        const struct p2p_op *item = &batch->p2p_ops[i];
        struct record_messages *count = &call_log->record->messages[item->peer];
        RECORD_PUT(*count,
                   (struct record_messages){count->sends + (item->kind == P2P_OP_SEND),
                                            count->receives + (item->kind == P2P_OP_RECEIVE)});
        call.bytes += item->bytes;
    }
    add_call(call_log, &call, context);
}

void call_log_append(struct call_log *call_log, const struct executor_batch *batch,
                     struct call_context context)
{
    if (!call_log->record)
        return;
    for (size_t i = 0; i < batch->work_count; i++)
        log_work(call_log, &batch->works[i], batch->works[i].number, &context);
    if (context.as_collective)
        log_work(call_log, context.as_collective, batch->p2p_number, &context);
    else if (batch->p2p_count > 0)
        log_p2p_ops(call_log, batch, &context);
}

void call_log_extend_last(struct call_log *call_log)
{
    struct record *record = call_log->record;
    struct timestamp *timestamp =
        record ? &record->timestamps[record->front.calls % TIMESTAMP_COUNT] : NULL;
    if (timestamp && timestamp->end && !record_word(&record->front.failure.at_ns))
        RECORD_PUT(timestamp->end, clock_now());
}
