/* RDMA ports: whether they work, how fast, and with which address. */
#include <string.h>

#include "tools/doctor/facts.h"

#define CHECK_CABLE "check its cable, transceiver and switch port (`sudo mlxlink -d DEVICE`)"

/*
 * Healthy servers have ports that are unused, or slower than others. A port is therefore judged by
 * its likes: those in the same place on the same model of card, on the same kind of network.
 */
struct likes {
    int count, usable;
    int faster, best_gbps;
};

static bool is_like(const struct chart *chart, const struct port_chart *port,
                    const struct port_chart *other)
{
    if (other->left_out || port->function == UNKNOWN || other->function == UNKNOWN)
        return port == other;
    const struct pci_function *one = &chart->functions[port->function];
    const struct pci_function *two = &chart->functions[other->function];
    return port->infiniband == other->infiniband && port->number == other->number &&
           port->card_functions == other->card_functions && one->product == two->product &&
           (!port->card_functions || strcmp(strchr(one->bus, '.'), strchr(two->bus, '.')) == 0);
}

static bool works(const struct chart *chart, const struct port_chart *port)
{
    return chart->asked_verbs ? port->usable : port->active;
}

static struct likes likes_of(const struct chart *chart, const struct port_chart *port)
{
    struct likes likes = {0};
    for (int i = 0; i < chart->port_count; i++) {
        const struct port_chart *other = &chart->ports[i];
        if (!is_like(chart, port, other))
            continue;
        likes.count++;

        /* An active port without a refusal is of a kind that only NCCL uses, such as EFA. */
        if (!works(chart, other) && !(other->active && !*other->refusal))
            continue;
        likes.usable++;
        likes.faster += other->gbps > port->gbps;
        likes.best_gbps = other->gbps > likes.best_gbps ? other->gbps : likes.best_gbps;
    }
    return likes;
}

/* With those that a container hides. A server without any is taken to want all its ports. */
static int count_gpus(const struct chart *chart, int ports)
{
    const int on_bus = chart_count(chart, PCI_KIND_GPU);
    return on_bus ? on_bus : chart->gpu_count ? chart->gpu_count : ports ? ports : 1;
}

/* How bad it is that a port falls short, when `good` of its `count` likes do not. */
static enum outcome shortfall(const struct chart *chart, int good, int count)
{
    const int gpus = count_gpus(chart, count);
    if (good % gpus == 0)
        return OUTCOME_OK; /* none is in use, or each GPU has its share without this one */
    if (2 * good > count)
        return count <= gpus || count % gpus == 0 ? OUTCOME_FAULT : OUTCOME_WARNING;
    return count >= gpus && count > 2 ? OUTCOME_WARNING : OUTCOME_OK;
}

static void judge_unusable(struct visit *visit, const struct port_chart *port, muster_error *unused)
{
    const struct chart *chart = visit->chart;
    const struct likes likes = likes_of(chart, port);
    const enum outcome outcome = shortfall(chart, likes.usable, likes.count);
    const enum outcome at_least_warning = outcome == OUTCOME_OK ? OUTCOME_WARNING : outcome;
    if (port->active && !*port->refusal)
        visit_report(visit, OUTCOME_UNCHECKED, port->name, "measure it with --engine nccl",
                     "Muster cannot use this kind of device, such as EFA or iWARP");
    else if (port->active && port->hidden && chart->confined)
        visit_report(visit, chart_usable_ports(chart) ? OUTCOME_UNCHECKED : OUTCOME_WARNING,
                     port->name,
                     "give the container /dev/infiniband, and install ibverbs-providers in it",
                     "it is active, but hidden from this container");
    else if (port->active)
        visit_report(visit, at_least_warning, port->name,
                     "mend that, or leave it out by NCCL_IB_HCA",
                     "it is active, but a job would pass it over: %s", port->refusal);
    else if (port->linked)
        visit_report(
            visit,
            !likes.usable && likes.count >= count_gpus(chart, likes.count) ? OUTCOME_FAULT
                                                                           : at_least_warning,
            port->name, "start a subnet manager (opensm), or add this port to its partition",
            "it has a link, but is not active (%s)", port->state);
    else if (outcome != OUTCOME_OK)
        visit_report(visit, outcome, port->name, CHECK_CABLE ", or leave it out by NCCL_IB_HCA",
                     "it is down (%s), while %d of %d such ports work", port->state, likes.usable,
                     likes.count);
    else if (port->times_down && port->infiniband)
        visit_report(visit, OUTCOME_WARNING, port->name, CHECK_CABLE,
                     "it is down (%s), and has had a link before", port->state);
    else
        list_add(unused, "%s", port->name);
}

static void judge_rate(struct visit *visit, const struct port_chart *port)
{
    const struct likes likes = likes_of(visit->chart, port);
    const enum outcome outcome = shortfall(visit->chart, likes.faster, likes.usable);
    if (outcome != OUTCOME_OK)
        visit_report(visit, outcome, port->name, CHECK_CABLE,
                     "it runs at %s, and %d such ports at up to %d Gb/s", port->rate, likes.faster,
                     likes.best_gbps);
    else if (port->infiniband && strstr(port->rate, " SDR"))
        visit_report(visit, OUTCOME_WARNING, port->name, CHECK_CABLE,
                     "it runs at %s, to which a link falls back when it trains badly", port->rate);
}

