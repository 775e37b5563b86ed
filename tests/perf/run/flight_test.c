/* The flight recorder as an operator sees it: injected faults, diagnoses, records, stragglers and
 * traces. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "common/sizes.h"
#include "tests/support/gpu.h"
#include "tests/support/temp_folder.h"
#include "tests/support/text_output.h"

#define RECORDED "MUSTER_RECORD_DIR=\"$TMPDIR/records\" "
#define ANALYZE "muster analyze \"$TMPDIR/records\""
#define ON_CPU "--device cpu"
#define ON_GPU "--device gpu --oversubscribe"

TestSuite(perf_flight, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_flight, .init = require_mpi, .timeout = 240, .fini = command_clean_up);
TestSuite(gpu_flight, .init = require_gpu, .timeout = 240, .fini = command_clean_up);

/* Runs a line of sh without disturbing the current command. */
static bool holds(const char *line)
{
    return system(line) == 0; // NOLINT(cert-env33-c)
}

/* The run has printed one diagnosis, and its files give the same. */
static void require_diagnosis(const char *culprit, const char *finding)
{
    char cause[700];
    const char *line = strstr(command.err, "\ncause: ");
    REQUIRE(line && occurrences(command.err, "\ncause") == 1);
    snprintf(cause, sizeof cause, "%.*s", (int)strcspn(line + 1, "\n") + 2, line);
    REQUIRE(strstr(cause, culprit) == cause + strlen("\ncause: ") && strstr(cause, finding));
    command_run(1, ANALYZE);
    REQUIRE(strstr(command.out, cause) && occurrences(command.out, "\ncause") == 1);
    command_run(0, "rm -r \"$TMPDIR/records\"");
}

