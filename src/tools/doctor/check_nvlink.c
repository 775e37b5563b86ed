/* NVLinks, and the fabric that NVSwitches make of them. */
#include <string.h>

#include "common/sizes.h"
#include "tools/doctor/facts.h"

#define START_MANAGER                                                                      \
    "on the host: `sudo systemctl restart nvidia-fabricmanager`. Its version must be the " \
    "driver's, and from Blackwell on it needs nvlsm and ib_umad; see /var/log/fabricmanager.log"

static int most_up_of_kind(const struct chart *chart, const struct gpu_chart *gpu)
{
    int most = 0;
    for (int i = 0; i < chart->gpu_count; i++)
        if (strcmp(chart->gpus[i].name, gpu->name) == 0 && chart->gpus[i].links_up > most)
            most = chart->gpus[i].links_up;
    return most;
}

/* The driver counts the links of the chip, and some models leave a third or more unwired. */
static int expected_links(const struct chart *chart, const struct gpu_chart *gpu)
{
    if (gpu->model && gpu->model->nvlinks)
        return gpu->model->nvlinks;
    return chart_has_switches(chart) ? gpu->link_count : most_up_of_kind(chart, gpu);
}

/* Of a GPU with fewer links than expected. */
static enum outcome severity(const struct chart *chart, const struct gpu_chart *gpu)
{
    const int most = most_up_of_kind(chart, gpu);
    const bool behind = gpu->links_up < most;
    const enum nvlink_wiring wiring = gpu->model ? gpu->model->wiring : NVLINK_BRIDGE;
    if (gpu->switched)
        return gpu->model || behind ? OUTCOME_FAULT : OUTCOME_WARNING;

    if (chart_has_switches(chart))
        return gpu->model && wiring == NVLINK_BRIDGE && !most ? OUTCOME_OK : OUTCOME_FAULT;

    /* Bridges are optional, and each carries an even number. */
    if (wiring == NVLINK_BRIDGE && !most)
        return OUTCOME_OK;
    if (wiring == NVLINK_BRIDGE)
        return gpu->links_up % 2 || (gpu->links_up && behind) ? OUTCOME_FAULT : OUTCOME_WARNING;

    /* The links of a guest's GPUs may lead to another guest's, and a small mesh has spares. */
    if (!most && chart->gpu_count == 1 && chart_count(chart, PCI_KIND_GPU) <= 1)
        return OUTCOME_OK;
    if (wiring == NVLINK_SWITCH)
        return OUTCOME_FAULT;
    if (chart->virtual_machine || (wiring == NVLINK_MESH && chart->gpu_count < 8 && !behind))
        return OUTCOME_WARNING;
    return OUTCOME_FAULT;
}

static void judge_links(struct visit *visit, const struct gpu_chart *gpu)
{
    const int expected = expected_links(visit->chart, gpu);
    const enum outcome outcome = severity(visit->chart, gpu);
    if (gpu->links_up >= expected || outcome == OUTCOME_OK)
        return;
    muster_error down = {""};
    for (int link = 0; link < NVML_MOST_LINKS && gpu->links_up; link++)
        if (gpu->links_down >> link & 1)
            list_add(&down, "%d", link);
    visit_report(
        visit, outcome, gpu->subject,
        chart_has_switches(visit->chart) || (gpu->model && gpu->model->wiring == NVLINK_SWITCH)
            ? "look for Xid and SXid in `sudo dmesg`, and check Fabric Manager; then power the "
              "server off and on. If they stay down, have the board repaired"
            : "fit or reseat its NVLink bridges, or reseat the module; look for Xid in `sudo "
              "dmesg`",
        "%d of %d NVLinks are up%s%s", gpu->links_up, expected, *down.text ? "; down: " : "",
        down.text);
}

