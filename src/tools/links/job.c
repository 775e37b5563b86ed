/* Meeting the other processes, and dividing the GPUs. Processes may hold unequal numbers. */
#include "tools/links/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/exec/layout.h"
#include "common/hash.h"
#include "common/host.h"
#include "perf/run/gpu_assignment.h"
#include "topology/sources.h"
#include "transport/p2p/ipc_exchange.h"

enum { LINK_SECONDS = 5, QUICK_LINK_SECONDS = 2, ENGINE_SECONDS = 10 };

struct process_info {
    uint64_t options_hash; /* what all must agree on */
    uint64_t host, machine, stack;
    uint8_t first_gpu[16];
    int visible, ranks;
};

static uint64_t capped_timeout(const struct links_job *job, uint64_t seconds)
{
    return size_min(seconds * NS_PER_S, (uint64_t)(job->options.timeout_seconds * NS_PER_S));
}

uint64_t links_job_link_timeout(const struct links_job *job)
{
    return capped_timeout(job, job->quick ? QUICK_LINK_SECONDS : LINK_SECONDS);
}

uint64_t links_job_engine_timeout(const struct links_job *job)
{
    return capped_timeout(job, ENGINE_SECONDS);
}

uint64_t links_job_timeout(const struct links_job *job)
{
    return (uint64_t)(job->options.timeout_seconds * NS_PER_S) + 3 * links_job_engine_timeout(job);
}

static muster_status agree(struct links_job *job, muster_status status, muster_error *error)
{
    return job->launch.processes > 1 ? bootstrap_agree(job->meeting, status, error) : status;
}

static void say_waiting(void *context, const char *text)
{
    const struct launch *launch = context;
    if (launch->process == 0 || !launch->merges_output)
        fprintf(stderr, "muster links: %s\n", text);
}

static muster_status meet(struct links_job *job, muster_error *error)
{
    struct launch *launch = &job->launch;
    const struct meeting_request request = {
        .config = {.rank = launch->process,
                   .ranks = launch->processes,
                   .timeout_ns = (uint64_t)(job->options.timeout_seconds * NS_PER_S),
                   .on_failure = watchdog_fail,
                   .context = job->watchdog},
        .notice = say_waiting,
        .context = launch};
    struct bootstrap *meeting = NULL;
    TRY(launcher_meet(launch, &request, &meeting, &(bool){false}, error));
    job->meeting = meeting;
    launcher_finish(launch);
    return MUSTER_OK;
}

static muster_status describe_process(struct links_job *job, struct process_info *mine,
                                      muster_error *error)
{
    TRY(local_settings_read(&job->local, error));
    TRY(gpu_assignment_choose_device(&job->options, &job->device, error));
    const bool on_gpu = job->device != &device_host;
    muster_error options_text;
    error_format(&options_text, "%s %d %d %d %d", MUSTER_VERSION, on_gpu, job->quick,
                 job->skips_rails, job->limits.raw_only);
    mine->options_hash = hash_text(HASH_START, options_text.text);
    mine->host = host_hash(&job->local);
    mine->machine = host_boot_hash();
    mine->stack = host_net_namespace();
    mine->ranks = (int)job->options.gpus;
    if (!on_gpu)
        return MUSTER_OK;
    struct device_info info;
    TRY(job->device->count(&mine->visible, error));
    TRY(job->device->describe(0, &info, error));
    memcpy(mine->first_gpu, info.uuid, sizeof info.uuid);
    const bool single = mine->visible == 1 || mine->ranks == 1;
    const struct probe_options how = {.only_gpu = single ? info.bus_id : NULL,
                                      .overlay = job->local.topo_file};
    return topology_probe(&job->topology, &how, error);
}

/* How many of the first `count` see the same GPUs as `guest`. */
static int count_with_same_gpus(const struct process_info *infos, int count,
                                const struct process_info *process_info)
{
    int found = 0;
    for (const struct process_info *other = infos; other < infos + count; other++)
        found +=
            other->machine == process_info->machine &&
            memcmp(other->first_gpu, process_info->first_gpu, sizeof process_info->first_gpu) == 0;
    return found;
}

