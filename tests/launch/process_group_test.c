/* Processes of a command that meet at loopback while some are absent, and run a real benchmark. */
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
    setenv("MUSTER_RECORD_DIR", folder_path(), 1);
}

TestSuite(crew, .init = set_up, .fini = folder_remove, .timeout = 120);

static muster_status run_benchmark(struct crew *crew, const char *option, muster_error *said)
{
    char program[PATH_MAX];
    TRY(child_find("all_reduce", program, said));
    char *const arguments[] = {program, "--device=cpu", "-b4K", "-e4K", (char *)option, NULL};
    struct errand errand = {.arguments = arguments, .limit_seconds = 60};
    TRY(errand_run(&errand, crew, said));
    return errand.state == ERRAND_PASSED ? MUSTER_OK
                                         : FAIL(said, MUSTER_PEER, "%s", errand.reason.text);
}

static muster_status take_part(struct crew *crew, muster_error *said)
{
    TRY(launcher_detect(&crew->launch, said));
    TRY(crew_join(crew, MUSTER_OK, 0, "", said));
    folder_write("joined", "");
    while (access(saved_path("go"), F_OK) != 0)
        clock_sleep(NS_PER_MS);
    int all[5] = {0};
    const int own = crew->original[crew->launch.process];
    TRY(crew_gather(crew, &own, sizeof own, all, said));
    muster_error quoted, option;
    error_format(&quoted, "from %d", own);
    TRY(crew_quote(crew, crew->launch.processes - 1, &quoted, said));
    error_format(&option, "-J%s", saved_path("run.json"));
    TRY(run_benchmark(crew, option.text, said));
    error_format(said, "%d of %d, expected %d, absent %d: %d %d, present %d %d %d, %s",
                 crew->launch.process, crew->launch.processes, crew->expected, crew->absent_count,
                 crew->absent[0], crew->absent[1], all[0], all[1], all[2], quoted.text);
    return MUSTER_OK;
}

/* It leaves what it has to say in the file of its number. */
static pid_t start(const char *number)
{
    const pid_t pid = fork();
    if (pid != 0)
        return pid;
    static const char *const no_variables[] = {NULL};
    static struct crew crew = {"test", no_variables, .join_seconds = 3};
    muster_error said = {""};
    setenv("RANK", number, 1);
    const muster_status status = take_part(&crew, &said);
    crew_leave(&crew);
    folder_write(number, said.text);
    _exit(status);
}

static void require_end(pid_t pid, const char *number, muster_status status, const char *words)
{
    int ending = 0;
    cr_assert_eq(waitpid(pid, &ending, 0), pid);
    const char *said = saved_text(number);
    cr_assert(WIFEXITED(ending) && WEXITSTATUS(ending) == (int)status && strstr(said, words),
              "process %s, status %#x: %s", number, ending, said);
}

Test(crew, those_that_came_go_on_and_one_that_comes_later_is_refused)
{
    const pid_t pids[] = {start("0"), start("2"), start("4")};
    while (access(saved_path("joined"), F_OK) != 0)
        clock_sleep(10 * NS_PER_MS);
    require_end(start("3"), "3", MUSTER_ABORTED, "came too late: the others waited 3 s for it");
    folder_write("go", "");
    require_end(pids[0], "0", MUSTER_OK,
                "0 of 3, expected 5, absent 2: 1 3, present 0 2 4, process 4: from 4");
    require_end(pids[1], "2", MUSTER_OK, "1 of 3, expected 5, absent 2: 1 3, present 0 2 4");
    require_end(pids[2], "4", MUSTER_OK, "2 of 3,");
    saved_json("run.json");
    saved_require("muster.status", "'passed'");
    saved_require("muster.config.ranks", "3");
}

Test(crew, process_0_may_be_alone_but_the_others_need_it)
{
    folder_write("go", "");
    const pid_t alone = start("0");
    set_up(); /* another job */
    const pid_t orphan = start("1");
    require_end(alone, "0", MUSTER_OK, "0 of 1, expected 5, absent 4: 1 2");
    require_end(orphan, "1", MUSTER_TIMEOUT, " s for rank 0 at 127.0.0.1");
}

Test(crew, a_benchmark_that_fails_gives_its_cause_and_not_its_last_line)
{
    static struct crew crew = {.launch.processes = 1};
    muster_error said;
    unsetenv("NCCL_COMM_ID");
    unsetenv("WORLD_SIZE");
    setenv("MUSTER_FAULT", "mismatch:2:3", 1);
    cr_assert_eq(run_benchmark(&crew, "-g3", &said), MUSTER_PEER);
    cr_assert(strstr(said.text, "cause: rank 2 (") == said.text, "%s", said.text);
}
