/* The CPU executor: runs a batch in the caller's thread, and enforces its timeouts. */
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/exec/executor_status.h"
#include "common/record/record.h"
#include "kernels/cpu/run.h"

enum { POLLS_PER_CLOCK = 64 };

struct cpu_executor {
    struct executor base;
    struct executor_status exec_status;
    struct executor_batch batch;
    size_t works_done;
    struct cpu_p2p_channel *channels;
    size_t channel_capacity;
    struct stall stall;
    uint32_t failed_polls;
    uint64_t blocked_since;
    bool reports_wait;
    struct work_run run;
};

static muster_status open_executor(struct executor **opened, muster_error *error)
{
    struct cpu_executor *executor = aligned_alloc(alignof(struct cpu_executor), sizeof *executor);
    if (!executor)
        return FAIL_MEMORY(error, "out of memory");
    memset(executor, 0, sizeof *executor);
    executor->base.exec_status = executor->base.endpoint.exec_status = &executor->exec_status;
    *opened = &executor->base;
    return MUSTER_OK;
}

static void close_executor(struct executor *base)
{
    free(((struct cpu_executor *)base)->channels);
    free(base);
}

static uint64_t current_number(const struct cpu_executor *executor)
{
    const struct executor_batch *batch = &executor->batch;
    return executor->works_done < batch->work_count ? batch->works[executor->works_done].number
                                                    : batch->p2p_number;
}

/* NULL during the self-test of the links, whose operations have no numbers. */
static struct timestamp *current_timestamp(const struct cpu_executor *executor)
{
    struct timestamp *timestamps = executor->base.endpoint.timestamps;
    const uint64_t number = current_number(executor);
    return timestamps && number ? &timestamps[number % TIMESTAMP_COUNT] : NULL;
}

static void timestamp_start(const struct cpu_executor *executor)
{
    struct timestamp *timestamp = current_timestamp(executor);
    if (timestamp)
        RECORD_PUT(*timestamp, (struct timestamp){current_number(executor), clock_now(), 0});
}

static void timestamp_end(const struct cpu_executor *executor)
{
    struct timestamp *timestamp = current_timestamp(executor);
    if (timestamp)
        RECORD_PUT(timestamp->end, clock_now());
}

static muster_status submit(struct executor *base, const struct executor_batch *batch,
                            muster_error *error)
{
    struct cpu_executor *executor = (struct cpu_executor *)base;
    if (batch->p2p_count > executor->channel_capacity) {
        struct cpu_p2p_channel *channels =
            realloc(executor->channels, batch->p2p_count * sizeof *channels);
        if (!channels)
            return FAIL_MEMORY(error, "out of memory");
        executor->channels = channels;
        executor->channel_capacity = batch->p2p_count;
    }
    for (size_t i = 0; i < batch->p2p_count; i++)
        executor->channels[i] = (struct cpu_p2p_channel){0};
    if (batch->signature)
        *base->endpoint.call_hashes = call_hash_next(*base->endpoint.call_hashes, batch->signature);
    executor->batch = *batch;
    executor->works_done = 0;
    executor->failed_polls = 0;
    executor->stall.mismatch = false;
    timestamp_start(executor);
    return MUSTER_OK;
}

static enum executor_progress advance_batch(struct cpu_executor *executor)
{
    const struct executor_batch *batch = &executor->batch;
    const struct endpoint *self = &executor->base.endpoint;
    const bool p2p_ops = executor->works_done == batch->work_count;
    const enum executor_progress progress =
        p2p_ops ? p2p_ops_advance(executor->channels, self, batch, &executor->stall)
                : work_run_advance(&executor->run, self, &batch->works[executor->works_done],
                                   &executor->stall);
    if (progress != PROGRESS_DONE)
        return progress;
    timestamp_end(executor);
    if (p2p_ops || (++executor->works_done == batch->work_count && batch->p2p_count == 0))
        return PROGRESS_DONE;
    timestamp_start(executor);
    return PROGRESS_MOVED;
}

static struct stall current_stall(const struct cpu_executor *executor)
{
    struct stall stall = executor->stall;
    stall.number = current_number(executor);
    if (executor->works_done < executor->batch.work_count) {
        stall.operation = executor->batch.works[executor->works_done].operation;
        stall.step = executor->run.step;
    } else {
        stall.operation = executor->batch.p2p_ops[0].operation;
    }
    return stall;
}

static bool has_expired(struct cpu_executor *executor)
{
    if (++executor->failed_polls % POLLS_PER_CLOCK != 0)
        return false;
    const uint64_t now = clock_now();
    if (executor->failed_polls == POLLS_PER_CLOCK)
        executor->blocked_since = now;
    const uint64_t waited = now - executor->blocked_since;
    if (waited >= LONG_WAIT_NS) {
        const struct stall stall = current_stall(executor);
        RECORD_PUT(
            executor->exec_status.waits[0],
            (struct long_wait){stall.number, wait_detail(stall.peer, stall.awaited, stall.operation,
                                                         stall.step, waited)});
        executor->reports_wait = true;
    }
    return waited >= executor->base.endpoint.timeout_ns;
}

static void end_wait(struct cpu_executor *executor)
{
    executor->failed_polls = 0;
    if (executor->reports_wait)
        RECORD_PUT(executor->exec_status.waits[0], (struct long_wait){0});
    executor->reports_wait = false;
}

static enum executor_progress advance(struct executor *base)
{
    struct cpu_executor *executor = (struct cpu_executor *)base;
    if (*base->endpoint.halted)
        return PROGRESS_DONE;
    const bool aborted = executor_status_is_aborted(&executor->exec_status);
    if (!aborted) {
        const enum executor_progress progress = advance_batch(executor);
        if (progress != PROGRESS_BLOCKED)
            end_wait(executor);
        if (!executor->stall.mismatch && (progress != PROGRESS_BLOCKED || !has_expired(executor)))
            return progress;
        const struct stall stall = current_stall(executor);
        executor_status_set_stall(&executor->exec_status, &stall);
    }
    *base->endpoint.halted = 1;
    return PROGRESS_DONE;
}

static void drain(struct executor *executor)
{
    (void)executor; /* a batch has finished before its call returns */
}

static muster_status corrupt(char *byte, void *stream, muster_error *error)
{
    (void)stream;
    (void)error;
    *byte ^= CORRUPTION_MASK;
    return MUSTER_OK;
}

static muster_status delay(struct executor *executor, uint64_t ns, void *stream,
                           muster_error *error)
{
    (void)stream;
    (void)error;
    const uint64_t end = clock_now() + ns;
    for (uint64_t now = 0;
         (now = clock_now()) < end && !executor_status_is_aborted(executor->exec_status);)
        clock_sleep(size_min(end - now, 10 * NS_PER_MS));
    return MUSTER_OK;
}

static muster_status enable_timestamps(struct executor *executor, struct timestamp *record,
                                       void *stream, muster_error *error)
{
    (void)stream;
    (void)error;
    executor->endpoint.timestamps = record;
    return MUSTER_OK;
}

const struct executor_ops executor_cpu = {
    .open = open_executor,
    .close = close_executor,
    .submit = submit,
    .advance = advance,
    .drain = drain,
    .corrupt = corrupt,
    .delay = delay,
    .enable_timestamps = enable_timestamps,
};
