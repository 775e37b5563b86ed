/*
 * Running the real programs, by command lines as an operator would type them.
 *
 * A line goes to sh, and may begin with NAME=VALUE words. The programs under test are first in
 * PATH, and $BUILD is their folder. No variable that steers them is inherited, except
 * MUSTER_NCCL_LIB and MUSTER_RECORD_DIR. A test has one command at a time, and its suite needs
 * `.fini = command_clean_up`.
 */
#ifndef MUSTER_TESTS_SUPPORT_COMMAND_H
#define MUSTER_TESTS_SUPPORT_COMMAND_H

#include <criterion/criterion.h>
#include <stdbool.h>
#include <sys/types.h>

#define ALL_REDUCE_CPU "all_reduce_perf --device cpu"
#define SENDRECV_CPU "sendrecv_perf --device cpu"
#define MPIRUN "mpirun --oversubscribe --bind-to none"

/* Options that keep a run in its first row until something ends it. */
#define ENDLESS "-b 64K -e 64K -n 100000000"

/* Says "exit N" on stderr, and hides it from mpirun, which would end the other ranks itself. */
#define REPORTING(line) "sh -c '" line "; echo exit $? >&2'"

/* Put before a program, it loads tests/mocks/other_host.c into it. */
#define OTHER_HOST "env LD_PRELOAD=\"$BUILD/mocks/libother_host.so\""

enum { COMMAND_TEXT_SIZE = 1 << 18 };

struct command {
    char line[2048];
    pid_t pid;  /* of the line's program; 0 once it has ended */
    int status; /* the exit status, or 128 plus the signal */
    char out[COMMAND_TEXT_SIZE];
    char err[COMMAND_TEXT_SIZE];
};

/* The current command. */
extern struct command command;

/* How long a line may take. Keep it below the test's timeout, so that a hang has a transcript. */
extern double command_timeout_seconds;

/* Fails the test, and shows all that the command printed. */
#define REQUIRE(condition) cr_assert((condition), "%s\n%s", #condition, command_transcript())

/* Runs a line to its end, and requires an exit status. */
void command_run(int status, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Runs a line that must print one line with `words` on stderr, and nothing on stdout. */
void command_refused(int status, const char *words, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Starts a benchmark, and returns when it has printed the head of its table. */
void command_start(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Waits for the end of a started command, which must come within `seconds`. */
void command_finish(double seconds);

/* How often `words` stand in `text`. */
int occurrences(const char *text, const char *words);

/* The process that the header names for a rank. */
pid_t command_pid_of(int rank);

/* Requires the processes of all ranks to end within `seconds`. */
void command_require_ranks_gone(double seconds);

const char *command_transcript(void);

/* The folder of the programs under test. */
const char *command_build_folder(void);

/* Skips the test, visibly, without mpirun or in a build without MPI. */
void require_mpi(void);

/* Kills what a failed test has left running, and removes its folder. */
void command_clean_up(void);

#endif
