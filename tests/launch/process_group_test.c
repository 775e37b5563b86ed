/* Processes that form a group on loopback while some are absent, and run a real benchmark. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "launch/child_job.h"
#include "tests/support/command.h"
#include "tests/support/ports.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

static void set_up(void)
{
    char place[32];
    snprintf(place, sizeof place, "127.0.0.1:%u", ports_reserve(1));
    setenv("NCCL_COMM_ID", place, 1);
    setenv("WORLD_SIZE", "5", 1);
    setenv("MUSTER_RECORD_DIR", temp_folder_path(), 1);
}

TestSuite(process_group, .init = set_up, .fini = temp_folder_remove, .timeout = 120);

static muster_status run_benchmark(struct process_group *group, const char *option,
                                   muster_error *message)
{
    char program[PATH_MAX];
    TRY(child_find("all_reduce", program, message));
    char *const arguments[] = {program, "--device=cpu", "-b4K", "-e4K", (char *)option, NULL};
    struct child_job child_job = {.arguments = arguments, .limit_seconds = 60};
    TRY(child_job_run(&child_job, group, message));
    return child_job.state == CHILD_JOB_PASSED
               ? MUSTER_OK
               : FAIL(message, MUSTER_PEER, "%s", child_job.reason.text);
}

static muster_status run_job(struct process_group *group, muster_error *message)
{
    TRY(launcher_detect(&group->launch, message));
    TRY(process_group_join(group, MUSTER_OK, message));
    temp_folder_write("joined", "");
    while (access(saved_path("go"), F_OK) != 0)
        clock_sleep(NS_PER_MS);
    int all[5] = {0};
    const int own = group->launcher_ranks[group->launch.process];
    TRY(process_group_all_gather(group, &own, sizeof own, all, message));
    muster_error quoted, option;
    error_format(&quoted, "from %d", own);
    TRY(process_group_broadcast_message(group, group->launch.processes - 1, &quoted, message));
    error_format(&option, "-J%s", saved_path("run.json"));
    TRY(run_benchmark(group, option.text, message));
    error_format(message, "%d of %d, expected %d, absent %d: %d %d, present %d %d %d, %s",
                 group->launch.process, group->launch.processes, group->expected,
                 group->absent_count, group->absent[0], group->absent[1], all[0], all[1], all[2],
                 quoted.text);
    return MUSTER_OK;
}

/* It leaves what it has to say in the file of its number. */
static pid_t start(const char *number)
{
    const pid_t pid = fork();
    if (pid != 0)
        return pid;
    static struct process_group group = {"test", .join_seconds = 3};
    muster_error message = {""};
    setenv("RANK", number, 1);
    const muster_status status = run_job(&group, &message);
    process_group_leave(&group);
    temp_folder_write(number, message.text);
    _exit(status);
}

static void require_end(pid_t pid, const char *number, muster_status status, const char *words)
{
    int ending = 0;
    cr_assert_eq(waitpid(pid, &ending, 0), pid);
    const char *message = saved_text(number);
    cr_assert(WIFEXITED(ending) && WEXITSTATUS(ending) == (int)status && strstr(message, words),
              "process %s, status %#x: %s", number, ending, message);
}

Test(process_group, those_that_came_go_on_and_one_that_comes_later_is_refused)
{
    const pid_t pids[] = {start("0"), start("2"), start("4")};
    while (access(saved_path("joined"), F_OK) != 0)
        clock_sleep(10 * NS_PER_MS);
    require_end(start("3"), "3", MUSTER_ABORTED, "came too late: the others waited 3 s for it");
    temp_folder_write("go", "");
    require_end(pids[0], "0", MUSTER_OK,
                "0 of 3, expected 5, absent 2: 1 3, present 0 2 4, process 4: from 4");
    require_end(pids[1], "2", MUSTER_OK, "1 of 3, expected 5, absent 2: 1 3, present 0 2 4");
    require_end(pids[2], "4", MUSTER_OK, "2 of 3,");
    saved_json("run.json");
    saved_require("muster.status", "'passed'");
    saved_require("muster.config.ranks", "3");
}

Test(process_group, process_0_may_be_alone_but_the_others_need_it)
{
    temp_folder_write("go", "");
    const pid_t alone = start("0");
    set_up(); /* another job */
    const pid_t orphan = start("1");
    require_end(alone, "0", MUSTER_OK, "0 of 1, expected 5, absent 4: 1 2");
    require_end(orphan, "1", MUSTER_TIMEOUT, " s for rank 0 at 127.0.0.1");
}

Test(process_group, a_benchmark_that_fails_gives_its_cause_and_not_its_last_line)
{
    static struct process_group group = {.launch.processes = 1};
    muster_error message;
    unsetenv("NCCL_COMM_ID");
    unsetenv("WORLD_SIZE");
    setenv("MUSTER_FAULT", "mismatch:2:3", 1);
    cr_assert_eq(run_benchmark(&group, "-g3", &message), MUSTER_PEER);
    cr_assert(strstr(message.text, "cause: rank 2 (") == message.text, "%s", message.text);
}
