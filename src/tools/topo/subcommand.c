/* `muster topo`: how a server's GPUs and NICs are joined. */
#include "tools/topo/topo.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/sizes.h"
#include "topology/builder.h"
#include "topology/sources.h"
#include "transport/net/nic/nic_forecast.h"

const char *topo_label(const struct topo_view *view, int row, char text[TOPO_WORD_SIZE])
{
    const int gpus = view->topology->gpu_count;
    snprintf(text, TOPO_WORD_SIZE, "%s%d", row < gpus ? "GPU" : "NIC",
             row < gpus ? row : row - gpus);
    return text;
}

static int device_of(const struct topology *topology, int row)
{
    return row < topology->gpu_count ? topology->gpus[row].device
                                     : topology->ports[row - topology->gpu_count].device;
}

const struct pci_device *topo_device(const struct topo_view *view, int row)
{
    const int device = device_of(view->topology, row);
    return device == TOPOLOGY_NONE ? NULL : &view->topology->devices[device];
}

const struct numa_node *topo_node(const struct topo_view *view, int row)
{
    const struct topology *topology = view->topology;
    const struct pci_device *device = topo_device(view, row);
    return &topology
                ->nodes[device ? device->node : topology->ports[row - topology->gpu_count].node];
}

const char *topo_cell(const struct topo_view *view, int row, int column, char text[TOPO_WORD_SIZE])
{
    /* Two ports of one PCI function are as near as two functions of one card. */
    static const char *const words[] = {[PCI_LOC] = "PIX",
                                        [PCI_PIX] = "PIX",
                                        [PCI_PXB] = "PXB",
                                        [PCI_PHB] = "PHB",
                                        [PCI_SYS] = "SYS"};
    const struct topology *topology = view->topology;
    const struct topology_path path =
        topology_path(topology, device_of(topology, row), device_of(topology, column));
    if (path.nvlinks)
        snprintf(text, TOPO_WORD_SIZE, "NV%d", path.nvlinks);
    else
        snprintf(text, TOPO_WORD_SIZE, "%s",
                 row == column         ? "X"
                 : path.across_bridges ? "NODE"
                                       : words[path.across_halves ? PCI_PXB : path.distance]);
    return text;
}

const char *topo_cores(const struct core_set *cores, char text[TOPO_CORES_SIZE])
{
    size_t used = 0;
    text[0] = '\0';
    for (int core = 0; core < TOPOLOGY_MAX_CORES; core++) {
        if (!core_set_has(cores, core))
            continue;
        const bool first = core == 0 || !core_set_has(cores, core - 1);
        const bool last = core + 1 == TOPOLOGY_MAX_CORES || !core_set_has(cores, core + 1);
        if (first || last)
            used += (size_t)snprintf(text + used, TOPO_CORES_SIZE - used, "%s%d",
                                     !first ? "-"
                                     : used ? ","
                                            : "",
                                     core);
    }
    return text;
}

static void add_caveats(struct topology *topology, bool from_file,
                        const struct local_settings *settings)
{
    int unknown = 0;
    for (int i = 0; i < topology->gpu_count; i++)
        unknown += !topology->gpus[i].links_known;
    if (from_file && unknown && topology->gpu_count > 1)
        builder_caveat(topology,
                       "The file does not tell the NVLinks of %d of the GPUs, so the matrix has "
                       "their paths over PCIe.",
                       unknown);
    const char *filter = settings->net == NET_SOCKET  ? "NCCL_NET"
                         : settings->ib_disable       ? "NCCL_IB_DISABLE"
                         : settings->ib_hca[0]        ? "NCCL_IB_HCA"
                         : settings->socket_ifname[0] ? "NCCL_SOCKET_IFNAME"
                                                      : NULL;
    if (filter && topology->gpu_count)
        builder_caveat(topology, "%s is set, and counts in the choice of each GPU's NIC.", filter);
}

enum { FLAG_TOPO };

static enum exit_status run(const struct command_line *line)
{
    const char *path = line->values[FLAG_TOPO];
    struct topology *topology = NULL;
    struct local_settings settings;
    const struct probe_options here = {.overlay = settings.topo_file};
    muster_error error;
    muster_status status = local_settings_read(&settings, &error);
    if (status == MUSTER_OK)
        status = path ? topology_read(&topology, path, &error)
                      : topology_probe(&topology, &here, &error);
    if (status != MUSTER_OK)
        return command_fail(line, status, &error);

    add_caveats(topology, path != NULL, &settings);
    struct topo_view view = {.topology = topology,
                             .rows = topology->gpu_count + topology->port_count};
    nic_forecast_ports(topology, &settings, view.nics);
    enum exit_status verdict = EXIT_PASSED;
    if (line->json)
        verdict = command_print_json(line, topo_json(&view, line), verdict);
    else
        topo_print_text(&view);
    free(topology);
    return verdict;
}

static const struct command_flag flags[] = {
    [FLAG_TOPO] = {"topo", "FILE", "show the server in this XML file of NCCL's, not this one", 0},
};

const struct subcommand topo_command = {
    .name = "topo",
    .summary = "Shows how the GPUs and NICs are joined, and which NIC each GPU uses",
    .details =
        "The matrix is in the terms of nvidia-smi topo -m. Without --topo, NCCL_TOPO_FILE is laid\n"
        "over what is found, as in a job. Faults are for muster doctor to judge.\n\n"
        "Exit status: 0 shown; 2 bad usage or a bad file; 3 could not finish.\n",
    .flags = flags,
    .flag_count = COUNT_OF(flags),
    .run = run,
};
