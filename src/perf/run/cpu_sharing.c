/* Counting the ranks and the cores of each machine. */
#include "perf/run/cpu_sharing.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/host.h"
#include "common/sizes.h"

struct process_cpus {
    uint64_t machine;
    int64_t process;
    cpu_set_t cores;
};

static int compare_machines(const void *first, const void *second)
{
    const struct process_cpus *a = first, *b = second;
    if (a->machine != b->machine)
        return a->machine < b->machine ? -1 : 1;
    return (int)(a->process - b->process);
}

static void add_machine(struct cpu_sharing *sharing, const struct process_cpus *processes,
                        int count, int local_ranks)
{
    cpu_set_t cores;
    int fewest = CPU_SETSIZE;
    CPU_ZERO(&cores);
    for (int i = 0; i < count; i++) {
        CPU_OR(&cores, &cores, &processes[i].cores);
        fewest = (int)size_min(fewest, CPU_COUNT(&processes[i].cores));
    }
    sharing->ranks = count * local_ranks;
    sharing->cores = CPU_COUNT(&cores);
    sharing->oversubscribed = sharing->cores < sharing->ranks || fewest < local_ranks;
    sharing->no_proxy_core |= sharing->cores < 2 * sharing->ranks || fewest < 2 * local_ranks;
}

/* Cores and GPUs are shared by machine, whatever host names its processes have. */
static void count_cores(struct cpu_sharing *answers, struct process_cpus *all, int processes,
                        int local_ranks)
{
    struct cpu_sharing job = {0};
    qsort(all, (size_t)processes, sizeof *all, compare_machines);
    for (int first = 0, end = 0; first < processes; first = end) {
        for (; end < processes && all[end].machine == all[first].machine; end++)
            answers[all[end].process].process_on_machine = end - first;
        if (!job.oversubscribed)
            add_machine(&job, all + first, end - first, local_ranks);
    }
    for (int process = 0; process < processes; process++) {
        job.process_on_machine = answers[process].process_on_machine;
        answers[process] = job;
    }
}

muster_status cpu_sharing_exchange(struct cpu_sharing *sharing, struct process_group *group,
                                   int local_ranks, muster_error *error)
{
    const int processes = group->launch.processes;
    struct process_cpus mine = {.machine = host_boot_hash(), .process = group->launch.process};
    /* It fails only where there are more cores than the set holds. */
    if (sched_getaffinity(0, sizeof mine.cores, &mine.cores) != 0)
        memset(&mine.cores, 0xff, sizeof mine.cores);
    TRY(process_group_gather_to_first(group, &mine, sizeof mine, error));
    struct cpu_sharing *answers = NULL;
    if (group->gathered) {
        answers = calloc((size_t)processes, sizeof *answers);
        if (!answers)
            return FAIL_MEMORY(error, "out of host memory");
        count_cores(answers, group->gathered, processes, local_ranks);
    }
    const muster_status status =
        process_group_scatter(group, answers, sharing, sizeof *sharing, error);
    free(answers);
    return status;
}
