/*
 * Running connection set-ups on threads. There are three pools, so that no set-up waits for a
 * thread that waits for it: one accepts, one connects the links that are needed, and one redials
 * lost NIC pairs, which mostly times out. A pool's threads end when they have been idle for a
 * while, and the listeners of a process share one thread. So an idle connector has no thread.
 */
#include "transport/net/connect/connector.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "common/shared_thread.h"
#include "transport/net/connect/conn_setup.h"

#define IDLE_THREAD_NS (250 * NS_PER_MS)

enum { ACCEPT_POOL, CONNECT_POOL, REDIAL_POOL, POOLS };
static const int max_threads[POOLS] = {8, 16, 8};

/* Event descriptors. The first two stay readable once they are. */
enum { STARTED, CLOSING, RESULTS, EVENTS };

struct connector_job {
    STAILQ_ENTRY(connector_job) link;
    struct conn_setup setup;
    struct net_conn_info theirs;
    bool accepted, succeeded;
};

STAILQ_HEAD(connector_jobs, connector_job);

/* Its threads are started as they are needed, up to a limit. */
struct thread_pool {
    struct connector *connector;
    struct connector_jobs jobs;
    pthread_cond_t has_jobs, has_no_threads;
    int unfinished, thread_count, max_threads;
    pthread_t last_ended; /* the next thread to end joins it */
    bool any_ended;
};

struct connector {
    const struct peer_table *peer_table;
    uint64_t timeout_ns;
    _Atomic(const struct net_remote_range *) ranges;
    struct cross_rail_results cross_rail;
    struct listener *listener;
    struct shared_task listener_task;
    int events[EVENTS];

    pthread_mutex_t pools_lock;
    struct thread_pool pools[POOLS];
    bool closing;

