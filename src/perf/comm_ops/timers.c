/* Statistics over all ranks and iterations, in the lines of nccl-tests' comm_ops_perf. */
#include "perf/comm_ops/timers.h"

#include <inttypes.h>
#include <math.h>

#include "common/clock.h"
#include "common/list.h"

/* Scripts find a line by these names, so they are the same with every engine. */
static const char *const names[TIMER_KINDS] = {
    [TIMER_BARRIER] = "(Bootstrap) Barrier",
    [TIMER_IDS] = "(Bootstrap) Exchange of ids",
    [TIMER_INIT] = "NCCL ncclCommInitRankScalable",
    [TIMER_SPLIT] = "NCCL ncclCommSplit",
    [TIMER_GROW] = "NCCL ncclCommGrow",
    [TIMER_ALL_REDUCE] = "NCCL ncclAllReduce",
    [TIMER_FINALIZE] = "NCCL ncclCommFinalize",
    [TIMER_DESTROY] = "NCCL ncclCommDestroy",
    [TIMER_ABORT] = "NCCL ncclCommAbort",
    [TIMER_SHRINK] = "NCCL ncclCommShrink",
    [TIMER_SYNCHRONIZE] = "(CUDA) Stream Synchronize",
};

struct time_sums {
    uint64_t calls;
    uint64_t samples; /* one for each rank that took part in a call */
    double max;
    double sum;
    double squares;
};

struct size_times {
    int ranks;
    struct time_sums of[TIMER_KINDS];
};

muster_status comm_timers_begin_size(struct comm_timers *timers, int ranks)
{
    const struct size_times size = {.ranks = ranks};
    return list_append(&timers->sizes, &timers->size_count, &size, sizeof size,
                       &timers->rank->error);
}

muster_status comm_timers_add(struct comm_timers *timers, enum comm_timer kind, bool took_part,
                              uint64_t start)
{
    if (!timers->on)
        return MUSTER_OK;
    timers->kinds[timers->pending] = (uint8_t)kind;
    timers->milliseconds[timers->pending++] =
        took_part ? (double)(clock_now() - start) / NS_PER_MS : NAN;
    return timers->pending == timers->rank->job->options.comm.flush_interval
               ? comm_timers_flush(timers)
               : MUSTER_OK;
}

static bool is_shown(const struct comm_timers *timers, enum comm_timer kind)
{
    return timers->rank->job->options.comm.all_timers ||
           (kind != TIMER_BARRIER && kind != TIMER_IDS && kind != TIMER_SYNCHRONIZE);
}

static double mean_of(const struct time_sums *sums)
{
    return sums->sum / (double)sums->samples;
}

static double deviation_of(const struct time_sums *sums)
{
    return sqrt(fmax(sums->squares / (double)sums->samples - mean_of(sums) * mean_of(sums), 0));
}

static void add_sample(struct time_sums *sums, double milliseconds)
{
    sums->samples++;
    sums->max = fmax(sums->max, milliseconds);
    sums->sum += milliseconds;
    sums->squares += milliseconds * milliseconds;
}

static void add_call(struct comm_timers *timers, const double *all, int call)
{
    struct job *job = timers->rank->job;
    struct size_times *size = &timers->sizes[timers->size_count - 1];
    const enum comm_timer kind = timers->kinds[call];
    struct time_sums sums = {0};
    for (int rank = 0; rank < size->ranks; rank++) {
        const double milliseconds = all[(size_t)rank * (size_t)timers->pending + (size_t)call];
        if (isnan(milliseconds))
            continue;
        add_sample(&sums, milliseconds);
        add_sample(&size->of[kind], milliseconds);
    }
    size->of[kind].calls++;
    if (job->options.comm.verbose && is_shown(timers, kind))
        text_output_line(&job->output.text,
                         "%36s: Max %9.3f ms, Avg %8.3f ms, Stddev %8.3f ms, [%4" PRIu64 "/%4d]",
                         names[kind], sums.max, mean_of(&sums), deviation_of(&sums), sums.samples,
                         size->ranks);
}

muster_status comm_timers_flush(struct comm_timers *timers)
{
    struct rank *rank = timers->rank;
    if (timers->pending == 0)
        return MUSTER_OK;
    TRY(rank_gather(rank, timers->milliseconds, (size_t)timers->pending * sizeof(double)));
    for (int call = 0; rank->gathered && call < timers->pending; call++)
        add_call(timers, rank->gathered, call);
    timers->pending = 0;
    /* Without this, the next call's time would include rank 0's printing. */
    return rank_barrier(rank);
}

void comm_timers_print(const struct comm_timers *timers)
{
    for (enum comm_timer kind = 0; kind < TIMER_KINDS; kind++) {
        for (int i = 0; is_shown(timers, kind) && i < timers->size_count; i++) {
            const struct time_sums *sums = &timers->sizes[i].of[kind];
            if (sums->calls > 0)
                text_output_line(&timers->rank->job->output.text,
                                 "SUMMARY: Comm size %4d, %36s: Max %8.3f ms, Avg %8.3f ms, "
                                 "Stddev %8.3f ms, Collectives %3" PRIu64,
                                 timers->sizes[i].ranks, names[kind], sums->max, mean_of(sums),
                                 deviation_of(sums), sums->calls);
        }
    }
}

void comm_timers_close(struct comm_timers *timers)
{
    free(timers->sizes);
}
