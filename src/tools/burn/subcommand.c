/* `muster burn`: a thread for each rank, under a watchdog that reports the results so far. */
#include <sys/stat.h>
#include <unistd.h>

#include "common/exec/layout.h"
#include "common/parse.h"
#include "common/temporary.h"
#include "common/threads.h"
#include "counters/watch.h"
#include "launch/progress_line.h"
#include "tools/burn/cublaslt.h"
#include "tools/burn/print.h"
#include "tools/burn/rounds.h"
#include "tools/evidence/evidence.h"
#include "tools/evidence/inventory.h"

enum { FLAG_SECONDS = LINKS_JOB_FLAG_COUNT, FLAG_MEMORY, FLAG_NO_LINKS, FLAG_OUT };

static const struct command_flag flags[] = {
    LINKS_JOB_FLAGS,
    [FLAG_SECONDS] = {"seconds", "N", "how long the load lasts; 60", 0},
    [FLAG_MEMORY] = {"memory", "SIZE", "the memory that each rank tests; nearly all of a GPU's", 0},
    [FLAG_NO_LINKS] = {"no-links", NULL, "leaves out the all_reduces, and so Muster's engine", 0},
    [FLAG_OUT] = {"out", "FILE", "keeps the JSON of the results so far in this file", 0},
};

enum { DEFAULT_SECONDS = 60, MAX_SECONDS = 10000000 };

#define SAVE_PERIOD_NS (10 * NS_PER_S)
#define LOG_PERIOD_NS (300 * NS_PER_S)

/* After a failure, the other ranks get this long to find out whether their GPUs have failed too. */
#define STOP_GRACE_NS NS_PER_S

struct burn_command_ctx {
    struct watchdog watchdog;
    const struct command_line *line;
    struct burn_job burn;
    struct burn_rank *_Atomic ranks;
    pthread_t threads[ISLAND_MAX_RANKS];
    atomic_int running;
    json_t *inventory; /* in process 0 */
    int output; /* the standard output, while logs and libraries get the standard error for it */

    bool printed; /* the burn's lock guards it */

    pthread_mutex_t file_lock; /* so that an older state never replaces the last one */
    bool saved_last;
};

/* Call it with the burn's lock held. */
static json_t *results_json(const struct burn_command_ctx *ctx,
                            const struct burn_judgement *judgement)
{
    return evidence_add_to_burn(print_burn_json(&ctx->burn.results, judgement),
                                &(struct reproduce_job){ctx->inventory, ctx->line});
}

/* It takes over the members. A kill at any time leaves the old file or the new file. */
static muster_status save(struct burn_command_ctx *ctx, json_t *members, bool is_last,
                          muster_error *error)
{
    const char *path = ctx->line->values[FLAG_OUT];
    json_t *document = command_json(ctx->line, members);
    struct temporary draft;
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&ctx->file_lock);
    if (!ctx->saved_last) {
        FILE *stream = temporary_open_draft(&draft, path);
        const bool written =
            stream && json_dumpf(document, stream, JSON_COMPACT | JSON_REAL_PRECISION(8)) == 0;
        if (!stream || !temporary_close_draft(&draft, stream, written ? path : NULL))
            status = FAIL_FILE(error, "cannot write %s", path);
    }
    ctx->saved_last |= is_last;
    pthread_mutex_unlock(&ctx->file_lock);
    json_decref(document);
    return status;
}

/* Call it with the burn's lock held. */
static muster_status judge(struct burn_command_ctx *ctx, struct burn_judgement *judgement,
                           muster_error *error)
{
    struct burn_results *results = &ctx->burn.results;
    TRY(counter_watch_report(ctx->burn.watch, &results->counters, error));
    TRY(counter_report_add(&results->counters, &ctx->burn.others_counters, error));
    burn_results_mark_used_nics(results);
    return burn_judgement_make(judgement, results, error);
}

