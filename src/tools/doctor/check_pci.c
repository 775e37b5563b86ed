/* PCI Express: its links, and what stands between two devices that talk to each other. */
#include <string.h>

#include "tools/doctor/facts.h"

#define RESEAT "reseat the card, its riser and its cables, and check the slot's BIOS settings"

static const struct pci_function *parent_of(const struct chart *chart,
                                            const struct pci_function *function)
{
    return function && function->parent != UNKNOWN ? &chart->functions[function->parent] : NULL;
}

static int least_known(int one, int other)
{
    return one && (!other || one < other) ? one : other;
}

/* What both ends can do. A guest's bridges are made up, and say nothing of the real slot. */
static struct link_state best_link(const struct chart *chart, struct link_state own,
                                   const struct pci_function *function)
{
    const struct pci_function *port = chart->virtual_machine ? NULL : parent_of(chart, function);
    return port ? (struct link_state){least_known(own.generation, port->most.generation),
                                      least_known(own.width, port->most.width)}
                : own;
}

static bool is_below(struct link_state link, struct link_state other)
{
    return link.generation < other.generation || link.width < other.width;
}

static void report_link(struct visit *visit, enum outcome outcome, const char *subject,
                        const char *fix, struct link_state now, const char *where,
                        struct link_state best)
{
    visit_report(visit, outcome, subject, fix, "its link is Gen%d x%d, where %s Gen%d x%d",
                 now.generation, now.width, where, best.generation, best.width);
}

struct tally {
    int links;
    bool seen[CHART_FUNCTIONS];
};

/* A function's own link, if it has one, and all those above it. */
static void judge_path(struct visit *visit, const struct pci_function *function, const char *user,
                       struct tally *tally)
{
    const struct chart *chart = visit->chart;
    for (; function && !chart->virtual_machine; function = parent_of(chart, function)) {
        bool *seen = &tally->seen[function - chart->functions];
        if (*seen || function->depth % 2 == 0 || !function->now.generation)
            continue;
        *seen = true;
        tally->links++;
        muster_error subject;
        error_format(&subject,
                     function->kind == PCI_KIND_SWITCH ? "the switch above %s (%s)" : "%s (%s)",
                     user, function->bus);
        const struct link_state best = best_link(chart, function->most, function);
        if (!is_below(function->now, best))
            continue;
        report_link(visit, OUTCOME_FAULT, subject.text, RESEAT, function->now, "both ends can do",
                    best);
        if (function->kind != PCI_KIND_SWITCH)
            visit_name_part(visit, user);
    }
}

static struct link_state slot_of(const struct chart *chart, const struct gpu_chart *gpu)
{
    return best_link(chart, gpu->most, chart_function(chart, gpu->bus));
}

/* The widest and fastest among GPUs of the same model: their slots, or their links as they are. */
static struct link_state best_of_kind(const struct chart *chart, const struct gpu_chart *gpu,
                                      bool slots)
{
    struct link_state best = {0};
    for (int i = 0; i < chart->gpu_count; i++) {
        const struct gpu_chart *other = &chart->gpus[i];
        const struct link_state link = slots ? slot_of(chart, other) : other->now;
        if (strcmp(other->name, gpu->name) == 0 && !is_below(link, best))
            best = link;
    }
    return best;
}

static void judge_gpu(struct visit *visit, const struct gpu_chart *gpu)
{
    static const char under_load[] = "run muster doctor again while a benchmark runs";
    const struct chart *chart = visit->chart;
    const struct link_state slot = slot_of(chart, gpu);
    const struct link_state best_slot = best_of_kind(chart, gpu, true);
    const bool slot_is_known =
        !chart->virtual_machine && parent_of(chart, chart_function(chart, gpu->bus));
    const bool certain = slot_is_known || is_below(gpu->now, best_of_kind(chart, gpu, false));
    const char *where = slot_is_known ? "both ends can do" : "the GPU can do";

    if (gpu->working && is_below(gpu->now, slot))
        report_link(visit, certain ? OUTCOME_FAULT : OUTCOME_WARNING, gpu->subject,
                    certain ? RESEAT : "ask whether the host's slot is meant to be that poor",
                    gpu->now, where, slot);
    else if (gpu->now.width < slot.width)
        report_link(visit, OUTCOME_WARNING, gpu->subject,
                    "a few GPUs drop lanes when idle, so look again under load; then " RESEAT,
                    gpu->now, where, slot);
    else if (is_below(slot, best_slot))
        visit_report(visit, OUTCOME_WARNING, gpu->subject,
                     "move it to a better slot, or check the BIOS's bifurcation and speed settings",
                     "its slot allows Gen%d x%d, and another GPU's Gen%d x%d", slot.generation,
                     slot.width, best_slot.generation, best_slot.width);
    else if (gpu->now.generation < slot.generation)
        visit_report(visit, OUTCOME_UNCHECKED, gpu->subject, under_load,
                     "it has all its lanes, but is idle, and idle GPUs slow their links down");
}

