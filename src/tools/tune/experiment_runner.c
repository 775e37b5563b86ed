/* Running one experiment. Process 0 sends the request, and each process starts a child. */
#include "tools/tune/experiment_runner.h"

#include <glob.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/settings/settings.h"
#include "common/sizes.h"
#include "tools/judge/curves/curve.h"

/* ---- Reading the result */

static muster_status read_times(struct experiment_result *result, const struct saved_run *run,
                                muster_error *reason)
{
    struct curves curves;
    TRY(curves_make(&curves, run, CURVE_BEST, reason));
    bool has_times = true;
    result->sizes = curves.count ? (int)size_min(curves.list->count, MAX_SIZES) : 0;
    for (int i = 0; i < result->sizes; i++) {
        const struct curve_point *point = &curves.list->points[i];
        result->bytes[i] = point->bytes;
        result->log_times_us[i] = (log(point->placements[OUT_OF_PLACE].time_us) +
                                   log(point->placements[IN_PLACE].time_us)) /
                                  PLACEMENTS;
        has_times &= isfinite(result->log_times_us[i]) != 0;
    }
    curves_free(&curves);
    if (result->sizes == 0)
        return FAIL(reason, MUSTER_INVALID, "every size rounds to nothing; raise -e");
    return has_times ? MUSTER_OK
                     : FAIL(reason, MUSTER_INVALID, "the benchmark gave no time for a size");
}

/* NCCL does not tell its network, so this goes by what it would choose on this host. */
static void guess_nccl_network(struct tuned_job *job)
{
    struct local_settings settings = {0};
    glob_t devices = {0};
    (void)local_settings_read(&settings, NULL);
    job->efa = access("/sys/module/efa", F_OK) == 0;
    job->rdma = !job->efa && !settings.ib_disable &&
                glob("/sys/class/infiniband/*", 0, NULL, &devices) == 0;
    globfree(&devices);
}

static struct tuned_job job_of(const struct saved_run *run)
{
    const unsigned rdma = 1U << TRANSPORT_RDMA | 1U << TRANSPORT_GPUDIRECT_RDMA;
    struct tuned_job job = {.nccl_version = run->nccl_version,
                            .ranks = (int16_t)run->ranks,
                            .max_channels = (int16_t)run->shared_gpu_max_ctas,
                            .on_gpu = !run->in_host_memory,
                            .several_hosts = run->hosts > 1 ||
                                             run->paths.transports & (rdma | 1U << TRANSPORT_TCP),
                            .rdma = run->paths.transports & rdma};
    if (job.nccl_version && job.several_hosts)
        guess_nccl_network(&job);
    return job;
}

/* A run that shows a fault is EXPERIMENT_FOUND_FAULT, even if it did not finish or is unreadable.
 */
static enum experiment_outcome read_result(struct experiment_result *result, struct saved_run *run,
                                           const char *path, muster_error *reason)
{
    json_t *document = json_load_file(path, 0, NULL);
    const bool is_refused = document && saved_run_from_json(run, document, reason) != MUSTER_OK;
    json_decref(document);
    const struct run_fact *wrong = saved_facts_find(&run->facts, FACT_WRONG_DATA, FACT_ANY);
    if (wrong) {
        *reason = phrase("wrong data at %" PRIu64 " bytes", wrong->bytes);
        return EXPERIMENT_FOUND_FAULT;
    }
    if (is_refused)
        return EXPERIMENT_FAILED;
    if (!run->by_muster) {
        *reason = phrase("the benchmark left no results of Muster's; is it that of nccl-tests?");
        return EXPERIMENT_FAILED;
    }
    *reason = run->reason;
    if (run->end != RUN_PASSED)
        return run->end == RUN_FAILED ? EXPERIMENT_FOUND_FAULT : EXPERIMENT_FAILED;
    result->job = job_of(run);
    memcpy(result->engine_version, run->engine_version, sizeof result->engine_version);
    return read_times(result, run, reason) == MUSTER_OK ? EXPERIMENT_MEASURED : EXPERIMENT_FAILED;
}

