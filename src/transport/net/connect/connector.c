/*
 * Three crews run the introductions, so that none waits for a thread that waits for it: one
 * answers, one calls for links that are needed, and one tries lost rails, whose calls mostly time
 * out.
 */
#include "transport/net/connect/connector.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "transport/net/connect/handshake.h"
#include "transport/net/connect/thread_pool.h"
#include "transport/socket/connect.h"

enum { ANSWERERS, CALLERS, REPAIRERS, CREWS };
enum { ANSWERING_HANDS = 8, CALLING_HANDS = 16, REPAIRING_HANDS = 8 };

/* Event descriptors. The first two stay readable once they are. */
enum { STARTED, CLOSING, RESULTS, SIGNALS };

struct task {
    struct errand errand;
    struct introduction introduction;
    struct net_conn_info theirs;
    bool answers, succeeded;
};

struct connector {
    const struct roster *roster;
    uint64_t timeout_ns;
    _Atomic(const struct net_remote_range *) ranges;
    struct crossings crossings;
    struct door *door;
    struct crew crews[CREWS];
    int signals[SIGNALS];

    atomic_bool has_results;
    pthread_mutex_t lock; /* for the rest */
    STAILQ_HEAD(results, errand) results;
    muster_error shortage; /* of memory, threads or descriptors, which fails the network */
};

static void announce_and_unlock(struct connector *connector)
{
    connector->has_results = true;
    eventfd_write(connector->signals[RESULTS], 1);
    pthread_mutex_unlock(&connector->lock);
}

static void post(struct connector *connector, struct task *task)
{
    pthread_mutex_lock(&connector->lock);
    STAILQ_INSERT_TAIL(&connector->results, &task->errand, link);
    announce_and_unlock(connector);
}

static void post_shortage(struct connector *connector, const char *text)
{
    pthread_mutex_lock(&connector->lock);
    error_format(&connector->shortage, "%s", text);
    announce_and_unlock(connector);
}

static struct task *new_task(struct connector *connector, const struct connect_request *request,
                             int conn_index)
{
    struct task *task = calloc(1, sizeof *task);
    if (task)
        task->introduction = (struct introduction){.crossings = &connector->crossings,
                                                   .roster = connector->roster,
                                                   .closing = connector->signals[CLOSING],
                                                   .timeout_ns = connector->timeout_ns,
                                                   .request = *request,
                                                   .conn_index = conn_index,
                                                   .socket = -1};
    else
        post_shortage(
            connector,
            phrase("no memory to connect to another rank%s", error_limits(ENOMEM).text).text);
    return task;
}

static void free_task(struct task *task)
{
    introduction_release(&task->introduction);
    free(task);
}

/* False if the connector closes first. */
static bool await_start(struct connector *connector, struct introduction *introduction)
{
    if (!socket_await(connector->signals[STARTED], POLLIN,
                      (struct socket_limit){WIRE_NEVER, introduction->closing}))
        return false;
    introduction->range = atomic_load(&connector->ranges) + introduction->request.peer;
    return true;
}

static void answer(void *context, struct errand *errand)
{
    struct task *task = (struct task *)errand;
    task->succeeded = await_start(context, &task->introduction) &&
                      introduction_answer(&task->introduction, &task->theirs);
    if (task->introduction.lacks_resources)
        post_shortage(context, task->introduction.error.text);
    if (task->succeeded)
        post(context, task);
    else
        free_task(task);
}

static void call_lanes(void *context, struct errand *errand)
{
    struct connector *connector = context;
    struct task *task = (struct task *)errand;
    const struct connect_request request = task->introduction.request;
    for (int next = 1; task; next++) {
        struct introduction *introduction = &task->introduction;
        const bool succeeded =
            await_start(connector, introduction) && introduction_call(introduction);
        if (introduction->lacks_resources)
            post_shortage(connector, introduction->error.text);
        task->succeeded = succeeded;
        post(connector, task);
        task = succeeded && next < request.conns ? new_task(connector, &request, next) : NULL;
    }
}

static void admit(void *context, int socket, const struct hello *hello,
                  const struct connect_request *request)
{
    struct connector *connector = context;
    struct task *task = new_task(connector, request, hello->conn_index);
    if (!task) {
        wire_close(socket);
        return;
    }
    task->answers = true;
    task->theirs = hello->card;
    task->introduction.socket = socket;
    muster_error error;
    if (crew_send(&connector->crews[ANSWERERS], &task->errand, &error) != MUSTER_OK) {
        post_shortage(connector, error.text);
        free_task(task);
    }
}

