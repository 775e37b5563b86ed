/* `muster topo`: how a server's GPUs and NICs are joined, as text or as JSON. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tools/command.h"
#include "topology/builder.h"
#include "topology/sources.h"
#include "transport/net/nic/nic.h"

enum { TOPO_CORES_SIZE = 5 * TOPOLOGY_MAX_CORES };

/* The rows and columns of its matrix are the GPUs, and then the NIC ports. */
struct topo_matrix {
    const struct topology *topology;
    int rows;
    uint64_t nics[TOPOLOGY_MAX_GPUS]; /* from nic_forecast_ports */
};

/* Such as GPU0 or NIC0. */
static muster_error topo_label(const struct topo_matrix *view, int row)
{
    const int gpus = view->topology->gpu_count;
    return row < gpus ? phrase("GPU%d", row) : phrase("NIC%d", row - gpus);
}

static int device_of(const struct topology *topology, int row)
{
    return row < topology->gpu_count ? topology->gpus[row].device
                                     : topology->ports[row - topology->gpu_count].device;
}

/* NULL for a port that is on no PCI bus. */
static const struct pci_device *topo_device(const struct topo_matrix *view, int row)
{
    const int device = device_of(view->topology, row);
    return device == TOPOLOGY_NONE ? NULL : &view->topology->devices[device];
}

static const struct numa_node *topo_node(const struct topo_matrix *view, int row)
{
    const struct topology *topology = view->topology;
    const struct pci_device *device = topo_device(view, row);
    return &topology
                ->nodes[device ? device->node : topology->ports[row - topology->gpu_count].node];
}

/* Such as NV18 or PIX. */
static muster_error topo_cell(const struct topo_matrix *view, int row, int column)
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
        return phrase("NV%d", path.nvlinks);
    if (row == column)
        return phrase("X");
    const enum pci_distance distance = path.across_halves ? PCI_PXB : path.distance;
    return phrase("%s", path.across_bridges ? "NODE" : words[distance]);
}

/* Such as 0-3,8. Returns `text`. */
static const char *topo_cores(const struct core_set *cores, char text[TOPO_CORES_SIZE])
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

/* ---- Text */

enum { CELL_WIDTH = 6 };

static const struct {
    const char *word, *meaning;
} legend[] = {
    {"NV#", "that many NVLinks"},
    {"PIX", "one PCIe switch, or one card"},
    {"PXB", "several PCIe switches"},
    {"PHB", "through the CPU"},
    {"NODE", "through the CPU, from one of its PCIe host bridges to another"},
    {"SYS", "between NUMA nodes"},
};

static int widen(int width, const char *text)
{
    return (int)size_max((uint64_t)width, strlen(text));
}

static void print_affinity(const struct numa_node *node, int width)
{
    char cores[TOPO_CORES_SIZE];
    printf(" %-*s  ", width, *topo_cores(&node->cores, cores) ? cores : "N/A");
    if (node->id == TOPOLOGY_NONE)
        fputs("N/A", stdout);
    else
        printf("%d", node->id);
}

static void print_matrix(const struct topo_matrix *view)
{
    const int gpus = view->topology->gpu_count;
    char cores[TOPO_CORES_SIZE];
    int width = widen(0, "CPU Affinity");
    for (int gpu = 0; gpu < gpus; gpu++)
        width = widen(width, topo_cores(&topo_node(view, gpu)->cores, cores));

    printf("\n%*s", CELL_WIDTH, "");
    for (int column = 0; column < view->rows; column++)
        printf("%-*s", gpus || column + 1 < view->rows ? CELL_WIDTH : 0,
               topo_label(view, column).text);
    if (gpus)
        printf(" %-*s  NUMA Affinity", width, "CPU Affinity");
    for (int row = 0; row < view->rows; row++) {
        printf("\n%-*s", CELL_WIDTH, topo_label(view, row).text);
        for (int column = 0; column < view->rows; column++)
            printf("%-*s", row < gpus || column + 1 < view->rows ? CELL_WIDTH : 0,
                   topo_cell(view, row, column).text);
        if (row < gpus)
            print_affinity(topo_node(view, row), width);
    }
    fputs("\n\n", stdout);
}

static void print_gpu(const struct topo_matrix *view, int index)
{
    const struct topology *topology = view->topology;
    const struct gpu *gpu = &topology->gpus[index];
    fputs(gpu->name[0] ? gpu->name : "unknown model", stdout);
    if (gpu->hidden)
        fputs(", hidden", stdout);
    const char *before = ", sends by ";
    for (int port = 0; port < topology->port_count; port++) {
        if (!(view->nics[index] >> port & 1))
            continue;
        const char *name = topology->ports[port].name;
        printf("%sNIC%d (%s%s%s)", before, port, name, *name ? ", " : "",
               topo_cell(view, index, topology->gpu_count + port).text);
        before = " and ";
    }
    if (!view->nics[index])
        fputs(", no usable NIC", stdout);
}

