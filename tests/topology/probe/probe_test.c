/* Finding out about fake machines, through their sysfs trees and NVML tables. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/fake_server.h"
#include "tests/support/saved_results.h"
#include "tests/topology/servers.h"
#include "topology/binding.h"
#include "topology/probe/sysfs.h"
#include "topology/sources.h"

static struct topology *found;

static void clean_up(void)
{
    free(found);
    temp_folder_remove();
}

TestSuite(topology_probe, .timeout = 60, .fini = clean_up);

/* In the tree that is there already. */
static void probe_existing_tree(const struct fake_server *server, struct probe_options options)
{
    muster_error error = {""};
    options.root = temp_folder_path();
    options.nvml = fake_nvml(server);
    free(found);
    cr_assert_eq(topology_probe(&found, &options, &error), MUSTER_OK, "%s", error.text);
}

static void probe_server(const struct fake_server *server)
{
    fake_sysfs(server);
    probe_existing_tree(server, (struct probe_options){0});
}

static const struct pci_device *device_of(const struct fake_function *function)
{
    const int index = topology_find_device(found, function->bus);
    cr_assert_neq(index, TOPOLOGY_NONE, "%s", function->bus);
    return &found->devices[index];
}

static struct topology_path between(const struct fake_function *a, const struct fake_function *b)
{
    return topology_path(found, (int)(device_of(a) - found->devices),
                         (int)(device_of(b) - found->devices));
}

/* GPUs on root ports of one node, without NVLinks. */
static struct fake_server *cards(enum fake_cpu cpu, int nodes, int count)
{
    struct fake_server *server = fake_server(cpu, nodes);
    while (count--)
        fake_plug_gpu(server, NULL, 0, "NVIDIA H100", 90);
    return server;
}

static struct fake_server *switched(int count)
{
    struct fake_server *server = cards(FAKE_INTEL, 2, count);
    for (int i = 0; i < count; i++)
        fake_add_nvlinks(&server->gpus[i], 18, FAKE_SWITCH);
    return server;
}

Test(topology_probe, an_hgx_server_is_the_same_from_sysfs_and_from_its_dump)
{
    struct fake_server *server = fake_hgx_h100();
    server->ports[2].state = "1: DOWN";
    probe_server(server);
    const char *sentence = "8 NVIDIA H100 80GB HBM3 GPUs on NVSwitches (NV18, 450 GB/s each way), "
                           "with 2 Intel NUMA nodes, 7 InfiniBand ports at 400 Gb/s, 1 InfiniBand "
                           "port down and 1 Ethernet port at 25 Gb/s.";
    cr_assert_str_eq(topology_describe(found).text, sentence);
    cr_assert(!found->caveat_count && found->nodes[1].cores.words[0] == 0xf0);
    cr_assert_arr_neq(found->gpus[0].uuid, found->gpus[1].uuid, 16);
    cr_assert_eq(between(server->gpus[5].device, server->ports[5].device).distance, PCI_PIX);
    cr_assert_eq(topology_write(found, saved_path("dump.xml"), NULL), MUSTER_OK);

    free(found);
    cr_assert_eq(topology_read(&found, saved_path("dump.xml"), NULL), MUSTER_OK);
    cr_assert_str_eq(topology_describe(found).text, sentence);
    cr_assert(server_gpu_path(found, 1, 2).across_bridges);
}

/* As on Grace, where the memory of each GPU is such a node. */
Test(topology_probe, a_node_without_cores_counts_only_with_a_device_and_gets_the_nearest_cores)
{
    struct fake_server *server = cards(FAKE_GRACE, 2, 3);
    server->gpus[1].device->node = 10;
    server->gpus[2].device->node = 250;
    fake_sysfs(server);
    temp_folder_write("sys/devices/system/node/node2/distance", "80 120 10 255 255\n");
    temp_folder_write("sys/devices/system/node/node10/distance", "120 80 11 10 255\n");
    temp_folder_write("sys/devices/system/node/node250/distance", "80 80 255 255 10\n");
    probe_existing_tree(server, (struct probe_options){0});
    cr_assert_eq(found->node_count, 4);
    cr_assert_eq(binding_for(found, 0, NULL).cores.words[0], 0x0f);
    const struct binding near_one = binding_for(found, 1, &(struct core_set){{0x3c}});
    cr_assert(near_one.node == 10 && near_one.cores.words[0] == 0x30);
    const struct binding near_all = binding_for(found, 2, NULL);
    cr_assert(near_all.node == 250 && !near_all.has_cores && !near_all.cores_forbidden);
}

