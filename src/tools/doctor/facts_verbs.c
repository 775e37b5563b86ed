/* What a job would make of the RDMA ports. It asks the job's own provider, and sends nothing. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#include "tools/doctor/facts.h"
#include "transport/net/verbs/internal_verbs.h"

static const struct log silent;

/* One port at a time, because the provider keeps only so many reasons. */
static void try_port(const struct verbs_library *library, struct doctor_facts *facts,
                     struct port_facts *port)
{
    struct local_settings settings = facts->settings;
    snprintf(settings.ib_hca, sizeof settings.ib_hca, "=%s:%d", port->device, port->number);
    struct verbs_provider *provider = calloc(1, sizeof *provider);
    if (!provider)
        abort();
    provider->library = *library;
    provider->settings = &settings;
    provider->log = &silent;
    provider->base.descriptor = epoll_create1(EPOLL_CLOEXEC);
    pthread_mutex_init(&provider->pool_lock, NULL);

    facts_begin_step(facts, phrase("opening %s", port->name).text);
    port->usable = verbs_ports_open(provider, NULL) == MUSTER_OK;
    if (port->usable) {
        const struct verbs_address *port_address = &provider->ports[0].address;
        port->gid_index = port_address->gid_index;
        port->mtu = 128 << port_address->mtu;
        port->address = verbs_address_ip(port_address);
        port->gid_routable = verbs_port_is_routable(&provider->ports[0]);
    } else {
        snprintf(port->refusal, sizeof port->refusal, "%.119s", provider->fault.reason.text);
        port->lacks_gid = provider->fault.lacks_gid;
        port->hidden = provider->fault.hidden;
    }
    net_provider_verbs.close(&provider->base);
}

static int find_port(const struct doctor_facts *facts, const struct nic *nic)
{
    for (int i = 0; i < facts->port_count; i++)
        if (strcmp(facts->ports[i].name, nic->name) == 0 && facts->ports[i].usable)
            return i;
    return UNKNOWN;
}

static void note_ports(struct doctor_facts *facts, struct net_provider *provider,
                       const struct nic_list *list, struct gpu_facts *gpu)
{
    for (int nic = 0; nic < provider->nic_count; nic++) {
        const int port = find_port(facts, &provider->nics[nic]);
        if (!(list->own >> nic & 1) || port == UNKNOWN)
            continue;
        facts->ports[port].is_rail = true;
        if (*gpu->no_gdr.text)
            continue;
        gpu->has_port = true;
        gpu->distance = list->distances[nic];
        (void)net_provider_verbs.reaches_gpu(provider, nic, gpu->distance, facts->gpus_have_dma_buf,
                                             &gpu->no_gdr);
    }
}

/* As in a job with a rank for each GPU, or with one rank if there is no GPU. */
static void assign_ports(struct doctor_facts *facts, struct net_provider *provider)
{
    const int gpus = facts->nvml_works ? facts->gpu_count : 0;
    struct nic_list lists[TOPOLOGY_MAX_GPUS] = {0};
    struct nic_list *ranks[TOPOLOGY_MAX_GPUS] = {0};
    const int count = gpus ? gpus : 1;
    for (int rank = 0; rank < count; rank++) {
        struct nic_list *list = ranks[rank] = &lists[rank];
        list->count = provider->nic_count;
        memcpy(list->nics, provider->nics, sizeof list->nics);
        for (int nic = 0; nic < provider->nic_count; nic++)
            list->distances[nic] =
                topology_nic_distance(gpus ? &facts->topology : NULL, facts->gpus[rank].nvml.bus,
                                      provider->nics[nic].bus);
    }
    nics_assign(ranks, count);
    for (int rank = 0; rank < count; rank++)
        note_ports(facts, provider, &lists[rank], &facts->gpus[rank]);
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

    struct net_provider *provider = NULL;
    facts_begin_step(facts, "opening all RDMA ports");
    if (verbs_open(&provider, library, &facts->settings, &silent, &facts->no_verbs) == MUSTER_OK) {
        memcpy(facts->missing_port, provider->missing, sizeof facts->missing_port);
        assign_ports(facts, provider);
        net_provider_verbs.close(provider);
    }
    facts->asked_verbs = true;
}