/* ---- Running */

struct experiment_request {
    struct tuned_job job;
    float limit_seconds;
    struct knob_choice choice;
    int8_t verdict; /* negative while there are runs */
};

/* `file` is for the results, or NULL. */
static muster_status run_child(struct experiment_runner *runner,
                               const struct experiment_request *request, const char *file,
                               struct child_job *child_job, muster_error *error)
{
    struct search_space space;
    char option[PATH_MAX + 2];
    search_space_init(&space, runner->operation, &request->job);
    child_job->arguments = runner->arguments;
    child_job->limit_seconds = request->limit_seconds;
    child_job->variables[0] = search_space_variables(&space, request->choice);
    /* A slow setting is no fault, so NCCL_TESTS_MIN_BW does not apply. */
    child_job->variables[1] = (struct env_changes){1, {{.name = "NCCL_TESTS_MIN_BW"}}};
    snprintf(option, sizeof option, "-J%s", file ? file : "");
    runner->arguments[runner->argument_count] = file ? option : NULL;
    const muster_status status = child_job_run(child_job, &runner->group, error);
    runner->arguments[runner->argument_count] = NULL;
    return status;
}

static muster_status run_in_process_0(struct experiment_runner *runner,
                                      struct experiment *experiment, struct child_job *child_job,
                                      struct experiment_result *result)
{
    struct experiment_request request = {runner->job, (float)runner->limit_seconds,
                                         experiment->choice, -1};
    char file[PATH_MAX];
    TRY(child_job_temp_path(child_job, "run.json", file, &experiment->reason));
    TRY(process_group_broadcast(&runner->group, &request, sizeof request, &experiment->reason));
    TRY(run_child(runner, &request, file, child_job, &experiment->reason));
    struct saved_run run = {0};
    experiment->outcome = read_result(result, &run, file, &experiment->reason);
    saved_run_free(&run);
    if (child_job->state == CHILD_JOB_PASSED || experiment->outcome == EXPERIMENT_FOUND_FAULT)
        return MUSTER_OK;
    experiment->reason = child_job->reason;
    experiment->outcome = child_job->state == CHILD_JOB_BAD_USAGE     ? EXPERIMENT_REFUSED
                          : child_job->state == CHILD_JOB_TEST_FAILED ? EXPERIMENT_FOUND_FAULT
                                                                      : EXPERIMENT_FAILED;
    return MUSTER_OK;
}

void experiment_runner_run(struct experiment_runner *runner, struct experiment *experiment,
                           struct experiment_result *result)
{
    const uint64_t began = clock_now();
    struct child_job child_job = {0};
    if (run_in_process_0(runner, experiment, &child_job, result) != MUSTER_OK) {
        experiment->outcome = EXPERIMENT_ABANDONED;
        process_group_abort(&runner->group, &experiment->reason);
    }
    child_job_close(&child_job);
    experiment->seconds = (double)(clock_now() - began) / NS_PER_S;
    for (char *letter = experiment->reason.text; *letter; letter++)
        if ((unsigned char)*letter < ' ')
            *letter = ' ';
}

void experiment_runner_finish(struct experiment_runner *runner, enum exit_status verdict)
{
    struct experiment_request request = {.verdict = (int8_t)verdict};
    (void)process_group_broadcast(&runner->group, &request, sizeof request, NULL);
}

muster_status experiment_runner_follow(struct experiment_runner *runner, enum exit_status *verdict,
                                       muster_error *error)
{
    for (;;) {
        struct experiment_request request = {0};
        TRY(process_group_broadcast(&runner->group, &request, sizeof request, error));
        if (request.verdict >= 0) {
            *verdict = (enum exit_status)request.verdict;
            return MUSTER_OK;
        }
        TRY(run_child(runner, &request, NULL, &(struct child_job){0}, error));
    }
}
