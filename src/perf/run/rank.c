/* The life of one rank. All ranks take the same steps, and rank 0 writes the output. */
#include "perf/run/rank.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/backends/run_records.h"
#include "perf/measure/buffers.h"
#include "perf/measure/stopwatch.h"
#include "perf/output/notes.h"
#include "perf/output/output.h"
#include "perf/run/memory_report.h"
#include "perf/run/rows.h"
#include "perf/run/series.h"
#include "perf/waiting.h"

/* Changes what another thread may interrupt. */
static void publish_session(struct rank *rank, struct session *session)
{
    pthread_mutex_lock(&rank->job->handles);
    pthread_mutex_lock(&rank->job->failover_lock);
    rank->session = session;
    pthread_mutex_unlock(&rank->job->failover_lock);
    pthread_mutex_unlock(&rank->job->handles);
}

static muster_status share_engine_id(struct rank *rank, muster_id *id)
{
    const struct job *job = rank->job;
    const int maker = job->engine->splits ? 0 : job->place.first * job->local_ranks;
    *id = (muster_id){0};
    if (rank->index == maker && job->engine->id_create)
        TRY(job->engine->id_create(job->library.state, job->one_host, id, &rank->error));
    void *ids = NULL;
    TRY(wait_gather(rank, id, sizeof *id, &ids));
    *id = ((const muster_id *)ids)[maker];
    free(ids);
    return MUSTER_OK;
}

static muster_status connect_engine(struct rank *rank)
{
    const struct job *job = rank->job;
    const struct engine *engine = job->engine;
    muster_id id;
    TRY(share_engine_id(rank, &id));

    struct session *session = calloc(1, engine->session_size);
    if (!session)
        return FAIL_MEMORY(&rank->error, "out of host memory");
    *session = (struct session){
        .engine = engine,
        .library = job->library.state,
        .config = {sizeof(muster_config), rank->member, job->group_ranks, rank->seat->device,
                   job->options.timeout_seconds},
        .job_rank = rank->index,
        .job_ranks = job->ranks,
        .group = job->place.group,
        .registration = (enum registration)job->options.registration,
        .error = &rank->error,
    };
    muster_status status = engine->begin ? engine->begin(session, &id) : MUSTER_OK;
    if (status != MUSTER_OK) {
        free(session);
        return status;
    }
    publish_session(rank, session);
    status = engine->end ? engine->end(session, &id) : MUSTER_OK;
    if (status == MUSTER_PEER)
        watchdog_await_news(&rank->job->watchdog, TURNED_AWAY_NS);
    return status;
}

static muster_status set_up(struct rank *rank)
{
    struct job *job = rank->job;
    if (rank->index == 0) {
        rank_describe(rank, "writing the output");
        TRY(output_header(job, &rank->error));
        notes_on_job(job);
    }
    rank_describe(rank, "connecting the ranks");
    TRY(job->device->select(rank->seat->device, &rank->error));
    if (!job->options.null_stream)
        TRY(job->device->stream_create(&rank->stream, &rank->error));
    rank->has_stream = true;
    TRY(stopwatch_create(rank));
    TRY(job->verifiable->open(&rank->scratch, &rank->error));
    /* The first sample only sets the level that the second starts from. */
    struct memory_use *memory = &rank->summary.memory;
    TRY(footprint_sample(rank, &memory->initialization));
    TRY(connect_engine(rank));
    TRY(engine_records_report(rank));
    TRY(footprint_sample(rank, &memory->initialization));

    rank_describe(rank, "allocating buffers");
    uint64_t limit = 0;
    TRY(buffers_create(rank, &limit));
    TRY(footprint_sample(rank, &memory->buffers));
    if (rank->index == 0) {
        rank_describe(rank, "writing the output");
        notes_on_session(job, rank->session, limit);
    }
    TRY(notes_on_other_groups(rank));
    TRY(engine_records_report(rank));
    if (rank->index != 0)
        return MUSTER_OK;
    text_columns(&job->text);
    return text_status(&job->text, &rank->error);
}

static muster_status tear_down(struct rank *rank)
{
    struct job *job = rank->job;
    rank_describe(rank, "shutting down");
    TRY(buffers_destroy(rank));
    TRY(wait_barrier(rank));

    struct session *session = rank->session;
    publish_session(rank, NULL);
    if (job->engine->close)
        job->engine->close(session);
    free(session);
    stopwatch_destroy(rank);
    job->verifiable->close(rank->scratch);
    job->device->stream_destroy(rank->stream);
    rank->has_stream = false;

    /* The hubs are in rank 0's process, which must outlast every rank's use of them. */
    TRY(wait_barrier(rank));
    pthread_mutex_lock(&job->handles);
    bootstrap_leave(rank->bootstrap);
    rank->bootstrap = NULL;
    pthread_mutex_unlock(&job->handles);
    return MUSTER_OK;
}

static void give_up(struct rank *rank, muster_status status)
{
    struct job *job = rank->job;
    const bool secondhand = status == MUSTER_PEER || status == MUSTER_ABORTED;
    if (secondhand)
        watchdog_await_news(&job->watchdog, NEWS_NS);
    muster_error report = rank->error;
    const bool names_rank = job->group_ranks == job->ranks && error_remote_rank(report.text) >= 0;
    if (!secondhand && !names_rank && job->ranks > 1)
        error_format(&report, "rank %d: %s", rank->index, rank->error.text);
    /* The watchdog would tell the others too, but in the name of the process's first rank. */
    const bool first = !watchdog_failed(&job->watchdog);
    pthread_mutex_lock(&job->handles);
    watchdog_fail(&job->watchdog, status, report.text);
    if (first)
        bootstrap_announce(rank->bootstrap, status, rank->error.text);
    pthread_mutex_unlock(&job->handles);

    if (rank->session && job->engine->abandon)
        job->engine->abandon(rank->session);
    if (rank->has_stream)
        (void)device_wait(job->device, rank->stream, 2 * NS_PER_S, NULL);
}

void *rank_run(void *argument)
{
    struct rank *rank = argument;
    const int gpus = rank->seat->device != MUSTER_HOST;
    rank->job->watchdog.busy_gpus += gpus;
    muster_status status = set_up(rank);
    if (status == MUSTER_OK)
        status = rows_run(rank);
    if (status == MUSTER_OK)
        status = series_run(rank);
    if (status == MUSTER_OK)
        status = tear_down(rank);
    if (status != MUSTER_OK)
        give_up(rank, status);
    rank->job->watchdog.busy_gpus -= gpus;
    return NULL;
}
