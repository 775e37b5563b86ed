/* Timing and checking, seen from the operation: with stand-ins for the engine and for graphs. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/sizes.h"
#include "perf/cli/modes.h"
#include "perf/measure/buffers.h"
#include "perf/measure/checking.h"
#include "perf/measure/timing.h"

enum { SHARE = 64, SHARES = 4, MOST_CALLS = 64, NO_STRAY = -1 };

static struct job job;
static struct rank rank;

static struct {
    uint64_t output_count;
    int stray;     /* a byte, from the start of the output buffer, that the operation changes */
    int lazy_from; /* from this operation on, nothing is written */
    int operations;
    int groups;
    int launches;
    int graphs;
    const void *first_input;
    bool capturing;
    int captured;
    struct call calls[MOST_CALLS];
} seen = {.output_count = SHARE, .stray = NO_STRAY, .lazy_from = INT32_MAX};

static struct trial trial;

/* Like a reduce-scatter of one rank, in a buffer whose last share nothing uses. */
static struct shape shape(uint64_t elements, struct role role)
{
    return (struct shape){
        .role = role,
        .total = elements,
        .count = SHARE,
        .input_count = elements - SHARE,
        .output_count = seen.output_count,
        .output_at = SHARE,
        .extent = elements,
    };
}

static struct span expect(const struct pattern *pattern, const struct shape *shape, uint64_t at)
{
    return (struct span){*pattern, 0, SHARE + at, shape->output_count - at};
}

static void execute(const struct call *call)
{
    if (seen.operations == 0)
        seen.first_input = call->input;
    if (seen.operations++ < seen.lazy_from)
        memmove(call->output, (const char *)call->input + SHARE, seen.output_count);
    if (seen.stray != NO_STRAY)
        trial.output[seen.stray] ^= 1;
}

static muster_status run(struct session *session, const struct call *call,
                         const struct shape *shape)
{
    (void)session, (void)shape;
    if (seen.capturing)
        seen.calls[seen.captured++] = *call;
    else
        execute(call);
    return MUSTER_OK;
}

static muster_status count_bracket(struct session *session)
{
    (void)session;
    seen.groups++;
    return MUSTER_OK;
}

static muster_status capture_begin(void *stream, muster_error *error)
{
    (void)stream, (void)error;
    seen.capturing = true;
    seen.captured = 0;
    return MUSTER_OK;
}

static muster_status capture_end(void *stream, void **graph, muster_error *error)
{
    (void)stream, (void)error;
    seen.capturing = false;
    seen.graphs++;
    *graph = seen.calls;
    return MUSTER_OK;
}

static muster_status graph_launch(void *graph, void *stream, muster_error *error)
{
    (void)stream, (void)error;
    seen.launches++;
    for (int i = 0; i < seen.captured; i++)
        execute((const struct call *)graph + i);
    return MUSTER_OK;
}

static void graph_destroy(void *graph)
{
    (void)graph;
    seen.graphs--;
}

static void ignore_alarm(void *context, muster_status status, const char *text)
{
    (void)context, (void)status, (void)text;
}

static void join(struct rank *member, const muster_id *id)
{
    const struct bootstrap_config config = {member->index, job.ranks, 10 * NS_PER_S,
                                            ignore_alarm,  NULL,      NULL};
    cr_assert_eq(bootstrap_join(&member->bootstrap, id, &config, NULL), MUSTER_OK);
}

static struct benchmark stand_in = {
    .name = "stand_in", .shape = shape, .run = run, .expect = expect};

static void set_up(void)
{
    static const struct engine engine = {.group_begin = count_bracket, .group_end = count_bracket};
    static const struct stream_ops streams = {.capture_begin = capture_begin,
                                              .capture_end = capture_end,
                                              .graph_launch = graph_launch,
                                              .graph_destroy = graph_destroy};
    static const struct seat seat = {.device = MUSTER_HOST};
    job = (struct job){
        .benchmark = &stand_in,
        .options = {.min_bytes = SHARES * (int64_t)SHARE,
                    .max_bytes = SHARES * (int64_t)SHARE,
                    .iterations = 6,
                    .checks = 1,
                    .aggregated = 1,
                    .timeout_seconds = 10,
                    .type = MUSTER_UINT8},
        .engine = &engine,
        .device = &device_host,
        .verifiable = &verifiable_host,
        .streams = &streams,
        .ranks = 1,
        .group_ranks = 1,
        .crowded = true,
        .seats = (struct seat *)&seat,
    };
    rank = (struct rank){.job = &job, .seat = &seat};
    muster_id id;
    cr_assert_eq(bootstrap_listen_locally(&id, NULL), MUSTER_OK);
    join(&rank, &id);
    cr_assert_eq(verifiable_host.open(&rank.scratch, NULL), MUSTER_OK);
}

