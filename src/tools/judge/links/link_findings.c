/* The parts and the sentences of the findings about links. */
#include "tools/judge/links/link_findings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { MAX_HOSTS_LISTED = 4 };

static void add_device(struct link_finding *finding, const char *name)
{
    for (int i = 0; i < finding->device_count; i++)
        if (strcmp(finding->devices[i], name) == 0)
            return;
    if (finding->device_count < MAX_NICS)
        snprintf(finding->devices[finding->device_count++], NIC_NAME_SIZE, "%s", name);
}

void link_finding_add_link(struct link_finding *finding, const struct link_graph *graph,
                           const struct link_group *group, int index)
{
    const struct graph_link *link = &graph->links[index];
    if (group->blame <= BLAME_HOST)
        return;
    for (int end = 0; end < (link->kind == LINK_HOST_MEMORY ? 1 : 2); end++) {
        add_device(finding, link_graph_end_name(graph, link, end));
        if (group->blame <= BLAME_LINK)
            host_set_add(&finding->hosts[group->blame == BLAME_LINK && end],
                         link_graph_host_at(graph, link, end));
    }
}

/* Returns "a, b and c"; "a to z" for consecutive hosts of the job; or "a, b, c and 29 more". */
static muster_error name_hosts(const struct link_graph *graph, const struct host_set *set)
{
    const int count = host_set_count(set);
    muster_error list = {""};
    int first = -1, last = -1, named = 0;
    for (int host = 0; host < graph->host_count; host++) {
        if (!host_set_has(set, host))
            continue;
        first = first < 0 ? host : first;
        last = host;
        if (named < (count > MAX_HOSTS_LISTED ? MAX_HOSTS_LISTED - 1 : count)) {
            list = phrase("%s%s%s", list.text,
                          named == 0           ? ""
                          : named == count - 1 ? " and "
                                               : ", ",
                          graph->hosts[host].name);
            named++;
        }
    }
    if (named == count)
        return list;
    return last - first + 1 == count ? phrase("the %d hosts from %s to %s", count,
                                              graph->hosts[first].name, graph->hosts[last].name)
                                     : phrase("%s and %d more hosts", list.text, count - named);
}

static void set_device(struct link_finding *finding, const struct link_graph *graph, int rank,
                       const char *name, const char *bus)
{
    host_set_add(&finding->hosts[0], graph->ranks[rank].host);
    add_device(finding, name);
    snprintf(finding->bus, sizeof finding->bus, "%s", bus);
    finding->part = phrase("%s %s", link_graph_host_name(graph, rank), name);
}

static void set_part(struct link_finding *finding, const struct link_graph *graph,
                     const struct group_fault *fault, int direction)
{
    const struct link_group *group = fault->group;
    const struct graph_link *link = &graph->links[fault->example];
    const int index = group->index;
    const muster_error on_rail = finding->device_count == 1
                                     ? phrase(" on the rail of %s", finding->devices[0])
                                     : phrase("%s", "");
    if (group->blame == BLAME_SWITCH || group->blame == BLAME_TRUNK) {
        const bool swaps = group->blame == BLAME_TRUNK &&
                           host_set_count(&group->sides[1]) < host_set_count(&group->sides[0]);
        finding->hosts[0] = group->sides[swaps];
        finding->hosts[1] = group->sides[!swaps];
    }
    if (group->blame == BLAME_GPU) {
        set_device(finding, graph, index, graph->ranks[index].part,
                   graph->ranks[index].rank_info.info.bus_id);
    } else if (group->blame == BLAME_NIC) {
        const struct graph_nic *nic = &graph->nics[index];
        set_device(finding, graph, nic->rank, nic->nic.name, nic->nic.bus);
    } else if (group->blame == BLAME_HOST) {
        host_set_add(&finding->hosts[0], index);
        finding->part = phrase("%s", graph->hosts[index].name);
    } else if (group->blame == BLAME_RAIL) {
        finding->part = phrase("the rail of %s", finding->devices[0]);
    } else if (group->blame == BLAME_FABRIC) {
        finding->part =
            link->kind == LINK_MNNVL
                ? phrase("the NVLink domain of %s", name_hosts(graph, &finding->hosts[0]).text)
                : phrase("the network");
    } else if (group->blame == BLAME_SWITCH && link->kind == LINK_GPU_PAIR) {
        finding->part =
            phrase("the NVLink domain of %s", name_hosts(graph, &finding->hosts[0]).text);
    } else if (group->blame == BLAME_SWITCH && link->kind == LINK_HOST_MEMORY) {
        finding->part = phrase("the PCIe switch of %s", name_hosts(graph, &finding->hosts[0]).text);
        for (int i = 0; i < finding->device_count; i++)
            finding->part =
                phrase("%s%s %s", finding->part.text, i ? "," : "", finding->devices[i]);
    } else if (group->blame == BLAME_SWITCH) {
        finding->part =
            phrase("the switch of %s%s", name_hosts(graph, &finding->hosts[0]).text, on_rail.text);
    } else if (group->blame == BLAME_TRUNK) {
        finding->part = phrase("the trunk%s between (%s) and (%s)", on_rail.text,
                               name_hosts(graph, &finding->hosts[0]).text,
                               name_hosts(graph, &finding->hosts[1]).text);
    } else {
        finding->part = fault->links > 1
                            ? phrase("%s to %s", link_graph_host_name(graph, link->ranks[0]),
                                     link_graph_host_name(graph, link->ranks[1]))
                            : link_graph_direction_name(graph, link, direction);
    }
}