/* Before the cost of packets. */
static int link_gbps(struct link_state link)
{
    return link.width * (link.generation >= 3 ? 1 << link.generation : 2 * link.generation);
}

/* A guest's values may be made up, but then they are the same for all NICs of one model. */
static const struct pci_function *better_twin(const struct chart *chart,
                                              const struct pci_function *function)
{
    enum { LEAST_TWINS = 3 };
    const struct pci_function *better = NULL;
    int count = 0;
    for (int i = 0; i < chart->port_count && function->now.generation; i++) {
        if (chart->ports[i].function == UNKNOWN)
            continue;
        const struct pci_function *other = &chart->functions[chart->ports[i].function];
        if (other->product == function->product && is_below(function->now, function->most) &&
            is_below(function->now, other->now)) {
            better = other;
            count++;
        }
    }
    return count >= LEAST_TWINS ? better : NULL;
}

static void judge_port(struct visit *visit, const struct port_chart *port, struct tally *tally)
{
    const struct chart *chart = visit->chart;
    const struct pci_function *function = &chart->functions[port->function];
    const struct link_state slot = best_link(chart, function->most, function);
    const struct pci_function *better =
        chart->virtual_machine ? better_twin(chart, function) : NULL;
    if (better) {
        report_link(visit, OUTCOME_FAULT, port->name, RESEAT, function->now, "another such NIC has",
                    better->now);
        return;
    }
    if (chart->virtual_machine || !function->now.generation) {
        visit_report(visit, OUTCOME_UNCHECKED, port->name, "run muster doctor on the host",
                     "a virtual machine or function does not show a NIC's real link");
        return;
    }
    judge_path(visit, function, port->name, tally);

    /* Some cards are meant to be fed by two links, and so are short of one at its best. */
    if (link_gbps(slot) < port->gbps && is_below(slot, function->most))
        visit_report(visit, OUTCOME_WARNING, port->name, "move the card to a better slot",
                     "its slot allows Gen%d x%d, or %d Gb/s, and the port runs at %d Gb/s",
                     slot.generation, slot.width, link_gbps(slot), port->gbps);
}

void check_pcie(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    struct tally tally = {0};
    if (*chart->stuck[PROBE_BUS].text)
        visit_report(visit, OUTCOME_FAULT, "", "look for that device in `sudo dmesg`", "%s",
                     chart->stuck[PROBE_BUS].text);
    if (chart_expects_gpus(chart) && !chart->nvml_works)
        visit_report(visit, OUTCOME_UNCHECKED, "", "", "the GPUs' links, for want of their driver");
    for (int i = 0; i < chart->gpu_count; i++) {
        const struct gpu_chart *gpu = &chart->gpus[i];

        /* Beside a Grace CPU, data takes C2C, and the PCIe link is a single lane by design. */
        if (gpu->failure != NVML_OK || gpu->has_c2c)
            continue;
        if (gpu->now.generation && gpu->now.width && gpu->most.generation)
            judge_gpu(visit, gpu);
        else
            visit_report(visit, OUTCOME_UNCHECKED, gpu->subject, "",
                         "the driver does not show its link");
        tally.links++;
        muster_error name;
        error_format(&name, "GPU %d", i);
        judge_path(visit, parent_of(chart, chart_function(chart, gpu->bus)), name.text, &tally);
    }
    for (int i = 0; i < chart->port_count; i++) {
        const struct port_chart *port = &chart->ports[i];
        if (port->function != UNKNOWN && port->active && !port->left_out)
            judge_port(visit, port, &tally);
    }
    if (tally.links)
        visit_conclude(visit, OUTCOME_OK,
                       "links at the best speed and width of both their ends: %d", tally.links);
    visit_conclude(visit, OUTCOME_NOT_APPLICABLE,
                   "no GPU or active RDMA port depends on a PCIe link");
}

/* The root port above a function. Two that share one can talk without the CPU. */
static const struct pci_function *top_of(const struct chart *chart, const struct pci_function *at)
{
    while (parent_of(chart, at))
        at = parent_of(chart, at);
    return at;
}

/*
 * Marks the GPUs and NICs that would talk to each other over PCIe: any, or only those below one
 * root port. Returns whether there are some.
 */
