/*
 * Start-up. Processes meet on a bootstrap of their own, because ranks cannot even be counted until
 * all are known to have the same options. Every step ends in an agreement, so that a mistake gives
 * one message, not one from each process.
 */
#include "perf/run/startup.h"

#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/cli/option_rules.h"
#include "perf/measure/clock_sync.h"
#include "perf/output/output.h"
#include "perf/run/agreement.h"
#include "perf/run/gpu_assignment.h"

static struct rank_info *local_rank_infos(const struct job *job)
{
    return job->seats + (ptrdiff_t)job->launch.process * job->local_ranks;
}

static muster_status find_devices(struct job *job, muster_error *error)
{
    job->seats = calloc((size_t)job->ranks, sizeof *job->seats);
    if (!job->seats)
        return FAIL_MEMORY(error, "out of host memory");
    if (job->engine->load)
        TRY(job->engine->load(&job->library, error));
    TRY(gpu_assignment_choose_device(&job->options, &job->device, error));
    job->verifiable = job->device == &device_host ? &verifiable_host : &verifiable_cuda;
    job->streams = job->device == &device_host ? NULL : &streams_cuda;
    TRY(gpu_assignment_assign(&job->options, job->device, job->host_process_hash,
                              local_rank_infos(job), error));
    for (int local = 0; local < job->local_ranks; local++)
        local_rank_infos(job)[local].group = job->place.group;
    return MUSTER_OK;
}

static bool exchange_rank_infos(struct job *job)
{
    for (int local = 0; local < job->local_ranks; local++) {
        struct rank_info *all = terms_gather(job, &local_rank_infos(job)[local], sizeof *all);
        if (!all)
            return false;
        for (int process = 0; process < job->launch.processes; process++)
            job->seats[process * job->local_ranks + local] = all[process];
        free(all);
    }
    return true;
}

static muster_status check_assignment(struct job *job, muster_error *error)
{
    for (int rank = 1; rank < job->ranks; rank++)
        if ((job->seats[rank].device == MUSTER_HOST) != (job->seats[0].device == MUSTER_HOST))
            return FAIL(error, MUSTER_DEVICE, "only one of ranks 0 and %d finds a GPU", rank);
    TRY(gpu_assignment_check(&job->options, job->seats, job->launch.processes, error));
    TRY(clock_sync_choose_leaders(job, error));
    job->requested_options = job->options;
    TRY(option_rules_apply(
        &job->options, job->device != &device_host,
        gpu_assignment_max_ranks_on_device(local_rank_infos(job), job->local_ranks) > 1, error));
    const int sharers = gpu_assignment_max_ranks_on_device(job->seats, job->ranks);
    if (job->engine->share_gpu && sharers > 1)
        job->engine->share_gpu(job->seats[0].info.processors / sharers);

    /* The first use of a GPU takes seconds, which must not count against -T. */
    for (int local = 0; local < job->local_ranks; local++) {
        TRY(job->device->select(local_rank_infos(job)[local].device, error));
        watchdog_progress(&job->watchdog);
    }
    return MUSTER_OK;
}

static muster_status join_bootstrap(struct job *job, struct rank *rank, const muster_id *id)
{
    const struct bootstrap_config config = {
        rank->index,   job->ranks,     (uint64_t)(job->options.timeout_seconds * NS_PER_S),
        watchdog_fail, &job->watchdog, NULL};
    struct bootstrap *joined = NULL;
    TRY(bootstrap_join(&joined, id, &config, &job->error));
    pthread_mutex_lock(&job->handles_lock);
    rank->bootstrap = joined;
    pthread_mutex_unlock(&job->handles_lock);
    return MUSTER_OK;
}

