/*
 * The start-up of a benchmark. Each process checks its own options. The processes then form a group
 * and compare their options, because the ranks cannot be counted before that. Last, each rank gets
 * a device, and joins the bootstrap of the ranks.
 */
#include "perf/run/startup.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/parse.h"
#include "perf/annotations/soak_counters.h"
#include "perf/cli/option_rules.h"
#include "perf/comm_ops/sizes.h"
#include "perf/output/output.h"
#include "perf/rank.h"
#include "perf/run/gpu_assignment.h"
#include "perf/run/series.h"

struct process_config {
    struct options options;
    struct settings settings;
    int first_of_group;
    uint64_t series;
    uint64_t digest;
    bool fixed;
    uint64_t fixed_bytes;
};

static muster_status choose_backend(struct job *job, int64_t ranks, muster_error *error)
{
    const struct backend *const engines[ENGINE_CHOICES] = {&backend_muster, &backend_nccl,
                                                           &backend_mpi};
    const int64_t choice = job->options.engine;
    job->backend = engines[choice];
    if (!job->backend)
        return FAIL(error, MUSTER_UNSUPPORTED, "this build has no MPI; build with MPI=1");
    if (ranks > BOOTSTRAP_MAX_RANKS)
        return FAIL(error, MUSTER_INVALID,
                    "processes x -t x -g make %" PRId64 " ranks, and the limit is %d", ranks,
                    BOOTSTRAP_MAX_RANKS);
    if (job->backend->check_options)
        TRY(job->backend->check_options(&job->options, job->benchmark->reduces, error));
    if (choice == ENGINE_MUSTER)
        return settings_read(&job->settings, (int)ranks, error);
    if (parse_environment("MUSTER_FAULT"))
        return FAIL(error, MUSTER_INVALID, "MUSTER_FAULT acts inside Muster, not --engine %s",
                    engine_names[choice]);
    if (choice == ENGINE_MPI && !job->processes.launch.offers_mpi)
        return FAIL(error, MUSTER_INVALID,
                    "--engine mpi must be started by mpirun or srun --mpi=pmix");
    return MUSTER_OK;
}

static muster_status find_own_group(struct job *job, muster_error *error)
{
    const struct launch *launch = &job->processes.launch;
    TRY(split_locate(&job->options, launch->process, launch->processes, &job->split, error));
    job->group_members = calloc((size_t)job->split.size * (size_t)job->local_ranks, sizeof(int));
    if (!job->group_members)
        return FAIL_MEMORY(error, "out of host memory");
    for (int rank = 0; rank < job->ranks; rank++)
        if (split_shares_group(&job->options, launch->process, rank / job->local_ranks))
            job->group_members[job->group_ranks++] = rank;
    return MUSTER_OK;
}

static muster_status plan_groups(struct job *job, muster_error *error)
{
    const struct benchmark *benchmark = job->benchmark;
    TRY(find_own_group(job, error));
    if (job->ranks > 1 && job->split.groups == job->ranks)
        return FAIL(error, MUSTER_INVALID,
                    "%s puts each of the %d ranks in a group of its own, so no data would move "
                    "between them; unset it, or add hosts",
                    job->options.split_mask == OPTION_UNSET ? "NCCL_TESTS_SPLIT"
                                                            : "NCCL_TESTS_SPLIT_MASK",
                    job->ranks);
    if (job->options.is_comm_ops)
        return comm_sizes_check(&job->options.comm, job->ranks, error);
    if (benchmark->configure)
        TRY(benchmark->configure(&job->benchmark_state, job->group_ranks, error));
    return sweep_init(&job->sweep, &job->options, benchmark, job->benchmark_state, job->group_ranks,
                      job->split.smallest * job->local_ranks, error);
}

muster_status startup_validate(struct job *job, muster_error *error)
{
    const struct options *options = &job->options;
    const int64_t ranks = job->processes.launch.processes * options->threads * options->gpus;
    TRY(option_rules_check(options, error));
    if (options->output_file)
        TRY(results_file_check_name(options->output_file, error));
    TRY(local_settings_read(&(struct local_settings){0}, error));
    TRY(choose_backend(job, ranks, error));
    if (options->trace_file && (!job->backend->record || job->settings.no_recorder))
        return FAIL(error, MUSTER_INVALID, "--trace needs Muster's flight recorder, which %s",
                    job->backend->record ? "NCCL_RASP_DISABLE turns off" : "other engines lack");
    job->ranks = (int)ranks;
    job->local_ranks = job->ranks / job->processes.launch.processes;
    TRY(plan_groups(job, error));
    TRY(series_validate(job, error));

    /*
     * CUDA reads these once, before anyone can know whether ranks will share a GPU. Streams that
     * share a hardware queue take turns, and loading a kernel waits for running kernels: either
     * deadlocks ranks of one process. Processes under MPS would run out of 32 queues each.
     */
    if (options->oversubscribe && job->local_ranks > 1) {
        setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
        if (options->engine == ENGINE_NCCL)
            setenv("CUDA_MODULE_LOADING", "EAGER", 0);
    }
    return MUSTER_OK;
}

