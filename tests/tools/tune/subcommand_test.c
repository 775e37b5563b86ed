/*
 * The real `muster tune`. Where a test needs a gain or a failure, a script beside a copy of the
 * program replaces the benchmark.
 */
#include <errno.h>
#include <glob.h>
#include <jansson.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "muster.h"
#include "tests/support/command.h"
#include "tests/support/ports.h"
#include "tests/support/temp_folder.h"

TestSuite(tune_command, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_tune, .timeout = 240, .fini = command_clean_up);

#define SMALL " --device cpu -b 1K -e 4K -n 2"
#define TUNE "muster tune all_reduce" SMALL
#define TUNE_WITH_FAKE "$TMPDIR/" TUNE
#define REAL_BENCHMARK "exec \"$BUILD/all_reduce_perf\" \"$@\"\n"

/*
 * The real benchmark with all its times made equal, so that no lucky winner makes the test longer.
 */
#define LEVELLED_BENCHMARK                                                      \
    "\"$BUILD/all_reduce_perf\" \"$@\" -w0 -N1 || exit; for last; do :; done\n" \
    "case $last in -J*) sed -i 's/\"time\": [^,]*/\"time\": 1/g' \"${last#-J}\"; esac\n"

/*
 * Writes the file that a benchmark would, from $version, $used, $bound, and the times $small and
 * $large.
 */
#define SYNTHETIC_RESULTS                                                                       \
    "for last; do :; done\n"                                                                    \
    "row() { echo "                                                                             \
    "'{\"size\":'$1',\"type\":\"float\","                                                       \
    "\"out_of_place\":{\"time\":'$2'},\"in_place\":{\"time\":'$2'}}'; }\n"                      \
    "echo '{\"nccl_version\":'$version',\"results\":['$(row 1024 $small),$(row 4096 $large)']," \
    "\"out_of_bounds\":{},\"average_bus_bandwidth\":{},"                                        \
    "\"muster\":{\"status\":\"passed\",\"transports\":['$used'],"                               \
    "\"config\":{\"shared_gpu_max_ctas\":'${bound-0}'}}}' "                                     \
    ">\"${last#-J}\"\n"

static void copy_program(void)
{
    command_run(0, "cp $BUILD/muster $TMPDIR");
}

/* Each run adds its pid to the file "pids". */
static void install_fake_benchmark(const char *script)
{
    char text[2048];
    snprintf(text, sizeof text, "#!/bin/sh\necho $$ >>$TMPDIR/pids\n%s", script);
    temp_folder_write("all_reduce_perf", text);
    snprintf(text, sizeof text, "%s/all_reduce_perf", temp_folder_path());
    cr_assert_eq(chmod(text, 0700), 0);
    copy_program();
}

static void require_nothing_left(void)
{
    char text[PATH_MAX];
    glob_t found;
    snprintf(text, sizeof text, "%s/.muster-temporary-*", temp_folder_path());
    REQUIRE(glob(text, 0, NULL, &found) == GLOB_NOMATCH);
    snprintf(text, sizeof text, "%s/pids", temp_folder_path());
    FILE *pids = fopen(text, "re");
    REQUIRE(pids != NULL);
    while (fgets(text, sizeof text, pids))
        REQUIRE(kill((pid_t)strtol(text, NULL, 10), 0) < 0 && errno == ESRCH);
    fclose(pids);
}

/* Whether timing makes a winner or not, no run may have failed. */
static void require_clean_report(const char *heading)
{
    REQUIRE(strstr(command.out, heading) == command.out);
    REQUIRE(occurrences(command.out, "# Tried ") == 1);
    REQUIRE(!strstr(command.out, "# Failed") && !strstr(command.out, "# FAULT"));
    REQUIRE(occurrences(command.out, "change nothing") + occurrences(command.out, "# Gain") == 1);
}

