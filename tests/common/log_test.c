/* The lines of NCCL_DEBUG, and who shares NCCL_DEBUG_FILE. */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/host.h"
#include "common/log.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"

TestSuite(log, .timeout = 30, .fini = temp_folder_remove);

static struct log open_log(const char *name, enum log_level level, int rank)
{
    struct local_settings settings = {.debug = level};
    struct log log;
    snprintf(settings.debug_file, sizeof settings.debug_file, "%s/%s", temp_folder_path(), name);
    log_open(&log, &settings, rank);
    return log;
}

static void say(const char *name, const char *text)
{
    struct log log = open_log(name, LOG_INFO, 0);
    log_line(&log, LOG_INFO, "%s", text);
    log_close(&log);
}

static void say_in_another_process(const char *name, const char *text)
{
    const pid_t child = fork();
    if (child == 0) {
        say(name, text);
        _exit(0);
    }
    cr_assert_eq(waitpid(child, NULL, 0), child);
}

Test(log, lines_follow_the_level_and_are_safe_for_parsers)
{
    char host[HOST_NAME_SIZE];
    char name[128];
    char line[256];
    struct log log = open_log("%h-%p-%%p", LOG_WARN, 7);
    log_line(&log, LOG_INFO, "too much");
    log_line(&log, LOG_WARN, "float\n 8 FAILED\ton on bandwidth");
    log_close(&log);
    log_line(&log, LOG_WARN, "too late");
    snprintf(name, sizeof name, "%s-%d-%%p", host_name(host), getpid());
    snprintf(line, sizeof line, "\n# %s:%d [7] MUSTER WARN Float  8 failed at at Bandwidth\n", host,
             getpid());
    cr_assert_str_eq(strchr(saved_text(name), '\n'), line);
}

Test(log, a_file_is_overwritten_once_by_each_process)
{
    temp_folder_write("log", "stale\n");
    say("log", "first");
    say("log", "second");
    cr_assert(strstr(saved_text("log"), "first") && strstr(saved_text("log"), "second"));
    cr_assert_null(strstr(saved_text("log"), "stale"));
    say_in_another_process("log", "third");
    cr_assert(strstr(saved_text("log"), "third") && !strstr(saved_text("log"), "first"));
}

Test(log, a_file_in_use_is_shared_with_other_processes)
{
    struct log log = open_log("log", LOG_INFO, 0);
    log_line(&log, LOG_INFO, "first");
    say_in_another_process("log", "second");
    log_close(&log);
    cr_assert(strstr(saved_text("log"), "first") && strstr(saved_text("log"), "second"));
}

Test(log, a_silent_log_leaves_its_file_alone)
{
    temp_folder_write("log", "kept\n");
    struct log log = open_log("log", LOG_NONE, 0);
    log_close(&log);
    cr_assert_str_eq(saved_text("log"), "kept\n");
}

Test(log, the_standard_output_is_never_erased_and_stands_in_for_a_bad_path)
{
    temp_folder_write("out", "table\n");
    const int original = dup(STDOUT_FILENO);
    dup2(open(saved_path("out"), O_WRONLY | O_APPEND | O_CLOEXEC), STDOUT_FILENO);
    say("out", "first");
    say("absent/log", "second");
    dup2(original, STDOUT_FILENO);
    const char *text = saved_text("out");
    cr_assert(strstr(text, "table\n# ") == text && strstr(text, "first") && strstr(text, "second"));
    cr_assert_not_null(strstr(text, "absent/log cannot be written: No such file"), "%s", text);
}
