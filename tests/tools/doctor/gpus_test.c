/* The doctor on drivers, GPUs, NVLinks and the fabric. */
#include <signal.h>
#include <unistd.h>

#include "common/clock.h"
#include "tests/tools/doctor/fixture.h"

DOCTOR_SUITE(doctor_gpus);

enum { L40S = 0x26b9, H100_NVL = 0x2321, H100 = 0x2330, H800 = 0x2324, A100 = 0x20b2 };

static struct fake_server *use_cards(int gpus)
{
    use_server(card_server(gpus, L40S, false));
    return fixture.server;
}

Test(doctor_gpus, a_healthy_h100_server_passes_every_check)
{
    use_server(fake_hgx_h100());
    expect_healthy();
    expect("driver", OUTCOME_OK, "", "580.65.06");
    expect("cuda", OUTCOME_OK, "", "CUDA 13.0");
    expect("gpus", OUTCOME_OK, "", "8 on the bus, and 8 visible");
    expect("nvlink", OUTCOME_OK, "", "all 144 are up");
    expect("fabric-manager", OUTCOME_OK, "", "joined");
    expect("pcie", OUTCOME_OK, "", ": 20");
    expect("acs", OUTCOME_OK, "", "16 switch ports");
    expect("iommu", OUTCOME_OK, "", "off");

    fixture.server->old_nvml = true;
    expect_only("fabric-manager", OUTCOME_OK, "", "CUDA starts");
    expect("throttling", OUTCOME_OK, "", "none");
}

Test(doctor_gpus, a_broken_driver_is_a_fault_and_leaves_the_rest_unchecked)
{
    struct fake_server *server = use_cards(2);
    server->init_result = NVML_VERSION_MISMATCH;
    expect_only("driver", OUTCOME_FAULT, "", "the kernel's module is 580.65.06");
    expect("driver", OUTCOME_FAULT, "", "reboot");
    expect("gpus", OUTCOME_UNCHECKED, "", "2 on the bus");
    expect("ecc", OUTCOME_UNCHECKED, "", "");
    expect("pcie", OUTCOME_UNCHECKED, "", "");

    server->driver_version = NULL;
    use_server(server);
    expect_only("driver", OUTCOME_FAULT, "", "modprobe nvidia");
}

static nvml_result never_answer(nvml_device *gpu, uint64_t *reasons)
{
    (void)gpu;
    *reasons = 0;
    pause();
    return NVML_OK;
}

static int crash(unsigned flags)
{
    return raise(SIGKILL) + (int)flags;
}

Test(doctor_gpus, a_driver_that_hangs_or_crashes_is_named_with_the_step)
{
    use_cards(2);
    struct cuda_calls cuda = *fixture.host.cuda;
    cuda.init = crash;
    fixture.host.cuda = &cuda;
    expect_only("cuda", OUTCOME_FAULT, "", "a crash while starting CUDA");

    struct nvml nvml = *fixture.host.nvml;
    nvml.clock_reasons = never_answer;
    fixture.host.nvml = &nvml;
    fixture.host.timeout_ns = NS_PER_S;
    expect_only("driver", OUTCOME_FAULT, "", "no answer for 1 s while asking NVML about GPU 0");
    expect("interface", OUTCOME_OK, "", "eth0");
}

Test(doctor_gpus, the_driver_must_run_the_major_version_of_the_build)
{
    struct fake_server *server = use_cards(1);
    server->cuda_version = 12080;
    expect_only("cuda", OUTCOME_FAULT, "", "runs CUDA 12.8, and this build uses 13.0");
    fixture.host.build_cuda_version = 12090;
    expect_only("cuda", OUTCOME_OK, "", "if it was compiled for these GPUs");
    fixture.host.build_cuda_version = 0;
    expect_only("cuda", OUTCOME_WARNING, "", "this build has no CUDA");
    fixture.server->cuda_result = 803;
    expect_only("cuda", OUTCOME_FAULT, "", "compat");
    fixture.server->cuda_result = 999;
    expect_only("cuda", OUTCOME_FAULT, "", "nvidia_uvm");
}

