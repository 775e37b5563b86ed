/* The driver, CUDA, and each GPU's own health. */
#include <inttypes.h>
#include <string.h>

#include "common/parse.h"
#include "tools/doctor/facts.h"

#define SEE_KERNEL_LOG "look for NVRM and Xid in `sudo dmesg`"
#define RESET_GPU "stop its jobs and reset it (`sudo nvidia-smi -r`), or reboot"
#define RESEAT_GPU "power the server off and on; if it happens again, reseat or replace the GPU"

static const char *driver_fix(nvml_result result)
{
    switch (result) {
    case NVML_VERSION_MISMATCH:
        return "reboot, or reload the nvidia modules, to finish the driver's upgrade";
    case NVML_DRIVER_NOT_LOADED:
        return "`sudo modprobe nvidia`; if that fails, build the driver for this kernel, and "
               "check Secure Boot. A container needs `--gpus all`";
    case NVML_NO_PERMISSION:
    case NVML_OPERATING_SYSTEM:
        return "give this user or container access to /dev/nvidia*";
    default:
        return SEE_KERNEL_LOG;
    }
}

void check_driver(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    const muster_error module = chart_read(visit->patient->root, "sys/module/nvidia/version");
    if (*chart->stuck[PROBE_NVML].text)
        visit_report(visit, OUTCOME_FAULT, "", SEE_KERNEL_LOG "; a wedged driver needs a reboot",
                     "%s", chart->stuck[PROBE_NVML].text);
    else if (!chart_expects_gpus(chart))
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no NVIDIA GPU or driver");
    else if (!chart->has_nvml)
        visit_report(visit, OUTCOME_FAULT, "",
                     "install NVIDIA's driver. A container needs `--gpus all`, and `utility` in "
                     "NVIDIA_DRIVER_CAPABILITIES",
                     "there is an NVIDIA GPU or driver, but %s", chart->nvml_failure.text);
    else if (!chart->nvml_works)
        visit_report(visit, OUTCOME_FAULT, "", driver_fix(chart->nvml_result),
                     "NVML does not start: %s (error %d); the kernel's module is %s",
                     nvml_result_text(chart->nvml_result), chart->nvml_result,
                     *module.text ? module.text : "absent");
    visit_conclude(visit, OUTCOME_OK, "version %s", chart->driver_version);
}

static const char *cuda_fix(int result)
{
    enum { STUB = 34, MISMATCH = 803, NO_FORWARD_COMPATIBILITY = 804 };
    switch (result) {
    case STUB:
        return "take the toolkit's stubs folder out of LD_LIBRARY_PATH";
    case MISMATCH:
    case NO_FORWARD_COMPATIBILITY:
        return "this libcuda.so.1 does not suit the kernel's module: take any compat folder out "
               "of the library path, or reboot after an upgrade";
    case CUDA_NOT_READY:
        return "see the check fabric-manager";
    case CUDA_NO_DEVICE:
        return "correct or unset CUDA_VISIBLE_DEVICES; with MIG, create an instance";
    default:
        return "check that nvidia_uvm is loaded and /dev/nvidia-uvm is there; " SEE_KERNEL_LOG;
    }
}

void check_cuda(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    const int has = chart->cuda_version;
    const int needs = visit->patient->built_for;
    muster_error versions;
    error_format(&versions, "the driver runs CUDA %d.%d, and this build uses %d.%d", has / 1000,
                 has % 1000 / 10, needs / 1000, needs % 1000 / 10);
    if (*chart->stuck[PROBE_CUDA].text)
        visit_report(visit, OUTCOME_FAULT, "", SEE_KERNEL_LOG, "%s", chart->stuck[PROBE_CUDA].text);
    else if (chart->cuda_result == CUDA_NO_LIBRARY)
        visit_report(visit, OUTCOME_FAULT, "",
                     "install the driver's compute libraries. A container needs `compute` in "
                     "NVIDIA_DRIVER_CAPABILITIES",
                     "libcuda.so.1 cannot be loaded");
    else if (chart->cuda_result != CUDA_OK)
        visit_report(visit, OUTCOME_FAULT, "", cuda_fix(chart->cuda_result),
                     "CUDA does not start: cuInit gives error %d", chart->cuda_result);
    else if (!needs)
        visit_report(visit, OUTCOME_WARNING, "", "install the CUDA Toolkit, and build again",
                     "this build has no CUDA, so its benchmarks cannot test the GPUs");
    else if (has / 1000 < needs / 1000)
        visit_report(visit, OUTCOME_FAULT, "", "update the driver, or build with an older toolkit",
                     "%s", versions.text);
    visit_conclude(visit, OUTCOME_OK, "%s%s", versions.text,
                   has < needs ? ", which works if it was compiled for these GPUs" : "");
}

