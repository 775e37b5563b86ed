/* Running a program in all of a crew's processes at once. */
#ifndef MUSTER_LAUNCH_CHILD_JOB_H
#define MUSTER_LAUNCH_CHILD_JOB_H

#include "common/temporary.h"
#include "launch/child.h"
#include "launch/process_group.h"

/* Of several, the last in this list is the likeliest cause of the others. */
enum errand_state {
    ERRAND_PASSED,
    ERRAND_RUNNING,
    ERRAND_HUNG,
    ERRAND_FAILED,
    ERRAND_FAULTY,
    ERRAND_REFUSED,
    ERRAND_CRASHED
};

/* Start from zeros. */
struct errand {
    char *const *arguments; /* NULL for a process that only waits for the others */
    const char *output;     /* as for child_start */
    struct variables variables[2];
    double limit_seconds; /* after which it counts as hung */
    bool apart;           /* the children do not meet, and each process keeps its own outcome */

    /* Of the process that is most to blame. */
    uint8_t state; /* enum errand_state */
    muster_error reason;

    struct child child;
    struct temporary_folder folder;
};

/* From here on SIGINT, SIGTERM and SIGHUP abandon an errand, and leave nothing behind. */
void errand_catch_signals(void);

/* Gives the path of a file in a folder that lasts until errand_close. */
muster_status errand_name_file(struct errand *errand, const char *name, char path[PATH_MAX],
                               muster_error *error);

/* In all processes. Fails only if the crew cannot go on, and the child has then ended. */
muster_status errand_run(struct errand *errand, struct crew *crew, muster_error *error);

void errand_close(struct errand *errand);

#endif
