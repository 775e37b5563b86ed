/* RDMA ports: whether they work, how fast, and with which address. */
#include <string.h>

#include "tools/doctor/check.h"

#define CHECK_CABLE "check its cable, transceiver and switch port (`sudo mlxlink -d DEVICE`)"

/*
 * Healthy servers have ports that are unused, or slower than others. A port is therefore judged by
 * similar ports: ports in the same place on the same model of card, on the same kind of network.
 */
struct similar_ports {
    int count, usable;
    int faster, best_gbps;
};

static bool is_similar(const struct doctor_facts *facts, const struct port_facts *port,
                       const struct port_facts *other)
{
    if (other->left_out || port->function == UNKNOWN || other->function == UNKNOWN)
        return port == other;
    const struct pci_facts *one = &facts->devices[port->function];
    const struct pci_facts *two = &facts->devices[other->function];
    return port->infiniband == other->infiniband && port->number == other->number &&
           port->card_functions == other->card_functions && one->pci.product == two->pci.product &&
           (!port->card_functions ||
            strcmp(strchr(one->pci.bus, '.'), strchr(two->pci.bus, '.')) == 0);
}

static bool works(const struct doctor_facts *facts, const struct port_facts *port)
{
    return facts->asked_verbs ? port->usable : port->active;
}

static struct similar_ports find_similar(const struct doctor_facts *facts,
                                         const struct port_facts *port)
{
    struct similar_ports similar = {0};
    for (int i = 0; i < facts->port_count; i++) {
        const struct port_facts *other = &facts->ports[i];
        if (!is_similar(facts, port, other))
            continue;
        similar.count++;

        /* An active port without a refusal is of a kind that only NCCL uses, such as EFA. */
        if (!works(facts, other) && !(other->active && !*other->refusal))
            continue;
        similar.usable++;
        similar.faster += other->gbps > port->gbps;
        similar.best_gbps = other->gbps > similar.best_gbps ? other->gbps : similar.best_gbps;
    }
    return similar;
}

/* Includes the GPUs that a container hides. A server without any is taken to want all its ports. */
static int count_gpus(const struct doctor_facts *facts, int ports)
{
    const int on_bus = facts_count_devices(facts, PCI_KIND_GPU);
    return on_bus ? on_bus : facts->gpu_count ? facts->gpu_count : ports ? ports : 1;
}

/* How bad it is that a port falls short, when `good` of its `count` similar ports do not. */
static enum doctor_outcome shortfall_severity(const struct doctor_facts *facts, int good, int count)
{
    const int gpus = count_gpus(facts, count);
    if (good % gpus == 0)
        return OUTCOME_OK; /* none is in use, or each GPU has its share without this one */
    if (2 * good > count)
        return count <= gpus || count % gpus == 0 ? OUTCOME_FAULT : OUTCOME_WARNING;
    return count >= gpus && count > 2 ? OUTCOME_WARNING : OUTCOME_OK;
}

static void judge_unusable(struct check_ctx *ctx, const struct port_facts *port,
                           muster_error *unused)
{
    const struct doctor_facts *facts = ctx->facts;
    const struct similar_ports similar = find_similar(facts, port);
    const enum doctor_outcome outcome = shortfall_severity(facts, similar.usable, similar.count);
    const enum doctor_outcome at_least_warning = outcome == OUTCOME_OK ? OUTCOME_WARNING : outcome;
    if (port->active && !*port->refusal)
        check_report(ctx, OUTCOME_UNCHECKED, port->name, "measure it with --engine nccl",
                     "Muster cannot use this kind of device, such as EFA or iWARP");
    else if (port->active && port->hidden && facts->confined)
        check_report(ctx, facts_usable_ports(facts) ? OUTCOME_UNCHECKED : OUTCOME_WARNING,
                     port->name,
                     "give the container /dev/infiniband, and install ibverbs-providers in it",
                     "it is active, but hidden from this container");
    else if (port->active)
        check_report(ctx, at_least_warning, port->name, "mend that, or leave it out by NCCL_IB_HCA",
                     "it is active, but a job would pass it over: %s", port->refusal);
    else if (port->linked)
        check_report(
            ctx,
            !similar.usable && similar.count >= count_gpus(facts, similar.count) ? OUTCOME_FAULT
                                                                                 : at_least_warning,
            port->name, "start a subnet manager (opensm), or add this port to its partition",
            "it has a link, but is not active (%s)", port->state);
    else if (outcome != OUTCOME_OK)
        check_report(ctx, outcome, port->name, CHECK_CABLE ", or leave it out by NCCL_IB_HCA",
                     "it is down (%s), while %d of %d such ports work", port->state, similar.usable,
                     similar.count);
    else if (port->times_down && port->infiniband)
        check_report(ctx, OUTCOME_WARNING, port->name, CHECK_CABLE,
                     "it is down (%s), and has had a link before", port->state);
    else
        check_list_add(unused, "%s", port->name);
}

