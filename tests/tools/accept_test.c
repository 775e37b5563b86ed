/* muster accept as an operator runs it. */
#include <string.h>

#include "tests/common/folder.h"
#include "tests/perf/command.h"
#include "tests/support/gpu.h"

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
    SAYS("only host memory and the network were tested, and no GPU");
    SAYS("pass   soak ");
    command_run(
        0, "jq -e '.format == \"muster-accept\" and .version == 1 and (.runs | length) == 4 and "
           ".links.format == \"muster-links\" and all(.checks[] | select(.required); .outcome == "
           "\"pass\" and "
           ".measured != \"\" and .needed != \"\" and .source != \"\")' " OUT "/accept.json");
    command_run(0, "grep -c -e '<testcase' -e '<svg' " OUT "/junit.xml " OUT "/report.html");
    REQUIRE(!strstr(command.out, ":0\n"));
    command_refused(2, "accept.json' exists", ACCEPT " --out " OUT);
    command_run(3, ACCEPT " -g 1 --baseline " OUT);
    SAYS("has 2 ranks, and this job 1");
}

Test(accept, a_figure_beyond_the_links_fails_and_says_where_it_came_from)
{
    command_run(1, ACCEPT " --min-busbw alltoall=100000 --expect-nics 99");
    SAYS("FAIL   threshold  alltoall: ");
    SAYS("needs 1e+05 GB/s (--min-busbw)\n                  the hardware's: plain copies");
    SAYS("needs 99 (--expect-nics)");
}

Test(accept, wrong_data_fails_whatever_the_variables_allow)
{
    command_run(1, "MUSTER_FAULT=corrupt:1 MUSTER_ALLOW_DEGRADED=1 MUSTER_DEVICE=cuda " ACCEPT);
    const char *line = strstr(command.out, "FAIL   wrong ");
    REQUIRE(line && strstr(line, " rank 1: 1 wrong in muster's all_reduce_perf"));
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
    folder_require_empty(opendir(folder_path()));
}

Test(accept, bad_input_is_refused_before_anything_runs)
{
    static const char *const refusals[][2] = {
        {"--min-busbw 0", "--min-busbw"},
        {"--min-busbw 460,5", "two figures for all_reduce"},
        {"--min-busbw gather=5", "a collective in --min-busbw"},
        {"--expect-gpus 8", "cannot meet --expect-gpus"},
        {"--device auto", "--device"},
        {"-e 8", "at least 64K"},
        {"--baseline $TMPDIR/none", "none"},
        {"--out /dev/null", "is no folder"},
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
    const char *line = strstr(command.out, "FAIL   straggler ");
    REQUIRE(line && strstr(line, " rank 1: rank 1 ("));
}

Test(gpu_accept, ranks_that_share_gpus_pass_and_wrong_data_does_not)
{
    command_run(0, "muster accept --quick --oversubscribe --expect-gpus 1 -g 2 -e 64M");
    command_run(
        1,
        "MUSTER_FAULT=corrupt:1 muster accept --quick --oversubscribe --expect-gpus 1 -g 2 -e 1M");
    SAYS(" rank 1, GPU ");
}
