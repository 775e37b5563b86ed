/* The driver, CUDA, and each GPU's own health. */
#include <inttypes.h>
#include <string.h>

#include "common/parse.h"
#include "tools/doctor/check.h"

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

void check_driver(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    const muster_error module = facts_read_line(ctx->host->root, "sys/module/nvidia/version");
    if (*facts->unfinished[FACTS_NVML].text)
        check_report(ctx, OUTCOME_FAULT, "", SEE_KERNEL_LOG "; a wedged driver needs a reboot",
                     "%s", facts->unfinished[FACTS_NVML].text);
    else if (!facts_expects_gpus(facts))
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no NVIDIA GPU or driver");
    else if (!facts->has_nvml)
        check_report(ctx, OUTCOME_FAULT, "",
                     "install NVIDIA's driver. A container needs `--gpus all`, and `utility` in "
                     "NVIDIA_DRIVER_CAPABILITIES",
                     "there is an NVIDIA GPU or driver, but %s", facts->nvml_failure.text);
    else if (!facts->nvml_works)
        check_report(ctx, OUTCOME_FAULT, "", driver_fix(facts->nvml_result),
                     "NVML does not start: %s (error %d); the kernel's module is %s",
                     nvml_result_text(facts->nvml_result), facts->nvml_result,
                     *module.text ? module.text : "absent");
    check_report_default(ctx, OUTCOME_OK, "version %s", facts->driver_version);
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
        return "start Fabric Manager on the host: `sudo systemctl restart nvidia-fabricmanager`; "
               "then see the check fabric-manager of muster doctor";
    case CUDA_NO_DEVICE:
        return "correct or unset CUDA_VISIBLE_DEVICES; with MIG, create an instance";
    default:
        return "check that nvidia_uvm is loaded and /dev/nvidia-uvm is there; " SEE_KERNEL_LOG;
    }
}

void check_cuda(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    const int has = facts->cuda_version;
    const int needs = ctx->host->build_cuda_version;
    const muster_error versions =
        phrase("the driver runs CUDA %d.%d, and this build uses %d.%d", has / 1000, has % 1000 / 10,
               needs / 1000, needs % 1000 / 10);
    if (*facts->unfinished[FACTS_CUDA].text)
        check_report(ctx, OUTCOME_FAULT, "", SEE_KERNEL_LOG, "%s",
                     facts->unfinished[FACTS_CUDA].text);
    else if (facts->cuda_result == CUDA_NO_LIBRARY)
        check_report(ctx, OUTCOME_FAULT, "",
                     "install the driver's compute libraries. A container needs `compute` in "
                     "NVIDIA_DRIVER_CAPABILITIES",
                     "libcuda.so.1 cannot be loaded");
    else if (facts->cuda_result != CUDA_OK)
        check_report(ctx, OUTCOME_FAULT, "", cuda_fix(facts->cuda_result),
                     "CUDA does not start: cuInit gives error %d", facts->cuda_result);
    else if (!needs)
        check_report(ctx, OUTCOME_WARNING, "", "install the CUDA Toolkit, and build again",
                     "this build has no CUDA, so its benchmarks cannot test the GPUs");
    else if (has / 1000 < needs / 1000)
        check_report(ctx, OUTCOME_FAULT, "", "update the driver, or build with an older toolkit",
                     "%s", versions.text);
    check_report_default(ctx, OUTCOME_OK, "%s%s", versions.text,
                         has < needs ? ", which works if it was compiled for these GPUs" : "");
}

static bool is_shown(const struct doctor_facts *facts, const struct pci_facts *function)
{
    for (int i = 0; i < facts->gpu_count; i++)
        if (strcmp(facts->gpus[i].nvml.bus, function->pci.bus) == 0)
            return true;
    return false;
}

/* An old card for the console, which the driver of the others may not know. */
static bool is_odd_display(const struct doctor_facts *facts, const struct pci_facts *function)
{
    for (int i = 0; i < facts->gpu_count; i++) {
        const struct pci_facts *other = facts_find_device(facts, facts->gpus[i].nvml.bus);
        if (other && other->pci.product == function->pci.product)
            return false;
    }
    return function->is_display && facts->gpu_count;
}

/* Returns whether the function is a GPU that NVIDIA's driver holds, but does not show. */
static bool judge_function(struct check_ctx *ctx, const struct pci_facts *function)
{
    const struct doctor_facts *facts = ctx->facts;
    const char *driver = function->driver;
    if (function->dead)
        check_report(ctx, OUTCOME_FAULT, function->pci.bus, RESEAT_GPU,
                     "it has fallen off the bus: its PCI registers read as all ones");
    else if (function->pci.kind != PCI_KIND_GPU || !facts->nvml_works || is_shown(facts, function))
        return false;
    else if (strcmp(driver, "nvidia") == 0)
        return true;
    else if (strncmp(driver, "vfio", 4) == 0)
        check_report(ctx, OUTCOME_UNCHECKED, function->pci.bus, "run muster doctor in the guest",
                     "this GPU is kept for a virtual machine, by %s", driver);
    else
        check_report(ctx, is_odd_display(facts, function) ? OUTCOME_WARNING : OUTCOME_FAULT,
                     function->pci.bus, "unload any other driver, such as nouveau; " SEE_KERNEL_LOG,
                     "this GPU is on the bus, but its driver is %s", *driver ? driver : "missing");
    return false;
}