static void judge_rate(struct check_ctx *ctx, const struct port_facts *port)
{
    const struct similar_ports similar = find_similar(ctx->facts, port);
    const enum doctor_outcome outcome =
        shortfall_severity(ctx->facts, similar.faster, similar.usable);
    if (outcome != OUTCOME_OK)
        check_report(ctx, outcome, port->name, CHECK_CABLE,
                     "it runs at %s, and %d such ports at up to %d Gb/s", port->rate,
                     similar.faster, similar.best_gbps);
    else if (port->infiniband && strstr(port->rate, " SDR"))
        check_report(ctx, OUTCOME_WARNING, port->name, CHECK_CABLE,
                     "it runs at %s, to which a link falls back when it trains badly", port->rate);
}

static void judge_card_without_port(struct check_ctx *ctx, int index)
{
    const struct doctor_facts *facts = ctx->facts;
    const struct pci_facts *card = &facts->devices[index];
    for (int i = 0; i < facts->port_count; i++)
        if (facts->ports[i].function == index)
            return;
    if (*card->driver && (facts->confined || strncmp(card->driver, "vfio", 4) == 0))
        check_report(ctx, OUTCOME_UNCHECKED, card->pci.bus,
                     "run muster doctor where this NIC is used",
                     "its ports belong to another container or guest");
    else
        check_report(ctx, OUTCOME_FAULT, card->pci.bus,
                     "`sudo modprobe mlx5_ib`; look for mlx5 in `sudo dmesg`",
                     "this NIC is on the bus, but has no %s",
                     *card->driver ? "RDMA device" : "driver");
}

/* A NIC that is dead at boot leaves no trace, except that the others no longer share out evenly. */
static void judge_port_count(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    int most = 0;
    for (int i = 0; i < facts->port_count; i++) {
        const struct port_facts *port = &facts->ports[i];
        const int count = find_similar(facts, port).count;
        if (port->active && !port->left_out && count > most)
            most = count;
    }
    const int gpus = count_gpus(facts, most);
    if (!*facts->settings.ib_hca && 2 * most > gpus && most < gpus && most > 2)
        check_report(ctx, OUTCOME_WARNING, "",
                     "compare `lspci` with the server's plan, and read the BMC's log",
                     "there are %d ports for %d GPUs, so a NIC may have left the bus", most, gpus);
}

static void judge_hca_filter(struct check_ctx *ctx, int working)
{
    const struct doctor_facts *facts = ctx->facts;
    const char *filter = facts->settings.ib_hca;
    if (*facts->missing_port)
        check_report(ctx, OUTCOME_FAULT, "NCCL_IB_HCA", "mend that port, or correct the list",
                     "it names %s, which has no usable port",
                     check_may_show("NCCL_IB_HCA", filter) ? facts->missing_port : "a device");
    else if (*filter && !working && !facts->settings.ib_disable)
        check_report(ctx, OUTCOME_FAULT, "NCCL_IB_HCA",
                     "correct or unset it; `ibstat` lists the ports",
                     "it leaves no usable port, of %d", facts->port_count);
}