Test(doctor_gpus, a_gpu_that_the_driver_lacks_is_a_fault_unless_a_container_hides_it)
{
    struct fake_server *server = use_cards(3);
    server->gpus[1].hidden = true;
    expect_only("gpus", OUTCOME_FAULT, "", "has 3 GPUs, and the driver shows 2: not 0000:04:00.0");
    temp_folder_write(".dockerenv", "");
    temp_folder_write("dev/nvidia0", "");
    temp_folder_write("dev/nvidia2", "");
    expect_only("gpus", OUTCOME_UNCHECKED, "", "to this container");
    setenv("NVIDIA_VISIBLE_DEVICES", "all", 1);
    expect_only("gpus", OUTCOME_WARNING, "", "to this container");
    temp_folder_write("dev/nvidia1", "");
    expect_only("gpus", OUTCOME_FAULT, "", "RmInitAdapter");
    server->gpus[0].hidden = server->gpus[2].hidden = true;
    expect_only("gpus", OUTCOME_FAULT, "", "shows no GPU");
}

Test(doctor_gpus, a_job_that_sees_one_gpu_names_it_by_the_number_that_the_host_gives_it)
{
    struct fake_server *server = use_cards(3);
    server->gpus[0].hidden = server->gpus[1].hidden = true;
    server->gpus[2].remap_failed = true;
    temp_folder_write(".dockerenv", "");
    temp_folder_write("dev/nvidia2", "");
    expect_only("ecc", OUTCOME_FAULT, "GPU 2 (0000:06:00.0)", "could not be remapped");
}

Test(doctor_gpus, a_gpu_is_judged_by_what_holds_it)
{
    struct fake_server *server = card_server(2, L40S, false);
    struct fake_function *second = server->gpus[1].device;
    second->driver = "vfio-pci";
    use_server(server);
    expect_only("gpus", OUTCOME_UNCHECKED, second->bus, "virtual machine");
    second->driver = "nouveau";
    use_server(server);
    expect_only("gpus", OUTCOME_FAULT, second->bus, "its driver is nouveau");
    second->class = 0x030000;
    second->product = 0x128b;
    use_server(server);
    expect_only("gpus", OUTCOME_WARNING, second->bus, "nouveau");
    second->dead = true;
    use_server(server);
    expect_only("gpus", OUTCOME_FAULT, second->bus, "fallen off the bus");
}

Test(doctor_gpus, a_board_of_seven_has_lost_one)
{
    struct fake_server *server = fake_hgx_h100();
    server->gpus[5].device->absent = true;
    use_server(server);
    expect_only("gpus", OUTCOME_FAULT, "", "the bus has 7 GPUs");
}

Test(doctor_gpus, what_nvml_and_cuda_say_of_one_gpu_is_reported)
{
    struct fake_gpu *gpu = &use_cards(2)->gpus[1];
    gpu->failure = NVML_GPU_IS_LOST;
    expect_only("gpus", OUTCOME_FAULT, "GPU 1", "fallen off the bus");
    cr_assert_eq(count_problems("gpus"), 1);
    gpu->failure = NVML_OK;
    gpu->recovery_action = NVML_RECOVERY_REBOOT;
    expect_only("gpus", OUTCOME_FAULT, "GPU 1", "asks for a reboot");
    gpu->recovery_action = NVML_RECOVERY_NONE;
    fixture.server->cuda_lacks = 1;
    expect_only("gpus", OUTCOME_FAULT, "", "CUDA only 1");
    setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    expect_only("gpus", OUTCOME_WARNING, "", "CUDA_VISIBLE_DEVICES");
    gpu->mig = true;
    expect_only("gpus", OUTCOME_WARNING, "GPU 1", "MIG");
}

