/*
 * The processes of `muster analyze` on several hosts. One of them, the coordinator, queries the
 * others, and the others only answer.
 *
 * They find each other through a process group, and then leave it: a bootstrap fails as a whole
 * when one host does, and here a host that does not answer is evidence. The first process is the
 * coordinator, and the second takes over if the first falls silent.
 */
#ifndef MUSTER_TOOLS_ANALYZE_HOST_GROUP_H
#define MUSTER_TOOLS_ANALYZE_HOST_GROUP_H

#include <jansson.h>
#include <stdio.h>

#include "common/host.h"
#include "launch/process_group.h"
#include "transport/bootstrap/rank_sockets.h"

struct host_request {
    uint64_t kind; /* 0 is taken: it ends the processes, with the argument as their exit status */
    uint64_t argument;
};

struct group_member {
    char host[HOST_NAME_SIZE];
    bool is_silent; /* it has not answered the last query */
};

/* Set the first two fields, and leave the others zero. A single process needs no join. */
struct host_group {
    /* Writes this process's answer. */
    muster_status (*answer)(void *context, struct host_request request, FILE *stream,
                            muster_error *error);
    void *context;

    int own, count; /* by the launcher's numbers; `count` is 0 for a single process */
    struct group_member *members;
    struct unique_id *ids;
    json_t *other_hosts; /* its keys are the hosts of the other processes that have joined */
    struct local_settings settings;
    struct rank_sockets sockets;
    char *reply;

    int coordinator;
    int standby; /* the process that takes over */
    uint64_t queried_at;
    bool has_ended;
    enum exit_status exit_status;
};

/* Joins `processes`, and leaves that group again. A failure is printed, and ends the host group. */
void host_group_join(struct host_group *group, struct process_group *processes,
                     muster_status status, muster_error *error);

static inline bool host_group_is_coordinator(const struct host_group *group)
{
    return group->own == group->coordinator && !group->has_ended;
}

/* Answers queries until the deadline, or until the group has ended or this process must take over.
 */
void host_group_serve(struct host_group *group, uint64_t deadline);

/* Gets each reply, which is from malloc, and which it owns. */
typedef void host_reply_callback(void *context, int process, char *reply, size_t bytes);

/* Queries process `only`, or all others if that is -1, and waits some seconds for their replies. */
muster_status host_group_query(struct host_group *group, struct host_request request, int only,
                               host_reply_callback *take, void *context, muster_error *error);

/* An object whose keys are the hosts that have not answered; NULL if memory runs out. */
json_t *host_group_silent_hosts(const struct host_group *group);

/* The coordinator ends all processes with its status. Returns this process's status. */
enum exit_status host_group_close(struct host_group *group, enum exit_status status);

#endif