    atomic_bool has_results;
    pthread_mutex_t lock; /* for the rest */
    struct connector_jobs results;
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
    STAILQ_INSERT_TAIL(&connector->results, job, link);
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

static void run_accept(struct connector *connector, struct connector_job *job)
{
    job->succeeded =
        await_start(connector, &job->setup) && conn_setup_accept(&job->setup, &job->theirs);
    if (job->setup.lacks_resources)
        post_shortage(connector, job->setup.error.text);
    if (job->succeeded)
        post(connector, job);
    else
        free_job(job);
}

static void run_connect(struct connector *connector, struct connector_job *job)
{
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

/* The lock is held before and after. NULL if the thread is to end. */
static struct connector_job *await_job(struct thread_pool *pool)
{
    const uint64_t deadline = clock_now() + IDLE_THREAD_NS;
    for (bool in_time = true; in_time && STAILQ_EMPTY(&pool->jobs) && !pool->connector->closing;)
        in_time = condition_wait(&pool->has_jobs, &pool->connector->pools_lock, deadline);
    return STAILQ_FIRST(&pool->jobs);
}

static void *run_jobs(void *argument)
{
    struct thread_pool *pool = argument;
    struct connector *connector = pool->connector;
    pthread_mutex_lock(&connector->pools_lock);
    for (struct connector_job *job; (job = await_job(pool));) {
        STAILQ_REMOVE_HEAD(&pool->jobs, link);
        pthread_mutex_unlock(&connector->pools_lock);
        (job->accepted ? run_accept : run_connect)(connector, job);
        pthread_mutex_lock(&connector->pools_lock);
        pool->unfinished--;
    }
    const pthread_t previous = pool->last_ended;
    const bool has_previous = pool->any_ended;
    pool->last_ended = pthread_self();
    pool->any_ended = true;
    if (--pool->thread_count == 0)
        pthread_cond_signal(&pool->has_no_threads);
    pthread_mutex_unlock(&connector->pools_lock);
    if (has_previous)
        pthread_join(previous, NULL);
    return NULL;
}

/* From any thread. It fails, and frees the job, if the pool can have no thread. */
static muster_status submit(struct thread_pool *pool, struct connector_job *job,
                            muster_error *error)
{
    muster_status status = MUSTER_OK;
    pthread_mutex_lock(&pool->connector->pools_lock);
    if (pool->unfinished >= pool->thread_count && pool->thread_count < pool->max_threads) {
        pthread_t thread;
        status = thread_start(&thread, run_jobs, pool, error);
        pool->thread_count += status == MUSTER_OK;
    }
    if (pool->thread_count > 0) {
        status = MUSTER_OK;
        STAILQ_INSERT_TAIL(&pool->jobs, job, link);
        pool->unfinished++;
        pthread_cond_signal(&pool->has_jobs);
    } else {
        free_job(job);
    }
    pthread_mutex_unlock(&pool->connector->pools_lock);
    return status;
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
    if (submit(&connector->pools[ACCEPT_POOL], job, &error) != MUSTER_OK)
        post_shortage(connector, error.text);
}

/* Takes one step. After a shortage the network fails, and the listener would stay readable. */
static uint64_t accept_next(void *context)
{
    struct connector *connector = context;
    struct conn_setup_hello hello;
    const int socket = listener_accept(connector->listener, &hello, sizeof hello, socket_until(0));
    if (socket >= 0) {
        submit_accepted(connector, socket, &hello);
    } else if (errno != ETIMEDOUT) {
        muster_error error;
        error_format_errno(&error, "cannot accept a connection");
        post_shortage(connector, error.text);
        shared_task_halt(&connector->listener_task, 0);
    }
    return CLOCK_NEVER;
}

static muster_status start_listener(struct connector *connector, struct listener *listener,
                                    muster_error *error)
{
    for (int i = 0; i < EVENTS; i++) {
        connector->events[i] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
        if (connector->events[i] < 0)
            return FAIL_ERRNO(error, "cannot create an event descriptor for the network");
    }
    /* Only this end can see that a path loses the response, and its reset tells the dialer. */
    listener->peer_timeout_ns = CONNECT_NS;
    connector->listener = listener;
    connector->listener_task =
        (struct shared_task){accept_next, connector, .descriptor = listener->poller};
    return shared_task_start(&connector->listener_task, SHARED_THREAD_LISTENER, error);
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
    pthread_mutex_init(&connector->pools_lock, NULL);
    for (int i = 0; i < POOLS; i++) {
        struct thread_pool *pool = &connector->pools[i];
        *pool = (struct thread_pool){connector, .max_threads = max_threads[i]};
        STAILQ_INIT(&pool->jobs);
        condition_open(&pool->has_jobs);
        condition_open(&pool->has_no_threads);
    }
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
    return submit(&connector->pools[request->repair ? REDIAL_POOL : CONNECT_POOL], job, error);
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
        bond_connect(bond, request->peer, request->wants_standby);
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
    struct connector_job *next = STAILQ_FIRST(&connector->results);
    STAILQ_INIT(&connector->results);
    if (connector->shortage.text[0])
        bond_fail(bond, MUSTER_SYSTEM, "%s", connector->shortage.text);
    pthread_mutex_unlock(&connector->lock);
    while (next) {
        struct connector_job *job = next;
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
    shared_task_stop(&connector->listener_task);
    pthread_mutex_lock(&connector->pools_lock);
    connector->closing = true;
    for (struct thread_pool *pool = connector->pools; pool < connector->pools + POOLS; pool++) {
        pthread_cond_broadcast(&pool->has_jobs);
        while (pool->thread_count > 0)
            pthread_cond_wait(&pool->has_no_threads, &connector->pools_lock);
    }
    pthread_mutex_unlock(&connector->pools_lock);
    for (struct thread_pool *pool = connector->pools; pool < connector->pools + POOLS; pool++) {
        if (pool->any_ended)
            pthread_join(pool->last_ended, NULL);
        pthread_cond_destroy(&pool->has_jobs);
        pthread_cond_destroy(&pool->has_no_threads);
    }
    pthread_mutex_destroy(&connector->pools_lock);
    for (struct connector_job *next = STAILQ_FIRST(&connector->results); next;) {
        struct connector_job *job = next;
        next = STAILQ_NEXT(next, link);
        free_job(job);
    }
    for (int i = 0; i < EVENTS; i++)
        if (connector->events[i] >= 0)
            close(connector->events[i]);
    pthread_mutex_destroy(&connector->lock);
    free(connector);
}
