/* `muster accept`: whether a server or a cluster is good, and which part is not. */
#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"
#include "perf/watchdog.h"
#include "tools/accept/out_folder.h"
#include "tools/accept/steps.h"
#include "tools/accept/verdict.h"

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
    TRY(steps_find_programs(&gate->programs, error));
    return leads && demands->out ? out_folder_prepare(demands->out, error) : MUSTER_OK;
}

/* A verdict that could not be kept must not read as a pass. */
static enum exit_status pronounce(struct gate *gate, const struct call_line *line)
{
    const struct acceptance *acceptance = &gate->acceptance;
    checks_make(&gate->checks, acceptance);
    enum exit_status verdict = verdict_status(&gate->checks);
    json_t *document = verdict_json(command_json(line, FORMAT_VERSION), acceptance, &gate->checks);
    muster_error error = {"out of memory"};
    if (acceptance->demands.out &&
        (!document || out_folder_fill(acceptance->demands.out, document, &error) != MUSTER_OK)) {
        command_fail(line, MUSTER_SYSTEM, &error);
        verdict = verdict == EXIT_PASSED ? EXIT_UNFINISHED : verdict;
    }
    if (line->json)
        verdict = command_print_json(line, json_incref(document), verdict);
    else
        verdict_print(acceptance, &gate->checks);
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
    /* A host that never comes is a finding, which has its files like any other. */
    if (status != MUSTER_OK && (!leads || refusal != MUSTER_OK || status == MUSTER_INVALID)) {
        if (crew->speaks)
            command_fail(line, status, &error);
        return watchdog_exit_status(status);
    }
    errand_catch_signals();
    acceptance->started = time(NULL);
    if (status == MUSTER_OK)
        status = steps_take(acceptance, crew, &gate->programs, &error);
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
    acceptance_free(&gate->acceptance);
    free(gate);
    return verdict;
}

const struct command_entry accept_command = {
    .name = "accept",
    .summary = "Says whether a server or a cluster is good, and which part is not",
    .details =
        "It runs doctor, links, and repeated sweeps of all_reduce, all_gather, reduce_scatter and\n"
        "alltoall. Without --min-busbw or --baseline, thresholds are estimates from nominal "
        "links.\n"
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
