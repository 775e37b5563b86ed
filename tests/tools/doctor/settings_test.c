/* The doctor on limits, interfaces and variables. */

#include "common/sizes.h"
#include "tests/tools/doctor/fixture.h"
#include "tools/doctor/check.h"

DOCTOR_SUITE(doctor_settings);

static void use_two_gpus(void)
{
    struct fake_server *server = card_server(2, 0x26b9, true);
    fake_plug_nic(server, server->gpus[0].device->parent->parent, 0, FAKE_INFINIBAND);
    use_server(server);
}

Test(doctor_settings, rdma_needs_lockable_memory_or_the_capability)
{
    use_two_gpus();
    fixture.host.lockable_bytes = 64 * GIB;
    expect_only("memlock", OUTCOME_OK, "", "64 GiB");
    fixture.host.lockable_bytes = 8 * MIB;
    expect_only("memlock", OUTCOME_WARNING, "", "8192 KiB");
    fixture.host.lockable_bytes = 64 * KIB;
    temp_folder_write("proc/self/status", "Name:\tmuster\nCapEff:\t00000000a80425fb\n");
    expect_only("memlock", OUTCOME_FAULT, "", "--ulimit memlock=-1");
    temp_folder_write("proc/self/status", "Name:\tmuster\nCapEff:\t00000000a80465fb\n");
    temp_folder_write("proc/self/uid_map", "         0          0 4294967295\n");
    expect_only("memlock", OUTCOME_OK, "", "unlimited");
    temp_folder_write("proc/self/uid_map", "         0       1000          1\n");
    expect_only("memlock", OUTCOME_FAULT, "", "64 KiB");
}

