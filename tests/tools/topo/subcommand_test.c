/* `muster topo`, as an operator runs it. */
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"
#include "tests/topology/servers.h"

TestSuite(tools_topo, .timeout = 60, .fini = command_clean_up);

Test(tools_topo, the_matrix_is_in_the_terms_of_nvidia_smi)
{
    command_run(0, "muster topo --topo %s", server_path("rtx_4"));
    REQUIRE(strstr(command.out, "4 RTX PRO 6000 GPUs on PCIe alone") == command.out);
    REQUIRE(strstr(
        command.out,
        "      GPU0  GPU1  GPU2  GPU3  NIC0  NIC1  NIC2  NIC3   CPU Affinity  NUMA Affinity\n"
        "GPU0  X     NODE  SYS   SYS   NODE  NODE  SYS   SYS    0-31          0\n"));
    REQUIRE(strstr(command.out,
                   "GPU3  SYS   SYS   NODE  X     SYS   SYS   NODE  NODE   32-63         1\n"
                   "NIC0  NODE  NODE  SYS   SYS   X     PIX   SYS   SYS\n"));
    REQUIRE(strstr(command.out,
                   "0000:90:00.0  32 GT/s x16  RTX PRO 6000, sends by NIC2 (mlx5_2, NODE)\n"));
    REQUIRE(strstr(command.out, "NIC1  0000:50:00.1  32 GT/s x16  mlx5_1:1, RoCE, 200 Gb/s\n"));

    command_run(0, "muster topo --topo %s", server_path("cube_mesh"));
    REQUIRE(
        strstr(command.out, "GPU0  X     NV1   NV1   NV2   NV2   SYS   SYS   SYS   PIX   PHB "));
    command_run(0, "muster topo --topo %s", server_path("no_nic"));
    REQUIRE(occurrences(command.out, "no usable NIC") == 4 && !command.err[0]);
}

Test(tools_topo, the_choice_of_nics_follows_the_settings_and_says_so)
{
    command_run(0, "NCCL_IB_HCA=mlx5_3 muster topo --topo %s", server_path("rtx_4"));
    REQUIRE(occurrences(command.out, "sends by NIC3") == 4 &&
            strstr(command.out, "Caveat: NCCL_IB_HCA"));
}

Test(tools_topo, json_has_the_same_and_null_for_what_is_not_known)
{
    command_run(0, "muster topo --json --topo %s >$TMPDIR/out.json", server_path("bridged_pairs"));
    saved_json("out.json");
    saved_require_keys("", "format version muster_version summary caveats gpus nics");
    saved_require("format", "'muster-topo'");
    saved_require("gpus.2",
                  "{'label': 'GPU2', 'bus': '0000:90:00.0', 'numa_node': 1, 'pcie_gigatransfers': "
                  "16.0, 'pcie_width': 16, 'paths': ['SYS', 'SYS', 'X', 'NV12', 'SYS'], 'name': "
                  "'A100 PCIe', 'hidden': false, 'nvlinks': 12, 'cores': '32-63', 'nics': [0]}");
    saved_require("nics.0",
                  "{'label': 'NIC0', 'bus': '0000:50:00.0', 'numa_node': 0, 'pcie_gigatransfers': "
                  "16.0, 'pcie_width': 16, 'paths': ['PHB', 'PHB', 'SYS', 'SYS', 'X'], 'name': "
                  "'mlx5_0', 'port': 1, 'kind': 'InfiniBand', 'megabits': 200000, 'down': false}");

    temp_folder_write("bare.xml", "<system><cpu affinity='35'><pci busid='1:0:0' class='3'/><pci "
                                  "busid='2:0:0' class='3'/></cpu></system>");
    command_run(0, "muster topo --json --topo $TMPDIR/bare.xml >$TMPDIR/out.json");
    saved_json("out.json");
    saved_require("gpus.0",
                  "{'label': 'GPU0', 'bus': '0001:00:00.0', 'numa_node': null, "
                  "'pcie_gigatransfers': null, 'pcie_width': null, 'paths': ['X', 'PHB'], 'name': "
                  "null, 'hidden': false, 'nvlinks': null, 'cores': '0,2,4-5', 'nics': []}");
    cr_assert_not_null(strstr(saved_string("caveats.0"), "does not tell the NVLinks of 2"));
}

Test(tools_topo, this_machine_gets_no_gpu_from_a_file)
{
    temp_folder_write("other.xml",
                      "<system><cpu><pci busid='abcd:00:00.0' class='3'/></cpu></system>");
    command_run(0, "NCCL_TOPO_FILE=$TMPDIR/other.xml muster topo");
    REQUIRE(strstr(command.out, "NUMA node") && strstr(command.out, "such as abcd:00:00.0"));
    REQUIRE(occurrences(command.out, "abcd:00:00.0") == 1);
}

Test(tools_topo, a_bad_file_is_bad_usage)
{
    temp_folder_write("matrix.txt", "\tGPU0\tGPU1\tCPU Affinity\nGPU0\t X \tNV18\t0-55\n");
    command_refused(2, "nvidia-smi topo -m", "muster topo --topo $TMPDIR/matrix.txt");
    command_refused(2, "absent.xml: No such file", "muster topo --json --topo absent.xml");
    command_refused(2, "Is a directory", "muster topo --topo $TMPDIR");
    command_refused(2, "NCCL_TOPO_FILE: cannot read absent.xml",
                    "NCCL_TOPO_FILE=absent.xml muster topo");
}
