/* The processes of `muster analyze` on several hosts. */
#include "tools/analyze/host_group.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/format.h"
#include "common/parse.h"
#include "formats/json_build.h"
#include "tools/fleet/host_list.h"
#include "transport/bootstrap/direct_query.h"

enum { REQUEST_END = 0, JOIN_SECONDS = 10 };

/* The time for an answer, from the latest answer of another host; and for a host that was silent.
 */
#define ANSWER_NS (3 * NS_PER_S)
#define SILENT_ANSWER_NS (500 * NS_PER_MS)

/* Without a query for this long, the standby takes over. The others wait several times as long. */
static uint64_t takeover_ns(const struct host_group *group)
{
    return 7 * NS_PER_S + (uint64_t)group->count * 20 * NS_PER_MS;
}

/* ---- Joining */

/* Slurm's list names the host of a process that has not joined, if each host has one process. */
static void name_absent_hosts(struct host_group *group, const struct launch *launch)
{
    const char *text = launch->in_slurm ? parse_environment("SLURM_STEP_NODELIST") : NULL;
    struct host_list hosts = {0};
    const bool has_names =
        text && host_list_parse(&hosts, text, NULL) == MUSTER_OK && hosts.count == group->count;
    for (int process = 0; process < group->count; process++)
        if (!*group->members[process].host)
            SET_TEXT(group->members[process].host,
                     has_names ? hosts.names[process]
                               : phrase("the host of process %d", process).text);
    host_list_free(&hosts);
}

static muster_status listen_for_queries(struct host_group *group, bool one_host,
                                        struct unique_id *id, muster_error *error)
{
    int listener = -1;
    group->members = calloc((size_t)group->count, sizeof *group->members);
    group->ids = calloc((size_t)group->count, sizeof *group->ids);
    group->other_hosts = json_object();
    if (!group->members || !group->ids || !group->other_hosts)
        return FAIL_MEMORY(error, "out of memory");
    TRY(local_settings_read(&group->settings, error));
    TRY(unique_id_listen(&group->settings, one_host, id, &listener, error));
    const muster_status status = rank_sockets_open(&group->sockets, id, listener, error);
    if (status != MUSTER_OK)
        group->sockets.poller = -1;
    return status;
}

static muster_status exchange_ids(struct host_group *group, struct process_group *processes,
                                  muster_error *error)
{
    struct unique_id id;
    struct group_member own = {0};
    host_name(own.host);
    record_sanitize_text(own.host, sizeof(struct record_rank_info){0}.host);
    TRY(process_group_agree(processes, listen_for_queries(group, processes->one_host, &id, error),
                            error));
    TRY(bootstrap_all_gather_ids(processes->bootstrap, &id, group->ids, error));
    TRY(bootstrap_all_gather(processes->bootstrap, &own, sizeof own, group->members, error));
    for (int process = group->count; process-- > 0;) {
        struct group_member *member = &group->members[process];
        record_sanitize_text(member->host, sizeof member->host);
        member->is_silent = group->ids[process].location.port == 0;
        if (!member->is_silent && process > 0)
            group->standby = process;
        if (!member->is_silent && strcmp(member->host, own.host) != 0)
            json_object_set_new(group->other_hosts, member->host, json_null());
    }
    name_absent_hosts(group, &processes->launch);
    return MUSTER_OK;
}

void host_group_join(struct host_group *group, struct process_group *processes,
                     muster_status status, muster_error *error)
{
    group->own = processes->launch.process;
    group->count = processes->launch.processes;
    group->sockets.poller = -1;
    processes->join_seconds = JOIN_SECONDS;
    status =
        process_group_join(processes, status == MUSTER_OK ? host_prepare(error) : status, error);
    if (status == MUSTER_OK)
        status = exchange_ids(group, processes, error);
    if (status != MUSTER_OK) {
        group->has_ended = true;
        group->exit_status = process_group_report(processes, status, error);
    }
    process_group_leave(processes);
    group->queried_at = clock_now();
}

/* ---- Answering */

/* A process that cannot answer says why, and hangs up. */
static void answer_query(struct host_group *group, struct rank_socket *caller)
{
    const struct host_request request = {caller->hello.generation, caller->hello.results};
    for (struct rank_socket *old; (old = TAILQ_FIRST(&group->sockets.clients)) != caller;)
        rank_sockets_drop(&group->sockets, old);
    free(group->reply);
    group->reply = NULL;
    if ((int)caller->hello.rank < group->coordinator || group->coordinator != group->own)
        group->coordinator = (int)caller->hello.rank;
    if (request.kind == REQUEST_END) {
        group->has_ended = true;
        group->exit_status = (enum exit_status)size_min(request.argument, EXIT_UNFINISHED);
    }
    size_t bytes = 0;
    muster_error error = {"out of memory"};
    FILE *stream = open_memstream(&group->reply, &bytes);
    const bool has_answer =
        stream &&
        (group->has_ended || group->answer(group->context, request, stream, &error) == MUSTER_OK) &&
        !ferror(stream);
    if (stream && fclose(stream) == 0 && has_answer && group->reply) {
        rank_sockets_send(&group->sockets, caller, WIRE_CONTRIBUTION, group->reply, bytes);
    } else {
        fprintf(stderr, "muster analyze: %s: %s\n", group->members[group->own].host, error.text);
        rank_sockets_drop(&group->sockets, caller);
    }
    group->queried_at = clock_now();
}

