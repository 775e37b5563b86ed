/* What a process can check and decide alone, with no other process and no device. */
#include "perf/run/validation.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/error.h"
#include "common/parse.h"
#include "perf/cli/option_rules.h"
#include "perf/measure/sweep.h"
#include "perf/run/series.h"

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

static muster_status plan_groups(struct job *job, muster_error *error)
{
    const struct benchmark *benchmark = job->benchmark;
    job->split =
        split_locate(&job->options, job->processes.launch.process, job->processes.launch.processes);
    job->group_ranks = job->split.size * job->local_ranks;
    if (job->ranks > 1 && job->split.groups == job->ranks)
        return FAIL(error, MUSTER_INVALID,
                    "%s puts each of the %d ranks in a group of its own, so no data would move "
                    "between them; unset it, or add hosts",
                    job->options.split_mask == OPTION_UNSET ? "NCCL_TESTS_SPLIT"
                                                            : "NCCL_TESTS_SPLIT_MASK",
                    job->ranks);
    if (benchmark->configure)
        TRY(benchmark->configure(&job->benchmark_state, job->group_ranks, error));
    TRY(sweep_init(&job->sweep, &job->options, benchmark, job->split.smallest * job->local_ranks,
                   error));
    return sweep_check_moves_data(&job->sweep, benchmark, job->group_ranks, job->benchmark_state,
                                  error);
}

muster_status validation_run(struct job *job, muster_error *error)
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
