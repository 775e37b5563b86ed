/* The processes of one `muster` command, and how their children find each other without MPI. */
#ifndef MUSTER_LAUNCH_PROCESS_GROUP_H
#define MUSTER_LAUNCH_PROCESS_GROUP_H

#include "launch/child_env.h"
#include "launch/launcher.h"
#include "transport/socket/ip.h"

struct process_group {
    const char *command;
    const char *const *shared_variables; /* that must be the same in all, up to a NULL */
    struct launch launch;

    /*
     * If the caller sets it, the process group waits for so long, though for at least 3 s, and then
     * goes on with the processes that have come. `launch` then counts and numbers only those.
     * Process 0 must be one of them, and under MPI all must.
     */
    double join_seconds;
    int expected; /* the processes that the launcher has announced */
    int absent_count;
    int absent[BOOTSTRAP_MAX_RANKS];         /* by the launcher's numbers, rising */
    int launcher_ranks[BOOTSTRAP_MAX_RANKS]; /* the launcher's number for each process of `launch`
                                              */

    struct bootstrap *meeting; /* NULL for a single process; it keeps the launcher's numbers */
    bool prints_errors;        /* it reports a failure: its output is not joined to process 0's */
    bool one_host;
    char host[IP_TEXT_SIZE + 2]; /* process 0's, as this process reaches it */
    char token[33];
};

/*
 * Meets the other processes, and fails if any has a `refusal`, which is explained in `error`, or
 * if they differ in `digest`, which is of the `digested`. Its first three fields are already set.
 */
muster_status process_group_join(struct process_group *group, muster_status refusal,
                                 uint64_t digest, const char *digested, muster_error *error);

/* As bootstrap_all_gather, also for a single process. */
muster_status process_group_all_gather(struct process_group *group, const void *mine, size_t bytes,
                                       void *all, muster_error *error);

/* Gives every process the bytes of process 0. It costs as much as a gather, so keep them few. */
muster_status process_group_broadcast(struct process_group *group, void *data, size_t bytes,
                                      muster_error *error);

/* Gives process 0 the text of one process, with its number if it is another's. */
muster_status process_group_broadcast_message(struct process_group *group, int process,
                                              muster_error *text, muster_error *error);

/* In process 0: a port that is free for the children's meeting. */
muster_status process_group_choose_port(const struct process_group *group, uint16_t *port,
                                        muster_error *error);

/* What makes a child meet the others at `port`, in place of what the launcher has said. */
struct env_changes process_group_child_env(const struct process_group *group, uint16_t port);

/* Ends the meeting for all. If it has already failed, `reason` becomes that failure. */
void process_group_abort(struct process_group *group, muster_error *reason);

void process_group_leave(struct process_group *group);

#endif
