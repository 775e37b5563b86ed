/* muster accept as an operator runs it. */
#include <string.h>

#include "common/clock.h"
#include "tests/support/command.h"
#include "tests/support/gpu.h"
#include "tests/support/ports.h"
#include "tests/support/promtool.h"
#include "tests/support/temp_folder.h"

#define ACCEPT "muster accept --device cpu --quick -e 256K"
#define OUT "\"$TMPDIR\"/out/node"
#define SAYS(words) REQUIRE(strstr(command.out, words))

TestSuite(accept, .timeout = 240, .fini = command_clean_up);
TestSuite(mpi_accept, .init = require_mpi, .timeout = 240, .fini = command_clean_up);
TestSuite(gpu_accept, .init = require_gpu, .timeout = 240, .fini = command_clean_up);

Test(accept, a_pass_leaves_files_that_serve_as_a_baseline_and_are_never_replaced)
{
    command_run(0, ACCEPT " --soak 0.4 --out " OUT);
    SAYS("\nPASS after ");
    SAYS("No GPU was tested. The speed of the collectives was not judged.");
    SAYS("pass         soak ");
    SAYS("pass         burn       no wrong bit in ");
    /* A busy machine adds a warning for each soak that slows down. */
    REQUIRE(occurrences(command.out, "\n") - occurrences(command.out, " soak_speed ") <= 12);
    command_run(
        0, "jq -e '.format == \"muster-accept\" and .version == 1 and (.runs | length) == 4 and "
           ".links_after.format == \"muster-links\" and (.soak_series | length) == 4 and "
           ".burn.format == \"muster-burn\" and "
           ".findings == [] and .links.format == \"muster-links\" and all(.checks[] | "
           "select(.required); .outcome == "
           "\"pass\" and "
           ".measured != \"\" and .needed != \"\" and .source != \"\")' " OUT "/accept.json");
    command_run(0, "grep -c -e '<testcase' -e '<svg' " OUT "/junit.xml " OUT "/report.html");
    REQUIRE(!strstr(command.out, ":0\n"));
    command_refused(2, "accept.json' exists", ACCEPT " --out " OUT);
    command_run(2, ACCEPT " -g 3 --baseline " OUT);
    REQUIRE(strstr(command.err, "it has 3 ranks, and the baseline has 2"));
    command_run(2, ACCEPT " -e 16M --baseline " OUT);
    REQUIRE(strstr(command.err, "its sweeps go to 16 MiB, and the baseline stops at 256 KiB"));
}

Test(accept, a_wrong_bit_in_the_burn_fails_the_soak)
{
    command_run(1, "MUSTER_FAULT=compute:1 " ACCEPT " --soak 0.2");
    SAYS(" s: burn: ");
    SAYS(" rank 1 computes wrong products: in fp64 at ");
}

Test(accept, a_verdict_that_cannot_be_saved_is_no_pass)
{
    /* The last of the three files cannot be created, as on a disk that fills up. */
    command_run(0, "sh -c '" ACCEPT " --soak 1 --out " OUT " 2>&1 | while read -r line; do "
                   "echo \"$line\"; case $line in *\": links\") mkdir " OUT
                   "/report.html;; esac; done'");
    SAYS("\nINCONCLUSIVE after ");
    SAYS("saved: cannot create ");
    command_run(0, "jq -e '.verdict == \"INCONCLUSIVE\"' " OUT "/accept.json");
}

Test(accept, the_processes_that_come_are_tested_when_one_never_starts)
{
    command_run(0,
                "sh -c 'export WORLD_SIZE=3 MUSTER_JOB_TOKEN=a-token-for-this-test "
                "NCCL_COMM_ID=127.0.0.1:%d; RANK=2 " ACCEPT " -T 2 & RANK=0 " ACCEPT
                " -T 2; echo exit $?; wait'",
                ports_reserve(1));
    SAYS("pass         data ");
    SAYS("hosts: process 1: never started. These hosts came, and were tested: ");
    SAYS("\nexit 3\n");
}

Test(accept, a_figure_beyond_the_links_fails_and_says_where_it_came_from)
{
    command_run(1, ACCEPT " --min-busbw alltoall=100000");
    SAYS(": threshold: alltoall: ");
    SAYS("It needs 100000 GB/s (--min-busbw). It is a hardware fault: plain copies are slow too");
}

Test(accept, wrong_data_fails_whatever_the_variables_allow)
{
    command_run(1, "MUSTER_FAULT=corrupt:1 MUSTER_ALLOW_DEGRADED=1 MUSTER_DEVICE=cuda " ACCEPT);
    const char *line = strstr(command.out, "fail         data ");
    REQUIRE(line && strstr(line, " rank 1: 1 wrong element at 1024 bytes in all_reduce"));
}

