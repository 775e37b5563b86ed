/* The questions about a topology, asked of each kind of server. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "tests/topology/servers.h"
#include "topology/gpu_model.h"
#include "topology/sources.h"

static struct topology *server;

static void clean_up(void)
{
    free(server);
    server = NULL;
}

static struct topology *load(const char *name)
{
    clean_up();
    return server = server_load(name);
}

TestSuite(topology_servers, .timeout = 30, .fini = clean_up);

Test(topology_servers, each_is_described_in_a_sentence)
{
    static const char *const sentences[] = {
        "8 A100 GPUs on NVSwitches (NV12, 300 GB/s each way), with 2 AMD NUMA nodes and 8 "
        "InfiniBand ports at 200 Gb/s.",
        "8 H100 GPUs on NVSwitches (NV18, 450 GB/s each way), with 2 Intel NUMA nodes, 8 "
        "InfiniBand ports at 400 Gb/s and 4 RoCE ports at 200 Gb/s.",
        "and 1 InfiniBand port at 400 Gb/s.",
        "8 B200 GPUs on NVSwitches (NV18, 900 GB/s each way)",
        "8 B300 GPUs on NVSwitches (NV18, 900 GB/s each way), with 2 Intel NUMA nodes and 16 RoCE",
        "4 GB200 GPUs on NVSwitches (NV18, 900 GB/s each way) in an NVLink domain of 18 hosts, "
        "with 2 Grace NUMA nodes",
        "4 H100 GPUs in a full NVLink mesh (NV6, 150 GB/s each way)",
        "8 V100 GPUs in a partial NVLink mesh (NV1 to NV2)",
        "4 A100 PCIe GPUs bridged in pairs (NV12, 300 GB/s each way)",
        "8 L40S GPUs on PCIe alone (across NUMA nodes)",
        "2 RTX PRO 6000 GPUs on PCIe alone (across NUMA nodes), with 2 AMD NUMA nodes and 1 "
        "Ethernet port at 25 Gb/s.",
        "4 RTX PRO 6000 GPUs on PCIe alone",
        "4 L40S GPUs on PCIe alone (below one switch), with 1 Intel NUMA node and no NIC."};
    for (size_t i = 0; server_names[i]; i++) {
        cr_assert_lt(i, COUNT_OF(sentences));
        const muster_error sentence = topology_describe(load(server_names[i]));
        cr_assert_not_null(strstr(sentence.text, sentences[i]), "%s", sentence.text);
        cr_assert_eq(server->caveat_count, 0, "%s", server->caveats[0]);
    }
}

Test(topology_servers, a_sentence_does_not_hide_a_gpu_with_fewer_links)
{
    load("h100")->gpus[3].switch_links = 17;
    cr_assert_not_null(strstr(topology_describe(server).text, "(NV17 to NV18)"));
    server->gpus[3].switch_links = 0;
    cr_assert_not_null(strstr(topology_describe(server).text, "only partly on NVSwitches"));
    server->ports[0].down = true;
    cr_assert_not_null(strstr(topology_describe(server).text, "1 InfiniBand port down"));
}

Test(topology_servers, paths_between_gpus)
{
    static const struct {
        const char *server;
        int gpu, peer;
        struct topology_path path;
    } cases[] = {
        {"a100", 0, 1, {PCI_PIX, false, 31.5F, 12, true, .nvlink_gbps = 300}},
        {"a100", 0, 2, {PCI_PHB, false, 31.5F, 12, true, .nvlink_gbps = 300}},
        {"h100", 3, 4, {PCI_SYS, false, 63, 18, true, .nvlink_gbps = 450}},
        {"h100", 5, 5, {PCI_LOC, false, 0, 0, false, .nvlink_gbps = 0}},
        {"b300", 0, 1, {PCI_PHB, false, 63, 18, true, .nvlink_gbps = 900}},
        {"gb200", 0, 1, {PCI_PHB, false, 223.6F, 18, true, .nvlink_gbps = 900}},
        {"mesh4", 0, 3, {PCI_SYS, false, 63, 6, false, .nvlink_gbps = 150}},
        {"cube_mesh", 0, 4, {PCI_SYS, false, 15.8F, 2, false, .nvlink_gbps = 50}},
        {"cube_mesh", 0, 5, {PCI_SYS, false, 15.8F, 0, false, .nvlink_gbps = 0}},
        {"bridged_pairs", 2, 3, {PCI_PHB, false, 31.5F, 12, false, .nvlink_gbps = 300}},
        {"bridged_pairs", 1, 2, {PCI_SYS, false, 31.5F, 0, false, .nvlink_gbps = 0}},
        {"pcie_switches", 1, 2, {PCI_SYS, false, 31.5F, 0, false, .nvlink_gbps = 0}},
        {"pcie_switches", 1, 4, {PCI_PHB, false, 31.5F, 0, false, .nvlink_gbps = 0}},
        {"rtx_4", 0, 1, {PCI_PHB, true, 63, 0, false, .nvlink_gbps = 0}},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const int ends[] = {cases[i / 2].gpu, cases[i / 2].peer};
        const struct topology_path *wanted = &cases[i / 2].path;
        const struct topology_path path =
            server_gpu_path(load(cases[i / 2].server), ends[i % 2], ends[!(i % 2)]);
        cr_assert(path.distance == wanted->distance &&
                      path.across_bridges == wanted->across_bridges &&
                      path.nvlinks == wanted->nvlinks && path.switched == wanted->switched,
                  "case %zu", i / 2);
        cr_assert_float_eq(path.pci_gbps, wanted->pci_gbps, 0.1, "case %zu", i / 2);
        cr_assert_float_eq(path.nvlink_gbps, wanted->nvlink_gbps, 0.1, "case %zu", i / 2);
    }
}

Test(topology_servers, a_path_is_as_good_as_its_worse_end)
{
    load("mesh4")->gpus[2].peer_links[0] = 5;
    cr_assert_eq(server_gpu_path(server, 0, 2).nvlinks, 5);
    load("gb200")->gpus[1].fabric.clique++;
    cr_assert_eq(server_gpu_path(server, 0, 1).nvlinks, 0, "another partition of the fabric");

    const int above = load("a100")->devices[server->gpus[0].device].parent;
    server->devices[above].link.width = 4;
    cr_assert_float_eq(server_gpu_path(server, 0, 2).pci_gbps, 7.9, 0.1);
    cr_assert_float_eq(server_gpu_path(server, 0, 1).pci_gbps, 31.5, 0.1);
}

Test(topology_servers, bus_ids_are_found_however_they_are_spelled)
{
    load("h100");
    cr_assert_eq(topology_find_gpu(server, "0000:2a:00.0"), 1);
    cr_assert_eq(topology_find_gpu(server, "00000000:2A:00.0"), 1);
    cr_assert_eq(topology_find_gpu(server, "0000:2A:00"), 1);
    const char *const others[] = {NULL,          "", "0000:2a:00.1", "0000:2a:00.00", "2a:00.0",
                                  "0000:2b:00.0"};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        cr_assert_eq(topology_find_gpu(server, others[i]), TOPOLOGY_NONE, "%zu", i);
}

Test(topology_servers, only_grace_carries_gpudirect_through_the_cpu)
{
    cr_assert_eq(topology_nic_distance(load("gb200"), "0008:01:00", "0002:03:00.0"), PCI_PXB);
    cr_assert_eq(topology_nic_distance(server, "0008:01:00", "0010:03:00.0"), PCI_SYS);
    cr_assert_eq(topology_nic_distance(load("rtx_4"), "0000:10:00", "0000:50:00.1"), PCI_PHB);
    cr_assert_eq(topology_nic_distance(server, NULL, "0000:50:00.1"), PCI_SYS);
    cr_assert_eq(topology_nic_distance(server, "0000:10:00", ""), PCI_SYS);
    cr_assert_eq(topology_nic_distance(NULL, "0000:10:00", "0000:50:00.1"), PCI_SYS);
}

static struct topology *load_without_links(const char *name)
{
    load(name);
    for (int i = 0; i < server->gpu_count; i++)
        server->gpus[i] = (struct gpu){.device = server->gpus[i].device};
    return server;
}

Test(topology_servers, the_table_of_models_gives_the_links_of_the_servers)
{
    const char *const names[] = {"a100", "h100", "b200", "b300", "gb200", "mesh4", "rtx_4"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const struct topology_path real = server_gpu_path(load(names[i]), 0, 3);
        cr_assert_eq(topology_assume_gpu_model(load_without_links(names[i]), NULL, NULL),
                     MUSTER_OK);
        const struct topology_path assumed = server_gpu_path(server, 0, 3);
        cr_assert(assumed.nvlinks == real.nvlinks && assumed.switched == real.switched &&
                      assumed.nvlink_gbps == real.nvlink_gbps,
                  "%s", names[i]);
        cr_assert(server_warns(server, "are taken to be") && server->caveat_count == 1);
    }
}

Test(topology_servers, an_assumption_never_replaces_what_is_known)
{
    cr_assert_eq(topology_assume_gpu_model(load("a100"), "b200", NULL), MUSTER_OK);
    cr_assert(server_gpu_path(server, 0, 1).nvlink_gbps == 300 && !server->caveat_count);
    cr_assert_eq(topology_assume_gpu_model(load_without_links("a100"), "b200", NULL), MUSTER_OK);
    cr_assert(server_gpu_path(server, 0, 1).nvlink_gbps == 900);
    cr_assert_eq(topology_assume_gpu_model(load_without_links("a100"), "h100-pcie", NULL),
                 MUSTER_OK);
    cr_assert(server->gpus[0].links_known && !server_gpu_path(server, 0, 1).nvlinks);
}

Test(topology_servers, what_cannot_be_assumed_is_refused)
{
    muster_error error;
    cr_assert_eq(topology_assume_gpu_model(load_without_links("cube_mesh"), "H1000", &error),
                 MUSTER_INVALID);
    cr_assert(strstr(error.text, "'H1000'") && strstr(error.text, "RTX PRO 6000"), "%s",
              error.text);
    cr_assert_eq(topology_assume_gpu_model(server, "V100", &error), MUSTER_INVALID);
    cr_assert_not_null(strstr(error.text, "partial mesh"));
    cr_assert_eq(topology_assume_gpu_model(server, NULL, &error), MUSTER_OK);
    cr_assert_not(server->gpus[0].links_known);
    cr_assert_null(gpu_model_of(0));
}
