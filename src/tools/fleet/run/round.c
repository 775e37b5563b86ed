/*
 * Each job is a child process, srun or mpirun, which ends the job's processes when it is told to
 * end. It is also told so if this process is killed.
 */
#include "tools/fleet/run/round.h"

#include <ctype.h>
#include <signal.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/folders.h"
#include "common/format.h"
#include "launch/child_job.h"
#include "tools/evidence/shell_line.h"
#include "tools/fleet/run/job_command.h"
#include "tools/fleet/run/job_result.h"
#include "tools/fleet/run/run_folder.h"
#include "tools/fleet/run/slurm_queries.h"

#define TICK_NS (50 * NS_PER_MS)
#define PROGRESS_NS (15 * NS_PER_S)
#define STOP_NS (5 * NS_PER_S)

struct running_job {
    const struct fleet_job *job;
    struct child child;
    bool has_started, is_stopping;
    uint64_t deadline;
    struct job_outcome outcome; /* while it is stopping */
};

struct round {
    struct fleet_run *run;
    struct running_job *running;
    int running_count, ended;
    uint64_t printed_at;
};

void round_print(const struct fleet_run *run, const char *format, ...)
{
    muster_error line;
    FORMAT_INTO(line.text, format);
    for (char *letter = line.text; *letter; letter++)
        *letter = iscntrl((unsigned char)*letter) ? ' ' : *letter;
    fprintf(stderr, "muster fleet run: %4.0f s: %s\n",
            (double)(clock_now() - run->began) / NS_PER_S, line.text);
}

static uint64_t deadline_after(double seconds)
{
    return clock_now() + (uint64_t)(seconds * (double)NS_PER_S);
}

/* ---- The log of a job: its command, and the end of its standard error */

static muster_status write_log(const struct fleet_run *run, const struct fleet_job *job,
                               const char *mode, const char *text, muster_error *error)
{
    struct run_path path = run_folder_job_path(run, job, "log");
    folders_make_parents(path.text, 0777);
    FILE *stream = fopen(path.text, mode);
    if (stream)
        fprintf(stream, "%s\n", text);
    return stream && fclose(stream) == 0 ? MUSTER_OK
                                         : FAIL_ERRNO(error, "cannot write '%.300s'", path.text);
}

static bool is_own_line(const char *line)
{
    return text_begins_with(line, "muster ") || text_begins_with(line, "all_reduce_perf");
}

/* srun marks its errors, and also reports a task's status as one. mpirun prints lines of dashes. */
static bool may_be_error(const char *line)
{
    if (text_begins_with(line, "srun: "))
        return text_begins_with(line, "srun: error") && !strstr(line, "Exited with exit code");
    return line[strspn(line, "- ")] != '\0';
}

/* Muster's last line, or else the first error, since later errors only follow from that. */
static muster_error line_that_explains(const struct child *child)
{
    muster_error chosen = {""};
    for (const char *rest = child->stderr_tail; *rest; rest += *rest == '\n') {
        const muster_error line = phrase("%.*s", (int)strcspn(rest, "\n"), rest);
        if (is_own_line(line.text) || (!*chosen.text && may_be_error(line.text)))
            chosen = line;
        rest += strcspn(rest, "\n");
    }
    return chosen;
}

/* ---- One job */

static muster_status save(struct round *round, const struct fleet_job *job,
                          const struct job_outcome *outcome, const json_t *document,
                          muster_error *error)
{
    const struct fleet_run *run = round->run;
    round->ended++;
    if (outcome->end != END_DONE)
        round_print(run, "%s%s gave no result: %s", run->options.hosts.names[job->hosts[0]],
                    job->host_count > 1 ? phrase(" and %d more", job->host_count - 1).text : "",
                    outcome->reason.text);
    return run_folder_save_job(run, job, outcome, job->kind == JOB_ALONE ? document : NULL, error);
}

static muster_status start_child(struct running_job *running, const struct fleet_run *run,
                                 const json_t *words, muster_error *error)
{
    const char **arguments = (const char **)calloc(json_array_size(words) + 1, sizeof *arguments);
    struct shell_line line = {0};
    for (size_t i = 0; arguments && i < json_array_size(words); i++) {
        arguments[i] = json_string_value(json_array_get(words, i));
        shell_line_add_word(&line, arguments[i]);
    }
    struct env_changes variables[JOB_ENV_LISTS];
    job_command_variables(run, variables);
    muster_status status = line.text ? write_log(run, running->job, "we", line.text, error)
                                     : FAIL_MEMORY(error, "cannot make a job's command");
    if (status == MUSTER_OK)
        status = child_start(&running->child, (char *const *)arguments,
                             run_folder_job_path(run, running->job, "out").text, variables,
                             JOB_ENV_LISTS, error);
    free(line.text);
    free((void *)arguments);
    return status;
}