/* False if nothing has happened. */
static bool serve_event(struct host_group *group, uint64_t deadline)
{
    const struct rank_sockets_event event = rank_sockets_wait(&group->sockets, deadline);
    if (event.kind == RANK_SOCKETS_ADMITTED)
        answer_query(group, event.client);
    if (event.kind == RANK_SOCKETS_MESSAGE || event.kind == RANK_SOCKETS_LOST)
        rank_sockets_drop(&group->sockets, event.client);
    return event.kind != RANK_SOCKETS_IDLE;
}

static void replace_coordinator(struct host_group *group)
{
    const char *host = group->members[group->coordinator % group->count].host;
    if (group->own == group->standby) {
        fprintf(stderr, "muster analyze: process %d on %s is silent, so process %d takes over\n",
                group->coordinator, host, group->own);
        group->members[group->coordinator % group->count].is_silent = true;
        group->coordinator = group->own;
        return;
    }
    fprintf(stderr, "muster analyze: %s gives up, because process %d on %s is silent\n",
            group->members[group->own].host, group->coordinator, host);
    group->has_ended = true;
    group->exit_status = EXIT_UNFINISHED;
}

void host_group_serve(struct host_group *group, uint64_t deadline)
{
    if (group->count == 0)
        clock_sleep(deadline - size_min(clock_now(), deadline));
    while (group->count > 0 && !group->has_ended) {
        const uint64_t patience_ns = takeover_ns(group) * (group->own == group->standby ? 1 : 4);
        const uint64_t silent_at =
            group->own == group->coordinator ? CLOCK_NEVER : group->queried_at + patience_ns;
        if (serve_event(group, size_min(deadline, silent_at)))
            continue;
        if (clock_now() >= silent_at)
            replace_coordinator(group);
        if (clock_now() >= size_min(deadline, silent_at))
            return;
    }
}

/* ---- Querying */

static bool awaits_sound_host(const struct host_group *group, const struct unique_id *ids,
                              struct direct_query *query)
{
    for (int process = 0; process < group->count; process++)
        if (process != group->own && ids[process].location.port &&
            !group->members[process].is_silent && !direct_query_reply(query, process))
            return true;
    return false;
}

static void await_replies(struct host_group *group, const struct unique_id *ids,
                          struct direct_query *query)
{
    uint64_t answered_at = clock_now();
    for (int replies = 0; !group->has_ended;) {
        /* Read before the last poll, which then shows all answers that came by the deadline. */
        const uint64_t before = clock_now();
        if (direct_query_progress(query))
            return;
        if (direct_query_reply_count(query) > replies)
            answered_at = before;
        replies = direct_query_reply_count(query);
        if (before - answered_at >
            (awaits_sound_host(group, ids, query) ? ANSWER_NS : SILENT_ANSWER_NS))
            return;
        host_group_serve(group, clock_now() + NS_PER_MS);
    }
}

static muster_status query_ids(struct host_group *group, const struct unique_id *ids,
                               struct host_request request, host_reply_callback *take,
                               void *context, muster_error *error)
{
    const struct wire_hello hello = {.generation = request.kind,
                                     .results = request.argument,
                                     .rank = (uint32_t)group->own,
                                     .ranks = (uint32_t)group->count};
    struct direct_query *query = direct_query_open(ids, &group->settings, &hello, INT32_MAX);
    if (!query)
        return FAIL_MEMORY(error, "out of memory");
    await_replies(group, ids, query);
    for (int process = 0; process < group->count; process++) {
        struct wire_reader *reply = direct_query_reply(query, process);
        if (process != group->own && ids[process].location.port)
            group->members[process].is_silent = !reply;
        if (!reply || !take)
            continue;
        take(context, process, reply->payload, reply->header.length);
        reply->payload = NULL;
    }
    direct_query_close(query, NULL, 0);
    return MUSTER_OK;
}

muster_status host_group_query(struct host_group *group, struct host_request request, int only,
                               host_reply_callback *take, void *context, muster_error *error)
{
    if (group->count == 0)
        return MUSTER_OK;
    if (only < 0)
        return query_ids(group, group->ids, request, take, context, error);
    struct unique_id *ids = calloc((size_t)group->count, sizeof *ids);
    if (!ids)
        return FAIL_MEMORY(error, "out of memory");
    ids[only] = group->ids[only];
    const muster_status status = query_ids(group, ids, request, take, context, error);
    free(ids);
    return status;
}

/* A host with several processes has answered if any of them has. */
json_t *host_group_silent_hosts(const struct host_group *group)
{
    json_t *hosts = json_object();
    for (int process = 0; process < group->count; process++)
        if (group->members[process].is_silent)
            hosts = json_with(hosts, group->members[process].host, json_null());
    for (int process = 0; process < group->count; process++)
        if (!group->members[process].is_silent)
            json_object_del(hosts, group->members[process].host);
    return hosts;
}

/* mpirun kills all processes when one exits with a failure, so the output must be complete. */
enum exit_status host_group_close(struct host_group *group, enum exit_status status)
{
    fflush(stdout);
    if (host_group_is_coordinator(group))
        (void)host_group_query(group, (struct host_request){REQUEST_END, status}, -1, NULL, NULL,
                               NULL);
    else
        status = group->exit_status;
    if (group->count > 0 && group->sockets.poller >= 0)
        rank_sockets_close(&group->sockets);
    json_decref(group->other_hosts);
    free(group->members);
    free(group->ids);
    free(group->reply);
    return status;
}
