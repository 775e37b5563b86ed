/*
 * Running connection set-ups on threads. There are three pools, so that no set-up waits for a
 * thread that waits for it: one accepts, one connects the links that are needed, and one redials
 * lost NIC pairs, which mostly times out.
 */
#include "transport/net/connect/connector.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "common/threads.h"
#include "transport/net/connect/conn_setup.h"
#include "transport/net/connect/thread_pool.h"

#define SHORTAGE_PAUSE_NS (100 * NS_PER_MS)

enum { ACCEPT_POOL, CONNECT_POOL, REDIAL_POOL, POOLS };
enum { ACCEPT_THREADS = 8, CONNECT_THREADS = 16, REDIAL_THREADS = 8 };

/* Event descriptors. The first two stay readable once they are. */
enum { STARTED, CLOSING, RESULTS, EVENTS };

struct connector_job {
    struct thread_pool_job base;
    struct conn_setup setup;
    struct net_conn_info theirs;
    bool accepted, succeeded;
};

struct connector {
    const struct peer_table *peer_table;
    uint64_t timeout_ns;
    _Atomic(const struct net_remote_range *) ranges;
    struct cross_rail_results cross_rail;
    struct listener *listener; /* NULL until its thread runs */
    pthread_t listener_thread;
    struct thread_pool pools[POOLS];
    int events[EVENTS];

    atomic_bool has_results;
    pthread_mutex_t lock; /* for the rest */
    STAILQ_HEAD(results, thread_pool_job) results;
    muster_error shortage; /* of memory, threads or descriptors, which fails the network */
};

static void signal_and_unlock(struct connector *connector)
{
    connector->has_results = true;
    eventfd_write(connector->events[RESULTS], 1);
    pthread_mutex_unlock(&connector->lock);
}

static void post(struct connector *connector, struct connector_job *job)
{
    pthread_mutex_lock(&connector->lock);
    STAILQ_INSERT_TAIL(&connector->results, &job->base, link);
    signal_and_unlock(connector);
}

static void post_shortage(struct connector *connector, const char *text)
{
    pthread_mutex_lock(&connector->lock);
    error_format(&connector->shortage, "%s", text);
    signal_and_unlock(connector);
}

