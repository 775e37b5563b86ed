/* Checked iterations, which run as the timed ones do: in groups under -m, as replays under -G. */
#include "perf/measure/checking.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/measure/buffers.h"
#include "perf/measure/check_layout.h"
#include "perf/waiting.h"

/* By the size asked for, so that groups of every size have as many slots. */
struct runner checking_runner(const struct trial *trial)
{
    const uint64_t pitch = buffers_scene_bytes(trial->asked_bytes);
    const uint64_t slots = buffers_scene_bytes(trial->rank->room) / pitch;
    return (struct runner){
        .trial = trial,
        .operations = size_min((uint64_t)trial->rank->job->options.aggregated, slots),
        .pitch = pitch,
        .slots = slots,
    };
}

static uint64_t offset_in(const struct runner *runner, const struct checked_batch *batch,
                          uint64_t operation)
{
    return (batch->slot + operation) % runner->slots * runner->pitch;
}

muster_status checking_begin(const struct runner *runner, uint64_t iterations,
                             struct checked_batch *batch)
{
    struct rank *rank = runner->trial->rank;
    *batch = (struct checked_batch){runner->slot, rank->checks_done + 1,
                                    iterations * runner->operations};
    rank->checks_done += batch->count;
    for (uint64_t i = 0; i < batch->count; i++)
        TRY(scene_set(runner->trial, offset_in(runner, batch, i), batch->number + i));
    return MUSTER_OK;
}

static muster_status add_damage(struct rank *rank, const struct damage *mine,
                                struct measurement *measurement)
{
    void *gathered = NULL;
    TRY(wait_gather(rank, mine, sizeof *mine, &gathered));
    const struct damage *damages = gathered;
    struct damage *total = &measurement->damage;
    const uint64_t before = total->wrong;
    for (int other = 0; other < rank->job->ranks; other++) {
        if (total->wrong == 0)
            *total = damages[other];
        else
            total->wrong += damages[other].wrong;
    }
    free(gathered);
    measurement->checked = true;
    measurement->failed_checks += total->wrong > before;
    return MUSTER_OK;
}

muster_status checking_end(const struct runner *runner, const struct checked_batch *batch,
                           struct measurement *measurement)
{
    for (uint64_t first = 0; first < batch->count; first += runner->operations) {
        struct damage mine = {0};
        for (uint64_t i = first; i < first + runner->operations; i++)
            TRY(scene_inspect(runner->trial, offset_in(runner, batch, i), batch->number + i,
                              &mine));
        TRY(add_damage(runner->trial->rank, &mine, measurement));
    }
    return MUSTER_OK;
}

static muster_status run_checks(struct runner *runner, struct measurement *measurement)
{
    struct rank *rank = runner->trial->rank;
    if (rank->job->options.checks > 0)
        TRY(runner_capture(runner, 1));
    for (int64_t check = 0; check < rank->job->options.checks; check++) {
        struct checked_batch batch;
        TRY(checking_begin(runner, 1, &batch));
        TRY(wait_barrier(rank));
        TRY(runner_run(runner, 1, clock_now()));
        TRY(checking_end(runner, &batch, measurement));
    }
    return MUSTER_OK;
}

muster_status checking_run(const struct trial *trial, struct measurement *measurement)
{
    struct runner runner = checking_runner(trial);
    const muster_status status = run_checks(&runner, measurement);
    runner_release(&runner);
    return status;
}