void check_nvlink(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    int up = 0;
    int linked = 0;
    for (int i = 0; i < chart->gpu_count; i++) {
        const struct gpu_chart *gpu = &chart->gpus[i];
        if (gpu->failure != NVML_OK || gpu->link_count == UNKNOWN)
            visit_report(visit, OUTCOME_UNCHECKED, gpu->subject, "`nvidia-smi nvlink -s`",
                         "the driver does not show its links");
        else if (!gpu->mig)
            judge_links(visit, gpu);
        up += gpu->links_up;
        linked += gpu->links_up > 0;
    }
    if (up)
        visit_conclude(visit, OUTCOME_OK, "all %d are up, on %d GPUs", up, linked);
    visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no GPU is wired to another");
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
static enum outcome fabric_health(const struct nvml_fabric_health *health, muster_error *reports)
{
    const unsigned configuration = health->health >> NVML_HEALTH_CONFIGURATION_SHIFT & 0xf;
    if (health->summary == NVML_SUMMARY_UNHEALTHY)
        list_add(reports, "that it is unhealthy");
    if (health->summary == NVML_SUMMARY_LIMITED || health_says(health, NVML_HEALTH_DEGRADED_SHIFT))
        list_add(reports, "that it is below its full rate");
    if (health_says(health, NVML_HEALTH_BAD_ROUTE_SHIFT))
        list_add(reports, "an unhealthy route");
    if (configuration > NVML_CONFIGURATION_OK)
        list_add(reports, "%s", wrong_configuration(configuration));
    const bool faulty = *reports->text;
    if (health_says(health, NVML_HEALTH_ROUTE_RECOVERY_SHIFT))
        list_add(reports, "that it is recovering a route");
    if (health_says(health, NVML_HEALTH_TIMEOUT_RECOVERY_SHIFT))
        list_add(reports, "that it is recovering from an access timeout");
    return faulty ? OUTCOME_FAULT : *reports->text ? OUTCOME_WARNING : OUTCOME_OK;
}

static bool is_in_cluster(const struct nvml_fabric *fabric)
{
    static const uint8_t none[sizeof fabric->cluster];
    return memcmp(fabric->cluster, none, sizeof none) != 0;
}

/* `first` has joined before it, or is NULL. */
static void judge_fabric(struct visit *visit, const struct gpu_chart *gpu,
                         const struct gpu_chart *first)
{
    const struct chart *chart = visit->chart;
    const struct nvml_fabric *fabric = &gpu->fabric.fabric;
    const char *fix = chart->grace ? "check the NVLink switch trays and their controller, and "
                                     "this tray's partition"
                                   : START_MANAGER;
    const bool works_alone = chart->gpu_count == 1 && chart->cuda_result == CUDA_OK;
    muster_error reports = {""};
    const enum outcome health = fabric_health(&gpu->fabric, &reports);
    if (fabric->state != NVML_FABRIC_COMPLETED)
        visit_report(visit, works_alone ? OUTCOME_WARNING : OUTCOME_FAULT, gpu->subject, fix,
                     "it has not joined the fabric: its state is %s",
                     fabric->state == NVML_FABRIC_IN_PROGRESS ? "In Progress" : "Not Started");
    else if (fabric->result != NVML_OK)
        visit_report(visit, OUTCOME_FAULT, gpu->subject, fix,
                     "it failed to join the fabric (error %d)", fabric->result);
    else if (health != OUTCOME_OK)
        visit_report(visit, health, gpu->subject, fix, "the fabric reports %s", reports.text);
    else if (gpu_model_has_mnnvl(gpu->model) && gpu->switched && !is_in_cluster(fabric))
        visit_report(visit, OUTCOME_FAULT, gpu->subject, fix,
                     "its cluster UUID is zero, so NVLink cannot reach other hosts");
    else if (first && is_in_cluster(fabric) && fabric->clique != first->fabric.fabric.clique)
        visit_report(visit, OUTCOME_WARNING, gpu->subject, fix,
                     "it is in the clique %u, and %s in %u, so no NVLink joins them",
                     fabric->clique, first->subject, first->fabric.fabric.clique);
}

/* By its effects, since a container or guest cannot see its process. */
void check_fabric_manager(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    const struct gpu_chart *first = NULL;
    for (int i = 0; i < chart->gpu_count; i++) {
        const struct gpu_chart *gpu = &chart->gpus[i];
        if (gpu->fabric.fabric.state == NVML_FABRIC_NONE || gpu->mig)
            continue;
        judge_fabric(visit, gpu, first);
        if (!first && gpu->fabric.fabric.state == NVML_FABRIC_COMPLETED)
            first = gpu;
    }
    if (chart->cuda_result == CUDA_NOT_READY)
        visit_report(visit, OUTCOME_FAULT, "", START_MANAGER,
                     "CUDA says that the system is not yet initialized (error 802)");
    if (first && chart->grace && is_in_cluster(&first->fabric.fabric) && !chart->has_imex_channel)
        visit_report(
            visit, OUTCOME_WARNING, "IMEX",
            "start nvidia-imex, and give the job a channel in /dev/nvidia-caps-imex-channels",
            "the fabric reaches other hosts, but this process has no channel to use it by");
    if (first)
        visit_conclude(visit, OUTCOME_OK, "the GPUs have joined the fabric");
    else if (!chart_has_switches(chart))
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no NVSwitch");
    else if (chart->cuda_result == CUDA_OK)
        visit_conclude(visit, OUTCOME_OK, "CUDA starts, which on NVSwitches takes Fabric Manager");
    visit_conclude(visit, OUTCOME_UNCHECKED,
                   "these GPUs show it only through CUDA, which does not start");
}
