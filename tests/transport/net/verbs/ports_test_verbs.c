/* Which ports and GIDs the verbs provider takes, and what it says of the others. */
#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/transport/bootstrap/job_fixture.h"
#include "tests/transport/net/verbs/pair_fixture_verbs.h"

TestSuite(verbs_ports, .timeout = 60, .fini = temp_folder_remove);

static struct verbs_end end;

static void require_ports(const char *filter, const char *expected, bool degraded)
{
    char names[512] = "";
    REQUIRE_OK(&end, end_open(&end, filter));
    for (int i = 0; i < end.provider->nic_count; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", i ? " " : "",
                 end.provider->nics[i].name);
    cr_assert_str_eq(names, expected, "'%s' gives %s", filter, names);
    cr_assert_eq(end.provider->degraded, degraded, "'%s'", filter);
    end_close(&end);
    cr_assert_eq(fake.live, 0);
}

static void require_none(const char *filter, muster_status status, const char *words)
{
    cr_assert_eq(end_open(&end, filter), status, "%s", end.error.text);
    REQUIRE_TEXT(end.error.text, words);
    end_close(&end);
    cr_assert_eq(fake.live, 0);
}

static void require_gid(const char *words)
{
    REQUIRE_OK(&end, end_open(&end, ""));
    REQUIRE_TEXT(end_log(&end), words);
    end_close(&end);
}

Test(verbs_ports, the_card_that_manages_blackwells_switches_is_passed_over)
{
    char link[256];
    snprintf(link, sizeof link, "%.200s/device", fake_add_infiniband("mlx5_0")->device.ibdev_path);
    temp_folder_write("class/infiniband/mlx5_0/ports/1/link_layer", "InfiniBand\n");
    temp_folder_write("class/infiniband/mlx5_0/ports/1/rate", "100 Gb/sec (2X HDR)\n");
    for (char file[] = "devices/0000:05:00.0/class"; file[19] < '4'; file[19]++)
        temp_folder_write(file, "0x020700\n");
    cr_assert_eq(symlink("../../../devices/0000:05:00.0", link), 0);
    require_none("", MUSTER_UNSUPPORTED, "leads to this server's NVSwitches");
    temp_folder_write("devices/0000:05:00.3/physfn", "");
    require_ports("", "mlx5_0:1", false);
    temp_folder_write("class/infiniband/rdmap1s0/device/vendor", "0x1d0f\n");
    require_none("mlx5", MUSTER_DEVICE, "leads to this server's NVSwitches");
}

Test(verbs_ports, a_port_is_described_from_the_library_and_sysfs)
{
    char link[256];
    const struct fake_device *device = fake_add_infiniband("mlx5_0");
    fake_add_roce("mlx5_1", "::ffff:127.0.0.1");
    fake_add_roce("mlx5_2", "::ffff:192.0.2.77");
    temp_folder_write("devices/pci0000:00/0000:00:01.0/0000:0c:00.1/numa_node", "0\n");
    snprintf(link, sizeof link, "%.200s/device", device->device.ibdev_path);
    cr_assert_eq(symlink("../../../devices/pci0000:00/0000:00:01.0/0000:0c:00.1", link), 0);

    REQUIRE_OK(&end, end_open(&end, ""));
    const struct nic *nics = end.provider->nics;
    cr_assert_str_eq(nics[0].bus, "0000:0c:00.1");
    cr_assert(nics[0].infiniband && nics[0].mbps == 400000 && nics[0].address.prefix == 64);
    cr_assert(!nics[1].infiniband && !nics[1].bus[0] && nics[1].address.version == 4);
    cr_assert_eq(nics[1].address.prefix, 8, "the subnet is that of the interface");
    cr_assert_eq(nics[2].address.prefix, 32, "no interface has this address");
    REQUIRE_TEXT(end_log(&end), "using mlx5_0:1: InfiniBand, LID 1, GID 0 (fe80::1/64), MTU 4096");
    end_close(&end);
}

Test(verbs_ports, the_list_of_devices_has_nccls_meaning)
{
    fake_add_infiniband("mlx5_10");
    fake_add_infiniband("mlx5_2");
    fake_add_infiniband("mlx5_1");
    struct fake_device *dual = fake_add_infiniband("hfi1_0");
    dual->attributes.phys_port_cnt = 2;
    dual->ports[1] = dual->ports[0];
    require_ports("", "hfi1_0:1 hfi1_0:2 mlx5_1:1 mlx5_2:1 mlx5_10:1", false);
    require_ports("mlx5_1", "mlx5_1:1 mlx5_10:1", false);
    require_ports("=mlx5_1:1,hfi1_0:2", "hfi1_0:2 mlx5_1:1", false);
    require_ports("^mlx5,hfi1_0:1", "hfi1_0:2", false);
    require_ports("^=mlx5_1,hfi1_0,absent", "mlx5_2:1 mlx5_10:1", false);
}

