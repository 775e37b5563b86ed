/* The times of single iterations. */
#include "perf/measure/iteration_timer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/sizes.h"

struct iteration_timer {
    struct {
        void *event;
        uint64_t instant;
    } marks[ITERATION_TIMER_INTERVALS + 1];
    uint64_t marked;
    double *times;         /* of the current half */
    double *process_times; /* likewise, with a row for each process; NULL if they are not kept */
    uint64_t count;
    double storage[]; /* both of these, for both halves */
};

bool iteration_timer_keeps_process_times(const struct job *job)
{
    return job->options.output_file && job->processes.launch.processes * job->options.iterations <=
                                           ITERATION_TIMER_MAX_PROCESS_TIMES;
}

/* Only rank 0 writes the processes' times, so no other rank keeps them. */
static uint64_t times_per_half(const struct rank *rank)
{
    const struct job *job = rank->job;
    const bool keeps = rank->index == 0 && iteration_timer_keeps_process_times(job);
    return (uint64_t)job->options.iterations *
           (uint64_t)(1 + (keeps ? job->processes.launch.processes : 0));
}

/* Events are made before any kernel runs, since making one may allocate. */
muster_status iteration_timer_create(struct rank *rank)
{
    const struct job *job = rank->job;
    const uint64_t iterations = (uint64_t)job->options.iterations;
    if (!job->options.per_iteration)
        return MUSTER_OK;
    rank->timer = calloc(1, sizeof(struct iteration_timer) +
                                PLACEMENTS * times_per_half(rank) * sizeof(double));
    if (!rank->timer)
        return FAIL_MEMORY(&rank->error, "out of host memory for the times of -I");
    for (uint64_t i = 0; job->streams && i <= size_min(iterations, ITERATION_TIMER_INTERVALS); i++)
        TRY(job->streams->event_create(&rank->timer->marks[i].event, &rank->error));
    return MUSTER_OK;
}

void iteration_timer_destroy(struct rank *rank)
{
    struct iteration_timer *timer = rank->timer;
    for (size_t i = 0; timer && i < COUNT_OF(timer->marks) && timer->marks[i].event; i++)
        rank->job->streams->event_destroy(timer->marks[i].event);
    free(timer);
    rank->timer = NULL;
}

void iteration_timer_reset(struct rank *rank, enum placement placement)
{
    struct iteration_timer *timer = rank->timer;
    const uint64_t iterations = (uint64_t)rank->job->options.iterations;
    timer->times = timer->storage + placement * times_per_half(rank);
    timer->process_times = times_per_half(rank) > iterations ? timer->times + iterations : NULL;
    timer->count = 0;
}

muster_status iteration_timer_mark(struct rank *rank)
{
    const struct stream_ops *streams = rank->job->streams;
    struct iteration_timer *timer = rank->timer;
    const uint64_t mark = timer->marked++;
    if (streams)
        return streams->event_record(timer->marks[mark].event, rank->stream, &rank->error);
    timer->marks[mark].instant = clock_now();
    return MUSTER_OK;
}

muster_status iteration_timer_read(struct rank *rank, uint64_t operations)
{
    const struct stream_ops *streams = rank->job->streams;
    struct iteration_timer *timer = rank->timer;
    for (uint64_t i = 1; i < timer->marked; i++) {
        double interval =
            (double)(timer->marks[i].instant - timer->marks[i - 1].instant) / NS_PER_US;
        if (streams)
            TRY(streams->event_interval(timer->marks[i - 1].event, timer->marks[i].event, &interval,
                                        &rank->error));
        timer->times[timer->count++] = interval / (double)operations;
    }
    timer->marked = 0;
    return MUSTER_OK;
}

static void keep_slowest(double *slowest, const double *ranks_times, int ranks, uint64_t count)
{
    memcpy(slowest, ranks_times, count * sizeof *slowest);
    for (uint64_t i = count; i < count * (uint64_t)ranks; i++)
        slowest[i % count] = fmax(slowest[i % count], ranks_times[i]);
}

muster_status iteration_timer_combine(struct rank *rank, struct measurement *measurement)
{
    const uint64_t piece = BOOTSTRAP_MAX_BYTES / sizeof(double);
    const struct job *job = rank->job;
    const struct iteration_timer *timer = rank->timer;
    const uint64_t processes = timer->process_times ? (uint64_t)job->processes.launch.processes : 0;
    for (uint64_t done = 0; done < timer->count; done += piece) {
        const uint64_t count = size_min(piece, timer->count - done);
        TRY(rank_gather(rank, timer->times + done, count * sizeof(double)));
        const double *all = rank->gathered;
        if (!all)
            continue;
        keep_slowest(timer->times + done, all, job->ranks, count);
        for (uint64_t process = 0; process < processes; process++)
            keep_slowest(timer->process_times + process * timer->count + done,
                         all + process * (uint64_t)job->local_ranks * count, job->local_ranks,
                         count);
    }
    measurement->iterations =
        (struct iteration_times){timer->times, timer->count, (uint64_t)job->options.skipped};
    measurement->process_microseconds = timer->process_times;
    measurement->processes = (int)processes;
    return MUSTER_OK;
}
