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
#include "transport/net/connect/conn_setup.h"
#include "transport/net/connect/thread_pool.h"
#include "transport/socket/socket.h"

enum { ACCEPT_POOL, CONNECT_POOL, REDIAL_POOL, POOLS };
enum { ACCEPT_THREADS = 8, CONNECT_THREADS = 16, REDIAL_THREADS = 8 };

/* Event descriptors. The first two stay readable once they are. */
enum { STARTED, CLOSING, RESULTS, EVENTS };

struct connector_job {
    struct thread_pool_job thread_pool_job;
    struct setup setup;
    struct net_conn_info theirs;
    bool accepted, succeeded;
};

struct connector {
    const struct peer_table *peer_table;
    uint64_t timeout_ns;
    _Atomic(const struct net_remote_range *) ranges;
    struct cross_rail_results cross_rail;
    struct door *door;
    struct thread_pool pools[POOLS];
    int events[EVENTS];

    atomic_bool has_results;
    pthread_mutex_t lock; /* for the rest */
    STAILQ_HEAD(results, thread_pool_job) results;
    muster_error shortage; /* of memory, threads or descriptors, which fails the network */
};

static void announce_and_unlock(struct connector *connector)
{
    connector->has_results = true;
    eventfd_write(connector->events[RESULTS], 1);
    pthread_mutex_unlock(&connector->lock);
}

static void post(struct connector *connector, struct connector_job *task)
{
    pthread_mutex_lock(&connector->lock);
    STAILQ_INSERT_TAIL(&connector->results, &task->thread_pool_job, link);
    announce_and_unlock(connector);
}

static void post_shortage(struct connector *connector, const char *text)
{
    pthread_mutex_lock(&connector->lock);
    error_format(&connector->shortage, "%s", text);
    announce_and_unlock(connector);
}

