/* The steps of an acceptance. All processes run them, and process 0 makes the decisions. */
#include "tools/accept/steps.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/format.h"
#include "common/parse.h"
#include "counters/watch.h"
#include "tools/accept/examine_hosts.h"
#include "tools/judge/thresholds/accept_threshold.h"

enum { MAX_WORDS = 20, SHARING_RANKS = 8, SLOW_LINKS_GBPS = 70 };

/* Every step has its own timeout. This limit is for a step whose timeout does not work. */
enum { STEP_SECONDS = 1800 };

/*
 * The collectives of a soak take turns, so that each is timed both early and late. A turn is short
 * enough for its results to fit in memory.
 */
enum { MIN_SECONDS_FOR_TWO_TURNS = 8, LONGEST_TURN_SECONDS = 60 };

struct step_context {
    struct acceptance *acceptance;
    struct process_group *group;
    const struct step_programs *programs;
    uint64_t began;
    int gpus; /* of each process */
    uint64_t last_size;
    struct counter_watch *watch;
    muster_error *step; /* the name of the latest step */
};

/* A step that would watch the counters leaves that to this process, which outlives a crash. */
static const struct env_variable no_counters = {"MUSTER_COUNTERS", "0"};

/* For a step that prints its JSON, which NCCL's log must stay out of. */
static struct env_changes printing_step_variables(void)
{
    return (struct env_changes){parse_environment("NCCL_DEBUG_FILE") ? 1 : 2,
                                {no_counters, {"NCCL_DEBUG_FILE", "/dev/stderr"}}};
}

struct step_arguments {
    char *arguments[MAX_WORDS + 1];
    char words[MAX_WORDS][PATH_MAX + 2];
    int count;
    bool prints_when_stopped; /* its JSON counts even if the acceptance is interrupted */
};

__attribute__((format(printf, 2, 3))) static void add_argument(struct step_arguments *line,
                                                               const char *format, ...)
{
    FORMAT_INTO(line->words[line->count], format);
    line->arguments[line->count] = line->words[line->count];
    line->count++;
}

muster_status steps_find_programs(struct step_programs *programs, muster_error *error)
{
    if (!realpath("/proc/self/exe", programs->self))
        return FAIL_ERRNO(error, "cannot find this program in /proc");
    for (int i = 0; i < SWEEP_COUNT; i++)
        TRY(child_find(operation_names[sweep_collectives[i]], programs->benchmarks[i], error));
    return MUSTER_OK;
}

static void print_step(const struct step_context *context, const char *step, const char *detail)
{
    *context->step = phrase("%s%s", step, detail);
    if (context->group->launch.process == 0)
        fprintf(stderr, "muster accept: %3.0f s: %s%s\n",
                (double)(clock_now() - context->began) / NS_PER_S, step, detail);
}

/* Returns the number of GPUs for each process, or 0 if some host has no GPU to use. */
static int choose_gpus(const struct step_context *context)
{
    const struct acceptance *acceptance = context->acceptance;
    const struct accept_options *options = &acceptance->options;
    const bool alone = context->group->launch.processes == 1;
    int per_process = INT_MAX;
    for (int i = 0; i < acceptance->host_count && !options->on_cpu; i++) {
        const struct host_inventory *host = &acceptance->hosts[i];
        if (host->gpus_visible == 0)
            return 0;
        per_process = (int)size_min(per_process, size_max(host->gpus_visible / host->processes, 1));
    }
    if (options->gpus != NOT_GIVEN)
        return (int)options->gpus;
    if (options->on_cpu)
        return 1 + alone;
    return options->oversubscribe && alone ? (int)size_max(per_process, SHARING_RANKS)
                                           : per_process;
}

