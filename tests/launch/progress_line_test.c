/* The progress line, as a terminal would show it. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "launch/progress_line.h"
#include "perf/output/text_output.h"
#include "tests/support/text_output.h"

enum { COLUMNS = 40 };

TestSuite(perf_progress, .timeout = 120, .fini = command_clean_up);

static int terminal;
static char received[1 << 16];

/* Returns the name of the programs' end, which stays open so that reading never fails. */
static const char *open_terminal(void)
{
    static char name[64];
    terminal = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0)
        cr_skip_test("needs a pseudo-terminal");
    cr_assert(unlockpt(terminal) == 0 && ptsname_r(terminal, name, sizeof name) == 0);
    cr_assert_geq(open(name, O_RDWR | O_NOCTTY | O_CLOEXEC), 0);
    cr_assert_eq(ioctl(terminal, TIOCSWINSZ, &(struct winsize){24, COLUMNS, 0, 0}), 0);
    return name;
}

static bool receive(int milliseconds)
{
    const size_t used = strlen(received);
    return poll(&(struct pollfd){.fd = terminal, .events = POLLIN}, 1, milliseconds) == 1 &&
           read(terminal, received + used, sizeof received - 1 - used) > 0;
}

static void await(const char *words)
{
    const uint64_t deadline = clock_now() + 30 * NS_PER_S;
    while (!strstr(received, words) && clock_now() < deadline)
        receive(100);
    cr_assert(strstr(received, words), "the terminal never showed %s, only:\n%s", words, received);
}

/* What is left to see, without spaces at the ends of lines. */
static const char *screen(void)
{
    static char shown[sizeof received];
    char *line = memset(shown, 0, sizeof shown);
    size_t column = 0;
    for (const char *letter = received;; letter++) {
        if (*letter == '\r') {
            column = 0;
        } else if (*letter && *letter != '\n') {
            line[column++] = *letter;
        } else {
            size_t length = strlen(line);
            while (length > 0 && line[length - 1] == ' ')
                line[--length] = '\0';
            if (!*letter)
                return shown;
            line[length] = '\n';
            line += length + 1;
        }
    }
}

Test(perf_progress, long_work_shows_a_line_that_fits_and_gives_way_to_an_error)
{
    command_start(ALL_REDUCE_CPU " -g 2 " ENDLESS " 2>%s", open_terminal());
    await("row 1 of 1] timing all_reduce");
    kill(command.pid, SIGINT);
    command_finish(20);
    await("\n");
    const char *drawn = strstr(received, "\r[0:");
    REQUIRE(drawn && strcspn(drawn + 1, "\r") == COLUMNS - 1);
    const char *shown = screen();
    cr_assert(strstr(shown, "all_reduce_perf: interrupted") == shown && !strchr(shown, '[') &&
                  occurrences(shown, "\n") == 1,
              "%s", shown);
    REQUIRE(!strchr(command.out, '\r'));
}

Test(perf_progress, it_shows_while_rows_go_to_a_file_and_is_erased_at_the_end)
{
    command_run(0, ALL_REDUCE_CPU " -b 16M -e 16M -n 4 --soak 1.6 2>%s", open_terminal());
    text_output_parse();
    await("\r[0:");
    await("  \r");
    while (receive(20))
        continue;
    cr_assert_str_empty(screen());
}

Test(perf_progress, short_work_shows_none)
{
    const uint64_t start = clock_now();
    command_run(0, ALL_REDUCE_CPU " -b 8 -e 8 2>%s", open_terminal());
    if (clock_now() - start >= NS_PER_S)
        cr_skip_test("needs a machine that runs one row within a second");
    cr_assert_not(receive(50), "%s", received);
}

Test(perf_progress, without_a_terminal_there_is_none)
{
    command_run(0, ALL_REDUCE_CPU " -b 16M -e 16M -n 4 --soak 1.4");
    REQUIRE(command.err[0] == '\0' && !strchr(command.out, '\r'));
}

/* A row would cover the line whether or not it was erased, so this writes short comments. */
Test(perf_progress, it_is_erased_before_a_line_of_the_output)
{
    const int screen_end = open(open_terminal(), O_WRONLY | O_NOCTTY | O_CLOEXEC);
    const pid_t writer = fork();
    if (writer == 0) {
        struct text_output text = {.descriptor = STDOUT_FILENO};
        dup2(screen_end, STDOUT_FILENO);
        dup2(screen_end, STDERR_FILENO);
        progress_line_start();
        progress_line_show("too early");
        clock_sleep(NS_PER_S);
        progress_line_show("long work");
        text_output_comment(&text, "a");
        progress_line_show("too soon after a line");
        text_output_comment(&text, "end");
        _exit(0);
    }
    await("end\r\n");
    waitpid(writer, NULL, 0);
    cr_assert(strstr(received, "long work") && !strstr(received, "too "), "%s", received);
    cr_assert_str_eq(screen(), "# a\n# end\n");
}
