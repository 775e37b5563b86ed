/* Measuring the rows of the sweep. Groups keep in step, and a row shows the sizes of the first. */
#include "perf/run/rows.h"

#include <inttypes.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/types.h"
#include "launch/progress_line.h"
#include "perf/annotations/failovers.h"
#include "perf/annotations/memory_report.h"
#include "perf/annotations/notes.h"
#include "perf/annotations/soak_counters.h"
#include "perf/annotations/stragglers.h"
#include "perf/annotations/tracing.h"
#include "perf/measure/bitwise.h"
#include "perf/measure/checking.h"
#include "perf/measure/timing.h"
#include "perf/output/output.h"
#include "perf/run/session.h"

static void describe_test_case(const struct test_case *test, const char *activity)
{
    struct job *job = test->rank->job;
    if (rank_is_first_local(test->rank))
        watchdog_set_activity(&job->watchdog, "%s %s of %" PRIu64 " bytes, %s %s, %s", activity,
                              job->benchmark->name, test->shape.total * type_size(test->args.type),
                              type_names[test->args.type], op_names[test->args.op],
                              placement_names[test->placement]);
}

/* Lets the backend connect and load what the largest and the smallest size need. */
static muster_status run_first_operations(struct rank *rank)
{
    struct sweep_point point = rank->job->sweep.first;
    const uint64_t sizes[] = {rank->buffers.max_size, point.bytes};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct test_case test;
        point.bytes = sizes[i];
        TRY(test_case_init(&test, rank, &point, OUT_OF_PLACE));
        describe_test_case(&test, "warming up");
        TRY(test_case_run_once(&test));
    }
    return MUSTER_OK;
}

static void read_tuning(struct rank *rank, struct result_row *result)
{
    if (rank->job->options.tuning && rank->index == 0 && result->bytes > 0)
        result->tuning = rank->job->backend->take_tuning(rank->session);
}

static muster_status measure(struct rank *rank, const struct sweep_point *point,
                             enum placement placement, struct result_row *result)
{
    const struct job *job = rank->job;
    const struct benchmark *benchmark = job->benchmark;
    struct measurement *half = &result->halves[placement];
    struct test_case test;
    TRY(test_case_init(&test, rank, point, placement));
    result->bytes = test.shape.total * type_size(point->type);
    result->count = test.shape.count;

    describe_test_case(&test, "timing");
    /* The first call only makes the backend forget the earlier operations. */
    read_tuning(rank, result);
    TRY(timing_run(&test, half));
    read_tuning(rank, result);
    half->algorithm_bandwidth =
        benchmark_algbw(benchmark, job->group_ranks, result->bytes, half->microseconds);
    half->bus_bandwidth = half->algorithm_bandwidth * benchmark->bus_factor(job->group_ranks);
    if (job->backend->last_method && result->bytes > 0)
        half->method = job->backend->last_method(rank->session);

    if (!test.checkable)
        return MUSTER_OK;
    describe_test_case(&test, "checking");
    if (job->options.soak_seconds > 0)
        rank->summary.soak.checks +=
            result->iterations * size_max((uint64_t)job->options.graph_launches, 1);
    else
        TRY(checking_run(&test, half));
    return bitwise_run(&test, &half->bitwise);
}

static muster_status run_row(struct rank *rank, const struct sweep_point *point)
{
    struct job *job = rank->job;
    const struct benchmark *benchmark = job->benchmark;
    struct result_row result = {
        .type = point->type,
        .op_name = benchmark->reduces || benchmark->shows_op ? op_names[point->op] : "none",
        .root = benchmark->rooted ? point->root : -1,
        .iterations = (uint64_t)job->options.iterations,
        .has_largest_size = point->bytes == rank->buffers.max_size,
    };
    for (enum placement placement = OUT_OF_PLACE; placement < PLACEMENTS; placement++) {
        TRY(measure(rank, point, placement, &result));
        TRY(tracing_collect(rank));
    }
    summary_add(&rank->summary, &result);
    TRY(group_results_collect(rank, &result));
    /* Before the row, whose line of CSV counts them. */
    TRY(failovers_report(rank));
    if (rank->index != 0)
        return MUSTER_OK;
    rank_set_activity(rank, "writing the output");
    TRY(output_row(job, &result, &rank->error));
    notes_on_row(job, point);
    return text_output_status(&job->output.text, &rank->error);
}

/* A soak finishes its first sweep, and after that may end at any row. */
static muster_status run_cycles(struct rank *rank)
{
    const struct job *job = rank->job;
    const bool soaking = job->options.soak_seconds > 0;
    const uint64_t rows = sweep_rows(&job->sweep, rank->buffers.max_size);
    const uint64_t total = soaking ? 0 : rows * (uint64_t)job->options.cycles;
    const uint64_t start = clock_now();
    struct sweep_point point = job->sweep.first;
    stragglers_begin(rank);
    for (uint64_t done = 0; total == 0 || done < total; done++) {
        if (done > 0 && done % rows == 0)
            TRY(stragglers_end_sweep(rank));
        if (rank->index == 0)
            progress_line_set_rows(done, total);
        rank->nic_rates.stopped = total == 0 && done >= rows;
        TRY(run_row(rank, &point));
        if (!sweep_next(&job->sweep, rank->buffers.max_size, &point))
            point = job->sweep.first;
        if (!soaking || done + 1 < rows)
            continue;
        /* Rank 0's clock decides. */
        rank->summary.soak.seconds = (double)(clock_now() - start) / NS_PER_S;
        TRY(rank_broadcast(rank, &rank->summary.soak.seconds, sizeof rank->summary.soak.seconds));
        rank->summary.soak.sweeps = done / rows + 1;
        if (rank->summary.soak.seconds >= job->options.soak_seconds)
            break;
    }
    return MUSTER_OK;
}

/* A failed link counts in any group, and the gate applies to the figures that were printed. */
static muster_status agree_on_verdict(struct rank *rank)
{
    const struct job *job = rank->job;
    struct summary *summary = &rank->summary;
    summary->gate = job->options.min_bandwidth;
    TRY(session_check_links(rank));
    TRY(group_results_finish(rank));
    TRY(rank_broadcast(rank, &summary->slowest_group, sizeof summary->slowest_group));
    return rank_broadcast(rank, &summary->bus_bandwidth_sum, sizeof summary->bus_bandwidth_sum);
}

muster_status rows_run(struct rank *rank)
{
    struct job *job = rank->job;
    const uint64_t startup_timeout_ns = job->watchdog.timeout_ns;
    TRY(run_first_operations(rank));
    TRY(soak_counters_begin(rank));
    rank_set_timeout(rank, (uint64_t)(job->options.timeout_seconds * NS_PER_S));
    TRY(run_cycles(rank));
    TRY(memory_report_sample(rank, &rank->summary.memory.collectives));
    TRY(failovers_report(rank));
    TRY(stragglers_report(rank));
    TRY(tracing_finish(rank));
    TRY(agree_on_verdict(rank));
    rank_set_timeout(rank, startup_timeout_ns);
    TRY(soak_counters_report(rank));
    rank_set_activity(rank, "writing the output");
    return rank->index == 0 ? output_summary(job, &rank->summary, &rank->error) : MUSTER_OK;
}