Test(doctor_gpus, memory_errors_count_by_their_kind)
{
    struct fake_server *server = use_cards(2);
    struct fake_gpu *gpu = &server->gpus[1];
    gpu->corrected = 12;
    expect_only("ecc", OUTCOME_OK, "", "12 corrected");
    gpu->corrected = 50000;
    expect_only("ecc", OUTCOME_WARNING, "GPU 1", "50000");
    gpu->remap_pending = true;
    expect_only("ecc", OUTCOME_FAULT, "GPU 1", "waiting");
    gpu->capability = 70;
    expect_only("ecc", OUTCOME_FAULT, "GPU 1", "waiting");
    gpu->uncorrected = 2;
    expect_only("ecc", OUTCOME_FAULT, "GPU 1",
                "uncorrectable ECC errors since the driver was loaded: 2");
    gpu->capability = 90;
    gpu->remap_failed = true;
    expect_only("ecc", OUTCOME_FAULT, "GPU 1", "could not be remapped");
    gpu->remap_failed = gpu->remap_pending = false;
    gpu->ecc_off = true;
    expect_only("ecc", OUTCOME_WARNING, "GPU 1", "ECC is off");
    server->gpus[0].no_ecc = true;
    expect_only("ecc", OUTCOME_NOT_APPLICABLE, "", "");
}

Test(doctor_gpus, only_heat_and_hardware_count_as_throttling)
{
    struct fake_gpu *gpu = &use_cards(2)->gpus[1];
    gpu->clock_reasons = 0x1 | 0x2 | NVML_CLOCKS_POWER_CAP | 0x10 | 0x100;
    expect_only("throttling", OUTCOME_OK, "", "");
    gpu->clock_reasons = NVML_CLOCKS_HARDWARE;
    expect_only("throttling", OUTCOME_WARNING, "GPU 1", "no reason");
    gpu->clock_reasons = NVML_CLOCKS_WARM;
    expect_only("throttling", OUTCOME_WARNING, "GPU 1", "heat");
    gpu->clock_reasons = NVML_CLOCKS_HARDWARE | NVML_CLOCKS_HOT;
    expect_only("throttling", OUTCOME_FAULT, "GPU 1", "hot");
    gpu->clock_reasons = NVML_CLOCKS_HARDWARE | NVML_CLOCKS_POWER_BRAKE;
    fixture.server->old_nvml = true;
    expect_only("throttling", OUTCOME_FAULT, "GPU 1", "power brake");
}

Test(doctor_gpus, links_to_switches_are_counted_against_the_model)
{
    use_server(fake_hgx_h100());
    struct fake_gpu *gpus = fixture.server->gpus;
    gpus[2].links[3].state = NVML_LINK_ASLEEP;
    expect_healthy();
    fake_cut_nvlinks(&gpus[3], 7, 8);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 3", "17 of 18 NVLinks are up; down: 7");
    cr_assert_eq(count_problems("nvlink"), 1);

    /* A dead switch takes the same links from all. An H800 never had them. */
    gpus[3].links[7].state = NVML_LINK_UP;
    for (int i = 0; i < 8; i++)
        fake_cut_nvlinks(&gpus[i], 8, 18);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 7", "8 of 18");
    for (int i = 0; i < 8; i++)
        gpus[i].device->product = H800;
    expect_healthy();
    for (int i = 0; i < 8; i++)
        gpus[i].device->product = 0xfff0;
    expect_only("nvlink", OUTCOME_WARNING, "GPU 0", "8 of 18");
    for (int i = 0; i < 8; i++)
        fake_cut_nvlinks(&gpus[i], 0, 18);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 0", "0 of 18");
}

Test(doctor_gpus, bridges_are_optional_but_must_be_whole)
{
    use_server(card_server(4, H100_NVL, false));
    struct fake_gpu *gpus = fixture.server->gpus;
    for (int i = 0; i < 4; i++) {
        fake_add_nvlinks(&gpus[i], 18, i ^ 1);
        fake_cut_nvlinks(&gpus[i], 12, 18);
    }
    expect_only("nvlink", OUTCOME_OK, "", "all 48");
    fake_cut_nvlinks(&gpus[2], 11, 12);
    fake_cut_nvlinks(&gpus[3], 11, 12);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 2", "11 of 12");
    fake_cut_nvlinks(&gpus[2], 0, 12);
    fake_cut_nvlinks(&gpus[3], 0, 12);
    expect_only("nvlink", OUTCOME_WARNING, "GPU 3", "bridges");
    fake_cut_nvlinks(&gpus[0], 0, 12);
    fake_cut_nvlinks(&gpus[1], 0, 12);
    expect_only("nvlink", OUTCOME_NOT_APPLICABLE, "", "");
}

