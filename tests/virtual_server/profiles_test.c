/* The commands that launch no kernel, under each profile and fault of the virtual server. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/sizes.h"
#include "tests/support/command.h"

#define VIRTUAL "scripts/virtual-server --prebuilt \"$BUILD\" "
#define MUSTER "$BUILD/virtual/no-kernels/muster"

static void require_virtual_server(void)
{
    if (access(phrase("%s/virtual/no-kernels/muster", command_build_folder()).text, X_OK) != 0)
        cr_skip_test("needs a build with CUDA");
}

TestSuite(virtual_server, .timeout = 120, .fini = command_clean_up);

Test(virtual_server, each_profile_is_healthy_and_has_its_own_plan)
{
    static const struct {
        const char *name, *topology, *method, *links;
    } profiles[] = {
        {"hgx-a100", "8 NVIDIA A100-SXM4-80GB GPUs on NVSwitches (NV12", "two-shot/zero-copy",
         "over NVLink"},
        {"hgx-h100", "8 NVIDIA H100 80GB HBM3 GPUs on NVSwitches (NV18", "NVLS", "over NVLink"},
        {"hgx-b200", "8 NVIDIA B200 GPUs on NVSwitches (NV18", "NVLS", "over NVLink"},
        {"hgx-guest", "4 NVIDIA H100 80GB HBM3 GPUs on NVSwitches", "NVLS", "over NVLink"},
        {"hgx-pair", "4 NVIDIA H100 80GB HBM3 GPUs on NVSwitches", "NVLS", "over NVLink"},
        {"nvl72", "4 NVIDIA GB200 GPUs on NVSwitches", "NVLS", "over NVLink"},
        {"pcie", "GPUs on PCIe alone (across NUMA nodes)", "ring/Simple", "through a CPU"},
        {"geforce", "2 NVIDIA GeForce RTX 4090 GPUs", "two-shot/Simple", "no peer access"},
        {"slurm", "8 NVIDIA H100 80GB HBM3 GPUs on NVSwitches", "NVLS", "over NVLink"},
        {"slurm-cgroup", "7 of them with unknown NVLinks", "NVLS", "does not show 7 of the 8"},
    };
    require_virtual_server();
    for (size_t i = 0; i < COUNT_OF(profiles); i++) {
        command_run(0,
                    VIRTUAL "%s sh -c '" MUSTER " topo && " MUSTER " doctor && echo PLAN && " MUSTER
                            " plan all_reduce'",
                    profiles[i].name);
        const char *plan = strstr(command.out, "PLAN");
        REQUIRE(command.out[0] == '#' && strstr(command.out, "speeds here mean nothing"));
        REQUIRE(strstr(command.out, profiles[i].topology) && strstr(command.out, "Faults: 0."));
        REQUIRE(strstr(plan, phrase("Method:      %s", profiles[i].method).text));
        REQUIRE(strstr(plan, profiles[i].links));
    }
}

Test(virtual_server, the_doctor_names_each_fault_that_it_can_see)
{
    static const struct {
        const char *server, *finding;
    } faults[] = {
        {"hgx-h100 --fault missing-gpu:3", "gpus            the bus has 7 GPUs"},
        {"hgx-h100 --fault nvlink-down:3", "nvlink          GPU 3 (0000:14:00.0): 17 of 18"},
        {"hgx-h100 --fault narrow-pcie:5",
         "pcie            GPU 5 (0000:28:00.0): its link is Gen5 x4"},
        {"hgx-h100 --fault fabric-manager", "fabric-manager  GPU 0 (0000:04:00.0)"},
        {"hgx-a100 --fault fabric-manager", "fabric-manager  CUDA says"},
    };
    require_virtual_server();
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        command_run(1, VIRTUAL "%s " MUSTER " doctor", faults[i].server);
        REQUIRE(strstr(command.out, phrase("FAULT      %s", faults[i].finding).text));
    }
}

/* Where CUDA does not start, accept shows none of the doctor's other findings. */
Test(virtual_server, accept_names_a_stopped_fabric_manager)
{
    require_virtual_server();
    command_run(1, VIRTUAL "hgx-h100 --fault fabric-manager " MUSTER " accept --quick");
    REQUIRE(strstr(command.out, "FAIL after") && strstr(command.out, "Start Fabric Manager"));
}

Test(virtual_server, the_rank_chooses_the_tray)
{
    require_virtual_server();
    command_run(0, "RANK=3 WORLD_SIZE=8 " VIRTUAL "nvl72 --fault nvlink-down:6 " MUSTER
                   " doctor --json");
    REQUIRE(command.out[0] == '{' && strstr(command.out, "\"virtual0\""));
    command_run(1, "RANK=4 WORLD_SIZE=8 " VIRTUAL "nvl72 --fault nvlink-down:6 " MUSTER
                   " doctor --json");
    REQUIRE(strstr(command.out, "\"virtual1\"") && strstr(command.out, "\"GPU 2 ("));
}

Test(virtual_server, cuda_visible_devices_selects_virtual_gpus)
{
    require_virtual_server();
    command_run(0, "CUDA_VISIBLE_DEVICES=6,GPU-00000002,9,3 " VIRTUAL
                   "hgx-h100 sh -c 'echo \"real: $CUDA_VISIBLE_DEVICES.\"; " MUSTER
                   " doctor && CUDA_VISIBLE_DEVICES=5,4,3 " MUSTER " doctor'");
    REQUIRE(strstr(command.out, "real: ."));
    REQUIRE(strstr(command.out, "8 GPUs, and CUDA only 2") && strstr(command.out, "CUDA only 3"));
    command_run(1, "CUDA_VISIBLE_DEVICES= " VIRTUAL "geforce " MUSTER " doctor");
    REQUIRE(strstr(command.out, "cuInit gives error 100"));
}

Test(virtual_server, bad_usage_is_refused)
{
    require_virtual_server();
    command_refused(2, "no profile 'hgx'", VIRTUAL "hgx true");
    command_refused(2, "no fault 'nvlink'", VIRTUAL "pcie --fault nvlink true");
    command_refused(2, "from 0 to 3", VIRTUAL "pcie --fault missing-gpu:4 true");
    command_refused(2, "needs NVLink", VIRTUAL "geforce --fault nvlink-down:1 true");
    command_refused(2, "needs a second tray", VIRTUAL "hgx-pair --fault outside-clique true");
    command_refused(2, "not linked for the virtual server", VIRTUAL "geforce $BUILD/muster topo");
    command_refused(2, "only under scripts/virtual-server", MUSTER " topo");
}