Test(doctor_settings, a_containers_limits_are_held_against_its_gpus)
{
    use_two_gpus();
    temp_folder_write("sys/fs/cgroup/cpu.max", "max 100000\n");
    expect_only("limits", OUTCOME_OK, "", "112 cores");
    temp_folder_write("sys/fs/cgroup/cpu.max", "");
    temp_folder_write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    temp_folder_write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    expect_only("limits", OUTCOME_WARNING, "cores", "may use 0.5,");

    temp_folder_write("sys/fs/cgroup/cpu.max", "150000 100000\n");
    temp_folder_write("proc/self/cgroup", "0::/\n");
    temp_folder_write("proc/self/mountinfo", "1 1 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
    temp_folder_write("sys/fs/cgroup/memory.max", "536870912\n");
    fixture.host.shared_memory_bytes = 64 * MIB;
    fixture.host.open_files = 1024;
    expect_only("limits", OUTCOME_WARNING, "cores", "may use 1.5,");
    expect("limits", OUTCOME_WARNING, "memory", "512 MiB");
    expect("limits", OUTCOME_WARNING, "/dev/shm", "64 MiB");
    expect("limits", OUTCOME_WARNING, "open files", "1024");
}

Test(doctor_settings, the_interface_must_be_one_that_other_hosts_reach)
{
    use_two_gpus();
    expect_only("interface", OUTCOME_OK, "", "eth0 (192.0.2.7)");
    setenv("NCCL_SOCKET_IFNAME", "^eth", 1);
    expect_only("interface", OUTCOME_WARNING, "docker0", "172.17.0.1");
    setenv("NCCL_SOCKET_IFNAME", "docker0", 1);
    expect_only("interface", OUTCOME_WARNING, "docker0", "bridge");
    setenv("NCCL_SOCKET_IFNAME", "ib0", 1);
    expect_only("interface", OUTCOME_FAULT, "", "no interface matches");
}

Test(doctor_settings, values_are_judged_by_what_they_do_to_this_server)
{
    static const struct {
        const char *name, *value;
        enum doctor_outcome outcome;
        const char *words;
    } cases[] = {
        {"NCCL_P2P_DISABLE", "1", OUTCOME_WARNING, "off NVLink"},
        {"NCCL_P2P_LEVEL", "LOC", OUTCOME_WARNING, "off NVLink"},
        {"NCCL_SHM_DISABLE", "yes", OUTCOME_FAULT, "refuses to start"},
        {"NCCL_NVLS_ENABLE", "0", OUTCOME_WARNING, "a quarter"},
        {"NCCL_ALGO", "ring", OUTCOME_WARNING, "forces"},
        {"NCCL_PROTO", "LL", OUTCOME_WARNING, "halves"},
        {"NCCL_BUFFSIZE", "65536", OUTCOME_WARNING, "too small"},
        {"NCCL_MAX_NCHANNELS", "2", OUTCOME_WARNING, "too few"},
        {"NCCL_IB_DISABLE", "1", OUTCOME_WARNING, "uses TCP"},
        {"NCCL_NET", "socket", OUTCOME_WARNING, "use TCP"},
        {"NCCL_IB_TIMEOUT", "2000", OUTCOME_WARNING, "2000 waits for ever: it is an exponent"},
        {"NCCL_IB_SL", "99", OUTCOME_WARNING, "ignores it"},
        {"NCCL_TOPO_FILE", "/no/such/file.xml", OUTCOME_FAULT, "/no/such/file.xml"},
        {"MUSTER_FAULT", "corrupt:1", OUTCOME_WARNING, "injects a fault"},
        {"NCCL_SOCKET_IFNAM", "eth0", OUTCOME_WARNING, "rename it to NCCL_SOCKET_IFNAME"},
    };
    use_server(fake_hgx_h100());
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        setenv(cases[i].name, cases[i].value, 1);
    run_doctor();
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect("settings", cases[i].outcome, cases[i].name, cases[i].words);
    cr_assert_eq(count_problems("settings"), (int)COUNT_OF(cases));
}

Test(doctor_settings, usual_values_and_those_without_effect_here_pass)
{
    static const char *const usual[][2] = {
        {"NCCL_IB_TIMEOUT", "22"},  {"NCCL_DEBUG", "INFO"},     {"NCCL_P2P_DISABLE", "1"},
        {"NCCL_IB_DISABLE", "1"},   {"NCCL_NET_PLUGIN", "ofi"}, {"NCCL_PROTO", "^LL128"},
        {"NCCL_VERSION", "2.28.3"}, {"NCCL_NVLS_ENABLE", "0"},  {"NCCL_SHM_DISABLE", ""}};
    use_server(card_server(1, 0x26b9, false));
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        setenv(usual[i][0], usual[i][1], 1);
    expect_only("settings", OUTCOME_OK, "", "8 set");
}

Test(doctor_settings, misspellings_are_corrected_and_real_names_left_alone)
{
    static const char *const misspelt[][2] = {{"NCCL_DISABLE_P2P", "NCCL_P2P_DISABLE"},
                                              {"NCCL_IB_RETRY_COUNT", "NCCL_IB_RETRY_CNT"},
                                              {"nccl_debug", "NCCL_DEBUG"},
                                              {"NCCL_DEBGU", "NCCL_DEBUG"},
                                              {"NCL_IB_HCA", "NCCL_IB_HCA"},
                                              {"NCCL_BUFSIZE", "NCCL_BUFFSIZE"},
                                              {"CUDA_VISIBLE_DEVICE", "CUDA_VISIBLE_DEVICES"}};
    static const char *const real[] = {"NCCL_NVB_DISABLE", "NCCL_PXN_DISABLE", "NCCL_MIN_NRINGS",
                                       "NCCL_ENV_PLUGIN",  "NCCL_HOME",        "NCCL_NVTX_DISABLE",
                                       "NCCL_PAT_ENABLE",  "NCCL_LL_BUFFSIZE", "NCCL_IB_FIFO_TC",
                                       "RCCL_DEBUG",       "NCCL_DEBUG",       "PATH"};
    char meant[VARIABLE_NAME_SIZE];
    for (size_t i = 0; i < COUNT_OF(misspelt); i++) {
        cr_assert(misspelling_find(misspelt[i][0], meant), "%s", misspelt[i][0]);
        cr_assert_str_eq(meant, misspelt[i][1]);
    }
    for (size_t i = 0; i < COUNT_OF(real); i++)
        cr_assert_not(misspelling_find(real[i], meant), "%s is taken for %s", real[i], meant);
}
