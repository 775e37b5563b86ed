/* PCI Express: its links, and what stands between two devices that talk to each other. */
#include <string.h>

#include "tools/doctor/check.h"

#define RESEAT "reseat the card, its riser and its cables, and check the slot's BIOS settings"

static const struct pci_facts *parent_of(const struct doctor_facts *facts,
                                         const struct pci_facts *function)
{
    return function && function->pci.parent != TOPOLOGY_NONE ? &facts->devices[function->pci.parent]
                                                             : NULL;
}

static int least_known(int one, int other)
{
    return one && (!other || one < other) ? one : other;
}

/* What both ends can do. A guest's bridges are emulated, and say nothing of the real slot. */
static struct pcie_link best_link(const struct doctor_facts *facts, struct pcie_link own,
                                  const struct pci_facts *function)
{
    if (!function || facts->virtual_machine)
        return own;
    return (struct pcie_link){least_known(own.generation, function->slot_max.generation),
                              least_known(own.width, function->slot_max.width)};
}

static bool is_below(struct pcie_link link, struct pcie_link other)
{
    return link.generation < other.generation || link.width < other.width;
}

static void report_link(struct check_ctx *ctx, enum doctor_outcome outcome, const char *subject,
                        const char *fix, struct pcie_link now, const char *where,
                        struct pcie_link best)
{
    check_report(ctx, outcome, subject, fix, "its link is Gen%d x%d, where %s Gen%d x%d",
                 now.generation, now.width, where, best.generation, best.width);
}

struct pcie_tally {
    int links;
    bool seen[TOPOLOGY_MAX_DEVICES];
};

/* A function's own link, if it has one, and all those above it. */
static void judge_path(struct check_ctx *ctx, const struct pci_facts *function, const char *user,
                       struct pcie_tally *tally)
{
    const struct doctor_facts *facts = ctx->facts;
    for (; function && !facts->virtual_machine; function = parent_of(facts, function)) {
        bool *seen = &tally->seen[function - facts->devices];
        if (*seen || !*function->slot_bus || !function->current.generation)
            continue;
        *seen = true;
        tally->links++;
        const muster_error subject =
            phrase(function->pci.kind == PCI_KIND_SWITCH ? "the switch above %s (%s)" : "%s (%s)",
                   user, function->pci.bus);
        const struct pcie_link best = best_link(facts, function->max, function);
        if (!is_below(function->current, best))
            continue;
        report_link(ctx, OUTCOME_FAULT, subject.text, RESEAT, function->current, "both ends can do",
                    best);
        if (function->pci.kind != PCI_KIND_SWITCH)
            check_set_part(ctx, user);
    }
}

static struct pcie_link slot_of(const struct doctor_facts *facts, const struct gpu_facts *gpu)
{
    return best_link(facts, gpu->max, facts_find_device(facts, gpu->nvml.bus));
}

/* The widest and fastest among GPUs of the same model: their slots, or their links as they are. */
static struct pcie_link best_of_kind(const struct doctor_facts *facts, const struct gpu_facts *gpu,
                                     bool slots)
{
    struct pcie_link best = {0};
    for (int i = 0; i < facts->gpu_count; i++) {
        const struct gpu_facts *other = &facts->gpus[i];
        const struct pcie_link link = slots ? slot_of(facts, other) : other->current;
        if (strcmp(other->name, gpu->name) == 0 && !is_below(link, best))
            best = link;
    }
    return best;
}

static void judge_gpu(struct check_ctx *ctx, const struct gpu_facts *gpu)
{
    const struct doctor_facts *facts = ctx->facts;
    const struct pcie_link slot = slot_of(facts, gpu);
    const struct pcie_link best_slot = best_of_kind(facts, gpu, true);
    const struct pci_facts *function = facts_find_device(facts, gpu->nvml.bus);
    const bool slot_is_known = !facts->virtual_machine && function && *function->slot_bus;
    const bool certain = slot_is_known || is_below(gpu->current, best_of_kind(facts, gpu, false));
    const char *where = slot_is_known ? "both ends can do" : "the GPU can do";

    if (gpu->is_busy && is_below(gpu->current, slot))
        report_link(ctx, certain ? OUTCOME_FAULT : OUTCOME_WARNING, gpu->subject,
                    certain ? RESEAT : "ask whether the host's slot is meant to be that poor",
                    gpu->current, where, slot);
    else if (gpu->current.width < slot.width)
        report_link(ctx, OUTCOME_WARNING, gpu->subject,
                    "a few GPUs drop lanes when idle, so look again under load; then " RESEAT,
                    gpu->current, where, slot);
    else if (is_below(slot, best_slot))
        check_report(ctx, OUTCOME_WARNING, gpu->subject,
                     "move it to a better slot, or check the BIOS's bifurcation and speed settings",
                     "its slot allows Gen%d x%d, and another GPU's Gen%d x%d", slot.generation,
                     slot.width, best_slot.generation, best_slot.width);
    else if (gpu->current.generation < slot.generation)
        check_report(ctx, OUTCOME_UNCHECKED, gpu->subject,
                     "run muster doctor again while a benchmark runs",
                     "it has all its lanes, but is idle, and idle GPUs slow their links down");
}

