/*
 * The devices that a process has open. All its ports of one device share that device's context, and
 * so its queue of asynchronous events. Whichever thread reads an event passes it to all of them.
 */
#include <fcntl.h>
#include <stdlib.h>

#include "transport/net/verbs/internal_verbs.h"

struct verbs_device {
    struct verbs_device *next; /* this and `users` are guarded by devices_lock */
    int users;
    struct ibv_context *context;
    atomic_bool has_failed; /* so a later port needs a new context */
    pthread_mutex_t lock;   /* guards `ports`, and keeps the events in order */
    struct verbs_port *ports;
};

static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static struct verbs_device *devices;

/* Returns bits of verbs_port_event. A failed QP also fails its receives, so its event is ignored.
 */
static unsigned events_for(const struct verbs_port *port, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_PORT_ERR:
        return event->element.port_num == port->number ? VERBS_PORT_WENT_DOWN : 0;
    case IBV_EVENT_PORT_ACTIVE:
        return event->element.port_num == port->number ? VERBS_PORT_CAME_UP : 0;
    case IBV_EVENT_DEVICE_FATAL:
        return VERBS_DEVICE_FAILED;
    case IBV_EVENT_CQ_ERR:
        return event->element.cq->cq_context == port ? VERBS_CQ_FAILED : 0;
    default:
        return 0;
    }
}

static void read_events(struct verbs_device *device, const struct verbs_library *library)
{
    struct ibv_async_event event;
    while (library->get_async_event(device->context, &event) == 0) {
        if (event.event_type == IBV_EVENT_DEVICE_FATAL)
            device->has_failed = true;
        for (struct verbs_port *port = device->ports; port; port = port->next_of_device) {
            const unsigned events = events_for(port, &event);
            if (events & VERBS_PORT_WENT_DOWN)
                port->events &= ~(unsigned)VERBS_PORT_CAME_UP;
            port->events |= events;
            port->provider->ports_with_events |= (uint32_t)(events != 0)
                                                 << (port - port->provider->ports);
        }

        /* Destroying a QP or a CQ waits for this. */
        library->ack_async_event(&event);
    }
}

void verbs_device_read_events(const struct verbs_port *port)
{
    pthread_mutex_lock(&port->device->lock);
    read_events(port->device, &port->provider->library);
    pthread_mutex_unlock(&port->device->lock);
}

bool verbs_device_has_failed(const struct verbs_port *port)
{
    verbs_device_read_events(port);
    return port->device->has_failed;
}

static muster_status find_or_open(const struct verbs_library *library, struct ibv_device *wanted,
                                  struct verbs_device **found, muster_error *why)
{
    for (*found = devices; *found; *found = (*found)->next)
        if ((*found)->context->device == wanted && !(*found)->has_failed)
            return MUSTER_OK;
    struct ibv_context *context = library->open_device(wanted);
    if (!context)
        return FAIL_ERRNO(why, "cannot open it in /dev/infiniband");
    struct verbs_device *device = calloc(1, sizeof *device);
    if (!device || fcntl(context->async_fd, F_SETFL, O_NONBLOCK) != 0) {
        const muster_status status = FAIL_ERRNO(why, "cannot watch its events");
        library->close_device(context);
        free(device);
        return status;
    }
    device->context = context;
    device->next = devices;
    pthread_mutex_init(&device->lock, NULL);
    *found = devices = device;
    return MUSTER_OK;
}

/* A forked child must not use its parent's contexts. */
static void forget_devices(void)
{
    pthread_mutex_init(&devices_lock, NULL);
    devices = NULL;
}

static void hook_fork(void)
{
    pthread_atfork(NULL, NULL, forget_devices);
}

muster_status verbs_device_open(struct verbs_port *port, struct ibv_device *wanted,
                                muster_error *why)
{
    static pthread_once_t hooked = PTHREAD_ONCE_INIT;
    pthread_once(&hooked, hook_fork);
    const struct verbs_library *library = &port->provider->library;
    pthread_mutex_lock(&devices_lock);
    const muster_status status = find_or_open(library, wanted, &port->device, why);
    struct verbs_device *device = port->device;
    if (device)
        device->users++;
    pthread_mutex_unlock(&devices_lock);
    if (!device)
        return status;

    port->context = device->context;
    pthread_mutex_lock(&device->lock);
    if (device->ports) /* earlier events do not concern this port, which looks at the device now */
        read_events(device, library);
    port->next_of_device = device->ports;
    device->ports = port;
    pthread_mutex_unlock(&device->lock);
    return MUSTER_OK;
}

void verbs_device_close(struct verbs_port *port)
{
    struct verbs_device *device = port->device;
    if (!device)
        return;
    pthread_mutex_lock(&device->lock);
    struct verbs_port **port_at = &device->ports;
    while (*port_at != port)
        port_at = &(*port_at)->next_of_device;
    *port_at = port->next_of_device;
    pthread_mutex_unlock(&device->lock);
    port->device = NULL;
    port->context = NULL;

    pthread_mutex_lock(&devices_lock);
    const bool last = --device->users == 0;
    struct verbs_device **at = &devices;
    while (*at && *at != device)
        at = &(*at)->next;
    if (last && *at)
        *at = device->next;
    pthread_mutex_unlock(&devices_lock);
    if (!last)
        return;
    port->provider->library.close_device(device->context);
    pthread_mutex_destroy(&device->lock);
    free(device);
}
