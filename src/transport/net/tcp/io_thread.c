/* A thread that reads and writes some of the driver's sockets. */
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

#include "common/threads.h"
#include "transport/bootstrap/protocol.h"
#include "transport/net/tcp/frames.h"

/* Waking takes about as long as a slot, so a porter first looks for the next one. */
#define LINGER_NS (300 * NS_PER_US)

/* A read may end a payload, fill the stage with heads, and find the strand broken. */
enum { NEWS_PER_READ = TCP_STAGE_BYTES / sizeof(struct tcp_head) + 3, NEWS = 512, EVENTS = 16 };

struct news {
    struct tcp_strand *strand; /* NULL once it is forgotten */
    bool broke;
    uint64_t words[FRAME_WORDS];
};

struct tcp_porter {
    struct tcp_site site;
    int bell; /* ends its sleep when it is to stop */
    pthread_t thread;
    pthread_mutex_t serving; /* held from epoll's answer until the last use of its strands */
    atomic_bool wanted;      /* someone waits for that lock, which is not fair */
    atomic_bool stopping;
    atomic_uint told, reported;
    struct news news[NEWS];
};

static bool serve(struct tcp_porter *porter)
{
    struct epoll_event ready[EVENTS];
    pthread_mutex_lock(&porter->serving);
    const int count = epoll_wait(porter->site.poller, ready, EVENTS, 0);
    for (int i = 0; i < count; i++)
        tcp_strand_serve(ready[i].data.ptr, ready[i].events);
    pthread_mutex_unlock(&porter->serving);
    return count > 0;
}

static void *work(void *context)
{
    struct tcp_porter *porter = context;
    struct pollfd watched[] = {{porter->site.poller, POLLIN, 0}, {porter->bell, POLLIN, 0}};
    for (uint64_t busy_at = 0; !porter->stopping;) {
        if (porter->wanted || !tcp_porter_has_room(porter))
            clock_sleep(10 * NS_PER_US);
        else if (serve(porter))
            busy_at = clock_now();
        else if (clock_now() - busy_at < LINGER_NS)
            sched_yield();
        else
            poll(watched, 2, -1);
    }
    return NULL;
}

static void release(struct tcp_porter *porter)
{
    const int cause = errno;
    if (porter->site.poller >= 0)
        close(porter->site.poller);
    if (porter->bell >= 0)
        close(porter->bell);
    pthread_mutex_destroy(&porter->serving);
    free(porter);
    errno = cause;
}

struct tcp_porter *tcp_porter_start(void)
{
    struct tcp_porter *porter = calloc(1, sizeof *porter);
    if (!porter)
        return NULL;
    pthread_mutex_init(&porter->serving, NULL);
    porter->site.poller = epoll_create1(EPOLL_CLOEXEC);
    porter->bell = eventfd(0, EFD_CLOEXEC);
    if (porter->site.poller >= 0 && porter->bell >= 0) {
        if (thread_start(&porter->thread, work, porter, NULL) == MUSTER_OK)
            return porter;
        errno = EAGAIN;
    }
    release(porter);
    return NULL;
}

void tcp_porter_stop(struct tcp_porter *porter)
{
    if (!porter)
        return;
    porter->stopping = true;
    eventfd_write(porter->bell, 1);
    pthread_join(porter->thread, NULL);
    release(porter);
}

struct tcp_site *tcp_porter_site(struct tcp_porter *porter)
{
    return &porter->site;
}

bool tcp_porter_has_room(const struct tcp_porter *porter)
{
    return NEWS - (porter->told - porter->reported) >= NEWS_PER_READ;
}

void tcp_porter_tell(struct tcp_porter *porter, struct tcp_strand *strand, const uint64_t *words)
{
    struct news *news = &porter->news[porter->told % NEWS];
    *news = (struct news){strand, .broke = !words};
    if (words)
        memcpy(news->words, words, sizeof news->words);
    porter->told++;
}

bool tcp_porter_report(struct tcp_porter *porter)
{
    const unsigned first = porter->reported;
    const unsigned end = porter->told;
    for (unsigned i = first; i != end; i++) {
        const struct news *news = &porter->news[i % NEWS];
        if (news->strand)
            tcp_strand_report(news->strand, news->broke ? NULL : news->words);
    }
    if (first != end)
        porter->reported = end;
    return first != end;
}

void tcp_porter_dismiss(struct tcp_porter *porter, const struct tcp_strand *strand, int socket)
{
    porter->wanted = true;
    pthread_mutex_lock(&porter->serving);
    porter->wanted = false;
    epoll_ctl(porter->site.poller, EPOLL_CTL_DEL, socket, NULL);
    for (unsigned i = porter->reported; i != porter->told; i++)
        if (porter->news[i % NEWS].strand == strand)
            porter->news[i % NEWS].strand = NULL;
    pthread_mutex_unlock(&porter->serving);
}