static void print_port(const struct nic_port *port)
{
    if (port->name[0] && port->kind != PORT_ETHERNET)
        printf("%s:%d, ", port->name, port->number);
    else if (port->name[0])
        printf("%s, ", port->name);
    fputs(port_kind_name(port->kind), stdout);
    if (port->down)
        fputs(", down", stdout);
    else if (port->mbps)
        printf(", %g Gb/s", port->mbps / 1000.0);
}

static void print_device(const struct topo_matrix *view, int row)
{
    const struct topology *topology = view->topology;
    const struct pci_device *device = topo_device(view, row);
    char link[32] = "";
    if (device && device->link.width)
        snprintf(link, sizeof link, "%g GT/s x%d", device->link.gigatransfers, device->link.width);
    printf("%-*s%-13s %-12s ", CELL_WIDTH, topo_label(view, row).text,
           device ? device->bus : "not on PCI", link);
    if (row < topology->gpu_count)
        print_gpu(view, row);
    else
        print_port(&topology->ports[row - topology->gpu_count]);
    putchar('\n');
}

static void topo_print_text(const struct topo_matrix *view)
{
    const struct topology *topology = view->topology;
    puts(topology_describe(topology).text);
    for (int i = 0; i < topology->caveat_count; i++)
        printf("Caveat: %s\n", topology->caveats[i]);
    if (!view->rows)
        return;
    print_matrix(view);
    for (int row = 0; row < view->rows; row++)
        print_device(view, row);
    putchar('\n');
    for (size_t i = 0; i < COUNT_OF(legend); i++)
        printf("%-*s%s\n", CELL_WIDTH, legend[i].word, legend[i].meaning);
}

/* ---- JSON, where what is not known is null */

static json_t *number_if(bool known, json_int_t number)
{
    return known ? json_integer(number) : json_null();
}

static json_t *describe_place(const struct topo_matrix *view, int row)
{
    json_t *paths = json_array();
    for (int column = 0; column < view->rows; column++)
        paths = json_appended(paths, json_string(topo_cell(view, row, column).text));
    const struct pci_device *device = topo_device(view, row);
    const struct pci_link link = device ? device->link : (struct pci_link){0};
    const int node = topo_node(view, row)->id;
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", "label", topo_label(view, row).text, "bus",
                     json_text_or_null(device ? device->bus : ""), "numa_node",
                     number_if(node != TOPOLOGY_NONE, node), "pcie_gigatransfers",
                     link.width ? json_real(link.gigatransfers) : json_null(), "pcie_width",
                     number_if(link.width, link.width), "paths", paths);
}

static json_t *describe_gpu(const struct topo_matrix *view, int index)
{
    const struct gpu *gpu = &view->topology->gpus[index];
    char cores[TOPO_CORES_SIZE];
    json_t *nics = json_array();
    for (int port = 0; port < view->topology->port_count; port++)
        if (view->nics[index] >> port & 1)
            nics = json_appended(nics, json_integer(port));
    return json_merged(
        describe_place(view, index),
        json_pack("{s:o, s:b, s:o, s:o, s:o}", "name", json_text_or_null(gpu->name), "hidden",
                  gpu->hidden, "nvlinks", number_if(gpu->links_known, gpu_link_count(gpu)), "cores",
                  json_text_or_null(topo_cores(&topo_node(view, index)->cores, cores)), "nics",
                  nics));
}

static json_t *describe_port(const struct topo_matrix *view, int index)
{
    const struct nic_port *port = &view->topology->ports[index];
    return json_merged(
        describe_place(view, view->topology->gpu_count + index),
        json_pack("{s:o, s:o, s:s, s:o, s:b}", "name", json_text_or_null(port->name), "port",
                  number_if(port->name[0] && port->kind != PORT_ETHERNET, port->number), "kind",
                  port_kind_name(port->kind), "megabits", number_if(port->mbps, port->mbps), "down",
                  port->down));
}

static json_t *topo_json(const struct topo_matrix *view)
{
    const struct topology *topology = view->topology;
    json_t *gpus = json_array(), *nics = json_array(), *caveats = json_array();
    for (int i = 0; i < topology->gpu_count; i++)
        gpus = json_appended(gpus, describe_gpu(view, i));
    for (int i = 0; i < topology->port_count; i++)
        nics = json_appended(nics, describe_port(view, i));
    for (int i = 0; i < topology->caveat_count; i++)
        caveats = json_appended(caveats, json_text(topology->caveats[i]));
    return json_pack("{s:s, s:o, s:o, s:o}", "summary", topology_describe(topology).text, "caveats",
                     caveats, "gpus", gpus, "nics", nics);
}

/* ---- The command */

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
    struct topo_matrix view = {.topology = topology,
                               .rows = topology->gpu_count + topology->port_count};
    nic_forecast_ports(topology, &settings, view.nics);
    enum exit_status verdict = EXIT_PASSED;
    if (line->json)
        verdict = command_print_json(line, topo_json(&view), verdict);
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
