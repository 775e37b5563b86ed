/* `muster plan`, and the command line that all subcommands share, as an operator runs them. */
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/saved_results.h"
#include "tests/support/temp_folder.h"
#include "tests/topology/servers.h"

TestSuite(tools_plan, .timeout = 60, .fini = command_clean_up);

Test(tools_plan, the_text_has_the_method_the_shapes_the_bytes_and_a_marked_prediction)
{
    command_run(0, "muster plan all_reduce --topo %s --hosts 4 --size 1G", server_path("h100"));
    REQUIRE(strstr(command.out, "all_reduce of 1 GiB in registered buffers, 4 x 8 GPUs\n8 H100 "));
    REQUIRE(strstr(command.out, "Method:      NVLSTree/zero-copy, 32 channels\n"));
    REQUIRE(strstr(command.out, "Ring:        ranks 0 1 2 3 4 5 6 7, and so on"));
    REQUIRE(strstr(command.out, "NICs:        GPU0=mlx5_0 GPU1=mlx5_3 "));
    REQUIRE(strstr(command.out, "Tree 0:      host>parent 0>top 1>2 2>0 3>2\n"));
    REQUIRE(strstr(command.out, "Bytes:       1.125 GiB over a GPU's NVLinks\n"
                                "             192 MiB over a GPU's NIC\n"));
    REQUIRE(strstr(command.out, "Bottleneck:  a GPU's NIC\nPrediction:  "));
    REQUIRE(strstr(command.out, "not measured") && !command.err[0]);

    command_run(0, "muster plan all_reduce --topo=%s --hosts=4 --nic_rate 100 -g4 --plain",
                server_path("h100"));
    REQUIRE(strstr(command.out, "plain buffers, 4 x 4 GPUs"));
    REQUIRE(strstr(command.out, "Bottleneck:  a GPU's NIC\n"));
}

Test(tools_plan, what_a_file_leaves_out_is_said_and_can_be_given)
{
    temp_folder_write("a.xml", "<system version='1'><cpu numaid='0'>"
                               "<pci busid='0001:00:00.0' class='0x030200'/>"
                               "<pci busid='0002:00:00.0' class='0x030200'/></cpu></system>");
    command_run(0, "muster plan reduce --topo %s/a.xml", temp_folder_path());
    REQUIRE(strstr(command.out, "taken to have no NVLinks; --gpu-model"));
    command_run(0, "muster plan reduce --topo %s/a.xml --gpu-model b200", temp_folder_path());
    REQUIRE(strstr(command.out, "Bottleneck:  a GPU's NVLinks") &&
            !strstr(command.out, "--gpu-model"));
}

Test(tools_plan, a_named_server_needs_no_file_and_has_its_published_figure)
{
    command_run(0, "muster plan all_reduce --server hgx-h100");
    REQUIRE(strstr(command.out, "1 x 8 GPUs\n8 H100 GPUs on NVSwitches (NV18"));
    REQUIRE(strstr(command.out, "not measured)\nReference:   busbw 480 GB/s with NCCL, from "));
    command_run(0, "muster plan all_reduce --server gb200-nvl72");
    REQUIRE(strstr(command.out, "18 x 4 GPUs") && strstr(command.out, "busbw 835 GB/s with NCCL"));
    REQUIRE(!strstr(command.out, "network"));
    command_run(0, "muster plan all_reduce --server pcie-l40s --hosts 2");
    REQUIRE(strstr(command.out, "GPU0=mlx5_0 GPU1=mlx5_0 GPU2=mlx5_1") &&
            !strstr(command.out, "Reference"));
    command_refused(2, "hgx-b300, gb200-nvl72", "muster plan all_reduce --server dgx");
}

#define ONE_GPU_AND(devices)                                                                   \
    "<system version='1'><cpu numaid='0'><pci busid='0000:03:00.0' class='0x030200'/>" devices \
    "</cpu></system>"

Test(tools_plan, container_bridges_are_used_only_on_request)
{
    temp_folder_write("a.xml",
                      ONE_GPU_AND("<pci busid='0000:20:00.0' class='0x020000'><nic>"
                                  "<net name='eno1' speed='1000' port='0'/></nic></pci><nic>"
                                  "<net name='br-0123456789ab' speed='10000' port='0'/>"
                                  "<net name='veth0a1b2c3' speed='10000' port='0'/></nic>"));
    command_run(0, "muster plan all_reduce --hosts 2 --topo %s/a.xml", temp_folder_path());
    REQUIRE(strstr(command.out, "GPU0=eno1\n"));
    command_run(0, "muster topo --topo %s/a.xml", temp_folder_path());
    REQUIRE(strstr(command.out, "(eno1, PHB)\n"));
    command_run(0, "NCCL_SOCKET_IFNAME=br,eno muster plan all_reduce --hosts 2 --topo %s/a.xml",
                temp_folder_path());
    REQUIRE(strstr(command.out, "GPU0=br-0123456789ab\n"));
}

