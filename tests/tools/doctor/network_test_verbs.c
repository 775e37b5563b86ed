/* The doctor on RDMA ports, over the fake libibverbs. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/support/temp_folder.h"
#include "tests/tools/doctor/fixture.h"
#include "tests/transport/net/verbs/fake_verbs.h"

DOCTOR_SUITE(doctor_network);

/* Four GPUs, each with a NIC on a switch of their own. */
static struct fake_server *server_with_rails(enum fake_nic_kind kind)
{
    struct fake_server *server = fake_server(FAKE_INTEL, 1);
    for (int i = 0; i < 4; i++) {
        struct fake_function *above = fake_plug_switch(server, NULL, 0);
        fake_plug_gpu(server, above, 0, "NVIDIA L40S", 89)->device->product = 0x26b9;
        fake_plug_nic(server, above, 0, kind);
    }
    return server;
}

Test(doctor_network, a_blackwell_server_with_spare_ports_is_healthy)
{
    struct fake_server *server = fake_hgx_h100();
    for (int i = 0; i < server->device_count; i++)
        server->devices[i].absent = server->devices[i].class == FAKE_CLASS_NVSWITCH;
    for (int i = 0; i < 8; i++)
        server->gpus[i].device->product = 0x2901;
    for (int i = 0; i < 2; i++) {
        struct fake_nic *storage = fake_plug_nic(server, NULL, i, FAKE_ROCE);
        storage->gbps = 100;
        storage->mtu = 1500;
        fake_pull_cable(fake_add_function(server, storage));
    }
    struct fake_nic *manager = fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND);
    manager->gbps = 100;
    manager->device->now = (struct fake_pci_link){3, 2};
    for (int i = 0; i < 3; i++)
        manager = fake_add_function(server, manager);
    use_server(server);
    fake_sysfs_add_counters(server);
    expect_only(
        "ports", OUTCOME_OK, "",
        "10 usable, with 3400 Gb/s in all; down, and taken to be unused: mlx5_9:1, mlx5_11:1");
    expect("gids", OUTCOME_OK, "", "mlx5_8:1 uses 3 (192.0.2.19)");
    expect("mtu", OUTCOME_OK, "", ": 8");
    expect("gpudirect", OUTCOME_OK, "", "dma-buf");
    cr_assert_eq(fixture.findings.totals[OUTCOME_UNCHECKED], 0);
}

Test(doctor_network, a_rail_that_is_down_is_a_fault_unless_it_is_left_out)
{
    struct fake_server *server = server_with_rails(FAKE_INFINIBAND);
    fake_pull_cable(&server->ports[2]);
    use_server(server);
    run_doctor();
    expect("ports", OUTCOME_FAULT, "mlx5_2:1", "down (DOWN, Polling), while 3 of 4");
    expect("gpudirect", OUTCOME_WARNING, "GPU 2", "at distance PHB");
    setenv("NCCL_IB_HCA", "^mlx5_2", 1);
    run_doctor();
    expect("ports", OUTCOME_OK, "", "3 usable");
    setenv("NCCL_IB_HCA", "mlx5_1,mlx5_2", 1);
    run_doctor();
    expect("ports", OUTCOME_FAULT, "NCCL_IB_HCA", "names mlx5_2");
    setenv("NCCL_IB_HCA", "mlx4", 1);
    expect_only("ports", OUTCOME_FAULT, "NCCL_IB_HCA", "leaves no usable port");
}

Test(doctor_network, a_rail_that_has_left_the_bus_is_missed)
{
    struct fake_server *server = server_with_rails(FAKE_INFINIBAND);
    server->ports[1].device->absent = true;
    use_server(server);
    run_doctor();
    expect("ports", OUTCOME_WARNING, "", "3 ports for 4 GPUs");
}

Test(doctor_network, a_card_without_its_driver_is_a_fault)
{
    struct fake_server *server = card_server(1, 0x26b9, false);
    const struct fake_function *infiniband =
        fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND)->device;
    struct fake_function *ethernet = fake_plug_nic(server, NULL, 0, FAKE_ETHERNET)->device;
    ethernet->driver = NULL;
    server->port_count = 0;
    use_server(server);
    expect_only("ports", OUTCOME_FAULT, infiniband->bus, "has no RDMA device");
    expect("ports", OUTCOME_FAULT, ethernet->bus, "has no driver");
    temp_folder_write(".dockerenv", "");
    expect_only("ports", OUTCOME_FAULT, ethernet->bus, "has no driver");
    expect("ports", OUTCOME_UNCHECKED, infiniband->bus, "another container");
}