/* Runs a command. Process 0 gets its JSON: from stdout if it `prints`, and otherwise through -J. */
static muster_status run_step(const struct step_context *context, struct step_arguments *line,
                              struct child_job *child_job, bool prints, json_t **document,
                              muster_error *error)
{
    const struct accept_options *options = &context->acceptance->options;
    const bool is_process_0 = context->group->launch.process == 0;
    char file[PATH_MAX];
    add_argument(line, "--device=%s", options->on_cpu ? "cpu" : "gpu");
    add_argument(line, "-g%d", context->gpus);
    add_argument(line, "-T%g", options->timeout_seconds);
    if (options->oversubscribe)
        add_argument(line, "--oversubscribe");
    if (is_process_0)
        TRY(child_job_temp_path(child_job, "step.json", file, error));
    if (is_process_0 && !prints)
        add_argument(line, "-J%s", file);
    child_job->arguments = line->arguments;
    child_job->output = is_process_0 && prints ? file : NULL;
    child_job->limit_seconds += STEP_SECONDS + 2 * options->timeout_seconds;
    /* These variables would hide a fault, or test something else. */
    child_job->variables[0] = (struct env_changes){5,
                                                   {{.name = "MUSTER_ALLOW_DEGRADED"},
                                                    {.name = "MUSTER_DEVICE"},
                                                    {.name = "NCCL_TESTS_MIN_BW"},
                                                    {.name = "NCCL_TESTS_SPLIT"},
                                                    {.name = "NCCL_TESTS_SPLIT_MASK"}}};

    /* An interrupt removes the file before the child has ended, so the file is opened first. */
    FILE *held = is_process_0 && line->prints_when_stopped ? fopen(file, "w+e") : NULL;
    const muster_status status = child_job_run(child_job, context->group, error);
    child_job->output = NULL;
    if (held) {
        *document = status != MUSTER_OK ? json_loadf(held, 0, NULL) : NULL;
        fclose(held);
    }
    TRY(status);
    *document = is_process_0 ? json_load_file(file, 0, NULL) : NULL;
    child_job_close(child_job);
    return MUSTER_OK;
}

static bool has_finished(const struct child_job *child_job)
{
    return child_job->state == CHILD_JOB_PASSED || child_job->state == CHILD_JOB_TEST_FAILED;
}

static muster_status run_links(const struct step_context *context, enum accept_phase phase,
                               muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    const struct accept_options *options = &acceptance->options;
    struct step_arguments line = {0};
    struct child_job child_job = {.variables[1] = printing_step_variables()};
    print_step(context, "links", phase == AFTER_LOAD ? ", after the load" : "");
    add_argument(&line, "%s", context->programs->self);
    add_argument(&line, "links");
    add_argument(&line, "--json");
    if (options->quick || phase == AFTER_LOAD)
        add_argument(&line, "--quick");
    if (options->only_nccl)
        add_argument(&line, "--raw");
    if (options->only_nccl && acceptance_has_efa(acceptance))
        add_argument(&line, "--no-rails");
    if (options->links.tolerance > 0)
        add_argument(&line, "--tolerance=%.9g", 100 * options->links.tolerance);
    if (options->links.nic_gbyte_s > 0)
        add_argument(&line, "--nic-gbps=%.9g", 8 * options->links.nic_gbyte_s);
    counter_watch_mark(context->watch, "the test of the links", false);
    TRY(run_step(context, &line, &child_job, true, &acceptance->links[phase], error));
    json_object_del(acceptance->links[phase], "inventory"); /* the acceptance has its own */
    if (!has_finished(&child_job) || !acceptance->links[phase])
        error_format(&acceptance->links_failure[phase], "%s",
                     *child_job.reason.text ? child_job.reason.text : "it said nothing");
    return MUSTER_OK;
}

/* Only process 0 has the baseline, so it tells the other processes whether it is refused. */
static muster_status check_baseline(const struct step_context *context, uint64_t last_size,
                                    muster_error *error)
{
    muster_status refusal = accept_threshold_check_baseline(context->acceptance, last_size, error);
    TRY(process_group_broadcast(context->group, &refusal, sizeof refusal, error));
    if (refusal != MUSTER_OK && context->group->launch.process != 0)
        error_format(error, "process 0 has refused --baseline, which does not fit this job");
    return refusal;
}

uint64_t steps_last_size(const struct accept_options *options, double links_gbps)
{
    if (options->max_bytes)
        return options->max_bytes;
    const bool slow = links_gbps > 0 && links_gbps < SLOW_LINKS_GBPS;
    const uint64_t quick = options->on_cpu          ? 16 * MIB
                           : slow                   ? 256 * MIB
                           : options->oversubscribe ? GIB
                                                    : 4 * GIB;
    return options->quick ? quick : 2 * quick;
}

/* If no plain copy went between the GPUs, they exchange their data through host memory. */
uint64_t steps_choose_last_size(const struct acceptance *acceptance)
{
    const bool has_no_copies = acceptance->ranks > acceptance->host_count &&
                               acceptance_link_figure(acceptance, "pair", "raw_both_ways") == 0;
    return steps_last_size(&acceptance->options,
                           has_no_copies
                               ? acceptance_link_figure(acceptance, "host", "raw_both_ways")
                               : accept_threshold_raw_capacity(acceptance, OPERATION_ALL_REDUCE));
}

int steps_soak_turns(const struct accept_options *options)
{
    if (options->soak_seconds < MIN_SECONDS_FOR_TWO_TURNS)
        return options->soak_seconds > 0;
    return (int)fmax(2, ceil(options->soak_seconds / (SWEEP_COUNT * LONGEST_TURN_SECONDS)));
}