Test(accept, without_a_gpu_it_never_turns_to_the_cpu_by_itself)
{
    command_run(
        0, "sh -c 'CUDA_VISIBLE_DEVICES= MUSTER_DEVICE=cpu muster accept --quick; echo exit $?'");
    REQUIRE(!strstr(command.out, "exit 0") && !strstr(command.out, "PASS"));
    SAYS("not measured: a host has no GPU to use");
}

Test(accept, an_interrupt_is_inconclusive_and_leaves_only_the_files_asked_for)
{
    command_run(3,
                "timeout --preserve-status --foreground -s INT 2 " ACCEPT " --soak 600 --out " OUT);
    SAYS("INCONCLUSIVE after ");
    SAYS("interrupted by SIGINT");
    command_run(0, "sh -c 'rm " OUT "/accept.json " OUT "/junit.xml " OUT
                   "/report.html; cd $TMPDIR; rmdir -p out/node'");
    temp_folder_require_empty(opendir(temp_folder_path()));
}

Test(accept, the_next_run_removes_what_sigkill_has_left)
{
    command_run(0, "sh -c '" ACCEPT " --soak 600 >/dev/null & "
                   "until ls -d $TMPDIR/.muster-*.d/*.json; do sleep 0.01; done 2>/dev/null; "
                   "kill -9 $!; wait'");
    command_run(0, ACCEPT);
    temp_folder_require_empty(opendir(temp_folder_path()));
}

#define PERIODIC " --out " OUT " --replace --prometheus $TMPDIR/a.prom"
#define REQUIRE_METRIC(line) command_run(0, "grep -Fx '" line "' $TMPDIR/a.prom")

Test(accept, a_periodic_check_replaces_only_its_own_files_and_leaves_no_stale_pass)
{
    command_run(0, "sh -c 'mkdir -p " OUT "; cp tests/tools/saved/released/accept.json " OUT
                   "; echo mine | tee " OUT "/junit.xml >" OUT "/notes.md'");
    command_refused(2, "junit.xml' exists, and this command did not write it", ACCEPT PERIODIC);
    command_refused(2, "would replace the --baseline", ACCEPT PERIODIC " --baseline " OUT);
    command_run(0, "rm " OUT "/junit.xml");
    command_run(0, ACCEPT PERIODIC " --time-limit 200");
    command_run(0, "sh -c 'cd " OUT "; cp accept.json $TMPDIR/first; ls -A | xargs; cat notes.md'");
    SAYS("accept.json junit.xml notes.md report.html\nmine\n");
    REQUIRE_METRIC("muster_accept_passed 1");
    command_run(0, "sh -c 'cp $TMPDIR/a.prom $TMPDIR/pass.prom; muster fleet judge " OUT "'");
    command_refused(2, "no option --typo", ACCEPT " --typo" PERIODIC);
    REQUIRE_METRIC("muster_accept_passed 0");

    /* A second check is refused while this one runs. Then this one is killed. */
    command_run(0, "sh -c 'cp $TMPDIR/pass.prom $TMPDIR/a.prom; " ACCEPT PERIODIC " --soak 600 & "
                   "until [ -e " OUT "/accept.unfinished ]; do sleep 0.01; done; "
                   "sleep 0.1; " ACCEPT " --out " OUT " --replace; kill -9 $!; wait'");
    REQUIRE(strstr(command.err, "another muster accept is using"));
    REQUIRE_METRIC("muster_accept_verdict{verdict=\"unfinished\"} 1");
    command_run(0, "cmp $TMPDIR/first " OUT "/accept.json");
    command_run(3, "muster fleet judge " OUT);
    SAYS("a later muster accept has started, and has saved no result");
    promtool_check("$TMPDIR/pass.prom");
}

Test(accept, a_step_that_hangs_is_stopped_at_the_time_limit)
{
    temp_folder_write("bin/all_reduce_perf", "#!/bin/sh\ntrap '' TERM; exec sleep 200\n");
    command_run(0, "sh -c 'chmod +x $TMPDIR/bin/*; cp $BUILD/muster $TMPDIR/bin'");
    command_run(3, "LD_LIBRARY_PATH=$BUILD $TMPDIR/bin/" ACCEPT PERIODIC " --time-limit 6");
    REQUIRE_METRIC("muster_accept_passed 0");
    command_run(3, "muster fleet judge " OUT " --drain-inconclusive");
    SAYS("the time limit ran out in the step ");
}

Test(accept, a_check_that_ends_before_its_first_step_still_names_its_host)
{
    command_run(0,
                "sh -c '{ while env echo 2>/dev/null; do :; done; " ACCEPT PERIODIC "; } | true'");
    command_run(3, "muster fleet judge " OUT " --drain-inconclusive");
    SAYS(" muster INCONCLUSIVE doctor: not measured: nothing reads");
}

