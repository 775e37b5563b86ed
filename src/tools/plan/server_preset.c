/* Building the topology of a common server from a row of a table. */
#include "tools/plan/server_preset.h"

#include <stdlib.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/sizes.h"
#include "topology/builder.h"
#include "topology/gpu_model.h"
#include "topology/sources.h"

enum { SOCKETS = 2 };

/* As in NVIDIA's own designs. Each NIC stands beside the GPUs that it serves. */
static const struct server_preset {
    const char *name, *gpu;
    enum cpu_kind cpu;
    int gpus;
    int gpus_per_switch; /* of PCIe; 0 where the devices are on the CPU's own ports */
    int gpus_per_nic, nic_gbps;
    enum port_kind network;
    int gigatransfers;
} servers[] = {
    {"hgx-a100", "A100", CPU_AMD, 8, 2, 1, 200, PORT_INFINIBAND, 16},
    {"hgx-h100", "H100", CPU_INTEL, 8, 1, 1, 400, PORT_INFINIBAND, 32},
    {"hgx-h200", "H200", CPU_INTEL, 8, 1, 1, 400, PORT_INFINIBAND, 32},
    {"hgx-b200", "B200", CPU_INTEL, 8, 1, 1, 400, PORT_INFINIBAND, 32},
    {"hgx-b300", "B300", CPU_INTEL, 8, 1, 1, 800, PORT_INFINIBAND, 64},
    {"gb200-nvl72", "GB200", CPU_GRACE, 4, 0, 1, 400, PORT_INFINIBAND, 32},
    {"gb300-nvl72", "GB300", CPU_GRACE, 4, 1, 1, 800, PORT_INFINIBAND, 64},
    {"pcie-l40s", "L40S", CPU_INTEL, 8, 2, 2, 200, PORT_ROCE, 16},
    {"pcie-rtx-pro-6000", "RTX PRO 6000", CPU_INTEL, 8, 2, 2, 400, PORT_ROCE, 32},
};

static int add_device(struct topology *topology, const struct server_preset *server,
                      enum pci_kind kind, int parent, int node)
{
    char bus[BUS_ID_SIZE];
    snprintf(bus, sizeof bus, "0000:%02x:00.0", (uint8_t)(topology->device_count + 1));
    const int index = builder_device(topology, bus, parent, node);
    topology->devices[index].kind = kind;
    topology->devices[index].link = (struct pci_link){(float)server->gigatransfers, 16};
    return index;
}

static void fill(struct topology *topology, const struct server_preset *server)
{
    const struct gpu_model *model = gpu_model_of_name(server->gpu);
    int above = TOPOLOGY_NONE;
    topology->cpu = server->cpu;
    topology->fabric_hosts = gpu_model_has_mnnvl(model) ? NVL72_HOSTS : 0;
    for (int i = 0; i < server->gpus; i++) {
        const int node = builder_node(topology, i * SOCKETS / server->gpus);
        if (server->gpus_per_switch && i % server->gpus_per_switch == 0)
            above = add_device(topology, server, PCI_KIND_SWITCH, TOPOLOGY_NONE, node);
        const int gpu = add_device(topology, server, PCI_KIND_GPU, above, node);
        topology->devices[gpu].product = model->products[0];
        builder_gpu(topology, gpu);
        if (i % server->gpus_per_nic)
            continue;
        struct nic_port *port = builder_port(topology);
        *port = (struct nic_port){.number = 1,
                                  .device = add_device(topology, server, PCI_KIND_NIC, above, node),
                                  .node = node,
                                  .kind = server->network,
                                  .mbps = 1000 * (uint32_t)server->nic_gbps};
        snprintf(port->name, sizeof port->name, "mlx5_%d", i / server->gpus_per_nic);
    }
    topology_restore_nominal_links(topology);
    builder_caveat(topology,
                   "This is a typical %s. Makers differ in their NICs and PCIe switches; --topo "
                   "gives an exact server.",
                   server->name);
}

muster_status server_preset_build(struct topology **topology, const char *name, muster_error *error)
{
    const char *names[COUNT_OF(servers)];
    int chosen = 0;
    for (size_t i = 0; i < COUNT_OF(servers); i++)
        names[i] = servers[i].name;
    TRY(parse_choice("--server", name, names, COUNT_OF(servers), &chosen, error));
    *topology = calloc(1, sizeof **topology);
    if (!*topology)
        return FAIL(error, MUSTER_NO_MEMORY, "no memory for the topology");
    fill(*topology, &servers[chosen]);
    return MUSTER_OK;
}
