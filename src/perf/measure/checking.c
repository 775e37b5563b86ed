/*
 * Checked iterations, which run as the timed ones do: in groups under -m, as replays under -G.
 *
 * A checked operation has new data and an output that starts out wrong. All other memory that any
 * rank's buffers could cover, and a band on both sides, holds a guard pattern, so that neither
 * doing nothing nor doing too much can pass.
 */
#include "perf/measure/checking.h"

#include "common/clock.h"
#include "common/error.h"
#include "common/types.h"
#include "perf/measure/buffers.h"
#include "perf/rank.h"

/* In bytes from the start of a layout. */
struct byte_range {
    uint64_t start;
    uint64_t end;
};

/* One checked operation on one rank: its part of the output buffer, from band to band. */
struct check_layout {
    const struct test_case *test;
    struct pattern pattern;
    char *memory;
    uint64_t bytes;
    struct byte_range output;
    struct byte_range input; /* empty out of place */
    char *separate_input;
};

/* A part of a layout that holds one span. */
struct layout_part {
    enum wrong_data_region region;
    uint64_t offset; /* as in struct wrong_data */
    struct span span;
};

static struct check_layout make_layout(const struct test_case *test, uint64_t offset,
                                       uint64_t iteration)
{
    const struct buffer_shape *shape = &test->shape;
    const uint64_t element_size = shape->role.element_size;
    const bool in_place = test->placement == IN_PLACE;
    const uint64_t output = GUARD_BYTES + (in_place ? shape->output_offset * element_size : 0);
    const uint64_t input = GUARD_BYTES + shape->input_offset * element_size;
    struct check_layout layout = {
        .test = test,
        .pattern = test->pattern,
        .memory = test->output + offset - GUARD_BYTES,
        .bytes = buffers_guarded_bytes(test->stride),
        .output = {output, output + shape->output_count * element_size},
    };
    layout.pattern.iteration = iteration;
    if (in_place)
        layout.input = (struct byte_range){input, input + shape->input_count * element_size};
    else
        layout.separate_input = test->input + offset;
    return layout;
}

/* An input that the rank does not use is filled all the same, to show a write to it. */
static struct span separate_span(const struct check_layout *layout)
{
    const struct buffer_shape *shape = &layout->test->shape;
    return (struct span){layout->pattern, shape->role.rank, 0,
                         shape->input_count ? shape->input_count : shape->max_count};
}

static bool holds(struct byte_range range, uint64_t at)
{
    return range.start <= at && at < range.end;
}

static uint64_t next_edge(const struct check_layout *layout, uint64_t at)
{
    const uint64_t edges[] = {layout->input.start, layout->input.end, layout->output.start,
                              layout->output.end};
    uint64_t next = layout->bytes;
    for (size_t i = 0; i < COUNT_OF(edges); i++)
        if (edges[i] > at)
            next = size_min(next, edges[i]);
    return next;
}

static struct layout_part guard_at(const struct check_layout *layout, uint64_t at, uint64_t bytes)
{
    /* Different on every rank, or an overrun that copied a peer's band would not show. */
    const uint64_t seed =
        layout->pattern.iteration * BOOTSTRAP_MAX_RANKS + (uint64_t)layout->test->rank->index;
    struct span span = verifiable_guard(seed, bytes);
    span.first = at;
    if (at < layout->output.start)
        return (struct layout_part){REGION_BEFORE_OUTPUT, layout->output.start - at, span};
    return (struct layout_part){REGION_AFTER_OUTPUT, at - layout->output.end, span};
}

/* Where input and output overlap, memory holds the input first, and the output afterwards. */
static struct layout_part part_at(const struct check_layout *layout, uint64_t at, bool finished)
{
    const struct buffer_shape *shape = &layout->test->shape;
    const uint64_t element_size = shape->role.element_size;
    const uint64_t bytes = next_edge(layout, at) - at;
    if (holds(layout->output, at) && (finished || !holds(layout->input, at))) {
        const uint64_t offset = at - layout->output.start;
        struct span span = layout->test->rank->job->benchmark->expect(&layout->pattern, shape,
                                                                      offset / element_size);
        span.count = size_min(span.count, bytes / element_size);
        return (struct layout_part){REGION_OUTPUT, offset, span};
    }
    if (!holds(layout->input, at))
        return guard_at(layout, at, bytes);
    const uint64_t offset = at - layout->input.start;
    return (struct layout_part){
        REGION_INPUT,
        offset,
        {layout->pattern, shape->role.rank, offset / element_size, bytes / element_size},
    };
}

static uint64_t part_bytes(const struct layout_part *part)
{
    return part->span.count * type_size(part->span.pattern.type);
}

/* The operation lies `offset` bytes into the buffers, and `number` chooses its data. */
static muster_status write_layout(const struct test_case *test, uint64_t offset, uint64_t number)
{
    const struct check_layout layout = make_layout(test, offset, number);
    const struct verifiable_ops *verifiable = test->rank->job->verifiable;
    for (uint64_t at = 0; at < layout.bytes;) {
        const struct layout_part part = part_at(&layout, at, false);
        TRY(test_case_write(test,
                            part.region == REGION_OUTPUT ? verifiable->poison : verifiable->fill,
                            layout.memory + at, part.span));
        at += part_bytes(&part);
    }
    if (!layout.separate_input)
        return MUSTER_OK;
    return test_case_write(test, verifiable->fill, layout.separate_input, separate_span(&layout));
}

