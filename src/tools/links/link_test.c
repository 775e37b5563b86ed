/*
 * The steps of a link test. A rate is that of the first batch which lasts long enough; the earlier
 * batches find its size, and use up whatever burst a link allows. Every batch is checked.
 */
#include "tools/links/link_test.h"

#include "common/clock.h"
#include "common/error.h"

enum { MIN_LATENCY_SAMPLES = 8, MAX_LATENCY_SAMPLES = 2000, MAX_GROWTH = 16, WORD_BYTES = 8 };

#define FIRST_VOLUME (64 * KIB)

muster_status link_test_use_buffer(struct link_test *test, const struct test_buffer *buffer,
                                   muster_error *error)
{
    if (!buffer->start)
        return FAIL(error, MUSTER_NO_MEMORY, "%s", buffer->alloc_error.text);
    test->bytes = buffer->bytes;
    test->sources[test->end] = buffer->start;
    test->destinations[!test->end] = buffer->start + buffer->bytes;
    return MUSTER_OK;
}

/* Gives both ends the larger of their two values, for each direction. */
static muster_status swap_max(struct link_test *test, muster_status status, uint64_t numbers[2],
                              muster_error *error)
{
    uint64_t theirs[2] = {numbers[0], numbers[1]};
    TRY(control_socket_swap(test, status, theirs, sizeof theirs, error));
    for (int direction = 0; direction < 2; direction++)
        numbers[direction] = size_max(numbers[direction], theirs[direction]);
    return MUSTER_OK;
}

/* ---- Latency */

static muster_status min_latency(struct link_test *test, uint64_t samples, uint64_t least[2],
                                 muster_error *error)
{
    for (uint64_t i = 0; i < samples; i++) {
        uint64_t ns[2] = {0, 0};
        TRY(test->ops->time_latency(test, ns, error));
        for (int direction = 0; direction < 2; direction++)
            least[direction] = i == 0 ? ns[direction] : size_min(least[direction], ns[direction]);
    }
    return MUSTER_OK;
}

static muster_status measure_latency(struct link_test *test, uint64_t min_ns, muster_error *error)
{
    uint64_t first[2] = {0, 0}, least[2] = {0, 0};
    TRY(swap_max(test, min_latency(test, 2, first, error), first, error));
    const uint64_t fitting = min_ns / (PINGS * (first[0] + first[1]) + 1);
    const uint64_t samples = size_min(size_max(fitting, MIN_LATENCY_SAMPLES), MAX_LATENCY_SAMPLES);
    TRY(swap_max(test, min_latency(test, samples, least, error), least, error));
    for (int direction = 0; direction < 2; direction++)
        test->directions[direction].metrics[METRIC_LATENCY] =
            (double)size_max(size_min(first[direction], least[direction]), 1) / NS_PER_US;
    return MUSTER_OK;
}

/* ---- Rates */

static struct span span_of(const struct link_test *test, const struct message_batch *batch,
                           int direction)
{
    const struct pattern pattern = {
        .seed = test->serial, .iteration = test->batches, .type = MUSTER_UINT64, .ranks = 2};
    return (struct span){pattern, direction, 0, batch->bytes / WORD_BYTES};
}

static muster_status wait_for_stream(const struct rank_state *state, muster_error *error)
{
    return device_wait(state->job->device, state->streams[0], links_job_engine_timeout(state->job),
                       error);
}

static muster_status prepare(struct link_test *test, const struct message_batch *batch,
                             muster_error *error)
{
    const struct rank_state *state = test->state;
    test->batches++;
    for (int direction = 0; direction < 2; direction++) {
        const struct span span = span_of(test, batch, direction);
        if (batch->directions[direction] && test->sources[direction])
            TRY(state->verifier->fill(test->sources[direction], &span, state->streams[0], error));
        if (batch->directions[direction] && test->destinations[direction])
            TRY(state->verifier->poison(test->destinations[direction], &span, state->streams[0],
                                        error));
    }
    return wait_for_stream(state, error);
}

static muster_status check(struct link_test *test, const struct message_batch *batch,
                           uint64_t wrong[2], muster_error *error)
{
    const struct rank_state *state = test->state;
    for (int direction = 0; direction < 2; direction++) {
        const struct span span = span_of(test, batch, direction);
        if (!batch->directions[direction] || !test->destinations[direction])
            continue;
        TRY(state->verifier->check(state->scratch, test->destinations[direction], &span,
                                   state->streams[0], error));
        TRY(wait_for_stream(state, error));
        wrong[direction] = state->verifier->verdict(state->scratch).wrong;
    }
    return MUSTER_OK;
}

