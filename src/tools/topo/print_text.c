/* `muster topo` for people. */
#include <stdio.h>
#include <string.h>

#include "common/sizes.h"
#include "tools/topo/topo.h"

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

static void print_matrix(const struct topo_view *view)
{
    const int gpus = view->topology->gpu_count;
    char word[TOPO_WORD_SIZE], cores[TOPO_CORES_SIZE];
    int width = widen(0, "CPU Affinity");
    for (int gpu = 0; gpu < gpus; gpu++)
        width = widen(width, topo_cores(&topo_node(view, gpu)->cores, cores));

    printf("\n%*s", CELL_WIDTH, "");
    for (int column = 0; column < view->rows; column++)
        printf("%-*s", gpus || column + 1 < view->rows ? CELL_WIDTH : 0,
               topo_label(view, column, word));
    if (gpus)
        printf(" %-*s  NUMA Affinity", width, "CPU Affinity");
    for (int row = 0; row < view->rows; row++) {
        printf("\n%-*s", CELL_WIDTH, topo_label(view, row, word));
        for (int column = 0; column < view->rows; column++)
            printf("%-*s", row < gpus || column + 1 < view->rows ? CELL_WIDTH : 0,
                   topo_cell(view, row, column, word));
        if (row < gpus)
            print_affinity(topo_node(view, row), width);
    }
    fputs("\n\n", stdout);
}

static void print_gpu(const struct topo_view *view, int index)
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
        char cell[TOPO_WORD_SIZE];
        const char *name = topology->ports[port].name;
        printf("%sNIC%d (%s%s%s)", before, port, name, *name ? ", " : "",
               topo_cell(view, index, topology->gpu_count + port, cell));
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

static void print_device(const struct topo_view *view, int row)
{
    const struct topology *topology = view->topology;
    const struct pci_device *device = topo_device(view, row);
    char label[TOPO_WORD_SIZE], link[32] = "";
    if (device && device->link.width)
        snprintf(link, sizeof link, "%g GT/s x%d", device->link.gigatransfers, device->link.width);
    printf("%-*s%-13s %-12s ", CELL_WIDTH, topo_label(view, row, label),
           device ? device->bus : "not on PCI", link);
    if (row < topology->gpu_count)
        print_gpu(view, row);
    else
        print_port(&topology->ports[row - topology->gpu_count]);
    putchar('\n');
}

void topo_print_text(const struct topo_view *view)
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
