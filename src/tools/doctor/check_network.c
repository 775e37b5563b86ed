/* What a job across hosts would get: its MTU, neighbour table, GPUDirect, and its rendezvous
 * interface. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/exec/plan.h"
#include "tools/doctor/check.h"

/* A port for management may well keep Ethernet's default. */
void check_mtu(struct check_ctx *ctx)
{
    enum { BEST_MTU = 4096 };
    const struct doctor_facts *facts = ctx->facts;
    int rails = 0;
    for (int i = 0; i < facts->port_count; i++) {
        const struct port_facts *port = &facts->ports[i];
        rails += port->is_rail;
        if (port->is_rail && port->mtu < BEST_MTU)
            check_report(
                ctx, OUTCOME_WARNING, port->name,
                port->infiniband ? "raise the MTU in the subnet manager and the switches"
                                 : "set the MTU of its interface and the switches to 4200 or more",
                "its RDMA packets hold %d bytes, where %d give the full rate", port->mtu, BEST_MTU);
    }
    if (rails)
        check_report_default(ctx, OUTCOME_OK, "%d on the ports that a job would send by: %d",
                             BEST_MTU, rails);
    check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "no port is in use");
}

static bool is_roce_rail(const struct port_facts *port)
{
    return port->is_rail && !port->infiniband;
}

/* The port's address, with the prefix of the narrowest subnet that holds it; or of version 0. */
static struct ip_address find_subnet(const struct check_ctx *ctx, const struct port_facts *port)
{
    struct local_settings plain = ctx->facts->settings;
    *plain.socket_ifname = '\0';
    struct ip_interface all[IP_MAX_INTERFACES];
    int count = 0;
    struct ip_address address = port->address, subnet = {0};
    address.prefix = UINT8_MAX;
    if (ctx->host->interfaces(&plain, all, &count, NULL) != MUSTER_OK)
        return subnet;
    for (int i = 0; i < count; i++) {
        if (ip_same_subnet(&address, &all[i].address) && all[i].address.prefix >= subnet.prefix) {
            subnet = address;
            subnet.prefix = all[i].address.prefix;
        }
    }
    return subnet;
}

/* What an alltoall among hosts like this one asks of the neighbour table. */
struct neighbour_demand {
    int rails, unknown; /* RoCE rails, and those among them whose subnet is not known */
    int version;
    int per_host;      /* the entries for each other host in the same subnets */
    double most_hosts; /* that the subnets, and a job, have room for */
};

/* Each rail needs an entry for every port of its subnet, and only one for all that are routed. */
static struct neighbour_demand find_demand(const struct check_ctx *ctx)
{
    const struct port_facts *const ports = ctx->facts->ports, *const end =
                                                                  ports + ctx->facts->port_count;
    struct neighbour_demand demand = {0};
    for (const struct port_facts *port = ports; port < end; port++) {
        if (!is_roce_rail(port))
            continue;
        const struct ip_address subnet = find_subnet(ctx, port);
        demand.rails++;
        demand.unknown += subnet.version == 0;
        int sharing = 0;
        for (const struct port_facts *other = ports; other < end && subnet.version; other++) {
            struct ip_address address = other->address;
            address.prefix = subnet.prefix;
            sharing += is_roce_rail(other) && ip_same_subnet(&subnet, &address);
        }
        if (sharing == 0)
            continue;
        demand.version = subnet.version;
        demand.per_host += sharing;
        const double addresses = ldexp(1, (subnet.version == 4 ? 32 : 128) - subnet.prefix);
        demand.most_hosts = fmax(demand.most_hosts, floor(addresses / sharing));
    }
    demand.most_hosts =
        fmin(demand.most_hosts, floor((double)PLAN_MAX_RANKS / fmax(demand.rails, 1)));
    return demand;
}

/* The kernel keeps an entry for at least 5 s, and a job connects its queue pairs faster than that.
 */