static muster_status verify_part(struct rank *rank, const char *memory,
                                 const struct layout_part *part, struct wrong_data *wrong_data)
{
    const struct verifiable_ops *verifiable = rank->job->verifiable;
    const size_t element_size = type_size(part->span.pattern.type);
    for (uint64_t done = 0; done < part->span.count;) {
        const struct span piece = test_case_piece(part->span, done);
        TRY(verifiable->check(rank->scratch, memory + done * element_size, &piece, rank->stream,
                              &rank->error));
        TRY(rank_synchronize(rank));
        const struct wrong_elements verdict = verifiable->verdict(rank->scratch);
        if (verdict.wrong > 0 && wrong_data->wrong == 0) {
            const uint64_t into = (done + verdict.index) * element_size;
            *wrong_data = (struct wrong_data){
                .offset = part->region == REGION_BEFORE_OUTPUT ? part->offset - into
                                                               : part->offset + into,
                .expected = verdict.expected,
                .found = verdict.found,
                .region = part->region,
                .rank = rank->index,
            };
        }
        wrong_data->wrong += verdict.wrong;
        done += piece.count;
    }
    return MUSTER_OK;
}

/* Adds what is wrong to `wrong_data`. */
static muster_status verify_layout(const struct test_case *test, uint64_t offset, uint64_t number,
                                   struct wrong_data *wrong_data)
{
    struct rank *rank = test->rank;
    const struct check_layout layout = make_layout(test, offset, number);
    for (uint64_t at = 0; at < layout.bytes;) {
        const struct layout_part part = part_at(&layout, at, true);
        TRY(verify_part(rank, layout.memory + at, &part, wrong_data));
        at += part_bytes(&part);
    }
    if (!layout.separate_input)
        return MUSTER_OK;
    return verify_part(rank, layout.separate_input,
                       &(struct layout_part){REGION_INPUT, 0, separate_span(&layout)}, wrong_data);
}

/* By the size asked for, so that groups of every size have as many slots. */
struct test_case_loop checking_loop(const struct test_case *test)
{
    const uint64_t pitch = buffers_guarded_bytes(test->requested_bytes);
    const uint64_t slots = buffers_guarded_bytes(test->rank->buffers.usable_bytes) / pitch;
    return (struct test_case_loop){
        .test = test,
        .operations = size_min((uint64_t)test->rank->job->options.aggregated, slots),
        .pitch = pitch,
        .slots = slots,
    };
}

static uint64_t offset_in(const struct test_case_loop *loop, const struct checked_batch *batch,
                          uint64_t operation)
{
    return (batch->slot + operation) % loop->slots * loop->pitch;
}

muster_status checking_begin(const struct test_case_loop *loop, uint64_t iterations,
                             struct checked_batch *batch)
{
    struct rank *rank = loop->test->rank;
    *batch =
        (struct checked_batch){loop->slot, rank->checks_done + 1, iterations * loop->operations};
    rank->checks_done += batch->count;
    for (uint64_t i = 0; i < batch->count; i++)
        TRY(write_layout(loop->test, offset_in(loop, batch, i), batch->number + i));
    return MUSTER_OK;
}

/* The first wrong element stays. */
static void fold_wrong_data(const struct job *job, void *total, const void *next)
{
    (void)job;
    struct wrong_data *so_far = total;
    const struct wrong_data *more = next;
    if (so_far->wrong == 0)
        *so_far = *more;
    else
        so_far->wrong += more->wrong;
}

muster_status checking_add_wrong_data(struct rank *rank, struct wrong_data found,
                                      struct measurement *measurement)
{
    measurement->own_wrong += found.wrong;
    TRY(rank_all_reduce(rank, &found, sizeof found, fold_wrong_data));
    fold_wrong_data(rank->job, &measurement->wrong_data, &found);
    measurement->checked = true;
    measurement->failed_checks += found.wrong > 0;
    return MUSTER_OK;
}

muster_status checking_end(const struct test_case_loop *loop, const struct checked_batch *batch,
                           struct measurement *measurement)
{
    for (uint64_t first = 0; first < batch->count; first += loop->operations) {
        struct wrong_data mine = {0};
        for (uint64_t i = first; i < first + loop->operations; i++)
            TRY(verify_layout(loop->test, offset_in(loop, batch, i), batch->number + i, &mine));
        TRY(checking_add_wrong_data(loop->test->rank, mine, measurement));
    }
    return MUSTER_OK;
}

static muster_status run_checks(struct test_case_loop *loop, struct measurement *measurement)
{
    struct rank *rank = loop->test->rank;
    if (rank->job->options.checks > 0)
        TRY(test_case_loop_capture(loop, 1));
    for (int64_t check = 0; check < rank->job->options.checks; check++) {
        struct checked_batch batch;
        TRY(checking_begin(loop, 1, &batch));
        TRY(rank_barrier(rank));
        TRY(test_case_loop_run(loop, 1, clock_now()));
        TRY(checking_end(loop, &batch, measurement));
    }
    return MUSTER_OK;
}

muster_status checking_run(const struct test_case *test, struct measurement *measurement)
{
    struct test_case_loop loop = checking_loop(test);
    const muster_status status = run_checks(&loop, measurement);
    test_case_loop_release(&loop);
    return status;
}
