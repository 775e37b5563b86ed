/* `muster doctor`, as an operator runs it. */
#include <jansson.h>
#include <string.h>

#include "perf/run/gpu_assignment.h"
#include "tests/support/command.h"
#include "tests/support/temp_folder.h"

TestSuite(doctor_command, .timeout = 120, .fini = command_clean_up);

/* Puts tests/mocks/nvml.c in the driver's place. */
static void run_over_mock(const char *behaviour, const char *options)
{
    command_run(1,
                "sh -c 'ln -sf \"$BUILD/mocks/libnvml.so\" %1$s/libnvidia-ml.so.1 && "
                "LD_LIBRARY_PATH=%1$s MOCK_NVML=%2$s muster doctor %3$s'",
                temp_folder_path(), behaviour, options);
}

Test(doctor_command, a_machine_without_gpus_passes_with_warnings)
{
    if (gpu_assignment_find_gpu_evidence(""))
        cr_skip_test("this machine has a GPU");
    command_run(0, "NCCL_SOCKET_IFNAME=lo NCCL_IB_TIMEOUT=2000 muster doctor");
    REQUIRE(strstr(command.out, "n/a        driver          no NVIDIA GPU or driver\n"));
    REQUIRE(
        strstr(command.out, "WARNING    interface       lo: the rendezvous would be at 127.0.0.1"));
    REQUIRE(strstr(command.out, "WARNING    settings        NCCL_IB_TIMEOUT: 2000 waits for ever"));
    REQUIRE(strstr(command.out, "\nFaults: 0. ") && !*command.err);
}

Test(doctor_command, json_has_every_check_and_a_fault_gives_1)
{
    run_over_mock("mismatch", "--json");
    json_t *document = json_loads(command.out, 0, NULL);
    json_t *findings = NULL;
    const char *format = NULL;
    int version = 0, faults = 0;
    REQUIRE(json_unpack(document, "{s:s, s:i, s:i, s:o}", "format", &format, "version", &version,
                        "faults", &faults, "findings", &findings) == 0);
    REQUIRE(strcmp(format, "muster-doctor") == 0 && version == 1);

    char checks[512] = "";
    const char *last = "";
    for (size_t i = 0; i < json_array_size(findings); i++) {
        const char *check = NULL, *outcome = NULL, *evidence = NULL;
        json_t *subject = NULL, *fix = NULL;
        REQUIRE(json_unpack(json_array_get(findings, i), "{s:s, s:s, s:o, s:s, s:o, s:n, s:n!}",
                            "check", &check, "outcome", &outcome, "subject", &subject, "evidence",
                            &evidence, "fix", &fix, "gpu", "nic") == 0);
        REQUIRE(i > 0 || (!strcmp(outcome, "fault") && strstr(evidence, "differ in version")));
        faults -= strcmp(outcome, "fault") == 0;
        if (strcmp(check, last) != 0)
            snprintf(checks + strlen(checks), sizeof checks - strlen(checks), "%s ", check);
        last = check;
    }
    cr_assert_eq(faults, 0);
    cr_assert_str_eq(
        checks,
        "driver cuda gpus ecc xids counters throttling nvlink fabric-manager pcie acs iommu "
        "ports gids mtu neighbours gpudirect interface memlock limits settings ");
    json_decref(document);
}

Test(doctor_command, a_hung_driver_is_announced_and_then_a_fault)
{
    run_over_mock("wedged", "--timeout 1");
    REQUIRE(strstr(command.err, "muster doctor: still starting NVML\n"));
    REQUIRE(
        strstr(command.out, "FAULT      driver          no answer for 1 s while starting NVML"));
}

Test(doctor_command, a_function_that_the_driver_lacks_is_an_answer_too)
{
    run_over_mock("bare", "");
    REQUIRE(strstr(command.out, "the driver is too old to tell"));
}

Test(doctor_command, secrets_and_control_characters_stay_out_of_the_output)
{
    command_run(1, "MUSTER_JOB_TOKEN=hunter2 MUSTER_JOB_TOKN=hunter2 NCCL_ALGO=token:hunter2 "
                   "NCCL_SOCKET_IFNAME=secret-hunter2 NCCL_IB_HCA=secret-hunter2 "
                   "NCCL_PROTO=\"$(printf 'a\\033[2J\\377')\" muster doctor");
    REQUIRE(strstr(command.out, "MUSTER_JOB_TOKN") &&
            strstr(command.out, "NCCL_ALGO: Muster refuses"));
    REQUIRE(!strstr(command.out, "hunter2") && !strchr(command.out, '\033'));
}

Test(doctor_command, findings_that_say_the_same_share_a_line)
{
    command_run(0, "sh -c 'NCCL_DEBGU=INFO nccl_debug=INFO muster doctor | grep misspelling'");
    REQUIRE(occurrences(command.out, "\n") == 1);
    REQUIRE(strstr(command.out, "NCCL_DEBGU") && strstr(command.out, "nccl_debug"));
}

Test(doctor_command, bad_usage_gives_2)
{
    command_refused(2, "--timeout", "muster doctor --timeout soon");
    command_refused(2, "neither an option", "muster doctor gpu0");
}