/* Networks are sold in bits, and everything else in bytes. */
static muster_error compare_rates(const struct graph_link *link, double value, double reference)
{
    const double scale = link->kind != LINK_RAIL ? 1 : 8 * reference < 0.9995 ? 8000 : 8;
    return phrase("%.*g against %.*g %s", value * scale < 999.5 ? 3 : 4, value * scale,
                  reference * scale < 999.5 ? 3 : 4, reference * scale,
                  scale == 1   ? "GB/s"
                  : scale == 8 ? "Gb/s"
                               : "Mb/s");
}

static const char *peers_of(enum blame blame)
{
    static const char *const peers[BLAMES] = {[BLAME_GPU] = "the other GPUs",
                                              [BLAME_NIC] = "the other NICs",
                                              [BLAME_HOST] = "the other hosts",
                                              [BLAME_RAIL] = "the other rails"};
    return peers[blame] ? peers[blame] : "the other links";
}

static muster_error describe_speed(const struct graph_link *link, enum blame blame,
                                   const struct link_speed *speed)
{
    const double percent = 100 * (1 - speed->value / speed->reference);
    const muster_error rates = compare_rates(link, speed->value, speed->reference);
    const char *where = link->kind == LINK_HOST_MEMORY                       ? " to host memory"
                        : link->kind == LINK_GPU_PAIR && blame == BLAME_HOST ? " between its GPUs"
                                                                             : "";
    if (speed->metric == METRIC_LATENCY)
        return phrase("has %.0f times the latency of %s%s (%.1f against %.1f us)",
                      speed->value / speed->reference, peers_of(blame), where, speed->value,
                      speed->reference);
    if (speed->basis == BASIS_RATED)
        return phrase("is %.0f%% below its rated speed%s (%s)", percent, where, rates.text);
    if (speed->basis == BASIS_ONE_WAY)
        return phrase("is %.0f%% slower%s in both directions at once than in one (%s)", percent,
                      where, rates.text);
    return phrase("is %.0f%% slower%s than %s (%s)", percent, where, peers_of(blame), rates.text);
}