Test(verbs_ports, a_named_port_that_cannot_be_used_degrades_the_run)
{
    fake_add_infiniband("mlx5_0");
    fake_add_infiniband("mlx5_1")->ports[0].attributes.state = IBV_PORT_DOWN;
    fake_add_infiniband("mlx5_10");
    require_ports("", "mlx5_0:1 mlx5_10:1", false);
    require_ports("mlx5", "mlx5_0:1 mlx5_10:1", false);
    require_ports("mlx5_0,mlx5_1", "mlx5_0:1 mlx5_10:1", true);
    require_ports("mlx5_0,mlx5_7", "mlx5_0:1", true);
    require_ports("mlx5_0:1,mlx5_0:2", "mlx5_0:1", true);
    require_none("mlx4", MUSTER_DEVICE, "mlx5_0, mlx5_1, mlx5_10: left out by NCCL_IB_HCA");
    require_none("^mlx5", MUSTER_UNSUPPORTED, "left out by NCCL_IB_HCA");
}

Test(verbs_ports, each_device_that_is_passed_over_has_its_reason)
{
    require_none("", MUSTER_UNSUPPORTED, "there is no RDMA device");
    fake_fail("get_device_list", 0, 1, ENOSYS);
    require_none("", MUSTER_UNSUPPORTED, "there is no RDMA device");
    fake_add_infiniband("rdmap16s27")->attributes.vendor_id = 0x1d0f;
    require_none("", MUSTER_UNSUPPORTED,
                 "EFA has no RC queue pairs (measure it with --engine nccl)");

    fake_add_infiniband("a")->ports[0].attributes.state = IBV_PORT_DOWN;
    fake_add_infiniband("b")->ports[0].attributes.state = IBV_PORT_DOWN;
    fake_add_infiniband("c")->ports[0].attributes.state = IBV_PORT_INIT;
    fake_add_infiniband("d")->device.transport_type = IBV_TRANSPORT_IWARP;
    fake_add_infiniband("e")->ports[0].attributes.max_msg_sz = 4096;
    temp_folder_write("class/infiniband/f/node_type", "1: CA\n");
    require_none("", MUSTER_DEVICE,
                 "a:1, b:1: port down; c:1: port not active (is a subnet manager running?); "
                 "d:1: neither InfiniBand nor RoCE; e:1: messages are limited to 4096 bytes");
    REQUIRE_TEXT(end.error.text, "; f: hidden from libibverbs");

    fake_add_infiniband("g");
    fake_fail("create_qp", 0, 3, EOPNOTSUPP);
    require_none("g", MUSTER_DEVICE, "g:1: no RC queue pairs");
}

Test(verbs_ports, ports_beyond_the_limit_are_passed_over)
{
    for (int i = 0; i < FAKE_DEVICES; i++) {
        char name[32];
        snprintf(name, sizeof name, "mlx5_%d", i);
        fake_add_infiniband(name);
    }
    REQUIRE_OK(&end, end_open(&end, ""));
    cr_assert_eq(end.provider->nic_count, MAX_NICS);
    REQUIRE_TEXT(end_log(&end), "passing over mlx5_32: too many ports");
    end_close(&end);
}

