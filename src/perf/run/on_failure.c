/* What the watchdog does with a job that fails. */
#include "perf/run/on_failure.h"

#include <limits.h>
#include <string.h>

#include "common/clock.h"
#include "engine/diagnosis/diagnosis.h"
#include "perf/annotations/backend_facts.h"
#include "perf/annotations/failovers.h"
#include "perf/annotations/soak_counters.h"
#include "perf/rank.h"

/* mpirun kills all processes once one has exited, so the process that prints gets this long. */
#define PRINT_GRACE_NS (200 * NS_PER_MS)

static int session_count(const struct job *job)
{
    return job->locals ? job->local_ranks : 0;
}

/* A link may fail while its rank waits in a barrier, whose own path may have failed with it. */
muster_status on_failure_poll(void *context, muster_error *error)
{
    struct job *job = context;
    if (pthread_mutex_trylock(&job->handles_lock) != 0)
        return MUSTER_OK;
    muster_status status = MUSTER_OK;
    for (int local = 0; local < session_count(job) && status == MUSTER_OK; local++)
        if (job->locals[local].session && job->backend->failure)
            status = job->backend->failure(job->locals[local].session, error);
    pthread_mutex_unlock(&job->handles_lock);
    return status;
}

/* What the postmortems of the local ranks have found. These are copies: a session may close. */
struct failure_summary {
    char diagnosis[DIAGNOSIS_TEXT_SIZE];
    struct fact_entry causes[MAX_CAUSES + 1];
    int cause_count;
    char folder[PATH_MAX];
    bool announced;
    bool is_coordinator;
    uint64_t paused_ns;
};

static void add_outcome(struct failure_summary *summary, const struct failure_report *outcome)
{
    summary->paused_ns = size_max(summary->paused_ns, outcome->paused_ns);
    if (!*outcome->diagnosis || summary->is_coordinator)
        return;
    summary->is_coordinator = outcome->is_coordinator;
    snprintf(summary->diagnosis, sizeof summary->diagnosis, "%s", outcome->diagnosis);
    summary->cause_count = outcome->cause_count;
    memcpy(summary->causes, outcome->causes, outcome->cause_count * sizeof *outcome->causes);
    const char *slash = outcome->record ? strrchr(outcome->record, '/') : NULL;
    if (slash)
        snprintf(summary->folder, sizeof summary->folder, "%.*s", (int)(slash - outcome->record),
                 outcome->record);
}

/* True once all postmortems are over. A session may have opened since the last look. */
static bool poll_postmortems(struct job *job, muster_status status, const char *text,
                             struct failure_summary *summary)
{
    if (pthread_mutex_trylock(&job->handles_lock) != 0)
        return false;
    if (!summary->announced && session_count(job) > 0 && job->locals[0].bootstrap)
        bootstrap_fail_async(job->locals[0].bootstrap, status, text);
    summary->announced = true;
    bool over = true;
    for (int local = 0; local < session_count(job); local++) {
        struct session *session = job->locals[local].session;
        struct failure_report outcome;
        if (!session || !job->backend->start_postmortem)
            continue;
        job->backend->start_postmortem(session, status, text);
        if (job->backend->outcome(session, &outcome))
            add_outcome(summary, &outcome);
        else
            over = false;
    }
    pthread_mutex_unlock(&job->handles_lock);
    return over;
}

static void print_diagnosis(const struct job *job, const struct failure_summary *summary,
                            const char *symptom)
{
    text_output_raw_error(summary->diagnosis);
    if (symptom)
        text_output_error(job->program, "the first sign was: %s", symptom);
    if (*summary->folder)
        text_output_error(job->program, "the flight records stay in %s%s, for muster analyze",
                          summary->folder, job->processes.one_host ? "" : " of each host");
}

static void save_diagnosis(struct job *job, char *diagnosis)
{
    for (char *rest = NULL, *line = strtok_r(diagnosis, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest))
        results_file_note(job->output.results, line);
}