static muster_error describe_problem(const struct link_graph *graph,
                                     const struct group_fault *fault,
                                     const struct link_speed *speed)
{
    const struct graph_link *link = &graph->links[fault->example];
    const struct link_result *result = &graph->results[fault->example][fault->method];
    const char *error = result->error ? result->error : "out of memory";
    const muster_error links =
        fault->links > 1 ? phrase(" on %d links", fault->links) : phrase("%s", "");
    switch (fault->problem) {
    case PROBLEM_DEAD:
        return phrase("is dead%s (%s)", links.text, error);
    case PROBLEM_MTU:
        return phrase("delivers small messages and drops large ones%s, so an MTU on its path is "
                      "too small",
                      links.text);
    case PROBLEM_WRONG:
        return phrase("corrupts data%s (%" PRIu64 " wrong words%s)", links.text,
                      result->directions[0].wrong + result->directions[1].wrong,
                      fault->links > 1 ? " on one of them" : "");
    case PROBLEM_LOSSY:
        return phrase("loses packets%s: TCP sent %.2g%% of its segments again", links.text,
                      100 * link_loss_of(result->directions));
    case PROBLEM_CONGESTED:
        return phrase("is slow together, good alone: a link is %.0f%% slower while others run (%s)",
                      100 * (1 - speed->value / speed->reference),
                      speed->metric == METRIC_LATENCY
                          ? "in latency"
                          : compare_rates(link, speed->value, speed->reference).text);
    case PROBLEM_SLOW:
        return describe_speed(link, fault->group->blame, speed);
    default:
        return phrase("failed%s%s (%s)", links.text,
                      result->status == MUSTER_OK ? ", though not when tried again" : "", error);
    }
}

static const char *advice_for(const struct link_graph *graph, const struct group_fault *fault)
{
    const struct graph_link *link = &graph->links[fault->example];
    const enum blame blame = fault->group->blame;
    if (fault->method == METHOD_ENGINE && link->uses[METHOD_RAW])
        return "Plain copies show no fault, so this may be a fault in Muster's engine.";
    if (fault->problem == PROBLEM_MTU)
        return "Give the switch ports and the NICs the same MTU.";
    if (link->kind == LINK_MNNVL && fault->problem == PROBLEM_UNMEASURED)
        return "Check IMEX with `nvidia-imex-ctl -N`, and /dev/nvidia-caps-imex-channels.";
    if (link->medium == MEDIUM_NVLINK && (blame == BLAME_FABRIC || blame == BLAME_SWITCH))
        return "Check the rack's NVLink switch trays and their controller.";
    if (link->medium == MEDIUM_NVLINK && blame == BLAME_HOST && link_graph_domain_of(graph, link))
        return "Reseat the tray, and check its NVLink cable cartridges and its partition.";
    if (link->medium == MEDIUM_NVLINK && blame == BLAME_HOST)
        return "Check its NVSwitches and the log of the Fabric Manager.";
    if (link->medium == MEDIUM_NVLINK)
        return "Check the NVLinks with `nvidia-smi nvlink -s` and `nvidia-smi nvlink -e`.";
    if (link->medium == MEDIUM_SHARED)
        return "Look for other work on the host.";
    if (link->kind != LINK_RAIL)
        return "Check the PCIe slots, their risers, ACS and the IOMMU; `sudo muster doctor` helps.";
    static const char *const steps[BLAMES] = {
        [BLAME_NIC] = "Check its cable and switch port.",
        [BLAME_HOST] = "Check its PCIe links, its NICs' settings, and the switch that serves it.",
        [BLAME_RAIL] = "Check that rail's switch, and the settings that its NICs share.",
        [BLAME_FABRIC] = "Check the switches, and the settings that all NICs share.",
        [BLAME_LINK] = "Check the cables and switch ports on that path.",
        [BLAME_SWITCH] = "Check that switch.",
        [BLAME_TRUNK] = "Check the uplinks between their switches."};
    return steps[blame];
}

static const char *const doubt_advice[] = {
    [DOUBT_NONE] = "",
    [DOUBT_EITHER_END] = " Either end may be at fault; a run with one more partner for each "
                         "would tell them apart.",
    [DOUBT_ONLY_NIC] = " The host has no other NIC to compare it with, so the host itself may "
                       "be at fault.",
    [DOUBT_SHARED] = " Another part is equally bad, so first look for a switch that they share.",
    [DOUBT_MEMBERS] = " Each of its GPUs, NICs or hosts may instead have the same fault; try "
                      "one of them in another place.",
    [DOUBT_FEW_LINKS] = " The evidence for this part is weak; repeat `muster links` to be sure."};

