/* Running a program in all of a process group's processes at once. */
#ifndef MUSTER_LAUNCH_CHILD_JOB_H
#define MUSTER_LAUNCH_CHILD_JOB_H

#include "common/temporary.h"
#include "launch/child_process.h"
#include "launch/process_group.h"

/* If the children end differently, the state that is last in this list is the likeliest cause. */
enum child_job_state {
    CHILD_JOB_PASSED,
    CHILD_JOB_RUNNING,
    CHILD_JOB_HUNG,
    CHILD_JOB_FAILED,
    CHILD_JOB_TEST_FAILED,
    CHILD_JOB_BAD_USAGE,
    CHILD_JOB_CRASHED
};

/* Start from zeros. */
struct child_job {
    char *const *arguments; /* NULL for a process that only waits for the others */
    const char *output;     /* as for child_start */
    struct env_changes variables[2];
    double limit_seconds; /* after which it counts as hung */
    bool independent; /* the children have no rendezvous, and each process keeps its own outcome */

    /* Of the process that is most to blame. */
    uint8_t state; /* enum child_job_state */
    muster_error reason;

    struct child child;
    struct temporary_folder folder;
};

/* From here on SIGINT, SIGTERM and SIGHUP abort a child job, and leave nothing behind. */
void child_job_catch_signals(void);

/* From the deadline on, every child job is aborted. A child gets `stop_ns` for each signal. */
void child_job_set_deadline(uint64_t deadline, uint64_t stop_ns);
bool child_job_is_out_of_time(void);

/* Gives the path of a file in a folder that lasts until child_job_close. */
muster_status child_job_temp_path(struct child_job *job, const char *name, char path[PATH_MAX],
                                  muster_error *error);

/* In all processes. Fails only if the process group cannot go on, and the child has then ended. */
muster_status child_job_run(struct child_job *job, struct process_group *group,
                            muster_error *error);

/* Fails after such a signal, or if nothing reads the standard output any more. */
muster_status child_job_check_interruptions(muster_error *error);

void child_job_close(struct child_job *job);

#endif
