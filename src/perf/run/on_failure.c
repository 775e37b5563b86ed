/* What the watchdog does with a job that fails. */
#include "perf/run/on_failure.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "engine/diagnosis/diagnosis.h"
#include "perf/backends/run_records.h"
#include "perf/measure/failovers.h"

/* mpirun kills all processes once one has exited, so the one that speaks gets this long. */
#define SPEECH_NS (200 * NS_PER_MS)

static int session_count(const struct job *job)
{
    return job->locals ? job->local_ranks : 0;
}

/* A link may fail while its rank waits in a barrier, whose own path may have failed with it. */
muster_status ending_inquire(void *context, muster_error *error)
{
    struct job *job = context;
    if (pthread_mutex_trylock(&job->handles) != 0)
        return MUSTER_OK;
    muster_status status = MUSTER_OK;
    for (int local = 0; local < session_count(job) && status == MUSTER_OK; local++)
        if (job->locals[local].session && job->engine->failure)
            status = job->engine->failure(job->locals[local].session, error);
    pthread_mutex_unlock(&job->handles);
    return status;
}

/* What the inquests of this process's ranks have found. A session may close, so these are copies.
 */
struct finding {
    char diagnosis[DIAGNOSIS_TEXT_SIZE];
    struct fact_entry causes[MOST_CAUSES + 1];
    int cause_count;
    char folder[PATH_MAX];
    bool announced;
    bool is_coordinator;
    uint64_t paused_ns;
};

static void add_outcome(struct finding *finding, const struct failure_report *outcome)
{
    finding->paused_ns = size_max(finding->paused_ns, outcome->paused_ns);
    if (!*outcome->diagnosis || finding->is_coordinator)
        return;
    finding->is_coordinator = outcome->is_coordinator;
    snprintf(finding->diagnosis, sizeof finding->diagnosis, "%s", outcome->diagnosis);
    finding->cause_count = outcome->cause_count;
    memcpy(finding->causes, outcome->causes, outcome->cause_count * sizeof *outcome->causes);
    const char *slash = outcome->record ? strrchr(outcome->record, '/') : NULL;
    if (slash)
        snprintf(finding->folder, sizeof finding->folder, "%.*s", (int)(slash - outcome->record),
                 outcome->record);
}

/* True once all are over. A session may have opened since the last look. */
static bool look_at_inquests(struct job *job, muster_status status, const char *text,
                             struct finding *finding)
{
    if (pthread_mutex_trylock(&job->handles) != 0)
        return false;
    if (!finding->announced && session_count(job) > 0 && job->locals[0].bootstrap)
        bootstrap_announce(job->locals[0].bootstrap, status, text);
    finding->announced = true;
    bool over = true;
    for (int local = 0; local < session_count(job); local++) {
        struct session *session = job->locals[local].session;
        struct failure_report outcome;
        if (!session || !job->engine->call_inquest)
            continue;
        job->engine->call_inquest(session, status, text);
        if (job->engine->outcome(session, &outcome))
            add_outcome(finding, &outcome);
        else
            over = false;
    }
    pthread_mutex_unlock(&job->handles);
    return over;
}

static void print_diagnosis(const struct job *job, const struct finding *finding, const char *sign)
{
    text_explain(finding->diagnosis);
    if (sign)
        text_complain(job->program, "the first sign was: %s", sign);
    if (*finding->folder)
        text_complain(job->program, "the flight records stay in %s%s, for muster analyze",
                      finding->folder, job->one_host ? "" : " of each host");
}

static void keep_diagnosis(struct job *job, char *diagnosis)
{
    for (char *rest = NULL, *line = strtok_r(diagnosis, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest))
        results_file_note(job->results, line);
}

/* An unfinished run always has a cause, if only an unknown one. */
static void keep_records(struct job *job, const struct finding *finding, const char *sign)
{
    struct fact_list found = {0};
    engine_records_salvage(job, &found);
    for (int i = 0; i < finding->cause_count; i++)
        fact_list_add_entry(&found, &finding->causes[i]);
    bool explained = false;
    for (int i = 0; i < found.count; i++)
        explained |= found.entries[i].fact.kind == FACT_CAUSE;
    if (!explained) {
        struct run_fact unknown =
            run_fact_make(FACT_CAUSE, CAUSE_UNKNOWN, SOURCE_MUSTER, -1, "%s", sign);
        unknown.in_doubt = true;
        unknown.fits = 1U << CAUSE_UNKNOWN;
        fact_list_add(&found, unknown);
    }
    results_file_records(job->results, &found);
    fact_list_free(&found);
}

/* Only process 0 has a file, and that process may be the one that has failed. */
static void tell_parent(const struct job *job, const struct finding *finding)
{
    const struct run_fact *cause = &finding->causes[0].fact;
    if (job->cause_descriptor >= 0 && finding->cause_count > 0)
        dprintf(job->cause_descriptor, "%s: %s", diagnosis_label(cause->in_doubt),
                cause->text.text);
}

int ending_report(void *context, muster_status status, const char *text, const char *activity)
{
    struct job *job = context;
    char sign[TEXT_LINE_SIZE];
    snprintf(sign, sizeof sign, "%s (while %s)", text, activity);
    /* SIGKILL may soon follow a signal. */
    const bool urgent = status == MUSTER_ABORTED;
    if (urgent)
        text_complain(job->program, "%s", sign);

    struct finding finding = {0};
    const uint64_t deadline = clock_now() + WATCHDOG_REPORT_SECONDS * NS_PER_S;
    while (!look_at_inquests(job, status, text, &finding) && clock_now() < deadline)
        clock_sleep(2 * NS_PER_MS);

    /* Where a launcher joins the output of all processes, one of them speaks. */
    const bool found = *finding.diagnosis;
    const bool speaks = finding.is_coordinator || !job->launch.holds_output;
    if (found && speaks)
        print_diagnosis(job, &finding, urgent ? NULL : sign);
    else if (!found && finding.paused_ns)
        text_complain(job->program, "this process did not run for %s, and then found: %s",
                      words_for_time(finding.paused_ns).text, sign);
    else if (!found && !urgent)
        text_complain(job->program, "%s", sign);
    job->diagnosed = found;
    tell_parent(job, &finding);
    keep_records(job, &finding, sign);
    keep_diagnosis(job, finding.diagnosis);
    failovers_salvage(job, sign);
    timeline_abandon(job->timeline);
    if (found && !speaks)
        clock_sleep(SPEECH_NS);
    return found ? EXIT_UNFINISHED : watchdog_exit_status(status);
}

/* The cause goes out before the abort, which other ranks would otherwise take for the cause. */
void ending_interrupt(void *context, muster_status status, const char *text)
{
    struct job *job = context;
    pthread_mutex_lock(&job->handles);
    if (job->meeting)
        bootstrap_fail(job->meeting, status, text);
    if (session_count(job) > 0 && job->locals[0].bootstrap && !job->diagnosed)
        bootstrap_fail(job->locals[0].bootstrap, status, text);
    for (int local = 0; local < session_count(job); local++)
        if (job->locals[local].session && job->engine->interrupt)
            job->engine->interrupt(job->locals[local].session);
    pthread_mutex_unlock(&job->handles);
}
