/* The port that the ids of a process share, and the thread that serves all their roots. */
#include "transport/bootstrap/shared_port.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/list.h"
#include "common/sizes.h"
#include "common/threads.h"
#include "transport/bootstrap/root.h"
#include "transport/bootstrap/unique_id.h"

struct running_root {
    struct running_root *next;
    struct bootstrap_root *root;
    uint32_t serial;
};

struct shared_port {
    /* Under the lock. */
    struct shared_port *next;
    bool accepting;
    uint32_t last_serial;
    uint64_t expiry; /* of the latest id */

    struct rank_sockets sockets;
    int port_range[2];
    uint64_t linger_ns;
    int poller; /* over the port's poller, and those of the roots */
    struct running_root *running;
    uint32_t *used; /* the serials that have had a root */
    int used_count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct shared_port *shared_ports;

static struct unique_id id_of(const struct shared_port *shared, uint32_t serial)
{
    struct unique_id id = shared->sockets.id;
    id.secret = listener_secret(&shared->sockets.listener, serial);
    id.location.serial = serial;
    return id;
}

static bool watch(const struct shared_port *shared, int poller, struct bootstrap_root *root)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = root};
    return epoll_ctl(shared->poller, EPOLL_CTL_ADD, poller, &event) == 0;
}

/* NULL, with errno set, if the process has reached a limit. */
static struct bootstrap_root *start_root(struct shared_port *shared, uint32_t serial)
{
    const struct unique_id id = id_of(shared, serial);
    struct running_root *entry = malloc(sizeof *entry);
    struct bootstrap_root *root = NULL;
    if (entry &&
        list_append(&shared->used, &shared->used_count, &serial, sizeof serial, NULL) ==
            MUSTER_OK &&
        root_open(&root, &id, -1, shared->linger_ns, NULL) == MUSTER_OK &&
        watch(shared, root_poller(root), root)) {
        *entry = (struct running_root){shared->running, root, serial};
        shared->running = entry;
        return root;
    }
    const int cause = errno;
    if (root)
        root_close(root);
    free(entry);
    errno = cause;
    return NULL;
}

/* Returns the event that all roots must be told of. A rank whose job is over is dropped. */
static struct rank_sockets_event pass_to_root(struct shared_port *shared,
                                              struct rank_socket *client)
{
    const uint32_t serial = shared->sockets.listener.admitted_serial;
    struct bootstrap_root *root = NULL;
    for (const struct running_root *entry = shared->running; entry; entry = entry->next)
        root = entry->serial == serial ? entry->root : root;
    for (int i = 0; !root && i < shared->used_count; i++) {
        if (shared->used[i] == serial) {
            rank_sockets_drop(&shared->sockets, client);
            return (struct rank_sockets_event){.kind = RANK_SOCKETS_PROGRESS};
        }
    }
    root = root ? root : start_root(shared, serial);
    return root && root_add_client(root, &shared->sockets, client)
               ? (struct rank_sockets_event){.kind = RANK_SOCKETS_PROGRESS}
               : rank_sockets_stop_accepting(&shared->sockets, client);
}

static void serve_port(struct shared_port *shared)
{
    struct rank_sockets_event event = rank_sockets_wait(&shared->sockets, 0);
    if (event.kind == RANK_SOCKETS_ADMITTED)
        event = pass_to_root(shared, event.client);
    if (event.kind != RANK_SOCKETS_SHORTAGE)
        return;
    const int cause = errno;
    pthread_mutex_lock(&lock);
    shared->accepting = false;
    pthread_mutex_unlock(&lock);
    for (const struct running_root *entry = shared->running; entry; entry = entry->next) {
        errno = cause;
        root_handle_event(entry->root, &event);
    }
}

/* Serves the roots that are due, and closes finished roots. Returns the next deadline. */
static uint64_t serve_due_roots(struct shared_port *shared)
{
    const uint64_t now = clock_now();
    uint64_t due = CLOCK_NEVER;
    for (struct running_root **link = &shared->running, *entry; (entry = *link);) {
        if (now >= root_deadline(entry->root))
            root_serve(entry->root, 0);
        if (root_is_finished(entry->root)) {
            epoll_ctl(shared->poller, EPOLL_CTL_DEL, root_poller(entry->root), NULL);
            root_close(entry->root);
            *link = entry->next;
            free(entry);
        } else {
            due = size_min(due, root_deadline(entry->root));
            link = &entry->next;
        }
    }
    return due;
}

