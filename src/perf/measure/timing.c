/*
 * Timed iterations: the host clock around all of them and the wait for the stream.
 *
 * Twenty small operations take a few microseconds, while a barrier over TCP releases ranks tens of
 * microseconds apart, and an early rank would time its wait for a late one. So ranks start at an
 * agreed instant of their host's clock, shortly after the barrier. If a rank misses that instant by
 * enough to matter, the measurement is repeated with a longer delay.
 */
#include "perf/measure/timing.h"

#include <math.h>
#include <sched.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/annotations/stragglers.h"
#include "perf/measure/buffers.h"
#include "perf/measure/checking.h"
#include "perf/measure/clock_sync.h"
#include "perf/measure/iteration_timer.h"
#include "perf/rank.h"

#define MIN_START_DELAY_NS (200 * NS_PER_US)
#define MAX_START_DELAY_NS (5 * NS_PER_MS)
#define RELEASE_NS_PER_RANK (20 * NS_PER_US)
#define FINAL_SPIN_NS (30 * NS_PER_US)

enum { MAX_ATTEMPTS = 4 };

/*
 * A measurement is one interval, from a common start until the stream is idle. It has more under -z
 * 3 and --soak, and what happens between intervals is not timed.
 */
struct timing_plan {
    struct test_case_loop loop;
    bool checked;
    uint64_t iterations; /* of an interval, or of the graph */
    uint64_t steps;      /* of an interval */
    uint64_t intervals;
};

/* What each rank reports of a measurement. */
struct rank_times {
    double elapsed_ns;
    double enqueue_ns;
    uint64_t late_ns;    /* from the agreed instant to its start */
    uint64_t release_ns; /* from the last arrival at the barrier to its release */
};

static muster_status warm_up(const struct test_case *test, struct test_case_loop *loop)
{
    struct rank *rank = test->rank;
    const struct job *job = rank->job;
    const struct options *options = &job->options;
    const uint64_t operations = (uint64_t)options->aggregated;
    const uint64_t needed = (uint64_t)(1 + options->warmups + options->iterations) * operations;
    const uint64_t slots =
        test->stride ? size_min(rank->buffers.usable_bytes / test->stride, needed) : 1;
    *loop = (struct test_case_loop){test, operations, .pitch = test->stride, .slots = slots};
    TRY(test_case_write(
        test, job->verifiable->fill, test->input,
        (struct span){test->pattern, rank->group_rank, 0, slots * test->shape.max_count}));
    TRY(rank_barrier(rank));

    /*
     * The first operation may connect links. In host memory every slot gets one, because which
     * pages of a peer's buffer a rank touches, and faults on, depends on the size and the slot.
     */
    const uint64_t first =
        rank->info->device == MUSTER_HOST ? size_divide_up(slots, operations) : 1;
    return test_case_loop_run(loop, first + (uint64_t)options->warmups, clock_now());
}

static muster_status make_plan(const struct test_case *test, struct timing_plan *plan)
{
    const struct options *options = &test->rank->job->options;
    const uint64_t iterations = (uint64_t)options->iterations;
    const uint64_t replays = (uint64_t)options->graph_launches;
    *plan = (struct timing_plan){
        .checked = options->soak_seconds > 0 && test->checkable,
        .iterations = options->blocking == BLOCK_EACH_ITERATION ? 1 : iterations,
    };
    TRY(warm_up(test, &plan->loop));
    if (plan->checked) {
        const uint64_t step_ns = plan->loop.step_ns;
        plan->loop = checking_loop(test);
        plan->loop.step_ns = step_ns;
        plan->iterations = size_min(size_min(plan->iterations, SOAK_BATCH_ITERATIONS),
                                    plan->loop.slots / plan->loop.operations);
        while (iterations % plan->iterations != 0)
            plan->iterations--;
    }
    plan->intervals = iterations / plan->iterations;
    plan->steps = replays ? replays : plan->iterations;
    /* Every replay needs new data. */
    if (plan->checked && replays) {
        plan->intervals *= replays;
        plan->steps = 1;
    }
    plan->loop.timed = true;
    return test_case_loop_capture(&plan->loop, plan->iterations);
}

/* Returns the clock's first reading from `instant` on. */
static uint64_t spin_until(uint64_t instant, bool cpu_oversubscribed)
{
    for (;;) {
        const uint64_t now = clock_now();
        if (now >= instant)
            return now;
        /* The thread that releases another rank may be waiting for this core. */
        if (cpu_oversubscribed || instant - now > FINAL_SPIN_NS)
            sched_yield();
    }
}

