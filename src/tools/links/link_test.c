/*
 * The steps of a bout. A rate is that of the first shipment which lasts long enough; those before
 * it find its size, and use up whatever burst a link allows. Every shipment is checked.
 */
#include "tools/links/link_test.h"

#include "common/clock.h"
#include "common/error.h"

enum { LEAST_TAP_SAMPLES = 8, MOST_TAP_SAMPLES = 2000, MOST_GROWTH = 16, WORD_BYTES = 8 };

#define FIRST_VOLUME (64 * KIB)

muster_status bout_use(struct bout *bout, const struct depot *depot, muster_error *error)
{
    if (!depot->start)
        return FAIL(error, MUSTER_NO_MEMORY, "%s", depot->lack.text);
    bout->bytes = depot->bytes;
    bout->sources[bout->end] = depot->start;
    bout->landings[!bout->end] = depot->start + depot->bytes;
    return MUSTER_OK;
}

/* Gives both ends the numbers that either has. */
static muster_status pool(struct bout *bout, muster_status status, uint64_t numbers[2],
                          muster_error *error)
{
    uint64_t theirs[2] = {numbers[0], numbers[1]};
    TRY(line_swap(bout, status, theirs, sizeof theirs, error));
    for (int way = 0; way < 2; way++)
        numbers[way] = size_max(numbers[way], theirs[way]);
    return MUSTER_OK;
}

/* ---- Latency */

static muster_status take_least(struct bout *bout, uint64_t samples, uint64_t least[2],
                                muster_error *error)
{
    for (uint64_t i = 0; i < samples; i++) {
        uint64_t ns[2] = {0, 0};
        TRY(bout->carrier->tap(bout, ns, error));
        for (int way = 0; way < 2; way++)
            least[way] = i == 0 ? ns[way] : size_min(least[way], ns[way]);
    }
    return MUSTER_OK;
}

static muster_status measure_latency(struct bout *bout, uint64_t span_ns, muster_error *error)
{
    uint64_t first[2] = {0, 0}, least[2] = {0, 0};
    TRY(pool(bout, take_least(bout, 2, first, error), first, error));
    const uint64_t fitting = span_ns / (TAPS * (first[0] + first[1]) + 1);
    const uint64_t samples = size_min(size_max(fitting, LEAST_TAP_SAMPLES), MOST_TAP_SAMPLES);
    TRY(pool(bout, take_least(bout, samples, least, error), least, error));
    for (int way = 0; way < 2; way++)
        bout->ways[way].figures[FIGURE_LATENCY] =
            (double)size_max(size_min(first[way], least[way]), 1) / NS_PER_US;
    return MUSTER_OK;
}

/* ---- Rates */

static struct span span_of(const struct bout *bout, const struct shipment *shipment, int way)
{
    const struct pattern pattern = {
        .seed = bout->serial, .iteration = bout->shipments, .type = MUSTER_UINT64, .ranks = 2};
    return (struct span){pattern, way, 0, shipment->bytes / WORD_BYTES};
}

static muster_status settle(const struct outpost *outpost, muster_error *error)
{
    return device_wait(outpost->party->device, outpost->streams[0],
                       party_engine_patience(outpost->party), error);
}

static muster_status prepare(struct bout *bout, const struct shipment *shipment,
                             muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    bout->shipments++;
    for (int way = 0; way < 2; way++) {
        const struct span span = span_of(bout, shipment, way);
        if (shipment->ways[way] && bout->sources[way])
            TRY(outpost->verifier->fill(bout->sources[way], &span, outpost->streams[0], error));
        if (shipment->ways[way] && bout->landings[way])
            TRY(outpost->verifier->poison(bout->landings[way], &span, outpost->streams[0], error));
    }
    return settle(outpost, error);
}

static muster_status check(struct bout *bout, const struct shipment *shipment, uint64_t wrong[2],
                           muster_error *error)
{
    const struct outpost *outpost = bout->outpost;
    for (int way = 0; way < 2; way++) {
        const struct span span = span_of(bout, shipment, way);
        if (!shipment->ways[way] || !bout->landings[way])
            continue;
        TRY(outpost->verifier->check(outpost->scratch, bout->landings[way], &span,
                                     outpost->streams[0], error));
        TRY(settle(outpost, error));
        wrong[way] = outpost->verifier->verdict(outpost->scratch).wrong;
    }
    return MUSTER_OK;
}