Test(tools_plan, a_guess_about_the_network_is_marked_and_a_refusal_has_its_cause)
{
    static const struct {
        const char *ids, *settings;
        int status;
        const char *words;
    } cases[] = {
        {"", "", 0, "unknown maker are taken to use RoCE"},
        {"vendor='0x14e4'", "", 0, "are taken to have only TCP"},
        {"vendor='0x15b3'", "NCCL_IB_DISABLE=1", 0,
         "IP interfaces for TCP\nLinks across the network use TCP, because NCCL_IB_DISABLE"},
        {"vendor='0x1d0f' device='0xefa1'", "", 2, "Muster cannot use EFA"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[256];
        snprintf(text, sizeof text, ONE_GPU_AND("<pci busid='0000:04:00.0' class='0x020000' %s/>"),
                 cases[i].ids);
        temp_folder_write("a.xml", text);
        command_run(cases[i].status,
                    "%s muster plan reduce --hosts 2 --nic-rate 100 --topo %s/a.xml",
                    cases[i].settings, temp_folder_path());
        REQUIRE(strstr(cases[i].status ? command.err : command.out, cases[i].words));
    }
    command_refused(2, "NCCL_IB_HCA allows no",
                    "NCCL_IB_HCA=bnxt muster plan reduce --hosts 2 --server hgx-h100");
}

Test(tools_plan, json_has_the_keys_of_version_1)
{
    command_run(0, "muster plan all_gather --json --topo %s >$TMPDIR/out.json",
                server_path("pcie_switches"));
    saved_json("out.json");
    saved_require_keys("", "format version muster_version collective size registered hosts gpus "
                           "server method channels ring trees rails nics bytes bottleneck "
                           "prediction notes reference");
    saved_require_keys("prediction", "time_us alg_bw bus_bw");
    saved_require("format", "'muster-plan'");
    saved_require("version", "1");
    saved_require("reference", "null");
    saved_require("ring", "[0, 1, 4, 5, 2, 3, 6, 7]");
    saved_require("bytes", "{'nvlink': 0, 'pcie': 7516192768, 'host_memory': 7516192768, "
                           "'nic': 0, 'host_nics': 0}");
    saved_require("bottleneck", "'host_memory'");
}

Test(tools_plan, bad_input_is_refused_in_one_line)
{
    static const char *const cases[][3] = {
        {"h100", "", "the COLLECTIVE is missing"},
        {"h100", "allreduce_perf", "all_reduce"},
        {"h100", "reduce reduce", "neither an option nor its value"},
        {"h100", "reduce --fast", "there is no option --fast"},
        {"h100", "reduce --hosts", "--hosts needs a value"},
        {"h100", "reduce --plain=1", "--plain takes no value"},
        {"h100", "reduce --hosts 16385", "--hosts"},
        {"h100", "reduce --size 0", "--size"},
        {"h100", "reduce -g 9", "has 8 GPUs, not 9"},
        {"h100", "reduce --gpu-model Z80", "Z80"},
        {"h100", "reduce --hosts 32 --nvlink-hosts 32", "at most 128 GPUs"},
        {"rtx_4", "reduce --hosts 2 --nvlink-hosts 2", "cannot share NVSwitches"},
        {"h100", "reduce --server hgx-h100", "leave out --topo"},
        {"no_nic", "reduce --hosts 2", "no usable NIC"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        command_refused(2, cases[i][2], "muster plan --topo %s %s", server_path(cases[i][0]),
                        cases[i][1]);
    command_refused(2, "NCCL_ALGO", "NCCL_ALGO=best muster plan reduce --topo %s",
                    server_path("h100"));
    command_refused(2, "there is no command 'plot'", "muster plot");
    command_refused(3, "cannot write", "muster plan reduce --topo %s >/dev/full",
                    server_path("h100"));
}

Test(tools_plan, every_command_is_listed_and_has_help)
{
    static const char *const names[] = {"topo", "plan", "doctor", "tune"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        command_run(0, "muster --help");
        REQUIRE(strstr(command.out, names[i]));
        command_run(0, "muster %s --help", names[i]);
        REQUIRE(strstr(command.out, "--json") && strstr(command.out, "Exit status"));
    }
}