static struct connector_job *new_job(struct connector *connector,
                                     const struct connect_request *request, int conn_index)
{
    struct connector_job *job = calloc(1, sizeof *job);
    if (job)
        job->setup = (struct conn_setup){.cross_rail = &connector->cross_rail,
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
    return job;
}

static void free_job(struct connector_job *job)
{
    conn_setup_release(&job->setup);
    free(job);
}

/* False if the connector closes first. */
static bool await_start(struct connector *connector, struct conn_setup *setup)
{
    if (!socket_await(connector->events[STARTED], POLLIN,
                      (struct socket_limit){CLOCK_NEVER, setup->cancel}))
        return false;
    setup->range = atomic_load(&connector->ranges) + setup->request.peer;
    return true;
}

static void run_accept(void *context, struct thread_pool_job *base)
{
    struct connector_job *job = (struct connector_job *)base;
    job->succeeded =
        await_start(context, &job->setup) && conn_setup_accept(&job->setup, &job->theirs);
    if (job->setup.lacks_resources)
        post_shortage(context, job->setup.error.text);
    if (job->succeeded)
        post(context, job);
    else
        free_job(job);
}

static void run_connect(void *context, struct thread_pool_job *base)
{
    struct connector *connector = context;
    struct connector_job *job = (struct connector_job *)base;
    const struct connect_request request = job->setup.request;
    for (int next = 1; job; next++) {
        struct conn_setup *setup = &job->setup;
        const bool succeeded = await_start(connector, setup) && conn_setup_connect(setup);
        if (setup->lacks_resources)
            post_shortage(connector, setup->error.text);
        job->succeeded = succeeded;
        post(connector, job);
        job = succeeded && next < request.conns ? new_job(connector, &request, next) : NULL;
    }
}

static void submit_accepted(struct connector *connector, int socket,
                            const struct conn_setup_hello *hello)
{
    struct connect_request request;
    struct connector_job *job = conn_setup_parse_hello(connector->peer_table, hello, &request)
                                    ? new_job(connector, &request, hello->conn_index)
                                    : NULL;
    if (!job) {
        socket_close(socket);
        return;
    }
    job->accepted = true;
    job->theirs = hello->info;
    job->setup.socket = socket;
    muster_error error;
    if (thread_pool_submit(&connector->pools[ACCEPT_POOL], &job->base, &error) != MUSTER_OK) {
        post_shortage(connector, error.text);
        free_job(job);
    }
}

static void *run_listener(void *argument)
{
    struct connector *connector = argument;
    const struct socket_limit until_closed = {CLOCK_NEVER, connector->events[CLOSING]};
    for (;;) {
        struct conn_setup_hello hello;
        const int socket = listener_accept(connector->listener, &hello, sizeof hello, until_closed);
        if (socket >= 0) {
            submit_accepted(connector, socket, &hello);
        } else if (errno == ECANCELED) {
            return NULL;
        } else {
            muster_error error;
            error_format_errno(&error, "cannot accept a connection");
            post_shortage(connector, error.text);
            (void)socket_await(until_closed.cancel, POLLIN,
                               socket_until(clock_now() + SHORTAGE_PAUSE_NS));
        }
    }
}

static muster_status start_listener(struct connector *connector, struct listener *listener,
                                    muster_error *error)
{
    for (int i = 0; i < EVENTS; i++) {
        connector->events[i] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        if (connector->events[i] < 0)
            return FAIL_ERRNO(error, "cannot create an event descriptor for the network");
    }
    connector->listener = listener;
    const muster_status status =
        thread_start(&connector->listener_thread, run_listener, connector, error);
    if (status != MUSTER_OK)
        connector->listener = NULL;
    return status;
}

muster_status connector_open(struct connector **opened, const struct peer_table *peer_table,
                             struct listener *listener, uint64_t timeout_ns, muster_error *error)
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
    const muster_status status = start_listener(connector, listener, error);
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
    struct connector_job *job = new_job(connector, request, 0);
    if (!job)
        return FAIL_MEMORY(error, "no memory to connect to rank %d", request->peer);
    const muster_status status = thread_pool_submit(
        &connector->pools[request->repair ? REDIAL_POOL : CONNECT_POOL], &job->base, error);
    if (status != MUSTER_OK)
        free(job);
    return status;
}

int connector_descriptor(const struct connector *connector)
{
    return connector->events[RESULTS];
}

static void report(const struct connector_job *job, struct bond *bond)
{
    const struct conn_setup *setup = &job->setup;
    const struct connect_request *request = &setup->request;
    if (setup->conn)
        bond_add_conn(bond, request, setup->conn_index, setup->conn, setup->socket);
    else if (job->accepted)
        bond_connect(bond, request->peer);
    else
        bond_connect_ended(bond, request, job->succeeded ? NULL : setup->error.text);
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
        struct connector_job *job = (struct connector_job *)next;
        next = STAILQ_NEXT(next, link);
        report(job, bond);
        free(job);
    }
    return true;
}

void connector_close(struct connector *connector)
{
    if (!connector)
        return;
    eventfd_write(connector->events[CLOSING], 1);
    if (connector->listener)
        pthread_join(connector->listener_thread, NULL);
    for (int i = 0; i < POOLS; i++)
        thread_pool_destroy(&connector->pools[i]);
    for (struct thread_pool_job *next = STAILQ_FIRST(&connector->results); next;) {
        struct connector_job *job = (struct connector_job *)next;
        next = STAILQ_NEXT(next, link);
        free_job(job);
    }
    for (int i = 0; i < EVENTS; i++)
        if (connector->events[i] >= 0)
            close(connector->events[i]);
    pthread_mutex_destroy(&connector->lock);
    free(connector);
}