static muster_status run_interval(struct timing_plan *plan, struct rank_times *times)
{
    struct rank *rank = plan->loop.test->rank;
    const struct job *job = rank->job;
    uint64_t arrival = 0;
    TRY(clock_sync_barrier(rank, &arrival));

    const uint64_t released = size_max(clock_now(), arrival);
    const uint64_t instant =
        size_min(arrival, clock_now()) + size_max(rank->start_delay_ns, MIN_START_DELAY_NS);
    const uint64_t start = spin_until(instant, job->cpus.oversubscribed);
    times->late_ns += start - instant;
    times->release_ns = released - arrival;
    return test_case_loop_run(&plan->loop, plan->steps, start);
}

static muster_status run_plan(struct timing_plan *plan, struct rank_times *times,
                              struct measurement *measurement)
{
    struct test_case_loop *loop = &plan->loop;
    *times = (struct rank_times){0};
    loop->elapsed_ns = loop->enqueue_ns = 0;
    if (loop->test->rank->timer)
        iteration_timer_reset(loop->test->rank, loop->test->placement);
    for (uint64_t interval = 0; interval < plan->intervals; interval++) {
        struct checked_batch batch = {0};
        if (plan->checked)
            TRY(checking_begin(loop, plan->iterations, &batch));
        TRY(run_interval(plan, times));
        if (plan->checked)
            TRY(checking_end(loop, &batch, measurement));
    }
    times->elapsed_ns = (double)loop->elapsed_ns;
    times->enqueue_ns = (double)loop->enqueue_ns;
    return MUSTER_OK;
}

double timing_fold(int64_t average, double so_far, double next)
{
    switch (average) {
    case AVERAGE_MEAN:
        return so_far + next;
    case AVERAGE_FASTEST:
        return fmin(so_far, next);
    case AVERAGE_SLOWEST:
        return fmax(so_far, next);
    default:
        return so_far;
    }
}

static void fold_times(const struct job *job, void *total, const void *next)
{
    struct rank_times *times = total;
    const struct rank_times *other = next;
    times->elapsed_ns = timing_fold(job->options.average, times->elapsed_ns, other->elapsed_ns);
    times->enqueue_ns = timing_fold(job->options.average, times->enqueue_ns, other->enqueue_ns);
    times->late_ns = size_max(times->late_ns, other->late_ns);
    times->release_ns = size_max(times->release_ns, other->release_ns);
}

/* Gives the times that -a asks for, and the worst of the other two, over all groups. */
static muster_status combine(struct rank *rank, struct rank_times *times)
{
    const struct job *job = rank->job;
    TRY(rank_all_reduce(rank, times, sizeof *times, fold_times));
    if (job->options.average == AVERAGE_MEAN) {
        times->elapsed_ns /= job->ranks;
        times->enqueue_ns /= job->ranks;
    }
    return MUSTER_OK;
}

static muster_status run_until_synchronized(struct timing_plan *plan, struct rank_times *times,
                                            struct measurement *measurement)
{
    struct rank *rank = plan->loop.test->rank;
    TRY(nic_rates_begin(rank));
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        TRY(run_plan(plan, times, measurement));
        TRY(combine(rank, times));
        nic_rates_sample(rank);
        /* Ranks that take turns on a core cannot start together, however long they wait. */
        if (rank->job->cpus.oversubscribed)
            break;
        /* The barrier releases the ranks one after another, so a large job needs a longer delay. */
        rank->start_delay_ns = size_min(
            size_max(2 * times->release_ns, rank->start_delay_ns * 3 / 4),
            size_max(MAX_START_DELAY_NS, (uint64_t)rank->job->ranks * RELEASE_NS_PER_RANK));
        if (plan->checked || plan->intervals > 1 ||
            (double)times->late_ns <= fmax(times->elapsed_ns / 50, NS_PER_US))
            break;
    }
    return MUSTER_OK;
}

muster_status timing_run(const struct test_case *test, struct measurement *measurement)
{
    struct rank *rank = test->rank;
    const struct options *options = &rank->job->options;
    struct timing_plan plan = {0};
    struct rank_times times = {0};
    muster_status status = make_plan(test, &plan);
    if (status == MUSTER_OK)
        status = run_until_synchronized(&plan, &times, measurement);
    test_case_loop_release(&plan.loop);
    TRY(status);
    TRY(stragglers_observe(rank, plan.iterations * plan.loop.operations));

    const double operations = (double)options->iterations * (double)plan.loop.operations *
                              (double)size_max((uint64_t)options->graph_launches, 1);
    measurement->microseconds = fmax(times.elapsed_ns, 1) / NS_PER_US / operations;
    measurement->own_microseconds =
        (double)size_max(plan.loop.elapsed_ns, 1) / NS_PER_US / operations;
    measurement->enqueue_microseconds = times.enqueue_ns / NS_PER_US / operations;
    TRY(nic_rates_combine(rank, test->placement, operations, measurement));
    return rank->timer ? iteration_timer_combine(rank, measurement) : MUSTER_OK;
}
