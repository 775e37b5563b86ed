/* Timing and checking, seen from the operation: with a fake backend and fake graphs. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/sizes.h"
#include "perf/cli/option_rules.h"
#include "perf/measure/buffers.h"
#include "perf/measure/checking.h"
#include "perf/measure/timing.h"

enum { SHARD = 64, SHARDS = 4, MAX_CALLS = 64, NO_STRAY = -1 };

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
    struct op_args calls[MAX_CALLS];
} seen = {.output_count = SHARD, .stray = NO_STRAY, .lazy_from = INT32_MAX};

static struct test_case test_case;

/* Like a reduce-scatter of one rank, in a buffer whose last shard nothing uses. */
static struct buffer_shape shape(uint64_t elements, struct rank_role role)
{
    return (struct buffer_shape){
        .role = role,
        .total = elements,
        .count = SHARD,
        .input_count = elements - SHARD,
        .output_count = seen.output_count,
        .output_offset = SHARD,
        .max_count = elements,
    };
}

static struct span expect(const struct pattern *pattern, const struct buffer_shape *shape,
                          uint64_t at)
{
    return (struct span){*pattern, 0, SHARD + at, shape->output_count - at};
}

static void execute(const struct op_args *args)
{
    if (seen.operations == 0)
        seen.first_input = args->input;
    if (seen.operations++ < seen.lazy_from)
        memmove(args->output, (const char *)args->input + SHARD, seen.output_count);
    if (seen.stray != NO_STRAY)
        test_case.output[seen.stray] ^= 1;
}

static muster_status run(struct session *session, const struct op_args *args,
                         const struct buffer_shape *shape)
{
    (void)session, (void)shape;
    if (seen.capturing)
        seen.calls[seen.captured++] = *args;
    else
        execute(args);
    return MUSTER_OK;
}

static muster_status count_group_call(struct session *session)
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
        execute((const struct op_args *)graph + i);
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

static void join(struct rank *group_rank, const muster_id *id)
{
    const struct bootstrap_config config = {group_rank->index, job.ranks, 10 * NS_PER_S,
                                            ignore_alarm,      NULL,      NULL};
    cr_assert_eq(bootstrap_join(&group_rank->bootstrap, id, &config, NULL), MUSTER_OK);
}

static struct benchmark fake_benchmark = {
    .name = "stand_in", .shape = shape, .run = run, .expect = expect};

static void set_up(void)
{
    static const struct backend backend = {.group_begin = count_group_call,
                                           .group_end = count_group_call};
    static const struct stream_ops streams = {.capture_begin = capture_begin,
                                              .capture_end = capture_end,
                                              .graph_launch = graph_launch,
                                              .graph_destroy = graph_destroy};
    static struct rank_place places[3];
    static const struct rank_info rank_info = {.device = MUSTER_HOST};
    job = (struct job){
        .benchmark = &fake_benchmark,
        .options = {.min_bytes = SHARDS * (int64_t)SHARD,
                    .max_bytes = SHARDS * (int64_t)SHARD,
                    .iterations = 6,
                    .checks = 1,
                    .aggregated = 1,
                    .timeout_seconds = 10,
                    .type = MUSTER_UINT8},
        .backend = &backend,
        .device = &device_host,
        .verifiable = &verifiable_host,
        .streams = &streams,
        .ranks = 1,
        .group_ranks = 1,
        .cpus.oversubscribed = true,
        .rank_places = places,
    };
    rank = (struct rank){.job = &job, .info = &rank_info, .place.ranks_on_device = 1};
    muster_id id;
    cr_assert_eq(bootstrap_create_loopback_id(&id, NULL), MUSTER_OK);
    join(&rank, &id);
    cr_assert_eq(verifiable_host.open(&rank.scratch, NULL), MUSTER_OK);
}

static void tear_down(void)
{
    verifiable_host.close(rank.scratch);
    bootstrap_leave(rank.bootstrap);
}

TestSuite(perf_test_case, .timeout = 60, .init = set_up, .fini = tear_down);

typedef muster_status test_case_part(const struct test_case *test_case,
                                     struct measurement *measurement);

static struct measurement run_part(test_case_part *part, enum placement placement)
{
    struct measurement measurement = {0};
    uint64_t limit = 0;
    seen.operations = seen.groups = seen.launches = 0;
    cr_assert_eq(sweep_init(&job.sweep, &job.options, &fake_benchmark, NULL, 1, 1, NULL),
                 MUSTER_OK);
    cr_assert_eq(buffers_create(&rank, &limit), MUSTER_OK);
    cr_assert_eq(test_case_init(&test_case, &rank, &job.sweep.first, placement), MUSTER_OK);
    cr_assert_eq(part(&test_case, &measurement), MUSTER_OK, "%s", rank.error.text);
    cr_assert_eq(buffers_destroy(&rank), MUSTER_OK);
    cr_assert_eq(seen.graphs, 0);
    return measurement;
}

static void require_stray(enum placement placement, int stray, enum wrong_data_region region,
                          uint64_t offset)
{
    seen.stray = stray;
    const struct wrong_data wrong_data = run_part(checking_run, placement).wrong_data;
    cr_assert(wrong_data.wrong == 1 && wrong_data.region == region && wrong_data.offset == offset,
              "a write at %d: %d wrong, in region %d at %d", stray, (int)wrong_data.wrong,
              wrong_data.region, (int)wrong_data.offset);
}

