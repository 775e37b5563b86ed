/* The port and the thread that the ids of a process share. The thread serves all their hubs. */
#include "transport/bootstrap/root_acceptor.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/list.h"
#include "common/sizes.h"
#include "common/threads.h"
#include "transport/bootstrap/root.h"
#include "transport/bootstrap/unique_id.h"

struct running_hub {
    struct running_hub *next;
    struct hub *hub;
    uint32_t serial;
};

struct acceptor {
    /* Under the lock. */
    struct acceptor *next;
    bool listens;
    uint32_t last_serial;
    uint64_t expiry; /* of the latest id */

    struct hub_port port;
    int port_range[2];
    uint64_t linger_ns;
    int poller; /* over the port's poller, and those of the hubs */
    struct running_hub *running;
    uint32_t *used; /* the serials that have had a hub */
    int used_count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct acceptor *acceptors;

static bool watch(const struct acceptor *acceptor, int poller, struct hub *hub)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = hub};
    return epoll_ctl(acceptor->poller, EPOLL_CTL_ADD, poller, &event) == 0;
}

/* NULL, with errno set, if the process has reached a limit. */
static struct hub *start_hub(struct acceptor *acceptor, uint32_t serial)
{
    const struct wire_id id = hub_port_id(&acceptor->port, serial);
    struct running_hub *entry = malloc(sizeof *entry);
    struct hub *hub = NULL;
    if (entry &&
        list_append(&acceptor->used, &acceptor->used_count, &serial, sizeof serial, NULL) ==
            MUSTER_OK &&
        hub_open(&hub, &id, -1, acceptor->linger_ns, NULL) == MUSTER_OK &&
        watch(acceptor, hub_poller(hub), hub)) {
        *entry = (struct running_hub){acceptor->running, hub, serial};
        acceptor->running = entry;
        return hub;
    }
    const int cause = errno;
    if (hub)
        hub_close(hub);
    free(entry);
    errno = cause;
    return NULL;
}

/* Returns the event that all hubs must hear of. A rank whose job is over is dropped. */
static struct hub_event hand_over(struct acceptor *acceptor, struct hub_connection *member)
{
    struct hub *hub = NULL;
    for (const struct running_hub *entry = acceptor->running; entry; entry = entry->next)
        hub = entry->serial == member->serial ? entry->hub : hub;
    for (int i = 0; !hub && i < acceptor->used_count; i++) {
        if (acceptor->used[i] == member->serial) {
            hub_port_drop(&acceptor->port, member);
            return (struct hub_event){.kind = HUB_NOTHING};
        }
    }
    hub = hub ? hub : start_hub(acceptor, member->serial);
    return hub && hub_adopt(hub, &acceptor->port, member)
               ? (struct hub_event){.kind = HUB_NOTHING}
               : hub_port_stop_accepting(&acceptor->port, errno, member);
}

static void serve_port(struct acceptor *acceptor)
{
    struct hub_event event = hub_port_wait(&acceptor->port, 0);
    if (event.kind == HUB_ADMITTED)
        event = hand_over(acceptor, event.member);
    if (event.kind != HUB_REFUSING)
        return;
    const int cause = errno;
    pthread_mutex_lock(&lock);
    acceptor->listens = false;
    pthread_mutex_unlock(&lock);
    for (const struct running_hub *entry = acceptor->running; entry; entry = entry->next) {
        errno = cause;
        hub_take_event(entry->hub, &event);
    }
}

/* Serves the hubs that are due, and closes those that are over. Returns when the next is due. */
static uint64_t tend_hubs(struct acceptor *acceptor)
{
    const uint64_t now = clock_now();
    uint64_t due = WIRE_NEVER;
    for (struct running_hub **link = &acceptor->running, *entry; (entry = *link);) {
        if (now >= hub_deadline(entry->hub))
            hub_serve(entry->hub, 0);
        if (hub_is_over(entry->hub)) {
            epoll_ctl(acceptor->poller, EPOLL_CTL_DEL, hub_poller(entry->hub), NULL);
            hub_close(entry->hub);
            *link = entry->next;
            free(entry);
        } else {
            due = size_min(due, hub_deadline(entry->hub));
            link = &entry->next;
        }
    }
    return due;
}

