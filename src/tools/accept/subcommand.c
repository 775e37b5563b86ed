/* `muster accept`: whether a server or a cluster is good, and which part is not. */
#include <math.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/backends/backend.h"
#include "tools/accept/outputs.h"
#include "tools/accept/print.h"
#include "tools/accept/steps.h"
#include "tools/accept/time_limit.h"

struct accept_command_state {
    struct process_group group;
    struct step_programs programs;
    struct acceptance acceptance;
    struct accept_checks checks;
    struct accept_outputs outputs;
};

static muster_status prepare(struct accept_command_state *state, const struct command_line *line,
                             muster_error *error)
{
    struct accept_options *options = &state->acceptance.options;
    const bool is_process_0 = state->group.launch.process == 0;
    TRY(is_process_0 ? accept_outputs_clear_metrics(line, error) : MUSTER_OK);
    TRY(accept_options_read(options, line, is_process_0, error));
    if (options->only_nccl && !steps_find_nccl())
        return FAIL(error, MUSTER_INVALID,
                    "--engine nccl needs NCCL; set MUSTER_NCCL_LIB to the path of libnccl.so.2");
    if (!options->on_cpu)
        TRY(backend_nccl_require_real(error));
    state->group.join_seconds = 2 * options->timeout_seconds;
    if (options->limit_seconds > 0)
        state->group.join_seconds = fmin(state->group.join_seconds, options->limit_seconds / 4);
    TRY(steps_find_programs(&state->programs, error));
    return is_process_0 ? accept_outputs_prepare(&state->outputs, options, error) : MUSTER_OK;
}

static muster_status judge_and_save(struct accept_command_state *state,
                                    const struct command_line *line, json_t **document,
                                    muster_error *error)
{
    const struct acceptance *acceptance = &state->acceptance;
    json_decref(*document);
    *document = NULL;
    TRY(accept_checks_judge(&state->checks, acceptance, error));
    *document = command_json(line, acceptance_json(acceptance, &state->checks));
    if (!*document)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return accept_outputs_save(&state->outputs, *document, error);
}

/* A verdict that could not be saved must not be a pass, so the judge runs again with that error. */
static enum exit_status give_verdict(struct accept_command_state *state,
                                     const struct command_line *line)
{
    json_t *document = NULL;
    muster_error error;
    if (judge_and_save(state, line, &document, &error) != MUSTER_OK) {
        command_fail(line, MUSTER_SYSTEM, &error);
        state->acceptance.save_error = error;
        (void)judge_and_save(state, line, &document, &error);
    }
    if (!document)
        return EXIT_UNFINISHED;
    enum exit_status verdict = verdict_exit_status(state->checks.verdict);
    if (line->json)
        verdict = command_print_json(line, json_incref(document), verdict);
    else
        acceptance_print(&state->acceptance, &state->checks);
    json_decref(document);
    fflush(stdout);
    return verdict;
}

static enum exit_status run_process(struct accept_command_state *state,
                                    const struct command_line *line)
{
    struct acceptance *acceptance = &state->acceptance;
    struct process_group *group = &state->group;
    const uint64_t began = clock_now();
    muster_error error = {""};
    muster_status status = launcher_detect(&group->launch, &error);
    if (status != MUSTER_OK) {
        (void)accept_outputs_clear_metrics(line, NULL);
        return command_fail(line, status, &error);
    }
    const muster_status refusal = prepare(state, line, &error);
    status = process_group_join(group, refusal, &error);
    if (status == MUSTER_OK)
        status = process_group_require_same(group, accept_options_digest(&acceptance->options),
                                            "their options", &error);
    const bool is_process_0 = group->launch.process == 0;
    /* A rendezvous that fails is a finding, and gets its files like any other finding. */
    if (status != MUSTER_OK && (!is_process_0 || refusal != MUSTER_OK || status == MUSTER_INVALID))
        return process_group_report(group, status, &error);
    child_job_catch_signals();
    acceptance->started = time(NULL);
    if (status == MUSTER_OK && group->launch.processes == 1)
        host_name(acceptance->only_host);
    acceptance->absent = group->absent;
    acceptance->absent_count = group->absent_count;
    if (status == MUSTER_OK)
        status = steps_run(acceptance, group, &state->programs, &error);
    if (status == MUSTER_INVALID)
        return process_group_report(group, status, &error);
    if (status != MUSTER_OK) {
        process_group_abort(group, &error);
        acceptance->stop_reason = error;
    }
    acceptance->seconds = (double)(clock_now() - began) / NS_PER_S;
    enum exit_status verdict = is_process_0 ? give_verdict(state, line) : EXIT_UNFINISHED;
    if (status == MUSTER_OK)
        (void)process_group_broadcast(group, &verdict, sizeof verdict, NULL);
    else if (!is_process_0)
        process_group_report(group, status, &error);
    return verdict;
}

static enum exit_status run(const struct command_line *line)
{
    struct accept_command_state state = {.group.program = "muster accept"};
    const enum exit_status verdict = run_process(&state, line);
    process_group_leave(&state.group);
    accept_checks_free(&state.checks);
    acceptance_free(&state.acceptance);
    return verdict;
}

static void clear_metrics(const struct command_line *line)
{
    struct launch launch;
    if (launcher_detect(&launch, &(muster_error){""}) != MUSTER_OK || launch.process == 0)
        (void)accept_outputs_clear_metrics(line, NULL);
}

/* A bad limit is refused later, together with the other options. */
static enum exit_status supervise(const struct command_line *line,
                                  enum exit_status (*work)(const struct command_line *line))
{
    double seconds;
    return accept_options_read_limit(line, &seconds, NULL) == MUSTER_OK && seconds > 0
               ? time_limit_run(line, seconds, work)
               : work(line);
}

const struct subcommand accept_command = {
    .name = "accept",
    .summary = "Says whether a server or a cluster is good, and which part is not",
    .details =
        "It runs doctor and links before and after repeated sweeps of all_reduce, all_gather,\n"
        "reduce_scatter and alltoall. An installed NCCL must pass the sweeps too. Without\n"
        "--min-busbw or --baseline, the thresholds are those of muster check.\n"
        "\n"
        "  muster accept --out node7\n"
        "  mpirun -np 32 -H a:8,b:8,c:8,d:8 muster accept --expect-nics 8\n"
        "  muster accept --quick --time-limit 55 --out last --replace --prometheus muster.prom\n"
        "\n"
        "Exit status: 0 PASS; 1 FAIL; 2 bad usage; 3 INCONCLUSIVE, when a required check could "
        "not\n"
        "run, or only Muster's own engine falls short.\n",
    .flags = accept_flags,
    .flag_count = ACCEPT_FLAG_COUNT,
    .run = run,
    .supervise = supervise,
    .on_refusal = clear_metrics,
};
