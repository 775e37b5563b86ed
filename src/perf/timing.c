/*
 * Timed iterations: the host clock around all of them and the wait for the stream.
 *
 * Twenty small operations take a few microseconds, while a barrier over TCP releases ranks tens of
 * microseconds apart, and an early rank would time its wait for a late one. So ranks start at an
 * agreed instant of their host's clock, shortly after the barrier. If one misses it by enough to
 * matter, the measurement is repeated with a longer lead.
 */
#include <sched.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/types.h"
#include "perf/trial.h"
#include "perf/waiting.h"

#define LEAST_LEAD_NS (200 * NS_PER_US)
#define MOST_LEAD_NS (5 * NS_PER_MS)
#define FINAL_SPIN_NS (30 * NS_PER_US)

enum { MAX_ATTEMPTS = 4 };

struct runner {
    struct trial *trial;
    uint64_t offset;  /* of the next slot */
    uint64_t pace_ns; /* of one operation, as last seen; 0 before the first */
    uint64_t end;     /* when the last one finished */
};

/* What each rank reports of a measurement. */
struct lap {
    uint64_t elapsed_ns;
    uint64_t late_ns;    /* from the agreed instant to its start */
    uint64_t release_ns; /* from the last arrival at the barrier to its release */
};

static muster_status enqueue(struct runner *runner, uint64_t count)
{
    const struct trial *trial = runner->trial;
    const struct job *job = trial->rank->job;
    const uint64_t span = trial->slots * trial->stride;
    uint64_t offset = runner->offset;
    for (uint64_t i = 0; i < count && !watchdog_failed(&job->watchdog); i++) {
        TRY(trial_enqueue(trial, offset));
        offset += trial->stride;
        if (offset == span)
            offset = 0;
    }
    runner->offset = offset;
    return MUSTER_OK;
}

/*
 * A busy stream looks the same as a stuck one, so a long run waits for it now and then to show
 * progress: every eighth of -T, too seldom to show in the time.
 */
static muster_status iterate(struct runner *runner, uint64_t count, uint64_t start)
{
    struct rank *rank = runner->trial->rank;
    const uint64_t interval_ns = (uint64_t)(rank->job->options.timeout_seconds * NS_PER_S / 8);
    while (count > 0) {
        const uint64_t fitting = runner->pace_ns ? interval_ns / runner->pace_ns : 1;
        const uint64_t batch = size_min(count, size_max(fitting, 1));
        TRY(enqueue(runner, batch));
        TRY(wait_idle(rank));
        runner->end = clock_now();
        TRY(wait_health(rank));
        runner->pace_ns = size_max((runner->end - start) / batch, 1);
        start = runner->end;
        count -= batch;
    }
    return MUSTER_OK;
}

static muster_status warm_up(struct runner *runner)
{
    struct trial *trial = runner->trial;
    struct rank *rank = trial->rank;
    const struct job *job = rank->job;
    const uint64_t elements = trial->slots * trial->stride / type_size(trial->pattern.type);
    TRY(trial_write(trial, job->verifiable->fill, trial->input,
                    (struct span){trial->pattern, rank->member, 0, elements}));
    TRY(wait_barrier(rank));

    /*
     * The first operation may connect links. In host memory every slot gets one, because which
     * pages of a peer's buffer a rank touches, and faults on, depends on the size and the slot.
     */
    const uint64_t first = rank->seat->device == MUSTER_HOST ? trial->slots : 1;
    return iterate(runner, first + (uint64_t)job->options.warmups, clock_now());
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

static muster_status run_lap(struct runner *runner, struct lap *lap)
{
    struct rank *rank = runner->trial->rank;
    const struct job *job = rank->job;
    uint64_t arrival = clock_now();
    void *gathered = NULL;
    TRY(wait_gather(rank, &arrival, sizeof arrival, &gathered));
    for (int other = 0; other < job->ranks; other++)
        arrival = size_max(arrival, ((const uint64_t *)gathered)[other]);
    free(gathered);

    const uint64_t released = size_max(clock_now(), arrival);
    const uint64_t instant =
        size_min(arrival, clock_now()) + size_max(rank->lead_ns, LEAST_LEAD_NS);
    const uint64_t start = spin_until(instant, job->crowded);
    TRY(iterate(runner, (uint64_t)job->options.iterations, start));
    *lap = (struct lap){runner->end - start, start - instant, released - arrival};
    return MUSTER_OK;
}

/* Gives the mean time, and the worst of the other two. */
static muster_status combine_laps(struct rank *rank, struct lap *lap)
{
    void *gathered = NULL;
    TRY(wait_gather(rank, lap, sizeof *lap, &gathered));
    const struct lap *laps = gathered;
    *lap = (struct lap){0};
    for (int other = 0; other < rank->job->ranks; other++) {
        lap->elapsed_ns += laps[other].elapsed_ns;
        lap->late_ns = size_max(lap->late_ns, laps[other].late_ns);
        lap->release_ns = size_max(lap->release_ns, laps[other].release_ns);
    }
    lap->elapsed_ns /= (uint64_t)rank->job->ranks;
    free(gathered);
    return MUSTER_OK;
}

muster_status trial_time(struct trial *trial, double *microseconds)
{
    struct rank *rank = trial->rank;
    const struct job *job = rank->job;
    struct runner runner = {.trial = trial};
    TRY(warm_up(&runner));

    struct lap lap = {0};
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        TRY(run_lap(&runner, &lap));
        TRY(combine_laps(rank, &lap));
        /* Ranks that take turns on a core cannot start together, however long they wait. */
        if (job->crowded)
            break;
        rank->lead_ns = size_min(size_max(2 * lap.release_ns, rank->lead_ns * 3 / 4), MOST_LEAD_NS);
        if (lap.late_ns <= size_max(lap.elapsed_ns / 50, NS_PER_US))
            break;
    }
    *microseconds =
        (double)size_max(lap.elapsed_ns, 1) / NS_PER_US / (double)job->options.iterations;
    return MUSTER_OK;
}