/* Without hubs: when the last unused id expires. 0 if none is left, and then no more are made. */
static uint64_t expiry_or_delist(struct acceptor *acceptor)
{
    pthread_mutex_lock(&lock);
    const bool needed = acceptor->listens && clock_now() < acceptor->expiry &&
                        (uint32_t)acceptor->used_count < acceptor->last_serial;
    const uint64_t expiry = needed ? acceptor->expiry : 0;
    for (struct acceptor **link = &acceptors; !needed; link = &(*link)->next) {
        if (*link == acceptor) {
            *link = acceptor->next;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return expiry;
}

static void close_acceptor(struct acceptor *acceptor)
{
    hub_port_close(&acceptor->port);
    if (acceptor->poller >= 0)
        close(acceptor->poller);
    free(acceptor->used);
    free(acceptor);
}

static void *run(void *argument)
{
    struct acceptor *acceptor = argument;
    for (;;) {
        uint64_t due = tend_hubs(acceptor);
        if (!acceptor->running && (due = expiry_or_delist(acceptor)) == 0)
            break;
        struct epoll_event event;
        if (epoll_wait(acceptor->poller, &event, 1, wire_milliseconds_until(due)) != 1)
            continue;
        if (event.data.ptr)
            hub_serve(event.data.ptr, 0);
        else
            serve_port(acceptor);
    }
    close_acceptor(acceptor);
    return NULL;
}

/* With the lock held, like the next. */
static muster_status open_acceptor(const struct local_settings *settings, uint64_t linger_ns,
                                   struct wire_id id, muster_error *error)
{
    struct acceptor *made = malloc(sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "no memory for the ranks' meeting point");
    *made =
        (struct acceptor){acceptors, true, .port_range = {settings->ports[0], settings->ports[1]},
                          .linger_ns = linger_ns};
    int listener = -1;
    muster_status status = bootstrap_id_open_port(settings, &id, &listener, error);
    if (status == MUSTER_OK)
        status = hub_port_open(&made->port, &id, listener, error);
    if (status != MUSTER_OK) {
        free(made);
        return status;
    }
    made->port.shared = true;
    made->poller = epoll_create1(EPOLL_CLOEXEC);
    pthread_t thread;
    status = made->poller >= 0 && watch(made, made->port.poller, NULL)
                 ? thread_start(&thread, run, made, error)
                 : FAIL_ERRNO(error, "cannot watch the port where the ranks meet");
    if (status != MUSTER_OK) {
        close_acceptor(made);
        return status;
    }
    pthread_detach(thread);
    acceptors = made;
    return MUSTER_OK;
}

static struct acceptor *find_acceptor(const struct local_settings *settings,
                                      const struct wire_place *place)
{
    for (struct acceptor *acceptor = acceptors; acceptor; acceptor = acceptor->next) {
        const struct wire_place *own = &acceptor->port.id.place;
        if (acceptor->listens && own->stack == place->stack &&
            memcmp(own->addresses, place->addresses, sizeof own->addresses) == 0 &&
            memcmp(acceptor->port_range, settings->ports, sizeof acceptor->port_range) == 0)
            return acceptor;
    }
    return NULL;
}

/* A child has none of the threads. */
static void forget_acceptors(void)
{
    pthread_mutex_init(&lock, NULL);
    acceptors = NULL;
}

static void hook_fork(void)
{
    pthread_atfork(NULL, NULL, forget_acceptors);
}

muster_status hub_acceptor_make_id(const struct local_settings *settings, uint64_t linger_ns,
                                   struct wire_id *id, muster_error *error)
{
    static pthread_once_t hooked = PTHREAD_ONCE_INIT;
    pthread_once(&hooked, hook_fork);
    pthread_mutex_lock(&lock);
    const muster_status status = find_acceptor(settings, &id->place)
                                     ? MUSTER_OK
                                     : open_acceptor(settings, linger_ns, *id, error);
    if (status == MUSTER_OK) {
        struct acceptor *acceptor = find_acceptor(settings, &id->place);
        acceptor->expiry = size_max(acceptor->expiry, wire_later(clock_now(), linger_ns));
        *id = hub_port_id(&acceptor->port, ++acceptor->last_serial);
    }
    pthread_mutex_unlock(&lock);
    return status;
}
