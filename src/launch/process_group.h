/*
 * The processes that a launcher has started for one benchmark or one `muster` command. They join a
 * bootstrap of their own, and agree on the result of each step, so that a mistake gives one message
 * and not one from each process. A single process needs no bootstrap, and every call works for it.
 */
#ifndef MUSTER_LAUNCH_PROCESS_GROUP_H
#define MUSTER_LAUNCH_PROCESS_GROUP_H

#include "formats/results.h"
#include "launch/launcher.h"
#include "launch/watchdog.h"
#include "transport/bootstrap/bootstrap.h"

/* Start from zeros, and set the first block of fields. Only the first two are required. */
struct process_group {
    const char *program; /* such as "muster links"; it starts each message */
    struct launch launch;
    struct watchdog *watchdog; /* is told of progress, and of a failure in any process */
    uint64_t timeout_ns;       /* of each exchange; 0 means 60 s */
    bool needs_mpi;            /* the caller uses MPI, and calls launcher_finish afterwards */

    /*
     * If set, the group waits this long (at least 3 s), and then goes on with the processes that
     * have joined. `launch` then counts and numbers only these processes. Process 0 must join, and
     * under MPI every process must.
     */
    double join_seconds;

    int expected; /* the number of processes that the launcher has announced */
    int absent_count;
    int absent[BOOTSTRAP_MAX_RANKS];         /* the launcher's ranks, in rising order */
    int launcher_ranks[BOOTSTRAP_MAX_RANKS]; /* of each process of `launch` */

    struct bootstrap *bootstrap; /* NULL for a single process; it uses the launcher's ranks */
    void *gathered;              /* see process_group_gather */
    bool one_host;               /* all processes reach each other through loopback */
    bool has_no_secret;          /* the rendezvous had no MUSTER_JOB_TOKEN */
    bool failure_is_agreed;      /* no other process needs to be told of the failure */
    bool prints_errors;          /* false if process 0 prints them into the same output */
};

/*
 * Finds the other processes, and checks that all run the same program and version. `status` is a
 * failure that this process has found alone, as in process_group_agree.
 */
muster_status process_group_join(struct process_group *group, muster_status status,
                                 muster_error *error);

/* Each process gives its status, explained in `error`. All get the first failure, if any. */
muster_status process_group_agree(struct process_group *group, muster_status status,
                                  muster_error *error);

/* Fails in all processes if they differ in `digest`. The message names the `subject`. */
muster_status process_group_require_same(struct process_group *group, uint64_t digest,
                                         const char *subject, muster_error *error);

/* As bootstrap_all_gather. */
muster_status process_group_all_gather(struct process_group *group, const void *mine, size_t bytes,
                                       void *all, muster_error *error);

/* The same into the group's `gathered`, which stays until the next such call. */
muster_status process_group_gather(struct process_group *group, const void *mine, size_t bytes,
                                   muster_error *error);

/* The same for process 0 alone. In the others, `gathered` is NULL. */
muster_status process_group_gather_to_first(struct process_group *group, const void *mine,
                                            size_t bytes, muster_error *error);

/* Gives every process the bytes of process 0. */
muster_status process_group_broadcast(struct process_group *group, void *data, size_t bytes,
                                      muster_error *error);

/* Gives each process its part of process 0's `all`, which the other processes need not have. */
muster_status process_group_scatter(struct process_group *group, const void *all, void *mine,
                                    size_t bytes, muster_error *error);

/* Gives every process the `message` of one process, after "process N: " unless N is 0. */
muster_status process_group_broadcast_message(struct process_group *group, int process,
                                              muster_error *message, muster_error *error);

/* Process 0 makes the id of a new bootstrap, such as one for the ranks, and all receive the id. */
muster_status process_group_create_id(struct process_group *group, muster_id *id,
                                      muster_error *error);

/* For a job across hosts: fails if NCCL_SOCKET_IFNAME leaves this host no interface. */
muster_status process_group_check_interfaces(muster_error *error);

/* Prints a failure, unless process 0 does that for all. Returns its exit status. */
enum exit_status process_group_report(struct process_group *group, muster_status status,
                                      const muster_error *error);

/* Fails the group in all processes, from any thread. The first failure stands. */
void process_group_fail(struct process_group *group, muster_status status, const char *text);

/* The same with MUSTER_ABORTED. If the group has already failed, `reason` becomes that failure. */
void process_group_abort(struct process_group *group, muster_error *reason);

/* Waits for all processes. Call it once, after a failed join too, when the failure is printed. */
void process_group_leave(struct process_group *group);

#endif