/* Sizes are counted down from the last size, so that the sweep includes it. */
static void add_sweep_arguments(struct step_arguments *line, const struct step_context *context,
                                enum run_series series)
{
    const struct accept_options *options = &context->acceptance->options;
    const bool soaks = series == SERIES_SOAK;
    const uint64_t factor = soaks ? 16 : options->quick ? 4 : 2;
    const uint64_t last = soaks ? size_min(context->last_size, 256 * MIB) : context->last_size;
    uint64_t first = last;
    while (first / factor >= KIB)
        first /= factor;
    add_argument(line, "-b%" PRIu64, first);
    add_argument(line, "-e%" PRIu64, last);
    add_argument(line, "-f%" PRIu64, factor);
    add_argument(line, "-n10");
    if (soaks)
        add_argument(line, "--soak=%g",
                     options->soak_seconds / (SWEEP_COUNT * steps_soak_turns(options)));
    else
        add_argument(line, "-N%d", options->quick ? 2 : 3);
    if (series == SERIES_NCCL || options->only_nccl)
        add_argument(line, "--engine=nccl");
}

/* Sets `finished` to the same value in all processes. */
static muster_status run_sweep(const struct step_context *context, enum run_series series,
                               int index, bool *finished, muster_error *error)
{
    static const char *const details[SERIES_COUNT] = {"", ", on NCCL", ", soaking"};
    struct accept_run *run = &context->acceptance->runs[series][index];
    struct step_arguments line = {0};
    struct child_job child_job = {
        .variables[1] = {series == SERIES_NCCL && !context->acceptance->options.only_nccl,
                         {{.name = "MUSTER_FAULT"}}}};
    json_t *document = NULL;
    print_step(context, operation_names[sweep_collectives[index]], details[series]);
    add_argument(&line, "%s", context->programs->benchmarks[index]);
    add_sweep_arguments(&line, context, series);
    if (series == SERIES_SOAK)
        child_job.variables[1] = (struct env_changes){1, {no_counters}};
    counter_watch_mark(context->watch, operation_names[sweep_collectives[index]],
                       series == SERIES_SOAK);
    TRY(run_step(context, &line, &child_job, false, &document, error));
    *finished = has_finished(&child_job);
    if (!*finished)
        run->failure = child_job.reason;

    /* NCCL before 2.30 cannot share a GPU between ranks, and production does not ask it to. */
    run->was_refused =
        !*finished && (child_job.state == CHILD_JOB_BAD_USAGE ||
                       (series == SERIES_NCCL && context->acceptance->options.oversubscribe));
    if (series == SERIES_SOAK)
        return acceptance_add_soak(context->acceptance, index, document, error);
    accept_run_read(run, document);
    return MUSTER_OK;
}

/* After a sweep that does not finish, each other sweep would wait for the timeout too. */
static muster_status run_series(const struct step_context *context, enum run_series series,
                                bool *finished, muster_error *error)
{
    for (int i = 0; i < SWEEP_COUNT && *finished; i++)
        TRY(run_sweep(context, series, i, finished, error));
    return MUSTER_OK;
}

/*
 * A library that the user names, or that is found but does not load, counts too, so that its run
 * reports the error. The loader's message begins with the bare name only if no such file was found.
 */
bool steps_find_nccl(void)
{
    static const char missing[] = "libnccl.so.2: ";
    return parse_environment("MUSTER_NCCL_LIB") || dlopen("libnccl.so.2", RTLD_LAZY | RTLD_LOCAL) ||
           strncmp(dlerror(), missing, sizeof missing - 1) != 0;
}

static muster_status run_burn(const struct step_context *context, muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    const double seconds = acceptance->options.burn_seconds;
    struct step_arguments line = {.prints_when_stopped = true};
    struct child_job child_job = {.variables[1] = printing_step_variables(),
                                  .limit_seconds = seconds};
    print_step(context, "burn", "");
    counter_watch_mark(context->watch, "the burn", true);
    add_argument(&line, "%s", context->programs->self);
    add_argument(&line, "burn");
    add_argument(&line, "--json");
    add_argument(&line, "--seconds=%.9g", seconds);
    if (acceptance->options.only_nccl)
        add_argument(&line, "--no-links");
    const muster_status status =
        run_step(context, &line, &child_job, true, &acceptance->burn, error);
    json_object_del(acceptance->burn, "inventory");
    if (status == MUSTER_OK && (!has_finished(&child_job) || !acceptance->burn))
        error_format(&acceptance->burn_failure, "%s",
                     *child_job.reason.text ? child_job.reason.text : "it said nothing");
    return status;
}

