/*
 * Timed iterations: the host clock around all of them and the wait for the stream.
 *
 * Twenty small operations take a few microseconds, while a barrier over TCP releases ranks tens of
 * microseconds apart, and an early rank would time its wait for a late one. So ranks start at an
 * agreed instant of their host's clock, shortly after the barrier. If one misses it by enough to
 * matter, the measurement is repeated with a longer lead.
 */
#include "perf/measure/timing.h"

#include <sched.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/types.h"
#include "perf/measure/buffers.h"
#include "perf/measure/checking.h"
#include "perf/measure/clock_sync.h"
#include "perf/measure/stopwatch.h"
#include "perf/measure/stragglers.h"
#include "perf/waiting.h"

#define LEAST_LEAD_NS (200 * NS_PER_US)
#define MOST_LEAD_NS (5 * NS_PER_MS)
#define FINAL_SPIN_NS (30 * NS_PER_US)

enum { MAX_ATTEMPTS = 4 };

/*
 * A measurement is one lap, from a common start until the stream is idle. It has more under -z 3
 * and --soak, and what happens between laps is not timed.
 */
struct course {
    struct runner runner;
    bool checked;
    uint64_t iterations; /* of a lap, or of the graph */
    uint64_t steps;      /* of a lap */
    uint64_t laps;
};

/* What each rank reports of a measurement. */
struct account {
    uint64_t elapsed_ns;
    uint64_t enqueue_ns;
    uint64_t late_ns;    /* from the agreed instant to its start */
    uint64_t release_ns; /* from the last arrival at the barrier to its release */
};

static muster_status warm_up(const struct trial *trial, struct runner *runner)
{
    struct rank *rank = trial->rank;
    const struct job *job = rank->job;
    const struct options *options = &job->options;
    const uint64_t operations = (uint64_t)options->aggregated;
    const uint64_t needed = (uint64_t)(1 + options->warmups + options->iterations) * operations;
    const uint64_t slots = trial->stride ? size_min(rank->room / trial->stride, needed) : 1;
    *runner = (struct runner){trial, operations, .pitch = trial->stride, .slots = slots};
    TRY(trial_write(trial, job->verifiable->fill, trial->input,
                    (struct span){trial->pattern, rank->member, 0, slots * trial->shape.extent}));
    TRY(wait_barrier(rank));

    /*
     * The first operation may connect links. In host memory every slot gets one, because which
     * pages of a peer's buffer a rank touches, and faults on, depends on the size and the slot.
     */
    const uint64_t first =
        rank->seat->device == MUSTER_HOST ? size_divide_up(slots, operations) : 1;
    return runner_run(runner, first + (uint64_t)options->warmups, clock_now());
}

static muster_status plan_course(const struct trial *trial, struct course *course)
{
    const struct options *options = &trial->rank->job->options;
    const uint64_t iterations = (uint64_t)options->iterations;
    const uint64_t replays = (uint64_t)options->graph_launches;
    *course = (struct course){
        .checked = options->soak_seconds > 0 && trial->checkable,
        .iterations = options->blocking == BLOCK_EACH_ITERATION ? 1 : iterations,
    };
    TRY(warm_up(trial, &course->runner));
    if (course->checked) {
        const uint64_t pace_ns = course->runner.pace_ns;
        course->runner = checking_runner(trial);
        course->runner.pace_ns = pace_ns;
        course->iterations = size_min(size_min(course->iterations, SOAK_BATCH_ITERATIONS),
                                      course->runner.slots / course->runner.operations);
        while (iterations % course->iterations != 0)
            course->iterations--;
    }
    course->laps = iterations / course->iterations;
    course->steps = replays ? replays : course->iterations;
    /* Every replay needs new data. */
    if (course->checked && replays) {
        course->laps *= replays;
        course->steps = 1;
    }
    course->runner.timed = true;
    return runner_capture(&course->runner, course->iterations);
}

/* Returns the clock's first reading from `instant` on. */
static uint64_t spin_until(uint64_t instant, bool crowded)
{
    for (;;) {
        const uint64_t now = clock_now();
        if (now >= instant)
            return now;
        /* The thread that releases another rank may be waiting for this core. */
        if (crowded || instant - now > FINAL_SPIN_NS)
            sched_yield();
    }
}

