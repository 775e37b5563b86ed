/* `muster analyze`: the diagnosis, the stragglers, the summary and the timeline of a job. */
#include "common/error.h"
#include "common/parse.h"
#include "tools/analyze/analyzer.h"
#include "tools/analyze/metrics.h"

enum {
    FLAG_JOB,
    FLAG_STALL,
    FLAG_TRACE,
    FLAG_REFERENCES,
    FLAG_PROMETHEUS,
    FLAG_WATCH,
    FLAG_START_TIMEOUT,
    FLAG_KEEP_WATCHING,
    FLAG_GATHER,
    FLAG_ALONE
};

static const struct command_flag flags[] = {
    [FLAG_JOB] = {"job", "ID", "the job whose id begins so; the newest", 0},
    [FLAG_STALL] = {"stall", "SECONDS",
                    "a longer wait is a stall; 10, but 2 for one look at the engine", 0},
    [FLAG_TRACE] = {"trace", "FILE", "also write a timeline, as JSON for Perfetto", 0},
    [FLAG_REFERENCES] = {"references", "FILE",
                         "your own figures for the summary, as for muster check", 0},
    [FLAG_PROMETHEUS] = {"prometheus", "FILE",
                         "also write metrics, for node_exporter's textfile collector", 0},
    [FLAG_WATCH] = {"watch", NULL, "wait until a job stalls, fails or ends", 0},
    [FLAG_START_TIMEOUT] = {"start-timeout", "SECONDS",
                            "how long --watch waits for a job to start; 600", 0},
    [FLAG_KEEP_WATCHING] = {"keep-watching", NULL,
                            "as --watch, but go on after each report, for ever", 0},
    [FLAG_GATHER] = {"gather", NULL,
                     "join the other hosts under any launcher, not only srun or mpirun", 0},
    [FLAG_ALONE] = {"alone", NULL, "join no other hosts, even under srun or mpirun", 0},
};

/* Leaves `*ns` as it is without the flag. */
static muster_status read_seconds(const struct command_line *line, int flag, uint64_t *ns,
                                  muster_error *error)
{
    double seconds = 0;
    if (!line->values[flag])
        return MUSTER_OK;
    TRY(parse_number(phrase("--%s", flags[flag].name).text, line->values[flag], 0.1, 1e7, &seconds,
                     error));
    *ns = (uint64_t)(seconds * NS_PER_S);
    return MUSTER_OK;
}

static muster_status read_options(struct analyzer *analyzer, muster_error *error)
{
    const char *const *values = analyzer->line->values;
    const bool watches = values[FLAG_WATCH] || values[FLAG_KEEP_WATCHING];
    analyzer->job = values[FLAG_JOB];
    analyzer->trace = values[FLAG_TRACE];
    analyzer->prometheus = values[FLAG_PROMETHEUS];
    analyzer->keeps_watching = values[FLAG_KEEP_WATCHING];
    analyzer->stall_ns = watches ? LONG_STALL_NS : 0;
    analyzer->start_timeout_ns = 600 * NS_PER_S;
    analyzer->collector.is_watching = watches;
    if (watches && analyzer->job)
        return FAIL(error, MUSTER_INVALID,
                    "--watch follows all jobs that run, so it takes no --job; give each job its "
                    "own MUSTER_RECORD_DIR");
    if (values[FLAG_START_TIMEOUT] && (!watches || analyzer->keeps_watching))
        return FAIL(error, MUSTER_INVALID,
                    "--start-timeout is only for --watch, and not for --keep-watching");
    if (values[FLAG_GATHER] && values[FLAG_ALONE])
        return FAIL(error, MUSTER_INVALID, "--gather and --alone contradict each other");
    TRY(read_seconds(analyzer->line, FLAG_STALL, &analyzer->stall_ns, error));
    TRY(read_seconds(analyzer->line, FLAG_START_TIMEOUT, &analyzer->start_timeout_ns, error));
    return values[FLAG_REFERENCES]
               ? user_references_read(&analyzer->references, values[FLAG_REFERENCES], error)
               : MUSTER_OK;
}

/*
 * A shell in a training job's container has the variables of torchrun, and must not wait for other
 * processes. So only srun and mpirun start a host group by themselves.
 */
static muster_status find_launcher(const struct command_line *line, struct launch *launch,
                                   muster_error *error)
{
    const bool is_forced = line->values[FLAG_GATHER];
    muster_error reason;
    const muster_status status = launcher_detect(launch, &reason);
    if (status != MUSTER_OK || line->values[FLAG_ALONE] || !(is_forced || launch->merges_output))
        *launch = (struct launch){.processes = 1};
    return is_forced && status != MUSTER_OK ? FAIL(error, status, "%s", reason.text) : MUSTER_OK;
}

/* The metrics of an earlier run must not pass for those of a run that has failed. */
static void clear_metrics(const struct command_line *line)
{
    if (line->values[FLAG_PROMETHEUS])
        (void)metrics_write(line->values[FLAG_PROMETHEUS], NULL, 0, &(muster_error){""});
}

static enum exit_status run(const struct command_line *line)
{
    struct analyzer analyzer = {line, .started_ns = clock_now()};
    struct process_group processes = {.program = "muster analyze"};
    struct collector *collector = &analyzer.collector;
    struct local_settings settings = {0};
    muster_error error;
    collector_open(collector);
    muster_status status = find_launcher(line, &processes.launch, &error);
    if (status == MUSTER_OK)
        status = read_options(&analyzer, &error);
    if (status == MUSTER_OK && !*line->operands)
        status = local_settings_read(&settings, &error);
    char *usual[2] = {(char *)record_folder(&settings), NULL};
    const bool has_group = processes.launch.processes > 1;
    collector->source =
        (struct record_source){*line->operands ? line->operands : usual, !*line->operands,
                               .may_be_absent = has_group || collector->is_watching};
    if (has_group) {
        host_group_join(&collector->group, &processes, status, &error);
        status = MUSTER_OK;
    }
    const bool join_has_failed = collector->group.has_ended;
    enum exit_status verdict = EXIT_PASSED;
    if (status == MUSTER_OK)
        status = (collector->is_watching ? analyzer_watch : analyzer_run_once)(&analyzer, &verdict,
                                                                               &error);
    if (status != MUSTER_OK)
        verdict = command_fail(line, status, &error);
    if (status != MUSTER_OK || join_has_failed)
        clear_metrics(line);
    user_references_free(&analyzer.references);
    return collector_close(collector, verdict);
}

const struct subcommand analyze_command = {
    .name = "analyze",
    .operand = "[DIR]...",
    .takes_many_operands = true,
    .summary = "Names the rank or link that stalls or slows a job, from its flight records",
    .details =
        "The job may be running or dead, on Muster's engine or on NCCL with the profiler plug-in.\n"
        "Each DIR is searched with all below it, and may be one record; the default is\n"
        "MUSTER_RECORD_DIR, or " RECORD_DEFAULT_FOLDER
        ". Started on each host, it gathers the records itself:\n\n"
        "  srun --overlap --jobid JOB --ntasks-per-node 1 muster analyze --watch\n\n"
        "Exit status: 0 nothing found; 1 a stall, a failure or a straggler; 2 bad usage, or no\n"
        "records; 3 cannot tell, because the missing records could hide a stall; or could\n"
        "not finish.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
    .on_refusal = clear_metrics,
};
