/* `muster accept`: whether a server or a cluster is good, and which part is not. */
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "launch/watchdog.h"
#include "perf/backends/nccl.h"
#include "tools/accept/out_folder.h"
#include "tools/accept/print.h"
#include "tools/accept/steps.h"

enum { FORMAT_VERSION = 1 };

struct gate {
    struct crew crew;
    struct programs programs;
    struct acceptance acceptance;
    struct checks checks;
};

static muster_status prepare(struct gate *gate, const struct call_line *line, muster_error *error)
{
    struct demands *demands = &gate->acceptance.demands;
    const bool leads = gate->crew.launch.process == 0;
    TRY(demands_read(demands, line, leads, error));
    if (demands->only_nccl && !steps_find_nccl())
        return FAIL(error, MUSTER_INVALID,
                    "--engine nccl needs NCCL; set MUSTER_NCCL_LIB to the path of libnccl.so.2");
    if (!demands->on_cpu)
        TRY(engine_nccl_require_real(error));
    gate->crew.join_seconds = 2 * demands->timeout_seconds;
    TRY(steps_find_programs(&gate->programs, error));
    return leads && demands->out ? out_folder_prepare(demands->out, error) : MUSTER_OK;
}

static muster_status judge_and_save(struct gate *gate, const struct call_line *line,
                                    json_t **document, muster_error *error)
{
    const struct acceptance *acceptance = &gate->acceptance;
    json_decref(*document);
    *document = NULL;
    TRY(judge_acceptance(&gate->checks, acceptance, error));
    *document = acceptance_json(command_json(line, FORMAT_VERSION), acceptance, &gate->checks);
    if (!*document)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    return acceptance->demands.out ? out_folder_fill(acceptance->demands.out, *document, error)
                                   : MUSTER_OK;
}

/* A verdict that could not be kept must not read as a pass, so it is given again with that fact. */
static enum exit_status pronounce(struct gate *gate, const struct call_line *line)
{
    json_t *document = NULL;
    muster_error error;
    if (judge_and_save(gate, line, &document, &error) != MUSTER_OK) {
        command_fail(line, MUSTER_SYSTEM, &error);
        gate->acceptance.not_saved = error;
        (void)judge_and_save(gate, line, &document, &error);
    }
    if (!document)
        return EXIT_UNFINISHED;
    enum exit_status verdict = verdict_exit_status(gate->checks.verdict);
    if (line->json)
        verdict = command_print_json(line, json_incref(document), verdict);
    else
        acceptance_print(&gate->acceptance, &gate->checks);
    json_decref(document);
    fflush(stdout);
    return verdict;
}

static enum exit_status take_part(struct gate *gate, const struct call_line *line)
{
    static const char *const no_variables[] = {NULL};
    struct acceptance *acceptance = &gate->acceptance;
    struct crew *crew = &gate->crew;
    const uint64_t began = clock_now();
    muster_error error = {""};
    *crew = (struct crew){.command = line->command->name, .shared_variables = no_variables};
    muster_status status = launcher_detect(&crew->launch, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);
    const muster_status refusal = prepare(gate, line, &error);
    status = crew_join(crew, refusal, demands_digest(&acceptance->demands),
                       "their options or version", &error);
    const bool leads = crew->launch.process == 0;
    /* A meeting that fails is a finding, which has its files like any other. */
    if (status != MUSTER_OK && (!leads || refusal != MUSTER_OK || status == MUSTER_INVALID)) {
        if (crew->speaks)
            command_fail(line, status, &error);
        return watchdog_exit_status(status);
    }
    errand_catch_signals();
    acceptance->started = time(NULL);
    acceptance->absent = crew->absent;
    acceptance->absent_count = crew->absent_count;
    if (status == MUSTER_OK)
        status = steps_take(acceptance, crew, &gate->programs, &error);
    if (status == MUSTER_INVALID)
        return crew->speaks ? command_fail(line, status, &error) : EXIT_BAD_USAGE;
    if (status != MUSTER_OK) {
        crew_abandon(crew, &error);
        acceptance->cut_short = error;
    }
    acceptance->seconds = (double)(clock_now() - began) / NS_PER_S;
    enum exit_status verdict = leads ? pronounce(gate, line) : EXIT_UNFINISHED;
    if (status == MUSTER_OK)
        (void)crew_share(crew, &verdict, sizeof verdict, NULL);
    else if (!leads && crew->speaks)
        command_fail(line, status, &error);
    return verdict;
}

static enum exit_status run(const struct call_line *line)
{
    struct gate *gate = calloc(1, sizeof *gate);
    if (!gate)
        return command_fail(line, MUSTER_NO_MEMORY, &(muster_error){"out of host memory"});
    const enum exit_status verdict = take_part(gate, line);
    crew_leave(&gate->crew);
    checks_free(&gate->checks);
    acceptance_free(&gate->acceptance);
    free(gate);
    return verdict;
}

const struct command_entry accept_command = {
    .name = "accept",
    .summary = "Says whether a server or a cluster is good, and which part is not",
    .details =
        "It runs doctor and links before and after repeated sweeps of all_reduce, all_gather,\n"
        "reduce_scatter and alltoall. An installed NCCL must pass the sweeps too. Without\n"
        "--min-busbw or --baseline, the thresholds are those of muster check.\n"
        "\n"
        "  muster accept --out node7\n"
        "  mpirun -np 32 -H a:8,b:8,c:8,d:8 muster accept --expect-nics 8\n"
        "\n"
        "Exit status: 0 PASS; 1 FAIL; 2 bad usage; 3 INCONCLUSIVE, when a required check could "
        "not\n"
        "run, or only Muster's own engine falls short.\n",
    .flags = accept_flags,
    .flag_count = ACCEPT_FLAG_COUNT,
    .run = run,
};
