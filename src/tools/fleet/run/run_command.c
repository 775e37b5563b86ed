/* `muster fleet run`: runs the rounds that the isolation plans, and then judges the folder. */
#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "launch/child_job.h"
#include "tools/fleet/run/job_result.h"
#include "tools/fleet/run/round.h"
#include "tools/fleet/run/run_folder.h"
#include "tools/fleet/subcommand.h"

/* The secret that admits a process to the run's jobs. */
static muster_status make_token(struct fleet_run *run, muster_error *error)
{
    struct secret secret;
    TRY(secret_create(&secret, error));
    for (size_t i = 0; i < sizeof secret.bytes; i++)
        snprintf(run->token + 2 * i, 3, "%02x", secret.bytes[i]);
    return MUSTER_OK;
}

static muster_status prepare(struct fleet_run *run, const struct command_line *line,
                             muster_error *error)
{
    const struct run_options *options = &run->options;
    TRY(run_options_read(&run->options, line, error));
    struct fleet_setup setup = {.host_count = options->hosts.count,
                                .max_ranks = BOOTSTRAP_MAX_RANKS,
                                .levels = options->layout.levels};
    for (int level = 0; level < FLEET_MAX_LEVELS; level++) {
        setup.domains[level] = options->layout.domains[level];
        setup.blocking[level] = options->blocking[level];
    }
    TRY(isolation_open(&run->isolation, &setup, error));
    run->hosts = calloc((size_t)setup.host_count, sizeof *run->hosts);
    run->accounts = json_array();
    if (!run->hosts || !run->accounts)
        return FAIL_MEMORY(error, "out of host memory");
    TRY(host_prepare(error));
    TRY(make_token(run, error));
    return run_folder_open(run, error);
}

/* If no host has run a job, the run is not finished, and the same command tries again. */
static muster_status save_end(const struct fleet_run *run, muster_error *error)
{
    const struct isolation *isolation = &run->isolation;
    for (int round = 1; round <= isolation->rounds && isolation->has_no_host; round++)
        for (int host = 0; host < run->options.hosts.count; host++)
            run_folder_forget_job(run, &(struct fleet_job){JOB_ALONE, {round, 0}, &host, 1});
    if (!run->has_started_jobs)
        round_print(run, "every job was done earlier; to test again, name a new folder");
    return run_folder_save(run, !isolation->has_no_host, error);
}

static muster_status run_rounds(struct fleet_run *run, muster_error *error)
{
    struct isolation *isolation = &run->isolation;
    TRY(isolation_plan(isolation, error));
    while (isolation->job_count > 0) {
        TRY(round_run(run, error));
        for (int i = 0; i < isolation->job_count; i++) {
            TRY(child_job_check_interruptions(error));
            TRY(job_result_record(run, &isolation->jobs[i], error));
        }
        TRY(isolation_plan(isolation, error));
    }
    return save_end(run, error);
}

static enum exit_status run_and_judge(struct fleet_run *run, const struct command_line *line)
{
    muster_error error;
    const muster_status status = prepare(run, line, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);
    child_job_catch_signals();
    if (run_rounds(run, &error) == MUSTER_OK)
        return fleet_judge_run_folder(line, run->options.out);
    if (run->has_started_jobs)
        (void)run_folder_save(run, false, NULL);
    error = phrase("%s. No job is left running, and the same command resumes the run", error.text);
    return command_fail(line, MUSTER_ABORTED, &error);
}

static enum exit_status run_command(const struct command_line *line)
{
    struct fleet_run run = {.lock = -1, .began = clock_now()};
    const enum exit_status verdict = run_and_judge(&run, line);
    if (run.lock >= 0)
        close(run.lock);
    json_decref(run.accounts);
    free(run.hosts);
    isolation_close(&run.isolation);
    run_options_free(&run.options);
    return verdict;
}

const struct subcommand fleet_run_command = {
    .name = "fleet run",
    .summary = "Tests each host alone and then the network, through Slurm or mpirun",
    .details =
        "It accepts each host alone, measures the rails between pairs, loads the uplinks, and "
        "runs\n"
        "collectives on groups and on the whole fleet. Suspects are tested again with good "
        "partners.\n"
        "Every host needs Muster's programs at the same path, but only this host needs DIR.\n"
        "\n"
        "  muster fleet run --hosts 'gpu[001-200]' --topology /etc/slurm/topology.conf --out new\n"
        "  muster fleet run --hosts ./hosts --launcher mpirun --out new\n"
        "\n"
        "Exit status: 0 PASS; 1 FAIL; 2 bad usage; 3 INCONCLUSIVE, or it has not finished.\n",
    .flags = run_flags,
    .flag_count = RUN_FLAG_COUNT,
    .run = run_command,
};
