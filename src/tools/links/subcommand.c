/* `muster links`: a thread for each rank, under a watchdog that reports any failure. */
#include <stdio.h>
#include <unistd.h>

#include "common/error.h"
#include "common/threads.h"
#include "counters/counter_json.h"
#include "counters/watch.h"
#include "tools/command.h"
#include "tools/evidence/evidence.h"
#include "tools/evidence/inventory.h"
#include "tools/judge/links/link_counters.h"
#include "tools/judge/links/link_judgement.h"
#include "tools/judge/thresholds/link_thresholds.h"
#include "tools/links/print.h"
#include "tools/links/rounds.h"

enum {
    FLAG_QUICK = LINKS_JOB_FLAG_COUNT,
    FLAG_TOLERANCE,
    FLAG_NIC_SPEED,
    FLAG_RAW,
    FLAG_NO_RAILS,
    FLAG_PAIRS,
    FLAG_ONCE
};

static const struct command_flag flags[] = {
    LINKS_JOB_FLAGS,
    [FLAG_QUICK] = {"quick", NULL, "shorter transfers", 0},
    [FLAG_TOLERANCE] = {"tolerance", "PERCENT",
                        "how much slower a link may be; 10, or 15 for PCIe and TCP", 0},
    [FLAG_NIC_SPEED] = {"nic-gbps", "GBIT", "the expected Gb/s of each rail; an RDMA port's own",
                        0},
    [FLAG_RAW] = {"raw", NULL, "only plain copies and connections, and not the engine", 0},
    [FLAG_NO_RAILS] = {"no-rails", NULL, "leaves out the network between hosts", 0},
    [FLAG_PAIRS] = {"pairs", "A:B,C:D", "only the rails between those hosts, all pairs at once", 0},
    [FLAG_ONCE] = {"once", NULL, "longer transfers, and no link is measured again alone", 0},
};

struct rank_thread {
    struct rank_state state;
    struct shared_results *shared;
    pthread_t thread;
};

struct links_command_ctx {
    struct watchdog watchdog;
    const struct command_line *line;
    struct links_job job;
    struct shared_results shared;
    struct rank_thread *threads;
    json_t *inventory;              /* in process 0 */
    struct counter_watch *watch;    /* set under the lock of the shared results */
    struct counter_report counters; /* likewise */
    uint64_t started_ns;
    int output; /* the standard output, while logs and libraries get the standard error for it */
    bool printed;
};

/* Call it with the lock of the shared results held. */
static enum exit_status print_results(struct links_command_ctx *ctx)
{
    const struct command_line *line = ctx->line;
    struct link_graph *graph = ctx->shared.graph;
    const double seconds = (double)(clock_now() - ctx->started_ns) / NS_PER_S;
    struct link_judgement judgement = {0};
    muster_error error;
    ctx->printed = true;
    dup2(ctx->output, STDOUT_FILENO);
    muster_status status =
        ctx->shared.has_usual ? MUSTER_OK : link_thresholds_set_usual(graph, &error);
    if (status == MUSTER_OK)
        status = link_judgement_make(&judgement, graph, &error);
    if (status == MUSTER_OK)
        status = link_counters_judge(&judgement, graph, &ctx->counters, &error);
    enum exit_status verdict = verdict_exit_status(judgement.verdict);
    if (status == MUSTER_OK && line->json)
        verdict = command_print_json(
            line,
            evidence_add_to_links(json_with(print_links_json(graph, &judgement.findings, seconds),
                                            "counters", counter_report_json(&ctx->counters)),
                                  &(struct reproduce_job){ctx->inventory, line}),
            verdict);
    else if (status == MUSTER_OK)
        status = print_links_text(graph, ctx->inventory, &judgement.findings, seconds, &error);
    link_judgement_free(&judgement);
    fflush(stdout);
    return status == MUSTER_OK ? verdict : command_fail(line, status, &error);
}