static bool find_talkers(const struct chart *chart, bool near, bool talks[CHART_FUNCTIONS])
{
    bool any = false;
    for (int i = 0; i < chart->gpu_count; i++) {
        const struct gpu_chart *gpu = &chart->gpus[i];
        const struct pci_function *one = chart_function(chart, gpu->bus);
        const int found = topology_find_gpu(&chart->topology, gpu->bus);
        if (found != TOPOLOGY_NONE && !topology_has_peer_access(&chart->topology, found))
            continue;
        for (int j = -chart->port_count; one && j < i; j++) {
            const struct port_chart *port = j < 0 ? &chart->ports[-j - 1] : NULL;
            const struct pci_function *other = NULL;
            if (port && port->active && !port->left_out && port->function != UNKNOWN)
                other = &chart->functions[port->function];
            else if (!port && !gpu->switched)
                other = chart_function(chart, chart->gpus[j].bus);
            if (other && (!near || top_of(chart, one) == top_of(chart, other)))
                any = talks[one - chart->functions] = talks[other - chart->functions] = true;
        }
    }
    return any;
}

/* Both need the IOMMU and ACS as their makers set them. */
static bool is_exempt(struct visit *visit)
{
    if (visit->chart->virtual_machine)
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE,
                       "a virtual machine needs it, and only its host can see it");
    else if (visit->chart->grace)
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "Grace servers are meant to run with it");
    return visit->chart->virtual_machine || visit->chart->grace;
}

void check_acs(struct visit *visit)
{
    enum { REDIRECTS = 0x0c, PASSES_TRANSLATED = 0x40 };
    const struct chart *chart = visit->chart;
    bool talks[CHART_FUNCTIONS] = {0};
    if (is_exempt(visit))
        return;
    find_talkers(chart, true, talks);

    /* Parents come before their children. */
    int ports = 0;
    int unread = 0;
    for (int i = chart->function_count - 1; i >= 0; i--)
        if (talks[i] && chart->functions[i].parent != UNKNOWN)
            talks[chart->functions[i].parent] = true;
    for (int i = 0; i < chart->function_count; i++) {
        const struct pci_function *port = &chart->functions[i];
        if (!talks[i] || port->kind != PCI_KIND_SWITCH || port->depth == 0 || port->depth % 2)
            continue;
        ports++;
        unread += port->acs == UNKNOWN;
        if (port->acs != UNKNOWN && port->acs & REDIRECTS)
            visit_report(
                visit, port->acs & PASSES_TRANSLATED ? OUTCOME_WARNING : OUTCOME_FAULT, port->bus,
                "turn ACS off in the BIOS, or after each boot: `sudo setpci -s PORT "
                "ECAP_ACS+6.w=0000`. A host of virtual machines needs ATS in its place",
                "this switch port sends traffic between GPUs and NICs round by the CPU%s, which "
                "slows or hangs it (ACSCtl is %04x)",
                port->acs & PASSES_TRANSLATED ? " unless they use ATS" : "", port->acs);
    }
    if (unread)
        visit_report(visit, OUTCOME_UNCHECKED, "",
                     "`sudo muster doctor` on the host, or look for ReqRedir+ in `sudo lspci -vvv`",
                     "only root can read it, on %d switch ports between GPUs and NICs", unread);
    if (ports)
        visit_conclude(visit, OUTCOME_OK, "no redirection on %d switch ports", ports);
    visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no GPU talks to a peer through a PCIe switch");
}

void check_iommu(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    bool talks[CHART_FUNCTIONS] = {0};
    if (is_exempt(visit))
        return;
    if (!find_talkers(chart, false, talks))
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no GPU talks to a peer over PCIe");
    muster_error translated = {""};
    bool unknown = false;
    bool on = false;
    for (int i = 0; i < chart->function_count; i++) {
        const struct pci_function *function = &chart->functions[i];
        on |= *function->iommu != '\0';
        unknown |= talks[i] && *function->iommu == '?';
        if (talks[i] && strncmp(function->iommu, "DMA", 3) == 0)
            list_add(&translated, "%s", function->bus);
    }
    if (*translated.text)
        visit_report(
            visit, OUTCOME_WARNING, "", "add iommu=pt to the kernel's command line, and reboot",
            "it translates addresses, which can slow, hang or corrupt peer traffic, for %s",
            translated.text);
    else if (unknown)
        visit_report(visit, OUTCOME_UNCHECKED, "", "look for iommu=pt in /proc/cmdline",
                     "it is on, and this kernel does not show whether it translates");
    visit_conclude(visit, OUTCOME_OK, "%s", on ? "in pass-through mode" : "off");
}
