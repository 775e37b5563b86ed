/* Starting the processes of `muster links` or `muster burn`, which may have unequal numbers of
 * GPUs. */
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

enum { LINK_SECONDS = 5, QUICK_LINK_SECONDS = 2, ENGINE_SECONDS = 10 };

struct process_info {
    uint64_t host, machine;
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

/* The benchmarks' parser knows these options, their variables and their limits. */
muster_status links_job_read_options(struct links_job *job, const struct command_line *line,
                                     muster_error *error)
{
    const struct command_flag *flags = line->command->flags;
    muster_error texts[1 + LINKS_JOB_FLAG_COUNT] = {{"muster"}};
    char *words[2 + LINKS_JOB_FLAG_COUNT] = {texts[0].text};
    int count = 1;
    for (int i = 0; i < LINKS_JOB_FLAG_COUNT; i++) {
        if (!line->values[i])
            continue;
        error_format(&texts[count], "--%s%s%s", flags[i].name, flags[i].value ? "=" : "",
                     line->values[i]);
        words[count] = texts[count].text;
        count++;
    }
    TRY(options_parse(&job->options, count, words, error));
    job->options.min_bandwidth = OPTION_UNSET;
    job->options.engine = ENGINE_MUSTER;
    job->options.gpus = line->values[LINKS_JOB_FLAG_GPUS] ? job->options.gpus : OPTION_UNSET;

    /* Streams that share one of the GPU's queues would wait for each other's kernels. */
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    TRY(launcher_detect(&job->group.launch, error));
    job->watchdog->timeout_ns = links_job_timeout(job);
    job->watchdog->has_launcher = job->group.launch.merges_output;
    return MUSTER_OK;
}

static muster_status describe_process(struct links_job *job, struct process_info *mine,
                                      muster_error *error)
{
    TRY(local_settings_read(&job->local, error));
    TRY(gpu_assignment_choose_device(&job->options, &job->device, error));
    mine->host = host_hash(&job->local);
    mine->machine = host_boot_hash();
    mine->ranks = (int)job->options.gpus;
    if (job->device == &device_host)
        return MUSTER_OK;
    struct device_info gpu;
    TRY(job->device->count(&mine->visible, error));
    TRY(job->device->describe(0, &gpu, error));
    memcpy(mine->first_gpu, gpu.uuid, sizeof gpu.uuid);
    const bool single = mine->visible == 1 || mine->ranks == 1;
    const struct probe_options how = {.only_gpu = single ? gpu.bus_id : NULL,
                                      .overlay = job->local.topo_file};
    return topology_probe(&job->topology, &how, error);
}

/* How many of the first `count` see the same GPUs as `info`. */
static int count_with_same_gpus(const struct process_info *infos, int count,
                                const struct process_info *info)
{
    int found = 0;
    for (const struct process_info *other = infos; other < infos + count; other++)
        found += other->machine == info->machine &&
                 memcmp(other->first_gpu, info->first_gpu, sizeof info->first_gpu) == 0;
    return found;
}

static muster_status count_ranks(struct links_job *job, struct process_info *infos, int *max_ranks,
                                 muster_error *error)
{
    const int processes = job->group.launch.processes;
    for (int process = 0; process < processes; process++) {
        struct process_info *info = &infos[process];
        const int gpus_per_process =
            info->visible ? info->visible / count_with_same_gpus(infos, processes, info)
                          : 1 + (processes == 1);
        if (info->ranks == OPTION_UNSET)
            info->ranks = gpus_per_process > 0 ? gpus_per_process : 1;
        if (process == job->group.launch.process) {
            job->first = job->ranks;
            job->options.gpus = info->ranks;
        }
        job->ranks += info->ranks;
        *max_ranks = info->ranks > *max_ranks ? info->ranks : *max_ranks;
    }
    if (job->ranks > BOOTSTRAP_MAX_RANKS || *max_ranks > ISLAND_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID,
                    "a job has at most %d ranks, and a process at most %d; lower -g",
                    BOOTSTRAP_MAX_RANKS, ISLAND_MAX_RANKS);
    return settings_read(&job->settings, job->ranks, error);
}

/* `rank_infos` has `max_ranks` entries for each process, and as many again for this one. */
static muster_status exchange_rank_infos(struct links_job *job, const struct process_info *infos,
                                         size_t max_ranks, struct rank_info *rank_infos,
                                         muster_error *error)
{
    const int process = job->group.launch.process, processes = job->group.launch.processes;
    struct rank_info *mine = rank_infos + max_ranks * processes;
    const int order = count_with_same_gpus(infos, process, &infos[process]);
    TRY(process_group_agree(
        &job->group, gpu_assignment_assign(&job->options, job->device, order, mine, error), error));
    for (size_t i = 0; i < max_ranks && job->local.host_id[0]; i++)
        snprintf(mine[i].host, sizeof mine[i].host, "%.64s", job->local.host_id);
    TRY(process_group_all_gather(&job->group, mine, max_ranks * sizeof *mine, rank_infos, error));
    for (int other = 0, rank = 0; other < processes; other++) {
        for (int i = 0; i < infos[other].ranks; i++, rank++) {
            rank_infos[rank] = rank_infos[max_ranks * other + i];
            job->hosts[rank] = infos[other].host;
        }
    }
    struct options even = job->options;
    even.gpus = (size_t)job->ranks == max_ranks * processes ? (int64_t)max_ranks : 1;
    return process_group_agree(
        &job->group, gpu_assignment_check(&even, rank_infos, job->ranks / (int)even.gpus, error),
        error);
}

static muster_status assign_gpus(struct links_job *job, muster_error *error)
{
    struct process_info mine = {0}, infos[job->group.launch.processes];
    int max_ranks = 1;
    TRY(process_group_agree(&job->group, describe_process(job, &mine, error), error));
    const uint64_t options = (job->device != &device_host) | job->quick << 1 |
                             job->skips_rails << 2 | job->limits.raw_only << 3 |
                             job->measures_once << 4;
    TRY(process_group_require_same(&job->group, hash_text(options, job->pairs ? job->pairs : ""),
                                   "their device or their options", error));
    TRY(process_group_all_gather(&job->group, &mine, sizeof mine, infos, error));
    TRY(process_group_agree(&job->group, count_ranks(job, infos, &max_ranks, error), error));
    job->rank_infos =
        calloc((size_t)max_ranks * (job->group.launch.processes + 1), sizeof *job->rank_infos);
    job->hosts = calloc((size_t)job->ranks + 1, sizeof *job->hosts);
    if (!job->rank_infos || !job->hosts)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return exchange_rank_infos(job, infos, (size_t)max_ranks, job->rank_infos, error);
}

muster_status links_job_join(struct links_job *job, muster_error *error)
{
    struct process_group *group = &job->group;
    group->watchdog = job->watchdog;
    group->timeout_ns = (uint64_t)(job->options.timeout_seconds * NS_PER_S);
    TRY(process_group_join(group, MUSTER_OK, error));
    TRY(assign_gpus(job, error));
    return process_group_create_id(group, &job->id, error);
}

void links_job_end(struct links_job *job, muster_status status, const muster_error *error)
{
    if (status != MUSTER_OK && !job->group.failure_is_agreed) {
        watchdog_fail(job->watchdog, status, error->text);
        return;
    }
    if (status != MUSTER_OK)
        job->watchdog->exit_status = process_group_report(&job->group, status, error);
    process_group_leave(&job->group);
}

void links_job_free(struct links_job *job)
{
    free(job->hosts);
    free(job->rank_infos);
    free(job->topology);
}