Test(verbs_ports, the_gid_is_of_version_2_and_routable_and_by_preference_ipv4)
{
    struct fake_device *device = fake_add_roce("bnxt_re0", NULL);
    fake_set_gid(device, 2, "::ffff:169.254.3.4", IBV_GID_TYPE_ROCE_V2);
    fake_set_gid(device, 3, "::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V1);
    require_none("", MUSTER_DEVICE, "bnxt_re0:1: no routable RoCE v2 GID");
    fake_set_gid(device, 5, "2001:db8::1", IBV_GID_TYPE_ROCE_V2);
    require_gid("GID 5 (2001:db8::1/");
    fake_set_gid(device, 7, "::ffff:192.0.2.1", IBV_GID_TYPE_ROCE_V2);
    require_gid("GID 7 (192.0.2.1/");
}

Test(verbs_ports, the_gid_has_the_family_and_lies_in_the_range_that_are_asked_for)
{
    struct fake_device *device = fake_add_roce("mlx5_0", "::ffff:192.0.2.1");
    setenv("NCCL_IB_ADDR_FAMILY", "AF_INET6", 1);
    require_none("", MUSTER_DEVICE, "no routable RoCE v2 GID that NCCL_IB_ADDR_FAMILY allows");
    fake_set_gid(device, 4, "2001:db8:1::1", IBV_GID_TYPE_ROCE_V2);
    fake_set_gid(device, 5, "2001:db8:2::1", IBV_GID_TYPE_ROCE_V2);
    fake_set_gid(device, 6, "::ffff:192.0.2.129", IBV_GID_TYPE_ROCE_V2);
    require_gid("GID 4 (");
    setenv("NCCL_IB_ADDR_RANGE", "2001:db8:2::/48", 1);
    require_gid("GID 5 (");
    setenv("NCCL_IB_ADDR_RANGE", "192.0.2.128/25", 1);
    require_gid("GID 4 (");
    cr_assert(end.settings.ignored, "the range is of another family");
    unsetenv("NCCL_IB_ADDR_FAMILY");
    require_gid("GID 6 (");
    setenv("NCCL_IB_ADDR_RANGE", "198.51.100.0/24", 1);
    require_none("", MUSTER_DEVICE, "no routable RoCE v2 GID that NCCL_IB_ADDR_RANGE allows");
    setenv("NCCL_IB_GID_INDEX", "3", 1);
    require_gid("GID 3 (");
}

Test(verbs_ports, a_gid_index_applies_to_roce_only_and_must_exist)
{
    fake_add_roce("mlx5_0", "::ffff:192.0.2.1");
    fake_add_infiniband("mlx5_1");
    setenv("NCCL_IB_GID_INDEX", "1", 1);
    require_gid("mlx5_0:1: RoCE, GID 1 (fe80::1/");
    require_gid("mlx5_1:1: InfiniBand, LID 2, GID 0");
    setenv("NCCL_IB_GID_INDEX", "6", 1);
    require_none("mlx5_0", MUSTER_DEVICE, "no GID at index 6, which NCCL_IB_GID_INDEX names");
}

Test(verbs_ports, a_low_limit_on_locked_memory_is_explained)
{
    const struct rlimit limit = {32768, 32768};
    char words[128];
    cr_assert_eq(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    fake_add_infiniband("mlx5_0");
    fake_add_infiniband("mlx5_1");
    REQUIRE_OK(&end, end_open(&end, ""));
    fake_fail("reg_mr", 3, 1, ENOMEM);
    cr_assert_eq(end_reg_mr(&end), MUSTER_NO_MEMORY);
    snprintf(words, sizeof words, "at least %d bytes, and its limit is 32768. Set `ulimit -l",
             2 * 2 * FIXTURE_REGION_BYTES);
    REQUIRE_TEXT(end.error.text, words);
    REQUIRE_TEXT(end.error.text, "mlx5_1:1 cannot register memory");
    cr_assert_null(fake.mrs[fake.last_lkey], "the first NIC's registration is undone");
    end_close(&end);
}

static muster_status connect_to_itself(struct test_conn *conn)
{
    *conn = (struct test_conn){0};
    muster_status status = end_open(&end, "");
    end.regions[REGION_DATA] =
        (struct net_region){fake.gpu, fake.gpu_bytes, true, .dma_buf = FAKE_DMA_BUF};
    if (status == MUSTER_OK)
        status = end_reg_mr(&end);
    if (status == MUSTER_OK)
        status = test_conn_open(conn, &end, 0);
    return status == MUSTER_OK
               ? net_provider_verbs.conn_connect(conn->net_conn, &conn->info, &end.error)
               : status;
}

Test(verbs_ports, whichever_call_fails_it_is_named_and_nothing_is_left_behind)
{
    fake_add_roce("mlx5_0", "::ffff:192.0.2.1")->has_dma_buf = true;
    fake_add_gpu(FIXTURE_REGION_BYTES);
    const int descriptors = count_open_descriptors();
    muster_status status = MUSTER_DEVICE;
    int calls_before_failure = 0;
    for (; status != MUSTER_OK; calls_before_failure++) {
        struct test_conn conn;
        fake_fail("", calls_before_failure, 1000, EIO);
        status = connect_to_itself(&conn);
        cr_assert(status == MUSTER_OK || strstr(end.error.text, strerror(EIO)) ||
                      strstr(end.error.text, "no routable"),
                  "call %d: %s", calls_before_failure, end.error.text);
        if (conn.net_conn)
            net_provider_verbs.conn_close(conn.net_conn);
        end_close(&end);
        cr_assert(fake.live == 0 && count_open_descriptors() == descriptors, "call %d",
                  calls_before_failure);
    }
    cr_assert_gt(calls_before_failure, 20);
}

Test(verbs_ports, a_library_that_is_absent_or_too_old_is_no_crash)
{
    struct verbs_library library;
    cr_assert_eq(verbs_library_load(&library, "libabsent.so.1", &end.error), MUSTER_UNSUPPORTED);
    REQUIRE_TEXT(end.error.text, "libabsent.so.1 cannot be loaded");
    cr_assert_eq(verbs_library_load(&library, "libm.so.6", &end.error), MUSTER_UNSUPPORTED);
    REQUIRE_TEXT(end.error.text, "libm.so.6 lacks ibv_");
}