/* When the last unused id expires. With none left it returns 0, and the port gets no more ids. */
static uint64_t expiry_or_unlink(struct shared_port *shared)
{
    pthread_mutex_lock(&lock);
    const bool needed = shared->accepting && clock_now() < shared->expiry &&
                        (uint32_t)shared->used_count < shared->last_serial;
    const uint64_t expiry = needed ? shared->expiry : 0;
    for (struct shared_port **link = &shared_ports; !needed; link = &(*link)->next) {
        if (*link == shared) {
            *link = shared->next;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return expiry;
}

static void close_port(struct shared_port *shared)
{
    rank_sockets_close(&shared->sockets);
    if (shared->poller >= 0)
        close(shared->poller);
    free(shared->used);
    free(shared);
}

static void *run(void *argument)
{
    struct shared_port *shared = argument;
    for (;;) {
        uint64_t due = serve_due_roots(shared);
        if (!shared->running && (due = expiry_or_unlink(shared)) == 0)
            break;
        struct epoll_event event;
        if (epoll_wait(shared->poller, &event, 1, clock_poll_timeout(due)) != 1)
            continue;
        if (event.data.ptr)
            root_serve(event.data.ptr, 0);
        else
            serve_port(shared);
    }
    close_port(shared);
    return NULL;
}

/* With the lock held, as is find_port. */
static muster_status open_port(const struct local_settings *settings, uint64_t linger_ns,
                               struct unique_id id, muster_error *error)
{
    struct shared_port *made = malloc(sizeof *made);
    if (!made)
        return FAIL_MEMORY(error, "no memory for the bootstrap root");
    *made = (struct shared_port){shared_ports, true,
                                 .port_range = {settings->ports[0], settings->ports[1]},
                                 .linger_ns = linger_ns};
    int listener = -1;
    muster_status status = unique_id_open_port(settings, &id, &listener, error);
    if (status == MUSTER_OK)
        status = rank_sockets_open(&made->sockets, &id, listener, error);
    if (status != MUSTER_OK) {
        free(made);
        return status;
    }
    made->sockets.listener.secret_per_serial = true;
    made->poller = epoll_create1(EPOLL_CLOEXEC);
    pthread_t thread;
    status = made->poller >= 0 && watch(made, made->sockets.poller, NULL)
                 ? thread_start(&thread, run, made, error)
                 : FAIL_ERRNO(error, "cannot watch a port for other ranks");
    if (status != MUSTER_OK) {
        close_port(made);
        return status;
    }
    pthread_detach(thread);
    shared_ports = made;
    return MUSTER_OK;
}

static struct shared_port *find_port(const struct local_settings *settings,
                                     const struct unique_id_location *location)
{
    for (struct shared_port *shared = shared_ports; shared; shared = shared->next) {
        const struct unique_id_location *own = &shared->sockets.id.location;
        if (shared->accepting && own->net_namespace == location->net_namespace &&
            memcmp(own->addresses, location->addresses, sizeof own->addresses) == 0 &&
            memcmp(shared->port_range, settings->ports, sizeof shared->port_range) == 0)
            return shared;
    }
    return NULL;
}

/* A forked child has none of the threads. */
static void forget_ports(void)
{
    pthread_mutex_init(&lock, NULL);
    shared_ports = NULL;
}

static void hook_fork(void)
{
    pthread_atfork(NULL, NULL, forget_ports);
}

muster_status shared_port_create_id(const struct local_settings *settings, uint64_t linger_ns,
                                    struct unique_id *id, muster_error *error)
{
    static pthread_once_t hooked = PTHREAD_ONCE_INIT;
    pthread_once(&hooked, hook_fork);
    pthread_mutex_lock(&lock);
    const muster_status status =
        find_port(settings, &id->location) ? MUSTER_OK : open_port(settings, linger_ns, *id, error);
    if (status == MUSTER_OK) {
        struct shared_port *shared = find_port(settings, &id->location);
        shared->expiry = size_max(shared->expiry, clock_add(clock_now(), linger_ns));
        *id = id_of(shared, ++shared->last_serial);
    }
    pthread_mutex_unlock(&lock);
    return status;
}