static muster_status save_so_far(struct burn_command_ctx *ctx, muster_error *error)
{
    struct burn_judgement judgement = {0};
    if (!ctx->line->values[FLAG_OUT] || !ctx->burn.results.rank_count)
        return MUSTER_OK;
    pthread_mutex_lock(&ctx->burn.lock);
    const muster_status status = judge(ctx, &judgement, error);
    json_t *members = status == MUSTER_OK ? results_json(ctx, &judgement) : NULL;
    pthread_mutex_unlock(&ctx->burn.lock);
    burn_judgement_free(&judgement);
    return status == MUSTER_OK ? save(ctx, members, false, error) : status;
}

/* Call it with the burn's lock held. */
static enum exit_status print_results(struct burn_command_ctx *ctx)
{
    const struct command_line *line = ctx->line;
    const struct burn_results *results = &ctx->burn.results;
    struct burn_judgement judgement = {0};
    muster_error error;
    ctx->printed = true;
    progress_line_stop();
    dup2(ctx->output, STDOUT_FILENO);
    muster_status status = judge(ctx, &judgement, &error);
    enum exit_status verdict = verdict_exit_status(judgement.verdict);
    if (status == MUSTER_OK && line->json)
        verdict = command_print_json(line, results_json(ctx, &judgement), verdict);
    else if (status == MUSTER_OK)
        print_burn_text(results, &judgement);
    fflush(stdout);
    if (status == MUSTER_OK && line->values[FLAG_OUT])
        status = save(ctx, results_json(ctx, &judgement), true, &error);
    burn_judgement_free(&judgement);
    if (status == MUSTER_OK)
        return verdict;
    (void)command_fail(line, status, &error);
    return verdict == EXIT_TEST_FAILED ? verdict : EXIT_UNFINISHED;
}

static int report(void *context, muster_status status, const char *text, const char *activity)
{
    struct burn_command_ctx *ctx = context;
    struct burn_results *results = &ctx->burn.results;
    if (ctx->watchdog.exit_status >= 0)
        return ctx->watchdog.exit_status;
    fprintf(stderr, "muster burn: %s (while %s)\n", text, activity);
    pthread_mutex_lock(&ctx->burn.lock);
    if (!results->rank_count || ctx->printed)
        return exit_status_of_failure(status);
    results->stop = ctx->burn.stop.failed_devices
                        ? ctx->burn.stop
                        : (struct burn_stop){.reason = phrase("%s", text)};
    if (print_results(ctx) == EXIT_TEST_FAILED)
        return EXIT_TEST_FAILED;
    return exit_status_of_failure(status);
}

static void interrupt(void *context, muster_status status, const char *text)
{
    struct burn_command_ctx *ctx = context;
    struct burn_rank *ranks = ctx->ranks;
    process_group_fail(&ctx->burn.job.group, status, text);
    for (int i = 0; ranks && i < ctx->burn.job.options.gpus; i++)
        link_load_abort(&ranks[i].link_load);
}

static void *run_rank(void *argument)
{
    struct burn_rank *rank = argument;
    struct burn_command_ctx *ctx = rank->burn->job.watchdog->context;
    burn_rank_run(rank);
    ctx->running--;
    return NULL;
}

static struct burn_stop own_stop(struct burn_job *burn)
{
    pthread_mutex_lock(&burn->lock);
    const struct burn_stop stop = burn->stop;
    pthread_mutex_unlock(&burn->lock);
    return stop;
}

/* A slow disk holds only this thread. A file that cannot be written does not end a long burn. */
static void save_while_running(struct burn_command_ctx *ctx)
{
    uint64_t saved_at = clock_now(), logged_at = saved_at;
    for (bool has_warned = false; ctx->running > 0 && !*own_stop(&ctx->burn).reason.text;
         clock_sleep(10 * NS_PER_MS)) {
        muster_error note = {""};
        if (clock_now() - saved_at >= SAVE_PERIOD_NS) {
            muster_error error;
            if (save_so_far(ctx, &error) != MUSTER_OK && !has_warned)
                note = error;
            has_warned |= *note.text != '\0';
            saved_at = clock_now();
        } else if (clock_now() - logged_at >= LOG_PERIOD_NS && ctx->burn.job.first == 0) {
            pthread_mutex_lock(&ctx->burn.lock);
            note = phrase("%.0f of %.0f s", ctx->burn.results.seconds, ctx->burn.seconds);
            pthread_mutex_unlock(&ctx->burn.lock);
            logged_at = clock_now();
        }
        if (*note.text) {
            progress_line_pause(STDERR_FILENO);
            fprintf(stderr, "muster burn: %s\n", note.text);
            progress_line_resume(STDERR_FILENO);
        }
    }
}