/* The links' results name a host by NCCL_HOSTID, if that is set. */
static muster_status read_own_counters(const struct links_command_ctx *ctx,
                                       struct counter_report *counters, muster_error *error)
{
    const char *host = ctx->job.rank_infos[ctx->job.first].host;
    TRY(counter_watch_report(ctx->watch, counters, error));
    for (int i = 0; i < counters->rise_count; i++)
        snprintf(counters->rises[i].host, HOST_NAME_SIZE, "%.64s", host);
    for (int i = 0; i < counters->gap_count; i++)
        snprintf(counters->gaps[i].host, HOST_NAME_SIZE, "%.64s", host);
    return MUSTER_OK;
}

static int report(void *context, muster_status status, const char *text, const char *activity)
{
    struct links_command_ctx *ctx = context;
    const struct launch *launch = &ctx->job.group.launch;
    struct link_finding finding =
        link_graph_setup_finding(PROBLEM_UNMEASURED, BLAME_LINK, phrase("the remaining links"));
    pthread_mutex_lock(&ctx->shared.lock);
    struct link_graph *graph = ctx->printed ? NULL : ctx->shared.graph;
    error_format(&finding.text, "the run ended early, while %s: %s", activity, text);
    fprintf(stderr, "muster links: %s\n", graph || launch->process ? finding.text.text : text);
    if (graph && !counter_report_has_readings(&ctx->counters))
        (void)read_own_counters(ctx, &ctx->counters, NULL);
    if (graph && link_findings_append(&graph->setup_findings, &finding, NULL) == MUSTER_OK)
        (void)print_results(ctx);
    return exit_status_of_failure(status);
}

static void interrupt(void *context, muster_status status, const char *text)
{
    process_group_fail(&((struct links_command_ctx *)context)->job.group, status, text);
}

static void *run_rank(void *argument)
{
    struct rank_thread *thread = argument;
    struct rank_state *state = &thread->state;
    muster_error error;
    muster_status status = rank_state_open(state, &error);
    if (status == MUSTER_OK)
        status = rounds_run(state, thread->shared, &error);
    if (status == MUSTER_OK)
        rank_state_close(state);
    else
        watchdog_fail(state->job->watchdog, status, error.text);
    return NULL;
}

static muster_status run_ranks(struct links_command_ctx *ctx, muster_error *error)
{
    const struct links_job *job = &ctx->job;
    const size_t count = (size_t)job->options.gpus;
    struct rank_thread *threads = ctx->threads = calloc(count, sizeof *threads);
    if (!threads)
        return FAIL(error, MUSTER_NO_MEMORY, "out of host memory");
    for (size_t i = 0; i < count; i++) {
        threads[i].state.job = job;
        threads[i].state.rank = job->first + (int)i;
        threads[i].shared = &ctx->shared;
        TRY(thread_start(&threads[i].thread, run_rank, &threads[i], error));
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i].thread, NULL);
    return watchdog_failed(job->watchdog) ? FAIL(error, MUSTER_ABORTED, "aborted") : MUSTER_OK;
}

/* Only Xids are read while the ranks run, since a reading could disturb a latency. */
static muster_status run_ranks_with_counters(struct links_command_ctx *ctx, muster_error *error)
{
    struct links_job *job = &ctx->job;
    struct counter_watch *watch = NULL;
    struct counter_report counters = {0};
    TRY(counter_watch_start_job(&watch, &job->group, job->rank_infos + job->first,
                                (int)job->options.gpus, job->options.timeout_seconds, error));
    pthread_mutex_lock(&ctx->shared.lock);
    ctx->watch = watch;
    pthread_mutex_unlock(&ctx->shared.lock);
    counter_watch_mark(watch, "the test of the links", false);
    TRY(run_ranks(ctx, error));
    counter_watch_mark(watch, "the end", false);
    muster_status status = read_own_counters(ctx, &counters, error);
    if (status == MUSTER_OK)
        status = counter_report_gather(&counters, &job->group, error);
    pthread_mutex_lock(&ctx->shared.lock);
    counter_report_free(&ctx->counters);
    ctx->counters = counters;
    pthread_mutex_unlock(&ctx->shared.lock);
    return status;
}

