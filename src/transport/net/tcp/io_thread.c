/* A thread that reads and writes some of the provider's sockets. */
#include "transport/net/tcp/io_thread.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/threads.h"
#include "transport/net/tcp/frames.h"

/* Waking takes about as long as sending a slot, so an idle I/O thread first polls for this long. */
#define LINGER_NS (300 * NS_PER_US)

/* One read may end a payload, fill the read buffer with headers, and find the conn broken. */
enum {
    EVENTS_PER_READ = TCP_READ_BUFFER_BYTES / sizeof(struct tcp_frame_header) + 3,
    RING_EVENTS = 512,
    EPOLL_BATCH = 16
};

struct io_event {
    struct tcp_conn *conn; /* NULL once the conn is removed */
    bool broke;
    uint64_t words[FRAME_WORDS];
};

struct tcp_io_thread {
    struct tcp_epoll_set epoll_set;
    int stop_fd; /* wakes the thread when it is to stop */
    pthread_t thread;
    pthread_mutex_t serving; /* held from epoll_wait until the last use of the conns it returned */
    atomic_bool lock_wanted; /* a thread waits for that lock, which is not fair */
    atomic_bool stopping;
    atomic_uint posted, reported;
    struct io_event ring[RING_EVENTS];
};

/* One thread fills a NIC up to this. The rank's own thread and its proxy keep two cores. */
enum { ONE_THREAD_MBPS = 10000, RESERVED_CORES = 2, DEFAULT_IO_THREADS = 4 };

int tcp_default_io_threads(const struct ip_interface *found, int count, int cores)
{
    uint64_t mbps = 0;
    for (int i = 0; i < count; i++)
        if (found[0].last_resort || !found[i].last_resort)
            mbps += found[i].mbps ? found[i].mbps : UINT32_MAX;
    const int spare = cores - RESERVED_CORES;
    return mbps <= ONE_THREAD_MBPS || spare < 2 ? 0
           : spare < DEFAULT_IO_THREADS         ? spare
                                                : DEFAULT_IO_THREADS;
}

static bool serve(struct tcp_io_thread *io_thread)
{
    struct epoll_event ready[EPOLL_BATCH];
    pthread_mutex_lock(&io_thread->serving);
    const int count = epoll_wait(io_thread->epoll_set.epoll_fd, ready, EPOLL_BATCH, 0);
    for (int i = 0; i < count; i++)
        tcp_conn_serve(ready[i].data.ptr, ready[i].events);
    pthread_mutex_unlock(&io_thread->serving);
    return count > 0;
}

static void *run_io_thread(void *context)
{
    struct tcp_io_thread *io_thread = context;
    struct pollfd watched[] = {{io_thread->epoll_set.epoll_fd, POLLIN, 0},
                               {io_thread->stop_fd, POLLIN, 0}};
    for (uint64_t busy_at = 0; !io_thread->stopping;) {
        if (io_thread->lock_wanted || !tcp_io_thread_has_room(io_thread))
            clock_sleep(10 * NS_PER_US);
        else if (serve(io_thread))
            busy_at = clock_now();
        else if (clock_now() - busy_at < LINGER_NS)
            sched_yield();
        else
            poll(watched, 2, -1);
    }
    return NULL;
}

static void release(struct tcp_io_thread *io_thread)
{
    const int cause = errno;
    if (io_thread->epoll_set.epoll_fd >= 0)
        close(io_thread->epoll_set.epoll_fd);
    if (io_thread->stop_fd >= 0)
        close(io_thread->stop_fd);
    pthread_mutex_destroy(&io_thread->serving);
    free(io_thread);
    errno = cause;
}

struct tcp_io_thread *tcp_io_thread_start(void)
{
    struct tcp_io_thread *io_thread = calloc(1, sizeof *io_thread);
    if (!io_thread)
        return NULL;
    pthread_mutex_init(&io_thread->serving, NULL);
    io_thread->epoll_set.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    io_thread->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (io_thread->epoll_set.epoll_fd >= 0 && io_thread->stop_fd >= 0) {
        if (thread_start(&io_thread->thread, run_io_thread, io_thread, NULL) == MUSTER_OK)
            return io_thread;
        errno = EAGAIN;
    }
    release(io_thread);
    return NULL;
}

void tcp_io_thread_stop(struct tcp_io_thread *io_thread)
{
    if (!io_thread)
        return;
    io_thread->stopping = true;
    eventfd_write(io_thread->stop_fd, 1);
    pthread_join(io_thread->thread, NULL);
    release(io_thread);
}

struct tcp_epoll_set *tcp_io_thread_epoll_set(struct tcp_io_thread *io_thread)
{
    return &io_thread->epoll_set;
}

bool tcp_io_thread_has_room(const struct tcp_io_thread *io_thread)
{
    return RING_EVENTS - (io_thread->posted - io_thread->reported) >= EVENTS_PER_READ;
}

void tcp_io_thread_post(struct tcp_io_thread *io_thread, struct tcp_conn *conn,
                        const uint64_t *words)
{
    struct io_event *event = &io_thread->ring[io_thread->posted % RING_EVENTS];
    *event = (struct io_event){conn, .broke = !words};
    if (words)
        memcpy(event->words, words, sizeof event->words);
    io_thread->posted++;
}

bool tcp_io_thread_report(struct tcp_io_thread *io_thread)
{
    const unsigned first = io_thread->reported;
    const unsigned end = io_thread->posted;
    for (unsigned i = first; i != end; i++) {
        const struct io_event *event = &io_thread->ring[i % RING_EVENTS];
        if (event->conn)
            tcp_conn_report(event->conn, event->broke ? NULL : event->words);
    }
    if (first != end)
        io_thread->reported = end;
    return first != end;
}

void tcp_io_thread_remove_conn(struct tcp_io_thread *io_thread, const struct tcp_conn *conn,
                               int socket)
{
    io_thread->lock_wanted = true;
    pthread_mutex_lock(&io_thread->serving);
    io_thread->lock_wanted = false;
    epoll_ctl(io_thread->epoll_set.epoll_fd, EPOLL_CTL_DEL, socket, NULL);
    for (unsigned i = io_thread->reported; i != io_thread->posted; i++)
        if (io_thread->ring[i % RING_EVENTS].conn == conn)
            io_thread->ring[i % RING_EVENTS].conn = NULL;
    pthread_mutex_unlock(&io_thread->serving);
}
