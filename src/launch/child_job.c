/*
 * Each process starts a child, and all compare how their children are doing once a second: a child
 * that dies before the rendezvous would otherwise leave the other children waiting.
 */
#include "launch/child_job.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "formats/results.h"
#include "transport/socket/ip.h"

#define TICK_NS NS_PER_S

static volatile sig_atomic_t caught_signal;
static uint64_t last_deadline = CLOCK_NEVER, stop_wait_ns = CLOCK_NEVER;

static void catch_signal(int signal_number)
{
    caught_signal = signal_number;
}

void child_job_catch_signals(void)
{
    const struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* SIGHUP stays ignored under nohup. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    /* If SIGCHLD were ignored, a child's status would be lost. */
    signal(SIGCHLD, SIG_DFL);
}

void child_job_set_deadline(uint64_t deadline, uint64_t stop_ns)
{
    last_deadline = deadline;
    stop_wait_ns = stop_ns;
}

bool child_job_is_out_of_time(void)
{
    return clock_now() >= last_deadline;
}

muster_status child_job_check_interruptions(muster_error *error)
{
    if (child_job_is_out_of_time())
        return FAIL(error, MUSTER_ABORTED, "the time limit ran out");
    if (caught_signal)
        return FAIL(error, MUSTER_ABORTED, "interrupted by %s",
                    caught_signal == SIGINT    ? "SIGINT"
                    : caught_signal == SIGTERM ? "SIGTERM"
                                               : "SIGHUP");
    /* A launcher that is killed signals nobody. */
    if (poll(&(struct pollfd){.fd = STDOUT_FILENO}, 1, 0) > 0)
        return FAIL(error, MUSTER_ABORTED, "nothing reads the standard output any more");
    return MUSTER_OK;
}

muster_status child_job_temp_path(struct child_job *job, const char *name, char path[PATH_MAX],
                                  muster_error *error)
{
    const char *parent = parse_environment("TMPDIR") ? parse_environment("TMPDIR") : "/tmp";
    if (!temporary_folder_create(&job->folder, parent))
        return FAIL_ERRNO(error, "cannot create a folder in %.200s (see TMPDIR)", parent);
    return snprintf(path, PATH_MAX, "%s/%s", job->folder.path, name) < PATH_MAX
               ? MUSTER_OK
               : FAIL(error, MUSTER_SYSTEM, "TMPDIR is too long");
}

void child_job_close(struct child_job *job)
{
    temporary_folder_remove(&job->folder);
}

/* Without a token of the user's, the children's follows from the group's secret and the salt. */
struct child_rendezvous {
    struct secret salt;
    uint16_t port;
};

static muster_status choose_rendezvous(const struct process_group *group,
                                       struct child_rendezvous *rendezvous, muster_error *error)
{
    struct local_settings settings;
    int listener = -1;
    TRY(secret_create(&rendezvous->salt, error));
    TRY(local_settings_read(&settings, error));
    TRY(ip_listen_within(&settings, group->one_host ? &ip_loopback : NULL, &listener,
                         &rendezvous->port, error));
    close(listener);
    return MUSTER_OK;
}

/* These variables hide the launcher from a child, so that the children need no MPI. */
static struct env_changes rendezvous_variables(const struct process_group *group,
                                               const struct child_rendezvous *rendezvous)
{
    enum { RANK, WORLD_SIZE, COMM_ID, TOKEN = 9 };
    struct env_changes variables = {
        .count = TOKEN + !parse_environment("MUSTER_JOB_TOKEN"),
        .list = {{.name = "RANK"},
                 {.name = "WORLD_SIZE"},
                 {.name = "NCCL_COMM_ID"},
                 {.name = "OMPI_COMM_WORLD_SIZE"},
                 {.name = "PMI_SIZE"},
                 {.name = "SLURM_STEP_NUM_TASKS"},
                 {.name = "MV2_COMM_WORLD_SIZE"},
                 {.name = "FLUX_JOB_SIZE"},
                 {.name = "JSM_NAMESPACE_SIZE"},
                 {.name = "MUSTER_JOB_TOKEN"}},
    };
    snprintf(variables.list[RANK].value, ENV_VALUE_SIZE, "%d", group->launch.process);
    snprintf(variables.list[WORLD_SIZE].value, ENV_VALUE_SIZE, "%d", group->launch.processes);

    /* Process 0's child listens on every address unless it is given loopback. */
    const struct ip_address address = group->one_host ? ip_loopback
                                      : group->launch.process == 0
                                          ? (struct ip_address){.version = 4}
                                          : bootstrap_root_address(group->bootstrap);
    char host[IP_TEXT_SIZE];
    snprintf(variables.list[COMM_ID].value, ENV_VALUE_SIZE,
             address.version == 6 ? "[%s]:%u" : "%s:%u", ip_text(&address, host), rendezvous->port);
    const struct secret of_group = bootstrap_secret(group->bootstrap, "child job", 0);
    const struct secret token =
        secret_derive(&of_group, &rendezvous->salt, sizeof rendezvous->salt);
    for (size_t i = 0; i < sizeof token.bytes; i++)
        snprintf(variables.list[TOKEN].value + 2 * i, 3, "%02x", token.bytes[i]);
    return variables;
}