static muster_status count_ranks(struct links_job *job, struct process_info *infos, int *max_ranks,
                                 muster_error *error)
{
    const int processes = job->launch.processes;
    job->one_stack = true;
    for (int process = 0; process < processes; process++) {
        struct process_info *process_info = &infos[process];
        if (process_info->options_hash != infos[0].options_hash)
            return FAIL(error, MUSTER_INVALID,
                        "processes 0 and %d differ in their version, their device or their options",
                        process);
        const int gpus_per_process =
            process_info->visible
                ? process_info->visible / count_with_same_gpus(infos, processes, process_info)
                : 1 + (processes == 1);
        if (process_info->ranks == OPTION_UNSET)
            process_info->ranks = gpus_per_process > 0 ? gpus_per_process : 1;
        if (process == job->launch.process) {
            job->first = job->ranks;
            job->options.gpus = process_info->ranks;
        }
        job->ranks += process_info->ranks;
        job->one_stack &=
            process_info->machine == infos[0].machine && process_info->stack == infos[0].stack;
        *max_ranks = process_info->ranks > *max_ranks ? process_info->ranks : *max_ranks;
    }
    if (job->ranks > BOOTSTRAP_MAX_RANKS || *max_ranks > ISLAND_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID,
                    "a job has at most %d ranks, and a process at most %d; lower -g",
                    BOOTSTRAP_MAX_RANKS, ISLAND_MAX_RANKS);
    return MUSTER_OK;
}

/* `seats` has `most` places for each process, and then for this one's own. */
static muster_status exchange_rank_infos(struct links_job *job, const struct process_info *infos,
                                         size_t max_ranks, struct rank_info *rank_infos,
                                         muster_error *error)
{
    const int process = job->launch.process, processes = job->launch.processes;
    struct rank_info *mine = rank_infos + max_ranks * processes;
    const int order = count_with_same_gpus(infos, process, &infos[process]);
    TRY(agree(job, gpu_assignment_assign(&job->options, job->device, order, mine, error), error));
    for (size_t i = 0; i < max_ranks && job->local.host_id[0]; i++)
        snprintf(mine[i].host, sizeof mine[i].host, "%.64s", job->local.host_id);
    TRY(bootstrap_all_gather(job->meeting, mine, max_ranks * sizeof *mine, rank_infos, error));
    for (int other = 0, rank = 0; other < processes; other++) {
        for (int i = 0; i < infos[other].ranks; i++, rank++) {
            rank_infos[rank] = rank_infos[max_ranks * other + i];
            job->hosts[rank] = infos[other].host;
        }
    }
    struct options even = job->options;
    even.gpus = (size_t)job->ranks == max_ranks * processes ? (int64_t)max_ranks : 1;
    return gpu_assignment_check(&even, rank_infos, job->ranks / (int)even.gpus, error);
}

static muster_status assign_gpus(struct links_job *job, struct process_info *infos,
                                 muster_error *error)
{
    struct process_info mine = {0};
    int max_ranks = 1;
    TRY(agree(job, describe_process(job, &mine, error), error));
    TRY(bootstrap_all_gather(job->meeting, &mine, sizeof mine, infos, error));
    TRY(count_ranks(job, infos, &max_ranks, error));
    TRY(agree(job, settings_read(&job->settings, job->ranks, error), error));
    job->rank_infos =
        calloc((size_t)max_ranks * (job->launch.processes + 1), sizeof *job->rank_infos);
    job->hosts = calloc((size_t)job->ranks + 1, sizeof *job->hosts);
    if (!job->rank_infos || !job->hosts)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return exchange_rank_infos(job, infos, (size_t)max_ranks, job->rank_infos, error);
}

static muster_status open_hub(struct links_job *job, muster_error *error)
{
    if (job->launch.process != 0)
        return MUSTER_OK;
    TRY(secret_create(&job->secret, error));
    return launcher_listen(job->one_stack, &job->id, error);
}

muster_status links_job_join(struct links_job *job, muster_error *error)
{
    TRY(meet(job, error));
    struct process_info *infos = calloc((size_t)job->launch.processes, sizeof *infos);
    const muster_status status = infos ? assign_gpus(job, infos, error)
                                       : FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    free(infos);
    TRY(status);
    TRY(agree(job, open_hub(job, error), error));
    TRY(bootstrap_broadcast(job->meeting, 0, true, &job->secret, sizeof job->secret, error));
    return bootstrap_broadcast(job->meeting, 0, true, &job->id, sizeof job->id, error);
}

void links_job_leave(struct links_job *job)
{
    bootstrap_leave(job->meeting);
    free(job->hosts);
    free(job->rank_infos);
    free(job->topology);
}