static void require_faults_named(const char *device, const char *stuck)
{
    const char *const faults[][3] = {
        {"stall:2:5", "rank 2 (", stuck},
        {"skip:0:5", "rank 0 (", "is running, but never called it"},
        {"mismatch:3:5", "rank 3 (",
         "called all_reduce of 32768 bytes, float sum as #5, where ranks 0-2 called all_reduce of "
         "65536 bytes, float sum"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        command_run(3, RECORDED "MUSTER_FAULT=%s all_reduce_perf %s -g 4 -b 64K -e 64K -T 2",
                    faults[i][0], device);
        REQUIRE(strstr(command.out, "# FAULT INJECTION") && !strstr(command.out, " OK"));
        if (i == 0)
            REQUIRE(strstr(command.err, "stall in all_reduce #5 (64 KiB, ") == command.err &&
                    strstr(command.err, "\nranks 0-1 and 3 wait for it, directly or through"));
        require_diagnosis(faults[i][1], faults[i][2]);
    }
}

Test(perf_flight, each_injected_fault_is_diagnosed_alike_by_the_run_and_from_its_files)
{
    require_faults_named(ON_CPU, "called it, but its thread makes no progress");
}

Test(gpu_flight, each_injected_fault_is_diagnosed_alike_by_the_run_and_from_its_files)
{
    require_faults_named(ON_GPU, "its GPU makes no progress");
    command_run(0, "all_reduce_perf " ON_GPU " -g 4 -b 64K -e 64K");
    text_output_require_clean(4, 1);
}

Test(perf_flight, two_ranks_that_differ_are_both_named)
{
    command_run(3, "MUSTER_FAULT=mismatch:1:3 " ALL_REDUCE_CPU " -g 2 -b 64K -e 64K -T 2");
    REQUIRE(strstr(command.err, "cause (the evidence fits several): rank "));
    REQUIRE(strstr(command.err, "32768 bytes") && strstr(command.err, "65536 bytes"));
}

Test(perf_flight, the_file_of_results_keeps_the_diagnosis)
{
    command_run(3, "MUSTER_FAULT=stall:1 " ALL_REDUCE_CPU " -g 2 -b 8 -e 8 -T 1 -J $TMPDIR/a.json");
    command_run(0, "jq -e 'any(.muster.notes[]; startswith(\"cause: rank 1 \"))' $TMPDIR/a.json");
}

Test(perf_flight, records_are_private_and_go_after_a_clean_exit_but_not_after_a_kill)
{
    command_run(0, RECORDED ALL_REDUCE_CPU " -g 2 -b 8 -e 8");
    command_run(2, ANALYZE);
    REQUIRE(strstr(command.err, "a job that ends cleanly leaves none"));

    command_start(RECORDED ALL_REDUCE_CPU " -g 2 " ENDLESS);
    kill(command.pid, SIGKILL);
    command_finish(5);
    command_run(0, "sh -c 'stat -c \"%%a %%s\" $TMPDIR/records/*'");
    REQUIRE(strcmp(command.out, "600 249040\n600 249040\n") == 0);
    command_run(0, ANALYZE);
    REQUIRE(strstr(command.out, ": 2 ranks, ") && strstr(command.out, "show no stall"));
}

Test(perf_flight, without_the_recorder_there_is_no_file_and_the_waiting_rank_speaks)
{
    command_run(3, RECORDED "NCCL_RASP_DISABLE=1 MUSTER_FAULT=stall:1 " ALL_REDUCE_CPU
                            " -g 2 -b 8 -e 8 -T 1");
    REQUIRE(strstr(command.err, "waited 1 s for") && !strstr(command.err, "cause"));
    command_run(1, "test -e \"$TMPDIR/records\"");
}

Test(perf_flight, what_cannot_be_honoured_is_refused)
{
    static const char *const refusals[][3] = {
        {"NCCL_RASP_DISABLE=1", "--trace $TMPDIR/t", "NCCL_RASP_DISABLE turns off"},
        {"MUSTER_FAULT=slow:1:0", "", "the delay in MUSTER_FAULT"},
        {"MUSTER_FAULT=stall:2", "", "the last rank is 1"},
        {"MUSTER_FAULT=stall:0", "-g 1", "needs a second rank"},
    };
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        command_refused(2, refusals[i][2], "%s " ALL_REDUCE_CPU " -g 2 %s", refusals[i][0],
                        refusals[i][1]);
    command_run(2, "MUSTER_RECORD_DIR=/dev/null/records " ALL_REDUCE_CPU " -g 2");
    REQUIRE(strstr(command.err, "MUSTER_RECORD_DIR: cannot create a flight record in"));
}

/* Until the analysis of the running job holds those words. */
static void await_analysis(const char *words)
{
    char line[256];
    snprintf(line, sizeof line, ANALYZE " | grep -q '%s'", words);
    const uint64_t deadline = clock_now() + 60 * NS_PER_S;
    while (!holds(line)) {
        REQUIRE(clock_now() < deadline);
        clock_sleep(100 * NS_PER_MS);
    }
}

Test(perf_flight, a_live_stall_is_diagnosed_from_its_files_and_by_an_interrupt)
{
    command_start(RECORDED "MUSTER_FAULT=stall:1:9 " ALL_REDUCE_CPU " -g 3 " ENDLESS);
    await_analysis("^cause: rank 1 .* makes no progress");
    kill(command.pid, SIGINT);
    command_finish(10);
    REQUIRE(command.status == 3 && strstr(command.err, "interrupted by SIGINT"));
    require_diagnosis("rank 1 (", "makes no progress");
}

static void require_straggler_named(const char *options)
{
    command_run(0, "MUSTER_FAULT=slow:2:5000 all_reduce_perf %s -g 3 -b 1K -e 2K -f 2", options);
    text_output_require_clean(3, 2);
    const char *line = strstr(command.out, "# Straggler: rank 2 (");
    REQUIRE(line && occurrences(command.out, "Straggler") == 1);
    char *unit = NULL;
    REQUIRE(strtod(strstr(line, "arrives ") + strlen("arrives "), &unit) >= 4.5);
    REQUIRE(strstr(unit, " ms late") == unit);

    command_start(RECORDED "MUSTER_FAULT=slow:0:5000 all_reduce_perf %s -g 3 -N 0 -b 1K -e 1K",
                  options);
    await_analysis("^straggler: rank 0 .* ms late");
    kill(command.pid, SIGINT);
    command_finish(10);
}

Test(perf_flight, a_slow_rank_is_named_by_the_run_and_from_its_live_files)
{
    require_straggler_named(ON_CPU);
}

Test(gpu_flight, a_slow_rank_is_named_by_the_run_and_from_its_live_files)
{
    require_straggler_named(ON_GPU);
}

/* Each rank's slices are all its operations, in order; and none ends before all have begun it. */
#define IS_WHOLE_TRACE                                                                           \
    "jq -e '.format == \"muster-trace\" and .version == 1 and ([.traceEvents[] | select(.ph == " \
    "\"X\")] | (group_by(.tid) | length == 3 and all(.[]; length > %d and map(.args.number) == " \
    "[range(1; length + 1)] and map(.ts) == (map(.ts) | sort))) and (group_by(.args.number) | "  \
    "all(.[]; (map(.ts) | max) <= (map(.ts + .dur) | min) + %d)))' $TMPDIR/%s"

Test(perf_flight, a_trace_holds_every_operation_and_replaces_no_file)
{
    temp_folder_write("trace.json", "mine");
    command_run(0, ALL_REDUCE_CPU " -g 3 -b 8 -e 64 -f 2 -n 150 --trace $TMPDIR/trace.json");
    REQUIRE(strstr(command.out, "/trace.json.0\n") && !strstr(command.out, "left out"));
    command_run(0, IS_WHOLE_TRACE, 1200, 1, "trace.json.0");
    command_run(0, "grep -qx mine $TMPDIR/trace.json");

    command_run(0, ALL_REDUCE_CPU " -g 2 -b 8 -e 8 -n 3000 --trace $TMPDIR/long.json");
    REQUIRE(strstr(command.out, "operations are left out, for it holds the last 2048"));
}

Test(gpu_flight, a_trace_holds_every_operation)
{
    command_run(0, "all_reduce_perf " ON_GPU " -g 3 -b 8 -e 16M -f 8 --trace $TMPDIR/trace.json");
    command_run(0, IS_WHOLE_TRACE, 300, 50, "trace.json");
}

Test(perf_flight, the_trace_of_a_stall_shows_who_waits)
{
    command_run(3, RECORDED "MUSTER_FAULT=skip:1:9 " ALL_REDUCE_CPU " -g 3 -b 8 -e 8 -T 1");
    command_run(1, ANALYZE " --trace $TMPDIR/trace.json");
    command_run(0,
                "jq -e '[.traceEvents[] | select(.args.unfinished) | .dur > 9e5] == [true, true]' "
                "$TMPDIR/trace.json");
}

Test(mpi_flight, one_process_names_a_stopped_rank_for_all)
{
    for (int rank = 0; rank < 3; rank += 2) {
        command_start(RECORDED MPIRUN " -np 3 " ALL_REDUCE_CPU " -T 2 " ENDLESS);
        clock_sleep(300 * NS_PER_MS);
        kill(command_pid_of(rank), SIGSTOP);
        command_finish(30);
        command_require_ranks_gone(5);
        REQUIRE(command.status == 3);
        require_diagnosis(rank ? "rank 2 (" : "rank 0 (", "is alive but stopped");
    }
}

Test(mpi_flight, a_rank_in_a_group_has_its_number_in_the_job)
{
    command_start(RECORDED "NCCL_TESTS_SPLIT=MOD2 " MPIRUN " -np 4 " ALL_REDUCE_CPU
                           " -T 2 " ENDLESS);
    kill(command_pid_of(3), SIGSTOP);
    command_finish(30);
    command_require_ranks_gone(5);
    require_diagnosis("rank 3 (", "is alive but stopped");
}