static void tear_down(void)
{
    verifiable_host.close(rank.scratch);
    bootstrap_leave(rank.bootstrap);
}

TestSuite(perf_trial, .timeout = 60, .init = set_up, .fini = tear_down);

typedef muster_status trial_part(const struct trial *trial, struct measurement *measurement);

static struct measurement play(trial_part *part, enum placement placement)
{
    struct measurement measurement = {0};
    uint64_t limit = 0;
    seen.operations = seen.groups = seen.launches = 0;
    cr_assert_eq(sweep_init(&job.sweep, &job.options, &stand_in, 1, NULL), MUSTER_OK);
    cr_assert_eq(buffers_create(&rank, &limit), MUSTER_OK);
    cr_assert_eq(trial_init(&trial, &rank, &job.sweep.first, placement), MUSTER_OK);
    cr_assert_eq(part(&trial, &measurement), MUSTER_OK, "%s", rank.error.text);
    cr_assert_eq(buffers_destroy(&rank), MUSTER_OK);
    cr_assert_eq(seen.graphs, 0);
    return measurement;
}

static void require_stray(enum placement placement, int stray, enum damage_region region,
                          uint64_t offset)
{
    seen.stray = stray;
    const struct damage damage = play(checking_run, placement).damage;
    cr_assert(damage.wrong == 1 && damage.region == region && damage.offset == offset,
              "a write at %d: %d wrong, in region %d at %d", stray, (int)damage.wrong,
              damage.region, (int)damage.offset);
}

Test(perf_trial, in_place_only_the_output_may_change)
{
    cr_assert_eq(play(checking_run, IN_PLACE).damage.wrong, 0);
    require_stray(IN_PLACE, -5, REGION_BEFORE_OUTPUT, SHARE + 5);
    require_stray(IN_PLACE, 3, REGION_INPUT, 3);
    require_stray(IN_PLACE, SHARE + 3, REGION_OUTPUT, 3);
    require_stray(IN_PLACE, 2 * SHARE, REGION_INPUT, 2 * (uint64_t)SHARE);
    require_stray(IN_PLACE, 3 * SHARE + 1, REGION_AFTER_OUTPUT, SHARE + 1);
}

Test(perf_trial, an_unused_output_must_not_change)
{
    seen.output_count = 0;
    cr_assert_eq(play(checking_run, OUT_OF_PLACE).damage.wrong, 0);
    require_stray(OUT_OF_PLACE, 0, REGION_AFTER_OUTPUT, 0);
    require_stray(OUT_OF_PLACE, 4 * SHARE - 1, REGION_AFTER_OUTPUT, 4 * SHARE - 1);
}

Test(perf_trial, every_operation_of_a_group_is_checked)
{
    job.options.aggregated = 5;
    seen.lazy_from = 4;
    cr_assert_eq(play(checking_run, OUT_OF_PLACE).damage.wrong, SHARE);
    cr_assert(seen.operations == 5 && seen.groups == 2);
}

Test(perf_trial, stages_and_blocking_keep_operations_out_of_groups)
{
    job.options.aggregated = 5;
    job.options.blocking = BLOCK_WITHOUT_BARRIER;
    play(checking_run, OUT_OF_PLACE);
    cr_assert(seen.operations == 5 && seen.groups == 0);
    job.options.blocking = BLOCK_NEVER;
    stand_in.has_stages = true;
    play(checking_run, OUT_OF_PLACE);
    cr_assert(seen.operations == 5 && seen.groups == 0);
}

Test(perf_trial, unalign_moves_the_buffers)
{
    job.options.unalign = 3;
    cr_assert_eq(play(checking_run, OUT_OF_PLACE).damage.wrong, 0);
    cr_assert_eq((uintptr_t)seen.first_input % 256, 3);
}

Test(perf_trial, a_graph_holds_all_iterations_and_is_replayed)
{
    job.options.aggregated = 2;
    job.options.graph_launches = 7;
    play(timing_run, OUT_OF_PLACE);
    cr_assert(seen.captured == 6 * 2 && seen.launches == 1 + 7);
}

