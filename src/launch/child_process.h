/* One run of a benchmark, as a process of its own: libraries read their variables only once. */
#ifndef MUSTER_LAUNCH_CHILD_PROCESS_H
#define MUSTER_LAUNCH_CHILD_PROCESS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "muster.h"

enum { ENV_VALUE_SIZE = 256, MAX_ENV_CHANGES = 10 };

/* An empty value unsets the variable. Values need no quoting beyond a pair of single quotes. */
struct env_variable {
    const char *name;
    char value[ENV_VALUE_SIZE];
};

/* Changes to this process's environment, for a child. */
struct env_changes {
    int count;
    struct env_variable list[MAX_ENV_CHANGES];
};

struct child {
    pid_t pid;  /* 0 once it has ended */
    int status; /* then, as from waitpid */
    int stderr_pipe;
    int cause_file;     /* see CAUSE_VARIABLE */
    muster_error cause; /* what it held in the end; may be empty */
    size_t stderr_bytes;
    char stderr_tail[4096]; /* the end of its stderr */
};

/* Finds a program as a shell does. */
bool child_find_in_path(const char *name, char path[PATH_MAX]);

/* The program COLLECTIVE_perf: beside this one, or else in PATH. */
muster_status child_find(const char *collective, char path[PATH_MAX], muster_error *error);

/*
 * `lists` change this process's environment for the child, which is told to end if this process
 * dies. Its stdout goes to the file `output`, unless that is NULL. After a failure, the child has
 * ended.
 */
muster_status child_start(struct child *child, char *const *arguments, const char *output,
                          const struct env_changes *lists, int list_count, muster_error *error);

/* True if the child has ended. Returns early when a signal is handled. */
bool child_wait(struct child *child, uint64_t deadline);

/* Sends SIGTERM, so that the child can stop its kernels, then SIGKILL. Both may fail. */
void child_stop(struct child *child);

/* The same, with at most this long a wait after each signal. */
void child_stop_within(struct child *child, uint64_t wait_ns);

/* Why the child ended. */
muster_error child_exit_reason(const struct child *child);

#endif