static muster_status ship(struct bout *bout, const struct shipment *shipment, uint64_t ns[2],
                          muster_error *error)
{
    uint64_t wrong[2] = {0, 0};
    TRY(line_swap(bout, prepare(bout, shipment, error), NULL, 0, error));
    TRY(pool(bout, bout->carrier->ship(bout, shipment, ns, error), ns, error));
    TRY(pool(bout, check(bout, shipment, wrong, error), wrong, error));
    for (int way = 0; way < 2; way++)
        bout->ways[way].wrong += wrong[way];
    return MUSTER_OK;
}

/* `volume` is where it starts, and becomes that of the last shipment. */
static muster_status measure_rate(struct bout *bout, struct shipment shipment, uint64_t *volume,
                                  uint64_t span_ns, muster_error *error)
{
    const enum figure figure =
        shipment.ways[0] && shipment.ways[1] ? FIGURE_BOTH_WAYS : FIGURE_ONE_WAY;
    for (;;) {
        uint64_t ns[2] = {0, 0};
        shipment.bytes = size_min(size_round_up(*volume, FIRST_VOLUME), bout->bytes);
        shipment.count = size_divide_up(*volume, shipment.bytes);
        *volume = shipment.bytes * shipment.count;
        TRY(ship(bout, &shipment, ns, error));
        for (int way = 0; way < 2; way++) {
            double *rate = &bout->ways[way].figures[figure];
            if (shipment.ways[way])
                *rate = (double)*volume / (double)size_max(ns[way], 1);
        }
        const uint64_t longest = size_max(size_max(ns[0], ns[1]), 1);
        if (longest >= span_ns && *volume > FIRST_VOLUME)
            return MUSTER_OK;
        const double growth = 1.25 * (double)span_ns / (double)longest;
        *volume = (uint64_t)((double)*volume * (growth < MOST_GROWTH ? growth : MOST_GROWTH));
        *volume = size_max(*volume, 2 * FIRST_VOLUME);
    }
}

static muster_status measure(struct bout *bout, unsigned figures, uint64_t span_ns,
                             muster_error *error)
{
    static const struct shipment shipments[] = {
        {.ways = {true, false}}, {.ways = {false, true}}, {.ways = {true, true}}};
    const unsigned bits[] = {figure_bit(FIGURE_ONE_WAY, 0), figure_bit(FIGURE_ONE_WAY, 1),
                             figure_bit(FIGURE_BOTH_WAYS, 0) | figure_bit(FIGURE_BOTH_WAYS, 1)};
    if (figures & (figure_bit(FIGURE_LATENCY, 0) | figure_bit(FIGURE_LATENCY, 1)))
        TRY(measure_latency(bout, span_ns / 2, error));
    for (size_t i = 0; i < COUNT_OF(shipments); i++) {
        if (!(figures & bits[i]))
            continue;
        bout->volume = size_max(bout->volume / MOST_GROWTH, FIRST_VOLUME);
        TRY(measure_rate(bout, shipments[i], &bout->volume, span_ns, error));
    }
    if (!bout->counts_segments)
        return MUSTER_OK;
    struct reading *mine = &bout->ways[bout->end], *theirs = &bout->ways[!bout->end];
    uint64_t counts[2] = {mine->segments, mine->resent};
    TRY(line_swap(bout, MUSTER_OK, counts, sizeof counts, error));
    theirs->segments = counts[0];
    theirs->resent = counts[1];
    return MUSTER_OK;
}

/* ---- A bout's life */

void bout_open(struct bout *bout)
{
    const struct tie *tie = bout->tie;
    muster_error *error = &bout->error;
    bout->end = tie->ranks[0] != bout->outpost->rank;
    bout->line = -1;
    if (tie->kind != TIE_HOST)
        bout->status = line_connect(bout, false, &bout->line, error);
    if (bout->status != MUSTER_OK)
        return;
    bout->carrier = bout->method == BY_ENGINE ? &carrier_engine
                    : tie->kind == TIE_RAIL   ? &carrier_strand
                                              : &carrier_copy;
    bout->status = bout->carrier->open(bout, error);
}

void bout_measure(struct bout *bout, unsigned figures, uint64_t span_ns)
{
    if (bout->status == MUSTER_OK && figures)
        bout->status = measure(bout, figures, span_ns, &bout->error);
}

void bout_close(struct bout *bout)
{
    if (bout->carrier)
        bout->carrier->close(bout);
    if (bout->line >= 0)
        wire_close(bout->line);
}