static void jammed(void *context)
{
    muster_error error;
    error_format_errno(&error, "cannot accept a connection");
    post_shortage(context, error.text);
}

static muster_status open_door(struct connector *connector, int listener, muster_error *error)
{
    const struct roster *roster = connector->roster;
    for (int i = 0; i < SIGNALS; i++) {
        connector->signals[i] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        if (connector->signals[i] < 0)
            return FAIL_ERRNO(error, "cannot create an event descriptor for the network");
    }
    const struct door_config config = {.rules = {roster_card(roster, roster->rank)->secret,
                                                 roster->rank, roster->ranks,
                                                 roster->provider->nic_count},
                                       .listener = listener,
                                       .closing = connector->signals[CLOSING],
                                       .context = connector,
                                       .admit = admit,
                                       .jammed = jammed};
    return door_open(&connector->door, &config, error);
}

muster_status connector_open(struct connector **opened, const struct roster *roster, int listener,
                             uint64_t timeout_ns, muster_error *error)
{
    struct connector *connector = malloc(sizeof *connector);
    if (!connector)
        return FAIL_MEMORY(error, "no memory to connect to other ranks");
    *connector =
        (struct connector){.roster = roster, .timeout_ns = timeout_ns, .signals = {-1, -1, -1}};
    pthread_mutex_init(&connector->lock, NULL);
    STAILQ_INIT(&connector->results);
    crew_init(&connector->crews[ANSWERERS], ANSWERING_HANDS, answer, connector);
    crew_init(&connector->crews[CALLERS], CALLING_HANDS, call_lanes, connector);
    crew_init(&connector->crews[REPAIRERS], REPAIRING_HANDS, call_lanes, connector);
    const muster_status status = open_door(connector, listener, error);
    if (status == MUSTER_OK)
        *opened = connector;
    else
        connector_close(connector);
    return status;
}

void connector_start(struct connector *connector, const struct net_remote_range *ranges)
{
    connector->ranges = ranges;
    eventfd_write(connector->signals[STARTED], 1);
}

muster_status connector_call(struct connector *connector, const struct connect_request *request,
                             muster_error *error)
{
    struct task *task = new_task(connector, request, 0);
    if (!task)
        return FAIL_MEMORY(error, "no memory to connect to rank %d", request->peer);
    const muster_status status =
        crew_send(&connector->crews[request->repair ? REPAIRERS : CALLERS], &task->errand, error);
    if (status != MUSTER_OK)
        free(task);
    return status;
}

int connector_descriptor(const struct connector *connector)
{
    return connector->signals[RESULTS];
}

static void report(const struct task *task, struct bond *bond)
{
    const struct introduction *introduction = &task->introduction;
    const struct connect_request *request = &introduction->request;
    if (introduction->conn)
        bond_add_conn(bond, request, introduction->conn_index, introduction->conn,
                      introduction->socket);
    else if (task->answers)
        bond_connect(bond, request->peer);
    else
        bond_connect_ended(bond, request, task->succeeded ? NULL : introduction->error.text);
}

bool connector_report(struct connector *connector, struct bond *bond)
{
    if (!connector->has_results)
        return false;
    eventfd_t ignored;
    pthread_mutex_lock(&connector->lock);
    connector->has_results = false;
    eventfd_read(connector->signals[RESULTS], &ignored);
    struct errand *next = STAILQ_FIRST(&connector->results);
    STAILQ_INIT(&connector->results);
    if (connector->shortage.text[0])
        bond_fail(bond, MUSTER_SYSTEM, "%s", connector->shortage.text);
    pthread_mutex_unlock(&connector->lock);
    while (next) {
        struct task *task = (struct task *)next;
        next = STAILQ_NEXT(next, link);
        report(task, bond);
        free(task);
    }
    return true;
}

void connector_close(struct connector *connector)
{
    if (!connector)
        return;
    eventfd_write(connector->signals[CLOSING], 1);
    door_close(connector->door);
    for (int i = 0; i < CREWS; i++)
        crew_dismiss(&connector->crews[i]);
    for (struct errand *next = STAILQ_FIRST(&connector->results); next;) {
        struct task *task = (struct task *)next;
        next = STAILQ_NEXT(next, link);
        free_task(task);
    }
    for (int i = 0; i < SIGNALS; i++)
        if (connector->signals[i] >= 0)
            close(connector->signals[i]);
    pthread_mutex_destroy(&connector->lock);
    free(connector);
}
