/* This machine's kind of CPU, and its NUMA nodes: by hwloc, which is found at run time. */
#include <dlfcn.h>
#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/parse.h"
#include "common/sizes.h"
#include "topology/probe/probe.h"
#include "topology/probe/sysfs.h"

#define HWLOC_LIBRARY "libhwloc.so.15"

#define HWLOC_FUNCTIONS(X)                                  \
    X(init, hwloc_topology_init)                            \
    X(set_flags, hwloc_topology_set_flags)                  \
    X(set_components, hwloc_topology_set_components)        \
    X(filter_caches, hwloc_topology_set_cache_types_filter) \
    X(load, hwloc_topology_load)                            \
    X(destroy, hwloc_topology_destroy)                      \
    X(object_at, hwloc_get_obj_by_depth)                    \
    X(next_core, hwloc_bitmap_next)

struct hwloc {
#define HWLOC_FIELD(field, symbol) __typeof__(symbol) *(field);
    HWLOC_FUNCTIONS(HWLOC_FIELD)
#undef HWLOC_FIELD
};

static bool load_hwloc(struct hwloc *hwloc)
{
    void *loaded = dlopen(HWLOC_LIBRARY, RTLD_NOW | RTLD_NODELETE);
    if (!loaded)
        return false;
    bool whole = true;
#define HWLOC_LOOKUP(field, symbol)                              \
    hwloc->field = (__typeof__(symbol) *)dlsym(loaded, #symbol); \
    whole &= hwloc->field != NULL;
    HWLOC_FUNCTIONS(HWLOC_LOOKUP)
#undef HWLOC_LOOKUP
    dlclose(loaded);
    return whole;
}

static void copy_nodes(struct probe *probe, const struct hwloc *hwloc, hwloc_topology_t machine)
{
    for (unsigned i = 0; i < TOPOLOGY_MAX_NODES; i++) {
        const struct hwloc_obj *found = hwloc->object_at(machine, HWLOC_TYPE_DEPTH_NUMANODE, i);
        if (!found)
            return;
        struct numa_node *node = &probe->nodes[probe->node_count++];
        node->id = (int)found->os_index;
        for (int core = hwloc->next_core(found->cpuset, -1); core >= 0 && core < TOPOLOGY_MAX_CORES;
             core = hwloc->next_core(found->cpuset, core))
            core_set_add(&node->cores, core);
    }
}

/* Unlike sysfs, hwloc also knows the cores nearest to a node that has only memory. */
static bool ask_hwloc(struct probe *probe)
{
    /* x86 moves the thread to every core in turn, and the others open displays and GPUs. */
    static const char *const unwanted[] = {"x86",  "pci",  "gl",   "opencl",
                                           "cuda", "nvml", "rsmi", "levelzero"};
    struct hwloc hwloc;
    hwloc_topology_t machine;
    if (!load_hwloc(&hwloc) || hwloc.init(&machine) != 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(unwanted); i++)
        hwloc.set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    hwloc.set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc.filter_caches(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (hwloc.load(machine) == 0)
        copy_nodes(probe, &hwloc, machine);
    hwloc.destroy(machine);
    return probe->node_count > 0;
}

static void ask_sysfs(struct probe *probe)
{
    for (int id = 0; id < TOPOLOGY_MAX_NODES; id++) {
        char mask[TOPOLOGY_MAX_CORES * 2];
        struct numa_node node = {.id = id};
        sysfs_line(mask, sizeof mask, "%s/sys/devices/system/node/node%d/cpumap", probe->root, id);
        if (mask[0] && core_set_parse(mask, &node.cores))
            probe->nodes[probe->node_count++] = node;
    }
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
            topology->nodes[index].cores = probe->nodes[i].cores;
    return index;
}

void probe_cpus(struct probe *probe)
{
    probe->topology->cpu = find_cpu(probe->root);

    /* hwloc takes another root from the environment only. */
    const bool can_ask = !probe->root[0] || parse_environment("HWLOC_FSROOT");
    if (can_ask && !ask_hwloc(probe))
        builder_caveat(probe->topology,
                       "%s is missing or failed (package libhwloc15), so only sysfs says which "
                       "cores a NUMA node has.",
                       HWLOC_LIBRARY);
    if (!probe->node_count)
        ask_sysfs(probe);

    struct core_set seen = {0};
    for (const struct numa_node *node = probe->nodes; node < probe->nodes + probe->node_count;
         node++) {
        const int before = core_set_count(&seen);
        for (size_t i = 0; i < COUNT_OF(seen.words); i++)
            seen.words[i] |= node->cores.words[i];
        if (core_set_count(&seen) > before)
            probe_node(probe, node->id);
    }
    if (!probe->topology->node_count)
        probe_node(probe, TOPOLOGY_NONE);
}