Test(topology_probe, a_kernel_without_numa_has_one_node_and_no_binding)
{
    struct fake_server *server = cards(FAKE_INTEL, 1, 1);
    server->gpus[0].device->node = -1;
    fake_sysfs(server);
    char moved[256];
    snprintf(moved, sizeof moved, "%s", saved_path("moved"));
    cr_assert_eq(rename(saved_path("sys/devices/system/node"), moved), 0);
    probe_existing_tree(server, (struct probe_options){0});
    cr_assert(found->node_count == 1 && found->nodes[0].id == 0 && !found->caveat_count);
    cr_assert_eq(found->nodes[0].cores.words[0], 0x0f);
    cr_assert_not(binding_for(found, 0, NULL).has_node);
}

Test(topology_probe, distance_follows_the_pci_tree)
{
    struct fake_server *server = fake_server(FAKE_AMD, 2);
    struct fake_function *above = fake_plug_switch(server, NULL, 0);
    const struct fake_function *gpu = fake_plug_gpu(server, above, 0, "GPU", 90)->device;
    fake_plug_nic(server, above, 0, FAKE_ROCE);
    fake_plug_nic(server, fake_plug_switch(server, above, 0), 0, FAKE_ROCE);
    server->same_host_bridge = true;
    fake_plug_nic(server, NULL, 0, FAKE_ROCE);
    server->same_host_bridge = false;
    fake_plug_nic(server, NULL, 0, FAKE_ROCE);
    fake_plug_nic(server, NULL, 1, FAKE_ROCE);
    probe_server(server);
    cr_assert(found->cpu == CPU_AMD && found->port_count == 5 && found->ports[0].kind == PORT_ROCE);
    const enum pci_distance wanted[] = {PCI_PIX, PCI_PXB, PCI_PHB, PCI_PHB, PCI_SYS};
    for (int i = 0; i < 5; i++) {
        const struct topology_path path = between(gpu, server->ports[i].device);
        cr_assert(path.distance == wanted[i] && path.across_bridges == (i == 3), "%d", i);
    }
}

Test(topology_probe, a_link_is_the_best_of_both_ends_however_idle_the_gpu_is)
{
    struct fake_server *server = cards(FAKE_INTEL, 1, 4);
    server->gpus[0].device->now = (struct fake_pci_link){1, 16};
    server->gpus[1].device->parent->most = (struct fake_pci_link){4, 8};
    server->gpus[2].device->parent->most = (struct fake_pci_link){1, 1}; /* a hypervisor's */
    server->gpus[3].device->most = (struct fake_pci_link){0, 255};
    probe_server(server);
    const float wanted[] = {63, 15.75F, 63, 0};
    for (int i = 0; i < 4; i++)
        cr_assert_float_eq(pci_link_gbps(device_of(server->gpus[i].device)->link), wanted[i], 0.1,
                           "%d", i);
}

Test(topology_probe, devices_without_a_node_belong_to_the_only_one_or_to_none)
{
    for (int nodes = 1; nodes <= 2; nodes++) {
        struct fake_server *server = cards(FAKE_INTEL, nodes, 2);
        for (int i = 0; i < server->device_count; i++)
            server->devices[i].node = -1;
        probe_server(server);
        cr_assert_eq(found->nodes[device_of(server->gpus[0].device)->node].id,
                     nodes == 1 ? 0 : TOPOLOGY_NONE);
        cr_assert_eq(server_gpu_path(found, 0, 1).distance, PCI_PHB);
        cr_assert_not(binding_for(found, 0, NULL).has_node);
    }
}

Test(topology_probe, a_domain_may_have_more_than_four_digits)
{
    struct fake_server *server = cards(FAKE_INTEL, 1, 2);
    struct fake_function *wide[] = {server->gpus[0].device, server->gpus[0].device->parent};
    for (int i = 0; i < 2; i++) {
        memmove(wide[i]->bus + 1, wide[i]->bus, strlen(wide[i]->bus) + 1);
        wide[i]->bus[0] = '1';
    }
    server->init_result = NVML_DRIVER_NOT_LOADED;
    probe_server(server);
    cr_assert(found->gpu_count == 2 && server_gpu_path(found, 0, 1).across_bridges);
    cr_assert_eq(topology_find_gpu(found, "00010000:02:00.0"), 1);
}

