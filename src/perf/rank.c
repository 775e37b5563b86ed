/* The life of one rank. All ranks take the same steps, and rank 0 writes the output. */
#include "perf/rank.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/types.h"
#include "perf/buffers.h"
#include "perf/notes.h"
#include "perf/trial.h"
#include "perf/waiting.h"

/* The ranks of a process keep in step, so the first speaks for all. */
static bool speaks(const struct rank *rank)
{
    return rank == &rank->job->locals[0];
}

static void describe(struct rank *rank, const char *activity)
{
    if (speaks(rank))
        watchdog_describe(&rank->job->watchdog, "%s", activity);
}

static void describe_trial(const struct trial *trial, const char *activity)
{
    struct job *job = trial->rank->job;
    if (speaks(trial->rank))
        watchdog_describe(&job->watchdog, "%s %s of %" PRIu64 " bytes, %s %s, %s", activity,
                          job->benchmark->name, trial->shape.total * type_size(trial->call.type),
                          type_names[trial->call.type], op_names[trial->call.op],
                          trial->placement == IN_PLACE ? "in place" : "out of place");
}

/* Changes what another thread may interrupt. */
static void publish_session(struct rank *rank, struct session *session)
{
    pthread_mutex_lock(&rank->job->handles);
    rank->session = session;
    pthread_mutex_unlock(&rank->job->handles);
}

static muster_status share_engine_id(struct rank *rank, muster_id *id)
{
    const struct job *job = rank->job;
    *id = (muster_id){0};
    if (rank->index == 0 && job->engine->id_create)
        TRY(job->engine->id_create(job->library.state, id, &rank->error));
    void *ids = NULL;
    TRY(wait_gather(rank, id, sizeof *id, &ids));
    *id = *(const muster_id *)ids;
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
        return FAIL(&rank->error, MUSTER_NO_MEMORY, "out of host memory");
    *session = (struct session){
        .engine = engine,
        .library = job->library.state,
        .config = {sizeof(muster_config), rank->index, job->ranks, rank->seat->device,
                   job->options.timeout_seconds},
        .job_rank = rank->index,
        .job_ranks = job->ranks,
        .registration = (enum registration)job->options.registration,
        .error = &rank->error,
    };
    const muster_status status = engine->begin ? engine->begin(session, &id) : MUSTER_OK;
    if (status != MUSTER_OK) {
        free(session);
        return status;
    }
    publish_session(rank, session);
    return engine->end ? engine->end(session, &id) : MUSTER_OK;
}

static muster_status set_up(struct rank *rank)
{
    struct job *job = rank->job;
    if (rank->index == 0) {
        describe(rank, "writing the output");
        text_header(&job->text, &job->options, job->library.version, job->seats, job->ranks);
        notes_on_job(job);
        TRY(text_status(&job->text, &rank->error));
    }
    describe(rank, "connecting the ranks");
    TRY(job->device->select(rank->seat->device, &rank->error));
    TRY(job->device->stream_create(&rank->stream, &rank->error));
    TRY(job->verifiable->open(&rank->scratch, &rank->error));
    TRY(connect_engine(rank));

    describe(rank, "allocating buffers");
    uint64_t limit = 0;
    TRY(buffers_create(rank, &limit));
    if (rank->index != 0)
        return MUSTER_OK;
    describe(rank, "writing the output");
    notes_on_session(job, rank->session, limit);
    text_columns(&job->text);
    return text_status(&job->text, &rank->error);
}

/* Lets the engine connect and load what the largest and the smallest size need. */
static muster_status rehearse(struct rank *rank)
{
    struct sweep_point point = rank->job->sweep.first;
    const uint64_t sizes[] = {rank->capacity, point.bytes};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct trial trial;
        point.bytes = sizes[i];
        TRY(trial_init(&trial, rank, &point, OUT_OF_PLACE));
        describe_trial(&trial, "rehearsing");
        TRY(trial_rehearse(&trial));
    }
    return MUSTER_OK;
}

static muster_status measure(struct rank *rank, const struct sweep_point *point,
                             enum placement placement, struct result *result)
{
    const struct job *job = rank->job;
    struct measurement *half = &result->halves[placement];
    struct trial trial;
    TRY(trial_init(&trial, rank, point, placement));
    result->bytes = trial.shape.total * type_size(point->type);
    result->count = trial.shape.count;

