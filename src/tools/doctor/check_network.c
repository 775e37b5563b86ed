/* What a job across hosts would get: its packets, GPUDirect, and where its ranks meet. */
#include <string.h>

#include "tools/doctor/facts.h"

/* A port for management may well keep Ethernet's default. */
void check_mtu(struct visit *visit)
{
    enum { BEST_MTU = 4096 };
    const struct chart *chart = visit->chart;
    int rails = 0;
    for (int i = 0; i < chart->port_count; i++) {
        const struct port_chart *port = &chart->ports[i];
        rails += port->is_rail;
        if (port->is_rail && port->mtu < BEST_MTU)
            visit_report(
                visit, OUTCOME_WARNING, port->name,
                port->infiniband ? "raise the MTU in the subnet manager and the switches"
                                 : "set the MTU of its interface and the switches to 4200 or more",
                "its RDMA packets hold %d bytes, where %d give the full rate", port->mtu, BEST_MTU);
    }
    if (rails)
        visit_conclude(visit, OUTCOME_OK, "%d on the ports that a job would send by: %d", BEST_MTU,
                       rails);
    visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "no port is in use");
}

void check_gpudirect(struct visit *visit)
{
    const struct chart *chart = visit->chart;
    if (!chart_usable_ports(chart) || chart->gpus_refuse_rdma) {
        visit_conclude(visit, OUTCOME_NOT_APPLICABLE, "%s",
                       chart->gpus_refuse_rdma ? "these GPUs have no GPUDirect RDMA"
                                               : "no port is in use");
        return;
    }
    if (chart->cuda_result != CUDA_OK) {
        visit_conclude(visit, OUTCOME_UNCHECKED, "CUDA cannot be asked about dma-buf");
        return;
    }
    for (int i = 0; i < chart->gpu_count; i++) {
        const struct gpu_chart *gpu = &chart->gpus[i];
        const bool allowed = (int)gpu->distance <= chart->settings.gdr_level;
        if (gpu->failure == NVML_OK && gpu->port == UNKNOWN)
            visit_report(visit, OUTCOME_WARNING, gpu->subject,
                         "name the ports to use in NCCL_IB_HCA",
                         "a job would give it no port that leads to other hosts");
        else if (gpu->failure == NVML_OK && *gpu->no_direct.text)
            visit_report(
                visit, allowed ? OUTCOME_FAULT : OUTCOME_WARNING, gpu->subject,
                allowed ? "`sudo modprobe nvidia-peermem`; or, for dma-buf, use NVIDIA's open "
                          "kernel modules and Linux 5.12 or later"
                : chart->virtual_machine
                    ? "set NCCL_TOPO_FILE to the provider's file, or NCCL_NET_GDR_LEVEL"
                    : "give it a working NIC on its own PCIe switch, or set NCCL_NET_GDR_LEVEL",
                "its traffic would pass through host memory: %s", gpu->no_direct.text);
    }
    visit_conclude(visit, OUTCOME_OK, "each GPU's NIC reaches its memory, by %s",
                   chart->gpus_have_dma_buf ? "dma-buf or peermem" : "peermem");
}

void check_interface(struct visit *visit)
{
    static const char fix[] = "set NCCL_SOCKET_IFNAME to an interface that other hosts can reach";
    const struct local_settings *settings = &visit->chart->settings;
    struct ip_interface found[IP_MAX_INTERFACES];
    int count = 0;
    muster_error why;
    if (visit->patient->interfaces(settings, found, &count, &why) != MUSTER_OK) {
        visit_report(visit, OUTCOME_FAULT, "", fix, "%s",
                     chart_may_show("NCCL_SOCKET_IFNAME", settings->socket_ifname)
                         ? why.text
                         : "no interface that NCCL_SOCKET_IFNAME allows is up");
        return;
    }
    muster_error list = {""};
    char text[IP_TEXT_SIZE];
    for (int i = 0; i < count; i++)
        if (!found[i].last_resort)
            list_add(&list, "%s (%s)", found[i].name, ip_text(&found[i].address, text));

    /* Asking for a bridge by name takes its mark away, so look again without the wish. */
    struct local_settings plain = *settings;
    struct ip_interface all[IP_MAX_INTERFACES];
    bool is_local = found[0].last_resort;
    *plain.socket_ifname = '\0';
    if (visit->patient->interfaces(&plain, all, &count, NULL) == MUSTER_OK)
        for (int i = 0; i < count; i++)
            is_local |= all[i].last_resort && strcmp(all[i].name, found[0].name) == 0;
    if (is_local)
        visit_report(visit, OUTCOME_WARNING, found[0].name, fix,
                     "ranks would meet at %s, which is loopback or a bridge for containers",
                     ip_text(&found[0].address, text));
    visit_conclude(visit, OUTCOME_OK, "ranks would meet by %s", list.text);
}