Test(topology_probe, a_virtio_device_belongs_to_the_function_above_it)
{
    char bus[BUS_ID_SIZE];
    temp_folder_write("devices/pci0000:00/0000:00:03.0/virtio1/vendor", "");
    sysfs_pci_function(saved_path("devices/pci0000:00/0000:00:03.0/virtio1"), bus);
    cr_assert_str_eq(bus, "0000:00:03.0");
    sysfs_pci_function(temp_folder_path(), bus);
    cr_assert_str_empty(bus);
}

Test(topology_probe, only_links_that_work_count_with_an_old_driver_too)
{
    struct fake_server *server = switched(3);
    server->gpus[1].links[7].state = NVML_LINK_DOWN;
    server->gpus[2].mig = true;
    fake_sysfs(server);
    for (int old = 0; old < 2; old++) {
        server->old_nvml = old;
        server->gpus[0].links[0].state = old ? NVML_LINK_UP : NVML_LINK_ASLEEP;
        probe_existing_tree(server, (struct probe_options){0});
        cr_assert(found->gpus[0].switch_links == 18 && server_gpu_path(found, 0, 1).nvlinks == 17);
        cr_assert(!server_gpu_path(found, 0, 2).nvlinks && server_warns(found, "MIG"));
    }
}

Test(topology_probe, one_gpu_speaks_for_the_others_only_behind_nvswitches)
{
    struct fake_server *server = switched(3);
    server->gpus[2].links[0].state = NVML_LINK_DOWN;
    server->gpus[1].hidden = true;
    fake_sysfs(server);
    probe_existing_tree(server, (struct probe_options){.only_gpu = server->gpus[0].device->bus});
    cr_assert(server_gpu_path(found, 1, 2).nvlinks == 18);

    server = cards(FAKE_INTEL, 2, 4);
    for (int i = 0; i < 4; i++)
        fake_add_nvlinks(&server->gpus[i], 12, i ^ 1);
    fake_sysfs(server);
    probe_existing_tree(server, (struct probe_options){.only_gpu = server->gpus[0].device->bus});
    cr_assert(server_gpu_path(found, 2, 3).nvlinks == 12 && !server_gpu_path(found, 1, 2).nvlinks);
}

Test(topology_probe, gpus_that_only_one_source_has_are_kept_and_named)
{
    struct fake_server *server = cards(FAKE_INTEL, 2, 4);
    fake_add_nvlinks(&server->gpus[0], 12, 1);
    server->gpus[1].hidden = true;
    server->gpus[2].failure = NVML_GPU_IS_LOST;
    server->gpus[3].device->absent = true;
    fake_sysfs(server);
    server->gpus[3].device->absent = false; /* from sysfs only */
    probe_existing_tree(server, (struct probe_options){0});
    cr_assert(found->gpu_count == 4 && found->gpus[1].hidden && !found->gpus[1].links_known);
    cr_assert_eq(server_gpu_path(found, 1, 0).nvlinks, 12);
    cr_assert(server_warns(found, "does not show 2 of the 4") &&
              server_warns(found, "sysfs lacks"));

    server->init_result = NVML_DRIVER_NOT_LOADED;
    probe_existing_tree(server, (struct probe_options){0});
    cr_assert(found->gpu_count == 3 && !found->gpus[0].links_known &&
              found->gpus[0].capability == 90);
    cr_assert(server_warns(found, "NVML does not start"));
}

Test(topology_probe, a_grace_tray_is_in_a_fabric_once_it_has_joined)
{
    struct fake_server *server = switched(2);
    const struct fake_function *nic = fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND)->device;
    for (int i = 0; i < 2; i++) {
        server->gpus[i].fabric = (struct nvml_fabric){
            {0xc1}, NVML_OK, 7, i ? NVML_FABRIC_IN_PROGRESS : NVML_FABRIC_COMPLETED};
        server->gpus[i].c2c_count = 5;
        server->gpus[i].c2c_mbps = 44712;
    }
    probe_server(server);
    cr_assert(found->gpus[0].fabric.cluster[0] == 0xc1 && found->gpus[0].fabric.clique == 7);
    cr_assert(!found->gpus[1].fabric.cluster[0] && server_warns(found, "have not joined"));
    cr_assert_float_eq(found->gpus[0].c2c_gbps, 223.56, 0.01);
    cr_assert_eq(topology_nic_distance(found, server->gpus[0].device->bus, nic->bus), PCI_PXB);
}