    describe_trial(&trial, "timing");
    TRY(trial_time(&trial, &half->microseconds));
    const struct benchmark *measured = job->benchmark;
    const double size_factor = measured->size_factor ? measured->size_factor(job->group_ranks) : 1;
    half->algorithm_bandwidth = (double)result->bytes * size_factor / half->microseconds / 1e3;
    half->bus_bandwidth = half->algorithm_bandwidth * measured->bus_factor(job->group_ranks);
    if (job->engine->last_method && result->bytes > 0)
        half->method = job->engine->last_method(rank->session);

    if (placement == IN_PLACE && job->benchmark->unchecked_in_place)
        return MUSTER_OK;
    describe_trial(&trial, "checking");
    return trial_check(&trial, half);
}

static muster_status run_row(struct rank *rank, const struct sweep_point *point)
{
    struct job *job = rank->job;
    const struct benchmark *measured = job->benchmark;
    struct result result = {
        .type = point->type,
        .op_name = measured->reduces || measured->shows_op ? op_names[point->op] : "none",
        .root = measured->rooted ? point->root : -1,
        .iterations = (uint64_t)job->options.iterations,
    };
    TRY(measure(rank, point, OUT_OF_PLACE, &result));
    TRY(measure(rank, point, IN_PLACE, &result));
    summary_add(&rank->summary, &result);
    if (rank->index != 0)
        return MUSTER_OK;
    describe(rank, "writing the output");
    text_result(&job->text, &result);
    notes_on_row(job, point);
    return text_status(&job->text, &rank->error);
}

static void set_patience(struct rank *rank, uint64_t patience_ns)
{
    if (speaks(rank))
        rank->job->watchdog.patience_ns = patience_ns;
}

static muster_status run_sweep(struct rank *rank)
{
    struct job *job = rank->job;
    const uint64_t startup_patience_ns = job->watchdog.patience_ns;
    TRY(rehearse(rank));
    set_patience(rank, (uint64_t)(job->options.timeout_seconds * NS_PER_S));
    struct sweep_point point = job->sweep.first;
    do
        TRY(run_row(rank, &point));
    while (sweep_next(&job->sweep, rank->capacity, &point));

    rank->summary.gate = job->options.min_bandwidth;
    rank->summary.refused_degraded = !job->options.allow_degraded && job->engine->degraded &&
                                     job->engine->degraded(rank->session);
    if (rank->index == 0) {
        text_summary(&job->text, &rank->summary);
        TRY(text_status(&job->text, &rank->error));
    }
    set_patience(rank, startup_patience_ns);
    return MUSTER_OK;
}

static muster_status tear_down(struct rank *rank)
{
    struct job *job = rank->job;
    describe(rank, "shutting down");
    TRY(buffers_destroy(rank));
    TRY(wait_barrier(rank));

    struct session *session = rank->session;
    publish_session(rank, NULL);
    if (job->engine->close)
        job->engine->close(session);
    free(session);
    job->verifiable->close(rank->scratch);
    job->device->stream_destroy(rank->stream);
    rank->stream = NULL;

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
        watchdog_await_news(&job->watchdog);
    muster_error report = rank->error;
    if (!secondhand && job->ranks > 1)
        error_format(&report, "rank %d: %s", rank->index, rank->error.text);
    /* The watchdog would tell the others too, but in the name of the process's first rank. */
    const bool first = !watchdog_failed(&job->watchdog);
    pthread_mutex_lock(&job->handles);
    watchdog_fail(&job->watchdog, status, report.text);
    if (first)
        bootstrap_fail(rank->bootstrap, status, rank->error.text);
    pthread_mutex_unlock(&job->handles);

    if (rank->session && job->engine->abandon)
        job->engine->abandon(rank->session);
    if (rank->stream)
        (void)device_wait(job->device, rank->stream, 2 * NS_PER_S, NULL);
}

void *rank_run(void *argument)
{
    struct rank *rank = argument;
    const int gpus = rank->seat->device != MUSTER_HOST;
    rank->job->watchdog.busy_gpus += gpus;
    muster_status status = set_up(rank);
    if (status == MUSTER_OK)
        status = run_sweep(rank);
    if (status == MUSTER_OK)
        status = tear_down(rank);
    if (status != MUSTER_OK)
        give_up(rank, status);
    rank->job->watchdog.busy_gpus -= gpus;
    return NULL;
}
