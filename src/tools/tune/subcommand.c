/* `muster tune`: the settings that make a collective faster, found by running its benchmark. */
#include <stdio.h>
#include <string.h>

#include "common/error.h"
#include "common/hash.h"
#include "common/parse.h"
#include "launch/watchdog.h"
#include "perf/benchmark.h"
#include "perf/cli/options.h"
#include "tools/command.h"
#include "tools/tune/print.h"

/* All flags but the last go to the benchmark under the same name. */
enum { FIRST_SIZE, LAST_SIZE, BUDGET = 13, FLAGS };

static const struct command_flag flags[FLAGS] = {
    [FIRST_SIZE] = {"minbytes", "SIZE", "the first size (64K)", 'b'},
    [LAST_SIZE] = {"maxbytes", "SIZE", "the last size (256M)", 'e'},
    {"stepfactor", "N", "the factor between sizes (4)", 'f'},
    {"ngpus", "N", "ranks in each process (1)", 'g'},
    {"iters", "N", "timed iterations (20)", 'n'},
    {"datatype", "TYPE", "the element type (float)", 'd'},
    {"op", "OP", "the reduction (sum)", 'o'},
    {"local_register", "N", "0 plain buffers, 1 or 2 registered (1; NCCL 0)", 'R'},
    {"cudagraph", "N", "capture the iterations in a graph, and replay it N times", 'G'},
    {"timeout", "SECONDS", "the time without progress that ends a run (60)", 'T'},
    {"engine", "NAME", "muster or nccl (muster)", 0},
    {"device", "KIND", "auto, gpu or cpu (auto)", 0},
    {"oversubscribe", NULL, "let ranks share a GPU", 0},
    [BUDGET] = {"budget", "SECONDS", "about the longest that it may all take (600)", 0},
};

/* A later option overrides these. Starting takes longer than a sweep, so a run has three sweeps. */
static const char *const default_options[] = {"-f4", "-w5", "-N3", "-c1"};

/* A run hangs if it takes this many times as long as the first, and -T more. */
enum { SLOWEST_RUN = 10 };

struct tuner {
    struct experiment_runner runner;
    struct tune_result tuning;
    struct options options;
    char program[PATH_MAX];
    char words[MAX_ARGUMENTS][64];
    double budget;
    double seconds;
};

static muster_status read_collective(struct tuner *tuner, const char *text, muster_error *error)
{
    const char *names[BENCHMARK_COUNT];
    for (size_t i = 0; i < COUNT_OF(names); i++)
        names[i] = benchmark_table[i]->name;
    int index = 0;
    TRY(parse_choice("COLLECTIVE", text, names, COUNT_OF(names), &index, error));
    tuner->tuning.collective = names[index];
    tuner->runner.operation = benchmark_table[index]->operation;
    return MUSTER_OK;
}

static char *next_word(struct tuner *tuner)
{
    const int index = tuner->runner.argument_count++;
    return tuner->runner.arguments[index] = tuner->words[index];
}

/* The benchmarks' own parser judges the options. */
static muster_status compose_arguments(struct tuner *tuner, const struct command_line *line,
                                       muster_error *error)
{
    enum { WORD = sizeof *tuner->words };
    struct experiment_runner *runner = &tuner->runner;
    runner->arguments[runner->argument_count++] = tuner->program;
    for (size_t i = 0; i < COUNT_OF(default_options); i++)
        snprintf(next_word(tuner), WORD, "%s", default_options[i]);
    for (int i = 0; i < BUDGET; i++)
        if (line->values[i] && snprintf(next_word(tuner), WORD, "--%s%s%s", flags[i].name,
                                        flags[i].value ? "=" : "", line->values[i]) >= WORD)
            return FAIL(error, MUSTER_INVALID, "the value of --%s is too long", flags[i].name);
    const struct options *options = &tuner->options;
    TRY(options_parse(&tuner->options, runner->argument_count, runner->arguments, error));

    /* One end that is given may lie beyond the usual other end. */
    const uint64_t first = line->values[FIRST_SIZE] ? (uint64_t)options->min_bytes : 0;
    const uint64_t last = line->values[LAST_SIZE] ? (uint64_t)options->max_bytes : UINT64_MAX;
    if (!line->values[FIRST_SIZE])
        snprintf(next_word(tuner), WORD, "-b%llu", (unsigned long long)size_min(64 * KIB, last));
    if (!line->values[LAST_SIZE])
        snprintf(next_word(tuner), WORD, "-e%llu", (unsigned long long)size_max(256 * MIB, first));
    return MUSTER_OK;
}