/* In Gb/s, before the overhead of packets. */
static int link_gigabits(struct pcie_link link)
{
    return link.width * (link.generation >= 3 ? 1 << link.generation : 2 * link.generation);
}

/* A guest's values may be emulated, but then they are the same for all NICs of one model. */
static const struct pci_facts *faster_nic_of_same_model(const struct doctor_facts *facts,
                                                        const struct pci_facts *function)
{
    enum { MIN_FASTER_NICS = 3 };
    const struct pci_facts *better = NULL;
    int count = 0;
    for (int i = 0; i < facts->port_count && function->current.generation; i++) {
        if (facts->ports[i].function == UNKNOWN)
            continue;
        const struct pci_facts *other = &facts->devices[facts->ports[i].function];
        if (other->pci.product == function->pci.product &&
            is_below(function->current, function->max) &&
            is_below(function->current, other->current)) {
            better = other;
            count++;
        }
    }
    return count >= MIN_FASTER_NICS ? better : NULL;
}

static void judge_port(struct check_ctx *ctx, const struct port_facts *port,
                       struct pcie_tally *tally)
{
    const struct doctor_facts *facts = ctx->facts;
    const struct pci_facts *function = &facts->devices[port->function];
    const struct pcie_link slot = best_link(facts, function->max, function);
    const struct pci_facts *better =
        facts->virtual_machine ? faster_nic_of_same_model(facts, function) : NULL;
    if (better) {
        report_link(ctx, OUTCOME_FAULT, port->name, RESEAT, function->current,
                    "another such NIC has", better->current);
        return;
    }
    if (facts->virtual_machine || !function->current.generation) {
        check_report(ctx, OUTCOME_UNCHECKED, port->name, "run muster doctor on the host",
                     "a virtual machine or function does not show a NIC's real link");
        return;
    }
    judge_path(ctx, function, port->name, tally);

    /* Some cards are meant to be fed by two links, and so are short of one at its best. */
    if (link_gigabits(slot) < port->gbps && is_below(slot, function->max))
        check_report(ctx, OUTCOME_WARNING, port->name, "move the card to a better slot",
                     "its slot allows Gen%d x%d, or %d Gb/s, and the port runs at %d Gb/s",
                     slot.generation, slot.width, link_gigabits(slot), port->gbps);
}

void check_pcie(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    struct pcie_tally tally = {0};
    if (*facts->unfinished[FACTS_SYSFS].text)
        check_report(ctx, OUTCOME_FAULT, "", "look for that device in `sudo dmesg`", "%s",
                     facts->unfinished[FACTS_SYSFS].text);
    if (facts_expects_gpus(facts) && !facts->nvml_works)
        check_report(ctx, OUTCOME_UNCHECKED, "", "", "the GPUs' links, for want of their driver");
    for (int i = 0; i < facts->gpu_count; i++) {
        const struct gpu_facts *gpu = &facts->gpus[i];

        /* Beside a Grace CPU, data takes C2C, and the PCIe link is a single lane by design. */
        if (gpu->nvml.failure != NVML_OK || gpu->nvml.c2c_gbps > 0)
            continue;
        if (gpu->current.generation && gpu->current.width && gpu->max.generation)
            judge_gpu(ctx, gpu);
        else
            check_report(ctx, OUTCOME_UNCHECKED, gpu->subject, "",
                         "the driver does not show its link");
        tally.links++;
        judge_path(ctx, parent_of(facts, facts_find_device(facts, gpu->nvml.bus)),
                   phrase("GPU %d", i).text, &tally);
    }
    for (int i = 0; i < facts->port_count; i++) {
        const struct port_facts *port = &facts->ports[i];
        if (port->function != UNKNOWN && port->active && !port->left_out)
            judge_port(ctx, port, &tally);
    }
    if (tally.links)
        check_report_default(ctx, OUTCOME_OK,
                             "links at the best speed and width of both their ends: %d",
                             tally.links);
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE,
                         "no GPU or active RDMA port depends on a PCIe link");
}

/* The root port above a function. Two that share one can talk without the CPU. */
static const char *root_port_of(const struct doctor_facts *facts, const struct pci_facts *at)
{
    while (parent_of(facts, at))
        at = parent_of(facts, at);
    return *at->slot_bus ? at->slot_bus : at->pci.bus;
}

/*
 * Marks the GPUs and NICs that would talk to each other over PCIe: any, or only those below one
 * root port. Returns whether there are some.
 */
