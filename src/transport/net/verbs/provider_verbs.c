/* The verbs provider: opening, closing and asynchronous events. internal_verbs.h has the design. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/clock.h"
#include "transport/net/verbs/internal_verbs.h"

enum { PHYSICALLY_DISABLED = 3 }; /* verbs.h does not name the physical states */

static void close_provider(struct net_provider *base)
{
    struct verbs_provider *provider = (struct verbs_provider *)base;
    for (int i = 0; i < base->nic_count; i++)
        verbs_destroy_stopped_conns(&provider->ports[i]);
    verbs_pools_free(provider);
    for (int region = NET_REGIONS - 1; region >= 0; region--)
        verbs_dereg_mr(provider, region);
    for (int i = 0; i < base->nic_count; i++)
        verbs_port_close(&provider->ports[i]);
    if (base->descriptor >= 0)
        close(base->descriptor);
    pthread_mutex_destroy(&provider->pool_lock);
    free(provider);
}

muster_status verbs_open(struct net_provider **base, const struct verbs_library *library,
                         const struct local_settings *settings, const struct log *log,
                         muster_error *error)
{
    struct verbs_provider *provider = calloc(1, sizeof *provider);
    if (!provider)
        return FAIL_MEMORY(error, "no memory for the verbs provider");
    provider->library = *library;
    provider->settings = settings;
    provider->log = log;
    pthread_mutex_init(&provider->pool_lock, NULL);
    provider->base.conns_per_pair = settings->ib_qps;
    provider->base.descriptor = epoll_create1(EPOLL_CLOEXEC);
    const muster_status status = provider->base.descriptor < 0
                                     ? FAIL_ERRNO(error, "the RDMA devices cannot be watched")
                                     : verbs_ports_open(provider, error);
    if (status == MUSTER_OK)
        *base = &provider->base;
    else
        close_provider(&provider->base);
    return status;
}

static muster_status open_provider(struct net_provider **base,
                                   const struct local_settings *settings, const struct log *log,
                                   muster_error *error)
{
    struct verbs_library library;
    TRY(verbs_library_load(&library, "libibverbs.so.1", error));
    return verbs_open(base, &library, settings, log, error);
}

static void report_port(struct verbs_provider *provider, int nic, bool up,
                        const struct net_provider_events *events)
{
    provider->ports[nic].is_down = !up;

    /* Some NICs stop all QPs of a port that goes down, and an idle flush QP does not show that. */
    for (struct verbs_cq_pool *pool = provider->pools; pool && !up; pool = pool->next)
        if (pool->port == &provider->ports[nic])
            pool->flush_qp_failed = true;
    events->port_changed(events->context, nic, up);
}

static void mark_port_dead(struct verbs_provider *provider, int nic, const char *cause,
                           const struct net_provider_events *events)
{
    struct verbs_port *port = &provider->ports[nic];
    log_line(provider->log, LOG_WARN, "RDMA: %s: %s", port->name, cause);
    port->dead = true;
    for (struct verbs_cq_pool *pool = provider->pools; pool; pool = pool->next)
        if (pool->port == port)
            verbs_break_pool(pool, cause);
    report_port(provider, nic, false, events);
}

static void report_port_events(struct verbs_provider *provider, int nic,
                               const struct net_provider_events *events)
{
    struct verbs_port *port = &provider->ports[nic];
    if (nic >= provider->base.nic_count) /* a port that was skipped */
        return;
    const unsigned happened = atomic_exchange(&port->events, 0);

    /* The descriptor of a device that is gone stays readable. */
    if (happened & VERBS_DEVICE_FAILED)
        epoll_ctl(provider->base.descriptor, EPOLL_CTL_DEL, port->context->async_fd, NULL);
    if (port->dead)
        return;
    if (happened & (VERBS_DEVICE_FAILED | VERBS_CQ_FAILED)) {
        mark_port_dead(provider, nic,
                       happened & VERBS_DEVICE_FAILED ? "fatal device error"
                                                      : "a completion queue has failed",
                       events);
        return;
    }
    if (happened & VERBS_PORT_WENT_DOWN)
        report_port(provider, nic, false, events);
    if (happened & VERBS_PORT_CAME_UP)
        report_port(provider, nic, true, events);
}

/* A port that goes down may stop its QPs before its event comes, and is the better explanation. */
static void query_suspect_ports(struct verbs_provider *provider,
                                const struct net_provider_events *events)
{
    for (; provider->suspect_ports; provider->suspect_ports &= provider->suspect_ports - 1) {
        const int nic = __builtin_ctz(provider->suspect_ports);
        const struct verbs_port *port = &provider->ports[nic];
        struct ibv_port_attr attributes = {0};
        if (port->is_down)
            continue;
        if (verbs_query_port(port, &attributes) == 0 &&
            (attributes.state == IBV_PORT_DOWN || attributes.phys_state == PHYSICALLY_DISABLED))
            report_port(provider, nic, false, events);
        verbs_device_read_events(port);
    }
}

static bool poll_provider(struct net_provider *base, const struct net_provider_events *events)
{
    struct verbs_provider *provider = (struct verbs_provider *)base;

    const uint64_t now = clock_now();
    int count = 0;
    if (now >= provider->events_due_ns) {
        struct epoll_event ready[MAX_NICS];
        provider->events_due_ns = now + VERBS_EVENT_PERIOD_NS;
        count = epoll_wait(base->descriptor, ready, MAX_NICS, 0);
        for (int i = 0; i < count; i++)
            verbs_device_read_events(&provider->ports[ready[i].data.u32]);
    }
    verbs_poll_cqs(provider);
    query_suspect_ports(provider, events);
    const bool has_events = provider->ports_with_events;
    for (uint32_t nics = has_events ? atomic_exchange(&provider->ports_with_events, 0) : 0; nics;
         nics &= nics - 1)
        report_port_events(provider, __builtin_ctz(nics), events);
    return verbs_report_events(provider, events) || count > 0 || has_events;
}

const struct net_provider_ops net_provider_verbs = {
    .open = open_provider,
    .close = close_provider,
    .reaches_gpu = verbs_reaches_gpu,
    .reg_mr = verbs_reg_mr,
    .conn_open = verbs_conn_open,
    .conn_connect = verbs_conn_connect,
    .conn_answer = verbs_conn_answer,
    .conn_start = verbs_conn_start,
    .conn_close = verbs_conn_close,
    .send = verbs_send,
    .push = verbs_push,
    .unacked_ns = verbs_unacked_ns,
    .poll = poll_provider,
};