static void compare_with_bus(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    muster_error unseen = {""};
    int unseen_count = 0;
    for (int i = 0; i < facts->device_count; i++) {
        const struct pci_facts *function = &facts->devices[i];
        if ((function->pci.kind == PCI_KIND_GPU || function->pci.kind == PCI_KIND_NVSWITCH) &&
            judge_function(ctx, function)) {
            check_list_add(&unseen, "%s", function->pci.bus);
            unseen_count++;
        }
    }
    /* GPUs that NVML counts, but gives no address for, have a finding of their own. */
    for (int i = 0; i < facts->gpu_count; i++)
        unseen_count -= !facts_find_device(facts, facts->gpus[i].nvml.bus);
    if (unseen_count <= 0)
        return;
    const bool hidden = facts->confined && facts->device_files <= facts->gpu_count;
    const char *given = parse_environment("NVIDIA_VISIBLE_DEVICES");
    const bool promised = given && strcmp(given, "all") == 0; /* which images set by default */
    check_report(ctx,
                 !hidden    ? OUTCOME_FAULT
                 : promised ? OUTCOME_WARNING
                            : OUTCOME_UNCHECKED,
                 "",
                 hidden ? "run muster doctor on the host, or in a job that has all GPUs"
                        : "look for RmInitAdapter in `sudo dmesg`; " RESEAT_GPU,
                 "the bus has %d GPUs, and the driver shows %d%s: not %s",
                 facts_count_devices(facts, PCI_KIND_GPU), facts->gpu_count,
                 hidden ? " to this container or job" : "", unseen.text);
}

/* A GPU that is dead at boot leaves no trace, but boards with NVSwitches come in known sizes. */
static void compare_with_board(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    const int count = facts_count_devices(facts, PCI_KIND_GPU);

    /* A guest may be given one, two or four of them, and a rack's tray has two or four. */
    const bool whole =
        count > 4 || (facts_count_devices(facts, PCI_KIND_NVSWITCH) && !facts->virtual_machine);
    const int size = whole ? 8 : 2;
    if (facts_has_switches(facts) && count % size != 0 && (count > 1 || whole))
        check_report(ctx, OUTCOME_FAULT, "", "read the BMC's log; " RESEAT_GPU,
                     "the bus has %d GPUs, but those on NVSwitches come in sets of %d", count,
                     size);
}

/* Returns how many GPUs are in MIG mode. */
static int judge_each_gpu(struct check_ctx *ctx)
{
    int mig_count = 0;
    for (int i = 0; i < ctx->facts->gpu_count; i++) {
        const struct gpu_facts *gpu = &ctx->facts->gpus[i];
        mig_count += gpu->nvml.mig;
        if (gpu->nvml.failure != NVML_OK)
            check_report(
                ctx, gpu->nvml.failure == NVML_NO_PERMISSION ? OUTCOME_UNCHECKED : OUTCOME_FAULT,
                gpu->subject,
                gpu->nvml.failure == NVML_GPU_IS_LOST ? RESEAT_GPU : driver_fix(gpu->nvml.failure),
                "NVML cannot reach it: %s (error %d)", nvml_result_text(gpu->nvml.failure),
                gpu->nvml.failure);
        else if (gpu->recovery_action != NVML_RECOVERY_NONE)
            check_report(ctx, OUTCOME_FAULT, gpu->subject, SEE_KERNEL_LOG "; " RESET_GPU,
                         "the driver asks for %s after an error",
                         gpu->recovery_action == NVML_RECOVERY_REBOOT ? "a reboot" : "a reset");
        else if (gpu->nvml.mig)
            check_report(ctx, OUTCOME_WARNING, gpu->subject, "`sudo nvidia-smi -mig 0`",
                         "MIG is on, which rules out NVLink and peer access");
    }
    return mig_count;
}

void check_gpus(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    const int on_bus = facts_count_devices(facts, PCI_KIND_GPU);
    if (!facts_expects_gpus(facts)) {
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no NVIDIA GPU");
        return;
    }
    const int faults = ctx->findings->totals[OUTCOME_FAULT];
    compare_with_bus(ctx);
    compare_with_board(ctx);
    if (!facts->nvml_works) {
        check_report_default(ctx, OUTCOME_UNCHECKED, "%d on the bus; the driver cannot be asked",
                             on_bus);
        return;
    }
    const int mig_count = judge_each_gpu(ctx);
    const bool chosen = parse_environment("CUDA_VISIBLE_DEVICES");
    if (!facts->gpu_count)
        check_report(ctx, OUTCOME_FAULT, "", "ask the container or job for GPUs; " SEE_KERNEL_LOG,
                     "the driver runs, but shows no GPU");
    else if (facts->cuda_result == CUDA_OK && facts->cuda_gpus < facts->gpu_count && !mig_count &&
             ctx->findings->totals[OUTCOME_FAULT] == faults)
        check_report(ctx, chosen ? OUTCOME_WARNING : OUTCOME_FAULT, "",
                     chosen ? "unset CUDA_VISIBLE_DEVICES to test them all" : SEE_KERNEL_LOG,
                     "the driver shows %d GPUs, and CUDA only %d", facts->gpu_count,
                     facts->cuda_gpus);
    if (on_bus)
        check_report_default(ctx, OUTCOME_OK, "%d on the bus, and %d visible: %s", on_bus,
                             facts->gpu_count, facts->gpus[0].name);
    check_report_default(ctx, OUTCOME_UNCHECKED,
                         "%d visible (%s), but /sys shows none to compare with", facts->gpu_count,
                         facts->gpus[0].name);
}