/* A stopped process stands for one that waits in a driver. */
Test(accept, the_time_limit_holds_even_if_accept_itself_hangs)
{
    const uint64_t began = clock_now();
    command_run(0, "sh -c '{ " ACCEPT " --soak 1 --time-limit 1.5 & "
                   "until read -r child </proc/$!/task/$!/children; [ $child ]; do :; done; "
                   "kill -STOP $child; wait $!; echo exit $?; } 2>&1 | cat'");
    SAYS("INCONCLUSIVE: the time limit ran out before a verdict was given\nexit 3\n");
    REQUIRE(clock_now() - began < 20 * NS_PER_S);
}

Test(accept, benchmarks_that_write_no_facts_give_no_pass)
{
    temp_folder_write(
        "bin/all_reduce_perf",
        "#!/bin/sh\n\"$BUILD/all_reduce_perf\" \"$@\" || exit\n"
        "for word; do case $word in -J*) file=${word#-J};; esac; done\n"
        "jq 'del(.muster.fallbacks)' \"$file\" >\"$file.old\" && mv \"$file.old\" \"$file\"\n");
    command_run(0, "sh -c 'chmod +x $TMPDIR/bin/*; cp $BUILD/muster $TMPDIR/bin'");
    command_run(3, "LD_LIBRARY_PATH=$BUILD $TMPDIR/bin/" ACCEPT);
    SAYS("\nINCONCLUSIVE after ");
    SAYS("all_reduce_perf is older than this muster");
}

Test(accept, every_finding_of_the_doctor_is_kept)
{
    command_run(0, "sh -c 'for letter in A B C D E F G H I J K L M N O P Q R S T U V W X Y Z; do "
                   "export NCCL_IB_TIMEOUT$letter=1; done; " ACCEPT " --out " OUT "'");
    command_run(0,
                "jq '[.doctor[] | select(.check == \"settings\")] | length' " OUT "/accept.json");
    SAYS("26\n");
}

Test(accept, bad_input_is_refused_before_anything_runs)
{
    static const char *const refusals[][2] = {
        {"--min-busbw 0", "--min-busbw"},
        {"--min-busbw 460,5", "two figures for all_reduce"},
        {"--min-busbw gather=5", "a collective in --min-busbw"},
        {"--expect-gpus 8", "cannot meet --expect-gpus"},
        {"--engine nccl", "only on GPUs"},
        {"--engine mpi", "--engine"},
        {"--tolerance 100%", "--tolerance"},
        {"--references $TMPDIR/nothing", "nothing"},
        {"--device auto", "--device"},
        {"-e 8", "at least 64K"},
        {"--baseline $TMPDIR/none", "none"},
        {"--out /dev/null", "is no folder"},
        {"--replace", "needs --out"},
        {"--time-limit 0", "--time-limit"},
        {"--time-limit 60 --soak 60", "longer than --soak"},
        {"--prometheus $TMPDIR", "is not a file of muster_accept metrics"},
        {"--prometheus $TMPDIR/none/a.prom", "cannot create"},
    };
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++)
        command_refused(2, refusals[i][1], ACCEPT " %s", refusals[i][0]);
    command_run(1,
                "MUSTER_FAULT=corrupt:1 " ALL_REDUCE_CPU " -g 2 -b 1K -e 1K -J $TMPDIR/bad.json");
    command_refused(2, "did not pass", ACCEPT " --baseline $TMPDIR/bad.json");
}

Test(mpi_accept, one_process_gives_the_verdict_and_all_its_status)
{
    command_run(0, "MUSTER_FAULT=slow:1:2000 " MPIRUN " -np 2 " REPORTING(ACCEPT));
    REQUIRE(occurrences(command.err, "exit 1\n") == 2 &&
            occurrences(command.out, "\nFAIL after") == 1);
    const char *line = strstr(command.out, ": straggler: ");
    REQUIRE(line && strstr(line, " rank 1: it arrives "));
}

Test(gpu_accept, ranks_that_share_gpus_pass_and_wrong_data_does_not)
{
    command_run(0, "muster accept --quick --oversubscribe --expect-gpus 1 -g 2 -e 64M");

    /* It is FAIL without NCCL, and INCONCLUSIVE where NCCL gets the data right. */
    command_run(0, "sh -c 'MUSTER_FAULT=corrupt:1 muster accept --quick --oversubscribe "
                   "--expect-gpus 1 -g 2 -e 1M; echo exit $?'");
    SAYS(" rank 1: 1 wrong element at ");
    REQUIRE(!strstr(command.out, "exit 0") && !strstr(command.out, "PASS"));
}