Test(perf_test_case, in_place_only_the_output_may_change)
{
    cr_assert_eq(run_part(checking_run, IN_PLACE).wrong_data.wrong, 0);
    require_stray(IN_PLACE, -5, REGION_BEFORE_OUTPUT, SHARD + 5);
    require_stray(IN_PLACE, 3, REGION_INPUT, 3);
    require_stray(IN_PLACE, SHARD + 3, REGION_OUTPUT, 3);
    require_stray(IN_PLACE, 2 * SHARD, REGION_INPUT, 2 * (uint64_t)SHARD);
    require_stray(IN_PLACE, 3 * SHARD + 1, REGION_AFTER_OUTPUT, SHARD + 1);
}

Test(perf_test_case, an_unused_output_must_not_change)
{
    seen.output_count = 0;
    cr_assert_eq(run_part(checking_run, OUT_OF_PLACE).wrong_data.wrong, 0);
    require_stray(OUT_OF_PLACE, 0, REGION_AFTER_OUTPUT, 0);
    require_stray(OUT_OF_PLACE, 4 * SHARD - 1, REGION_AFTER_OUTPUT, 4 * SHARD - 1);
}

Test(perf_test_case, every_operation_of_a_group_is_checked)
{
    job.options.aggregated = 5;
    seen.lazy_from = 4;
    cr_assert_eq(run_part(checking_run, OUT_OF_PLACE).wrong_data.wrong, SHARD);
    cr_assert(seen.operations == 5 && seen.groups == 2);
}

Test(perf_test_case, stages_and_blocking_keep_operations_out_of_groups)
{
    job.options.aggregated = 5;
    job.options.blocking = BLOCK_WITHOUT_BARRIER;
    run_part(checking_run, OUT_OF_PLACE);
    cr_assert(seen.operations == 5 && seen.groups == 0);
    job.options.blocking = BLOCK_NEVER;
    fake_benchmark.has_stages = true;
    run_part(checking_run, OUT_OF_PLACE);
    cr_assert(seen.operations == 5 && seen.groups == 0);
}

Test(perf_test_case, unalign_moves_the_buffers)
{
    job.options.unalign = 3;
    cr_assert_eq(run_part(checking_run, OUT_OF_PLACE).wrong_data.wrong, 0);
    cr_assert_eq((uintptr_t)seen.first_input % 256, 3);
}

Test(perf_test_case, a_graph_holds_all_iterations_and_is_replayed)
{
    job.options.aggregated = 2;
    job.options.graph_launches = 7;
    run_part(timing_run, OUT_OF_PLACE);
    cr_assert(seen.captured == 6 * 2 && seen.launches == 1 + 7);
}

Test(perf_test_case, a_graph_that_works_only_once_fails_its_checks)
{
    job.options.graph_launches = 7;
    job.options.checks = 3;
    cr_assert_eq(run_part(checking_run, OUT_OF_PLACE).failed_checks, 0);
    seen.lazy_from = 1;
    cr_assert_eq(run_part(checking_run, OUT_OF_PLACE).failed_checks, 3);
}

Test(perf_test_case, a_soak_checks_every_iteration_of_every_replay)
{
    job.options.soak_seconds = 1;
    job.options.graph_launches = 7;
    const struct measurement clean = run_part(timing_run, OUT_OF_PLACE);
    cr_assert(clean.checked && clean.failed_checks == 0);
    seen.lazy_from = 0;
    cr_assert_eq(run_part(timing_run, OUT_OF_PLACE).failed_checks, UINT64_C(6) * 7);
}

/* Each rank's thread sleeps in the second operation, which follows the warm-up. */
static muster_status sleep_in_second_call(struct session *session, const struct op_args *args,
                                          const struct buffer_shape *shape)
{
    static const uint64_t milliseconds[] = {50, 0, 250};
    static _Thread_local int calls;
    (void)session, (void)args;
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
    const struct test_case empty = {.rank = &self->rank,
                                    .shape.role.rank = self->rank.index,
                                    .args = {.input = job.program, .output = job.program},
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
    fake_benchmark.run = sleep_in_second_call;
    cr_assert_eq(bootstrap_create_loopback_id(&id, NULL), MUSTER_OK);
    for (int i = 0; i < RANKS; i++) {
        struct rank *group_rank = &threads[i].rank;
        *group_rank = (struct rank){.job = &job, .index = i, .info = rank.info};
        join(group_rank, &id);
    }
    for (int i = 0; i < RANKS; i++)
        cr_assert_eq(pthread_create(&threads[i].rank.thread, NULL, time_rank, &threads[i]), 0);
    for (int i = 0; i < RANKS; i++) {
        pthread_join(threads[i].rank.thread, NULL);
        cr_assert_eq(threads[i].status, MUSTER_OK, "%s", threads[i].rank.error.text);
        free(threads[i].rank.gathered);
    }
    return threads[0].measurement.microseconds / 1e3;
}

Test(perf_test_case, the_average_chooses_whose_time_counts)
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
    cr_assert_eq(option_rules_apply(&options, true, shared, &error), MUSTER_INVALID);
    cr_assert_not_null(strstr(error.text, words), "%s", error.text);
}

Test(perf_test_case, a_gpu_refuses_or_turns_off_what_cannot_work)
{
    require_refusal((struct options){.null_stream = 1}, true, "share a GPU");
    require_refusal((struct options){.null_stream = 1, .graph_launches = 1}, false, "capture");
    require_refusal((struct options){.blocking = 2, .graph_launches = 1}, false, "-z 2");
    struct options options = {.graph_launches = 2, .blocking = 3, .per_iteration = 1, .skipped = 1};
    cr_assert_eq(option_rules_apply(&options, true, true, NULL), MUSTER_OK);
    cr_assert(options.graph_launches == 2 && options.blocking == 0 && options.per_iteration == 0);
}