static muster_status run_lap(struct course *course, struct account *account)
{
    struct rank *rank = course->runner.trial->rank;
    const struct job *job = rank->job;
    uint64_t arrival = 0;
    TRY(clocks_barrier(rank, &arrival));

    const uint64_t released = size_max(clock_now(), arrival);
    const uint64_t instant =
        size_min(arrival, clock_now()) + size_max(rank->lead_ns, LEAST_LEAD_NS);
    const uint64_t start = spin_until(instant, job->crowded);
    account->late_ns += start - instant;
    account->release_ns = released - arrival;
    return runner_run(&course->runner, course->steps, start);
}

static muster_status run_course(struct course *course, struct account *account,
                                struct measurement *measurement)
{
    struct runner *runner = &course->runner;
    *account = (struct account){0};
    runner->elapsed_ns = runner->enqueue_ns = 0;
    if (runner->trial->rank->stopwatch)
        stopwatch_reset(runner->trial->rank, runner->trial->placement);
    for (uint64_t lap = 0; lap < course->laps; lap++) {
        struct checked_batch batch = {0};
        if (course->checked)
            TRY(checking_begin(runner, course->iterations, &batch));
        TRY(run_lap(course, account));
        if (course->checked)
            TRY(checking_end(runner, &batch, measurement));
    }
    account->elapsed_ns = runner->elapsed_ns;
    account->enqueue_ns = runner->enqueue_ns;
    return MUSTER_OK;
}

/* The mean comes out as the sum. */
static uint64_t fold(int64_t average, uint64_t so_far, uint64_t next)
{
    switch (average) {
    case AVERAGE_MEAN:
        return so_far + next;
    case AVERAGE_FASTEST:
        return size_min(so_far, next);
    case AVERAGE_SLOWEST:
        return size_max(so_far, next);
    default:
        return so_far;
    }
}

/* Gives the times that -a asks for, and the worst of the other two, over all groups. */
static muster_status combine(struct rank *rank, struct account *account)
{
    const struct job *job = rank->job;
    const int64_t average = job->options.average;
    void *gathered = NULL;
    TRY(wait_gather(rank, account, sizeof *account, &gathered));
    const struct account *all = gathered;
    *account = all[0];
    for (int other = 1; other < job->ranks; other++) {
        account->elapsed_ns = fold(average, account->elapsed_ns, all[other].elapsed_ns);
        account->enqueue_ns = fold(average, account->enqueue_ns, all[other].enqueue_ns);
        account->late_ns = size_max(account->late_ns, all[other].late_ns);
        account->release_ns = size_max(account->release_ns, all[other].release_ns);
    }
    free(gathered);
    if (average == AVERAGE_MEAN) {
        account->elapsed_ns /= (uint64_t)job->ranks;
        account->enqueue_ns /= (uint64_t)job->ranks;
    }
    return MUSTER_OK;
}

static muster_status run_until_in_step(struct course *course, struct account *account,
                                       struct measurement *measurement)
{
    struct rank *rank = course->runner.trial->rank;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        TRY(run_course(course, account, measurement));
        TRY(combine(rank, account));
        /* Ranks that take turns on a core cannot start together, however long they wait. */
        if (rank->job->crowded)
            break;
        rank->lead_ns =
            size_min(size_max(2 * account->release_ns, rank->lead_ns * 3 / 4), MOST_LEAD_NS);
        if (course->checked || course->laps > 1 ||
            account->late_ns <= size_max(account->elapsed_ns / 50, NS_PER_US))
            break;
    }
    return MUSTER_OK;
}

muster_status timing_run(const struct trial *trial, struct measurement *measurement)
{
    struct rank *rank = trial->rank;
    const struct options *options = &rank->job->options;
    struct course course = {0};
    struct account account = {0};
    muster_status status = plan_course(trial, &course);
    if (status == MUSTER_OK)
        status = run_until_in_step(&course, &account, measurement);
    runner_release(&course.runner);
    TRY(status);
    TRY(stragglers_observe(rank, course.iterations * course.runner.operations));

    const double operations = (double)options->iterations * (double)course.runner.operations *
                              (double)size_max((uint64_t)options->graph_launches, 1);
    measurement->microseconds = (double)size_max(account.elapsed_ns, 1) / NS_PER_US / operations;
    measurement->enqueue_microseconds = (double)account.enqueue_ns / NS_PER_US / operations;
    return rank->stopwatch ? stopwatch_combine(rank, measurement) : MUSTER_OK;
}
