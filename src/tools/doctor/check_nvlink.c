/* NVLinks, and the fabric that NVSwitches make of them. */
#include <string.h>

#include "common/sizes.h"
#include "tools/doctor/check.h"

#define START_MANAGER                                                                      \
    "on the host: `sudo systemctl restart nvidia-fabricmanager`. Its version must be the " \
    "driver's, and from Blackwell on it needs nvlsm and ib_umad; see /var/log/fabricmanager.log"

static int most_up_of_kind(const struct doctor_facts *facts, const struct gpu_facts *gpu)
{
    int most = 0;
    for (int i = 0; i < facts->gpu_count; i++)
        if (strcmp(facts->gpus[i].name, gpu->name) == 0 && facts->gpus[i].links_up > most)
            most = facts->gpus[i].links_up;
    return most;
}

/* The driver counts the links of the chip, and some models leave a third or more unwired. */
static int expected_links(const struct doctor_facts *facts, const struct gpu_facts *gpu)
{
    if (gpu->model && gpu->model->nvlinks)
        return gpu->model->nvlinks;
    return facts_has_switches(facts) ? gpu->nvml.link_count : most_up_of_kind(facts, gpu);
}

/* Of a GPU with fewer links than expected. */
static enum doctor_outcome severity(const struct doctor_facts *facts, const struct gpu_facts *gpu)
{
    const int most = most_up_of_kind(facts, gpu);
    const bool behind = gpu->links_up < most;
    const enum nvlink_wiring wiring = gpu->model ? gpu->model->wiring : NVLINK_BRIDGE;
    if (gpu->switched)
        return gpu->model || behind ? OUTCOME_FAULT : OUTCOME_WARNING;

    if (facts_has_switches(facts))
        return gpu->model && wiring == NVLINK_BRIDGE && !most ? OUTCOME_OK : OUTCOME_FAULT;

    /* Bridges are optional, and each carries an even number. */
    if (wiring == NVLINK_BRIDGE && !most)
        return OUTCOME_OK;
    if (wiring == NVLINK_BRIDGE)
        return gpu->links_up % 2 || (gpu->links_up && behind) ? OUTCOME_FAULT : OUTCOME_WARNING;

    /* The links of a guest's GPUs may lead to another guest's, and a small mesh has spares. */
    if (!most && facts->gpu_count == 1 && facts_count_devices(facts, PCI_KIND_GPU) <= 1)
        return OUTCOME_OK;
    if (wiring == NVLINK_SWITCH)
        return OUTCOME_FAULT;
    if (facts->virtual_machine || (wiring == NVLINK_MESH && facts->gpu_count < 8 && !behind))
        return OUTCOME_WARNING;
    return OUTCOME_FAULT;
}

static void judge_links(struct check_ctx *ctx, const struct gpu_facts *gpu)
{
    const int expected = expected_links(ctx->facts, gpu);
    const enum doctor_outcome outcome = severity(ctx->facts, gpu);
    if (gpu->links_up >= expected || outcome == OUTCOME_OK)
        return;
    muster_error down = {""};
    for (int link = 0; link < NVML_MAX_LINKS && gpu->links_up; link++)
        if (gpu->nvml.links_down >> link & 1)
            check_list_add(&down, "%d", link);
    check_report(
        ctx, outcome, gpu->subject,
        facts_has_switches(ctx->facts) || (gpu->model && gpu->model->wiring == NVLINK_SWITCH)
            ? "look for Xid and SXid in `sudo dmesg`, and check Fabric Manager; then power the "
              "server off and on. If they stay down, have the board repaired"
            : "fit or reseat its NVLink bridges, or reseat the module; look for Xid in `sudo "
              "dmesg`",
        "%d of %d NVLinks are up%s%s", gpu->links_up, expected, *down.text ? "; down: " : "",
        down.text);
}

void check_nvlink(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    int up = 0;
    int linked = 0;
    for (int i = 0; i < facts->gpu_count; i++) {
        const struct gpu_facts *gpu = &facts->gpus[i];
        if (gpu->nvml.failure != NVML_OK || gpu->nvml.link_count < 0)
            check_report(ctx, OUTCOME_UNCHECKED, gpu->subject, "`nvidia-smi nvlink -s`",
                         "the driver does not show its links");
        else if (!gpu->nvml.mig)
            judge_links(ctx, gpu);
        up += gpu->links_up;
        linked += gpu->links_up > 0;
    }
    if (up)
        check_report_default(ctx, OUTCOME_OK, "all %d are up, on %d GPUs", up, linked);
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no GPU is wired to another");
}

static bool health_says(const struct nvml_fabric_health *health, int shift)
{
    return (health->health >> shift & 3) == NVML_HEALTH_YES;
}

static const char *wrong_configuration(unsigned code)
{
    static const char *const causes[] = {
        [2] = "a wrong system GUID",        [3] = "a wrong chassis serial number",
        [4] = "that it is in no partition", [5] = "too few NVLinks",
        [6] = "incompatible GPU firmware",  [7] = "an invalid location"};
    return code < COUNT_OF(causes) ? causes[code] : "a wrong configuration";
}