static muster_status run_ranks(struct burn_command_ctx *ctx, muster_error *error)
{
    const struct links_job *job = &ctx->burn.job;
    const int count = (int)job->options.gpus;
    struct burn_rank *ranks = calloc((size_t)count, sizeof *ranks);
    if (!ranks)
        return FAIL_MEMORY(error, "out of host memory");
    ctx->ranks = ranks;
    ctx->running = count;
    for (int i = 0; i < count; i++) {
        ranks[i].burn = &ctx->burn;
        ranks[i].rank = job->first + i;
        TRY(thread_start(&ctx->threads[i], run_rank, &ranks[i], error));
    }
    save_while_running(ctx);
    for (const uint64_t end = clock_now() + STOP_GRACE_NS; ctx->running > 0 && clock_now() < end;)
        clock_sleep(10 * NS_PER_MS);
    for (int i = 0; i < count && ctx->running == 0; i++)
        pthread_join(ctx->threads[i], NULL);
    return watchdog_failed(job->watchdog) ? FAIL(error, MUSTER_ABORTED, "aborted") : MUSTER_OK;
}

static muster_status open_results(struct burn_command_ctx *ctx, muster_error *error)
{
    const struct links_job *job = &ctx->burn.job;
    const char *path = ctx->line->values[FLAG_OUT];
    struct burn_results *results = &ctx->burn.results;
    struct stat file;
    if (job->first != 0)
        return MUSTER_OK;
    if (path && lstat(path, &file) == 0 && !S_ISREG(file.st_mode))
        return FAIL(error, MUSTER_INVALID, "--out would replace %s, which is not a plain file",
                    path);
    progress_line_start();
    pthread_mutex_lock(&ctx->burn.lock);
    results->fault = parse_environment("MUSTER_FAULT");
    results->seconds_wanted = ctx->burn.seconds;
    results->stop.reason = phrase("it is still running, or it was killed");
    const muster_status status = burn_results_open(results, job->rank_infos, job->ranks, error);
    pthread_mutex_unlock(&ctx->burn.lock);
    return status == MUSTER_OK ? save_so_far(ctx, error) : status;
}

/* Collective. Process 0 gets every process's last counters, and what each knows of a failure. */
static muster_status gather_and_print(struct burn_command_ctx *ctx, enum exit_status *verdict,
                                      muster_error *error)
{
    struct burn_job *burn = &ctx->burn;
    struct process_group *group = &burn->job.group;
    struct counter_report counters = {0};
    struct burn_stop stop = own_stop(burn);
    if (*stop.reason.text && group->prints_errors) {
        progress_line_stop();
        fprintf(stderr, "muster burn: %s\n", stop.reason.text);
    }
    watchdog_set_activity(&ctx->watchdog, "reading the counters");
    counter_watch_mark(burn->watch, "the end", false);
    if (group->launch.process > 0)
        TRY(counter_watch_report(burn->watch, &counters, error));
    TRY(counter_report_gather(&counters, group, error));
    stop = own_stop(burn);
    TRY(process_group_gather(group, &stop, sizeof stop, error));
    for (int process = 1; process < group->launch.processes; process++)
        burn_stop_add(&stop, (const struct burn_stop *)group->gathered + process);

    pthread_mutex_lock(&burn->lock);
    counter_report_free(&burn->others_counters);
    burn->others_counters = counters;
    burn->results.stop = stop;
    *verdict = burn->results.rank_count ? print_results(ctx) : EXIT_PASSED;
    pthread_mutex_unlock(&burn->lock);
    return MUSTER_OK;
}