Test(tune_command, the_engine_takes_every_setting_that_is_tried)
{
    install_fake_benchmark(LEVELLED_BENCHMARK);
    command_run(0, TUNE_WITH_FAKE " -g 2");
    require_clean_report("# all_reduce on muster " MUSTER_VERSION
                         ": 2 ranks in host memory, 1024 to 4096 bytes\n");
    REQUIRE(strstr(command.out, "# Tried 10 settings in 16 runs") &&
            !strstr(command.out, "# Refused"));
    REQUIRE(strstr(command.err, " us  NCCL_ALGO=allreduce:Ring\n"));
}

Test(tune_command, a_gain_is_exported_and_a_size_that_loses_is_marked)
{
    install_fake_benchmark(
        "version=22707 bound=8 small=10 large=100\n"
        "[ \"$NCCL_ALGO\" = 'Ring;allreduce:Tree' ] && small=20 large=25\n"
        "[ -z \"$NCCL_BUFFSIZE\" ] && large=$((large * 4 / 5))\n" SYNTHETIC_RESULTS);
    command_run(0, "NCCL_ALGO=Ring NCCL_BUFFSIZE=4096 " TUNE_WITH_FAKE " -g 2 --engine nccl");
    REQUIRE(strstr(command.out, " 1024          10.00          20.00   -50.0%  SLOWER\n"));
    REQUIRE(strstr(command.out, " 4096         100.00          20.00  +400.0%\n"));
    REQUIRE(strstr(command.out, "# Gain: 58.1% (58.1% to 58.1%) in 8 fresh pairs"));
    REQUIRE(strstr(command.out, "\nexport NCCL_ALGO='Ring;allreduce:Tree'\nunset NCCL_BUFFSIZE\n"));
    REQUIRE(occurrences(command.out, "\n") == occurrences(command.out, "\n#") + 3);
    REQUIRE(strstr(command.err, "NCHANNELS=8") && !strstr(command.err, "NCHANNELS=16"));
    require_nothing_left();
}

Test(tune_command, json_holds_the_settings_the_sizes_and_every_run)
{
    install_fake_benchmark(
        "version=0 used='{\"kind\":\"rdma\",\"source\":\"muster\"}' small=10 large=100\n"
        "[ \"$NCCL_IB_QPS_PER_CONNECTION\" = 4 ] && large=25\n"
        "[ \"$NCCL_ALGO\" = allreduce:NVLS ] && printf 'no \\377 switch\\n' >&2 && exit "
        "2\n" SYNTHETIC_RESULTS);
    command_run(0, TUNE_WITH_FAKE " -g 2 --json");
    json_t *out = json_loads(command.out, 0, NULL);
    json_t *experiments = NULL;
    const char *texts[3];
    double figures[3];
    REQUIRE(json_unpack(out, "{s:s, s:s, s:{s:s!}, s:{s:F}, s:[{}, {s:F, s:F}!], s:o}", "format",
                        &texts[0], "verdict", &texts[1], "settings", "NCCL_IB_QPS_PER_CONNECTION",
                        &texts[2], "gain", "percent", &figures[0], "sizes", "baseline_us",
                        &figures[1], "tuned_us", &figures[2], "runs", &experiments) == 0);
    REQUIRE(strcmp(texts[0], "muster-tune") == 0 && strcmp(texts[1], "gain") == 0);
    REQUIRE(strcmp(texts[2], "4") == 0);
    REQUIRE(figures[0] == 100 && figures[1] == 100 && figures[2] == 25);
    REQUIRE((int)json_array_size(experiments) == occurrences(command.err, "\n"));
    REQUIRE(occurrences(command.out, "\"refused\"") == 1 && strstr(command.out, " switch\""));
    json_decref(out);
}

Test(tune_command, wrong_data_is_reported_and_never_recommended)
{
    install_fake_benchmark("[ \"$NCCL_ALGO\" = allreduce:one-shot ] && export "
                           "MUSTER_FAULT=corrupt:1\n" REAL_BENCHMARK);
    command_run(1, TUNE_WITH_FAKE " -g 2 --budget 0");
    REQUIRE(strstr(command.out, "# FAULT with NCCL_ALGO=allreduce:one-shot: wrong data at 1024 "));
    REQUIRE(strstr(command.err, "muster tune: a fault with NCCL_ALGO=allreduce:one-shot"));
    REQUIRE(strstr(command.out, "9 settings were not tried") && !strstr(command.out, "export"));
}