void check_ports(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    if (*facts->unfinished[FACTS_VERBS].text) {
        check_report(ctx, OUTCOME_FAULT, "", "look for the NIC's errors in `sudo dmesg`", "%s",
                     facts->unfinished[FACTS_VERBS].text);
        return;
    }
    if (facts->port_count && !facts->asked_verbs)
        check_report(ctx, OUTCOME_WARNING, "",
                     "install libibverbs-dev and ibverbs-providers, and build",
                     "jobs would use TCP, because %s", facts->no_verbs.text);
    muster_error unused = {""};
    int working = 0;
    int refused = 0; /* check_gids reports these ports */
    int gbps = 0;
    for (int i = 0; i < facts->port_count; i++) {
        const struct port_facts *port = &facts->ports[i];
        refused += port->lacks_gid;
        if (port->left_out || port->lacks_gid)
            continue;
        if (!works(facts, port)) {
            judge_unusable(ctx, port, &unused);
            continue;
        }
        judge_rate(ctx, port);
        working++;
        gbps += port->gbps;
    }
    for (int i = 0; i < facts->device_count; i++)
        if (facts->devices[i].is_rdma_card)
            judge_card_without_port(ctx, i);
    judge_port_count(ctx);
    judge_hca_filter(ctx, working);
    if (working)
        check_report_default(ctx, OUTCOME_OK, "%d usable, with %d Gb/s in all%s%s", working, gbps,
                             *unused.text ? "; down, and taken to be unused: " : "", unused.text);
    else if (*unused.text && !refused) {
        check_report(
            ctx, OUTCOME_WARNING, "", "if this server is meant to have RDMA, check its cables",
            "no port is usable, so jobs across hosts would use TCP; down: %s", unused.text);
        check_set_part(ctx, unused.text);
    }
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "%s",
                         facts->port_count ? "no port that a job could use" : "no RDMA device");
}

#define FREE_GID "unset NCCL_IB_GID_INDEX, so that each port chooses its own"

static void judge_lack_of_gid(struct check_ctx *ctx, const struct port_facts *port,
                              muster_error *notes)
{
    const struct doctor_facts *facts = ctx->facts;
    const bool forced = facts->settings.ib_gid_index >= 0;
    const struct similar_ports similar = find_similar(facts, port);
    const enum doctor_outcome outcome =
        facts_usable_ports(facts) ? shortfall_severity(facts, similar.usable, similar.count)
        : forced                  ? OUTCOME_FAULT
                                  : OUTCOME_WARNING;
    if (outcome == OUTCOME_OK && similar.count < count_gpus(facts, similar.count) + similar.usable)
        check_list_add(notes, "%s has none, and is taken to be unused", port->name);
    else
        check_report(ctx, outcome == OUTCOME_OK ? OUTCOME_WARNING : outcome, port->name,
                     forced ? FREE_GID
                            : "give its interface an IP address, in this network namespace",
                     "%s", port->refusal);
}

void check_gids(struct check_ctx *ctx)
{
    muster_error notes = {""};
    for (int i = 0; i < ctx->facts->port_count; i++) {
        const struct port_facts *port = &ctx->facts->ports[i];
        char text[IP_TEXT_SIZE];
        if (port->lacks_gid)
            judge_lack_of_gid(ctx, port, &notes);
        else if (port->usable && !port->infiniband && !port->gid_routable)
            check_report(ctx, OUTCOME_WARNING, port->name, FREE_GID,
                         "GID %d (%s) is link-local or RoCE v1, and crosses no router",
                         port->gid_index, ip_text(&port->address, text));
        else if (port->usable && !port->infiniband)
            check_list_add(&notes, "%s uses %d (%s)", port->name, port->gid_index,
                           ip_text(&port->address, text));
    }
    if (*notes.text)
        check_report_default(ctx, OUTCOME_OK, "%s", notes.text);
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no RoCE port is in use");
}
