/* The proxies' threads, and when each proxy is polled. */
#include "transport/proxy/proxy_thread.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "common/threads.h"

/*
 * Nothing tells the thread when a queued kernel or a replayed graph starts, or when a NIC completes
 * a frame. So an idle proxy is still polled, after pauses that grow with its idle time. They are
 * powers of two, so that the proxies share the thread's wake-ups.
 */
struct pacing {
    uint64_t spin_ns;
    uint64_t first_pause_ns, longest_pause_ns;
    uint64_t idle_per_pause; /* the idle time is at least this many pauses */
};

static const struct pacing gpu_pacing = {200 * NS_PER_MS, 1 << 16, 1 << 21, 4096};
static const struct pacing host_pacing = {0, 1 << 21, 1 << 25, 16};

enum { POLLS_PER_YIELD = 16 };

struct proxy_thread {
    struct proxy_thread *next;
    const struct device_ops *device;
    void *device_context;
    const struct pacing *pacing;
    int users; /* this and `next` are guarded by threads_lock */

    pthread_t id;
    int wake_fd;
    atomic_bool sleeping;    /* for so long that an active rank must wake it */
    atomic_int lock_waiters; /* the lock is not fair, and the thread seldom releases it */
    pthread_mutex_t lock;    /* guards the rest */
    struct proxy_task *tasks;
    int task_count;
    bool stopping;
};

static pthread_mutex_t threads_lock = PTHREAD_MUTEX_INITIALIZER;
static struct proxy_thread *threads;

static uint64_t end_of_pause(const struct pacing *pacing, uint64_t now, uint64_t idle_ns)
{
    uint64_t pause = pacing->first_pause_ns;
    while (pause < pacing->longest_pause_ns && 2 * pause * pacing->idle_per_pause <= idle_ns)
        pause *= 2;
    return size_round_up(now + 1, pause);
}

static void serve(struct proxy_task *task, const struct pacing *pacing, uint64_t now)
{
    const bool on_host = pacing == &host_pacing;
    if (task->due_at == CLOCK_NEVER || (on_host && !task->watched && now < task->due_at))
        return;
    const bool active = task->rank_active && atomic_exchange(&task->rank_active, false);
    task->watched = !(active && on_host);
    if (active) {
        task->busy_at = now;
        task->due_at = on_host ? now + pacing->first_pause_ns : now;
    }
    if (now < task->due_at)
        return;
    const bool spins = now - task->busy_at < pacing->spin_ns;
    const unsigned progress = task->progress(task->context, !spins);
    if (progress & (on_host ? PROXY_MOVED : PROXY_CARRIED))
        task->busy_at = now;
    task->watched = !(progress & PROXY_FAILED);
    task->due_at = progress & PROXY_FAILED ? CLOCK_NEVER
                   : spins || progress & PROXY_MOVED
                       ? now
                       : end_of_pause(pacing, now, now - task->busy_at);
}

/* The lock is held before and after. */
static void sleep_until(struct proxy_thread *thread, uint64_t now, uint64_t due)
{
    struct pollfd watched[1 + thread->task_count];
    watched[0] = (struct pollfd){thread->wake_fd, POLLIN, 0};
    int count = 1;
    uint64_t span = size_min(due - now, NS_PER_S - 1);

    /* Pairs with proxy_task_wake: either the rank sees `sleeping`, or this sees `rank_active`. */
    const uint64_t bearable = thread->pacing->spin_ns ? 0 : thread->pacing->first_pause_ns;
    thread->sleeping = span > bearable;
    for (struct proxy_task *task = thread->tasks; task; task = task->next) {
        if (task->rank_active && task->due_at != CLOCK_NEVER)
            span = size_min(span, bearable);
        task->poll_index = task->watched ? count : 0;
        if (task->watched)
            watched[count++] = (struct pollfd){task->descriptor, POLLIN, 0};
    }
    pthread_mutex_unlock(&thread->lock);
    ppoll(watched, count, &(struct timespec){.tv_nsec = (long)span}, NULL);
    thread->sleeping = false;
    if (watched[0].revents)
        (void)eventfd_read(thread->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&thread->lock);
    for (struct proxy_task *task = thread->tasks; task; task = task->next)
        if (task->poll_index && watched[task->poll_index].revents)
            task->due_at = 0;
}