static muster_status prepare(struct tuner *tuner, const struct command_line *line,
                             muster_error *error)
{
    const struct options *options = &tuner->options;
    const char *budget = line->values[BUDGET] ? line->values[BUDGET] : "600";
    TRY(read_collective(tuner, line->operands[0], error));
    TRY(parse_number("--budget", budget, 0, 1000000, &tuner->budget, error));
    TRY(compose_arguments(tuner, line, error));
    if (options->engine == ENGINE_MPI)
        return FAIL(error, MUSTER_INVALID, "--engine mpi has none of these settings");
    if (options->type == TYPE_COUNT || options->op == OP_COUNT)
        return FAIL(error, MUSTER_INVALID, "-d and -o each take one value here, not all");
    if (options->step_factor < 2)
        return FAIL(error, MUSTER_INVALID, "-f (--stepfactor) must be at least 2");
    if (options->gpus * tuner->runner.group.launch.processes == 1)
        return FAIL(error, MUSTER_INVALID,
                    "one rank uses no link; give -g 8, or start several processes with mpirun");
    tuner->tuning.engine = engine_names[options->engine];
    return child_find(tuner->tuning.collective, tuner->program, error);
}

static void run_experiment(void *context, struct experiment *experiment)
{
    struct tuner *tuner = context;
    const struct experiment_result *first = &tuner->tuning.first;
    struct experiment_result result;
    experiment_runner_run(&tuner->runner, experiment, &result);
    if (experiment->outcome == EXPERIMENT_MEASURED && result.sizes != first->sizes) {
        experiment->outcome = EXPERIMENT_FAILED;
        error_format(&experiment->reason, "memory held %d sizes, and %d in the first run; lower -e",
                     result.sizes, first->sizes);
    }
    if (experiment->outcome == EXPERIMENT_MEASURED)
        memcpy(experiment->log_times_us, result.log_times_us, sizeof experiment->log_times_us);
    tuner->seconds += experiment->seconds;
    if (experiment->outcome != EXPERIMENT_ABANDONED)
        tune_print_progress(&tuner->tuning, experiment, tuner->seconds);
}

/* A fault that was found stands, whatever ends the search later. */
static bool report_faults(const struct tune_result *tuning)
{
    const struct search_result *result = &tuning->result;
    bool found = false;
    for (const struct experiment *experiment = result->experiments;
         experiment < result->experiments + result->experiment_count; experiment++) {
        if (experiment->outcome == EXPERIMENT_FOUND_FAULT &&
            !choice_is_baseline(experiment->choice)) {
            fprintf(stderr, "muster tune: a fault with %s: %s\n",
                    search_space_choice_text(&tuning->space, experiment->choice).text,
                    experiment->reason.text);
            found = true;
        }
    }
    return found;
}

static enum exit_status report_failure(const struct experiment *experiment)
{
    fprintf(stderr, "muster tune: %s%s\n",
            experiment->outcome == EXPERIMENT_ABANDONED ? "" : "the baseline fails: ",
            experiment->reason.text);
    return experiment->outcome == EXPERIMENT_FOUND_FAULT ? EXIT_TEST_FAILED
           : experiment->outcome == EXPERIMENT_REFUSED   ? EXIT_BAD_USAGE
                                                         : EXIT_UNFINISHED;
}

