/* `muster topo` for programs. What is not known is null. */
#include "tools/topo/topo.h"

enum { FORMAT_VERSION = 1 };

static json_t *number_if(bool known, json_int_t number)
{
    return known ? json_integer(number) : json_null();
}

static json_t *describe_place(const struct topo_view *view, int row)
{
    char word[TOPO_WORD_SIZE];
    json_t *paths = json_array();
    for (int column = 0; column < view->rows; column++)
        paths = json_appended(paths, json_string(topo_cell(view, row, column, word)));
    const struct pci_device *device = topo_device(view, row);
    const struct pci_link link = device ? device->link : (struct pci_link){0};
    const int node = topo_node(view, row)->id;
    return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o}", "label", topo_label(view, row, word), "bus",
                     json_text_or_null(device ? device->bus : ""), "numa_node",
                     number_if(node != TOPOLOGY_NONE, node), "pcie_gigatransfers",
                     link.width ? json_real(link.gigatransfers) : json_null(), "pcie_width",
                     number_if(link.width, link.width), "paths", paths);
}

static json_t *describe_gpu(const struct topo_view *view, int index)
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

static json_t *describe_port(const struct topo_view *view, int index)
{
    const struct nic_port *port = &view->topology->ports[index];
    return json_merged(
        describe_place(view, view->topology->gpu_count + index),
        json_pack("{s:o, s:o, s:s, s:o, s:b}", "name", json_text_or_null(port->name), "port",
                  number_if(port->name[0] && port->kind != PORT_ETHERNET, port->number), "kind",
                  port_kind_name(port->kind), "megabits", number_if(port->mbps, port->mbps), "down",
                  port->down));
}

json_t *topo_json(const struct topo_view *view, const struct command_line *line)
{
    const struct topology *topology = view->topology;
    json_t *gpus = json_array(), *nics = json_array(), *caveats = json_array();
    for (int i = 0; i < topology->gpu_count; i++)
        gpus = json_appended(gpus, describe_gpu(view, i));
    for (int i = 0; i < topology->port_count; i++)
        nics = json_appended(nics, describe_port(view, i));
    for (int i = 0; i < topology->caveat_count; i++)
        caveats = json_appended(caveats, json_text(topology->caveats[i]));
    return json_merged(command_json(line, FORMAT_VERSION),
                       json_pack("{s:s, s:o, s:o, s:o}", "summary",
                                 topology_describe(topology).text, "caveats", caveats, "gpus", gpus,
                                 "nics", nics));
}