static void judge_memory(struct check_ctx *ctx, const struct gpu_facts *gpu, bool others_have_ecc)
{
    /* A few corrected errors are normal. */
    enum { MANY_CORRECTED = 1000 };
    if (gpu->repair_failed)
        check_report(ctx, OUTCOME_FAULT, gpu->subject, "replace the GPU",
                     "a bad row of its memory could not be remapped");
    else if (gpu->uncorrected)
        check_report(ctx, OUTCOME_FAULT, gpu->subject, RESET_GPU "; replace it if errors come back",
                     "uncorrectable ECC errors since the driver was loaded: %" PRIu64,
                     gpu->uncorrected);
    else if (gpu->repair_pending)
        check_report(ctx, OUTCOME_FAULT, gpu->subject, RESET_GPU,
                     "a bad part of its memory is waiting to be taken out of use");
    else if (gpu->corrected >= MANY_CORRECTED)
        check_report(ctx, OUTCOME_WARNING, gpu->subject,
                     "run `dcgmi diag -r 3`, and watch the count",
                     "corrected ECC errors since the driver was loaded: %" PRIu64, gpu->corrected);
    else if (gpu->ecc_result != NVML_OK && (gpu->ecc_on || gpu->ecc_result != NVML_NOT_SUPPORTED))
        check_report(ctx, OUTCOME_UNCHECKED, gpu->subject, "", "ECC errors cannot be read: %s",
                     nvml_result_text(gpu->ecc_result));
    else if (gpu->ecc_result == NVML_OK && !gpu->ecc_on && (others_have_ecc || gpu->switched))
        check_report(ctx, OUTCOME_WARNING, gpu->subject, "`sudo nvidia-smi -e 1`, and reboot",
                     "ECC is off, so memory errors go unseen");
}

void check_ecc(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    int protected = 0;
    uint64_t corrected = 0;
    for (int i = 0; i < facts->gpu_count; i++) {
        protected += facts->gpus[i].ecc_on;
        corrected += facts->gpus[i].corrected;
    }
    for (int i = 0; i < facts->gpu_count; i++)
        if (facts->gpus[i].nvml.failure == NVML_OK)
            judge_memory(ctx, &facts->gpus[i], protected > 0);
    if (protected)
        check_report_default(ctx, OUTCOME_OK,
                             "no uncorrectable errors and %" PRIu64 " corrected, on %d of %d GPUs",
                             corrected, protected, facts->gpu_count);
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no GPU that answers has ECC on");
}

/* Idleness, set clocks and the power cap hold healthy GPUs down too. */
void check_throttling(struct check_ctx *ctx)
{
    static const char cooling[] = "check its fans, heat sink and the inlet's temperature";
    int asked = 0;
    for (int i = 0; i < ctx->facts->gpu_count; i++) {
        const struct gpu_facts *gpu = &ctx->facts->gpus[i];
        if (gpu->nvml.failure != NVML_OK)
            continue;
        asked++;
        if (gpu->clocks_result != NVML_OK)
            check_report(ctx, OUTCOME_UNCHECKED, gpu->subject, "", "its clocks cannot be read: %s",
                         nvml_result_text(gpu->clocks_result));
        else if (gpu->clock_reasons & NVML_CLOCKS_POWER_BRAKE)
            check_report(ctx, OUTCOME_FAULT, gpu->subject,
                         "check the power supplies and their cables",
                         "the server's power brake cuts its clocks by half or more");
        else if (gpu->clock_reasons & NVML_CLOCKS_HOT)
            check_report(ctx, OUTCOME_FAULT, gpu->subject, cooling,
                         "it is so hot that the hardware cuts its clocks by half or more");
        else if (gpu->clock_reasons & NVML_CLOCKS_WARM)
            check_report(ctx, OUTCOME_WARNING, gpu->subject, cooling,
                         "the driver lowers its clocks for heat");
        else if (gpu->clock_reasons & NVML_CLOCKS_HARDWARE)
            check_report(
                ctx, OUTCOME_WARNING, gpu->subject,
                "look again, since a change of clocks shows so too; then check power and cooling",
                "the hardware slows it down, and gives no reason");
    }
    if (asked)
        check_report_default(ctx, OUTCOME_OK, "none for heat or by the hardware, at this moment");
    check_report_default(ctx, OUTCOME_UNCHECKED, "no GPU answers");
}