Test(doctor_network, ports_without_cables_are_a_warning_or_spares)
{
    struct fake_server *server = server_with_rails(FAKE_INFINIBAND);
    fake_pull_cable(fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND));
    use_server(server);
    expect_only("ports", OUTCOME_OK, "", "unused: mlx5_4:1");
    temp_folder_write("sys/class/infiniband/mlx5_4/ports/1/counters/link_downed", "1\n");
    expect_only("ports", OUTCOME_WARNING, "mlx5_4:1", "has had a link before");
    for (int i = 0; i < 4; i++)
        fake_pull_cable(&server->ports[i]);
    use_server(server);
    expect_only("ports", OUTCOME_WARNING, "", "would use TCP");
    expect("memlock", OUTCOME_NOT_APPLICABLE, "", "");
}

Test(doctor_network, a_link_without_a_subnet_manager_is_named_as_such)
{
    struct fake_server *server = server_with_rails(FAKE_INFINIBAND);
    for (int i = 0; i < 4; i++)
        server->ports[i].state = "2: INIT";
    use_server(server);
    expect_only("ports", OUTCOME_FAULT, "mlx5_3:1", "subnet manager");
}

Test(doctor_network, a_rail_is_as_fast_as_similar_ports)
{
    use_server(server_with_rails(FAKE_INFINIBAND));
    temp_folder_write("sys/class/infiniband/mlx5_1/ports/1/rate", "200 Gb/sec (2X NDR)\n");
    run_doctor();
    expect("ports", OUTCOME_FAULT, "mlx5_1:1",
           "200 Gb/sec (2X NDR), and 3 such ports at up to 400");

    struct fake_server *server = fake_server(FAKE_INTEL, 1);
    fake_plug_gpu(server, NULL, 0, "NVIDIA GeForce RTX 4090", 89)->device->product = 0x2684;
    fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND);
    use_server(server);
    expect_only("gpudirect", OUTCOME_NOT_APPLICABLE, "", "no GPUDirect");
    temp_folder_write("sys/class/infiniband/mlx5_0/ports/1/rate", "10 Gb/sec (4X SDR)\n");
    expect_only("ports", OUTCOME_WARNING, "mlx5_0:1", "trains badly");
}

static struct ibv_context *never_open(struct ibv_device *device)
{
    (void)device;
    pause();
    return NULL;
}

Test(doctor_network, an_active_port_that_a_job_cannot_use_gets_the_jobs_reason)
{
    use_server(server_with_rails(FAKE_INFINIBAND));
    fake_fail("open_device", 0, 1, EACCES);
    run_doctor();
    expect("ports", OUTCOME_FAULT, "mlx5_0:1", "cannot open it in /dev/infiniband: Permission");
    fake_fail("", 0, 0, 0);

    fake.device_count = 3;
    run_doctor();
    expect("ports", OUTCOME_FAULT, "mlx5_3:1", "hidden from libibverbs");
    temp_folder_write(".dockerenv", "");
    run_doctor();
    expect("ports", OUTCOME_UNCHECKED, "mlx5_3:1", "hidden from this container");

    fake.device_count = 4;
    for (int i = 0; i < 4; i++)
        fake.devices[i].attributes.vendor_id = 0x1d0f;
    expect_only("ports", OUTCOME_UNCHECKED, "mlx5_0:1", "--engine nccl");

    struct verbs_library library = *fixture.host.verbs;
    library.open_device = never_open;
    fixture.host.verbs = &library;
    fixture.host.timeout_ns = NS_PER_S;
    expect_only("ports", OUTCOME_FAULT, "", "while opening mlx5_0:1");
    expect("gids", OUTCOME_UNCHECKED, "", "");
}

Test(doctor_network, roce_needs_a_routable_gid_and_a_large_mtu)
{
    use_server(server_with_rails(FAKE_ROCE));
    expect_only("gids", OUTCOME_OK, "", "mlx5_3:1 uses 3 (192.0.2.13)");
    setenv("NCCL_IB_GID_INDEX", "1", 1);
    expect_only("gids", OUTCOME_WARNING, "mlx5_0:1", "GID 1 (fe80::1) is link-local");
    setenv("NCCL_IB_GID_INDEX", "2", 1);
    expect_only("gids", OUTCOME_WARNING, "mlx5_0:1", "RoCE v1");
    setenv("NCCL_IB_GID_INDEX", "5", 1);
    expect_only("gids", OUTCOME_FAULT, "mlx5_0:1", "no GID at index 5");
    unsetenv("NCCL_IB_GID_INDEX");

    fake.devices[1].ports[0].attributes.active_mtu = IBV_MTU_1024;
    expect_only("mtu", OUTCOME_WARNING, "mlx5_1:1", "1024 bytes");
    memset(&fake.devices[1].ports[0].gids[3], 0, sizeof(struct ibv_gid_entry));
    run_doctor();
    expect("gids", OUTCOME_FAULT, "mlx5_1:1", "no routable RoCE v2 GID");
}