void link_finding_describe(struct link_finding *finding, const struct link_graph *graph,
                           const struct group_fault *fault)
{
    const struct graph_link *link = &graph->links[fault->example];
    const struct link_result *result = &graph->results[fault->example][fault->method];
    const bool is_congested = fault->problem == PROBLEM_CONGESTED;
    const struct link_speed speed =
        link_speed_of(graph, link, fault->method,
                      is_congested || !fault->is_confirmed ? result->together : result->directions);
    const bool has_rate = is_congested || fault->problem == PROBLEM_SLOW;
    finding->link = link;
    finding->metric = has_rate ? speed.metric : METRIC_BOTH_WAYS;
    finding->direction = has_rate ? speed.direction && !(speed.bad & metric_bit(speed.metric, 0))
                                  : !result->directions[0].wrong && result->directions[1].wrong;
    set_part(finding, graph, fault, finding->direction);
    const bool may_be_hidden = has_rate && speed.basis == BASIS_RATED && link->is_virtual;
    finding->problem = fault->is_confirmed && !may_be_hidden ? fault->problem : PROBLEM_UNMEASURED;
    finding->blame = fault->group->blame;
    finding->method = fault->method;
    finding->kind = link_kind_names[link->kind];
    finding->may_share_switch = fault->group->doubt == DOUBT_SHARED;
    finding->in_doubt = fault->group->doubt != DOUBT_NONE || finding->problem == PROBLEM_UNMEASURED;
    finding->fraction =
        has_rate && speed.metric != METRIC_LATENCY ? speed.value / speed.reference : 0;
    finding->text =
        phrase("%s %s%s%s%s.", finding->part.text, describe_problem(graph, fault, &speed).text,
               link->kind == LINK_MNNVL ? ", over NVLink between hosts" : "",
               fault->method == METHOD_ENGINE ? ", through the engine" : "",
               fault->is_confirmed ? "" : ", but it was not measured again alone");
    finding->advice =
        may_be_hidden ? phrase("A virtual machine may hide a slower link above the GPU. If that is "
                               "how it is built, allow for it with --tolerance.")
                      : phrase("%s%s", advice_for(graph, fault), doubt_advice[fault->group->doubt]);
}

static bool is_host_in_doubt(const struct link_finding *finding, int host)
{
    return finding->blame == BLAME_HOST && finding->may_share_switch &&
           host_set_has(&finding->hosts[0], host);
}

muster_status link_findings_add_switches(struct link_findings *findings,
                                         const struct link_graph *graph, muster_error *error)
{
    const int count = findings->count;
    for (int host = 0, before = -1; host < graph->host_count; host++) {
        int at = count - 1;
        while (at >= 0 && !is_host_in_doubt(&findings->list[at], host))
            at--;
        if (at >= 0 && before >= 0 &&
            findings->list[at].problem == findings->list[before].problem) {
            struct link_finding common = findings->list[at];
            common.blame = BLAME_SWITCH;
            host_set_add(&common.hosts[0], host - 1);
            common.part = phrase("the switch of %s", name_hosts(graph, &common.hosts[0]).text);
            common.text = phrase("%s would explain both of those hosts, if they share one.",
                                 common.part.text);
            common.advice = phrase("Check that switch first.");
            TRY(link_findings_append(findings, &common, error));
        }
        before = at;
    }
    return MUSTER_OK;
}

/* Ports of one name that are down on several hosts probably lead to one dead switch. */
muster_status link_findings_add_setup_faults(struct link_findings *findings,
                                             const struct link_graph *graph, muster_error *error)
{
    const struct link_finding *const gaps = graph->setup_findings.list;
    for (int i = 0; i < graph->setup_findings.count; i++) {
        struct link_finding gap = gaps[i];
        bool is_common = false;
        for (int other = 0; other < graph->setup_findings.count && gap.blame == BLAME_NIC; other++)
            is_common |= other != i && gaps[other].blame == BLAME_NIC &&
                         strcmp(gaps[other].devices[0], gap.devices[0]) == 0;
        gap.in_doubt = is_common || gap.problem == PROBLEM_UNMEASURED;
        if (is_common)
            gap.advice = phrase("%s Other hosts have the same fault, so first look for a switch "
                                "that they share.",
                                gap.advice.text);
        TRY(link_findings_append(findings, &gap, error));
    }
    return MUSTER_OK;
}