static muster_status start(struct child_job *job, struct process_group *group, muster_error *error)
{
    struct child_rendezvous rendezvous;
    memset(&rendezvous, 0, sizeof rendezvous);
    const bool connected = group->bootstrap && !job->independent;
    if (connected && group->launch.process == 0)
        TRY(choose_rendezvous(group, &rendezvous, error));
    TRY(process_group_broadcast(group, &rendezvous, sizeof rendezvous, error));
    const struct env_changes lists[] = {job->variables[0], job->variables[1],
                                        connected ? rendezvous_variables(group, &rendezvous)
                                                  : (struct env_changes){0}};
    if (job->arguments)
        job->state = child_start(&job->child, job->arguments, job->output, lists, COUNT_OF(lists),
                                 &job->reason) == MUSTER_OK
                         ? CHILD_JOB_RUNNING
                         : CHILD_JOB_FAILED;
    return MUSTER_OK;
}

static enum child_job_state state_of(int status)
{
    static const enum child_job_state by_exit[] = {[EXIT_PASSED] = CHILD_JOB_PASSED,
                                                   [EXIT_TEST_FAILED] = CHILD_JOB_TEST_FAILED,
                                                   [EXIT_BAD_USAGE] = CHILD_JOB_BAD_USAGE,
                                                   [EXIT_UNFINISHED] = CHILD_JOB_FAILED};
    return WIFEXITED(status) && WEXITSTATUS(status) <= EXIT_UNFINISHED
               ? by_exit[WEXITSTATUS(status)]
               : CHILD_JOB_CRASHED;
}

static void wait_one_tick(struct child_job *job, uint64_t deadline)
{
    if (job->state != CHILD_JOB_RUNNING)
        return;
    if (child_wait(&job->child,
                   size_min(size_min(deadline, last_deadline), clock_now() + TICK_NS))) {
        job->state = state_of(job->child.status);
        job->reason = child_exit_reason(&job->child);
    } else if (clock_now() >= deadline) {
        job->state = CHILD_JOB_HUNG;
        error_format(&job->reason, "the benchmark had not ended after %.0f s (see -T)",
                     job->limit_seconds);
    }
}

static muster_status run_job(struct child_job *job, struct process_group *group,
                             muster_error *error)
{
    /* After a failure the other children get a tick to say what they saw. */
    enum { LAST_TICKS = 2 };
    const uint64_t deadline = clock_now() + (uint64_t)(job->limit_seconds * (double)NS_PER_S);
    uint8_t states[group->launch.processes];
    int worst = 0;
    bool running = true;
    TRY(start(job, group, error));
    for (int ticks = 0; running && ticks < LAST_TICKS;) {
        TRY(child_job_check_interruptions(error));
        wait_one_tick(job, deadline);
        TRY(child_job_check_interruptions(error));
        TRY(process_group_all_gather(group, &job->state, 1, states, error));
        running = false;
        worst = 0;
        for (int process = 0; process < group->launch.processes; process++) {
            running |= states[process] == CHILD_JOB_RUNNING;
            worst = states[process] > states[worst] ? process : worst;
        }
        ticks += !job->independent && states[worst] > CHILD_JOB_RUNNING;
    }
    child_stop(&job->child);
    if (job->child.pid > 0)
        return FAIL(error, MUSTER_DEVICE, "the benchmark (pid %d) is stuck, and survives SIGKILL",
                    job->child.pid);
    if (job->independent)
        return MUSTER_OK;
    job->state = states[worst];
    return job->state == CHILD_JOB_PASSED
               ? MUSTER_OK
               : process_group_broadcast_message(group, worst, &job->reason, error);
}

muster_status child_job_run(struct child_job *job, struct process_group *group, muster_error *error)
{
    const muster_status status = run_job(job, group, error);
    if (status == MUSTER_OK)
        return status;
    /* First, because mpirun follows its SIGTERM with SIGKILL sooner than a child may end. */
    child_job_close(job);
    process_group_abort(group, error);
    child_stop_within(&job->child, stop_wait_ns);
    return status;
}