static bool mark_p2p_devices(const struct doctor_facts *facts, bool near,
                             bool uses_p2p[TOPOLOGY_MAX_DEVICES])
{
    bool any = false;
    for (int i = 0; i < facts->gpu_count; i++) {
        const struct gpu_facts *gpu = &facts->gpus[i];
        const struct pci_facts *one = facts_find_device(facts, gpu->nvml.bus);
        const int found = topology_find_gpu(&facts->topology, gpu->nvml.bus);
        if (found != TOPOLOGY_NONE && !topology_has_peer_access(&facts->topology, found))
            continue;
        for (int j = -facts->port_count; one && j < i; j++) {
            const struct port_facts *port = j < 0 ? &facts->ports[-j - 1] : NULL;
            const struct pci_facts *other = NULL;
            if (port && port->active && !port->left_out && port->function != UNKNOWN)
                other = &facts->devices[port->function];
            else if (!port && !gpu->switched)
                other = facts_find_device(facts, facts->gpus[j].nvml.bus);
            if (other && (!near || !strcmp(root_port_of(facts, one), root_port_of(facts, other))))
                any = uses_p2p[one - facts->devices] = uses_p2p[other - facts->devices] = true;
        }
    }
    return any;
}

/* Virtual machines and Grace servers need the IOMMU and ACS as their makers set them. */
static bool is_exempt(struct check_ctx *ctx)
{
    const bool is_grace = ctx->facts->topology.cpu == CPU_GRACE;
    if (ctx->facts->virtual_machine)
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE,
                             "a virtual machine needs it, and only its host can see it");
    else if (is_grace)
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "Grace servers are meant to run with it");
    return ctx->facts->virtual_machine || is_grace;
}

/* The functions of one card share a switch port. */
static bool is_first_in_slot(const struct doctor_facts *facts, const bool *uses_p2p, int index)
{
    for (int i = 0; i < index; i++)
        if (uses_p2p[i] && strcmp(facts->devices[i].slot_bus, facts->devices[index].slot_bus) == 0)
            return false;
    return true;
}

void check_acs(struct check_ctx *ctx)
{
    enum { REDIRECTS = 0x0c, PASSES_TRANSLATED = 0x40 };
    const struct doctor_facts *facts = ctx->facts;
    bool uses_p2p[TOPOLOGY_MAX_DEVICES] = {0};
    if (is_exempt(ctx))
        return;
    mark_p2p_devices(facts, true, uses_p2p);

    /* Parents come before their children. */
    int ports = 0;
    int unread = 0;
    for (int i = facts->device_count - 1; i >= 0; i--)
        if (uses_p2p[i] && facts->devices[i].pci.parent != TOPOLOGY_NONE)
            uses_p2p[facts->devices[i].pci.parent] = true;
    for (int i = 0; i < facts->device_count; i++) {
        const struct pci_facts *device = &facts->devices[i];
        const int acs = device->slot_acs;
        if (!uses_p2p[i] || !parent_of(facts, device) || !is_first_in_slot(facts, uses_p2p, i))
            continue;
        ports++;
        unread += acs == UNKNOWN;
        if (acs != UNKNOWN && acs & REDIRECTS)
            check_report(
                ctx, acs & PASSES_TRANSLATED ? OUTCOME_WARNING : OUTCOME_FAULT, device->slot_bus,
                "turn ACS off in the BIOS, or after each boot: `sudo setpci -s PORT "
                "ECAP_ACS+6.w=0000`. A host of virtual machines needs ATS in its place",
                "this switch port sends traffic between GPUs and NICs round by the CPU%s, which "
                "slows or hangs it (ACSCtl is %04x)",
                acs & PASSES_TRANSLATED ? " unless they use ATS" : "", acs);
    }
    if (unread)
        check_report(ctx, OUTCOME_UNCHECKED, "",
                     "`sudo muster doctor` on the host, or look for ReqRedir+ in `sudo lspci -vvv`",
                     "only root can read it, on %d switch ports between GPUs and NICs", unread);
    if (ports)
        check_report_default(ctx, OUTCOME_OK, "no redirection on %d switch ports", ports);
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE,
                         "no GPU talks to a peer through a PCIe switch");
}

void check_iommu(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    bool uses_p2p[TOPOLOGY_MAX_DEVICES] = {0};
    if (is_exempt(ctx))
        return;
    if (!mark_p2p_devices(facts, false, uses_p2p))
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no GPU talks to a peer over PCIe");
    muster_error translated = {""};
    bool unknown = false;
    bool on = false;
    for (int i = 0; i < facts->device_count; i++) {
        const struct pci_facts *function = &facts->devices[i];
        on |= *function->iommu != '\0';
        unknown |= uses_p2p[i] && *function->iommu == '?';
        if (uses_p2p[i] && strncmp(function->iommu, "DMA", 3) == 0)
            check_list_add(&translated, "%s", function->pci.bus);
    }
    if (*translated.text)
        check_report(
            ctx, OUTCOME_WARNING, "", "add iommu=pt to the kernel's command line, and reboot",
            "it translates addresses, which can slow, hang or corrupt peer traffic, for %s",
            translated.text);
    else if (unknown)
        check_report(ctx, OUTCOME_UNCHECKED, "", "look for iommu=pt in /proc/cmdline",
                     "it is on, and this kernel does not show whether it translates");
    check_report_default(ctx, OUTCOME_OK, "%s", on ? "in pass-through mode" : "off");
}
