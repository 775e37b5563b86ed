/* Running a trial's iterations. */
#include "perf/measure/runner.h"

#include "common/clock.h"
#include "common/error.h"
#include "perf/cli/modes.h"
#include "perf/measure/stopwatch.h"
#include "perf/waiting.h"

static muster_status enqueue_operation(struct runner *runner)
{
    struct rank *rank = runner->trial->rank;
    const struct options *options = &rank->job->options;
    TRY(trial_enqueue(runner->trial, runner->slot * runner->pitch));
    if (++runner->slot == runner->slots)
        runner->slot = 0;
    if (!runner->timed || !modes_wait_for_each(options))
        return MUSTER_OK;
    TRY(wait_finished(rank));
    return options->blocking == BLOCK_WITH_BARRIER ? wait_barrier(rank) : MUSTER_OK;
}

static muster_status enqueue_iteration(struct runner *runner)
{
    const struct job *job = runner->trial->rank->job;
    struct session *session = runner->trial->rank->session;
    const bool grouped = runner->operations > 1 && modes_can_group(&job->options, job->benchmark);
    if (grouped)
        TRY(job->engine->group_begin(session));
    for (uint64_t i = 0; i < runner->operations; i++)
        TRY(enqueue_operation(runner));
    return grouped ? job->engine->group_end(session) : MUSTER_OK;
}

static bool uses_stopwatch(const struct runner *runner)
{
    return runner->timed && runner->trial->rank->stopwatch;
}

static muster_status enqueue(struct runner *runner, uint64_t steps)
{
    struct rank *rank = runner->trial->rank;
    const struct job *job = rank->job;
    const bool marks = uses_stopwatch(runner);
    for (uint64_t i = 0; i < steps && !watchdog_failed(&job->watchdog); i++) {
        if (marks)
            TRY(stopwatch_mark(rank));
        TRY(runner->graph ? job->streams->graph_launch(runner->graph, rank->stream, &rank->error)
                          : enqueue_iteration(runner));
    }
    return marks ? stopwatch_mark(rank) : MUSTER_OK;
}

/*
 * A busy stream looks the same as a stuck one, so a long run waits for it now and then to show
 * progress: every eighth of -T, too seldom to show in the time.
 */
static uint64_t steps_until_wait(const struct runner *runner)
{
    const double timeout = runner->trial->rank->job->options.timeout_seconds;
    const uint64_t interval_ns = (uint64_t)(timeout * NS_PER_S / 8);
    const uint64_t fitting = runner->pace_ns ? size_max(interval_ns / runner->pace_ns, 1) : 1;
    return uses_stopwatch(runner) ? size_min(fitting, STOPWATCH_INTERVALS) : fitting;
}

muster_status runner_run(struct runner *runner, uint64_t steps, uint64_t start)
{
    struct rank *rank = runner->trial->rank;
    while (steps > 0) {
        const uint64_t batch = size_min(steps, steps_until_wait(runner));
        TRY(enqueue(runner, batch));
        runner->enqueue_ns += clock_now() - start;
        TRY(wait_idle(rank));
        const uint64_t elapsed_ns = clock_now() - start;
        TRY(wait_health(rank));
        if (uses_stopwatch(runner))
            TRY(stopwatch_read(rank, runner->operations));
        runner->elapsed_ns += elapsed_ns;
        runner->pace_ns = size_max(elapsed_ns / batch, 1);
        steps -= batch;
        start = clock_now();
    }
    return MUSTER_OK;
}

muster_status runner_capture(struct runner *runner, uint64_t iterations)
{
    struct rank *rank = runner->trial->rank;
    const struct job *job = rank->job;
    if (!job->options.graph_launches)
        return MUSTER_OK;
    const uint64_t first = runner->slot;
    TRY(wait_barrier(rank));
    TRY(job->streams->capture_begin(rank->stream, &rank->error));
    TRY(enqueue(runner, iterations));
    TRY(job->streams->capture_end(rank->stream, &runner->graph, &rank->error));
    runner->slot = first;

    /* Building and uploading may wait for the kernels of a shared GPU, so none may run yet. */
    TRY(wait_finished(rank));
    TRY(wait_barrier(rank));
    return runner_run(runner, 1, clock_now());
}

void runner_release(struct runner *runner)
{
    if (runner->graph)
        runner->trial->rank->job->streams->graph_destroy(runner->graph);
    runner->graph = NULL;
}
