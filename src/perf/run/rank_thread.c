/* The thread of one rank. All ranks take the same steps, and rank 0 writes the output. */
#include "perf/run/rank_thread.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/annotations/backend_facts.h"
#include "perf/annotations/memory_report.h"
#include "perf/annotations/notes.h"
#include "perf/comm_ops/comm_ops.h"
#include "perf/measure/buffers.h"
#include "perf/measure/iteration_timer.h"
#include "perf/output/output.h"
#include "perf/run/rows.h"
#include "perf/run/series.h"
#include "perf/run/session.h"

struct id_request {
    muster_id id;
    int maker;
};

/* The first rank of each group makes its id, unless the backend splits one communicator. */
static muster_status exchange_unique_id(struct rank *rank, muster_id *id)
{
    const struct job *job = rank->job;
    const bool has_one_id = job->backend->splits || job->split.groups == 1;
    struct id_request mine = {.maker = has_one_id ? 0 : rank_in_job(rank, 0)};
    if (rank->index == mine.maker && job->backend->id_create)
        TRY(job->backend->id_create(job->library.state, job->processes.one_host, &mine.id,
                                    &rank->error));
    *id = mine.id;
    if (has_one_id)
        return bootstrap_broadcast_id(rank->bootstrap, 0, id, &rank->error);
    bootstrap_mask_id(rank->bootstrap, &mine.id);
    TRY(rank_gather(rank, &mine, sizeof mine));
    struct id_request *all = rank->gathered;
    for (int other = 0; all && other < job->ranks; other++)
        all[other].id = all[all[other].maker].id;
    TRY(rank_scatter(rank, all, &mine, sizeof mine));
    *id = mine.id;
    bootstrap_mask_id(rank->bootstrap, id);
    return MUSTER_OK;
}

static muster_status connect_backend(struct rank *rank)
{
    muster_id id;
    TRY(session_load_kernels(rank));
    TRY(exchange_unique_id(rank, &id));
    const struct session description = session_describe(rank);
    return session_open(rank, &description, &id);
}

static muster_status open_device(struct rank *rank)
{
    struct job *job = rank->job;
    if (rank->index == 0) {
        rank_set_activity(rank, "writing the output");
        TRY(output_header(job, &rank->error));
        notes_on_job(job);
    }
    rank_set_activity(rank, "connecting the ranks");
    TRY(rank_scatter(rank, job->rank_places, &rank->place, sizeof rank->place));
    TRY(job->device->select(rank->info->device, &rank->error));
    if (!job->options.null_stream)
        TRY(job->device->stream_create(&rank->stream, &rank->error));
    rank->has_stream = true;
    TRY(iteration_timer_create(rank));
    return job->verifiable->open(&rank->scratch, &rank->error);
}

static muster_status set_up_sweep(struct rank *rank)
{
    struct job *job = rank->job;
    /* The first sample only sets the level that the second starts from. */
    struct memory_use *memory = &rank->summary.memory;
    TRY(memory_report_sample(rank, &memory->initialization));
    TRY(connect_backend(rank));
    TRY(backend_facts_report(rank));
    TRY(memory_report_sample(rank, &memory->initialization));

    rank_set_activity(rank, "allocating buffers");
    uint64_t limit = 0;
    TRY(buffers_create(rank, &limit));
    TRY(memory_report_sample(rank, &memory->buffers));
    if (rank->index == 0) {
        rank_set_activity(rank, "writing the output");
        notes_on_session(job, rank->session, limit);
    }
    TRY(notes_on_other_groups(rank));
    TRY(backend_facts_report(rank));
    if (rank->index != 0)
        return MUSTER_OK;
    text_output_columns(&job->output.text);
    return text_output_status(&job->output.text, &rank->error);
}

static muster_status run_sweeps(struct rank *rank)
{
    const struct job *job = rank->job;
    TRY(set_up_sweep(rank));
    TRY(rows_run(rank));
    TRY(series_run(rank));
    rank_set_activity(rank, "shutting down");
    TRY(buffers_destroy(rank));
    TRY(rank_barrier(rank));

    struct session *session = rank->session;
    session_publish(rank, NULL);
    if (job->backend->close)
        job->backend->close(session);
    free(session);
    return MUSTER_OK;
}

static muster_status tear_down(struct rank *rank)
{
    struct job *job = rank->job;
    free(rank->gathered);
    nic_rates_close(&rank->nic_rates);
    iteration_timer_destroy(rank);
    job->verifiable->close(rank->scratch);
    job->device->stream_destroy(rank->stream);
    rank->has_stream = false;

    /* The bootstrap roots are in rank 0's process, which must outlast every rank's use of them. */
    TRY(rank_barrier(rank));
    pthread_mutex_lock(&job->handles_lock);
    bootstrap_leave(rank->bootstrap);
    rank->bootstrap = NULL;
    pthread_mutex_unlock(&job->handles_lock);
    return MUSTER_OK;
}

static void handle_failure(struct rank *rank, muster_status status)
{
    struct job *job = rank->job;
    const bool caused_by_peer = status == MUSTER_PEER || status == MUSTER_ABORTED;
    if (caused_by_peer)
        watchdog_wait_for_failure(&job->watchdog, PEER_FAILURE_DELAY_NS);
    muster_error report = rank->error;
    const bool names_rank = job->group_ranks == job->ranks && error_remote_rank(report.text) >= 0;
    if (!caused_by_peer && !names_rank && job->ranks > 1)
        error_format(&report, "rank %d: %s", rank->index, rank->error.text);
    /* The watchdog would tell the others too, but in the name of the process's first rank. */
    const bool first = !watchdog_failed(&job->watchdog);
    pthread_mutex_lock(&job->handles_lock);
    watchdog_fail(&job->watchdog, status, report.text);
    if (first)
        bootstrap_fail_async(rank->bootstrap, status, rank->error.text);
    pthread_mutex_unlock(&job->handles_lock);

    if (rank->session && job->backend->abort_own_thread)
        job->backend->abort_own_thread(rank->session);
    if (rank->has_stream)
        (void)device_wait(job->device, rank->stream, 2 * NS_PER_S, NULL);
}

void *rank_thread_main(void *argument)
{
    struct rank *rank = argument;
    const int gpus = rank->info->device != MUSTER_HOST;
    rank->job->watchdog.busy_gpus += gpus;
    muster_status status = open_device(rank);
    if (status == MUSTER_OK)
        status = rank->job->options.is_comm_ops ? comm_ops_run(rank) : run_sweeps(rank);
    if (status == MUSTER_OK)
        status = tear_down(rank);
    if (status != MUSTER_OK)
        handle_failure(rank, status);
    rank->job->watchdog.busy_gpus -= gpus;
    return NULL;
}