/* An unfinished run always has a cause, if only an unknown one. */
static void save_facts(struct job *job, const struct failure_summary *summary, const char *symptom)
{
    struct fact_list found = {0};
    backend_facts_after_failure(job, &found);
    for (int i = 0; i < summary->cause_count; i++)
        fact_list_add_entry(&found, &summary->causes[i]);
    bool explained = false;
    for (int i = 0; i < found.count; i++)
        explained |= found.entries[i].fact.kind == FACT_CAUSE;
    if (!explained) {
        struct run_fact unknown =
            run_fact_make(FACT_CAUSE, CAUSE_UNKNOWN, SOURCE_MUSTER, -1, "%s", symptom);
        unknown.in_doubt = true;
        unknown.fits = 1U << CAUSE_UNKNOWN;
        fact_list_add(&found, unknown);
    }
    results_file_facts(job->output.results, &found);
    fact_list_free(&found);
}

/* Only process 0 has a file, and that process may be the one that has failed. */
static void write_cause_to_parent(const struct job *job, const struct failure_summary *summary)
{
    const struct run_fact *cause = &summary->causes[0].fact;
    if (job->on_failure.cause_descriptor >= 0 && summary->cause_count > 0)
        dprintf(job->on_failure.cause_descriptor, "%s: %s", diagnosis_label(cause->in_doubt),
                cause->text.text);
}

int on_failure_report(void *context, muster_status status, const char *text, const char *activity)
{
    struct job *job = context;
    char symptom[TEXT_LINE_SIZE];
    snprintf(symptom, sizeof symptom, "%s (while %s)", text, activity);
    /* SIGKILL may soon follow a signal. */
    const bool urgent = status == MUSTER_ABORTED;
    if (urgent)
        text_output_error(job->program, "%s", symptom);

    struct failure_summary summary = {0};
    const uint64_t deadline = clock_now() + WATCHDOG_REPORT_SECONDS * NS_PER_S;
    while (!poll_postmortems(job, status, text, &summary) && clock_now() < deadline)
        clock_sleep(2 * NS_PER_MS);

    /* Where a launcher merges the output of all processes, only one process prints. */
    const bool found = *summary.diagnosis;
    const bool prints_errors = summary.is_coordinator || !job->processes.launch.merges_output;
    if (found && prints_errors)
        print_diagnosis(job, &summary, urgent ? NULL : symptom);
    else if (!found && summary.paused_ns)
        text_output_error(job->program, "this process did not run for %s, and then found: %s",
                          format_duration(summary.paused_ns).text, symptom);
    else if (!found && !urgent)
        text_output_error(job->program, "%s", symptom);
    job->on_failure.diagnosed = found;
    write_cause_to_parent(job, &summary);
    save_facts(job, &summary, symptom);
    save_diagnosis(job, summary.diagnosis);
    soak_counters_after_failure(job);
    failovers_after_failure(job, symptom);
    chrome_trace_freeze(job->output.trace);
    if (found && !prints_errors)
        clock_sleep(PRINT_GRACE_NS);
    return found ? EXIT_UNFINISHED : (int)exit_status_of_failure(status);
}

/* The cause goes out before the abort, which other ranks would otherwise take for the cause. */
void on_failure_interrupt(void *context, muster_status status, const char *text)
{
    struct job *job = context;
    process_group_fail(&job->processes, status, text);
    pthread_mutex_lock(&job->handles_lock);
    if (session_count(job) > 0 && job->locals[0].bootstrap && !job->on_failure.diagnosed)
        bootstrap_fail(job->locals[0].bootstrap, status, text);
    for (int local = 0; local < session_count(job); local++)
        if (job->locals[local].session && job->backend->interrupt)
            job->backend->interrupt(job->locals[local].session);
    pthread_mutex_unlock(&job->handles_lock);
}