/* The old output is removed first, because a job of a killed run may still be writing to it. */
static muster_status start(struct round *round, const struct fleet_job *job, muster_error *error)
{
    const struct fleet_run *run = round->run;
    struct running_job *running = &round->running[round->running_count];
    *running =
        (struct running_job){.job = job, .deadline = deadline_after(run->options.start_seconds)};
    run_folder_forget_job(run, job);
    if (run->options.uses_slurm && slurm_refuses(run, job, &running->outcome)) {
        TRY(write_log(run, job, "we", running->outcome.reason.text, error));
        return save(round, job, &running->outcome, NULL, error);
    }
    json_t *words = job_command_words(run, job);
    const muster_status status = start_child(running, run, words, error);
    json_decref(words);
    round->running_count += status == MUSTER_OK;
    return status;
}

static double limit_of(const struct fleet_run *run, const struct running_job *running)
{
    return running->has_started && running->job->kind != JOB_PROBE ? run->options.job_seconds
                                                                   : run->options.start_seconds;
}

/* Why a job has no result. The shell's statuses 126 and 127 say that the program is missing. */
static struct job_outcome explain(const struct fleet_run *run, const struct running_job *running,
                                  const char *remark)
{
    const struct child *child = &running->child;
    const bool has_exited = child->pid == 0 && WIFEXITED(child->status);
    struct job_outcome outcome = {.end = running->has_started ? END_UNFINISHED : END_NOT_STARTED,
                                  .status = has_exited ? WEXITSTATUS(child->status) : -1};
    const muster_error line = *remark ? phrase("%s", remark) : line_that_explains(child);
    const muster_error what =
        child->pid > 0         ? phrase("the job had not %s after %g s",
                                running->has_started ? "ended" : "started", limit_of(run, running))
        : !has_exited          ? phrase("the launcher died of signal %d", WTERMSIG(child->status))
        : running->has_started ? phrase("the job ended with status %d", outcome.status)
                               : phrase("the job did not start");
    outcome.reason = *line.text ? phrase("%s (%.400s)", what.text, line.text) : what;
    outcome.is_final = running->has_started && (outcome.status == EXIT_BAD_USAGE ||
                                                outcome.status == 126 || outcome.status == 127);
    if (outcome.is_final || (child->pid == 0 && !has_exited))
        outcome.end = END_NOT_RUN;
    else if (run->options.uses_slurm && !run->options.is_in_allocation)
        slurm_explain(run, running->job, &outcome);
    return outcome;
}

/* A job is not saved if a signal to this process, or the end of the allocation, may have ended it.
 */
static muster_status finish(struct round *round, struct running_job *running, muster_error *error)
{
    const struct fleet_run *run = round->run;
    const struct fleet_job *job = running->job;
    const int exit_status =
        WIFEXITED(running->child.status) ? WEXITSTATUS(running->child.status) : -1;
    muster_error remark = {""};
    json_t *document =
        running->is_stopping
            ? NULL
            : job_result_load(job, run_folder_job_path(run, job, "out").text, &remark);
    if (document)
        running->outcome = (struct job_outcome){.end = END_DONE, .status = exit_status};
    else if (!running->is_stopping)
        running->outcome = explain(run, running, remark.text);
    muster_status status = child_job_check_interruptions(error);
    if (status == MUSTER_OK && run->options.is_in_allocation && (!document || exit_status != 0))
        status = slurm_check_allocation(run, error);
    if (status == MUSTER_OK)
        status = write_log(run, job, "ae", running->child.stderr_tail, error);
    if (status == MUSTER_OK)
        status = save(round, job, &running->outcome, document, error);
    json_decref(document);
    return status;
}

