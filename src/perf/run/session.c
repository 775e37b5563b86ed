/* Opening a rank's session, in an order that lets the watchdog interrupt it at any time. */
#include "perf/run/session.h"

#include <stdlib.h>

#include "common/error.h"

muster_status session_load_kernels(struct rank *rank)
{
    struct job *job = rank->job;
    if (!job->backend->load_kernels)
        return MUSTER_OK;
    return job->backend->load_kernels(job->library.state, rank->info->device, rank->bootstrap,
                                      &job->watchdog.progress, &rank->error);
}

struct session session_describe(struct rank *rank)
{
    const struct job *job = rank->job;
    return (struct session){
        .backend = job->backend,
        .library = job->library.state,
        .config = {sizeof(muster_config), rank->group_rank, job->group_ranks, rank->info->device,
                   job->options.timeout_seconds},
        .job_rank = rank->index,
        .job_ranks = job->ranks,
        .group = job->split.group,
        .registration = (enum registration)job->options.registration,
        .cta_policy = (int)job->options.cta_policy,
        .uses_graphs = job->options.graph_launches > 0 || job->invocation->next,
        .error = &rank->error,
    };
}

void session_publish(struct rank *rank, struct session *session)
{
    pthread_mutex_lock(&rank->job->handles_lock);
    pthread_mutex_lock(&rank->job->session_lock);
    rank->session = session;
    pthread_mutex_unlock(&rank->job->session_lock);
    pthread_mutex_unlock(&rank->job->handles_lock);
}

muster_status session_open(struct rank *rank, const struct session *description,
                           const muster_id *ids)
{
    const struct backend *backend = description->backend;
    struct session *session = calloc(1, backend->session_size);
    if (!session)
        return FAIL_MEMORY(&rank->error, "out of host memory");
    *session = *description;
    muster_status status = ids && backend->begin ? backend->begin(session, ids) : MUSTER_OK;
    if (status != MUSTER_OK) {
        free(session);
        return status;
    }
    session_publish(rank, session);
    status = ids && backend->end ? backend->end(session, ids) : MUSTER_OK;
    if (status == MUSTER_PEER)
        watchdog_wait_for_failure(&rank->job->watchdog, JOIN_FAILURE_DELAY_NS);
    return status;
}

muster_status session_check_links(struct rank *rank)
{
    const struct job *job = rank->job;
    int64_t degraded =
        rank->session && job->backend->degraded && job->backend->degraded(rank->session);
    TRY(rank_all_max(rank, &degraded));
    rank->summary.fails_for_link |= degraded && !job->options.allow_degraded;
    return MUSTER_OK;
}