static muster_status run_load(struct step_context *context, muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    const struct accept_options *options = &acceptance->options;
    bool finished = true;
    acceptance->has_nccl = !options->on_cpu && steps_find_nccl();
    TRY(process_group_broadcast(context->group, &acceptance->has_nccl, sizeof acceptance->has_nccl,
                                error));
    TRY(run_series(context, acceptance_series(acceptance), &finished, error));
    if (!options->only_nccl && acceptance->has_nccl)
        TRY(run_series(context, SERIES_NCCL, &(bool){true}, error));
    acceptance->soak_began_us = clock_unix_us(clock_now());
    for (int turn = 0; turn < steps_soak_turns(options); turn++)
        TRY(run_series(context, SERIES_SOAK, &finished, error));
    acceptance->soak_finished = finished;
    return finished && options->burn_seconds > 0 ? run_burn(context, error) : MUSTER_OK;
}

/* A launcher may give each process its own GPUs, and hide the others from NVML. */
static muster_status start_watch(struct step_context *context, muster_error *error)
{
    int processes = 0;
    TRY(count_local_processes(context->acceptance, context->group, &processes, error));
    const struct counter_watch_options options = {
        .reads_network = processes > 0,
        .reads_all_gpus = !context->acceptance->options.on_cpu &&
                          (processes > 0 || parse_environment("CUDA_VISIBLE_DEVICES")),
        .forks = true};
    const muster_status status = process_group_agree(
        context->group, counter_watch_start(&context->watch, &options, error), error);
    if (status != MUSTER_OK)
        (void)counter_watch_finish(context->watch, NULL, NULL);
    return status;
}

static muster_status measure(struct step_context *context, muster_error *error)
{
    struct acceptance *acceptance = context->acceptance;
    struct process_group *group = context->group;

    /* The links' speed sets the last size. Until it is known, the smallest last size counts. */
    TRY(check_baseline(context, steps_last_size(&acceptance->options, 1), error));
    TRY(run_links(context, BEFORE_LOAD, error));
    context->last_size = steps_choose_last_size(acceptance);
    TRY(process_group_broadcast(group, &context->last_size, sizeof context->last_size, error));
    TRY(check_baseline(context, context->last_size, error));
    TRY(run_load(context, error));
    print_step(context, "doctor", ", after the load");
    counter_watch_mark(context->watch, "the doctor's checks", false);
    TRY(examine_hosts(acceptance, group, context->programs->self, AFTER_LOAD, error));
    TRY(run_links(context, AFTER_LOAD, error));

    /*
     * The figures grow with the square of the hosts. Healthy links would only repeat them, and two
     * sets of a large cluster would make a file that report refuses.
     */
    enum { MAX_FIGURES_TWICE = 200000 };
    if (json_field_count(acceptance->links[AFTER_LOAD], "findings") == 0 ||
        json_field_count(acceptance->links[AFTER_LOAD], "links") > MAX_FIGURES_TWICE)
        json_array_clear(json_object_get(acceptance->links[AFTER_LOAD], "links"));
    return MUSTER_OK;
}

static muster_status run_steps(struct step_context context, muster_error *error)
{
    struct acceptance *acceptance = context.acceptance;
    struct process_group *group = context.group;
    print_step(&context, "doctor", "");
    TRY(examine_hosts(acceptance, group, context.programs->self, BEFORE_LOAD, error));
    context.gpus = choose_gpus(&context);
    acceptance->ranks = context.gpus * group->launch.processes;
    if (context.gpus == 0) {
        error_format(&acceptance->stop_reason, "a host has no GPU to use");
        return MUSTER_OK;
    }
    TRY(start_watch(&context, error));
    muster_status status = measure(&context, error);

    /* Once the time has run out, there is none for a last reading. */
    const bool is_late = status != MUSTER_OK && child_job_is_out_of_time();
    if (is_late)
        (void)counter_watch_report(context.watch, &acceptance->counters, NULL);
    const muster_status watched = counter_watch_finish(
        context.watch, is_late ? NULL : &acceptance->counters, status == MUSTER_OK ? error : NULL);
    status = status == MUSTER_OK ? watched : status;
    if (status == MUSTER_OK)
        status = counter_report_gather(&acceptance->counters, group, error);
    acceptance_mark_used_parts(acceptance);
    return status;
}

muster_status steps_run(struct acceptance *acceptance, struct process_group *group,
                        const struct step_programs *programs, muster_error *error)
{
    muster_error step;
    const muster_status status = run_steps(
        (struct step_context){acceptance, group, programs, .began = clock_now(), .step = &step},
        error);
    if (status != MUSTER_OK && status != MUSTER_INVALID && child_job_is_out_of_time())
        *error = phrase("%s (in the step %s)", error->text, step.text);
    return status;
}
