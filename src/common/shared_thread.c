/* Threads that the communicators of a process share. */
#include "common/shared_thread.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"

enum { EVENTS_PER_TURN = 64 };

struct shared_thread {
    int key;
    pthread_t id;
    int poller, wake_fd;
    pthread_cond_t task_returned;
    struct shared_task *tasks; /* the thread ends when there are none */
    struct shared_thread *next;
};

static pthread_once_t hooked = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* of all threads and tasks */
static struct shared_thread *threads;

/* A child has none of the threads. */
static void reset_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    threads = NULL;
}

static void install_hook(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

static bool has_event(const struct shared_task *task, const struct epoll_event *events, int count)
{
    for (int i = 0; i < count; i++)
        if (events[i].data.fd == task->descriptor)
            return true;
    return false;
}

/* Returns when the next task is due. A task that runs stays in the list without the lock. */
static uint64_t run_due_tasks(struct shared_thread *thread, const struct epoll_event *events,
                              int count)
{
    uint64_t due = CLOCK_NEVER;
    for (struct shared_task *task = thread->tasks; task; task = task->next) {
        if (task->halted)
            continue;
        if (task->woken || task->due <= clock_now() || has_event(task, events, count)) {
            task->woken = false;
            task->running = true;
            pthread_mutex_unlock(&lock);
            task->due = task->run(task->context);
            pthread_mutex_lock(&lock);
            task->running = false;
            pthread_cond_broadcast(&thread->task_returned);
        }
        due = size_min(due, task->due);
    }
    return due;
}

static void *run(void *argument)
{
    struct shared_thread *thread = argument;
    struct epoll_event events[EVENTS_PER_TURN];
    pthread_mutex_lock(&lock);
    for (int count = 0; thread->tasks;) {
        const uint64_t due = run_due_tasks(thread, events, count);
        pthread_mutex_unlock(&lock);
        count = epoll_wait(thread->poller, events, EVENTS_PER_TURN, clock_poll_timeout(due));
        (void)eventfd_read(thread->wake_fd, &(eventfd_t){0});
        pthread_mutex_lock(&lock);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static bool watch(const struct shared_thread *thread, int descriptor)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = descriptor};
    return descriptor < 0 || epoll_ctl(thread->poller, EPOLL_CTL_ADD, descriptor, &event) == 0;
}

static void free_thread(struct shared_thread *thread)
{
    if (thread->poller >= 0)
        close(thread->poller);
    if (thread->wake_fd >= 0)
        close(thread->wake_fd);
    pthread_cond_destroy(&thread->task_returned);
    free(thread);
}

/* The thread waits for the lock, so it finds its first task. */
static muster_status start_thread(int key, int descriptor, muster_error *error)
{
    struct shared_thread *thread = calloc(1, sizeof *thread);
    if (!thread)
        return FAIL_MEMORY(error, "out of memory");
    condition_open(&thread->task_returned);
    thread->key = key;
    thread->poller = epoll_create1(EPOLL_CLOEXEC);
    thread->wake_fd = thread->poller < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    thread->next = threads;
    const muster_status status =
        thread->wake_fd >= 0 && watch(thread, thread->wake_fd) && watch(thread, descriptor)
            ? thread_start(&thread->id, run, thread, error)
            : FAIL_ERRNO(error, "cannot watch a descriptor in a shared thread");
    if (status == MUSTER_OK)
        threads = thread;
    else
        free_thread(thread);
    return status;
}

static muster_status add_task(struct shared_task *task, int key, muster_error *error)
{
    struct shared_thread *thread = threads;
    while (thread && thread->key != key)
        thread = thread->next;
    if (!thread) {
        TRY(start_thread(key, task->descriptor, error));
        thread = threads;
    } else if (!watch(thread, task->descriptor)) {
        return FAIL_ERRNO(error, "cannot watch a descriptor in a shared thread");
    }
    task->thread = thread;
    task->next = thread->tasks;
    thread->tasks = task;
    (void)eventfd_write(thread->wake_fd, 1);
    return MUSTER_OK;
}

muster_status shared_task_start(struct shared_task *task, int key, muster_error *error)
{
    pthread_once(&hooked, install_hook);
    pthread_mutex_lock(&lock);
    const muster_status status = add_task(task, key, error);
    pthread_mutex_unlock(&lock);
    return status;
}

void shared_task_wake(struct shared_task *task)
{
    pthread_mutex_lock(&lock);
    task->woken = true;
    if (task->thread)
        (void)eventfd_write(task->thread->wake_fd, 1);
    pthread_mutex_unlock(&lock);
}

void shared_task_halt(struct shared_task *task, uint64_t deadline)
{
    pthread_mutex_lock(&lock);
    if (task->thread && task->descriptor >= 0 && !task->halted)
        epoll_ctl(task->thread->poller, EPOLL_CTL_DEL, task->descriptor, NULL);
    task->halted = true;
    for (bool in_time = true; in_time && task->running;)
        in_time = condition_wait(&task->thread->task_returned, &lock, deadline);
    pthread_mutex_unlock(&lock);
}

/* Returns the task's thread if that has no task left. */
static struct shared_thread *remove_task(struct shared_task *task)
{
    struct shared_thread *thread = task->thread;
    struct shared_task **link = &thread->tasks;
    while (*link != task)
        link = &(*link)->next;
    *link = task->next;
    task->thread = NULL;
    if (thread->tasks)
        return NULL;
    struct shared_thread **place = &threads;
    while (*place && *place != thread)
        place = &(*place)->next;
    if (*place)
        *place = thread->next;
    return thread;
}

void shared_task_stop(struct shared_task *task)
{
    shared_task_halt(task, CLOCK_NEVER);
    pthread_mutex_lock(&lock);
    struct shared_thread *idle = task->thread ? remove_task(task) : NULL;
    pthread_mutex_unlock(&lock);
    if (!idle)
        return;
    (void)eventfd_write(idle->wake_fd, 1);
    pthread_join(idle->id, NULL);
    free_thread(idle);
}
