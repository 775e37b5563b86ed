/*
 * The steps of a link trial. A rate is that of the first batch which lasts long enough; the earlier
 * batches find its size, and use up whatever burst a link allows. Every batch is checked.
 */
#include "tools/links/link_trial.h"

#include "common/clock.h"
#include "common/error.h"

enum { MIN_LATENCY_SAMPLES = 8, MAX_LATENCY_SAMPLES = 2000, MAX_GROWTH = 16, WORD_BYTES = 8 };

#define FIRST_VOLUME (64 * KIB)

muster_status link_trial_use_buffer(struct link_trial *trial, const struct trial_buffer *buffer,
                                    muster_error *error)
{
    if (!buffer->start)
        return FAIL(error, MUSTER_NO_MEMORY, "%s", buffer->alloc_error.text);
    trial->bytes = buffer->bytes;
    trial->sources[trial->end] = buffer->start;
    trial->destinations[!trial->end] = buffer->start + buffer->bytes;
    return MUSTER_OK;
}

/* Gives both ends the larger of their two values, for each direction. */
static muster_status swap_max(struct link_trial *trial, muster_status status, uint64_t numbers[2],
                              muster_error *error)
{
    uint64_t theirs[2] = {numbers[0], numbers[1]};
    TRY(control_socket_swap(trial, status, theirs, sizeof theirs, error));
    for (int direction = 0; direction < 2; direction++)
        numbers[direction] = size_max(numbers[direction], theirs[direction]);
    return MUSTER_OK;
}

/* ---- Latency */

static muster_status min_latency(struct link_trial *trial, uint64_t samples, uint64_t least[2],
                                 muster_error *error)
{
    for (uint64_t i = 0; i < samples; i++) {
        uint64_t ns[2] = {0, 0};
        TRY(trial->ops->time_latency(trial, ns, error));
        for (int direction = 0; direction < 2; direction++)
            least[direction] = i == 0 ? ns[direction] : size_min(least[direction], ns[direction]);
    }
    return MUSTER_OK;
}

static muster_status measure_latency(struct link_trial *trial, uint64_t min_ns, muster_error *error)
{
    uint64_t first[2] = {0, 0}, least[2] = {0, 0};
    TRY(swap_max(trial, min_latency(trial, 2, first, error), first, error));
    const uint64_t fitting = min_ns / (PINGS * (first[0] + first[1]) + 1);
    const uint64_t samples = size_min(size_max(fitting, MIN_LATENCY_SAMPLES), MAX_LATENCY_SAMPLES);
    TRY(swap_max(trial, min_latency(trial, samples, least, error), least, error));
    for (int direction = 0; direction < 2; direction++)
        trial->directions[direction].metrics[METRIC_LATENCY] =
            (double)size_max(size_min(first[direction], least[direction]), 1) / NS_PER_US;
    return MUSTER_OK;
}

/* ---- Rates */

static struct span span_of(const struct link_trial *trial, const struct message_batch *batch,
                           int direction)
{
    const struct pattern pattern = {
        .seed = trial->serial, .iteration = trial->batches, .type = MUSTER_UINT64, .ranks = 2};
    return (struct span){pattern, direction, 0, batch->bytes / WORD_BYTES};
}

static muster_status wait_for_stream(const struct rank_state *state, muster_error *error)
{
    return device_wait(state->job->device, state->streams[0], links_job_engine_timeout(state->job),
                       error);
}

static muster_status prepare(struct link_trial *trial, const struct message_batch *batch,
                             muster_error *error)
{
    const struct rank_state *state = trial->state;
    trial->batches++;
    for (int direction = 0; direction < 2; direction++) {
        const struct span span = span_of(trial, batch, direction);
        if (batch->directions[direction] && trial->sources[direction])
            TRY(state->verifier->fill(trial->sources[direction], &span, state->streams[0], error));
        if (batch->directions[direction] && trial->destinations[direction])
            TRY(state->verifier->poison(trial->destinations[direction], &span, state->streams[0],
                                        error));
    }
    return wait_for_stream(state, error);
}

static muster_status check(struct link_trial *trial, const struct message_batch *batch,
                           uint64_t wrong[2], muster_error *error)
{
    const struct rank_state *state = trial->state;
    for (int direction = 0; direction < 2; direction++) {
        const struct span span = span_of(trial, batch, direction);
        if (!batch->directions[direction] || !trial->destinations[direction])
            continue;
        TRY(state->verifier->check(state->scratch, trial->destinations[direction], &span,
                                   state->streams[0], error));
        TRY(wait_for_stream(state, error));
        wrong[direction] = state->verifier->verdict(state->scratch).wrong;
    }
    return MUSTER_OK;
}