/* True once the job has ended. Slurm is asked about a late job before that is cancelled. */
static bool watch(const struct fleet_run *run, struct running_job *running, uint64_t wait_ns)
{
    struct stat output;
    const bool has_ended = child_wait(&running->child, clock_now() + wait_ns);
    if (!running->has_started && !running->is_stopping &&
        stat(run_folder_job_path(run, running->job, "out").text, &output) == 0 &&
        output.st_size > 0) {
        running->has_started = true;
        running->deadline = deadline_after(limit_of(run, running));
    }
    if (has_ended || clock_now() < running->deadline)
        return has_ended;
    if (running->is_stopping) {
        child_stop(&running->child);
        return true;
    }
    running->outcome = explain(run, running, "");
    running->is_stopping = true;
    running->deadline = clock_now() + STOP_NS;
    kill(running->child.pid, SIGTERM);
    return false;
}

/* ---- All jobs */

static muster_status watch_all(struct round *round, int total, muster_error *error)
{
    const uint64_t wait_ns = size_max(TICK_NS / size_max(round->running_count, 1), NS_PER_MS);
    for (int i = 0; i < round->running_count; i++) {
        if (!watch(round->run, &round->running[i], wait_ns))
            continue;
        TRY(finish(round, &round->running[i], error));
        round->running[i--] = round->running[--round->running_count];
    }
    if (clock_now() - round->printed_at >= PROGRESS_NS) {
        char *const *names = round->run->options.hosts.names;
        const bool is_last = round->running_count == 1 && round->ended + 1 == total;
        round->printed_at = clock_now();
        round_print(round->run, "%d of %d jobs have ended%s%s", round->ended, total,
                    is_last ? "; the last is on " : "",
                    is_last ? names[round->running->job->hosts[0]] : "");
    }
    return child_job_check_interruptions(error);
}

static void stop_all(struct round *round)
{
    for (int i = 0; i < round->running_count; i++)
        if (round->running[i].child.pid > 0)
            kill(round->running[i].child.pid, SIGTERM);

    /* A second signal would make mpirun exit without ending its processes. */
    const uint64_t deadline = clock_now() + STOP_NS;
    for (int i = 0; i < round->running_count; i++) {
        while (!child_wait(&round->running[i].child, deadline) && clock_now() < deadline)
            continue;
        child_stop(&round->running[i].child);
    }
}

static void announce(const struct fleet_run *run, int saved)
{
    static const char *const tests[JOB_KINDS] = {
        [JOB_ALONE] = "each host alone",        [JOB_PROBE] = "which hosts still start a job",
        [JOB_PAIR] = "the rails between pairs", [JOB_LOAD] = "the uplinks under load",
        [JOB_GROUP] = "collectives in groups",  [JOB_WHOLE] = "all_reduce across groups"};
    const struct isolation *isolation = &run->isolation;
    int hosts = 0;
    for (int i = 0; i < isolation->job_count; i++)
        hosts += isolation->jobs[i].host_count;
    round_print(run, "round %d: %s: %d job%s on %d host%s%s", isolation->rounds,
                tests[isolation->jobs->kind], isolation->job_count,
                isolation->job_count == 1 ? "" : "s", hosts, hosts == 1 ? "" : "s",
                saved == isolation->job_count ? ", done earlier"
                : saved                       ? phrase(", %d done earlier", saved).text
                                              : "");
}

static muster_status run_jobs(struct round *round, muster_error *error)
{
    struct fleet_run *run = round->run;
    const struct fleet_job *const jobs = run->isolation.jobs;
    const int total = run->isolation.job_count;
    struct job_outcome outcome;
    for (int i = 0; i < total; i++)
        round->ended += run_folder_load_job(run, &jobs[i], &outcome);
    announce(run, round->ended);
    if (round->ended == total)
        return MUSTER_OK;
    run->has_started_jobs = true;
    TRY(run_folder_save(run, false, error));
    if (run->options.uses_slurm)
        TRY(slurm_read_nodes(run, error));
    for (int next = 0; next < total || round->running_count > 0;) {
        for (; next < total && round->running_count < run->options.max_jobs; next++)
            if (!run_folder_load_job(run, &jobs[next], &outcome))
                TRY(start(round, &jobs[next], error));
        TRY(watch_all(round, total, error));
    }
    return MUSTER_OK;
}

muster_status round_run(struct fleet_run *run, muster_error *error)
{
    struct round round = {.run = run,
                          .running = calloc((size_t)run->options.max_jobs, sizeof *round.running),
                          .printed_at = clock_now()};
    if (!round.running)
        return FAIL_MEMORY(error, "out of host memory");
    const muster_status status = run_jobs(&round, error);
    stop_all(&round);
    free(round.running);
    return status;
}