/* ---- A virtual machine, with GPUs at 02 and 04 and NICs at 06 and 08, and its file */

#define GPU_WITH(bus, links)                                         \
    "<pci busid='0000:" bus ":00.0'><gpu><nvlink count='" links "' " \
    "tclass='0x068000'/></gpu></pci>"
#define VIRTUAL_FILE                                                                             \
    "<system version='1'><cpu numaid='1' affinity='c0'>"                                         \
    "<pci busid='ffff:ff:01.0' class='0x060400' link_speed='16 GT/s' link_width='16'>" GPU_WITH( \
        "02", "18") "<pci busid='0000:08:00.0'/></pci>"                                          \
                    "<pci busid='ffff:ff:02.0' class='0x060400'>" GPU_WITH(                      \
                        "77", "18") "</pci></cpu></system>"

static struct fake_server *virtual_machine(void)
{
    struct fake_server *server = switched(2);
    fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND);
    fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND);
    fake_sysfs(server);
    temp_folder_write("file.xml", VIRTUAL_FILE);
    return server;
}

Test(topology_probe, a_file_places_devices_and_invents_none)
{
    const struct fake_server *server = virtual_machine();
    probe_existing_tree(server, (struct probe_options){.overlay = saved_path("file.xml")});
    cr_assert(found->gpu_count == 2 && found->port_count == 2);
    cr_assert_eq(topology_find_device(found, "ffff:ff:02.0"), TOPOLOGY_NONE);
    cr_assert_eq(between(server->gpus[0].device, server->ports[1].device).distance, PCI_PIX);
    cr_assert_eq(between(server->gpus[1].device, server->ports[0].device).distance, PCI_PHB);
    cr_assert_float_eq(server_gpu_path(found, 0, 1).pci_gbps, 31.5, 0.1);
    cr_assert(binding_for(found, 0, NULL).cores.words[0] == 0xc0 && found->ports[1].node == 1);
    cr_assert(server_warns(found, "2 of the devices") &&
              server_warns(found, "such as 0000:77:00.0"));
    cr_assert_not(server_warns(found, "NVLinks"));
}

Test(topology_probe, a_file_cannot_mend_a_link_that_is_down)
{
    struct fake_server *server = virtual_machine();
    server->gpus[0].links[3].state = NVML_LINK_DOWN;
    probe_existing_tree(server, (struct probe_options){.overlay = saved_path("file.xml")});
    cr_assert(found->gpus[0].switch_links == 17 && server_warns(found, "other NVLinks than"));
    server->init_result = NVML_DRIVER_NOT_LOADED;
    probe_existing_tree(server, (struct probe_options){.overlay = saved_path("file.xml")});
    cr_assert(found->gpus[0].switch_links == 18 && server_warns(found, "could not confirm"));
}

Test(topology_probe, the_daemons_file_counts_unless_another_is_named)
{
    const struct fake_server *server = virtual_machine();
    temp_folder_write("var/run/nvidia-topologyd/virtualTopology.xml", VIRTUAL_FILE);
    probe_existing_tree(server, (struct probe_options){.overlay = ""});
    cr_assert(server_gpu_path(found, 0, 1).distance == PCI_SYS &&
              server_warns(found, "virtualTop"));
    temp_folder_write("file.xml", "<system><cpu/></system>");
    probe_existing_tree(server, (struct probe_options){.overlay = saved_path("file.xml")});
    cr_assert_eq(server_gpu_path(found, 0, 1).distance, PCI_PHB);
}

Test(topology_probe, a_file_with_a_switch_where_a_gpu_is_gets_refused)
{
    const struct fake_server *server = virtual_machine();
    temp_folder_write(
        "file.xml",
        "<system><cpu><pci busid='0000:02:00.0'><pci busid='0000:04:00.0'/></pci></cpu></system>");
    const struct probe_options options = {
        .root = temp_folder_path(), .nvml = fake_nvml(server), .overlay = saved_path("file.xml")};
    muster_error error;
    cr_assert_eq(topology_probe(&found, &options, &error), MUSTER_INVALID);
    cr_assert(!found && strstr(error.text, "has a switch at 0000:02:00.0"), "%s", error.text);
}