static muster_status burn_and_print(struct burn_command_ctx *ctx, muster_error *error)
{
    struct links_job *job = &ctx->burn.job;
    struct counter_watch *watch = NULL;
    enum exit_status verdict;
    TRY(links_job_join(job, error));
    TRY(process_group_require_same(
        &job->group, (uint64_t)(ctx->burn.seconds * US_PER_S) << 1 | ctx->burn.skips_links,
        "--seconds or --no-links", error));
    TRY(inventory_gather(&job->group, ctx->line, job->device != &device_host, &ctx->inventory,
                         error));
    TRY(process_group_agree(&job->group, open_results(ctx, error), error));
    TRY(counter_watch_start_job(&watch, &job->group, job->rank_infos + job->first,
                                (int)job->options.gpus, job->options.timeout_seconds, error));
    counter_watch_mark(watch, "the burn", true);
    pthread_mutex_lock(&ctx->burn.lock);
    ctx->burn.watch = watch;
    pthread_mutex_unlock(&ctx->burn.lock);
    TRY(run_ranks(ctx, error));
    TRY(gather_and_print(ctx, &verdict, error));

    /* Only now, since mpirun kills process 0 when another exits with a failure. */
    TRY(process_group_broadcast(&job->group, &verdict, sizeof verdict, error));
    ctx->watchdog.exit_status = (int)verdict;
    return MUSTER_OK;
}

static void work(void *context)
{
    struct burn_command_ctx *ctx = context;
    muster_error error;
    links_job_end(&ctx->burn.job, burn_and_print(ctx, &error), &error);

    /* Ranks may still run, so the watchdog must end the process. */
    const struct burn_stop stop = own_stop(&ctx->burn);
    if (*stop.reason.text)
        watchdog_fail(&ctx->watchdog, MUSTER_ABORTED, stop.reason.text);
}

static muster_status read_options(const struct command_line *line, struct burn_job *burn,
                                  muster_error *error)
{
    const char *seconds = line->values[FLAG_SECONDS], *memory = line->values[FLAG_MEMORY];
    if (seconds)
        TRY(parse_number("--seconds", seconds, 0.01, MAX_SECONDS, &burn->seconds, error));
    if (memory)
        TRY(parse_size("--memory", memory, &burn->memory_bytes, error));
    if (memory && burn->memory_bytes < KIB)
        return parse_invalid("--memory", memory, "at least 1K", error);
    burn->skips_links = line->values[FLAG_NO_LINKS] != NULL;
    cublaslt_clear_environment();
    return links_job_read_options(&burn->job, line, error);
}

static enum exit_status run(const struct command_line *line)
{
    struct burn_command_ctx ctx = {
        .watchdog = {.work = work, .report = report, .interrupt = interrupt, .context = &ctx},
        .line = line,
        .burn = {.job = {.group.program = "muster burn", .watchdog = &ctx.watchdog},
                 .seconds = DEFAULT_SECONDS,
                 .lock = PTHREAD_MUTEX_INITIALIZER},
        .file_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    muster_error error;
    muster_status status = read_options(line, &ctx.burn, &error);
    if (status == MUSTER_OK)
        status = command_set_output_aside(&ctx.output, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);
    const enum exit_status verdict = watchdog_run(&ctx.watchdog);
    (void)counter_watch_finish(ctx.burn.watch, NULL, NULL);
    counter_report_free(&ctx.burn.others_counters);
    free(ctx.ranks);
    json_decref(ctx.inventory);
    burn_results_free(&ctx.burn.results);
    links_job_free(&ctx.burn.job);
    close(ctx.output);
    return verdict;
}

const struct subcommand burn_command = {
    .name = "burn",
    .summary = "Loads every GPU's tensor cores, memory and links, and checks every result",
    .details =
        "It runs GEMMs in every format of the GPU, through cuBLASLt, and patterns over nearly all\n"
        "memory, and all_reduces, first steadily and then in pulses. It names a GPU that gives a\n"
        "wrong bit, is slower than its peers, or overheats. It changes no setting. Run it alone,\n"
        "or under mpirun, srun or torchrun with a process for each GPU or for each host.\n\n"
        "Exit status: 0 PASS; 1 FAIL; 2 bad usage; 3 it did not finish, or could not test\n"
        "everything.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
