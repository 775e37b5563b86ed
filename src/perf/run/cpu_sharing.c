/* Counting the ranks and the cores of each machine. */
#include "perf/run/cpu_sharing.h"

#include <sched.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"

struct process_cpus {
    uint64_t machine;
    cpu_set_t cores;
};

/* Cores and GPUs are shared by machine, whatever host names its processes have. */
static void count_cores(struct cpu_sharing *sharing, const struct launch *launch, int local_ranks,
                        const struct process_cpus *all)
{
    const int processes = launch->processes;
    for (int process = 0; process < processes; process++)
        sharing->process_on_machine +=
            process < launch->process && all[process].machine == all[launch->process].machine;
    for (int process = 0; process < processes && !sharing->oversubscribed; process++) {
        cpu_set_t cores = all[process].cores;
        sharing->oversubscribed = CPU_COUNT(&cores) < local_ranks;
        sharing->ranks = 0;
        for (int other = 0; other < processes; other++) {
            if (all[other].machine != all[process].machine)
                continue;
            CPU_OR(&cores, &cores, &all[other].cores);
            sharing->ranks += local_ranks;
        }
        sharing->cores = CPU_COUNT(&cores);
        sharing->oversubscribed |= sharing->cores < sharing->ranks;
        sharing->no_proxy_core |=
            sharing->cores < 2 * sharing->ranks || CPU_COUNT(&all[process].cores) < 2 * local_ranks;
    }
}

muster_status cpu_sharing_exchange(struct cpu_sharing *sharing, struct process_group *group,
                                   int local_ranks, muster_error *error)
{
    struct process_cpus mine = {.machine = host_boot_hash()};
    /* It fails only where there are more cores than the set holds. */
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        memset(&mine.cores, 0xff, sizeof mine.cores);
    TRY(process_group_gather(group, &mine, sizeof mine, error));
    count_cores(sharing, &group->launch, local_ranks, group->gathered);
    return MUSTER_OK;
}
