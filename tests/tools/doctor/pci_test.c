/* The doctor on PCIe links, ACS and the IOMMU. */
#include <sys/stat.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/support/saved_results.h"
#include "tests/tools/doctor/fixture.h"

DOCTOR_SUITE(doctor_pci);

enum { L40S = 0x26b9, IDLE = 8 };

Test(doctor_pci, a_slow_link_is_a_fault_only_while_the_gpu_works)
{
    use_server(card_server(2, L40S, false));
    struct fake_gpu *gpu = &fixture.server->gpus[1];
    gpu->device->now = (struct fake_pci_link){1, 16};
    expect_only("pcie", OUTCOME_FAULT, "GPU 1", "Gen1 x16, where both ends can do Gen5 x16");
    gpu->performance_state = IDLE;
    expect_only("pcie", OUTCOME_UNCHECKED, "GPU 1", "idle");
    gpu->device->now.width = 8;
    expect_only("pcie", OUTCOME_WARNING, "GPU 1", "Gen1 x8");
    gpu->performance_state = 0;
    gpu->device->now.generation = 5;
    expect_only("pcie", OUTCOME_FAULT, "GPU 1", "Gen5 x8");
    gpu->device->now = (struct fake_pci_link){0};
    expect_only("pcie", OUTCOME_UNCHECKED, "GPU 1", "does not show");
}

static void limit_slot(struct fake_function *device, int generation, int width)
{
    device->now = device->parent->now = device->parent->most =
        (struct fake_pci_link){generation, width};
}

Test(doctor_pci, a_poor_slot_matters_only_beside_a_better_one)
{
    struct fake_server *server = card_server(2, L40S, false);
    limit_slot(server->gpus[0].device, 4, 8);
    use_server(server);
    expect_only("pcie", OUTCOME_WARNING, "GPU 0", "allows Gen4 x8, and another GPU's Gen5 x16");
    limit_slot(server->gpus[1].device, 4, 8);
    use_server(server);
    expect_only("pcie", OUTCOME_OK, "", ": 2");
}

Test(doctor_pci, the_links_of_switches_and_nics_count_too)
{
    struct fake_server *server = card_server(2, L40S, true);
    struct fake_function *upper = server->gpus[0].device->parent->parent;
    struct fake_function *nic = fake_plug_nic(server, upper, 0, FAKE_INFINIBAND)->device;
    upper->now.generation = 3;
    nic->now.width = 4;
    use_server(server);
    expect_only("pcie", OUTCOME_FAULT, "the switch above GPU 0 (0000:02:00.0)", "Gen3 x16");
    expect("pcie", OUTCOME_FAULT, "mlx5_0:1", "Gen5 x4");
    cr_assert_eq(count_problems("pcie"), 2);

    upper->now.generation = 5;
    limit_slot(nic, 4, 16);
    use_server(server);
    expect_only("pcie", OUTCOME_WARNING, "mlx5_0:1", "256 Gb/s, and the port runs at 400");
    server->ports[0].gbps = 200;
    use_server(server);
    expect_healthy();
}

Test(doctor_pci, a_guest_is_not_judged_by_its_emulated_bridges)
{
    struct fake_server *server = card_server(2, L40S, true);
    fake_plug_nic(server, server->gpus[0].device->parent->parent, 0, FAKE_INFINIBAND);
    server->virtual_machine = true;
    server->iommu = "DMA";
    for (int i = 0; i < server->device_count; i++) {
        if (server->devices[i].role != FAKE_ENDPOINT)
            server->devices[i].now = (struct fake_pci_link){1, 1};
        server->devices[i].acs = 0x1d;
    }
    use_server(server);
    expect_only("acs", OUTCOME_NOT_APPLICABLE, "", "virtual machine");
    expect("pcie", OUTCOME_UNCHECKED, "mlx5_0:1", "real link");
    server->gpus[0].device->now.width = 8;
    expect_only("pcie", OUTCOME_FAULT, "GPU 0", "the GPU can do Gen5 x16");
    server->gpus[1].device->now.width = 8;
    expect_only("pcie", OUTCOME_WARNING, "GPU 0", "the host's slot");
}

Test(doctor_pci, acs_counts_on_switch_ports_between_peers)
{
    struct fake_server *server = card_server(2, L40S, true);
    struct fake_function *port = server->gpus[1].device->parent;
    fake_plug_device(server, port->parent, 0, 0x010802)->parent->acs = 0x1d;
    port->parent->parent->acs = 0x1d;
    port->acs = 0x01;
    use_server(server);
    expect_only("acs", OUTCOME_OK, "", "2 switch ports");
    port->acs = 0x5d;
    use_server(server);
    expect_only("acs", OUTCOME_WARNING, port->bus, "unless they use ATS");
    port->acs = 0x1d;
    use_server(server);
    expect_only("acs", OUTCOME_FAULT, port->bus, "ACSCtl is 001d");
    cr_assert_eq(count_problems("acs"), 1);
    server->unprivileged = true;
    use_server(server);
    expect_only("acs", OUTCOME_UNCHECKED, "", "sudo lspci -vvv");
}

Test(doctor_pci, gpus_on_nvswitches_without_nics_mind_neither_acs_nor_the_iommu)
{
    struct fake_server *server = fake_hgx_h100();
    server->iommu = "DMA-FQ";
    for (int i = 0; i < server->port_count; i++)
        server->ports[i].device->absent = true;
    for (int i = 0; i < server->device_count; i++)
        server->devices[i].acs = 0x1d;
    use_server(server);
    expect_only("acs", OUTCOME_NOT_APPLICABLE, "", "");
    expect("iommu", OUTCOME_NOT_APPLICABLE, "", "");
}

Test(doctor_pci, the_iommu_may_be_on_but_should_not_translate)
{
    struct fake_server *server = card_server(2, L40S, false);
    server->iommu = "identity";
    use_server(server);
    expect_only("iommu", OUTCOME_OK, "", "pass-through");
    server->iommu = "DMA-FQ";
    use_server(server);
    expect_only("iommu", OUTCOME_WARNING, "", "0000:02:00.0, 0000:04:00.0");
    server->iommu = "";
    use_server(server);
    expect_only("iommu", OUTCOME_UNCHECKED, "", "/proc/cmdline");
}

Test(doctor_pci, the_real_tree_is_checked_whatever_nccl_topo_file_says)
{
    struct fake_server *server = card_server(2, L40S, true);
    server->gpus[1].device->parent->acs = 0x1d;
    use_server(server);
    temp_folder_write("flat.xml", "<system><cpu><pci busid='0000:04:00.0'/></cpu></system>");
    cr_assert_str_eq(server->gpus[0].device->bus, "0000:04:00.0");
    setenv("NCCL_TOPO_FILE", saved_path("flat.xml"), 1);
    expect_only("acs", OUTCOME_FAULT, server->gpus[1].device->parent->bus, "ACSCtl is 001d");
}

Test(doctor_pci, a_port_that_hangs_in_sysfs_is_named_and_the_gpus_are_still_checked)
{
    struct fake_server *server = card_server(2, L40S, false);
    fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND);
    use_server(server);
    const char *state = saved_path("sys/class/infiniband/mlx5_0/ports/1/state");
    cr_assert(unlink(state) == 0 && mkfifo(state, 0600) == 0);
    fixture.host.timeout_ns = NS_PER_S;
    run_doctor();
    expect("pcie", OUTCOME_FAULT, "", "no answer for 1 s while reading the state of mlx5_0:1");
    expect("gpus", OUTCOME_OK, "", "2 on the bus, and 2 visible");
}
