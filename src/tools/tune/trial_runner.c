/* One run. Process 0 gives the order, and each process starts a child. */
#include "tools/tune/trial_runner.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/error.h"

struct trial_request {
    struct tuned_job job;
    float limit_seconds;
    struct knob_choice choice;
    int8_t verdict; /* negative while there are runs */
};

/* `file` is for the results, or NULL. */
static muster_status run_child(struct trial_runner *runner, const struct trial_request *request,
                               const char *file, struct child_job *child_job, muster_error *error)
{
    struct search_space space;
    char option[PATH_MAX + 2];
    search_space_init(&space, runner->operation, &request->job);
    child_job->arguments = runner->arguments;
    child_job->limit_seconds = request->limit_seconds;
    child_job->variables[0] = search_space_variables(&space, request->choice);
    /* A slow setting is no fault, so the gate has no say. */
    child_job->variables[1] = (struct env_changes){1, {{.name = "NCCL_TESTS_MIN_BW"}}};
    snprintf(option, sizeof option, "-J%s", file ? file : "");
    runner->arguments[runner->argument_count] = file ? option : NULL;
    const muster_status status = child_job_run(child_job, &runner->group, error);
    runner->arguments[runner->argument_count] = NULL;
    return status;
}

static muster_status run_in_process_0(struct trial_runner *runner, struct trial *trial,
                                      struct child_job *child_job, struct trial_result *result)
{
    struct trial_request request = {runner->job, (float)runner->limit_seconds, trial->choice, -1};
    char file[PATH_MAX];
    TRY(child_job_temp_path(child_job, "run.json", file, &trial->reason));
    TRY(process_group_broadcast(&runner->group, &request, sizeof request, &trial->reason));
    TRY(run_child(runner, &request, file, child_job, &trial->reason));
    trial->outcome = reading_take(result, file, &trial->reason);
    if (child_job->state == CHILD_JOB_PASSED || trial->outcome == TRIAL_FAULTY)
        return MUSTER_OK;
    trial->reason = child_job->reason;
    trial->outcome = child_job->state == CHILD_JOB_BAD_USAGE     ? TRIAL_REFUSED
                     : child_job->state == CHILD_JOB_TEST_FAILED ? TRIAL_FAULTY
                                                                 : TRIAL_FAILED;
    return MUSTER_OK;
}

void trial_runner_run(struct trial_runner *runner, struct trial *trial, struct trial_result *result)
{
    const uint64_t began = clock_now();
    struct child_job child_job = {0};
    if (run_in_process_0(runner, trial, &child_job, result) != MUSTER_OK) {
        trial->outcome = TRIAL_ABANDONED;
        process_group_abort(&runner->group, &trial->reason);
    }
    child_job_close(&child_job);
    trial->seconds = (double)(clock_now() - began) / NS_PER_S;
    for (char *letter = trial->reason.text; *letter; letter++)
        if ((unsigned char)*letter < ' ')
            *letter = ' ';
}

void trial_runner_finish(struct trial_runner *runner, enum exit_status verdict)
{
    struct trial_request request = {.verdict = (int8_t)verdict};
    (void)process_group_broadcast(&runner->group, &request, sizeof request, NULL);
}

muster_status trial_runner_follow(struct trial_runner *runner, enum exit_status *verdict,
                                  muster_error *error)
{
    for (;;) {
        struct trial_request request = {0};
        TRY(process_group_broadcast(&runner->group, &request, sizeof request, error));
        if (request.verdict >= 0) {
            *verdict = (enum exit_status)request.verdict;
            return MUSTER_OK;
        }
        TRY(run_child(runner, &request, NULL, &(struct child_job){0}, error));
    }
}