Test(tune_command, a_run_that_hangs_is_ended_and_skipped)
{
    install_fake_benchmark("version=0 small=10 large=100\n"
                           "[ \"$NCCL_ALGO\" ] && kill -STOP $$\n" SYNTHETIC_RESULTS);
    command_run(0, TUNE_WITH_FAKE " -g 2 -T 2 --budget 0");
    REQUIRE(strstr(command.out, "# Failed: NCCL_ALGO=allreduce:one-shot: the benchmark had not "));
    require_nothing_left();
}

Test(tune_command, a_failing_baseline_ends_the_search_with_its_cause)
{
    command_refused(1, "the baseline fails: wrong data", "MUSTER_FAULT=corrupt:1 " TUNE " -g 2");
    command_refused(2, "MUSTER_PORT_RANGE", "MUSTER_PORT_RANGE=low " TUNE " -g 2");
    command_refused(3, "the baseline fails: all_reduce_perf: cannot load NCCL",
                    "MUSTER_NCCL_LIB=$TMPDIR/none muster tune all_reduce -g 2 --engine nccl");
    command_refused(2, "needs a size of at least 4 bytes", TUNE " -g 2 -b 1 -e 1");
    command_refused(3, "cannot create a folder in", "TMPDIR=$TMPDIR/none " TUNE " -g 2");
    install_fake_benchmark("exit 0\n");
    command_refused(3, "is it that of nccl-tests?", TUNE_WITH_FAKE " -g 2");
    install_fake_benchmark("for last; do :; done\n"
                           "echo '{\"results\":[{\"size\":8,\"in_place\":{\"nwrong\":1}}]}' "
                           ">\"${last#-J}\"\n");
    command_refused(1, "wrong data at 8 bytes", TUNE_WITH_FAKE " -g 2");
}

Test(tune_command, the_benchmark_may_be_in_the_path_and_a_gate_does_not_apply)
{
    copy_program();
    command_refused(3, "all_reduce_perf is neither", "PATH=$TMPDIR " TUNE_WITH_FAKE " -g 2");
    command_run(0, "NCCL_TESTS_MIN_BW=99999 $TMPDIR/muster tune sendrecv --device cpu -g 2 -e 1K "
                   "--budget 0");
    require_clean_report("# sendrecv on muster");
    REQUIRE(strstr(command.out, "1024 to 1024 bytes"));
}

Test(tune_command, bad_usage_is_refused)
{
    command_refused(2, "COLLECTIVE", "muster tune all_produce -g 2");
    command_refused(2, "one rank uses no link", TUNE);
    command_refused(2, "--minbytes", TUNE " -g 2 -b lots");
    command_refused(2, "not all", TUNE " -g 2 -d all");
    command_refused(2, "at least 2", TUNE " -g 2 -f 1");
    command_refused(2, "--engine mpi", TUNE " -g 2 --engine mpi");
    command_refused(2, "--budget", TUNE " -g 2 --budget soon");
}

/* The script signals its parent alone, and then runs for ever. */
#define INTERRUPTING(condition) \
    condition " && kill -INT $PPID && set -- \"$@\" -N0\n" REAL_BENCHMARK

Test(tune_command, an_interruption_leaves_nothing)
{
    install_fake_benchmark(INTERRUPTING("[ \"$NCCL_ALGO\" ]"));
    command_run(3, TUNE_WITH_FAKE " -g 2");
    REQUIRE(strstr(command.err, "muster tune: interrupted by SIGINT\n") && !*command.out);
    require_nothing_left();
}

/* Runs a line as two processes, each with its number in the variable `rank`. */
static void run_pair(int status, const char *variables, const char *rank, const char *line)
{
    command_run(status, "%s sh -c '%s=1 %s & %s=0 %s; mine=$?; wait $!; exit $((mine + 10 * $?))'",
                variables, rank, line, rank, line);
}