/* Before the ranks start, since a rank's failure could reach another as the loss of a peer. */
static muster_status check_pairs(const struct links_job *job, muster_error *error)
{
    struct link_graph graph = {0};
    muster_status status = link_graph_open(&graph, job->rank_infos, job->hosts, job->ranks, error);
    if (status == MUSTER_OK)
        status = link_graph_set_pairs(&graph, job->pairs, error);
    link_graph_free(&graph);
    return status;
}

static muster_status measure_and_print(struct links_command_ctx *ctx, muster_error *error)
{
    struct links_job *job = &ctx->job;
    TRY(links_job_join(job, error));
    if (job->ranks == 1 && job->device == &device_host)
        return FAIL(error, MUSTER_INVALID, "one rank in host memory has no link; give -g 2");
    if (job->pairs)
        TRY(process_group_agree(&job->group, check_pairs(job, error), error));
    TRY(inventory_gather(&job->group, ctx->line, job->device != &device_host, &ctx->inventory,
                         error));
    TRY(run_ranks_with_counters(ctx, error));
    enum exit_status verdict = EXIT_PASSED;
    pthread_mutex_lock(&ctx->shared.lock);
    if (ctx->shared.graph)
        verdict = print_results(ctx);
    pthread_mutex_unlock(&ctx->shared.lock);

    /* Only now, since mpirun kills process 0 when another exits with a failure. */
    TRY(process_group_broadcast(&job->group, &verdict, sizeof verdict, error));
    ctx->watchdog.exit_status = (int)verdict;
    return MUSTER_OK;
}

static void work(void *context)
{
    struct links_command_ctx *ctx = context;
    muster_error error;
    links_job_end(&ctx->job, measure_and_print(ctx, &error), &error);
}

static muster_status read_options(const struct command_line *line, struct links_job *job,
                                  muster_error *error)
{
    TRY(links_job_read_options(job, line, error));
    job->quick = line->values[FLAG_QUICK] != NULL;
    job->skips_rails = line->values[FLAG_NO_RAILS] != NULL;
    job->pairs = line->values[FLAG_PAIRS];
    job->measures_once = line->values[FLAG_ONCE] != NULL;
    if (job->pairs && job->skips_rails)
        return FAIL(error, MUSTER_INVALID, "--pairs with --no-rails leaves nothing to measure");
    job->limits.raw_only = line->values[FLAG_RAW] != NULL;
    return link_limits_read(&job->limits, line->values[FLAG_TOLERANCE],
                            line->values[FLAG_NIC_SPEED], error);
}

static enum exit_status run(const struct command_line *line)
{
    struct links_command_ctx ctx = {
        .watchdog = {.work = work, .report = report, .interrupt = interrupt, .context = &ctx},
        .line = line,
        .job = {.group.program = "muster links", .watchdog = &ctx.watchdog},
        .shared = {.lock = PTHREAD_MUTEX_INITIALIZER},
        .started_ns = clock_now(),
    };
    muster_error error;
    muster_status status = read_options(line, &ctx.job, &error);
    if (status == MUSTER_OK)
        status = command_set_output_aside(&ctx.output, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);

    const enum exit_status verdict = watchdog_run(&ctx.watchdog);
    for (int i = 0; ctx.threads && i < ctx.job.options.gpus; i++)
        link_graph_free(&ctx.threads[i].state.graph);
    free(ctx.threads);
    (void)counter_watch_finish(ctx.watch, NULL, NULL);
    counter_report_free(&ctx.counters);
    json_decref(ctx.inventory);
    links_job_free(&ctx.job);
    close(ctx.output);
    return verdict;
}

const struct subcommand links_command = {
    .name = "links",
    .summary = "Measures every link, and names the GPU, NIC or host behind a bad one",
    .details =
        "It takes every pair of a host's GPUs, each GPU with host memory, every rail between\n"
        "hosts, and NVLink between hosts: one way and both ways, with checked data, by plain\n"
        "copies or one plain connection (raw) and through the engine. Run it alone, or under\n"
        "mpirun, srun or torchrun with a process for each GPU or for each host.\n\n"
        "Exit status: 0 no finding; 1 a bad link; 2 bad usage; 3 could not\n"
        "measure everything.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
