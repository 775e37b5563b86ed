/* One process of a benchmark, from its arguments to its exit status. */
#include "perf/run/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/host.h"
#include "common/parse.h"
#include "common/settings/conf_file.h"
#include "common/sizes.h"
#include "common/threads.h"
#include "perf/annotations/stragglers.h"
#include "perf/cli/help.h"
#include "perf/run/on_failure.h"
#include "perf/run/rank_thread.h"
#include "perf/run/startup.h"

/* The least time that start-up gets, whatever -T says: CUDA alone can need half a minute. */
enum { STARTUP_SECONDS = 60 };

/* The first rank stays on this thread, because MPI may be called only where it was started. */
static void run_ranks(struct job *job)
{
    for (int local = 1; local < job->local_ranks; local++) {
        struct rank *rank = &job->locals[local];
        const muster_status status =
            thread_start_with_signals(&rank->thread, rank_thread_main, rank, &job->error);
        if (status != MUSTER_OK) {
            watchdog_fail(&job->watchdog, status, job->error.text);
            return;
        }
    }
    rank_thread_main(&job->locals[0]);
    for (int local = 1; local < job->local_ranks; local++)
        pthread_join(job->locals[local].thread, NULL);
    if (!watchdog_failed(&job->watchdog))
        job->watchdog.exit_status =
            summary_passes(&job->locals[0].summary) ? EXIT_PASSED : EXIT_TEST_FAILED;
}

static void work(void *context)
{
    struct job *job = context;
    if (startup_run(job))
        run_ranks(job);
    if (!watchdog_failed(&job->watchdog))
        launcher_finish(&job->processes.launch);
}

static muster_status prepare_process(muster_error *error)
{
    /* A reader that has gone must give a message, not a silent death. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    /* The limit binds only this thread, which must be able to report any failure. */
    enum { MIN_STACK_KIB = 128 };
    struct rlimit stack;
    if (getrlimit(RLIMIT_STACK, &stack) == 0 && stack.rlim_cur < MIN_STACK_KIB * KIB)
        return FAIL(error, MUSTER_SYSTEM, "`ulimit -s` is %d, and must be at least %d",
                    (int)(stack.rlim_cur / KIB), MIN_STACK_KIB);

    /* A socket would otherwise take the number of a closed stream, and get its text. */
    if (fcntl(STDOUT_FILENO, F_GETFD) < 0)
        return FAIL(error, MUSTER_SYSTEM, "cannot write to the standard output: it is closed");
    while (fcntl(STDERR_FILENO, F_GETFD) < 0)
        if (open("/dev/null", O_RDWR) < 0)
            return FAIL_ERRNO(error, "cannot open /dev/null");
    return host_prepare(error);
}

/* The variable is no setting of the run, so it is neither recorded nor called unused. */
static int take_cause_descriptor(void)
{
    const char *text = parse_environment(CAUSE_VARIABLE);
    int64_t descriptor = -1;
    if (text)
        (void)parse_integer(CAUSE_VARIABLE, text, STDERR_FILENO + 1, INT32_MAX, &descriptor, NULL);
    unsetenv(CAUSE_VARIABLE);
    return fcntl((int)descriptor, F_SETFD, FD_CLOEXEC) == 0 ? (int)descriptor : -1;
}

static int print_error(const struct job *job, muster_status status)
{
    text_output_error(job->program, "%s", job->error.text);
    return exit_status_of_failure(status);
}

static int run_job(struct job *job)
{
    const double timeout = job->local_status == MUSTER_OK ? job->options.timeout_seconds : 0;
    job->watchdog.timeout_ns = size_max((uint64_t)timeout, STARTUP_SECONDS) * NS_PER_S;
    job->watchdog.has_launcher = job->processes.launch.merges_output;
    job->watchdog.work = work;
    job->watchdog.poll_failure = on_failure_poll;
    job->watchdog.report = on_failure_report;
    job->watchdog.interrupt = on_failure_interrupt;
    job->watchdog.context = job;
    job->output.text = (struct text_output){.program = job->program, .descriptor = STDOUT_FILENO};
    const int exit_status = watchdog_run(&job->watchdog);
    results_file_close(job->output.results);
    chrome_trace_close(job->output.trace);
    stragglers_close(job);
    group_results_close(&job->group_results);
    (void)counter_watch_finish(job->counters, NULL, NULL);
    free(job->library.state);
    free(job->benchmark_state);
    free(job->group_members);
    free(job->local_infos);
    free(job->rank_infos);
    free(job->rank_places);
    free(job->locals);
    return exit_status;
}

int harness_main(const struct invocation *invocation)
{
    /* It is too large for a stack whose limit has not been checked yet. */
    static struct job job = {.handles_lock = PTHREAD_MUTEX_INITIALIZER,
                             .session_lock = PTHREAD_MUTEX_INITIALIZER};
    job.benchmark = invocation->benchmark;
    job.invocation = invocation;
    job.on_failure.cause_descriptor = take_cause_descriptor();
    snprintf(job.program, sizeof job.program, "%s_perf", job.benchmark->name);
    muster_error bad_file;
    const muster_status loaded = conf_files_load("", &job.from_files, &bad_file);
    muster_status status = prepare_process(&job.error);
    if (status == MUSTER_OK)
        status = launcher_detect(&job.processes.launch, &job.error);
    if (status != MUSTER_OK)
        return print_error(&job, status);

    job.local_status =
        (job.benchmark == &benchmark_comm_ops ? options_parse_comm_ops : options_parse)(
            &job.options, invocation->argc, invocation->argv, &job.error);
    if (job.local_status == MUSTER_OK && (job.options.help || job.options.version)) {
        status = job.processes.launch.process == 0 ? help_print(&job, &job.error) : MUSTER_OK;
        return status == MUSTER_OK ? EXIT_PASSED : print_error(&job, status);
    }
    if (job.local_status == MUSTER_OK && loaded != MUSTER_OK)
        job.local_status = FAIL(&job.error, loaded, "%s", bad_file.text);
    if (job.local_status == MUSTER_OK)
        job.local_status = startup_validate(&job, &job.error);
    return run_job(&job);
}
