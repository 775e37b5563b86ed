/* Reads the facts in child processes under a deadline, and then runs the checks. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/sizes.h"
#include "tools/doctor/check.h"

/* Its address is NULL in a build without CUDA. */
extern const int doctor_cuda_version __attribute__((weak));

/* Without persistence mode, starting the driver on eight healthy GPUs can take half a minute. */
enum { DEFAULT_TIMEOUT_S = 60, SLOW_S = 5 };

enum check_needs { NEEDS_NOTHING = 0, NEEDS_BUS = 1, NEEDS_GPUS = 2, NEEDS_RDMA = 4 };

static const struct {
    const char *id;
    check *run;
    unsigned needs;
} checks[] = {
    {"driver", check_driver, NEEDS_NOTHING},
    {"cuda", check_cuda, NEEDS_GPUS},
    {"gpus", check_gpus, NEEDS_NOTHING},
    {"ecc", check_ecc, NEEDS_GPUS},
    {"xids", check_xids, NEEDS_NOTHING},
    {"counters", check_counters, NEEDS_NOTHING},
    {"throttling", check_throttling, NEEDS_GPUS},
    {"nvlink", check_nvlink, NEEDS_GPUS},
    {"fabric-manager", check_fabric_manager, NEEDS_GPUS},
    {"pcie", check_pcie, NEEDS_NOTHING},
    {"acs", check_acs, NEEDS_GPUS | NEEDS_BUS},
    {"iommu", check_iommu, NEEDS_GPUS | NEEDS_BUS},
    {"ports", check_ports, NEEDS_NOTHING},
    {"gids", check_gids, NEEDS_RDMA},
    {"mtu", check_mtu, NEEDS_RDMA},
    {"neighbours", check_neighbours, NEEDS_RDMA},
    {"gpudirect", check_gpudirect, NEEDS_GPUS | NEEDS_RDMA},
    {"interface", check_interface, NEEDS_NOTHING},
    {"memlock", check_memlock, NEEDS_NOTHING},
    {"limits", check_limits, NEEDS_NOTHING},
    {"settings", check_settings, NEEDS_NOTHING},
};

static uint64_t limit_of(int resource, bool hard)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    (void)getrlimit(resource, &limit);
    return hard ? limit.rlim_max : limit.rlim_cur;
}

struct doctor_host doctor_this_host(void)
{
    cpu_set_t cores;
    struct statvfs shared;
    return (struct doctor_host){
        .root = "",
        .interfaces = ip_interfaces,
        .build_cuda_version = &doctor_cuda_version ? doctor_cuda_version : 0,
        .cores = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE,
        .lockable_bytes = limit_of(RLIMIT_MEMLOCK, false),
        .open_files = limit_of(RLIMIT_NOFILE, true),
        .shared_memory_bytes = statvfs("/dev/shm", &shared) != 0 ? 0
                               : shared.f_blocks ? (uint64_t)shared.f_blocks * shared.f_frsize
                                                 : UINT64_MAX,
        .timeout_ns = DEFAULT_TIMEOUT_S * NS_PER_S};
}

typedef void read_facts_fn(const struct doctor_host *host, struct doctor_facts *facts);

/* A child that cannot die must not hold the output open, or whoever reads that would wait too. */
static _Noreturn void run_child(const struct doctor_host *host, struct doctor_facts *facts,
                                read_facts_fn *read_facts, int finished)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int nowhere = open("/dev/null", O_RDWR);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (stream != finished)
            dup2(nowhere, stream);
    read_facts(host, facts);
    _exit(write(finished, "", 1) != 1);
}

/* False if a step does not finish in time. */
static bool await_child(const struct doctor_host *host, const struct doctor_facts *facts,
                        int finished)
{
    enum { TICK_MS = 20 };
    unsigned seen = 0;
    uint64_t since = clock_now();
    bool told = false;
    for (struct pollfd end = {.fd = finished, .events = POLLIN}; poll(&end, 1, TICK_MS) <= 0;) {
        if (seen != facts->step_count) {
            seen = facts->step_count;
            since = clock_now();
            told = false;
        }
        if (clock_now() - since > host->timeout_ns)
            return false;
        if (!told && host->on_slow_step &&
            clock_now() - since > size_min(SLOW_S * NS_PER_S, host->timeout_ns / 2)) {
            host->on_slow_step(facts->step);
            told = true;
        }
    }
    return true;
}

