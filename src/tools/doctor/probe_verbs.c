/* What a job would make of the RDMA ports. It asks the job's own driver, and sends nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "tools/doctor/facts.h"
#include "transport/net/verbs/internal_verbs.h"

static const struct log silent;

/* One port at a time, because the driver keeps only so many reasons. */
static void try_port(const struct verbs_library *library, struct chart *chart,
                     struct port_chart *port)
{
    struct local_settings settings = chart->settings;
    snprintf(settings.ib_hca, sizeof settings.ib_hca, "=%s:%d", port->device, port->number);
    struct verbs_driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        abort();
    driver->library = *library;
    driver->settings = &settings;
    driver->log = &silent;
    driver->base.descriptor = epoll_create1(EPOLL_CLOEXEC);
    pthread_mutex_init(&driver->taking, NULL);

    chart_ask(chart, "opening %s", port->name);
    port->usable = verbs_ports_open(driver, NULL) == MUSTER_OK;
    if (port->usable) {
        const struct verbs_route *route = &driver->ports[0].route;
        port->gid_index = route->gid_index;
        port->mtu = 128 << route->mtu;
        port->address = verbs_route_address(route);
        port->gid_routable = verbs_port_is_routable(&driver->ports[0]);
    } else {
        snprintf(port->refusal, sizeof port->refusal, "%.119s", driver->fault.reason.text);
        port->lacks_gid = driver->fault.lacks_gid;
        port->hidden = driver->fault.hidden;
    }
    driver_verbs.close(&driver->base);
}

static int find_port(const struct chart *chart, const struct nic *nic)
{
    for (int i = 0; i < chart->port_count; i++)
        if (strcmp(chart->ports[i].name, nic->name) == 0 && chart->ports[i].usable)
            return i;
    return UNKNOWN;
}

static void note_ports(struct chart *chart, struct driver_base *driver, const struct nic_list *list,
                       struct gpu_chart *gpu)
{
    for (int nic = 0; nic < driver->nic_count; nic++) {
        const int port = find_port(chart, &driver->nics[nic]);
        if (!(list->own >> nic & 1) || port == UNKNOWN)
            continue;
        chart->ports[port].is_rail = true;
        if (*gpu->no_direct.text)
            continue;
        gpu->port = port;
        gpu->distance = list->distances[nic];
        (void)driver_verbs.reaches_gpu(driver, nic, gpu->distance, chart->gpus_have_dma_buf,
                                       &gpu->no_direct);
    }
}

/* As in a job with a rank for each GPU, or with one rank if there is no GPU. */
static void deal_ports(struct chart *chart, struct driver_base *driver)
{
    const int gpus = chart->nvml_works ? chart->gpu_count : 0;
    struct nic_list lists[TOPOLOGY_MAX_GPUS] = {0};
    struct nic_list *ranks[TOPOLOGY_MAX_GPUS] = {0};
    const int count = gpus ? gpus : 1;
    for (int rank = 0; rank < count; rank++) {
        struct nic_list *list = ranks[rank] = &lists[rank];
        list->count = driver->nic_count;
        memcpy(list->nics, driver->nics, sizeof list->nics);
        for (int nic = 0; nic < driver->nic_count; nic++)
            list->distances[nic] = topology_nic_distance(&chart->topology, chart->gpus[rank].bus,
                                                         driver->nics[nic].bus);
    }
    nics_assign(ranks, count);
    for (int rank = 0; rank < count; rank++)
        note_ports(chart, driver, &lists[rank], &chart->gpus[rank]);
}

void chart_fill_rdma(const struct patient *patient, struct chart *chart)
{
    struct verbs_library loaded;
    const struct verbs_library *library = patient->verbs ? patient->verbs : &loaded;
    chart_ask(chart, "loading libibverbs");
    if (!patient->verbs &&
        verbs_library_load(&loaded, "libibverbs.so.1", &chart->no_verbs) != MUSTER_OK)
        return;
    for (int i = 0; i < chart->port_count; i++)
        if (!chart->ports[i].left_out)
            try_port(library, chart, &chart->ports[i]);

    struct driver_base *driver = NULL;
    chart_ask(chart, "opening all RDMA ports");
    if (verbs_open(&driver, library, &chart->settings, &silent, &chart->no_verbs) == MUSTER_OK) {
        memcpy(chart->missing_port, driver->missing, sizeof chart->missing_port);
        deal_ports(chart, driver);
        driver_verbs.close(driver);
    }
    chart->asked_verbs = true;
}