static void judge_bare_card(struct visit *visit, int index)
{
    const struct chart *chart = visit->chart;
    const struct pci_function *card = &chart->functions[index];
    for (int i = 0; i < chart->port_count; i++)
        if (chart->ports[i].function == index)
            return;
    if (*card->driver && (chart->confined || strncmp(card->driver, "vfio", 4) == 0))
        visit_report(visit, OUTCOME_UNCHECKED, card->bus,
                     "run muster doctor where this NIC is used",
                     "its ports belong to another container or guest");
    else
        visit_report(visit, OUTCOME_FAULT, card->bus,
                     "`sudo modprobe mlx5_ib`; look for mlx5 in `sudo dmesg`",
                     "this NIC is on the bus, but has no %s",
                     *card->driver ? "RDMA device" : "driver");
}

/* A NIC that is dead at boot leaves no trace, except that the others no longer share out evenly. */
static void judge_number(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    int most = 0;
    for (int i = 0; i < chart->port_count; i++) {
        const struct port_chart *port = &chart->ports[i];
        const int count = likes_of(chart, port).count;
        if (port->active && !port->left_out && count > most)
            most = count;
    }
    const int gpus = count_gpus(chart, most);
    if (!*chart->settings.ib_hca && 2 * most > gpus && most < gpus && most > 2)
        visit_report(visit, OUTCOME_WARNING, "",
                     "compare `lspci` with the server's plan, and read the BMC's log",
                     "there are %d ports for %d GPUs, so a NIC may have left the bus", most, gpus);
}

static void judge_choice(struct visit *visit, int working)
{
    const struct chart *chart = visit->chart;
    const char *filter = chart->settings.ib_hca;
    if (*chart->missing_port)
        visit_report(visit, OUTCOME_FAULT, "NCCL_IB_HCA", "mend that port, or correct the list",
                     "it names %s, which has no usable port",
                     chart_may_show("NCCL_IB_HCA", filter) ? chart->missing_port : "a device");
    else if (*filter && !working && !chart->settings.ib_disable)
        visit_report(visit, OUTCOME_FAULT, "NCCL_IB_HCA",
                     "correct or unset it; `ibstat` lists the ports",
                     "it leaves no usable port, of %d", chart->port_count);
}

void check_ports(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    if (*chart->stuck[PROBE_RDMA].text) {
        visit_report(visit, OUTCOME_FAULT, "", "look for the NIC's errors in `sudo dmesg`", "%s",
                     chart->stuck[PROBE_RDMA].text);
        return;
    }
    if (chart->port_count && !chart->asked_verbs)
        visit_report(visit, OUTCOME_WARNING, "",
                     "install libibverbs-dev and ibverbs-providers, and build",
                     "jobs would use TCP, because %s", chart->no_verbs.text);
    muster_error unused = {""};
    int working = 0;
    int refused = 0; /* check_gids speaks of those */
    int gbps = 0;
    for (int i = 0; i < chart->port_count; i++) {
        const struct port_chart *port = &chart->ports[i];
        refused += port->lacks_gid;
        if (port->left_out || port->lacks_gid)
            continue;
        if (!works(chart, port)) {
            judge_unusable(visit, port, &unused);
            continue;
        }
        judge_rate(visit, port);
        working++;
        gbps += port->gbps;
    }
    for (int i = 0; i < chart->function_count; i++)
        if (chart->functions[i].kind == PCI_KIND_NIC)
            judge_bare_card(visit, i);
    judge_number(visit);
    judge_choice(visit, working);
    if (working)
        visit_conclude(visit, OUTCOME_OK, "%d usable, with %d Gb/s in all%s%s", working, gbps,
                       *unused.text ? "; down, and taken to be unused: " : "", unused.text);
    else if (*unused.text && !refused) {
        visit_report(
            visit, OUTCOME_WARNING, "", "if this server is meant to have RDMA, check its cables",
            "no port is usable, so jobs across hosts would use TCP; down: %s", unused.text);
        visit_name_part(visit, unused.text);
    }
    visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "%s",
                   chart->port_count ? "no port that a job could use" : "no RDMA device");
}

#define FREE_GID "unset NCCL_IB_GID_INDEX, so that each port chooses its own"

static void judge_lack_of_gid(struct visit *visit, const struct port_chart *port,
                              muster_error *notes)
{
    const struct chart *chart = visit->chart;
    const bool forced = chart->settings.ib_gid_index >= 0;
    const struct likes likes = likes_of(chart, port);
    const enum outcome outcome = chart_usable_ports(chart)
                                     ? shortfall(chart, likes.usable, likes.count)
                                 : forced ? OUTCOME_FAULT
                                          : OUTCOME_WARNING;
    if (outcome == OUTCOME_OK && likes.count < count_gpus(chart, likes.count) + likes.usable)
        list_add(notes, "%s has none, and is taken to be unused", port->name);
    else
        visit_report(visit, outcome == OUTCOME_OK ? OUTCOME_WARNING : outcome, port->name,
                     forced ? FREE_GID
                            : "give its interface an IP address, in this network namespace",
                     "%s", port->refusal);
}

void check_gids(struct visit *visit)
{
    muster_error notes = {""};
    for (int i = 0; i < visit->chart->port_count; i++) {
        const struct port_chart *port = &visit->chart->ports[i];
        char text[IP_TEXT_SIZE];
        if (port->lacks_gid)
            judge_lack_of_gid(visit, port, &notes);
        else if (port->usable && !port->infiniband && !port->gid_routable)
            visit_report(visit, OUTCOME_WARNING, port->name, FREE_GID,
                         "GID %d (%s) is link-local or RoCE v1, and crosses no router",
                         port->gid_index, ip_text(&port->address, text));
        else if (port->usable && !port->infiniband)
            list_add(&notes, "%s uses %d (%s)", port->name, port->gid_index,
                     ip_text(&port->address, text));
    }
    if (*notes.text)
        visit_conclude(visit, OUTCOME_OK, "%s", notes.text);
    visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no RoCE port is in use");
}
