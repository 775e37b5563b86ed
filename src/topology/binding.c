/* Keeping a rank's threads and host memory near its GPU. */
#include "topology/binding.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"

enum { KERNEL_MAX_NODES = 1024 };

struct core_set binding_allowed(void)
{
    struct core_set allowed = {0};
    if (sched_getaffinity(0, sizeof allowed, (cpu_set_t *)&allowed) != 0)
        return (struct core_set){0};
    return allowed;
}

struct binding binding_for(const struct topology *topology, int gpu, const struct core_set *allowed)
{
    if (!topology || gpu == TOPOLOGY_NONE)
        return (struct binding){0};
    const struct numa_node *node =
        &topology->nodes[topology->devices[topology->gpus[gpu].device].node];
    if (node->id == TOPOLOGY_NONE || topology->node_count < 2)
        return (struct binding){0};

    struct binding binding = {.has_node = true, .node = node->id, .cores = node->cores};
    for (size_t i = 0; allowed && i < COUNT_OF(allowed->words); i++)
        binding.cores.words[i] &= allowed->words[i];
    binding.has_cores = core_set_count(&binding.cores) > 0;
    binding.cores_forbidden = !binding.has_cores && core_set_count(&node->cores) > 0;
    return binding;
}

/* A policy that the user has set, as with numactl, stays. */
static muster_status prefer_node(int node, muster_error *error)
{
    int policy = MPOL_DEFAULT;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) == 0 && policy != MPOL_DEFAULT)
        return MUSTER_OK;
    uint64_t nodes[KERNEL_MAX_NODES / 64] = {0};
    if (node < 0 || node >= KERNEL_MAX_NODES)
        return FAIL(error, MUSTER_SYSTEM, "there is no NUMA node %d", node);
    nodes[node / 64] = UINT64_C(1) << node % 64;
    if (syscall(SYS_set_mempolicy, MPOL_PREFERRED, nodes, KERNEL_MAX_NODES + 1UL) != 0)
        return FAIL_ERRNO(error, "cannot prefer the memory of NUMA node %d", node);
    return MUSTER_OK;
}

muster_status binding_apply(const struct binding *binding, muster_error *error)
{
    if (binding->has_cores &&
        sched_setaffinity(0, sizeof binding->cores, (const cpu_set_t *)&binding->cores) != 0)
        return FAIL_ERRNO(error, "cannot bind a thread to the cores of NUMA node %d",
                          binding->node);
    return binding->has_node ? prefer_node(binding->node, error) : MUSTER_OK;
}