static bool is_shown(const struct chart *chart, const struct pci_function *function)
{
    for (int i = 0; i < chart->gpu_count; i++)
        if (strcmp(chart->gpus[i].bus, function->bus) == 0)
            return true;
    return false;
}

/* An old card for the console, which the driver of the others may not know. */
static bool is_odd_display(const struct chart *chart, const struct pci_function *function)
{
    for (int i = 0; i < chart->gpu_count; i++) {
        const struct pci_function *other = chart_function(chart, chart->gpus[i].bus);
        if (other && other->product == function->product)
            return false;
    }
    return function->is_display && chart->gpu_count;
}

/* Returns whether the driver has taken it, and yet does not show it. */
static bool judge_function(struct visit *visit, const struct pci_function *function)
{
    const struct chart *chart = visit->chart;
    const char *driver = function->driver;
    if (function->dead)
        visit_report(visit, OUTCOME_FAULT, function->bus, RESEAT_GPU,
                     "it has fallen off the bus: its PCI registers read as all ones");
    else if (function->kind != PCI_KIND_GPU || !chart->nvml_works || is_shown(chart, function))
        return false;
    else if (strcmp(driver, "nvidia") == 0)
        return true;
    else if (strncmp(driver, "vfio", 4) == 0)
        visit_report(visit, OUTCOME_UNCHECKED, function->bus, "run muster doctor in the guest",
                     "this GPU is kept for a virtual machine, by %s", driver);
    else
        visit_report(visit, is_odd_display(chart, function) ? OUTCOME_WARNING : OUTCOME_FAULT,
                     function->bus, "unload any other driver, such as nouveau; " SEE_KERNEL_LOG,
                     "this GPU is on the bus, but its driver is %s", *driver ? driver : "missing");
    return false;
}

static void compare_with_bus(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    muster_error unseen = {""};
    int unseen_count = 0;
    for (int i = 0; i < chart->function_count; i++) {
        const struct pci_function *function = &chart->functions[i];
        if ((function->kind == PCI_KIND_GPU || function->kind == PCI_KIND_NVSWITCH) &&
            judge_function(visit, function)) {
            list_add(&unseen, "%s", function->bus);
            unseen_count++;
        }
    }
    /* Those that NVML counts, but gives no address for, have a finding of their own. */
    for (int i = 0; i < chart->gpu_count; i++)
        unseen_count -= !chart_function(chart, chart->gpus[i].bus);
    if (unseen_count <= 0)
        return;
    const bool hidden = chart->confined && chart->device_files <= chart->gpu_count;
    const char *given = parse_environment("NVIDIA_VISIBLE_DEVICES");
    const bool promised = given && strcmp(given, "all") == 0; /* which images set by default */
    visit_report(visit,
                 !hidden    ? OUTCOME_FAULT
                 : promised ? OUTCOME_WARNING
                            : OUTCOME_UNCHECKED,
                 "",
                 hidden ? "run muster doctor on the host, or in a job that has all GPUs"
                        : "look for RmInitAdapter in `sudo dmesg`; " RESEAT_GPU,
                 "the bus has %d GPUs, and the driver shows %d%s: not %s",
                 chart_count(chart, PCI_KIND_GPU), chart->gpu_count,
                 hidden ? " to this container or job" : "", unseen.text);
}