static uint8_t rail_prefix;

static muster_status rail_interfaces(const struct local_settings *settings,
                                     struct ip_interface *found, int *count, muster_error *error)
{
    (void)settings, (void)error;
    for (*count = 0; *count < 4; ++*count)
        found[*count] = (struct ip_interface){
            "rail", .address = {4, rail_prefix, {192, 0, 2, (uint8_t)(10 + *count)}}};
    return MUSTER_OK;
}

Test(doctor_network, a_flat_roce_subnet_needs_a_larger_neighbour_table)
{
    static const char file[] = "proc/sys/net/ipv4/neigh/default/gc_thresh3";
    use_server(server_with_rails(FAKE_ROCE));
    fixture.host.interfaces = rail_interfaces;
    rail_prefix = 22;
    expect_only("neighbours", OUTCOME_UNCHECKED, "", "may need 4080 entries");
    temp_folder_write(file, "1024\n");
    expect_only("neighbours", OUTCOME_WARNING, "", "more than 65 hosts");
    expect("neighbours", OUTCOME_WARNING, "", "net.ipv4.neigh.default.gc_thresh3=8192");
    rail_prefix = 32;
    expect_only("neighbours", OUTCOME_OK, "", "at most 0 entries");
    rail_prefix = 22;
    temp_folder_write(file, "8192\n");
    expect_only("neighbours", OUTCOME_OK, "", "at most 4080 entries");

    use_server(server_with_rails(FAKE_INFINIBAND));
    expect_only("neighbours", OUTCOME_NOT_APPLICABLE, "", "only RoCE");
}

Test(doctor_network, only_fe80_is_link_local)
{
    use_server(server_with_rails(FAKE_ROCE));
    for (int device = 0; device < 4; device++)
        fake.devices[device].ports[0].gids[1].gid.raw[1] = 0xc0;
    setenv("NCCL_IB_GID_INDEX", "1", 1);
    expect_only("gids", OUTCOME_OK, "", "mlx5_0:1 uses 1 (fec0::1)");
}

Test(doctor_network, gpudirect_needs_peermem_or_dma_buf)
{
    struct fake_server *server = server_with_rails(FAKE_INFINIBAND);
    server->closed_driver = true;
    use_server(server);
    expect_only("gpudirect", OUTCOME_OK, "", "by peermem");
    server->peermem = false;
    use_server(server);
    expect_only("gpudirect", OUTCOME_FAULT, "GPU 3", "the GPU's driver has no dma-buf");
    server->closed_driver = false;
    expect_only("gpudirect", OUTCOME_OK, "", "dma-buf");
    fake.devices[1].has_dma_buf = false;
    expect_only("gpudirect", OUTCOME_FAULT, "GPU 1", "mlx5_1:1 has no dma-buf");
    cr_assert_eq(count_problems("gpudirect"), 1);
}

Test(doctor_network, a_grace_cpu_carries_gpudirect_and_others_do_on_request)
{
    struct fake_server *server = rack_tray();
    for (int i = 0; i < 4; i++)
        fake_plug_nic(server, NULL, i / 2, FAKE_INFINIBAND);
    use_server(server);
    temp_folder_write("dev/nvidia-caps-imex-channels/channel0", "");
    expect_only("gpudirect", OUTCOME_OK, "", "");

    server = card_server(2, 0x26b9, false);
    fake_plug_nic(server, NULL, 0, FAKE_INFINIBAND);
    server->virtual_machine = true;
    use_server(server);
    expect_only("gpudirect", OUTCOME_WARNING, "GPU 1", "NCCL_TOPO_FILE");
    setenv("NCCL_NET_GDR_LEVEL", "PHB", 1);
    expect_healthy();
}

Test(doctor_network, a_guest_names_an_efa_port_that_is_down_or_narrower_than_similar_ports)
{
    struct fake_server *server = fake_server_named("h100_efa");
    server->ports[3].device->now.width = 4;
    fake_pull_cable(&server->ports[5]);
    use_server(server);
    run_doctor();
    expect("pcie", OUTCOME_FAULT, server->ports[3].name, "another such NIC has");
    expect("ports", OUTCOME_FAULT, server->ports[5].name, "it is down");
}
