/* What a job across hosts would get: its MTU, GPUDirect, and its rendezvous interface. */
#include <string.h>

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