/* A GPU that is dead at boot leaves no trace, but boards with NVSwitches come in known sizes. */
static void compare_with_board(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    const int count = chart_count(chart, PCI_KIND_GPU);

    /* A guest may be given one, two or four of them, and a rack's tray has two or four. */
    const bool whole =
        count > 4 || (chart_count(chart, PCI_KIND_NVSWITCH) && !chart->virtual_machine);
    const int size = whole ? 8 : 2;
    if (chart_has_switches(chart) && count % size != 0 && (count > 1 || whole))
        visit_report(visit, OUTCOME_FAULT, "", "read the BMC's log; " RESEAT_GPU,
                     "the bus has %d GPUs, but those on NVSwitches come in sets of %d", count,
                     size);
}

static int judge_each(struct visit *visit)
{
    int split = 0;
    for (int i = 0; i < visit->chart->gpu_count; i++) {
        const struct gpu_chart *gpu = &visit->chart->gpus[i];
        split += gpu->mig;
        if (gpu->failure != NVML_OK)
            visit_report(visit,
                         gpu->failure == NVML_NO_PERMISSION ? OUTCOME_UNCHECKED : OUTCOME_FAULT,
                         gpu->subject,
                         gpu->failure == NVML_GPU_IS_LOST ? RESEAT_GPU : driver_fix(gpu->failure),
                         "NVML cannot reach it: %s (error %d)", nvml_result_text(gpu->failure),
                         gpu->failure);
        else if (gpu->recovery_action != NVML_RECOVERY_NONE)
            visit_report(visit, OUTCOME_FAULT, gpu->subject, SEE_KERNEL_LOG "; " RESET_GPU,
                         "the driver asks for %s after an error",
                         gpu->recovery_action == NVML_RECOVERY_REBOOT ? "a reboot" : "a reset");
        else if (gpu->mig)
            visit_report(visit, OUTCOME_WARNING, gpu->subject, "`sudo nvidia-smi -mig 0`",
                         "MIG is on, which rules out NVLink and peer access");
    }
    return split;
}

void check_gpus(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    const int on_bus = chart_count(chart, PCI_KIND_GPU);
    if (!chart_expects_gpus(chart)) {
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no NVIDIA GPU");
        return;
    }
    const int faults = visit->findings->totals[OUTCOME_FAULT];
    compare_with_bus(visit);
    compare_with_board(visit);
    if (!chart->nvml_works) {
        visit_conclude(visit, OUTCOME_UNCHECKED, "%d on the bus; the driver cannot be asked",
                       on_bus);
        return;
    }
    const int split = judge_each(visit);
    const bool chosen = parse_environment("CUDA_VISIBLE_DEVICES");
    if (!chart->gpu_count)
        visit_report(visit, OUTCOME_FAULT, "", "ask the container or job for GPUs; " SEE_KERNEL_LOG,
                     "the driver runs, but shows no GPU");
    else if (chart->cuda_result == CUDA_OK && chart->cuda_gpus < chart->gpu_count && !split &&
             visit->findings->totals[OUTCOME_FAULT] == faults)
        visit_report(visit, chosen ? OUTCOME_WARNING : OUTCOME_FAULT, "",
                     chosen ? "unset CUDA_VISIBLE_DEVICES to test them all" : SEE_KERNEL_LOG,
                     "the driver shows %d GPUs, and CUDA only %d", chart->gpu_count,
                     chart->cuda_gpus);
    if (on_bus)
        visit_conclude(visit, OUTCOME_OK, "%d on the bus, and %d visible: %s", on_bus,
                       chart->gpu_count, chart->gpus[0].name);
    visit_conclude(visit, OUTCOME_UNCHECKED, "%d visible (%s), but /sys shows none to compare with",
                   chart->gpu_count, chart->gpus[0].name);
}