/* Lists what the fabric reports. A B200 gives little but the summary. A recovery may succeed. */
static enum doctor_outcome fabric_health(const struct nvml_fabric_health *health,
                                         muster_error *reports)
{
    const unsigned configuration = health->health >> NVML_HEALTH_CONFIGURATION_SHIFT & 0xf;
    if (health->summary == NVML_SUMMARY_UNHEALTHY)
        check_list_add(reports, "that it is unhealthy");
    if (health->summary == NVML_SUMMARY_LIMITED || health_says(health, NVML_HEALTH_DEGRADED_SHIFT))
        check_list_add(reports, "that it is below its full rate");
    if (health_says(health, NVML_HEALTH_BAD_ROUTE_SHIFT))
        check_list_add(reports, "an unhealthy route");
    if (configuration > NVML_CONFIGURATION_OK)
        check_list_add(reports, "%s", wrong_configuration(configuration));
    const bool faulty = *reports->text;
    if (health_says(health, NVML_HEALTH_ROUTE_RECOVERY_SHIFT))
        check_list_add(reports, "that it is recovering a route");
    if (health_says(health, NVML_HEALTH_TIMEOUT_RECOVERY_SHIFT))
        check_list_add(reports, "that it is recovering from an access timeout");
    return faulty ? OUTCOME_FAULT : *reports->text ? OUTCOME_WARNING : OUTCOME_OK;
}

static bool is_in_cluster(const struct nvml_fabric *fabric)
{
    static const uint8_t none[sizeof fabric->cluster];
    return memcmp(fabric->cluster, none, sizeof none) != 0;
}

/* `first` has joined before it, or is NULL. */
static void judge_fabric(struct check_ctx *ctx, const struct gpu_facts *gpu,
                         const struct gpu_facts *first)
{
    const struct doctor_facts *facts = ctx->facts;
    const struct nvml_fabric *fabric = &gpu->nvml.fabric.fabric;
    const char *fix = facts->topology.cpu == CPU_GRACE
                          ? "check the NVLink switch trays and their controller, and "
                            "this tray's partition"
                          : START_MANAGER;
    const bool works_alone = facts->gpu_count == 1 && facts->cuda_result == CUDA_OK;
    muster_error reports = {""};
    const enum doctor_outcome health = fabric_health(&gpu->nvml.fabric, &reports);
    if (fabric->state != NVML_FABRIC_COMPLETED)
        check_report(ctx, works_alone ? OUTCOME_WARNING : OUTCOME_FAULT, gpu->subject, fix,
                     "it has not joined the fabric: its state is %s",
                     fabric->state == NVML_FABRIC_IN_PROGRESS ? "In Progress" : "Not Started");
    else if (fabric->result != NVML_OK)
        check_report(ctx, OUTCOME_FAULT, gpu->subject, fix,
                     "it failed to join the fabric (error %d)", fabric->result);
    else if (health != OUTCOME_OK)
        check_report(ctx, health, gpu->subject, fix, "the fabric reports %s", reports.text);
    else if (gpu_model_has_mnnvl(gpu->model) && gpu->switched && !is_in_cluster(fabric))
        check_report(ctx, OUTCOME_FAULT, gpu->subject, fix,
                     "its cluster UUID is zero, so NVLink cannot reach other hosts");
    else if (first && is_in_cluster(fabric) && fabric->clique != first->nvml.fabric.fabric.clique)
        check_report(ctx, OUTCOME_WARNING, gpu->subject, fix,
                     "it is in the clique %u, and %s in %u, so no NVLink joins them",
                     fabric->clique, first->subject, first->nvml.fabric.fabric.clique);
}

/* By its effects, since a container or guest cannot see its process. */
void check_fabric_manager(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    const struct gpu_facts *first = NULL;
    for (int i = 0; i < facts->gpu_count; i++) {
        const struct gpu_facts *gpu = &facts->gpus[i];
        if (gpu->nvml.fabric.fabric.state == NVML_FABRIC_NONE || gpu->nvml.mig)
            continue;
        judge_fabric(ctx, gpu, first);
        if (!first && gpu->nvml.fabric.fabric.state == NVML_FABRIC_COMPLETED)
            first = gpu;
    }
    if (facts->cuda_result == CUDA_NOT_READY)
        check_report(ctx, OUTCOME_FAULT, "", START_MANAGER,
                     "CUDA says that the system is not yet initialized (error 802)");
    if (first && facts->topology.cpu == CPU_GRACE && is_in_cluster(&first->nvml.fabric.fabric) &&
        !facts->has_imex_channel)
        check_report(
            ctx, OUTCOME_WARNING, "IMEX",
            "start nvidia-imex, and give the job a channel in /dev/nvidia-caps-imex-channels",
            "the fabric reaches other hosts, but this process has no channel to use it by");
    if (first)
        check_report_default(ctx, OUTCOME_OK, "the GPUs have joined the fabric");
    else if (!facts_has_switches(facts))
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no NVSwitch");
    else if (facts->cuda_result == CUDA_OK)
        check_report_default(ctx, OUTCOME_OK,
                             "CUDA starts, which on NVSwitches takes Fabric Manager");
    check_report_default(ctx, OUTCOME_UNCHECKED,
                         "these GPUs show it only through CUDA, which does not start");
}
