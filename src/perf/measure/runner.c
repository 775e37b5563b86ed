/* Running a trial's iterations. */
#include "perf/measure/runner.h"

#include "common/clock.h"
#include "common/error.h"
#include "perf/cli/option_rules.h"
#include "perf/measure/iteration_timer.h"
#include "perf/rank.h"

static muster_status enqueue_operation(struct trial_loop *runner)
{
    struct rank *rank = runner->trial->rank;
    const struct options *options = &rank->job->options;
    TRY(trial_enqueue(runner->trial, runner->slot * runner->pitch));
    if (++runner->slot == runner->slots)
        runner->slot = 0;
    if (!runner->timed || !option_rules_wait_for_each(options))
        return MUSTER_OK;
    TRY(rank_synchronize(rank));
    return options->blocking == BLOCK_WITH_BARRIER ? rank_barrier(rank) : MUSTER_OK;
}

static muster_status enqueue_iteration(struct trial_loop *runner)
{
    const struct job *job = runner->trial->rank->job;
    struct session *session = runner->trial->rank->session;
    const bool grouped =
        runner->operations > 1 && option_rules_can_group(&job->options, job->benchmark);
    if (grouped)
        TRY(job->backend->group_begin(session));
    for (uint64_t i = 0; i < runner->operations; i++)
        TRY(enqueue_operation(runner));
    return grouped ? job->backend->group_end(session) : MUSTER_OK;
}

static bool uses_iteration_timer(const struct trial_loop *runner)
{
    return runner->timed && runner->trial->rank->iteration_timer;
}

static muster_status enqueue(struct trial_loop *runner, uint64_t steps)
{
    struct rank *rank = runner->trial->rank;
    const struct job *job = rank->job;
    const bool marks = uses_iteration_timer(runner);
    for (uint64_t i = 0; i < steps && !watchdog_failed(&job->watchdog); i++) {
        if (marks)
            TRY(iteration_timer_mark(rank));
        TRY(runner->graph ? job->streams->graph_launch(runner->graph, rank->stream, &rank->error)
                          : enqueue_iteration(runner));
    }
    return marks ? iteration_timer_mark(rank) : MUSTER_OK;
}

/*
 * A busy stream looks the same as a stuck one, so a long run waits for it now and then to show
 * progress: every eighth of -T, too seldom to show in the time.
 */
static uint64_t steps_until_wait(const struct trial_loop *runner)
{
    const double timeout = runner->trial->rank->job->options.timeout_seconds;
    const uint64_t interval_ns = (uint64_t)(timeout * NS_PER_S / 8);
    const uint64_t fitting = runner->step_ns ? size_max(interval_ns / runner->step_ns, 1) : 1;
    return uses_iteration_timer(runner) ? size_min(fitting, ITERATION_TIMER_INTERVALS) : fitting;
}

muster_status trial_loop_run(struct trial_loop *runner, uint64_t steps, uint64_t start)
{
    struct rank *rank = runner->trial->rank;
    while (steps > 0) {
        const uint64_t batch = size_min(steps, steps_until_wait(runner));
        TRY(enqueue(runner, batch));
        runner->enqueue_ns += clock_now() - start;
        TRY(rank_wait_idle(rank));
        const uint64_t elapsed_ns = clock_now() - start;
        TRY(rank_check_health(rank));
        if (uses_iteration_timer(runner))
            TRY(iteration_timer_read(rank, runner->operations));
        runner->elapsed_ns += elapsed_ns;
        runner->step_ns = size_max(elapsed_ns / batch, 1);
        steps -= batch;
        start = clock_now();
    }
    return MUSTER_OK;
}

muster_status trial_loop_capture(struct trial_loop *runner, uint64_t iterations)
{
    struct rank *rank = runner->trial->rank;
    const struct job *job = rank->job;
    if (!job->options.graph_launches)
        return MUSTER_OK;
    const uint64_t first = runner->slot;
    TRY(rank_barrier(rank));
    TRY(job->streams->capture_begin(rank->stream, &rank->error));
    TRY(enqueue(runner, iterations));
    TRY(job->streams->capture_end(rank->stream, &runner->graph, &rank->error));
    runner->slot = first;

    /* Building and uploading may wait for the kernels of a shared GPU, so none may run yet. */
    TRY(rank_synchronize(rank));
    TRY(rank_barrier(rank));
    return trial_loop_run(runner, 1, clock_now());
}

void trial_loop_release(struct trial_loop *runner)
{
    if (runner->graph)
        runner->trial->rank->job->streams->graph_destroy(runner->graph);
    runner->graph = NULL;
}