static muster_status time_batch(struct link_test *test, const struct message_batch *batch,
                                uint64_t ns[2], muster_error *error)
{
    uint64_t wrong[2] = {0, 0};
    TRY(control_socket_swap(test, prepare(test, batch, error), NULL, 0, error));
    TRY(swap_max(test, test->ops->time_batch(test, batch, ns, error), ns, error));
    TRY(swap_max(test, check(test, batch, wrong, error), wrong, error));
    for (int direction = 0; direction < 2; direction++)
        test->directions[direction].wrong += wrong[direction];
    return MUSTER_OK;
}

/* `volume` gives the bytes of the first batch, and receives the bytes of the last. */
static muster_status measure_rate(struct link_test *test, struct message_batch batch,
                                  uint64_t *volume, uint64_t min_ns, muster_error *error)
{
    const enum link_metric metric =
        batch.directions[0] && batch.directions[1] ? METRIC_BOTH_WAYS : METRIC_ONE_WAY;
    for (;;) {
        uint64_t ns[2] = {0, 0};
        batch.bytes = size_min(size_round_up(*volume, FIRST_VOLUME), test->bytes);
        batch.count = size_divide_up(*volume, batch.bytes);
        *volume = batch.bytes * batch.count;
        TRY(time_batch(test, &batch, ns, error));
        for (int direction = 0; direction < 2; direction++) {
            double *rate = &test->directions[direction].metrics[metric];
            if (batch.directions[direction])
                *rate = (double)*volume / (double)size_max(ns[direction], 1);
        }
        const uint64_t longest = size_max(size_max(ns[0], ns[1]), 1);
        if (longest >= min_ns && *volume > FIRST_VOLUME)
            return MUSTER_OK;
        const double growth = 1.25 * (double)min_ns / (double)longest;
        *volume = (uint64_t)((double)*volume * (growth < MAX_GROWTH ? growth : MAX_GROWTH));
        *volume = size_max(*volume, 2 * FIRST_VOLUME);
    }
}

static muster_status measure(struct link_test *test, unsigned metrics, uint64_t min_ns,
                             muster_error *error)
{
    static const struct message_batch batches[] = {
        {.directions = {true, false}}, {.directions = {false, true}}, {.directions = {true, true}}};
    const unsigned bits[] = {metric_bit(METRIC_ONE_WAY, 0), metric_bit(METRIC_ONE_WAY, 1),
                             metric_bit(METRIC_BOTH_WAYS, 0) | metric_bit(METRIC_BOTH_WAYS, 1)};
    if (metrics & (metric_bit(METRIC_LATENCY, 0) | metric_bit(METRIC_LATENCY, 1)))
        TRY(measure_latency(test, min_ns / 2, error));
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        if (!(metrics & bits[i]))
            continue;
        test->volume = size_max(test->volume / MAX_GROWTH, FIRST_VOLUME);
        TRY(measure_rate(test, batches[i], &test->volume, min_ns, error));
    }
    if (!test->counts_segments)
        return MUSTER_OK;
    struct link_reading *mine = &test->directions[test->end],
                        *theirs = &test->directions[!test->end];
    uint64_t counts[2] = {mine->segments, mine->resent};
    TRY(control_socket_swap(test, MUSTER_OK, counts, sizeof counts, error));
    theirs->segments = counts[0];
    theirs->resent = counts[1];
    return MUSTER_OK;
}

/* ---- Opening, measuring and closing */

void link_test_open(struct link_test *test)
{
    const struct graph_link *link = test->link;
    muster_error *error = &test->error;
    test->end = link->ranks[0] != test->state->rank;
    test->control_socket = -1;
    if (link->kind != LINK_HOST)
        test->status = control_socket_connect(test, false, &test->control_socket, error);
    if (test->status != MUSTER_OK)
        return;
    test->ops = test->method == METHOD_ENGINE ? &method_engine
                : link->kind == LINK_RAIL     ? &method_raw_net
                                              : &method_memcpy;
    test->status = test->ops->open(test, error);
}

void link_test_measure(struct link_test *test, unsigned metrics, uint64_t min_ns)
{
    if (test->status == MUSTER_OK && metrics)
        test->status = measure(test, metrics, min_ns, &test->error);
}

void link_test_close(struct link_test *test)
{
    if (test->ops)
        test->ops->close(test);
    if (test->control_socket >= 0)
        socket_close(test->control_socket);
}