static void *run(void *argument)
{
    struct proxy_thread *thread = argument;
    thread->device->restore(thread->device_context); /* for the copies of a mirror */
    thread->device->ignore_captures();
    pthread_mutex_lock(&thread->lock);
    for (unsigned polls = 1; !thread->stopping; polls++) {
        const uint64_t now = clock_now();
        uint64_t due = CLOCK_NEVER;
        bool moving = false;
        for (struct proxy_task *task = thread->tasks; task; task = task->next) {
            serve(task, thread->pacing, now);
            due = size_min(due, task->due_at);
            moving |= task->busy_at == now;
        }
        if (due > now) {
            sleep_until(thread, now, due);
        } else if (thread->lock_waiters || (!moving && polls % POLLS_PER_YIELD == 0)) {
            /* A launcher may have bound the rank to one core. */
            pthread_mutex_unlock(&thread->lock);
            do
                sched_yield();
            while (thread->lock_waiters);
            pthread_mutex_lock(&thread->lock);
        }
    }
    pthread_mutex_unlock(&thread->lock);
    return NULL;
}

static void lock_thread(struct proxy_thread *thread)
{
    thread->lock_waiters++;
    pthread_mutex_lock(&thread->lock);
    thread->lock_waiters--;
}

static void unlock_and_wake(struct proxy_thread *thread)
{
    (void)eventfd_write(thread->wake_fd, 1);
    pthread_mutex_unlock(&thread->lock);
}

static void free_thread(struct proxy_thread *thread)
{
    if (thread->wake_fd >= 0)
        close(thread->wake_fd);
    pthread_mutex_destroy(&thread->lock);
    free(thread);
}

static muster_status find_or_start_thread(const struct device_ops *device,
                                          struct proxy_thread **found, muster_error *error)
{
    void *context = device->save();
    for (*found = threads; *found; *found = (*found)->next)
        if ((*found)->device == device && (*found)->device_context == context)
            return MUSTER_OK;
    struct proxy_thread *thread = malloc(sizeof *thread);
    if (!thread)
        return FAIL_MEMORY(error, "out of memory");
    *thread = (struct proxy_thread){threads, device, context,
                                    device == &device_host ? &host_pacing : &gpu_pacing,
                                    .wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
    pthread_mutex_init(&thread->lock, NULL);
    const muster_status status =
        thread->wake_fd < 0 ? FAIL_ERRNO(error, "cannot create an event descriptor for the proxy")
                            : thread_start(&thread->id, run, thread, error);
    if (status == MUSTER_OK)
        *found = threads = thread;
    else
        free_thread(thread);
    return status;
}

/* A forked child has none of the threads. */
static void forget_threads(void)
{
    pthread_mutex_init(&threads_lock, NULL);
    threads = NULL;
}

static void hook_fork(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}

muster_status proxy_task_start(struct proxy_task *task, const struct device_ops *device,
                               muster_error *error)
{
    static pthread_once_t hooked = PTHREAD_ONCE_INIT;
    pthread_once(&hooked, hook_fork);
    pthread_mutex_lock(&threads_lock);
    const muster_status status = find_or_start_thread(device, &task->thread, error);
    struct proxy_thread *thread = task->thread;
    if (thread)
        thread->users++;
    pthread_mutex_unlock(&threads_lock);
    if (!thread)
        return status;

    task->busy_at = clock_now() - thread->pacing->spin_ns;
    lock_thread(thread);
    task->next = thread->tasks;
    thread->tasks = task;
    thread->task_count++;
    unlock_and_wake(thread);
    return MUSTER_OK;
}

void proxy_task_wake(struct proxy_task *task)
{
    if (atomic_load_explicit(&task->rank_active, memory_order_relaxed))
        return;
    task->rank_active = true;
    if (task->thread->sleeping && atomic_exchange(&task->thread->sleeping, false))
        (void)eventfd_write(task->thread->wake_fd, 1);
}

/* True if that was its last user. */
static bool release_thread(struct proxy_thread *thread)
{
    pthread_mutex_lock(&threads_lock);
    const bool last = --thread->users == 0;
    for (struct proxy_thread **at = &threads; last && *at; at = &(*at)->next) {
        if (*at == thread) {
            *at = thread->next;
            break;
        }
    }
    pthread_mutex_unlock(&threads_lock);
    return last;
}

void proxy_task_stop(struct proxy_task *task)
{
    struct proxy_thread *thread = task->thread;
    if (!thread)
        return;
    lock_thread(thread);
    struct proxy_task **at = &thread->tasks;
    while (*at != task)
        at = &(*at)->next;
    *at = task->next;
    thread->task_count--;

    /* This ends the thread's watch, which would keep the task's descriptor open. */
    unlock_and_wake(thread);
    task->thread = NULL;
    if (!release_thread(thread))
        return;
    lock_thread(thread);
    thread->stopping = true;
    unlock_and_wake(thread);
    pthread_join(thread->id, NULL);
    free_thread(thread);
}
