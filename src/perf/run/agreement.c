/* Processes compare what they were asked to do, and agree on the outcome of each step. */
#include "perf/run/agreement.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"
#include "perf/run/series.h"

/* It stays first and the same in every version, so that any two can compare it. */
struct identity {
    char text[96];
};

struct process_config {
    struct options options;
    struct settings settings;
    int first_of_group;
    uint64_t series;
    uint64_t digest;
    bool fixed;
    uint64_t fixed_bytes;
    uint64_t machine;
    uint64_t stack;
    cpu_set_t cores;
};

void *terms_gather(struct job *job, const void *mine, size_t bytes)
{
    void *all = calloc((size_t)job->launch.processes, bytes);
    muster_error error;
    const muster_status status = all ? bootstrap_all_gather(job->meeting, mine, bytes, all, &error)
                                     : FAIL_MEMORY(&error, "out of host memory");
    if (status == MUSTER_OK)
        return all;
    watchdog_fail(&job->watchdog, status, error.text);
    free(all);
    return NULL;
}

static void refuse(struct job *job, int refuser, muster_status status)
{
    muster_error *reasons = terms_gather(job, &job->error, sizeof job->error);
    if (!reasons)
        return;
    const bool prints_errors = job->launch.process == 0 || !job->launch.merges_output;
    if (prints_errors && refuser == 0)
        text_output_error(job->program, "%s", reasons[refuser].text);
    else if (prints_errors)
        text_output_error(job->program, "process %d: %s", refuser, reasons[refuser].text);
    results_file_error(job->results, reasons[refuser].text);
    free(reasons);
    job->watchdog.verdict = watchdog_exit_status(status);
    /* mpirun kills process 0 when another exits, so none may until the message is out. */
    (void)bootstrap_barrier(job->meeting, NULL);
}

bool terms_agree(struct job *job, muster_status status)
{
    muster_status *all = terms_gather(job, &status, sizeof status);
    if (!all)
        return false;
    int first = 0;
    while (first < job->launch.processes && all[first] == MUSTER_OK)
        first++;
    const bool agreed = first == job->launch.processes;
    if (!agreed)
        refuse(job, first, all[first]);
    free(all);
    watchdog_progress(&job->watchdog);
    return agreed;
}

static bool same_program(struct job *job)
{
    struct identity mine = {0};
    snprintf(mine.text, sizeof mine.text, "%s %s", job->program, MUSTER_VERSION);
    struct identity *all = terms_gather(job, &mine, sizeof mine);
    if (!all)
        return false;
    muster_status status = MUSTER_OK;
    for (int process = 1; process < job->launch.processes && status == MUSTER_OK; process++)
        if (strcmp(all[process].text, all[0].text) != 0)
            status = FAIL(&job->error, MUSTER_INVALID, "process 0 runs %s, but process %d runs %s",
                          all[0].text, process, all[process].text);
    free(all);
    return terms_agree(job, status == MUSTER_OK ? job->refusal : status);
}

static muster_status compare_configs(struct job *job, const struct process_config *all)
{
    for (int process = 1; process < job->launch.processes; process++) {
        char option[64];
        const char *name = settings_difference(&all[0].settings, &all[process].settings);
        if (all[0].series != all[process].series)
            name = "the later sweeps of their series";
        if (options_differ(&all[0].options, &all[process].options, option, sizeof option))
            name = option;
        if (name)
            return FAIL(&job->error, MUSTER_INVALID, "processes 0 and %d differ in %s", process,
                        name);
        const int first = all[process].first_of_group;
        if (all[first].digest != all[process].digest || all[0].fixed != all[process].fixed)
            return FAIL(&job->error, MUSTER_INVALID, "processes %d and %d differ in %s",
                        all[0].fixed == all[process].fixed ? first : 0, process,
                        job->benchmark->digest_subject);
    }
    return MUSTER_OK;
}

/* Cores and GPUs are shared by machine, whatever its processes call themselves. */
static void count_cores(struct job *job, const struct process_config *all)
{
    const int processes = job->launch.processes;
    job->one_host = true;
    for (int process = 0; process < processes; process++) {
        job->one_host &= all[process].stack == all[0].stack;
        job->host_process_hash += process < job->launch.process &&
                                  all[process].machine == all[job->launch.process].machine;
    }
    for (int process = 0; process < processes && !job->cpu_oversubscribed; process++) {
        cpu_set_t cores = all[process].cores;
        job->cpu_oversubscribed = CPU_COUNT(&cores) < job->local_ranks;
        job->crowd = 0;
        for (int other = 0; other < processes; other++) {
            if (all[other].machine != all[process].machine)
                continue;
            CPU_OR(&cores, &cores, &all[other].cores);
            job->crowd += job->local_ranks;
        }
        job->cores = CPU_COUNT(&cores);
        job->cpu_oversubscribed |= job->cores < job->crowd;
        job->no_proxy_core |=
            job->cores < 2 * job->crowd || CPU_COUNT(&all[process].cores) < 2 * job->local_ranks;
    }
}

/* Groups run their rows in step, so all take the largest group's size. */
static void fix_size(struct job *job, const struct process_config *all)
{
    uint64_t bytes = 0;
    for (int process = 0; process < job->launch.processes; process++)
        bytes = size_max(bytes, all[process].fixed_bytes);
    job->options.min_bytes = job->options.max_bytes = (int64_t)bytes;
    job->sweep.first.bytes = job->sweep.last.bytes = bytes;

    /* The size is the busiest rank's, so the mean time of all ranks would overstate its rate. */
    bool is_default = true;
    for (int process = 0; process < job->launch.processes; process++)
        is_default &= all[process].options.average_is_default != 0;
    if (is_default)
        job->options.average = AVERAGE_SLOWEST;
}

static bool exchange_configs(struct job *job)
{
    struct process_config mine = {.options = job->options,
                                  .settings = job->settings,
                                  .first_of_group = job->place.first,
                                  .series = series_digest(job),
                                  .machine = host_boot_hash(),
                                  .stack = host_net_namespace()};
    if (job->benchmark->fixed_size)
        mine.fixed = job->benchmark->fixed_size(job->benchmark_state, &mine.fixed_bytes);
    if (job->benchmark->digest)
        mine.digest = job->benchmark->digest(job->benchmark_state);
    /* It fails only where there are more cores than the set holds. */
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        memset(&mine.cores, 0xff, sizeof mine.cores);
    struct process_config *all = terms_gather(job, &mine, sizeof mine);
    if (!all)
        return false;
    count_cores(job, all);
    muster_status status = compare_configs(job, all);
    if (status == MUSTER_OK && !job->one_host)
        status = launcher_check_interfaces(&job->error);
    if (mine.fixed)
        fix_size(job, all);
    free(all);
    return terms_agree(job, status);
}

bool terms_settle(struct job *job)
{
    return same_program(job) && exchange_configs(job);
}