static muster_status create_ranks(struct job *job, const muster_id *id)
{
    struct rank *locals = calloc((size_t)job->local_ranks, sizeof *locals);
    if (!locals)
        return FAIL_MEMORY(&job->error, "out of host memory");
    for (int local = 0; local < job->local_ranks; local++) {
        struct rank *rank = &locals[local];
        rank->job = job;
        rank->index = job->launch.process * job->local_ranks + local;
        rank->group_rank = job->place.position * job->local_ranks + local;
        rank->rank_info = &job->seats[rank->index];
    }
    /* From here on the watchdog may look at every rank. */
    pthread_mutex_lock(&job->handles_lock);
    pthread_mutex_lock(&job->session_lock);
    job->locals = locals;
    pthread_mutex_unlock(&job->session_lock);
    pthread_mutex_unlock(&job->handles_lock);
    for (int local = 0; local < job->local_ranks; local++)
        TRY(join_bootstrap(job, &locals[local], id));
    return MUSTER_OK;
}

/* All ranks have joined before the processes part, so that a death is never missed in between. */
static bool join_ranks(struct job *job)
{
    muster_id id = {0};
    const bool listens = job->launch.process == 0;
    if (!terms_agree(job, listens ? launcher_listen(job->one_host, &id, &job->error) : MUSTER_OK))
        return false;
    muster_id *ids = terms_gather(job, &id, sizeof id);
    if (!ids)
        return false;
    const muster_status status = create_ranks(job, &ids[0]);
    free(ids);
    /* If the bootstrap root has turned a rank away, process 0 is about to say why. */
    if (status == MUSTER_PEER)
        watchdog_wait_for_failure(&job->watchdog, JOIN_FAILURE_DELAY_NS);
    if (status != MUSTER_OK)
        watchdog_fail(&job->watchdog, status, job->error.text);
    return status == MUSTER_OK && terms_agree(job, MUSTER_OK);
}

static void say_waiting(void *context, const char *text)
{
    enum { MOST_SPEAKERS = 16 };
    const struct job *job = context;
    if (job->launch.process < MOST_SPEAKERS || !job->launch.merges_output)
        text_output_error(job->program, "%s", text);
}

static bool meet(struct job *job)
{
    struct launch *launch = &job->launch;
    const struct meeting_request request = {
        .config = {launch->process, launch->processes, job->watchdog.timeout_ns, watchdog_fail,
                   &job->watchdog, NULL},
        .needs_mpi = job->refusal == MUSTER_OK && job->options.engine == ENGINE_MPI,
        .notice = say_waiting,
        .context = job};
    struct bootstrap *meeting = NULL;
    bool all_refuse = false;
    muster_error error;
    const muster_status status = launcher_meet(launch, &request, &meeting, &all_refuse, &error);
    if (status != MUSTER_OK && !all_refuse) {
        watchdog_fail(&job->watchdog, status, error.text);
    } else if (status != MUSTER_OK) {
        if (launch->process == 0)
            text_output_error(job->program, "%s", error.text);
        job->watchdog.verdict = watchdog_exit_status(status);
    }
    pthread_mutex_lock(&job->handles_lock);
    job->meeting = meeting;
    pthread_mutex_unlock(&job->handles_lock);
    watchdog_progress(&job->watchdog);
    return status == MUSTER_OK;
}

bool startup_run(struct job *job)
{
    watchdog_describe(&job->watchdog, "processes were joining each other");
    bool ready =
        meet(job) && terms_settle(job) &&
        terms_agree(job, job->launch.process == 0 ? output_open(job, &job->error) : MUSTER_OK);
    if (ready) {
        if (job->options.engine != ENGINE_MPI)
            launcher_finish(&job->launch);
        /* NCCL would try to listen there too, once for each group. */
        if (launcher_uses_rendezvous_address(&job->launch) && job->options.engine == ENGINE_NCCL)
            unsetenv("NCCL_COMM_ID");
        watchdog_describe(&job->watchdog, "processes were opening their devices");
        ready = terms_agree(job, find_devices(job, &job->error)) && exchange_rank_infos(job) &&
                terms_agree(job, check_assignment(job, &job->error)) && join_ranks(job);
    }
    if (job->meeting && !watchdog_failed(&job->watchdog)) {
        pthread_mutex_lock(&job->handles_lock);
        bootstrap_leave(job->meeting);
        job->meeting = NULL;
        pthread_mutex_unlock(&job->handles_lock);
    }
    return ready;
}
