/* Predicting each GPU's NICs from a topology, with the same nics_assign that a job runs. */
#include <stdio.h>
#include <string.h>

#include "common/settings/name_filter.h"
#include "transport/net/nic/nic.h"

static bool is_usable(const struct nic_port *port, const struct local_settings *settings, bool rdma)
{
    if (port->down || port->kind == PORT_EFA || rdma == (port->kind == PORT_ETHERNET))
        return false;
    /* A file may give no name for a filter to match. */
    if (!settings || !port->name[0])
        return !(settings && rdma && settings->ib_disable);
    return rdma ? !settings->ib_disable &&
                      name_filter_allows(settings->ib_hca, port->name, port->number)
                : name_filter_allows(settings->socket_ifname, port->name, NAME_FILTER_ANY_PORT);
}

static uint32_t choose_ports(const struct topology *topology, const struct local_settings *settings,
                             bool rdma, int chosen[MAX_NICS])
{
    uint32_t count = 0;
    for (int i = 0; i < topology->port_count && count < MAX_NICS; i++)
        if (is_usable(&topology->ports[i], settings, rdma))
            chosen[count++] = i;
    return count;
}

/* NCCL's files also list the host's ends of containers' veth pairs, with no usable address. */
static bool is_last_resort(const struct nic_port *port, const struct local_settings *settings)
{
    return port->device == TOPOLOGY_NONE && port->kind == PORT_ETHERNET &&
           (ip_is_container_bridge(port->name) || strcmp(port->name, "lo") == 0 ||
            name_filter_allows("veth,cali,lxc", port->name, NAME_FILTER_ANY_PORT)) &&
           !(settings &&
             name_filter_lists(settings->socket_ifname, port->name, NAME_FILTER_ANY_PORT));
}

static void describe(const struct topology *topology, int index, struct nic *nic)
{
    const struct nic_port *port = &topology->ports[index];
    *nic = (struct nic){.infiniband = port->kind == PORT_INFINIBAND, .mbps = port->mbps};
    snprintf(nic->name, sizeof nic->name, "%d", index);
    if (port->device != TOPOLOGY_NONE)
        snprintf(nic->bus, sizeof nic->bus, "%s", topology->devices[port->device].bus);
}

void nic_forecast_ports(const struct topology *topology, const struct local_settings *settings,
                        uint64_t ports[TOPOLOGY_MAX_GPUS])
{
    int chosen[MAX_NICS];
    uint32_t count = choose_ports(topology, settings, true, chosen);
    if (!count)
        count = choose_ports(topology, settings, false, chosen);

    struct nic_list lists[TOPOLOGY_MAX_GPUS], *ranks[TOPOLOGY_MAX_GPUS] = {0};
    for (int gpu = 0; gpu < topology->gpu_count; gpu++) {
        struct nic_list *list = ranks[gpu] = &lists[gpu];
        *list = (struct nic_list){.count = count};
        for (uint32_t i = 0; i < count; i++) {
            describe(topology, chosen[i], &list->nics[i]);
            list->nics[i].last_resort = is_last_resort(&topology->ports[chosen[i]], settings);
            list->distances[i] = (uint8_t)topology_nic_distance(
                topology, topology->devices[topology->gpus[gpu].device].bus, list->nics[i].bus);
        }
    }
    nics_assign(ranks, topology->gpu_count);

    for (int gpu = 0; gpu < TOPOLOGY_MAX_GPUS; gpu++) {
        ports[gpu] = 0;
        for (uint32_t i = 0; gpu < topology->gpu_count && i < count; i++)
            ports[gpu] |= (uint64_t)(lists[gpu].own >> i & 1) << chosen[i];
    }
}