void check_neighbours(struct check_ctx *ctx)
{
    const struct neighbour_demand demand = find_demand(ctx);
    const double needed = demand.per_host * (demand.most_hosts - 1);
    const muster_error file = phrase("proc/sys/net/ipv%d/neigh/default/gc_thresh3", demand.version);
    const long limit = strtol(facts_read_line(ctx->host->root, file.text).text, NULL, 10);
    const long enough = lround(exp2(ceil(log2(fmax(needed, 1) + KIB)))); /* for other uses too */
    const muster_error fix =
        phrase("on the host, `sudo sysctl net.ipv%d.neigh.default.gc_thresh3=%ld`", demand.version,
               enough);
    if (demand.rails == 0)
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "only RoCE needs the neighbour table");
    else if (limit > 0 && demand.per_host > 0 && needed > (double)limit)
        check_report(ctx, OUTCOME_WARNING, "", fix.text,
                     "gc_thresh3 lets the neighbour table hold %ld addresses, so an alltoall among "
                     "more than %ld hosts of the RoCE ports' subnets may fail to connect",
                     limit, 1 + limit / demand.per_host);
    else if (demand.unknown > 0)
        check_report_default(ctx, OUTCOME_UNCHECKED,
                             "no interface shows the subnet of %d of %d RoCE ports", demand.unknown,
                             demand.rails);
    else if (limit <= 0 && needed > KIB) /* which is Linux's default */
        check_report(
            ctx, OUTCOME_UNCHECKED, "", fix.text,
            "gc_thresh3 cannot be read, as in a container's network namespace; an alltoall "
            "may need %.0f entries in the neighbour table",
            needed);
    check_report_default(ctx, OUTCOME_OK,
                         "an alltoall needs at most %.0f entries in the neighbour table", needed);
}

void check_gpudirect(struct check_ctx *ctx)
{
    const struct doctor_facts *facts = ctx->facts;
    if (!facts_usable_ports(facts) || facts->gpus_refuse_rdma) {
        check_report_default(ctx, OUTCOME_NOT_APPLICABLE, "%s",
                             facts->gpus_refuse_rdma ? "these GPUs have no GPUDirect RDMA"
                                                     : "no port is in use");
        return;
    }
    if (facts->cuda_result != CUDA_OK) {
        check_report_default(ctx, OUTCOME_UNCHECKED, "CUDA cannot be asked about dma-buf");
        return;
    }
    for (int i = 0; i < facts->gpu_count; i++) {
        const struct gpu_facts *gpu = &facts->gpus[i];
        const bool allowed = (int)gpu->distance <= facts->settings.gdr_level;
        if (gpu->nvml.failure == NVML_OK && !gpu->has_port)
            check_report(ctx, OUTCOME_WARNING, gpu->subject, "name the ports to use in NCCL_IB_HCA",
                         "a job would give it no port that leads to other hosts");
        else if (gpu->nvml.failure == NVML_OK && *gpu->no_gdr.text)
            check_report(
                ctx, allowed ? OUTCOME_FAULT : OUTCOME_WARNING, gpu->subject,
                allowed ? "`sudo modprobe nvidia-peermem`; or, for dma-buf, use NVIDIA's open "
                          "kernel modules and Linux 5.12 or later"
                : facts->virtual_machine
                    ? "set NCCL_TOPO_FILE to the provider's file, or NCCL_NET_GDR_LEVEL"
                    : "give it a working NIC on its own PCIe switch, or set NCCL_NET_GDR_LEVEL",
                "its traffic would pass through host memory: %s", gpu->no_gdr.text);
    }
    check_report_default(ctx, OUTCOME_OK, "each GPU's NIC reaches its memory, by %s",
                         facts->gpus_have_dma_buf ? "dma-buf or peermem" : "peermem");
}

void check_interface(struct check_ctx *ctx)
{
    static const char fix[] = "set NCCL_SOCKET_IFNAME to an interface that other hosts can reach";
    const struct local_settings *settings = &ctx->facts->settings;
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    muster_error why;
    if (ctx->host->interfaces(settings, found, &count, &why) != MUSTER_OK) {
        check_report(ctx, OUTCOME_FAULT, "", fix, "%s",
                     check_may_show("NCCL_SOCKET_IFNAME", settings->socket_ifname)
                         ? why.text
                         : "no interface that NCCL_SOCKET_IFNAME allows is up");
        return;
    }
    muster_error list = {""};
    char text[IP_TEXT_SIZE];
    for (int i = 0; i < count; i++)
        if (!found[i].last_resort)
            check_list_add(&list, "%s (%s)", found[i].name, ip_text(&found[i].address, text));

    /* Asking for a bridge by name takes its mark away, so look again without NCCL_SOCKET_IFNAME. */
    struct local_settings plain = *settings;
    struct ip_interface all[IP_MAX_INTERFACES];
    bool is_local = found[0].last_resort;
    *plain.socket_ifname = '\0';
    if (ctx->host->interfaces(&plain, all, &count, NULL) == MUSTER_OK)
        for (int i = 0; i < count; i++)
            is_local |= all[i].last_resort && strcmp(all[i].name, found[0].name) == 0;
    if (is_local)
        check_report(ctx, OUTCOME_WARNING, found[0].name, fix,
                     "the rendezvous would be at %s, which is loopback or a bridge for containers",
                     ip_text(&found[0].address, text));
    check_report_default(ctx, OUTCOME_OK, "the rendezvous would use %s", list.text);
}
