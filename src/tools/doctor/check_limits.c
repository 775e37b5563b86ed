/* The limits of this process, which are a job's only if the doctor runs inside it. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cgroup.h"
#include "common/sizes.h"
#include "tools/doctor/check.h"

/* CAP_IPC_LOCK lifts the limit, but not from within a user namespace. */
static bool may_lock_freely(const char *root)
{
    enum { IPC_LOCK = 14 };
    char path[PATH_MAX];
    char line[256];
    bool capable = false;
    snprintf(path, sizeof path, "%s/proc/self/status", root);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "CapEff:", 7) == 0)
            capable = strtoull(line + 7, NULL, 16) >> IPC_LOCK & 1;
    fclose(file);
    const muster_error users = facts_read_line(root, "proc/self/uid_map");
    return capable && (!*users.text || strstr(users.text, " 4294967295"));
}

void check_memlock(struct check_ctx *ctx)
{
    const uint64_t bytes = ctx->host->lockable_bytes;
    bool needed = false;
    for (int i = 0; i < ctx->facts->port_count; i++)
        needed |= ctx->facts->ports[i].active && !ctx->facts->ports[i].left_out;
    if (!needed)
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "only RDMA needs it");
    else if (bytes == UINT64_MAX || may_lock_freely(ctx->host->root))
        check_report_default(ctx, OUTCOME_OK, "unlimited");
    else if (bytes < GIB)
        check_report(
            ctx, bytes < MIB ? OUTCOME_FAULT : OUTCOME_WARNING, "",
            "`ulimit -l unlimited` inside the job (Docker: --ulimit memlock=-1; systemd and "
            "slurmd: LimitMEMLOCK=infinity)",
            "`ulimit -l` is %" PRIu64 " KiB, and RDMA locks its buffers once for each NIC",
            bytes / KIB);
    check_report_default(ctx, OUTCOME_OK, "%" PRIu64 " GiB", bytes / GIB);
}

/* A container's share of the CPUs, in cores; 0 without a quota. */
static double core_quota(const char *root)
{
    const muster_error both = facts_read_line(root, "sys/fs/cgroup/cpu.max");
    const muster_error quota = facts_read_line(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us");
    const muster_error period = facts_read_line(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us");
    char *rest = NULL;
    const double time = strtod(*both.text ? both.text : quota.text, &rest);
    const double span = strtod(*both.text ? rest : period.text, NULL);
    return time > 0 && span > 0 ? time / span : 0;
}

void check_limits(struct check_ctx *ctx)
{
    enum { FEW_FILES = 4096 };
    const struct doctor_host *host = ctx->host;
    const int gpus = ctx->facts->gpu_count;
    const double quota = core_quota(host->root);
    const double cores = quota > 0 && quota < host->cores ? quota : host->cores;
    uint64_t memory = 0;
    muster_error why;
    if (cgroup_available(host->root, &memory, &why) != MUSTER_OK)
        check_report(ctx, OUTCOME_UNCHECKED, "memory", "mount /proc", "%s", why.text);
    else if (memory < gpus * GIB)
        check_report(ctx, OUTCOME_WARNING, "memory",
                     "allow a GiB for each GPU (Docker: --memory; Slurm: --mem)",
                     "%" PRIu64 " MiB are free within this process's limits, for %d GPUs",
                     memory / MIB, gpus);
    if (cores < gpus)
        check_report(ctx, OUTCOME_WARNING, "cores",
                     "allow a core for each GPU, and two across hosts (Docker: --cpus; Slurm: -c; "
                     "mpirun: --bind-to none)",
                     "this process may use %.3g, and the ranks of %d GPUs each keep one busy",
                     cores, gpus);
    if (gpus > 1 && host->shared_memory_bytes < GIB)
        check_report(ctx, OUTCOME_WARNING, "/dev/shm", "Docker: --shm-size=1g or --ipc=host",
                     "it holds %" PRIu64
                     " MiB, which Muster does not mind, but NCCL may run out of",
                     host->shared_memory_bytes / MIB);
    if (host->open_files < FEW_FILES)
        check_report(ctx, OUTCOME_WARNING, "open files",
                     "raise the hard limit (Docker: --ulimit nofile=65536; systemd: LimitNOFILE)",
                     "`ulimit -Hn` is %" PRIu64 ", and each peer takes a few for each rail",
                     host->open_files);
    check_report_default(ctx, OUTCOME_OK, "%.4g cores and %.1f GiB of memory are allowed", cores,
                         (double)memory / GIB);
}
