/* What a job would make of the RDMA ports. It asks the job's own driver, and sends nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "tools/doctor/facts.h"
#include "transport/net/verbs/internal_verbs.h"

static const struct log silent;

/* One port at a time, because the driver keeps only so many reasons. */
static void try_port(const struct verbs_library *library, struct doctor_facts *facts,
                     struct port_facts *port)
{
    struct local_settings settings = facts->settings;
    snprintf(settings.ib_hca, sizeof settings.ib_hca, "=%s:%d", port->device, port->number);
    struct verbs_driver *driver = calloc(1, sizeof *driver);
    if (!driver)
        abort();
    driver->library = *library;
    driver->settings = &settings;
    driver->log = &silent;
    driver->base.descriptor = epoll_create1(EPOLL_CLOEXEC);
    pthread_mutex_init(&driver->taking, NULL);

    facts_begin_step(facts, "opening %s", port->name);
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

static int find_port(const struct doctor_facts *facts, const struct nic *nic)
{
    for (int i = 0; i < facts->port_count; i++)
        if (strcmp(facts->ports[i].name, nic->name) == 0 && facts->ports[i].usable)
            return i;
    return UNKNOWN;
}

static void note_ports(struct doctor_facts *facts, struct driver_base *driver,
                       const struct nic_list *list, struct gpu_facts *gpu)
{
    for (int nic = 0; nic < driver->nic_count; nic++) {
        const int port = find_port(facts, &driver->nics[nic]);
        if (!(list->own >> nic & 1) || port == UNKNOWN)
            continue;
        facts->ports[port].is_rail = true;
        if (*gpu->no_gdr.text)
            continue;
        gpu->port = port;
        gpu->distance = list->distances[nic];
        (void)driver_verbs.reaches_gpu(driver, nic, gpu->distance, facts->gpus_have_dma_buf,
                                       &gpu->no_gdr);
    }
}

/* As in a job with a rank for each GPU, or with one rank if there is no GPU. */
static void assign_ports(struct doctor_facts *facts, struct driver_base *driver)
{
    const int gpus = facts->nvml_works ? facts->gpu_count : 0;
    struct nic_list lists[TOPOLOGY_MAX_GPUS] = {0};
    struct nic_list *ranks[TOPOLOGY_MAX_GPUS] = {0};
    const int count = gpus ? gpus : 1;
    for (int rank = 0; rank < count; rank++) {
        struct nic_list *list = ranks[rank] = &lists[rank];
        list->count = driver->nic_count;
        memcpy(list->nics, driver->nics, sizeof list->nics);
        for (int nic = 0; nic < driver->nic_count; nic++)
            list->distances[nic] = topology_nic_distance(&facts->topology, facts->gpus[rank].bus,
                                                         driver->nics[nic].bus);
    }
    nics_assign(ranks, count);
    for (int rank = 0; rank < count; rank++)
        note_ports(facts, driver, &lists[rank], &facts->gpus[rank]);
}

void facts_read_verbs(const struct doctor_host *host, struct doctor_facts *facts)
{
    struct verbs_library loaded;
    const struct verbs_library *library = host->verbs ? host->verbs : &loaded;
    facts_begin_step(facts, "loading libibverbs");
    if (!host->verbs &&
        verbs_library_load(&loaded, "libibverbs.so.1", &facts->no_verbs) != MUSTER_OK)
        return;
    for (int i = 0; i < facts->port_count; i++)
        if (!facts->ports[i].left_out)
            try_port(library, facts, &facts->ports[i]);

    struct driver_base *driver = NULL;
    facts_begin_step(facts, "opening all RDMA ports");
    if (verbs_open(&driver, library, &facts->settings, &silent, &facts->no_verbs) == MUSTER_OK) {
        memcpy(facts->missing_port, driver->missing, sizeof facts->missing_port);
        assign_ports(facts, driver);
        driver_verbs.close(driver);
    }
    facts->asked_verbs = true;
}