static enum exit_status run_search(struct tuner *tuner, const struct command_line *line)
{
    struct experiment_runner *runner = &tuner->runner;
    struct tune_result *tuning = &tuner->tuning;
    struct experiment first = {0};
    runner->limit_seconds = tuner->options.timeout_seconds + tuner->budget;
    experiment_runner_run(runner, &first, &tuning->first);
    if (first.outcome != EXPERIMENT_MEASURED)
        return report_failure(&first);
    tuner->seconds = first.seconds;
    runner->limit_seconds = tuner->options.timeout_seconds + SLOWEST_RUN * first.seconds;
    runner->job = tuning->first.job;
    search_space_init(&tuning->space, runner->operation, &runner->job);

    struct search_request request = {.sizes = tuning->first.sizes,
                                     .seconds = tuner->budget - first.seconds,
                                     .run = run_experiment,
                                     .context = tuner};
    for (enum knob knob = 0; knob < KNOBS; knob++)
        request.counts[knob] = tuning->space.knobs[knob].count;
    search_run(&request, &tuning->result);

    const enum exit_status verdict = report_faults(tuning) ? EXIT_TEST_FAILED : EXIT_PASSED;
    if (tuning->result.verdict == SEARCH_ABORTED) {
        const enum exit_status ending =
            report_failure(&tuning->result.experiments[tuning->result.experiment_count - 1]);
        return verdict == EXIT_PASSED ? ending : verdict;
    }
    if (line->json)
        return command_print_json(line, tune_json(tuning), verdict);
    tune_print_text(tuning);
    return verdict;
}

/* Processes must agree in the baseline and the collective. The benchmarks compare the rest. */
static muster_status compare_processes(const struct tuner *tuner, struct process_group *group,
                                       muster_error *error)
{
    for (const char *const *name = tuned_variables; *name; name++) {
        const char *value = parse_environment(*name);
        TRY(process_group_require_same(group, hash_text(HASH_START, value ? value : ""), *name,
                                       error));
    }
    return process_group_require_same(group, hash_text(HASH_START, tuner->tuning.collective),
                                      "the collective", error);
}

static enum exit_status run_process(struct tuner *tuner, const struct command_line *line)
{
    struct process_group *group = &tuner->runner.group;
    muster_error error = {""};
    muster_status status = launcher_detect(&group->launch, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);
    const muster_status refusal = prepare(tuner, line, &error);
    status = process_group_join(group, refusal, &error);
    if (status == MUSTER_OK)
        status = compare_processes(tuner, group, &error);
    child_job_catch_signals();
    enum exit_status verdict = EXIT_PASSED;
    if (status == MUSTER_OK && group->launch.process == 0) {
        verdict = run_search(tuner, line);
        fflush(stdout);
        experiment_runner_finish(&tuner->runner, verdict);
    } else if (status == MUSTER_OK) {
        status = experiment_runner_follow(&tuner->runner, &verdict, &error);
    }
    return status == MUSTER_OK ? verdict : process_group_report(group, status, &error);
}

static enum exit_status run_tune(const struct command_line *line)
{
    struct tuner tuner = {.runner.group.program = "muster tune"};
    const enum exit_status verdict = run_process(&tuner, line);
    process_group_leave(&tuner.runner.group);
    return verdict;
}

const struct subcommand tune_command = {
    .name = "tune",
    .operand = "COLLECTIVE",
    .summary = "Searches for the settings that make a collective faster",
    .details =
        "It runs COLLECTIVE_perf with one algorithm, protocol, number of channels, buffer size\n"
        "and number of queue pairs after another. What you have exported is the baseline. If\n"
        "fresh runs confirm a gain above the noise, it prints the lines to export.\n"
        "\n"
        "  muster tune all_reduce -g 8 -b 1M -e 1G\n"
        "  mpirun -np 16 -H a:8,b:8 muster tune all_gather --engine nccl >tuned.sh\n"
        "\n"
        "Exit status: 0 finished, with a gain or without; 1 a run gave wrong data or lost a\n"
        "link; 2 bad usage; 3 the baseline could not run, or the search was interrupted.\n",
    .flags = flags,
    .flag_count = FLAGS,
    .run = run_tune,
};
