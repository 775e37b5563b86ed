/* Checked iterations, which run as the timed ones do: in groups under -m, as replays under -G. */
#include "perf/measure/checking.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/measure/buffers.h"
#include "perf/measure/check_layout.h"
#include "perf/rank.h"

/* By the size asked for, so that groups of every size have as many slots. */
struct trial_loop checking_runner(const struct trial *trial)
{
    const uint64_t pitch = buffers_guarded_bytes(trial->requested_bytes);
    const uint64_t slots = buffers_guarded_bytes(trial->rank->buffers.usable_bytes) / pitch;
    return (struct trial_loop){
        .trial = trial,
        .operations = size_min((uint64_t)trial->rank->job->options.aggregated, slots),
        .pitch = pitch,
        .slots = slots,
    };
}

static uint64_t offset_in(const struct trial_loop *runner, const struct checked_batch *batch,
                          uint64_t operation)
{
    return (batch->slot + operation) % runner->slots * runner->pitch;
}

muster_status checking_begin(const struct trial_loop *runner, uint64_t iterations,
                             struct checked_batch *batch)
{
    struct rank *rank = runner->trial->rank;
    *batch = (struct checked_batch){runner->slot, rank->checks_done + 1,
                                    iterations * runner->operations};
    rank->checks_done += batch->count;
    for (uint64_t i = 0; i < batch->count; i++)
        TRY(write_layout(runner->trial, offset_in(runner, batch, i), batch->number + i));
    return MUSTER_OK;
}

static muster_status add_wrong_data(struct rank *rank, const struct wrong_data *mine,
                                    struct measurement *measurement)
{
    void *gathered = NULL;
    TRY(rank_all_gather(rank, mine, sizeof *mine, &gathered));
    const struct wrong_data *all = gathered;
    struct wrong_data *total = &measurement->wrong_data;
    const uint64_t before = total->wrong;
    for (int other = 0; other < rank->job->ranks; other++) {
        if (total->wrong == 0)
            *total = all[other];
        else
            total->wrong += all[other].wrong;
    }
    free(gathered);
    measurement->checked = true;
    measurement->failed_checks += total->wrong > before;
    return MUSTER_OK;
}

muster_status checking_end(const struct trial_loop *runner, const struct checked_batch *batch,
                           struct measurement *measurement)
{
    for (uint64_t first = 0; first < batch->count; first += runner->operations) {
        struct wrong_data mine = {0};
        for (uint64_t i = first; i < first + runner->operations; i++)
            TRY(verify_layout(runner->trial, offset_in(runner, batch, i), batch->number + i,
                              &mine));
        TRY(add_wrong_data(runner->trial->rank, &mine, measurement));
    }
    return MUSTER_OK;
}

static muster_status run_checks(struct trial_loop *runner, struct measurement *measurement)
{
    struct rank *rank = runner->trial->rank;
    if (rank->job->options.checks > 0)
        TRY(trial_loop_capture(runner, 1));
    for (int64_t check = 0; check < rank->job->options.checks; check++) {
        struct checked_batch batch;
        TRY(checking_begin(runner, 1, &batch));
        TRY(rank_barrier(rank));
        TRY(trial_loop_run(runner, 1, clock_now()));
        TRY(checking_end(runner, &batch, measurement));
    }
    return MUSTER_OK;
}

muster_status checking_run(const struct trial *trial, struct measurement *measurement)
{
    struct trial_loop runner = checking_runner(trial);
    const muster_status status = run_checks(&runner, measurement);
    trial_loop_release(&runner);
    return status;
}