Test(tune_command, children_rendezvous_under_srun_and_torchrun_within_the_port_range)
{
    enum { PORTS = 7 };
    static const char *const launchers[][2] = {
        {"SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=127.0.0.1", "SLURM_PROCID"},
        {"TORCHELASTIC_RUN_ID=a WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=1 "
         "MUSTER_JOB_TOKEN=secret",
         "RANK"}};
    const int port = ports_reserve(PORTS);
    install_fake_benchmark(LEVELLED_BENCHMARK);
    for (int i = 0; i < 2; i++) {
        char variables[256];
        snprintf(variables, sizeof variables, "MUSTER_PORT_RANGE=%d-%d %s", port, port + PORTS - 1,
                 launchers[i][0]);
        run_pair(0, variables, launchers[i][1], TUNE_WITH_FAKE " --budget 0");
        require_clean_report("# all_reduce on muster " MUSTER_VERSION ": 2 ranks");
    }
    require_nothing_left();
}

Test(tune_command, an_interruption_of_any_process_ends_all)
{
    char variables[64];
    snprintf(variables, sizeof variables, "WORLD_SIZE=2 NCCL_COMM_ID=127.0.0.1:%d",
             ports_reserve(1));
    install_fake_benchmark("[ \"$NCCL_ALGO\" ] && set -- \"$@\" -N0\n" INTERRUPTING(
        "[ \"$NCCL_ALGO\" -a $RANK = 1 ]"));
    run_pair(33, variables, "RANK", TUNE_WITH_FAKE);
    REQUIRE(strstr(command.err, "muster tune: rank 1: interrupted by SIGINT\n") && !*command.out);
    require_nothing_left();
}

Test(tune_command, processes_with_different_baselines_are_refused_once)
{
    char variables[128];
    snprintf(variables, sizeof variables, "SLURM_STEP_NUM_TASKS=2 NCCL_COMM_ID=127.0.0.1:%d",
             ports_reserve(1));
    run_pair(22, variables, "SLURM_PROCID", "sh -c \"NCCL_BUFFSIZE=6553\\$SLURM_PROCID " TUNE "\"");
    REQUIRE(strcmp(command.err, "muster tune: processes 0 and 1 differ in NCCL_BUFFSIZE\n") == 0);
}

Test(tune_command, children_on_two_hosts_rendezvous_where_their_parents_did)
{
    command_run(0, "sh -c 'scripts/netns-bed -6 run true && echo works || true'");
    if (!strstr(command.out, "works")) {
        temp_folder_remove();
        cr_skip_test("needs scripts/netns-bed and user namespaces");
    }
    install_fake_benchmark(LEVELLED_BENCHMARK);
    run_pair(
        0, "NCCL_IB_DISABLE=1 WORLD_SIZE=2 NCCL_COMM_ID=[fd77:1::1]:7000 scripts/netns-bed -6 run",
        "RANK", "sh -c \"netns-bed on \\$RANK " TUNE_WITH_FAKE " --budget 0\"");
    require_clean_report("# all_reduce on muster");
    /* The facts of the real benchmark have shown that hierarchical and single-ring may apply. */
    REQUIRE(strstr(command.out, "11 settings were not tried"));
}

Test(mpi_tune, one_process_reports_and_a_crash_in_another_is_skipped)
{
    require_mpi();
    install_fake_benchmark(
        "[ \"$NCCL_ALGO\" = allreduce:one-shot -a $RANK = 2 ] && kill -KILL $$\n" REAL_BENCHMARK);
    command_run(0, MPIRUN " -np 3 " TUNE_WITH_FAKE " --budget 0");
    REQUIRE(occurrences(command.out, ": 3 ranks in host memory") == 1);
    REQUIRE(strstr(command.out, "# Failed: NCCL_ALGO=allreduce:one-shot: process 2: the benchmark "
                                "died of signal 9"));
    require_nothing_left();
}
