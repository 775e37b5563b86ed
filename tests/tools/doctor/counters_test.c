/* The doctor on the totals of error counters, and on past Xids. */
#include "tests/tools/doctor/fixture.h"

DOCTOR_SUITE(doctor_counters);

Test(doctor_counters, totals_are_shown_and_only_some_are_a_warning)
{
    struct fake_server *server = fake_hgx_h100();
    use_server(server);
    expect_only("counters", OUTCOME_UNCHECKED, "", "InfiniBand counters of mlx5_0:1 and 7 more");
    fake_sysfs_add_counters(server);
    expect_only("counters", OUTCOME_OK, "",
                "no errors in the NVLink, PCIe, InfiniBand and Ethernet");

    FAKE_LINK_FIELD(server->gpus[3].links[7], 161) = 412;
    fake_set_nic_counter(&server->ports[2], "counters/link_downed", 3);
    expect_only("counters", OUTCOME_OK, "GPU 3 (", "NVLink 7 replayed 412 times");
    expect("counters", OUTCOME_OK, "mlx5_2:1", "went down 3 times");

    FAKE_LINK_FIELD(server->gpus[3].links[7], 162) = 1;
    fake_set_nic_counter(&server->ports[2], "counters/symbol_error", 65535);
    expect_only("counters", OUTCOME_WARNING, "GPU 3 (", "NVLink 7 was retrained 1 time");
    expect("counters", OUTCOME_WARNING, "mlx5_2:1", "had 65535 or more symbol errors");
}

Test(doctor_counters, past_xids_have_their_meaning)
{
    struct fake_server *server = card_server(2, 0x26b9, false);
    use_server(server);
    expect_only("xids", OUTCOME_OK, "", "none");
    fake_raise_xid(server, 0, 31);
    fake_raise_xid(server, 1, 79);
    fake_raise_xid(server, 0, 31);
    use_server(server);
    expect_only("xids", OUTCOME_WARNING, "GPU 1 (",
                "Xid 79 (the GPU has fallen off the bus), once, 2.0 hours");
    expect("xids", OUTCOME_OK, "GPU 0 (", "2 times, last 3.0 hours");

    temp_folder_write(
        "dev/kmsg",
        "4,1,5,-;NVRM: Xid (PCI:0000:9a:00 GPU-I:05): 94, pid=7\n"
        " SUBSYSTEM=pci\n4,2,6,-;NVRM: Xid (\n4,3,7,-;audit: NVRM: Xid (PCI:0000:9a:00): 48,\n");
    expect_only("xids", OUTCOME_OK, "GPU 0000:9a:00.0", "Xid 94");
    temp_folder_write("dev/kmsg", "");
    expect_only("xids", OUTCOME_UNCHECKED, "", "cannot be read");
    server->unprivileged = true;
    use_server(server);
    expect_only("xids", OUTCOME_UNCHECKED, "", "sudo dmesg");
}
