/* The verbs driver: opening and closing it, and its devices' events. internal_verbs.h has the
 * design.
 */
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/clock.h"
#include "transport/net/verbs/internal_verbs.h"

enum { PHYSICALLY_DISABLED = 3 }; /* verbs.h does not name the physical states */

static void close_driver(struct driver_base *base)
{
    struct verbs_driver *driver = (struct verbs_driver *)base;
    for (int i = 0; i < base->nic_count; i++)
        verbs_dismantle_stopped(&driver->ports[i]);
    verbs_pools_free(driver);
    for (int kind = 0; kind < REGION_COUNT; kind++)
        verbs_withdraw(driver, kind);
    for (int i = 0; i < base->nic_count; i++)
        verbs_port_close(&driver->ports[i]);
    if (base->descriptor >= 0)
        close(base->descriptor);
    pthread_mutex_destroy(&driver->taking);
    free(driver);
}

muster_status verbs_open(struct driver_base **base, const struct verbs_library *library,
                         const struct local_settings *settings, const struct log *log,
                         muster_error *error)
{
    struct verbs_driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        return FAIL_MEMORY(error, "no memory for the verbs driver");
    driver->library = *library;
    driver->settings = settings;
    driver->log = log;
    pthread_mutex_init(&driver->taking, NULL);
    driver->base.strands_per_path = settings->ib_qps;
    driver->base.descriptor = epoll_create1(EPOLL_CLOEXEC);
    const muster_status status = driver->base.descriptor < 0
                                     ? FAIL_ERRNO(error, "the RDMA devices cannot be watched")
                                     : verbs_ports_open(driver, error);
    if (status == MUSTER_OK)
        *base = &driver->base;
    else
        close_driver(&driver->base);
    return status;
}

static muster_status open_driver(struct driver_base **base, const struct local_settings *settings,
                                 const struct log *log, muster_error *error)
{
    struct verbs_library library;
    TRY(verbs_library_load(&library, "libibverbs.so.1", error));
    return verbs_open(base, &library, settings, log, error);
}

static void report_port(struct verbs_driver *driver, int nic, bool up,
                        const struct driver_events *events)
{
    driver->ports[nic].is_down = !up;
    events->port_changed(events->context, nic, up);
}

static void give_up(struct verbs_driver *driver, int nic, const char *cause,
                    const struct driver_events *events)
{
    struct verbs_port *port = &driver->ports[nic];
    log_line(driver->log, LOG_WARN, "RDMA: %s: %s", port->name, cause);
    port->dead = true;

    /* The descriptor of a device that is gone stays readable. */
    epoll_ctl(driver->base.descriptor, EPOLL_CTL_DEL, port->context->async_fd, NULL);
    for (struct verbs_pool *pool = driver->pools; pool; pool = pool->next)
        if (pool->port == port)
            verbs_break_pool(pool, cause);
    report_port(driver, nic, false, events);
}

/* Events of queue pairs need no answer: a failed pair also fails its receives. */
static void take_events(struct verbs_driver *driver, int nic, const struct driver_events *events)
{
    const struct verbs_port *port = &driver->ports[nic];
    struct ibv_async_event event;
    while (driver->library.get_async_event(port->context, &event) == 0) {
        const enum ibv_event_type type = event.event_type;
        const bool of_this_port = (type == IBV_EVENT_PORT_ACTIVE || type == IBV_EVENT_PORT_ERR) &&
                                  event.element.port_num == port->number;

        /* Destroying a queue pair waits for this. */
        driver->library.ack_async_event(&event);
        if (port->dead)
            continue;
        if (of_this_port)
            report_port(driver, nic, type == IBV_EVENT_PORT_ACTIVE, events);
        else if (type == IBV_EVENT_DEVICE_FATAL)
            give_up(driver, nic, "fatal device error", events);
        else if (type == IBV_EVENT_CQ_ERR)
            give_up(driver, nic, "a completion queue has failed", events);
    }
}

/* A port that goes down may stop its queue pairs before it says so, and is the better explanation.
 */
static void question_suspects(struct verbs_driver *driver, const struct driver_events *events)
{
    for (; driver->suspects; driver->suspects &= driver->suspects - 1) {
        const int nic = __builtin_ctz(driver->suspects);
        const struct verbs_port *port = &driver->ports[nic];
        struct ibv_port_attr attributes = {0};
        if (port->is_down)
            continue;
        if (verbs_query_port(port, &attributes) == 0 &&
            (attributes.state == IBV_PORT_DOWN || attributes.phys_state == PHYSICALLY_DISABLED))
            report_port(driver, nic, false, events);
        take_events(driver, nic, events);
    }
}

static bool poll_driver(struct driver_base *base, const struct driver_events *events)
{
    struct verbs_driver *driver = (struct verbs_driver *)base;

    const uint64_t now = clock_now();
    int count = 0;
    if (now >= driver->events_due_ns) {
        struct epoll_event ready[MAX_NICS];
        driver->events_due_ns = now + VERBS_EVENT_PERIOD_NS;
        count = epoll_wait(base->descriptor, ready, MAX_NICS, 0);
        for (int i = 0; i < count; i++)
            take_events(driver, (int)ready[i].data.u32, events);
    }
    verbs_collect(driver);
    question_suspects(driver, events);
    return verbs_serve(driver, events) || count > 0;
}

const struct driver_ops driver_verbs = {
    .open = open_driver,
    .close = close_driver,
    .reaches_gpu = verbs_reaches_gpu,
    .enrol = verbs_enrol,
    .strand_open = verbs_strand_open,
    .strand_join = verbs_strand_join,
    .strand_start = verbs_strand_start,
    .strand_close = verbs_strand_close,
    .send = verbs_send,
    .push = verbs_push,
    .unanswered = verbs_unanswered,
    .poll = poll_driver,
};
