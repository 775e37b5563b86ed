/* The times of single iterations. */
#include "perf/stopwatch.h"

#include <math.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/sizes.h"
#include "perf/waiting.h"

struct stopwatch {
    struct {
        void *event;
        uint64_t instant;
    } marks[STOPWATCH_INTERVALS + 1];
    uint64_t marked;
    double *times; /* of the current half */
    uint64_t count;
    double storage[]; /* for both halves */
};

/* Events are made before any kernel runs, since making one may allocate. */
muster_status stopwatch_create(struct rank *rank)
{
    const struct job *job = rank->job;
    const uint64_t iterations = (uint64_t)job->options.iterations;
    if (!job->options.per_iteration)
        return MUSTER_OK;
    rank->stopwatch =
        calloc(1, sizeof(struct stopwatch) + PLACEMENTS * iterations * sizeof(double));
    if (!rank->stopwatch)
        return FAIL_MEMORY(&rank->error, "out of host memory for the times of -I");
    for (uint64_t i = 0; job->streams && i <= size_min(iterations, STOPWATCH_INTERVALS); i++)
        TRY(job->streams->event_create(&rank->stopwatch->marks[i].event, &rank->error));
    return MUSTER_OK;
}

void stopwatch_destroy(struct rank *rank)
{
    struct stopwatch *watch = rank->stopwatch;
    for (size_t i = 0; watch && i < COUNT_OF(watch->marks) && watch->marks[i].event; i++)
        rank->job->streams->event_destroy(watch->marks[i].event);
    free(watch);
    rank->stopwatch = NULL;
}

void stopwatch_reset(struct rank *rank, enum placement placement)
{
    struct stopwatch *watch = rank->stopwatch;
    watch->times = watch->storage + placement * rank->job->options.iterations;
    watch->count = 0;
}

muster_status stopwatch_mark(struct rank *rank)
{
    const struct stream_ops *streams = rank->job->streams;
    struct stopwatch *watch = rank->stopwatch;
    const uint64_t mark = watch->marked++;
    if (streams)
        return streams->event_record(watch->marks[mark].event, rank->stream, &rank->error);
    watch->marks[mark].instant = clock_now();
    return MUSTER_OK;
}

muster_status stopwatch_read(struct rank *rank, uint64_t operations)
{
    const struct stream_ops *streams = rank->job->streams;
    struct stopwatch *watch = rank->stopwatch;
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

muster_status stopwatch_combine(struct rank *rank, struct iteration_times *times)
{
    const uint64_t piece = BOOTSTRAP_MAX_BYTES / sizeof(double);
    const struct stopwatch *watch = rank->stopwatch;
    for (uint64_t done = 0; done < watch->count; done += piece) {
        const uint64_t count = size_min(piece, watch->count - done);
        double *mine = watch->times + done;
        void *gathered = NULL;
        TRY(wait_gather(rank, mine, count * sizeof *mine, &gathered));
        for (uint64_t i = 0; i < count * (uint64_t)rank->job->ranks; i++)
            mine[i % count] = fmax(mine[i % count], ((const double *)gathered)[i]);
        free(gathered);
    }
    *times =
        (struct iteration_times){watch->times, watch->count, (uint64_t)rank->job->options.skipped};
    return MUSTER_OK;
}
