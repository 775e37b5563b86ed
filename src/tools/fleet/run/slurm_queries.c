/* sinfo and squeue, from the folder of srun. */
#include "tools/fleet/run/slurm_queries.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/format.h"
#include "common/parse.h"
#include "formats/text_file.h"
#include "launch/child_job.h"
#include "tools/fleet/run/job_command.h"

enum {
    QUERY_SECONDS = 90,
    MAX_QUERY_WORDS = 8,
    COMPLETING_TRIES = 10,
    MAX_ANSWER_BYTES = 256 << 20
};

static muster_status run_query(const struct fleet_run *run, char *const *words, const char *output,
                               muster_error *error)
{
    const char *srun = json_string_value(json_array_get(run->options.launcher, 0)),
               *name = words[0];
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", (int)(basename(srun) - srun), srun, name);
    char *arguments[MAX_QUERY_WORDS + 1] = {path};
    for (int i = 1; i < MAX_QUERY_WORDS && words[i]; i++)
        arguments[i] = words[i];
    if (access(path, X_OK) != 0)
        return FAIL_ERRNO(error, "%s must be in the folder of srun, as '%.300s'", name, path);

    /* These variables would hide nodes or jobs. */
    const struct env_changes unset = {
        3, {{.name = "SINFO_PARTITION"}, {.name = "SQUEUE_PARTITION"}, {.name = "SQUEUE_USERS"}}};
    struct child child;
    TRY(child_start(&child, arguments, output, &unset, 1, error));
    const uint64_t deadline = clock_now() + QUERY_SECONDS * NS_PER_S;
    muster_status status = MUSTER_OK;
    while (status == MUSTER_OK && !child_wait(&child, clock_now() + NS_PER_S))
        status = clock_now() < deadline ? child_job_check_interruptions(error)
                                        : FAIL(error, MUSTER_TIMEOUT, "%s has not answered in %d s",
                                               name, QUERY_SECONDS);
    child_stop(&child);
    TRY(status);
    return child.status == 0 ? MUSTER_OK
                             : FAIL(error, MUSTER_SYSTEM, "%.200s has failed: %s", path,
                                    child_exit_reason(&child).text);
}

/* The answer is from malloc, and is NULL if it is empty. */
static muster_status ask(const struct fleet_run *run, char *const *arguments, char **answer,
                         muster_error *error)
{
    struct child_job scratch = {0};
    char output[PATH_MAX];
    struct stat facts;
    *answer = NULL;
    muster_status status = child_job_temp_path(&scratch, "answer", output, error);
    if (status == MUSTER_OK)
        status = run_query(run, arguments, output, error);
    if (status == MUSTER_OK && stat(output, &facts) == 0 && facts.st_size > 0)
        status = text_file_load(output, MAX_ANSWER_BYTES, answer, error);
    child_job_close(&scratch);
    return status;
}

/* From a list such as "gpu:h100:8(S:0-1),nic:8". */
static int count_gpus(char *resources)
{
    int count = 0;
    while (resources) {
        char *item = strsep(&resources, ",");
        item = strsep(&item, "(");
        if (strncmp(item, "gpu:", strlen("gpu:")) == 0)
            count += (int)strtol(strrchr(item, ':') + 1, NULL, 10);
    }
    return count;
}

muster_status slurm_read_nodes(struct fleet_run *run, muster_error *error)
{
    char *arguments[] = {"sinfo", "--all", "--Node", "--noheader", "--format=%N|%T|%G|%E", NULL},
         *answer = NULL;
    TRY(ask(run, arguments, &answer, error));
    for (int host = 0; host < run->options.hosts.count; host++)
        run->hosts[host].state[0] = '\0';
    for (char *rest = answer; rest;) {
        char *reason = strsep(&rest, "\n");
        const int index = host_list_find(&run->options.hosts, strsep(&reason, "|"));
        const char *state = strsep(&reason, "|");
        char *resources = strsep(&reason, "|");
        if (index < 0 || !reason)
            continue;
        SET_TEXT(run->hosts[index].state, state);
        SET_TEXT(run->hosts[index].reason, strcmp(reason, "none") == 0 ? "" : reason);
        run->hosts[index].gpus = count_gpus(resources);
    }
    free(answer);
    return MUSTER_OK;
}

