/* This machine's kind of CPU, its NUMA nodes and their cores. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "topology/probe/probe.h"
#include "topology/probe/sysfs.h"

/* All cores are listed, whatever this process's cpuset allows. */
static void read_nodes(struct probe *probe)
{
    glob_t found = sysfs_list("%s/sys/devices/system/node/node[0-9]*", probe->root);
    for (size_t i = 0; i < found.gl_pathc && i < TOPOLOGY_MAX_NODES; i++) {
        char mask[TOPOLOGY_MAX_CORES * 2];
        struct numa_node *node = &probe->nodes[probe->node_count++];
        node->id = (int)strtol(basename(found.gl_pathv[i]) + strlen("node"), NULL, 10);
        core_set_parse(sysfs_line(mask, sizeof mask, "%s/cpumap", found.gl_pathv[i]), &node->cores);
    }
    globfree(&found);
    if (probe->node_count)
        return;

    /* A kernel without NUMA has one node, with all cores. */
    probe->node_count = 1;
    found = sysfs_list("%s/sys/devices/system/cpu/cpu[0-9]*", probe->root);
    for (int core = 0; core < (int)found.gl_pathc && core < TOPOLOGY_MAX_CORES; core++)
        core_set_add(&probe->nodes[0].cores, core);
    globfree(&found);
}

/* A node that has only memory gets the cores of the nearest nodes, unless all are equally near. */
static struct core_set nearest_cores(const struct probe *probe, int id)
{
    char text[TOPOLOGY_MAX_NODES * 4 + 1], *rest = text;
    sysfs_line(text, sizeof text, "%s/sys/devices/system/node/node%d/distance", probe->root, id);
    struct core_set cores = {0};
    long nearest = LONG_MAX, farthest = 0;
    for (int i = 0; i < probe->node_count; i++) {
        const long distance = strtol(rest, &rest, 10);
        if (!core_set_count(&probe->nodes[i].cores))
            continue;
        if (distance < nearest) {
            nearest = distance;
            cores = (struct core_set){0};
        }
        for (int word = 0; distance == nearest && word < TOPOLOGY_MAX_CORES / 64; word++)
            cores.words[word] |= probe->nodes[i].cores.words[word];
        farthest = distance > farthest ? distance : farthest;
    }
    return nearest < farthest ? cores : (struct core_set){0};
}

static enum cpu_kind find_cpu(const char *root)
{
    char line[4096], vendor[32] = "";
    if (!strcmp(sysfs_line(line, sizeof line, "%s/sys/devices/soc0/soc_id", root),
                "jep106:036b:0241"))
        return CPU_GRACE;
    snprintf(line, sizeof line, "%s/proc/cpuinfo", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return CPU_UNKNOWN;
    while (!vendor[0] && fgets(line, sizeof line, file) && line[0] != '\n')
        sscanf(line, "vendor_id : %31s", vendor);
    fclose(file);
    return vendor[0] ? builder_cpu(vendor) : CPU_OTHER;
}

int probe_node(struct probe *probe, long id)
{
    /* The firmware of most machines with one node names none. */
    struct topology *topology = probe->topology;
    if (id < 0 && probe->node_count == 1)
        id = probe->nodes[0].id;
    const int index = builder_node(topology, id < 0 ? TOPOLOGY_NONE : (int)id);
    if (index == TOPOLOGY_NONE) {
        probe_overflow(probe, "NUMA nodes");
        return 0;
    }
    for (int i = 0; i < probe->node_count; i++)
        if (probe->nodes[i].id == id)
            topology->nodes[index].cores = core_set_count(&probe->nodes[i].cores)
                                               ? probe->nodes[i].cores
                                               : nearest_cores(probe, (int)id);
    return index;
}

void probe_cpus(struct probe *probe)
{
    probe->topology->cpu = find_cpu(probe->root);
    read_nodes(probe);
    for (int i = 0; i < probe->node_count; i++)
        if (core_set_count(&probe->nodes[i].cores))
            probe_node(probe, probe->nodes[i].id);
    if (!probe->topology->node_count)
        probe_node(probe, TOPOLOGY_NONE);
}