static void judge_memory(struct visit *visit, const struct gpu_chart *gpu, bool others_have_ecc)
{
    /* A few are what ECC is for. */
    enum { MANY_CORRECTED = 1000 };
    if (gpu->repair_failed)
        visit_report(visit, OUTCOME_FAULT, gpu->subject, "replace the GPU",
                     "a bad row of its memory could not be remapped");
    else if (gpu->uncorrected)
        visit_report(
            visit, OUTCOME_FAULT, gpu->subject, RESET_GPU "; replace it if errors come back",
            "uncorrectable ECC errors since the driver was loaded: %" PRIu64, gpu->uncorrected);
    else if (gpu->repair_pending)
        visit_report(visit, OUTCOME_FAULT, gpu->subject, RESET_GPU,
                     "a bad part of its memory is waiting to be taken out of use");
    else if (gpu->corrected >= MANY_CORRECTED)
        visit_report(visit, OUTCOME_WARNING, gpu->subject,
                     "run `dcgmi diag -r 3`, and watch the count",
                     "corrected ECC errors since the driver was loaded: %" PRIu64, gpu->corrected);
    else if (gpu->ecc_result != NVML_OK && (gpu->ecc_on || gpu->ecc_result != NVML_NOT_SUPPORTED))
        visit_report(visit, OUTCOME_UNCHECKED, gpu->subject, "", "ECC errors cannot be read: %s",
                     nvml_result_text(gpu->ecc_result));
    else if (gpu->ecc_result == NVML_OK && !gpu->ecc_on && (others_have_ecc || gpu->switched))
        visit_report(visit, OUTCOME_WARNING, gpu->subject, "`sudo nvidia-smi -e 1`, and reboot",
                     "ECC is off, so memory errors go unseen");
}

void check_ecc(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    int protected = 0;
    uint64_t corrected = 0;
    for (int i = 0; i < chart->gpu_count; i++) {
        protected += chart->gpus[i].ecc_on;
        corrected += chart->gpus[i].corrected;
    }
    for (int i = 0; i < chart->gpu_count; i++)
        if (chart->gpus[i].failure == NVML_OK)
            judge_memory(visit, &chart->gpus[i], protected > 0);
    if (protected)
        visit_conclude(visit, OUTCOME_OK,
                       "no uncorrectable errors and %" PRIu64 " corrected, on %d of %d GPUs",
                       corrected, protected, chart->gpu_count);
    visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no GPU that answers has ECC on");
}

/* Idleness, set clocks and the power cap hold healthy GPUs down too. */
void check_throttling(struct visit *visit)
{
    static const char cooling[] = "check its fans, heat sink and the inlet's temperature";
    int asked = 0;
    for (int i = 0; i < visit->chart->gpu_count; i++) {
        const struct gpu_chart *gpu = &visit->chart->gpus[i];
        if (gpu->failure != NVML_OK)
            continue;
        asked++;
        if (gpu->clocks_result != NVML_OK)
            visit_report(visit, OUTCOME_UNCHECKED, gpu->subject, "",
                         "its clocks cannot be read: %s", nvml_result_text(gpu->clocks_result));
        else if (gpu->clock_reasons & NVML_CLOCKS_POWER_BRAKE)
            visit_report(visit, OUTCOME_FAULT, gpu->subject,
                         "check the power supplies and their cables",
                         "the server's power brake cuts its clocks by half or more");
        else if (gpu->clock_reasons & NVML_CLOCKS_HOT)
            visit_report(visit, OUTCOME_FAULT, gpu->subject, cooling,
                         "it is so hot that the hardware cuts its clocks by half or more");
        else if (gpu->clock_reasons & NVML_CLOCKS_WARM)
            visit_report(visit, OUTCOME_WARNING, gpu->subject, cooling,
                         "the driver lowers its clocks for heat");
        else if (gpu->clock_reasons & NVML_CLOCKS_HARDWARE)
            visit_report(
                visit, OUTCOME_WARNING, gpu->subject,
                "look again, since a change of clocks shows so too; then check power and cooling",
                "the hardware slows it down, and gives no reason");
    }
    if (asked)
        visit_conclude(visit, OUTCOME_OK, "none for heat or by the hardware, at this moment");
    visit_conclude(visit, OUTCOME_UNCHECKED, "no GPU answers");
}
