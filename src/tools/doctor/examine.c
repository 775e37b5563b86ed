/* Runs the probes under a deadline, and then the checks. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/sizes.h"
#include "tools/doctor/facts.h"

/* Its address is NULL in a build without CUDA. */
extern const int doctor_cuda_version __attribute__((weak));

/* Without persistence mode, starting the driver on eight healthy GPUs can take half a minute. */
enum { PATIENCE_S = 60, SLOW_S = 5 };

enum need { NEEDS_NOTHING = 0, NEEDS_BUS = 1, NEEDS_GPUS = 2, NEEDS_RDMA = 4 };

static const struct {
    const char *id;
    check *run;
    unsigned needs;
} checks[] = {
    {"driver", check_driver, NEEDS_NOTHING},
    {"cuda", check_cuda, NEEDS_GPUS},
    {"gpus", check_gpus, NEEDS_NOTHING},
    {"ecc", check_ecc, NEEDS_GPUS},
    {"throttling", check_throttling, NEEDS_GPUS},
    {"nvlink", check_nvlink, NEEDS_GPUS},
    {"fabric-manager", check_fabric_manager, NEEDS_GPUS},
    {"pcie", check_pcie, NEEDS_NOTHING},
    {"acs", check_acs, NEEDS_GPUS | NEEDS_BUS},
    {"iommu", check_iommu, NEEDS_GPUS | NEEDS_BUS},
    {"ports", check_ports, NEEDS_NOTHING},
    {"gids", check_gids, NEEDS_RDMA},
    {"mtu", check_mtu, NEEDS_RDMA},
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

struct patient doctor_this_machine(void)
{
    cpu_set_t cores;
    struct statvfs shared;
    return (struct patient){
        .root = "",
        .interfaces = ip_interfaces,
        .built_for = &doctor_cuda_version ? doctor_cuda_version : 0,
        .cores = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE,
        .lockable_bytes = limit_of(RLIMIT_MEMLOCK, false),
        .open_files = limit_of(RLIMIT_NOFILE, true),
        .shared_memory_bytes = statvfs("/dev/shm", &shared) != 0 ? 0
                               : shared.f_blocks ? (uint64_t)shared.f_blocks * shared.f_frsize
                                                 : UINT64_MAX,
        .patience_ns = PATIENCE_S * NS_PER_S};
}

typedef void prober(const struct patient *patient, struct chart *chart);

/* A child that cannot die must not hold the output open, or whoever reads that would wait too. */
static _Noreturn void be_child(const struct patient *patient, struct chart *chart, prober *probe,
                               int finished)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int nowhere = open("/dev/null", O_RDWR);
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (stream != finished)
            dup2(nowhere, stream);
    probe(patient, chart);
    _exit(write(finished, "", 1) != 1);
}

/* False if a question stays unanswered. */
static bool await_child(const struct patient *patient, const struct chart *chart, int finished)
{
    enum { TICK_MS = 20 };
    unsigned seen = 0;
    uint64_t since = clock_now();
    bool told = false;
    for (struct pollfd end = {.fd = finished, .events = POLLIN}; poll(&end, 1, TICK_MS) <= 0;) {
        if (seen != chart->questions) {
            seen = chart->questions;
            since = clock_now();
            told = false;
        }
        if (clock_now() - since > patient->patience_ns)
            return false;
        if (!told && patient->waiting &&
            clock_now() - since > size_min(SLOW_S * NS_PER_S, patient->patience_ns / 2)) {
            patient->waiting(chart->question);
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

static muster_status isolate(const struct patient *patient, struct chart *chart, prober *probe,
                             muster_error *stuck, muster_error *error)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return FAIL_ERRNO(error, "cannot create a pipe");
    const pid_t child = fork();
    if (child == 0)
        be_child(patient, chart, probe, ends[1]);
    const muster_status status =
        child < 0 ? FAIL_ERRNO(error, "cannot start a process to ask the drivers") : MUSTER_OK;
    close(ends[1]);
    if (child > 0) {
        char byte = 0;
        if (!await_child(patient, chart, ends[0]))
            error_format(stuck, "no answer for %.3g s while %s",
                         (double)patient->patience_ns / NS_PER_S, chart->question);
        else if (read(ends[0], &byte, 1) != 1)
            error_format(stuck, "a crash while %s", chart->question);
        reap(child);
    }
    close(ends[0]);
    return status;
}

static muster_status fill_in(const struct patient *patient, struct chart *chart,
                             muster_error *error)
{
    /* check_settings names a bad value. */
    (void)local_settings_read(&chart->settings, NULL);
    chart->cuda_result = CUDA_NO_LIBRARY;
    error_format(&chart->no_verbs, "this build has no verbs");
    for (int i = 0; i < TOPOLOGY_MAX_GPUS; i++)
        chart->gpus[i].port = UNKNOWN;

    TRY(isolate(patient, chart, chart_fill_bus, &chart->stuck[PROBE_BUS], error));
    TRY(isolate(patient, chart, chart_fill_nvml, &chart->stuck[PROBE_NVML], error));
    if (!*chart->stuck[PROBE_NVML].text)
        TRY(isolate(patient, chart, chart_fill_cuda, &chart->stuck[PROBE_CUDA], error));
    if (chart_fill_rdma && chart->port_count)
        TRY(isolate(patient, chart, chart_fill_rdma, &chart->stuck[PROBE_RDMA], error));
    return MUSTER_OK;
}

/* If not, it says why. */
static bool can_check(struct visit *visit, unsigned needs)
{
    const struct chart *chart = visit->chart;
    if (needs & NEEDS_GPUS && !chart_expects_gpus(chart))
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no NVIDIA GPU");
    else if (needs & NEEDS_RDMA && !chart->port_count)
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no RDMA device");
    else if (needs & NEEDS_GPUS && (!chart->nvml_works || !chart->gpu_count))
        visit_conclude(visit, OUTCOME_UNCHECKED, "the driver shows no GPU");
    else if (needs & NEEDS_RDMA && !chart->asked_verbs)
        visit_conclude(visit, OUTCOME_UNCHECKED, "the RDMA ports cannot be asked");
    else if (needs & NEEDS_BUS && !chart_count(chart, PCI_KIND_GPU))
        visit_conclude(visit, OUTCOME_UNCHECKED, "/sys shows no GPU on the PCI bus");
    else
        return true;
    return false;
}

muster_status doctor_examine(const struct patient *patient, struct findings *findings,
                             muster_error *error)
{
    *findings = (struct findings){0};
    struct chart *chart =
        mmap(NULL, sizeof *chart, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (chart == MAP_FAILED)
        return FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    muster_status status = fill_in(patient, chart, error);
    struct visit visit = {.patient = patient, .chart = chart, .findings = findings};
    for (size_t i = 0; i < COUNT_OF(checks) && status == MUSTER_OK; i++) {
        visit.check = checks[i].id;
        if (can_check(&visit, checks[i].needs))
            checks[i].run(&visit);
        if (visit.out_of_memory)
            status = FAIL(error, MUSTER_NO_MEMORY, "out of memory");
    }
    munmap(chart, sizeof *chart);
    if (status != MUSTER_OK) {
        free(findings->list);
        *findings = (struct findings){0};
    }
    return status;
}
