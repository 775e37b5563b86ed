/* muster burn as an operator runs it. */
#include <string.h>

#include "tests/support/command.h"
#include "tests/support/gpu.h"

#define BURN "muster burn --device cpu --seconds 0.1"
#define OUT "\"$TMPDIR\"/burn.json"
#define SAYS(words) REQUIRE(strstr(command.out, words))
#define ALL_TESTED "all(.ranks[].loads[]; .state == \"tested\" and .rate > 0 and .wrong == 0)"

TestSuite(burn, .timeout = 120, .fini = command_clean_up);
TestSuite(mpi_burn, .init = require_mpi, .timeout = 120, .fini = command_clean_up);
TestSuite(gpu_burn, .init = require_gpu, .timeout = 120, .fini = command_clean_up);

static void require_json(const char *condition)
{
    command_run(0, "jq -e '%s' " OUT, condition);
}

Test(burn, even_a_short_burn_has_every_load_and_both_phases)
{
    command_run(0, BURN " -g 3 --out " OUT);
    SAYS("No rates were compared.");
    SAYS("\nPASS\n");
    require_json(".format == \"muster-burn\" and .version == 1 and .finished and " ALL_TESTED
                 " and (.ranks | length) == 3 and (.samples.pulsed | first == false and last) and "
                 ".ranks[2].samples.gemm_tflops[0] > 0");
    command_run(0, BURN " --no-links --memory 1K");
    SAYS("No test of links on 2 of 2 ranks: --no-links was given.");
}

Test(burn, the_json_keeps_every_key_of_its_first_version)
{
    command_run(1, "MUSTER_FAULT=compute:1 " BURN " --out " OUT);
    command_run(0, "jq -se 'map([del(.inventory, .counters, .findings[].identity) | paths | "
                   "map(strings)]) | .[0] - .[1] == []' tests/tools/burn/burn-1.json " OUT);
}

Test(burn, each_drill_names_its_rank_and_the_bit)
{
    command_run(1, "MUSTER_FAULT=compute:2 " BURN " -g 3 --out " OUT);
    SAYS(" rank 2 computes wrong products: in fp64 at ");
    REQUIRE(occurrences(command.err, " rank 2: in ") == 7);
    require_json("[.findings[] | [.problem, .rank]] == [[\"wrong_gemm\", 2]]");
    command_run(1, "MUSTER_FAULT=memory:0 " BURN " -g 1 --out " OUT);
    SAYS(", the word at offset 0x");
    SAYS(" (bit ");
    require_json("[.findings[] | [.problem, .rank]] == [[\"wrong_memory\", 0]]");
    command_run(1, "MUSTER_FAULT=corrupt:1 " BURN);
    SAYS("An all_reduce gave wrong data to 1 of 2 ranks.");
}

/* The drill's first message shows that the load has begun. */
#define SIGNALLED(signal)                                                                    \
    "MUSTER_FAULT=memory:0 sh -c 'muster burn --device cpu -g 1 --seconds 5 --out " OUT      \
    " 2>$TMPDIR/log & until grep -qs offset $TMPDIR/log; do sleep 0.01; done; kill -" signal \
    " $!; wait $!'"

Test(burn, a_signal_ends_it_with_the_results_so_far)
{
    command_run(1, SIGNALLED("TERM"));
    SAYS("does not keep its data");
    SAYS(" of 5 s: interrupted by SIGTERM.");
    require_json(".verdict == \"FAIL\" and .finished == false");
    command_run(137, SIGNALLED("KILL"));
    require_json(".verdict != \"PASS\" and .finished == false");
}

Test(burn, a_rank_that_stalls_gives_no_pass)
{
    command_run(3, "MUSTER_FAULT=stall:1 " BURN " -T 0.3");
    SAYS("\nINCONCLUSIVE\n");
}

Test(burn, bad_input_is_refused)
{
    command_refused(2, "--seconds", BURN " --seconds 0");
    command_refused(2, "at least 1K", BURN " --memory 0");
    command_refused(2, "not a plain file", BURN " --out $TMPDIR");
    command_refused(2, "cannot write", BURN " --out $TMPDIR/absent/burn.json");
    command_refused(2, "names rank 2", "MUSTER_FAULT=compute:2 " BURN);
    command_run(3, BURN " --memory 100000G");
    REQUIRE(strstr(command.err, "cannot test 97.66 TiB of memory"));
}

Test(mpi_burn, process_0_reports_a_wrong_bit_of_another_host)
{
    command_run(1, "MUSTER_FAULT=memory:1 " MPIRUN " -np 1 env NCCL_HOSTID=a " BURN " --out " OUT
                   " : -np 1 env NCCL_HOSTID=b " BURN);
    require_json("[.findings[] | [.rank, .hosts]] == [[1, [\"b\"]]]");
}

Test(mpi_burn, a_device_that_fails_in_another_process_is_named)
{
    command_run(1, "MUSTER_FAULT=device:3 " MPIRUN " -np 2 " BURN " -g 2 --out " OUT);
    SAYS(" rank 3 failed under the load.");
    require_json(".finished == false and [.findings[] | select(.outcome == \"fail\") | "
                 "[.problem, .rank]] == [[\"unfinished\", 3]]");
}

Test(gpu_burn, ranks_that_share_a_gpu_run_all_loads_at_once)
{
    command_run(0, "muster burn --oversubscribe -g 4 --seconds 2 -T 10 --out " OUT);
    require_json("all(.ranks[]; .loads.links.checks > 7 and .loads.fp32.rate > 0 and "
                 ".sensors.steady_watts > 0)");
}