static muster_status time_batch(struct link_trial *trial, const struct message_batch *batch,
                                uint64_t ns[2], muster_error *error)
{
    uint64_t wrong[2] = {0, 0};
    TRY(control_socket_swap(trial, prepare(trial, batch, error), NULL, 0, error));
    TRY(swap_max(trial, trial->ops->time_batch(trial, batch, ns, error), ns, error));
    TRY(swap_max(trial, check(trial, batch, wrong, error), wrong, error));
    for (int direction = 0; direction < 2; direction++)
        trial->directions[direction].wrong += wrong[direction];
    return MUSTER_OK;
}

/* `volume` gives the bytes of the first batch, and receives the bytes of the last. */
static muster_status measure_rate(struct link_trial *trial, struct message_batch batch,
                                  uint64_t *volume, uint64_t min_ns, muster_error *error)
{
    const enum link_metric metric =
        batch.directions[0] && batch.directions[1] ? METRIC_BOTH_WAYS : METRIC_ONE_WAY;
    for (;;) {
        uint64_t ns[2] = {0, 0};
        batch.bytes = size_min(size_round_up(*volume, FIRST_VOLUME), trial->bytes);
        batch.count = size_divide_up(*volume, batch.bytes);
        *volume = batch.bytes * batch.count;
        TRY(time_batch(trial, &batch, ns, error));
        for (int direction = 0; direction < 2; direction++) {
            double *rate = &trial->directions[direction].metrics[metric];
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

static muster_status measure(struct link_trial *trial, unsigned metrics, uint64_t min_ns,
                             muster_error *error)
{
    static const struct message_batch batches[] = {
        {.directions = {true, false}}, {.directions = {false, true}}, {.directions = {true, true}}};
    const unsigned bits[] = {metric_bit(METRIC_ONE_WAY, 0), metric_bit(METRIC_ONE_WAY, 1),
                             metric_bit(METRIC_BOTH_WAYS, 0) | metric_bit(METRIC_BOTH_WAYS, 1)};
    if (metrics & (metric_bit(METRIC_LATENCY, 0) | metric_bit(METRIC_LATENCY, 1)))
        TRY(measure_latency(trial, min_ns / 2, error));
    for (size_t i = 0; i < COUNT_OF(batches); i++) {
        if (!(metrics & bits[i]))
            continue;
        trial->volume = size_max(trial->volume / MAX_GROWTH, FIRST_VOLUME);
        TRY(measure_rate(trial, batches[i], &trial->volume, min_ns, error));
    }
    if (!trial->counts_segments)
        return MUSTER_OK;
    struct link_reading *mine = &trial->directions[trial->end],
                        *theirs = &trial->directions[!trial->end];
    uint64_t counts[2] = {mine->segments, mine->resent};
    TRY(control_socket_swap(trial, MUSTER_OK, counts, sizeof counts, error));
    theirs->segments = counts[0];
    theirs->resent = counts[1];
    return MUSTER_OK;
}

/* ---- Opening, measuring and closing */

void link_trial_open(struct link_trial *trial)
{
    const struct graph_link *link = trial->link;
    muster_error *error = &trial->error;
    trial->end = link->ranks[0] != trial->state->rank;
    trial->control_socket = -1;
    if (link->kind != LINK_HOST_MEMORY)
        trial->status = control_socket_connect(trial, false, &trial->control_socket, error);
    if (trial->status != MUSTER_OK)
        return;
    trial->ops = trial->method == METHOD_ENGINE ? &method_engine
                 : link->kind == LINK_RAIL      ? &method_raw_net
                                                : &method_memcpy;
    trial->status = trial->ops->open(trial, error);
}

void link_trial_measure(struct link_trial *trial, unsigned metrics, uint64_t min_ns)
{
    if (trial->status == MUSTER_OK && metrics)
        trial->status = measure(trial, metrics, min_ns, &trial->error);
}

void link_trial_close(struct link_trial *trial)
{
    if (trial->ops)
        trial->ops->close(trial);
    if (trial->control_socket >= 0)
        socket_close(trial->control_socket);
}
