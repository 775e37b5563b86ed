/* Finding the topology of a rank's host, and binding the rank near its GPU. */
#include "engine/init/host_topology.h"

#include <stdlib.h>

#include "common/error.h"
#include "topology/sources.h"

static void warn(struct host_topology *host, const struct log *log, const char *text)
{
    log_line(log, LOG_WARN, "%s", text);
    if (!host->warning.text[0])
        error_format(&host->warning, "%s", text);
}

static void bind_near_gpu(struct host_topology *host, bool ignore_affinity, const struct log *log)
{
    const struct core_set allowed = binding_allowed();
    muster_error failure;
    host->binding = binding_for(host->topology, host->gpu, ignore_affinity ? NULL : &allowed);
    if (host->binding.cores_forbidden)
        warn(host, log,
             "the launcher gave it no core near its GPU; use --bind-to none, or set "
             "NCCL_IGNORE_CPU_AFFINITY=1");
    if (binding_apply(&host->binding, &failure) != MUSTER_OK)
        warn(host, log, failure.text);
    else if (host->binding.has_node)
        log_line(log, LOG_INFO, "bound to NUMA node %d", host->binding.node);
}

muster_status host_topology_init(struct host_topology *host, const char *bus_id, bool may_dump,
                                 const struct local_settings *local, const struct log *log,
                                 muster_error *error)
{
    const bool dumps = may_dump && local->topo_dump_file[0];
    if (host->given) {
        host->topology = malloc(sizeof *host->topology);
        if (!host->topology)
            return FAIL_MEMORY(error, "out of memory");
        *host->topology = *host->given;
    } else if (bus_id || dumps) {
        const struct probe_options how = {.only_gpu = dumps ? NULL : bus_id,
                                          .overlay = local->topo_file};
        TRY(topology_probe(&host->topology, &how, error));
        TRY(dumps ? topology_write(host->topology, local->topo_dump_file, error) : MUSTER_OK);
    }
    host->gpu = bus_id ? topology_find_gpu(host->topology, bus_id) : TOPOLOGY_NONE;
    if (!bus_id) {
        free(host->topology);
        host->topology = NULL;
        return MUSTER_OK;
    }
    log_line(log, LOG_INFO, "%s", topology_describe(host->topology).text);
    for (int i = 0; i < host->topology->caveat_count; i++)
        warn(host, log, host->topology->caveats[i]);
    if (host->gpu == TOPOLOGY_NONE)
        warn(host, log, "its GPU is not in the topology, so it counts as far from everything");
    else
        bind_near_gpu(host, local->ignore_affinity, log);
    return MUSTER_OK;
}