/*
 * A state ends in '*' if the node does not respond. A node that is draining still runs the steps of
 * the allocation that has it.
 */
bool slurm_refuses(const struct fleet_run *run, const struct fleet_job *job,
                   struct job_outcome *outcome)
{
    for (int i = 0; i < job->host_count; i++) {
        const struct run_host *host = &run->hosts[job->hosts[i]];
        const char *state = host->state, *name = run->options.hosts.names[job->hosts[i]];
        const bool is_down = strchr(state, '*') || text_begins_with(state, "down") ||
                             text_begins_with(state, "inval");
        const bool is_closed = text_begins_with(state, "drain") || text_begins_with(state, "fail");
        if (*state && !is_down && (!is_closed || run->options.is_in_allocation))
            continue;
        *outcome = (struct job_outcome){
            .end = is_down ? END_NOT_STARTED : END_NOT_RUN, .is_final = true, .status = -1};
        outcome->reason =
            !*state ? phrase("Slurm has no node %s in any partition", name)
                    : phrase("Slurm has %s as %.*s%s%s%s%s", name, (int)strcspn(state, "*"), state,
                             strchr(state, '*') ? " and not responding" : "",
                             *host->reason ? " (" : "", host->reason, *host->reason ? ")" : "");
        return true;
    }
    return false;
}

/* The answer is like "PENDING (Priority)". A job that is completing does not yet show how it ended.
 */
static muster_status ask_about_job(const struct fleet_run *run, muster_error selection,
                                   char **answer, muster_error *error)
{
    char *arguments[] = {"squeue",           "--all",        "--noheader", "--states=all",
                         "--format=%T (%r)", selection.text, NULL};
    for (int tries = 1;; tries++) {
        TRY(ask(run, arguments, answer, error));
        if (!*answer || !text_begins_with(*answer, "COMPLETING (None)") ||
            tries == COMPLETING_TRIES)
            return MUSTER_OK;
        free(*answer);
        clock_sleep(NS_PER_S / 2);
    }
}

muster_status slurm_check_allocation(const struct fleet_run *run, muster_error *error)
{
    char *answer = NULL;
    const char *id = parse_environment("SLURM_JOB_ID");
    TRY(ask_about_job(run, phrase("--jobs=%s", id), &answer, error));
    const bool is_running = answer && text_begins_with(answer, "RUNNING");
    free(answer);
    return is_running ? MUSTER_OK : FAIL(error, MUSTER_ABORTED, "the allocation %s has ended", id);
}

void slurm_explain(const struct fleet_run *run, const struct fleet_job *job,
                   struct job_outcome *outcome)
{
    static const char *const excuses[] = {"PENDING", "CONFIGURING", "CANCELLED", "PREEMPTED",
                                          "TIMEOUT", "TimeLimit",   "SUSPENDED", "DEADLINE"};
    char *answer = NULL;
    muster_error failure;
    const muster_status status =
        ask_about_job(run, phrase("--name=%s", job_command_name(run, job).text), &answer, &failure);
    bool is_excused = !answer;
    for (size_t i = 0; answer && i < COUNT_OF(excuses) && !strstr(answer, "LaunchFailure"); i++)
        is_excused |= strstr(answer, excuses[i]) != NULL;
    if (is_excused) {
        outcome->end = END_NOT_RUN;
        outcome->is_final = answer && text_begins_with(answer, "PENDING");
        outcome->reason = status != MUSTER_OK ? phrase("%s; %s", outcome->reason.text, failure.text)
                          : answer
                              ? phrase("Slurm has the job as %.*s: %s", (int)strcspn(answer, "\n"),
                                       answer, outcome->reason.text)
                              : phrase("Slurm has refused the job: %s", outcome->reason.text);
    }
    free(answer);
}