Test(doctor_gpus, a_board_of_four_needs_its_mesh_and_a_lone_module_none)
{
    struct fake_server *server = card_server(4, H100, false);
    for (int i = 0; i < 4; i++)
        for (int step = 1; step < 4; step++)
            fake_add_nvlinks(&server->gpus[i], 6, (i + step) % 4);
    use_server(server);
    expect_only("fabric-manager", OUTCOME_NOT_APPLICABLE, "", "no NVSwitch");
    fake_cut_nvlinks(&server->gpus[0], 0, 2);
    expect_only("nvlink", OUTCOME_FAULT, "GPU 0", "16 of 18");
    server->virtual_machine = true;
    use_server(server);
    expect_only("nvlink", OUTCOME_WARNING, "GPU 0", "16 of 18");

    server = card_server(1, H100, false);
    server->virtual_machine = true;
    fake_add_nvlinks(server->gpus, 18, FAKE_SWITCH);
    fake_cut_nvlinks(server->gpus, 0, 18);
    use_server(server);
    expect_only("nvlink", OUTCOME_NOT_APPLICABLE, "", "");
}

Test(doctor_gpus, fabric_manager_shows_in_the_gpus_or_else_in_cuda)
{
    use_server(fake_hgx_h100());
    struct fake_gpu *gpus = fixture.server->gpus;
    gpus[4].fabric.result = NVML_UNKNOWN;
    expect_only("fabric-manager", OUTCOME_FAULT, "GPU 4", "failed to join");
    gpus[4].fabric = (struct nvml_fabric){.state = NVML_FABRIC_IN_PROGRESS};
    expect_only("fabric-manager", OUTCOME_FAULT, "GPU 4", "In Progress");

    for (int i = 0; i < 8; i++) {
        gpus[i].capability = 80;
        gpus[i].link_count = 12;
        gpus[i].device->product = A100;
    }
    expect_only("fabric-manager", OUTCOME_OK, "", "CUDA starts");
    fixture.server->cuda_result = 802;
    run_doctor();
    expect("fabric-manager", OUTCOME_FAULT, "", "nvidia-fabricmanager");
    fixture.server->cuda_result = 999;
    run_doctor();
    expect("fabric-manager", OUTCOME_UNCHECKED, "", "");
}

Test(doctor_gpus, a_tray_of_a_rack_needs_its_clique_and_a_channel)
{
    use_server(rack_tray());
    struct fake_gpu *gpus = fixture.server->gpus;
    expect_only("fabric-manager", OUTCOME_WARNING, "IMEX", "nvidia-imex");
    temp_folder_write("dev/nvidia-caps-imex-channels/channel0", "");
    expect_only("iommu", OUTCOME_NOT_APPLICABLE, "", "Grace");
    gpus[2].fabric.clique = 7;
    expect_only("fabric-manager", OUTCOME_WARNING, "GPU 2", "clique 7");
    gpus[2].fabric_health = 0xa9;
    expect_only("fabric-manager", OUTCOME_FAULT, "GPU 2", "below its full rate");
    gpus[2].fabric_health = 0x9a;
    expect_only("fabric-manager", OUTCOME_FAULT, "GPU 2", "route");
}

Test(doctor_gpus, a_sandbox_without_a_bus_says_what_it_cannot_see)
{
    struct fake_server *server = card_server(1, H100, false);
    server->device_count = 0;
    use_server(server);
    expect_only("gpus", OUTCOME_UNCHECKED, "", "1 visible");
    expect("acs", OUTCOME_UNCHECKED, "", "/sys");
}