/* Leaving the driver takes time too, and a process that is stuck in it is left behind. */
static void reap(pid_t child)
{
    kill(child, SIGKILL);
    for (int i = 0; i < 1000 && waitpid(child, NULL, WNOHANG) == 0; i++)
        clock_sleep(NS_PER_MS);
}

static muster_status read_in_child(const struct doctor_host *host, struct doctor_facts *facts,
                                   read_facts_fn *read_facts, muster_error *stuck,
                                   muster_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL_ERRNO(error, "cannot create a pipe");
    const pid_t child = fork();
    if (child == 0)
        run_child(host, facts, read_facts, ends[1]);
    const muster_status status =
        child < 0 ? FAIL_ERRNO(error, "cannot start a process to ask the drivers") : MUSTER_OK;
    close(ends[1]);
    if (child > 0) {
        char byte = 0;
        if (!await_child(host, facts, ends[0]))
            error_format(stuck, "no answer for %.3g s while %s",
                         (double)host->timeout_ns / NS_PER_S, facts->step);
        else if (read(ends[0], &byte, 1) != 1)
            error_format(stuck, "a crash while %s", facts->step);
        reap(child);
    }
    close(ends[0]);
    return status;
}

static muster_status read_all_facts(const struct doctor_host *host, struct doctor_facts *facts,
                                    muster_error *error)
{
    /* check_settings names a bad value. */
    (void)local_settings_read(&facts->settings, NULL);
    facts->probe =
        (struct probe){.topology = &facts->topology, .root = host->root, .context = facts};
    facts->cuda_result = CUDA_NO_LIBRARY;
    facts->kernel_log_error = ETIMEDOUT;
    counter_table_open(&facts->gpu_counters);
    counter_table_open(&facts->nic_counters);
    error_format(&facts->no_verbs, "this build has no verbs");

    TRY(read_in_child(host, facts, facts_read_sysfs, &facts->unfinished[FACTS_SYSFS], error));
    TRY(read_in_child(host, facts, facts_read_nvml, &facts->unfinished[FACTS_NVML], error));
    if (!*facts->unfinished[FACTS_NVML].text)
        TRY(read_in_child(host, facts, facts_read_cuda, &facts->unfinished[FACTS_CUDA], error));
    if (facts_read_verbs && facts->port_count)
        TRY(read_in_child(host, facts, facts_read_verbs, &facts->unfinished[FACTS_VERBS], error));
    return MUSTER_OK;
}

/* If the check cannot run, this reports why. */
static bool can_check(struct check_ctx *ctx, unsigned needs)
{
    const struct doctor_facts *facts = ctx->facts;
    if (needs & NEEDS_GPUS && !facts_expects_gpus(facts))
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no NVIDIA GPU");
    else if (needs & NEEDS_RDMA && !facts->port_count)
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no RDMA device");
    else if (needs & NEEDS_GPUS && (!facts->nvml_works || !facts->gpu_count))
        check_report_default(ctx, OUTCOME_UNCHECKED, "the driver shows no GPU");
    else if (needs & NEEDS_RDMA && !facts->asked_verbs)
        check_report_default(ctx, OUTCOME_UNCHECKED, "the RDMA ports cannot be asked");
    else if (needs & NEEDS_BUS && !facts_count_devices(facts, PCI_KIND_GPU))
        check_report_default(ctx, OUTCOME_UNCHECKED, "/sys shows no GPU on the PCI bus");
    else
        return true;
    return false;
}

muster_status doctor_run_checks(const struct doctor_host *host, struct doctor_findings *findings,
                                muster_error *error)
{
    *findings = (struct doctor_findings){0};
    struct doctor_facts *facts =
        mmap(NULL, sizeof *facts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (facts == MAP_FAILED)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    muster_status status = read_all_facts(host, facts, error);
    struct check_ctx ctx = {.host = host, .facts = facts, .findings = findings};
    for (size_t i = 0; i < COUNT_OF(checks) && status == MUSTER_OK; i++) {
        ctx.check = checks[i].id;
        if (can_check(&ctx, checks[i].needs))
            checks[i].run(&ctx);
        if (ctx.out_of_memory)
            status = FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    }
    munmap(facts, sizeof *facts);
    if (status != MUSTER_OK) {
        free(findings->list);
        *findings = (struct doctor_findings){0};
    }
    return status;
}
