/* What `muster topo` shows, as text or as JSON. */
#ifndef MUSTER_TOOLS_TOPO_TOPO_H
#define MUSTER_TOOLS_TOPO_TOPO_H

#include "tools/command.h"
#include "topology/topology.h"

enum { TOPO_WORD_SIZE = 80, TOPO_CORES_SIZE = 5 * TOPOLOGY_MAX_CORES };

/* The rows and columns of its matrix are the GPUs, and then the NIC ports. */
struct topo_view {
    const struct topology *topology;
    int rows;
    uint64_t nics[TOPOLOGY_MAX_GPUS]; /* from nic_forecast_ports */
};

/* Each returns `text`. A label is like GPU0 or NIC0, a cell like NV18 or PIX, cores like 0-3,8. */
const char *topo_label(const struct topo_view *view, int row, char text[TOPO_WORD_SIZE]);
const char *topo_cell(const struct topo_view *view, int row, int column, char text[TOPO_WORD_SIZE]);
const char *topo_cores(const struct core_set *cores, char text[TOPO_CORES_SIZE]);

/* NULL for a port that is on no PCI bus. */
const struct pci_device *topo_device(const struct topo_view *view, int row);
const struct numa_node *topo_node(const struct topo_view *view, int row);

void topo_print_text(const struct topo_view *view);

/* Returns NULL if memory runs out. */
json_t *topo_json(const struct topo_view *view, const struct command_line *line);

#endif