Test(perf_trial, a_graph_that_works_only_once_fails_its_checks)
{
    job.options.graph_launches = 7;
    job.options.checks = 3;
    cr_assert_eq(play(checking_run, OUT_OF_PLACE).failed_checks, 0);
    seen.lazy_from = 1;
    cr_assert_eq(play(checking_run, OUT_OF_PLACE).failed_checks, 3);
}

Test(perf_trial, a_soak_checks_every_iteration_of_every_replay)
{
    job.options.soak_seconds = 1;
    job.options.graph_launches = 7;
    const struct measurement clean = play(timing_run, OUT_OF_PLACE);
    cr_assert(clean.checked && clean.failed_checks == 0);
    seen.lazy_from = 0;
    cr_assert_eq(play(timing_run, OUT_OF_PLACE).failed_checks, UINT64_C(6) * 7);
}

/* Each rank's thread takes its time over the second operation, which follows the warm-up. */
static muster_status dawdle(struct session *session, const struct call *call,
                            const struct shape *shape)
{
    static const uint64_t milliseconds[] = {50, 0, 250};
    static _Thread_local int calls;
    (void)session, (void)call;
    if (++calls == 2)
        clock_sleep(milliseconds[shape->role.rank] * NS_PER_MS);
    return MUSTER_OK;
}

struct runner_thread {
    struct rank rank;
    struct measurement measurement;
    muster_status status;
};

static void *time_rank(void *argument)
{
    struct runner_thread *self = argument;
    const struct trial empty = {.rank = &self->rank,
                                .shape.role.rank = self->rank.index,
                                .input = job.program,
                                .output = job.program};
    self->status = timing_run(&empty, &self->measurement);
    bootstrap_leave(self->rank.bootstrap);
    return NULL;
}

static double milliseconds_with(enum average average)
{
    enum { RANKS = 3 };
    struct runner_thread threads[RANKS] = {0};
    muster_id id;
    job.ranks = RANKS;
    job.options.iterations = 1;
    job.options.average = average;
    stand_in.run = dawdle;
    cr_assert_eq(bootstrap_listen_locally(&id, NULL), MUSTER_OK);
    for (int i = 0; i < RANKS; i++) {
        struct rank *member = &threads[i].rank;
        *member = (struct rank){.job = &job, .index = i, .seat = rank.seat};
        join(member, &id);
    }
    for (int i = 0; i < RANKS; i++)
        cr_assert_eq(pthread_create(&threads[i].rank.thread, NULL, time_rank, &threads[i]), 0);
    for (int i = 0; i < RANKS; i++) {
        pthread_join(threads[i].rank.thread, NULL);
        cr_assert_eq(threads[i].status, MUSTER_OK, "%s", threads[i].rank.error.text);
    }
    return threads[0].measurement.microseconds / 1e3;
}

Test(perf_trial, the_average_chooses_whose_time_counts)
{
    const double first = milliseconds_with(AVERAGE_RANK_0);
    const double mean = milliseconds_with(AVERAGE_MEAN);
    cr_assert(first >= 50 && first < 100, "%g", first);
    cr_assert(mean >= 100 && mean < 250, "%g", mean);
    cr_assert_lt(milliseconds_with(AVERAGE_FASTEST), 50);
    cr_assert_geq(milliseconds_with(AVERAGE_SLOWEST), 250);
}

static void require_refusal(struct options options, bool shared, const char *words)
{
    muster_error error;
    cr_assert_eq(modes_settle(&options, true, shared, &error), MUSTER_INVALID);
    cr_assert_not_null(strstr(error.text, words), "%s", error.text);
}

Test(perf_trial, a_gpu_refuses_or_turns_off_what_cannot_work)
{
    require_refusal((struct options){.null_stream = 1}, true, "share a GPU");
    require_refusal((struct options){.null_stream = 1, .graph_launches = 1}, false, "capture");
    require_refusal((struct options){.blocking = 2, .graph_launches = 1}, false, "-z 2");
    struct options options = {.graph_launches = 2, .blocking = 3, .per_iteration = 1, .skipped = 1};
    cr_assert_eq(modes_settle(&options, true, true, NULL), MUSTER_OK);
    cr_assert(options.graph_launches == 2 && options.blocking == 0 && options.per_iteration == 0);
}
