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
    rank->iteration_timer = calloc(1, sizeof(struct iteration_timer) +
                                          PLACEMENTS * times_per_half(rank) * sizeof(double));
    if (!rank->iteration_timer)
        return FAIL_MEMORY(&rank->error, "out of host memory for the times of -I");
    for (uint64_t i = 0; job->streams && i <= size_min(iterations, ITERATION_TIMER_INTERVALS); i++)
        TRY(job->streams->event_create(&rank->iteration_timer->marks[i].event, &rank->error));
    return MUSTER_OK;
}

void iteration_timer_destroy(struct rank *rank)
{
    struct iteration_timer *watch = rank->iteration_timer;
    for (size_t i = 0; watch && i < COUNT_OF(watch->marks) && watch->marks[i].event; i++)
        rank->job->streams->event_destroy(watch->marks[i].event);
    free(watch);
    rank->iteration_timer = NULL;
}

void iteration_timer_reset(struct rank *rank, enum placement placement)
{
    struct iteration_timer *watch = rank->iteration_timer;
    const uint64_t iterations = (uint64_t)rank->job->options.iterations;
    watch->times = watch->storage + placement * times_per_half(rank);
    watch->process_times = times_per_half(rank) > iterations ? watch->times + iterations : NULL;
    watch->count = 0;
}

muster_status iteration_timer_mark(struct rank *rank)
{
    const struct stream_ops *streams = rank->job->streams;
    struct iteration_timer *watch = rank->iteration_timer;
    const uint64_t mark = watch->marked++;
    if (streams)
        return streams->event_record(watch->marks[mark].event, rank->stream, &rank->error);
    watch->marks[mark].instant = clock_now();
    return MUSTER_OK;
}

muster_status iteration_timer_read(struct rank *rank, uint64_t operations)
{
    const struct stream_ops *streams = rank->job->streams;
    struct iteration_timer *watch = rank->iteration_timer;
    for (uint64_t i = 1; i < watch->marked; i++) {
        double interval =
            (double)(watch->marks[i].instant - watch->marks[i - 1].instant) / NS_PER_US;
        if (streams)
            TRY(streams->event_interval(watch->marks[i - 1].event, watch->marks[i].event, &interval,
                                        &rank->error));
        watch->times[watch->count++] = interval / (double)operations;
    }
    watch->marked = 0;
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
    const struct iteration_timer *watch = rank->iteration_timer;
    const uint64_t processes = watch->process_times ? (uint64_t)job->processes.launch.processes : 0;
    for (uint64_t done = 0; done < watch->count; done += piece) {
        const uint64_t count = size_min(piece, watch->count - done);
        void *gathered = NULL;
        TRY(rank_all_gather(rank, watch->times + done, count * sizeof(double), &gathered));
        const double *all = gathered;
        keep_slowest(watch->times + done, all, job->ranks, count);
        for (uint64_t process = 0; process < processes; process++)
            keep_slowest(watch->process_times + process * watch->count + done,
                         all + process * (uint64_t)job->local_ranks * count, job->local_ranks,
                         count);
        free(gathered);
    }
    measurement->iterations =
        (struct iteration_times){watch->times, watch->count, (uint64_t)job->options.skipped};
    measurement->process_microseconds = watch->process_times;
    measurement->processes = (int)processes;
    return MUSTER_OK;
}
