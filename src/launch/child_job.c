/*
 * Each process starts a child, and all compare how their children are doing once a second: a child
 * that dies before it has met the others would otherwise leave them waiting.
 */
#include "launch/child_job.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "formats/results.h"

#define TICK_NS NS_PER_S

static volatile sig_atomic_t caught_signal;

static void catch_signal(int signal_number)
{
    caught_signal = signal_number;
}

void errand_catch_signals(void)
{
    const struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    /* nohup's wish stands. */
    if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
    /* If it were ignored, a child's status would be lost. */
    signal(SIGCHLD, SIG_DFL);
}

static muster_status check_interruptions(muster_error *error)
{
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

muster_status errand_name_file(struct errand *errand, const char *name, char path[PATH_MAX],
                               muster_error *error)
{
    const char *parent = parse_environment("TMPDIR") ? parse_environment("TMPDIR") : "/tmp";
    if (!temporary_folder_create(&errand->folder, parent))
        return FAIL_ERRNO(error, "cannot create a folder in %.200s (see TMPDIR)", parent);
    return snprintf(path, PATH_MAX, "%s/%s", errand->folder.path, name) < PATH_MAX
               ? MUSTER_OK
               : FAIL(error, MUSTER_SYSTEM, "TMPDIR is too long");
}

void errand_close(struct errand *errand)
{
    temporary_folder_remove(&errand->folder);
}

static muster_status start(struct errand *errand, struct crew *crew, muster_error *error)
{
    uint16_t port = 0;
    if (crew->launch.process == 0 && !errand->apart)
        TRY(crew_choose_port(crew, &port, error));
    TRY(crew_share(crew, &port, sizeof port, error));
    const struct variables lists[] = {errand->variables[0], errand->variables[1],
                                      errand->apart ? (struct variables){0}
                                                    : crew_variables(crew, port)};
    if (errand->arguments)
        errand->state = child_start(&errand->child, errand->arguments, errand->output, lists,
                                    COUNT_OF(lists), &errand->reason) == MUSTER_OK
                            ? ERRAND_RUNNING
                            : ERRAND_FAILED;
    return MUSTER_OK;
}

static enum errand_state state_of(int status)
{
    static const enum errand_state by_exit[] = {[EXIT_PASSED] = ERRAND_PASSED,
                                                [EXIT_TEST_FAILED] = ERRAND_FAULTY,
                                                [EXIT_BAD_USAGE] = ERRAND_REFUSED,
                                                [EXIT_UNFINISHED] = ERRAND_FAILED};
    return WIFEXITED(status) && WEXITSTATUS(status) <= EXIT_UNFINISHED
               ? by_exit[WEXITSTATUS(status)]
               : ERRAND_CRASHED;
}

static void watch_for_a_tick(struct errand *errand, uint64_t deadline)
{
    if (errand->state != ERRAND_RUNNING)
        return;
    if (child_wait(&errand->child, size_min(deadline, clock_now() + TICK_NS))) {
        errand->state = state_of(errand->child.status);
        errand->reason = child_explain(&errand->child);
    } else if (clock_now() >= deadline) {
        errand->state = ERRAND_HUNG;
        error_format(&errand->reason, "the benchmark had not ended after %.0f s (see -T)",
                     errand->limit_seconds);
    }
}

static muster_status take_part(struct errand *errand, struct crew *crew, muster_error *error)
{
    /* After a failure the other children get a tick to say what they saw. */
    enum { LAST_TICKS = 2 };
    const uint64_t deadline = clock_now() + (uint64_t)(errand->limit_seconds * (double)NS_PER_S);
    uint8_t states[BOOTSTRAP_MAX_RANKS];
    int worst = 0;
    bool running = true;
    TRY(start(errand, crew, error));
    for (int ticks = 0; running && ticks < LAST_TICKS;) {
        TRY(check_interruptions(error));
        watch_for_a_tick(errand, deadline);
        TRY(check_interruptions(error));
        TRY(crew_gather(crew, &errand->state, 1, states, error));
        running = false;
        worst = 0;
        for (int process = 0; process < crew->launch.processes; process++) {
            running |= states[process] == ERRAND_RUNNING;
            worst = states[process] > states[worst] ? process : worst;
        }
        ticks += !errand->apart && states[worst] > ERRAND_RUNNING;
    }
    child_stop(&errand->child);
    if (errand->child.pid > 0)
        return FAIL(error, MUSTER_DEVICE, "the benchmark (pid %d) is stuck, and survives SIGKILL",
                    errand->child.pid);
    if (errand->apart)
        return MUSTER_OK;
    errand->state = states[worst];
    return errand->state == ERRAND_PASSED ? MUSTER_OK
                                          : crew_quote(crew, worst, &errand->reason, error);
}

muster_status errand_run(struct errand *errand, struct crew *crew, muster_error *error)
{
    const muster_status status = take_part(errand, crew, error);
    if (status == MUSTER_OK)
        return status;
    /* First, because mpirun follows its SIGTERM with SIGKILL sooner than a child may end. */
    errand_close(errand);
    crew_abandon(crew, error);
    child_stop(&errand->child);
    return status;
}