static struct connector_job *new_task(struct connector *connector,
                                      const struct connect_request *request, int conn_index)
{
    struct connector_job *task = calloc(1, sizeof *task);
    if (task)
        task->setup = (struct setup){.cross_rail = &connector->cross_rail,
                                     .peer_table = connector->peer_table,
                                     .cancel = connector->events[CLOSING],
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

static void free_task(struct connector_job *task)
{
    conn_setup_release(&task->setup);
    free(task);
}

/* False if the connector closes first. */
static bool await_start(struct connector *connector, struct setup *setup)
{
    if (!socket_await(connector->events[STARTED], POLLIN,
                      (struct socket_limit){CLOCK_NEVER, setup->cancel}))
        return false;
    setup->range = atomic_load(&connector->ranges) + setup->request.peer;
    return true;
}

static void run_accept(void *context, struct thread_pool_job *thread_pool_job)
{
    struct connector_job *task = (struct connector_job *)thread_pool_job;
    task->succeeded =
        await_start(context, &task->setup) && conn_setup_accept(&task->setup, &task->theirs);
    if (task->setup.lacks_resources)
        post_shortage(context, task->setup.error.text);
    if (task->succeeded)
        post(context, task);
    else
        free_task(task);
}

static void run_connect(void *context, struct thread_pool_job *thread_pool_job)
{
    struct connector *connector = context;
    struct connector_job *task = (struct connector_job *)thread_pool_job;
    const struct connect_request request = task->setup.request;
    for (int next = 1; task; next++) {
        struct setup *setup = &task->setup;
        const bool succeeded = await_start(connector, setup) && conn_setup_connect(setup);
        if (setup->lacks_resources)
            post_shortage(connector, setup->error.text);
        task->succeeded = succeeded;
        post(connector, task);
        task = succeeded && next < request.conns ? new_task(connector, &request, next) : NULL;
    }
}

static void admit(void *context, int socket, const struct conn_hello *hello,
                  const struct connect_request *request)
{
    struct connector *connector = context;
    struct connector_job *task = new_task(connector, request, hello->conn_index);
    if (!task) {
        socket_close(socket);
        return;
    }
    task->accepted = true;
    task->theirs = hello->card;
    task->setup.socket = socket;
    muster_error error;
    if (thread_pool_submit(&connector->pools[ACCEPT_POOL], &task->thread_pool_job, &error) !=
        MUSTER_OK) {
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
    const struct peer_table *peer_table = connector->peer_table;
    for (int i = 0; i < EVENTS; i++) {
        connector->events[i] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        if (connector->events[i] < 0)
            return FAIL_ERRNO(error, "cannot create an event descriptor for the network");
    }
    const struct door_config config = {
        .rules = {peer_table_entry(peer_table, peer_table->rank)->secret, peer_table->rank,
                  peer_table->ranks, peer_table->provider->nic_count},
        .listener = listener,
        .cancel = connector->events[CLOSING],
        .context = connector,
        .admit = admit,
        .jammed = jammed};
    return door_open(&connector->door, &config, error);
}

muster_status connector_open(struct connector **opened, const struct peer_table *peer_table,
                             int listener, uint64_t timeout_ns, muster_error *error)
{
    struct connector *connector = malloc(sizeof *connector);
    if (!connector)
        return FAIL_MEMORY(error, "no memory to connect to other ranks");
    *connector = (struct connector){
        .peer_table = peer_table, .timeout_ns = timeout_ns, .events = {-1, -1, -1}};
    pthread_mutex_init(&connector->lock, NULL);
    STAILQ_INIT(&connector->results);
    thread_pool_init(&connector->pools[ACCEPT_POOL], ACCEPT_THREADS, run_accept, connector);
    thread_pool_init(&connector->pools[CONNECT_POOL], CONNECT_THREADS, run_connect, connector);
    thread_pool_init(&connector->pools[REDIAL_POOL], REDIAL_THREADS, run_connect, connector);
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
    eventfd_write(connector->events[STARTED], 1);
}

muster_status connector_connect(struct connector *connector, const struct connect_request *request,
                                muster_error *error)
{
    struct connector_job *task = new_task(connector, request, 0);
    if (!task)
        return FAIL_MEMORY(error, "no memory to connect to rank %d", request->peer);
    const muster_status status =
        thread_pool_submit(&connector->pools[request->repair ? REDIAL_POOL : CONNECT_POOL],
                           &task->thread_pool_job, error);
    if (status != MUSTER_OK)
        free(task);
    return status;
}

int connector_descriptor(const struct connector *connector)
{
    return connector->events[RESULTS];
}

static void report(const struct connector_job *task, struct bond *bond)
{
    const struct setup *setup = &task->setup;
    const struct connect_request *request = &setup->request;
    if (setup->conn)
        bond_add_conn(bond, request, setup->conn_index, setup->conn, setup->socket);
    else if (task->accepted)
        bond_connect(bond, request->peer);
    else
        bond_connect_ended(bond, request, task->succeeded ? NULL : setup->error.text);
}

bool connector_report(struct connector *connector, struct bond *bond)
{
    if (!connector->has_results)
        return false;
    eventfd_t ignored;
    pthread_mutex_lock(&connector->lock);
    connector->has_results = false;
    eventfd_read(connector->events[RESULTS], &ignored);
    struct thread_pool_job *next = STAILQ_FIRST(&connector->results);
    STAILQ_INIT(&connector->results);
    if (connector->shortage.text[0])
        bond_fail(bond, MUSTER_SYSTEM, "%s", connector->shortage.text);
    pthread_mutex_unlock(&connector->lock);
    while (next) {
        struct connector_job *task = (struct connector_job *)next;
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
    eventfd_write(connector->events[CLOSING], 1);
    door_close(connector->door);
    for (int i = 0; i < POOLS; i++)
        thread_pool_destroy(&connector->pools[i]);
    for (struct thread_pool_job *next = STAILQ_FIRST(&connector->results); next;) {
        struct connector_job *task = (struct connector_job *)next;
        next = STAILQ_NEXT(next, link);
        free_task(task);
    }
    for (int i = 0; i < EVENTS; i++)
        if (connector->events[i] >= 0)
            close(connector->events[i]);
    pthread_mutex_destroy(&connector->lock);
    free(connector);
}