static muster_status agree(struct job *job, muster_status status)
{
    return process_group_agree(&job->processes, status, &job->error);
}

/* Only process 0 has `all`. */
static muster_status compare_configs(struct job *job, const struct process_config *all)
{
    for (int process = 1; all && process < job->processes.launch.processes; process++) {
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
    return job->processes.one_host ? MUSTER_OK : process_group_check_interfaces(&job->error);
}

/* Groups run their rows in step, so all take the largest group's size. */
static muster_status fix_size(struct job *job, const struct process_config *all)
{
    struct {
        uint64_t bytes;
        uint64_t has_average; /* some process was given -a */
    } fixed = {0};
    for (int process = 0; all && process < job->processes.launch.processes; process++) {
        fixed.bytes = size_max(fixed.bytes, all[process].fixed_bytes);
        fixed.has_average |= !all[process].options.average_is_default;
    }
    TRY(process_group_broadcast(&job->processes, &fixed, sizeof fixed, &job->error));
    job->options.min_bytes = job->options.max_bytes = (int64_t)fixed.bytes;
    job->sweep.first.bytes = job->sweep.last.bytes = fixed.bytes;

    /* The size is the busiest rank's, so the mean time of all ranks would overstate its rate. */
    if (!fixed.has_average)
        job->options.average = AVERAGE_SLOWEST;
    return MUSTER_OK;
}

static muster_status exchange_configs(struct job *job)
{
    struct process_config mine = {.options = job->options,
                                  .settings = job->settings,
                                  .first_of_group = job->split.first,
                                  .series = series_digest(job)};
    if (job->benchmark->fixed_size)
        mine.fixed = job->benchmark->fixed_size(job->benchmark_state, &mine.fixed_bytes);
    if (job->benchmark->digest)
        mine.digest = job->benchmark->digest(job->benchmark_state);
    TRY(process_group_gather_to_first(&job->processes, &mine, sizeof mine, &job->error));
    TRY(agree(job, compare_configs(job, job->processes.gathered)));
    return mine.fixed ? fix_size(job, job->processes.gathered) : MUSTER_OK;
}

static muster_status find_devices(struct job *job, muster_error *error)
{
    const bool is_first = job->processes.launch.process == 0;
    job->local_infos = calloc((size_t)job->local_ranks, sizeof *job->local_infos);
    job->rank_infos = is_first ? calloc((size_t)job->ranks, sizeof *job->rank_infos) : NULL;
    if (!job->local_infos || (is_first && !job->rank_infos))
        return FAIL_MEMORY(error, "out of host memory");
    if (job->backend->load)
        TRY(job->backend->load(&job->library, &job->options, error));
    TRY(gpu_assignment_choose_device(&job->options, &job->device, error));
    job->verifiable = job->device == &device_host ? &verifiable_host : &verifiable_cuda;
    job->streams = job->device == &device_host ? NULL : &streams_cuda;
    TRY(gpu_assignment_assign(&job->options, job->device, job->cpus.process_on_machine,
                              job->local_infos, error));
    for (int local = 0; local < job->local_ranks; local++)
        job->local_infos[local].group = job->split.group;
    return MUSTER_OK;
}

/* One exchange for each local rank, since all of a process's might not fit into one. */
static muster_status exchange_rank_infos(struct job *job)
{
    for (int local = 0; local < job->local_ranks; local++) {
        const struct rank_info *mine = &job->local_infos[local];
        TRY(process_group_gather_to_first(&job->processes, mine, sizeof *mine, &job->error));
        const struct rank_info *all = job->processes.gathered;
        for (int process = 0; all && process < job->processes.launch.processes; process++)
            job->rank_infos[process * job->local_ranks + local] = all[process];
    }
    return MUSTER_OK;
}

static muster_status check_assignment(struct job *job, muster_error *error)
{
    if (!job->rank_infos)
        return MUSTER_OK;
    for (int rank = 1; rank < job->ranks; rank++)
        if ((job->rank_infos[rank].device == MUSTER_HOST) !=
            (job->rank_infos[0].device == MUSTER_HOST))
            return FAIL(error, MUSTER_DEVICE, "only one of ranks 0 and %d finds a GPU", rank);
    TRY(rank_places_find(job->rank_infos, job->ranks, &job->rank_places, error));
    for (int rank = 0; rank < job->ranks; rank++)
        if (job->rank_places[rank].ranks_on_device > job->max_ranks_on_device)
            job->max_ranks_on_device = job->rank_places[rank].ranks_on_device;
    if (job->max_ranks_on_device == 1)
        return MUSTER_OK;
    return gpu_assignment_check(&job->options, job->rank_infos, job->processes.launch.processes,
                                error);
}

/* `processors` is each rank's share of a GPU's SMs. */
static muster_status open_devices(struct job *job, int processors, muster_error *error)
{
    job->requested_options = job->options;
    TRY(option_rules_apply(
        &job->options, job->device != &device_host,
        gpu_assignment_max_ranks_on_device(job->local_infos, job->local_ranks) > 1, error));
    if (job->backend->share_gpu && job->max_ranks_on_device > 1)
        job->backend->share_gpu(processors);

    /* The first use of a GPU takes seconds, which must not count against -T. */
    for (int local = 0; local < job->local_ranks; local++) {
        TRY(job->device->select(job->local_infos[local].device, error));
        watchdog_progress(&job->watchdog);
    }
    return MUSTER_OK;
}

static muster_status assign_devices(struct job *job)
{
    TRY(agree(job, find_devices(job, &job->error)));
    TRY(exchange_rank_infos(job));
    TRY(agree(job, check_assignment(job, &job->error)));
    struct {
        int ranks;
        int processors;
    } sharing = {job->max_ranks_on_device, job->local_infos[0].info.processors};
    TRY(process_group_broadcast(&job->processes, &sharing, sizeof sharing, &job->error));
    job->max_ranks_on_device = sharing.ranks;
    return agree(job, open_devices(job, sharing.processors / sharing.ranks, &job->error));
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
        rank->index = job->processes.launch.process * job->local_ranks + local;
        rank->group_rank = job->split.position * job->local_ranks + local;
        rank->info = &job->local_infos[local];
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

static muster_status start(struct job *job)
{
    struct process_group *group = &job->processes;
    group->program = job->program;
    group->watchdog = &job->watchdog;
    group->timeout_ns = job->watchdog.timeout_ns;
    group->needs_mpi = job->local_status == MUSTER_OK && job->options.engine == ENGINE_MPI;
    watchdog_set_activity(&job->watchdog, "processes were joining each other");
    TRY(process_group_join(group, job->local_status, &job->error));
    TRY(exchange_configs(job));
    TRY(cpu_sharing_exchange(&job->cpus, group, job->local_ranks, &job->error));
    TRY(agree(job, job->processes.launch.process == 0 ? output_open(job, &job->error) : MUSTER_OK));

    /* NCCL would try to listen there too, once for each group. */
    if (launcher_uses_rendezvous_address(&job->processes.launch) &&
        job->options.engine == ENGINE_NCCL)
        unsetenv("NCCL_COMM_ID");
    watchdog_set_activity(&job->watchdog, "processes were opening their devices");
    TRY(assign_devices(job));
    TRY(soak_counters_start(job));

    muster_id id;
    TRY(process_group_create_id(group, &id, &job->error));
    const muster_status status = create_ranks(job, &id);
    /* If the bootstrap root has refused a rank, process 0 is about to say why. */
    if (status == MUSTER_PEER)
        watchdog_wait_for_failure(&job->watchdog, JOIN_FAILURE_DELAY_NS);
    return status;
}

bool startup_run(struct job *job)
{
    const muster_status status = start(job);
    if (status != MUSTER_OK && !job->processes.failure_is_agreed) {
        watchdog_fail(&job->watchdog, status, job->error.text);
        return false;
    }
    if (status != MUSTER_OK) {
        if (job->processes.prints_errors)
            text_output_error(job->program, "%s", job->error.text);
        results_file_error(job->output.results, job->error.text);
        job->watchdog.exit_status = exit_status_of_failure(status);
    }
    /* This waits until all ranks have joined, so one bootstrap or the other notices any death. */
    process_group_leave(&job->processes);
    return status == MUSTER_OK && !watchdog_failed(&job->watchdog);
}
